import pytest

import workbench as wb
from support.lab import tour_cells
from support.protocol import recording_mismatches


@pytest.fixture(autouse=True)
def keep_to_the_protocol():
    """Whatever passes between Python and the browser in any of these tests must be as protocol.py says."""
    with recording_mismatches() as found:
        yield
    assert not found, "\n".join(sorted(found))


@pytest.fixture
def f():
    """The test that the tour pastes, at small sizes."""
    return wb.paste(tour_cells()[1].partition("\n")[2].replace("600", "6").replace("1000", "200"))


@pytest.fixture
def bench(f):
    made = f.explore()
    yield made
    made.close()
