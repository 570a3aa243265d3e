"""The fusion itself, and its inputs and outputs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from workbench.arith.dtypes import DType
from workbench.arith.expr import ONE, Const, Expr, Symbol, cast, const
from workbench.diagnostics import Kind, plural, refusal
from workbench.frontend.interp.binder import Mismatch
from workbench.frontend.interp.cpp.values import OfFusion
from workbench.frontend.interp.values import Unknown, check_length, first_unknown, not_understood
from workbench.frontend.nvfuser.context import Context
from workbench.frontend.nvfuser.cpp.names import canonical
from workbench.frontend.nvfuser.cpp.overloads import convert, function, method
from workbench.frontend.nvfuser.cpp.values import AnotherFusion, AxisRef, FreeScalar, TheFusion
from workbench.ir.python_syntax import TensorRef
from workbench.ir_text.spellings import DATA_TYPES
from workbench.schedule.primitives.define import AddInput, AddOutput, contiguity_field

# The classes that scalars once had. Float was as wide as Double is.
_SCALAR_CLASSES = {"Float": DType.FLOAT64, "Double": DType.FLOAT64, "Int": DType.INT64, "Bool": DType.BOOL}
_OPEN = Const(-1)


@function("Fusion")
def fusion(c: Context, *copied: Any) -> TheFusion:
    if c.is_compiled and not copied:
        raise AnotherFusion
    if c.state.tensors or copied:
        message = "A second Fusion starts here, and a paste holds one. Paste each by itself."
        raise refusal(Kind.SECOND_FUSION, message)
    return TheFusion()


@function("std::make_unique", "std::make_shared", "IrBuilder::create")
def new_fusion(c: Context, *copied: Any, template: str) -> TheFusion:
    if canonical(template)[0] != "Fusion":
        raise Mismatch
    return fusion(c, *copied)


@function(
    "FusionGuard",
    "std::unique_ptr",
    "std::shared_ptr",
    "FusionGuard::getCurFusion",
    "FusionGuard::setCurFusion",
)
@method("get", "release", "fusion", "container")
def same_fusion(c: Context, held: TheFusion | TensorRef | None = None) -> TheFusion:
    return TheFusion()


@function("IrBuilder::create")
def typed_scalar(c: Context, dtype: DType, *, template: str) -> FreeScalar:
    _scalar_class(template)
    return FreeScalar(dtype)


@function("IrBuilder::create")
def scalar(
    c: Context, value: bool | int | float | None = None, dtype: DType | None = None, *, template: str
) -> Any:
    dtype = dtype or _scalar_class(template)
    if value is not None:
        return const(value, dtype)
    if dtype is None:
        raise Mismatch
    return FreeScalar(dtype)


def _scalar_class(template: str) -> DType | None:
    name = canonical(template)[0]
    if name not in ("Val", "Scalar", *_SCALAR_CLASSES):
        raise not_understood(f"The reader cannot build a {name} by hand. Use the op that makes it.")
    return _SCALAR_CLASSES.get(name)


@method("zeroVal", "oneVal", "falseVal", "trueVal")
def shared_constant(c: Context, fusion: TheFusion, dtype: DType | None = None, *, name: str) -> Expr:
    default = DATA_TYPES["Index" if name in ("zeroVal", "oneVal") else "Bool"]
    return const(name in ("oneVal", "trueVal"), dtype or default)


def contiguity_flags(given: Any, is_broadcast: Sequence[bool]) -> list[bool | None]:
    """A flag for each axis. A text may give one for all, and an old one gives none for a broadcast axis."""
    flags = list(given) if isinstance(given, list | tuple) else [given] * len(is_broadcast)
    if unknown := first_unknown(flags):
        raise not_understood(f"Cannot work out the contiguity: {unknown.why}.", unknown.wanted)
    if given is None or not all(flag is None or flag in (True, False) for flag in flags):
        raise refusal(Kind.BAD_ARGUMENT, "Each flag of a contiguity must be true, false or none.")
    flags = [flag if flag is None else bool(flag) for flag in flags] or [False] * len(is_broadcast)
    if len(flags) == len(is_broadcast):
        return flags
    if len(flags) != is_broadcast.count(False) or None in flags:
        axes = plural(len(is_broadcast), "axis", "axes")
        raise refusal(Kind.SHAPE_MISMATCH, f"The contiguity must have a flag for each of the {axes}.")
    others = iter(flags)
    return [None if broadcast else next(others) for broadcast in is_broadcast]


def _input(c: Context, shape: list[Expr], dtype: DType, **layout: Any) -> TensorRef:
    sizes = tuple(c.inputs.new_size() if size == _OPEN else cast(size, DType.INT64) for size in shape)
    return c.take(AddInput(None, sizes, dtype, **layout))[0]


def _made_by(c: Context, helper: str, shape: list[Expr], dtype: DType) -> TensorRef:
    """Of nvFuser's test helpers, only those with Contig in their names declare contiguous axes."""
    is_contiguous = "Contig" in helper or all(size == ONE for size in shape)
    return _input(c, shape, dtype, contiguity=contiguity_field([is_contiguous] * len(shape)))


@function("makeSymbolicTensor", "makeContigTensor", "makeDummyTensor")
def of_rank(c: Context, rank: int, dtype: DType = DType.FLOAT32, *, name: str) -> TensorRef:
    return _made_by(c, name, [_OPEN] * check_length(rank), dtype)


@function("makeSymbolicTensor", "makeContigTensor")
def with_broadcasts(c: Context, shape: list[int], dtype: DType = DType.FLOAT32, *, name: str) -> TensorRef:
    return _made_by(c, name, [Const(1) if size == 1 else _OPEN for size in shape], dtype)


@function("makeConcreteTensor", "makeContigConcreteTensor")
def concrete(
    c: Context, shape: list[Expr | Unknown], dtype: DType = DType.FLOAT32, *, name: str
) -> TensorRef:
    return _made_by(
        c, name, [size if isinstance(size, Expr) else _left_open(c, size) for size in shape], dtype
    )


@function("makeConcreteTensor", "makeContigConcreteTensor")
def of_undefined_shape(c: Context, shape: Unknown, dtype: DType = DType.FLOAT32, *, name: str) -> TensorRef:
    if shape.name is None:
        raise Mismatch
    names = [f"{shape.name}_{axis}" for axis in range(c.recording.assumed_rank(shape.name))]
    reason = f"The text does not define {shape.name}, so it is taken as the symbolic [{', '.join(names)}]."
    c.recording.assume(shape.name, reason)
    return _made_by(c, name, [c.inputs.named_size(size) for size in names], dtype)


def _left_open(c: Context, size: Unknown) -> Symbol:
    if size.name is None:
        raise Mismatch
    c.recording.assume(size.name, f"The text does not define {size.name}, so it is taken as a symbolic size.")
    return c.inputs.named_size(size.name)


@dataclass(slots=True)
class TensorViewBuilder(OfFusion):
    rank: int = 0
    shape: list[Expr] = field(default_factory=list)
    dtype: DType = DType.FLOAT32
    expanded: list[bool] = field(default_factory=list)
    stride_order: list[int] = field(default_factory=list)
    contiguity: Any = False  # as the text gives it


@function("TensorViewBuilder")
def builder(c: Context) -> TensorViewBuilder:
    return TensorViewBuilder()


@method("ndims")
def builder_rank(c: Context, builder: TensorViewBuilder, rank: int) -> TensorViewBuilder:
    builder.rank = check_length(rank)
    return builder


@method("shape")
def builder_shape(c: Context, builder: TensorViewBuilder, shape: list[Expr]) -> TensorViewBuilder:
    builder.shape = shape
    return builder


@method("dtype")
def builder_dtype(c: Context, builder: TensorViewBuilder, dtype: DType) -> TensorViewBuilder:
    builder.dtype = dtype
    return builder


@method("contiguity")
def builder_contiguity(c: Context, builder: TensorViewBuilder, flags: Any) -> TensorViewBuilder:
    builder.contiguity = flags
    return builder


@method("expanded")
def builder_expanded(c: Context, builder: TensorViewBuilder, flags: list[bool]) -> TensorViewBuilder:
    builder.expanded = flags
    return builder


@method("strideOrder")
def builder_stride_order(c: Context, builder: TensorViewBuilder, ranks: list[int]) -> TensorViewBuilder:
    builder.stride_order = ranks
    return builder


@method("build")
def build(c: Context, builder: TensorViewBuilder) -> TensorRef:
    ranks = builder.stride_order
    flag_count = len(builder.contiguity) if isinstance(builder.contiguity, list) else 0
    shape = builder.shape or [_OPEN] * (builder.rank or len(builder.expanded) or len(ranks) or flag_count)
    order = tuple(sorted(range(len(ranks)), key=lambda axis: -ranks[axis])) or None
    expanded = tuple(axis for axis, flag in enumerate(builder.expanded) if flag)
    broadcasts = {*expanded, *(axis for axis, size in enumerate(shape) if size == ONE)}
    flags = contiguity_flags(builder.contiguity, [axis in broadcasts for axis in order or range(len(shape))])
    return _input(c, shape, builder.dtype, order=order, expanded=expanded, contiguity=contiguity_field(flags))


@function("IrBuilder::createInContainer")
def in_container(
    c: Context, fusion: TheFusion, value: Any, dtype: DType | None = None, *, template: str
) -> Any:
    if isinstance(value, int | float):
        return scalar(c, value, dtype, template=template)
    return typed_scalar(c, convert(c, value, DType), template=template)


@method("addInput")
def add_input(c: Context, fusion: TheFusion, given: TensorRef | Expr) -> None:
    c.require_certain()
    if not isinstance(given, TensorRef | Symbol):
        raise refusal(
            Kind.BAD_INPUT, "A scalar that has a value cannot be an input. Create it with a type alone."
        )
    c.inputs.add(given.id if isinstance(given, TensorRef) else given)


@method("addOutput")
def add_output(c: Context, fusion: TheFusion, tensor: TensorRef) -> None:
    c.take(AddOutput(tensor.id))


@method("setContiguity")
def set_contiguity(c: Context, tensor: TensorRef, contiguity: Any) -> None:
    c.require_certain()
    if c[tensor].is_input:
        c.spend(len(c.state.tensors))
        flags = contiguity_flags(contiguity, [flag is None for flag in c[tensor].contiguity])
        c.recording.set_contiguity(tensor.id, flags)
    elif False in (contiguity if isinstance(contiguity, list) else [contiguity]):
        c.note("Only an input keeps its contiguity here. A tensor that the fusion computes is contiguous.")


@function("TensorDomain::getContiguityFilledWith")
def uniform_contiguity(c: Context, axes: list[AxisRef], flag: bool) -> list[bool | None]:
    return [None if axis.is_broadcast or axis.is_reduction else flag for axis in map(c.domain, axes)]


@method("getContiguity")
def contiguity_of(c: Context, tensor: TensorRef) -> list[bool | None]:
    if not c[tensor].is_input:
        raise Mismatch
    return list(c[tensor].contiguity)
