"""Auto-schedule, Tune and timing in turns, without a browser."""

import json
import subprocess
import sys
import threading

import pytest

import workbench as wb
from support.driving import ask, notices, send, text
from support.failures import failed_log
from workbench.backends.runtime.cancel import raise_if_cancelled
from workbench.inspector import HistoryView
from workbench.measure.tune import _Trials
from workbench_widgets import jobs


@pytest.fixture
def f():
    f = wb.Fusion()
    f.output(wb.exp(f.input("x", (64, 512)), name="y"))
    return f


@pytest.fixture
def bench(f, monkeypatch):
    monkeypatch.setattr(jobs, "TUNING_SECONDS", 0)
    monkeypatch.setattr("workbench.measure.timings.SECONDS_EACH", 0.01)
    made = f.explore()
    yield made
    made.close()


def finished(bench, do, **details):
    send(bench, "stage", do=do, **details)
    bench._results._runs[-1].thread.join()
    return json.loads(json.dumps(bench._view.results, allow_nan=False))


def made_endless(monkeypatch, function):
    """The event that is set when it has been called."""
    started = threading.Event()

    def endless(*_, **__):
        started.set()
        while not threading.Event().wait(0.01):
            raise_if_cancelled()

    monkeypatch.setattr(function, endless)
    return started


def column(table, name):
    return [row[table["columns"].index(name)] for row in table["rows"]]


@pytest.mark.parametrize("target", ["cuda", "cpu"])
def test_each_automatic_step_has_its_reason_and_one_undo_takes_all_back(bench, f, target):
    f["y"].split(0, 2)
    before, report = f.step, f.copy().auto_schedule(target)
    send(bench, "auto", target=target)
    steps = [step for step in bench._view.steps if step["reason"]]
    assert [step["id"] for step in steps] == list(report.steps)
    [(kernel, declined)] = [line for line in steps[-1]["report"] if line[1]]
    assert "pointwise" in kernel
    for scheduler, why in report.kernels[0].declined.items():
        assert any(scheduler in line and line.endswith(why) for line in declined)
    send(bench, "undo")
    assert f.step == before
    for _ in range(2):
        send(bench, "redo")
        assert (f.step, notices(bench)) == (steps[-1]["id"], [])


def test_with_no_output_there_is_nothing_to_schedule_or_tune(bench, f):
    f.undo()
    send(bench, "auto", target="cpu")
    assert "no output" in notices(bench)[0]
    assert "no output" in finished(bench, "tune")["problems"][0]["text"]


def test_a_serial_run_says_so_and_two_runs_can_be_timed_in_turns(bench, f):
    assert finished(bench, "run")["serial"]
    send(bench, "auto", target="cpu")
    shown = finished(bench, "run")
    assert not shown["serial"]
    assert column(shown["timing"], "copy_share")[0].endswith("%")
    rivals = finished(bench, "race", steps=shown["timed_steps"])["rivals"]
    assert column(rivals, "step") == ["3", str(f.step)]
    assert set(column(rivals, "verdict")) in ({"fastest", "slower"}, {"within noise"})


def test_a_run_that_cannot_be_timed_says_why_and_adds_no_row(bench, monkeypatch):
    monkeypatch.setattr("workbench.measure.timings.make_runner", lambda *_: 1 / 0)
    assert "ZeroDivisionError" in finished(bench, "run")["problems"][0]["text"]
    assert bench.timings.empty


def test_the_tuned_schedule_is_taken_once_and_not_from_under_the_user(bench, f):
    expected = f.copy()
    expected.auto_schedule()
    assert column(finished(bench, "tune")["rivals"], "schedule") == ["automatic", "start (step 3)"]
    f["y"].split(0, 2)
    by_hand = f.step
    send(bench, "stage", do="take", unasked=True)
    assert f.step == by_hand
    for _ in range(2):
        send(bench, "stage", do="take")
        assert (f.describe(), len(f.history())) == (expected.describe(), len(expected.history()) + 1)


def test_tuning_leaves_the_widget_free_and_can_be_cancelled(bench, f, monkeypatch):
    started = made_endless(monkeypatch, "workbench.measure.tune.take_turns")
    send(bench, "stage", do="tune")
    assert started.wait(60)
    send(bench, "move", to="back")
    assert (f.step, bench._view.results["doing"]) == (2, "Tuning")
    assert "cancelled" in finished(bench, "cancel")["problems"][0]["text"]
    send(bench, "stage", do="take")
    assert len(f.history()) == 4


def test_cancel_keeps_the_trials_so_far_and_later_runs_keep_them_too(bench, f, monkeypatch):
    start, attempt, made = f.step, _Trials.attempt, []

    def until_cancelled(trials, knobs):
        if sum(map(bool, made)) == 2:
            bench._toolbar.cancel.click()
            raise_if_cancelled()
        made.append(attempt(trials, knobs))
        return made[-1]

    assert bench.trials.empty
    finished(bench, "tune")
    monkeypatch.setattr(jobs, "TUNING_SECONDS", 600)
    monkeypatch.setattr(_Trials, "attempt", until_cancelled)
    assert finished(bench, "tune")["cut_short"]
    send(bench, "stage", do="take", unasked=True)
    assert f.step == start

    contests = finished(bench, "run")["contests"]
    assert [len(contest["rivals"]["rows"]) for contest in contests] == [4, 2]
    assert bench.trials.run.tolist() == [1, 1, 2, 2, 2, 2]
    assert (bench.trials.median_ms[:-1] > 0).all()
    expected = f.copy()
    expected.auto_schedule(inputs=f.example_inputs(), knobs=bench.trials.knobs[2])
    send(bench, "stage", do="take", number=2)
    assert f.describe() == expected.describe()


def test_a_script_that_leaves_a_workbench_open_ends_quietly():
    script = (
        "import workbench as wb; f = wb.Fusion(); f.output(-f.input('x', (8,))); b = f.explore(); b.run()"
    )
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert "Traceback" not in ended.stderr


def test_a_long_check_can_give_way_to_the_timing_alone(bench, f, monkeypatch):
    started = made_endless(monkeypatch, "workbench.Fusion.check")
    send(bench, "stage", do="run")
    assert started.wait(60)
    send(bench, "stage", do="cancel")
    assert column(finished(bench, "race", steps=[f.step])["rivals"], "correct") == ["True"]
    assert bench.timings.schedule.tolist() == ["step 3"]


def test_automatic_schedules_are_told_apart_by_their_targets(bench, f):
    send(bench, "auto", target="cuda")
    end = f.step
    send(bench, "auto", target="cpu")
    title = f"the automatic schedule for cuda that ends at step {end}"
    assert [text(other["code"]) for step in bench._view.steps for other in step["others"]] == [title]
    assert [end, title] in ask(bench, "comparison", listing="loop_nest", left=None, right=f.step)["steps"]


def test_tune_tells_its_progress_and_leaves_a_cuda_schedule_in_place(bench, f, monkeypatch, caplog):
    monkeypatch.setattr("workbench.backends.cuda.toolkit.can_use_gpu", lambda: False)
    send(bench, "auto", target="cuda")
    step, shown = f.step, finished(bench, "tune")
    assert (shown["search"]["trials"], shown["search"]["seconds_left"]) == (1, 0)
    assert shown["search"]["best"].endswith("ms, automatic")
    assert "Your schedule is for a GPU, but this machine tunes for the CPU" in shown["stays"]
    assert "was for cuda" not in caplog.text
    send(bench, "stage", do="take", unasked=True)
    assert f.step == step
    send(bench, "stage", do="take")
    assert HistoryView(f).target() == "cpu"


def test_tune_waits_for_a_run_and_keeps_its_verdict_in_view(bench, monkeypatch):
    check, may_end = wb.Fusion.check, threading.Event()
    monkeypatch.setattr(wb.Fusion, "check", lambda *a, **k: may_end.wait(60) and check(*a, **k))
    for do in ("run", "tune", "tune"):
        send(bench, "stage", do=do)
    assert (bench._view.results["kind"], bench._view.results["waiting"]) == ("check", ["Tune"])
    may_end.set()
    bench._results._runs[-1].thread.join()
    shown = bench._view.results
    assert (shown["kind"], shown["right"], shown["before"]["right"]) == ("tune", True, True)


def test_cancel_also_drops_the_run_that_waits(bench, monkeypatch):
    started = made_endless(monkeypatch, "workbench.Fusion.check")
    send(bench, "stage", do="run")
    send(bench, "stage", do="tune")
    assert started.wait(60)
    assert "cancelled" in finished(bench, "cancel")["problems"][0]["text"]
    assert bench.trials.empty


def test_timing_in_turns_renews_the_rows_at_their_own_sizes(bench, f):
    send(bench, "example", title="Bias and ReLU")
    f.set_sizes(M=8, N=100)
    bench.run()
    f.set_promotion("minimal")
    bench.run()
    f.set_sizes(M=4, N=10)
    bench.run()
    f.goto(3)
    bench.run()
    before = bench.timings
    shown = finished(bench, "race", steps=bench._view.results["timed_steps"], by_fusion=True)
    after = bench.timings
    assert after.shapes.tolist() == before.shapes.tolist()
    assert after.shapes.tolist() == ["[100], [8, 100]"] * 2 + ["[10], [4, 10]", "[64, 512]"]
    assert [bool(verdict) for verdict in after.verdict] == [True, True, False, False]
    assert column(shown["timings"], "verdict") == after.verdict.tolist()
    assert column(shown["timings"], "fusion") == ["Bias and ReLU"] * 3 + ["y: exp"]
    assert after.differs[0] == "without f.set_promotion('minimal')"
    assert after.differs[2] == f.history().code[after.step[2]]
    assert all(float(cell.replace(",", "")) > 0 for cell in column(shown["timings"], "compile_ms"))


def test_a_fault_is_bisected_and_minimized(bench, f):
    assert "No step" in finished(bench, "bisect")["summary"]
    f.output(wb.sin(wb.neg(f["x"])))
    f["y"].parallelize(0, "TIDx").parallelize(1, "TIDx")
    culprit = f.step
    f["y"].set_allocation_order([0, 1])
    shown = finished(bench, "bisect")
    assert (text(shown["code"][0]), len(shown["problems"])) == ("y.parallelize(1, 'TIDx')", 1)
    send(bench, "stage", do="take", unasked=True)
    assert f.step == culprit

    expected = f.minimize()
    assert "\n".join(map(text, finished(bench, "minimize")["code"])) == expected.reproducer.rstrip()
    send(bench, "stage", do="take", unasked=True)
    assert f.step == culprit
    send(bench, "stage", do="take")
    assert f.describe() == expected.fusion.describe()
    send(bench, "undo")
    assert f.step == culprit


def test_bisect_claims_nothing_that_it_did_not_check():
    bench = wb.paste("auto x = makeSymbolicTensor(2);\nfusion.addInput(x);").explore()
    shown = finished(bench, "bisect")
    assert (shown["right"], shown["summary"]) == (False, "")
    assert "no output" in shown["problems"][0]["text"]

    bench = wb.paste(failed_log("in_the_segmenter")).explore()
    assert finished(bench, "bisect")["notes"] == [
        "This search did not look for the failure that the pasted text reports."
    ]


def test_shrink_is_one_change(bench, f):
    send(bench, "shrink", elements=2**20)
    assert ("nothing is shrunk" in notices(bench)[0], len(f.history())) == (True, 4)
    small = f.shrink(512)
    send(bench, "shrink", elements=512)
    assert f["x"].shape == small["x"].shape != (64, 512)
    send(bench, "undo")
    assert f["x"].shape == (64, 512)
