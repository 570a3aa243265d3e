"""The reference's shortcuts for large calls give the values and tolerances of its plain way."""

import random
import tracemalloc

import numpy as np
import pytest

import workbench as wb
from support.random_fusions import Draw
from workbench.backends.check import wrong_values
from workbench.backends.reference import arithmetic, evaluate
from workbench.backends.reference.streaming import expected_parts


def parts_that_agree(f, *inputs):
    """With tiny slabs, even a small call is streamed and takes matrix products. This counts the parts."""
    call = f._call(inputs)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(arithmetic, "_LINEAR_UP_TO", {})
        wholes = evaluate.evaluate(call, with_bounds=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(evaluate, "SLAB", 16)
        patch.setattr(evaluate, "_LARGEST_FACTOR", 40)
        parts = list(expected_parts(call))
    covered = [np.zeros(whole.value.shape, int) for whole in wholes]
    for place, found, picks in parts:
        at, whole = np.ix_(*picks) if picks else ..., wholes[place]
        covered[place][at] += 1
        np.testing.assert_allclose(found.value, whole.value[at], rtol=1e-9, atol=1e-12)
        error, wanted = (
            0 if x.error is None else x.error for x in (found, whole.map(lambda x, at=at: x[at]))
        )
        np.testing.assert_allclose(error, wanted, rtol=1e-3, atol=1e-12)
    assert all((times == 1).all() for times in covered)
    return len(parts)


def test_the_parts_of_a_random_fusion_cover_its_outputs_once():
    fusions = [Draw(random.Random(seed)).fusion for seed in range(50)]
    assert sum(parts_that_agree(f) > len(f.outputs) for f in fusions) > 12


def convolution(x, w):
    r, c = wb.reduce_axis(3), wb.reduce_axis(10)
    return wb.compute((7, 9), lambda i, j: wb.sum(x[i + r, c] * w[c, j + r], [r, c]))


def split_sum(x, w):
    product = wb.matmul(x, w)
    product.split(1, 4).rfactor([1])
    return product


def product_with_epilogue(x, w):
    k = wb.reduce_axis(10)
    return wb.compute((9, 11), lambda i, j: wb.exp(wb.sum(x[i, k] * w[k, j], k) * 0.1))


def masked_softmax(x, w):
    scores = wb.matmul(x, w)
    return wb.softmax(scores + wb.where(scores > -1, 0.0, -np.inf))


BUILDS = {
    "matmul": wb.matmul,
    "rounded factors": lambda x, w: wb.matmul(wb.exp(x), w * 0.3),
    "half": lambda x, w: wb.matmul(wb.cast(x, "float16"), wb.cast(w, "float16")),
    "batches": lambda x, w: wb.matmul(wb.reshape(x, (3, 3, 10)), w),
    "its own transpose": lambda x, w: wb.matmul(x, wb.transpose(x)),
    "terms that overflow": lambda x, w: wb.matmul(x * 1e19, w * 1e19),
    "factors that are not finite": lambda x, w: wb.matmul(wb.log(x), w),
    "a scan between": lambda x, w: wb.cumsum(wb.matmul(x, w), 0) * 2,
    "siblings": lambda x, w: wb.add(*wb.var_mean(wb.matmul(x, w), 1)),
    **{f.__name__: f for f in (convolution, split_sum, product_with_epilogue, masked_softmax)},
}


@pytest.mark.parametrize("name", BUILDS)
def test_a_sum_of_products_has_the_tolerance_of_its_terms(name):
    f = wb.Fusion()
    f.output(BUILDS[name](f.input("x", (9, 10)), f.input("w", (10, 11))))
    assert parts_that_agree(f)


def test_one_term_that_a_large_matmul_leaves_out_is_found():
    f = wb.Fusion()
    f.output(wb.matmul(f.input("a", (700, 300)), f.input("b", (300, 500)), name="c"))
    a, b = f.example_inputs()
    a[699, 7] = b[7, 499] = 0.5
    product = a @ b
    assert not wrong_values(f._call([a, b]), [product], "NumPy")
    product[699, 499] -= 0.25
    [problem] = wrong_values(f._call([a, b]), [product], "NumPy")
    assert problem.message.startswith("c[699, 499] is")
    assert "1 of 350,000" in problem.message


def test_the_first_wrong_element_is_named_when_columns_are_streamed(monkeypatch):
    monkeypatch.setattr(evaluate, "SLAB", 16)
    f = wb.Fusion()
    f.output(wb.softmax(f.input("x", (8, 10)), 0)).rename("y")
    [result] = f.run(backend="reference")
    result[5, 0] = result[2, 9] = 7
    [problem] = wrong_values(f._call(()), [result], "NumPy")
    assert problem.message.startswith("y[2, 9] is 7.0")
    assert "2 of 80" in problem.message


def test_the_reference_never_holds_all_of_a_softmax():
    f = wb.Fusion()
    f.output(wb.softmax(f.input("x", (2048, 2048))))
    [x] = f.example_inputs()
    weights = np.exp(x)
    result = weights / weights.sum(1, keepdims=True)
    tracemalloc.start()
    try:
        assert not wrong_values(f._call([x]), [result], "NumPy")
        assert tracemalloc.get_traced_memory()[1] < 8 * x.size
    finally:
        tracemalloc.stop()
