"""What a picture says of each IterDomain, and the graphs that are made of them.

`Cells` makes the cell of an axis, coloured by its set. `history_of` and `sets_of` join cells by transforms.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import assert_never

from workbench.analysis.id_model.explain import axis_label
from workbench.analysis.id_model.graphs import Mode, id_graph
from workbench.analysis.id_model.mapping_rules import axis_pairs
from workbench.arith.printer import format_extent
from workbench.draw.look import Detail
from workbench.draw.scene.model import Cell, Diagram, Link, Mark, Member, Vertex, Walk
from workbench.draw.scene.sizes import short_extent
from workbench.draw.scene.tints import tints_of
from workbench.draw.style import shortened
from workbench.ids import AxisId
from workbench.ir.domain import IterDomain, ParallelType
from workbench.ir.history import Node
from workbench.ir.loop_names import LoopName
from workbench.ir.state import State
from workbench.ir.tensor import Tensor
from workbench.ir.transforms import Additional, Merge, Resize, Split, Swizzle, Tail, Transform

_MOST_FOLLOWED = 8
_AT_EACH_END = 6  # of a large set's members, those nearest the inputs and the outputs are listed


def axis_extent(state: State, axis: IterDomain) -> str:
    """`ex` marks an expanded broadcast, as in nvFuser."""
    return short_extent(state, axis.extent) + (f" ex {format_extent(axis.expanded)}" if axis.expanded else "")


def _describe(state: State, transform: Transform) -> tuple[str, str]:
    """A transform in words: a label for its vertex, and a phrase for the axes that it makes."""
    if isinstance(transform, Additional):
        return "additional", "an extra axis that is not in the tensor, along which the tensor is recomputed"
    first, *others = (state.axes[axis].name for axis in transform.inputs)
    match transform:
        case Split(factor=factor):
            how = f"split {'by' if transform.factor_is_inner else 'into'}"
            tail = "" if transform.tail is Tail.GUARD else f", {transform.tail.replace('_', ' ')}"
            label = shortened(f"{how} {short_extent(state, factor)}", 28) + tail
            return label, f"{first}, {how} {format_extent(factor)}"
        case Merge():
            return "merge", f"merge of {first} (outer) and {others[0]} (inner)"
        case Resize():
            left, right = format_extent(transform.left), format_extent(transform.right)
            phrase = f"{first}, resized by {left} on the left and {right} on the right"
            return shortened(f"resize {left}, {right}", 28), phrase
        case Swizzle(kind=kind):
            return f"swizzle {kind}", f"{kind} swizzle of {first} (rows) and {others[0]} (columns)"
    assert_never(transform)


class Cells:
    """Makes the cell of each axis of one state.

    `regions` has the extent that a placed stage runs over, where that is less than the whole axis.
    A set's number is that of its oldest axis, so it does not shift as other sets come and go.
    """

    def __init__(
        self,
        node: Node,
        mode: Mode,
        marks: Mapping[AxisId, Mark],
        regions: Mapping[AxisId, int],
        loop_names: Mapping[AxisId, LoopName],
    ) -> None:
        self.state = state = node.state
        self.graph, self.marks, self.loop_names = id_graph(state, mode), marks, loop_names
        self._node, self._mode, self._regions = node, mode, regions
        self._tints: Mapping[AxisId, int] = {}
        self.concretises: dict[AxisId, list[AxisId]] = defaultdict(list)  # the broadcasts that an axis reads
        self._ends: dict[AxisId, list[AxisId]] = defaultdict(list)  # what a broadcast becomes downstream
        for consumer in reversed(state.order):
            for producer in map(state.__getitem__, consumer.producers):
                if any(axis.is_broadcast for axis in producer.domain(producer.logical)):
                    self._follow(producer, consumer)

    def _follow(self, producer: Tensor, consumer: Tensor) -> None:
        for a, b in axis_pairs(producer, consumer):
            if not producer.axes[a].is_broadcast:
                continue
            if is_concrete := not consumer.axes[b].is_broadcast:
                self.concretises[b].append(a)
            ends = [*([b] if is_concrete else self._ends[b]), *self._ends[a]]
            self._ends[a] = list(dict.fromkeys(ends))[:_MOST_FOLLOWED]

    def tint(self, cards: Iterable[Collection[AxisId]]) -> None:
        """Choose the tints for a picture with these axes on its cards, before any cell of it is made."""
        self._tints = tints_of(self._node, self._mode, cards)

    def look(self, axis: AxisId) -> Hashable:
        """What a cell shows beyond its own IterDomain. All sets of one look alike."""
        group, mark, given = self.graph.group(axis), self.marks.get(axis), self.loop_names.get(axis)
        shared = group if len(self.graph.members(group)) > 1 else None
        return shared, self._regions.get(axis), mark and mark.course, given and given.name

    def notes(self, tensor: Tensor) -> list[str]:
        return [
            f"{tensor.axes[axis].name} concretises {self._names(self.concretises[axis])}"
            for axis in tensor.root
            if axis in self.concretises
        ]

    def by_hand(self, tensor: Tensor) -> Iterator[str]:
        """The transforms whose axes no domain has taken up yet."""
        for made in dict.fromkeys(tensor.definitions[axis] for axis in tensor.domains.loose):
            outputs = ", ".join(
                f"{x.name}{{{axis_extent(self.state, x)}}}" for x in tensor.domain(made.outputs)
            )
            yield f"in no domain yet: {outputs}, from {_describe(self.state, made)[1]}"

    def _names(self, axes: list[AxisId]) -> str:
        state = self.state
        return ", ".join(f"{state.axes[axis].name} of {state[state.owners[axis]].name}" for axis in axes)

    def of(self, tensor: Tensor, axis: IterDomain) -> Cell:
        name, extent = axis.name, axis_extent(self.state, axis)
        suffix = axis.suffix
        group, ends = self.graph.group(axis.id), self._ends.get(axis.id, [])
        lines = [f"{name}{{{extent}}}{suffix}, in set #{group}", f"{axis.kind} axis of {tensor.name}"]
        if made := tensor.definitions.get(axis.id):
            halves = ("rows", "columns") if isinstance(made, Swizzle) else ("outer output", "inner output")
            half = f"{halves[made.outputs.index(axis.id)]} of " if made.outputs[1:] else ""
            lines[1] = half + _describe(self.state, made)[1]
        if axis.id in self._regions:
            extent = f"{self._regions[axis.id]} of {extent}"
            lines.append(f"its region has {extent}")
        if ends:
            more = ", …" if len(ends) == _MOST_FOLLOWED else ""
            lines.append(f"concretised as {', '.join(axis_label(self.state, end) for end in ends)}{more}")
        if axis.id in self.concretises:
            lines.append(f"concretises {self._names(self.concretises[axis.id])}")
        if isinstance(made, Resize):
            suffix += shortened(f" ({format_extent(made.left)}, {format_extent(made.right)})", 20)
        paint = "broadcast" if axis.is_broadcast else "alone"
        if not axis.is_broadcast and group in self._tints:
            paint = f"tint{self._tints[group]}"
        if label := given.name if (given := self.loop_names.get(axis.id)) else "":
            lines.append(f"the pasted text calls it {label}")
        cell = Cell(axis.id, name, shortened(extent, 28), group, paint, axis.is_reduction, "\n".join(lines))
        return cell._replace(
            concretises=axis.id in self.concretises,
            concretised_as=tuple(ends),
            mark=self.marks.get(axis.id),
            suffix=suffix,
            label=shortened(label, 20),
        )


def history_of(tensor: Tensor, cells: Cells, runs_as: Sequence[str]) -> Diagram:
    """Each axis of a tensor once, joined by its transforms.

    Vertices are numbered from 0, so that tensors with similar histories share a layout.
    """
    order = dict.fromkeys([*tensor.root, *(x for t in tensor.transforms for x in (*t.inputs, *t.outputs))])
    place = {axis: number for number, axis in enumerate(order)}
    vertices = [
        Vertex(number, cells.of(tensor, tensor.axes[axis]), _roles(tensor, axis, runs_as))
        for axis, number in place.items()
    ]
    links: list[Link] = []
    for transform in tensor.transforms:
        links += _links(len(vertices), transform, place)
        vertices.append(Vertex(len(vertices), None, _describe(cells.state, transform)[0]))
    return Diagram(tuple(vertices), tuple(links))


def sets_of(
    tensors: Sequence[Tensor], cells: Cells, detail: Detail, walk: Walk | None, named: Collection[int]
) -> Diagram:
    """A set's vertex has its number. Transforms that do the same to the same sets are one vertex.

    With less than full detail, a set lists only the axes that are `named`.
    """
    group = {axis: cells.graph.group(axis) for tensor in tensors for axis in tensor.axes}
    members: dict[int, list[tuple[Tensor, IterDomain]]] = defaultdict(list)
    transforms: dict[object, Transform] = {}
    for tensor in tensors:
        for axis in tensor.axes.values():
            members[group[axis.id]].append((tensor, axis))
        for t in tensor.transforms:
            transforms.setdefault((t.signature, *(group[x] for x in (*t.inputs, *t.outputs))), t)
    vertices = [_set(number, members[number], cells, detail, named) for number in sorted(members)]
    links: list[Link] = []
    for transform in transforms.values():
        id_ = -1 - transform.outputs[0]
        vertices.append(Vertex(id_, None, _describe(cells.state, transform)[0]))
        links += _links(id_, transform, group)
    links += [
        Link(group[broadcast], group[axis], "concretised")
        for axis, broadcasts in cells.concretises.items()
        for broadcast in broadcasts
        if axis in group and broadcast in group and group[axis] != group[broadcast]
    ]
    between = {(link.source, link.target): link for link in links}
    for stage in walk.stages if walk else ():
        for ends in {(group[x], group[to]): None for x, to in stage.items() if x in group and to in group}:
            if ends[0] != ends[1] and walk and stage is walk.promotions:
                between[ends] = Link(*ends, "promotion")
            elif ends[0] != ends[1]:
                between.setdefault(ends, Link(*ends, ""))
    return Diagram(tuple(vertices), tuple(between.values()))


def _set(
    number: int,
    members: Sequence[tuple[Tensor, IterDomain]],
    cells: Cells,
    detail: Detail,
    named: Collection[int],
) -> Vertex:
    axes = [axis for _, axis in members]
    cell = cells.of(*next((member for member in members if not member[1].is_broadcast), members[0]))
    sizes = {(axis.extent, axis.expanded): axis for axis in axes}
    extents = list(dict.fromkeys(axis_extent(cells.state, axis) for axis in sizes.values()))
    marks = {cells.marks.get(axis.id) for axis in axes}
    head = cell._replace(
        name="",
        suffix="",
        label="",
        extent=shortened(", ".join(extents), 34 if detail is Detail.FULL else 14),
        tooltip=f"Set #{number}, of extent {' and '.join(extents)}",
        is_reduction=all(axis.is_reduction for axis in axes),
        concretises=False,
        concretised_as=(),
        mark=next(iter(marks)) if len(marks) == 1 else None,  # it stands for a set only if its members agree
    )
    chosen = {axis.id for axis in axes if axis.id in named}
    if detail is Detail.FULL:
        marked = [axis.id for axis in axes if axis.id in cells.marks]
        ends = [axis.id for axis in (*axes[:_AT_EACH_END], *axes[-_AT_EACH_END:])]
        chosen.update(list(dict.fromkeys([*marked[:_AT_EACH_END], *ends[::-1]]))[: 2 * _AT_EACH_END])
    listed = tuple(
        Member(
            axis.id,
            tensor.id,
            f"{axis.name} {_owner(tensor, axis)}",
            axis.is_broadcast,
            None if head.mark else cells.marks.get(axis.id),
        )
        for tensor, axis in members
        if axis.id in chosen
    )
    hidden = len(members) - len(listed)
    return Vertex(number, head, f"and {hidden} more" if hidden and listed else "", listed, is_set=True)


def _owner(tensor: Tensor, axis: IterDomain) -> str:
    return shortened(tensor.name, 14) + (f":{tensor.loop.index(axis.id)}" if axis.id in tensor.loop else "")


def _links(id_: int, transform: Transform, vertex: Mapping[AxisId, int]) -> list[Link]:
    kinds = ("flow", "inner")
    return [
        *(Link(vertex[axis], id_, kind) for axis, kind in zip(transform.inputs, kinds, strict=False)),
        *(Link(id_, vertex[axis], kind) for axis, kind in zip(transform.outputs, kinds, strict=False)),
    ]


def _roles(tensor: Tensor, axis: AxisId, runs_as: Sequence[str]) -> str:
    domains = {
        "root": tensor.root if tensor.root != tensor.logical else (),
        "logical": tensor.logical,
        "memory": tensor.allocation if tensor.allocation and tensor.allocation != tensor.logical else (),
        "loop": tensor.loop,
    }
    roles = [f"{name} {domain.index(axis)}" for name, domain in domains.items() if axis in domain]
    roles += ["in no domain yet"] * (axis in tensor.domains.loose)
    if axis in tensor.loop:
        position, parallel = tensor.loop.index(axis), tensor.axes[axis].parallel
        roles += ["inlined"] * (position < tensor.inline_position)
        roles += [parallel.value] * (parallel is not ParallelType.SERIAL)
        roles.append(runs_as[position])
    return " · ".join(filter(None, roles))
