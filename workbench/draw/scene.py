"""All that a picture says, as plain data. The SVG and the DOT are both written from it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from workbench.analysis.graphs import Mode
from workbench.analysis.promotion import Promotion, loop_promotion
from workbench.draw import captions
from workbench.draw.colouring import Colouring, colouring
from workbench.draw.grid import Grid, grid_of
from workbench.draw.style import shortened
from workbench.ir.axes import AxisId, IterDomain, ParallelType, Resize
from workbench.ir.diagnostics import Error
from workbench.ir.history import Node
from workbench.ir.ops import TensorId
from workbench.ir.printing import format_extent
from workbench.ir.state import State
from workbench.ir.tensors import Tensor


@dataclass(frozen=True, slots=True)
class Cell:
    axis: AxisId
    name: str
    extent: str
    group: int
    paint: str
    is_reduction: bool
    tooltip: str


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

    @property
    def has_loop_row(self) -> bool:
        return any(loop.parallel or loop.promotion for loop in self.loops)

    @property
    def position_text(self) -> str:
        return "" if self.inline_position is None else f"inline at {self.inline_position}"


@dataclass(frozen=True, slots=True)
class Link:
    source: TensorId
    target: TensorId
    kind: str  # flow, computed (a flow through computed indices) or promotion


@dataclass(frozen=True, slots=True)
class Scene:
    mode: Mode
    cards: tuple[Card, ...]
    flows: tuple[Link, ...]
    promotions: tuple[Link, ...]
    warnings: tuple[str, ...]

    @property
    def title(self) -> str:
        return f"{'IEL' if self.mode == 'iel' else self.mode.replace('_', ' ').capitalize()} graph"


def scene_of(node: Node, mode: Mode) -> Scene:
    state, colours = node.state, colouring(node, mode)
    any_inlined = any(tensor.inline_position or tensor.compute_with_position for tensor in state)
    promotion, warnings = None, []
    try:
        promotion = loop_promotion(state) if any_inlined else None
    except Error as error:  # the picture is most wanted when something is wrong
        warnings.append(f"Promotions are not shown. {error}")
    cards = tuple(_card(state, tensor, colours, promotion, any_inlined) for tensor in state.order)
    flows = tuple(
        Link(producer, tensor.id, "computed" if captions.has_computed_load(tensor, producer) else "flow")
        for tensor in state.order
        for producer in tensor.producers
    )
    return Scene(mode, cards, flows, _promotion_links(state, promotion), tuple(warnings))


def _card(
    state: State, tensor: Tensor, colours: Colouring, promotion: Promotion | None, any_inlined: bool
) -> Card:
    grid, formula, notes = grid_of(tensor), captions.formula(state, tensor), captions.notes(state, tensor)
    # Position 0 is news only where others are inlined, and where this tensor could be.
    could_inline = (
        any_inlined and bool(tensor.op and tensor.consumers and tensor.loop) and not tensor.placement
    )
    positions = f"ca_pos {tensor.inline_position}, produce_pos {tensor.max_producer_position}"
    title = f"{tensor.name} = {formula}" if formula else tensor.name
    return Card(
        tensor.id,
        shortened(tensor.name, 32),
        shortened(formula, 40),
        captions.badge(state, tensor),
        tensor.inline_position if tensor.inline_position or could_inline else None,
        grid,
        tuple(_cell(tensor, tensor.axes[span.axis], colours) for span in grid.spans),
        tuple(_loop(state, tensor, axis, promotion) for axis in tensor.domain(tensor.loop)),
        tuple(shortened(note, 80) for note in notes),
        "\n".join([title, f"{tensor.dtype}, {state.memory(tensor)} memory, {positions}", *notes]),
    )


def _cell(tensor: Tensor, axis: IterDomain, colours: Colouring) -> Cell:
    name, extent, group = captions.axis_name(axis), captions.axis_extent(axis), colours.graph.group(axis.id)
    tooltip = f"{name}{{{extent}}}, in set #{group}\n{captions.axis_origin(tensor, axis)}"
    if isinstance(resize := tensor.definitions.get(axis.id), Resize):
        name += shortened(f" ({format_extent(resize.left)}, {format_extent(resize.right)})", 20)
    return Cell(axis.id, name, shortened(extent, 28), group, colours.paint(axis), axis.is_reduction, tooltip)


def _loop(state: State, tensor: Tensor, axis: IterDomain, promotion: Promotion | None) -> Loop:
    parallel = "" if axis.parallel is ParallelType.SERIAL else axis.parallel.value
    if promotion is None or tensor.is_input or not promotion.is_promoted(axis.id):
        return Loop(parallel, "")
    promoted = promotion.axes[promotion.promoted(axis.id)]
    # An axis that promotion had to make is on no card, so its name would lead nowhere.
    name = promoted.name if promoted.id in state.owners else "new"
    return Loop(parallel, f"→ {name} {shortened(format_extent(promoted.extent), 28)}")


def _promotion_links(state: State, promotion: Promotion | None) -> tuple[Link, ...]:
    """One arrow from a tensor to each tensor whose axes its loops run as."""
    if promotion is None:
        return ()
    pairs = (
        (tensor.id, owner)
        for tensor in state.order
        for axis in tensor.loop
        if not tensor.is_input and promotion.is_promoted(axis)
        for owner in _owners(state, promotion, promotion.promoted(axis))
    )
    return tuple(
        Link(source, target, "promotion") for source, target in dict.fromkeys(pairs) if source != target
    )


def _owners(state: State, promotion: Promotion, axis: AxisId) -> Iterator[TensorId]:
    """The tensor that has this axis; or, for one that promotion made, those whose axes it was made from."""
    pending = [axis]
    while pending:
        if (axis := pending.pop()) in state.owners:
            yield state.owners[axis]
        else:
            pending += promotion.definitions[axis].inputs
