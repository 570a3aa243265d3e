"""All that a picture says, as plain data. The SVG and the DOT are both written from it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from workbench.analysis.id_model.graphs import Mode
from workbench.analysis.promotion.loop_promotion import Promotion, loop_promotion
from workbench.diagnostics import Error, plural
from workbench.draw import captions
from workbench.draw.cells import Cell, Cells
from workbench.draw.colouring import colouring
from workbench.draw.diagrams import Diagram, Link, history_of, sets_of
from workbench.draw.factors import factor_sentences
from workbench.draw.figures import sizes_sentence
from workbench.draw.formulas import broken, equation
from workbench.draw.grid import Grid, grid_of
from workbench.draw.kernels import Frame, frames_of
from workbench.draw.look import Look, graph_title
from workbench.draw.notes import Note
from workbench.draw.orders import Orders
from workbench.draw.placements import Placements, Site, has_figures
from workbench.draw.reads import indexed_loads, is_indirect, label_of
from workbench.draw.style import shortened
from workbench.draw.walkthrough import Walk, target_text, walk
from workbench.ir.domain import AxisId, IterDomain, ParallelType
from workbench.ir.history import Node
from workbench.ir.op import TensorId
from workbench.ir.state import State
from workbench.ir.tensor import Tensor

_WHOLE = Look()
_LONGEST_LINE, _MOST_LINES, _LONGEST_TOOLTIP = 72, 4, 2000


@dataclass(frozen=True, slots=True)
class Loop:
    """What is written under a loop axis."""

    parallel: str
    promotion: str


@dataclass(frozen=True, slots=True)
class Card:
    """`cells` go with the grid's spans, and `loops` with its loop domain."""

    tensor: TensorId
    name: str
    formula: str
    equation: tuple[str, ...]  # the lines of a formula with indices, in place of `formula`
    badge: str
    inline_position: int | None  # None where there is nothing to say
    grid: Grid
    cells: tuple[Cell, ...]
    loops: tuple[Loop, ...]
    sites: tuple[Site, ...]
    notes: tuple[Note, ...]
    tooltip: str
    history: Diagram | None  # drawn in place of the grid

    @property
    def has_loop_row(self) -> bool:
        return any(loop.parallel or loop.promotion for loop in self.loops)

    @property
    def position_text(self) -> str:
        return "" if self.inline_position is None else f"inline at {self.inline_position}"


@dataclass(frozen=True, slots=True)
class Scene:
    """It has either cards or `sets`."""

    mode: Mode
    cards: tuple[Card, ...]
    flows: tuple[Link, ...]
    promotions: tuple[Link, ...]
    warnings: tuple[str, ...]
    sets: Diagram | None
    walk: Walk | None
    frames: tuple[Frame, ...] = ()
    sizes: str = ""  # what each named factor stands for, and the sizes at which the figures hold
    step: str = ""  # the last step, if it has a `reason`
    reason: str = ""

    @property
    def title(self) -> str:
        return graph_title(self.mode)

    @property
    def remarks(self) -> list[Note]:
        """The sentences under the legend."""
        found = [Note(warning, "promotion") for warning in self.warnings]
        found += [Note(f"{self.walk.title}. {self.walk.sentence}", "ink")] if self.walk else []
        found += [Note(f"Last step: {self.step}"), Note(self.reason, "ink")] if self.reason else []
        return [*found, Note(self.sizes)] if self.sizes else found


def scene_of(node: Node, mode: Mode, look: Look = _WHOLE) -> Scene:
    state, tensors = node.state, look.tensors(node.state)
    any_inlined = any(tensor.inline_position or tensor.compute_with_position for tensor in state)
    promotion, warnings = None, tuple[str, ...]()
    try:
        promotion = loop_promotion(state) if any_inlined else None
    except Error as error:  # the picture is most wanted when something is wrong
        warnings = (f"Promotions are not shown. {error}",)
    walked = walk(state, promotion, look.promotion_step) if look.promotion_step else None
    step, reason = (shortened(node.summary, 120), node.reason) if node.reason else ("", "")
    colours, marks = colouring(node, mode), walked.marks if walked else {}
    if look.view == "sets":
        sets = sets_of(tensors, Cells(state, colours, marks, {}))
        return Scene(mode, (), (), (), warnings, sets, walked, (), _sizes(state, False), step, reason)
    shown = {tensor.id for tensor in tensors}
    placements, orders, frames = Placements(state, shown), Orders(state), frames_of(state, shown)
    cells = Cells(state, colours, marks, placements.extents)
    # A walk marks the cells themselves, since its first steps promote axes that are not loops.
    loops = None if walked else promotion
    maker = _CardMaker(cells, placements, orders, loops, any_inlined, shown, look.view == "history")
    promoted = walked.promotions if walked else _promoted_loops(tensors, promotion)
    arcs = tuple(x for x in _promotion_links(state, promotion, promoted) if {x.source, x.target} <= shown)
    cards, flows = tuple(map(maker.card, tensors)), _flows(state, shown, orders)
    sizes = _sizes(state, bool(frames) or has_figures(state) or any(x.kind == "indirect" for x in flows))
    warnings += tuple(placements.warnings)
    return Scene(mode, cards, flows, arcs, warnings, None, walked, frames, sizes, step, reason)


def _sizes(state: State, has_numbers: bool) -> str:
    return " ".join([*factor_sentences(state), sizes_sentence(state) if has_numbers else ""]).strip()


@dataclass(frozen=True, slots=True)
class _CardMaker:
    cells: Cells
    placements: Placements
    orders: Orders
    promotion: Promotion | None
    any_inlined: bool
    shown: set[TensorId]
    has_history: bool

    def card(self, tensor: Tensor) -> Card:
        state = self.cells.state
        grid, notes = grid_of(tensor), self._notes(tensor)
        spelled = equation(state, tensor) if captions.is_spelled_out(state, tensor) else ""
        formula = "" if spelled else captions.formula(state, tensor)
        # Position 0 is news only where others are inlined, and where this tensor could be.
        is_apart = tensor.placement or tensor.ends_kernel
        could_inline = self.any_inlined and tensor.op and tensor.consumers and tensor.loop and not is_apart
        positions = f"ca_pos {tensor.inline_position}, produce_pos {tensor.max_producer_position}"
        title = f"{tensor.name} = {formula}" if formula else tensor.name + spelled
        facts = f"{tensor.dtype}, {state.memory(tensor)} memory, {positions}"
        loops = tuple(self._loop(tensor, axis) for axis in tensor.domain(tensor.loop))
        return Card(
            tensor.id,
            shortened(tensor.name, 32),
            shortened(formula, 40),
            tuple(broken(spelled, _LONGEST_LINE, _MOST_LINES)) if spelled else (),
            captions.badge(state, tensor),
            tensor.inline_position if tensor.inline_position or could_inline else None,
            grid,
            tuple(self.cells.of(tensor, tensor.axes[span.axis]) for span in grid.spans),
            loops,
            self.placements.sites(tensor),
            tuple(line for note in notes for line in note.wrapped()),
            "\n".join([shortened(title, _LONGEST_TOOLTIP), facts, *(note.text for note in notes)]),
            history_of(tensor, self.cells, [loop.promotion for loop in loops]) if self.has_history else None,
        )

    def _notes(self, tensor: Tensor) -> list[Note]:
        return [
            *map(Note, self.cells.notes(tensor)),
            *captions.notes(self.cells.state, tensor),
            *self.placements.notes(tensor),
            *self.orders.notes(tensor),
            *map(Note, self._unseen(tensor)),
        ]

    def _unseen(self, tensor: Tensor) -> list[str]:
        sides = {"producer": tensor.producers, "consumer": tensor.consumers}
        counts = [plural(n, side) for side, ids in sides.items() if (n := len(set(ids) - self.shown))]
        return [f"out of focus: {' and '.join(counts)}"] if counts else []

    def _loop(self, tensor: Tensor, axis: IterDomain) -> Loop:
        parallel, promotion = (
            "" if axis.parallel is ParallelType.SERIAL else axis.parallel.value,
            self.promotion,
        )
        if promotion is None or tensor.is_input or not promotion.is_promoted(axis.id):
            return Loop(parallel, "")
        return Loop(parallel, target_text(self.cells.state, promotion, promotion.promoted(axis.id)))


def _flows(state: State, shown: set[TensorId], orders: Orders) -> tuple[Link, ...]:
    """A path through tensors that are not shown is one elided arrow."""
    flows: list[Link] = []
    sources: dict[TensorId, dict[TensorId, None]] = {}  # of each hidden tensor
    for tensor in state.order:
        direct = [producer for producer in tensor.producers if producer in shown]
        indirect = {x: None for p in tensor.producers for x in sources.get(p, ()) if x not in direct}
        if tensor.id not in shown:
            sources[tensor.id] = indirect | dict.fromkeys(direct)
            continue
        flows += [_flow(state, p, tensor, (p, tensor.id) in orders.edges) for p in direct]
        flows += [Link(source, tensor.id, "elided") for source in indirect]
    return tuple(flows)


def _flow(state: State, producer: TensorId, reader: Tensor, carries_order: bool) -> Link:
    if not (loads := indexed_loads(state, reader, producer)):
        return Link(producer, reader.id, "flow", (), carries_order)
    kind = "indirect" if any(map(is_indirect, loads)) else "computed"
    return Link(producer, reader.id, kind, label_of(state, reader, loads), carries_order)


def _promoted_loops(tensors: Sequence[Tensor], promotion: Promotion | None) -> dict[AxisId, AxisId]:
    if promotion is None:
        return {}
    loops = (axis for tensor in tensors if not tensor.is_input for axis in tensor.loop)
    return {axis: promotion.promoted(axis) for axis in loops if promotion.is_promoted(axis)}


def _promotion_links(
    state: State, promotion: Promotion | None, promoted: Mapping[AxisId, AxisId]
) -> list[Link]:
    """One arrow from a tensor to each tensor whose axes its own run as."""
    if promotion is None:
        return []
    pairs = (
        (state.owners[axis], owner)
        for axis, target in promoted.items()
        for owner in _owners(state, promotion, target)
    )
    return [Link(source, target, "promotion") for source, target in dict.fromkeys(pairs) if source != target]


def _owners(state: State, promotion: Promotion, axis: AxisId) -> Iterator[TensorId]:
    """The tensor that has this axis; or, for one that promotion made, those whose axes it was made from."""
    pending = [axis]
    while pending:
        if (axis := pending.pop()) in state.owners:
            yield state.owners[axis]
        else:
            pending += promotion.definitions[axis].inputs
