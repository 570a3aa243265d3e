"""Every state that exists can be drawn, in every view, with nothing on top of anything else."""

import contextlib
import itertools
import random

import numpy as np
import pygraphviz
import pytest

import workbench as wb
from support.pictures import Drawn, overlap
from support.random_definitions import Definition
from support.random_placements import random_placement
from support.random_stages import random_pipeline, random_rewrite


def rewritten(seed):
    rng = np.random.default_rng(seed)
    f, _, _ = random_pipeline(rng)
    for turn in range(12):
        with contextlib.suppress(wb.Error):
            random_rewrite(rng, f, "early" if turn < 6 else "late")
    return f


def placed(seed):
    return random_placement(seed)[0]


def automatic(seed):
    f = Definition(random.Random(seed), most_ops=6).fusion
    f.auto_schedule(["cuda", "cpu"][seed % 2])
    return f


def segmented(seed):
    rng = random.Random(seed)
    f = Definition(rng).fusion
    f.infer_allocation_order(["nvfuser", "per_op"][seed % 2])
    for tensor in rng.choices(f.tensors, k=4):
        with contextlib.suppress(wb.Error):
            rng.choice([lambda t: f.segment(t)] * 2 + [wb.Tensor.compute_inline, wb.Tensor.cache_before])(
                tensor
            )
    return f


def check(f, seed, capfd):
    drawn = Drawn(f)
    assert set(drawn.cards) == {tensor.name for tensor in f.tensors}
    assert drawn.flows == {(f._state[p].name, t.name) for t in f._state for p in t.producers}
    boxes = [*drawn.boxes.values(), *drawn.label_boxes]
    assert not any(overlap(a, b) for a, b in itertools.combinations(boxes, 2))
    kernels = [set(names) for names in f.segments()["tensors"]]
    assert drawn.kernels == (kernels if len(kernels) > 1 else [])

    rng = random.Random(seed)
    f.goto(rng.choice(f._history.branch()).id)
    look = {"view": rng.choice(["tensors", "history", "sets"]), "promotion_step": rng.choice([None, None, 3])}
    look["focus"] = rng.sample(f.tensors, min(len(f.tensors), rng.randrange(2)))
    assert Drawn(f, **look).words
    pygraphviz.AGraph(string=f.dot(**look)).layout(prog="dot")
    assert "rror" not in capfd.readouterr().err  # Graphviz does not raise


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("make", [rewritten, placed, automatic, segmented])
def test_a_random_schedule_draws_whole_and_clear(make, seed, capfd):
    check(make(seed), seed, capfd)
