import re

import numpy as np
import pytest

import workbench as wb
from workbench.backends import runners
from workbench.measure import tune
from workbench.measure.tune import _Trials

pytestmark = pytest.mark.usefixtures("brief_timings")


def by_hand():
    f = wb.Fusion()
    f.output(wb.sum(f.input("x", (300, 1000)) * 2, [1])).split(0, 7)
    return f


@pytest.fixture
def three_trials(monkeypatch):
    """Each new kernel takes half as long as the one before, and the user interrupts after the third."""
    programs, attempt = [], _Trials.attempt

    def seconds(runner):
        programs.extend([runner._program] * (runner._program not in programs))
        return 0.001 / 2 ** programs.index(runner._program)

    def until_interrupted(trials, knobs):
        if len(programs) == 3:
            raise KeyboardInterrupt
        return attempt(trials, knobs)

    monkeypatch.setattr(runners.CpuRunner, "seconds", seconds)
    monkeypatch.setattr(_Trials, "attempt", until_interrupted)
    return programs


def test_the_best_becomes_a_branch_and_the_schedule_by_hand_is_kept(three_trials):
    f = by_hand()
    step, described = f.step, f.describe()
    table = f.tune(seconds=600, backend="cpu")
    assert table.chosen.tolist() == [True, False, False, False]
    assert table.verdict.tolist() == ["slower", "slower", "slower", "fastest"]
    assert table.schedule[2:].tolist() == ["automatic", f"start (step {step})"]
    assert (table.vs_best.tolist(), table.knobs[3]) == ([2, 4, 8, 1], None)
    assert f.kernel().program == three_trials[2]
    [x] = f.example_inputs()
    np.testing.assert_allclose(f.run(x)[0], (x * 2).sum(1), atol=1e-3)

    again = by_hand()
    again.auto_schedule("cpu", knobs=table.knobs[0])
    assert len(again.history()) == len(f.history())
    f.goto(step)
    assert f.describe() == described


def test_a_fast_trial_with_wrong_values_is_not_chosen(three_trials, monkeypatch):
    run = runners.CpuRunner.run

    def right_only_at_first(runner):
        is_right = three_trials[:1] in ([], [runner._program])
        runner.seconds()
        return [out + (not is_right) for out in run(runner)]

    monkeypatch.setattr(runners.CpuRunner, "run", right_only_at_first)
    table = by_hand().tune(seconds=600, backend="cpu")
    assert table.schedule[0] == "automatic"
    assert table.correct.tolist() == [True, False, False, False]


def test_with_no_time_the_automatic_schedule_is_the_only_trial():
    f, plain = by_hand(), by_hand()
    plain.auto_schedule()
    assert f.tune(seconds=0).schedule.tolist() == ["automatic", "start (step 5)"]
    assert f.describe() == plain.describe()


@pytest.mark.parametrize(
    "options", [{"seconds": -1}, {"seconds": "1"}, {"backend": "simulator"}, {"backend": "reference"}]
)
def test_a_refusal_changes_nothing(options):
    f = by_hand()
    with pytest.raises(wb.Error):
        f.tune(**options)
    assert f.history().equals(by_hand().history())


def interrupt(*_, **__):
    raise KeyboardInterrupt


def test_a_second_interrupt_skips_the_final_and_keeps_the_trials(three_trials, monkeypatch):
    monkeypatch.setattr("workbench.measure.tune.race", interrupt)
    f = by_hand()
    table = f.tune(seconds=600, backend="cpu")
    assert table.median_ms[:3].tolist() == [0.25, 0.5, 1]
    assert not table.finalist.any()
    assert f.kernel().program == three_trials[2]


def test_an_interrupt_after_the_last_trial_still_gives_the_table(three_trials, monkeypatch):
    monkeypatch.setattr("workbench.measure.timings.copy_gb_per_s", interrupt)
    f = by_hand()
    with pytest.warns(UserWarning, match="was interrupted"):
        table = f.tune(seconds=600, backend="cpu")
    assert table.median_ms.tolist() == [0.25, 0.5, 1, 0.125]
    f.auto_schedule("cpu", knobs=table.knobs[0])
    assert f.kernel().program == three_trials[2]


def test_progress_has_the_trials_the_time_left_and_the_best(three_trials):
    heard = []
    table = by_hand().tune(seconds=600, backend="cpu", progress=heard.append)
    assert (heard[0].trials, heard[0].best, heard[0].best_ms) == (1, "automatic", 1)
    assert (heard[-1].trials, heard[-1].best, heard[-1].best_ms) == (3, table.schedule[0], 0.25)
    assert 600 >= heard[0].seconds_left > heard[-1].seconds_left > 0


def test_kernels_are_numbered_as_in_the_report(three_trials):
    f = wb.Fusion()
    x = f.input("x", (300, 1000))
    f.output(wb.sum(x, [1])), f.output(wb.sum(f.input("z", (700, 64)), [0]))
    first = f.copy().auto_schedule("cpu").knobs
    table = f.tune(seconds=600, backend="cpu")
    for name, knobs in zip(table.schedule[:2], table.knobs, strict=False):
        changed = {number for number in (1, 2) if knobs[number - 1] != first[number - 1]}
        assert set(map(int, re.findall(r"kernel (\d)", name))) == changed != set()


@pytest.mark.parametrize(("target", "is_said"), [("cuda", True), ("cpu", False), (None, False)])
def test_a_change_of_target_is_announced(target, is_said, caplog):
    f = by_hand()
    if target:
        f.auto_schedule(target)
    step = f.step
    f.tune(seconds=0, backend="cpu")
    assert (f"was for cuda, and the tuned one is for cpu. f.goto({step})" in caplog.text) == is_said


def test_a_start_that_is_faulty_or_endless_has_its_reason(monkeypatch):
    f = by_hand()
    f.outputs[0].parallelize(0, "TIDx").parallelize(1, "TIDx")
    assert f.copy().tune(seconds=0, backend="cpu").problem.tolist() == ["", f.check().problems[0].message]
    monkeypatch.setitem(tune._MOST_STATEMENTS, "cpu", 1000)
    assert "far too long" in by_hand().tune(seconds=0, backend="cpu").problem[1]


def test_the_compile_time_is_that_of_the_first_compilation():
    f = by_hand()
    f.check()
    first, again = (f.time(backend="cpu").compile_ms[0] for _ in range(2))
    assert first == again > 0
