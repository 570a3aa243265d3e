"""The drawer under the picture: the kernel of the present step, the latest run, and the tables of all."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from workbench import Fusion
from workbench.diagnostics import Kind
from workbench_widgets.findings import Findings
from workbench_widgets.jobs import Job
from workbench_widgets.listings import Listings
from workbench_widgets.runner import Check, Run, Tune
from workbench_widgets.tables import table

if TYPE_CHECKING:
    import pandas as pd

_FIRST_COLUMNS = (
    *("schedule", "median_ms", "spread_ms", "verdict", "vs_best"),
    *("copy_share", "gb_per_s", "problem", "device", "last_step"),
)
_FORMS = {
    "loop_nest": "Lowering",
    "source": "Writing the kernel",
    "ptx": "Compiling to PTX",
    "resources": "Assembling",
    "threads": "Following the threads",
}


class Results:
    def __init__(self, findings: Findings, report: Callable[[], None]) -> None:
        self._findings, self._report = findings, report
        self._runs: list[Run] = []
        self._forgotten = 0  # so many of the runs were of other fusions
        self._latest: Run | None = None
        self._listings: Listings | None = None
        self.lister: Job | None = None

    @property
    def running(self) -> Run | None:
        return self._runs[-1] if self._runs and self._runs[-1].doing else None

    def forget(self) -> None:
        """For another fusion. The timings and the trials stay."""
        self.cancel()
        self._latest = self._listings = None
        self._forgotten = len(self._runs)

    def cancel(self) -> None:
        for job in filter(None, [self.running, self.lister]):
            job.cancelled.set()

    def start(self, fusion: Fusion, kind: Callable[..., Run] = Check, **details: Any) -> Run:
        """Or join the run that is under way: two at once would spoil each other's timings."""
        if (running := self.running) and not running.cancelled.is_set():
            return running
        self.cancel()
        run = self._latest = kind(fusion, self._report, running or self.lister, **details)
        self._runs.append(run)
        run.thread.start()
        return run

    def take_tuned(self, fusion: Fusion, number: int = 0, unasked: bool = False) -> None:
        """Move to the best trial of a run, counted from 1; by default, of the latest.

        `unasked` is for the end of the tuning. It does nothing if the user cancelled, or has gone elsewhere.
        """
        if not isinstance(run := self._runs[number - 1], Tune):
            return
        if not (unasked and (run.was_cut_short or fusion.step != run.node.id)):
            run.take(fusion)

    def make(self, fusion: Fusion, form: str, details: list[int]) -> None:
        """Does nothing while anything else is under way. The browser asks again when that has ended."""
        if self.running or (self.lister and self.lister.doing):
            return
        if self._listings is None or self._listings.node is not fusion._history.current:
            self._listings = Listings(fusion)
        self.lister = Job(_making(self._listings, _FORMS[form], form, details), self._report)
        self.lister.thread.start()

    def timings(self) -> pd.DataFrame:
        import pandas as pd

        from workbench.measure.timings import COLUMNS

        tables = [
            table.assign(last_step=run.node.summary)
            for run in self._runs
            if (table := run.outcome.timing) is not None
        ]
        return (
            pd.concat(tables, ignore_index=True) if tables else pd.DataFrame(columns=[*COLUMNS, "last_step"])
        )

    def trials(self) -> pd.DataFrame:
        import pandas as pd

        from workbench.measure.timings import COLUMNS

        tables = [
            rivals.assign(run=number, from_step=run.node.id)
            for number, run in enumerate(self._runs, 1)
            if isinstance(run, Tune) and (rivals := run.outcome.rivals) is not None
        ]
        columns = [*COLUMNS, "finalist", "chosen", "knobs", "run", "from_step"]
        return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame(columns=columns)

    def pane(self) -> dict[str, Any]:
        listings, timed = self._listings, [run for run in self._runs if run.outcome.timing is not None]
        rivals = {run.node.id: None for run in timed if run in self._runs[self._forgotten :]}
        return {
            **(self._verdict(self._latest) if self._latest else {}),
            "timings": _run_table(self.timings()) if timed else None,
            "contests": [self._verdict(run) for run in self._runs[::-1] if run.outcome.rivals is not None],
            "timed_steps": list(rivals),
            "busy": next((job.doing for job in (self.running, self.lister) if job and job.doing), ""),
            "kernel": listings
            and {
                "step": listings.node.id,
                "map": listings.map_asked,  # read first, as the thread that makes it sets it last
                "made": listings.made,
                "missing": listings.missing,
            },
        }

    def _verdict(self, run: Run) -> dict[str, Any]:
        outcome, doing = run.outcome, run.doing
        return {
            "number": self._runs.index(run) + 1,
            "step": run.node.id,
            "doing": doing and ("Cancelling" if run.cancelled.is_set() else doing),
            "progress": (run.PHASES.index(doing) if doing in run.PHASES else 0, len(run.PHASES)),
            "right": outcome.is_right,
            "summary": outcome.summary,
            "stopped": run.stopped and run.stopped.message,
            "kind": run.KIND,
            **run.details(),
            "can_force": outcome.can_force,
            "arrays": outcome.arrays,
            "problems": [
                self._findings.show(run.node, problem, "note" if problem.kind == Kind.CANCELLED else "error")
                for problem in [*outcome.problems, *([run.failure] if run.failure else [])]
            ],
            "notes": outcome.notes,
            "timing": None if outcome.timing is None else _run_table(outcome.timing),
            "rivals": None
            if outcome.rivals is None
            else table(outcome.rivals.drop(columns=["knobs", "chosen"], errors="ignore"), _FIRST_COLUMNS),
            "counts": None if outcome.counts is None else table(outcome.counts),
        }


def _run_table(rows: pd.DataFrame) -> dict[str, Any]:
    """The check before a timing compiles the kernel, so `compile_ms` would be that of a look in the cache."""
    return table(rows.drop(columns="compile_ms"), _FIRST_COLUMNS)


def _making(listings: Listings, doing: str, form: str, details: list[int]) -> Iterator[str]:
    yield doing
    listings.make(form, *details)
