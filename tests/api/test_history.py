import numpy as np
import pytest

import workbench as wb


def sample():
    f = wb.Fusion()
    x = f.input("x", (5, 7))
    return f, x, f.output(wb.exp(x, name="y"))


def extents(f, name):
    return [axis["extent"] for axis in f.describe()["tensors"][name]["loop"]]


def test_a_step_after_an_undo_starts_a_branch_and_keeps_the_old_one():
    f, _, y = sample()
    y.split(1, 4)
    first = f.step
    f.undo()
    y.merge(0)
    f.undo()
    f.redo()
    assert extents(f, "y") == [35]
    f.goto(first)
    assert extents(f, "y") == [5, 2, 4]
    assert f.history().code.tolist()[-2:] == ["y.split(1, 4)", "y.merge(0)"]
    assert f.history().after.tolist()[-2:] == [3, 3]


def test_a_handle_whose_tensor_was_undone_says_so_even_if_its_id_is_taken():
    f, x, _ = sample()
    lost = wb.neg(x, name="lost")
    made = f.step
    f.undo()
    wb.sin(x)
    with pytest.raises(wb.Error, match="lost is gone"):
        lost.split(0, 2)
    f.goto(made)
    assert lost.split(0, 2) == f["lost"]


def test_a_copy_goes_its_own_way():
    f, _, _ = sample()
    twin = f.copy()
    twin["y"].merge(0)
    assert (extents(f, "y"), extents(twin, "y")) == ([5, 7], [35])
    assert len(f.history()) == len(twin.history()) - 1


def test_an_automatic_name_gives_way_to_a_chosen_one():
    f, x, _ = sample()
    automatic = -x
    chosen = wb.sin(x, name=automatic.name)
    assert chosen.name == "t2" != automatic.name
    assert f["t2"] == chosen


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda f, x, y: y.split(2, 4), "y has no axis 2: it has 2 loop axes"),
        (lambda f, x, y: y.split(0, 0), "split factor for y must be at least 1"),
        (lambda f, x, y: y.split(0.5, 2), "An axis of y must be an integer"),
        (lambda f, x, y: y.merge(1), "y has no axis 2"),
        (lambda f, x, y: y.reorder({0: 1, 1: 1}), "Cannot reorder y"),
        (lambda f, x, y: y.parallelize(0, "TIDw"), "no parallel type 'TIDw'"),
        (lambda f, x, y: y.inline_at(3), "y has no position 3"),
        (lambda f, x, y: y.set_memory("shared"), "y is an output"),
        (lambda f, x, y: y + f["column"], r"Cannot add y \[5, 7\] and column \[5\]"),
        (lambda f, x, y: wb.sum(x, [2]), "Cannot reduce axis 2 of x"),
        (lambda f, x, y: wb.squeeze(x, [0]), "Cannot squeeze axis 0 of x"),
        (lambda f, x, y: wb.broadcast(x, [True, False]), "Cannot broadcast x"),
        (lambda f, x, y: wb.reshape(x, (6, -1)), "Cannot reshape x"),
        (lambda f, x, y: wb.where(x, x, 0), "condition of where must be bool"),
        (lambda f, x, y: wb.neg(x, name="y"), "already a tensor named y"),
        (lambda f, x, y: x + np.ones(7), "Declare it with f.input"),
        (lambda f, x, y: x + sample()[1], "different fusions"),
        (lambda f, x, y: wb.compute([5], lambda i: x[i]), "needs 2 indices"),
        (lambda f, x, y: f.input("z", (2, -1)), "size of z must be at least 0"),
        (lambda f, x, y: f.input("z", [2], "complex64"), "no dtype 'complex64'"),
        (lambda f, x, y: f.set_sizes(N=3), "no size or scalar 'N'"),
        (lambda f, x, y: f["nobody"], "no tensor named 'nobody'"),
        (lambda f, x, y: f.redo(), "no step to redo"),
    ],
)
def test_a_mistake_is_named_and_leaves_the_history_as_it_was(mistake, message):
    f, x, y = sample()
    f.input("column", [5])
    before = f.describe(), f.history().to_dict()
    with pytest.raises(wb.Error, match=message):
        mistake(f, x, y)
    assert (f.describe(), f.history().to_dict()) == before
