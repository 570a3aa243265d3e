"""The runs of one workbench: the latest in full, and the timings of all."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from workbench import Fusion
from workbench_widgets.findings import Findings
from workbench_widgets.highlighting import Line, highlighted
from workbench_widgets.runner import Run

if TYPE_CHECKING:
    import pandas as pd

_LANGUAGES = {"loop_nest": "python", "source": "python", "ptx": "ptx"}
_FIRST_COLUMNS = (
    "schedule",
    "median_ms",
    "spread_ms",
    "gb_per_s",
    "device",
    "last_step",
)  # the pane is narrow


class Results:
    def __init__(self, findings: Findings) -> None:
        self._findings = findings
        self._runs: list[Run] = []

    @property
    def running(self) -> Run | None:
        return self._runs[-1] if self._runs and self._runs[-1].outcome.doing else None

    def start(self, fusion: Fusion, report: Callable[[], None]) -> Run:
        """Or join the run that is under way: two at once would spoil each other's timings."""
        if running := self.running:
            return running
        self._runs.append(run := Run(fusion, report))
        run.thread.start()
        return run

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

    def pane(self) -> dict[str, Any]:
        run = self._runs[-1]
        outcome = run.outcome
        return {
            "number": len(self._runs),
            "step": run.node.id,
            "doing": outcome.doing and ("Cancelling" if run.cancelled.is_set() else outcome.doing),
            "right": outcome.is_right,
            "summary": outcome.summary,
            "arrays": outcome.arrays,
            "problems": [
                self._findings.show(run.node, problem, "note" if problem.kind == "cancelled" else "error")
                for problem in outcome.problems
            ],
            "listings": {name: _listing(name, code) for name, code in list(outcome.listings.items())},
            "notes": outcome.notes,
            "timing": None if outcome.timing is None else _table(outcome.timing),
            "missing": dict(outcome.missing),
            "timings": _table(self.timings())
            if any(r.outcome.timing is not None for r in self._runs)
            else None,
        }


@lru_cache(maxsize=8)
def _listing(name: str, code: str) -> list[Line]:
    return highlighted(code.rstrip(), _LANGUAGES[name])


def _table(frame: pd.DataFrame) -> dict[str, Any]:
    filled = [column for column in frame.columns if (frame[column] != "").any()]
    frame = frame[[column for column in dict.fromkeys([*_FIRST_COLUMNS, *filled]) if column in filled]]
    return {
        "columns": [str(column) for column in frame.columns],
        "numeric": [dtype.kind in "iuf" for dtype in frame.dtypes],
        "rows": [[_cell(value) for value in row] for row in frame.itertuples(index=False)],
    }


def _cell(value: object) -> str:
    if not isinstance(value, float):
        return str(value)
    return "" if value != value else f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
