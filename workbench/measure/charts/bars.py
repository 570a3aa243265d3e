"""A bar for each row."""

from __future__ import annotations

from typing import Any

import pandas as pd

from workbench.diagnostics import Kind, refusal
from workbench.measure.charts import common
from workbench.measure.charts.common import BLUE, GREY, PALE, RED, Chart, plain

_MOST_BARS = 200


def draw(table: pd.DataFrame, value: str) -> Chart:
    table = common.checked(table, value)
    if len(table) > _MOST_BARS:
        message = (
            f"{len(table):,} bars are too many to read. Use a heat map, or table.nsmallest(20, 'median_ms')."
        )
        raise refusal(Kind.BAD_ARGUMENT, message)
    chart, axes = common.new_chart(table, 9, 1.2 + 0.4 * len(table))
    has_spread = value == "median_ms" and "spread_ms" in table
    for place, row in enumerate(table.to_dict("records")):
        is_missing = pd.isna(row[value])
        length = 0 if is_missing else row[value]
        reach = row["spread_ms"] / 2 if has_spread and not is_missing else 0
        colour = RED if not row["correct"] else PALE if row.get("verdict") == "slower" else BLUE
        axes.barh(place, length, 0.65, color=colour, xerr=reach or None, ecolor=GREY)
        axes.annotate(
            _remark(row, value),
            (length + reach, place),
            (4, 0),
            textcoords="offset points",
            va="center",
            fontsize=8,
            color="black" if row["correct"] else RED,
        )
    axes.set_yticks(range(len(table)), [plain(name, 38) for name in common.row_names(table)], fontsize=9)
    axes.set(ylim=(len(table) - 0.5, -0.5), xlim=(0, max(axes.get_xlim()[1], 0) * 1.2 or 1))
    axes.set_xlabel(common.title_of(value) + ("; a line is as long as the spread" if has_spread else ""))
    return chart


def _remark(row: dict[Any, Any], value: str) -> str:
    if pd.isna(row[value]):
        return plain(row["problem"] or "not measured", 85)
    if not row["correct"]:
        return f"{common.number(row[value])}, {'wrong values' if row.get('checked', 1) > 0 else 'unchecked'}"
    verdict = row.get("verdict")
    return common.number(row[value]) + (f", {verdict}" if verdict in ("fastest", "within noise") else "")
