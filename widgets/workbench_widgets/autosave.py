"""Saving the steps that are taken in a workbench, and finding those of earlier workbenches.

Each workbench writes a file of its own, so none overwrites another's work. The file is an ordinary
`.fusion.json`, whose first line also says which cell it came from and what it holds.
"""

from __future__ import annotations

import hashlib
import json
import os
import uuid
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from IPython.core.getipython import get_ipython
from jupyter_core.paths import jupyter_data_dir

from workbench import Fusion, load
from workbench.diagnostics import Error, Kind, plural, refusal
from workbench.files import write_text
from workbench.inspector import HistoryView
from workbench_widgets.formatting import as_diagnostic

MOST_FILES, MOST_BYTES = 500, 200_000_000
_SUFFIX = ".fusion.json"
_OPENING = '{"autosave": '
_FIRST_FORMAT_WITH_IDS = (4, 5)
_made: Counter[str] = Counter()  # how many workbenches each run of a cell has made


@dataclass(frozen=True, slots=True)
class Cell:
    """The cell that made a workbench. Its next run is offered that workbench's steps."""

    notebook: str  # its path; or the kernel's folder, if the server does not say
    id: str  # empty if the front end sends none
    code: str  # a digest
    workbench: int = 1  # which of those that the cell makes

    def is_rerun_of(self, earlier: Cell) -> bool:
        """A cell keeps its id when it is edited, and when its notebook is renamed, moved or copied."""
        if self.workbench != earlier.workbench:
            return False
        if self.id and self.id == earlier.id:
            # If the earlier notebook still has the cell, then this one is a copy, with work of its own.
            return self.notebook == earlier.notebook or self.id not in (_saved_ids(earlier.notebook) or ())
        is_alike = (self.notebook, self.code) == (earlier.notebook, earlier.code)
        return is_alike and (not self.id or _saved_ids(self.notebook) is None)


def running_cell() -> Cell | None:
    """The cell that is making a workbench now. None in a script, where nothing can be clicked."""
    shell: Any = get_ipython()
    if not hasattr(shell, "kernel") or not (request := shell.get_parent()):
        return None
    _made[run := request["header"]["msg_id"]] += 1
    code = request["content"].get("code", "").encode(errors="replace")
    return Cell(
        notebook=os.environ.get("JPY_SESSION_NAME") or shell.starting_dir,
        id=request["metadata"].get("cellId", ""),
        code=hashlib.sha256(code).hexdigest(),
        workbench=_made[run],
    )


def _saved_ids(notebook: str) -> set[str] | None:
    """None for a notebook in an old format, whose cells get new ids each time that it is opened."""
    try:
        document = json.loads(Path(notebook).read_bytes())
        if (document["nbformat"], document["nbformat_minor"]) < _FIRST_FORMAT_WITH_IDS:
            return None
        return {cell.get("id") for cell in document["cells"]}
    except (OSError, ValueError, LookupError, TypeError):
        return set()


@dataclass(frozen=True, slots=True)
class SavedWork:
    """What the first line of a save says of it."""

    path: Path
    time: float
    cell: Cell
    title: str
    fingerprints: frozenset[str]

    def shown(self) -> dict[str, Any]:
        where = {"name": self.path.name, "notebook": self.cell.notebook}
        return where | {"time": self.time, "title": self.title}


class Autosave:
    """Nothing is written until a click or a key changes the history, nor ever without a `cell`."""

    def __init__(self, history: HistoryView, cell: Cell | None) -> None:
        self._history, self._cell = history, cell
        self._path = _folder() / f"{uuid.uuid4().hex}{_SUFFIX}"
        self._earlier = [work for work in saved_work() if cell.is_rerun_of(work.cell)] if cell else []
        self._has_work = False  # whether a click or a key has added to what the cells made
        self._before: set[str] = set()
        self._written: object = None
        self._failure = ""

    def before_gesture(self) -> None:
        if self._cell and not self._has_work:
            with self._noting_failure():
                self._before = self._history.fingerprints()

    def after_gesture(self) -> None:
        history, version = self._history, self._history.version()
        if not self._cell or version == self._written:
            return
        with self._noting_failure():
            self._has_work = self._has_work or not history.fingerprints() <= self._before
            if self._has_work:
                self._write(self._cell)
                self._written, self._failure = version, ""

    def pane(self) -> dict[str, Any]:
        """The offers are the work of this cell's earlier runs that the fusion does not hold, newest first."""
        held: set[str] = set()
        if self._earlier:
            with self._noting_failure():
                held = self._history.fingerprints()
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
            self._written, self._failure = None, _reason(error)

    def _write(self, cell: Cell) -> None:
        history, is_first = self._history, not self._path.exists()
        held = history.fingerprints()
        label = json.dumps({"cell": asdict(cell), "title": _title(history), "fingerprints": sorted(held)})
        self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_text(self._path, f"{_OPENING}{label},\n{history.dumps().removeprefix('{')}")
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


def load_saved(name: str) -> Fusion:
    if not (work := _read(_folder() / Path(name).name)):
        message = (
            "Those steps have since been merged into a later save. To find it, open the Build tab and "
            "choose open."
        )
        raise refusal(Kind.CANNOT_LOAD, message)
    return load(work.path)


def _title(history: HistoryView) -> str:
    """For example, "3 steps, ending with y.split(0, 4), and 2 on other branches"."""
    branch = history.branch()[1:]
    title = plural(len(branch), "step") + (f", ending with {history.code(branch[-1]):.120}" if branch else "")
    others = len(history) - 1 - len(branch)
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
