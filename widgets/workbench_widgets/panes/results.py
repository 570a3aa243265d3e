"""The drawer under the picture: the kernel of the present step, the latest run, and the tables of all."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any

from workbench import Fusion
from workbench.diagnostics import Kind
from workbench.inspector import (
    Finding,
    HistoryEditor,
    HistoryView,
    KernelView,
    NvfuserCudaView,
    StateView,
    copy_pictures,
    has_copy_pictures,
    has_nvfuser_cuda,
    no_timings,
    raise_if_cancelled,
)
from workbench_widgets import jobs
from workbench_widgets.formatting import as_diagnostic, highlighted, table
from workbench_widgets.jobs import Bisect, Change, Check, Compare, Job, Minimize, Opinion, Run, Tune
from workbench_widgets.panes.findings import Findings
from workbench_widgets.panes.timings import Timings

if TYPE_CHECKING:
    import pandas as pd

_FIRST_COLUMNS = (
    *("schedule", "median_ms", "spread_ms", "verdict", "vs_best"),
    *("compile_ms", "copy_share", "gb_per_s", "problem", "device"),
)
_FIRST_OF_STEPS = ("fusion", "differs", "median_ms", "verdict", "shapes", "step", *_FIRST_COLUMNS)
_FIRST_RESOURCES = ("kernel", "registers", "spilled_bytes", "shared_bytes", "occupancy")
_FORMS = {
    "ir": "Printing",
    "loop_nest": "Lowering",
    "source": "Writing the kernel",
    "ptx": "Compiling to PTX",
    "resources": "Assembling",
    "nvfuser": "Reading nvFuser's CUDA",
    "nvfuser_check": "Checking nvFuser's CUDA",
    "threads": "Following the threads",
    "addresses": "Mapping the addresses",
    "copies": "Drawing the copies",
    "devices": "Drawing the shards",
}


class Listings:
    """One state's kernel in each of its forms. Each is made when it is first wanted, without a run.

    A form ends up in `pane` under "made", or under "missing" with the reason. The browser's thread reads
    `pane`, so it is replaced and never changed.
    """

    def __init__(self, fusion: Fusion) -> None:
        self.pane: dict[str, Any] = {
            "step": fusion.step,
            "map": None,
            "addressed": None,
            "made": {},
            "missing": {},
        }
        self._fusion = fusion.copy()

    def make(self, form: str, details: list[int]) -> Iterator[str]:
        """A job. A form that cannot be had, such as PTX with no CUDA compiler, does not cost the others."""
        yield _FORMS[form]
        made, missing = ({k: v for k, v in self.pane[x].items() if k != form} for x in ("made", "missing"))
        try:
            made[form] = self._form(form, details)
        except Exception as error:
            raise_if_cancelled()
            missing[form] = str(as_diagnostic(error))
        window = details if form == "threads" else self.pane["map"]
        addressed = details[0] if form == "addresses" else self.pane["addressed"]
        self.pane = self.pane | {"made": made, "missing": missing, "map": window, "addressed": addressed}

    @cached_property
    def _kernel(self) -> KernelView:
        return KernelView(self._fusion)

    def _form(self, form: str, details: list[int]) -> dict[str, Any]:
        if form == "ir":  # it needs no kernel, so a schedule that cannot be lowered has it too
            return {"lines": highlighted(self._fusion.ir(transforms=True).rstrip(), "text")}
        if form == "addresses":
            return {"svg": self._fusion.addresses(StateView(self._fusion)[details[0]].name).svg()}
        if form == "devices":
            return {"svg": self._fusion.shards().svg()}
        if form == "copies":
            return copy_pictures(self._fusion)
        if form == "nvfuser":
            listing = NvfuserCudaView(self._fusion).listing()
            return {"lines": highlighted(listing.pop("text"), "cuda"), **listing}
        if form == "nvfuser_check":
            return NvfuserCudaView(self._fusion).verdict()
        sizes = ", ".join(f"{name} = {size}" for name, size in self._kernel.sizes.items())
        remarks = {"sizes": sizes, "faults": [problem.message for problem in self._kernel.listing.problems]}

        def shown(traced: dict[str, Any]) -> dict[str, Any]:
            return {"lines": highlighted(traced.pop("text"), "python"), **traced, **remarks}

        match form:
            case "loop_nest":
                return {"passes": {name: shown(x) for name, x in self._kernel.passes().items()}, **remarks}
            case "source":
                return shown(self._kernel.source())
            case "ptx":
                return {"lines": highlighted(self._kernel.listing.ptx.rstrip(), "ptx")}
            case "resources":
                return table(self._kernel.listing.resources, _FIRST_RESOURCES)
        return self._kernel.thread_map(*details) | remarks


class Results:
    """Starts runs and listings, and keeps what they found. `report` is called whenever there is news."""

    def __init__(
        self, fusion: Fusion, editor: HistoryEditor, findings: Findings, report: Callable[[], None]
    ) -> None:
        self._fusion, self._editor, self._findings, self._report = fusion, editor, findings, report
        self.labels = Timings(HistoryView(fusion))
        self._offered: set[Run] = set()
        self._change: Change | None = None
        self._runs: list[Run] = []
        self._forgotten = 0  # so many of the runs were of other programs
        self._listings: Listings | None = None
        self._lister: Job | None = None

    @property
    def running(self) -> Run | None:
        """The run that is at work. Any later ones wait for it, unless it is only winding up after Cancel."""
        unfinished = sorted((run for run in self._runs if run.doing), key=lambda run: run.cancelled.is_set())
        return unfinished[0] if unfinished else None

    def change(self, doing: str, make: Callable[[], Fusion], then: Callable[[Fusion], object]) -> None:
        """Start on a fusion to go to. It takes the place of any that is still being made."""
        self.drop_change()
        self._change = Change(doing, make, then, self._report)
        self._change.thread.start()

    def drop_change(self) -> None:
        """It is dropped at once, even if its thread takes a while to notice."""
        if self._change:
            self._change.cancelled.set()
        self._change = None

    @property
    def is_change_ready(self) -> bool:
        return bool(self._change and not self._change.doing)

    def finish_change(self) -> object:
        """The browser asks for this once the change is ready, since only a click's thread takes steps."""
        change, self._change = self._change, None
        return change and change.finish()

    def check(self, force: bool = False) -> Run:
        return self._start(Check, forced=force, can_force=False, serial=StateView(self._fusion).is_serial())

    def compare(self, steps: list[int], by_fusion: bool = False) -> None:
        steps = list(dict.fromkeys(steps))
        self._start(
            Compare, steps=steps, groups=[self.labels.fusion_of(x) if by_fusion else "" for x in steps]
        )

    def tune(self) -> None:
        self._start(Tune, seconds=jobs.TUNING_SECONDS, taken=None, cut_short=False)

    def bisect(self) -> None:
        self._start(Bisect, taken=None)

    def minimize(self) -> None:
        self._start(Minimize, seconds=jobs.MINIMIZING_SECONDS, taken=None)

    def ask_compiler(self, compiler: str, autoscheduler: str | None = None) -> None:
        self._start(Opinion, compiler=compiler, autoscheduler=autoscheduler, taken=None)

    def take(self, number: int = 0, unasked: bool = False) -> None:
        """Move to what a run found, counted from 1; by default, the latest.

        Each view of the widget offers that `unasked` when it first shows the run, but only the first counts.
        """
        run = self._runs[number - 1]
        if not (unasked and run in self._offered):
            self._offered.add(run)
            run.take(self._fusion, self._editor, unasked)

    def list_kernel(self, form: str, details: list[int] | None = None) -> None:
        """Does nothing while anything else is under way. The browser asks again when that has ended."""
        if self.running or (self._lister and self._lister.doing):
            return
        if self._listings is None or self._listings.pane["step"] != self._fusion.step:
            self._listings = Listings(self._fusion)
        self._lister = Job(self._listings.make(form, details or []), self._report)
        self._lister.thread.start()

    def cancel(self) -> None:
        self.drop_change()
        for job in (*self._runs, self._lister):
            if job and job.doing:
                job.cancelled.set()

    def forget(self) -> None:
        """Make way for another program. The timings and the trials stay."""
        self.cancel()
        self._listings, self._forgotten = None, len(self._runs)

    def report(self) -> object:
        """What the latest check of the present step found, if it has had one."""
        checks = (run for run in reversed(self._runs) if isinstance(run, Check) and run.report is not None)
        return next((run.report for run in checks if run.state.step == self._fusion.step), None)

    def timings(self) -> pd.DataFrame:
        return self.labels.rows(self._runs)

    def trials(self) -> pd.DataFrame:
        tables = [
            run.trials.assign(run=number, from_step=run.state.step)
            for number, run in enumerate(self._runs, 1)
            if isinstance(run, Tune) and run.trials is not None
        ]
        return _joined(tables, ["finalist", "chosen", "knobs", "run", "from_step"])

    def pane(self) -> dict[str, Any]:
        recent, running, change = self._runs[self._forgotten :], self.running, self._change
        is_at_work = running in recent and running and not running.cancelled.is_set()
        shown = running if is_at_work else recent[-1] if recent else None
        waiting = [run for run in recent if run is not shown and run.doing and not run.cancelled.is_set()]
        timings = self.timings() if any(run.timing is not None for run in self._runs) else None
        return {
            **(self._verdict(shown) if shown else {}),
            "before": self._verdict(shown.after) if shown and shown.after else None,
            "waiting": [run.TITLE for run in waiting],
            "timings": None if timings is None else _table_of_steps(timings),
            "contests": [self._verdict(run) for run in self._runs[::-1] if run.trials is not None],
            "timed_steps": [] if timings is None else list(dict.fromkeys(timings.step.tolist())),
            "busy": next((job.doing for job in (running, self._lister, change) if job and job.doing), ""),
            "change": change and {"title": change.title, "is_ready": not change.doing},
            "has_copies": has_copy_pictures(self._fusion),
            "has_devices": StateView(self._fusion).has_devices(),
            "has_cuda": has_nvfuser_cuda(self._fusion),
            "kernel": self._listings and self._listings.pane,
        }

    def _start(self, kind: type[Run], **options: Any) -> Run:
        """It waits for those under way, which would spoil its timings. The same run is not started twice."""
        unfinished = [run for run in self._runs if run.doing]
        for run in unfinished:
            is_same = (type(run), run.state.step, run.options) == (kind, self._fusion.step, options)
            if is_same and not run.cancelled.is_set():
                return run
        if self._lister:
            self._lister.cancelled.set()
        after = unfinished[-1] if unfinished else self._lister
        self._runs.append(run := kind(self._fusion, self._report, after, **options))
        run.thread.start()
        return run

    def _rivals(self, run: Run) -> dict[str, Any] | None:
        if run.trials is not None and isinstance(run, Compare):
            return _table_of_steps(self.labels.labelled(run.trials))
        if run.trials is None:
            return None
        # The schedule that tuning started from goes under the best, where it is seen without scrolling.
        rows = run.trials.iloc[[0, -1, *range(1, len(run.trials) - 1)]]
        return table(rows, _FIRST_COLUMNS, ("knobs", "chosen"))

    def _verdict(self, run: Run) -> dict[str, Any]:
        doing = run.doing
        problems = [Finding(x, "note" if x.kind == Kind.CANCELLED else "error") for x in run.problems]
        return run.details | {
            "kind": run.KIND,
            "number": self._runs.index(run) + 1,
            "step": run.state.step,
            "doing": doing and ("Cancelling" if run.cancelled.is_set() else doing),
            "progress": (run.PHASES.index(doing) if doing in run.PHASES else 0, len(run.PHASES)),
            "stopped": run.stopped and run.stopped.message,
            "problems": [self._findings.show(run.state, problem) for problem in problems],
            "timing": None if run.timing is None else table(run.timing, _FIRST_COLUMNS, ["step"]),
            "rivals": self._rivals(run),
            "counts": None if run.counts is None else table(run.counts),
        }


def _joined(tables: list[pd.DataFrame], more_columns: list[str]) -> pd.DataFrame:
    import pandas as pd

    return pd.concat(tables or [no_timings(more_columns)], ignore_index=True)


def _table_of_steps(rows: pd.DataFrame) -> dict[str, Any]:
    return table(rows, _FIRST_OF_STEPS, ("schedule", "last_step"))
