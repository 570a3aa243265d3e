"""Autotuning: a hill climb over the knobs of the automatic schedule, and then a final among the fastest.

Each trial is timed in turns with the leader so far, so that the machine's drift is not taken for a gain.
"""

from __future__ import annotations

import math
import statistics
import threading
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from operator import attrgetter
from typing import Any

import pandas as pd
from tqdm.auto import tqdm

from workbench.autoschedule.driver import auto_schedule
from workbench.backends.reference.sampling import expected_outputs
from workbench.backends.runtime.call import lower_call, make_call
from workbench.backends.runtime.cancel import cancelled_by
from workbench.diagnostics import Error, Kind, refusal
from workbench.ir.history import History
from workbench.lower.kernel_ir import Program
from workbench.measure.noise import take_turns
from workbench.measure.timings import Candidate, as_table, race, reason, rows, timed_backend

Knobs = Sequence[Mapping[str, int]]  # for each kernel
_FINALISTS = 4
_SEARCH_SHARE = 0.8  # of the time; the final has the rest
_SCORING_SECONDS, _SCORING_ROUNDS = 0.03, 3
_FINAL_SECONDS = 0.5  # for each, at the most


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
    with tqdm(desc="tune", unit="trial", disable=not progress) as bar:
        search = Search(trials.automatic(), trials.attempt, deadline)
        bar.update()
        winner = _winner(search, bar.update)
    if winner is None:
        problem = search.trials[0].candidate.problem
        raise refusal(Kind.NOTHING_TUNED, f"No trial was right, so nothing has changed. The first: {problem}")
    ranked = sorted(search.trials, key=lambda t: (t is not winner, not t.is_finalist, t.score))
    # The rows are first made without timing a copy, so that there is a table however soon it is wanted.
    filled = [trial.candidate.row() for trial in ranked]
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
        candidate = Candidate(name, make_call(copy.state, self._inputs))
        return Trial(report.knobs, candidate, list(report.neighbours()))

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


@dataclass(eq=False)
class Trial:
    """One setting of the knobs, and how its schedule has fared."""

    choice: Any
    candidate: Candidate
    neighbours: list[Any] = field(default_factory=list)  # the choices next to it that are yet to be tried
    score: float = math.inf  # its time over the first right trial's
    is_finalist: bool = False


class Search:
    """A best-first search from one trial, through the neighbours of each, until a deadline.

    `attempt` makes a choice ready to be timed. It gives None for one whose kernel was tried before.
    """

    def __init__(
        self,
        first: Trial,
        attempt: Callable[[Any], Trial | None],
        deadline: float,
        now: Callable[[], float] = time.perf_counter,
    ) -> None:
        self.trials: list[Trial] = []
        self._attempt, self._deadline, self._now = attempt, deadline, now
        self._seen = {repr(first.choice)}
        self._enter(first)

    def climb(self, after_each: Callable[[], object]) -> None:
        """Always try next to the best trial that has a neighbour left, so a dead end is not the end."""
        end = self._now() + _SEARCH_SHARE * (self._deadline - self._now())
        while self._now() < end and (open_ := [trial for trial in self.trials if trial.neighbours]):
            choice = min(open_, key=attrgetter("score")).neighbours.pop(0)
            if repr(choice) not in self._seen:
                self._seen.add(repr(choice))
                if trial := self._attempt(choice):
                    self._enter(trial)
                after_each()

    def final(self, is_hurried: bool = False) -> Trial | None:
        """Time the leaders afresh, since the best of many noisy scores is partly luck.

        The first trial stays unless it is slower by more than the noise. None if no trial was right.
        """
        finalists = self._leaders()
        left = 0 if is_hurried else max(self._deadline - self._now(), 0)
        seconds_each = min(left / max(len(finalists), 1), _FINAL_SECONDS)
        race([trial.candidate for trial in finalists], seconds_each, self._now)
        for trial in finalists:
            trial.is_finalist = True
        right = [trial for trial in finalists if not trial.candidate.problem]
        if self.trials[0] in right and self.trials[0].candidate.facts.get("verdict") != "slower":
            return self.trials[0]
        return min(right, key=lambda trial: statistics.median(trial.candidate.seconds), default=None)

    def leader(self) -> Trial | None:
        """The right trial with the best score so far, for when there is no time for a final."""
        return min(self._leaders(), key=attrgetter("score"), default=None)

    def _enter(self, trial: Trial) -> None:
        leader = self.leader()
        if trial.candidate.runner and not trial.candidate.problem:
            self._score(trial, leader, _SCORING_ROUNDS)
            if leader and trial.score < leader.score:  # a lucky score would lower all later ones with it
                self._score(trial, leader, 2 * _SCORING_ROUNDS + 1)
        self.trials.append(trial)
        leaders = self._leaders()
        for other in self.trials:
            if other not in leaders:
                other.candidate.runner = None  # on a GPU it holds its arrays

    def _score(self, trial: Trial, leader: Trial | None, rounds: int) -> None:
        """Time a trial in turns with the leader, and score it against that."""
        timers = [each.candidate.time_once for each in (trial, leader) if each]
        own, *others = take_turns(timers, _SCORING_SECONDS, self._now, rounds)
        if trial.candidate.runner:
            trial.candidate.seconds = own
            trial.score = leader.score * _ratio(own, others[0]) if leader else 1.0
        else:
            trial.candidate.seconds, trial.score = [], math.inf

    def _leaders(self) -> list[Trial]:
        """With the first trial always among them, if it is right."""
        right = [t for t in self.trials if t.candidate.runner and not t.candidate.problem]
        return sorted(right, key=lambda trial: (trial is not self.trials[0], trial.score))[:_FINALISTS]


def _ratio(own: Sequence[float], others: Sequence[float]) -> float:
    """The median of the ratios within each round."""
    ratios = [mine / theirs for mine, theirs in zip(own, others, strict=False) if 0 < theirs < math.inf]
    return statistics.median(ratios or [1.0])
