"""All that a picture says, as plain data. The SVG and the DOT are both written from it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from workbench.analysis.graphs import Mode
from workbench.analysis.promotion import Promotion, loop_promotion
from workbench.draw import captions
from workbench.draw.cells import Cell, Cells
from workbench.draw.colouring import colouring
from workbench.draw.diagrams import Diagram, Link, history_of, sets_of
from workbench.draw.grid import Grid, grid_of
from workbench.draw.look import Look, graph_title
from workbench.draw.style import shortened
from workbench.draw.walkthrough import Walk, target_text, walk
from workbench.ir.axes import AxisId, IterDomain, ParallelType
from workbench.ir.diagnostics import Error, plural
from workbench.ir.history import Node
from workbench.ir.ops import TensorId
from workbench.ir.state import State
from workbench.ir.tensors import Tensor

_WHOLE = Look()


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
    badge: str
    inline_position: int | None  # None where there is nothing to say
    grid: Grid
    cells: tuple[Cell, ...]
    loops: tuple[Loop, ...]
    notes: tuple[str, ...]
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

    @property
    def title(self) -> str:
        return graph_title(self.mode)


def scene_of(node: Node, mode: Mode, look: Look = _WHOLE) -> Scene:
    state, tensors = node.state, look.tensors(node.state)
    any_inlined = any(tensor.inline_position or tensor.compute_with_position for tensor in state)
    promotion, warnings = None, tuple[str, ...]()
    try:
        promotion = loop_promotion(state) if any_inlined else None
    except Error as error:  # the picture is most wanted when something is wrong
        warnings = (f"Promotions are not shown. {error}",)
    walked = walk(state, promotion, look.promotion_step) if look.promotion_step else None
    cells = Cells(state, colouring(node, mode), walked.marks if walked else {})
    if look.view == "sets":
        return Scene(mode, (), (), (), warnings, sets_of(tensors, cells), walked)
    shown = {tensor.id for tensor in tensors}
    # A walk marks the cells themselves, since its first steps promote axes that are not loops.
    maker = _CardMaker(cells, None if walked else promotion, any_inlined, shown, look.view == "history")
    promoted = walked.promotions if walked else _promoted_loops(tensors, promotion)
    arcs = [
        link for link in _promotion_links(state, promotion, promoted) if {link.source, link.target} <= shown
    ]
    return Scene(
        mode, tuple(map(maker.card, tensors)), _flows(state, shown), tuple(arcs), warnings, None, walked
    )


@dataclass(frozen=True, slots=True)
class _CardMaker:
    cells: Cells
    promotion: Promotion | None
    any_inlined: bool
    shown: set[TensorId]
    has_history: bool

    def card(self, tensor: Tensor) -> Card:
        state = self.cells.state
        grid, formula = grid_of(tensor), captions.formula(state, tensor)
        notes = (*self.cells.notes(tensor), *captions.notes(state, tensor), *self._unseen(tensor))
        # Position 0 is news only where others are inlined, and where this tensor could be.
        could_inline = (
            self.any_inlined and tensor.op and tensor.consumers and tensor.loop and not tensor.placement
        )
        positions = f"ca_pos {tensor.inline_position}, produce_pos {tensor.max_producer_position}"
        title = f"{tensor.name} = {formula}" if formula else tensor.name
        loops = tuple(self._loop(tensor, axis) for axis in tensor.domain(tensor.loop))
        return Card(
            tensor.id,
            shortened(tensor.name, 32),
            shortened(formula, 40),
            captions.badge(state, tensor),
            tensor.inline_position if tensor.inline_position or could_inline else None,
            grid,
            tuple(self.cells.of(tensor, tensor.axes[span.axis]) for span in grid.spans),
            loops,
            tuple(shortened(note, 80) for note in notes),
            "\n".join([title, f"{tensor.dtype}, {state.memory(tensor)} memory, {positions}", *notes]),
            history_of(tensor, self.cells, [loop.promotion for loop in loops]) if self.has_history else None,
        )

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


def _flows(state: State, shown: set[TensorId]) -> tuple[Link, ...]:
    """A path through tensors that are not shown is one elided arrow."""
    flows: list[Link] = []
    sources: dict[TensorId, dict[TensorId, None]] = {}  # of each hidden tensor
    for tensor in state.order:
        direct = [producer for producer in tensor.producers if producer in shown]
        indirect = {x: None for p in tensor.producers for x in sources.get(p, ()) if x not in direct}
        if tensor.id not in shown:
            sources[tensor.id] = indirect | dict.fromkeys(direct)
            continue
        flows += [
            Link(p, tensor.id, "computed" if captions.has_computed_load(tensor, p) else "flow")
            for p in direct
        ]
        flows += [Link(source, tensor.id, "elided") for source in indirect]
    return tuple(flows)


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
