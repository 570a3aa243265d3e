"""What ops take and give: handles of tensors and scalars, with Python's operators."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NoReturn, Self

import numpy as np

from workbench.fusion.core import FusionCore
from workbench.ir.diagnostics import Error, refusal
from workbench.ir.dtypes import DType, parse_dtype
from workbench.ir.scalars import Const, Expr, as_expr, cast
from workbench.ir.state import State
from workbench.schedule.arguments import TensorRef, spell
from workbench.schedule.define import Define
from workbench.schedule.operators.formulas import on_scalars

if TYPE_CHECKING:
    from workbench.fusion.tensor import Tensor


class Sameness(int):
    """What `==` on handles gives: true or false, but refused as an operand, where it is a mistake."""

    def __repr__(self) -> str:
        return repr(bool(self))


def _not_elementwise() -> Error:
    return refusal("no-value-yet", "== and != do not compare elements. Use wb.eq or wb.ne.")


class Value:
    """`==` asks whether two handles are of one value; `wb.eq` compares elements."""

    __array_ufunc__ = None  # so that a NumPy scalar on the left defers to the operators here
    _fusion: FusionCore | None  # an index in `compute` belongs to no fusion until it meets a tensor

    def _argument(self) -> TensorRef | Expr:
        """This value as it stands in a step."""
        raise NotImplementedError

    def __add__(self, other: Operand) -> Any:
        return elementwise("add", self, other)

    def __radd__(self, other: Operand) -> Any:
        return elementwise("add", other, self)

    def __sub__(self, other: Operand) -> Any:
        return elementwise("sub", self, other)

    def __rsub__(self, other: Operand) -> Any:
        return elementwise("sub", other, self)

    def __mul__(self, other: Operand) -> Any:
        return elementwise("mul", self, other)

    def __rmul__(self, other: Operand) -> Any:
        return elementwise("mul", other, self)

    def __truediv__(self, other: Operand) -> Any:
        return elementwise("truediv", self, other)

    def __rtruediv__(self, other: Operand) -> Any:
        return elementwise("truediv", other, self)

    def __floordiv__(self, other: Operand) -> Any:
        return elementwise("floordiv", self, other)

    def __rfloordiv__(self, other: Operand) -> Any:
        return elementwise("floordiv", other, self)

    def __mod__(self, other: Operand) -> Any:
        return elementwise("remainder", self, other)

    def __rmod__(self, other: Operand) -> Any:
        return elementwise("remainder", other, self)

    def __pow__(self, other: Operand) -> Any:
        return elementwise("pow", self, other)

    def __rpow__(self, other: Operand) -> Any:
        return elementwise("pow", other, self)

    def __lt__(self, other: Operand) -> Any:
        return elementwise("lt", self, other)

    def __le__(self, other: Operand) -> Any:
        return elementwise("le", self, other)

    def __gt__(self, other: Operand) -> Any:
        return elementwise("gt", self, other)

    def __ge__(self, other: Operand) -> Any:
        return elementwise("ge", self, other)

    def __and__(self, other: Operand) -> Any:
        return elementwise("bitwise_and", self, other)

    def __or__(self, other: Operand) -> Any:
        return elementwise("bitwise_or", self, other)

    def __xor__(self, other: Operand) -> Any:
        return elementwise("bitwise_xor", self, other)

    def __lshift__(self, other: Operand) -> Any:
        return elementwise("bitwise_left_shift", self, other)

    def __rlshift__(self, other: Operand) -> Any:
        return elementwise("bitwise_left_shift", other, self)

    def __rshift__(self, other: Operand) -> Any:
        return elementwise("bitwise_right_shift", self, other)

    def __rrshift__(self, other: Operand) -> Any:
        return elementwise("bitwise_right_shift", other, self)

    __rand__, __ror__, __rxor__ = __and__, __or__, __xor__

    def __eq__(self, other: object) -> Any:
        if isinstance(other, int | float | np.generic):
            raise _not_elementwise()
        return Sameness(isinstance(other, type(self)) and self._is_same(other))

    def __ne__(self, other: object) -> Any:
        return Sameness(not self == other)

    def __hash__(self) -> int:
        raise NotImplementedError

    def _is_same(self, other: Self) -> bool:
        raise NotImplementedError

    def __invert__(self) -> Self:
        return elementwise("bitwise_not", self)  # type: ignore[no-any-return]

    def __neg__(self) -> Self:
        return elementwise("neg", self)  # type: ignore[no-any-return]

    def __abs__(self) -> Self:
        return elementwise("abs", self)  # type: ignore[no-any-return]

    def __bool__(self) -> NoReturn:
        raise refusal("no-value-yet", f"{self!r} has no value until the fusion runs. Use wb.where, & and |.")


Operand = Value | int | float


class Scalar(Value):
    """A number known only at run time: a scalar input, a size, or an index or element in `compute`."""

    def __init__(self, fusion: FusionCore | None, expr: Expr, *made_from: Any, stage: object = None) -> None:
        """An expression knows tensors by id and indices by place, so this keeps which ones were meant."""
        self._fusion = fusion
        self._expr = expr
        self._tensors: dict[int, Value] = {}
        self._stages: set[object] = set() if stage is None else {stage}
        for handle in _handles(made_from):
            self._tensors |= handle._tensors if isinstance(handle, Scalar) else {id(handle): handle}
            self._stages |= handle._stages if isinstance(handle, Scalar) else set()

    def _argument(self) -> Expr:
        for tensor in self._tensors.values():
            tensor._argument()  # which refuses one that is gone
        return self._expr

    def _is_same(self, other: Self) -> bool:
        if other._expr != self._expr:
            raise _not_elementwise()
        return True

    def __hash__(self) -> int:
        return hash(self._expr)

    def __repr__(self) -> str:
        return spell(self._fusion._state if self._fusion else State(), self._expr).strip("'")


def scalar_or_number(fusion: FusionCore, expr: Expr) -> Any:
    return expr.value if isinstance(expr, Const) else Scalar(fusion, expr)


def _handles(value: Any) -> Iterator[Value]:
    if isinstance(value, Value):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _handles(item)


def fusion_of(name: str, *arguments: Any) -> FusionCore:
    fusions = {handle._fusion for handle in _handles(arguments) if handle._fusion}
    if not fusions:
        raise refusal(
            "bad-argument", f"{name} needs a tensor of a fusion. Make one with f.input(name, shape)."
        )
    if len(fusions) > 1:
        raise refusal(
            "other-fusion", f"The operands of {name} belong to different fusions. Use those of one."
        )
    return fusions.pop()


def fusion_if_any(name: str, *arguments: Any) -> FusionCore | None:
    return fusion_of(name, *arguments) if any(handle._fusion for handle in _handles(arguments)) else None


def plain(value: Any) -> Any:
    """A user's argument as the data that a step holds."""
    if isinstance(value, Value):
        return value._argument()
    if isinstance(value, Sameness):
        raise _not_elementwise()
    if isinstance(value, np.generic):
        return value.item()
    if value is None or isinstance(value, int | float | str | Expr):
        return value
    if isinstance(value, list | tuple | range):
        return tuple(map(plain, value))
    if isinstance(value, np.ndarray):
        raise refusal(
            "bad-argument",
            "An array cannot be part of a fusion. Declare it with f.input, and pass it to run.",
        )
    raise refusal("bad-argument", f"{value!r} is not a tensor, a number or a list of them.")


def define(
    operator: str,
    *arguments: Any,
    names: Iterable[str | None] = (),
    options: Mapping[str, Any] | None = None,
    fusion: FusionCore | None = None,
) -> list[Tensor]:
    """Add an op to the fusion that its operands belong to. Options that are None or False are left out."""
    from workbench.fusion.tensor import results_of

    given = {key: value for key, value in (options or {}).items() if value is not None and value is not False}
    owner = fusion_of(operator, *arguments, *given.values(), *([Scalar(fusion, Const(0))] if fusion else []))
    step = Define(operator, plain(arguments), plain(list(given.items())), tuple(names))
    return results_of(owner, step)


def expression(value: Any) -> Expr:
    argument = plain(value)
    if not isinstance(argument, Expr | int | float):
        raise refusal("bad-argument", f"{value!r} is not a number or an element. Index a tensor, as in x[i].")
    if isinstance(argument, int) and not -(2**63) <= argument < 2**63:
        if not 0 <= argument < 2**64:
            raise refusal("bad-argument", f"{argument} does not fit in 64 bits. Write it as a float.")
        return Const(argument, DType.UINT64)
    return as_expr(argument)


def elementwise(operator: str, *operands: Any, name: str | None = None) -> Any:
    """A tensor if any operand is one, else a scalar."""
    handles = list(_handles(operands))
    if handles and all(isinstance(handle, Scalar) for handle in handles):
        fusion = fusion_if_any(operator, *operands)
        return Scalar(fusion, on_scalars(operator, [expression(operand) for operand in operands]), *operands)
    return define(operator, *operands, names=[name])[0]


def cast_value(value: Value, dtype: Any, name: str | None) -> Any:
    if isinstance(value, Scalar):
        return Scalar(value._fusion, cast(value._expr, parse_dtype(dtype)), value)
    return define("cast", value, parse_dtype(dtype).value, names=[name])[0]
