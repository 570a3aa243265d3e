"""Which scheduler takes which fusion, and that its kernels are right and move memory well."""

import numpy as np
import pytest

import workbench as wb
from support.peer_fusions import peer_fusion
from workbench.autoschedule import cuda, planner
from workbench.diagnostics import Diagnostic
from workbench.ir.domain import ParallelType

TARGETS = ["cuda", "cpu"]


def rows(x):
    return wb.broadcast(x, [True, False])


def dense(x):
    return x.set_allocation_order(range(len(x.shape)))


def softmax(a, axis):
    weights = np.exp(a - a.max(axis, keepdims=True))
    return weights / weights.sum(axis, keepdims=True)


def layer_norm(f, a):
    variance, mean = wb.var_mean(a, [1], correction=0, keep_dim=True)
    return (a - mean) * wb.rsqrt(variance + 1e-5) * rows(f.input("w", ["N"]))


def smoothed(x, axis):
    def formula(*at):
        return sum(x.load([i + k * (n == axis) for n, i in enumerate(at)], "clamp") for k in range(-2, 3))

    return wb.compute(x.shape, formula)


def numpy_smoothed(x, axis):
    at = np.arange(x.shape[axis])
    return sum(x.take(at + k, axis, mode="clip") for k in range(-2, 3))


# The schedulers of its kernels, its definition over `a`, and NumPy's.
CASES = {
    "bias": (
        ["pointwise"],
        lambda f, a: wb.relu(a + rows(f.input("b", ["N"]))),
        lambda a, b: (a + b).clip(0),
    ),
    "flatten": (["pointwise"], lambda f, a: wb.flatten(a) * 2, lambda a: a.ravel() * 2),
    "row sum": (["inner reduction"], lambda f, a: wb.sum(a * a, [1]), lambda a: (a * a).sum(1)),
    "total": (["inner reduction"], lambda f, a: wb.sum(a), np.sum),
    "column sum": (["outer reduction"], lambda f, a: wb.sum(a, [0]) + 1, lambda a: a.sum(0) + 1),
    "softmax": (["normalisation"], lambda f, a: wb.softmax(a), lambda a: softmax(a, 1)),
    "layer norm": (
        ["normalisation"],
        layer_norm,
        lambda a, w: (a - a.mean(1, keepdims=True)) / np.sqrt(a.var(1, keepdims=True) + 1e-5) * w,
    ),
    "column softmax": (["normalisation"], lambda f, a: wb.softmax(a, 0), lambda a: softmax(a, 0)),
    "transpose": (["transpose"], lambda f, a: dense(wb.transpose(a)), np.transpose),
    "two orders": (
        ["transpose"],
        lambda f, a: a + f.input("b", ["M", "N"], "float16", order=[1, 0]),
        lambda a, b: a + b,
    ),
    "rows picked": (
        ["gather"],
        lambda f, a: wb.index_select(a, 0, f.input("i", ["M"], "int64")),
        lambda a, i: a[i],
    ),
    "blur": (
        ["stencil"],
        lambda f, a: smoothed(smoothed(wb.sin(wb.exp(a)), 1), 0),
        lambda a: numpy_smoothed(numpy_smoothed(np.sin(np.exp(a)), 1), 0),
    ),
    "dense layer": (
        ["matmul"],
        lambda f, a: wb.relu(wb.matmul(a, f.input("w", ["N", 40])) + rows(f.input("b", [40]))),
        lambda a, w, b: (a @ w + b).clip(0),
    ),
}


def scheduled(name, target, **options):
    f = wb.Fusion()
    f.output(CASES[name][1](f, f.input("a", ["M", "N"])))
    return f, f.auto_schedule(target, **options)


def inputs_at(f, **sizes):
    sized = f.copy()
    sized.set_sizes(sizes)
    return sized.example_inputs()


def assert_right(f, name, inputs):
    exact = [x.astype(np.float64) if x.dtype.kind == "f" else x for x in inputs]
    np.testing.assert_allclose(f.run(*inputs)[0], CASES[name][2](*exact), rtol=2e-4, atol=2e-4)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", CASES)
def test_each_kind_of_fusion_gets_its_scheduler_and_the_right_values(name, target):
    f, report = scheduled(name, target)
    is_cut_up = (name, target) == ("column softmax", "cpu")
    expected = ["outer reduction", "outer reduction", "pointwise"] if is_cut_up else CASES[name][0]
    assert [kernel.scheduler for kernel in report.kernels] == expected
    assert all(len(kernel.declined) == 7 and all(kernel.declined.values()) for kernel in report.kernels)
    assert_right(f, name, inputs_at(f, M=70, N=133))


@pytest.mark.parametrize("name", [name for name in CASES if name not in ("blur", "dense layer")])
def test_a_gpu_moves_only_bytes_that_it_needs_and_has_no_bank_conflicts(name):
    f, _ = scheduled(name, "cuda")
    inputs = inputs_at(f, M=64, N=512)
    report = f.check(*inputs)
    assert report.ok, report
    counts, source = report.counts.set_index("tensor"), f.kernel(*inputs).source
    # A warp that loads 32 neighbours of 4 bytes touches 4 sectors, and 16 if each loads a vector of 4.
    most = 16 if "load_vec" in source else 4
    assert counts.sectors_per_request.max() <= most
    assert not counts.bank_conflicts.fillna(0).any()
    assert counts.bytes_loaded["a"] == inputs[0].nbytes * len(CASES[name][0])


@pytest.mark.parametrize(("columns", "sectors"), [(512, 16), (513, 4)])
def test_one_schedule_takes_vectors_where_the_sizes_allow_and_stays_coalesced_elsewhere(columns, sectors):
    f, _ = scheduled("bias", "cuda")
    inputs = inputs_at(f, M=32, N=columns)
    assert f.check(*inputs).counts.set_index("tensor").sectors_per_request["a"] == sectors
    assert_right(f, "bias", [np.repeat(x, 2, axis=-1)[..., ::2] for x in inputs])


@pytest.mark.parametrize("name", ["column sum", "softmax", "transpose"])
@pytest.mark.parametrize("shape", [(3_000_001, 1), (1, 3_000_000), (0, 5)])
def test_sizes_far_from_the_hints_can_still_be_launched(name, shape):
    f, _ = scheduled(name, "cuda")
    inputs = [np.empty(shape[-len(x.shape) :], np.float32) for x in f.inputs]
    launches = [kernel.launch for kernel in f.kernel(*inputs).program.kernels]
    assert all(launch.threads <= 1024 and max(launch.grid[1:]) < 1 << 16 for launch in launches)
    assert launches or 0 in shape


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("is_declared", [True, False])
def test_channels_last_comes_out_channels_last_by_the_same_kernel(target, is_declared):
    def kernel_for(shape, order, bias_shape):
        f = wb.Fusion()
        f.output(
            wb.relu(f.input("x", shape, order=order if is_declared else None) + f.input("b", bias_shape))
        )
        x = np.ones([shape[axis] for axis in order], np.float32).transpose(np.argsort(order))
        inputs = [x, np.ones(bias_shape, np.float32)]
        f.auto_schedule(target, inputs=inputs)
        assert f.run(*inputs)[0].strides == x.strides
        return f.check(*inputs).counts.drop(columns="tensor"), f.kernel(*inputs).program.kernels[0].launch

    counts, launch = kernel_for((2, 16, 6, 10), [0, 2, 3, 1], (1, 16, 1, 1))
    plain_counts, plain_launch = kernel_for((2, 6, 10, 16), [0, 1, 2, 3], (1, 1, 1, 16))
    assert counts.equals(plain_counts)
    assert launch == plain_launch


@pytest.mark.parametrize("target", TARGETS)
def test_outputs_that_share_only_an_input_share_a_kernel(target):
    f = wb.Fusion()
    a = f.input("a", ["M", "N"])
    f.output(wb.sum(a, [1]))
    f.output(wb.max(a * a, [1]))
    assert len(f.auto_schedule(target).kernels) == 1
    assert len(f.kernel().program.kernels) == 1


def test_the_report_says_why_a_kernel_ends():
    f = wb.Fusion()
    f.output(wb.max(wb.sum(f.input("x", (64, 64)), [1], name="rows"), [0]))
    report = f.auto_schedule("cuda")
    assert [list(kernel.cuts) for kernel in report.kernels] == [["rows"], []]
    assert "ends here: rows is a reduction, and its consumer's kernel reduces different" in repr(report)


def test_a_copy_for_a_later_kernel_has_the_reason_of_its_original():
    f = wb.Fusion()
    rows = wb.sum(f.input("x", (64, 64)), [1], name="rows")
    f.output(wb.exp(rows))
    f.output(wb.take_along_axis(rows, f.input("labels", (8,), "int64"), 0, name="picked"))
    [reason] = f.auto_schedule("cuda").kernels[0].cuts.values()
    assert reason.startswith("is a copy of rows, which is read by picked at indices")


def test_a_normalisation_that_is_declined_says_why():
    _, report = scheduled("column softmax", "cpu")
    assert "outer reduction of 2,048 elements is too long" in report.kernels[0].declined["normalisation"]
    assert "normalisation declined: an outer reduction of 2,048" in repr(report)
    _, short = scheduled("column softmax", "cpu", inputs=[np.zeros((20, 500), np.float32)])
    assert [kernel.scheduler for kernel in short.kernels] == ["normalisation"]


@pytest.mark.parametrize(("name", "target"), [("bias", "cuda"), ("row sum", "cpu")])
def test_each_neighbour_differs_in_one_knob_and_is_right(name, target):
    f, report = scheduled(name, target)
    inputs, neighbours = inputs_at(f, M=9, N=260), report.neighbours()
    assert neighbours
    for knobs in neighbours:
        assert len(knobs[0].items() - report.knobs[0].items()) == 1
        assert f.auto_schedule(target, knobs=knobs).knobs == knobs
        assert_right(f, name, inputs)


def test_a_schedule_that_lowering_refuses_gives_way_to_a_plainer_one(monkeypatch):
    def too_many_threads(nest):
        for loops in nest.references():
            loops.split(nest.kernel.order[0], 2000, "threads", "Too many.")
            loops.bind("threads", ParallelType.TIDX, "Far too many.")

    monkeypatch.setitem(cuda.RECIPES, "inner reduction", too_many_threads)
    f, report = scheduled("row sum", "cuda")
    assert [kernel.scheduler for kernel in report.kernels] == ["plain"]
    assert "cannot be launched" in report.kernels[0].declined["inner reduction"]
    assert_right(f, "row sum", inputs_at(f, M=300, N=5))


def test_the_last_resort_is_a_parallel_kernel_for_each_op(monkeypatch):
    def refuse_all_fusing(state, sizes):
        fused = [t.id for t in state.live if t.op and t.consumers and not t.is_cut]
        return [Diagnostic("missing-sync", "No.", tuple(fused))] if fused else []

    monkeypatch.setattr(planner, "_verify", refuse_all_fusing)
    f, report = scheduled("softmax", "cuda")
    inputs = inputs_at(f, M=300, N=5)
    assert len(report.kernels) == len(f.tensors) - 1
    assert all(kernel.launch.blocks > 1 for kernel in f.kernel(*inputs).program.kernels)
    assert_right(f, "softmax", inputs)


@pytest.mark.parametrize("target", TARGETS)
def test_a_product_of_blocked_matrices_is_written_in_blocks_by_the_matmul(target):
    f = peer_fusion("blocked_gemm")
    assert f.auto_schedule(target).kernels[-1].scheduler == "matmul"
    rng = np.random.default_rng(0)
    a, b = (rng.standard_normal((*blocks, 16, 16), np.float32) for blocks in [(2, 3), (3, 5)])
    np.testing.assert_allclose(f.run(a, b)[0], np.einsum("ikab,kjbc->ijac", a, b), atol=1e-4)


@pytest.mark.parametrize("target", TARGETS)
def test_a_lookup_at_unbounded_indices_is_a_gather(target):
    f = wb.Fusion()
    table, picks = f.input("table", ["T"]), f.input("picks", ["P"], "int64")
    size = picks.shape[0] * 6
    picked = wb.compute([size], lambda i: picks[i // 6])
    wrapped = wb.compute([size], lambda i: wb.where(picked[i] < 0, picked[i] + 4, picked[i]))
    f.output(wb.compute([size], lambda i: table.load([wrapped[i] * 6 + i % 6], "fill", value=0)))
    assert [kernel.scheduler for kernel in f.auto_schedule(target).kernels] == ["gather"]
    values = np.arange(24, dtype=np.float32)
    expected = [*values[12:18], *values[18:], *[0] * 6]
    np.testing.assert_array_equal(f.run(values, np.array([2, -1, 9]))[0], expected)


def test_a_cpu_computes_a_dear_broadcast_operand_once():
    f = wb.Fusion()
    f.output(f.input("a", ["M", "N"]) * rows(wb.sin(f.input("angles", ["N"]), name="sines")))
    f.auto_schedule("cpu")
    assert f.check(*inputs_at(f, M=50, N=20)).counts.set_index("tensor").recomputation["sines"] == 1


@pytest.mark.parametrize("target", TARGETS)
def test_a_flattened_product_keeps_its_tiles(target):
    f = wb.Fusion()
    f.output(wb.flatten(wb.matmul(f.input("a", ["M", 9]), f.input("b", [9, "N"]))))
    assert [kernel.scheduler for kernel in f.auto_schedule(target).kernels] == ["matmul", "pointwise"]
    a, b = inputs_at(f, M=70, N=33)
    np.testing.assert_allclose(f.run(a, b)[0], (a @ b).ravel(), atol=1e-5)
