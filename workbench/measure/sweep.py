"""Measuring the points of a sweep, here or on an executor's workers.

The schedule function always runs here. What it made, as steps, is both what a worker is sent and the key of
the row. So the function is never pickled, and no change to it or to what it calls can leave a stale row.
"""

from __future__ import annotations

import hashlib
import json
import os
import platform
import uuid
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, Executor, Future, wait
from contextlib import suppress
from importlib import metadata
from typing import TypeVar

import pandas as pd

from workbench.backends.cuda import toolkit
from workbench.backends.runtime.call import make_call
from workbench.backends.runtime.examples import example_inputs
from workbench.diagnostics import Kind, refusal
from workbench.ir.history import History
from workbench.ir.step import Step
from workbench.measure import grids
from workbench.measure.grids import Point
from workbench.measure.ledger import Ledger
from workbench.measure.progress import progress_bar
from workbench.measure.timings import Candidate, Row, as_table, reason, time_candidates, timed_backend
from workbench.schedule.encoding import decode, encode

_POLL_SECONDS = 0.1
Result = TypeVar("Result")


class SweepRun:
    def __init__(
        self,
        points: Sequence[tuple[Point, Point]],
        build: Callable[[Point, Point], History],
        backend: str,
        executor: Executor | None,
        path: str | os.PathLike[str] | None,
        resume: bool,
    ) -> None:
        timed_backend(backend)
        self._points, self._build, self._backend, self._executor = points, build, backend, executor
        self._ledger = Ledger(path)
        self._known = dict(self._ledger.rows) if resume else {}
        self._rows: dict[int, Row] = {}
        self._pending: dict[Future[Row], tuple[int, str]] = {}

    def table(self, progress: bool) -> pd.DataFrame:
        try:
            with progress_bar("sweep", len(self._points), "point", progress) as self._advance:
                self._measure_all()
        except KeyboardInterrupt:
            self._collect(0)  # workers may have finished points since the last look
            message = f"Interrupted after {len(self._rows)} of {len(self._points)} points. A rerun resumes."
            warnings.warn(message, stacklevel=3)
        finally:
            for future in self._pending:
                future.cancel()
        return self._frame()

    def _measure_all(self) -> None:
        conditions = self._conditions()
        for place, point in enumerate(self._points):
            try:
                steps = _steps_of(self._build(*point))
            except Exception as error:
                self._finish(place, {"problem": reason(error)})
            else:
                self._start(place, hashlib.sha256(f"{conditions}\n{steps}".encode()).hexdigest(), steps)
            self._collect(0)
        while self._pending:
            self._collect(_POLL_SECONDS)

    def _conditions(self) -> str:
        if self._executor is None:
            return _conditions(self._backend)
        try:
            return "parallel " + _submit(self._executor, _conditions, self._backend).result()
        except Exception as error:
            message = (
                f"The executor could not run a first task ({reason(error)}). "
                "It must be open, and its workers need this package."
            )
            raise refusal(Kind.BAD_EXECUTOR, message) from error

    def _start(self, place: int, key: str, steps: str) -> None:
        if key in self._known:
            self._finish(place, self._known[key])
        elif self._executor is None:
            self._finish(place, _measure(steps, self._backend), key)
        else:
            try:
                self._pending[_submit(self._executor, _measure, steps, self._backend)] = place, key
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
                row = {"problem": "The executor cancelled it."}
            except Exception as error:
                row = {"problem": reason(error)}
            self._finish(place, row, key)

    def _finish(self, place: int, row: Row, key: str | None = None) -> None:
        self._rows[place] = row
        if key and "checked" in row and "median_ms" in row:  # a failure may pass, so it is tried again
            self._ledger.add(key, row)
        self._advance(1)

    def _frame(self) -> pd.DataFrame:
        """In the order of the grid. Points are not interleaved, so none is ranked against another."""
        done = [(*self._points[place], self._rows[place]) for place in sorted(self._rows)]
        names = grids.names(setting | sizes for setting, sizes in self._points)
        given = pd.DataFrame({name: [(a | b).get(name) for a, b, _ in done] for name in names})
        measured = as_table([row | {"schedule": grids.label(setting)} for setting, _, row in done])
        table = pd.concat([given, measured.drop(columns=["vs_best", "verdict"])], axis=1)
        return table.assign(parallel_run=self._executor is not None)


def _submit(executor: Executor, function: Callable[..., Result], *arguments: str) -> Future[Result]:
    """Dask runs equal calls only once. A token makes each call differ, so that each point is measured."""
    return executor.submit(_call_with_token, uuid.uuid4().hex, function, *arguments)


def _call_with_token(token: str, function: Callable[..., Result], *arguments: str) -> Result:
    return function(*arguments)


def _steps_of(history: History) -> str:
    return json.dumps(encode(tuple(step for node in history.path() for step in node.primitives)))


def _conditions(backend: str) -> str:
    """All that a time depends on besides the steps, as found where the work will run."""
    from workbench.backends import cpu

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
    return time_candidates([candidate], backend)[0]
