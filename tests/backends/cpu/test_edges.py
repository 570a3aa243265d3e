"""Ragged edges, gathers and narrow types, where the back end departs from the plain loop."""

import ml_dtypes
import numpy as np
import pytest

import workbench as wb

ODD = 6364136223846793005


def run(define, *arrays):
    f = wb.Fusion()
    f.output(define(*(f.input(f"x{n}", x.shape, x.dtype.name) for n, x in enumerate(arrays))))
    report = f.auto_schedule("cpu", inputs=arrays)
    assert "plain" not in [kernel.scheduler for kernel in report.kernels]
    return f.run(*arrays, backend="cpu")[0]


def test_an_index_that_wraps_is_not_simplified_as_if_it_did_not():
    x, seeds, i = np.arange(7, dtype="f4"), np.array([2**62, -(2**63), 5]), np.arange(50)
    found = run(lambda x, s: wb.compute([3, 50], lambda y, i: x[(s[y] * 3 + i * ODD) % 7]), x, seeds)
    np.testing.assert_array_equal(found, x[(seeds[:, None] * 3 + i * ODD) % 7])


def test_integers_beyond_32_bits_convert_exactly_in_any_lane():
    x = np.arange(100) - 50
    x[[3, 70]] = 2**31, -(2**53) - 1
    np.testing.assert_array_equal(run(lambda x: wb.cast(x, "float32"), x), x.astype("f4"))


def test_a_bad_index_at_an_edge_is_reported_and_the_lanes_past_the_edge_are_not():
    table, picks = np.arange(9, dtype="f4"), np.arange(16384 + 45) % 9
    np.testing.assert_array_equal(run(lambda t, i: wb.index_select(t, 0, i), table, picks), table[picks])
    picks[-2] = 77
    with pytest.raises(wb.Error, match=r"(?s)(?=.*\b77\b)(?=.*\b16,?427\b)"):
        run(lambda t, i: wb.index_select(t, 0, i), table, picks)


def test_rows_of_a_large_table_are_gathered():
    rng = np.random.default_rng(0)
    table, picks = rng.random((9000, 50), "f4"), rng.integers(0, 9000, 700)
    np.testing.assert_array_equal(run(lambda t, i: wb.index_select(t, 0, i), table, picks), table[picks])


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32, np.float64])
@pytest.mark.parametrize(("shape", "order"), [((50, 33, 75), "CC"), ((13, 20, 10), "FF")], ids=str)
def test_a_product_of_any_type_and_layout_equals_numpys(dtype, shape, order):
    rng, (rows, terms, columns) = np.random.default_rng(0), shape
    a = rng.integers(-2, 3, (rows, terms)).astype(dtype, order=order[0])
    b = rng.integers(-2, 3, (terms, columns)).astype(dtype, order=order[1])
    found = run(lambda a, b: wb.relu(wb.matmul(a, b)), a, b)
    np.testing.assert_array_equal(found.astype("f8"), np.maximum(a.astype("f8") @ b.astype("f8"), 0))


@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32", "int64"])
@pytest.mark.parametrize("shape", [(75, 300), (3, 101)], ids=str)
def test_a_transpose_moves_each_element(dtype, shape):
    x = np.random.default_rng(0).integers(0, 250, shape).astype(dtype)
    found = run(lambda x: wb.transpose(x).set_allocation_order([0, 1]), x)
    assert found.flags.c_contiguous
    np.testing.assert_array_equal(found, x.T)


def test_a_product_cancels_exactly_against_itself():
    f = wb.Fusion()
    x, y = f.input("x", (4, 100)), f.input("y", (4, 100))
    f.output(wb.softmax(x * 0.3, 1))
    f.output(wb.sqrt(x * x - y * y))
    f.auto_schedule("cpu")
    large = np.random.default_rng(0).standard_normal((4, 100), np.float32) * np.float32(1e12)
    weights, zeros = f.run(large, large.copy(), backend="cpu")
    np.testing.assert_array_equal(weights, large == large.max(axis=1, keepdims=True))
    np.testing.assert_array_equal(zeros, 0)


def test_a_square_in_float64_is_rounded_once():
    x = np.r_[np.random.default_rng(0).standard_normal(37), -0.0, np.inf, np.nan]
    np.testing.assert_array_equal(run(lambda x: wb.pow(x, 2), x), x * x)
