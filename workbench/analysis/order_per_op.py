"""nvFuser's first, faulty rule for allocation order, kept so that its fault can be watched.

Each op hands an order on to its result. A reduction has no rule, so in a product's epilogue the bias is the
only operand left with an order, and its broadcast axis has been put outermost.
"""

from __future__ import annotations

from typing import NamedTuple

from workbench.analysis.allocation_order import own_order, real_axes
from workbench.analysis.dataflow import upstream
from workbench.analysis.mapping import axis_pairs
from workbench.ir.axes import AxisId
from workbench.ir.layout import OrderChoice
from workbench.ir.ops import OpKind, TensorId
from workbench.ir.state import State
from workbench.ir.tensors import Tensor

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
