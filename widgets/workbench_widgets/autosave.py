"""Saving the steps that are taken in a workbench, and finding those of earlier workbenches.

Each workbench writes a file of its own, so none overwrites another's work. The file is an ordinary
`.fusion.json`, whose first line also says which cell it came from and what it holds.
"""

from __future__ import annotations

import json
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from jupyter_core.paths import jupyter_data_dir

from workbench.api import saving
from workbench.diagnostics import Error, Kind, plural, refusal
from workbench.files import write_text
from workbench.ir.history import History
from workbench_widgets.cells import Cell
from workbench_widgets.findings import as_diagnostic
from workbench_widgets.grafting import fingerprints

MOST_FILES, MOST_BYTES = 500, 200_000_000
_SUFFIX = ".fusion.json"
_OPENING = '{"autosave": '


@dataclass(frozen=True, slots=True)
class SavedWork:
    path: Path
    time: float
    cell: Cell
    title: str
    fingerprints: frozenset[str]

    def shown(self) -> dict[str, Any]:
        return {
            "name": self.path.name,
            "time": self.time,
            "title": self.title,
            "notebook": self.cell.notebook,
        }


class Autosave:
    """Nothing is written until a click or a key changes the history, nor ever without a `cell`."""

    def __init__(self, history: History, cell: Cell | None) -> None:
        self._history, self._cell = history, cell
        self._path = _folder() / f"{uuid.uuid4().hex}{_SUFFIX}"
        self._earlier = [work for work in saved_work() if cell.is_rerun_of(work.cell)] if cell else []
        self._has_work = False  # whether a click or a key has added to what the cells made
        self._before: set[str] = set()
        self._written: tuple[object, ...] = ()
        self._failure = ""

    def before_gesture(self) -> None:
        if self._cell and not self._has_work:
            with self._noting_failure():
                self._before = fingerprints(self._history)

    def after_gesture(self) -> None:
        history = self._history
        version = len(history.nodes), history.branch()[-1], history.current, history.paste
        if not self._cell or version == self._written:
            return
        with self._noting_failure():
            self._has_work = self._has_work or not fingerprints(history) <= self._before
            if self._has_work:
                self._write(self._cell)
                self._written, self._failure = version, ""

    def pane(self) -> dict[str, Any]:
        """The offers are the work of this cell's earlier runs that the fusion does not hold, newest first."""
        held: set[str] = set()
        if self._earlier:
            with self._noting_failure():
                held = fingerprints(self._history)
        return {
            "offers": [work.shown() for work in self._earlier if not work.fingerprints <= held],
            "path": str(self._path) if self._written else None,
            "failure": self._failure,
        }

    @contextmanager
    def _noting_failure(self) -> Iterator[None]:
        """A history that cannot be saved can still be worked on."""
        try:
            yield
        except Exception as error:
            self._written, self._failure = (), _reason(error)

    def _write(self, cell: Cell) -> None:
        history, is_first = self._history, not self._path.exists()
        held = fingerprints(history)
        label = json.dumps({"cell": asdict(cell), "title": _title(history), "fingerprints": sorted(held)})
        self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_text(self._path, f"{_OPENING}{label},\n{saving.dumps(history).removeprefix('{')}")
        with suppress(OSError):  # the work is safe; what follows only tidies up
            self._path.chmod(0o600)
            self._remove_superseded(held)
            if is_first:
                _remove_oldest(spared=self._path)

    def _remove_superseded(self, held: set[str]) -> None:
        for work in [work for work in self._earlier if work.fingerprints <= held]:
            self._earlier.remove(work)
            # It is read again, since its workbench may still be in use in another kernel.
            if (latest := _read(work.path)) and latest.fingerprints <= held:
                work.path.unlink()


def saved_work() -> list[SavedWork]:
    """That of every cell and notebook, newest first."""
    found = filter(None, map(_read, _folder().glob(f"*{_SUFFIX}")))
    return sorted(found, key=lambda work: -work.time)


def load_saved(name: str) -> History:
    if not (work := _read(_folder() / Path(name).name)):
        message = "Those steps have since been moved into a later save. Find it under Build, open."
        raise refusal(Kind.CANNOT_LOAD, message)
    return saving.load(work.path)


def _title(history: History) -> str:
    """For example, "3 steps, ending with y.split(0, 4), and 2 on other branches"."""
    branch = history.branch()[1:]
    title = plural(len(branch), "step") + (f", ending with {branch[-1].summary:.120}" if branch else "")
    others = len(history.nodes) - 1 - len(branch)
    return f"{title}, and {others} on other branches" if others else title


def _folder() -> Path:
    return Path(jupyter_data_dir(), "fusion-workbench")


def _read(path: Path) -> SavedWork | None:
    """From its first line alone. None for a file that is gone, or that no workbench wrote."""
    try:
        with path.open(encoding="utf-8") as file:
            label = json.loads(file.readline().removeprefix(_OPENING).removesuffix(",\n"))
        cell, held = Cell(**label["cell"]), frozenset(label["fingerprints"])
        return SavedWork(path, path.stat().st_mtime, cell, label["title"], held)
    except (OSError, ValueError, LookupError, TypeError):
        return None


def _remove_oldest(spared: Path) -> None:
    size = 0
    for count, work in enumerate(saved_work(), 1):
        size += work.path.stat().st_size
        if (count > MOST_FILES or size > MOST_BYTES) and work.path != spared:
            work.path.unlink()


def _reason(error: Exception) -> str:
    cause = error.__cause__ if isinstance(error, Error) else error
    if isinstance(cause, OSError):
        return f"Cannot write to {_folder()}: {cause.strerror}."
    return as_diagnostic(error).message
