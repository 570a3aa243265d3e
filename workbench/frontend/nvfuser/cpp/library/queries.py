"""Questions about the fusion, as loops and assertions ask them."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from workbench.analysis.inlining import best_effort_replay
from workbench.arith.evaluate import evaluate
from workbench.arith.expr import Const, Expr, Symbol, find
from workbench.frontend.interp.binder import Mismatch
from workbench.frontend.interp.cpp.values import Enumerator, OfFusion
from workbench.frontend.interp.values import Unknown
from workbench.frontend.nvfuser.context import Context
from workbench.frontend.nvfuser.cpp.names import canonical
from workbench.frontend.nvfuser.cpp.overloads import function, method
from workbench.frontend.nvfuser.cpp.values import AxisRef, FreeScalar, TheFusion
from workbench.ids import TensorId
from workbench.ir.domain import AxisKind, ParallelType
from workbench.ir.python_syntax import TensorRef
from workbench.ir_text.spellings import DATA_TYPES

_CLASSES = {"TensorView": TensorRef, "IterDomain": AxisRef}


def _refs(tensors: Iterable[TensorId]) -> list[TensorRef]:
    return [TensorRef(tensor) for tensor in tensors]


@method("axis")
def axis(c: Context, tv: TensorRef, number: int) -> AxisRef:
    return AxisRef(tv.id, c[tv].loop[c[tv].loop_index(number)])


@method("nDims")
def loop_count(c: Context, tv: TensorRef) -> int:
    return len(c[tv].loop)


@method("getLoopDomain", "getLeafDomain")
def loop_domain(c: Context, tv: TensorRef) -> list[AxisRef]:
    return [AxisRef(tv.id, id_) for id_ in c[tv].loop]


@dataclass(frozen=True, slots=True)
class TensorDomain(OfFusion):
    of: TensorRef


@method("domain")
def domain(c: Context, tv: TensorRef) -> TensorDomain:
    return TensorDomain(tv)


@method("domain", "loop", "leaf")
def loop_of_domain(c: Context, domain: TensorDomain) -> list[AxisRef]:
    return loop_domain(c, domain.of)


@method("getLogicalDomain", "getMaybeRFactorDomain", "getRFactorDomain")
def logical_domain(c: Context, tv: TensorRef) -> list[AxisRef]:
    return [AxisRef(tv.id, id_) for id_ in c[tv].logical]


@method("getRootDomain", "getMaybeRootDomain")
def root_domain(c: Context, tv: TensorRef) -> list[AxisRef]:
    return [AxisRef(tv.id, id_) for id_ in c[tv].root]


@method("getMaybeAllocationDomain")
def allocation_domain(c: Context, tv: TensorRef) -> list[AxisRef]:
    return [AxisRef(tv.id, id_) for id_ in c[tv].allocation or c[tv].logical]


@function("TensorDomain::noReductions", "TensorDomain::noBroadcasts")
def without(c: Context, axes: list[AxisRef], *, name: str) -> list[AxisRef]:
    kind = AxisKind.REDUCTION if name.endswith("Reductions") else AxisKind.BROADCAST
    return [axis for axis in axes if c.domain(axis).kind is not kind]


@method("getComputeAtPosition", "getThisComputeAtAxis")
def inline_position(c: Context, tv: TensorRef) -> int:
    return c[tv].inline_position


@method("hasComputeAt")
def is_inlined(c: Context, tv: TensorRef) -> bool:
    return c[tv].inline_position > 0


@method("getMaxProducerPosition")
def max_producer_position(c: Context, tv: TensorRef) -> int:
    return best_effort_replay.max_producer_position(c.state, c[tv])


@method("getMemoryType")
def memory(c: Context, tv: TensorRef) -> Enumerator:
    return Enumerator("MemoryType", c.state.memory(c[tv]).title())


@method("dtype", "getDataType")
def dtype(c: Context, value: TensorRef | FreeScalar | Expr) -> Enumerator:
    held = c[value].dtype if isinstance(value, TensorRef) else value.dtype
    return Enumerator("DataType", next(name for name, known in DATA_TYPES.items() if known is held))


@method("isFusionInput")
def is_input(c: Context, value: TensorRef | Expr) -> bool:
    return (value.id if isinstance(value, TensorRef) else value) in c.inputs.added


@method("isFusionOutput")
def is_output(c: Context, value: TensorRef | Expr) -> bool:
    return isinstance(value, TensorRef) and value.id in c.state.output_ids


@method("hasInput", "hasOutput")
def has(c: Context, fusion: TheFusion, value: TensorRef | Expr, *, name: str) -> bool:
    return is_input(c, value) if name == "hasInput" else is_output(c, value)


@method("hasReduction", "hasBroadcast")
def has_kind(c: Context, tv: TensorRef, *, name: str) -> bool:
    return any(axis.kind == name[3:].lower() for axis in c[tv].domain(c[tv].loop))


@method("isReduction", "isBroadcast", "isIteration")
def is_kind(c: Context, axis: AxisRef, *, name: str) -> bool:
    return c.domain(axis).kind == name[2:].lower()


@method("getParallelType")
def parallel_type(c: Context, axis: AxisRef) -> Enumerator:
    return Enumerator("ParallelType", c.domain(axis).parallel.value)


@method("isParallelized", "isThread", "isThreadDim", "isBlockDim")
def is_parallel(c: Context, axis: AxisRef, *, name: str) -> bool:
    parallel = c.domain(axis).parallel
    kinds = {
        "isThread": parallel.is_launch,
        "isThreadDim": parallel.is_thread,
        "isBlockDim": parallel.is_block,
    }
    return kinds.get(name, parallel is not ParallelType.SERIAL)


@function("isParallelTypeVectorize")
def is_vectorize(c: Context, parallel: ParallelType) -> bool:
    return parallel is ParallelType.VECTORIZE


@method("extent", "getMaybeExpandedExtent")
def extent(c: Context, axis: AxisRef, *, name: str) -> Expr:
    return c.domain(axis).extent if name == "extent" else c.domain(axis).size


@function("shape")
def shape(c: Context, tv: TensorRef) -> list[Expr]:
    return list(c[tv].shape)


@function("size")
def size(c: Context, tv: TensorRef, axis: int) -> Expr:
    if not -len(c[tv].shape) <= axis < len(c[tv].shape):
        raise Mismatch
    return c[tv].shape[axis]


@method("evaluate", "evaluateInt", "value")
def constant_value(c: Context, scalar: Expr) -> Any:
    value = scalar.value if isinstance(scalar, Const) else evaluate(scalar, {})
    return Unknown("it is symbolic") if value is None else value


@method("isConstScalar", "isConstInt")
def is_constant(c: Context, scalar: Expr) -> bool:
    return not find(Symbol, scalar)


@method("isOneInt", "isZeroInt")
def is_unit(c: Context, scalar: Expr, *, name: str) -> bool:
    return scalar == Const(int(name == "isOneInt")) and id(scalar) not in c.folded


@method("getValType", "vtype")
def value_type(c: Context, value: TensorRef | Expr) -> Enumerator:
    return Enumerator("ValType", "TensorView" if isinstance(value, TensorRef) else "Others")


@method("isA")
def is_a(c: Context, value: TensorRef | AxisRef | Expr, *, template: str) -> bool:
    if canonical(template)[0] not in _CLASSES:
        raise Mismatch
    return isinstance(value, _CLASSES[canonical(template)[0]])


@function("dynamic_cast")
def dynamic_cast(c: Context, value: TensorRef | AxisRef | Expr, *, template: str) -> Any:
    return value if is_a(c, value, template=template.rstrip("*")) else None


@function("ir_utils::filterByType")
def filter_by_type(c: Context, values: list[TensorRef | AxisRef | Expr], *, template: str) -> list[Any]:
    return [value for value in values if is_a(c, value, template=template)]


@method("inputs")
def inputs(c: Context, fusion: TheFusion) -> list[Any]:
    return [given if isinstance(given, Symbol) else TensorRef(given) for given in c.inputs.added]


@method("outputs")
def outputs(c: Context, fusion: TheFusion) -> list[TensorRef]:
    return _refs(c.state.outputs)


@method("allTvs", "usedMathVals")
@function("ir_utils::allTvs", "scheduler_utils::allTvs")
def all_tensors(c: Context, fusion: TheFusion) -> list[TensorRef]:
    c.spend(len(c.state.tensors))
    return _refs(tensor.id for tensor in c.state.live)


@method("vals", "deterministic_vals")
def all_values(c: Context, fusion: TheFusion) -> list[TensorRef]:
    """Only the tensors: texts go through the values in search of those."""
    c.spend(len(c.state.tensors))
    return _refs(c.state.ids_from(0))


@function("ir_utils::allTvsExcept")
def all_except(c: Context, fusion: TheFusion, left_out: list[TensorRef]) -> list[TensorRef]:
    unwanted = set(left_out)
    return [tensor for tensor in all_tensors(c, fusion) if tensor not in unwanted]


@function("ir_utils::producerTvsOf")
def producers(c: Context, tv: TensorRef) -> list[TensorRef]:
    return _refs(c[tv].producers)


@function("ir_utils::consumerTvsOf")
def consumers(c: Context, tv: TensorRef) -> list[TensorRef]:
    return _refs(c[tv].consumers)


@function("ir_utils::siblingTvsOf")
def siblings(c: Context, tv: TensorRef) -> list[TensorRef]:
    return _refs(c[tv].siblings)


@function("scheduler_utils::getReductionTvs")
def reductions(c: Context, fusion: TheFusion) -> list[TensorRef]:
    return _refs(t.id for t in c.state.live if t.op and t.op.reducer and t.id == t.op.outputs[0])
