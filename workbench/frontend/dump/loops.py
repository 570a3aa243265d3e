"""Gives a dump's tensors their loops, parallel types, memories and inline positions."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import assert_never

from workbench.arith.expr import Expr
from workbench.diagnostics import Error, Kind, refusal
from workbench.frontend.dump import spellings
from workbench.frontend.dump.draft import Draft
from workbench.frontend.dump.printed import Axes, Domains, Dump, View, ids
from workbench.frontend.dump.sizes import resolved
from workbench.ids import TensorId
from workbench.ir.domain import ParallelType
from workbench.ir.tensor import Memory
from workbench.ir.transforms import Merge, Resize, Split
from workbench.schedule.policies.propagate import Propagate
from workbench.schedule.primitives.inline_position import SetComputeWith, SetInlinePositions
from workbench.schedule.primitives.loops import (
    MergeAxes,
    Parallelize,
    Reorder,
    SetAllocationOrder,
    SetMemory,
    SplitAxis,
)

_MEMORIES = {"s": Memory.SHARED, "g": Memory.GLOBAL}


def schedule(
    draft: Draft,
    dump: Dump,
    domains: Mapping[str, Domains],
    tensors: Mapping[str, TensorId],
    aliases: dict[Expr, Expr],
    replayed: Collection[str] = (),
) -> None:
    """The `replayed` tensors take their loops from a consumer, as propagation would give them."""
    views = [*dump.sources(), *(view for statement in dump.statements for view in statement.outputs)]
    followers = [v for v in reversed(views) if v.name in replayed and draft.state[tensors[v.name]].consumers]
    for view in [*(view for view in views if view not in followers), *followers]:
        draft.line, tensor, own = view.line, tensors[view.name], domains[view.name]
        if view.unmodelled:
            raise spellings.unmodelled(view.unmodelled)
        is_input = draft.state[tensor].is_input
        # An input that another segment reduced is printed with its reduction axes.
        start, end = (_without_reductions(axes) if is_input else axes for axes in (own.logical, own.loop))
        if view in followers:
            draft.take(Propagate(draft.state[tensor].consumers[0], selected=(tensor,)))
            if [axis.kind for axis in end] != [
                a.kind for a in draft.state[tensor].domain(draft.state[tensor].loop)
            ]:
                raise _unreachable(view.name)
        elif view.is_scheduled or ids(start) != ids(end):
            transform(draft, tensor, own, start, end, aliases)
        for place, axis in enumerate(end):
            if axis.parallel is not ParallelType.SERIAL:
                draft.take(Parallelize(tensor, place, axis.parallel))
        _store(draft, view, tensor, own, dump.is_segment)
    for view in (view for view in views if not draft.state[tensors[view.name]].is_input):
        draft.line = view.line
        if view.inline_position:
            draft.take(SetInlinePositions(((tensors[view.name], view.inline_position),)))
        if view.compute_with:
            draft.take(SetComputeWith(tensors[view.name], view.compute_with))


def transform(
    draft: Draft, tensor: TensorId, domains: Domains, start: Axes, end: Axes, aliases: dict[Expr, Expr]
) -> None:
    """The tensor's loops stand for the dump's axes `start`; make them stand for `end`."""
    loop, name = ids(start), draft.state[tensor].name
    if len(loop) != len(draft.state[tensor].loop):
        raise _unreachable(name)
    for made in domains.between(start, end):
        if not set(made.inputs) <= set(loop) or len(set(made.inputs)) < len(made.inputs):
            raise _unreachable(name)
        at = loop.index(made.inputs[0])
        match made:
            case Split():
                draft.take(SplitAxis(tensor, at, resolved(made.factor, aliases), made.factor_is_inner))
            case Merge():
                inner = loop.index(made.inner)
                draft.take(MergeAxes(tensor, at, None if inner == at + 1 else inner))
                at = min(at, inner)
            case Resize():
                raise _unreachable(name)
            case _:
                assert_never(made)
        loop = [axis for axis in loop if axis not in made.inputs]
        loop[at:at] = made.outputs
    wanted = ids(end)
    if sorted(loop) != sorted(wanted):
        raise _unreachable(name)
    if moves := tuple((old, wanted.index(axis)) for old, axis in enumerate(loop) if wanted[old] != axis):
        draft.take(Reorder(tensor, moves))


def _store(draft: Draft, view: View, id_: TensorId, domains: Domains, is_segment: bool) -> None:
    tensor, logical, layout = draft.state[id_], ids(domains.logical), ids(domains.allocation or ())
    memory = _MEMORIES.get(view.memory or "")
    if memory and not is_segment and draft.state.memory(tensor) is Memory.LOCAL:
        draft.take(SetMemory(id_, memory))
    if not layout or layout == logical:
        return
    if sorted(layout) != sorted(logical) or (not tensor.is_input and len(logical) != len(tensor.logical)):
        reason = "Its allocation domain is not a permutation of its axes, so it is laid out as they are."
        draft.assume(view.name, reason)
    elif not tensor.is_input:
        draft.take(SetAllocationOrder(id_, tuple(logical.index(axis) for axis in layout)))


def _without_reductions(axes: Axes) -> Axes:
    return tuple(axis for axis in axes if not axis.is_reduction)


def _unreachable(name: str) -> Error:
    message = (
        f"The loops of {name} are not splits and merges of its logical domain, and the reader follows no "
        "others. The ops are kept; schedule them by hand."
    )
    return refusal(Kind.NOT_UNDERSTOOD, message)
