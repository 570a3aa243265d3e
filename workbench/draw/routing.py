"""The arrows that are drawn after the cards are placed: promotions, and the longest dataflow.

Graphviz leaves the cards in rows. An arrow runs down the gaps between the cards of a row, and across in the
gap between two rows, so it never passes behind a card. Those that meet at one card share a trunk.
"""

from __future__ import annotations

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from workbench.draw.layout import Box, Point
from workbench.draw.scene.model import Link

_CLEARANCE, _LANE, _LANES, _BEND = 10, 3, 3, 6
_FARTHEST = 160
_OUTSIDE = 22  # the height of the gap that is taken to lie beyond the last row


class Ports(NamedTuple):
    """The two sides of a card, at the height of its loop domain."""

    left: float
    right: float
    y: float


@dataclass(slots=True)
class _Row:
    top: float
    bottom: float
    stretches: list[tuple[float, float]]  # the left and right of each box

    def free(self, x: float, margin: float) -> float:
        """The nearest place to `x` that is `margin` clear of every box."""
        blocked: list[list[float]] = []
        for left, right in sorted(self.stretches):
            if blocked and left - margin < blocked[-1][1]:
                blocked[-1][1] = max(blocked[-1][1], right + margin)
            else:
                blocked.append([left - margin, right + margin])
        return next((min(ends, key=lambda end: abs(end - x)) for ends in blocked if ends[0] < x < ends[1]), x)

    def is_clear(self, a: float, b: float) -> bool:
        return all(right <= min(a, b) or left >= max(a, b) for left, right in self.stretches)


class Router:
    """`boxes` are all that an arrow must keep clear of.

    >>> ports = {0: Ports(0, 50, 10), 2: Ports(0, 50, 90)}
    >>> router = Router([(0, 0, 50, 20), (0, 40, 80, 20), (0, 80, 50, 20)], ports)
    >>> [points] = router.fan_in([Link(0, 2, "promotion")]).values()
    >>> points[0], max(x for x, _ in points), points[-1]
    ((50, 10), 90, (50, 90))
    """

    def __init__(self, boxes: Iterable[Box], ports: Mapping[int, Ports]) -> None:
        self._ports, self._rows, self._trunks = ports, list[_Row](), 0
        for left, top, width, height in sorted(boxes, key=lambda box: box[1]):
            if not self._rows or top >= self._rows[-1].bottom:
                self._rows.append(_Row(top, top, []))
            self._rows[-1].bottom = max(self._rows[-1].bottom, top + height)
            self._rows[-1].stretches.append((left, left + width))
        self._tops = [row.top for row in self._rows]

    def fan_in(self, links: Iterable[Link]) -> dict[Link, Sequence[Point]]:
        """A curve for each arrow. Those that end at one card share a trunk."""
        bundles: dict[int, list[Link]] = defaultdict(list)
        for link in links:
            bundles[link.target].append(link)
        curves: dict[Link, Sequence[Point]] = {}
        for target, bundle in bundles.items():
            paths = self._paths(self._ports[target], [self._ports[link.source] for link in bundle])
            curves |= {link: _rounded(path[::-1]) for link, path in zip(bundle, paths, strict=True)}
        return curves

    def fan_out(self, links: Iterable[Link]) -> dict[Link, Sequence[Point]]:
        """As `fan_in`, but the trunk is shared by arrows that start at one card."""
        turned = {Link(link.target, link.source, link.kind): link for link in links}
        return {turned[link]: points[::-1] for link, points in self.fan_in(turned).items()}

    def _row(self, ports: Ports) -> int:
        return bisect_right(self._tops, ports.y) - 1

    def _between(self, row: int, way: int, lane: int) -> float:
        """A height in the gap under a row, or over it if `way` is -1. It keeps off the heads of arrows."""
        upper = self._rows[min(row, row + way)].bottom
        below = max(row, row + way)
        lower = self._rows[below].top if below < len(self._rows) else upper + _OUTSIDE
        return round(upper + (lower - upper) * (0.3 + 0.12 * lane), 1)

    def _paths(self, hub: Ports, others: Sequence[Ports]) -> list[list[Point]]:
        """The corners on the way from `hub` to each of the others."""
        lane, home = self._trunks % _LANES, self._row(hub)
        margin, self._trunks = _CLEARANCE + _LANE * lane, self._trunks + 1
        is_left = 2 * sum(other.right < hub.left for other in others) > len(others)
        side, x = (hub.left, hub.left - margin) if is_left else (hub.right, hub.right + margin)
        rows = [self._row(other) for other in others]
        # One straight trunk beside all the rows is better than a staircase, if it is not far out.
        passed = [box for row in self._rows[min(home, *rows) : max(home, *rows) + 1] for box in row.stretches]
        straight = _Row(0, 0, [*passed, (-math.inf, side) if not is_left else (side, math.inf)]).free(
            x, margin
        )
        if abs(straight - x) < _FARTHEST and self._rows[home].is_clear(side, straight):
            x = straight
        trunks: dict[int, list[Point]] = {home: [(side, hub.y), (x, hub.y)]}  # as far as each row
        for way, end in ((-1, min(rows)), (1, max(rows))):
            for row in range(home, end, way):
                x, y = trunks[row][-1][0], self._between(row, way, lane)
                free = self._rows[row + way].free(x, margin)
                trunks[row + way] = trunks[row] if free == x else [*trunks[row], (x, y), (free, y)]
        paths = []
        for other, row in zip(others, rows, strict=True):
            x = trunks[row][-1][0]
            side = other.left if x < other.left else other.right
            if self._rows[row].is_clear(x, side):
                paths.append([*trunks[row], (x, other.y), (side, other.y)])
                continue
            way = -1 if row < home else 1
            before = row if row == home else row - way
            x, y = trunks[before][-1][0], self._between(before, way, lane)
            side, beside = (other.left, -margin) if x < other.left else (other.right, margin)
            branch = [(x, y), (side + beside, y), (side + beside, other.y), (side, other.y)]
            paths.append([*trunks[before], *branch])
        return paths


def _rounded(corners: Sequence[Point]) -> list[Point]:
    """A path through these corners, as cubic Béziers with round bends."""
    corners = [corners[0], *(b for a, b in pairwise(corners) if a != b)]
    points = [corners[0]]
    for before, corner, after in zip(corners, corners[1:], corners[2:], strict=False):
        start, end = _towards(corner, before), _towards(corner, after)
        points += [points[-1], start, start, corner, corner, end]
    return [*points, points[-1], points[-1], corners[-1]]


def _towards(corner: Point, other: Point) -> Point:
    share = min(_BEND / math.dist(corner, other), 0.5)
    return corner[0] + (other[0] - corner[0]) * share, corner[1] + (other[1] - corner[1]) * share
