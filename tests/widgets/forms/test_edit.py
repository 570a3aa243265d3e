"""Changing or deleting an earlier step."""

import pytest

import workbench as wb
from support.driving import edit, notices, select, send
from support.lab import tour_cells

TEST = tour_cells()[1].partition("\n")[2].replace("600", "6").replace("1000", "200")


def step_with(f, words):
    history = f.history()
    return int(history.index[history["code"].str.contains(words, regex=False)][0])


def test_a_changed_factor_is_replayed_through_propagation_and_inlining():
    f = wb.paste(TEST)
    bench, old = f.explore(), f.step
    edit(bench, step_with(f, "split"), factor="32")
    assert f.describe() == wb.paste(TEST.replace("128", "32")).describe()
    f.goto(old)
    assert f.describe() == wb.paste(TEST).describe()


def test_a_refused_change_starts_no_branch():
    f = wb.paste(TEST)
    bench, history = f.explore(), f.history()
    edit(bench, step_with(f, "split"), factor="0")
    assert "at least 1" in notices(bench)[0]
    assert f.history().equals(history)


def test_the_selection_follows_its_tensor_to_a_branch_where_ids_have_shifted():
    f = wb.paste(TEST)
    bench = f.explore()
    select(bench, "scaled")
    send(bench, "delete", step=step_with(f, "wb.broadcast"))
    assert bench._view.selection["tensor"] == f["scaled"]._id == 4


def test_deleting_an_op_says_which_later_steps_needed_it():
    f = wb.paste(TEST)
    bench = f.explore()
    send(bench, "delete", step=step_with(f, "wb.mul"))
    [notice] = notices(bench)
    assert "y = wb.add(scaled, shift): It needs scaled, which the fusion no longer defines." in notice
    assert {tensor.name for tensor in f.tensors} == {"row", "x", "scale", "flat", "shift"}


@pytest.mark.parametrize(
    "call",
    [
        "y.reorder([1, 0])",
        "y.reorder({-1: 0})",
        "y.merge(-2)",
        "y.split(-1, x.shape[0] // 2)",
        "x.cache_after(name='held')",
        "f.segment(t, alone=True)",
        "f.inline_most(promotion='minimal', uninlinable=['t:1'])",
        "f.inline_selected_at([t], y, 1)",
        "f.parallelize_like(y, types=['TIDx'])",
        "f.set_sizes(N=8)",
        "t.rename('other')",
    ],
)
def test_a_step_that_is_sent_again_unchanged_gives_the_same_fusion(call):
    f = wb.Fusion()
    f.output(wb.neg(wb.exp(f.input("x", ("N", 6)), name="t"), name="y"))
    exec(call, {"f": f, **{tensor.name: tensor for tensor in f.tensors}})
    bench, expected, old = f.explore(), (f.describe(), f.svg()), f.step
    edit(bench, old)
    assert (notices(bench), f.step, (f.describe(), f.svg())) == ([], old + 1, expected)
