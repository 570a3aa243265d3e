import numpy as np
import pytest

import workbench as wb
from support.kernels import assert_computes, spread


@pytest.mark.parametrize(
    ("shape", "types"),
    [
        ((3, 7), ("BIDx", "Serial")),
        ((2, 32), ("BIDx", "TIDx")),
        ((4, 8), ("TIDy", "TIDx")),
        ((2, 64), ("TIDy", "TIDx")),
        ((1, 96), ("BIDx", "TIDx")),
        ((3, 7), ("TIDx", "TIDy")),
        ((2, 37), ("Serial", "TIDx")),
        ((3, 7), ("TIDx", "BIDy")),
        ((3, 5), ("Serial", "BIDx")),
    ],
    ids=[
        "serial",
        "warp",
        "part of a warp",
        "two warps",
        "three warps",
        "across y",
        "odd block",
        "grid",
        "grid in a loop",
    ],
)
def test_a_row_is_reduced_and_given_back_to_all_its_elements(shape, types, backend):
    f = wb.Fusion()
    x = wb.set(f.input("x", shape))
    peak = wb.max(x, 1)
    f.output(x - wb.broadcast(peak, [False, True]))
    f.output(peak)
    spread(f, peak, *types)
    assert_computes(f, lambda x: (x - x.max(1, keepdims=True), x.max(1)), backend)


@pytest.mark.parametrize("dtype", ["float32", "float16", "int32"])
def test_rfactor_over_threads_and_blocks_with_a_ragged_end(dtype, backend):
    f = wb.Fusion()
    total = f.output(wb.sum(f.input("x", [203], dtype)))
    partial = total.split(0, 4).split(0, 6).rfactor([1])
    spread(f, partial, "BIDx", "Serial", "TIDx")
    assert len(f.kernel().program.kernels) == 2
    assert_computes(f, lambda x: x.sum(), backend)


@pytest.mark.parametrize("types", [("BIDx", "Serial", "TIDx"), ("TIDy", "BIDx", "TIDx")])
def test_welford_combines_across_threads_and_blocks(types, backend):
    f = wb.Fusion()
    variance, mean = wb.var_mean(f.input("x", (2, 29)) + 100, 1)
    f.output(variance)
    f.output(mean)
    spread(f, mean.split(1, 8), *types)
    [x] = f.example_inputs()
    got = f.run(x, backend=backend)
    np.testing.assert_allclose(got, [x.var(1, ddof=1), x.mean(1) + 100], rtol=1e-4)
    assert f.check(x, backend="cpu").ok


def softmax(x):
    return wb.softmax(x, 1)


def layer_norm(x):
    variance, mean = wb.var_mean(x, 1, correction=0, keep_dim=True)
    return (x - mean) * wb.rsqrt(variance + 1e-5)


def rms_norm(x):
    return x * wb.rsqrt(wb.mean(x * x, 1, keep_dim=True) + 1e-5)


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (softmax, lambda x: np.exp(x) / np.exp(x).sum(1, keepdims=True)),
        (layer_norm, lambda x: (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5)),
        (rms_norm, lambda x: x / np.sqrt((x * x).mean(1, keepdims=True) + 1e-5)),
    ],
)
def test_a_persistent_normalisation_is_one_kernel_that_keeps_its_row_in_registers(build, expected, backend):
    f = wb.Fusion()
    out = f.output(build(wb.set(f.input("x", (2, 27)), name="row")))
    spread(f, out.split(1, 8), "BIDx", "Serial", "TIDx")
    assert len(f.kernel().program.kernels) == 1
    assert "row = local float32[4]" in f.kernel().loop_nest
    assert_computes(f, expected, backend)


def test_nan_survives_a_max_across_threads(backend):
    f = wb.Fusion()
    f.output(wb.max(f.input("x", (2, 32)), 1)).parallelize(0, "BIDx").parallelize(1, "TIDx")
    [x] = f.example_inputs()
    x[0, 13], x[1] = np.nan, -np.inf
    assert_computes(f, lambda x: x.max(1), backend, [x])


def test_an_empty_reduction_gives_its_identity(backend):
    f = wb.Fusion()
    x = f.input("x", (3, "N"))
    f.output(wb.sum(x, 1)).split(1, 4).parallelize(2, "TIDx")
    f.output(wb.prod(x, 1))
    assert_computes(f, lambda x: (x.sum(1), x.prod(1)), backend, [np.zeros((3, 0), np.float32)])


def test_a_sum_whose_loop_is_promoted_counts_each_term_once(backend):
    f = wb.Fusion()
    shared = wb.set(f.input("x", [5]))
    f.output(wb.sum(shared))
    wide = f.output(wb.broadcast(shared, [True, False]) + f.input("y", (3, 5)))
    wide.merge(0).propagate()
    f.inline_most()
    assert_computes(f, lambda x, y: (x.sum(), x + y), backend)


def test_a_consumer_drawn_into_a_reductions_loop_waits_for_its_last_iteration(backend):
    f = wb.Fusion()
    matrix, row = wb.set(f.input("x", (5, 4))), wb.set(f.input("y", [4]))
    f.output(wb.sum(matrix, 0) + row)
    wide = wb.broadcast(row, [True, False])
    f.output(matrix + wide)
    matrix.inline_at(2)
    row.inline_at(1)
    wide.inline_at(2)
    assert " == 4:" in f.kernel().loop_nest
    assert_computes(f, lambda x, y: (x.sum(0) + y, x + y), backend)


def test_the_unused_results_of_a_grid_welford_are_not_stored(backend):
    f = wb.Fusion()
    mean = f.output(wb.welford(f.input("x", (4, 3), "float64"), 1)[0])
    spread(f, mean, "Serial", "BIDx")
    assert_computes(f, lambda x: x.mean(1), backend)


@pytest.mark.parametrize("parallel", ["TIDx", "BIDx", "Serial"])
def test_a_reduction_loop_with_one_term_still_gives_every_thread_the_result(parallel, backend):
    f = wb.Fusion()
    total = wb.sum(f.input("x", [2]))
    total.split(0, 2).split(0, 4).parallelize(1, parallel)
    f.output(total + f.input("y", [4])).parallelize(0, parallel)
    assert_computes(f, lambda x, y: x.sum() + y, backend)
