"""Logs of scripts that were drawn at random, each held against NumPy with and without its transforms."""

import gzip
import re

import numpy as np
import pytest

import workbench as wb
from support.paths import DATA


def expanded_cat(x):
    return [np.cos(np.tile(np.concatenate([x, np.tanh(x)]), (4, 1)))]


def padded_reshape(x):
    y = np.maximum(1 / (1 + np.exp(-x.reshape(2, 32, 4))) - 2, 0) + 0.5
    return [np.pad(y, [(0, 0), (0, 4), (4, 2)])]


def rotated_cat(x, rows, cos, sin):
    y = np.concatenate([x, abs(x), rows])
    return [x.T, x, y * cos + np.concatenate([-y[:, 16:], y[:, :16]], 1) * sin]


def transposed_gradient(a, b, gradient, weight):
    x, scaled = a + b, gradient * weight
    y = (scaled - scaled.mean(1, keepdims=True) - x * (scaled * x).mean(1, keepdims=True)).T
    return [x, (gradient * x).sum(0), np.tanh(-y[:, :8] * y[:, 8:])]


SHAPES = {
    expanded_cat: [(768,)],
    padded_reshape: [(2, 128)],
    rotated_cat: [(32, 33), (3, 33), (67, 33), (67, 33)],
    transposed_gradient: [(16, 4), (16, 4), (16, 4), (4,)],
}


def log(name):
    return gzip.decompress((DATA / "logs" / "drawn" / f"{name}.log.gz").read_bytes()).decode()


def without_transforms(text):
    """As `fusion_ir_math` prints the kernels."""
    return re.sub(r"^TransformPrinter.*?^\}", "}", text, flags=re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("form", [str, without_transforms])
@pytest.mark.parametrize("meaning", SHAPES)
def test_a_log_is_sound_and_gives_numpy_s_values(meaning, form):
    random = np.random.default_rng(0)
    inputs = [random.standard_normal(shape).astype(np.float32) for shape in SHAPES[meaning]]
    f = wb.paste(form(log(meaning.__name__)))
    assert f.stopped is None
    assert not f.check(*inputs).problems
    for got, wanted in zip(f.run(*inputs), meaning(*inputs), strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-4)
