"""Each exercise, tried with the mistakes that its lesson invites, with other answers, and with shortcuts."""

import pytest

import workbench as wb
from support.course import EXERCISES


def recipe(f, reference, types, skip="", source=None):
    """Lesson 5's steps after the transforms, with any one left out."""
    if skip != "propagate":
        (reference if source is None else source).propagate()
    for loop, parallel in enumerate(types.split()):
        reference.parallelize(loop, parallel)
    if skip != "parallelize_like":
        f.parallelize_like(reference)
    if skip != "inline":
        f.inline_most()
    return f


def cleared(f):
    f.clear_schedule()
    return f


def undone(f, steps):
    for _ in range(steps):
        f.undo()
    return f


def uninlined(f):
    f.uninline_all()
    return f


def rfactored(f):
    return f["total"].split(0, 128).split(0, 8).rfactor([1])


def flat(f):
    return f["y"].merge(0).split(0, 256)


def vectorized(f, *copies):
    recipe(f, f["y"].merge(0).split(0, 4).split(0, 64), "BIDx TIDx", skip="inline")
    for name in copies:
        f[name].parallelize(2, "Vectorize")
    return f


def tiled(f, memory="shared"):
    recipe(f, f["y"].tile([0, 1], [32, 32]), "BIDy BIDx", skip="inline")
    f["y"].parallelize(2, "TIDy").parallelize(3, "TIDx")
    f["tile"].set_memory(memory)
    return f


def crossed(f):
    f["tile"].parallelize(2, "TIDx").parallelize(3, "TIDy")
    return f


def placed(f, tile, position):
    f["across"].compute_at(f["down"].tile([0, 1], tile), position)


def launched(y):
    y.parallelize(0, "BIDx").parallelize(2, "TIDx")


def padded(f, axis, cells):
    longer = f["tile"].resize_id(axis, 0, cells)
    f["tile"].set_allocation_domain([0, longer] if axis else [longer, 1])


def staged(f, stages, op_type="CpAsync", position=2):
    f["staged"].inline_at(position).set_op_type(op_type).circular_buffer(stages)


def boxed(f, box, bulk=(2, 3)):
    y = f["y"].tile([0, 1], box).propagate().parallelize(0, "BIDy").parallelize(1, "BIDx")
    f.parallelize_like(y)
    for loop in bulk:
        f["staged"].parallelize(loop, "Bulk")
    return y.parallelize(3, "TIDx")


def pointwise(f, y, types="BIDx TIDx Vectorize", copies=("loaded", "y")):
    y.propagate()
    for loop, parallel in enumerate(types.split()):
        for name in copies if parallel == "Vectorize" else ("loaded", "squashed", "result", "y"):
            f[name].parallelize(loop, parallel)
    f.inline_most()


def in_vectors_of_four(f):
    return f["y"].merge(0).split(0, 4).split(0, 128)


def column_at_a_time(f):
    f["y"].split(0, 4).split(2, 8).reorder({2: 0, 0: 1, 3: 2, 1: 3})


def through_shared_memory_by_rows(f):
    y = f["y"].tile([0, 1], [32, 32]).propagate().merge(0).parallelize(0, "BIDx")
    f.parallelize_like(y.propagate())
    f["tile"].set_memory("shared").parallelize(1, "TIDx")
    y.parallelize(2, "TIDx")


def with_the_offered_fix(tensor, which):
    return lambda f: f.apply(f.why(tensor).fixes[which])


ATTEMPTS = {
    "iterdomains.row_lengths": {
        "but no output": lambda f: wb.sqrt(wb.sum(f["x"] * f["x"], [1])),
        "summed over axis 0": lambda f: f.output(wb.sqrt(wb.sum(f["x"] * f["x"], [0]))),
        "square root": lambda f: f.output(wb.sum(f["x"] * f["x"], [1])),
    },
    "transforms.tiles": {
        "does not change the order": lambda f: f["y"].split(1, 8).split(0, 4),
        "renumbered the loops": lambda f: f["y"].split(0, 4).split(1, 8).reorder({2: 1}),
        "not the number of tiles": lambda f: f["y"].split(1, 2).split(0, 3).reorder({2: 1}),
        "no loop computes an input": lambda f: f["x"].split(1, 8).split(0, 4).reorder({2: 1}),
    },
    "transforms.no_tail": {"Merge the two axes first": lambda f: f["y"].split(1, 4)},
    "disjoint_sets.one_reference": {
        "a, b and c do not match those of y": lambda f: f["y"].merge(0).split(0, 8),
        "after its last split": lambda f: f["y"].merge(0).propagate().split(0, 8),
        "its inner extent": lambda f: f["y"].merge(0).split(0, 6).propagate(),
    },
    "disjoint_sets.look_alike": {"wrong axis of a was split": lambda f: f["a"].reorder({0: 2})},
    "inlining.one_nest": {
        "a and b do not match those of y": lambda f: f.inline_most(),
        "inline a and b further": lambda f: f["y"].propagate(),
        "You can inline a": lambda f: (f["y"].propagate(), f["b"].inline_at(2)),
        "undid the split of y": lambda f: (f["a"].propagate(), f.inline_most()),
    },
    "inlining.stuck": {
        "spread its extra merge": lambda f: (uninlined(f)["a"].propagate(), f.inline_most()),
        "inline a and b further": lambda f: uninlined(f)["y"].propagate(),
    },
    "inlining.columns": {
        "still the outermost loop": lambda f: f.inline_most(),
        "loops of e do not match those of total": lambda f: (f["total"].reorder({0: 1}), f.inline_most()),
    },
    "broadcasts.once": {
        "each of the 20 rows": lambda f: f.inline_most(),
        "Merging the axes": lambda f: (f["y"].merge(0).propagate(), f.inline_most()),
        "scale do not match those of y": lambda f: (f["y"].reorder({0: 1}), f.inline_most()),
    },
    "broadcasts.swollen": {
        "from merging first": uninlined,
        "recomputed for every column": lambda f: (
            undone(f, 4)["y"].split(0, 4).merge(1).propagate(),
            f.inline_most(),
        ),
    },
    "threads.one_each": {
        "neither has 128": lambda f: recipe(f, f["y"], "BIDx TIDx"),
        "are swapped": lambda f: recipe(f, flat(f), "TIDx BIDx"),
        "only one block": lambda f: recipe(f, flat(f), "Serial TIDx"),
        "loops of a do not match those of y": lambda f: recipe(f, flat(f), "BIDx TIDx", skip="propagate"),
    },
    "threads.other_block": {
        "takes a second kernel": lambda f: f["e"].set_memory("global"),
        "memory of t does not affect it": lambda f: f["t"].set_memory("shared"),
    },
    "reductions.one_number": {
        "squares do not match": lambda f: recipe(f, rfactored(f), "BIDx Serial TIDx", skip="propagate"),
        "should stay serial": lambda f: recipe(f, rfactored(f), "BIDx Serial TIDx", source=f["total"]),
        "only one sum": lambda f: recipe(f, f["total"].split(0, 128).rfactor([0]), "Serial TIDx"),
        "were not copied to": lambda f: (
            rfactored(f).propagate().parallelize(0, "BIDx").parallelize(2, "TIDx")
        ),
    },
    "reductions.unit_rows": {
        "Use more threads": lambda f: recipe(f, f["y"].split(1, 128), "BIDx Serial TIDx"),
        "inlining alone": lambda f: f.inline_most(),
        "Keep it in registers": lambda f: recipe(f, f["y"].split(1, 256), "BIDx Serial TIDx")[
            "row"
        ].set_memory("shared"),
        "do not match those of y": lambda f: recipe(f, f["y"].split(1, 256), "BIDx Serial TIDx", "propagate"),
    },
    "reductions.two_halves": {
        "Keep it in registers": lambda f: f["row"].set_memory("shared"),
        "split by different factors": lambda f: f.parallelize_like("y"),
    },
    "layout.channels_last": {
        "Two loops are TIDx": lambda f: f["y"].parallelize(0, "TIDx"),
        "Reordering loops does not": lambda f: f["y"].reorder({0: 2}),
    },
    "layout.ragged": {
        "each row on its own": lambda f: recipe(cleared(f), f["y"].split(1, 2), "BIDx TIDx"),
        "Only one of the two copies": lambda f: vectorized(cleared(f), "y"),
    },
    "layout.transpose": {
        "instead of calling inline_most": lambda f: crossed(tiled(f)).inline_most(),
        "TIDx on mapped axes": lambda f: tiled(f).parallelize_like("y"),
        "still in registers": lambda f: crossed(tiled(f, "local")),
    },
    "stencils.halo": {
        "still a separate kernel": lambda f: f["down"].tile([0, 1], [32, 8]),
        "use the position 2": lambda f: placed(f, [32, 8], 1),
        "taller and narrower": lambda f: placed(f, [8, 16], 2),
    },
    "stencils.together": {"its loops are serial": lambda f: f["across"].compute_at("down", 2)},
    "indirect_loads.padding": {
        "reads row 0": lambda f: f["y"].out_of_bounds("clamp"),
        "fails the run": lambda f: f["y"].out_of_bounds("error"),
    },
    "tuning.fill_the_gpu": {
        "Narrower vectors": lambda f: f.auto_schedule("cuda", knobs={"vector": 1, "unroll": 1}),
        "too many elements": lambda f: f.auto_schedule("cuda"),
    },
    "tuning.a_test": {
        "differed on purpose": lambda f: f.parallelize_like("tv4"),
        "Only the two block loops": lambda f: f["tv2"].uninline(3),
    },
    "indices.from_an_index": {
        "reorder the loops before you merge": lambda f: f["y"].split(1, 4).merge(0),
        "split the columns first": lambda f: f["y"].reorder({0: 1}).merge(0).split(0, 4),
        "still has three loops": lambda f: f["y"].split(1, 4).reorder({1: 0}),
    },
    "indices.one_predicate": {
        "a multiple of 32": lambda f: launched(cleared(f)["y"].split(0, 120).split(1, 32)),
        "the wrong parallel types": lambda f: cleared(f)["y"].split(0, 128).split(1, 32),
        "does not give 9 blocks": lambda f: launched(cleared(f)["y"].split(0, 9).split(1, 32)),
    },
    "indices.slow_path": {
        "outermost Unswitch loop": lambda f: f["y"].parallelize(2, "Unswitch"),
        "still contains a whole row": lambda f: f["y"].parallelize(1, "Serial").parallelize(0, "Unswitch"),
        "No loop is unswitched": lambda f: f["y"].parallelize(1, "Serial"),
    },
    "swizzles.columns": {
        "out of shared memory": lambda f: f["tile"].set_memory("local"),
        "Inlining leaves only one column": lambda f: f.inline_most(),
        "another order of its axes": lambda f: padded(f, 1, 1),
        "the layout of x": lambda f: f["x"].set_allocation_order((0, 1)),
        "no longer coalesced": lambda f: [
            f[name].parallelize(0, "Serial").parallelize(1, "TIDx") for name in ("tile", "y")
        ],
    },
    "swizzles.transpose": {
        "out of shared memory": lambda f: f["tile"].set_memory("global"),
        "but the writes do": lambda f: f["tile"].set_allocation_order((1, 0)),
        "needs no extra cells": lambda f: f["tile"].set_allocation_domain(
            [0, 1, 2, f["tile"].resize_id(3, 0, 1)]
        ),
        "the loop over rows first": lambda f: f["tile"].swizzle(3, 2, mode="data"),
        "no longer coalesced": lambda f: f.parallelize_like("tile"),
    },
    "swizzles.padding": {
        "out of shared memory": lambda f: f["tile"].set_memory("global"),
        "but the writes do": lambda f: f["tile"].set_allocation_order((1, 0)),
        "You added a row": lambda f: padded(f, 0, 1),
        "an even length": lambda f: padded(f, 1, 2),
        "no longer coalesced": lambda f: f["y"].parallelize(1, "Serial").parallelize(0, "TIDx"),
        "only makes a new axis": lambda f: f["tile"].resize_id(1, 0, 1),
    },
    "circular_buffering.three_ahead": {
        "Inline it at position 2": lambda f: staged(f, 4, position=1),
        "only one slot": lambda f: f["staged"].inline_at(2).set_op_type("CpAsync"),
        "only two iterations ahead": lambda f: staged(f, 3),
        "more stages than it needs": lambda f: staged(f, 5),
        "an ordinary copy": lambda f: staged(f, 4, "Set"),
    },
    "circular_buffering.exact_boxes": {
        "keep staged in shared memory": lambda f: f["staged"].set_memory("local"),
        "Bulk belongs on the copy": lambda f: boxed(f, [16, 20]).parallelize(2, "Bulk"),
        "Make both inner loops Bulk": lambda f: boxed(f, [16, 20], bulk=[3]),
        "after you call parallelize_like": lambda f: f.parallelize_like(boxed(f, [16, 20])),
        "a multiple of 4 floats": lambda f: boxed(f, [16, 25]),
        "reaches past an edge": lambda f: boxed(f, [16, 32]),
    },
    "reading_nvfuser.the_cast": {
        "the number of a step": lambda f: f.goto(1),
        "still has the cast": lambda f: f.goto(f.log.stages.last_step[0]),
        "already gone": lambda f: f.goto(f.log.stages.last_step[2]),
    },
    "reading_nvfuser.by_hand": {
        "split it off first": lambda f: pointwise(
            f, f["y"].merge(0).split(0, 128).split(0, 4), "BIDx Vectorize TIDx"
        ),
        "only one block": lambda f: pointwise(f, in_vectors_of_four(f), "Serial TIDx Vectorize"),
        "first merged all the axes": lambda f: pointwise(
            f, f["y"].split(1, 4).split(1, 128), "BIDx Serial TIDx Vectorize"
        ),
        "vectorizes both copies": lambda f: pointwise(f, in_vectors_of_four(f), copies=["y"]),
    },
    "reading_nvfuser.the_error": {
        "does not reach across blocks": lambda f: f["T2"].set_memory("shared"),
        "wait for all the others": lambda f: f["T2"].set_memory("global"),
        "has only moved": lambda f: f["T2"].parallelize(0, "BIDy"),
        "With a serial loop": lambda f: f["T3"].parallelize(0, "Serial"),
    },
}


@pytest.mark.parametrize(("name", "words"), [(name, words) for name in ATTEMPTS for words in ATTEMPTS[name]])
def test_the_hint_names_the_mistake(name, words):
    ATTEMPTS[name][words](f := EXERCISES[name].start())
    verdict = EXERCISES[name].check(f)
    assert words in (verdict.hint or ""), verdict
    assert "GiB" not in repr(verdict)


@pytest.mark.parametrize("name", ATTEMPTS)
def test_each_of_an_exercises_own_mistakes_is_tried(name):
    hints = [mistake.hint for mistake in EXERCISES[name]._mistakes]
    assert [hint for hint in hints if not any(words in hint for words in ATTEMPTS[name])] == []


@pytest.mark.parametrize(
    ("name", "answer"),
    [
        ("transforms.tiles", column_at_a_time),
        ("inlining.one_nest", lambda f: (f["y"].propagate(), f.inline_most())),
        ("inlining.stuck", with_the_offered_fix("a", 0)),
        ("threads.other_block", lambda f: f.parallelize_like("e")),
        ("layout.transpose", through_shared_memory_by_rows),
        ("stencils.halo", lambda f: f["across"].compute_at(f["down"].split(1, 4).reorder({1: 0}), 1)),
        ("indices.from_an_index", lambda f: f["y"].split(1, 4).merge(1, 0)),
        ("indices.one_predicate", lambda f: launched(cleared(f)["y"].split(0, 32).split(0, 4))),
        ("swizzles.transpose", lambda f: f["tile"].swizzle(2, 3, "CyclicShift", mode="data")),
        (
            "swizzles.padding",
            lambda f: f["tile"].set_allocation_domain([f["tile"].resize_id(0, 0, 1), 1][::-1]),
        ),
        ("circular_buffering.three_ahead", lambda f: staged(f, 4, position=3)),
        ("circular_buffering.exact_boxes", lambda f: boxed(f, [4, 100])),
        ("reading_nvfuser.the_error", lambda f: f.parallelize_like("T3")),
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
        ("indices.slow_path", lambda f: cleared(f)["y"].merge(0).split(0, 4).parallelize(1, "Unswitch")),
        ("swizzles.columns", lambda f: f["tile"].compute_inline()),
        ("swizzles.transpose", lambda f: f.auto_schedule("cuda")),
        (
            "circular_buffering.three_ahead",
            lambda f: (staged(f, 3), f["staged"].circular_buffer(3, 3, force=True)),
        ),
        (
            "circular_buffering.exact_boxes",
            lambda f: (boxed(f, [16, 20], []), f["staged"].set_op_type("Set")),
        ),
        ("reading_nvfuser.the_error", lambda f: f.segment("T2")),
    ],
)
def test_dodging_the_point_does_not(name, trick):
    trick(f := EXERCISES[name].start())
    assert not EXERCISES[name].check(f)
