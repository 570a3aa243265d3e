"""Logs that nvFuser printed for three scripts, under several mixes of options, and NumPy's values for each.

`four_kernels.2026.usual` is the log of `four_kernels.txt` from release 0.2.36; `.2025.` marks that of April
2025. The last word names the option that sets the mix apart. The usual ones are `pre_segmenter_logging`,
`segmenter_logging`, `segmented_fusion`, `scheduler_params`, `fusion_ir` and `cuda_kernel`.
"""

import gzip
from functools import cache

import numpy as np

import workbench as wb
from support.paths import DATA

MIXES = DATA / "logs" / "mixes"


@cache
def log(name):
    return gzip.decompress((MIXES / f"{name}.log.gz").read_bytes()).decode()


def script(name):
    return (MIXES / f"{name}.txt").read_text()


@cache
def _pasted(name):
    return wb.paste(log(name))


def pasted(name):
    return _pasted(name).copy()


def case(name, fill=2.5):
    """The inputs of a script, and its outputs."""
    random = np.random.default_rng(0)
    if name.startswith("four_kernels"):
        inputs = list(random.standard_normal((2, 24, 64)).astype(np.float16))
        a, b = (x.astype(np.float32) for x in inputs)
        return inputs, [-np.exp(a).max(1), np.pad((a * b).sum(0), (1, 3), constant_values=fill)]
    if name.startswith("around_linear"):
        x, w = (random.standard_normal((rows, 8)).astype(np.float32) for rows in (12, 16))
        product = np.maximum(x, 0) @ w.T
        return [x, w], [product.T, product.sum(1), x]
    x = random.standard_normal((24, 16)).astype(np.float32)
    scaled = x.reshape(6, 4, 16) * 0.5
    return [x, 0.5], [scaled.sum(2), scaled.sum((0, 1))]


def assert_values(f, name, backend="reference", order=None, **how):
    inputs, outputs = case(name, **how)
    expected = outputs if order is None else [outputs[place] for place in order]
    for got, wanted in zip(f.run(*inputs, backend=backend), expected, strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-4)
