"""A TMA copy: the tensor cut into boxes, and beside it the last box, element by element."""

import math
from collections.abc import Iterator, Sequence

from workbench.diagnostics import plural
from workbench.draw import style
from workbench.draw.svg.sheet import Sheet
from workbench.ir.load_store import LoadStoreOpType
from workbench.lower.copies.tma_domain import Dimension, Role, TensorMap

_WIDTH, _HEIGHT, _GAP = 300, 200, 40  # the most that each of the two grids takes
_MOST_BOXES = 12  # along a side; those between the first few and the last are left out
_MOST_CELLS = 64
_TENSOR, _TILE, _SKIPPED, _OUTSIDE = style.FILLS["alone"], style.TINTS[9], style.PAPER, style.TINTS[3]
_ONE_ROW = Dimension(Role.COORDINATE, (), 1)


def tensor_map_svg(found: TensorMap, faults: Sequence[str]) -> str:
    """It shows the innermost dimension across, and downwards the next along which a box has some size."""
    sheet, (*outer, columns) = Sheet(heading(found)), found.dimensions
    rows = next((each for each in reversed(outer) if each.box > 1), outer[-1] if outer else _ONE_ROW)
    for sentence in sentences(found):
        sheet.say(sentence)
    if outer[1:]:
        sheet.say(f"Dimensions {outer.index(rows)} and {len(outer)} are drawn.")
    for fault in faults:
        sheet.say(fault, "promotion")
    top = sheet.bottom + 20
    left = _boxes(sheet, rows, columns, top) + _GAP
    _last_box(sheet, rows, columns, max(left, 190), top)
    keys = [(_TENSOR, "the tensor"), (_TILE, "the last tile")]
    keys += [(_SKIPPED, "in the box, but skipped")] * (rows.step > 1)
    sheet.legend(keys + [(_OUTSIDE, "out of bounds")] * bool(rows.overhang or columns.overhang))
    return sheet.svg()


def heading(found: TensorMap) -> str:
    array, shared = (style.shortened(each.name, 32) for each in (found.in_global, found.in_shared))
    path = f"loads {shared} from {array}" if found.is_load else f"stores {shared} to {array}"
    return f"{found.consumer.op_type} {path}"


def sentences(found: TensorMap) -> Iterator[str]:
    """What the picture shows, in words."""
    dimensions = found.dimensions
    sizes, boxes, tiles = ([getattr(each, part) for each in dimensions] for part in ("size", "box", "tile"))
    size = math.prod(tiles) * found.in_global.dtype.itemsize
    taken = (
        "a whole box"
        if tiles == boxes
        else f"{tiles}, with the element strides {[x.step for x in dimensions]}"
    )
    yield f"TMA sees the tensor as {sizes}, in boxes of {boxes}. A tile is {taken}: {size:,} bytes."
    if found.swizzle_bytes:
        yield (
            f"In shared memory, its rows are swizzled in units of 16 bytes, across {found.swizzle_bytes} "
            "bytes."
        )
    fate = "filled with 0" if found.is_load else "not stored"
    for place, each in enumerate(dimensions):
        if each.overhang and found.consumer.op_type is LoadStoreOpType.TENSOR_TILE:
            overhang = plural(each.overhang, "element")
            yield f"Along dimension {place}, the last box ends {overhang} out of bounds. That part is {fate}."


def _boxes(sheet: Sheet, rows: Dimension, columns: Dimension, top: float) -> float:
    """Returns its width."""
    down, across = (min(each.boxes, _MOST_BOXES) for each in (rows, columns))
    width, height = min(_WIDTH / across, 90), min(_HEIGHT / down, 60 if rows.box > 1 else 18)
    is_cut = (down, across) != (rows.boxes, columns.boxes)
    title = f"{rows.boxes} by {columns.boxes} boxes" + f", of which {down} by {across} are drawn" * is_cut
    sheet.label(0, top, title)
    top += 8
    sheet.rectangle(0, top, across * width, down * height, _OUTSIDE)
    right, bottom = (
        (across - columns.overhang / columns.box) * width,
        (down - rows.overhang / rows.box) * height,
    )
    sheet.rectangle(0, top, right, bottom, _TENSOR)
    x, y = (across - 1) * width, (down - 1) * height
    sheet.rectangle(x, top + y, right - x, bottom - y, _TILE)
    for row in range(down):
        for column in range(across):
            sheet.rectangle(column * width, top + row * height, width, height, "none", style.FAINT)
    return max(across * width, style.text_width(title, style.SMALL))


def _last_box(sheet: Sheet, rows: Dimension, columns: Dimension, left: float, top: float) -> None:
    """A row is drawn in at most two pieces. Its elements are ruled off if there is room."""
    corner = [(each.boxes - 1) * each.box for each in (rows, columns) if each is not _ONE_ROW]
    sheet.label(left, top, f"The last box, at {corner}")
    top += 8
    width, height = min(_WIDTH / columns.box, 16), min(_HEIGHT / rows.box, 16)
    inside = (columns.box - columns.overhang) * width
    stride = -(-rows.box // (4 * _MOST_CELLS))  # only a box that is too large for TMA leaves rows out
    for row in range(0, rows.box, stride):
        y, is_taken = top + row * height, row % rows.step == 0
        is_inside = row < rows.box - rows.overhang
        sheet.rectangle(left, y, columns.box * width, height * stride, _OUTSIDE if is_taken else _SKIPPED)
        if is_taken and is_inside:
            sheet.rectangle(left, y, inside, height * stride, _TILE)
    for row in range(rows.box if rows.box <= _MOST_CELLS else 0):
        sheet.rectangle(left, top + row * height, columns.box * width, height, "none", style.PAPER)
    for column in range(columns.box if columns.box <= _MOST_CELLS else 0):
        sheet.rectangle(left + column * width, top, width, rows.box * height, "none", style.PAPER)
    sheet.rectangle(left, top, columns.box * width, rows.box * height, "none", style.INK)
