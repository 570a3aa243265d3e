import pytest

import workbench as wb
from support.lab import tour_cells


@pytest.fixture
def f():
    """The test that the tour pastes, at small sizes."""
    return wb.paste(tour_cells()[1].partition("\n")[2].replace("600", "6").replace("1000", "200"))


@pytest.fixture
def bench(f):
    made = f.explore()
    yield made
    made.close()
