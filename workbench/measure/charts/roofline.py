"""Each row's speed against what the device's memory and arithmetic allow."""

from __future__ import annotations

import math
from numbers import Real

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from workbench.backends.cuda import toolkit
from workbench.diagnostics import Kind, plural, refusal
from workbench.measure import peaks
from workbench.measure.charts import common
from workbench.measure.charts.common import BLUE, GREY, Chart, number, plain

_MARKERS = "osD^vP<>X*ph"  # as many rows as these have a line in the legend


def draw(table: pd.DataFrame, peak: float | None) -> Chart:
    table = common.checked(table, "gflop_per_s", "gb_per_s", "copy_share")
    shown = table[table["correct"].astype(bool) & (table["gflop_per_s"] > 0) & (table["gb_per_s"] > 0)]
    if shown.empty:
        message = "No row is both right and does arithmetic on floats. Plot bars of 'copy_share' instead."
        raise refusal(Kind.BAD_ARGUMENT, message)
    if len(devices := common.distinct(shown["device"])) != 1:
        raise refusal(
            Kind.BAD_ARGUMENT, f"A roofline is of one device, not {devices}. Select the rows of one."
        )
    if peak is None:
        peak = peaks.peak_gflop_per_s(_backend_of(devices[0]))
    elif not isinstance(peak, Real) or not 0 < peak < math.inf:
        raise refusal(Kind.BAD_ARGUMENT, f"peak_gflop_per_s must be a number above 0, not {peak!r:.60}.")
    chart, axes = common.new_chart(shown, 10, 5.5)
    shown = shown.assign(intensity=shown["gflop_per_s"] / shown["gb_per_s"]).sort_values("gflop_per_s")[::-1]
    _draw_roofs(axes, shown, peak)
    for name, row, marker in zip(common.row_names(shown), shown.to_dict("records"), _MARKERS, strict=False):
        # A legend skips a label that starts with an underscore.
        axes.plot(row["intensity"], row["gflop_per_s"], marker, label="\u200b" + plain(name, 36))
    if not (rest := shown.iloc[len(_MARKERS) :]).empty:
        axes.plot(
            rest["intensity"], rest["gflop_per_s"], ".", color=GREY, zorder=1, label=f"{len(rest)} slower"
        )
    if left_out := len(table) - len(shown):
        axes.plot([], [], " ", label=f"not shown: {plural(left_out, 'row')} with a\nproblem or no arithmetic")
    axes.set(xscale="log", yscale="log", ylabel="GFLOP/s", xlabel="FLOP for each byte of input and output")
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
    axes.plot([ridge, high], [peak, peak], color="black", label=f"float32 peak, {number(peak)} GFLOP/s")
    slopes = [("fastest copy", "-"), ("slowest copy", ":")]
    if rates and rates[0] < 1.1 * rates[1]:
        slopes = [("a copy", "-")]
    for rate, (name, style) in zip(rates, slopes, strict=False):
        ends = np.array([low, peak / rate])
        axes.plot(ends, ends * rate, style, color=BLUE, label=f"{name}, {number(rate)} GB/s")


def _backend_of(device: str) -> str:
    from workbench.backends import cpu

    if device == cpu.device_name():
        return "cpu"
    if toolkit.can_use_gpu() and device == toolkit.device_name():
        return "cuda"
    message = f"The peak of {device} cannot be measured on this machine. Give it as peak_gflop_per_s."
    raise refusal(Kind.BAD_ARGUMENT, message)
