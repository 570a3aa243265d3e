"""What the charts share: a checked table, names as plain text, and a figure that shows itself."""

from __future__ import annotations

import io
import textwrap
from collections.abc import Iterable
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from workbench.diagnostics import Kind, refusal

BLUE, PALE, RED, GREY = "#1f6fb2", "#a9c7e2", "#c0392b", "#666666"
_TITLES = {
    "median_ms": "median time, ms",
    "gb_per_s": "GB/s",
    "copy_share": "share of a copy's bandwidth",
    "gflop_per_s": "GFLOP/s",
    "compile_ms": "compile time, ms",
    "vs_best": "time over the best",
}
_ALWAYS_NEEDED = ("schedule", "shapes", "device", "median_ms", "correct", "problem")


class Chart(Figure):
    """A notebook shows it without pyplot, which would choose a window system and keep every figure."""

    def _repr_png_(self) -> bytes:
        image = io.BytesIO()
        self.savefig(image, format="png")
        return image.getvalue()


def new_chart(table: pd.DataFrame, width: float, height: float) -> tuple[Chart, Axes]:
    chart = Chart(figsize=(width, height), layout="constrained")
    shapes = distinct(table["shapes"])
    notes = [*distinct(table["device"]), *(shapes if len(shapes) == 1 else [])]
    if "parallel_run" in table and table["parallel_run"].any():
        notes.append("timed in parallel")
    chart.suptitle(plain(" · ".join(notes), int(width * 11)), fontsize=10)
    axes = chart.add_subplot()
    axes.spines[["top", "right"]].set_visible(False)
    return chart, axes


def checked(table: Any, *numeric: str) -> pd.DataFrame:
    if not isinstance(table, pd.DataFrame) or table.empty:
        raise refusal(Kind.BAD_ARGUMENT, "plot needs a table with rows, from wb.compare, wb.sweep or f.tune.")
    rows = table.reset_index(drop=not any(name and name not in table for name in table.index.names))
    for name in (*_ALWAYS_NEEDED, *numeric):
        require_column(rows, name)
    for name in numeric:
        if not pd.api.types.is_numeric_dtype(rows[name]):
            raise refusal(Kind.BAD_ARGUMENT, f"The column {name!r} does not hold numbers. Try 'median_ms'.")
    return rows.fillna({"schedule": "", "shapes": "", "problem": ""})  # as they come back from a CSV file


def require_column(table: pd.DataFrame, name: Any) -> None:
    if name not in list(table.columns):
        message = f"The table has no column {name!r}. It has: {', '.join(map(str, table.columns))}."
        raise refusal(Kind.BAD_ARGUMENT, message)


def distinct(column: Iterable[Any]) -> list[str]:
    return list(dict.fromkeys(cell for cell in column if isinstance(cell, str) and cell))


def row_names(table: pd.DataFrame) -> list[str]:
    """With the shapes, or the device, where the rows differ in those."""
    varying = ["schedule", *(name for name in ("shapes", "device") if len(distinct(table[name])) > 1)]
    return [" ".join(map(str, cells)) for cells in table[varying].fillna("").itertuples(index=False)]


def plain(text: object, width: int, lines: int = 2) -> str:
    """Wrapped, and never read as a formula. A long one loses its middle, since names differ at their ends."""
    flat = " ".join("".join(c if c.isprintable() else " " for c in str(text)).split())
    room = width * lines
    while len(wrapped := textwrap.wrap(_shortened(flat, room), width)) > lines:
        room -= 2
    return "\n".join(wrapped).replace("$", r"\$")


def _shortened(text: str, room: int) -> str:
    return text if len(text) <= room else f"{text[: room // 2]}…{text[-(room // 2 - 1) :]}"


def title_of(column: str) -> str:
    return plain(_TITLES.get(column, column), 60)


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
