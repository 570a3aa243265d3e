"""Measures the points of a sweep, here or on an executor's workers.

The schedule function always runs here. What it made, as steps, is both what a worker is sent and the key of
the row. So the function is never pickled, and no change to it or to what it calls can leave a stale row.
"""

from __future__ import annotations

import hashlib
import itertools
import json
import math
import os
import platform
import uuid
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import CancelledError, Executor, Future, wait
from contextlib import suppress
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path
from typing import Any, TypeVar

import pandas as pd
from tqdm.auto import tqdm

from workbench.backends import cpu
from workbench.backends.cuda import toolkit
from workbench.backends.runtime.call import make_call
from workbench.backends.runtime.examples import example_inputs
from workbench.diagnostics import Kind, refusal
from workbench.files import as_path
from workbench.ir.history import History
from workbench.ir.step import Step
from workbench.measure import timings
from workbench.measure.timings import COLUMNS, Candidate, Row, reason, timed_backend
from workbench.schedule.encoding import decode, encode

Result = TypeVar("Result")
Point = dict[str, Any]
Grid = Mapping[str, Any] | Sequence[Mapping[str, Any]]

_MOST_POINTS = 100_000
_POLL_SECONDS = 0.1
_HEADER = json.dumps({"format": "fusion-workbench-sweep", "version": 1}).encode()
_in_this_process: dict[str, Row] = {}


def grid_points(grid: Grid | None, shapes: Grid | None) -> list[tuple[Point, Point]]:
    """Each setting of the parameters at each shape.

    >>> grid_points({"tile": [16, 32]}, {"N": 1024})
    [({'tile': 16}, {'N': 1024}), ({'tile': 32}, {'N': 1024})]
    """
    settings, sizes = _points(grid, "the grid"), _points(shapes, "the shapes")
    _require_few(len(settings) * len(sizes))
    parameters, size_names = _names(settings), _names(sizes)
    for name in [*parameters, *size_names]:
        if name in (*COLUMNS, "parallel_run"):
            message = f"{name!r} is already a column of the result table. Give the parameter another name."
            raise refusal(Kind.BAD_ARGUMENT, message)
        if name in parameters and name in size_names:
            message = f"{name!r} is in both the grid and the shapes. Remove it from one of them."
            raise refusal(Kind.BAD_ARGUMENT, message)
    return [(setting, size) for size in sizes for setting in settings]


def _points(grid: Grid | None, what: str) -> list[Point]:
    """Every combination of a mapping's values, the last name varying fastest; or a list's own points."""
    if isinstance(grid, Mapping):
        choices = [_choices(values, f"{name!r} in {what}") for name, values in grid.items()]
        _require_few(math.prod(map(len, choices)))
        found = [dict(zip(grid, values, strict=True)) for values in itertools.product(*choices)]
    elif isinstance(grid, Sequence) and grid and all(isinstance(point, Mapping) for point in grid):
        found = [dict(point) for point in grid]
    elif grid is None:
        found = [{}]
    else:
        example = '{"tile": [16, 32]}, or a list of points, as in [{"tile": 16}, {"tile": 32}]'
        message = f"{what.capitalize()} must list values by name, as in {example}, not {grid!r:.60}."
        raise refusal(Kind.BAD_ARGUMENT, message)
    if odd := [name for name in _names(found) if not isinstance(name, str)]:
        raise refusal(Kind.BAD_ARGUMENT, f"The names in {what} must be strings, not {odd[0]!r}.")
    return found


def _names(found: Iterable[Point]) -> list[str]:
    return list(dict.fromkeys(name for point in found for name in point))


def _label(point: Point) -> str:
    return ", ".join(f"{name}={getattr(value, '__name__', value)}" for name, value in point.items())


def _require_few(count: int) -> None:
    if count > _MOST_POINTS:
        message = (
            f"The sweep has over {_MOST_POINTS:,} points, and each takes about a second. Use fewer values."
        )
        raise refusal(Kind.BAD_ARGUMENT, message)


def _choices(values: Any, what: str) -> list[Any]:
    """A lone value stands for a list of one."""
    is_listed = isinstance(values, Iterable) and getattr(values, "ndim", 1) != 0
    if isinstance(values, str | Mapping) or not is_listed:
        return [values]
    if not (choices := list(itertools.islice(values, _MOST_POINTS + 1))):
        raise refusal(Kind.BAD_ARGUMENT, f"There is no value for {what}. Give at least one.")
    return choices


@dataclass
class SweepRun:
    """Measures the history that `build` makes for each point, unless the ledger already has its row."""

    points: Sequence[tuple[Point, Point]]
    build: Callable[[Point, Point], History]
    backend: str
    executor: Executor | None
    ledger: Ledger
    _rows: dict[int, Row] = field(default_factory=dict)  # by the place of the point
    _pending: dict[Future[Row], tuple[int, str]] = field(default_factory=dict)  # with its place and key

    def table(self, progress: bool) -> pd.DataFrame:
        try:
            with tqdm(desc="sweep", total=len(self.points), unit="point", disable=not progress) as self._bar:
                self._measure_all()
        except KeyboardInterrupt:
            self._collect(0)  # workers may have finished points since the last look
            message = (
                f"The sweep was interrupted after {len(self._rows)} of {len(self.points)} points. "
                "Run it again to resume."
            )
            warnings.warn(message, stacklevel=3)
        finally:
            for future in self._pending:
                future.cancel()
        return self._frame()

    def _measure_all(self) -> None:
        conditions = self._conditions()
        for place, point in enumerate(self.points):
            try:
                path = self.build(*point).path()
                steps = json.dumps(encode(tuple(step for node in path for step in node.primitives)))
            except Exception as error:
                self._finish(place, {"problem": reason(error)})
            else:
                self._start(place, hashlib.sha256(f"{conditions}\n{steps}".encode()).hexdigest(), steps)
            self._collect(0)
        while self._pending:
            self._collect(_POLL_SECONDS)

    def _conditions(self) -> str:
        if self.executor is None:
            return _conditions(self.backend)
        try:
            return "parallel " + _submit(self.executor, _conditions, self.backend).result()
        except Exception as error:
            message = (
                f"The executor could not run a test task ({reason(error)}). Check that it has not been shut "
                "down, and that its workers can import workbench."
            )
            raise refusal(Kind.BAD_EXECUTOR, message) from error

    def _start(self, place: int, key: str, steps: str) -> None:
        if key in self.ledger.known:
            self._finish(place, self.ledger.known[key])
        elif self.executor is None:
            self._finish(place, _measure(steps, self.backend), key)
        else:
            try:
                self._pending[_submit(self.executor, _measure, steps, self.backend)] = place, key
            except RuntimeError as error:  # the pool has broken, or was shut down
                self._finish(place, {"problem": reason(error)})

    def _collect(self, timeout: float) -> None:
        wait(self._pending, timeout, "FIRST_COMPLETED")
        # Not what `wait` returns: it misses a future that the executor's shutdown cancelled.
        for future in [future for future in self._pending if future.done()]:
            place, key = self._pending.pop(future)
            try:
                row = future.result()
            except CancelledError:
                row = {"problem": "The executor cancelled this point."}
            except Exception as error:
                row = {"problem": reason(error)}
            self._finish(place, row, key)

    def _finish(self, place: int, row: Row, key: str | None = None) -> None:
        self._rows[place] = row
        if key and "checked" in row and "median_ms" in row:  # a failure may pass, so it is tried again
            self.ledger.add(key, row)
        self._bar.update()

    def _frame(self) -> pd.DataFrame:
        """In the order of the grid. Points are not interleaved, so none is ranked against another."""
        done = [(*self.points[place], self._rows[place]) for place in sorted(self._rows)]
        names = _names(setting | sizes for setting, sizes in self.points)
        given = pd.DataFrame({name: [(a | b).get(name) for a, b, _ in done] for name in names})
        measured = timings.as_table([row | {"schedule": _label(setting)} for setting, _, row in done])
        table = pd.concat([given, measured.drop(columns=["vs_best", "verdict"])], axis=1)
        return table.assign(parallel_run=self.executor is not None)


def _submit(executor: Executor, function: Callable[..., Result], *arguments: str) -> Future[Result]:
    """Dask runs equal calls only once. A token makes each call differ, so that each point is measured."""
    return executor.submit(_call_with_token, uuid.uuid4().hex, function, *arguments)


def _call_with_token(token: str, function: Callable[..., Result], *arguments: str) -> Result:
    return function(*arguments)


def _conditions(backend: str) -> str:
    """All that a time depends on besides the steps, as found where the work will run."""
    backend, versions = timed_backend(backend), []
    device = toolkit.device_name() if backend == "cuda" else f"{cpu.device_name()} x {cpu.thread_count()}"
    for package in ("fusion-workbench", "llvmlite", "numba-cuda"):
        with suppress(metadata.PackageNotFoundError):
            versions.append(metadata.version(package))
    return " ".join([backend, device, platform.system(), *versions])


def _measure(steps: str, backend: str) -> Row:
    backend, candidate, history = timed_backend(backend), Candidate(""), History()
    with candidate.noting_failure():
        for step in decode(json.loads(steps), tuple[Step, ...]):
            history.apply(step)
        candidate.call = make_call(history.state, example_inputs(history.state, 0))
    return timings.time_candidates([candidate], backend)[0]


class Ledger:
    """The rows that sweeps have measured, by key: in a file with one to a line, or else in memory."""

    def __init__(self, path: str | os.PathLike[str] | None, resume: bool) -> None:
        self._path = None if path is None else as_path(path, "tiles.jsonl").absolute()
        rows = _in_this_process if self._path is None else _opened(self._path)
        self.known = dict(rows) if resume else {}  # as they were before this sweep

    def add(self, key: str, row: Row) -> None:
        if self._path is None:
            _in_this_process[key] = row
        else:
            cells = {name: value for name, value in row.items() if value == value}  # JSON has no NaN
            # The break goes first, so that a line cut short by a crash does not spoil the next.
            _append(self._path, b"\n" + json.dumps({"key": key, "row": cells}).encode())


def _opened(path: Path) -> dict[str, Row]:
    _append(path, b"")  # better to learn now than after the first point that it cannot be written
    with path.open("rb") as file:
        if not (header := file.readline(2 * len(_HEADER))):
            _append(path, _HEADER)
        elif header.strip() != _HEADER:
            message = f"{path} is not a file that this version of wb.sweep wrote. Choose another path."
            raise refusal(Kind.CANNOT_LOAD, message)
        rows = {}
        for line in file:
            with suppress(ValueError, TypeError, LookupError, AttributeError):  # it is measured again
                entry = json.loads(line)
                rows[entry["key"]] = {name: COLUMNS[name](value) for name, value in entry["row"].items()}
    return rows


def _append(path: Path, data: bytes) -> None:
    try:
        with path.open("ab") as file:
            file.write(data)
    except OSError as error:
        message = f"Cannot write {path}: {error.strerror}. Choose another path."
        raise refusal(Kind.CANNOT_SAVE, message) from error
