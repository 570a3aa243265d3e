"""The order in memory that each output should have, by nvFuser's rule."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple

from workbench.analysis.dataflow import readers, upstream
from workbench.analysis.id_model.explain import is_self_mapped
from workbench.analysis.id_model.graphs import Mode, id_graph
from workbench.analysis.id_model.mapping_rules import axis_pairs
from workbench.diagnostics import plural
from workbench.ir.domain import AxisId
from workbench.ir.op import OpKind, TensorId
from workbench.ir.state import State
from workbench.ir.tensor import OrderChoice, Tensor

_EPILOGUE = (OpKind.POINTWISE, OpKind.SET, OpKind.BROADCAST, OpKind.SQUEEZE, OpKind.EXPAND)
_PRODUCTS = ("matmul", "linear", "fused_multiply_sum")


def real_axes(tensor: Tensor, axes: Sequence[AxisId] | None = None) -> list[AxisId]:
    """In memory order, without broadcasts and reductions, which take no room."""
    listed = tensor.domain(tensor.in_memory if axes is None else axes)
    return [axis.id for axis in listed if not (axis.is_broadcast or axis.is_reduction)]


def own_order(tensor: Tensor, reason: str, losers: Sequence[tuple[TensorId, str]] = ()) -> OrderChoice:
    return OrderChoice(tuple(range(len(tensor.logical))), reason, (), tuple(losers))


def follow_inputs(state: State, output: Tensor) -> OrderChoice:
    """The output follows the input with the most real axes, unless two such inputs disagree."""
    if is_product(output):
        return own_order(output, f"{output.name} is a matrix product, which is written row by row.")
    if is_self_mapped(state, output):
        return own_order(output, f"Two axes of {output.name} are mapped to each other, so no order carries.")
    feeding = upstream(state, output.id)
    inputs = [state[x] for x in state.inputs if isinstance(x, int) and x in feeding]
    losers = {t.id: "two of its axes are mapped to each other" for t in inputs if is_self_mapped(state, t)}
    fit = [tensor for tensor in inputs if tensor.id not in losers]
    most = max((len(real_axes(tensor)) for tensor in fit), default=0)
    finalists = [tensor for tensor in fit if len(real_axes(tensor)) == most > 0]
    for tensor in (tensor for tensor in fit if tensor not in finalists):
        count = plural(len(real_axes(tensor)), "real axis", "real axes")
        losers[tensor.id] = (
            f"it has {count}, and {finalists[0].name} has {most}" if most else f"it has {count}"
        )
    if not finalists:
        return own_order(output, f"No input has an order to give {output.name}.", list(losers.items()))
    first, group = finalists[0], id_graph(state, Mode.EXACT).group
    rivals = [t for t in finalists if list(map(group, real_axes(t))) != list(map(group, real_axes(first)))]
    if rivals:
        losers |= {t.id: f"it ties with {(first if t in rivals else rivals[0]).name}" for t in finalists}
        reason = (
            f"{first.name} and {rivals[0].name} both have {plural(most, 'real axis', 'real axes')}, but not "
            f"the same ones in the same order, so {output.name} follows neither."
        )
        return own_order(output, reason, list(losers.items()))
    losers |= {tensor.id: f"it agrees with {first.name}, which comes first" for tensor in finalists[1:]}
    order, lost = _carried(state, first, first.in_memory, output)
    path = _path(state, first.id, output.id, lambda _: True)
    reason = f"{output.name} follows {first.name}, the input with the most real axes."
    if lost is not None:
        reason += f" {_where_it_stops(state, first, lost, path)}"
    return OrderChoice(order, reason, path, tuple(losers.items()))


def is_product(tensor: Tensor) -> bool:
    return tensor.op is not None and tensor.op.name in _PRODUCTS


def is_epilogue(tensor: Tensor) -> bool:
    """Whether it works element by element, as an op or as a stage."""
    if (op := tensor.op) is None or op.reducer or tensor.history(tensor.logical):
        return False
    return op.kind in _EPILOGUE or (op.kind is OpKind.COMPUTE and not any(x.is_computed for x in op.loads))


def inherited_need(producer: Tensor, consumer: Tensor) -> tuple[AxisId, ...] | None:
    """The order that a consumer needs once the producer is a part of it."""
    if consumer.needed_order or not producer.needed_order or not is_epilogue(consumer):
        return consumer.needed_order
    twins = dict(axis_pairs(producer, consumer))
    inner = [twins[axis] for axis in producer.needed_order if twins.get(axis) in consumer.visible]
    return (*(axis for axis in consumer.visible if axis not in inner), *inner)


def needs_of(state: State, output: Tensor) -> list[OrderChoice]:
    """What each tensor that needs an order asks of this output, which ends its epilogue."""
    found = []
    for tensor in state.live:
        if tensor.needed_order and (path := _path(state, tensor.id, output.id, is_epilogue)):
            if any(state[id_].is_cut for id_ in path[:-1]) or not set(tensor.needed_order) <= set(
                tensor.axes
            ):
                continue
            reach = f", and {output.name} ends its epilogue" if path[1:] else ""
            order, _ = _carried(state, tensor, tensor.needed_order, output)
            found.append(OrderChoice(order, f"{tensor.name} needs this order{reach}.", path))
    return found


def _carried(
    state: State, source: Tensor, layout: Sequence[AxisId], output: Tensor
) -> tuple[tuple[int, ...], AxisId | None]:
    """The output's order, and the axis of the source at which carrying it outwards had to stop."""
    group = id_graph(state, Mode.EXACT).group
    twins = {group(axis): axis for axis in output.logical}
    inner: dict[AxisId, None] = {}
    lost = None
    for axis in reversed(layout):
        twin = twins.get(group(axis))
        if twin is None and real_axes(source, [axis]):
            lost = axis
            break
        if twin in output.visible:
            inner[twin] = None
    spread = iter([*(axis for axis in output.visible if axis not in inner), *reversed(inner)])
    layout = [next(spread) if axis in output.visible else axis for axis in output.logical]
    return tuple(map(output.logical.index, layout)), lost


def _path(
    state: State, source: TensorId, target: TensorId, passes: Callable[[Tensor], bool]
) -> tuple[TensorId, ...]:
    """A shortest one, through tensors that `passes` allows. Empty if there is none."""
    paths: dict[TensorId, tuple[TensorId, ...]] = {source: (source,)}
    pending = deque([source])
    while pending and target not in paths:
        here = pending.popleft()
        for reader in readers(state, state[here]):
            if reader not in paths and passes(state[reader]):
                paths[reader] = (*paths[here], reader)
                pending.append(reader)
    return paths.get(target, ())


def _where_it_stops(state: State, source: Tensor, lost: AxisId, path: Sequence[TensorId]) -> str:
    axis, rest = lost, "The axes outside it keep their logical order."
    subject = f"axis {source.logical.index(lost)} of {source.name}"
    for producer, consumer in zip((state[x] for x in path), (state[x] for x in path[1:]), strict=False):
        assert consumer.op
        twin = dict(axis_pairs(producer, consumer)).get(axis)
        if twin not in consumer.logical:
            return f"It stops at {subject}: the {consumer.op.name} {consumer.name} has no rule for it. {rest}"
        if consumer.axes[axis := twin].is_reduction:
            return f"It stops at {subject}, which {consumer.name} reduces. {rest}"
    return f"It stops at {subject}. {rest}"


_HAVE_RULES = (OpKind.POINTWISE, OpKind.SET, OpKind.BROADCAST)


class _Handed(NamedTuple):
    layout: tuple[AxisId, ...]
    path: tuple[TensorId, ...]


def follow_each_op(state: State, output: Tensor) -> OrderChoice:
    feeding = upstream(state, output.id)
    handed: dict[TensorId, _Handed] = {}
    ends: dict[TensorId, str] = {}  # for an input, why its order got no further
    for tensor in (tensor for tensor in state.order if tensor.id in feeding):
        operands = [state[id_] for id_ in tensor.producers if id_ in handed]
        if tensor.op is None:
            handed[tensor.id] = _Handed(tensor.in_memory, (tensor.id,))
        elif tensor.op.kind not in _HAVE_RULES:
            why = f"its order stops at the {tensor.op.name} {tensor.name}, which has no rule"
            ends |= {handed[operand.id].path[0]: why for operand in operands}
        elif operands:
            best = max(operands, key=lambda operand: len(real_axes(operand)))
            why = f"{tensor.name} takes the order of {best.name} instead"
            ends |= {handed[other.id].path[0]: why for other in operands if other is not best}
            twins, (layout, path) = dict(axis_pairs(best, tensor)), handed[best.id]
            kept = [twins[axis] for axis in layout if axis in twins]
            new = [axis for axis in tensor.logical if axis not in kept]
            handed[tensor.id] = _Handed((*new, *kept), (*path, tensor.id))
    if output.id not in handed:
        return own_order(output, f"No order reaches {output.name}.", list(ends.items()))
    layout, path = handed[output.id]
    reason = f"{output.name} follows {state[path[0]].name}, whose order was handed on from op to op."
    losers = tuple(pair for pair in ends.items() if pair[0] != path[0])
    return OrderChoice(tuple(map(output.logical.index, layout)), reason, path, losers)
