"""Independent stages in the same loops."""

import numpy as np
import pytest

import workbench as wb

X = np.random.default_rng(0).standard_normal((7, 9), np.float32)


def stages():
    f = wb.Fusion()
    x = f.input("x", (7, 9))
    t = wb.compute((7, 9), lambda i, j: x[i, j] * 2, name="t")
    y = f.output(wb.compute((7, 5), lambda i, j: t[i, j] + 1, name="y"))
    z = f.output(wb.compute((4, 8), lambda i, j: t[i + 1, j + 1], name="z"))
    return f, t, y, z


@pytest.mark.parametrize("parallel", ["Serial", "BIDx", "TIDx"])
@pytest.mark.parametrize("position", [1, 3])
def test_stages_of_other_sizes_share_loops_and_a_producer(parallel, position):
    f, t, y, z = stages()
    y.split(1, 2, tail="shift_inwards").parallelize(0, parallel)
    z.split(1, 3).fuse_loops(y, position)
    t.compute_at(y, position)
    assert len(f.segments()) == 1
    assert f.check(X).ok
    first, second = f.run(X)
    np.testing.assert_array_equal(first, X[:, :5] * 2 + 1)
    np.testing.assert_array_equal(second, X[1:5, 1:] * 2)


def test_a_fused_loop_cannot_be_split_until_the_fix_frees_it():
    f, _, y, z = stages()
    z.fuse_loops(y, 2)
    with pytest.raises(wb.Error, match="z shares this loop") as refusal:
        y.split(1, 2)
    f.apply(refusal.value.diagnostic.fixes[0])
    y.split(1, 2)
    assert f.check(X).ok


@pytest.mark.parametrize(
    ("other", "position", "message"),
    [("t", 1, "needs the result of t"), ("z", 1, "they already run together"), ("x", 1, "x is an input")],
)
def test_what_cannot_share_loops_is_refused(other, position, message):
    with pytest.raises(wb.Error, match=message):
        stages()[-1].fuse_loops(other, position)


def test_lowering_refuses_stages_that_a_later_step_parts():
    f, t, y, z = stages()
    t.compute_at(y, 0)
    z.fuse_loops(y, 1)
    t.compute_at(y, 1)
    z.fuse_loops(y, 0)
    with pytest.raises(wb.Error, match="z reads it outside those loops"):
        f.kernel()


def test_clearing_the_schedule_takes_fused_loops_apart():
    f = wb.Fusion()
    x = f.input("x", (6,))
    y, z = (f.output(each).split(0, 2) for each in (x * 2, x + 1))
    z.fuse_loops(y, 2)
    f.clear_schedule()
    assert f.kernel().loop_nest.count("range(6)") == 2
