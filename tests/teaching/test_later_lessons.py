"""Lessons 8, 9, 10 and 13: the mistakes that their exercises invite, and each "Try it" in the widget."""

import re

import pytest

import workbench as wb
from support.course import EXERCISES
from support.driving import ask, notices, select, send, submit, text
from support.notebooks import FOLDER
from support.student import at_the_widget


def cleared(f):
    f.clear_schedule()
    return f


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


def flat(f):
    return f["y"].merge(0).split(0, 4).split(0, 128)


ATTEMPTS = {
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
        "only one block": lambda f: pointwise(f, flat(f), "Serial TIDx Vectorize"),
        "first merged all the axes": lambda f: pointwise(
            f, f["y"].split(1, 4).split(1, 128), "BIDx Serial TIDx Vectorize"
        ),
        "vectorizes both copies": lambda f: pointwise(f, flat(f), copies=["y"]),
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


@pytest.mark.parametrize("name", ATTEMPTS)
def test_each_of_an_exercises_own_mistakes_is_tried(name):
    hints = [mistake.hint for mistake in EXERCISES[name]._mistakes]
    assert [hint for hint in hints if not any(words in hint for words in ATTEMPTS[name])] == []


@pytest.mark.parametrize(
    ("name", "answer"),
    [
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


def test_the_schedule_to_copy_is_the_one_in_the_log():
    logged = wb.paste((FOLDER / "logs" / "activation.log").read_text(encoding="utf-8"))
    solved = EXERCISES["reading_nvfuser.by_hand"].solved()
    theirs, ours = ({x.parallel_type: x.extent for x in f.outputs[0].loop_domain} for f in (logged, solved))
    assert theirs == ours | {"Unswitch": 1}


def words_in(svg):
    return " ".join(re.sub("<[^>]*>", " ", svg).split())


def test_trying_indices():
    with at_the_widget("indices") as you:

        def at(**point):
            view = ask(you.bench, "indices", tensor=you.id("y"), consumer=None, read=0, point=point)
            return view["element"], view["address"][1], view["predicates"][0]["holds"]

        you.claim("`i6` to 7 and `i5` to 2. The element is `y[2, 6]`", at(i6=7, i5=2) == ([2, 6], 26, True))
        you.claim(
            "predicate fails. The address would be `0 * 10 + 10`", at(i6=2, i5=2) == ([0, 10], 10, False)
        )
        you.claim("writes `y[1, 0]`, whose address is also 10", at(i6=3, i5=0) == ([1, 0], 10, True))


def test_trying_swizzles():
    with at_the_widget("swizzles") as you:

        def addresses():
            return words_in(you.tab("addresses", you.id("tile"))["svg"])

        you.claim("each column has only one colour", "y reads it with 32-way conflicts" in addresses())
        you.apply("set_allocation_order", "tile", order="1, 0")
        you.claim("The read now has no conflict", "y reads it with no conflict" in addresses())
        you.claim("the write takes 32 turns", "written with 32-way conflicts" in addresses())
        send(you.bench, "undo")
        you.apply("swizzle", "tile", 0, mode="data")
        swizzled = addresses().partition("tile, swizzled")[2]
        you.claim("neither access has a conflict", swizzled.count("with no conflict") == 2)


def test_trying_circular_buffering():
    with at_the_widget("circular_buffering") as you:
        you.claim("a prefetch distance of 2", "prefetch distance 2" in str(you.tab("copies")))
        you.apply("circular_buffer", "staged", stages="4")
        you.claim("The prefetch distance becomes 3", "prefetch distance 3" in str(you.tab("copies")))
        you.claim("has 512 elements", "shared float32[512]" in you.loop_nest())
        before = you.f.step
        select(you.bench, "staged")
        submit(you.bench, "circular_buffer", stages="4", prefetch="4")
        you.claim("The step is refused", you.f.step == before)
        you.claim("overwrite a slot that has not been read", "overwrites a slot" in notices(you.bench)[0])


def test_trying_a_log(monkeypatch):
    monkeypatch.chdir(FOLDER)
    with at_the_widget("reading_nvfuser") as you:
        stage = next(x for x in you.view.log["stages"] if x["title"] == "kernel 1 (reduction)")
        parameters = ask(you.bench, "log_stage", number=stage["number"])["parameters"]
        is_shown = re.search("Inner Reduction Domain.*vectorize / factor 4", parameters)
        you.claim("*Inner Reduction Domain* says `vectorize / factor 4`", is_shown)
        steps = "\n".join(you.f.history().code[stage["steps"]])
        you.claim(
            "adds copies of the input and the output, splits the sum, applies an rfactor, parallelizes, and "
            "finally inlines",
            re.search(
                r"adds T7_k1 and T8_k1.*T2\.split.*rfactor.*parallelize.*inline_at[^\n]*\Z", steps, re.S
            ),
        )
        cuda = "\n".join(map(text, you.tab("nvfuser")["lines"]))
        you.claim("Find `loadGlobalToLocal`", "loadGlobalToLocal" in cuda)
