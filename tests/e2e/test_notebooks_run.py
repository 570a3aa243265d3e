"""Every notebook runs, and says what its prose relies on."""

import pytest

from support.notebooks import NOTEBOOKS, complaints, run


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_it_runs_from_top_to_bottom(path):
    assert complaints(run(path)) == []
