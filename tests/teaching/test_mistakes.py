"""What `check` says of an attempt that fails, in any teacher's exercise."""

import pytest

import workbench as wb
from workbench import goals


def chain(shape=(16, 64)):
    f = wb.Fusion()
    f.output(wb.neg(wb.exp(f.input("x", shape), name="inner"), name="out"))
    return f


RECIPE = {
    "split": lambda f: f["out"].split(1, 32),
    "propagate": lambda f: f["out"].propagate(),
    "parallelize": lambda f: f["out"].parallelize(0, "BIDx").parallelize(2, "TIDx"),
    "parallelize_like": lambda f: f.parallelize_like("out"),
    "inline": lambda f: f.inline_most(),
}


def take(f, steps):
    for step in steps:
        RECIPE[step](f)
    return f


def exercise(*asked, title="Launch", start=chain, solution=lambda f: take(f, RECIPE), **options):
    return wb.Exercise(title, "Do it.", start=start, goals=asked, solution=solution, **options)


@pytest.mark.parametrize(
    ("steps", "words"),
    [
        ("split parallelize parallelize_like inline", "loops of inner do not match those of out"),
        ("propagate split parallelize parallelize_like inline", "after its last split"),
        ("split propagate parallelize", "You can inline inner"),
        ("split propagate parallelize parallelize_like", "You can inline inner"),
    ],
)
def test_a_step_that_the_recipe_lacks_is_named(steps, words):
    launch = exercise(goals.buffers_at_most(1), goals.trips_at_most(2))
    verdict = launch.check(take(launch.start(), steps.split()))
    assert words in verdict.hint
    assert repr(verdict).endswith(f"  Hint: {verdict.hint}")


def test_parallel_types_that_were_not_copied_are_named():
    launch = exercise(goals.trips_at_most(2), solution=lambda f: take(f, list(RECIPE)[:-1]))
    hint = launch.check(take(launch.start(), ["split", "propagate", "parallelize"])).hint
    assert 'not copied to inner. Call f.parallelize_like("out")' in hint


def test_a_step_is_not_suggested_if_it_would_not_help_or_the_solution_does_without():
    wide = exercise(goals.threads_at_least(64))
    assert wide.check(take(wide.start(), list(RECIPE)[:-1])).hint is None
    placed = exercise(goals.buffers_at_most(64), solution=lambda f: f["inner"].compute_at("out", 1))
    assert placed.check(take(placed.start(), ["split", "propagate"])).hint is None


def test_scheduling_an_input_is_named():
    loops = exercise(goals.loops("out", [16, 2, 32]), solution=RECIPE["split"])
    (f := loops.start())["x"].split(1, 32)
    assert "no loop computes an input" in loops.check(f).hint


def test_a_teachers_mistake_comes_first_but_not_for_the_start_or_for_a_pass():
    mistakes = [wb.Mistake("No such loop.", lambda f: f["out"].axis(7)), wb.Mistake("<Always>", bool)]
    launch = exercise(goals.buffers_at_most(1), mistakes=mistakes)
    verdict = launch.check(take(launch.start(), ["split"]))
    assert verdict.hint == "<Always>"
    assert "Hint: &lt;Always&gt;" in verdict._repr_html_()
    assert launch.check(launch.start()).hint is None
    assert launch.check(launch.solved()).hint is None


def test_the_fusion_of_another_exercise_is_called_that():
    launch = exercise(goals.buffers_at_most(1))
    shorter, alike = exercise(title="Short", start=lambda: chain((4, 64))), exercise(title="Alike")
    [mark] = launch.check(shorter.solved().copy()).marks
    assert mark.found.startswith("you passed the fusion of another exercise, 'Short'.")
    assert "another exercise, 'Alike'" in launch.check(alike.start()).hint
    assert launch.check(alike.solved())


@pytest.mark.parametrize("shape", [("M", "N"), (3, "N"), ("N", "N")])
def test_symbolic_sizes_are_large_enough_for_a_goal_to_bite(shape):
    small = exercise(goals.buffers_at_most(128), start=lambda: chain(shape), solution=RECIPE["inline"])
    by_rows = small.start()
    by_rows["inner"].inline_at(1)
    assert not small.check(small.start())
    assert not small.check(by_rows)
    assert "solved (checked at " in repr(small.check(small.solved()))


def test_symbolic_sizes_suit_the_solution_and_those_that_the_start_sets_are_kept():
    def start():
        (f := chain(("M", "N"))).set_sizes(M=256)
        return f

    even = exercise(
        goals.no_predicates(), goals.threads_at_least(32), start=start, solution=lambda f: take(f, RECIPE)
    )
    assert (verdict := even.check(even.solved()))
    assert list(verdict.sizes) == ["N"]
    assert verdict.sizes["N"] % 32 == 0


def test_a_start_that_passes_at_large_sizes_too_is_the_teachers_error():
    loose = exercise(goals.kernels_at_most(1), start=lambda: chain(("N",)), solution=RECIPE["inline"])
    with pytest.raises(wb.Error, match="already meets every goal at N = "):
        loose.check(loose.start())


def test_an_attempt_that_is_slow_to_check_and_misses_a_goal_is_not_run():
    launch = exercise(goals.trips_at_most(8), goals.sectors_at_most(4), start=lambda: chain((256, 256)))
    verdict = launch.check(take(launch.start(), ["split", "parallelize"]))
    assert [mark.is_met for mark in verdict.marks] == [None, False, None]
    assert f"run a statement up to {256 * 32 * 65536:,} times" in verdict.marks[0].found
    assert "Call propagate()" in verdict.hint
