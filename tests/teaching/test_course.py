"""The exercises in notebooks/exercises."""

import inspect
import re

import pytest

import workbench as wb
from support.course import EXERCISES, LESSONS, exercises, modules, sources
from support.notebooks import FOLDER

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


def test_the_schedule_to_copy_is_the_one_in_the_log():
    logged = wb.paste((FOLDER / "logs" / "activation.log").read_text(encoding="utf-8"))
    solved = EXERCISES["reading_nvfuser.by_hand"].solved()
    theirs, ours = ({x.parallel_type: x.extent for x in f.outputs[0].loop_domain} for f in (logged, solved))
    assert theirs == ours | {"Unswitch": 1}
