"""Axes and their mappings in words: labels, why two axes are mapped or not, and self-mappings.

>>> f = wb.Fusion()
>>> y = f.output(wb.exp(f.input("x", (8,)), name="y"))
>>> why_mapped(f._state, *f["x"]._ir.loop, *y._ir.loop, Mode.EXACT)
x:0 (iS0) and y:0 (iS1) are mapped in the exact graph.
  x:0 (iS0) and y:0 (iS1): y = exp(…) maps this axis of its producer to this axis of its consumer.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations, product
from typing import assert_never

from workbench.analysis.dataflow import in_use
from workbench.analysis.id_model.congruence import Link, Rule
from workbench.analysis.id_model.graphs import IdGraph, Mode, id_graph
from workbench.analysis.id_model.mapping_rules import axis_pairs, shared_position
from workbench.analysis.segments import parts_between_cuts
from workbench.analysis.sizes import shown_extent
from workbench.diagnostics import Diagnostic, Kind
from workbench.ids import AxisId
from workbench.ir.state import State, per_state
from workbench.ir.tensor import Tensor
from workbench.ir.transforms import Additional, Merge, Resize, Split, Swizzle, Transform

_ADVICE = {
    Mode.EXACT: (
        "are exactly mapped to each other, as happens when a tensor is added to its own transpose. "
        "nvFuser does not allow such a self-mapping. Pass the tensor as two separate inputs instead"
    ),
    Mode.LOOP: (
        "would become the same loop. Inline less deeply, or give the tensors the same transforms "
        "before inlining"
    ),
}


def axis_label(state: State, axis: AxisId) -> str:
    """`t1:0 (iS5)` for a loop axis, and `iS3 of t1` for any other."""
    tensor, name = state[state.owners[axis]], state.axes[axis].name
    if axis in tensor.loop:
        return f"{tensor.name}:{tensor.loop.index(axis)} ({name})"
    return f"{name} of {tensor.name}"


@dataclass(frozen=True, slots=True, repr=False)
class MappingExplanation:
    """The result of `Fusion.why_mapped`. It is true if the axes are mapped.

    Attributes:
        mapped: Whether the two axes are in the same disjoint set.
        summary: The answer in one sentence.
        reasons: A sentence for each operation or rule that maps the axes or keeps them apart.
        axes: The internal ids of the axes on the path between the two.
    """

    mapped: bool
    summary: str
    reasons: tuple[str, ...]
    axes: tuple[AxisId, ...]

    def __bool__(self) -> bool:
        return self.mapped

    def __repr__(self) -> str:
        return "\n".join([self.summary, *(f"  {reason}" for reason in self.reasons)])


def why_mapped(state: State, a: AxisId, b: AxisId, mode: Mode) -> MappingExplanation:
    if a == b:
        return MappingExplanation(True, f"Both are {axis_label(state, a)}.", (), (a,))
    chain = _chain(state, a, b, mode) or _chain_in_reader(state, a, b, mode)
    summary = f"{_pair(state, a, b)} are {'' if chain else 'not '}mapped in the {_spoken(mode)} graph."
    if not chain:
        return MappingExplanation(False, summary, _why_not(state, a, b, mode), (a, b))
    axes = dict.fromkeys((a, *(axis for link in chain for axis in (link.a, link.b))))
    return MappingExplanation(True, summary, _reasons(state, chain, mode), tuple(axes))


def _chain(state: State, a: AxisId, b: AxisId, mode: Mode) -> list[Link] | None:
    if mode is not Mode.IEL:
        return id_graph(state, mode).chain(a, b)
    exact, loop = _chain(state, a, b, Mode.EXACT), _chain(state, a, b, Mode.LOOP)
    return None if exact is None or loop is None else exact + loop


def _chain_in_reader(state: State, a: AxisId, b: AxisId, mode: Mode) -> list[Link] | None:
    """A tensor is in the graphs of one kernel here. In nvFuser each kernel that reads it has it too."""
    if mode in (Mode.LOOP, Mode.IEL):
        return None
    for (x, first), (y, last) in product(_as_read(state, a), _as_read(state, b)):
        if (between := [] if x == y else _chain(state, x, y, mode)) is not None:
            return [*first, *between, *last]
    return None


def _as_read(state: State, axis: AxisId) -> list[tuple[AxisId, list[Link]]]:
    """The axis, and each that reads along it if it is an input's, or one that a log prints as a kernel's."""
    found, tensor = [(axis, list[Link]())], state[state.owners[axis]]
    if tensor.is_input or any(printed.name == tensor.name for printed in state.printed_reads):
        for reader in map(state.__getitem__, tensor.consumers):
            for ours, theirs in axis_pairs(tensor, reader) if reader.id in parts_between_cuts(state) else ():
                if ours == axis and state.axes[axis].is_broadcast == state.axes[theirs].is_broadcast:
                    found.append((theirs, [Link(axis, theirs, Rule.OP, reader.id)]))
    return found


def _reasons(state: State, chain: list[Link], mode: Mode) -> tuple[str, ...]:
    """A sentence for each link, then for the links that those rest on, and so on down to the ops."""
    graph = id_graph(state, mode if mode not in (Mode.LOOP, Mode.IEL) else Mode.EXACT)
    links, told = list(chain), set(chain)
    for link in links:
        for a, b in _premises(link):
            links += (fresh := [premise for premise in graph.chain(a, b) or () if premise not in told])
            told.update(fresh)
    return tuple(f"{_pair(state, link.a, link.b)}: {_rule(state, link)}." for link in links)


def _premises(link: Link) -> list[tuple[AxisId, AxisId]]:
    if link.rule not in (Rule.FORWARD, Rule.BACKWARD):
        return []
    first, second = (t.inputs if link.rule is Rule.FORWARD else t.outputs for t in link.transforms)
    return list(zip(first, second, strict=True))


def _rule(state: State, link: Link) -> str:
    if link.tensor is None:
        action = _action(state, link.transforms[0])
        names = " and ".join(f"{state.axes[a].name} with {state.axes[b].name}" for a, b in _premises(link))
        return {
            Rule.FORWARD: (
                f"each is produced by {action}, and the inputs of the two transforms are mapped ({names})"
            ),
            Rule.BACKWARD: (
                f"each is an input of {action}, and the outputs of the two transforms are mapped ({names})"
            ),
            Rule.TRIVIAL: f"{action} produces one from the other without changing the index",
            Rule.DIVISIBLE: (
                "they divide the same axis into the same number of pieces, using divisible splits"
            ),
        }[link.rule]
    tensor = state[link.tensor]
    op = f"{tensor.name} = {tensor.op.name}(…)" if tensor.op else tensor.name
    if link.rule is Rule.INLINED:
        consumer = state[state.owners[link.b]]
        at = shared_position(state, tensor, consumer)
        return (
            f"{tensor.name} is inlined into {consumer.name} at position {at}, and the two axes are "
            "permissively mapped"
        )
    return {
        Rule.OP: f"{op} maps this axis of its producer to this axis of its consumer",
        Rule.SIBLING: f"their tensors are outputs of one op, {op}"
        if tensor.siblings
        else "their reductions are grouped",
        Rule.TWIN: (
            f"{tensor.name} was given another tensor's loop domain, and one axis is a copy of the other"
        ),
        Rule.RESOLVED: f"{op} resolves the broadcast",
        Rule.FORWARDED: (
            f"only one side of {op} merges a broadcast into this axis, so the mapping is forwarded "
            "through the merge"
        ),
    }[link.rule]


def _action(state: State, transform: Transform) -> str:
    match transform:
        case Split(factor=factor, factor_is_inner=is_inner):
            return f"{'a' if is_inner else 'an outer'} split by {shown_extent(state, factor)}"
        case Merge():
            return "a merge"
        case Resize(left=left, right=right):
            return f"a resize by {shown_extent(state, left)} and {shown_extent(state, right)}"
        case Swizzle(kind=kind):
            return f"a swizzle by {kind}"
        case Additional():
            return "an additional axis"
    assert_never(transform)


def _why_not(state: State, a: AxisId, b: AxisId, mode: Mode) -> tuple[str, ...]:
    parts = parts_between_cuts(state)
    ours, theirs = ({parts.get(state.owners[x]) for x, _ in _as_read(state, axis)} for axis in (a, b))
    if ours.isdisjoint(theirs) and None not in ours | theirs:
        return ("They are in different kernels, and each kernel has its own ID graphs.",)
    if mode is Mode.IEL:
        failing = Mode.LOOP if id_graph(state, Mode.EXACT).mapped(a, b) else Mode.EXACT
        return (
            "The IEL graph maps two axes only if both the exact graph and the loop graph map them.",
            *_why_not(state, a, b, failing),
        )
    others = [_spoken(other) for other in Mode if id_graph(state, other).mapped(a, b)]
    elsewhere = [f"They are mapped in these graphs: {', '.join(others)}."] if others else []
    if mode is Mode.LOOP and (chain := id_graph(state, Mode.PERMISSIVE).chain(a, b)):
        return (_not_inlined(state, chain), *elsewhere)
    return (*_differences(state, a, b, Mode.PERMISSIVE if mode is Mode.LOOP else mode), *elsewhere)


def _not_inlined(state: State, chain: list[Link]) -> str:
    loop = id_graph(state, Mode.LOOP)
    for link in chain:
        for ours, theirs in ((link.a, link.b), (link.b, link.a)):
            producer, consumer = state[state.owners[ours]], state[state.owners[theirs]]
            if producer.id in consumer.producers and not loop.mapped(ours, theirs):
                where = (
                    "is an input"
                    if producer.is_input
                    else f"is inlined at position {producer.inline_position}"
                )
                label = axis_label(state, ours)
                return f"{producer.name} {where}, so {consumer.name} does not share {label}."
    return "Tensors share a loop only through inlining, and no chain of inlined tensors connects these axes."


def _differences(state: State, a: AxisId, b: AxisId, mode: Mode) -> Iterator[str]:
    """Follow both axes back through like transforms, to where their histories part."""
    graph = id_graph(state, mode)
    while True:
        first, second = (state[state.owners[axis]].definitions.get(axis) for axis in (a, b))
        if first is None or second is None or first.signature != second.signature:
            break
        if first.outputs.index(a) != second.outputs.index(b):
            yield (
                f"One of {_pair(state, a, b)} is the outer output of a split, and the other is the inner "
                "output."
            )
            return
        unmapped = [pair for pair in zip(first.inputs, second.inputs, strict=True) if not graph.mapped(*pair)]
        if not unmapped:
            yield (
                "Mapping them would also map two axes of one tensor to each other, which this graph does "
                "not allow."
            )
            return
        yield (
            f"{_pair(state, a, b)} are each produced by {_action(state, first)}, but the inputs of the two "
            "transforms are not mapped."
        )
        a, b = unmapped[0]
    stories = (
        f"{axis_label(state, axis)} {f'comes of {_action(state, made)}' if made else 'is a root axis'}"
        for axis, made in ((a, first), (b, second))
    )
    yield f"{', but '.join(stories)}." if first or second else _unrelated_roots(state, a, b)


def _unrelated_roots(state: State, a: AxisId, b: AxisId) -> str:
    for link in id_graph(state, Mode.PERMISSIVE).chain(a, b) or ():
        if link.rule in (Rule.RESOLVED, Rule.FORWARDED):
            return f"This graph does not map {_pair(state, link.a, link.b)}, where {_rule(state, link)}."
    reason = (
        f"No chain of ops that contribute to an output connects {axis_label(state, a)} to "
        f"{axis_label(state, b)}."
    )
    is_alike = state.axes[a].extent == state.axes[b].extent
    return f"{reason} Having equal extents is not enough to map two axes." if is_alike else reason


def _pair(state: State, a: AxisId, b: AxisId) -> str:
    return f"{axis_label(state, a)} and {axis_label(state, b)}"


def _spoken(mode: Mode) -> str:
    return "IEL" if mode is Mode.IEL else mode.replace("_", " ")


@per_state
def self_mappings(state: State) -> tuple[Diagnostic, ...]:
    """Two axes of one tensor that the exact or the loop graph takes for the same.

    Indexing cannot tell such axes apart, so nvFuser refuses them. Each graph reports one pair of a tensor.
    """
    found = []
    for mode, tensor in product(_ADVICE, in_use(state)):
        if pair := _mapped_pair(id_graph(state, mode), tensor, mode):
            kind = Kind.LOOP_SELF_MAPPING if mode is Mode.LOOP else Kind.SELF_MAPPING
            found.append(Diagnostic(kind, f"{_pair(state, *pair)} {_ADVICE[mode]}.", (tensor.id,), pair))
    return tuple(found)


def is_self_mapped(state: State, tensor: Tensor) -> bool:
    return _mapped_pair(id_graph(state, Mode.EXACT), tensor, Mode.EXACT) is not None


def _mapped_pair(graph: IdGraph, tensor: Tensor, mode: Mode) -> tuple[AxisId, AxisId] | None:
    # Forwarding puts a merge's inputs in one loop group, so there only the loop domain counts.
    domains = (tensor.loop,) if mode is Mode.LOOP else (tensor.logical, tensor.root, tensor.loop)
    return next((pair for domain in domains for pair in combinations(domain, 2) if graph.mapped(*pair)), None)
