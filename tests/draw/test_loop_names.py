"""The names that a TVM or Halide text has for its loops, on the cards and in the search."""

import pytest

import workbench as wb
from support.paths import DATA
from support.pictures import Drawn
from workbench.analysis.id_model.graphs import Mode
from workbench.inspector import search

TVM = """
from tvm import te
A = te.placeholder((64, 48), name="A")
B = te.compute((64, 48), lambda row, column: A[row, column] + 1, name="B")
s = te.create_schedule(B.op)
tile, lane = s[B].split(B.op.axis[1], factor=8)
s[B].split(tile, factor=2)
s[B].reorder(lane, B.op.axis[0])
"""


@pytest.fixture
def sliding():
    return wb.paste((DATA / "reproducers" / "halide_sliding_window.txt").read_text())


def extents(f, text):
    """Of the axes that a search finds."""
    found = [(f._state[tensor], axis) for tensor, axis, _ in search(f, Mode.EXACT, text) if axis is not None]
    return [(tensor.name, tensor.axes[axis].extent.value) for tensor, axis in found]


def test_halides_loops_keep_their_names(sliding):
    assert (extents(sliding, "strip"), extents(sliding, "ROW")) == ([("down", 4)], [("down", 5)])
    cards = Drawn(sliding).cards
    assert "row iS9{ 5 }" in cards["down"]
    assert "computed in loop row of down; stored in loop strip of down" in cards["across"]
    assert "strip BIDx{ 4 }" in Drawn(sliding, detail="loops").cards["down"]


def test_tvms_loops_go_by_their_variables_or_else_by_tvms_names():
    f = wb.paste(TVM)
    sizes = {"row": 64, "column": 48, "tile": 6, "lane": 8, "column.outer.outer": 3, "column.outer.inner": 2}
    assert {name: extents(f, name) for name in sizes} == {name: [("B", n)] for name, n in sizes.items()}


def test_the_names_are_saved_and_go_only_to_axes_that_are_made_alike(tmp_path):
    wb.paste(TVM).save(tmp_path / "f.fusion.json")
    f = wb.load(tmp_path / "f.fusion.json")
    for _ in range(3):
        f.undo()
    assert (extents(f, "column"), extents(f, "lane")) == ([("B", 48)], [])
    f["B"].split(0, 4)
    assert extents(f, "lane") == []
    f["B"].split(2, 16)
    assert extents(f, "lane") == [("B", 16)]


@pytest.mark.parametrize("detail", ["full", "loops"])
def test_a_func_that_was_moved_to_start_at_0_says_so(sliding, detail):
    """The text reads it at y - 1, y and y + 2."""
    drawn = Drawn(sliding, detail=detail)
    assert "shifted: iS4 is 0 where y is -1" in drawn.cards["across"]
    assert ["3 reads: across[iS6 + {0, 1, 3}, iS7]", "shifted: it starts at y = -1"] in drawn.labels
    assert "shifted" not in drawn.cards["down"]


def test_a_formula_over_the_root_of_a_pad_says_how_that_is_shifted():
    f = wb.Fusion()
    inner = wb.neg(f.input("x", (8,)))
    padded = f.output(wb.pad(inner, [3, 0], name="padded"))
    inner.compute_inline()
    [old], [new] = padded.root_domain, padded.logical_domain
    assert f"shifted: {old.name} is 0 where {new.name} is 3" in Drawn(f).cards["padded"]
