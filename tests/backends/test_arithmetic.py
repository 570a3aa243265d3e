"""Every pointwise op and dtype, on each back end, against NumPy."""

import math

import ml_dtypes
import numpy as np
import pytest

import workbench as wb
from support.kernels import TOLERANCES, assert_computes, flat_threads
from workbench.ops.formulas import FORMULAS

AWKWARD = [0.0, -0.0, 0.5, -0.5, 1.0, -1.0, 1.5, 2.5, -2.5, 0.3, -7.25, 20.0, 1e-3, np.inf, -np.inf, np.nan]
SAME_NAME = (
    "abs sign floor ceil trunc round exp exp2 expm1 log log2 log10 log1p sqrt reciprocal sin cos tan asin "
)
SAME_NAME += (
    "acos atan sinh cosh tanh asinh acosh atanh isnan isinf isfinite isposinf isneginf signbit logical_not"
)
erfc = np.vectorize(math.erfc)
UNARY = {name: getattr(np, name) for name in SAME_NAME.split()} | {
    "neg": np.negative,
    "relu": lambda x: np.maximum(x, 0),
    "frac": lambda x: x - np.trunc(x),
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "erf": np.vectorize(math.erf),
    "erfc": erfc,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "silu": lambda x: x / (1 + np.exp(-x)),
    "gelu": lambda x: x * erfc(-x / math.sqrt(2)) / 2,
}
BINARY = {name: getattr(np, name) for name in ("add", "fmod", "remainder", "minimum", "maximum")} | {
    **{"sub": np.subtract, "mul": np.multiply, "truediv": np.divide, "floordiv": np.floor_divide},
    **{"lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal},
    **{"eq": np.equal, "ne": np.not_equal, "logical_and": np.logical_and, "logical_or": np.logical_or},
}
ON_FLOATS = {"div": np.divide, "pow": np.pow, "atan2": np.atan2, "ceil_div": lambda a, b: -(-a // b)}
ON_INTEGERS = {name: getattr(np, name) for name in ("bitwise_and", "bitwise_or", "bitwise_xor")} | {
    "div": lambda a, b: (a - np.fmod(a, b)) // b,
    "ceil_div": lambda a, b: a // b + (a % b != 0),
    "bitwise_left_shift": np.left_shift,
    "bitwise_right_shift": np.right_shift,
}
TERNARY = {
    "clamp": lambda x, low, high: np.minimum(np.maximum(x, low), high),
    "threshold": lambda x, limit, value: np.where(x <= limit, value, x),
    "lerp": lambda a, b, weight: a + weight * (b - a),
}


@pytest.fixture(params=["kernel", "reference"])
def any_backend(request, backend):
    if request.param == "reference" and backend != "cpu":
        pytest.skip("the reference is the same for every back end")
    return backend if request.param == "kernel" else "reference"


def assert_table(table, inputs, backend):
    f = wb.Fusion()
    tensors = [f.input(f"x{k}", array.shape, array.dtype) for k, array in enumerate(inputs)]
    for name in table:
        f.output(getattr(wb, name)(*tensors, name=f"y_{name}"))
    flat_threads(f)
    assert_computes(
        f, lambda *arrays: tuple(function(*arrays) for function in table.values()), backend, inputs
    )


def every_pair(values, dtype):
    return [grid.ravel().astype(dtype) for grid in np.meshgrid(values, values)]


def test_the_tables_here_cover_every_op():
    tested = {*UNARY, *BINARY, *ON_FLOATS, *ON_INTEGERS, *TERNARY, "where", "bitwise_not", "nextafter"}
    assert tested | {"gcd"} == set(FORMULAS) <= set(wb.__all__)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_unary_ops_treat_nan_and_infinity_as_numpy_does(dtype, any_backend):
    assert_table(UNARY, [np.array(AWKWARD, dtype)], any_backend)


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int64", "uint64"])
def test_gcd_agrees_with_numpy_at_the_limits(dtype, any_backend):
    """Two neighbouring Fibonacci numbers take Euclid's algorithm the most steps."""
    info, fibonacci = np.iinfo(dtype), [1, 1]
    while sum(fibonacci[-2:]) <= info.max:
        fibonacci.append(sum(fibonacci[-2:]))
    drawn = np.random.default_rng(0).integers(info.min // 6, info.max // 6, 6, dtype) * 6
    values = np.array([0, 1, max(-1, info.min), info.min, info.max, *fibonacci[-2:], *drawn.tolist()], dtype)
    assert_table({"gcd": np.gcd}, every_pair(values, dtype), any_backend)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_nextafter_moves_by_exactly_one_number(dtype):
    info, rng = np.finfo(dtype), np.random.default_rng(0)
    powers = np.ldexp(1.0, rng.integers(info.minexp - info.nmant, info.maxexp, 40))
    edges = [
        info.max,
        info.tiny,
        2 * info.tiny,
        info.smallest_subnormal,
        *powers,
        *powers * rng.uniform(-1, 1, 40),
    ]
    x, y = every_pair([*AWKWARD, *edges], dtype)
    f = wb.Fusion()
    f.output(wb.nextafter(f.input("x", x.shape, dtype), f.input("y", x.shape, dtype)))
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(f.run(x, y)[0], np.nextafter(x, y))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_binary_ops_treat_nan_and_infinity_as_numpy_does(dtype, any_backend):
    assert_table(BINARY | ON_FLOATS, every_pair([x for x in AWKWARD if x != 20], dtype), any_backend)


@pytest.mark.parametrize("dtype", [f"{u}int{bits}" for bits in (8, 16, 32, 64) for u in ("", "u")])
def test_integers_wrap_and_divide_as_numpy_does(dtype, any_backend):
    limits = np.iinfo(dtype)
    table = {name: function for name, function in (BINARY | ON_INTEGERS).items() if name != "truediv"}
    values = np.array([0, 1, -1, 2, -3, 7, -7, limits.bits]).astype(dtype)
    values = np.append(values, np.array([limits.max, limits.min, limits.max // 2 + 1], dtype))
    assert_table(table, every_pair(values, dtype), any_backend)


def test_ternary_ops(any_backend):
    assert_table(TERNARY, list(np.random.default_rng(0).standard_normal((3, 20), np.float32)), any_backend)


def test_bools(any_backend):
    f = wb.Fusion()
    a, b = f.input("a", [4], "bool"), f.input("b", [4], "bool")
    for result in (~a, a ^ b, a + b, a * b, a < b, wb.where(a, 2, 3), wb.sum(a), wb.max(b), wb.min(b)):
        f.output(result)

    def expected(a, b):
        return ~a, a ^ b, a | b, a & b, a < b, np.where(a, 2, 3), a.sum(), b.max(), b.min()

    assert_computes(f, expected, any_backend, every_pair([0, 1], bool))


def test_casts_round_as_numpy_does(any_backend):
    names = [*TOLERANCES, "int32", "int64", "bool"]
    values = np.array([0, 1, -1, 2.5, -3.75, 257, 2049, 2051, 1.00390625, 1.01171875, 300.7])
    inputs = [values.astype(ml_dtypes.bfloat16 if name == "bfloat16" else name) for name in names]
    f = wb.Fusion()
    for source in [f.input(f"x{k}", [len(values)], name) for k, name in enumerate(names)]:
        for target in names:
            f.output(wb.cast(source, target))
    flat_threads(f)
    wanted = [array.astype(other.dtype) for array in inputs for other in inputs]
    for got, want in zip(f.run(*inputs, backend=any_backend), wanted, strict=True):
        assert (got.dtype, got.tolist()) == (want.dtype, want.tolist())


@pytest.mark.parametrize("half", ["float16", "bfloat16"])
def test_halves_keep_nan_and_overflow_to_infinity(half, any_backend):
    f = wb.Fusion()
    f.output(wb.cast(wb.cast(f.input("x", [5]), half) * f.scalar("scale", half), half))
    x = np.array([np.nan, -np.inf, 3.4e38, 1e-30, 1.5], np.float32)
    [got] = f.run(x, 2, backend=any_backend)
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(got.astype(np.float32), x.astype(got.dtype).astype(np.float32) * 2)


@pytest.mark.parametrize(
    ("left", "right", "result"),
    [
        ("float16", "float16", "float32"),
        ("float16", "bfloat16", "float32"),
        ("int64", "float32", "float32"),
        ("int32", "int64", "int64"),
        ("bool", "int32", "int32"),
        ("float32", "float64", "float64"),
        ("float32", 2.0, "float32"),
        ("int32", 2, "int32"),
        ("int32", 2.0, "float64"),
    ],
)
def test_types_are_promoted_as_in_nvfuser(left, right, result):
    f = wb.Fusion()
    other = f.input("b", [3], right) if isinstance(right, str) else right
    assert (f.input("a", [3], left) + other).dtype == result
