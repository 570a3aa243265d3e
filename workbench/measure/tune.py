"""Autotuning: times automatic schedules under other knobs, and keeps the fastest."""

from __future__ import annotations

import math
import threading
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from numbers import Real
from typing import Any

import pandas as pd

from workbench.autoschedule.driver import auto_schedule
from workbench.backends.reference.sampling import expected_outputs
from workbench.backends.runtime.call import lower_call, make_call
from workbench.backends.runtime.cancel import cancelled_by
from workbench.diagnostics import Error, Kind, refusal
from workbench.ir.history import History
from workbench.lower.kernel_ir import Program
from workbench.measure.progress import progress_bar
from workbench.measure.search import Search, Trial
from workbench.measure.timings import Candidate, as_table, reason, rows, timed_backend

Knobs = Sequence[Mapping[str, int]]  # for each kernel


def tune(
    history: History, inputs: Sequence[Any], seconds: float, backend: str, progress: bool
) -> pd.DataFrame:
    """Move the history to the best schedule found within `seconds`, and return a row for each trial."""
    if not isinstance(seconds, Real) or not 0 <= seconds < math.inf:
        raise refusal(Kind.BAD_ARGUMENT, f"seconds must be a number from 0 up, not {seconds!r:.60}.")
    if (backend := timed_backend(backend)) == "reference":
        raise refusal(Kind.BAD_ARGUMENT, 'The reference runs no schedule. Tune with backend="auto".')
    deadline = time.perf_counter() + seconds
    trials = _Trials(history, inputs, backend)
    with progress_bar("tune", None, "trial", progress) as advance:
        search = Search(trials.automatic(), trials.attempt, deadline)
        advance(1)
        winner = _winner(search, lambda: advance(1))
    if winner is None:
        problem = search.trials[0].candidate.problem
        raise refusal(Kind.NOTHING_TUNED, f"No trial was right, so nothing has changed. The first: {problem}")
    ranked = sorted(search.trials, key=lambda t: (t is not winner, not t.is_finalist, t.score))
    # The rows are first made without timing a copy, so that there is a table however soon it is wanted.
    filled = [trial.candidate.row(lambda _: math.nan) for trial in ranked]
    try:
        with cancelled_by(threading.Event()):  # the search is over, so there is nothing left to cancel
            filled = rows([trial.candidate for trial in ranked], backend)
            auto_schedule(history, backend, inputs, winner.choice)
    except KeyboardInterrupt:
        message = "Interrupted after the last trial. For the best, use f.auto_schedule(knobs=table.knobs[0])."
        warnings.warn(message, stacklevel=3)
    return as_table(filled).assign(
        finalist=[trial.is_finalist for trial in ranked],
        chosen=[trial is winner for trial in ranked],
        knobs=[trial.choice for trial in ranked],
    )


def _winner(search: Search, after_each: Callable[[], object]) -> Trial | None:
    """An interrupt goes on to a short final. One during the final, or Cancel, takes the best so far."""
    try:
        try:
            search.climb(after_each)
        except KeyboardInterrupt:
            return search.final(is_hurried=True)
        return search.final()
    except KeyboardInterrupt:
        return search.leader()
    except Error as error:
        if error.diagnostic.kind != Kind.CANCELLED:
            raise
        return search.leader()


class _Trials:
    """Makes each trial on a copy, and holds its values against those of the fusion as the user has it."""

    def __init__(self, history: History, inputs: Sequence[Any], backend: str) -> None:
        self._history, self._inputs, self._backend = history, list(inputs), backend
        self._expected = expected_outputs(make_call(history.state, inputs))
        self._programs: set[Program] = set()
        self._first: Knobs = ()

    def automatic(self) -> Trial:
        trial = self._scheduled(None)
        self._first = trial.choice
        self._prepare(trial)
        return trial

    def attempt(self, knobs: Knobs) -> Trial | None:
        try:
            trial = self._scheduled(knobs)
        except Exception as error:
            return Trial(knobs, Candidate(self._name(knobs), problem=reason(error)))
        return trial if self._prepare(trial) else None

    def _scheduled(self, knobs: Knobs | None) -> Trial:
        copy = self._history.copy()
        report = auto_schedule(copy, self._backend, self._inputs, knobs)
        name = "automatic" if knobs is None else self._name(report.knobs)
        return Trial(
            report.knobs, Candidate(name, make_call(copy.state, self._inputs)), list(report.neighbours())
        )

    def _prepare(self, trial: Trial) -> bool:
        """False if its knobs make no difference to the kernel."""
        assert trial.candidate.call
        with trial.candidate.noting_failure():
            program = lower_call(trial.candidate.call)[1].program
            if program in self._programs:
                return False
            self._programs.add(program)
            trial.candidate.prepare(self._backend, self._expected)
        return True

    def _name(self, knobs: Knobs) -> str:
        """What differs from the automatic schedule."""
        return ", ".join(
            f"{f'kernel {place} ' if len(knobs) > 1 else ''}{name}={value}"
            for place, (own, first) in enumerate(zip(knobs, self._first, strict=False))
            for name, value in own.items()
            if first.get(name) != value
        )
