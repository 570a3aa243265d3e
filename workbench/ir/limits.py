"""How large and how deep a fusion may be, and which numbers fit in which types.

Each limit is far above what a real schedule needs.
"""

import math
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from workbench.arith.dtypes import DType
from workbench.arith.expr import Expr, Number
from workbench.diagnostics import Kind, refusal
from workbench.ids import TensorId
from workbench.ir.tensor import Tensor

MOST_AXES = 64  # of an array: NumPy's own limit
MOST_POINTS = 1 << 62  # of a loop nest or an array, so that no 64-bit index wraps
DEEPEST_EXTENT = 150  # operations inside one another


def check_extents(tensor: Tensor) -> None:
    """Refuse an extent that is too deep to follow.

    Each split, merge or pad of a symbolic size nests its extent one deeper, as in ⌈⌈N/4⌉·4/4⌉.
    """
    if any(_depth(axis.size) > DEEPEST_EXTENT for axis in tensor.domain(tensor.loop)):
        message = (
            f"The expression for an extent of {tensor.name} would be over {DEEPEST_EXTENT} operations deep. "
            "Use fewer splits, merges and pads of one axis, or give the input a fixed size."
        )
        raise refusal(Kind.TOO_DEEP, message, tensors=[tensor.id])


@lru_cache(1 << 12)
def _depth(extent: Expr) -> int:
    return max((1 + _depth(part) for part in extent.children), default=0)


@contextmanager
def refusing_deep_recursion() -> Iterator[None]:
    """Turn a stack overflow into a refusal.

    Formulas and chains of transforms are followed recursively, and several limits can add up.
    """
    try:
        yield
    except RecursionError:
        message = (
            "This fusion is nested too deeply to analyse: it has hundreds of loops in one tensor, or "
            "hundreds of nested transforms or operations. Use fewer, or store an intermediate result."
        )
        raise refusal(Kind.TOO_DEEP, message) from None


@dataclass(frozen=True, slots=True)
class Fit:
    """The op of `tensor` needs `value`, which is known only in a call, to fit in `dtype`."""

    value: Expr
    dtype: DType
    tensor: TensorId


def fits(number: Number, dtype: DType) -> bool:
    """An integer type must hold the number exactly. A float type may round it, but not to infinity."""
    if dtype.is_float:
        if abs(number) > sys.float_info.max:
            return isinstance(number, float)
        with np.errstate(over="ignore"):
            return not math.isinf(dtype.numpy.type(float(number)))
    least, most = dtype.limits
    return least <= number <= most and number == int(number)
