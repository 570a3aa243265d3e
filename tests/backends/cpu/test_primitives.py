"""Each primitive and cast, in lanes and at an edge, against NumPy."""

import itertools
import math

import numpy as np
import pytest

from support.interpreter import apply
from support.processors import oldest
from workbench.arith.dtypes import DType
from workbench.arith.expr import COMPARISONS, FLOAT_FUNCTIONS, Call, call, cast, const
from workbench.arith.primitives import PRIMITIVES
from workbench.backends import cpu
from workbench.backends.cpu.jit import host
from workbench.ir.tensor import Memory
from workbench.lower import kernel_ir as k

LOGIC = {"not", "and", "or", "xor"}
EXACT = {"neg", "abs", "add", "sub", "mul", "div", "floordiv", "ceildiv", "mod", "fmod", "min", "max"}
FLOATS = [0.0, -0.0, 1.0, -1.0, 0.1, 0.5, -1.5, 2.5, 7.0, -20.25, 88.5, -100.0, 1e-40, 3e9, -1e30]
FLOATS += [math.inf, -math.inf, math.nan]
TARGETS = pytest.mark.parametrize("target", [host(), oldest()], ids=["host", "oldest"])


def awkward(dtype):
    if dtype.is_integer:
        limits = np.iinfo(dtype.numpy)
        wrapped = np.array([0, 1, -1, 2, -2, 3, 7, -7, 2049, 70000]).astype(dtype.numpy)
        return np.append(wrapped, np.array([limits.min, limits.max], dtype.numpy))
    with np.errstate(over="ignore"):
        return np.array([False, True] if dtype is DType.BOOL else FLOATS).astype(dtype.numpy)


def evaluate(formulas, inputs, target):
    """The formulas, for each element. The last few elements are repeated, to come at a ragged edge."""
    count = len(inputs[0])
    size = -(-count // 64) * 64 + min(count, 15)
    launch = k.Launch((-(-size // 64), 1, 1), (64, 1, 1))
    index = launch.var(k.BLOCK_TYPES[0]) * 64 + launch.var(k.THREAD_TYPES[0])
    sources = [
        k.Buffer(f"x{n}", DType(x.dtype.name), size, Memory.GLOBAL, k.Role.INPUT)
        for n, x in enumerate(inputs)
    ]
    values = [formula(*(k.Cell(source, index) for source in sources)) for formula in formulas]
    results = [k.Buffer(f"y{n}", v.dtype, size, Memory.GLOBAL, k.Role.OUTPUT) for n, v in enumerate(values)]
    stores = tuple(k.Store((k.Cell(y, index),), (v,), 0) for y, v in zip(results, values, strict=True))
    program = k.Program((k.Kernel("k", launch, (k.If(index < size, stores),)),), (*sources, *results))
    picks = np.arange(size) % count
    outputs = [np.empty(size, result.dtype.numpy) for result in results]
    cpu.Compiled(program, target).run([*(x[picks] for x in inputs), *outputs])
    return picks, outputs


def assert_same(found, expected, name):
    assert found.dtype == expected.dtype
    if DType(found.dtype.name).is_float:
        found, expected = found.astype(np.float64), expected.astype(np.float64)
        numbers = ~np.isnan(expected)
        np.testing.assert_array_equal(np.signbit(found[numbers]), np.signbit(expected[numbers]), name)
    np.testing.assert_array_equal(found, expected, name)


@TARGETS
@pytest.mark.parametrize("dtype", [dtype for dtype in DType if not dtype.is_narrow_float])
@np.errstate(all="ignore")
def test_primitives_equal_numpy_on_awkward_values(dtype, target):
    inexact = FLOAT_FUNCTIONS | {"pow", "atan2"} if dtype.is_float else set()
    names = sorted(COMPARISONS | (inexact or LOGIC) | (set() if dtype is DType.BOOL else EXACT))
    x, y = map(np.ravel, np.meshgrid(awkward(dtype), awkward(dtype)))
    formulas = [lambda *args, name=name: call(name, *args[: PRIMITIVES[name].arity]) for name in names]
    picks, outputs = evaluate(formulas, [x, y], target)
    for name, found in zip(names, outputs, strict=True):
        result = DType(found.dtype.name)
        pairs = zip(x, y, strict=True)
        expected = np.array([apply(name, result, *pair[: PRIMITIVES[name].arity]) for pair in pairs])[picks]
        if name in inexact or name in ("min", "max"):  # NumPy gives either zero for min(0.0, -0.0)
            tolerance = 4 * np.finfo(dtype.numpy).eps if name in inexact else 0
            np.testing.assert_allclose(
                found, expected, rtol=tolerance, atol=1e-44 * bool(tolerance), err_msg=name
            )
        else:
            assert_same(found, expected, name)


@pytest.mark.parametrize("dtype", [dtype for dtype in DType if dtype.is_integer])
@np.errstate(all="ignore")
def test_division_by_a_constant_rounds_as_by_a_variable(dtype):
    cases = list(itertools.product(["div", "floordiv", "ceildiv", "mod", "fmod"], [-3, -1, 0, 1, 4, 7]))
    formulas = [lambda x, name=name, by=by: call(name, x, const(by, dtype)) for name, by in cases]
    picks, outputs = evaluate(formulas, [awkward(dtype)], host())
    for (name, by), found in zip(cases, outputs, strict=True):
        expected = np.array([apply(name, dtype, x, np.array(by).astype(x.dtype)) for x in awkward(dtype)])
        assert_same(found, expected[picks], f"{name} by {by}")


@np.errstate(all="ignore")
def test_a_constant_whole_power_is_rounded_once():
    x = np.append(awkward(DType.FLOAT32), np.random.default_rng(0).standard_normal(99, np.float32))
    picks, outputs = evaluate([lambda x, n=n: call("pow", x, n) for n in (2, 3, 8)], [x], host())
    for n, found in zip((2, 3, 8), outputs, strict=True):
        assert_same(found, (x.astype(np.float64) ** n).astype(np.float32)[picks], f"to the {n}")


@TARGETS
@pytest.mark.parametrize("source", list(DType))
@np.errstate(all="ignore")
def test_casts_equal_numpy(source, target):
    x = awkward(source)
    picks, outputs = evaluate([lambda value, to=to: cast(value, to) for to in DType], [x], target)
    for to, found in zip(DType, outputs, strict=True):
        assert_same(found, np.array([apply("cast", to, value) for value in x])[picks], f"to {to}")


@TARGETS
@pytest.mark.parametrize("half", [DType.FLOAT16, DType.BFLOAT16])
@np.errstate(all="ignore")
def test_every_16_bit_float_widens_exactly_and_ties_round_to_even(half, target):
    every = np.arange(1 << 16, dtype=np.uint16).view(half.numpy)
    picks, [widened] = evaluate([lambda x: cast(x, DType.FLOAT32)], [every], target)
    assert_same(widened, every.astype(np.float32)[picks], "widened")

    middles = (every[1:].astype(np.float64) + every[:-1].astype(np.float64)) / 2
    for wide in (np.float32, np.float64):
        ties = np.append(middles, [65520.0, 3.4e38]).astype(wide)
        x = np.concatenate([ties, np.nextafter(ties, wide(np.inf)), np.nextafter(ties, wide(-np.inf))])
        picks, [narrowed] = evaluate([lambda value: Call("cast", (value,), half)], [x], target)
        assert_same(narrowed, rounded_to_odd(x).astype(half.numpy)[picks], f"from {wide.__name__}")


def rounded_to_odd(x):
    """The float32 that narrows as `x` itself should. Some releases of ml-dtypes round a float64 twice."""
    near = x.astype(np.float32)
    is_inexact_and_even = (near != x) & (near.view(np.uint32) % 2 == 0)
    return np.where(
        is_inexact_and_even, np.nextafter(near, np.where(x > near, np.inf, -np.inf).astype(np.float32)), near
    )


@TARGETS
@np.errstate(all="ignore")
def test_the_written_out_functions_are_within_a_few_ulps(target):
    exact = {"exp": np.exp, "log": np.log, "tanh": np.tanh, "sin": np.sin, "cos": np.cos}
    exact |= {"erf": np.vectorize(math.erf), "erfc": np.vectorize(math.erfc)}
    rng = np.random.default_rng(0)
    any_bits = rng.integers(0, 1 << 32, 20_000, np.uint32).view(np.float32)
    near_zeros = (np.arange(-300_000, 300_000, 29) * (np.pi / 2)).astype(np.float32)
    spread = (rng.uniform(-r, r, 20_000).astype(np.float32) for r in (2, 11, 105, 1e6))
    x = np.concatenate([any_bits, near_zeros, *spread])
    picks, outputs = evaluate([lambda value, name=name: call(name, value) for name in exact], [x], target)
    for (name, function), found in zip(exact.items(), outputs, strict=True):
        expected = function(x.astype(np.float64))[picks]
        rounded = expected.astype(np.float32)
        finite = np.isfinite(rounded)
        np.testing.assert_array_equal(found[~finite], rounded[~finite], name)
        ulps = np.abs(found - expected)[finite] / np.spacing(np.abs(rounded[finite]))
        assert ulps.max() < (6 if name == "erfc" else 3), name
