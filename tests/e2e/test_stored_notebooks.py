"""The notebooks as they are read with no kernel, on GitHub for one. `make notebooks` renews their outputs."""

import re

import nbformat
import pytest

from support.notebooks import FOLDER, NOTEBOOKS, WIDGET, complaints, is_progress_bar, outputs, read

pytestmark = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def test_its_outputs_are_those_of_one_clean_run(path):
    nbformat.validate(notebook := read(path))
    counts = [cell.execution_count for cell in notebook.cells if cell.cell_type == "code"]
    assert counts == list(range(1, len(counts) + 1))
    assert complaints(notebook) == []
    assert not any(map(is_progress_bar, outputs(notebook)))
    assert "error" not in {output.output_type for output in outputs(notebook)}


def test_it_shows_a_picture_and_needs_no_widget(path):
    notebook = read(path)
    kinds = {kind for output in outputs(notebook) for kind in output.get("data", {})}
    assert kinds & {"image/svg+xml", "image/png"}
    assert WIDGET not in kinds
    assert "widgets" not in notebook.metadata


def test_it_is_small_and_says_nothing_of_the_machine_that_ran_it(path):
    assert path.stat().st_size < 350_000
    assert not re.search(r"site-packages|/tmp/|/home/| at 0x", path.read_text(encoding="utf-8"))


def test_it_is_listed_and_its_links_lead_somewhere(path):
    assert f"({path.relative_to(FOLDER).as_posix()})" in (FOLDER / "README.md").read_text(encoding="utf-8")
    prose = "\n".join(cell.source for cell in read(path).cells if cell.cell_type == "markdown")
    targets = re.findall(r"\]\((?!https?:|#)([^)#\s]+)", prose)
    assert [target for target in targets if not (path.parent / target).exists()] == []
