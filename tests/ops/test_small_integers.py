"""Small and unsigned integers wrap as NumPy's do. `test_arithmetic.py` has each pointwise op on them."""

import itertools

import numpy as np
import pytest

import workbench as wb
from support.interpreter import apply
from support.kernels import assert_computes, flat_threads, spread
from workbench.arith import expr
from workbench.arith.dtypes import DType
from workbench.arith.expr import Const, Symbol, cast, const
from workbench.arith.simplify import bounds

SMALL = ["int8", "uint8", "int16", "uint16", "uint32", "uint64"]


def anything(dtype, shape):
    limits = np.iinfo(dtype)
    return np.random.default_rng(0).integers(limits.min, limits.max, shape, dtype, endpoint=True)


@pytest.mark.parametrize("dtype", SMALL)
def test_reductions_across_threads_wrap_and_compare_in_their_own_type(dtype, backend):
    f = wb.Fusion()
    x = f.input("x", [2, 32], dtype)
    results = [wb.sum(x, 1, dtype=dtype), wb.max(x, 1), wb.min(x, 1), wb.sum(x, 1)]
    for result in results:
        f.output(result).parallelize(0, "BIDx").parallelize(1, "TIDx")
    f.parallelize_like(results[0])
    wide = "uint64" if dtype == "uint64" else "int64"

    def expected(x):
        return x.sum(1, dtype=dtype), x.max(1), x.min(1), x.sum(1, dtype=wide)

    assert_computes(f, expected, backend, [anything(dtype, (2, 32))])


def test_casts_equal_numpy(backend):
    names = [*SMALL, "int32", "int64", "float64"]
    inputs = [anything(name, 8) for name in SMALL] + [np.array([0, 0.9, -1.5, 127.9, 255, 256, -129, 7e4])]
    f = wb.Fusion()
    for source in [f.input(f"x{k}", [8], x.dtype) for k, x in enumerate(inputs)]:
        for target in names:
            f.output(wb.cast(source, target))
    flat_threads(f)

    def expected(*arrays):
        sources = [(x, x.astype(np.int64) if x.dtype.kind == "f" else x) for x in arrays]
        return tuple(
            (x if name == "float64" else whole).astype(name) for x, whole in sources for name in names
        )

    assert_computes(f, expected, backend, inputs)


def test_mixed_types_are_promoted_as_in_numpy():
    for a, b in itertools.combinations([*SMALL, "int32", "int64"], 2):
        f = wb.Fusion()
        x, y = f.input("x", [3], a), f.input("y", [3], b)
        if (promoted := np.promote_types(a, b)).kind == "f":
            with pytest.raises(wb.Error, match="No integer type holds both"):
                x + y
        else:
            assert (x + y).dtype == promoted.name


def test_a_number_keeps_a_byte_a_byte_but_an_index_widens_it():
    f = wb.Fusion()
    x = f.input("x", [300], "uint8")
    f.output(wb.compute([300], lambda i: x[i] * 3 + 1))
    f.output(wb.compute([300], lambda i: x[i] + i))
    f.output(wb.compute([300], lambda i: wb.maximum(wb.cast(i, "uint8") + 100, x[i])))
    at = np.arange(300)
    assert_computes(f, lambda x: (x * 3 + 1, x + at, np.maximum(at.astype(np.uint8) + 100, x)))
    with pytest.raises(wb.Error, match="256 does not fit in uint8"):
        x + 256


def test_sixteen_bytes_move_in_one_access(backend):
    f = wb.Fusion()
    x = f.input("x", [256], "uint8")
    out = f.output((x >> 1) * 5)
    copies = x.cache_after(), out
    out.cache_before()
    spread(f, out.split(0, 16), "TIDx", inline=False)
    for copy in copies:
        copy.parallelize(1, "Vectorize")
    f.inline_most()
    assert_computes(f, lambda x: (x >> 1) * 5, backend)


def value_of(expr):
    if isinstance(expr, Const):
        return expr.dtype.numpy.type(expr.value)
    args = list(map(value_of, expr.args))
    return args[2 - bool(args[0])] if expr.function == "where" else apply(expr.function, expr.dtype, *args)


@np.errstate(all="ignore")
def test_euclidean_division_leaves_a_remainder_that_is_never_negative():
    for a, b in itertools.product([-128, -127, -7, -1, 0, 1, 6, 127], [-128, -3, -1, 0, 1, 3, 127]):
        operands = const(a, DType.INT8), const(b, DType.INT8)
        rest = a % abs(b) if b else 0
        assert value_of(expr.euclidean_mod(*operands)) == rest
        assert value_of(expr.euclidean_div(*operands)) == np.int64((a - rest) // b if b else 0).astype("i1")


@pytest.mark.parametrize("dtype", [DType.INT8, DType.UINT8])
@np.errstate(all="ignore")
def test_a_shift_by_a_constant_equals_numpy(dtype):
    for a, count in itertools.product([-128, -3, 1, 77], [-1, 0, 3, 6, 7, 8, 256]):
        value = const(a, dtype)
        assert value_of(expr.shift_left(value, count)) == (np.int64(value.value) << count).astype(dtype.numpy)
        assert value_of(expr.shift_right(value, count)) == np.int64(value.value) >> count


def test_the_simplifier_knows_only_the_type_of_what_wraps():
    byte = cast(Symbol("n"), DType.UINT8) + 200
    assert bounds(cast(byte, DType.INT64) * 2 + 1) == (1, 511)


def test_a_huge_unsigned_index_clamps_to_the_end():
    f = wb.Fusion()
    f.output(wb.gather(f.input("x", [5], "int64"), 0, f.input("index", [2], "uint64"))).out_of_bounds("clamp")
    assert f.run(np.arange(5), np.array([1, 2**64 - 1], "uint64"))[0].tolist() == [1, 4]
