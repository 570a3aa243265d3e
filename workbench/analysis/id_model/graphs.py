"""nvFuser's ID graphs: the ways to sort a fusion's axes into sets that stand for the same thing.

A broadcast is mapped to the axis that resolves it in the broadcast graph, but not in the exact one:

>>> f = wb.Fusion()
>>> wide = wb.broadcast(f.input("x", (7,)), [True, False], name="wide")
>>> out = f.output(wb.add(wide, f.input("y", (5, 7)), name="out"))
>>> a, b = (f._state.named(name).loop[0] for name in ("wide", "out"))
>>> id_graph(f._state, Mode.EXACT).mapped(a, b), id_graph(f._state, Mode.BROADCAST).mapped(a, b)
(False, True)
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from enum import StrEnum
from itertools import pairwise

from workbench.analysis.dataflow import shortest_path
from workbench.analysis.id_model import mapping_rules
from workbench.analysis.id_model.congruence import Congruence, Link, Rule, Scope, scopes
from workbench.diagnostics import Kind, as_text, refusal, shown
from workbench.ids import AxisId
from workbench.ir.state import State, per_state


class Mode(StrEnum):
    EXACT = "exact"  # the same index and extent
    ALMOST_EXACT = "almost_exact"  # exact, and through splits and merges that change no index
    BROADCAST = "broadcast"  # exact, and each broadcast with what resolves it
    PERMISSIVE = "permissive"  # broadcast, and through forwarded merges
    LOOP = "loop"  # one loop of the kernel
    IEL = "iel"  # both exact and loop


_BUILDS_ON = {Mode.ALMOST_EXACT: Mode.EXACT, Mode.BROADCAST: Mode.EXACT, Mode.PERMISSIVE: Mode.BROADCAST}
_OP_RULES = {
    Mode.EXACT: mapping_rules.exact_links,
    Mode.BROADCAST: mapping_rules.broadcast_links,
    Mode.PERMISSIVE: mapping_rules.forwarding_links,
}


def parse_mode(spelling: object) -> Mode:
    """Accept "almost exact" and nvFuser's "ALMOSTEXACT" as well as "almost_exact"."""
    letters = "".join(filter(str.isalpha, as_text(spelling).lower()))
    for mode in Mode:
        if mode.replace("_", "") == letters:
            return mode
    raise refusal(
        Kind.UNKNOWN_MODE, f"There is no mapping mode {shown(spelling)}. Use one of {', '.join(Mode)}."
    )


class IdGraph:
    """A partition of every axis of a state. A group's key is its smallest axis id."""

    def __init__(self, sets: Iterable[Sequence[AxisId]], links: Sequence[Link] = ()) -> None:
        self._members = {min(members): tuple(members) for members in sets}
        self._group = {axis: key for key, members in self._members.items() for axis in members}
        self._links = links

    def group(self, axis: AxisId) -> AxisId:
        return self._group[axis]

    def members(self, group: AxisId) -> tuple[AxisId, ...]:
        return self._members[group]

    def groups(self) -> list[AxisId]:
        return sorted(self._members)

    def mapped(self, a: AxisId, b: AxisId) -> bool:
        return self._group[a] == self._group[b]

    def chain(self, a: AxisId, b: AxisId) -> list[Link] | None:
        """The unions that lead from `a` to `b`, or None if they are not mapped."""
        between: defaultdict[AxisId, dict[AxisId, Link]] = defaultdict(dict)
        for link in self._links:
            between[link.a][link.b] = between[link.b][link.a] = link
        path = shortest_path(a, b, between.__getitem__)
        return [between[here][there] for here, there in pairwise(path)] if path else None


def id_graph(state: State, mode: Mode | str) -> IdGraph:
    """The graph of one mode. Dead tensors get groups too, but never join two groups of live axes."""
    return _id_graph(state, mode if isinstance(mode, Mode) else parse_mode(mode))


def id_graph_with(state: State, mode: Mode, pairs: Sequence[tuple[AxisId, AxisId]]) -> IdGraph:
    """The graph after nvFuser's `mapVals` on each pair. The loop and IEL graphs take none."""
    if not pairs:
        return id_graph(state, mode)
    sets = _all_sets(state, mode).copy()
    sets.join(Link(a, b, Rule.TWIN) for a, b in pairs)
    return IdGraph(sets.members.values(), sets.links)


@per_state
def _id_graph(state: State, mode: Mode) -> IdGraph:
    if mode is Mode.IEL:
        exact, loop = id_graph(state, Mode.EXACT), id_graph(state, Mode.LOOP)
        both = defaultdict[tuple[AxisId, AxisId], list[AxisId]](list)
        for axis in state.axes:
            both[exact.group(axis), loop.group(axis)].append(axis)
        return IdGraph(both.values())
    sets = _loop_sets(state) if mode is Mode.LOOP else _all_sets(state, mode)
    return IdGraph(sets.members.values(), sets.links)


def _all_sets(state: State, mode: Mode) -> Congruence:
    sets, (_, dead) = _live_sets(state, mode), scopes(state)
    if dead.tensors:
        sets = sets.copy()
        sets.keep_apart(sets.members, "live")
        sets.add_scope(dead)
        for rules in _lineage(mode):
            _apply_rules(state, rules, sets, dead)
    return sets


def _lineage(mode: Mode) -> list[Mode]:
    return [*_lineage(_BUILDS_ON[mode]), mode] if mode in _BUILDS_ON else [mode]


@per_state
def _live_sets(state: State, mode: Mode) -> Congruence:
    live, _ = scopes(state)
    if mode in _BUILDS_ON:
        sets = _live_sets(state, _BUILDS_ON[mode]).copy()
    else:
        sets = Congruence(state.axes)
        sets.add_scope(live)
    _apply_rules(state, mode, sets, live)
    return sets


def _apply_rules(state: State, mode: Mode, sets: Congruence, scope: Scope) -> None:
    if mode in _OP_RULES:
        sets.join(_OP_RULES[mode](state, scope.tensors))
        return
    # Indexing uses the almost exact graph, so it must not confuse two axes of one domain.
    for tensor in scope.tensors:
        for domain in {tensor.root, tensor.logical, tensor.loop}:
            sets.keep_apart(domain, domain)
    sets.join(mapping_rules.trivial_links(state, scope.edges))
    sets.join(list(mapping_rules.divisible_links(state, scope.edges, sets.root.__getitem__)))


def _loop_sets(state: State) -> Congruence:
    """These sets are given no transforms, so no union spreads: two tensors share only what is inlined."""
    sets, permissive = Congruence(state.axes), id_graph(state, Mode.PERMISSIVE)
    for scope in scopes(state):
        sets.keep_apart(sets.members, "live")
        sets.add(axis for tensor in scope.tensors for axis in tensor.axes)
        sets.join(mapping_rules.loop_links(state, scope.tensors, permissive.group))
    return sets
