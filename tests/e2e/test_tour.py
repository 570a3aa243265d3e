"""The shape of the tour. It is run with the other notebooks, and tests/teaching follows its "Try it"."""

from support.lab import TOUR
from support.notebooks import outputs, read


def test_running_all_cells_ends_at_the_workbench_and_its_instructions():
    *_, workbench, instructions = read(TOUR).cells
    assert workbench.source.startswith("%%repro")
    assert instructions.source.startswith("## Try it")


def test_no_cell_prints_more_than_a_screen():
    assert max(output.get("text", "").count("\n") for output in outputs(read(TOUR))) < 20
