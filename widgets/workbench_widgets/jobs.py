"""Work on a thread of its own, so that the notebook can still hear Cancel: Run, Tune, and timing in turns."""

from __future__ import annotations

import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from workbench import Error, Fusion, PasteStoppedWarning, compare
from workbench.diagnostics import Diagnostic, Kind, plural
from workbench.inspector import HistoryView, StateView, cancelled_by, raise_if_cancelled
from workbench_widgets.formatting import as_diagnostic

if TYPE_CHECKING:
    import pandas as pd

TUNING_SECONDS = 10
THREAD_NAME = "workbench"
# The panes show the stop themselves. A warning would land under whichever cell ran last.
warnings.filterwarnings("ignore", category=PasteStoppedWarning, module=".*workbench_widgets")


class Job:
    """`phases` yields what it is about to do. `report` is called each time, and at the end."""

    def __init__(self, phases: Iterator[str], report: Callable[[], None]) -> None:
        self.doing = "Starting"  # empty once it is over
        self.problems: list[Diagnostic] = []
        self.cancelled = threading.Event()
        self.thread = threading.Thread(
            target=self._work, args=(phases, report), name=THREAD_NAME, daemon=True
        )

    def _work(self, phases: Iterator[str], report: Callable[[], None]) -> None:
        try:
            with cancelled_by(self.cancelled):
                for phase in phases:
                    raise_if_cancelled()
                    self.doing = phase
                    report()
        except Exception as error:
            self.problems.append(as_diagnostic(error))
        finally:
            self.doing = ""
            report()


class Run(Job):
    """A job on a copy of the fusion, so that steps taken meanwhile do not disturb it.

    Its tables and `details`, which the browser shows as they are, are filled in as it goes.
    """

    KIND: ClassVar[str]
    PHASES: ClassVar[tuple[str, ...]]
    timing: pd.DataFrame | None = None
    counts: pd.DataFrame | None = None
    trials: pd.DataFrame | None = None  # schedules that were timed in turns

    def __init__(self, fusion: Fusion, report: Callable[[], None], after: Job | None, **options: Any) -> None:
        history = HistoryView(fusion)
        self.state, self.last_step = StateView(fusion), history.code(fusion.step)
        self.stopped = history.stop_problem()
        self.details: dict[str, Any] = {"right": False, "summary": "", "arrays": [], "notes": []} | options
        super().__init__(self._in_turn(fusion.copy(), after), report)

    def _phases(self, fusion: Fusion) -> Iterator[str]:
        """Does the first phase, and yields the name of each later one before doing it."""
        raise NotImplementedError

    def _in_turn(self, fusion: Fusion, after: Job | None) -> Iterator[str]:
        yield self.PHASES[0]
        if after:
            after.thread.join()  # other work beside it would spoil the timing
        yield from self._phases(fusion)


class Compare(Run):
    """`wb.compare` on the states after some `steps`."""

    KIND, PHASES = "race", ("Preparing", "Timing")

    def _phases(self, fusion: Fusion) -> Iterator[str]:
        steps, history, copies = self.details["steps"], HistoryView(fusion), {}
        self.stopped = None
        for step in steps:
            fusion.goto(step)
            copies[f"step {step}"] = fusion.copy()
            self.stopped = self.stopped or history.stop_problem()
        yield "Timing"
        rows = compare(copies)
        self.trials = rows.assign(last_step=list(map(history.code, steps)))
        if steps == [self.state.step] and rows.correct.all():  # then it is a run with no checker
            self.timing = rows


class Tune(Run):
    """`f.tune`. The notebook's fusion is left alone until `take`, which a click's thread calls."""

    KIND, PHASES = "tune", ("Preparing", "Tuning")

    def take(self, fusion: Fusion, unasked: bool) -> None:
        """Move to the best trial. If `unasked`, only if the user has neither cancelled nor gone elsewhere."""
        if self.trials is None or (unasked and (self.details["cut_short"] or fusion.step != self.state.step)):
            return
        if self.details["taken"] is None:
            fusion.goto(self.state.step)
            fusion.auto_schedule(inputs=fusion.example_inputs(), knobs=self.trials.knobs[0])
            self.details["taken"] = fusion.step
        else:
            fusion.goto(self.details["taken"])

    def _phases(self, fusion: Fusion) -> Iterator[str]:
        inputs = fusion.example_inputs()
        if unset := ", ".join(name for name, size in self.state.sizes.items() if size is None):
            self.details["notes"] = [f"It is tuned at small example sizes. Give {unset} with set_sizes."]
        yield "Tuning"
        trials = fusion.tune(*inputs, seconds=self.details["seconds"], progress=False)
        winner, count = trials.schedule[0], plural(len(trials), "trial")
        summary = f"The best of {count} has {winner}."
        if winner == "automatic":
            summary = f"Of {count}, none beat the automatic schedule."
        self.details |= {"right": True, "summary": summary, "cut_short": self.cancelled.is_set()}
        self.trials = trials


class Check(Run):
    """The Run button: check the schedule, time it, and count its accesses."""

    KIND, PHASES = "check", ("Checking", "Timing", "Counting")
    report: object = None

    def _phases(self, fusion: Fusion) -> Iterator[str]:
        inputs, is_forced = fusion.example_inputs(), self.details["forced"]
        self.report = report = fusion.check(*inputs, force=is_forced)
        found = (problem for problem in report.problems if problem not in report.quoted)
        self.problems += [problem for problem in found if problem.kind != Kind.PASTE_STOPPED]
        arrays = _described("input", fusion.inputs, inputs)
        arrays += _described("output", fusion.outputs, [] if self.problems else report.outputs)
        self.details |= {
            "right": report.ok,
            "summary": report.summary,
            "notes": report.notes,
            "arrays": arrays,
        }
        if not report.has_counts:
            with suppress(Error):  # a schedule that lowers, if with problems, can be run all the same
                self.details["can_force"] = not is_forced and bool(fusion.kernel(*inputs).problems)
            return
        if report.ok:
            yield "Timing"
            if problem := (row := fusion.time(*inputs)).problem[0]:
                self.problems.append(Diagnostic(Kind.NOT_TIMED, f"It could not be timed. {problem}"))
            else:
                self.timing = row
        yield "Counting"
        self.counts = report.counts


def _described(role: str, handles: Sequence[object], values: Sequence[object]) -> list[tuple[str, ...]]:
    """For each array: its role, its name, its type and its first values."""
    rows: list[tuple[str, ...]] = []
    for handle, array in zip(handles, map(np.asarray, values), strict=False):
        first = [f"{item:.4g}" if isinstance(item, float) else str(item) for item in array.flat[:4].tolist()]
        shown = ", ".join(first) + (", …" if array.size > len(first) else "")
        rows.append(
            (role, getattr(handle, "name", None) or repr(handle), f"{array.dtype}{list(array.shape)}", shown)
        )
    return rows
