import numpy as np
import pytest

import workbench as wb
from support.round_trips import read_back
from support.schedules import array


def assert_gives(f, inputs, expected):
    for backend in ("reference", "cpu"):
        np.testing.assert_allclose(f.run(*inputs, backend=backend)[0], expected, rtol=1e-5, atol=1e-5)


def stage_of_rows(formula, dtype="float32"):
    f = wb.Fusion()
    x = f.input("x", (5, 7), dtype)
    f.output(wb.compute([5], lambda i: formula(x, i), name="y"))
    return f


@pytest.mark.parametrize("kind", ["sum", "prod", "max", "min"])
def test_a_reduction_over_a_range_of_two_axes(kind):
    f = wb.Fusion()
    x, r, s = f.input("x", (6, 9)), wb.reduce_axis((-1, 2)), wb.reduce_axis((2, 4))
    f.output(wb.compute([4], lambda i: getattr(wb, kind)(x[i + 1 + r, s], [r, s])))
    a = array(6, 9)
    assert_gives(f, [a], [getattr(np, kind)(a[i : i + 3, 2:4]) for i in range(4)])


@pytest.mark.parametrize(("kind", "identity"), [("sum", 0), ("prod", 1), ("max", -np.inf), ("min", np.inf)])
@pytest.mark.parametrize("span", [0, (4, 2)])
def test_an_empty_reduction_gives_the_identity(kind, identity, span):
    k = wb.reduce_axis(span)
    f, a = stage_of_rows(lambda x, i: getattr(wb, kind)(x[i, k + 100], k) + x[i, 0]), array(5, 7)
    assert_gives(f, [a], identity + a[:, 0])


def test_where_picks_the_terms():
    k, a = wb.reduce_axis(7), array(5, 7)
    f = stage_of_rows(lambda x, i: wb.max(x[i, k - 1], k, where=(k >= 1) & (k <= i + 1)))
    assert_gives(f, [a], [a[i, : i + 1].max() for i in range(5)])


@pytest.mark.parametrize(
    "schedule",
    [
        lambda y: y.reorder({1: 0}),
        lambda y: y.bind(1, "TIDx").bind(0, "BIDx"),
        lambda y: y.split(1, 3).bind(1, "BIDx").bind(2, "TIDx"),
        lambda y: y.split(1, 3).rfactor(1),
        lambda y: y.split(1, 3).rfactor(keep=2, factor_axis=1),
        lambda y: y.split(0, 2).cache_write("local"),
    ],
)
def test_an_epilogue_of_another_type_runs_once(schedule):
    k, a = wb.reduce_axis(7), np.arange(35, dtype="uint8").reshape(5, 7) * 7
    f = stage_of_rows(lambda x, i: wb.sum(x[i, k], k, dtype="uint8") / 4 + x[4 - i, 0], "uint8")
    schedule(f["y"])
    assert_gives(f, [a], a.sum(1, dtype="uint8") / 4 + a[::-1, 0])
    assert f.check(a).ok


def test_a_total_can_be_an_index():
    k, a = wb.reduce_axis(7), array(5, 7)
    f = stage_of_rows(lambda x, i: x[i, wb.sum(x[i, k] > 0, k) % 7])
    assert_gives(f, [a], a[np.arange(5), (a > 0).sum(1) % 7])


def test_what_an_epilogue_reads_cannot_be_computed_inside_the_reduction():
    f = wb.Fusion()
    x, k = f.input("x", (5, 7)), wb.reduce_axis(7)
    copy = wb.set(x)
    first = wb.compute([5], lambda i: x[i, 0] * 2)
    y = f.output(wb.compute([5], lambda i: wb.sum(copy[i, k], k) + first[i]))
    with pytest.raises(wb.Error, match="after its reduction") as refusal:
        first.compute_at(y, 2)
    f.apply(refusal.value.diagnostic.fixes[0])
    a = array(5, 7)
    assert_gives(f, [a], a.sum(1) + a[:, 0] * 2)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        (lambda x, i, k, m: x[i, k], "used outside"),
        (lambda x, i, k, m: wb.sum(x[i, k], [k, k]), "each named once"),
        (lambda x, i, k, m: wb.sum(x[i, k], k) / wb.max(x[i, m], m), "2 separate reductions"),
        (lambda x, i, k, m: wb.sum(wb.max(x[i, k] * m, k), m), "a max inside a sum"),
        (lambda x, i, k, m: wb.sum(wb.exp(wb.sum(x[i, k] * m, k)), m), "goes through exp"),
        (lambda x, i, k, m: wb.sum(wb.sum(x[i, k], k), k), "over the same axis"),
        (lambda x, i, k, m: wb.sum(x[i, 0], i), "axes from wb.reduce_axis"),
        (lambda x, i, k, m: wb.sum(x[i, k], k, where=k), "must be bool"),
        (lambda x, i, k, m: wb.reduce_axis((0, i)), "cannot depend on an index"),
    ],
)
def test_a_bad_formula_is_refused(formula, message):
    with pytest.raises(wb.Error, match=message):
        stage_of_rows(lambda x, i: formula(x, i, wb.reduce_axis(7), wb.reduce_axis(7)))


def test_symbolic_ends_survive_the_export():
    f = wb.Fusion()
    x = f.input("r0", ["N"], "int16")
    k = wb.reduce_axis((1, x.shape[0] - 1), name="inner")
    f.output(wb.compute([], lambda: wb.sum(x[k], k, dtype="int16")))
    exported = read_back(f, "python")
    assert exported.describe() == f.describe()
    for size in (1, 9):
        a = np.arange(size, dtype="int16") * 4000
        assert exported.run(a)[0] == a[1:-1].sum(dtype="int16")
