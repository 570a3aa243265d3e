"""The fusion itself, and its inputs and outputs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from workbench.arith.dtypes import DType
from workbench.arith.expr import ONE, Const, Expr, Symbol, cast, const
from workbench.diagnostics import Kind, plural, refusal
from workbench.frontend.interp.binder import Mismatch
from workbench.frontend.interp.cpp.values import Enumerator, OfFusion
from workbench.frontend.interp.values import Unknown, check_length, first_unknown, not_understood
from workbench.frontend.nvfuser.context import Context
from workbench.frontend.nvfuser.cpp.names import canonical
from workbench.frontend.nvfuser.cpp.overloads import FUNCTIONS, convert, function, method
from workbench.frontend.nvfuser.cpp.values import AxisRef, FreeScalar, TheFusion
from workbench.ir.python_syntax import TensorRef
from workbench.ir_text.spellings import DATA_TYPES
from workbench.schedule.primitives.define import AddInput, AddOutput, contiguity_field
from workbench.schedule.primitives.in_place import AliasOutput

# The classes that scalars once had. Float was as wide as Double is.
_SCALAR_CLASSES = {"Float": DType.FLOAT64, "Double": DType.FLOAT64, "Int": DType.INT64, "Bool": DType.BOOL}
_OPEN = Const(-1)
_BUILDER_SETTINGS = {
    **{"ndims": int, "shape": list[Expr], "dtype": DType},
    **{"contiguity": Any, "expanded": list[bool], "strideOrder": list[int]},
}


@function("FusionGuard::getCurFusion", "std::unique_ptr", "std::shared_ptr")
@method("get", "release", "fusion", "container")
def same_fusion(c: Context, held: TheFusion | TensorRef | AxisRef | None = None) -> TheFusion:
    return TheFusion()


@function("IrBuilder::create")
def scalar(
    c: Context, value: bool | int | float | DType | None = None, dtype: DType | None = None, *, template: str
) -> Const | FreeScalar:
    """A constant; or, given only a type, a scalar that has no value yet."""
    if (name := canonical(template)[0]) not in ("Val", "Scalar", *_SCALAR_CLASSES):
        raise not_understood(
            f"The workbench cannot construct a {name} directly. Call the op that creates it instead."
        )
    dtype = value if isinstance(value, DType) else dtype or _SCALAR_CLASSES.get(name)
    if isinstance(value, int | float):
        return const(value, dtype)
    if dtype is None:
        raise Mismatch
    return FreeScalar(dtype)


@function("IrBuilder::createInContainer")
def in_container(c: Context, fusion: TheFusion, *arguments: Any, template: str) -> Any:
    return FUNCTIONS.call(c, "IrBuilder::create", arguments, template=template)


@method("zeroVal", "oneVal", "falseVal", "trueVal")
def shared_constant(c: Context, fusion: TheFusion, dtype: DType | None = None, *, name: str) -> Expr:
    default = DATA_TYPES["Index" if name in ("zeroVal", "oneVal") else "Bool"]
    return const(name in ("oneVal", "trueVal"), dtype or default)


def contiguity_flags(given: Any, is_broadcast: Sequence[bool]) -> list[bool | None]:
    """A flag for each axis. A text may give one for all, and an old one gives none for a broadcast axis."""
    flags = list(given) if isinstance(given, list | tuple) else [given] * len(is_broadcast)
    if unknown := first_unknown(flags):
        raise not_understood(f"Cannot evaluate the contiguity: {unknown.why}.", unknown.wanted)
    if given is None or not all(flag is None or flag in (True, False) for flag in flags):
        raise refusal(Kind.BAD_ARGUMENT, "Each contiguity flag must be true, false or std::nullopt.")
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
    reason = (
        f"The text does not define {shape.name}, so it is assumed to be "
        f"the symbolic shape [{', '.join(names)}]."
    )
    c.recording.assume(shape.name, reason)
    return _made_by(c, name, [c.inputs.named_size(size) for size in names], dtype)


def _left_open(c: Context, size: Unknown) -> Symbol:
    if size.name is None:
        raise Mismatch
    reason = f"The text does not define {size.name}, so it is assumed to be a symbolic size."
    c.recording.assume(size.name, reason)
    return c.inputs.named_size(size.name)


class TensorViewBuilder(OfFusion):
    def __init__(self) -> None:
        self.settings: dict[str, Any] = {}


@function("TensorViewBuilder")
def builder(c: Context) -> TensorViewBuilder:
    return TensorViewBuilder()


@method(*_BUILDER_SETTINGS)
def builder_setting(c: Context, builder: TensorViewBuilder, value: Any, *, name: str) -> TensorViewBuilder:
    builder.settings[name] = convert(c, value, _BUILDER_SETTINGS[name])
    return builder


@method("build")
def build(c: Context, builder: TensorViewBuilder) -> TensorRef:
    given = builder.settings.get
    ranks, is_expanded, contiguity = (
        given("strideOrder", []),
        given("expanded", []),
        given("contiguity", False),
    )
    flag_count = len(contiguity) if isinstance(contiguity, list) else 0
    shape = given("shape") or [_OPEN] * check_length(
        given("ndims") or len(is_expanded or ranks) or flag_count
    )
    order = tuple(sorted(range(len(ranks)), key=lambda axis: -ranks[axis]))
    expanded = tuple(axis for axis, flag in enumerate(is_expanded) if flag)
    broadcasts = {*expanded, *(axis for axis, size in enumerate(shape) if size == ONE)}
    flags = contiguity_flags(contiguity, [axis in broadcasts for axis in order or range(len(shape))])
    dtype, is_usual = given("dtype", DType.FLOAT32), order in ((), tuple(range(len(shape))))
    return _input(
        c,
        shape,
        dtype,
        order=None if is_usual else order,
        expanded=expanded,
        contiguity=contiguity_field(flags),
    )


@method("addInput")
def add_input(c: Context, fusion: TheFusion, given: TensorRef | Expr) -> None:
    c.require_certain()
    if not isinstance(given, TensorRef | Symbol):
        message = "A scalar with a constant value cannot be an input. Create it with only a data type."
        raise refusal(Kind.BAD_INPUT, message)
    c.inputs.add(given.id if isinstance(given, TensorRef) else given)


@method("addOutput")
def add_output(c: Context, fusion: TheFusion, tensor: TensorRef) -> None:
    if c[tensor].is_input or not (alias := c.state.alias_of(tensor.id)):
        c.take(AddOutput(tensor.id))
    elif alias.is_hidden:
        raise not_understood("Add this tensor as an output before it is aliased to an input.")


@method("aliasOutputToInput")
def alias_output(
    c: Context, fusion: TheFusion, output: TensorRef, given: TensorRef | None, how: Enumerator | None = None
) -> None:
    if how and how.name == "Evaluate":
        reason = "nvFuser would evaluate this output with ATen. The workbench computes it in a kernel."
        c.recording.assume(c[output].name, reason)
    elif given is None or (how and how.name not in ("ReuseBuffer", "InplaceUpdate")):
        raise Mismatch
    else:
        c.take(AliasOutput(output.id, given.id, hidden=output.id not in c.state.output_ids))


@function("findAliases")
def find_aliases(c: Context, fusion: TheFusion, *options: Any) -> Unknown:
    return Unknown("it is the result of nvFuser's alias analysis")


@method("setContiguity")
def set_contiguity(c: Context, tensor: TensorRef, contiguity: Any) -> None:
    c.require_certain()
    if c[tensor].is_input:
        c.spend(len(c.state.tensors))
        flags = contiguity_flags(contiguity, [flag is None for flag in c[tensor].contiguity])
        c.recording.set_contiguity(tensor.id, flags)
    elif False in (contiguity if isinstance(contiguity, list) else [contiguity]):
        c.note(
            "The workbench keeps contiguity flags only for inputs. "
            "Tensors that the fusion computes are always contiguous."
        )


@function("TensorDomain::getContiguityFilledWith")
def uniform_contiguity(c: Context, axes: list[AxisRef], flag: bool) -> list[bool | None]:
    return [None if axis.is_broadcast or axis.is_reduction else flag for axis in map(c.domain, axes)]


@method("getContiguity")
def contiguity_of(c: Context, tensor: TensorRef) -> list[bool | None]:
    if not c[tensor].is_input:
        raise Mismatch
    return list(c[tensor].contiguity)
