"""What the tool chain makes of the benchmark's automatic schedules. None of it needs a GPU."""

import re
from functools import cache

import numpy as np
import pytest

import workbench as wb
from support.gpu_table import NAMES, accesses, inputs_of, scheduled
from support.kernels import assert_computes

STREAMING = ["pointwise", "row_sum", "softmax", "layer_norm", "transpose"]


@cache
def kernel_of(name):
    inputs = inputs_of(name, 8192, filled=False)
    return scheduled(name, inputs).kernel(*inputs)


@pytest.mark.numba_cuda
@pytest.mark.parametrize("name", NAMES)
def test_it_stays_in_registers_and_its_indices_narrow(name):
    kernel = kernel_of(name)
    assert kernel.resources[["spilled_bytes", "stack_bytes"]].max().tolist() == [0, 0]
    assert kernel.resources.registers.max() <= (128 if name == "matmul" else 64)
    assert not re.findall(r"\b(?:div|rem|mul\.hi)\.[su]64|\.f64", kernel.ptx)
    assert name == "gather" or "selp.b64" not in kernel.ptx
    # The matmul reads global memory only through cp.async.
    assert set(re.findall(r"\bld\.global(\.nc)?", kernel.ptx)) == (set() if name == "matmul" else {".nc"})


@pytest.mark.numba_cuda
@pytest.mark.parametrize("name", STREAMING)
def test_streams_move_128_bits_at_a_time(name):
    ptx = kernel_of(name).ptx
    assert set(accesses(ptx, "ld")) == {128}
    assert set(accesses(ptx, "st")) == {32 if name == "row_sum" else 128}


@pytest.mark.numba_cuda
def test_a_gather_loads_two_indices_for_each_vector():
    loads = accesses(kernel_of("gather").ptx, "ld")
    assert (set(loads), loads.count(64)) == ({64, 128}, 2 * loads.count(128))


@pytest.mark.numba_cuda
@pytest.mark.parametrize(("name", "reductions"), [("row_sum", 1), ("softmax", 2), ("layer_norm", 2)])
def test_a_row_is_reduced_by_shuffles_and_one_barrier(name, reductions):
    ptx = kernel_of(name).ptx
    assert ptx.count("shfl.sync.bfly") >= 5 * reductions
    assert len(re.findall(r"\bbar(?:rier)?\.sync", ptx)) == reductions


def test_an_unroll_loop_that_the_compiler_would_keep_is_written_out(backend):
    f = wb.Fusion()
    staged = wb.neg(f.input("x", [3, 12, 16]))
    out = f.output(staged - wb.max(staged, [1, 2], keep_dim=True))
    for tensor in f.tensors[1:]:
        tensor.parallelize(0, "TIDx")
    out.parallelize(1, "Unroll")
    assert re.search(r"= 11  # Unroll", f.kernel().source)
    assert_computes(f, lambda x: -x - (-x).max((1, 2), keepdims=True), backend)


@pytest.mark.parametrize("threads", [(3, 5), (4, 19), (64, 2)])
@pytest.mark.parametrize("over", ["TIDx", "TIDy"])
def test_reductions_in_a_row_do_not_disturb_each_other(threads, over, backend):
    f = wb.Fusion()
    x = f.input("x", threads, "int32")
    axis = int(over == "TIDy")
    for result in (wb.max(x, axis), wb.min(x, axis)):
        f.output(result).parallelize(0, "TIDx").parallelize(1, "TIDy")
    values = np.random.default_rng(0).integers(-999, 999, threads, np.int32)
    assert_computes(f, lambda x: (x.max(axis), x.min(axis)), backend, [values])


TURNS = {
    "a read": (lambda a, b: wb.transpose(b) + a, lambda a, b: b.T + a),
    "a write": (lambda a, b: wb.neg(a).set_allocation_order([1, 0]), lambda a, b: -a),
}


@pytest.mark.parametrize("name", TURNS)
def test_a_transpose_in_registers_is_right_at_sizes_that_its_vectors_do_not_divide(name):
    f, (build, expected) = wb.Fusion(), TURNS[name]
    f.output(build(f.input("a", ("M", "N")), f.input("b", ("N", "M"))))
    report = f.auto_schedule("cuda", inputs=[np.zeros(shape, np.float32) for shape in [(64, 96), (96, 64)]])
    assert report.knobs[0]["vector"] == 4
    for m, n in [(68, 36), (67, 36), (68, 35), (5, 3)]:
        a = np.arange(m * n, dtype=np.float32)
        inputs = [a.reshape(m, n), a.reshape(n, m) * 3]
        assert "shared" not in f.kernel(*inputs).source
        assert f.check(*inputs, backend="cpu").ok
        np.testing.assert_array_equal(f.run(*inputs)[0], expected(*inputs))


def test_no_shuffle_stands_in_a_branch_that_an_infinity_would_split_a_warp_on(backend):
    f = wb.Fusion()
    f.output(wb.welford(f.input("x", (2, 16)), [1])[0])
    f.auto_schedule("cuda", knobs={"vector": 1})
    lines = [line for line in f.kernel().source.split("def launch")[0].splitlines() if "shuffle_xor" in line]
    assert lines
    assert not any(" if " in line for line in lines)
    x = np.arange(32, dtype=np.float32).reshape(2, 16)
    x[0, 3] = np.inf
    np.testing.assert_array_equal(f.run(x, backend=backend)[0], x.mean(1))
