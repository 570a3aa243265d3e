"""What a card says of a tensor, of a run of like tensors, or of a closed kernel, at each level of detail."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from workbench.analysis.collectives import example_collectives
from workbench.analysis.dataflow import readers
from workbench.analysis.inlining.best_effort_replay import max_producer_position
from workbench.analysis.promotion.loop_promotion import Promotion
from workbench.arith.dtypes import DType
from workbench.arith.expr import ZERO
from workbench.arith.printer import format_extent
from workbench.diagnostics import plural
from workbench.draw.look import Detail
from workbench.draw.scene.axes import Cells, history_of
from workbench.draw.scene.formulas import equation, formula, wrap_formula
from workbench.draw.scene.grid import allocation_grid, grid_of, row_of
from workbench.draw.scene.model import Card, Cell, Entry, Frame, Loop, Mark, Note
from workbench.draw.scene.notes import Orders, Placements
from workbench.draw.scene.promotion import target_text
from workbench.draw.scene.sizes import short_extent
from workbench.draw.scene.unused import unused
from workbench.draw.style import listed, shortened
from workbench.ids import AxisId, TensorId
from workbench.ir.domain import IterDomain, ParallelType
from workbench.ir.load_store import LoadStoreOpType
from workbench.ir.state import State
from workbench.ir.tensor import Memory, Tensor
from workbench.ir.transforms import Resize, Split, Tail

_LONGEST_LINE, _MOST_LINES, _LONGEST_TOOLTIP = 72, 4, 2000
_LONGEST_BRIEF, _LONGEST_BRIEF_EXTENT = 32, 18
_MOST_ENTRIES, _AT_EACH_END, _MOST_COUNTED = 9, 3, 4
_NOT_COMPUTED = "not computed"


@dataclass(frozen=True, slots=True)
class CardMaker:
    """`promoted` has each loop that runs as another axis. `shown` has the tensors in focus, or all."""

    cells: Cells
    placements: Placements
    orders: Orders
    promotion: Promotion | None
    promoted: Mapping[AxisId, AxisId]
    shown: Collection[TensorId]
    kernels: Mapping[TensorId, int]  # empty where there is only one
    culprits: Collection[int]  # tensors that a message names, perhaps with their axes
    any_inlined: bool
    has_history: bool
    is_folding: bool

    @property
    def state(self) -> State:
        return self.cells.state

    def row(self, tensor: Tensor) -> Sequence[AxisId]:
        """The axes of a card with less than full detail. Among many tensors, an input shows its shape."""
        return tensor.logical if tensor.is_input and self.is_folding else tensor.loop

    def look(self, tensor: Tensor, detail: Detail) -> Hashable:
        """A value that is equal for tensors whose cards would differ only in their names, ops and types."""
        state, place = self.state, tensor.placement
        positions = self._inline_position(tensor), tensor.compute_with_position
        role = _role(state, tensor), tensor.is_input and tensor.dtype, self.kernels.get(tensor.id)
        loops = tuple(self._axis_look(axis) for axis in tensor.domain(self.row(tensor)))
        around = state[place.consumer].loop[: place.position] if place else ()
        host = place and tuple(self._axis_look(state.axes[axis]) for axis in around)
        if detail is not Detail.FULL:
            return positions, role, loops, host, tuple(self._shifts(tensor))
        numbers = {axis: number for number, axis in enumerate(tensor.axes)}
        made = tuple((x.signature, *(numbers[axis] for axis in x.inputs)) for x in tensor.transforms)
        order = tuple(numbers[axis] for axis in (*tensor.root, *tensor.logical, *tensor.loop))
        axes = tuple(map(self._axis_look, tensor.axes.values()))
        return positions, role, host, made, order, axes, self.placements.sites(tensor), *self._notes(tensor)

    def _axis_look(self, axis: IterDomain) -> Hashable:
        target = self.promoted.get(axis.id)
        promoted = None if target is None or not self.promotion else self.promotion.exact_group(target)
        return axis.extent, axis.expanded, axis.kind, axis.parallel, promoted, self.cells.look(axis.id)

    def card(self, tensors: Sequence[Tensor], detail: Detail) -> Card:
        """A run shows the axes of its last tensor."""
        tensor, is_run = tensors[-1], len(tensors) > 1
        card = self._full(tensor) if detail is Detail.FULL else self._brief(tensor, is_run)
        if is_run:
            badge = card.badge if len({x.dtype for x in tensors}) == 1 else _role(self.state, tensor)
            whose = Note(f"{len(tensors)} tensors scheduled alike; these are the axes of {card.name}")
            card = card._replace(
                formula="",
                equation=(),
                badge=badge,
                notes=(*_wrapped(self._notes(tensor)), whose) if detail is Detail.FULL else card.notes,
                tooltip=f"{len(tensors)} tensors that are scheduled alike",
                members=tuple(x.id for x in tensors),
                entries=self._entries(tensors, detail),
            )
        if place := detail is not Detail.FULL and tensor.placement:
            hosts = [self.state[x.placement.consumer].name for x in tensors if x.placement]
            where = f"at {place.position} in {listed(list(dict.fromkeys(hosts)))}"
            card = card._replace(badge=" · ".join(filter(None, [card.badge, where])))
        if detail is Detail.NAMES:
            card = card._replace(name=listed([x.name for x in tensors]), formula="", entries=(), notes=())
        return card._replace(detail=detail)

    def kernel_card(self, frame: Frame, detail: Detail) -> Card:
        """A closed kernel lists its ops, and has no axes."""
        tensors = [self.state[id_] for id_ in frame.tensors]
        is_listed = detail is not Detail.NAMES
        return Card(
            tensors[-1].id,
            frame.title,
            row_of(()),
            badge=plural(len(tensors), "tensor"),
            notes=frame.notes if is_listed else (),
            tooltip="\n".join([frame.title, *(note.text for note in frame.notes)]),
            detail=detail,
            members=frame.tensors,
            entries=self._entries(tensors, detail) if is_listed else (),
            kernel=frame.number,
            is_list=True,
        )

    def bypassed_card(self, tensors: Sequence[Tensor], detail: Detail) -> Card:
        """It lists only the names of its tensors."""
        entries = () if detail is Detail.NAMES else self._entries(tensors, detail)
        return Card(
            tensors[-1].id,
            f"{len(tensors)} bypassed",
            row_of(()),
            badge=_NOT_COMPUTED,
            tooltip="The schedule computes the outputs without these tensors.",
            detail=detail,
            members=tuple(tensor.id for tensor in tensors),
            entries=tuple(entry._replace(formula="") if entry.name else entry for entry in entries),
            is_list=True,
            is_unused=True,
        )

    def _full(self, tensor: Tensor) -> Card:
        state, grid, indexed = self.state, grid_of(tensor), equation(self.state, tensor)
        loops = tuple(
            Loop("" if axis.parallel is ParallelType.SERIAL else axis.parallel, self._runs_as(axis.id))
            for axis in tensor.domain(tensor.loop)
        )
        runs_as = [loop.promotion for loop in loops]
        return self._head(tensor)._replace(
            grid=grid,
            formula="" if indexed else shortened(formula(state, tensor), 40),
            equation=tuple(wrap_formula(indexed, _LONGEST_LINE, _MOST_LINES)) if indexed else (),
            cells=tuple(self.cells.of(tensor, tensor.axes[span.axis]) for span in grid.spans),
            loops=loops,
            sites=self.placements.sites(tensor),
            notes=_wrapped(self._all_notes(tensor)),
            history=history_of(tensor, self.cells, runs_as) if self.has_history else None,
            beside=self._allocation(tensor) if tensor.domains.is_allocation_transformed else None,
        )

    def _allocation(self, tensor: Tensor) -> Card:
        grid = allocation_grid(tensor)
        cells = tuple(self.cells.of(tensor, tensor.axes[span.axis]) for span in grid.spans)
        return Card(tensor.id, "", grid, cells=cells, loops=(Loop("", ""),) * len(grid.loop))

    def _brief(self, tensor: Tensor, is_run: bool) -> Card:
        return self._head(tensor)._replace(
            formula=self._formula(tensor, _LONGEST_BRIEF),
            cells=tuple(self._brief_cell(tensor, axis, is_run) for axis in tensor.domain(self.row(tensor))),
            loops=(Loop("", ""),) * len(self.row(tensor)),
            notes=_wrapped(self._shifts(tensor)),
            has_warning=self._has_warning(tensor),
        )

    def _head(self, tensor: Tensor) -> Card:
        dtype = "" if tensor.dtype is DType.FLOAT32 else tensor.dtype.value
        return Card(
            tensor.id,
            shortened(tensor.name, 32),
            row_of(self.row(tensor)),
            badge=" · ".join(filter(None, [dtype, _role(self.state, tensor)])),
            inline_position=self._inline_position(tensor),
            tooltip=self._tooltip(tensor),
            is_unused=tensor.id in unused(self.state),
        )

    def _brief_cell(self, tensor: Tensor, axis: IterDomain, is_run: bool) -> Cell:
        """A long name gives way to the parallel type, and so does one that is not the whole run's."""
        cell = self.cells.of(tensor, axis)
        has_long_name = axis.parallel.is_launch or axis.parallel.is_device
        if is_run or (has_long_name and tensor.id not in self.culprits):
            name = "" if axis.parallel is ParallelType.SERIAL else axis.parallel.value
            cell = cell._replace(name=name, suffix="")
        if self.promotion and axis.id in self.promoted and not cell.mark:
            extent = short_extent(self.state, self.promotion.axes[self.promoted[axis.id]].extent)
            text = f"→ {shortened(extent, _LONGEST_BRIEF_EXTENT)}"
            tooltip = f"{cell.tooltip}\npromoted {self._runs_as(axis.id)}"
            cell = cell._replace(mark=Mark(text, (text,), False), tooltip=tooltip)
        return cell._replace(extent=shortened(cell.extent, _LONGEST_BRIEF_EXTENT), shows_group=False)

    def _entries(self, tensors: Sequence[Tensor], detail: Detail) -> tuple[Entry, ...]:
        """The ops of a fold. Those in the middle of a long one are only counted."""

        def entry(tensor: Tensor) -> Entry:
            text = self._formula(tensor, 40 if detail is Detail.FULL else _LONGEST_BRIEF)
            name, tooltip = shortened(tensor.name, 32), self._tooltip(tensor)
            return Entry(tensor.id, name, text and f"= {text}", tooltip, self._has_warning(tensor))

        if len(tensors) <= _MOST_ENTRIES:
            return tuple(map(entry, tensors))
        first, middle, last = tensors[:_AT_EACH_END], tensors[_AT_EACH_END:-1], tensors[-1]
        ops = Counter(tensor.op.name if tensor.op else "input" for tensor in middle).most_common()
        counts = [f"{count} {name}" for name, count in ops[:_MOST_COUNTED]] + ["…"] * (
            len(ops) > _MOST_COUNTED
        )
        tooltip = shortened(", ".join(tensor.name for tensor in middle), _LONGEST_TOOLTIP)
        text, has_warning = f"{len(middle)} more: {', '.join(counts)}", any(map(self._has_warning, middle))
        return *map(entry, first), Entry(None, "", text, tooltip, has_warning), entry(last)

    def _formula(self, tensor: Tensor, longest: int) -> str:
        """With its indices if there is room, and otherwise just the op and what it reads."""
        indexed = equation(self.state, tensor).partition("= ")[2]
        return indexed if 0 < len(indexed) <= longest else shortened(formula(self.state, tensor), longest)

    def _inline_position(self, tensor: Tensor) -> int | None:
        """Position 0 is news only where others are inlined, and where this tensor could be."""
        is_apart = tensor.placement or tensor.ends_kernel
        could_inline = self.any_inlined and tensor.op and tensor.loop and not is_apart
        is_news = tensor.inline_position or (could_inline and readers(self.state, tensor))
        return tensor.inline_position if is_news else None

    def _runs_as(self, axis: AxisId) -> str:
        """A walk through promotion marks the cells themselves, as its first steps promote more than loops."""
        if not self.promotion or axis not in self.promoted or axis in self.cells.marks:
            return ""
        return target_text(self.state, self.promotion, self.promoted[axis])

    def _tooltip(self, tensor: Tensor) -> str:
        state, indexed = self.state, equation(self.state, tensor)
        title = tensor.name + (indexed or (f" = {formula(state, tensor)}" if tensor.op else ""))
        loops = f"[{', '.join(axis.spelled() for axis in tensor.domain(tensor.loop))}]"
        positions = f"ca_pos {tensor.inline_position}, produce_pos {max_producer_position(state, tensor)}"
        facts = f"{tensor.dtype}, {state.memory(tensor)} memory, {positions}"
        if tensor.id in unused(state):
            facts = f"{tensor.dtype}, {_NOT_COMPUTED} because no output depends on it"
        lines = [title, loops, facts, *(note.text for note in self._all_notes(tensor))]
        return "\n".join(shortened(line, _LONGEST_TOOLTIP) for line in lines)

    def _has_warning(self, tensor: Tensor) -> bool:
        return any(note.ink == "warning" for note in self._notes(tensor))

    def _all_notes(self, tensor: Tensor) -> Iterator[Note]:
        yield from map(Note, self.cells.notes(tensor))
        yield from self._notes(tensor)

    def _notes(self, tensor: Tensor) -> Iterator[Note]:
        """Those that set a tensor apart from a run."""
        yield from self._shifts(tensor)
        yield from _tensor_notes(self.state, tensor)
        yield from self.placements.notes(tensor)
        yield from self.orders.notes(tensor)
        yield from map(Note, self.cells.by_hand(tensor))
        for side, ids in {"producer": tensor.producers, "consumer": tensor.consumers}.items():
            if count := sum(id_ not in self.shown for id_ in ids):
                yield Note(f"out of focus: {plural(count, side)}")

    def _shifts(self, tensor: Tensor) -> Iterator[Note]:
        for axis in tensor.root:
            if (given := self.cells.loop_names.get(axis)) and given.start:
                there = f"{given.name or 'the index'} is {shortened(given.start, 40)}"
                yield Note(f"shifted: {tensor.axes[axis].name} is 0 where {there}", "ink")


def _wrapped(notes: Iterator[Note]) -> tuple[Note, ...]:
    return tuple(line for note in notes for line in note.wrapped())


def _role(state: State, tensor: Tensor) -> str:
    """The tensor's memory and its part in the kernel, where they are not the usual ones."""
    is_output, memory, buffer = tensor.id in state.output_ids, state.memory(tensor), tensor.circular_buffer
    words = {
        memory.value: memory is not Memory.LOCAL and not (tensor.is_input or is_output),
        "TMA": tensor.op_type.is_tma,
        "cp.async": tensor.op_type is LoadStoreOpType.CP_ASYNC,
        f"{buffer and buffer.stages} slots": buffer is not None,
        "grouped": bool(state.reduction_group(tensor.id)),
        plural(len(tensor.mesh.devices) if tensor.mesh else 0, "device"): tensor.mesh is not None,
        **{each.type.value: True for each in example_collectives(state).get(tensor.id, ())},
        "cut": tensor.ends_kernel and tensor.is_cut,
        "at root": tensor.ends_kernel and not (tensor.is_cut or is_output),
        "input": tensor.is_input,
        "output": is_output,
        _NOT_COMPUTED: tensor.id in unused(state),
    }
    return " · ".join(word for word, applies in words.items() if applies)


def _tensor_notes(state: State, tensor: Tensor) -> Iterator[Note]:
    """What the rows of axes cannot show."""
    if alias := state.alias_of(tensor.id):
        other = state[alias.output if tensor.is_input else alias.input].name
        yield Note(
            f"overwritten in place by {other}" if tensor.is_input else f"overwrites {other} in place", "ink"
        )
    if tensor.siblings:
        yield Note(f"sibling of {', '.join(state[sibling].name for sibling in tensor.siblings)}")
    if others := [state[id_].name for id_ in state.reduction_group(tensor.id) if id_ != tensor.id]:
        yield Note(f"grouped with {listed(others)}", "ink")
    if tensor.mesh:
        yield Note(shortened(str(tensor.mesh), 48), "ink")
    for needed in example_collectives(state).get(tensor.id, ()):
        source = "" if needed.producer == tensor.id else f" of {shortened(state[needed.producer].name, 20)}"
        yield Note(f"needs {needed.type}{source} along {needed.along}", "ink")
    if tensor.op_type is not LoadStoreOpType.SET:
        yield Note(f"copied with {tensor.op_type}", "ink")
    if tensor.circular_buffer:
        yield Note(f"circular buffer: {tensor.circular_buffer}", "ink")
    if tensor.compute_with_position > tensor.inline_position:
        yield Note(f"shares {plural(tensor.compute_with_position, 'loop')} with its first consumer")
    if fused := state.fused.get(tensor.id):
        yield Note(f"shares {plural(fused.position, 'loop')} with {state[fused.consumer].name}")
    if condition := tensor.provenance.specialized_for:
        yield Note(f"specialized for {format_extent(condition)}")
    splits = [split for split in tensor.transforms if isinstance(split, Split)]
    for tail in (tail for tail in Tail if tail is not Tail.GUARD):
        if names := [tensor.axes[split.source].name for split in splits if split.tail is tail]:
            yield Note(f"tail of {', '.join(names)}: {tail.replace('_', ' ')}")
    resizes = [x for x in tensor.transforms if isinstance(x, Resize) and x.left != ZERO]
    for resize in resizes if resizes and equation(state, tensor) else ():  # whose indices are the root's
        [old], [new] = tensor.domain(resize.inputs), tensor.domain(resize.outputs)
        yield Note(f"shifted: {old.name} is 0 where {new.name} is {format_extent(resize.left)}", "ink")
    is_moved = tensor.ends_kernel and tensor.is_memory_chosen and tensor.memory is not Memory.GLOBAL
    if is_moved and tensor.id not in state.output_ids:
        yield Note(f"in global memory, not {tensor.memory}: it ends a kernel", "warning")
