"""Code, tables, errors and static files, as the browser takes them."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pygments.lexers import get_lexer_by_name
from pygments.token import Comment, Keyword, Name, Number, String

from workbench.diagnostics import Diagnostic, Error, Kind

if TYPE_CHECKING:
    import pandas as pd

Line = list[list[str]]  # pairs of a style and a text, of which the browser makes text nodes, never markup

_STATIC = Path(__file__).with_name("static")
_STYLES = {Comment: "comment", Keyword: "keyword", String: "string", Number: "number", Name.Decorator: "meta"}
_SHARES = ("copy_share", "checked")


def static(path: str) -> str:
    """The contents of a file of `static/`."""
    return (_STATIC / path).read_text(encoding="utf-8")


def static_modules() -> dict[str, str]:
    """The source of each JavaScript module, by its path in `static/`."""
    paths = sorted(path.relative_to(_STATIC).as_posix() for path in _STATIC.rglob("*.js"))
    return {path: static(path) for path in paths}


def as_diagnostic(error: Exception) -> Diagnostic:
    if isinstance(error, Error):
        return error.diagnostic
    message = (
        f"The workbench hit an internal error, which is a bug in the workbench. {type(error).__name__}: "
        f"{error}"
    )
    return Diagnostic(Kind.INTERNAL_ERROR, message)


def highlighted(code: str, language: str) -> list[Line]:
    """A line for each of `code.split("\\n")`, which is how readers count them."""
    lines: list[Line] = [[]]
    for _, token, text in get_lexer_by_name(language).get_tokens_unprocessed(code + "\n"):
        style = next((style for kind, style in _STYLES.items() if token[: len(kind)] == kind), "")
        for number, piece in enumerate(text.replace("\r", "").split("\n")):
            if number:
                lines.append([])
            if lines[-1] and lines[-1][-1][0] == style:
                lines[-1][-1][1] += piece
            elif piece:
                lines[-1].append([style, piece])
    return lines[:-1]


def table(frame: pd.DataFrame, first: Sequence[str] = (), hidden: Sequence[str] = ()) -> dict[str, Any]:
    """The pane is narrow, so the `first` columns go first, and those with nothing in them are dropped."""
    cells = {x: [_cell(value, x in _SHARES) for value in frame[x]] for x in frame.columns if x not in hidden}
    columns = [column for column in dict.fromkeys([*first, *cells]) if any(cells.get(column, ()))]
    return {
        "columns": columns,
        "numeric": [frame[column].dtype.kind in "iuf" for column in columns],
        "rows": [list(row) for row in zip(*(cells[column] for column in columns), strict=True)],
    }


def _cell(value: Any, is_share: bool) -> str:
    if value is None or value != value:
        return ""
    if is_share:
        return f"{value:.0%}" if value >= 0.1 else f"{value:.1%}"
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return f"{value:,}" if type(value) is int else str(value)
