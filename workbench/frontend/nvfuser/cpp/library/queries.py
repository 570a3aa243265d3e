"""Questions about the fusion, as loops and assertions ask them."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from workbench.analysis.inlining.best_effort_replay import max_producer_position
from workbench.arith.dtypes import DType
from workbench.arith.evaluate import evaluate
from workbench.arith.expr import ONE, ZERO, Const, Expr, Symbol, find
from workbench.frontend.interp.cpp.values import Enumerator, OfFusion, Set
from workbench.frontend.interp.values import Unknown
from workbench.frontend.nvfuser.context import Context
from workbench.frontend.nvfuser.cpp.overloads import FUNCTIONS, METHODS, function, method
from workbench.frontend.nvfuser.cpp.values import AxisRef, FreeScalar, TheFusion, data_type
from workbench.frontend.nvfuser.products import located
from workbench.ids import AxisId, TensorId
from workbench.ir.domain import AxisKind, IterDomain, ParallelType
from workbench.ir.python_syntax import TensorRef
from workbench.ir.tensor import Tensor
from workbench.ops.arguments import array_axes
from workbench.schedule.primitives.define import require_order


@dataclass(frozen=True, slots=True)
class TensorDomain(OfFusion):
    of: TensorRef


class IntOrIndex(Enumerator):
    """The type of a scalar of 64 bits. It serves as either, but `==` on it is unknown."""


def tensor_refs(tensors: Iterable[TensorId]) -> list[TensorRef]:
    return [TensorRef(tensor) for tensor in tensors]


def axis_refs(tensor: Tensor, axes: Iterable[AxisId]) -> list[AxisRef]:
    return [AxisRef(tensor.id, axis) for axis in axes]


def _all_tensors(c: Context, *, only_live: bool = True) -> list[TensorRef]:
    c.spend(len(c.state.tensors))
    return tensor_refs((tensor.id for tensor in c.state.live) if only_live else c.state.ids_from(0))


METHODS.table(
    Tensor,
    {
        "nDims": lambda c, t: len(t.loop),
        "domain": lambda c, t: TensorDomain(TensorRef(t.id)),
        "getLoopDomain getLeafDomain": lambda c, t: axis_refs(t, t.loop),
        "getLogicalDomain getMaybeRFactorDomain getRFactorDomain": lambda c, t: axis_refs(t, t.logical),
        "getRootDomain getMaybeRootDomain": lambda c, t: axis_refs(t, t.root),
        "getMaybeAllocationDomain": lambda c, t: axis_refs(t, t.allocation or t.logical),
        "getComputeAtPosition getThisComputeAtAxis": lambda c, t: t.inline_position,
        "hasRoot hasRFactor": lambda c, t: t.root != t.logical,
        "hasComputeAt": lambda c, t: t.inline_position > 0,
        "getMaxProducerPosition": lambda c, t: max_producer_position(c.state, t),
        "getMemoryType": lambda c, t: Enumerator("MemoryType", c.state.memory(t).title()),
        "hasReduction": lambda c, t: any(axis.is_reduction for axis in t.domain(t.loop)),
        "hasBroadcast": lambda c, t: any(axis.is_broadcast for axis in t.domain(t.loop)),
        "getValType vtype": lambda c, t: Enumerator("ValType", "TensorView"),
    },
)
FUNCTIONS.table(
    Tensor,
    {
        "shape": lambda c, t: list(t.shape),
        "ir_utils::producerTvsOf": lambda c, t: tensor_refs(t.producers),
        "ir_utils::consumerTvsOf": lambda c, t: tensor_refs(t.consumers),
        "ir_utils::siblingTvsOf": lambda c, t: tensor_refs(x for x in c.state.op_outputs(t.id) if x != t.id),
    },
)
METHODS.table(
    TensorDomain,
    {
        "domain loop leaf": lambda c, domain: axis_refs(c[domain.of], c[domain.of].loop),
        "logical": lambda c, domain: axis_refs(c[domain.of], c[domain.of].logical),
        "maybeRoot": lambda c, domain: axis_refs(c[domain.of], c[domain.of].root),
        "allIDs": lambda c, domain: Set(axis_refs(c[domain.of], c[domain.of].axes)),
        "nDims": lambda c, domain: len(c[domain.of].loop),
    },
)
METHODS.table(
    IterDomain,
    {
        "extent": lambda c, axis: axis.extent,
        "getMaybeExpandedExtent expandedExtent": lambda c, axis: axis.size,
        "hasExpandedExtent": lambda c, axis: axis.expanded is not None,
        "isIteration": lambda c, axis: axis.kind is AxisKind.ITERATION,
        "isReduction": lambda c, axis: axis.is_reduction,
        "isBroadcast": lambda c, axis: axis.is_broadcast,
        "getParallelType": lambda c, axis: Enumerator("ParallelType", axis.parallel.value),
        "isParallelized": lambda c, axis: axis.parallel is not ParallelType.SERIAL,
        "isThread": lambda c, axis: axis.parallel.is_launch,
        "isThreadDim": lambda c, axis: axis.parallel.is_thread,
        "isBlockDim": lambda c, axis: axis.parallel.is_block,
    },
)
FUNCTIONS.table(
    list[AxisRef],
    {
        "TensorDomain::noReductions": lambda c, axes: [x for x in axes if not c.domain(x).is_reduction],
        "TensorDomain::noBroadcasts": lambda c, axes: [x for x in axes if not c.domain(x).is_broadcast],
    },
)
FUNCTIONS.table(ParallelType, {"isParallelTypeVectorize": lambda c, type_: type_ is ParallelType.VECTORIZE})
METHODS.table(
    Expr,
    {
        "isConstScalar isConstInt": lambda c, scalar: not find(Symbol, scalar),
        "isOneInt": lambda c, scalar: scalar == ONE and id(scalar) not in c.folded,
        "isZeroInt": lambda c, scalar: scalar == ZERO and id(scalar) not in c.folded,
        "getValType vtype": lambda c, scalar: Enumerator("ValType", "Others"),
    },
)
METHODS.table(
    TheFusion,
    {
        "inputs": lambda c, _: [x if isinstance(x, Symbol) else TensorRef(x) for x in c.inputs.added],
        "outputs": lambda c, _: tensor_refs(c.state.outputs),
        "allTvs usedMathVals": lambda c, _: _all_tensors(c),
        # Only the tensors: texts go through the values in search of those.
        "vals deterministic_vals": lambda c, _: _all_tensors(c, only_live=False),
    },
)
FUNCTIONS.table(
    TheFusion,
    {
        "ir_utils::allTvs scheduler_utils::allTvs": lambda c, _: _all_tensors(c),
        "scheduler_utils::getReductionTvs": lambda c, _: tensor_refs(
            t.id for t in c.state.live if t.op and t.op.reducer and t.id == t.op.outputs[0]
        ),
    },
)


@function("ir_utils::allTvsExcept")
def all_except(c: Context, fusion: TheFusion, left_out: list[TensorRef]) -> list[TensorRef]:
    unwanted = set(left_out)
    return [tensor for tensor in _all_tensors(c) if tensor not in unwanted]


@method("axis")
def axis(c: Context, tv: TensorRef, number: int) -> AxisRef:
    owner, number = located(c, tv, number)
    tensor = c[owner]
    return AxisRef(tensor.id, tensor.loop[tensor.loop_index(number)])


@function("size")
def size(c: Context, tensor: Tensor, axis: int) -> Expr:
    return tensor.shape[array_axes(tensor, [axis], "take the size of")[0]]


@function("ir_utils::strideOrderToAllocation")
def by_stride_order(c: Context, axes: list[AxisRef], ranks: list[int]) -> list[AxisRef]:
    """A reduction axis keeps its place."""
    others = [axis for axis in axes if not c.domain(axis).is_reduction]
    require_order(ranks, len(others), "A stride order", "axis", "axes")
    ordered = iter(sorted(others, key=lambda axis: -ranks[others.index(axis)]))
    return [axis if c.domain(axis).is_reduction else next(ordered) for axis in axes]


@method("dtype", "getDataType")
def dtype(c: Context, value: Tensor | FreeScalar | Expr) -> Enumerator:
    is_ambiguous = value.dtype is DType.INT64 and not isinstance(value, Tensor)
    return IntOrIndex("DataType", "Int") if is_ambiguous else data_type(value.dtype)


@method("isFusionInput")
def is_input(c: Context, value: TensorRef | Expr) -> bool:
    return (value.id if isinstance(value, TensorRef) else value) in c.inputs.added


@method("isFusionOutput")
def is_output(c: Context, value: TensorRef | Expr) -> bool:
    return isinstance(value, TensorRef) and value.id in c.state.output_ids


@method("hasInput", "hasOutput")
def has(c: Context, fusion: TheFusion, value: TensorRef | Expr, *, name: str) -> bool:
    return is_input(c, value) if name == "hasInput" else is_output(c, value)


@method("evaluate", "evaluateInt", "value")
def constant_value(c: Context, scalar: Expr) -> Any:
    value = scalar.value if isinstance(scalar, Const) else evaluate(scalar, {})
    return Unknown("it is symbolic") if value is None else value
