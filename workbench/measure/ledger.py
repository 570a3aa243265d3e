"""The rows that sweeps have measured, so that a rerun need not measure them again."""

from __future__ import annotations

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from workbench.diagnostics import Kind, refusal
from workbench.files import as_path
from workbench.measure.timings import COLUMNS, Row

_HEADER = json.dumps({"format": "fusion-workbench-sweep", "version": 1}).encode()
_in_this_process: dict[str, Row] = {}


class Ledger:
    """Rows by key: in a file with one to a line, or else in memory."""

    def __init__(self, path: str | os.PathLike[str] | None) -> None:
        self._path = None if path is None else as_path(path, "tiles.jsonl").absolute()
        self.rows = _in_this_process if self._path is None else _opened(self._path)

    def add(self, key: str, row: Row) -> None:
        self.rows[key] = row
        if self._path:
            cells = {name: value for name, value in row.items() if value == value}  # JSON has no NaN
            # The break goes first, so that a line cut short by a crash does not spoil the next.
            _append(self._path, b"\n" + json.dumps({"key": key, "row": cells}).encode())


def _opened(path: Path) -> dict[str, Row]:
    _append(path, b"")  # better to learn now than after the first point that it cannot be written
    with path.open("rb") as file:
        if not (header := file.readline(2 * len(_HEADER))):
            _append(path, _HEADER)
        elif header.strip() != _HEADER:
            message = f"{path} is not a file that this version of wb.sweep wrote. Choose another path."
            raise refusal(Kind.CANNOT_LOAD, message)
        rows = {}
        for line in file:
            with suppress(ValueError, TypeError, LookupError, AttributeError):  # it is measured again
                entry = json.loads(line)
                rows[entry["key"]] = _typed(entry["row"])
    return rows


def _typed(cells: dict[str, Any]) -> Row:
    return {name: COLUMNS[name](value) for name, value in cells.items()}


def _append(path: Path, data: bytes) -> None:
    try:
        with path.open("ab") as file:
            file.write(data)
    except OSError as error:
        raise refusal(
            Kind.CANNOT_SAVE, f"Cannot write {path}: {error.strerror}. Choose another path."
        ) from error
