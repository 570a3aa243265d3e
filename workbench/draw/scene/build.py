"""From a state to its scene: a card for each tensor, an arrow for each read, and a frame for each segment."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass

from workbench.analysis.id_model.graphs import Mode
from workbench.analysis.inlining.best_effort_replay import max_producer_position
from workbench.analysis.promotion.loop_promotion import Promotion, loop_promotion
from workbench.analysis.segments import Traffic, segments
from workbench.analysis.sizes import example_sizes
from workbench.arith.dtypes import DType
from workbench.diagnostics import Error, Kind, one_of, plural, refusal, shown
from workbench.draw.scene.allocation_order import Orders
from workbench.draw.scene.axes import Cells, colouring
from workbench.draw.scene.diagrams import history_of, sets_of, tail_text
from workbench.draw.scene.formulas import (
    equation,
    formula,
    indexed_loads,
    is_indirect,
    label_of,
    needs_indices,
    wrap_formula,
)
from workbench.draw.scene.grid import grid_of
from workbench.draw.scene.model import Card, Frame, Link, Loop, Note, Scene
from workbench.draw.scene.placements import Placements, has_figures
from workbench.draw.scene.promotion import RESULT, promoted_loops, promotion_links, target_text, walk
from workbench.draw.scene.sizes import example_binding, factor_sentences, in_bytes, sizes_sentence
from workbench.draw.style import shortened
from workbench.ir.domain import IterDomain, ParallelType
from workbench.ir.history import Node
from workbench.ir.op import TensorId
from workbench.ir.state import State
from workbench.ir.tensor import Memory, Tensor
from workbench.ir.transforms import Split, Tail

VIEWS = ("tensors", "history", "sets")
_LONGEST_LINE, _MOST_LINES, _LONGEST_TOOLTIP = 72, 4, 2000


@dataclass(frozen=True, slots=True)
class Look:
    """Which view of a state to draw, and which part of it."""

    view: str = "tensors"
    focus: tuple[TensorId, ...] = ()  # none means all
    promotion_step: int | None = None

    def __post_init__(self) -> None:
        one_of(self.view, VIEWS, "view", Kind.BAD_ARGUMENT)
        step = self.promotion_step
        if step is not None and (type(step) is not int or not 1 <= step <= RESULT):
            message = f"Promotion has no step {shown(step)}. Use 1 to 5, or {RESULT} for the result."
            raise refusal(Kind.BAD_ARGUMENT, message)

    def tensors(self, state: State) -> list[Tensor]:
        """Those in focus, with their producers, consumers and siblings."""
        chosen = [tensor for tensor in state.order if tensor.id in self.focus]
        near = {id_ for t in chosen for id_ in (t.id, *t.producers, *t.consumers, *t.siblings)}
        return [tensor for tensor in state.order if not near or tensor.id in near]


def scene_of(node: Node, mode: Mode, look: Look) -> Scene:
    """The scene of the state at `node`, with its axes coloured by their sets in the ID graph `mode`.

    >>> f = wb.Fusion()
    >>> y = f.output(wb.exp(f.input("x", (64,)), name="y")).split(0, 8)
    >>> x_card, y_card = scene_of(f._history.current, Mode.EXACT, Look()).cards
    >>> y_card.formula, y_card.badge, [cell.extent for cell in y_card.cells]
    ('exp(x)', 'output', ['64', '8', '8'])
    """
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
    placements, orders, frames = Placements(state, shown), Orders(state), _frames(state, shown)
    cells = Cells(state, colours, marks, placements.extents)
    # A walk marks the cells themselves, since its first steps promote axes that are not loops.
    loops = None if walked else promotion
    maker = _CardMaker(cells, placements, orders, loops, any_inlined, shown, look.view == "history")
    promoted = walked.promotions if walked else promoted_loops(tensors, promotion)
    arcs = tuple(x for x in promotion_links(state, promotion, promoted) if {x.source, x.target} <= shown)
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
        indexed = equation(state, tensor) if needs_indices(state, tensor) else ""
        short = "" if indexed else formula(state, tensor)
        # Position 0 is news only where others are inlined, and where this tensor could be.
        is_apart = tensor.placement or tensor.ends_kernel
        could_inline = self.any_inlined and tensor.op and tensor.consumers and tensor.loop and not is_apart
        positions = f"ca_pos {tensor.inline_position}, produce_pos {max_producer_position(state, tensor)}"
        title = f"{tensor.name} = {short}" if short else tensor.name + indexed
        facts = f"{tensor.dtype}, {state.memory(tensor)} memory, {positions}"
        loops = tuple(self._loop(tensor, axis) for axis in tensor.domain(tensor.loop))
        return Card(
            tensor.id,
            shortened(tensor.name, 32),
            shortened(short, 40),
            tuple(wrap_formula(indexed, _LONGEST_LINE, _MOST_LINES)) if indexed else (),
            _badge(state, tensor),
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
            *_tensor_notes(self.cells.state, tensor),
            *self.placements.notes(tensor),
            *self.orders.notes(tensor),
            *map(Note, self._unseen(tensor)),
        ]

    def _unseen(self, tensor: Tensor) -> list[str]:
        sides = {"producer": tensor.producers, "consumer": tensor.consumers}
        counts = [plural(n, side) for side, ids in sides.items() if (n := len(set(ids) - self.shown))]
        return [f"out of focus: {' and '.join(counts)}"] if counts else []

    def _loop(self, tensor: Tensor, axis: IterDomain) -> Loop:
        parallel = "" if axis.parallel is ParallelType.SERIAL else axis.parallel.value
        promotion = self.promotion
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


def _badge(state: State, tensor: Tensor) -> str:
    """The tensor's role, type and memory, where they are not the usual ones."""
    is_output, memory = tensor.id in state.output_ids, state.memory(tensor)
    words = {
        tensor.dtype.value: tensor.dtype is not DType.FLOAT32,
        memory.value: memory is not Memory.LOCAL and not (tensor.is_input or is_output),
        "cut": tensor.ends_kernel and tensor.is_cut,
        "at root": tensor.ends_kernel and not (tensor.is_cut or is_output),
        "input": tensor.is_input,
        "output": is_output,
    }
    return " · ".join(word for word, applies in words.items() if applies)


def _tensor_notes(state: State, tensor: Tensor) -> Iterator[Note]:
    """What the rows of axes cannot show."""
    if tensor.siblings:
        yield Note(f"sibling of {', '.join(state[sibling].name for sibling in tensor.siblings)}")
    if tensor.compute_with_position > tensor.inline_position:
        yield Note(f"shares {plural(tensor.compute_with_position, 'loop')} with its first consumer")
    splits = [split for split in tensor.transforms if isinstance(split, Split)]
    for tail in (Tail.SHIFT_INWARDS, Tail.ROUND_UP):
        if names := [tensor.axes[split.source].name for split in splits if split.tail is tail]:
            yield Note(f"tail of {', '.join(names)}: {tail_text(tail)}")
    is_moved = tensor.ends_kernel and tensor.is_memory_chosen and tensor.memory is not Memory.GLOBAL
    if is_moved and tensor.id not in state.output_ids:
        yield Note(f"in global memory, not {tensor.memory}: it ends a kernel", "warning")


def _frames(state: State, shown: Collection[TensorId]) -> tuple[Frame, ...]:
    """A frame for each segment, if the fusion has several."""
    if not any(tensor.ends_kernel for tensor in state) or len(parts := segments(state)) < 2:
        return ()
    binding = example_binding(state)
    notes = [_traffic_notes(part.traffic(state, example_sizes(state))) if binding else () for part in parts]
    return tuple(
        Frame(number, f"Kernel {number} of {len(parts)}", tensors, figures)
        for number, (part, figures) in enumerate(zip(parts, notes, strict=True), 1)
        if (tensors := tuple(id_ for id_ in part.tensors if id_ in shown))
    )


def _traffic_notes(moved: Traffic) -> tuple[Note, ...]:
    whole = Note(f"reads {in_bytes(moved.bytes_read)}, writes {in_bytes(moved.bytes_written)}")
    return (whole, Note(f"cuts add {in_bytes(moved.added)}", "warning")) if moved.added else (whole,)
