"""nvFuser's ID graphs: the ways to sort a fusion's axes into sets that stand for the same thing."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from enum import StrEnum

from workbench.analysis.id_model import mapping_rules
from workbench.analysis.id_model.transform_graph import Scope, scopes
from workbench.analysis.id_model.union_find import Congruence, Link, Rule, UnionFind, chain_of_links
from workbench.diagnostics import Kind, as_text, refusal, shown
from workbench.ir.domain import AxisId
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

    def __init__(self, sets: UnionFind) -> None:
        self._members = {min(members): tuple(members) for members in sets.members.values()}
        self._group = {axis: key for key, members in self._members.items() for axis in members}
        self.links: Sequence[Link] = sets.links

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
        return chain_of_links(self.links, a, b)


def id_graph(state: State, mode: Mode | str) -> IdGraph:
    """Dead tensors get groups too, but never join two groups of live axes."""
    return _id_graph(state, mode if isinstance(mode, Mode) else parse_mode(mode))


@per_state
def _id_graph(state: State, mode: Mode) -> IdGraph:
    if mode is Mode.LOOP:
        return IdGraph(_loop_sets(state))
    if mode is Mode.IEL:
        return IdGraph(_intersection(state.axes, id_graph(state, Mode.EXACT), id_graph(state, Mode.LOOP)))
    sets, (_, dead) = _live_sets(state, mode), scopes(state)
    if dead.tensors:
        sets = sets.copy()
        sets.keep_apart(sets.members, "live")
        _add(sets, dead)
        for rules in _lineage(mode):
            _apply_rules(state, rules, sets, dead)
    return IdGraph(sets)


def _lineage(mode: Mode) -> list[Mode]:
    return [*_lineage(_BUILDS_ON[mode]), mode] if mode in _BUILDS_ON else [mode]


@per_state
def _live_sets(state: State, mode: Mode) -> Congruence:
    live, _ = scopes(state)
    if mode in _BUILDS_ON:
        sets = _live_sets(state, _BUILDS_ON[mode]).copy()
    else:
        sets = Congruence(state.axes)
        _add(sets, live)
    _apply_rules(state, mode, sets, live)
    return sets


def _add(sets: Congruence, scope: Scope) -> None:
    sets.add(axis for tensor in scope.tensors for axis in tensor.axes)
    sets.add_edges(scope.edges)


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


def _loop_sets(state: State) -> UnionFind:
    sets, permissive = UnionFind(), id_graph(state, Mode.PERMISSIVE)
    for scope in scopes(state):
        sets.keep_apart(sets.members, "live")
        sets.add(axis for tensor in scope.tensors for axis in tensor.axes)
        sets.join(mapping_rules.loop_links(state, scope.tensors, permissive.group))
    return sets


def _intersection(axes: Collection[AxisId], exact: IdGraph, loop: IdGraph) -> UnionFind:
    sets, first = UnionFind(axes), dict[tuple[int, int], AxisId]()
    sets.join(Link(first.setdefault((exact.group(x), loop.group(x)), x), x, Rule.GIVEN) for x in axes)
    return sets
