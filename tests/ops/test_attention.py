"""Fused attention, against PyTorch."""

import numpy as np
import pytest

import workbench as wb

torch = pytest.importorskip("torch")
SHAPES = {"query": (2, 3, 5, 4), "key": (2, 3, 7, 4), "value": (2, 3, 7, 6)}


def operands(f, dtype="float32"):
    return [f.input(name, shape, dtype) for name, shape in SHAPES.items()]


@pytest.mark.parametrize("options", [{}, {"is_causal": True, "scale": 0.3}])
def test_attention_and_its_gradients_are_pytorchs(options):
    f = wb.Fusion()
    given, gradient = operands(f), f.input("gradient", (2, 3, 5, 6))
    results = wb.sdpa(*given, **options)
    for result in (results[0], *wb.sdpa_backward(gradient, *given, *results, **options)):
        f.output(result)
    arrays = f.example_inputs()
    *tensors, incoming = (torch.tensor(array, requires_grad=True) for array in arrays)
    expected = torch.nn.functional.scaled_dot_product_attention(*tensors, **options)
    wanted = [expected, *torch.autograd.grad(expected, tensors, incoming)]
    for found, tensor in zip(f.run(*arrays, backend="reference"), wanted, strict=True):
        np.testing.assert_allclose(found, tensor.detach(), rtol=1e-4, atol=1e-5)
    assert len(f.segments()) == 2


def test_a_bias_and_a_mask_go_into_the_scores_and_the_gradients():
    f = wb.Fusion()
    given, gradient = operands(f), f.input("gradient", (2, 3, 5, 6))
    options = {"bias": f.input("bias", (2, 1, 5, 7)), "mask": f.input("mask", (1, 1, 5, 7), "bool")}
    results = wb.sdpa(*given, **options)
    for result in (results[0], *wb.sdpa_backward(gradient, *given, *results, **options)):
        f.output(result)
    *arrays, added, kept = f.example_inputs()
    kept[..., 0, :] = False  # a query that sees no key
    *tensors, incoming = (torch.tensor(array, requires_grad=True) for array in arrays)
    scores = torch.tensor(np.where(kept, added, -np.inf))
    expected = torch.nn.functional.scaled_dot_product_attention(*tensors, attn_mask=scores)
    wanted = [expected, *torch.autograd.grad(expected, tensors, incoming)]
    for found, tensor in zip(f.run(*arrays, added, kept, backend="reference"), wanted, strict=True):
        np.testing.assert_allclose(found, tensor.detach(), rtol=1e-4, atol=1e-5, equal_nan=False)


def test_the_backward_op_drops_what_the_forward_one_did():
    """The result is linear in the values, so it pairs with the gradient as they pair with theirs."""
    f = wb.Fusion()
    given, gradient = operands(f), f.input("gradient", (2, 3, 5, 6))
    results = wb.sdpa(*given, dropout_p=0.5)
    f.output(wb.sum(results[0] * gradient))
    f.output(wb.sum(wb.sdpa_backward(gradient, *given, *results, dropout_p=0.5)[2] * given[2]))
    np.testing.assert_allclose(*f.run(backend="reference"), rtol=1e-4)


def test_the_autoscheduler_fuses_nothing_with_it():
    f = wb.Fusion()
    query, key, value = operands(f, "float16")
    result, _ = wb.sdpa(wb.set(query, name="before"), key, value, is_causal=True)
    f.output(wb.set(result, name="after"))
    kernels = f.auto_schedule("cuda").kernels
    assert {("before",), ("after",)} <= {kernel.tensors for kernel in kernels}
    assert f.check().ok


@pytest.mark.parametrize("form", ["cpp", "nvfuser_direct"])
def test_it_is_exported_as_one_op(form):
    f = wb.Fusion()
    for result in wb.sdpa(*operands(f, "bfloat16"), is_causal=True):
        f.output(result)
    code = f.export(form)
    assert "sdpfa_fwd(" in code
    np.testing.assert_equal(wb.paste(code).run(backend="reference"), f.run(backend="reference"))


def test_a_seed_that_nvfuser_would_lose_is_not_exported():
    f = wb.Fusion()
    f.output(wb.sdpa(*operands(f), dropout_p=0.5, seed=7)[0])
    with pytest.raises(wb.Error, match="takes no seed"):
        f.export("cpp")


def test_it_stays_a_segment_when_the_schedule_is_cleared():
    f = wb.Fusion()
    query, key, value = operands(f)
    f.output(-wb.sdpa(-query, key, value)[0])
    f.clear_schedule()
    assert len(f.segments()) == 3
