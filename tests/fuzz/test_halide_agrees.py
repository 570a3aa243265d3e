"""Random pipelines under random schedules, against the real Halide."""

import numpy as np
import pytest

import workbench as wb
from support.random_halide import BOUNDARIES, Pipeline

pytest.importorskip("halide")


SEEDS = range(25)


def test_the_seeds_cover_the_language():
    text = "".join(Pipeline(seed).cpp() for seed in SEEDS)
    algorithm = [*BOUNDARIES, "x - 1", "picks(clamp", "sum(", "maximum(", "+=", ".where(", "(0, 1);"]
    loops = "split tile fuse reorder vectorize unroll parallel rfactor in compute_root compute_at store_at"
    directives = [*(f".{name}(" for name in loops.split()), "GuardWithIf", "ShiftInwards", "RoundUp"]
    assert [part for part in (*algorithm, *directives) if part not in text] == []


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_pipeline_gives_halides_values_in_both_languages(seed):
    pipeline = Pipeline(seed)
    print(pipeline.cpp(), pipeline.python(), sep="\n")
    expected = pipeline.by_halide()
    for text, backend in [(pipeline.cpp(), "cpu"), (pipeline.python(), "reference")]:
        fusion = wb.paste(text)
        assert fusion.stopped is None
        [values] = fusion.run(*pipeline.inputs, backend=backend)
        np.testing.assert_allclose(values, expected, rtol=1e-6, strict=True)
