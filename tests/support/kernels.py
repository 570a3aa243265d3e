"""Helpers for tests that run a schedule."""

import numpy as np

import workbench as wb
from workbench.backends.cuda import toolkit
from workbench.lower.verify import verify

TOLERANCES = {"float16": 2e-3, "bfloat16": 2e-2, "float32": 2e-5, "float64": 1e-12}


def assert_computes(fusion, expected, backend="cpu", inputs=None):
    """`expected` is NumPy's version of the fusion. On the CPU it is also checked and compiled to PTX."""
    inputs = fusion.example_inputs() if inputs is None else inputs
    kernel = fusion.kernel(*inputs)
    verify(kernel.program)
    with np.errstate(all="ignore"):
        wanted = expected(*map(_widened, inputs))
    wanted = wanted if isinstance(wanted, tuple) else (wanted,)
    outputs = fusion.run(*inputs, backend=backend)
    assert len(outputs) == len(wanted)
    for output, tensor, want in zip(outputs, fusion.outputs, wanted, strict=True):
        assert (output.dtype.name, output.shape) == (tensor.dtype, np.shape(want))
        if tolerance := TOLERANCES.get(tensor.dtype):
            scale = np.abs(np.asarray(want)[np.isfinite(want)]).max(initial=0) if np.ndim(want) else 1
            np.testing.assert_allclose(
                output.astype(np.float64), want, rtol=tolerance, atol=tolerance * min(scale, 10)
            )
        else:
            np.testing.assert_array_equal(output, want)
    if backend == "cpu":
        report = fusion.check(*inputs, backend="cpu")
        assert report.ok, report
        if toolkit.is_installed() and kernel.program.kernels:
            assert ".func" in kernel.ptx or ".entry" in kernel.ptx


def _widened(value):
    return value.astype(np.float64) if "float" in getattr(value, "dtype", np.dtype(int)).name else value


def spread(fusion, reference, *types, inline=True):
    """Give the reference's loops these types, and the rest of the fusion its schedule."""
    reference.propagate()
    for axis, parallel in enumerate(types):
        reference.parallelize(axis, parallel)
    fusion.parallelize_like(reference)
    if inline:
        fusion.inline_most()


def flat_threads(fusion, threads=8):
    """The plainest GPU schedule: an element of the first output to a thread."""
    output = fusion.outputs[0]
    for _ in output.shape[1:]:
        output.merge(0)
    spread(fusion, output.split(0, threads), "BIDx", "TIDx")


def problem_of(fusion, *inputs):
    """The first problem, once it is clear that `run` refuses for the same reason."""
    report = fusion.check(*inputs, backend="cpu")
    assert not report.ok
    try:
        fusion.run(*inputs, backend="cpu")
    except wb.Error as error:
        refused = error.diagnostic
    else:
        raise AssertionError(f"it ran, although {report}")
    assert refused.kind == report.problems[0].kind
    return report.problems[0]
