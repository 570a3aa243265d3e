"""The `cast` primitive on NumPy arrays, for the values that NumPy leaves to the processor."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from workbench.arith.dtypes import DType


def converted(value: Any, dtype: DType) -> NDArray[Any]:
    """`value` as every back end casts it to `dtype`.

    A float saturates at the limits of `dtype.after_float`, and NaN gives 0: 3e9 as an int32 is 2**31 - 1.
    A cast to a float type rounds once, to the nearest value.
    """
    array = np.asarray(value)
    if array.dtype == dtype.numpy:
        return array
    with np.errstate(all="ignore"):
        if dtype.is_integer and "float" in array.dtype.name:
            array = _saturated(array.astype(np.float64, copy=False), dtype.after_float)
        elif dtype is DType.BFLOAT16 and array.dtype != np.float32:
            array = _rounded_to_odd(array)
        return array.astype(dtype.numpy, copy=False)


def _saturated(floats: NDArray[Any], dtype: DType) -> NDArray[Any]:
    if dtype is DType.UINT64:  # a negative number wraps, as it does into the other unsigned types
        negative = _saturated(np.minimum(floats, 0), DType.INT64).astype(np.uint64)
        return np.where(floats < 0, negative, _clamped(floats, dtype))
    return _clamped(floats, dtype)


def _clamped(floats: NDArray[Any], dtype: DType) -> NDArray[Any]:
    low, high = dtype.limits
    is_too_high = floats >= float(high + 1)
    fitting = np.where(is_too_high | np.isnan(floats), 0, np.maximum(floats, float(low)))
    return np.where(is_too_high, dtype.numpy.type(high), fitting.astype(dtype.numpy))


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
