"""The list of steps, and the pasted text."""

import workbench as wb
from support.driving import send, submit, text
from support.lab import tour_cells

TEST = tour_cells()[1].partition("\n")[2]


def before_inlining(f):
    f.goto(f.step - 1)


def test_the_source_is_shown_as_pasted_with_its_steps_and_verdicts(bench, f):
    source = bench._view.source
    assert [text(line["code"]) for line in source] == f._history.source.text.split("\n")
    current = source[bench._view.now["line"] - 1]
    assert (text(current["code"]).strip(), current["steps"]) == ("inlineMost();", [f.step])
    assert [line["mark"][0] for line in source if "EXPECT" in text(line["code"])] == ["holds"]


def test_a_step_after_going_back_starts_a_branch_and_keeps_the_old_one(bench, f):
    inlined = f.step
    before_inlining(f)
    submit(bench, "merge")
    [other] = bench._view.steps[-1]["others"]
    assert (other["id"], text(other["code"])) == (inlined, "f.inline_most()")
    send(bench, "goto", step=other["id"])
    assert [text(step["code"]) for step in bench._view.steps[-1]["others"]] == ["y.merge(0, 1)"]


def test_a_paste_that_stopped_says_so_at_its_line():
    view = wb.paste(TEST.replace("split(1,", "split(5,")).explore()._view
    [stopped] = [line for line in view.source if line["mark"] and line["mark"][0] == "stopped"]
    assert "split(5," in text(stopped["code"])
    assert view.pasted["stop"]["text"] == stopped["mark"][1]
    assert len(view.picture["cards"]) == 7


def test_a_step_marks_the_axes_that_it_made_or_changed(bench, f):
    before_inlining(f)
    y = f["y"].split(0, 2)
    assert bench._view.now["changed_axes"] == list(y._ir.loop[:2])
    y.parallelize(3, "TIDx")
    assert bench._view.now["changed_axes"] == [y._ir.loop[3]]
