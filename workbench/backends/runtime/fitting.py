"""Refuses a number, a size or a scalar input that would change on its way into a tensor's type."""

import operator
from collections.abc import Callable, Iterable, Mapping

import numpy as np

from workbench.arith.dtypes import DType
from workbench.arith.expr import Call, Const, Expr, Number, Symbol, find, rewrite
from workbench.backends.reference.arithmetic import Arithmetic, Estimate, working
from workbench.diagnostics import Kind, refusal
from workbench.ir.limits import Fit, fits
from workbench.ir.python_syntax import format_argument
from workbench.ir.state import State, per_state

_UNWRAPPED: Mapping[str, Callable[..., int]] = {
    "add": operator.add,
    "mul": operator.mul,
    "shl": lambda value, count: value << min(count, 64) if count >= 0 else 0,  # 64 is enough not to fit
}


def check_fits(state: State, sizes: Mapping[str, int], scalars: Mapping[Symbol, Number]) -> None:
    known = {**sizes, **{symbol.name: value for symbol, value in scalars.items()}}
    for need in _symbolic_fits(state):
        if (number := _number(need.value, known)) is not None and not fits(number, need.dtype):
            text = format_argument(state, need.value).replace("'", "")
            message = (
                f"In this call {text:.80} is {number}, which does not fit in {need.dtype}, the type that "
                f"{state.tensors[need.tensor].name} uses for it. Use a wider type, or convert the scalar "
                "with wb.cast if you intend its value to change."
            )
            raise refusal(Kind.BAD_DTYPE, message, tensors=[need.tensor] * (need.tensor in state))


@per_state
def _symbolic_fits(state: State) -> list[Fit]:
    computed = {tensor.id for tensor in state.live} | state.gone.keys() if state.fits else set()
    return [need for need in state.fits if need.tensor in computed and find(Symbol, need.value)]


def check_constants(name: str, needs: Iterable[Fit]) -> None:
    """Refuse a new op whose numbers do not fit. A saved or a pasted one keeps the values that it had."""
    for need in needs:
        if (number := _number(need.value, {})) is not None and not fits(number, need.dtype):
            if need.dtype.is_float:
                advice = "Use a wider dtype, or float('inf') if that is meant"
            else:
                advice = "Use a wider dtype" if fits(number, DType.INT64) else "Use a float dtype"
            message = f"{name} needs the number {number}, which does not fit in {need.dtype}. {advice}."
            raise refusal(Kind.BAD_DTYPE, message)


def _number(value: Expr, known: Mapping[str, Number]) -> Number | None:
    """The value, before a last sum, product or shift wraps. None if it needs a size that the call lacks."""
    exact = _UNWRAPPED.get(value.function) if isinstance(value, Call) and value.dtype.is_integer else None
    if exact is None:
        return scalar_value(value, known)
    operands = [scalar_value(part, known) for part in value.children]
    return None if None in operands else exact(*operands)


def scalar_value(value: Expr, known: Mapping[str, Number]) -> Number | None:
    """What a kernel computes for a scalar, which wraps and rounds as its type does. None if it is unknown."""

    def computed(expr: Expr) -> Expr:
        if isinstance(expr, Symbol) and expr.name in known:
            return Const(known[expr.name], expr.dtype)
        numbers = [part for part in expr.children if isinstance(part, Const)]
        if not isinstance(expr, Call) or len(numbers) < len(expr.args):
            return expr
        operands = [Estimate(working(part.value, part.dtype)) for part in numbers]
        with np.errstate(all="ignore"):
            result = Arithmetic(with_bounds=False).apply(expr.function, operands, expr.dtype)
        return Const(result.value.item(), expr.dtype)

    return folded.value if isinstance(folded := rewrite(value, computed), Const) else None
