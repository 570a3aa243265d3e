from contextlib import suppress

import numpy as np
import pytest

import workbench as wb
from support.random_stages import random_pipeline, random_rewrite
from support.round_trips import saved_and_exported


def assert_computes(f, inputs, expected, backend):
    for got, wanted in zip(f.run(*inputs, backend=backend), expected, strict=True):
        np.testing.assert_array_equal(got, wanted, strict=True)


def rewritten(seed):
    """Each step that is taken leaves a fusion that lowers; one that does not is undone."""
    rng = np.random.default_rng(seed)
    f, inputs, expected = random_pipeline(rng)
    for when in ["early"] * 12 + ["late"] * 12:
        before = f.step
        with suppress(wb.Error):
            random_rewrite(rng, f, when)
        if when == "late" and f.step != before:
            try:
                problems = f.kernel(*inputs).problems
            except wb.Error as error:
                problems = [error.diagnostic]
            assert "out-of-bounds" not in [problem.kind for problem in problems]
            if problems:
                f.undo()
    return f, inputs, expected


@pytest.mark.parametrize("seed", range(18))
def test_random_rewrites_and_placements_keep_numpys_values(seed):
    f, inputs, expected = rewritten(seed)
    assert_computes(f, inputs, expected, "reference")
    assert_computes(f, inputs, expected, "cpu")
    if seed % 3 == 0:
        assert f.check(*inputs).ok


@pytest.mark.parametrize("seed", range(100, 105))
def test_random_rewrites_survive_export_and_saving(seed):
    f, inputs, expected = rewritten(seed)
    for twin in saved_and_exported(f):
        assert twin.describe() == f.describe()
        assert_computes(twin, inputs, expected, "reference")
