"""Views and mixed orders in memory: the values, the order of the result, and what a GPU would move."""

import numpy as np
import pytest

import workbench as wb

CHANNELS_LAST = (0, 2, 3, 1)


def dense(x):
    return x.set_allocation_order(range(len(x.shape)))


def fused(define, *arrays, target="cuda"):
    """With symbolic sizes, tuned for these arrays."""
    f = wb.Fusion()
    names = {n: f"N{k}" for k, n in enumerate(dict.fromkeys(n for x in arrays for n in x.shape))}
    f.output(define(*(f.input(f"x{k}", [names[n] for n in x.shape]) for k, x in enumerate(arrays))))
    return f, f.auto_schedule(target, inputs=arrays)


def random(*shape, order=None):
    order = order or range(len(shape))
    array = np.random.default_rng(sum(shape)).standard_normal([shape[k] for k in order], np.float32)
    return array.transpose(np.argsort(order))


def sectors(f, *arrays):
    report = f.check(*arrays)
    assert report.ok, report
    assert not report.counts.bank_conflicts.fillna(0).any()
    return report.counts.set_index("tensor").sectors_per_request.dropna()


def group_norm(x):
    groups = wb.reshape(x, [x.shape[0], 2, -1])
    variance, mean = wb.var_mean(groups, [2], correction=0, keep_dim=True)
    return wb.reshape((groups - mean) * wb.rsqrt(variance), x.shape)


def numpy_group_norm(x):
    groups = x.reshape(len(x), 2, -1)
    return ((groups - groups.mean(2, keepdims=True)) / groups.std(2, keepdims=True)).reshape(x.shape)


@pytest.mark.parametrize("target", ["cuda", "cpu"])
@pytest.mark.parametrize(
    ("define", "expected"),
    [
        (group_norm, numpy_group_norm),
        (lambda x: wb.cat([x, -x], 1), lambda x: np.concatenate([x, -x], 1)),
    ],
)
def test_channels_last_outlasts_ops_that_inference_has_no_rule_for(define, expected, target):
    x = random(3, 16, 5, 7, order=CHANNELS_LAST)
    f, _ = fused(define, x, target=target)
    [result] = f.run(x)
    np.testing.assert_allclose(result, expected(x), atol=1e-5)
    assert result.transpose(CHANNELS_LAST).flags.c_contiguous
    assert list(f.allocation_orders().follows) == ["x0"]


def test_what_is_made_of_a_reduction_is_made_in_its_kernel():
    def batch_norm(x):
        variance, mean = wb.var_mean(x, [0, 2, 3], correction=0)
        centre, scale = (wb.broadcast(t, [True, False, True, True]) for t in (mean, wb.rsqrt(variance)))
        return (x - centre) * scale

    x = random(4, 16, 12, 14, order=CHANNELS_LAST)
    f, report = fused(batch_norm, x, target="cpu")
    assert [kernel.scheduler for kernel in report.kernels] == ["outer reduction", "pointwise"]
    expected = (x - x.mean((0, 2, 3), keepdims=True)) / x.std((0, 2, 3), keepdims=True)
    np.testing.assert_allclose(f.run(x)[0], expected, atol=1e-4)


def window(x):
    k = wb.reduce_axis(3)
    return wb.compute([x.shape[0], x.shape[1] - 2], lambda i, j: wb.sum(x[i, j + k], k))


@pytest.mark.parametrize(
    ("define", "expected", "arrays", "most"),
    [
        (lambda x: wb.flatten(wb.transpose(x)), lambda x: x.T.ravel(), [random(64, 96)], 4),
        (lambda x: dense(wb.transpose(x)), np.transpose, [random(512, 3)], 4),
        (lambda x: dense(wb.transpose(x)), np.transpose, [random(3, 512)], 4),
        (lambda x: wb.sum(x, [0, 2]), lambda x: x.sum((0, 2)), [random(16, 64, 3)], 4),
        (
            lambda x: dense(wb.transpose(wb.sum(x, [2]))),
            lambda x: x.sum(2).T,
            [random(34, 66, 2)],
            9,
        ),
        (window, lambda x: x[:, :-2] + x[:, 1:-1] + x[:, 2:], [random(8, 258)], 5),
        (
            lambda x, y: wb.sum(x * y, [1]),
            lambda x, y: (x * y).sum(1),
            [random(34, 66), random(34, 66, order=(1, 0))],
            9,
        ),
    ],
)
def test_a_warp_touches_neighbouring_memory(define, expected, arrays, most):
    f, _ = fused(define, *arrays)
    assert sectors(f, *arrays).max() <= most
    np.testing.assert_allclose(f.run(*arrays)[0], expected(*arrays), atol=1e-4)


def scaled_columns(x):
    first = wb.max(x, [0])
    return wb.compute(x.shape, lambda i, j: x[i, j] * first[j])


@pytest.mark.parametrize(
    ("define", "expected"),
    [
        (lambda x: wb.slice(x, [1, 4], [None, None]), lambda x: x[1:, 4:]),
        (lambda x: wb.pad(x, [4, 8]), lambda x: np.pad(x, [(0, 0), (4, 8)])),
        (lambda x: wb.cat([-x, x], 1), lambda x: np.hstack([-x, x])),
        (scaled_columns, lambda x: x * x.max(0)),
    ],
)
def test_views_are_read_in_vectors_at_the_sizes_that_allow_it(define, expected):
    f, _ = fused(define, random(6, 128))
    for x in random(6, 128), random(5, 131), random(6, 256)[:, ::2], random(2, 4):
        np.testing.assert_array_equal(f.run(x)[0], expected(x))
    source = f.kernel(random(6, 128)).source.split("def launch")[0]
    assert "load_vector" in source
    assert "ldg(" not in source
    assert sectors(f, random(5, 131)).max() < 6


def test_a_read_in_vectors_that_leaves_its_array_is_still_reported():
    x = random(4, 64)
    f, _ = fused(lambda x: wb.compute(x.shape, lambda i, j: x[i, j + 4]), x)
    with pytest.raises(wb.Error, match=r"reads x0\w* out of bounds: at index 6[4-7] along axis 1"):
        f.run(x)


def test_a_linear_layer_reads_its_weights_from_different_banks():
    x, w = random(64, 32), random(128, 32)
    f, _ = fused(wb.linear, x, w)
    assert f.check(x, w).counts.bank_conflicts.max() < 0.25
    np.testing.assert_allclose(f.run(x, w)[0], x @ w.T, atol=1e-4)


@pytest.mark.parametrize("target", ["cuda", "cpu"])
def test_a_pad_that_leaves_a_broadcast_keeps_its_scheduler(target):
    f = wb.Fusion()
    f.output(
        wb.pad(f.input("x", (2, 3, 2, 5, 6)), [0, -1, 0, -4, 1, 1, -2, 0]) * f.input("y", (2, 4, 4, 3, 5))
    )
    assert [kernel.scheduler for kernel in f.auto_schedule(target).kernels] == ["pointwise"]
    x, y = f.example_inputs()
    padded = np.pad(x[:, 2:, :, :1, :5], [(0, 0), (0, 0), (1, 1), (0, 0), (0, 0)])
    np.testing.assert_array_equal(f.run(x, y)[0], padded * y)


def test_a_cpu_fills_its_lanes_with_pixels_where_channels_are_few():
    f, report = fused(
        lambda x: wb.var_mean(x * 2, [0, 2, 3])[0], random(2, 3, 30, 41, order=CHANNELS_LAST), target="cpu"
    )
    assert "terms_side_by_side" in report.knobs[0]
    for x in random(2, 3, 30, 41, order=CHANNELS_LAST), random(1, 9, 2, 3):
        np.testing.assert_allclose(f.run(x)[0], (x * 2).var((0, 2, 3), ddof=1), rtol=1e-4)


def test_reductions_that_blocks_share_are_finished_by_one_further_kernel():
    x = random(1024, 64)
    f, report = fused(lambda x: wb.sum(x, [0]) + wb.max(x, [0]), x)
    assert report.knobs[0]["blocks_per_result"] > 1
    assert len(f.kernel(x).program.kernels) == 2
    assert f.check(x).ok
    np.testing.assert_allclose(f.run(x)[0], x.sum(0) + x.max(0), atol=1e-4)


def test_an_example_that_contradicts_a_declared_order_is_mentioned():
    f = wb.Fusion()
    f.output(f.input("x", (4, 6), order=(1, 0)) + f.input("scale", ()))
    scale = np.float32(2)
    assert not f.auto_schedule("cpu", inputs=[random(8, 6, order=(1, 0))[::2], scale]).notes
    note = f.auto_schedule("cpu", inputs=[random(4, 6), scale]).notes[0]
    assert "f['x'].set_allocation_order([0, 1])" in note


def test_a_scalar_operand_is_no_transpose():
    f = wb.Fusion()
    f.output(wb.flatten(f.input("x", (1, 1))) + f.input("scale", ()))
    assert [kernel.scheduler for kernel in f.auto_schedule("cuda").kernels] == ["pointwise"]
