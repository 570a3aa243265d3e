"""The order in memory that each output should have, by nvFuser's rules.

`follow_inputs` is nvFuser's current rule, and `follow_each_op` the buggy one that it replaced. A scheduler
may also need an order of some tensor, which `needs_of` carries to the output.

>>> f = wb.Fusion()
>>> x = f.input("x", (4, 6))
>>> _ = x.set_allocation_order([1, 0]), f.output(wb.exp(x, name="y"))
>>> choice = follow_inputs(f._state, f._state.named("y"))
>>> choice.order, choice.reason
((1, 0), 'y follows x, the input with the most iteration axes.')
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import pairwise

from workbench.analysis.dataflow import readers, shortest_path, upstream
from workbench.analysis.id_model.explain import is_self_mapped
from workbench.analysis.id_model.graphs import Mode, id_graph
from workbench.analysis.id_model.mapping_rules import axis_pairs
from workbench.diagnostics import plural
from workbench.ids import AxisId, TensorId
from workbench.ir.domain_editor import twins_of
from workbench.ir.op import OpKind
from workbench.ir.state import State
from workbench.ir.tensor import OrderChoice, Tensor

_Path = tuple[TensorId, ...]
_HAVE_RULES = (OpKind.POINTWISE, OpKind.SET, OpKind.BROADCAST)
_EPILOGUE = (*_HAVE_RULES, OpKind.SQUEEZE, OpKind.EXPAND)
_PRODUCTS = ("matmul", "linear", "fused_multiply_sum")


def real_axes(tensor: Tensor, axes: Sequence[AxisId] | None = None) -> list[AxisId]:
    """The axes in memory order, without broadcasts and reductions, which take no room."""
    listed = tensor.domain(tensor.in_memory if axes is None else axes)
    return [axis.id for axis in listed if not (axis.is_broadcast or axis.is_reduction)]


def own_order(tensor: Tensor, reason: str, losers: Sequence[tuple[TensorId, str]] = ()) -> OrderChoice:
    """The choice to lay the tensor out in its logical order."""
    return OrderChoice(tuple(range(len(tensor.logical))), reason, (), tuple(losers))


def follow_inputs(state: State, output: Tensor) -> OrderChoice:
    """The output follows the input with the most iteration axes, unless two such inputs disagree."""
    if is_product(output):
        return own_order(output, f"{output.name} is a matrix product, so it keeps its row-major order.")
    if is_self_mapped(state, output):
        return own_order(
            output,
            f"Two axes of {output.name} are mapped to each other, so no input's order can be propagated "
            "to it.",
        )
    feeding = upstream(state, output.id)
    inputs = [state[x] for x in state.inputs if isinstance(x, int) and x in feeding]
    losers = {t.id: "two of its axes are mapped to each other" for t in inputs if is_self_mapped(state, t)}
    fit = [tensor for tensor in inputs if tensor.id not in losers]
    most = max((len(real_axes(tensor)) for tensor in fit), default=0)
    finalists = [tensor for tensor in fit if len(real_axes(tensor)) == most > 0]
    for tensor in (tensor for tensor in fit if tensor not in finalists):
        count = plural(len(real_axes(tensor)), "iteration axis", "iteration axes")
        losers[tensor.id] = f"it has {count}" + (f", and {finalists[0].name} has {most}" if most else "")
    if not finalists:
        return own_order(
            output,
            f"{output.name} keeps its logical order, because no input has an order that can be "
            "propagated to it.",
            list(losers.items()),
        )
    first, group = finalists[0], id_graph(state, Mode.EXACT).group
    rivals = [t for t in finalists if list(map(group, real_axes(t))) != list(map(group, real_axes(first)))]
    if rivals:
        losers |= {t.id: f"it ties with {(first if t in rivals else rivals[0]).name}" for t in finalists}
        reason = (
            f"{first.name} and {rivals[0].name} both have "
            f"{plural(most, 'iteration axis', 'iteration axes')}, but not the same ones in the same order, "
            f"so {output.name} follows neither."
        )
        return own_order(output, reason, list(losers.items()))
    losers |= {
        tensor.id: f"it has the same order as {first.name}, which comes first" for tensor in finalists[1:]
    }
    order, lost = _carried(state, first, first.in_memory, output)
    path = _path(state, first, output, lambda _: True)
    reason = f"{output.name} follows {first.name}, the input with the most iteration axes."
    if lost is not None:
        reason += f" {_where_it_stops(state, first, lost, path)}"
    return OrderChoice(order, reason, path, tuple(losers.items()))


def follow_each_op(state: State, output: Tensor) -> OrderChoice:
    """nvFuser's original, incorrect rule, which is kept so that users can reproduce its bug.

    Each op hands an order on to its result. A reduction has no rule, so in a product's epilogue the bias is
    the only operand left with an order, and its broadcast axis has been put outermost.
    """
    feeding = upstream(state, output.id)
    layouts: dict[TensorId, Sequence[AxisId]] = {}
    paths: dict[TensorId, _Path] = {}
    ends: dict[TensorId, str] = {}  # for an input, why its order got no further
    for tensor in (tensor for tensor in state.order if tensor.id in feeding):
        operands = [state[id_] for id_ in tensor.producers if id_ in paths]
        if tensor.op is None:
            layouts[tensor.id], paths[tensor.id] = tensor.in_memory, (tensor.id,)
        elif tensor.op.kind not in _HAVE_RULES:
            why = (
                f"its order stops at the {tensor.op.name} {tensor.name}, because that op has no propagation "
                "rule"
            )
            ends |= {paths[operand.id][0]: why for operand in operands}
        elif operands:
            best = max(operands, key=lambda operand: len(real_axes(operand)))
            why = f"{tensor.name} takes the order of {best.name} instead"
            ends |= {paths[other.id][0]: why for other in operands if other is not best}
            kept = twins_of(layouts[best.id], dict(axis_pairs(best, tensor)))
            layouts[tensor.id] = (*(axis for axis in tensor.logical if axis not in kept), *kept)
            paths[tensor.id] = (*paths[best.id], tensor.id)
    if not (path := paths.get(output.id)):
        return own_order(
            output,
            f"{output.name} keeps its logical order, because no input's order is propagated as far as it.",
            list(ends.items()),
        )
    reason = f"{output.name} follows {state[path[0]].name}, whose order was propagated from op to op."
    losers = tuple(pair for pair in ends.items() if pair[0] != path[0])
    return OrderChoice(tuple(map(output.logical.index, layouts[output.id])), reason, path, losers)


def is_product(tensor: Tensor) -> bool:
    return tensor.op is not None and tensor.op.name in _PRODUCTS


def is_epilogue(tensor: Tensor) -> bool:
    """Whether it works element by element, as an op or as a stage."""
    if (op := tensor.op) is None or not op.is_elementwise or tensor.history(tensor.logical):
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
        needed = tensor.needed_order or ()
        path = _path(state, tensor, output, is_epilogue) if needed else ()
        if path and not any(state[id_].is_cut for id_ in path[:-1]) and tensor.axes.keys() >= set(needed):
            reach = f", and {output.name} is the last tensor of its epilogue" if path[1:] else ""
            order, _ = _carried(state, tensor, needed, output)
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


def _path(state: State, source: Tensor, target: Tensor, passes: Callable[[Tensor], bool]) -> _Path:
    """A shortest path through consumers that `passes` allows. It is empty if there is none."""

    def onward(tensor: TensorId) -> list[TensorId]:
        return [reader for reader in readers(state, state[tensor]) if passes(state[reader])]

    return shortest_path(source.id, target.id, onward)


def _where_it_stops(state: State, source: Tensor, lost: AxisId, path: _Path) -> str:
    axis, rest = lost, "The axes that are further out in memory keep their logical order."
    subject = f"axis {source.logical.index(lost)} of {source.name}"
    for producer, consumer in pairwise(state[id_] for id_ in path):
        assert consumer.op
        twin = dict(axis_pairs(producer, consumer)).get(axis)
        if twin not in consumer.logical:
            return (
                f"Propagation stops at {subject}, because the {consumer.op.name} {consumer.name} has no "
                f"rule for that axis. {rest}"
            )
        if consumer.axes[axis := twin].is_reduction:
            return f"Propagation stops at {subject}, which {consumer.name} reduces. {rest}"
    return f"Propagation stops at {subject}. {rest}"
