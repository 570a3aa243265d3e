"""The two threads of a missing sync, in its message and on the map of threads."""

import random

import pytest

import workbench as wb
from workbench.draw import thread_map
from workbench.inspector import KernelView, MissingSync


def crossed(shape=(4, 4)):
    """Thread i writes row i of t, and thread j reads column j."""
    f = wb.Fusion()
    t = wb.neg(f.input("x", shape), name="t").parallelize(0, "TIDx")
    f.output(wb.exp(t, name="y")).parallelize(1, "TIDx")
    return f


def test_both_threads_are_named_and_marked_until_it_is_fixed():
    f = crossed()
    [problem] = f.check().problems
    assert "y reads t[1, 0] at TIDx = 0" in problem.message
    assert "that element was written at TIDx = 1 and" in problem.message
    assert KernelView(f).thread_map(f["t"]._id, 1)["crossing"] == {
        "element": [1, 0],
        "cell": 4,
        "writer": {"name": "TIDx = 1", "cells": [4, 5, 6, 7]},
        "reader": {"name": "TIDx = 0", "cells": [0, 4, 8, 12]},
    }
    of_output = KernelView(f).thread_map(f["y"]._id, 1)
    assert (of_output["crossed"], of_output["crossing"]) == ([f["t"]._id], None)
    f.apply(problem.fixes[0])
    fixed = KernelView(f).thread_map(f["t"]._id, 1)
    assert (fixed["crossed"], fixed["crossing"]) == ([], None)


@pytest.mark.parametrize("most_shown", [thread_map.MOST_SHOWN, 8])
def test_the_map_opens_on_the_element_wherever_that_is(monkeypatch, most_shown):
    monkeypatch.setattr(thread_map, "MOST_SHOWN", most_shown)
    f = wb.Fusion()
    t = wb.neg(f.input("x", (100, 3)), name="t").split(0, 50).parallelize(0, "TIDx")
    f.output(wb.exp(t, name="y")).parallelize(1, "TIDy")  # so only TIDx = 0 reads
    shown = KernelView(f).thread_map(t._id, 1)
    window, (row, column) = shown["window"], shown["crossing"]["element"]
    assert row >= 50
    assert divmod(shown["crossing"]["cell"], window["width"]) == (
        row - window["top"],
        column - window["left"],
    )
    assert shown["crossing"]["cell"] in shown["crossing"]["reader"]["cells"]
    assert KernelView(f).thread_map(t._id, 1, 0, 0)["crossing"]["cell"] is None


def random_pair(rng):
    f = wb.Fusion()
    x = f.input("x", (rng.choice([4, 6]), rng.choice([3, 5, 8])))
    t = rng.choice([wb.neg, lambda x, name: wb.sum(x, [1], name=name)])(x, name="t")
    y = f.output(rng.choice([wb.exp(t), t + x if len(t.shape) == 2 else wb.broadcast(t, [False, True]) + x]))
    for tensor in (t.set_memory(rng.choice(["local", "shared"])), y):
        if rng.random() < 0.6:
            tensor.split(0, rng.choice([2, 3]))
        loops = list(range(len(tensor.loop_domain)))
        rng.shuffle(loops)
        for loop, parallel in zip(loops, rng.sample(["TIDx", "TIDy", "BIDx", "BIDy"], 2), strict=False):
            tensor.parallelize(loop, parallel)
    return f


def test_the_named_threads_are_those_that_the_kernel_has_touch_the_element():
    """The names come from the proof, and the marks from evaluating the kernel's own indices."""
    rng, count = random.Random(0), 0
    for _ in range(40):
        view = KernelView(f := random_pair(rng))
        for tensor in view.thread_map(f["t"]._id, 1)["crossed"]:
            marks = view.thread_map(tensor, 1)["crossing"]
            assert marks["writer"]["name"] != marks["reader"]["name"], f.describe()
            assert marks["cell"] in set(marks["writer"]["cells"]) & set(marks["reader"]["cells"]), (
                f.describe()
            )
            assert any(isinstance(problem, MissingSync) for problem in f.kernel().problems)
            count += 1
    assert count > 20
