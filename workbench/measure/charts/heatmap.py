"""One column of a sweep, laid out by its parameters."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.colors import LogNorm, Normalize
from matplotlib.ticker import LogFormatter

from workbench.diagnostics import Kind, refusal
from workbench.measure.charts import common
from workbench.measure.charts.common import RED, Chart, plain

_MOST_CELLS_ACROSS = 64
_WIDE_RANGE = 10  # beyond it, a few slow points would leave all others one colour


def draw(table: pd.DataFrame, value: str, x: str | None, y: str | None) -> Chart:
    table = common.checked(table, value)
    across, down = _axes(table, x, y)
    (columns, column_names), (rows, row_names) = _places(table, across), _places(table, down)
    if len(set(zip(rows, columns, strict=True))) < len(table):
        message = (
            f"Several rows have the same {' and '.join(map(str, [*across, *down]))}. "
            "To give each a cell, select rows, as in table[table.N == 1024], or name others as x and y."
        )
        raise refusal(Kind.BAD_ARGUMENT, message)
    cells = np.full((len(row_names), len(column_names)), np.nan)
    cells[rows, columns] = table[value].astype(float).where(table["correct"].astype(bool))
    chart, axes = common.new_chart(table, 4 + 0.8 * len(column_names), 2.4 + 0.45 * len(row_names))
    known = cells[np.isfinite(cells)]
    is_wide = known.size > 0 and 0 < known.min() * _WIDE_RANGE < known.max()
    image = axes.imshow(cells, cmap="Blues", norm=LogNorm() if is_wide else Normalize(), aspect="auto")
    if known.size:
        bar = chart.colorbar(image, label=common.title_of(value), format="%g" if is_wide else None)
        bar.ax.yaxis.set_minor_formatter(LogFormatter(labelOnlyBase=True))
    for row, column, is_right, median in zip(
        rows, columns, table["correct"], table["median_ms"], strict=True
    ):
        if np.isfinite(cell := cells[row, column]):
            text, colour = common.number(cell), "white" if np.asarray(image.norm(cell)) > 0.6 else "black"
        else:
            text, colour = "" if is_right else "failed" if pd.isna(median) else "wrong", RED
        axes.text(column, row, text, color=colour, ha="center", va="center", fontsize=8)
    axes.set_xticks(range(len(column_names)), [plain(name, 10, 3) for name in column_names], fontsize=9)
    axes.set_yticks(range(len(row_names)), [plain(name, 22) for name in row_names], fontsize=9)
    axes.set(xlabel=plain(", ".join(map(str, across)), 40), ylabel=plain(", ".join(map(str, down)), 30))
    return chart


def _axes(table: pd.DataFrame, x: str | None, y: str | None) -> tuple[list[str], list[str]]:
    """A sweep's parameters come before `schedule`. All that vary and have no axis yet go down the side."""
    for name in (x, y):
        if name is not None:
            common.require_column(table, name)
    parameters = list(table.columns[: list(table.columns).index("schedule")]) or ["schedule", "shapes"]
    free = [name for name in parameters if name not in (x, y) and len(set(map(str, table[name]))) > 1]
    across, free = ([x], free) if x is not None else (free[:1], free[1:])
    return across, free if y is None else [y]


def _places(table: pd.DataFrame, names: Sequence[str]) -> tuple[list[int], list[str]]:
    """Each row's place along an axis, in the order that the values first come, and each place's label."""
    labels = [", ".join(str(table[name][row]) for name in names) for row in table.index]
    order = {label: place for place, label in enumerate(dict.fromkeys(labels))}
    if len(order) > _MOST_CELLS_ACROSS:
        message = f"{len(order):,} values of {', '.join(names)} are too many to read. Select rows first."
        raise refusal(Kind.BAD_ARGUMENT, message)
    return [order[label] for label in labels], list(order)
