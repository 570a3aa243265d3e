"""Channels-last images with few channels, whose vectors span several pixels, have NumPy's values."""

import numpy as np
import pytest

import workbench as wb


def softmax(x, axis):
    weights = np.exp(x - x.max(axis, keepdims=True))
    return weights / weights.sum(axis, keepdims=True)


CASES = {
    "pad": (lambda x: wb.pad(x, [2, 1, 1, 0]), lambda x: np.pad(x, [(0, 0), (0, 0), (1, 0), (2, 1)])),
    "cat of columns": (lambda x: wb.cat([x, -x, x], 3), lambda x: np.concatenate([x, -x, x], 3)),
    "cat of channels": (lambda x: wb.cat([x, -x], 1), lambda x: np.concatenate([x, -x], 1)),
    "softmax of channels": (lambda x: wb.softmax(x, 1), lambda x: softmax(x, 1)),
    "softmax of columns": (lambda x: wb.softmax(x, 3), lambda x: softmax(x, 3)),
}


@pytest.mark.parametrize(
    ("name", "channels"), [*((name, 3) for name in CASES), *(("softmax of channels", n) for n in (2, 5, 7))]
)
def test_a_kernel_equals_numpy(name, channels):
    (ours, numpy), f = CASES[name], wb.Fusion()
    x = np.random.default_rng(0).standard_normal((2, 3, 45, channels), np.float32).transpose(0, 3, 1, 2)
    f.output(ours(f.input("x", x.shape, order=[0, 2, 3, 1])))
    assert "plain" not in [kernel.scheduler for kernel in f.auto_schedule("cpu").kernels]
    np.testing.assert_allclose(f.run(x, backend="cpu")[0], numpy(x.astype("f8")), rtol=1e-5)
