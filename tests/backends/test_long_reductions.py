"""A long reduction is accurate under any schedule. Equal terms are the worst case, as they round alike."""

import random

import numpy as np
import pytest

import workbench as wb
from support.kernels import spread
from workbench.lower.verify import verify


def assert_accurate(f, inputs, expected, backend="cpu", rtol=5e-6):
    verify(f.kernel(*inputs).program)
    for found, wanted in zip(f.run(*inputs, backend=backend), expected, strict=True):
        np.testing.assert_allclose(found.astype(np.float64), wanted, rtol=rtol)
    if backend == "cpu":
        report = f.check(*inputs, backend="cpu")
        assert report.ok, report


def tenths(*shape, dtype=np.float32):
    return np.full(shape, 0.1, dtype)


@pytest.mark.parametrize(
    ("shape", "axes"),
    [((20_011,), [0]), ((5_003, 2), [0]), ((31, 2, 151), [0, 2]), ((2_203, 3, 3), [0, 1, 2])],
    ids=["row", "columns", "around the results", "short inner axes"],
)
def test_a_sum_with_no_schedule(shape, axes, backend):
    f = wb.Fusion()
    f.output(wb.sum(f.input("x", shape), axes))
    x = tenths(*shape)
    assert_accurate(f, [x], [x.sum(tuple(axes), np.float64)], backend)


@pytest.mark.parametrize("target", [None, "cpu", "cuda"])
def test_a_mean_of_more_ones_than_a_float32_can_count(target):
    f = wb.Fusion()
    f.output(wb.mean(f.input("x", ("M", "N")), [1]))
    if target:
        f.auto_schedule(target)
    x = np.broadcast_to(np.float32(1), (1, 2**25 + 3))
    np.testing.assert_allclose(f.run(x)[0], 1, rtol=1e-6)


def test_welford_keeps_its_mean_variance_and_count():
    f = wb.Fusion()
    for result in wb.welford(f.input("x", [2**24 + 5])):
        f.output(result)
    x = np.linspace(100, 101, 2**24 + 5, dtype=np.float32)
    mean, squares, count = f.run(x)
    np.testing.assert_allclose([mean, squares / x.size], [x.mean(dtype=float), x.var(dtype=float)], rtol=1e-5)
    assert count == x.size


@pytest.mark.parametrize("special", [np.inf, np.nan])
def test_subtotals_pass_on_what_is_not_finite(special):
    f = wb.Fusion()
    x = f.input("x", [5000])
    for result in (wb.sum(x), *wb.var_mean(x)):
        f.output(result)
    values = tenths(5000)
    values[777] = special
    np.testing.assert_array_equal(f.run(values), [special, np.nan, special])


@pytest.mark.parametrize("target", [None, "cpu", "cuda"])
def test_a_matmul(target):
    f = wb.Fusion()
    f.output(wb.matmul(f.input("a", (13, 20_001)), f.input("b", (20_001, 17))))
    if target:
        f.auto_schedule(target)
    a, b = tenths(13, 20_001), tenths(20_001, 17)
    np.testing.assert_allclose(f.run(a, b)[0], a.astype(np.float64) @ b, rtol=5e-6)


def test_the_partial_results_of_very_many_blocks():
    f = wb.Fusion()
    f.output(wb.sum(f.input("x", [100_003]))).parallelize(0, "BIDx")
    x = tenths(100_003)
    assert_accurate(f, [x], [x.sum(dtype=np.float64)])


@pytest.mark.parametrize("half", ["float16", "bfloat16"])
def test_16_bit_terms(half):
    f = wb.Fusion()
    f.output(wb.mean(f.input("x", [2**22], half)))
    x = np.broadcast_to(f.example_inputs()[0].dtype.type(0.1), [2**22])
    np.testing.assert_allclose(f.run(x)[0].astype(np.float64), float(x[0]), rtol=5e-6)


HALIDE = """
ImageParam in(Float(32), 1, "in");
Func total("total");
RDom r(0, 300000);
total() = 0.0f;
total() += in(r);
total.realize();
"""
TVM = """
import tvm
from tvm import te
A = te.placeholder((300000,), name="A")
k = te.reduce_axis((0, 300000), name="k")
B = te.compute((1,), lambda i: te.sum(A[k], axis=k), name="B")
s = te.create_schedule(B.op)
"""


@pytest.mark.parametrize("text", [HALIDE, TVM], ids=["halide", "tvm"])
def test_a_pasted_reduction(text):
    x = tenths(300_000)
    assert_accurate(wb.paste(text), [x], [x.sum(dtype=np.float64)])


def test_float64_along_columns():
    f = wb.Fusion()
    f.output(wb.sum(f.input("x", (2**19, 2), "float64"), 0))
    assert_accurate(f, [tenths(2**19, 2, dtype=np.float64)], [0.1 * 2**19], rtol=1e-14)


def test_a_product():
    f = wb.Fusion()
    f.output(wb.prod(f.input("x", [1_000_000])))
    x = np.full(1_000_000, 1 + 2**-23 * 3, np.float32)
    assert_accurate(f, [x], [x.prod(dtype=np.float64)], rtol=1e-7)


def test_a_consumer_that_runs_in_the_last_iteration_sees_the_whole_sum(backend):
    f = wb.Fusion()
    matrix, row = wb.set(f.input("x", (3001, 4))), wb.set(f.input("y", [4]))
    f.output(wb.sum(matrix, 0) + row)
    wide = wb.broadcast(row, [True, False])
    f.output(matrix + wide)
    matrix.inline_at(2)
    row.inline_at(1)
    wide.inline_at(2)
    assert " == 3000:" in f.kernel().loop_nest
    x, y = tenths(3001, 4), tenths(4)
    assert_accurate(f, [x, y], [x.sum(0, np.float64) + y, x + y], backend)


def test_subtotals_do_not_count_as_recomputation():
    f = wb.Fusion()
    f.output(wb.neg(wb.sum(f.input("x", [5000]), name="total")))
    assert f.check(backend="cpu").counts.set_index("tensor").recomputation["total"] == 1


@pytest.mark.parametrize("seed", range(10))
def test_a_random_schedule_counts_each_term_once(seed):
    rng, f = random.Random(seed), wb.Fusion()
    shape = (rng.choice([2, 3, 11]), rng.randrange(9000, 20_000))
    total = wb.sum(wb.neg(f.input("x", shape)), 1)
    f.output(wb.neg(total))
    short = rng.choice([2, 3])  # which of the two reduction loops
    total.split(1, rng.choice([2, 3, 8]), inner=short == 3).split(0, rng.choice([2, 4]))
    if rng.random() < 0.4:
        total = total.rfactor([5 - short])
    total.parallelize(short, rng.choice(["Serial", "TIDx", "BIDy", "Unroll"]))
    total.parallelize(1, rng.choice(["Serial", "TIDy", "Unroll"]))
    total.reorder(dict(enumerate(rng.sample(range(4), 4))))
    spread(f, total, inline=rng.random() < 0.7)
    x = np.random.default_rng(seed).integers(1, 100, shape).astype(np.float32)
    assert_accurate(f, [x], [x.sum(1, np.float64)], rtol=0)
