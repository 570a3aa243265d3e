"""TVM's scalar expressions, with its rules for mixing types."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import ml_dtypes

from workbench.arith.dtypes import DType
from workbench.arith.evaluate import evaluate, evaluate_at, is_extent
from workbench.arith.expr import COMPARISONS, Call, Const, Expr, as_int, call, cast, const
from workbench.diagnostics import Error, Kind, refusal
from workbench.frontend.interp.python.values import Opaque
from workbench.frontend.interp.values import Unknown, blocked, not_understood, out_of_scope, too_large
from workbench.frontend.limits import LIMITS

_FLOATS = [dtype for dtype in DType if dtype.is_float]
GREATEST = {x: float(ml_dtypes.finfo(x.numpy).max) for x in _FLOATS}  # type: ignore[no-untyped-call]
_ALIASES = {"float": "float32", "int": "int32", "uint1": "bool", "half": "float16", "double": "float64"}


class Modelled(Opaque):
    """One of TVM's objects. A text can reach the attributes in `OFFERS`, and no others."""

    OFFERS: ClassVar[tuple[str, ...]] = ()
    NOUN: ClassVar[str]  # for a message, where one is wanted

    def same_as(self, other: Any) -> bool:
        return self is other

    def item(self, key: Any) -> Any:
        raise not_understood("This value cannot be indexed.")


@dataclass(frozen=True, slots=True)
class Native:
    """A function of the reader's own, as a value of the text."""

    function: Callable[..., Any]
    name: str


@dataclass(frozen=True, slots=True)
class Read(Expr):
    """An element of a tensor, or of a buffer after `version` stores to it."""

    source: Any
    indices: tuple[Expr, ...]
    dtype: DType
    version: int = 0

    @property
    def children(self) -> tuple[Expr, ...]:
        return self.indices

    def with_children(self, children: tuple[Expr, ...]) -> Expr:
        return replace(self, indices=children)


def _operator(function: str) -> Callable[[Value, Any], Value]:
    return lambda self, other: apply(function, self, other)


@dataclass(eq=False)
class Value(Modelled):
    """A `PrimExpr`. Index arithmetic is int32 to TVM, but its `expr` stays int64, so that it has bounds."""

    OFFERS: ClassVar[tuple[str, ...]] = ("dtype", "astype", "equal", "var", "value", "same_as", "asobject")
    expr: Expr
    dtype: DType = DType.INT32
    size: int = 1

    @property
    def stored(self) -> Expr:
        return cast(self.expr, self.dtype)

    def asobject(self) -> Value:
        return self

    var, value = property(asobject), property(lambda self: plain(self))

    def equal(self, other: Any) -> Value:
        return apply("eq", self, other)

    def astype(self, dtype: Any) -> Value:
        wanted = dtype_of(dtype)
        if wanted.is_float and self.dtype.is_float and (number := _literal(self)) is not None:
            return _constant(number, wanted)
        if wanted is DType.INT32 and self.expr.dtype is DType.INT64 and self.dtype is DType.INT32:
            return self
        if wanted is DType.INT64 and self.expr.dtype is DType.INT64:
            return Value(self.expr, wanted, self.size)
        if wanted is DType.INT32 and is_extent(self.expr) and self.expr.dtype is DType.INT64:
            known = as_int(self.expr)
            return Value(self.expr if known is None else Const(const(known, wanted).value), wanted, self.size)
        return Value(cast(self.stored, wanted), wanted, self.size + 1)

    __add__, __sub__, __mul__ = _operator("add"), _operator("sub"), _operator("mul")
    __truediv__, __floordiv__, __mod__ = _operator("div"), _operator("floordiv"), _operator("mod")


@dataclass(frozen=True, slots=True)
class Nameless(Modelled):
    """`T.int32()`: a size that takes the name of its variable."""

    dtype: DType


def mistaken(given: Any, wanted: str, *, is_object: bool = False) -> Error:
    """To raise where the text gives something else than what is wanted.

    `is_object` says that neither a number nor a type would do.
    """
    if isinstance(given, Unknown):
        return blocked(f"Cannot evaluate {wanted} here", given.as_object() if is_object else given)
    kind = "nothing" if given is None else f"a value of type {type(given).__name__}"
    return refusal(Kind.BAD_ARGUMENT, f"Expected {wanted} here, not {kind}.")


def dtype_of(name: Any) -> DType:
    if isinstance(name, Unknown) and (name.name or "").startswith(("np.", "numpy.", "T.", "tvm.")):
        name = str(name.name).rpartition(".")[2]
    if not isinstance(name, str):
        raise mistaken(name, "the data type")
    if _ALIASES.get(name, name) not in [dtype for dtype in DType if not dtype.is_float8]:
        raise out_of_scope(f"the type {name[:40]}")
    return DType(_ALIASES.get(name, name))


def constant(number: Any, dtype: DType | None = None) -> Value:
    """As in TVM, a number that is out of the type's range is refused."""
    if not isinstance(number, int | float):
        raise mistaken(number, "a number")
    dtype = dtype or _type_of(number)
    if not _fits(number, dtype):
        raise refusal(
            Kind.BAD_DTYPE, f"The constant {number} does not fit in {dtype}. Use a type that holds it."
        )
    return _constant(number, dtype)


def _type_of(number: float) -> DType:
    if isinstance(number, bool):
        return DType.BOOL
    narrow, wide = (DType.INT32, DType.INT64) if isinstance(number, int) else (DType.FLOAT32, DType.FLOAT64)
    return narrow if _fits(number, narrow) else wide


def _fits(number: float, dtype: DType) -> bool:
    if isinstance(number, float) and not math.isfinite(number):
        return dtype.is_float
    if not dtype.is_float:
        return dtype.limits[0] <= int(number) <= dtype.limits[1]
    greatest = GREATEST[DType.FLOAT32 if dtype is DType.BFLOAT16 else dtype]
    return abs(number) <= greatest * (1 + 2e-8)  # a limit may be rounded up where it is printed


def _constant(number: float, dtype: DType) -> Value:
    if dtype.is_half:
        return Value(cast(const(number, DType.FLOAT32), dtype), dtype)
    made = const(number, dtype)
    return Value(Const(made.value) if dtype is DType.INT32 else made, dtype)


def value_of(given: Any) -> Value:
    """A number, an expression, or a tensor with no axes."""
    if isinstance(given, Value):
        return given
    if isinstance(given, Modelled) and hasattr(given, "scalar"):
        element: Value = given.scalar()
        return element
    if isinstance(given, int | float):
        return constant(given)
    raise mistaken(given, "the operand")


def plain(given: Any) -> Any:
    """A constant as a Python number. Anything else stays as it is."""
    return given.expr.value if isinstance(given, Value) and isinstance(given.expr, Const) else given


def _literal(value: Value) -> float | None:
    """A constant as it was written. TVM rounds a float only when its type is final."""
    match value.expr:
        case Const(number):
            return number
        case Call("cast", (Const(number),), dtype) if dtype.is_half:
            return number
    return None


def index_of(given: Any, what: str = "the index") -> Expr:
    if isinstance(given, float) and given.is_integer():  # as in `N / 32`, from Python 2
        given = int(given)
    if isinstance(given, Unknown) or not (value := value_of(given)).dtype.is_integer:
        raise mistaken(given if not isinstance(given, Value) else 0.5, what)
    return cast(value.expr, DType.INT64)


def number_of(given: Any, what: str) -> int:
    if (known := as_int(index_of(given, what))) is None:
        raise not_understood(f"The workbench needs a constant for {what}.")
    return known


def shown(size: Expr) -> Any:
    """A size, as the text gets it."""
    return plain(Value(size))


def common_type(a: DType, b: DType) -> DType:
    if a.is_float != b.is_float:
        return a if a.is_float else b
    weakest = (DType.BOOL, DType.BFLOAT16)
    return max(a, b, key=lambda t: (t not in weakest, t.itemsize, t.is_unsigned))


def matched(a: Any, b: Any) -> tuple[Expr, Expr, DType]:
    """Both operands in one type, and that type as TVM names it."""
    x, y = value_of(a), value_of(b)
    dtype = common_type(x.dtype, y.dtype)
    x, y = (_widened(side, dtype) for side in (x, y))
    return (x.expr, y.expr, dtype) if x.expr.dtype is y.expr.dtype else (x.stored, y.stored, dtype)


def _widened(value: Value, dtype: DType) -> Value:
    if value.dtype is dtype:
        return value
    return value.astype(dtype) if (number := _literal(value)) is None else constant(number, dtype)


def sized(expr: Expr, dtype: DType, *operands: Any) -> Value:
    size = 1 + sum(operand.size for operand in operands if isinstance(operand, Value))
    if size > LIMITS.formula_terms:  # shared ones count each time
        raise too_large(f"A formula here has over {LIMITS.formula_terms:,} terms. Use several stages.")
    return Value(expr, dtype, size)


def apply(function: str, *operands: Any) -> Value:
    """A primitive of one or two operands."""
    if len(operands) == 1:
        only = value_of(operands[0])
        exprs, dtype = [only.expr], only.dtype
    else:
        *exprs, dtype = matched(*operands)
    if dtype is DType.BOOL and function not in ("and", "or", "xor", "not", "eq", "ne"):
        logical = {"mul": "and", "min": "and", "max": "or"}.get(function)
        if logical is None:
            raise refusal(Kind.BAD_DTYPE, "Arithmetic on bools is not supported. Cast them first.")
        function = logical
    if dtype.is_float and function in ("and", "or", "xor", "not"):
        raise refusal(Kind.BAD_DTYPE, f"A logical or bitwise operation needs integers or bools, not {dtype}.")
    result = call(function, *(cast(x, x.dtype.arithmetic) for x in exprs))
    if function in COMPARISONS:
        is_known = all(as_int(x) is not None for x in exprs)
        return sized(const(bool(evaluate_at(result, {}))) if is_known else result, DType.BOOL, *operands)
    if all(isinstance(x, Const) for x in exprs) and result.dtype is DType.INT64 and is_extent(result):
        result = const(evaluate(result, {}) or 0)
    return sized(cast(result, exprs[0].dtype), dtype, *operands)


def select(condition: Any, true_value: Any, false_value: Any) -> Value:
    test = value_of(condition).astype("bool")
    a, b, dtype = matched(true_value, false_value)
    chosen = (a if test.expr.value else b) if isinstance(test.expr, Const) else call("where", test.expr, a, b)
    return sized(chosen, dtype, test, true_value, false_value)


def flat_index(indices: Sequence[Value], sizes: Sequence[Expr]) -> Value:
    """The place of an element in row-major order."""
    flat = Value(indices[0].expr) if indices else constant(0)
    for index, size in zip(indices[1:], sizes[1:], strict=True):
        flat = flat * Value(size) + index
    return flat


def unflattened(flat: Value, sizes: Sequence[Expr]) -> list[Value]:
    found: list[Value] = []
    for size in map(Value, sizes[:0:-1]):
        flat, found = flat // size, [flat % size, *found]
    return [flat, *found][: len(sizes)]
