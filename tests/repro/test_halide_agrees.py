"""Random pipelines under random schedules, against the real Halide."""

import numpy as np
import pytest

import workbench as wb
from support.random_halide import Pipeline

pytest.importorskip("halide")


@pytest.mark.parametrize("seed", range(12, 17))
def test_a_random_pipeline_gives_halides_values_in_both_languages(seed):
    pipeline = Pipeline(seed)
    print(pipeline.cpp(), pipeline.python(), sep="\n")
    expected = pipeline.by_halide()
    for text, backend in [(pipeline.cpp(), "cpu"), (pipeline.python(), "reference")]:
        fusion = wb.paste(text)
        assert fusion.stopped is None
        [values] = fusion.run(*pipeline.inputs, backend=backend)
        np.testing.assert_allclose(values, expected, rtol=1e-6, strict=True)
