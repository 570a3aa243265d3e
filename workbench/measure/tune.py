"""Autotuning: a hill climb over the knobs of the automatic schedule, and then a final among the fastest.

Each trial is timed in turns with the leader so far, so that the machine's drift is not taken for a gain.
"""

from __future__ import annotations

import logging
import math
import statistics
import threading
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from operator import attrgetter
from typing import Any, NamedTuple

import pandas as pd
from tqdm.auto import tqdm

from workbench.autoschedule.driver import auto_schedule, schedule_target
from workbench.backends.reference.sampling import expected_outputs
from workbench.backends.runtime.call import lower_call, make_call
from workbench.backends.runtime.cancel import cancelled_by
from workbench.diagnostics import Error, Kind, plural, refusal
from workbench.ir.history import History
from workbench.lower.kernel_ir import Program
from workbench.lower.queries import work
from workbench.measure.noise import take_turns, verdicts
from workbench.measure.timings import Candidate, as_table, race, reason, rows, timed_backend

Knobs = Sequence[Mapping[str, int]]  # for each kernel
_FINALISTS = 4
_SEARCH_SHARE = 0.8  # of the time; the final has the rest
_SCORING_SECONDS, _SCORING_ROUNDS = 0.03, 3
_FINAL_SECONDS = 0.5  # for each, at the most
# The schedule that tuning starts from may be no schedule at all. It is not timed if its threads would run
# more statements than this, one after another, since on a GPU such a kernel cannot be stopped.
_MOST_STATEMENTS = {"cpu": 10**10, "cuda": 10**7}


class Progress(NamedTuple):
    """The state of a search, which `Fusion.tune` passes to its `progress` function.

    Attributes:
        trials: The number of trials so far.
        seconds_left: The time that remains.
        best: The name of the fastest correct trial so far, if there is one.
        best_ms: Its time in milliseconds.
    """

    trials: int
    seconds_left: float
    best: str = ""
    best_ms: float = math.nan

    def __str__(self) -> str:
        best = f", best so far {self.best_ms:.3g} ms ({self.best})" if self.best else ""
        return f"{plural(self.trials, 'trial')} done, {math.ceil(self.seconds_left)} s left{best}"


def tune(
    history: History,
    inputs: Sequence[Any],
    seconds: float,
    backend: str,
    progress: bool | Callable[[Progress], object],
) -> pd.DataFrame:
    """Move the history to the best schedule found within `seconds`, and return a row for each trial.

    A last row is for the schedule that it started from, which is timed in the final but never chosen.
    """
    if not isinstance(seconds, Real) or not 0 <= seconds < math.inf:
        raise refusal(Kind.BAD_ARGUMENT, f"seconds must be a non-negative number, not {seconds!r:.60}.")
    if (backend := timed_backend(backend)) == "reference":
        raise refusal(
            Kind.BAD_ARGUMENT,
            'The reference backend ignores the schedule, so there is nothing to tune. Use backend="auto".',
        )
    deadline = time.perf_counter() + seconds
    trials = _Trials(history, inputs, backend)
    before, step = schedule_target(history), history.current.id
    with tqdm(bar_format="tune: {desc}", disable=callable(progress) or not progress) as bar:
        report = progress if callable(progress) else lambda news: bar.set_description_str(str(news))
        search = Search(trials.automatic(), trials.attempt, deadline)
        report(search.progress())
        start = Trial(
            None,
            Candidate(f"start (step {step})", problem="The search ended before this schedule was timed."),
        )
        winner = _winner(search, lambda: report(search.progress()), start, trials.prepare_start)
    if winner is None:
        problem = search.trials[0].candidate.problem
        message = (
            "No trial gave a correct result, so the schedule is unchanged. "
            f"The first trial's problem was: {problem}"
        )
        raise refusal(Kind.NOTHING_TUNED, message)
    ranked = sorted(search.trials, key=lambda t: (t is not winner, not t.is_finalist, t.score))
    ranked.append(start)
    # The rows are first made without timing a copy, so that there is a table however soon it is wanted.
    filled = [trial.candidate.row() for trial in ranked]
    try:
        with cancelled_by(threading.Event()):  # the search is over, so there is nothing left to cancel
            filled = rows([trial.candidate for trial in ranked], backend)
            auto_schedule(history, backend, inputs, winner.choice)
        if before not in (None, backend):
            message = (
                "The previous schedule was for %s, and the tuned one is for %s. "
                "f.goto(%d) restores the previous one."
            )
            logging.getLogger("workbench").warning(message, before, backend, step)
    except KeyboardInterrupt:
        message = (
            "Tuning was interrupted after the last trial. To apply the best schedule, pass the first row "
            "of the table's knobs column to f.auto_schedule(knobs=...)."
        )
        warnings.warn(message, stacklevel=3)
    return as_table(filled).assign(
        finalist=[trial.is_finalist for trial in ranked],
        chosen=[trial is winner for trial in ranked],
        knobs=[trial.choice for trial in ranked],
    )


def _winner(
    search: Search, after_each: Callable[[], object], start: Trial, prepare: Callable[[Candidate], None]
) -> Trial | None:
    """An interrupt goes on to a short final. One during the final, or Cancel, takes the best so far."""
    is_hurried = False
    try:
        try:
            search.climb(after_each)
        except KeyboardInterrupt:
            is_hurried = True
        prepare(start.candidate)
        return search.final(is_hurried, [start])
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

    def prepare_start(self, start: Candidate) -> None:
        """Make ready the schedule as the user has it."""
        call = make_call(self._history.state, self._inputs)
        with start.noting_failure():
            if _longest_run(lower_call(call)[1].program, self._backend) > _MOST_STATEMENTS[self._backend]:
                message = "This schedule was not timed, because a run would take far too long."
                raise refusal(Kind.NOT_TIMED, message)
            ready = Candidate(start.name, call)  # aside, so that an interrupt leaves no half of a row
            ready.prepare(self._backend, self._expected)
            vars(start).update(vars(ready))

    def _scheduled(self, knobs: Knobs | None) -> Trial:
        copy = self._history.copy()
        report = auto_schedule(copy, self._backend, self._inputs, knobs, is_trial=True)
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
            for place, (own, first) in enumerate(zip(knobs, self._first, strict=False), 1)
            for name, value in own.items()
            if first.get(name) != value
        )


def _longest_run(program: Program, backend: str) -> int:
    """About how many statements run one after another: those of a thread on a GPU, and all on the CPU."""
    threads = (1 if backend == "cuda" else k.launch.blocks * k.launch.threads for k in program.kernels)
    return sum(count * work(kernel.body) for count, kernel in zip(threads, program.kernels, strict=True))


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

    def progress(self) -> Progress:
        news = Progress(len(self.trials), max(self._deadline - self._now(), 0))
        if leader := self.leader():
            best_ms = statistics.median(leader.candidate.seconds) * 1e3
            return news._replace(best=leader.candidate.name, best_ms=best_ms)
        return news

    def final(self, is_hurried: bool = False, guests: Sequence[Trial] = ()) -> Trial | None:
        """Time the leaders again, since the best of many noisy scores is partly luck.

        The first trial stays unless it is slower by more than the noise. None if no trial was right.
        The `guests` are timed with them, and cannot win.
        """
        finalists = self._leaders()
        timed = [*finalists, *(guest for guest in guests if guest.candidate.runner)]
        left = 0 if is_hurried else max(self._deadline - self._now(), 0)
        seconds_each = min(left / max(len(timed), 1), _FINAL_SECONDS)
        race([trial.candidate for trial in timed], seconds_each, self._now)
        for trial in timed:
            trial.is_finalist = True
        right = [trial for trial in finalists if not trial.candidate.problem]
        # Their own verdicts are against the best of all, which may be a guest.
        if self.trials[0] in right and verdicts([trial.candidate.seconds for trial in right])[0] != "slower":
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
        """With the first trial always among them, if it is correct."""
        right = [t for t in self.trials if t.candidate.runner and not t.candidate.problem]
        return sorted(right, key=lambda trial: (trial is not self.trials[0], trial.score))[:_FINALISTS]


def _ratio(own: Sequence[float], others: Sequence[float]) -> float:
    """The median of the ratios within each round."""
    ratios = [mine / theirs for mine, theirs in zip(own, others, strict=False) if 0 < theirs < math.inf]
    return statistics.median(ratios or [1.0])
