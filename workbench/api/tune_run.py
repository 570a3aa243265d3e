"""The trials of `f.tune`: automatic schedules under other knobs."""

from __future__ import annotations

import math
import threading
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import pandas as pd

from workbench.api.stopping import stop_problem
from workbench.backends.reference.sampling import expected_outputs
from workbench.backends.runtime.call import lower_call
from workbench.backends.runtime.cancel import cancelled_by
from workbench.diagnostics import Error, Kind, refusal
from workbench.lower.kernel_ir import Program
from workbench.measure.progress import progress_bar
from workbench.measure.search import Search, Trial
from workbench.measure.timings import Candidate, Row, as_table, reason, rows

if TYPE_CHECKING:
    from workbench.api.fusion import Fusion

Knobs = Sequence[Mapping[str, int]]  # for each kernel


def tune(fusion: Fusion, inputs: Sequence[Any], seconds: float, backend: str, progress: bool) -> pd.DataFrame:
    deadline = time.perf_counter() + seconds
    trials = _Trials(fusion, inputs, backend)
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
            fusion.auto_schedule(backend, inputs=inputs, knobs=winner.choice)
    except KeyboardInterrupt:
        message = "Interrupted after the last trial. For the best, use f.auto_schedule(knobs=table.knobs[0])."
        warnings.warn(message, stacklevel=3)
    table = _table(ranked, filled)
    if stop := stop_problem(fusion):
        return table.assign(correct=False, problem=table.problem.replace("", stop.message))
    return table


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

    def __init__(self, fusion: Fusion, inputs: Sequence[Any], backend: str) -> None:
        self._fusion, self._inputs, self._backend = fusion, list(inputs), backend
        self._expected = expected_outputs(fusion._call(inputs))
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
        twin = self._fusion.copy()
        report = twin.auto_schedule(self._backend, inputs=self._inputs, knobs=knobs)
        name = "automatic" if knobs is None else self._name(report.knobs)
        return Trial(report.knobs, Candidate(name, twin._call(self._inputs)), list(report.neighbours()))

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


def _table(ranked: Sequence[Trial], filled: Sequence[Row]) -> pd.DataFrame:
    return as_table(filled).assign(
        finalist=[trial.is_finalist for trial in ranked],
        chosen=[trial is ranked[0] for trial in ranked],
        knobs=[trial.choice for trial in ranked],
    )
