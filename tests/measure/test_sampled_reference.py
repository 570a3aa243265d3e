import random

import numpy as np
import pytest

import workbench as wb
from support.random_fusions import Draw
from workbench.backends.reference import evaluate, sampling


@pytest.fixture
def tiny_samples(monkeypatch):
    monkeypatch.setattr(sampling, "_FEWEST", 2)
    monkeypatch.setattr(evaluate, "SLAB", 16)


def is_sampled_and_agrees(f):
    call = f._call(())
    whole, sample = sampling.expected_outputs(call), sampling.expected_outputs(call, budget=1)
    assert whole.share == 1
    for full, part, picks in zip(whole.estimates, sample.estimates, sample.picks or (), strict=False):
        np.testing.assert_allclose(part.value, full.value[np.ix_(*picks)], rtol=1e-9, atol=1e-12)
        if full.error is not None:
            np.testing.assert_allclose(part.error, full.error[np.ix_(*picks)], rtol=1e-4, atol=1e-12)
    return sample.share < 1


def test_a_sample_has_the_values_and_tolerances_of_the_whole(tiny_samples):
    assert sum(is_sampled_and_agrees(Draw(random.Random(seed)).fusion) for seed in range(150)) > 25


def test_a_sample_follows_guards_reduction_axes_and_indices_from_data(tiny_samples):
    f = wb.Fusion()
    x, rows = f.input("x", (40, 50)), f.input("rows", (40,), "int64")
    k = wb.reduce_axis(3, name="k")
    blurred = wb.compute((40, 48), lambda i, j: x[i, j] * 2 + wb.sum(x[i, j + k], k))
    shifted = wb.compute((40, 48), lambda i, j: wb.where(j > 4, blurred[i, j - 5], 0.5))
    f.output(wb.compute((40, 48), lambda i, j: shifted[rows[i], j] + x.load([i - 7, j], "fill", value=3)))
    assert is_sampled_and_agrees(f)


def test_a_product_too_large_to_check_whole_is_checked_on_a_sample_that_has_the_edges():
    f = wb.Fusion()
    f.output(wb.matmul(f.input("a", (1001, 500)), f.input("b", (500, 1003)), name="c"))
    a, b = f.example_inputs()
    call, product = f._call([a, b]), a @ b
    expected = sampling.expected_outputs(call, budget=1 << 21)
    assert 0 < expected.share < 0.01
    assert expected.problems(call, [product], "NumPy") == []
    product[-1, -1] += 1
    [problem] = expected.problems(call, [product], "NumPy")
    assert "c[1000, 1002]" in problem.message


def test_a_total_needs_every_term_so_it_is_not_sampled():
    f = wb.Fusion()
    f.output(wb.sum(f.input("x", (30, 40)), [0, 1]))
    [x] = f.example_inputs()
    expected = sampling.expected_outputs(f._call([x]), budget=1)
    assert expected.share == 1
    assert expected.estimates[0].value == pytest.approx(x.sum(dtype=np.float64))
