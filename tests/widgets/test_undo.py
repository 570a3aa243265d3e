"""Undoing whole changes, and what each branch keeps."""

import random

import pytest

import workbench as wb
from support.driving import ask, build, edit, paste, send, small, submit, text
from support.lab import tour_cells

TEST = tour_cells()[1].partition("\n")[2]


STOPPED = TEST.replace("inlineMost();", "y->frobnicate();")


def shown(bench):
    """The steps of the branch, the present one, and the pasted text with its marks."""
    view = bench._view
    source = [(text(line["code"]), line["mark"]) for line in view.source]
    return [text(step["code"]) for step in view.steps], view.now["id"], source


@pytest.mark.parametrize("seed", range(4))
def test_undo_and_redo_retrace_steps_deletions_edits_and_fresh_starts(seed):
    rng, bench = random.Random(seed), wb.paste(TEST).explore()
    states = [(bench.fusion.describe(), bench.fusion.step)]
    for _ in range(6):
        steps = bench._view.steps[1:]
        inputs = [step["id"] for step in steps if "f.input" in text(step["code"])]
        match rng.choice(["add", "delete", "delete last", "edit", "start"]) if inputs else "add":
            case "add":
                build(bench, "input", shape="5")
            case "delete":
                send(bench, "delete", step=rng.choice(steps)["id"])
            case "delete last":
                send(bench, "delete", step=steps[-1]["id"])
            case "edit":
                edit(bench, rng.choice(inputs), dtype="float64")
            case "start":
                send(bench, "example", title=rng.choice(["Reshape", "Softmax", "TVM"]))
        if bench.fusion.step != states[-1][1]:
            states.append((bench.fusion.describe(), bench.fusion.step))
    for action, expected in [("undo", states[-2::-1]), ("redo", states[1:])]:
        for state in expected:
            send(bench, action)
            assert (bench.fusion.describe(), bench.fusion.step) == state


def test_a_deleted_last_step_stays_deleted_until_undo(tmp_path):
    submit(bench := small().explore(), "split")
    before = shown(bench)
    send(bench, "delete", step=4)
    send(bench, "move", to="last")
    assert shown(bench)[:2] == (before[0][:-1], 3)
    bench.fusion.save(tmp_path / "a.fusion.json")
    assert shown(wb.load(tmp_path / "a.fusion.json").explore()) == shown(bench)
    send(bench, "move", to="back")
    send(bench, "undo")
    assert shown(bench) == before


def test_an_edit_keeps_the_arguments_that_were_not_changed():
    def made(first, second):
        f = wb.Fusion()
        x = f.input(first, (4, 6), contiguity=(False, True), strides=(12, 1))
        wb.sign(x, name=second, nvfuser=True)
        return f

    bench = made("x", "y").explore()
    edit(bench, 2, name="b")
    edit(bench, 1, name="a")
    assert bench.fusion.export("python") == made("a", "b").export("python")


def test_a_click_that_is_repeated_before_its_step_shows_counts_once():
    bench = small().explore()
    split = {
        "form": "split",
        "tensor": 1,
        "values": {"axis": 0, "factor": "2", "inner": True, "tail": "guard"},
    }
    for seen, step in [(3, 4), (3, 4), (4, 5)]:
        send(bench, "apply", seen=seen, **split)
        assert bench.fusion.step == step


def test_each_branch_keeps_its_own_pasted_text_and_stop():
    bench = wb.paste(STOPPED).explore()
    stopped, end = shown(bench), bench.fusion.step
    for start in (lambda: paste(bench, TEST), lambda: send(bench, "example", title="Reshape")):
        start()
        assert (bench.fusion.stopped, bench._view.stopped) == (None, "")
        send(bench, "goto", step=end)
        assert shown(bench) == stopped
        assert "frobnicate" in bench._view.stopped


@pytest.mark.filterwarnings("ignore:The paste stopped")  # pytest sets the widget's own filter aside
def test_no_pane_passes_a_stopped_paste_off_as_its_program(monkeypatch):
    monkeypatch.setattr("workbench_widgets.jobs.TUNING_SECONDS", 0)
    monkeypatch.setattr("workbench.measure.timings.SECONDS_EACH", 0.01)
    bench = wb.paste(STOPPED.replace("600", "6")).explore()
    for details in [{"do": "run"}, {"do": "race", "steps": [bench.fusion.step]}, {"do": "tune"}]:
        send(bench, "stage", **details)
        bench._results._runs[-1].thread.join()
        assert "frobnicate" in bench._view.results["stopped"]
    assert (bench.timings.empty, bench.trials.correct.tolist()) == (True, [False, False])
    compared = ask(bench, "comparison", listing="loop_nest", left=None, right=bench.fusion.step)
    files = [ask(bench, "file", kind=kind).decode() for kind in ("py", "cpp", "svg", "dot", "html")]
    for page in [*compared["pictures"], *files, ask(bench, "cell")]:
        assert "paste stopped" in page


def test_a_tick_goes_with_the_step_that_earned_it():
    def marks():
        return [line["mark"][0] for line in bench._view.source if line["mark"]]

    bench = wb.paste(TEST).explore()
    assert marks() == ["holds"]
    send(bench, "delete", step=bench.fusion.step)
    assert marks() == ["unchecked"]
    send(bench, "undo")
    assert marks() == ["holds"]
