"""Which cell of which notebook made a workbench, so that its next run can be offered that one's steps."""

from __future__ import annotations

import hashlib
import json
import os
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from IPython.core.getipython import get_ipython

_FIRST_FORMAT_WITH_IDS = (4, 5)
_made: Counter[str] = Counter()  # how many workbenches each run of a cell has made


@dataclass(frozen=True, slots=True)
class Cell:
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
