"""The least that a call must move and compute, whatever its schedule."""

from __future__ import annotations

import math

from workbench.arith import expr
from workbench.backends.runtime.call import Call
from workbench.ir.op import Op, Reducer
from workbench.ir.tensor import Tensor

_FREE = ("cast", "where")
_WELFORD_STEP = 6  # two differences, a quotient, a product and two sums


def input_tensors(call: Call) -> list[Tensor]:
    return [call.state[item] for item in call.state.inputs if not isinstance(item, expr.Symbol)]


def bytes_moved(call: Call) -> int:
    """Each output once, and once each input that one of them needs."""
    state = call.state
    ids = {*state.outputs, *(id_ for tensor in state.live for id_ in tensor.producers if state[id_].is_input)}
    return sum(math.prod(call.binding.stored_shape(state[id_])) * state[id_].dtype.itemsize for id_ in ids)


def flops(call: Call) -> int:
    """Each operation on floats counts as one, be it `add` or `exp`. What a schedule repeats is left out."""
    total = 0
    for tensor in call.state.live:
        if tensor.op and tensor.id == tensor.op.outputs[0]:
            total += _flops_of(call, tensor, tensor.op)
    return total


def _flops_of(call: Call, tensor: Tensor, op: Op) -> int:
    reduced = [axis.extent for axis in tensor.domain(tensor.logical) if axis.is_reduction]
    each_term = _count(*op.values)
    if op.reducer and op.values[0].dtype.is_float:
        each_term += _WELFORD_STEP if op.reducer is Reducer.WELFORD else 1
    each_element = math.prod(map(call.binding.evaluate, reduced)) * each_term
    each_element += 0 if op.epilogue is None else _count(op.epilogue)
    return math.prod(call.binding.stored_shape(tensor)) * each_element


def _count(*expressions: expr.Expr) -> int:
    calls = expr.find(expr.Call, *expressions)
    return sum(call.dtype.is_float and call.function not in _FREE for call in calls)
