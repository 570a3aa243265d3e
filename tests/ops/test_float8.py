"""8-bit floats. ml-dtypes gives the expected values, once they are clipped as nvFuser's casts clip them."""

import ml_dtypes
import numpy as np
import pytest

import workbench as wb

TYPES = ["float8_e4m3fn", "float8_e5m2"]


@pytest.mark.parametrize("backend", ["cpu", "simulator", "reference"])
@pytest.mark.parametrize("name", TYPES)
def test_every_value_widens_and_every_tie_rounds(name, backend):
    dtype = getattr(ml_dtypes, name)
    every = np.arange(256, dtype=np.uint8).view(dtype)
    finite = np.unique(every.astype(np.float32)[np.isfinite(every)])
    ties = (finite[1:] + finite[:-1]) / 2
    wide = np.float32([*finite, *ties, *np.nextafter(ties, 0), 1e9, -np.inf, np.inf, np.nan, 1e-30])
    f = wb.Fusion()
    f.output(wb.cast(f.input("narrow", every.shape, name), "float32"))
    f.output(wb.cast(f.input("wide", wide.shape), name))
    widened, rounded = f.run(every, wide, backend=backend)
    np.testing.assert_array_equal(widened, every.astype(np.float32))
    expected = np.clip(wide, finite[0], finite[-1]).astype(dtype)
    np.testing.assert_array_equal(rounded.astype(np.float32), expected.astype(np.float32))


def scaled(name="float8_e4m3fn"):
    f = wb.Fusion()
    x = f.input("x", (16, 64), name)
    f.output(wb.cast(x * 3 / wb.max(abs(x), [1], keep_dim=True), "float8_e5m2"))
    return f


@pytest.mark.parametrize("target", ["cuda", "cpu"])
def test_they_are_computed_in_float32_under_an_automatic_schedule(target):
    f = scaled()
    f.auto_schedule(target)
    assert f.check().ok


def test_pytorch_tensors_go_in_and_come_out():
    torch = pytest.importorskip("torch")
    f = wb.Fusion()
    f.output(wb.cast(f.input("x", (3,), "float8_e4m3fn") * 2, "float8_e5m2"))
    [result] = f.run(torch.tensor([0.5, -3, 448]).to(torch.float8_e4m3fn), backend="reference")
    assert (result.dtype, result.float().tolist()) == (torch.float8_e5m2, [1, -6, 896])


@pytest.mark.parametrize("form", ["cpp", "nvfuser_direct", "ir"])
def test_they_survive_nvfusers_forms(form):
    f = scaled()
    again, given = wb.paste(f.ir(transforms=True) if form == "ir" else f.export(form)), f.example_inputs()
    assert (
        again.run(*given, backend="reference")[0].tobytes() == f.run(*given, backend="reference")[0].tobytes()
    )
