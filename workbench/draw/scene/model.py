"""Everything that a picture says, as plain data. The SVG and the DOT are both written from it.

The parts are named tuples, because each card is hashed at every step to find out if it was drawn before.
"""

from __future__ import annotations

import textwrap
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple

from workbench.analysis.id_model.graphs import Mode
from workbench.draw.look import Detail
from workbench.draw.scene.grid import Grid
from workbench.draw.style import ARROWS, SMALL, text_width
from workbench.ids import AxisId, TensorId

_LONGEST_LINE, _MOST_LINES = 68, 4


class Note(NamedTuple):
    """A line of small print: at the foot of a card, on an arrow, or on a segment's frame."""

    text: str
    ink: str = "faint"  # a key of `INKS`

    @property
    def width(self) -> float:
        return text_width(self.text, SMALL)

    def wrapped(self) -> list[Note]:
        if len(self.text) <= _LONGEST_LINE:
            return [self]
        lines = textwrap.wrap(self.text, _LONGEST_LINE, max_lines=_MOST_LINES, placeholder=" …")
        return [Note(line, self.ink) for line in lines]


class Mark(NamedTuple):
    """The axis that a cell is promoted to, at one step of loop promotion."""

    text: str  # empty where only another step promotes the axis
    course: tuple[str, ...]  # its text at each of the steps
    is_news: bool

    @property
    def is_propagated(self) -> bool:
        """Whether one of the steps that work on all axes, and not on loops, has promoted it."""
        return any(self.course[step - 1] for step in (1, 2, 4))

    @property
    def width(self) -> float:
        """The widest at any step, so that the cards stand still from one to the next."""
        return max(text_width(text, SMALL, True) for text in self.course)


class Walk(NamedTuple):
    """One step of loop promotion: its title, what it found, and a mark for each promoted axis."""

    title: str
    sentence: str
    promotions: Mapping[AxisId, AxisId]
    marks: Mapping[AxisId, Mark]
    stages: Sequence[Mapping[AxisId, AxisId]] = ()  # the promotions of every step
    told: Sequence[AxisId] = ()  # the axes that the sentence counts


class Cell(NamedTuple):
    """One IterDomain. `group` is the number of its set in the ID graph, and `paint` is a key of `FILLS`."""

    axis: AxisId
    name: str
    extent: str
    group: int
    paint: str
    is_reduction: bool
    tooltip: str
    concretises: bool = False
    concretised_as: tuple[AxisId, ...] = ()
    mark: Mark | None = None
    suffix: str = ""  # such as `rf`
    label: str = ""  # a pasted text's own name for the loop
    shows_group: bool = True

    @property
    def around_extent(self) -> tuple[str, str]:
        """What is written before and after the extent, to spell `iS4{N}rf`. A set has no name."""
        return (f"{self.name}{{", f"}}{self.suffix}") if self.name or self.label else ("", self.suffix)

    @property
    def group_text(self) -> str:
        return f"#{self.group}" if self.shows_group else ""


class Link(NamedTuple):
    """An arrow between two cards, or between two vertices of a diagram."""

    source: int
    target: int
    kind: str  # a key of `ARROWS`; or empty for one that only another step of promotion draws
    label: tuple[Note, ...] = ()
    carries_order: bool = False

    @property
    def is_unbounded(self) -> bool:
        return any(note.ink == "warning" for note in self.label)


class Member(NamedTuple):
    """One of the IterDomains that are listed in the box of a set."""

    axis: AxisId
    tensor: TensorId
    label: str
    is_broadcast: bool
    mark: Mark | None = None


class Vertex(NamedTuple):
    """An axis or a set, with a caption under it; or, with no cell, a transform."""

    id: int
    cell: Cell | None
    caption: str
    members: tuple[Member, ...] = ()
    is_set: bool = False


class Diagram(NamedTuple):
    """A graph of axes and transforms: the history of one tensor, or the sets of an ID graph."""

    vertices: tuple[Vertex, ...]
    links: tuple[Link, ...]


class Site(NamedTuple):
    """An attach point: what is computed or stored inside the first `position` loops of a tensor."""

    position: int
    text: str


class Frame(NamedTuple):
    """The frame around the tensors of one segment."""

    number: int  # from 1, in running order
    title: str
    tensors: tuple[TensorId, ...]
    notes: tuple[Note, ...]


class Loop(NamedTuple):
    """What is written under a loop axis."""

    parallel: str
    promotion: str


class Entry(NamedTuple):
    """One op in the list on a folded card; or, with no tensor, a count of those that are left out."""

    tensor: TensorId | None
    name: str
    formula: str
    tooltip: str
    has_warning: bool


class Card(NamedTuple):
    """One tensor, or a fold of several. `cells` go with the grid's spans, and `loops` with its last row."""

    tensor: TensorId  # of a fold, the last
    name: str
    grid: Grid
    formula: str = ""
    equation: tuple[str, ...] = ()  # the lines of a formula with indices, in place of `formula`
    badge: str = ""
    inline_position: int | None = None  # None where there is nothing to say
    cells: tuple[Cell, ...] = ()
    loops: tuple[Loop, ...] = ()
    sites: tuple[Site, ...] = ()
    notes: tuple[Note, ...] = ()
    tooltip: str = ""
    history: Diagram | None = None  # drawn in place of the grid
    detail: Detail = Detail.FULL
    has_warning: bool = False  # among the notes that this detail leaves out
    members: tuple[TensorId, ...] = ()  # of a fold
    entries: tuple[Entry, ...] = ()  # of a run, they stand in place of the name and the formula
    kernel: int = 0  # its number, if the fold is a closed kernel
    is_list: bool = False  # the fold has a title and entries, but no axes
    is_unused: bool = False  # no output depends on it, so it is dimmed
    beside: Any = None  # a `Card` with the path to the allocation domain, where that has transforms

    @property
    def has_loop_row(self) -> bool:
        return any(loop.parallel or loop.promotion for loop in self.loops)

    @property
    def position_text(self) -> str:
        return "" if self.inline_position is None else f"inline at {self.inline_position}"


class Scene(NamedTuple):
    """A whole picture. It has either `cards` or `sets`."""

    mode: Mode
    warnings: tuple[str, ...]
    walk: Walk | None
    last_step: tuple[Note, ...]  # the step and its reason, if an autoscheduler took it
    sizes: str  # what each named factor stands for, and the sizes at which the figures hold
    detail: Detail
    sets: Diagram | None = None
    cards: tuple[Card, ...] = ()
    flows: tuple[Link, ...] = ()
    promotions: tuple[Link, ...] = ()
    frames: tuple[Frame, ...] = ()

    @property
    def title(self) -> str:
        return f"{'IEL' if self.mode is Mode.IEL else self.mode.replace('_', ' ').capitalize()} graph"

    @property
    def remarks(self) -> list[Note]:
        """The sentences under the legend."""
        found = [Note(warning, "promotion") for warning in self.warnings]
        found += [Note(f"{self.walk.title}. {self.walk.sentence}", "ink")] if self.walk else []
        return [*found, *self.last_step, *([Note(self.sizes)] if self.sizes else [])]


class Key(NamedTuple):
    """One entry of the legend."""

    kind: str  # a paint, a kind of link, "reduction", "inline", "wedge", "news", "site", "fold" and so on
    text: str


def legend_of(scene: Scene) -> list[Key]:
    """The legend, which explains only what this picture has in it."""
    cells = [cell for card in scene.cards for cell in card.cells]
    cells += [vertex.cell for vertex in scene.sets.vertices if vertex.cell] if scene.sets else []
    diagrams = [scene.sets, *(card.history for card in scene.cards)]
    links = {link.kind for link in chain(scene.flows, scene.promotions, *(d.links for d in diagrams if d))}
    paints = {cell.paint for cell in cells}
    tinted = [cell for cell in cells if cell.paint.startswith("tint")]
    links |= {"order" for flow in scene.flows if flow.carries_order}
    links |= {"promotion" for card in scene.cards for loop in card.loops if loop.promotion}
    grids = [card for card in scene.cards if not card.history]
    warned = [*(c.has_warning for c in scene.cards), *(x.has_warning for c in scene.cards for x in c.entries)]
    candidates = [
        *((Key(cell.paint, "a set"), True) for cell in tinted[:1]),
        (Key("alone", "a set of one"), "alone" in paints),
        (Key("broadcast", "broadcast"), "broadcast" in paints),
        (Key("wedge", "concretises a broadcast"), any(cell.concretises for cell in cells)),
        (Key("reduction", "reduction"), any(cell.is_reduction for cell in cells)),
        (Key("inline", "inline position"), any(card.inline_position for card in grids)),
        (Key("site", "a stage is placed here"), any(card.sites for card in grids)),
        (Key("news", "new at this step"), bool(scene.walk and scene.walk.marks)),
        (Key("fold", "folded"), any(card.members for card in scene.cards)),
        (Key("warning", "has a warning"), any(warned)),
        *((Key(kind, arrow.meaning), kind in links) for kind, arrow in ARROWS.items() if arrow.meaning),
    ]
    return [key for key, is_needed in candidates if is_needed]
