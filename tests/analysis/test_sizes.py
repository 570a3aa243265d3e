import numpy as np
import pytest

import workbench as wb
from workbench.ir.transforms import Merge
from workbench.schedule.primitives.loops import SetLoops


def flattened_as_twin_of(shape, other):
    """`y` runs over one merged axis, which is said to stand for the axis of `z`."""
    f = wb.Fusion()
    f.output(wb.neg(f.input("x", shape), name="y"))
    f.output(wb.neg(f.input("w", (other,)), name="z"))
    y, z, merged = f._state.named("y"), f._state.named("z"), f._state.next_axis
    f.apply(SetLoops(y.id, (Merge(*y.loop, merged),), (merged,), ((merged, z.loop[0]),)))
    return f


def test_twins_of_different_constant_extents_are_refused_at_once():
    with pytest.raises(wb.Error, match="does not have the extent"):
        flattened_as_twin_of((3, 4), 13)


def test_twins_of_symbolic_extents_are_compared_at_the_sizes_of_each_call():
    f, x = flattened_as_twin_of(("M", "N"), "K"), np.ones((3, 4), np.float32)
    np.testing.assert_array_equal(f.run(x, np.ones(12, np.float32))[0], -x)
    with pytest.raises(
        wb.Error, match="extent 12, which differs from the extent of the axis that it was copied from"
    ):
        f.run(x, np.ones(13, np.float32))


def test_example_sizes_suit_ops_that_tie_them_by_arithmetic():
    f = wb.Fusion()
    a, b, c = f.input("a", ("M",)), f.input("b", ("N",)), f.input("c", ("K",))
    f.output(wb.pad(a, [0, 7]) + wb.pad(b, [3, 0]))
    f.output(wb.reshape(c, (4, -1)) + f.input("d", (4, 35)))
    f.output(wb.reshape(f.input("e", ("P", "Q")), (5, 5)))
    [m], [n], [k], _, [p, q] = (array.shape for array in f.example_inputs())
    assert (m + 7, k, p * q) == (n + 3, 140, 25)


@pytest.mark.parametrize(
    ("source", "index"), [(("A", "B"), ("C", "D")), ((3, "B"), ("C", "D")), (("A", "B"), (90, "D"))]
)
def test_an_example_index_is_no_longer_than_what_it_gathers_from(source, index):
    f = wb.Fusion()
    f.output(f.input("first", ("K",)) + 1)
    f.output(wb.gather(f.input("x", source), 1, f.input("index", index, dtype="int64")))
    _, x, chosen = f.example_inputs()
    assert len(chosen) <= len(x)
    assert f.check().ok
