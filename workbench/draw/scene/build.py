"""From a state to its scene: a card for each tensor, an arrow for each read, and a frame for each segment."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from workbench.analysis.id_model.graphs import Mode
from workbench.analysis.inlining.best_effort_replay import max_producer_position
from workbench.analysis.promotion.loop_promotion import loop_promotion
from workbench.analysis.segments import segments
from workbench.analysis.sizes import example_sizes
from workbench.arith.dtypes import DType
from workbench.diagnostics import Error, Kind, one_of, plural, refusal, shown
from workbench.draw.scene.axes import Cells, history_of, sets_of
from workbench.draw.scene.formulas import equation, flow, formula, wrap_formula
from workbench.draw.scene.grid import grid_of
from workbench.draw.scene.model import Card, Frame, Link, Loop, Note, Scene
from workbench.draw.scene.notes import Orders, Placements
from workbench.draw.scene.promotion import RESULT, promotion_links, target_text, walk
from workbench.draw.scene.sizes import example_binding, factor_sentences, in_bytes, sizes_sentence
from workbench.draw.style import shortened
from workbench.ids import AxisId, TensorId
from workbench.ir.domain import ParallelType
from workbench.ir.history import Node
from workbench.ir.state import State
from workbench.ir.tensor import Memory, Tensor
from workbench.ir.transforms import Split, Tail

VIEWS = ("tensors", "history", "sets")
_LONGEST_LINE, _MOST_LINES, _LONGEST_TOOLTIP = 72, 4, 2000


def scene_of(
    node: Node, mode: Mode, view: str, focus: Collection[TensorId], step: int | None, warnings: Sequence[str]
) -> Scene:
    """The scene of the state at `node`. The arguments are those of `Fusion.svg`, `step` being promotion's.

    >>> f = wb.Fusion()
    >>> y = f.output(wb.exp(f.input("x", (64,)), name="y")).split(0, 8)
    >>> x_card, y_card = scene_of(f._history.current, Mode.EXACT, "tensors", (), None, ()).cards
    >>> y_card.formula, y_card.badge, [cell.extent for cell in y_card.cells]
    ('exp(x)', 'output', ['64', '8', '8'])
    """
    one_of(view, VIEWS, "view", Kind.BAD_ARGUMENT)
    if step is not None and (type(step) is not int or not 1 <= step <= RESULT):
        message = f"Promotion has no step {shown(step)}. Use 1 to 5, or {RESULT} for the result."
        raise refusal(Kind.BAD_ARGUMENT, message)
    state, promotion = node.state, None
    near = {x for t in state.order if t.id in focus for x in (t.id, *t.producers, *t.consumers, *t.siblings)}
    tensors = {tensor.id: tensor for tensor in state.order if not near or tensor.id in near}
    any_inlined = any(tensor.inline_position or tensor.compute_with_position for tensor in state)
    try:
        promotion = loop_promotion(state) if any_inlined else None
    except Error as error:  # the picture is most wanted when something is wrong
        warnings = [*warnings, f"Promotions are not shown. {error}"]
    walked = walk(state, promotion, step) if step else None
    marks, sizes = walked.marks if walked else {}, factor_sentences(state)
    scene = Scene(mode, tuple(warnings), walked, _last_step(node), " ".join(sizes))
    if view == "sets":
        return scene._replace(sets=sets_of(list(tensors.values()), Cells(node, mode, marks, {})))
    runs_as: dict[AxisId, str] = {}
    if promotion:
        loops = (axis for tensor in tensors.values() if not tensor.is_input for axis in tensor.loop)
        promoted = {axis: promotion.promoted(axis) for axis in loops if promotion.is_promoted(axis)}
        links = promotion_links(state, promotion, walked.promotions if walked else promoted)
        scene = scene._replace(promotions=tuple(x for x in links if {x.source, x.target} <= tensors.keys()))
        if not walked:  # which marks the cells themselves, since its first steps promote more than loops
            runs_as = {axis: target_text(state, promotion, target) for axis, target in promoted.items()}
    placements, orders = Placements(state, set(tensors)), Orders(state)
    cells = Cells(node, mode, marks, placements.extents)
    maker = _CardMaker(cells, placements, orders, runs_as, any_inlined, set(tensors), view == "history")
    flows, frames = _flows(state, tensors, orders), _frames(state, tensors)
    if frames or placements.has_figures or any(link.kind == "indirect" for link in flows):
        scene = scene._replace(sizes=" ".join([*sizes, sizes_sentence(state)]).strip())
    cards = tuple(map(maker.card, tensors.values()))
    return scene._replace(cards=cards, flows=flows, frames=frames, warnings=(*warnings, *placements.warnings))


def _last_step(node: Node) -> tuple[Note, ...]:
    return (
        (Note(f"Last step: {shortened(node.summary, 120)}"), Note(node.reason, "ink")) if node.reason else ()
    )


@dataclass(frozen=True, slots=True)
class _CardMaker:
    cells: Cells
    placements: Placements
    orders: Orders
    runs_as: dict[AxisId, str]  # what each promoted loop is promoted to
    any_inlined: bool
    shown: set[TensorId]
    has_history: bool

    def card(self, tensor: Tensor) -> Card:
        state = self.cells.state
        grid, notes, indexed = grid_of(tensor), list(self._notes(tensor)), equation(state, tensor)
        short = "" if indexed else formula(state, tensor)
        # Position 0 is news only where others are inlined, and where this tensor could be.
        is_apart = tensor.placement or tensor.ends_kernel
        could_inline = self.any_inlined and tensor.op and tensor.consumers and tensor.loop and not is_apart
        positions = f"ca_pos {tensor.inline_position}, produce_pos {max_producer_position(state, tensor)}"
        title = f"{tensor.name} = {short}" if short else tensor.name + indexed
        facts = f"{tensor.dtype}, {state.memory(tensor)} memory, {positions}"
        loops = tuple(
            Loop("" if axis.parallel is ParallelType.SERIAL else axis.parallel, self.runs_as.get(axis.id, ""))
            for axis in tensor.domain(tensor.loop)
        )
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

    def _notes(self, tensor: Tensor) -> Iterator[Note]:
        yield from map(Note, self.cells.notes(tensor))
        yield from _tensor_notes(self.cells.state, tensor)
        yield from self.placements.notes(tensor)
        yield from self.orders.notes(tensor)
        sides = {"producer": tensor.producers, "consumer": tensor.consumers}
        if counts := [plural(n, side) for side, ids in sides.items() if (n := len(set(ids) - self.shown))]:
            yield Note(f"out of focus: {' and '.join(counts)}")


def _flows(state: State, shown: Collection[TensorId], orders: Orders) -> tuple[Link, ...]:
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
            flow(state, p, tensor)._replace(carries_order=(p, tensor.id) in orders.edges) for p in direct
        ]
        flows += [Link(source, tensor.id, "elided") for source in indirect]
    return tuple(flows)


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
            yield Note(f"tail of {', '.join(names)}: {tail.replace('_', ' ')}")
    is_moved = tensor.ends_kernel and tensor.is_memory_chosen and tensor.memory is not Memory.GLOBAL
    if is_moved and tensor.id not in state.output_ids:
        yield Note(f"in global memory, not {tensor.memory}: it ends a kernel", "warning")


def _frames(state: State, shown: Collection[TensorId]) -> tuple[Frame, ...]:
    """A frame for each segment, if the fusion has several."""
    if not any(tensor.ends_kernel for tensor in state) or len(parts := segments(state)) < 2:
        return ()
    frames = []
    for number, part in enumerate(parts, 1):
        notes = []
        if example_binding(state):
            moved = part.traffic(state, example_sizes(state))
            notes.append(Note(f"reads {in_bytes(moved.bytes_read)}, writes {in_bytes(moved.bytes_written)}"))
            notes += [Note(f"cuts add {in_bytes(moved.added)}", "warning")] if moved.added else []
        if tensors := tuple(id_ for id_ in part.tensors if id_ in shown):
            frames.append(Frame(number, f"Kernel {number} of {len(parts)}", tensors, tuple(notes)))
    return tuple(frames)
