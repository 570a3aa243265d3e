"""Element types, the rules for mixing them, and casts between them on NumPy arrays.

Types are promoted as in nvFuser. It has no unsigned types, so those mix with signed ones as in NumPy.

>>> print(wider(DType.UINT8, DType.INT8), common_dtype([DType.FLOAT16], [DType.FLOAT64]))
int16 float16
"""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from enum import StrEnum
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from workbench.diagnostics import Kind, one_of, refusal


class DType(StrEnum):
    """Listed from narrowest to widest."""

    BOOL = "bool"
    INT8 = "int8"
    UINT8 = "uint8"
    INT16 = "int16"
    UINT16 = "uint16"
    INT32 = "int32"
    UINT32 = "uint32"
    INT64 = "int64"
    UINT64 = "uint64"
    FLOAT8_E4M3FN = "float8_e4m3fn"
    FLOAT8_E5M2 = "float8_e5m2"
    FLOAT16 = "float16"
    BFLOAT16 = "bfloat16"
    FLOAT32 = "float32"
    FLOAT64 = "float64"

    @property
    def is_float(self) -> bool:
        return "float" in self.value

    @property
    def is_integer(self) -> bool:
        return "int" in self.value

    @property
    def is_unsigned(self) -> bool:
        return self.value.startswith("uint")

    @property
    def limits(self) -> tuple[int, int]:
        """The least and greatest values of an integer type, or of bool."""
        count = 2 if self is DType.BOOL else 1 << (8 * self.itemsize)
        return (-count // 2, count // 2 - 1) if self.value.startswith("int") else (0, count - 1)

    @property
    def is_half(self) -> bool:
        return self in (DType.FLOAT16, DType.BFLOAT16)

    @property
    def is_float8(self) -> bool:
        return self.value.startswith("float8")

    @property
    def is_narrow_float(self) -> bool:
        """Floats of 8 and 16 bits are only stored. Kernels carry them as their bits."""
        return self.is_half or self.is_float8

    @property
    def arithmetic(self) -> DType:
        """The type that values of this one are computed in."""
        return DType.FLOAT32 if self.is_narrow_float else self

    @property
    def after_float(self) -> DType:
        """The integer type that a float is truncated to, before it wraps into this one."""
        return DType.INT64 if self is DType.UINT32 else DType.INT32 if self.itemsize < 4 else self

    @property
    def numpy(self) -> np.dtype[Any]:
        if self is DType.BFLOAT16 or self.is_float8:
            import ml_dtypes

            extension: np.dtype[Any] = np.dtype(getattr(ml_dtypes, self.value))
            return extension
        return np.dtype(self.value)

    @property
    def itemsize(self) -> int:
        return 1 if self is DType.BOOL or "8" in self.value else int(self.value[-2:]) // 8


class Float8(NamedTuple):
    """The layout of an 8-bit float after its sign bit. Only e5m2 has an infinity."""

    mantissa_bits: int
    bias: int
    largest: float
    first_special: int  # the bits from these on stand for infinity or NaN


FLOAT8 = {DType.FLOAT8_E4M3FN: Float8(3, 7, 448.0, 0x7F), DType.FLOAT8_E5M2: Float8(2, 15, 57344.0, 0x7C)}
_WIDTH_ORDER = list(DType)


def parse_dtype(spelling: Any) -> DType:
    """Accept a name, or a NumPy or PyTorch type."""
    if isinstance(spelling, type) and issubclass(spelling, np.generic | bool | int | float):
        with suppress(TypeError):  # an abstract type, such as np.floating
            spelling = np.dtype(spelling).name
    elif isinstance(spelling, str | np.dtype) or type(spelling).__name__ == "dtype":
        spelling = str(spelling).removeprefix("torch.")
    return DType(one_of(spelling, _WIDTH_ORDER, "dtype", Kind.UNKNOWN_DTYPE))


def wider(a: DType, b: DType) -> DType:
    """The type that two operands of the same rank are promoted to."""
    if a != b and a.is_narrow_float and b.is_narrow_float:
        return DType.FLOAT32
    if not (a.is_integer and b.is_integer):
        return max(a, b, key=_WIDTH_ORDER.index)
    if not (both := DType(np.promote_types(a.numpy, b.numpy).name)).is_integer:
        raise refusal(
            Kind.BAD_DTYPE,
            f"No integer type holds both {a} and {b}. Cast one operand to the type of the other.",
        )
    return both


def common_dtype(*ranks: Iterable[DType]) -> DType:
    """Promote operands given by rank: tensors, then 0-d tensors, then scalars.

    A lower rank counts only where it is of a higher category (bool, integer, float).
    """
    widest = [reduce(wider, types) for types in map(list, ranks) if types]
    return reduce(lambda high, low: low if _category(low) > _category(high) else high, widest)


def _category(dtype: DType) -> int:
    return 2 if dtype.is_float else int(dtype.is_integer)


def converted(value: Any, dtype: DType) -> NDArray[Any]:
    """`value` as every back end casts it to `dtype`.

    A float saturates at the limits of `dtype.after_float`, and NaN gives 0: 3e9 as an int32 is 2**31 - 1.
    A cast to a float type rounds once, to the nearest value. As in nvFuser, a cast to an 8-bit float
    saturates at the largest finite one.
    """
    array = np.asarray(value)
    if array.dtype == dtype.numpy:
        return array
    with np.errstate(all="ignore"):
        if dtype.is_integer and "float" in array.dtype.name:
            array = _saturated(array.astype(np.float64, copy=False), dtype.after_float)
        elif dtype is DType.BFLOAT16 and array.dtype != np.float32:
            array = _rounded_to_odd(array)
        elif dtype.is_float8:
            array = np.clip(_rounded_to_odd(array), -FLOAT8[dtype].largest, FLOAT8[dtype].largest)
        return array.astype(dtype.numpy, copy=False)


def _saturated(floats: NDArray[Any], dtype: DType) -> NDArray[Any]:
    low, high = dtype.limits
    is_too_high = floats >= float(high + 1)
    fitting = np.where(is_too_high | np.isnan(floats), 0, np.maximum(floats, float(low)))
    clamped = np.where(is_too_high, dtype.numpy.type(high), fitting.astype(dtype.numpy))
    if dtype is DType.UINT64:  # a negative number wraps, as it does into the other unsigned types
        return np.where(floats < 0, _saturated(np.minimum(floats, 0), DType.INT64).astype(np.uint64), clamped)
    return clamped


def _rounded_to_odd(array: NDArray[Any]) -> NDArray[Any]:
    """To float32 toward zero, with the last bit set if inexact, so that rounding again does no harm."""
    if array.dtype.kind in "iu" and array.itemsize == 8:
        # A float64 has no room for the lowest 11 bits of a large integer, so one bit stands for them all.
        sticky = np.where(array & 0x7FF, array >> 11 << 11 | 0x800, array)
        array = np.where(np.abs(array.astype(np.float64)) < 2.0**53, array, sticky)
    wide = array.astype(np.float64)
    nearest = wide.astype(np.float32)
    toward_zero = np.where(np.abs(nearest) > np.abs(wide), np.nextafter(nearest, np.float32(0)), nearest)
    return np.asarray(toward_zero.view(np.uint32) | (nearest != wide)).view(np.float32)
