"""An op that makes several tensors, as one op for each, so that code can name them all."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from workbench.arith.evaluate import fold
from workbench.arith.expr import ZERO, Expr
from workbench.diagnostics import Error
from workbench.ir.op import Mapped, Op, OpKind, TensorId
from workbench.ir.python_syntax import TensorRef
from workbench.ir.state import State
from workbench.ir.step import Step, apply_all
from workbench.ir.tensor import Tensor
from workbench.ir.transforms import Resize
from workbench.ops.formulas import FORMULAS
from workbench.schedule.primitives.define import Define


def elementary(state: State, step: Define) -> Iterator[list[Step]]:
    """Yields the ops, if they are found to make the same tensors."""
    with suppress(Error):
        after = step.apply(state)
        made = [after[id_] for id_ in after.ids_from(state.next_tensor)]
        steps: list[Step] = [
            Define(_operator(tensor.op), *_call(after, tensor, tensor.op, step))
            for tensor in made
            if tensor.op and tensor.id == tensor.op.outputs[0]
        ]
        again = apply_all(state, steps)
        if len(again.tensors) == len(after.tensors) and all(
            _computes(again[t.id]) == _computes(t) for t in made
        ):
            yield steps


def _operator(op: Op) -> str:
    return "fused_multiply_sum" if op.name in ("matmul", "linear") else op.name


def _computes(tensor: Tensor) -> object:
    return tensor.op and (tensor.op.kind, tensor.op.values, tensor.op.reducer)


def _call(state: State, tensor: Tensor, op: Op, whole: Define) -> tuple[Any, Any]:
    """The arguments and the options of the op that makes this tensor."""
    sources = tuple(TensorRef(load.tensor) for load in op.loads)
    if op.kind is OpKind.POINTWISE and op.name in FORMULAS:
        return _operands(state, tensor, op, whole), whole.options if op.name == whole.operator else ()
    if op.kind is OpKind.REDUCTION:
        axes = tuple(at for at, axis in enumerate(tensor.domain(tensor.root)) if axis.is_reduction)
        keeps_type = op.name in ("sum", "prod") and not tensor.dtype.is_float
        sources *= 2 if _operator(op) == "fused_multiply_sum" and len(sources) == 1 else 1
        return (*sources, axes), (("dtype", tensor.dtype.value),) if keeps_type else ()
    indices = op.loads[0].indices if op.loads else ()
    match op.name:
        case "set":
            return sources, ()
        case "cast":
            return (*sources, tensor.dtype.value), ()
        case "broadcast":
            return (*sources, tuple(Mapped(at) not in indices for at in range(len(tensor.root)))), ()
        case "squeeze":
            axes, source = (
                tuple(at for at, index in enumerate(indices) if index == ZERO),
                state[sources[0].id],
            )
            return (*sources, axes, any(source.axes[source.visible[at]].expanded for at in axes)), ()
        case "permute":
            return (*sources, tuple(map(tensor.root.index, tensor.logical))), ()
        case "expand" | "reshape":
            return (*sources, tensor.shape), ()
        case "full" if whole.operator != "full":
            return (tensor.shape, 0, tensor.dtype.value), ()
        case "slice":
            return (*sources, *zip(*_bounds(tensor), strict=True)), ()
    return (whole.arguments, whole.options) if op.name == whole.operator else ((), ())


def _bounds(tensor: Tensor) -> Iterator[tuple[Expr, Expr]]:
    for source, axis in zip(tensor.domain(tensor.root), tensor.logical, strict=True):
        cut = tensor.definitions.get(axis)
        left, right = (cut.left, cut.right) if isinstance(cut, Resize) else (ZERO, ZERO)
        yield fold("sub", ZERO, left), fold("add", source.size, right)


def _operands(state: State, tensor: Tensor, op: Op, whole: Define) -> tuple[Any, ...]:
    if op.name == whole.operator:
        # Each tensor operand has been replaced by its own cast and broadcast, in order.
        stand_ins = iter(_stand_ins(state, tensor, whole))
        return tuple(next(stand_ins) if isinstance(x, TensorRef) else x for x in whole.arguments)
    scalars = [x for x in op.values[0].children if not any(load == x for load in op.loads)]
    operands = (*(TensorRef(load.tensor) for load in op.loads), *scalars)
    return operands[: FORMULAS[op.name].arity]


def _stand_ins(state: State, tensor: Tensor, whole: Define) -> Iterator[TensorRef]:
    given = [x.id for x in whole.arguments if isinstance(x, TensorRef)]
    unused = sorted(tensor.producers)
    for operand in given:
        derived = (
            [] if operand in tensor.producers else [p for p in unused if _stems(state, p, given) == operand]
        )
        unused = [producer for producer in unused if producer not in derived[:1]]
        yield TensorRef(derived[0] if derived else operand)


def _stems(state: State, tensor: TensorId, given: list[TensorId]) -> TensorId:
    while tensor not in given:
        tensor = state[tensor].producers[0]
    return tensor
