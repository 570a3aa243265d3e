import numpy as np
import pytest

import workbench as wb
from workbench import goals


def chain(op=wb.exp, shape=(16, 64)):
    f = wb.Fusion()
    f.output(wb.neg(op(f.input("x", shape), name="inner"), name="out"))
    return f


def fuse(f):
    f.inline_most()


def exercise(*asked, **options):
    return wb.Exercise("Fuse", "Do it.", start=chain, goals=asked, solution=fuse, **options)


def across_threads(f, axis):
    f.inline_most()
    f["out"].parallelize(axis, "TIDx").parallelize(1 - axis, "BIDx")


def test_any_schedule_that_meets_the_goals_passes():
    fusing = exercise(goals.one_loop_nest(), goals.buffers_at_most(64))
    by_rows = fusing.start()
    by_rows["inner"].inline_at(1)
    assert fusing.check(by_rows)
    assert fusing.check(fusing.solved()).passed


def test_a_miss_says_what_was_found():
    verdict = exercise(goals.one_loop_nest(), goals.buffers_at_most(64)).check(chain())
    assert not verdict
    assert repr(verdict).splitlines() == [
        "Fuse: not yet",
        "  ✓ correct values",
        "  ✗ one loop nest: the schedule has 2",
        "  ✗ no buffer is larger than 64 elements: inner has 1,024",
    ]


@pytest.mark.parametrize(
    ("other", "words"),
    [
        (lambda: chain(wb.sin), "other values"),
        (
            lambda: chain(shape=(16, 32)),
            "has x (float32[16, 64]), but the fusion that you passed has x (float32[16, 32])",
        ),
        (wb.Fusion, "has no input"),
    ],
)
def test_changing_the_question_is_no_answer(other, words):
    verdict = exercise().check(other())
    assert not verdict
    assert words in verdict.marks[0].found


def test_a_faulty_schedule_leaves_the_other_goals_unjudged():
    f = chain()
    f["inner"].parallelize(1, "TIDx")
    f["out"].parallelize(0, "TIDx")
    verdict = exercise(goals.threads_at_least(2)).check(f)
    assert [mark.is_met for mark in verdict.marks] == [False, None]
    assert "sync is missing" in repr(verdict)


def vectorized(f):
    f["x"].cache_after(name="loaded")
    f["out"].cache_before()
    f["out"].split(1, 4).propagate()
    f["loaded"].parallelize(2, "Vectorize")
    f["out"].parallelize(2, "Vectorize")


def through_shared_memory(f, axis):
    f["inner"].set_memory("shared")
    for name in ("inner", "out"):
        f[name].parallelize(axis, "TIDx")


@pytest.mark.parametrize(
    ("goal", "good", "bad"),
    [
        (goals.loops("out", [16, 8, 8]), lambda f: f["out"].split(1, 8), lambda f: f["out"].split(1, 4)),
        (
            goals.tiles("out", (4, 8)),
            lambda f: f["out"].tile([1, 0], [8, 4]),
            lambda f: f["out"].tile([0, 1], [8, 4]),
        ),
        (goals.no_predicates(), lambda f: f["out"].split(1, 8), lambda f: f["out"].split(1, 7)),
        (goals.trips_at_most(1), lambda f: across_threads(f, 1), lambda f: f["out"].parallelize(1, "Unroll")),
        (goals.kernels_at_most(1), fuse, lambda f: f.segment("inner")),
        (goals.traffic_at_most(2 * 16 * 64 * 4), fuse, lambda f: f.segment("inner")),
        (goals.threads_at_least(64), lambda f: across_threads(f, 1), lambda f: across_threads(f, 0)),
        (goals.blocks_at_least(64), lambda f: across_threads(f, 0), lambda f: across_threads(f, 1)),
        (goals.sectors_at_most(4), lambda f: across_threads(f, 1), lambda f: across_threads(f, 0)),
        (goals.vectors_of(4, ["x", "out"]), vectorized, fuse),
        (goals.recomputation_at_most(1), fuse, lambda f: f["out"].parallelize(0, "BIDx")),
        (
            goals.bank_conflicts_at_most(0),
            lambda f: through_shared_memory(f, 1),
            lambda f: through_shared_memory(f, 0),
        ),
        (goals.that("inlined", lambda f: f["inner"].inline_position), fuse, lambda f: None),
    ],
    ids=lambda value: getattr(value, "text", ""),
)
def test_each_goal_tells_good_from_bad(goal, good, bad):
    for schedule, expected in [(good, True), (bad, False)]:
        schedule(f := chain())
        assert [mark.is_met for mark in exercise(goal).check(f).marks] == [True, expected]


@pytest.mark.parametrize(
    ("shortcut", "take", "words"),
    [
        ("auto_schedule", lambda f: f.auto_schedule("cuda"), "is your own"),
        ("compute_inline", lambda f: f["inner"].compute_inline(), "every tensor is kept"),
        ("set_allocation_order", lambda f: f["out"].set_allocation_order([1, 0]), "memory layout"),
    ],
)
def test_a_shortcut_passes_only_where_it_is_allowed(shortcut, take, words):
    take(f := chain())
    assert words in repr(verdict := exercise().check(f))
    assert not verdict
    assert exercise(allowed=[shortcut]).check(f)
    f.undo()
    assert exercise().check(f)


def test_expected_values_take_the_place_of_the_starting_points():
    building = exercise(expected=lambda x: -np.sin(x))
    assert building.check(chain(wb.sin))
    assert "but should be" in building.check(chain()).marks[0].found
    assert "should be [(16,)]" in repr(exercise(expected=lambda x: x.sum(1)).check(chain()))


def test_hints_come_one_at_a_time_and_then_the_solution(capsys):
    fusing = exercise(hints=["first", "second"])
    fusing.hint()
    assert capsys.readouterr().out == "Hint 1 of 2: first\n"
    fusing.hint()
    fusing.hint()
    assert "no more hints" in capsys.readouterr().out
    fusing.solution()
    assert capsys.readouterr().out == "def fuse(f):\n    f.inline_most()\n"


def test_a_solution_with_no_source_is_shown_as_steps(capsys):
    wb.Exercise("Fuse", "", start=chain, solution=eval("lambda f: f.inline_most()")).solution()
    assert capsys.readouterr().out == "f.inline_most()\n"


def test_a_teachers_text_stays_text():
    odd = wb.Exercise("<b>", "<script>", start=chain, goals=[goals.that("<img>", bool)], solution=fuse)
    for html in (odd._repr_html_(), odd.check(chain())._repr_html_()):
        assert "&lt;img&gt;" in html
        assert "<script>" not in html


@pytest.mark.parametrize(
    "goal",
    [
        lambda: goals.buffers_at_most("128"),
        lambda: goals.kernels_at_most(None),
        lambda: goals.threads_at_least(-1),
        lambda: goals.sectors_at_most(float("nan")),
        lambda: goals.loops("out", 4),
        lambda: goals.loops(chain()["out"], [4]),
        lambda: goals.tiles("out", (0, 8)),
        lambda: goals.tiles("out", (4, 8, 2)),
        lambda: goals.that("small", True),
    ],
)
def test_a_malformed_goal_is_refused_where_it_is_written(goal):
    with pytest.raises(wb.Error, match=r"must be|such as"):
        goal()


def test_one_name_or_array_may_be_given_bare_and_several_as_a_list():
    x = np.ones((16, 64), np.float32)
    wide = exercise(goals.vectors_of(4, "out"), inputs=lambda: x, expected=lambda x: [-np.exp(x)])
    vectorized(f := chain())
    assert wide.check(f)
    assert "no tensor named 'typo'" in repr(exercise(goals.vectors_of(4, ["typo"])).check(f))


def test_a_malformed_exercise_says_what_to_write():
    with pytest.raises(wb.Error, match="must be functions"):
        wb.Exercise("Fuse", "", start=chain(), solution=fuse)
    with pytest.raises(wb.Error, match="must be a list such as"):
        exercise(goals.one_loop_nest)
    with pytest.raises(wb.Error, match="some of auto_schedule"):
        exercise(allowed="auto_schedule")
    with pytest.raises(wb.Error, match=r"mistakes of 'Fuse' must be a list"):
        exercise(mistakes=["Inline it."])
    with pytest.raises(wb.Error, match="a hint and then a function"):
        wb.Mistake(bool, "Inline it.")
    with pytest.raises(wb.Error, match="needs the fusion"):
        exercise().check(None)


def test_an_integer_output_must_equal_the_expected_array_exactly():
    def start():
        f = wb.Fusion()
        f.output(f.input("x", (2,), "int32") + 1)
        return f

    x = np.int32([1_000_000, 2_000_000])
    task = wb.Exercise("Add", "", start=start, solution=print, inputs=lambda: x, expected=lambda x: x + 2)
    assert "is 1000001, but should be 1000002" in str(task.check(task.start()))
