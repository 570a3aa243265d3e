"""`wb.plot`. It loads matplotlib only when called."""

from __future__ import annotations

from importlib.util import find_spec
from typing import TYPE_CHECKING

from workbench.diagnostics import Kind, refusal

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure


def plot(
    table: pd.DataFrame,
    kind: str = "bars",
    *,
    value: str = "median_ms",
    x: str | None = None,
    y: str | None = None,
    peak_gflop_per_s: float | None = None,
) -> Figure:
    """A matplotlib figure of a table from `compare`, `sweep` or `tune`: "bars", "heatmap" or "roofline".

    Bars and heat maps show the column `value`. A heat map lays it out by the columns `x` and `y`, by default
    the parameters that vary. A roofline measures this machine's peak, unless given `peak_gflop_per_s`.
    """
    if find_spec("matplotlib") is None:
        raise refusal(Kind.MATPLOTLIB_MISSING, "Plots need matplotlib. Install it: pip install matplotlib")
    from workbench.measure.charts import bars, heatmap, roofline

    if kind == "bars":
        return bars.draw(table, value)
    if kind == "heatmap":
        return heatmap.draw(table, value, x, y)
    if kind == "roofline":
        return roofline.draw(table, peak_gflop_per_s)
    raise refusal(Kind.BAD_ARGUMENT, f'There is no plot {kind!r:.60}. Use "bars", "heatmap" or "roofline".')
