"""Half of the notebooks, since workers share out the tests by file."""

import pytest

from support.notebooks import NOTEBOOKS, complaints, run


@pytest.mark.parametrize("path", NOTEBOOKS[::2], ids=lambda path: path.stem)
def test_it_runs_from_top_to_bottom(path):
    assert complaints(run(path)) == []
