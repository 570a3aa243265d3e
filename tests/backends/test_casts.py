"""Casts give the same bits on every back end, also where NumPy leaves the result to the processor."""

import math
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

import workbench as wb
from support.kernels import flat_threads

INTEGERS = [f"{sign}int{bits}" for bits in (8, 16, 32, 64) for sign in ("", "u")]
HALVES = {"float16": np.float16, "bfloat16": ml_dtypes.bfloat16}
EVERYWHERE = pytest.mark.parametrize(
    "backend",
    [
        "cpu",
        "reference",
        pytest.param("simulator", marks=pytest.mark.numba_cuda),
        pytest.param("cuda", marks=pytest.mark.gpu),
    ],
)


def casts(x, targets, backend):
    f = wb.Fusion()
    source = f.input("x", x.shape, x.dtype)
    for target in targets:
        f.output(wb.cast(source, target))
    flat_threads(f)
    if backend == "cpu":
        assert f.check(x, backend="cpu").ok
    if backend == "simulator" and x.itemsize == 8:  # the device's helpers compile, and need no memory
        assert not f.kernel(x).resources.stack_bytes.any()
    return f.run(x, backend=backend)


def as_integer(number, target):
    """In Python's exact arithmetic: saturate in 32 or 64 bits, then wrap."""
    wide, limits = np.iinfo("int64" if target in ("uint32", "int64", "uint64") else "int32"), np.iinfo(target)
    whole = 0 if math.isnan(number) else int(min(max(number, wide.min), max(wide.max, limits.max)))
    return (whole - limits.min) % 2**limits.bits + limits.min


def as_half(number, half):
    """The nearest value, with ties to even, in exact arithmetic."""
    limits = ml_dtypes.finfo(HALVES[half])
    size = abs(Fraction(number))
    exponent = max(size.numerator.bit_length() - size.denominator.bit_length(), limits.minexp)
    step = Fraction(2) ** (exponent - limits.nmant)
    nearest = float(round(size / step) * step)
    return math.copysign(nearest if nearest <= float(limits.max) else math.inf, number)


@EVERYWHERE
@pytest.mark.parametrize("source", [np.float16, ml_dtypes.bfloat16, np.float32, np.float64])
@np.errstate(over="ignore")
def test_a_float_that_does_not_fit_an_integer_saturates_and_nan_gives_zero(source, backend):
    sizes = [0.0, 0.9, 300.5, 3e9, 1e30, np.inf, 2.0**31 - 0.5, 2.0**31 - 128, 2.0**63 - 1024]
    sizes += [2.0**bits for bits in (31, 32, 63, 64)]
    x = np.array([np.nan, *sizes, *(-size for size in sizes)]).astype(source)
    for target, found in zip(INTEGERS, casts(x, INTEGERS, backend), strict=True):
        assert found.tolist() == [as_integer(float(number), target) for number in x], target


@EVERYWHERE
@pytest.mark.parametrize("source", ["float64", "int32", "uint32", "int64", "uint64"])
def test_a_cast_to_16_bits_rounds_once(source, backend):
    if source == "float64":
        ties = [1 + 2.0**-8, 1 + 3 * 2.0**-8, 1 + 2.0**-11, 1 + 3 * 2.0**-11, 2.0**-25, 2.0**-134, 65520.0]
        numbers = [tie * (1 + nudge) for tie in ties for nudge in (-(2.0**-50), 0, 2.0**-50)] + [
            1e300,
            1e-300,
        ]
    else:
        top = np.iinfo(source).max
        ties = [odd << shift for odd in (257, 259) for shift in (3, 20, top.bit_length() - 9)]
        numbers = [tie + nudge for tie in ties for nudge in (-1, 0, 1)] + [top]
    numbers += [] if source.startswith("u") else [-number for number in numbers]
    for half, found in zip(HALVES, casts(np.array(numbers, source), HALVES, backend), strict=True):
        assert found.astype(np.float64).tolist() == [as_half(number, half) for number in numbers], half


@EVERYWHERE
def test_a_float64_that_is_not_finite_stays_so_in_16_bits(backend):
    x = np.array([np.nan, np.inf, -np.inf, -0.0])
    for found in casts(x, HALVES, backend):
        assert str(found.astype(np.float64)) == str(x)
