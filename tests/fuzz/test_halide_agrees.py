"""Random pipelines under random schedules, against the real Halide.

For a larger survey of the pipelines with updates: `python tests/fuzz/test_halide_agrees.py FIRST COUNT`.
"""

import sys

import numpy as np
import pytest

import workbench as wb
from support.random_halide import BOUNDARIES, Pipeline
from support.random_halide_updates import KINDS, Updating

pytest.importorskip("halide")


SEEDS = range(25)
UPDATING_SEEDS = range(len(KINDS))  # each begins with another kind


def test_the_seeds_cover_the_language():
    text = "".join(Pipeline(seed).cpp() for seed in SEEDS)
    algorithm = [*BOUNDARIES, "x - 1", "picks(clamp", "sum(", "maximum(", "+=", ".where(", "(0, 1);"]
    loops = "split tile fuse reorder vectorize unroll parallel rfactor in compute_root compute_at store_at"
    directives = [*(f".{name}(" for name in loops.split()), "GuardWithIf", "ShiftInwards", "RoundUp"]
    assert [part for part in (*algorithm, *directives) if part not in text] == []


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_pipeline_gives_halides_values_in_both_languages(seed):
    assert_agrees(Pipeline(seed))


@pytest.mark.parametrize("seed", UPDATING_SEEDS)
def test_scans_histograms_tuples_and_fused_loops_give_halides_values(seed):
    assert_agrees(Updating(seed))


def assert_agrees(pipeline):
    expected = pipeline.by_halide()
    for text, backend in [(pipeline.cpp(), "cpu"), (pipeline.python(), "reference")]:
        fusion = wb.paste(text)
        assert fusion.stopped is None, text
        [values] = fusion.run(*pipeline.inputs, backend=backend)
        np.testing.assert_allclose(values, expected, rtol=1e-6, strict=True, err_msg=text)


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    for number in range(first, first + count):
        print(number, end=" ", flush=True)
        assert_agrees(Updating(number))
