"""What a pasted log of nvFuser's says, as tables."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from workbench.diagnostics import Kind, plural, refusal
from workbench.ir.history import History
from workbench.ir.log import Excerpt, Log
from workbench.ops.arguments import integer

if TYPE_CHECKING:
    import pandas as pd

_SETTING = re.compile(r"([A-Za-z][\w.]*(?: [A-Za-z][\w.]*)*) = ([^,]*)|(Gridx|Blck[XY]|[LR]HS elems): (\d+)")


class LogTables:
    """The contents of a pasted nvFuser log, as tables. Kernels are numbered from 1, as in `f.segments()`."""

    def __init__(self, history: History, log: Log) -> None:
        self._history, self._log = history, log

    @property
    def stages(self) -> pd.DataFrame:
        """A table with rows for the definition, each pass that changed it, the segmenter, and each segment.

        `f.goto(row.last_step)` shows the fusion after a stage. `change` holds the printed lines that the
        stage removed and added. The step numbers are those of the current branch, which may lack some stages.
        """
        import pandas as pd

        branch, ends = self._history.branch(), self._history.stage_ends()
        starts = {node.stage: node.id for node in reversed(branch)}
        rows = [
            (x.kind.value, x.title, x.line, starts.get(at), ends[at].id if at in ends else None, x.change)
            for at, x in enumerate(self._log.stages)
        ]
        table = pd.DataFrame(rows, columns=["kind", "title", "line", "first_step", "last_step", "change"])
        return table.astype({"first_step": "Int64", "last_step": "Int64"}).rename_axis("stage")

    @property
    def unchanged(self) -> list[str]:
        """The names of the passes that ran but changed nothing. They have no row in `stages`."""
        return list(self._log.unchanged)

    @property
    def attempts(self) -> pd.DataFrame:
        """A table of each scheduler that the segmenter tried, with nvFuser's `reason` for a rejection.

        Rows with the same `attempt` are about the same `tensors`. That column is empty if the attempt was on
        the whole fusion.
        """
        import pandas as pd

        rows = [
            (
                number,
                attempt.tensors,
                verdict.scheduler,
                verdict.reason is None,
                verdict.reason or "",
                verdict.line,
            )
            for number, attempt in enumerate(self._log.attempts, 1)
            for verdict in attempt.verdicts
        ]
        return pd.DataFrame(rows, columns=["attempt", "tensors", "scheduler", "accepted", "reason", "line"])

    @property
    def parameters(self) -> pd.DataFrame:
        """A table of each kernel's heuristic statistics and parameters. A flag has an empty `value`."""
        import pandas as pd

        rows = [
            (number, segment.scheduler, *setting)
            for number, segment in enumerate(self._log.segments, 1)
            if segment.parameters
            for setting in _settings(segment.parameters)
        ]
        return pd.DataFrame(rows, columns=["kernel", "scheduler", "section", "name", "value", "line"])

    def cuda(self, kernel: int) -> Excerpt | None:
        """Return the CUDA that nvFuser generated for a kernel, or None if the log does not have it.

        The result has the `text`, and the number of its first `line` in the log.
        """
        segments = self._log.segments
        if not 1 <= integer(kernel, "The kernel") <= len(segments):
            message = f"There is no kernel {kernel}: the log has {plural(len(segments), 'segment')}."
            raise refusal(Kind.BAD_ARGUMENT, f"{message} They are numbered from 1.")
        return segments[kernel - 1].cuda

    def __repr__(self) -> str:
        ends = self._history.stage_ends()
        return "\n".join(
            f"line {stage.line:<7}{stage.title}" + (f", to step {ends[at].id}" if at in ends else "")
            for at, stage in enumerate(self._log.stages)
        )


def _settings(parameters: Excerpt) -> Iterator[tuple[str, str, str, int]]:
    """The section, the name, the value and the line of each."""
    section = ""
    for line, text in enumerate(parameters.text.split("\n"), parameters.line):
        if text.lstrip().startswith("====="):
            section = text.strip("= ")
        elif found := _SETTING.findall(text):
            yield from (
                (section, name or short, value.strip() or size, line) for name, value, short, size in found
            )
        elif text.strip():
            name, _, value = text.partition(":")
            yield section, name.strip(), value.strip(" /"), line
