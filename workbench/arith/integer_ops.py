"""Integer operations that the dialects have, in terms of the primitives."""

from __future__ import annotations

from workbench.arith.expr import Expr, as_int, call, const


def euclidean_mod(a: Expr, b: Expr) -> Expr:
    """Never negative, as Halide's. It is 0 where `b` is."""
    rest = call("mod", a, b)
    return rest if _rounds_down(b) else call("where", rest < 0, rest - b, rest)


def euclidean_div(a: Expr, b: Expr) -> Expr:
    """The quotient that goes with `euclidean_mod`. It is 0 where `b` is."""
    return a // b if _rounds_down(b) else call("where", b < 0, call("ceildiv", a, b), a // b)


def _rounds_down(divisor: Expr) -> bool:
    known = as_int(divisor)
    return divisor.dtype.is_unsigned or (known is not None and known >= 0)


def shift_left(value: Expr, count: Expr | int) -> Expr:
    """A count that is an expression has the value's type."""
    power = _power_of_two(value, count)
    return call("shl", value, _count(value, count)) if power is None else value * power


def shift_right(value: Expr, count: Expr | int) -> Expr:
    """It keeps the sign, if the type has one."""
    power = _power_of_two(value, count)
    return call("shr", value, _count(value, count)) if power is None else value // power


def _count(value: Expr, count: Expr | int) -> Expr:
    if isinstance(count, Expr):
        return count
    bits = 8 * value.dtype.itemsize
    return const(count if 0 <= count < bits else bits, value.dtype)


def _power_of_two(value: Expr, count: Expr | int) -> int | None:
    """The factor that a constant shift comes to, which lets the simplifier see through it."""
    known = as_int(count) if isinstance(count, Expr) else count
    return 1 << known if known is not None and 0 <= known < value.dtype.limits[1].bit_length() else None
