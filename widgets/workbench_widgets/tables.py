"""DataFrames as the browser shows them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, cast

if TYPE_CHECKING:
    import pandas as pd

_SHARES = ("copy_share", "checked")


def table(frame: pd.DataFrame, first: Sequence[str] = ()) -> dict[str, Any]:
    """The pane is narrow, so the `first` columns go first, and those with nothing in them are dropped."""
    cells = {str(name): [_cell(value, name in _SHARES) for value in frame[name]] for name in frame.columns}
    columns = [column for column in dict.fromkeys([*first, *cells]) if any(cells.get(column, ()))]
    return {
        "columns": columns,
        "numeric": [frame[column].dtype.kind in "iuf" for column in columns],
        "rows": [list(row) for row in zip(*(cells[column] for column in columns), strict=True)],
    }


def _cell(value: object, is_share: bool) -> str:
    if value is None or value != value:
        return ""
    if is_share:
        return f"{value:.0%}" if cast("float", value) >= 0.1 else f"{value:.1%}"
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return f"{value:,}" if type(value) is int else str(value)
