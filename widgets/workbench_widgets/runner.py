"""What the Run button does, on a thread of its own so that the notebook can still hear Cancel."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from workbench import Fusion
from workbench.backends.cancel import cancelled_by, raise_if_cancelled
from workbench.ir.diagnostics import Diagnostic
from workbench_widgets.findings import as_diagnostic

if TYPE_CHECKING:
    import pandas as pd


@dataclass
class Outcome:
    """Filled in as the run goes."""

    doing: str = "Starting"  # empty once the run is over
    is_right: bool = False
    summary: str = ""
    arrays: list[tuple[str, str, str, str]] = field(default_factory=list)  # role, name, type, first values
    problems: list[Diagnostic] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    listings: dict[str, str] = field(default_factory=dict)
    missing: dict[str, str] = field(default_factory=dict)  # why there is no such listing
    timing: pd.DataFrame | None = None


class Run:
    """One run of a snapshot, so steps taken meanwhile do not disturb it. It calls `report` as it goes."""

    def __init__(self, fusion: Fusion, report: Callable[[], None]) -> None:
        self.node = fusion._history.current
        self.outcome = Outcome()
        self.cancelled = threading.Event()
        self.thread = threading.Thread(target=self._work, name="workbench run", daemon=True)
        self._fusion, self._report = fusion.copy(), report

    def _work(self) -> None:
        try:
            with cancelled_by(self.cancelled):
                for phase in self._phases():
                    raise_if_cancelled()
                    self.outcome.doing = phase
                    self._report()
        except Exception as error:
            self.outcome.problems.append(as_diagnostic(error))
        finally:
            self.outcome.doing = ""
            self._report()

    def _phases(self) -> Iterator[str]:
        fusion, outcome = self._fusion, self.outcome
        yield "Checking"
        inputs = fusion.example_inputs()
        report = fusion.check(*inputs)
        outcome.is_right, outcome.summary, outcome.problems = report.ok, report.summary, list(report.problems)
        outcome.notes = report.notes
        outcome.arrays = _described(fusion, inputs, report.outputs if report.ok else [])
        yield "Writing the kernel"
        self._list("loop_nest", lambda: fusion.kernel(*inputs).loop_nest)
        self._list("source", lambda: fusion.kernel(*inputs).source)
        if report.ok:
            yield "Timing"
            outcome.timing = fusion.time(*inputs)
        yield "Compiling to PTX"
        self._list("ptx", lambda: fusion.kernel(*inputs).ptx)

    def _list(self, name: str, listing: Callable[[], str]) -> None:
        """One that cannot be had, such as PTX with no CUDA compiler, does not cost the others."""
        try:
            self.outcome.listings[name] = listing()
        except Exception as error:
            raise_if_cancelled()
            self.outcome.missing[name] = str(as_diagnostic(error))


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
