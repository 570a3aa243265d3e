"""The exercises in notebooks/exercises."""

import inspect
import re

import pytest

import workbench as wb
from support.course import EXERCISES, LESSONS, exercises, modules, sources

each_exercise = pytest.mark.parametrize("exercise", EXERCISES.values(), ids=EXERCISES)


@each_exercise
def test_the_solution_passes(exercise):
    verdict = exercise.check(exercise.solved())
    assert verdict.passed, verdict


@each_exercise
def test_the_starting_point_fails(exercise):
    assert not exercise.check(exercise.start())


@each_exercise
def test_there_are_hints_and_the_solution_has_comments(exercise, capsys):
    exercise.hint()
    assert capsys.readouterr().out.startswith("Hint 1")
    exercise.solution()
    assert "  # " in capsys.readouterr().out


@pytest.mark.parametrize("name", [name for name, x in EXERCISES.items() if x.title.startswith("Fix")])
def test_dropping_the_schedule_fixes_nothing(name):
    f = EXERCISES[name].start()
    f.clear_schedule()
    assert not EXERCISES[name].check(f)


def test_every_exercise_is_set_by_a_lesson():
    checked = []
    for lesson, notebook in LESSONS.items():
        calls = re.findall(r"^(\w+)\.(\w+)\.check\(f\)", "\n".join(sources(notebook, "code")), re.M)
        assert len(calls) >= 2, lesson
        checked += [f"{modules(lesson)[alias]}.{name}" for alias, name in calls]
    assert sorted(checked) == sorted(EXERCISES)


def _calls(text):
    """The names of the API that a text uses as code: after a dot, before a bracket, or with an underscore."""
    words = {*re.findall(r"\.(\w+)", text), *re.findall(r"(\w+)\(", text), *re.findall(r"\w+_\w+", text)}
    return words & {*wb.__all__, *dir(wb.Fusion), *dir(wb.Tensor)}


def test_tasks_hints_and_solutions_name_only_calls_that_a_lesson_has_shown():
    shown, early = set(), {}
    for lesson, notebook in LESSONS.items():
        shown |= _calls("\n".join(cell.source for cell in notebook.cells))
        for module in modules(lesson).values():
            for name, x in exercises(module).items():
                texts = [x.task, *x._hints, *(m.hint for m in x._mistakes), inspect.getsource(x._solution)]
                if unknown := _calls("\n".join(texts)) - shown:
                    early[f"{module}.{name}"] = unknown
    assert early == {}


def _column_at_a_time(f):
    f["y"].split(0, 4).split(2, 8).reorder({2: 0, 0: 1, 3: 2, 1: 3})


def _through_shared_memory_by_rows(f):
    y = f["y"].tile([0, 1], [32, 32]).propagate().merge(0).parallelize(0, "BIDx")
    f.parallelize_like(y.propagate())
    f["tile"].set_memory("shared").parallelize(1, "TIDx")
    y.parallelize(2, "TIDx")


def _with_the_offered_fix(tensor, which):
    return lambda f: f.apply(f.why(tensor).fixes[which])


@pytest.mark.parametrize(
    ("name", "answer"),
    [
        ("transforms.tiles", _column_at_a_time),
        ("inlining.one_nest", lambda f: (f["y"].propagate(), f.inline_most())),
        ("inlining.stuck", _with_the_offered_fix("a", 0)),
        ("threads.other_block", lambda f: f.parallelize_like("e")),
        ("layout.transpose", _through_shared_memory_by_rows),
        ("stencils.halo", lambda f: f["across"].compute_at(f["down"].split(1, 4).reorder({1: 0}), 1)),
    ],
)
def test_another_answer_passes_too(name, answer):
    answer(f := EXERCISES[name].start())
    verdict = EXERCISES[name].check(f)
    assert verdict.passed, verdict


@pytest.mark.parametrize(
    ("name", "trick"),
    [
        ("inlining.columns", lambda f: (f["e"].compute_inline(), f["total"].compute_inline())),
        ("threads.one_each", lambda f: f.auto_schedule("cuda")),
        ("layout.channels_last", lambda f: f["y"].set_allocation_order((0, 1, 2))),
    ],
)
def test_dodging_the_point_does_not(name, trick):
    trick(f := EXERCISES[name].start())
    assert not EXERCISES[name].check(f)
