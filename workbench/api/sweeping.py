"""`wb.sweep`: a schedule function over a grid of parameters and shapes."""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from workbench.api.fusion import Fusion
from workbench.api.stopping import require_outputs, stop_problem
from workbench.diagnostics import Error, Kind, refusal
from workbench.ir.history import History

if TYPE_CHECKING:
    from concurrent.futures import Executor

    import pandas as pd

    from workbench.measure.grids import Grid, Point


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
    """Time and check the fusion that `schedule(**point)` returns, for each point of `grid` at each shape.

    Both are values by name, as in {"tile": [16, 32]}, or lists of points. `shapes` sets the fusion's symbolic
    sizes, and is also passed to a function that names them. A point that fails is a row with its reason.
    An interrupt returns the rows so far, and a rerun measures only what is new: in this process, or in any
    that is given the same `path`. The workers of an `executor` disturb each other if they share a device.
    """
    from workbench.measure import grids
    from workbench.measure.sweep import SweepRun

    if not callable(schedule):
        message = f"sweep needs a function that returns a Fusion, not {schedule!r:.60}."
        raise refusal(Kind.BAD_ARGUMENT, message)
    if executor is not None and (isinstance(executor, type) or not hasattr(executor, "submit")):
        message = f"The executor must be a concurrent.futures one, not {executor!r:.60}."
        raise refusal(Kind.BAD_ARGUMENT, message)
    if hasattr(executor, "get_executor"):  # a Dask client, whose own futures are of another kind
        executor = executor.get_executor()  # type: ignore[union-attr]
    settings, sizes = grids.points(grid, "the grid"), grids.points(shapes, "the shapes")
    grids.require_few(len(settings) * len(sizes))
    _check_names(grids.names(settings), grids.names(sizes))
    pairs = [(setting, size) for size in sizes for setting in settings]
    run = SweepRun(pairs, _builder(schedule), backend, executor, path, resume)
    return run.table(progress)


def _check_names(settings: Sequence[str], sizes: Sequence[str]) -> None:
    from workbench.measure.timings import COLUMNS

    for name in [*settings, *sizes]:
        if name in (*COLUMNS, "parallel_run"):
            raise refusal(
                Kind.BAD_ARGUMENT, f"{name!r} is a column of the table. Give the parameter another name."
            )
        if name in settings and name in sizes:
            raise refusal(Kind.BAD_ARGUMENT, f"{name!r} is in both the grid and the shapes. Keep it in one.")


def _builder(schedule: Callable[..., Fusion]) -> Callable[[Point, Point], History]:
    parameters: Mapping[str, inspect.Parameter] = {}
    with suppress(ValueError):  # compiled functions may have no signature
        parameters = inspect.signature(schedule).parameters
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())

    def build(setting: Point, sizes: Point) -> History:
        passed = {name: size for name, size in sizes.items() if takes_any or name in parameters}
        made: Any = schedule(**setting, **passed)
        if not isinstance(made, Fusion):
            raise refusal(Kind.BAD_ARGUMENT, f"The function returned {made!r:.60}. End it with `return f`.")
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
