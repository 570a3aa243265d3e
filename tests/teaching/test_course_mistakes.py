"""Each exercise, tried with the mistakes that its lesson invites. The hint must name the mistake."""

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
