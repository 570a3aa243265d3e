"""Work on a thread of its own, so that the notebook can still hear Cancel: a paste, Run, Tune and so on."""

from __future__ import annotations

import logging
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from workbench import Error, Fusion, PasteStoppedWarning, compare
from workbench.diagnostics import Diagnostic, Kind, plural, refusal
from workbench.inspector import (
    HistoryEditor,
    HistoryView,
    StateView,
    cancelled_by,
    machine_target,
    raise_if_cancelled,
)
from workbench_widgets.formatting import as_diagnostic, highlighted, table

if TYPE_CHECKING:
    import pandas as pd

TUNING_SECONDS = 10
MINIMIZING_SECONDS = 60
_TARGETS = {"cuda": "a GPU", "cpu": "the CPU"}
THREAD_NAME = "workbench"
# The panes show the stop themselves. A warning would land under whichever cell ran last.
warnings.filterwarnings("ignore", category=PasteStoppedWarning, module=".*workbench_widgets")
# So does Tune's say that its schedule is for another target.
logging.getLogger("workbench").addFilter(lambda said: (said.threadName, said.module) != (THREAD_NAME, "tune"))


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


class Change(Job):
    """Makes a fusion aside, as by a paste. Nothing changes until a click's thread calls `finish`."""

    def __init__(
        self,
        doing: str,
        make: Callable[[], Fusion],
        then: Callable[[Fusion], object],
        report: Callable[[], None],
    ) -> None:
        self.title, self._then = doing, then
        super().__init__(self._phases(make), report)

    def finish(self) -> object:
        """What there is to say of it: why it was refused, or whatever `then` returns."""
        return self.problems[0] if self.problems else self._then(self._made)

    def _phases(self, make: Callable[[], Fusion]) -> Iterator[str]:
        yield self.title
        self._made = make()


class Run(Job):
    """A job on a copy of the fusion, so that steps taken meanwhile do not disturb it.

    Its tables and `details`, which the browser shows as they are, are filled in as it goes.
    """

    KIND: ClassVar[str]
    PHASES: ClassVar[tuple[str, ...]]
    TITLE: ClassVar[str]
    timing: pd.DataFrame | None = None  # with the `step` of each row
    counts: pd.DataFrame | None = None
    trials: pd.DataFrame | None = None  # schedules that were timed in turns

    def __init__(self, fusion: Fusion, report: Callable[[], None], after: Job | None, **options: Any) -> None:
        history = HistoryView(fusion)
        self.state, self.options, self._report = StateView(fusion), options, report
        self.after = after if isinstance(after, Run) and not after.cancelled.is_set() else None
        self.stopped = history.stop_problem()
        self.details: dict[str, Any] = {"right": False, "summary": "", "arrays": [], "notes": []} | options
        super().__init__(self._in_turn(fusion.copy(), after), report)

    def take(self, fusion: Fusion, editor: HistoryEditor, unasked: bool) -> None:
        """Move the notebook's fusion to what was found, if anything. A click's thread calls this.

        If `unasked`, only if that cannot surprise the user.
        """

    def _phases(self, fusion: Fusion) -> Iterator[str]:
        """Does the first phase, and yields the name of each later one before doing it."""
        raise NotImplementedError

    def _in_turn(self, fusion: Fusion, after: Job | None) -> Iterator[str]:
        yield self.PHASES[0]
        if after:
            after.thread.join()  # other work beside it would spoil the timing
            raise_if_cancelled()
        yield from self._phases(fusion)


class Compare(Run):
    """`wb.compare` on the states after some `steps`, each at its own sizes.

    Only states with the same inputs are timed against each other, and only if their `groups` are the same.
    """

    KIND, TITLE, PHASES = "race", "Timing in turns", ("Preparing", "Timing")

    def _phases(self, fusion: Fusion) -> Iterator[str]:
        import pandas as pd

        steps, history, heats = self.details["steps"], HistoryView(fusion), dict[object, dict[int, Fusion]]()
        self.stopped = None
        for step, group in zip(steps, self.details["groups"], strict=True):
            fusion.goto(step)
            heats.setdefault((group, *map(_kind_of, fusion.example_inputs())), {})[step] = fusion.copy()
            self.stopped = self.stopped or history.stop_problem()
        yield "Timing"
        named = ({f"step {step}": copy for step, copy in heat.items()} for heat in heats.values())
        tables = [
            compare(copies).assign(step=list(heat))
            for copies, heat in zip(named, heats.values(), strict=True)
        ]
        if len(heats) > 1:
            self.details["notes"] = [
                "Each verdict compares only rows that have the same fusion and the same sizes."
            ]
        self.trials = rows = pd.concat(tables, ignore_index=True)
        if rows.correct.any():  # with one step, it is a run with no checker
            self.timing = rows[rows.correct]


class Tune(Run):
    """`f.tune`. It says why, in `stays`, if the fusion does not move to the best trial by itself."""

    KIND, TITLE, PHASES = "tune", "Tune", ("Preparing", "Tuning")

    def take(self, fusion: Fusion, editor: HistoryEditor, unasked: bool) -> None:
        is_surprise = self.details["cut_short"] or self.details.get("stays") or fusion.step != self.state.step
        if self.trials is None or (unasked and is_surprise):
            return
        if self.details["taken"] is None:
            fusion.goto(self.state.step)
            fusion.auto_schedule(inputs=fusion.example_inputs(), knobs=self.trials.knobs[0])
            self.details["taken"] = fusion.step
        else:
            fusion.goto(self.details["taken"])

    def _phases(self, fusion: Fusion) -> Iterator[str]:
        inputs, own, here = fusion.example_inputs(), HistoryView(fusion).target(), machine_target()
        if unset := ", ".join(name for name, size in self.state.sizes.items() if size is None):
            self.details["notes"] = [
                f"Tuning used small example sizes. Give {unset} realistic values with set_sizes."
            ]
        if own and own != here:
            mismatch = f"Your schedule is for {_TARGETS[own]}, but this machine tunes for {_TARGETS[here]}."
            self.details["stays"] = f"{mismatch} Your schedule is kept until you choose to replace it."
        self.details["offer"] = (
            f"Replace it with the best for {_TARGETS[here]}" if own not in (None, here) else "Go to it"
        )
        yield "Tuning"
        rows = fusion.tune(*inputs, seconds=self.details["seconds"], progress=self._hear)
        winner, count, start = rows.schedule[0], plural(len(rows) - 1, "trial"), rows.iloc[-1]
        summary = f"The best of {count} has {winner}."
        if winner == "automatic":
            summary = f"Of {count}, none beat the automatic schedule."
        if start.verdict == "slower":
            summary += (
                f" It is {start.median_ms / rows.median_ms[0]:.3g} times as fast as step {self.state.step}."
            )
        elif start.verdict and not self.state.is_serial():
            self.details.setdefault("stays", "No trial beat your own schedule, so it is kept.")
        self.details |= {"right": True, "summary": summary, "cut_short": self.cancelled.is_set()}
        self.trials = rows

    def _hear(self, news: Any) -> None:
        best = f"{news.best_ms:.3g} ms, {news.best}" if news.best else ""
        self.details["search"] = {"trials": news.trials, "seconds_left": news.seconds_left, "best": best}
        self._report()


class Bisect(Run):
    """`f.bisect`. Its problem is shown in the state of the step that it finds."""

    KIND, TITLE, PHASES = "bisect", "Bisect", ("Preparing", "Bisecting")

    def take(self, fusion: Fusion, editor: HistoryEditor, unasked: bool) -> None:
        if self.details["taken"] is not None and not (unasked and fusion.step != self._started_at):
            fusion.goto(self.details["taken"])

    def _phases(self, fusion: Fusion) -> Iterator[str]:
        self._started_at = fusion.step
        if not fusion.outputs:
            raise refusal(
                Kind.NO_OUTPUTS,
                "This fusion has no output, so no step can be checked. Mark a tensor as an output.",
            )
        yield "Bisecting"
        if culprit := fusion.bisect():
            where = f"Step {culprit.step}" + f", from line {culprit.line}," * bool(culprit.line)
            found = {"taken": culprit.step, "offer": "Go to it", "code": highlighted(culprit.code, "python")}
            self.details |= found | {"summary": f"{where} is the first at which the check fails."}
            self.state, self.problems = StateView(fusion, culprit.step), [culprit.problem]
        else:
            summary = f"No step up to step {fusion.step} fails the workbench's own check."
            self.details |= {"right": True, "summary": summary}
            if fusion.failures:
                self.details["notes"] = [
                    "This search did not look for the failure that the pasted text reports."
                ]


class Minimize(Run):
    """`f.minimize`. The smaller fusion is opened only on request, since its text may be enough."""

    KIND, TITLE, PHASES = "minimize", "Minimize", ("Preparing", "Minimizing")
    _small: Fusion | None = None

    def take(self, fusion: Fusion, editor: HistoryEditor, unasked: bool) -> None:
        if self._small and not unasked:
            editor.start_from(self._small)
            self.details["taken"] = fusion.step

    def _phases(self, fusion: Fusion) -> Iterator[str]:
        yield "Minimizing"
        found = fusion.minimize(seconds=self.details["seconds"])
        before, after = plural(len(fusion.tensors), "tensor"), len(found.fusion.tensors)
        summary = f"The fault remains with {after} of the {before}. {found.problem.message}"
        if not found.is_complete:
            self.details["notes"] = [
                "Time ran out. To make the result smaller still, open it and minimize again."
            ]
        code = highlighted(found.reproducer.rstrip(), "python" if "import " in found.reproducer else "cpp")
        self._small = found.fusion
        self.details |= {"right": True, "summary": summary, "offer": "Open it", "code": code}


class Opinion(Run):
    """`f.ask_halide` or `f.ask_tvm`. It offers the step at fault, or else an autoscheduler's schedule."""

    KIND, TITLE, PHASES = "opinion", "Asking the compiler", ("Preparing", "Asking the compiler")
    _scheduled: Fusion | None = None

    def take(self, fusion: Fusion, editor: HistoryEditor, unasked: bool) -> None:
        if unasked:
            return
        if self.details["taken"] is not None:
            fusion.goto(self.details["taken"])
        elif self._scheduled:
            editor.start_from(self._scheduled)
            self.details["taken"] = fusion.step

    def _phases(self, fusion: Fusion) -> Iterator[str]:
        yield "Asking the compiler"
        is_halide, autoscheduler = self.details["compiler"] == "Halide", self.details["autoscheduler"]
        answer = fusion.ask_halide(autoscheduler=autoscheduler) if is_halide else fusion.ask_tvm()
        self.problems += [problem for problem in answer.problems if problem.kind != Kind.PASTE_STOPPED]
        summary = "" if self.problems else answer.summary
        if culprit := answer.culprit:
            where = f"step {culprit.step}" + f", from line {culprit.line}" * bool(culprit.line)
            summary = f"It goes wrong at {where}."
            self.details |= {
                "taken": culprit.step,
                "offer": "Go to it",
                "code": highlighted(culprit.code, "python"),
            }
        elif answer.fusion:
            self._scheduled, self.details["offer"] = answer.fusion, "Open its schedule as steps"
        sides = [("The workbench", answer.our_loop_nest), (answer.compiler, answer.loop_nest)]
        buffers = answer.allocations.rename(columns={"ours": "the workbench", "theirs": answer.compiler})
        self.details |= {
            "right": answer.ok,
            "summary": summary or "It gave no result.",
            "notes": answer.notes,
            "sides": [(title, highlighted(text, "python") if text else []) for title, text in sides],
            "buffers": table(buffers) if len(buffers) else None,
        }


class Check(Run):
    """The Run button: check the schedule, time it, and count its accesses."""

    KIND, TITLE, PHASES = "check", "Run", ("Checking", "Timing", "Counting")
    report: object = None

    def _phases(self, fusion: Fusion) -> Iterator[str]:
        inputs, is_forced = fusion.example_inputs(), self.details["forced"]
        self.report = report = fusion.check(*inputs, force=is_forced, progress=False)
        found = (problem for problem in report.problems if problem not in report.quoted)
        self.problems += [problem for problem in found if problem.kind != Kind.PASTE_STOPPED]
        arrays = _described("input", fusion.inputs, inputs)
        arrays += _described("output", fusion.outputs, [] if self.problems else report.outputs)
        self.details |= {
            "right": report.ok,
            "only_nvfuser_fails": {problem.kind for problem in self.problems} == {Kind.NVFUSER_ERROR},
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
                self.timing = row.assign(step=self.state.step)
        yield "Counting"
        self.counts = report.counts


def _kind_of(value: Any) -> object:
    """What two inputs must share, for one to stand for the other in a timing."""
    return (value.shape, value.strides, value.dtype) if isinstance(value, np.ndarray) else value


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
