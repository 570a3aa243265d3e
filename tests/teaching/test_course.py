"""The exercises in notebooks/exercises."""

import importlib

import pytest

import workbench as wb
from support.notebooks import FOLDER, read

LESSONS = {path.stem[3:]: path for path in sorted(FOLDER.glob("*.ipynb")) if "tour" not in path.stem}
EXERCISES = {
    f"{lesson}.{name}": value
    for lesson in LESSONS
    for name, value in vars(importlib.import_module(f"exercises.{lesson}")).items()
    if isinstance(value, wb.Exercise)
}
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


@pytest.mark.parametrize("name", [name for name, x in EXERCISES.items() if x.title.startswith("Mend")])
def test_dropping_the_schedule_mends_nothing(name):
    f = EXERCISES[name].start()
    f.clear_schedule()
    assert not EXERCISES[name].check(f)


@pytest.mark.parametrize("lesson", LESSONS)
def test_a_lesson_sets_each_of_its_exercises(lesson):
    code = "\n".join(cell.source for cell in read(LESSONS[lesson]).cells if cell.cell_type == "code")
    names = [name.partition(".")[2] for name in EXERCISES if name.startswith(f"{lesson}.")]
    assert f"from exercises import {lesson} as ex" in code
    assert len(names) >= 2
    assert [name for name in names if f"ex.{name}.check(f)" not in code] == []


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
        ("broadcasts.squeezed", _with_the_offered_fix("gain", 1)),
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
        ("threads.other_block", lambda f: f["e"].set_memory("global")),
        ("reductions.two_halves", lambda f: f["row"].set_memory("shared")),
        ("layout.channels_last", lambda f: f["y"].set_allocation_order((0, 1, 2))),
        ("indirect_loads.padding", lambda f: f["y"].out_of_bounds("clamp")),
    ],
)
def test_dodging_the_point_does_not(name, trick):
    trick(f := EXERCISES[name].start())
    assert not EXERCISES[name].check(f)
