"""The primitives in float64, each result with a bound on how far a kernel's rounding could take it.

The bound is found by moving each operand to the ends of its own. That also covers a comparison or a `floor`
that rounding could tip either way, which no fixed tolerance does. Where all numbers are finite, the commonest
primitives and sums of products get the same bound from a formula, which takes far fewer passes over the data.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from workbench.arith.dtypes import DType, converted
from workbench.arith.primitives import PHILOX_KEY_STEPS, PHILOX_MULTIPLIERS, PHILOX_ROUNDS
from workbench.backends.runtime.arrays import Array
from workbench.ir.op import Reducer

# In units of half the last place. CUDA's pow and erfc need the most.
_BASIC_ROUNDINGS, _LIBRARY_ROUNDINGS = 1.5, 16
_UNDERFLOWS = 4  # how many of the smallest subnormal number any result may be off by
_FARTHEST_STEP = 2**30  # stands for an infinite error in an integer
_LONGEST_CHAIN = 4096  # a kernel adds no more numbers than this one after another, however long a sum is


@dataclass(frozen=True, slots=True)
class Estimate:
    """`error` is None where the value is exact, or where bounds are not wanted."""

    value: Array
    error: Array | None = None

    def map(self, change: Callable[[Array], Array]) -> Estimate:
        return Estimate(change(self.value), None if self.error is None else change(self.error))


def _divide(a: Array, b: Array) -> Any:
    return a / b if a.dtype.kind == "f" else np.floor_divide(a - np.fmod(a, b), b)


def philox(seed: Array, subsequence: Array, offset: Array, word: Array) -> Array:
    """Philox4x32-10, from Salmon and others, "Parallel random numbers: as easy as 1, 2, 3" (2011)."""

    def halves(number: Array) -> tuple[Array, Array]:
        high, low = np.divmod(np.asarray(number).astype(np.uint64), np.uint64(1 << 32))
        return low, high

    key, counter = halves(seed), (*halves(offset), *halves(subsequence))
    for _ in range(PHILOX_ROUNDS):
        (low, high), (other_low, other_high) = (
            halves(part * np.uint64(factor))
            for part, factor in zip(counter[::2], PHILOX_MULTIPLIERS, strict=True)
        )
        counter = other_high ^ counter[1] ^ key[0], other_low, high ^ counter[3] ^ key[1], low
        key = halves(key[0] + PHILOX_KEY_STEPS[0])[0], halves(key[1] + PHILOX_KEY_STEPS[1])[0]
    return np.asarray(np.choose(word, counter)).astype(np.int64)


_EXACT: Mapping[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in ("abs", "floor", "ceil", "trunc", "fmod", "gcd", "where")},
    **{"neg": np.negative, "round": np.rint, "min": np.minimum, "max": np.maximum},
    **{"lt": np.less, "le": np.less_equal, "eq": np.equal, "ne": np.not_equal},
    **{"not": np.invert, "and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor},
    **{"shl": np.left_shift, "shr": np.right_shift, "philox": philox},
    "ceildiv": lambda a, b: np.floor_divide(a, b) + (np.mod(a, b) != 0),
}
_BASIC: Mapping[str, Callable[..., Any]] = {
    **{"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": _divide, "sqrt": np.sqrt},
    **{"floordiv": np.floor_divide, "mod": np.mod},
}
_LIBRARY: Mapping[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in ("exp", "exp2", "expm1", "log", "log2", "log10", "log1p")},
    **{name: getattr(np, name) for name in ("sin", "cos", "tan", "asin", "acos", "atan", "atan2")},
    **{name: getattr(np, name) for name in ("sinh", "cosh", "tanh", "asinh", "acosh", "atanh")},
    "pow": np.float_power,  # np.pow takes a square root for an exponent of 0.5, which differs at -inf
    **{name: np.vectorize(getattr(math, name), otypes=[np.float64]) for name in ("erf", "erfc")},
}
# For each of these, the largest error of an operand for which its slope says how far the result moves.
_LINEAR_UP_TO = {"add": math.inf, "sub": math.inf, "mul": math.inf, "exp": 1e-4}
COMBINERS: Mapping[str, np.ufunc] = {"sum": np.add, "prod": np.multiply, "max": np.maximum, "min": np.minimum}


def working(value: Any, dtype: DType) -> Array:
    """A value of this type, as the reference holds it."""
    array = converted(value, dtype)
    return array.astype(np.float64, copy=False) if dtype.is_float else array


def distance(a: Array, b: Array) -> Array:
    """0 between equal infinities or two NaNs, and infinite between a NaN and anything else."""
    if a.dtype.kind != "f":
        return np.asarray(np.where(a == b, 0, np.maximum(np.abs(a.astype(np.float64) - b), 1)))
    gap = np.asarray(a - b)
    if np.isnan(np.abs(gap, out=gap).max(initial=0)):
        gap = np.where(np.isnan(gap), np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0, np.inf), gap)
    return gap


@dataclass(frozen=True, slots=True)
class Arithmetic:
    """Primitives and reductions on estimates. Without bounds, no result has an error."""

    with_bounds: bool

    def apply(self, function: str, operands: Sequence[Estimate], dtype: DType) -> Estimate:
        if function == "cast":
            return self.cast(operands[0], dtype)
        compute = _EXACT.get(function) or _BASIC.get(function) or _LIBRARY[function]
        roundings = _BASIC_ROUNDINGS if function in _BASIC else _LIBRARY_ROUNDINGS
        if function in _LINEAR_UP_TO and dtype.is_float:
            value = np.asarray(compute(*(operand.value for operand in operands)))
            if found := self._by_slopes(function, operands, value, dtype, roundings):
                return found
        result = _moved(compute, operands)
        if function == "where" and (doubt := operands[0].error) is not None:
            # If the other side may be picked, its error counts too.
            either = sum(side.error for side in operands[1:] if side.error is not None)
            result = Estimate(result.value, result.error + np.where(doubt > 0, either, 0))
        if function in _EXACT or not dtype.is_float:
            return result
        return self._rounded(result, dtype, np.abs(result.value) * roundings)

    def _by_slopes(
        self, function: str, operands: Sequence[Estimate], value: Array, dtype: DType, roundings: float
    ) -> Estimate | None:
        """The value with its error, or None if it overflows or an operand's error is too large for this."""
        limits, error = np.finfo(dtype.numpy), np.asarray(np.abs(value))
        if not error.max(initial=0) <= limits.max:
            return None
        if not self.with_bounds:
            return Estimate(value)
        error *= roundings * float(limits.eps) / 2
        error += _UNDERFLOWS * float(limits.smallest_subnormal)
        for operand, other in zip(operands, reversed(operands), strict=True):
            if operand.error is None:
                continue
            if not operand.error.max(initial=0) < _LINEAR_UP_TO[function]:
                return None
            if function == "mul":
                error += np.abs(other.value) * operand.error
            else:
                error += value * operand.error if function == "exp" else operand.error
        if function == "mul" and operands[0].error is not None and operands[1].error is not None:
            error += operands[0].error * operands[1].error  # all that is left where both factors are near 0
        return Estimate(value, error)

    def cast(self, operand: Estimate, dtype: DType) -> Estimate:
        """Every back end rounds a cast alike, so the cast of an exact value is exact."""
        return _moved(lambda value: working(value, dtype), [operand])

    def reduce(
        self, reducer: Reducer, terms: Sequence[Estimate], axes: tuple[int, ...], dtype: DType
    ) -> list[Estimate]:
        """Terms that are not to count hold the identity."""
        if reducer is Reducer.WELFORD:
            return self._welford(terms, axes, dtype)
        [term] = terms
        if reducer is Reducer.SUM and dtype.is_float:
            total = self._sum(term, axes, dtype.arithmetic)
        else:
            start = working(reducer.identity([dtype])[0].value, dtype)  # type: ignore[attr-defined]
            combine = COMBINERS[reducer]
            # Magnitudes only grow with the terms', so moving all terms outwards at once bounds a product.
            is_product = reducer is Reducer.PROD and dtype.is_float

            def fold(value: Array) -> Any:
                return combine.reduce(value, axes, value.dtype, initial=start)

            error = _moved(fold, [term.map(np.abs) if is_product else term]).error
            total = Estimate(np.asarray(fold(term.value)), error)
            if is_product:
                count = math.prod(term.value.shape[axis] for axis in axes)
                total = self._rounded(total, dtype.arithmetic, np.abs(total.value) * count)
        return [self.cast(total, dtype) if dtype.is_narrow_float else total]

    def _sum(self, term: Estimate, axes: tuple[int, ...], dtype: DType) -> Estimate:
        total = term.map(lambda part: _pairwise_sum(part, axes))
        chain = min(math.prod(term.value.shape[axis] for axis in axes), _LONGEST_CHAIN)
        return self.added_up(total, np.abs(term.value).sum(axes), chain, dtype)

    def sum_of_products(
        self, a: Estimate, b: Estimate, axes: tuple[int, ...], dtype: DType
    ) -> Estimate | None:
        """The sum of `a * b` along the axes, by matrix products, so that the terms are never held.

        It is None if a term may not be finite, or if a float64 sum is so long that NumPy's would drift.
        """
        shape, limits = np.broadcast_shapes(a.value.shape, b.value.shape), np.finfo(dtype.numpy)
        count, size_a, size_b = math.prod(shape[axis] for axis in axes), np.abs(a.value), np.abs(b.value)
        errors = [(x.error, size) for x, size in ((a, size_b), (b, size_a)) if x.error is not None]
        is_finite = size_a.max() * size_b.max() <= limits.max and all(x.max() < math.inf for x, _ in errors)
        if not is_finite or (dtype is DType.FLOAT64 and count > _LONGEST_CHAIN):
            return None
        total = _contract(a.value, b.value, axes)
        if not self.with_bounds:
            return self._rounded(Estimate(total), dtype, 0)
        magnitude = _contract(size_a, size_b, axes)
        error = magnitude * (_BASIC_ROUNDINGS * float(limits.eps) / 2)
        error += count * _UNDERFLOWS * float(limits.smallest_subnormal)
        for own, size_of_other in errors:
            error += _contract(own, size_of_other, axes)
        return self.added_up(Estimate(total, error), magnitude, min(count, _LONGEST_CHAIN), dtype)

    def added_up(self, total: Estimate, magnitude: Array, chain: Array | int, dtype: DType) -> Estimate:
        """A total of `chain` terms that were added one after another, whose magnitudes sum to `magnitude`."""
        # Roundings mostly cancel, and so grow as the root of their number. But equal terms all round one way.
        scattered = magnitude * np.minimum(chain, 4 * np.sqrt(chain))
        return self._rounded(total, dtype, np.maximum(scattered, np.abs(total.value) * (chain / 2)))

    def scan(self, reducer: Reducer, terms: Estimate, axis: int, dtype: DType) -> Estimate:
        combine, wide = COMBINERS[reducer], dtype.arithmetic

        def running(value: Array) -> Any:
            return combine.accumulate(value, axis, value.dtype)

        is_product = reducer is Reducer.PROD and dtype.is_float
        total = Estimate(
            running(terms.value), _moved(running, [terms.map(np.abs) if is_product else terms]).error
        )
        counts = np.cumsum(np.ones_like(total.value, np.float64), axis)
        if is_product:
            total = self._rounded(total, wide, np.abs(total.value) * counts)
        elif reducer is Reducer.SUM and dtype.is_float:
            chain = counts if wide is DType.FLOAT64 else np.minimum(counts, _LONGEST_CHAIN)
            total = self.added_up(total, running(np.abs(terms.value)), chain, wide)
        return self.cast(total, dtype) if dtype.is_narrow_float else total

    def _welford(self, terms: Sequence[Estimate], axes: tuple[int, ...], dtype: DType) -> list[Estimate]:
        means, squares, counts = terms
        total = np.asarray(counts.value.sum(axes))
        weights = Estimate(counts.value.astype(np.float64))
        weighted = self._sum(self.apply("mul", [means, weights], dtype), axes, dtype)
        mean = self.apply("div", [weighted, Estimate(np.maximum(total, 1.0))], dtype)
        gaps = self.apply("sub", [means, mean.map(lambda part: np.expand_dims(part, axes))], dtype)
        spread = self.apply("mul", [self.apply("mul", [gaps, weights], dtype), gaps], dtype)
        return [mean, self._sum(self.apply("add", [squares, spread], dtype), axes, dtype), Estimate(total)]

    def _rounded(self, result: Estimate, dtype: DType, roundings: Any) -> Estimate:
        """Keep float64's digits, but overflow as `dtype` does. `roundings` is their count by size."""
        limits, value = np.finfo(dtype.numpy), result.value
        if (overflows := np.abs(value) > limits.max).any():
            value = np.where(overflows, value * np.inf, value)
        if not self.with_bounds:
            return Estimate(value)
        own = roundings * (float(limits.eps) / 2) + _UNDERFLOWS * float(limits.smallest_subnormal)
        error = np.where(np.isfinite(value), own, 0)
        return Estimate(value, error if result.error is None else error + result.error)


def _contract(a: Array, b: Array, axes: tuple[int, ...]) -> Array:
    """`(a * b).sum(axes)`, for arrays of one rank."""
    shape = np.broadcast_shapes(a.shape, b.shape)
    kept = [axis for axis in range(len(shape)) if axis not in axes]
    of_a, of_b, of_total = (
        [axis for axis in among if sizes[axis] > 1]
        for among, sizes in ((range(a.ndim), a.shape), (range(b.ndim), b.shape), (kept, shape))
    )
    total = np.einsum(a.squeeze(), of_a, b.squeeze(), of_b, of_total, optimize=True)
    return np.asarray(total).reshape([shape[axis] for axis in kept])


def _pairwise_sum(terms: Array, axes: tuple[int, ...]) -> Array:
    """NumPy adds pairwise only along a contiguous axis. Along any other, even a float64 sum drifts."""
    kept = [size for axis, size in enumerate(terms.shape) if axis not in axes]
    count = math.prod(terms.shape[axis] for axis in axes)
    if count <= _LONGEST_CHAIN:
        return np.asarray(terms.sum(axes))
    rows = np.ascontiguousarray(np.moveaxis(terms, axes, range(len(kept), terms.ndim)))
    return np.asarray(rows.reshape(*kept, count).sum(-1))


def _moved(compute: Callable[..., Any], operands: Sequence[Estimate]) -> Estimate:
    """The result, and how far it moves as each operand in turn goes to the ends of its error."""
    values = [operand.value for operand in operands]
    value, error = np.asarray(compute(*values)), None
    for place, operand in enumerate(operands):
        if operand.error is not None:
            before, after = values[:place], values[place + 1 :]
            ends = (compute(*before, end, *after) for end in _ends(operand.value, operand.error))
            reach = np.maximum(*(distance(value, np.asarray(end)) for end in ends))
            if operand.value.dtype.kind in "iu" and operand.error.max(initial=0) >= _FARTHEST_STEP:
                reach = np.where(reach >= _FARTHEST_STEP // 4, np.inf, reach)  # it is still unbounded
            error = reach if error is None else error + reach
    return Estimate(value, None if error is None else np.broadcast_to(error, value.shape))


def _ends(value: Array, error: Array) -> tuple[Array, Array]:
    if value.dtype.kind == "b":
        return value & (error == 0), value | (error > 0)
    most = 0 if value.dtype.kind == "f" else min(np.iinfo(value.dtype).max, _FARTHEST_STEP)
    step = np.minimum(np.ceil(error), most).astype(value.dtype) if most else error
    return np.asarray(value - step), np.asarray(value + step)
