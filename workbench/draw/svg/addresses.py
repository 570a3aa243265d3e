"""A map of addresses as a grid of elements. In shared memory, each shows its bank."""

import colorsys
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from workbench.diagnostics import plural
from workbench.draw import style
from workbench.draw.address_map import Conflict, Tile
from workbench.ir.state import State
from workbench.ir.tensor import Memory
from workbench.lower.device import H100

_MOST_ROWS, _MOST_COLUMNS = 32, 64
_MARGIN, _LINE, _ROW = 12, 17, 15


class _Panel(NamedTuple):
    markup: str
    width: float
    height: float


def addresses_svg(state: State, tile: Tile, before: Tile | None = None) -> str:
    """One grid, or with `before` two side by side. The worst request of the first is outlined in both."""
    known = [each for each in (before or tile).conflicts if each.ways]
    worst = max(known, key=lambda each: each.ways or 0, default=None)
    name = style.shortened(tile.tensor.name, 32)
    titled = (
        [(before, f"{name} without its swizzle"), (tile, f"{name}, swizzled")] if before else [(tile, name)]
    )
    panels, left, parts = [_panel(state, each, title, worst) for each, title in titled], float(_MARGIN), []
    for panel in panels:
        parts.append(f'<g transform="translate({left:.0f} {_MARGIN})">{panel.markup}</g>')
        left += panel.width + 2 * _MARGIN
    width, height = math.ceil(left - _MARGIN), math.ceil(max(x.height for x in panels) + 2 * _MARGIN)
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" font-family="{style.FONT}" font-size="{style.SMALL}" '
        f'fill="{style.INK}"><rect width="100%" height="100%" fill="{style.PAPER}"/>{"".join(parts)}</svg>'
    )


def _panel(state: State, tile: Tile, title: str, worst: Conflict | None) -> _Panel:
    long = [size for size in tile.shape if size > 1] or [1]
    columns = long[-1] if len(long) > 1 else min(long[0], H100.banks)
    total = math.prod(tile.shape)
    rows = -(-total // columns)
    shown = min(rows, _MOST_ROWS), min(columns, _MOST_COLUMNS)
    marked = next((x for x in tile.conflicts if worst and _access(x) == _access(worst)), None)
    heading = f"{title}: {plural(tile.size, 'cell')} of {tile.memory} memory"
    lines = list(_captions(state, tile, marked, shown != (rows, columns)))
    parts = [f'<text y="12" font-size="{style.LARGE}" font-weight="bold">{style.escape(heading)}</text>']
    for number, (text, colour) in enumerate(lines, 1):
        parts.append(f'<text y="{12 + number * _LINE}" fill="{colour}">{style.escape(text)}</text>')
    top = 22 + len(lines) * _LINE
    numbers = [
        n for row in range(shown[0]) for n in range(row * columns, row * columns + shown[1]) if n < total
    ]
    grid, grid_width = _grid(tile, numbers, columns, top, marked.cells if marked else frozenset())
    widths = [style.text_width(text, style.SMALL) for text, _ in lines]
    width = max(grid_width, *widths, style.text_width(heading, style.LARGE, bold=True))
    return _Panel("".join([*parts, grid]), width, top + shown[0] * _ROW)


def _access(conflict: Conflict) -> tuple[int, bool]:
    return conflict.computing, conflict.writes


def _captions(state: State, tile: Tile, marked: Conflict | None, is_cut: bool) -> Iterator[tuple[str, str]]:
    what = "bank" if tile.memory is Memory.SHARED else "address"
    whose = "" if tile.memory is Memory.GLOBAL else " of the first tile"
    shape = " × ".join(map(str, tile.shape)) or "1"  # noqa: RUF001
    yield f"The {what} of each element{whose}, {shape}." + " Only a corner is shown." * is_cut, style.FAINT
    for each in tile.conflicts:
        who = (
            "It is written" if each.writes else f"{style.shortened(state[each.computing].name, 32)} reads it"
        )
        how = {None: "at data-dependent addresses", 1: "with no conflict"}.get(
            each.ways, f"with {each.ways}-way conflicts"
        )
        vectors = f" in vectors of {each.width}" * (each.width > 1)
        outline = " One request is outlined." * (each is marked)
        yield f"{who}{vectors} {how}.{outline}", style.PROMOTION if (each.ways or 0) > 1 else style.INK


def _grid(
    tile: Tile, numbers: Sequence[int], columns: int, top: int, marked: frozenset[int]
) -> tuple[str, int]:
    """The cells of the elements that have these row-major numbers in the tile, and the width of them all."""
    if not numbers:
        return "", 0
    places = np.unravel_index(numbers, tile.shape) if tile.shape else ()
    addresses = np.broadcast_to(tile.lookup(places), len(numbers))
    is_shared = tile.memory is Memory.SHARED
    labels = tile.banks(addresses) if is_shared else addresses
    hues = labels / H100.banks if is_shared else np.unique(labels, return_inverse=True)[1] / len(labels) * 0.8
    width, cells, outlines = 5 + 6 * max(len(str(labels.max())), 2), [], []
    for at in np.flatnonzero(addresses >= 0).tolist():
        row, column = divmod(numbers[at], columns)
        x, y = column * width, top + row * _ROW
        element = ", ".join(
            str(indices[each[at]]) for indices, each in zip(tile.indices, places, strict=True)
        )
        tip = f"{tile.tensor.name}[{element}] is at {addresses[at]}" + f", in bank {labels[at]}" * is_shared
        box = f'x="{x}" y="{y}" width="{width}" height="{_ROW}"'
        cells.append(
            f"<g><title>{style.escape(tip)}</title>"
            f'<rect {box} fill="{_tint(hues[at])}" stroke="{style.PAPER}"/>'
            f'<text x="{x + width / 2}" y="{y + 11.5}" text-anchor="middle">{labels[at]}</text></g>'
        )
        outlines += [f'<rect {box} fill="none" stroke="{style.INK}"/>'] * (int(addresses[at]) in marked)
    return "".join([*cells, *outlines]), width * min(columns, _MOST_COLUMNS)


def _tint(hue: float) -> str:
    return "#" + "".join(f"{round(part * 255):02x}" for part in colorsys.hls_to_rgb(hue, 0.82, 0.75))
