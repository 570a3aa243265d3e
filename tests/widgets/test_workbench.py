"""The widget without a browser: messages go in as the view sends them, and its traits are read."""

import asyncio
import inspect
import json
import threading

import pytest

import workbench as wb
from support.lab import tour_cells
from workbench.backends.cancel import raise_if_cancelled
from workbench.backends.listing import Listing
from workbench.fusion.scheduling import Scheduling
from workbench.ir.diagnostics import refusal
from workbench_widgets.forms import FORMS

TEST = tour_cells()[1].partition("\n")[2]


@pytest.fixture
def f():
    return wb.paste(TEST.replace("600", "6").replace("1000", "200"))


@pytest.fixture
def bench(f):
    made = f.explore()
    yield made
    made.close()


def send(bench, action, **details):
    bench._view._handle_custom_msg(json.loads(json.dumps({"action": action, **details})), [])


def select(bench, name, loop=None):
    tensor = bench.fusion[name]._ir
    send(bench, "select", tensor=tensor.id, axis=None if loop is None else tensor.loop[loop])


def submit(bench, name, /, **entered):
    pane = bench._view.schedule
    [form] = [form for group in pane["groups"] for form in group["forms"] if form["name"] == name]
    values = {field["name"]: field["value"] for field in form["fields"]} | entered
    send(bench, "apply", form=name, tensor=pane["tensor"], values=values)


def text(line):
    return "".join(piece for _, piece in line)


def notices(bench):
    return [notice["text"] for notice in bench._view.notices]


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


def test_a_step_taken_in_a_cell_shows_in_every_workbench(bench, f):
    other = f.explore()
    f["y"].parallelize(0, "BIDx")
    for view in (bench._view, other._view):
        assert (text(view.now["code"]), view.now["effect"]) == ("y.parallelize(0, 'BIDx')", "changes y")
    other.close()
    f.undo()
    assert bench._view.now["id"] == f.step != other._view.now["id"]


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
    def steps(kind, returning):
        methods = [m for name, m in vars(kind).items() if inspect.isfunction(m) and not name.startswith("_")]
        return {m.__name__ for m in methods if m.__annotations__["return"] in returning}

    assert steps(wb.Tensor, ("Self", "Tensor")) | steps(Scheduling, ("None",)) <= set(FORMS)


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


@pytest.mark.parametrize("form", FORMS)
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
    assert "whole number" in notice or "at least 1" in notice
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
    monkeypatch.setattr("workbench_widgets.bench.picture_pane", lambda scene: 1 / 0)
    f["y"].parallelize(0, "BIDx")
    assert (bench._view.now["id"], bench._view.picture["cards"]) == (f.step, [])
    assert "ZeroDivisionError" in notices(bench)[0]


def test_a_paste_that_stopped_says_so_at_its_line():
    view = wb.paste(TEST.replace("split(1,", "split(5,")).explore()._view
    [stopped] = [line for line in view.source if line["mark"] and line["mark"][0] == "stopped"]
    assert "split(5," in text(stopped["code"])
    assert "The paste stopped" in view.notices[0]["text"]
    assert len(view.picture["cards"]) == 7


def test_run_checks_lists_and_times_each_schedule(bench, f):
    assert bench.timings.empty
    bench.run()
    f.undo()
    bench.run()
    results = bench._view.results
    assert (results["right"], results["doing"], results["problems"]) == (True, "", [])
    assert "\n".join(map(text, results["listings"]["source"])) == f.kernel().source.rstrip()
    assert list(bench.timings["last_step"]) == ["f.inline_most()", "y.propagate()"]
    assert (bench.timings["median_ms"] > 0).all()
    assert len(results["timings"]["rows"]) == 2
    json.dumps(bench._view.get_state(), allow_nan=False)


@pytest.mark.numba_cuda
def test_run_lists_the_ptx(bench, f):
    bench.run()
    assert "\n".join(map(text, bench._view.results["listings"]["ptx"])) == f.kernel().ptx.rstrip()


def test_ptx_that_cannot_be_had_costs_nothing_else(bench, monkeypatch):
    def unavailable(_):
        raise refusal("numba-cuda-missing", "There is no compiler.")

    monkeypatch.setattr(Listing, "ptx", property(unavailable))
    bench.run()
    results = bench._view.results
    assert (results["right"], results["missing"]) == (True, {"ptx": "There is no compiler."})
    assert len(bench.timings) == 1


def test_a_faulty_schedule_is_explained_and_not_timed(bench, f):
    f["scale"].parallelize(2, "BIDx")
    bench.run()
    results = bench._view.results
    assert not results["right"]
    assert [problem["text"] for problem in results["problems"]] == [p.message for p in f.check().problems]
    assert "loop_nest" in results["listings"]
    assert bench.timings.empty


def test_running_nothing_says_what_is_missing():
    bench = wb.Fusion().explore()
    bench.run()
    assert "no output" in bench._view.results["problems"][0]["text"]


def test_a_run_leaves_the_widget_free_and_can_be_cancelled(bench, f, monkeypatch):
    started = threading.Event()

    def endless(*_):
        started.set()
        while True:
            raise_if_cancelled()

    monkeypatch.setattr(wb.Fusion, "check", endless)
    bench._toolbar.run.click()
    assert started.wait(30)
    run, last = bench._results.running, f.step
    bench._toolbar.moves["back"].click()
    assert (bench._view.now["id"], bench._view.results["doing"]) == (last - 1, "Checking")
    bench._toolbar.cancel.click()
    run.thread.join(30)
    assert [problem["text"] for problem in bench._view.results["problems"]] == ["The run was cancelled."]
    assert bench._toolbar.run.layout.display is None


def test_a_saved_notebook_keeps_a_picture(bench, f):
    bundle = bench._repr_mimebundle_()
    assert bundle["image/svg+xml"] == f.svg()
    assert "application/vnd.jupyter.widget-view+json" in bundle
