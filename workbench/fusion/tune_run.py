"""The trials of `f.tune`: automatic schedules under other knobs."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import pandas as pd

from workbench.backends.call import lower_call
from workbench.backends.reference.sampling import expected_outputs
from workbench.ir.diagnostics import refusal
from workbench.lower.kernel import Program
from workbench.measure.progress import progress_bar
from workbench.measure.search import Search, Trial
from workbench.measure.timings import Candidate, as_table, reason, rows

if TYPE_CHECKING:
    from workbench.fusion.fusion import Fusion

Knobs = Sequence[Mapping[str, int]]  # for each kernel


def tune(fusion: Fusion, inputs: Sequence[Any], seconds: float, backend: str, progress: bool) -> pd.DataFrame:
    deadline, is_interrupted = time.perf_counter() + seconds, False
    trials = _Trials(fusion, inputs, backend)
    with progress_bar("tune", None, "trial", progress) as advance:
        search = Search(trials.automatic(), trials.attempt, deadline)
        advance(1)
        try:
            search.climb(lambda: advance(1))
        except KeyboardInterrupt:
            is_interrupted = True
        winner = search.final(is_interrupted)
    if winner is None:
        problem = search.trials[0].candidate.problem
        raise refusal("nothing-tuned", f"No trial was right, so nothing has changed. The first: {problem}")
    table = _table(search.trials, winner, backend)
    fusion.auto_schedule(backend, inputs=inputs, knobs=winner.choice)
    return table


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


def _table(trials: Sequence[Trial], winner: Trial, backend: str) -> pd.DataFrame:
    ranked = sorted(trials, key=lambda trial: (trial is not winner, not trial.is_finalist, trial.score))
    return as_table(rows([trial.candidate for trial in ranked], backend)).assign(
        finalist=[trial.is_finalist for trial in ranked],
        chosen=[trial is winner for trial in ranked],
        knobs=[trial.choice for trial in ranked],
    )
