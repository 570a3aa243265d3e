"""The benchmark's kernels are right under automatic schedules, at sizes that no tile divides."""

import random

import numpy as np
import pytest

from support.peer_fusions import EPSILON, peer_fusion


def softmax(a):
    weights = np.exp(a - a.max(axis=1, keepdims=True))
    return weights / weights.sum(axis=1, keepdims=True)


def layer_norm(a, weight, bias):
    spread = np.sqrt(a.var(axis=1, keepdims=True) + EPSILON)
    return (a - a.mean(axis=1, keepdims=True)) / spread * weight + bias


MATRIX, ROW = (131, 1100), (1100,)
CASES = {
    "pointwise": ([MATRIX, MATRIX, ROW], lambda a, b, bias: np.maximum((a + bias) * b, 0) * 0.5 + a),
    "row_sum": ([MATRIX], lambda a: a.sum(axis=1)),
    "column_sum": ([MATRIX], lambda a: a.sum(axis=0)),
    "softmax": ([MATRIX], softmax),
    "layer_norm": ([MATRIX, ROW, ROW], layer_norm),
    "transpose": ([MATRIX], np.transpose),
    "blur": ([MATRIX], lambda a: np.lib.stride_tricks.sliding_window_view(a, (3, 3)).mean(axis=(2, 3))),
    "gather": ([(9, 9, 45), (301,), (301,)], lambda table, i, j: table[i, j]),
    "matmul": ([(77, 39), (39, 205)], np.matmul),
    "blocked_gemm": ([(5, 2, 16, 16), (2, 3, 16, 16)], lambda a, b: np.einsum("ykil,kxlj->yxij", a, b)),
}


@pytest.mark.parametrize("name", CASES)
def test_a_kernel_equals_numpy_with_the_default_knobs_and_with_others(name):
    f, rng, (shapes, numpy) = peer_fusion(name), np.random.default_rng(0), CASES[name]
    inputs = [
        rng.integers(-9, 9, shape) if x.dtype == "int64" else rng.standard_normal(shape, np.float32)
        for x, shape in zip(f.inputs, shapes, strict=True)
    ]
    expected = numpy(*(x.astype("f8") if x.dtype == "f4" else x for x in inputs))
    kernels, pick = f.auto_schedule("cpu", inputs=inputs).kernels, random.Random(0).choice
    others = [{knob: pick(legal.choices) for knob, legal in kernel.choices.items()} for kernel in kernels]
    for knobs in (None, others):
        report = f.auto_schedule("cpu", inputs=inputs, knobs=knobs)
        assert "plain" not in [kernel.scheduler for kernel in report.kernels]
        np.testing.assert_allclose(f.run(*inputs, backend="cpu")[0], expected, rtol=1e-5, atol=1e-4)
