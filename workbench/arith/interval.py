"""The integer primitives on intervals. Unlike the simplifier's integers, these may be a tensor's own."""

from __future__ import annotations

from collections.abc import Sequence

from workbench.arith.dtypes import DType

Interval = tuple[int, int]  # the least and the greatest


def hull(intervals: Sequence[Interval]) -> Interval:
    return min(low for low, _ in intervals), max(high for _, high in intervals)


def fitted(interval: Interval | None, dtype: DType) -> Interval:
    """What is unknown, or may wrap, can be any value of the type."""
    least, most = dtype.limits
    return interval if interval and least <= interval[0] and interval[1] <= most else (least, most)


def applied(function: str, *operands: Interval) -> Interval | None:
    """Limits on the result before it wraps, or None."""
    a, b = operands[0], operands[-1]
    match function:
        case "cast":
            return a
        case "add":
            return a[0] + b[0], a[1] + b[1]
        case "sub":
            return a[0] - b[1], a[1] - b[0]
        case "neg" | "not":
            return -a[1] - (function == "not"), -a[0] - (function == "not")
        case "abs":
            return max(a[0], -a[1], 0), max(-a[0], a[1])
        case "mul":
            return hull([(x * y, x * y) for x in a for y in b])
        case "min":
            return min(a[0], b[0]), min(a[1], b[1])
        case "max":
            return max(a[0], b[0]), max(a[1], b[1])
        case "lt":
            return int(a[1] < b[0]), int(a[0] < b[1])
        case "le":
            return int(a[1] <= b[0]), int(a[0] <= b[1])
        case "div" | "floordiv" | "ceildiv":
            return _quotient(function, a, b)
        case "mod" | "fmod":
            return _remainder(function, a, b)
    return _bitwise(function, a, b)


def _quotient(function: str, a: Interval, b: Interval) -> Interval:
    def divided(x: int, y: int) -> int:
        rounds_up = function == "ceildiv" or (function == "div" and (x < 0) != (y < 0))
        return 0 if y == 0 else -(-x // y) if rounds_up else x // y

    divisors = [y for y in (*b, -1, 0, 1) if b[0] <= y <= b[1]] or list(b)
    return hull([(divided(x, y),) * 2 for x in a for y in divisors])


def _remainder(function: str, a: Interval, b: Interval) -> Interval:
    if function == "fmod":
        most = max(-b[0], b[1], 1) - 1
        return max(min(a[0], 0), -most), min(max(a[1], 0), most)
    low, high = min(b[0] + 1, 0), max(b[1] - 1, 0)
    return low, min(high, a[1]) if a[0] >= 0 else high


def _bitwise(function: str, a: Interval, b: Interval) -> Interval | None:
    positive = [high for low, high in (a, b) if low >= 0]
    if function == "and" and positive:
        return 0, min(positive)
    if function in ("or", "xor") and len(positive) == 2:
        return 0, (1 << max(positive).bit_length()) - 1
    if function == "shr":
        count = min(max(b[0], 0), 64)
        return min(a[0] >> count, 0), max(a[1] >> count, 0)
    if function == "shl" and a[0] >= 0 and 0 <= b[1] < 64:
        return 0, a[1] << b[1]
    return None
