"""The drawer under the picture: the kernel of the present step, the latest run, and the tables of all."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any

from workbench import Fusion
from workbench.diagnostics import Kind
from workbench.inspector import Finding, KernelView, StateView, no_timings, raise_if_cancelled
from workbench_widgets import jobs
from workbench_widgets.formatting import as_diagnostic, highlighted, table
from workbench_widgets.jobs import Check, Compare, Job, Run, Tune
from workbench_widgets.panes.findings import Findings

if TYPE_CHECKING:
    import pandas as pd

_FIRST_COLUMNS = (
    *("schedule", "median_ms", "spread_ms", "verdict", "vs_best"),
    *("copy_share", "gb_per_s", "problem", "device", "last_step"),
)
_FIRST_RESOURCES = ("kernel", "registers", "spilled_bytes", "shared_bytes", "occupancy")
_FORMS = {
    "ir": "Printing",
    "loop_nest": "Lowering",
    "source": "Writing the kernel",
    "ptx": "Compiling to PTX",
    "resources": "Assembling",
    "threads": "Following the threads",
}


class Listings:
    """One state's kernel in each of its forms. Each is made when it is first wanted, without a run.

    A form ends up in `pane` under "made", or under "missing" with the reason. The browser's thread reads
    `pane`, so it is replaced and never changed.
    """

    def __init__(self, fusion: Fusion) -> None:
        self.pane: dict[str, Any] = {"step": fusion.step, "map": None, "made": {}, "missing": {}}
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
        self.pane = self.pane | {"made": made, "missing": missing, "map": window}

    @cached_property
    def _kernel(self) -> KernelView:
        return KernelView(self._fusion)

    def _form(self, form: str, details: list[int]) -> dict[str, Any]:
        if form == "ir":  # it needs no kernel, so a schedule that cannot be lowered has it too
            return {"lines": highlighted(self._fusion.ir(transforms=True).rstrip(), "text")}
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

    def __init__(self, fusion: Fusion, findings: Findings, report: Callable[[], None]) -> None:
        self._fusion, self._findings, self._report = fusion, findings, report
        self._runs: list[Run] = []
        self._forgotten = 0  # so many of the runs were of other programs
        self._listings: Listings | None = None
        self._lister: Job | None = None

    @property
    def running(self) -> Run | None:
        return self._runs[-1] if self._runs and self._runs[-1].doing else None

    def check(self, force: bool = False) -> Run:
        return self._start(Check, forced=force, can_force=False, serial=StateView(self._fusion).is_serial())

    def compare(self, steps: list[int]) -> None:
        self._start(Compare, steps=list(dict.fromkeys(steps)))

    def tune(self) -> None:
        self._start(Tune, seconds=jobs.TUNING_SECONDS, taken=None, cut_short=False)

    def take_tuned(self, number: int = 0, unasked: bool = False) -> None:
        """Move to the best trial of a run, counted from 1; by default, of the latest."""
        if isinstance(run := self._runs[number - 1], Tune):
            run.take(self._fusion, unasked)

    def list_kernel(self, form: str, details: list[int] | None = None) -> None:
        """Does nothing while anything else is under way. The browser asks again when that has ended."""
        if self.running or (self._lister and self._lister.doing):
            return
        if self._listings is None or self._listings.pane["step"] != self._fusion.step:
            self._listings = Listings(self._fusion)
        self._lister = Job(self._listings.make(form, details or []), self._report)
        self._lister.thread.start()

    def cancel(self) -> None:
        for job in filter(None, [self.running, self._lister]):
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
        tables = [run.timing.assign(last_step=run.last_step) for run in self._runs if run.timing is not None]
        return _joined(tables, ["last_step"])

    def trials(self) -> pd.DataFrame:
        tables = [
            run.trials.assign(run=number, from_step=run.state.step)
            for number, run in enumerate(self._runs, 1)
            if isinstance(run, Tune) and run.trials is not None
        ]
        return _joined(tables, ["finalist", "chosen", "knobs", "run", "from_step"])

    def pane(self) -> dict[str, Any]:
        recent = self._runs[self._forgotten :]
        return {
            **(self._verdict(recent[-1]) if recent else {}),
            "timings": _timing_table(self.timings())
            if any(x.timing is not None for x in self._runs)
            else None,
            "contests": [self._verdict(run) for run in self._runs[::-1] if run.trials is not None],
            "timed_steps": list(dict.fromkeys(run.state.step for run in recent if run.timing is not None)),
            "busy": next((job.doing for job in (self.running, self._lister) if job and job.doing), ""),
            "kernel": self._listings and self._listings.pane,
        }

    def _start(self, kind: type[Run], **options: Any) -> Run:
        """Or join the run that is under way: two at once would spoil each other's timings."""
        if (running := self.running) and not running.cancelled.is_set():
            return running
        self.cancel()
        self._runs.append(run := kind(self._fusion, self._report, running or self._lister, **options))
        run.thread.start()
        return run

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
            "timing": None if run.timing is None else _timing_table(run.timing),
            "rivals": None if run.trials is None else table(run.trials, _FIRST_COLUMNS, ("knobs", "chosen")),
            "counts": None if run.counts is None else table(run.counts),
        }


def _joined(tables: list[pd.DataFrame], more_columns: list[str]) -> pd.DataFrame:
    import pandas as pd

    return pd.concat(tables or [no_timings(more_columns)], ignore_index=True)


def _timing_table(rows: pd.DataFrame) -> dict[str, Any]:
    """The check before a timing compiles the kernel, so `compile_ms` would be that of a look in the cache."""
    return table(rows, _FIRST_COLUMNS, ("compile_ms",))
