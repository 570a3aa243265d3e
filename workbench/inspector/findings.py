"""Why a tensor is scheduled as it is, and what the schedule comes to, as sentences with their culprits."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from workbench.analysis.allocation_order import real_axes
from workbench.analysis.dataflow import in_use
from workbench.analysis.id_model.explain import why_mapped
from workbench.analysis.id_model.graphs import parse_mode
from workbench.analysis.promotion.explain import why_promoted
from workbench.analysis.promotion.loop_promotion import loop_promotion
from workbench.analysis.segments import segments
from workbench.analysis.sizes import example_sizes
from workbench.api.fusion import Fusion
from workbench.diagnostics import Diagnostic, Error, Kind, listed
from workbench.draw.scene.formulas import format_index
from workbench.draw.scene.sizes import in_bytes, times
from workbench.frontend.text.case_studies import CaseStudy, case_study_of
from workbench.ids import AxisId, TensorId
from workbench.inspector.state import StateView
from workbench.ir.state import State, per_state
from workbench.ir.step import Step
from workbench.ir.tensor import OrderChoice, Tensor
from workbench.lower.regions.explain import AxisRegion
from workbench.schedule.policies.allocation_order import InferAllocationOrder


class Finding(NamedTuple):
    """A diagnostic under a title. Its `tone` is "note", "limit" or "error"."""

    diagnostic: Diagnostic
    tone: str = "note"
    title: str = ""
    points: Sequence[tuple[str, str]] = ()  # to list under it, each as a label and a sentence


def explain(view: StateView, tensor: int, axis: int | None, other: int | None, mode: str) -> list[Finding]:
    """What decides a tensor's inlining, promotion and order in memory, and the problems of the whole fusion.

    Given two axes, it also says what maps them in the ID graph `mode`, or keeps them apart.
    """
    fusion = view.fork()
    state, chosen = fusion._state, fusion._state[TensorId(tensor)]
    limit = fusion.why(chosen.name)
    found = [Finding(limit, "note" if limit.axis is None else "limit", "Inlining")]
    orders = [x._replace(title="Allocation order") for x in _orders(state, [chosen])]
    found = [*orders, *found] if limit.kind is Kind.NO_CONSUMER else [*found, *orders]
    if axis is not None and other is not None and other in state.axes:
        pair = AxisId(other), AxisId(axis)
        mapping = why_mapped(state, *pair, parse_mode(mode))
        reason = Diagnostic(Kind.MAPPING, repr(mapping), axes=(*pair, *mapping.axes))
        found.append(Finding(reason, title="The last two axes that you clicked"))
    try:
        promotion = loop_promotion(state)
        for loop in chosen.loop if chosen.op and chosen in in_use(state) else ():
            if promotion.is_promoted(loop) and axis in (loop, None):
                culprits = loop, promotion.promoted(loop)
                reason = Diagnostic(Kind.PROMOTED, why_promoted(state, loop), axes=culprits)
                found.append(Finding(reason, title="Promotion"))
        problems = fusion.diagnostics()
    except Error as error:
        problems = [error.diagnostic]
    try:
        faults = fusion.kernel().problems if state.outputs else []
    except Error as error:
        faults = [error.diagnostic]
    said = {(problem.kind, problem.tensors, problem.axes) for problem in problems}
    found += [Finding(problem, "limit", "In this fusion") for problem in problems]
    faults = [fault for fault in faults if (fault.kind, fault.tensors, fault.axes) not in said]
    return found + [Finding(fault, "error", "In its kernel") for fault in faults]


def facts(view: StateView, tensor: int) -> dict[str, list[Finding]]:
    """A tensor's region, and the loads, kernels and layouts of all, by topic. An empty topic is left out.

    >>> f = wb.Fusion()
    >>> y = f.output(wb.neg(f.input("x", (8,)), name="y"))
    >>> facts(StateView(f), 0)["Region of x"][0].diagnostic.message
    'x is an input. It takes 32 B of global memory.'
    """
    fusion = view.fork()
    chosen = fusion._state[TensorId(tensor)]
    topics = {
        f"Region of {chosen.name}": _region(fusion, chosen),
        "Indirect loads": _indirect_loads(fusion, chosen),
        "Notes on the kernel": _notes(fusion),
        "Inlined": _inlined(fusion),
        "Kernels": _kernels(fusion._state),
        "Allocation order": _orders(fusion._state, fusion._state.live),
    }
    found = {}
    for title, findings in topics.items():
        try:
            found[title] = list(findings)
        except Error as error:
            found[title] = [Finding(error.diagnostic, "limit")]
    return {title: findings for title, findings in found.items() if findings}


def _fact(text: str, tensors: Sequence[TensorId] = (), points: Sequence[tuple[str, str]] = ()) -> Finding:
    return Finding(Diagnostic(Kind.FACT, text, tensors=tuple(tensors)), points=points)


def _ids(state: State, names: Iterable[str]) -> tuple[TensorId, ...]:
    return tuple(tensor.id for tensor in map(state.named, names) if tensor)


def _region(fusion: Fusion, tensor: Tensor) -> Iterator[Finding]:
    state, region = fusion._state, fusion[tensor.name].region()
    room = f"{in_bytes(region.cells * tensor.dtype.itemsize)} of {region.memory} memory"
    text = f"{region.tensor} {region.where}. It takes {room}."
    if region.recomputation is not None:
        often = f"{'about ' if region.is_estimate else ''}{times(region.recomputation)}"
        text += f" Each element is computed {often}{', as its window slides' if region.slides else ''}."
    axes = zip(tensor.domain(tensor.visible), region.axes, strict=True)
    points = [(f"{axis.name}: {each.extent:,} of {each.size:,}", _cause(state, each)) for axis, each in axes]
    yield _fact(text, _ids(state, (use.reader for axis in region.axes for use in axis.uses)), points)
    yield from map(_fact, region.notes)


def _cause(state: State, region: AxisRegion) -> str:
    """Why a region is so large along one axis, with the picture's names for the readers' indices."""
    uses = tuple(replace(x, index=format_index(state, x.reader, x.expr)) for x in region.uses)
    reason = replace(region, uses=uses).reason
    place = [] if region.extent == region.size else [f"from {region.start}"]
    place += [f"in a ring buffer of {region.stored}"] if region.is_folded else []
    return f"({', '.join(place)}) {reason}" if place else reason


def _indirect_loads(fusion: Fusion, tensor: Tensor) -> Iterator[Finding]:
    """The loads of `tensor`, and those that read it, come first."""
    for load in sorted(fusion.indirect_loads(), key=lambda x: tensor.name not in (x.reader, x.tensor)):
        culprits = _ids(fusion._state, [load.reader, load.tensor])
        fact = Diagnostic(Kind.INDIRECT, load.message, tensors=culprits, fixes=load.fixes)
        yield Finding(fact, "note" if load.is_bounded else "limit")


def _notes(fusion: Fusion) -> Iterator[Finding]:
    with suppress(Error):  # `explain` says what keeps a kernel from being made
        yield from map(_fact, fusion.kernel().notes)


def _inlined(fusion: Fusion) -> Iterator[Finding]:
    """The most recomputed tensors come first."""
    points, consumers = [], list[str]()
    for gone in sorted(fusion.inlined(), key=lambda gone: (gone.is_copy, -gone.recomputation)):
        cost = (
            "it only copies elements"
            if gone.is_copy
            else f"each element is computed {times(gone.recomputation)}"
        )
        points.append((f"{gone.name} in {listed(gone.into or ['nothing'])}:", cost))
        consumers += gone.into
    if points:
        yield _fact(
            "These tensors were inlined into their consumers. Each line says where one is now "
            "evaluated, and how often.",
            _ids(fusion._state, consumers),
            points,
        )


def _kernels(state: State) -> Iterator[Finding]:
    if len(kernels := segments(state)) < 2:
        return
    points, added = [], 0
    for number, kernel in enumerate(kernels, 1):
        moved = kernel.traffic(state, example_sizes(state))
        label = f"{number}: {listed(state[id_].name for id_ in kernel.tensors)}"
        traffic = f"reads {in_bytes(moved.bytes_read)}, writes {in_bytes(moved.bytes_written)}"
        points.append((label, f"{traffic}; the cuts add {in_bytes(moved.added)}"))
        added += moved.added
    yield _fact(f"{len(kernels)} kernels move {in_bytes(added)} more than a single kernel would.", (), points)


def _orders(state: State, tensors: Iterable[Tensor]) -> Iterator[Finding]:
    """The orders that were inferred, and those of the other outputs that inference would change."""
    now, formerly = InferAllocationOrder(), InferAllocationOrder("per_op")
    for tensor in (t for t in tensors if t.order_choice or (t.id in state.output_ids and not t.is_input)):
        name, present = tensor.name, _other_order(state, tensor, now)
        if choice := tensor.order_choice:
            text = f"{name} has the order {list(choice.order)}. {choice.reason}"
            yield _order(state, tensor, choice, text, *[now] * bool(present))
        elif present:
            text = f"Inference would give {name} the order {list(present.order)} in memory. {present.reason}"
            yield _order(state, tensor, present, text, now)
        elif first := _other_order(state, tensor, formerly):
            text = (
                f"nvFuser's original inference rule would give {name} the order {list(first.order)}. "
                f"{first.reason} The current rule leaves {name} as it is."
            )
            yield _order(state, tensor, first, text, formerly, now)


def _other_order(state: State, tensor: Tensor, inference: InferAllocationOrder) -> OrderChoice | None:
    """What inference would choose for the tensor, if that would move its elements in memory."""
    after = _inferred(state, inference)[tensor.id]
    is_moved = after.logical == tensor.logical and real_axes(after) != real_axes(tensor)
    return after.order_choice if is_moved else None


@per_state
def _inferred(state: State, inference: InferAllocationOrder) -> State:
    try:
        return inference.apply(state)
    except Error:
        return state


def _order(state: State, tensor: Tensor, choice: OrderChoice, text: str, *fixes: Step) -> Finding:
    path = [id_ for id_ in choice.path if id_ in state]
    points = [("path:", " → ".join(state[id_].name for id_ in path))] if path[1:] else []
    points += [(f"not {state[id_].name}:", why) for id_, why in choice.losers if id_ in state]
    fact = Diagnostic(Kind.FACT, text, (tensor.id, *path), fixes=fixes)
    return Finding(fact, points=points)


def tensor_in_question(fusion: Fusion) -> int | None:
    """The output to open on, if the pasted text talks of allocation order and that of one is in doubt."""
    source = fusion._history.source
    if source is None or case_study_of(source.text) is not CaseStudy.LAYOUT:
        return None
    return next((found.diagnostic.tensors[0] for found in _orders(fusion._state, fusion._state.live)), None)
