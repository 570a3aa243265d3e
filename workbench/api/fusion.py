"""`Fusion`, and the ways to get one from text or a file."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

from workbench.api import saving
from workbench.api.exporting import Exporting
from workbench.api.indirect import IndirectLoads
from workbench.api.inspecting import Inspecting
from workbench.api.layouts import Layouts
from workbench.api.reproducing import Reproducing
from workbench.api.scheduling import Scheduling
from workbench.api.segmenting import Segmenting
from workbench.api.showing import Showing
from workbench.api.tuning import Tuning
from workbench.diagnostics import plural
from workbench.ir.history import Assertion, History, Skipped

if TYPE_CHECKING:
    import pandas as pd


class Fusion(
    Scheduling, Segmenting, Layouts, Tuning, Reproducing, Exporting, Inspecting, Showing, IndirectLoads
):
    """Tensors, their schedule, and every step that led to them."""

    @property
    def skipped(self) -> list[Skipped]:
        """The statements of a pasted text that were knowingly passed over."""
        return list(source.skipped) if (source := self._history.source) else []

    @property
    def assertions(self) -> list[Assertion]:
        """A pasted text's own assertions, and whether they hold after the steps that led here."""
        return self._history.assertions()

    def history(self) -> pd.DataFrame:
        """A row for each step of every branch. `goto` takes the index."""
        import pandas as pd

        nodes = self._history.nodes
        columns = {
            "after": pd.array([node.parent.id if node.parent else None for node in nodes], dtype="Int64"),
            "line": pd.array([node.line for node in nodes], dtype="Int64"),
            "code": [node.summary for node in nodes],
            "current": [node is self._history.current for node in nodes],
        }
        if any(node.reason for node in nodes):
            columns["reason"] = [node.reason or "" for node in nodes]
        return pd.DataFrame(columns).rename_axis("step")

    def copy(self) -> Fusion:
        """Another fusion with the same history, to schedule differently."""
        return _holding(self._history.copy())

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the whole history to a `.fusion.json` file."""
        saving.save(self._history, path)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle and `copy` take the saved form, since a history is nested as deeply as it is long."""
        return loads, (saving.dumps(self._history), "The pickled fusion")

    def __repr__(self) -> str:
        lines = [f"Fusion of {plural(len(self.tensors), 'tensor')}, at step {self.step}"]
        lines += [f"  {tensor!r}" for tensor in self.tensors] + self._about_the_paste()
        return "\n".join([*lines, f"The paste stopped. {self.stopped}"] if self.stopped else lines)


def _holding(history: History) -> Fusion:
    fusion = Fusion()
    fusion._history = history
    return fusion


def loads(text: str | bytes, name: str) -> Fusion:
    """The fusion in the contents of a `.fusion.json` file. An error calls the file by `name`."""
    return _holding(saving.loads(text, name))


def load(path: str | os.PathLike[str]) -> Fusion:
    """Open a `.fusion.json` file, with its whole history."""
    return _holding(saving.load(path))


def paste(text: str, *, pick: int = 0, inlining: str = "classic", **sizes: int) -> Fusion:
    """Read a reproducer, and return its fusion at the last step. The text is parsed, never executed.

    `pick` counts the programs in the text from 0. `inlining` is the policy for the text's inlining calls.
    `sizes` binds names that the text leaves undefined. See `stopped` for whether it was read to the end.
    """
    from workbench.frontend import read

    return _holding(read(text, pick=pick, inlining=inlining, sizes=sizes))
