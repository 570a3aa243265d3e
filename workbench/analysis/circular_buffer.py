"""Which loops a circular buffer runs ahead along.

>>> f = wb.Fusion()
>>> t = wb.set(f.input("x", (8, 4, 32)), name="t")
>>> y = f.output(wb.exp(t)).parallelize(2, "TIDx")
>>> f.inline_most()
>>> [axis.name for axis in circular_axes(f._state, t._ir, CircularBufferOptions(2, 1, 0))]
['iS4']
"""

from itertools import takewhile

from workbench.analysis.id_model.graphs import Mode, id_graph
from workbench.ids import AxisId
from workbench.ir.domain import IterDomain, ParallelType
from workbench.ir.load_store import CircularBufferOptions
from workbench.ir.state import State, per_state
from workbench.ir.tensor import Tensor


def shared_axes(state: State, tensor: Tensor) -> list[IterDomain]:
    """The loops in which a tensor is computed anew for its consumers, as far as the first unrolled one."""
    own = tensor.domain(tensor.loop[: tensor.inline_position])
    axes = state.enclosing_axes(tensor.placement) if tensor.placement else own
    return list(takewhile(lambda axis: runs_as(state, axis) is not ParallelType.UNROLL, axes))


def circular_axes(state: State, tensor: Tensor, options: CircularBufferOptions) -> list[IterDomain]:
    """As in nvFuser: the innermost serial loop that is shared. With warp specialization, all such loops."""
    axes = shared_axes(state, tensor)[: options.slice_position]
    serial = [axis for axis in axes if not (runs_as(state, axis).is_launch or axis.is_broadcast)]
    return serial if options.warp_specialized else serial[-1:]


def runs_as(state: State, axis: IterDomain) -> ParallelType:
    """A parallel type that is set on any axis of a loop holds for all of them."""
    return _loop_types(state).get(id_graph(state, Mode.LOOP).group(axis.id), axis.parallel)


@per_state
def _loop_types(state: State) -> dict[AxisId, ParallelType]:
    group = id_graph(state, Mode.LOOP).group
    axes = (axis for tensor in state if tensor.op for axis in tensor.domain(tensor.loop))
    return {group(axis.id): axis.parallel for axis in axes if axis.parallel is not ParallelType.SERIAL}
