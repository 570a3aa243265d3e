"""Carrying an input's order in memory past the ops at which inference stops, such as a cat or a window."""

from dataclasses import dataclass

from workbench.analysis.allocation_order import is_product, needs_of, real_axes
from workbench.arith.expr import find
from workbench.autoschedule.cost import SizeHints
from workbench.autoschedule.kernel import Layouts, rearranged
from workbench.ids import AxisId, TensorId
from workbench.ir.op import Load, Mapped, OpKind
from workbench.ir.state import State
from workbench.ir.tensor import OrderChoice, Tensor
from workbench.schedule.builder import ScheduleBuilder
from workbench.schedule.policies.allocation_order import ChooseOrder


@dataclass(frozen=True, slots=True)
class _Trail:
    """A path of tensors from an input whose axes are not in their logical order in memory."""

    path: tuple[TensorId, ...]
    barrier: TensorId | None = None  # the first op on it for which inference has no rule
    is_reshaped: bool = False


def keep_orders(builder: ScheduleBuilder, hints: SizeHints) -> Layouts:
    """Lay out each output behind such an op like its input. Returns layouts for the tensors on the way.

    Those apply only if the segmenter stores them. Here inference alone would leave `y` row-major:

    >>> f = wb.Fusion()
    >>> x = f.input("x", (8, 16)).set_allocation_order([1, 0])
    >>> y = f.output(wb.cat([x, x], 1))
    >>> _ = f.auto_schedule("cpu")
    >>> f.run(*f.example_inputs(), backend="reference")[0].flags.f_contiguous
    True
    """
    state, layouts = builder.state, Layouts()
    for id_, trail in _trails(state).items():
        tensor, source = state[id_], state[trail.path[0]]
        sizes = [[hints.size(size) for size in t.shape] for t in (tensor, source)]
        if len(sizes[0]) != len(sizes[1]) or (trail.is_reshaped and sizes[0] != sizes[1]):
            continue
        assert source.allocation
        stored = [tensor.visible[source.visible.index(axis)] for axis in source.in_memory]
        layout = rearranged(tensor.logical, stored)
        if id_ not in state.output_ids:
            layouts |= {} if tensor.allocation else {id_: layout}
        elif trail.barrier is not None and _can_change(state, tensor, layout):
            reason = (
                f"Allocation order inference stops at {state[trail.barrier].name}, but {tensor.name} is "
                f"given the memory order of {source.name} anyway, to avoid a transpose."
            )
            choice = OrderChoice(tuple(map(tensor.logical.index, layout)), reason, trail.path)
            builder.do(ChooseOrder(id_, choice), reason)
    return layouts


def _can_change(state: State, output: Tensor, layout: tuple[AxisId, ...]) -> bool:
    is_inferred = output.order_choice and not output.order_choice.is_given and not needs_of(state, output)
    return bool(is_inferred) and real_axes(output) != real_axes(output, layout)


def _trails(state: State) -> dict[TensorId, _Trail]:
    trails: dict[TensorId, _Trail] = {}
    for tensor in state.live:
        if tensor.op is None:
            if real_axes(tensor) != real_axes(tensor, tensor.logical):
                trails[tensor.id] = _Trail((tensor.id,))
            continue
        most = max((len(real_axes(state[id_])) for id_ in tensor.producers), default=0)
        loads = [x for x in tensor.op.loads if x.tensor in trails and len(real_axes(state[x.tensor])) == most]
        if loads and _keeps_axes_in_place(tensor, loads[0]):
            trail = trails[loads[0].tensor]
            has_rule = not (loads[0].is_computed or tensor.history(tensor.logical))
            barrier = tensor.id if trail.barrier is None and not has_rule else trail.barrier
            is_reshaped = trail.is_reshaped or tensor.op.kind is OpKind.RESHAPE
            trails[tensor.id] = _Trail((*trail.path, tensor.id), barrier, is_reshaped)
    return trails


def _keeps_axes_in_place(tensor: Tensor, load: Load) -> bool:
    order = list(tensor.op.attributes.get("order", ())) if tensor.op else []  # of a permute
    mapped = [x.axis for x in load.indices if isinstance(x, Mapped) and x.axis < len(tensor.visible)]
    is_permuted = order != sorted(order) or mapped != sorted(mapped)
    return not (is_permuted or is_product(tensor) or find(Load, *load.indices))
