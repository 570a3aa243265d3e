"""The benchmark's schedules are right at sizes that their splits do and do not divide."""

import numpy as np
import pytest

from support.gpu_schedules import EPSILON, SCHEDULES


def softmax(a):
    weights = np.exp(a - a.max(axis=1, keepdims=True))
    return weights / weights.sum(axis=1, keepdims=True)


def layer_norm(a, weight, bias):
    return (a - a.mean(axis=1, keepdims=True)) / np.sqrt(
        a.var(axis=1, keepdims=True) + EPSILON
    ) * weight + bias


NUMPY = {
    "pointwise": lambda a, b, bias: np.maximum((a + bias) * b, 0) * 0.5 + a,
    "row_sum": lambda a: a.sum(axis=1),
    "column_sum": lambda a: a.sum(axis=0),
    "softmax": softmax,
    "layer_norm": layer_norm,
    "transpose": np.transpose,
    "blur": lambda a: np.lib.stride_tricks.sliding_window_view(a, (3, 3)).mean(axis=(2, 3)),
}


@pytest.mark.parametrize("shape", [(256, 2048), (131, 1300), (5, 12)], ids=str)
@pytest.mark.parametrize(("name", "schedule"), [(name, s) for name in SCHEDULES for s in SCHEDULES[name]])
def test_a_gpu_schedule_equals_numpy(name, schedule, shape):
    f, rng = schedule(), np.random.default_rng(0)
    inputs = [rng.standard_normal(shape[-len(x.shape) :], np.float32) for x in f.inputs]
    inputs[0][1, 2], inputs[0][3, -1] = np.nan, -np.inf
    with np.errstate(invalid="ignore"):
        expected = NUMPY[name](*(x.astype(np.float64) for x in inputs))
    atol = 1e-4 if "sum" in name else 1e-6
    np.testing.assert_allclose(f.run(*inputs, backend="cpu")[0], expected, rtol=1e-5, atol=atol)
