"""The calls that schedule, as `fd.sched.split(t, …)` or `t.split(…)`, and the questions that guide them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from workbench.arith.dtypes import DType
from workbench.arith.expr import Expr
from workbench.frontend.cpp.library import scheduling
from workbench.frontend.cpp.values import AxisRef
from workbench.frontend.interp.binder import Mismatch
from workbench.frontend.interp.python.values import last_name
from workbench.frontend.interp.values import Unknown
from workbench.frontend.nvfuser.python.building import Building
from workbench.frontend.nvfuser.python.library.overloads import entry
from workbench.frontend.nvfuser.python.values import Operands
from workbench.ids import TensorId
from workbench.ir.domain import ParallelType
from workbench.ir.op import OpKind
from workbench.ir.python_syntax import TensorRef
from workbench.ir.step import Step
from workbench.ir_text.rows import Size
from workbench.schedule.policies.inline import InlineAllAt, InlineMost
from workbench.schedule.policies.propagate import Propagate
from workbench.schedule.rewrites.cache import CacheAfter, CacheBefore, CacheFork

_CACHES: dict[str, Callable[[TensorId], Step]] = {
    "cache_after": CacheAfter,
    "cache_before": CacheBefore,
    "cache_fork": CacheFork,
}


def _both(*names: str) -> list[str]:
    return [f"{owner}.{name}" for name in names for owner in ("sched", "Tensor")]


def _ids(tensors: list[TensorRef] | None) -> tuple[TensorId, ...] | None:
    """An empty list stands for all."""
    return tuple(tensor.id for tensor in tensors or ()) or None


@entry(*_both("split", "inner_split", "outer_split"))
def split(c: Building, arg: TensorRef, dim: int, factor: Size, inner_split: bool = True, *, name: str) -> Any:
    return scheduling.split(c, arg, dim, factor, inner_split, name=name)


@entry(*_both("merge"))
def merge(c: Building, arg: TensorRef, dim: int, axis_i: int | None = None) -> TensorRef:
    return scheduling.merge(c, arg, dim, axis_i)


@entry(*_both("reorder"))
def reorder(c: Building, arg: TensorRef, old2new: dict[int, int]) -> TensorRef:
    return scheduling.reorder(c, arg, list(old2new.items()))


@entry(*_both("rfactor", "reduction_factor"))
def rfactor(c: Building, arg: TensorRef, dims: list[int]) -> TensorRef:
    return scheduling.rfactor(c, arg, dims)


@entry("sched.parallelize")
def parallelize(c: Building, arg: TensorRef, axis: int, parallel_type: ParallelType) -> None:
    parallelize_axis(c, loop_axis(c, arg, axis), parallel_type)


@entry("IterDomain.parallelize")
def parallelize_axis(c: Building, arg: AxisRef, parallel_type: ParallelType) -> None:
    scheduling.parallelize(c, arg, parallel_type)


@entry(*_both(*_CACHES))
def cache(c: Building, arg: TensorRef, op_type: Any = None, cache_op: Any = None, *, name: str) -> TensorRef:
    if op_type is not None and last_name(op_type) != "set":
        raise Mismatch
    return c.take(_CACHES[name](arg.id))[0]


@entry("Tensor.set_allocation_domain")
def set_allocation(
    c: Building, arg: TensorRef, new_allocation_domain: list[AxisRef], new_contiguity: Any
) -> None:
    scheduling.set_allocation(c, arg, new_allocation_domain, new_contiguity)


@entry("sched.set_allocation_as_loop")
def allocate_as_loop(c: Building, arg: TensorRef) -> None:
    set_allocation(c, arg, domain(c, arg, name="get_loop_domain"), True)


@entry("sched.transform_like")
def transform_like(c: Building, arg: TensorRef, selected_tensors: list[TensorRef] | None = None) -> None:
    c.take(Propagate(arg.id, -1, _ids(selected_tensors)))


@entry("sched.parallelize_like")
def parallelize_like(
    c: Building,
    arg: TensorRef,
    pos: int = -1,
    selected_tensors: list[TensorRef] | None = None,
    selected_parallel_types: list[ParallelType] | None = None,
    propagate_padding: bool = True,
) -> None:
    scheduling.parallelize_like_at(c, arg, pos, selected_tensors, selected_parallel_types)


@entry("sched.inline_most")
def inline_most(c: Building, selected_tensors: list[TensorRef] | None = None) -> None:
    c.take(InlineMost(c.recording.inlining, _ids(selected_tensors)))


@entry("sched.inline_at")
def inline_at(
    c: Building,
    arg: TensorRef,
    pos: int = -1,
    best_effort: bool = False,
    selected_tensors: list[TensorRef] | None = None,
) -> None:
    c.take(InlineAllAt(arg.id, pos, best_effort, _ids(selected_tensors), c.recording.inlining))


@entry("sched.tensors", "fusion.vals")
def tensors(c: Building) -> list[TensorRef]:
    return [TensorRef(tensor.id) for tensor in c.state]


@entry("fusion.inputs", "fusion.outputs")
def ends(c: Building, *, name: str) -> list[Any]:
    return [TensorRef(TensorId(x)) if isinstance(x, int) else x for x in getattr(c.state, name)]


@entry("sched.is_reduction")
def has_reduction(c: Building, arg: TensorRef) -> bool:
    return not c[arg].is_input and len(c[arg].visible) < len(c[arg].logical)


@entry("Tensor.axis")
def loop_axis(c: Building, arg: TensorRef, index: int) -> AxisRef:
    return AxisRef(arg.id, c[arg].loop[c[arg].loop_index(index)])


@entry(*(f"Tensor.get_{kind}_domain" for kind in ("root", "logical", "loop")))
def domain(c: Building, arg: TensorRef, *, name: str) -> list[AxisRef]:
    return [AxisRef(arg.id, axis) for axis in getattr(c[arg], name.split("_")[1])]


@entry("Tensor.dtype")
def dtype_of(c: Building, arg: TensorRef) -> DType:
    return c[arg].dtype


@entry("Tensor.is_tensor", "Scalar.is_tensor")
def is_tensor(c: Building, arg: TensorRef | Expr) -> bool:
    return isinstance(arg, TensorRef)


@entry("Tensor.has_root")
def has_root(c: Building, arg: TensorRef) -> bool:
    return c[arg].root != c[arg].logical


@entry("Tensor.definition")
def definition(c: Building, arg: TensorRef) -> Operands | None:
    return None if c[arg].is_input else Operands(arg)


@entry("Expr.input")
def operand(c: Building, arg: Operands, index: int) -> TensorRef | Unknown:
    """An op here does not keep the places of its scalars."""
    tensor = c[arg.tensor]
    if tensor.op and tensor.op.kind is not OpKind.POINTWISE and 0 <= index < len(tensor.producers):
        return TensorRef(tensor.producers[index])
    return Unknown(f"operand {index} of {tensor.name} is not known")


@entry("IterDomain.extent")
def extent(c: Building, arg: AxisRef) -> Expr:
    return c.domain(arg).extent


@entry("IterDomain.is_reduction", "IterDomain.is_broadcast")
def is_of_kind(c: Building, arg: AxisRef, *, name: str) -> bool:
    return bool(getattr(c.domain(arg), name))
