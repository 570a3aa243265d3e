"""Tables of timings, drawn with matplotlib as bars, a heat map or a roofline."""

import io
import math
import textwrap
from collections.abc import Iterable, Sequence
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatter

from workbench.backends import cpu
from workbench.backends.cuda import toolkit
from workbench.diagnostics import Kind, plural, refusal
from workbench.measure.roofline import peak_gflop_per_s

BLUE, PALE, RED, GREY = "#1f6fb2", "#a9c7e2", "#c0392b", "#666666"
_TITLES = {
    "median_ms": "median time, ms",
    "gb_per_s": "GB/s",
    "copy_share": "fraction of a plain copy's bandwidth",
    "gflop_per_s": "GFLOP/s",
    "compile_ms": "compile time, ms",
    "vs_best": "time relative to the fastest",
}
_ALWAYS_NEEDED = ("schedule", "shapes", "device", "median_ms", "correct", "problem")
_MOST_BARS = 200
_MOST_CELLS_ACROSS = 64
_WIDE_RANGE = 10  # beyond it, a few slow points would leave all others one colour
_MARKERS = "osD^vP<>X*ph"  # as many rows as these have a line in the legend


class Chart(Figure):
    """A notebook shows it without pyplot, which would choose a window system and keep every figure."""

    def _repr_png_(self) -> bytes:
        image = io.BytesIO()
        self.savefig(image, format="png")
        return image.getvalue()


def draw_bars(table: pd.DataFrame, value: str) -> Chart:
    """A bar for each row, as long as its `value`."""
    table = _checked(table, value)
    if len(table) > _MOST_BARS:
        message = f"The table has {len(table):,} rows, which is too many for a bar chart."
        raise refusal(
            Kind.BAD_ARGUMENT,
            f"{message} Use a heat map, or select rows with table.nsmallest(20, 'median_ms').",
        )
    chart, axes = _new_chart(table, 9, 1.2 + 0.4 * len(table))
    has_spread = value == "median_ms" and "spread_ms" in table
    for place, row in enumerate(table.to_dict("records")):
        is_missing = pd.isna(row[value])
        length = 0 if is_missing else row[value]
        reach = row["spread_ms"] / 2 if has_spread and not is_missing else 0
        colour = RED if not row["correct"] else PALE if row.get("verdict") == "slower" else BLUE
        axes.barh(place, length, 0.65, color=colour, xerr=reach or None, ecolor=GREY)
        look: dict[str, Any] = {"va": "center", "fontsize": 8, "color": "black" if row["correct"] else RED}
        end = length + reach, place
        axes.annotate(_remark(row, value), end, (4, 0), textcoords="offset points", **look)
    axes.set_yticks(range(len(table)), [_plain(name, 38) for name in _row_labels(table)], fontsize=9)
    axes.set(ylim=(len(table) - 0.5, -0.5), xlim=(0, max(axes.get_xlim()[1], 0) * 1.2 or 1))
    axes.set_xlabel(_title_of(value) + ("; error bars show the spread" if has_spread else ""))
    return chart


def _remark(row: dict[Any, Any], value: str) -> str:
    if pd.isna(row[value]):
        return _plain(row["problem"] or "not measured", 85)
    if not row["correct"]:
        return f"{_number(row[value])}, {'wrong values' if row.get('checked', 1) > 0 else 'unchecked'}"
    verdict = row.get("verdict")
    return _number(row[value]) + (f", {verdict}" if verdict in ("fastest", "within noise") else "")


def draw_heatmap(table: pd.DataFrame, value: str, x: str | None, y: str | None) -> Chart:
    """The column `value` of a sweep, laid out by its parameters."""
    table = _checked(table, value)
    across, down = _heatmap_axes(table, x, y)
    (columns, column_names), (rows, row_names) = _places(table, across), _places(table, down)
    if len(set(zip(rows, columns, strict=True))) < len(table):
        message = (
            f"Several rows have the same {' and '.join(map(str, [*across, *down]))}, so they would share a "
            "cell of the heat map. Select rows, as in table[table.N == 1024], "
            "or pass other columns as x= and y=."
        )
        raise refusal(Kind.BAD_ARGUMENT, message)
    cells = np.full((len(row_names), len(column_names)), np.nan)
    cells[rows, columns] = table[value].astype(float).where(table["correct"].astype(bool))
    chart, axes = _new_chart(table, 4 + 0.8 * len(column_names), 2.4 + 0.45 * len(row_names))
    known = cells[np.isfinite(cells)]
    is_wide = known.size > 0 and 0 < known.min() * _WIDE_RANGE < known.max()
    image = axes.imshow(cells, cmap="Blues", norm=LogNorm() if is_wide else Normalize(), aspect="auto")
    if known.size:
        bar = chart.colorbar(image, label=_title_of(value), format="%g" if is_wide else None)
        bar.ax.yaxis.set_minor_formatter(LogFormatter(labelOnlyBase=True))
    for row, column, is_right, median in zip(
        rows, columns, table["correct"], table["median_ms"], strict=True
    ):
        if np.isfinite(cell := cells[row, column]):
            text, colour = _number(cell), "white" if np.asarray(image.norm(cell)) > 0.6 else "black"
        else:
            text, colour = "" if is_right else "failed" if pd.isna(median) else "wrong", RED
        axes.text(column, row, text, color=colour, ha="center", va="center", fontsize=8)
    axes.set_xticks(range(len(column_names)), [_plain(name, 10, 3) for name in column_names], fontsize=9)
    axes.set_yticks(range(len(row_names)), [_plain(name, 22) for name in row_names], fontsize=9)
    axes.set(xlabel=_plain(", ".join(map(str, across)), 40), ylabel=_plain(", ".join(map(str, down)), 30))
    return chart


def _heatmap_axes(table: pd.DataFrame, x: str | None, y: str | None) -> tuple[list[str], list[str]]:
    """A sweep's parameters come before `schedule`. All that vary and have no axis yet go down the side."""
    _require_columns(table, *(name for name in (x, y) if name is not None))
    parameters = list(table.columns[: list(table.columns).index("schedule")]) or ["schedule", "shapes"]
    free = [name for name in parameters if name not in (x, y) and len(set(map(str, table[name]))) > 1]
    across, free = ([x], free) if x is not None else (free[:1], free[1:])
    return across, free if y is None else [y]


def _places(table: pd.DataFrame, names: Sequence[str]) -> tuple[list[int], list[str]]:
    """Each row's place along an axis, in the order that the values first come, and each place's label."""
    labels = [", ".join(str(table[name][row]) for name in names) for row in table.index]
    order = {label: place for place, label in enumerate(dict.fromkeys(labels))}
    if len(order) > _MOST_CELLS_ACROSS:
        message = (
            f"There are {len(order):,} values of {', '.join(names)}, "
            "which is too many for a heat map. Select fewer rows."
        )
        raise refusal(Kind.BAD_ARGUMENT, message)
    return [order[label] for label in labels], list(order)


def draw_roofline(table: pd.DataFrame, peak: float | None) -> Chart:
    """Each row's speed against what the device's memory and arithmetic allow."""
    table = _checked(table, "gflop_per_s", "gb_per_s", "copy_share")
    shown = table[table["correct"].astype(bool) & (table["gflop_per_s"] > 0) & (table["gb_per_s"] > 0)]
    if shown.empty:
        message = (
            "A roofline needs a row with a correct result and floating-point arithmetic, and this table "
            "has none. Plot 'copy_share' as a bar chart instead."
        )
        raise refusal(Kind.BAD_ARGUMENT, message)
    if len(devices := _distinct(shown["device"])) != 1:
        message = f"A roofline shows one device, but this table has {devices}. Select the rows of one device."
        raise refusal(Kind.BAD_ARGUMENT, message)
    if peak is None:
        peak = peak_gflop_per_s(_backend_of(devices[0]))
    elif not isinstance(peak, Real) or not 0 < peak < math.inf:
        raise refusal(Kind.BAD_ARGUMENT, f"peak_gflop_per_s must be a number above 0, not {peak!r:.60}.")
    chart, axes = _new_chart(shown, 10, 5.5)
    shown = shown.assign(intensity=shown["gflop_per_s"] / shown["gb_per_s"]).sort_values("gflop_per_s")[::-1]
    _draw_roofs(axes, shown, peak)
    for name, row, marker in zip(_row_labels(shown), shown.to_dict("records"), _MARKERS, strict=False):
        # A legend skips a label that starts with an underscore.
        axes.plot(row["intensity"], row["gflop_per_s"], marker, label="\u200b" + _plain(name, 36))
    if not (rest := shown.iloc[len(_MARKERS) :]).empty:
        label = f"{len(rest)} slower"
        axes.plot(rest["intensity"], rest["gflop_per_s"], ".", color=GREY, zorder=1, label=label)
    if left_out := len(table) - len(shown):
        axes.plot([], [], " ", label=f"not shown: {plural(left_out, 'row')} with a\nproblem or no arithmetic")
    axes.set(xscale="log", yscale="log", ylabel="GFLOP/s", xlabel="FLOP per byte of input and output")
    axes.tick_params("x", which="minor", labelbottom=False)  # in a narrow range they overlap
    axes.grid(alpha=0.25)
    axes.legend(loc="upper left", bbox_to_anchor=(1.01, 1), fontsize=8, frameon=False)
    return chart


def _draw_roofs(axes: Axes, rows: pd.DataFrame, peak: float) -> None:
    """A copy's speed depends on its size, so rows of several sizes have a slope for each extreme."""
    copies = (rows["gb_per_s"] / rows["copy_share"]).dropna().tolist()
    rates = [max(copies), min(copies)] if copies else []
    corners = [*rows["intensity"], *(peak / rate for rate in rates)]
    low, high = min(corners) / 4, max(corners) * 4
    ridge = peak / rates[0] if rates else low
    axes.plot([ridge, high], [peak, peak], color="black", label=f"float32 peak, {_number(peak)} GFLOP/s")
    slopes = [("fastest copy", "-"), ("slowest copy", ":")]
    if rates and rates[0] < 1.1 * rates[1]:
        slopes = [("plain copy", "-")]
    for rate, (name, style) in zip(rates, slopes, strict=False):
        ends = np.array([low, peak / rate])
        axes.plot(ends, ends * rate, style, color=BLUE, label=f"{name}, {_number(rate)} GB/s")


def _backend_of(device: str) -> str:
    if device == cpu.device_name():
        return "cpu"
    if toolkit.can_use_gpu() and device == toolkit.device_name():
        return "cuda"
    message = (
        f"The peak FLOP rate of {device} cannot be measured on this machine. Pass it as peak_gflop_per_s."
    )
    raise refusal(Kind.BAD_ARGUMENT, message)


def _new_chart(table: pd.DataFrame, width: float, height: float) -> tuple[Chart, Axes]:
    chart = Chart(figsize=(width, height), layout="constrained")
    shapes = _distinct(table["shapes"])
    notes = [*_distinct(table["device"]), *(shapes if len(shapes) == 1 else [])]
    if "parallel_run" in table and table["parallel_run"].any():
        notes.append("timed in parallel")
    chart.suptitle(_plain(" · ".join(notes), int(width * 11)), fontsize=10)
    axes = chart.add_subplot()
    axes.spines[["top", "right"]].set_visible(False)
    return chart, axes


def _checked(table: Any, *numeric: str) -> pd.DataFrame:
    if not isinstance(table, pd.DataFrame) or table.empty:
        raise refusal(Kind.BAD_ARGUMENT, "plot needs a table with rows, from wb.compare, wb.sweep or f.tune.")
    rows = table.reset_index(drop=not any(name and name not in table for name in table.index.names))
    _require_columns(rows, *_ALWAYS_NEEDED, *numeric)
    for name in numeric:
        if not pd.api.types.is_numeric_dtype(rows[name]):
            raise refusal(Kind.BAD_ARGUMENT, f"The column {name!r} does not hold numbers. Try 'median_ms'.")
    return rows.fillna({"schedule": "", "shapes": "", "problem": ""})  # as they come back from a CSV file


def _require_columns(table: pd.DataFrame, *names: Any) -> None:
    if missing := [name for name in names if name not in list(table.columns)]:
        message = f"The table has no column {missing[0]!r}. It has: {', '.join(map(str, table.columns))}."
        raise refusal(Kind.BAD_ARGUMENT, message)


def _distinct(column: Iterable[Any]) -> list[str]:
    return list(dict.fromkeys(cell for cell in column if isinstance(cell, str) and cell))


def _row_labels(table: pd.DataFrame) -> list[str]:
    """With the shapes, or the device, where the rows differ in those."""
    varying = ["schedule", *(name for name in ("shapes", "device") if len(_distinct(table[name])) > 1)]
    return [" ".join(map(str, cells)) for cells in table[varying].fillna("").itertuples(index=False)]


def _plain(text: object, width: int, lines: int = 2) -> str:
    """Wrapped, and never read as a formula. A long one loses its middle, since names differ at their ends."""
    flat = " ".join("".join(c if c.isprintable() else " " for c in str(text)).split())
    room = width * lines
    while len(wrapped := textwrap.wrap(_shortened(flat, room), width)) > lines:
        room -= 2
    return "\n".join(wrapped).replace("$", r"\$")


def _shortened(text: str, room: int) -> str:
    return text if len(text) <= room else f"{text[: room // 2]}…{text[-(room // 2 - 1) :]}"


def _title_of(column: str) -> str:
    return _plain(_TITLES.get(column, column), 60)


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
