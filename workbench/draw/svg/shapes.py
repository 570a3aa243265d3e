"""SVG elements as text. They have no ids and no style sheet, so any number of pictures can share a page."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from operator import mul

from workbench.draw import style
from workbench.draw.layout import Point
from workbench.draw.scene.model import Key, Note

SWATCH_WIDTH, SWATCH_HEIGHT = 26, 15
HEAD = 7


def span(text: str, size: float, ink: str = "ink", bold: bool = False, gap: float = 0) -> str:
    if not text:
        return ""
    extras = (' font-weight="bold"' if bold else "") + (f' dx="{gap:g}"' if gap else "")
    look = f'class="{ink}" fill="{style.INKS[ink]}" font-size="{size:g}"{extras}'
    return f"<tspan {look}>{style.escape(text)}</tspan>"


def text(x: float, y: float, *spans: str, anchor: str = "start") -> str:
    return f'<text x="{x:g}" y="{y:g}" text-anchor="{anchor}">{"".join(spans)}</text>' if any(spans) else ""


def box(x: float, y: float, width: float, height: float, radius: float, attributes: str) -> str:
    return f'<rect x="{x:g}" y="{y:g}" width="{width:g}" height="{height:g}" rx="{radius:g}" {attributes}/>'


def axis_box(x: float, y: float, width: float, height: float, paint: str, is_reduction: bool = False) -> str:
    outline = f' stroke="{style.INK}" stroke-dasharray="3 2"' if is_reduction else ""
    classes = paint + (" reduction" if is_reduction else "")
    return box(x, y, width, height, 6, f'class="{classes}" fill="{style.FILLS[paint]}"{outline}')


def inline_bar(x: float, y: float, height: float) -> str:
    return box(x - 1.75, y, 3.5, height, 1.5, f'class="inline-bar" fill="{style.INK}"')


def wedge(x: float, y: float) -> str:
    """In the corner of an axis that concretises a broadcast."""
    return (
        f'<path class="wedge" fill="{style.FILLS["broadcast"]}" d="M{x:g},{y + 13:g}v-7a6,6 0 0 1 6,-6h7z"/>'
    )


def news_ring(x: float, y: float, width: float, height: float) -> str:
    look = f'class="news" fill="none" stroke="{style.PROMOTION}" stroke-width="2"'
    return f"<g>{box(x - 1, y - 1, width + 2, height + 2, 7, look)}</g>"


def wire(path: str) -> str:
    return f'<path class="wire" fill="none" stroke="{style.FAINT}" d="{path}"/>'


def stack(width: float, height: float) -> str:
    """The edge of a second card, which shows behind a folded one."""
    look = f'class="stack" fill="{style.PAPER}" stroke="{style.FAINT}"'
    return f'<path {look} d="M6,{height - 2:g}v1a5,5 0 0 0 5,5h{width - 22:g}a5,5 0 0 0 5,-5v-1z"/>'


def twisty(x: float, y: float, is_open: bool) -> str:
    """It stands before the title of a kernel, with its middle here."""
    path = "m-4,-2.5h8l-4,6z" if is_open else "m-2.5,-4v8l6,-4z"
    return f'<path class="faint" fill="{style.FAINT}" d="M{x:g},{y:g}{path}"/>'


def caret(x: float, y: float) -> str:
    """It points up at a place between two loops, with its tip here."""
    return f'<path class="ink" fill="{style.INK}" d="M{x:g},{y:g}l4.5,8h-9z"/>'


def order_path(points: Sequence[Point], attributes: str = "") -> str:
    """A band under an arrow."""
    look = f'fill="none" stroke="{style.ORDER}" stroke-opacity="0.35" stroke-width="9"'
    return f'<path class="order-path" {look}{attributes} d="{curve(points)}"/>'


def kernel_box(x: float, y: float, width: float, height: float, radius: float) -> str:
    """Its grey is translucent, to suit both themes."""
    look = 'class="kernel" fill="#8892a6" fill-opacity="0.09" stroke="#8892a6" stroke-opacity="0.5"'
    return box(x, y, width, height, radius, look)


def moved(x: float, y: float, inside: str) -> str:
    return f'<g transform="translate({x:g},{y:g})">{inside}</g>'


def curve(points: Sequence[Point]) -> str:
    """The `d` of a path of cubic Béziers."""
    first, *rest = (f"{x:.1f},{y:.1f}" for x, y in points)
    return f"M{first}C{' '.join(rest)}"


def along(points: Sequence[Point], steps: int = 16) -> Iterator[Point]:
    """Points on a path of cubic Béziers."""
    for start in range(0, len(points) - 3, 3):
        for t in (step / steps for step in range(steps + 1)):
            weights = (1 - t) ** 3, 3 * t * (1 - t) ** 2, 3 * t * t * (1 - t), t**3
            xs, ys = zip(*points[start : start + 4], strict=True)
            yield sum(map(mul, weights, xs)), sum(map(mul, weights, ys))


def arrow(points: Sequence[Point], kind: str, attributes: str = "") -> str:
    """A curve with its head's tip at the last point."""
    x, y = points[-1]
    before = next((point for point in reversed(points) if math.dist(point, (x, y)) > 1), (x, y - 1))
    length = math.dist(before, (x, y))
    dx, dy = (x - before[0]) / length * HEAD, (y - before[1]) / length * HEAD
    corners = [(x, y), (x - dx - dy * 0.4, y - dy + dx * 0.4), (x - dx + dy * 0.4, y - dy - dx * 0.4)]
    head = " ".join(f"{cx:.1f},{cy:.1f}" for cx, cy in corners)
    # Drawn from the head, so that the dashes of arrows that share their last stretch coincide.
    line = curve([(x - dx / 2, y - dy / 2), *reversed(points[:-1])])
    # Promotions share their trunks, so a dot shows where each starts.
    start = f'<circle stroke="none" cx="{points[0][0]:g}" cy="{points[0][1]:g}" r="3.5"/>'
    solid, hollow = 'stroke="none"', f'class="hollow" fill="{style.PAPER}"'
    colour, dashes = style.ARROWS[kind].colour, style.ARROWS[kind].dashes
    look = f'stroke="{colour}" fill="{colour}"' + (f' stroke-dasharray="{dashes}"' if dashes else "")
    return (
        f'<g class="arrow {kind}" {look} stroke-width="1.3"{attributes}>'
        f'<path fill="none" d="{line}"/>{start if kind == "promotion" else ""}'
        f'<polygon {hollow if kind == "inner" else solid} points="{head}"/></g>'
    )


def note_lines(notes: Sequence[Note], x: float, top: float, spacing: float) -> str:
    lines = enumerate(notes, 1)
    return "".join(text(x, top + spacing * n, span(note.text, style.SMALL, note.ink)) for n, note in lines)


def swatch(key: Key) -> str:
    """The sample for an entry of the legend, within `SWATCH_WIDTH` by `SWATCH_HEIGHT`."""
    width, height = SWATCH_WIDTH, SWATCH_HEIGHT
    if key.kind == "inline":
        return inline_bar(width / 2, 0, height)
    if key.kind == "site":
        return caret(width / 2, 4)
    if key.kind == "warning":
        return text(width / 2, 12, span("t1", 12, "warning", True), anchor="middle")
    if key.kind == "fold":
        look = f'class="transform" fill="{style.PAPER}" stroke="{style.FAINT}"'
        return box(4.5, 6, width - 9, height - 7, 3, look) + box(1.5, 1, width - 3, height - 5, 3, look)
    line = [(4 + (width - 4) * n / 3, height / 2) for n in range(4)]
    if key.kind == "order":
        return order_path(line)
    if key.kind in style.ARROWS:
        return arrow(line, key.kind)
    paint = key.kind if key.kind in style.FILLS else "alone"
    svg = axis_box(1.5, 1.5, width - 3, height - 3, paint, key.kind == "reduction")
    svg += wedge(1.5, 1.5) if key.kind == "wedge" else ""
    return svg + (news_ring(2, 2, width - 4, height - 4) if key.kind == "news" else "")
