"""What shares one kernel with a normalisation, and that such schedules can be exported to nvFuser."""

import numpy as np
import pytest

import workbench as wb
from support.random_norms import rotated


def rms(x):
    return x * wb.rsqrt(wb.mean(x * x, [-1], keep_dim=True) + 1)


def numpy_rms(x):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1)


def numpy_rotated(x):
    half = x.shape[-1] // 2
    return np.concatenate([-x[..., half:], x[..., :half]], -1)


def centred(x, axes):
    return x - wb.mean(x, axes, keep_dim=True)


def squeezed_and_broadcast(x, w):
    row = wb.sin(wb.broadcast(w, [True, False]))
    return [x + row + wb.broadcast(wb.cos(wb.squeeze(row, [0])), [True, False])]


# The shapes of its inputs, its outputs, and NumPy's.
CASES = {
    "backward pass": (
        [(40, 64), (40, 64)],
        lambda x, g: [g - x * wb.mean(g * x, [1], keep_dim=True), wb.sum(g * x, [0]), wb.sum(g, [0])],
        lambda x, g: [g - x * (g * x).mean(1, keepdims=True), (g * x).sum(0), g.sum(0)],
    ),
    "squeeze and broadcast": (
        [(6, 64), (64,)],
        squeezed_and_broadcast,
        lambda x, w: [x + np.sin(w) + np.cos(np.sin(w))],
    ),
    "norm and rope": (
        [(12, 64), (64,)],
        lambda x, w: [(y := rms(x)) + rotated(y) * w],
        lambda x, w: [(y := numpy_rms(x)) + numpy_rotated(y) * w],
    ),
    "padded wave": (
        [(6, 64)],
        lambda x: [wb.pad(wb.cos(x), [4, -8], 2.0)],
        lambda x: [np.pad(np.cos(x), [(0, 0), (4, 0)], constant_values=2)[:, :-8]],
    ),
    "group norm": (
        [(3, 8, 20), (8, 1)],
        lambda x, w: [wb.reshape(rms(wb.reshape(x, (3, 2, 80))), (3, 8, 20)) * w + x],
        lambda x, w: [numpy_rms(x.reshape(3, 2, 80)).reshape(3, 8, 20) * w + x],
    ),
    "channels-last group norm": (
        [(2, 12, 32), (32,)],
        lambda x, w: [wb.flatten(centred(wb.reshape(x, (2, 12, 4, 8)), [1, 3]), 2) * w],
        lambda x, w: [((y := x.reshape(2, 12, 4, 8)) - y.mean((1, 3), keepdims=True)).reshape(x.shape) * w],
    ),
    "long columns": (
        [(2100, 8)],
        lambda x: [(y := centred(x, [0])) * wb.rsqrt(wb.mean(y * y, [0], keep_dim=True))],
        lambda x: [(x - x.mean(0)) / x.std(0)],
    ),
}


def scheduled(name, shapes=None):
    f = wb.Fusion()
    inputs = [f.input(f"x{k}", shape) for k, shape in enumerate(shapes or CASES[name][0])]
    for output in CASES[name][1](*inputs):
        f.output(output)
    return f, f.auto_schedule("cuda")


def assert_right(name, outputs, inputs):
    expected = CASES[name][2](*(x.astype(np.float64) for x in inputs))
    for got, wanted in zip(outputs, expected, strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", CASES)
def test_it_is_one_kernel_with_the_right_values(name):
    f, report = scheduled(name)
    assert [kernel.scheduler for kernel in report.kernels] in (["normalisation"], ["pointwise"])
    verdict = f.check(*(inputs := f.example_inputs()))
    assert verdict.ok, verdict
    assert_right(name, verdict.outputs, inputs)


@pytest.mark.parametrize("name", [name for name in CASES if "group" not in name])
def test_its_export_has_the_same_launch_and_values(name):
    f, _ = scheduled(name)
    back, inputs = wb.paste(f.export("nvfuser_direct")), f.example_inputs()
    assert back.kernel().program.kernels[0].launch == f.kernel().program.kernels[0].launch
    assert_right(name, back.run(*inputs, backend="reference"), inputs)


def test_a_rotation_after_a_norm_moves_each_element_once_at_any_size():
    f, _ = scheduled("norm and rope", [("M", "N"), ("N",)])
    for rows, columns in [(5, 256), (2, 37)]:
        inputs = [np.random.default_rng(0).standard_normal(s, np.float32) for s in [(rows, columns), columns]]
        verdict = f.check(*inputs)
        assert verdict.ok, verdict
        assert_right("norm and rope", verdict.outputs, inputs)
        assert verdict.counts.set_index("tensor").bytes_loaded["x0"] == inputs[0].nbytes
        assert verdict.counts.bytes_stored.sum() == inputs[0].nbytes


def test_a_cpu_rotates_each_row_in_the_task_that_normalised_it():
    f, _ = scheduled("norm and rope")
    assert len(f.auto_schedule("cpu").kernels) == 1
    inputs = f.example_inputs()
    assert_right("norm and rope", f.run(*inputs, backend="cpu"), inputs)


def test_a_backward_pass_reads_its_rows_once_and_syncs_the_grid_once():
    f, _ = scheduled("backward pass")
    loaded = f.check().counts.set_index("tensor").bytes_loaded
    assert loaded["x0"] == loaded["x1"] == 40 * 64 * 4
    assert len(f.kernel().program.kernels) == 2


def test_sizes_that_a_moved_view_no_longer_compares_must_still_agree():
    f = wb.Fusion()
    f.output(wb.slice(f.input("a", ["M"]) + f.input("b", ["N"]), [0], [4]))
    f.auto_schedule("cuda")
    with pytest.raises(wb.Error, match=r"[89]"):
        f.run(np.ones(8, np.float32), np.ones(9, np.float32))


def test_a_count_of_batches_takes_no_kernel_of_its_own():
    f = wb.Fusion()
    f.output(centred(f.input("x", (16, 8)), [0]))
    f.output(f.input("count", (), "int64") * 2 + 1)
    assert len(f.auto_schedule("cuda").kernels) == 1
    assert f.check(np.ones((16, 8), np.float32), np.array(3)).outputs[1] == 7


def test_a_matmul_loads_its_slabs_ahead():
    f = wb.Fusion()
    f.output(wb.matmul(f.input("a", (20, 70)), f.input("b", (70, 40))))
    assert f.auto_schedule("cuda").knobs[0]["stages"] == 3
    assert "wait until 1 group is pending" in f.kernel().passes["bind"]
    verdict = f.check(*(inputs := f.example_inputs()))
    assert verdict.ok, verdict
    np.testing.assert_allclose(verdict.outputs[0], inputs[0] @ inputs[1], atol=1e-4)
