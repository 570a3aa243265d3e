"""`wb.sweep` and `wb.plot`, which load pandas and matplotlib only when they are called."""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from workbench.api.fusion import Fusion
from workbench.api.stopping import require_outputs, stop_problem
from workbench.diagnostics import Error, Kind, refusal
from workbench.ir.history import History

if TYPE_CHECKING:
    from concurrent.futures import Executor

    import pandas as pd
    from matplotlib.figure import Figure

    from workbench.measure.sweep import Grid, Point


def sweep(
    schedule: Callable[..., Fusion],
    grid: Grid | None = None,
    shapes: Grid | None = None,
    *,
    backend: str = "auto",
    executor: Executor | None = None,
    path: str | os.PathLike[str] | None = None,
    resume: bool = True,
    progress: bool = True,
) -> pd.DataFrame:
    """Time and check a schedule for every combination of parameters and sizes, and return a table.

    A combination that fails gets a row with the reason. If you interrupt the sweep, it returns the rows so
    far, and running it again measures only the remaining ones.

    Args:
        schedule: A function that takes the parameters as keywords, and returns a scheduled fusion.
        grid: The values of each parameter, as in `{"tile": [16, 32]}`, or a list of dicts.
        shapes: Values for the fusion's symbolic sizes, in the same form. `schedule` is also given any size
            that it has a parameter for.
        backend: See `wb.compare`.
        executor: A `concurrent.futures` executor or a Dask client. Workers that share a device disturb each
            other's timings.
        path: A file that stores the results, so that another process can continue the sweep.
        resume: Whether to reuse earlier results.
        progress: Whether to show a progress bar.
    """
    from workbench.measure.sweep import Ledger, SweepRun, grid_points
    from workbench.measure.timings import timed_backend

    if not callable(schedule):
        message = f"sweep needs a function that returns a Fusion, not {schedule!r:.60}."
        raise refusal(Kind.BAD_ARGUMENT, message)
    if executor is not None and (isinstance(executor, type) or not hasattr(executor, "submit")):
        message = (
            f"The executor must be a concurrent.futures.Executor or a Dask client, not {executor!r:.60}."
        )
        raise refusal(Kind.BAD_ARGUMENT, message)
    if hasattr(executor, "get_executor"):  # a Dask client, whose own futures are of another kind
        executor = executor.get_executor()  # type: ignore[union-attr]
    points = grid_points(grid, shapes)
    timed_backend(backend)  # a wrong one is refused before any file is made
    return SweepRun(points, _builder(schedule), backend, executor, Ledger(path, resume)).table(progress)


def _builder(schedule: Callable[..., Fusion]) -> Callable[[Point, Point], History]:
    """The function that gives the history of a point. `schedule` gets only the sizes that it names."""
    parameters: Mapping[str, inspect.Parameter] = {}
    with suppress(ValueError):  # compiled functions may have no signature
        parameters = inspect.signature(schedule).parameters
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())

    def build(setting: Point, sizes: Point) -> History:
        passed = {name: size for name, size in sizes.items() if takes_any or name in parameters}
        made: Any = schedule(**setting, **passed)
        if not isinstance(made, Fusion):
            raise refusal(
                Kind.BAD_ARGUMENT,
                f"The function given to sweep returned {made!r:.60}, not a Fusion. End it with `return f`.",
            )
        fusion = made.copy()
        for name, size in sizes.items():
            try:
                fusion.set_sizes({name: size})
            except Error as error:
                if name not in passed or error.diagnostic.kind != Kind.NO_SUCH_SIZE:
                    raise
        if stop := stop_problem(fusion._history):
            raise Error(stop)
        require_outputs(fusion._history, "run")
        return fusion._history

    return build


def plot(
    table: pd.DataFrame,
    kind: str = "bars",
    *,
    value: str = "median_ms",
    x: str | None = None,
    y: str | None = None,
    peak_gflop_per_s: float | None = None,
) -> Figure:
    """Plot a table from `compare`, `sweep` or `Fusion.tune`, and return the matplotlib figure.

    Args:
        table: The timings.
        kind: "bars", "heatmap" or "roofline".
        value: The column that the bars or the heat map show.
        x: The column along the heat map's x axis. The default is a parameter that varies.
        y: The column along its y axis, likewise.
        peak_gflop_per_s: The peak of the roofline. By default it is measured on this machine.
    """
    from workbench.measure import charts

    if kind == "bars":
        return charts.draw_bars(table, value)
    if kind == "heatmap":
        return charts.draw_heatmap(table, value, x, y)
    if kind == "roofline":
        return charts.draw_roofline(table, peak_gflop_per_s)
    raise refusal(Kind.BAD_ARGUMENT, f'There is no plot {kind!r:.60}. Use "bars", "heatmap" or "roofline".')
