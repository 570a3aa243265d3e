"""The points of a sweep."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from workbench.diagnostics import Kind, refusal

Point = dict[str, Any]
Grid = Mapping[str, Any] | Sequence[Mapping[str, Any]]

_MOST_POINTS = 100_000


def points(grid: Grid | None, what: str) -> list[Point]:
    """Every combination of a mapping's values, the last name varying fastest; or a list's own points."""
    if isinstance(grid, Mapping):
        choices = [_choices(values, f"{name!r} in {what}") for name, values in grid.items()]
        require_few(math.prod(map(len, choices)))
        found = [dict(zip(grid, values, strict=True)) for values in itertools.product(*choices)]
    elif isinstance(grid, Sequence) and grid and all(isinstance(point, Mapping) for point in grid):
        found = [dict(point) for point in grid]
    elif grid is None:
        found = [{}]
    else:
        example = '{"tile": [16, 32]}, or a list of points, as in [{"tile": 16}, {"tile": 32}]'
        raise refusal(
            Kind.BAD_ARGUMENT, f"For {what}, give values by name, as in {example}; not {grid!r:.60}."
        )
    if odd := [name for name in names(found) if not isinstance(name, str)]:
        raise refusal(Kind.BAD_ARGUMENT, f"The names in {what} must be strings, not {odd[0]!r}.")
    return found


def names(found: Iterable[Point]) -> list[str]:
    return list(dict.fromkeys(name for point in found for name in point))


def label(point: Point) -> str:
    return ", ".join(f"{name}={getattr(value, '__name__', value)}" for name, value in point.items())


def require_few(count: int) -> None:
    if count > _MOST_POINTS:
        message = f"The sweep has over {_MOST_POINTS:,} points, and each takes a second or so. Use fewer."
        raise refusal(Kind.BAD_ARGUMENT, message)


def _choices(values: Any, what: str) -> list[Any]:
    """A lone value stands for a list of one."""
    if (
        isinstance(values, str | Mapping)
        or not isinstance(values, Iterable)
        or getattr(values, "ndim", 1) == 0
    ):
        return [values]
    if not (choices := list(itertools.islice(values, _MOST_POINTS + 1))):
        raise refusal(Kind.BAD_ARGUMENT, f"There is no value for {what}. Give at least one.")
    return choices
