"""Logs of scripts that were drawn at random, each held against NumPy with and without its transforms."""

import gzip
import re

import ml_dtypes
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


def expanded_sum(x):
    return [np.full(4, (x.T * x).sum())]


def recomputed_permutation(x, rows, weight, bias):
    y = x.transpose(3, 0, 1, 2) * rows[None, :, None]
    return [y / np.sqrt((y * y).mean((2, 3), keepdims=True) + 0.01) * weight + bias]


SHAPES = {
    expanded_sum: [(8, 8)],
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


def test_a_permutation_that_a_kernel_computes_twice_has_the_order_of_the_definition():
    random, shapes = np.random.default_rng(0), [(8, 8, 1, 1), (8, 1), (1, 1, 8, 1), (1, 1, 1, 1)]
    inputs = [random.standard_normal(shape).astype(ml_dtypes.bfloat16) for shape in shapes]
    [got] = wb.paste(without_transforms(log("recomputed_permutation"))).run(*inputs, backend="reference")
    [wanted] = recomputed_permutation(*(x.astype(np.float32) for x in inputs))
    np.testing.assert_allclose(got.astype(np.float32), wanted, rtol=2e-2, atol=2e-2, strict=True)


def test_kernels_whose_caches_share_numbers_are_of_one_fusion_with_no_list_of_segments():
    listing = re.compile(
        r"^Segmented_Fusion Dump: -- Re.*?^\} //Segmented_Fusion\n", re.MULTILINE | re.DOTALL
    )
    f = wb.paste(listing.sub("", log("padded_norm")))
    assert (f.stopped, len(f.programs)) == (None, 1)
    x, weight = np.asfortranarray([[1, 2], [3, 4]], np.float32), np.arange(5, dtype=np.float32)
    padded = np.pad(x.T * x, [(0, 0), (0, 3)], constant_values=-2)
    scaled = padded / np.sqrt((padded**2).mean(1, keepdims=True) + 0.01) * weight
    np.testing.assert_allclose(f.run(x, weight, backend="reference"), [padded, np.sin(scaled)], atol=1e-5)


def test_the_example_sizes_of_a_persistent_kernel_fit_in_a_block():
    assert not wb.paste(log("two_variances")).check().problems


def test_example_sizes_agree_with_the_numbers_that_a_pass_put_in_their_place():
    f = wb.paste(log("reshaped_bias"))
    assert [array.shape for array in f.example_inputs()] == [(33, 33), (3,)]


def test_inferred_loops_merge_an_output_s_axes_in_memory_order():
    f = wb.paste(without_transforms(log("transposed_output")))
    x = np.random.default_rng(0).standard_normal((33, 2048)).astype(np.float16)
    assert "iV" in f.ir()
    assert not f.check(x).problems
    np.testing.assert_array_equal(f.run(x)[0], x.T)
