"""The text of `f.ir(transforms=True)` pastes back to the same schedule, which computes the same values."""

import contextlib
import json
import random

import numpy as np
import pytest

import workbench as wb
from support.logs import pasted
from support.paths import DATA
from support.printing import schedule_of
from support.random_fusions import Draw
from support.random_placements import random_placement
from support.random_stages import random_pipeline, random_rewrite

CASES = [json.loads(line) for line in (DATA / "conformance.jsonl").read_text().splitlines()]
SCHEDULES = [case for case in CASES if "tensors" in case["expect"]]


def assert_pastes_back(f):
    g = wb.paste(f.ir(transforms=True))
    assert g.stopped is None
    assert len(g.programs) == 1
    assert schedule_of(g) == schedule_of(f)
    inputs = f.example_inputs()
    for got, expected in zip(*(each.run(*inputs, backend="reference") for each in (g, f)), strict=True):
        np.testing.assert_array_equal(got, expected, strict=True)
    return g


@pytest.mark.parametrize("case", SCHEDULES[::30], ids=lambda case: case["id"])
def test_a_recorded_case_pastes_back(case):
    f = wb.paste(case["source"])
    assert assert_pastes_back(f).ir(transforms=True) == f.ir(transforms=True)


@pytest.mark.parametrize("seed", range(30))
def test_a_random_schedule_pastes_back(seed):
    f = Draw(random.Random(seed)).fusion
    assert assert_pastes_back(f).ir() == f.ir()


@pytest.mark.parametrize("target", ["cuda", "cpu"])
@pytest.mark.parametrize("seed", range(6))
def test_an_automatic_schedule_pastes_back(seed, target):
    f = Draw(random.Random(seed)).fusion
    f.auto_schedule(target)
    assert len(assert_pastes_back(f).segments()) == len(f.segments())


def test_a_pad_with_its_operand_inlined_pastes_back():
    f = wb.Fusion()
    doubled = f.input("x", (3, 6)) * 2
    f.output(wb.pad(doubled, [2, 1], 1.0))
    doubled.compute_inline()
    assert_pastes_back(f)
    unguarded = wb.paste(f.ir(transforms=True).replace("index(1) < 6", "index(1) < 7"))
    with pytest.raises(wb.Error, match="do not match"):
        unguarded.check()


@pytest.mark.parametrize("seed", range(8))
def test_placed_stages_paste_back(seed):
    assert_pastes_back(random_placement(seed)[0])


@pytest.mark.parametrize("seed", range(8))
def test_rewritten_stages_paste_back(seed):
    rng = np.random.default_rng(seed)
    f = random_pipeline(rng)[0]
    for stage in range(3):
        with contextlib.suppress(wb.Error):
            random_rewrite(rng, f, stage)
    assert_pastes_back(f)


def test_example_sizes_and_the_types_of_scalars_paste_back():
    f = wb.Fusion()
    x, shift = f.input("x", ("N", 4), "int32"), f.scalar("shift", "int32")
    f.output(x + shift).split(0, 4)
    f.set_sizes({"N": 21, "shift": 3})
    array, number = assert_pastes_back(f).example_inputs()
    assert (array.shape, number) == ((21, 4), 3)


def test_kernels_paste_back_with_their_inputs_and_outputs_in_order():
    f = wb.Fusion()
    w, x, scale = f.input("w", (8,)), f.input("x", ("N", 8)), f.scalar("scale")
    f.input("unused", (2,))
    total = wb.sum(x, [0])
    f.output(total * w * scale).split(0, 4)
    f.output(total).parallelize(1, "TIDx")
    f.segment(total)
    f.set_sizes({"N": 5})
    assert len(assert_pastes_back(f).segments()) == 2


@pytest.mark.parametrize("name", ["four_kernels.2026.usual", "around_linear.2026.usual"])
def test_a_log_pastes_back_with_its_segments_and_its_numbers(name):
    f = pasted(name)
    g = assert_pastes_back(f)
    assert list(g.segments().scheduler) == list(f.segments().scheduler)
    assert g.ir() == f.ir()


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text[: text.rindex("Inputs:")],
        lambda text: text.replace("gives (T", "gives (T99"),
        lambda text: text.replace("takes (T0, ", "takes ("),
    ],
)
def test_a_text_of_several_kernels_that_lacks_a_part_stops(damage):
    f = wb.paste(damage(pasted("four_kernels.2026.usual").ir(transforms=True)))
    assert "Paste all that f.ir() printed" in f.stopped.message


def test_a_stage_whose_vector_is_constant_only_where_it_is_placed_pastes_back():
    f = wb.Fusion()
    negated = -f.input("x", ("N",))
    f.set_sizes({"N": 32})
    y = f.output(negated + 1).split(0, 4)
    negated.compute_at(y, 1).parallelize(0, "Vectorize")
    assert_pastes_back(f)
