"""What Run, Tune and the timing of several states in turns do."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from workbench import Error, Fusion, compare
from workbench.analysis.sizes import size_symbols
from workbench.api.stopping import PasteStoppedWarning, stop_problem
from workbench.diagnostics import Diagnostic, Kind, plural
from workbench.ir.domain import ParallelType
from workbench.ir.history import Node
from workbench_widgets.jobs import Job

if TYPE_CHECKING:
    import pandas as pd

TUNING_SECONDS = 10
# The panes show the stop themselves. A warning would land under whichever cell ran last.
warnings.filterwarnings("ignore", category=PasteStoppedWarning, module=".*workbench_widgets")


@dataclass
class Outcome:
    """Filled in as the run goes."""

    is_right: bool = False
    summary: str = ""
    can_force: bool = False  # lowering refused the schedule, so the checker has not run it
    arrays: list[tuple[str, str, str, str]] = field(default_factory=list)  # role, name, type, first values
    problems: list[Diagnostic] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    timing: pd.DataFrame | None = None
    counts: pd.DataFrame | None = None
    rivals: pd.DataFrame | None = None  # schedules that were timed in turns


class Run(Job):
    """It works on a snapshot, so steps taken meanwhile do not disturb it."""

    KIND: ClassVar[str]
    PHASES: ClassVar[tuple[str, ...]]

    def __init__(self, fusion: Fusion, report: Callable[[], None], after: Job | None) -> None:
        self.node, self.outcome = fusion._history.current, Outcome()
        self.stopped = stop_problem(fusion._history)
        super().__init__(self._in_turn(fusion.copy(), after), report)

    def details(self) -> dict[str, Any]:
        """What the browser shows of this kind of run alone."""
        raise NotImplementedError

    def _phases(self, fusion: Fusion) -> Iterator[str]:
        """Does the first phase, and yields the name of each later one before doing it."""
        raise NotImplementedError

    def _in_turn(self, fusion: Fusion, after: Job | None) -> Iterator[str]:
        yield self.PHASES[0]
        if after:
            after.thread.join()  # other work beside it would spoil the timing
        yield from self._phases(fusion)


class Race(Run):
    """`wb.compare` on some states of the history."""

    KIND, PHASES = Kind.RACE, ("Preparing", "Timing")

    def __init__(
        self, fusion: Fusion, report: Callable[[], None], after: Job | None, steps: list[int]
    ) -> None:
        self._steps = list(dict.fromkeys(steps))
        super().__init__(fusion, report, after)

    def details(self) -> dict[str, Any]:
        return {"steps": self._steps}

    def _phases(self, fusion: Fusion) -> Iterator[str]:
        rivals = {}
        for step in self._steps:
            fusion.goto(step)
            rivals[f"step {step}"] = fusion.copy()
        yield self.PHASES[1]
        self.stopped = next(filter(None, (stop_problem(rival._history) for rival in rivals.values())), None)
        last_steps = [fusion._history.nodes[step].summary for step in self._steps]
        rows = compare(rivals)
        self.outcome.rivals = rows.assign(last_step=last_steps)
        if self._steps == [self.node.id] and rows.correct.all():  # then it is a run with no checker
            self.outcome.timing = rows


class Tune(Run):
    """`f.tune`. The notebook's fusion is left alone until `take`, which a click's thread calls."""

    KIND, PHASES = "tune", ("Preparing", "Tuning")
    taken: int | None = None  # the last step of the winner, once it is in the history
    was_cut_short = False  # by Cancel, which keeps the trials so far

    def details(self) -> dict[str, Any]:
        return {"taken": self.taken, "seconds": TUNING_SECONDS, "cut_short": self.was_cut_short}

    def take(self, fusion: Fusion) -> None:
        if self.taken is not None:
            fusion.goto(self.taken)
        elif (trials := self.outcome.rivals) is not None:
            fusion.goto(self.node.id)
            fusion.auto_schedule(inputs=fusion.example_inputs(), knobs=trials.knobs[0])
            self.taken = fusion.step

    def _phases(self, fusion: Fusion) -> Iterator[str]:
        inputs, outcome = fusion.example_inputs(), self.outcome
        if unset := [name for name in size_symbols(fusion._state) if name not in fusion._state.sizes]:
            outcome.notes = [f"It is tuned at small example sizes. Give {', '.join(unset)} with set_sizes."]
        yield self.PHASES[1]
        trials = fusion.tune(*inputs, seconds=TUNING_SECONDS, progress=False)
        winner, count = trials.schedule[0], plural(len(trials), "trial")
        outcome.summary = (
            f"Of {count}, none beat the automatic schedule."
            if winner == "automatic"
            else f"The best of {count} has {winner}."
        )
        self.was_cut_short = self.cancelled.is_set()
        outcome.is_right, outcome.rivals = True, trials


class Check(Run):
    """The Run button: check the schedule, time it, and count its accesses."""

    KIND, PHASES = "check", ("Checking", "Timing", "Counting")

    def __init__(
        self, fusion: Fusion, report: Callable[[], None], after: Job | None, force: bool = False
    ) -> None:
        self.is_forced = force
        self._is_serial = _is_serial(fusion._history.current)
        super().__init__(fusion, report, after)

    def details(self) -> dict[str, Any]:
        return {"forced": self.is_forced, "serial": self._is_serial}

    def _phases(self, fusion: Fusion) -> Iterator[str]:
        outcome, (_, timing, counting) = self.outcome, self.PHASES
        inputs = fusion.example_inputs()
        report = fusion.check(*inputs, force=self.is_forced)
        outcome.is_right, outcome.summary = report.ok, report.summary
        outcome.problems = [problem for problem in report.problems if problem.kind != Kind.PASTE_STOPPED]
        outcome.notes = report.notes
        outcome.arrays = _described(fusion, inputs, [] if outcome.problems else report.outputs)
        if report._findings is None:
            outcome.can_force = not self.is_forced and _has_program(fusion, inputs)
            return
        if report.ok:
            yield timing
            if problem := (row := fusion.time(*inputs)).problem[0]:
                outcome.problems.append(Diagnostic(Kind.NOT_TIMED, f"It could not be timed. {problem}"))
            else:
                outcome.timing = row
        yield counting
        outcome.counts = report.counts


def _is_serial(node: Node) -> bool:
    """Unless an autoscheduler found nothing to run in parallel."""
    loops = [axis for tensor in node.state.live for axis in tensor.domain(tensor.loop)]
    is_plain = all(axis.parallel is ParallelType.SERIAL for axis in loops)
    return is_plain and bool(loops and node.state.outputs) and not node.reason


def _has_program(fusion: Fusion, inputs: Sequence[object]) -> bool:
    try:
        return bool(fusion.kernel(*inputs).problems)
    except Error:
        return False


def _described(
    fusion: Fusion, inputs: Sequence[object], outputs: Sequence[object]
) -> list[tuple[str, str, str, str]]:
    rows = []
    names = {"input": [getattr(handle, "name", None) or repr(handle) for handle in fusion.inputs]}
    names["output"] = [tensor.name for tensor in fusion.outputs]
    for role, values in [("input", inputs), ("output", outputs)]:
        for name, value in zip(names[role], values, strict=False):
            array = np.asarray(value)
            first = [
                f"{item:.4g}" if isinstance(item, float) else str(item) for item in array.flat[:4].tolist()
            ]
            shown = ", ".join(first) + (", …" if array.size > len(first) else "")
            rows.append((role, name, f"{array.dtype}{list(array.shape)}", shown))
    return rows
