"""Climbing from one schedule to faster neighbours, and a final among the best."""

from __future__ import annotations

import math
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from workbench.measure.noise import take_turns
from workbench.measure.timings import Candidate, race

_FINALISTS = 4
_SEARCH_SHARE = 0.8  # of the time; the final has the rest
_HEAT_SECONDS, _HEAT_ROUNDS = 0.03, 3
_FINAL_SECONDS = 0.5  # for each, at the most


@dataclass(eq=False)
class Trial:
    choice: Any
    candidate: Candidate
    neighbours: list[Any] = field(default_factory=list)  # the choices next to it that are yet to be tried
    score: float = math.inf  # its time over the first right trial's
    is_finalist: bool = False


class Search:
    """`attempt` makes a choice ready to be timed. It gives None for one whose kernel was tried before."""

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
            choice = min(open_, key=_score).neighbours.pop(0)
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
        return min(self._leaders(), key=_score, default=None)

    def _enter(self, trial: Trial) -> None:
        leader = self.leader()
        if trial.candidate.runner and not trial.candidate.problem:
            self._heat(trial, leader, _HEAT_ROUNDS)
            if leader and trial.score < leader.score:  # a lucky score would lower all later ones with it
                self._heat(trial, leader, 2 * _HEAT_ROUNDS + 1)
        self.trials.append(trial)
        leaders = self._leaders()
        for other in self.trials:
            if other not in leaders:
                other.candidate.runner = None  # on a GPU it holds its arrays

    def _heat(self, trial: Trial, leader: Trial | None, rounds: int) -> None:
        """In turns with the leader, so that the machine's drift is not taken for a gain."""
        timers = [each.candidate.time_once for each in (trial, leader) if each]
        own, *others = take_turns(timers, _HEAT_SECONDS, self._now, rounds)
        if trial.candidate.runner:
            trial.candidate.seconds = own
            trial.score = leader.score * _ratio(own, others[0]) if leader else 1.0
        else:
            trial.candidate.seconds, trial.score = [], math.inf

    def _leaders(self) -> list[Trial]:
        """With the first trial always among them, if it is right."""
        right = [t for t in self.trials if t.candidate.runner and not t.candidate.problem]
        return sorted(right, key=lambda trial: (trial is not self.trials[0], trial.score))[:_FINALISTS]


def _score(trial: Trial) -> float:
    return trial.score


def _ratio(own: Sequence[float], others: Sequence[float]) -> float:
    ratios = [mine / theirs for mine, theirs in zip(own, others, strict=False) if 0 < theirs < math.inf]
    return statistics.median(ratios or [1.0])
