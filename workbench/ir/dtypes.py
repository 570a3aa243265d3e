"""Element types, and nvFuser's rules for mixing them."""

from __future__ import annotations

from collections.abc import Iterable
from enum import StrEnum
from functools import reduce
from typing import Any

import numpy as np

from workbench.ir.diagnostics import refusal


class DType(StrEnum):
    """Listed from narrowest to widest."""

    BOOL = "bool"
    INT32 = "int32"
    INT64 = "int64"
    FLOAT16 = "float16"
    BFLOAT16 = "bfloat16"
    FLOAT32 = "float32"
    FLOAT64 = "float64"

    @property
    def is_float(self) -> bool:
        return "float" in self.value

    @property
    def is_integer(self) -> bool:
        return self in (DType.INT32, DType.INT64)

    @property
    def is_half(self) -> bool:
        return self in (DType.FLOAT16, DType.BFLOAT16)

    @property
    def arithmetic(self) -> DType:
        """The type that values of this one are computed in: 16-bit floats are only stored."""
        return DType.FLOAT32 if self.is_half else self

    @property
    def numpy(self) -> np.dtype[Any]:
        if self is DType.BFLOAT16:
            import ml_dtypes

            bfloat16: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
            return bfloat16
        return np.dtype(self.value)

    @property
    def itemsize(self) -> int:
        return 1 if self is DType.BOOL else int(self.value[-2:]) // 8


_WIDTH_ORDER = list(DType)


def parse_dtype(spelling: Any) -> DType:
    """Accept a name, or a NumPy or PyTorch type."""
    name = str(spelling).removeprefix("torch.")
    if isinstance(spelling, type) and issubclass(spelling, np.generic | bool | int | float):
        name = np.dtype(spelling).name
    if name not in _WIDTH_ORDER:
        raise refusal("unknown-dtype", f"There is no dtype {name!r}. Use one of {', '.join(DType)}.")
    return DType(name)


def wider(a: DType, b: DType) -> DType:
    if a != b and a.is_half and b.is_half:
        return DType.FLOAT32
    return max(a, b, key=_WIDTH_ORDER.index)


def common_dtype(*ranks: Iterable[DType]) -> DType:
    """Promote operands given by rank: tensors, then 0-d tensors, then scalars.

    A lower rank counts only where it is of a higher category (bool, integer, float).
    """
    widest = [reduce(wider, types) for types in map(list, ranks) if types]
    return reduce(lambda high, low: low if _category(low) > _category(high) else high, widest)


def _category(dtype: DType) -> int:
    return 2 if dtype.is_float else int(dtype.is_integer)
