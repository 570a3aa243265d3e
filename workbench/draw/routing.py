"""Arrows that are added after layout: promotions, which would move the cards, and the longest dataflow.

Those that meet at one card share a trunk beside it, so fifty read as clearly as two.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from workbench.draw.diagrams import Link
from workbench.draw.shapes import Point
from workbench.ir.op import TensorId

_CLEARANCE, _LANE, _LANES, _BEND = 22, 7, 3, 8


@dataclass(frozen=True, slots=True)
class Ports:
    """The two sides of a card, at the height of its loop domain."""

    left: float
    right: float
    y: float


def route(
    links: Sequence[Link], ports: Mapping[TensorId, Ports], first_lane: int = 0
) -> dict[Link, Sequence[Point]]:
    bundles: dict[tuple[TensorId, bool], list[Link]] = defaultdict(list)
    for link in links:
        bundles[link.target, ports[link.source].right < ports[link.target].left].append(link)
    curves: dict[Link, Sequence[Point]] = {}
    for number, ((target, from_left), bundle) in enumerate(bundles.items()):
        end, offset = ports[target], _CLEARANCE + _LANE * (first_lane + number % _LANES)
        starts = [ports[link.source] for link in bundle]
        if from_left:
            trunk = end.left - offset
        else:
            trunk = max(start.right for start in (end, *starts) if start.left <= end.right) + offset
        for link, start in zip(bundle, starts, strict=True):
            x = start.left if start.left > trunk else start.right
            curves[link] = _by_trunk((x, start.y), trunk, (end.left if from_left else end.right, end.y))
    return curves


def fan_out(links: Sequence[Link], ports: Mapping[TensorId, Ports]) -> dict[Link, Sequence[Point]]:
    """As `route`, but the trunk is shared by arrows that start at one card."""
    turned = {Link(link.target, link.source, link.kind): link for link in links}
    return {turned[link]: points[::-1] for link, points in route(list(turned), ports, _LANES).items()}


def _by_trunk(start: Point, trunk: float, end: Point) -> list[Point]:
    """Across, along the trunk and across again, as cubic Béziers with round bends."""
    (x0, y0), (x1, y1) = start, end
    bend = min(_BEND, abs(y1 - y0) / 2)
    down = math.copysign(bend, y1 - y0)
    a, b = (trunk + math.copysign(bend, x0 - trunk), y0), (trunk, y0 + down)
    c, d = (trunk, y1 - down), (trunk + math.copysign(bend, x1 - trunk), y1)
    first, second = (trunk, y0), (trunk, y1)
    return [start, start, a, a, first, first, b, b, c, c, second, second, d, d, d, end]
