"""What ops take and give: handles of tensors and scalars, with Python's operators."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from numbers import Number
from operator import and_, eq, ne, or_
from typing import TYPE_CHECKING, Any, NoReturn, Protocol, Self

import numpy as np

from workbench.arith.dtypes import DType, parse_dtype
from workbench.arith.expr import Const, Expr, as_expr, cast, find
from workbench.backends.runtime.fitting import check_constants
from workbench.diagnostics import Error, Kind, plural, refusal, shown
from workbench.ir.history import History
from workbench.ir.op import Position, ReduceIndex
from workbench.ir.python_syntax import TensorRef, format_argument
from workbench.ir.state import State
from workbench.ir.step import Step
from workbench.ops.arguments import checked_name, flag, sequence
from workbench.ops.compute import is_deep, shallow
from workbench.ops.formulas import FORMULAS, on_nvfuser_scalars, on_scalars
from workbench.ops.pointwise import refuse_wrapping_tensors
from workbench.schedule.primitives.define import Define

if TYPE_CHECKING:
    from workbench.lower.binding import Binding

_DEEPEST_LIST = 8


class Owner(Protocol):
    """What a handle needs of the `Fusion` that it belongs to."""

    _history: History

    @property
    def _state(self) -> State: ...

    def apply(self, step: Step) -> None: ...

    def _made_by(self, *steps: Step) -> list[Any]: ...

    def _binding(self, inputs: Sequence[Any]) -> Binding: ...


def _not_elementwise(*_: Any, **__: Any) -> NoReturn:
    raise refusal(Kind.NO_VALUE_YET, "== and != do not compare elements. Use wb.eq or wb.ne.")


class Sameness:
    """What `==` on handles gives. It is true or false, so that `x in tensors` works, but it is no number."""

    __array_ufunc__ = None  # so that a NumPy scalar on the left defers to the operators here

    def __init__(self, holds: bool) -> None:
        self._holds = holds

    def __bool__(self) -> bool:
        return self._holds

    def __repr__(self) -> str:
        return repr(self._holds)

    def _joined(self, other: object, join: Callable[[bool, bool], bool]) -> Any:
        if not isinstance(other, Sameness | bool):
            _not_elementwise()
        return Sameness(join(self._holds, bool(other)))

    def __eq__(self, other: object) -> Any:
        return self._joined(other, eq)

    def __ne__(self, other: object) -> Any:
        return self._joined(other, ne)

    def __and__(self, other: object) -> Any:
        return self._joined(other, and_)

    def __or__(self, other: object) -> Any:
        return self._joined(other, or_)

    __rand__, __ror__, __xor__, __rxor__ = __and__, __or__, __ne__, __ne__
    __add__ = __sub__ = __mul__ = __truediv__ = __floordiv__ = __mod__ = __pow__ = _not_elementwise
    __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __rfloordiv__ = __rmod__ = __rpow__ = _not_elementwise
    __lshift__ = __rshift__ = __rlshift__ = __rrshift__ = __divmod__ = __rdivmod__ = _not_elementwise
    __lt__ = __le__ = __gt__ = __ge__ = __neg__ = __pos__ = __abs__ = __invert__ = _not_elementwise
    __index__ = __float__ = __round__ = __array__ = __hash__ = _not_elementwise


def _operator(name: str) -> Callable[[Value, Operand], Any]:
    return lambda self, other: elementwise(name, self, other)


def _reflected(name: str) -> Callable[[Value, Operand], Any]:
    return lambda self, other: elementwise(name, other, self)


class Value:
    """A tensor or a scalar, with Python's operators.

    `==` asks whether two handles are of one value, so that they can be in lists. `wb.eq` compares elements.
    """

    __array_ufunc__ = None  # so that a NumPy scalar on the left defers to the operators here
    _fusion: Owner | None  # an index in `compute` belongs to no fusion until it meets a tensor

    def _argument(self) -> TensorRef | Expr:
        """This value as it stands in a step."""
        raise NotImplementedError

    __add__, __radd__ = _operator("add"), _reflected("add")
    __sub__, __rsub__ = _operator("sub"), _reflected("sub")
    __mul__, __rmul__ = _operator("mul"), _reflected("mul")
    __truediv__, __rtruediv__ = _operator("truediv"), _reflected("truediv")
    __floordiv__, __rfloordiv__ = _operator("floordiv"), _reflected("floordiv")
    __mod__, __rmod__ = _operator("remainder"), _reflected("remainder")
    __pow__, __rpow__ = _operator("pow"), _reflected("pow")
    __lshift__, __rlshift__ = _operator("bitwise_left_shift"), _reflected("bitwise_left_shift")
    __rshift__, __rrshift__ = _operator("bitwise_right_shift"), _reflected("bitwise_right_shift")
    __and__ = __rand__ = _operator("bitwise_and")
    __or__ = __ror__ = _operator("bitwise_or")
    __xor__ = __rxor__ = _operator("bitwise_xor")
    __lt__, __le__, __gt__, __ge__ = _operator("lt"), _operator("le"), _operator("gt"), _operator("ge")

    def __divmod__(self, other: Operand) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self, other: Operand) -> tuple[Any, Any]:
        return other // self, other % self

    def __matmul__(self, other: Value) -> Any:
        return define("matmul", self, other)[0]

    def __rmatmul__(self, other: Value) -> Any:
        return define("matmul", other, self)[0]

    def __eq__(self, other: object) -> Any:
        if isinstance(other, Number | np.generic | np.ndarray | Sameness):
            _not_elementwise()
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

    def __pos__(self) -> Self:
        return self

    def __abs__(self) -> Self:
        return elementwise("abs", self)  # type: ignore[no-any-return]

    def __bool__(self) -> NoReturn:
        message = f"{shown(self)} has no value until the fusion runs."
        raise refusal(Kind.NO_VALUE_YET, f"{message} Use wb.where for `if`, & for `and`, and | for `or`.")

    def __float__(self, *_: Any) -> NoReturn:
        message = (
            f"{shown(self)} has no value until the fusion runs, so it cannot be a Python number. "
            "Use the workbench's own ops on it, such as wb.cast, wb.round or wb.sqrt."
        )
        raise refusal(Kind.NO_VALUE_YET, message)

    __index__ = __round__ = __trunc__ = __float__


Operand = Value | int | float


class Scalar(Value):
    """A number whose value is known only at run time. It supports Python's arithmetic operators.

    Scalar inputs and symbolic sizes are scalars, and so are the indices and elements in a formula.
    """

    def __init__(self, fusion: Owner | None, expr: Expr, *made_from: Any, stage: object = None) -> None:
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
        if shallow(other._expr) != shallow(self._expr):
            _not_elementwise()
        return True

    def __hash__(self) -> int:
        return hash(self._expr)

    def __repr__(self) -> str:
        try:
            state = self._fusion._state if self._fusion else State()
            return format_argument(state, shallow(self._expr)).strip("'")
        except Error as error:
            return f"<{error}>"


Size = int | str | Scalar


def as_argument(fusion: Owner, value: Any) -> Any:
    """The inverse of `plain`: an extent or an op's attribute, as a user would pass it."""
    if isinstance(value, tuple | list):
        return tuple(as_argument(fusion, item) for item in value)
    if isinstance(value, Const | DType):
        return value.value
    return Scalar(fusion, value) if isinstance(value, Expr) else value


def _handles(value: Any, depth: int = 0) -> Iterator[Value]:
    """The tensors and scalars in an argument, which may be a list of lists."""
    if isinstance(value, Value):
        yield value
    elif isinstance(value, Sameness):
        _not_elementwise()
    elif isinstance(value, list | tuple) and depth < _DEEPEST_LIST:
        for item in value:
            yield from _handles(item, depth + 1)


def fusion_if_any(name: str, *arguments: Any) -> Owner | None:
    """The fusion that the handles among an op's arguments belong to."""
    fusions = {handle._fusion for handle in _handles(arguments) if handle._fusion}
    if len(fusions) > 1:
        message = f"The operands of {name} belong to different fusions. Use tensors of a single fusion."
        raise refusal(Kind.OTHER_FUSION, message)
    return fusions.pop() if fusions else None


def plain(value: Any, depth: int = 0) -> Any:
    """A user's argument as the data that a step holds."""
    if isinstance(value, Scalar):
        # A size is regrouped only if it must be, since ops tell equal sizes by their form.
        return shallow(expr) if is_deep(expr := value._argument()) else expr
    if isinstance(value, Value):
        return value._argument()
    if isinstance(value, Sameness):
        _not_elementwise()
    if isinstance(value, np.generic) and isinstance(value.item(), int | float | str):
        return value.item()
    if value is None or isinstance(value, int | float | str | Expr):
        return value
    if isinstance(value, list | tuple | range) and depth < _DEEPEST_LIST:
        return tuple(plain(item, depth + 1) for item in sequence(value, "An argument"))
    if isinstance(value, np.ndarray):
        message = "An array cannot be part of a fusion. Declare it with f.input, and pass it to run."
        raise refusal(Kind.BAD_ARGUMENT, message)
    raise refusal(Kind.BAD_ARGUMENT, f"{shown(value)} is not a tensor, a number or a list of them.")


def define(
    operator: str, *arguments: Any, names: Any = (), fusion: Owner | None = None, **options: Any
) -> list[Any]:
    """Add an op to the fusion that its operands belong to. Options that are None or False are left out."""
    given = {key: value for key, value in options.items() if value is not None and value is not False}
    given |= {key: flag(given[key], key) for key in ("keep_dim", "squeeze_expanded") if key in given}
    labels = tuple(None if name is None else checked_name(name) for name in sequence(names, "names"))
    if (owner := fusion_if_any(operator, *arguments, *given.values(), Scalar(fusion, Const(0)))) is None:
        message = f"{operator} needs a tensor of a fusion. Make one with f.input(name, shape)."
        raise refusal(Kind.BAD_ARGUMENT, message)
    step = Define(operator, plain(arguments), plain(list(given.items())), labels)
    formulas = [x for x in step.arguments if isinstance(x, Expr) and operator not in ("compute", "update")]
    if stray := find(ReduceIndex, *formulas):
        message = f"{operator} cannot use the reduce axis {stray[0].name}. Use it in the formula of compute."
        raise refusal(Kind.BAD_ARGUMENT, message)
    _refuse_changed_numbers(owner._state, step)
    return owner._made_by(step)


def _refuse_changed_numbers(state: State, step: Define) -> None:
    """This is not left to the step itself, which must go on opening the files that hold such numbers."""
    if step.operator in ("full", "iota", "pad"):
        check_constants(step.operator, step.apply(state).fits[len(state.fits) :])
    elif step.operator in FORMULAS and not step.options:
        tensors = {x: state[x.id] for x in step.arguments if isinstance(x, TensorRef)}
        if len(tensors) > 1 and all(isinstance(x, TensorRef | Expr | int | float) for x in step.arguments):
            refuse_wrapping_tensors(step.operator, [tensors.get(x) or as_expr(x) for x in step.arguments])


def expression(value: Any) -> Expr:
    """An operand in a formula. It may be a long run that `shallow` has yet to regroup."""
    argument = value._argument() if isinstance(value, Scalar) else plain(value)
    if not isinstance(argument, Expr | int | float):
        message = f"{shown(value)} is not a number or an element. Index a tensor, as in x[i]."
        raise refusal(Kind.BAD_ARGUMENT, message)
    if not isinstance(argument, int) or -(2**63) <= argument < 2**63:
        return as_expr(argument)
    if not 0 <= argument < 2**64:
        raise refusal(Kind.BAD_ARGUMENT, f"{shown(argument)} does not fit in 64 bits. Write it as a float.")
    return Const(argument, DType.UINT64)


def formula_of(
    operator: str, formula: Any, rank: int, parts: Callable[[Any], Any] = lambda made: made
) -> Any:
    """Call a user's function on the indices of a new stage. `parts` finds the scalars in what it returns."""
    if not callable(formula):
        raise refusal(
            Kind.BAD_ARGUMENT, f"The formula of {operator} must be a function, not {shown(formula)}."
        )
    stage = object()
    indices = [Scalar(None, Position(axis), stage=stage) for axis in range(rank)]
    try:
        inspect.signature(formula).bind(*indices)
    except (TypeError, ValueError):
        message = f"The formula of {operator} must be a function of {plural(rank, 'index', 'indices')}."
        raise refusal(Kind.BAD_ARGUMENT, message) from None
    made = formula(*indices)
    if any(isinstance(x, Scalar) and x._stages - {stage} for x in _handles(parts(made))):
        message = f"The formula of {operator} uses an index of another stage. Use only its own parameters."
        raise refusal(Kind.BAD_ARGUMENT, message)
    return made


def elementwise(operator: str, *operands: Any, name: str | None = None, nvfuser: bool = False) -> Any:
    """A tensor if any operand is one, else a scalar."""
    handles, nvfuser = list(_handles(operands)), flag(nvfuser, "nvfuser")
    if handles and all(isinstance(handle, Scalar) for handle in handles):
        fusion = fusion_if_any(operator, *operands)
        apply = on_nvfuser_scalars if nvfuser else on_scalars
        return Scalar(fusion, apply(operator, [expression(operand) for operand in operands]), *operands)
    return define(operator, *operands, names=[name], nvfuser=nvfuser)[0]


def cast_value(value: Operand, dtype: Any, name: str | None) -> Any:
    if isinstance(value, Scalar | int | float):
        return Scalar(fusion_if_any("cast", value), cast(expression(value), parse_dtype(dtype)), value)
    return define("cast", value, parse_dtype(dtype).value, names=[name])[0]


def public_functions(module: Mapping[str, Any]) -> list[str]:
    """The `__all__` of a module of ops, given its globals, so that no list has to name each op again."""
    own = (name for name, value in module.items() if getattr(value, "__module__", None) == module["__name__"])
    return [name for name in own if not name.startswith("_")]
