"""Numbers that an op converts to a tensor's type, and that must survive the conversion."""

from __future__ import annotations

import math
import sys
from dataclasses import dataclass

import numpy as np

from workbench.arith.dtypes import DType
from workbench.arith.expr import Expr, Number
from workbench.ir.op import TensorId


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
