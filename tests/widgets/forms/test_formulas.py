"""The formula of a stage, as it is typed and as it is shown."""

import numpy as np
import pytest

import workbench as wb
from support.driving import ask, build, gathered_product, notices


@pytest.fixture
def f():
    return gathered_product()


@pytest.mark.parametrize(
    ("shape", "formula", "expected"),
    [
        ("4, 4", "sum(x[i0, k] * x[i1, k] for k in range(6))", lambda x, u: x @ x.T),
        ("4", "max(x[i0, k] for k in range(2, 5)) - 1", lambda x, u: x[:, 2:5].max(1) - 1),
        ("", "sum(x[r, c] for r in range(4) for c in range(6) if c <= r)", lambda x, u: np.tril(x).sum()),
        ("3", "i0 * 2", lambda x, u: [0, 2, 4]),
        ("4", "x.load([i0 - 1, 0], 'fill', value=2.5)", lambda x, u: [2.5, *x[:3, 0]]),
        ("6", "max(u[i0] + 200, u[i0] >> 1)", lambda x, u: np.maximum(u + 200, u >> 1)),
        ("4", "x[i0, 0] ** 2 * 2 ** 3", lambda x, u: x[:, 0] ** 2 * 8),
        ("6", "x[i0 - 1, 0] if 1 <= i0 < 5 else 0", lambda x, u: [0, *x[:, 0], 0]),
        ("4", "1 if not i0 > 0 or i0 > 1 and i0 < 3 else 0", lambda x, u: [1, 0, 1, 0]),
        ("", "uint8(sum(u[k] for k in range(6) if k != 2))", lambda x, u: np.delete(u, 2).sum(dtype="u1")),
    ],
)
def test_a_formula_computes_what_numpy_does_and_reads_back_as_it_is_shown(shape, formula, expected):
    bench = wb.Fusion().explore()
    build(bench, "input", name="x", shape="4, 6")
    build(bench, "input", name="u", shape="6", dtype="uint8")
    build(bench, "compute", shape=shape, formula=formula, name="typed")
    assert notices(bench) == []
    f = bench.fusion
    build(bench, "compute", shape=shape, formula=ask(bench, "editor", step=f.step)["values"]["formula"])
    assert notices(bench) == []
    for tensor in f.tensors[2:]:
        f.output(tensor)
    x, u = f.example_inputs()[0], np.arange(6, dtype=np.uint8) * 50
    typed, shown = f.run(x, u, backend="reference")
    np.testing.assert_allclose([typed, shown], [expected(x, u)] * 2, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(
    "formula",
    [
        "sum(a[i0, k] for k in [1, 2])",
        "sum(a[i0, k] for k in range(i0))",
        "sum(a[i0, k] for k in range(8)) + k",
        "a.load([i0, 0], 'wrap')",
        "a.load([i0, 0], name=1)",
        "a.rename('b')",
    ],
)
def test_a_bad_formula_is_explained_and_adds_nothing(bench, f, formula):
    before = f.step
    build(bench, "compute", shape="12", formula=formula)
    [notice] = notices(bench)
    assert (f.step, "hit an internal error" in notice) == (before, False)
