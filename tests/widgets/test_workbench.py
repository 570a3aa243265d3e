"""The widget without a browser: messages go in as the view sends them, and its traits are read."""

import asyncio
import inspect
import json

import pytest

import workbench as wb
from support.driving import ask, notices, select, send, submit, text
from support.lab import tour_cells
from workbench_widgets.autosave import Cell
from workbench_widgets.forms.schedule import FORMS, GROUPS

TEST = tour_cells()[1].partition("\n")[2]


@pytest.fixture
def f():
    return wb.paste(TEST.replace("600", "6").replace("1000", "200"))


@pytest.fixture
def bench(f):
    made = f.explore()
    yield made
    made.close()


def before_inlining(f):
    f.goto(f.step - 1)


def test_the_source_is_shown_as_pasted_with_its_steps_and_verdicts(bench, f):
    source = bench._view.source
    assert [text(line["code"]) for line in source] == f._history.source.text.split("\n")
    current = source[bench._view.now["line"] - 1]
    assert (text(current["code"]).strip(), current["steps"]) == ("inlineMost();", [f.step])
    assert [line["mark"][0] for line in source if "EXPECT" in text(line["code"])] == ["holds"]


def test_buttons_keys_and_the_slider_move_the_fusion(bench, f):
    last, bar = f.step, bench._toolbar
    bar.moves["back"].click()
    assert (f.step, bar.slider.value) == (last - 1, last - 1)
    bar.slider.value = 3
    assert (f.step, bench._view.now["effect"], len(bench._view.picture["cards"])) == (3, "adds scale", 3)
    send(bench, "move", to="first")
    send(bench, "move", to="back")
    assert (f.step, notices(bench), bench._view.picture["cards"]) == (0, [], [])
    assert bar.moves["back"].disabled
    bar.moves["last"].click()
    assert f.step == last


def test_the_slider_hears_of_its_new_end_before_its_new_place(bench, f, monkeypatch):
    sent = []
    monkeypatch.setattr(
        bench._toolbar.slider, "_send", lambda message, buffers: sent.append(message["state"])
    )
    f["y"].parallelize(0, "BIDx")
    assert sent == [{"max": f.step}, {"value": f.step}]


def test_a_step_taken_in_a_cell_shows_in_the_latest_workbench_of_every_cell(f, monkeypatch, tmp_path):
    monkeypatch.setenv("JUPYTER_DATA_DIR", str(tmp_path))

    def explore_in(cell):
        monkeypatch.setattr("workbench_widgets.bench.running_cell", lambda: Cell("a.ipynb", cell, cell))
        return f.explore()

    first, other, rerun = explore_in("first"), explore_in("other"), explore_in("first")
    f["y"].parallelize(0, "BIDx")
    for view in (rerun._view, other._view):
        assert (text(view.now["code"]), view.now["effect"]) == ("y.parallelize(0, 'BIDx')", "changes y")
    assert first._view.now["id"] == f.step - 1
    other.close()
    f.undo()
    assert rerun._view.now["id"] == f.step != other._view.now["id"]


def test_exploring_again_closes_the_earlier_workbench(bench, f):
    latest = [f.explore() for _ in range(3)][-1]
    f["y"].parallelize(0, "BIDx")
    assert (latest._view.now["id"], bench._view.now["id"]) == (f.step, f.step - 1)
    assert (len(f._listeners), bench.comm) == (1, None)


def test_a_cell_of_many_steps_is_shown_in_full_once_it_ends(bench, f):
    async def cell():
        for _ in range(50):
            f["y"].parallelize(0, "BIDx").parallelize(0, "Serial")
        await asyncio.sleep(0)

    asyncio.run(cell())
    assert bench._view.now["id"] == f.step


def test_a_step_changes_only_its_own_card(bench, f):
    before = {card["id"]: card["svg"] for card in bench._view.picture["cards"]}
    f["flat"].set_memory("shared")
    changed = [card["id"] for card in bench._view.picture["cards"] if card["svg"] != before[card["id"]]]
    assert changed == bench._view.now["changed"] == [f["flat"]._id]


def test_the_mode_recolours_the_picture(bench):
    bench._toolbar.mode.value = "loop"
    assert bench._view.picture["title"] == "Loop graph"


def test_a_step_after_going_back_starts_a_branch_and_keeps_the_old_one(bench, f):
    inlined = f.step
    before_inlining(f)
    submit(bench, "merge")
    [other] = bench._view.steps[-1]["others"]
    assert (other["id"], text(other["code"])) == (inlined, "f.inline_most()")
    send(bench, "goto", step=other["id"])
    assert [text(step["code"]) for step in bench._view.steps[-1]["others"]] == ["y.merge(0, 1)"]


def test_every_scheduling_method_has_a_form():
    def steps(*kinds):
        methods = (m for kind in kinds for name, m in inspect.getmembers(kind) if not name.startswith("_"))
        functions = filter(inspect.isfunction, methods)
        return {m.__name__ for m in functions if m.__annotations__["return"] in ("Self", "Tensor", "None")}

    others = {"apply", "undo", "redo", "goto", "save", "shrink", "input", "output", "full", "iota"}
    assert steps(wb.Tensor, wb.Fusion) - others <= set(FORMS)


@pytest.mark.parametrize(
    ("tensor", "loop", "form", "entered", "call"),
    [
        ("y", 1, "split", {"factor": " 2", "inner": False}, "y.split(1, 2, inner=False)"),
        ("y", 0, "split", {"factor": "K"}, "y.split(0, 'K')"),
        ("y", 2, "merge", {}, "y.merge(1, 2)"),
        ("y", 0, "reorder", {"to": 2}, "y.reorder({0: 2})"),
        ("y", 2, "parallelize", {}, "y.parallelize(2, 'TIDx')"),
        ("y", 0, "propagate", {"selected": ["shift"]}, "y.propagate(selected=[shift])"),
        ("y", None, "parallelize_like", {"types": ["TIDx"]}, "f.parallelize_like(y, types=['TIDx'])"),
        ("scaled", 1, "inline_at", {}, "scaled.inline_at(2)"),
        ("y", None, "inline_most", {"policy": "consumer_aware"}, "f.inline_most('consumer_aware')"),
        ("y", 0, "inline_selected_at", {"selected": ["scaled"]}, "f.inline_selected_at([scaled], y, 1)"),
        ("scaled", None, "compute_at", {}, "scaled.compute_at(y, 1)"),
        ("scaled", None, "replay_and_inline", {"position": "2"}, "scaled.replay_and_inline(y, 2)"),
        ("x", None, "cache_after", {}, "x.cache_after()"),
        ("flat", None, "set_memory", {}, "flat.set_memory('shared')"),
        ("scaled", None, "set_allocation_order", {"order": "1 0"}, "scaled.set_allocation_order([1, 0])"),
        ("flat", None, "rename", {"name": "<b>"}, "flat.rename('<b>')"),
    ],
)
def test_a_form_does_what_the_call_does(bench, f, tensor, loop, form, entered, call):
    before_inlining(f)
    expected = f.copy()
    exec(call, {"f": expected, **{t.name: t for t in expected.tensors}})
    select(bench, tensor, loop)
    submit(bench, form, **entered)
    assert notices(bench) == []
    assert f.step == expected.step
    assert f.svg() == expected.svg()


@pytest.mark.parametrize("form", [name for group in GROUPS.values() for name in group])
def test_any_form_on_any_tensor_takes_a_step_or_is_refused_with_a_reason(form):
    f = wb.Fusion()
    f.output(wb.neg(wb.sum(wb.set(f.input("x", ("N", 1, 4))))))
    bench, start = f.explore(), f.step
    for tensor in f.tensors:
        select(bench, tensor.name)
        submit(bench, form)
        assert (f.step == start) == bool(notices(bench))
        assert not any("failed" in notice for notice in notices(bench))
        f.goto(start)


@pytest.mark.parametrize("factor", ["", "0", "-3", "2.5", "4; import os", "9" * 40])
def test_a_bad_entry_is_explained_and_loses_nothing(bench, f, factor):
    before_inlining(f)
    history = f.history()
    submit(bench, "split", factor=factor)
    [notice] = notices(bench)
    assert "no fault of yours" not in notice
    assert f.history().equals(history)
    send(bench, "dismiss")
    assert notices(bench) == []


def test_sizes_are_set_from_their_form():
    f = wb.Fusion()
    f.output(f.input("x", ("M", "N")) * 2)
    submit(f.explore(), "set_sizes", sizes="M=3, N = 11")
    assert f.example_inputs()[0].shape == (3, 11)


def test_a_refusal_offers_its_fix(bench, f):
    select(bench, "scaled", 0)
    submit(bench, "split")
    [notice] = bench._view.notices
    assert notice["axes"] == [f["scaled"]._ir.loop[0]]
    send(bench, "fix", offer=notice["fixes"][0]["offer"])
    submit(bench, "split")
    assert (notices(bench), text(bench._view.now["code"])) == ([], "scaled.split(0, 4)")


def test_why_explains_the_selected_tensor_and_a_fix_is_taken_once(bench, f):
    select(bench, "scale")
    send(bench, "open", pane="why")
    limit, start = bench._view.why[0], f.step
    assert "squeezed by its consumer flat" in limit["text"]
    for _ in range(2):
        send(bench, "fix", offer=limit["fixes"][0]["offer"])
    assert (f.step, f["scale"].inline_position) == (start + 1, 3)
    assert [found["title"] for found in bench._view.why] == ["Inlining", "Promotion"]


def test_the_selection_outlives_a_step_back_past_its_tensor(bench, f):
    select(bench, "shift", 0)
    chosen = dict(bench._view.selection)
    send(bench, "goto", step=1)
    assert bench._view.selection["tensor"] == f["row"]._id
    send(bench, "move", to="last")
    assert bench._view.selection == chosen


def test_a_pane_that_fails_goes_blank_and_the_step_still_stands(bench, f, monkeypatch):
    monkeypatch.setattr("workbench_widgets.panes.picture.picture_parts", lambda *_: 1 / 0)
    f["y"].parallelize(0, "BIDx")
    assert (bench._view.now["id"], bench._view.picture["cards"]) == (f.step, [])
    assert "ZeroDivisionError" in notices(bench)[0]


def test_a_paste_that_stopped_says_so_at_its_line():
    view = wb.paste(TEST.replace("split(1,", "split(5,")).explore()._view
    [stopped] = [line for line in view.source if line["mark"] and line["mark"][0] == "stopped"]
    assert "split(5," in text(stopped["code"])
    assert "The paste stopped" in view.notices[0]["text"]
    assert len(view.picture["cards"]) == 7


def refusals(bench):
    found, at = {}, bench._view.selection
    while rest := [name for name in FORMS if name not in found]:
        found |= ask(bench, "refusals", tensor=at["tensor"], axis=at["axis"], forms=rest)
    return found


def test_a_step_that_would_be_refused_is_known_beforehand_with_its_reason(bench, f):
    select(bench, "scaled", 0)
    history, found = f.history(), refusals(bench)
    assert f.history().equals(history)
    with pytest.raises(wb.Error) as refused:
        f["scaled"].split(0, 4)
    assert found["split"] == str(refused.value)
    assert found["inline_most"] == "It would change nothing."
    assert found["parallelize"] == found["uninline"] == ""


def test_advice_on_a_state_that_was_left_is_not_worked_out(bench, f):
    assert ask(bench, "costs", at=f.step - 1, tensor=0) is None


def test_a_gap_has_its_cost_and_a_click_moves_the_position_either_way(bench, f):
    f.inline_most("consumer_aware")
    scale = f["scale"]
    costs = ask(bench, "costs", tensor=scale._id)
    assert [cost["current"] for cost in costs] == [False, False, False, True]
    assert costs[0]["label"].startswith("buffer 256 ")  # two tiles of 128
    assert costs[3]["label"].startswith("buffer 1 · work 6")  # once for each row
    for position in (0, 2, 3):
        send(bench, "inline", tensor=scale._id, position=position)
        assert (notices(bench), scale.inline_position) == ([], position)
    assert ask(bench, "costs", tensor=f["x"]._id) == []


def test_a_gap_that_is_too_deep_is_refused_with_the_reason(bench, f):
    cost = ask(bench, "costs", tensor=f["scale"]._id)[2]
    send(bench, "inline", tensor=f["scale"]._id, position=2)
    assert (cost["allowed"], notices(bench)) == (False, [cost["title"]])


def test_why_lists_the_problems_of_the_kernel_with_their_culprits(bench, f):
    f["scale"].parallelize(2, "BIDx")
    send(bench, "open", pane="why")
    shown = [(found["text"], found["tensors"]) for found in bench._view.why if found["tone"] == "error"]
    assert shown == [(problem.message, list(problem.tensors)) for problem in f.kernel().problems] != []


def test_why_says_what_maps_the_last_two_axes_clicked(bench, f):
    send(bench, "open", pane="why")
    select(bench, "x", 0)
    select(bench, "y", 0)
    assert repr(f.why_mapped("x:0", "y:0")) in [found["text"] for found in bench._view.why]


def test_a_step_marks_the_axes_that_it_made_or_changed(bench, f):
    before_inlining(f)
    y = f["y"].split(0, 2)
    assert bench._view.now["changed_axes"] == list(y._ir.loop[:2])
    y.parallelize(3, "TIDx")
    assert bench._view.now["changed_axes"] == [y._ir.loop[3]]


def test_two_branches_are_compared_by_their_kernels(bench, f):
    first, nests = f.step, [f.kernel().loop_nest]
    before_inlining(f)
    f.inline_most("consumer_aware")
    nests.append(f.kernel().loop_nest)
    shown = ask(bench, "comparison", listing="loop_nest", left=None, right=f.step)
    assert (shown["chosen"], shown["pictures"][1]) == ([first, f.step], f.svg())
    for side, nest in enumerate(nests, 1):
        assert [text(row[side]) for row in shown["rows"] if row[side] is not None] == nest.splitlines()
    assert f["scale"]._id in shown["differing"][0]
    assert f["x"]._id not in shown["differing"][0]
    assert any(differs for differs, _, _ in shown["rows"])
    same = ask(bench, "comparison", listing="source", left=f.step, right=f.step)
    assert not any(differs for differs, _, _ in same["rows"])


def test_the_script_rebuilds_the_present_state(bench, f):
    script, names = ask(bench, "file", kind="py").decode(), {}
    exec(script, names)
    assert names["f"].describe() == f.describe()
    assert "\n".join(map(text, ask(bench, "script"))) == script.rstrip()


def test_the_html_file_holds_each_state_and_no_name_can_end_its_script(bench, f):
    f["y"].rename("</script><script>alert(1)</script>")
    page = ask(bench, "file", kind="html").decode()
    assert page.count("</script>") == 2
    data = json.loads(page.split('type="application/json">')[1].split("</script>")[0])
    for number, step in enumerate(data["steps"]):
        f.goto(number)
        assert "".join(data["pieces"][piece] for piece in step["svg"]) == f.svg()
