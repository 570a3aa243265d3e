"""Graphs of axes and transforms: the history of one tensor, and the sets of an ID graph."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import assert_never

from workbench.arith.printer import format_extent
from workbench.draw.scene.axes import Cells
from workbench.draw.scene.model import Diagram, Link, Member, Vertex
from workbench.draw.scene.sizes import short_extent
from workbench.draw.style import shortened
from workbench.ir.domain import AxisId, IterDomain, ParallelType
from workbench.ir.state import State
from workbench.ir.tensor import Tensor
from workbench.ir.transforms import Merge, Resize, Split, Tail, Transform

_AT_EACH_END = 6  # of a large set's members, those nearest the inputs and the outputs are listed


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
        vertices.append(Vertex(len(vertices), None, _transform_text(cells.state, transform)))
    return Diagram(tuple(vertices), tuple(links))


def sets_of(tensors: Sequence[Tensor], cells: Cells) -> Diagram:
    """A set's vertex has its number. Transforms that do the same to the same sets are one vertex."""
    group = {axis: cells.colours.graph.group(axis) for tensor in tensors for axis in tensor.axes}
    members: dict[int, list[tuple[Tensor, IterDomain]]] = defaultdict(list)
    transforms: dict[object, Transform] = {}
    for tensor in tensors:
        for axis in tensor.axes.values():
            members[group[axis.id]].append((tensor, axis))
        for t in tensor.transforms:
            transforms.setdefault((t.signature, *(group[x] for x in (*t.inputs, *t.outputs))), t)
    vertices = [_set(number, members[number], cells) for number in sorted(members)]
    links: list[Link] = []
    for transform in transforms.values():
        id_ = -1 - transform.outputs[0]
        vertices.append(Vertex(id_, None, _transform_text(cells.state, transform)))
        links += _links(id_, transform, group)
    links += [
        Link(group[broadcast], group[axis], "concretised")
        for axis, broadcasts in cells.concretises.items()
        for broadcast in broadcasts
        if axis in group and broadcast in group and group[axis] != group[broadcast]
    ]
    return Diagram(tuple(vertices), tuple({(link.source, link.target): link for link in links}.values()))


def _set(number: int, members: Sequence[tuple[Tensor, IterDomain]], cells: Cells) -> Vertex:
    marked = [cells.of(*member) for member in members]
    cell = next((cell for cell in marked if cell.paint != "broadcast"), marked[0])
    extents = list(dict.fromkeys(cell.extent for cell in marked))
    marks = [cell.mark for cell in marked if cell.mark]
    head = replace(
        cell,
        name="",
        extent=shortened(", ".join(extents), 34),
        tooltip=f"Set #{number}, of extent {' and '.join(extents)}",
        is_reduction=all(cell.is_reduction for cell in marked),
        concretises=False,
        concretised_as=(),
        # One mark can stand for a set only if its members agree.
        mark=marks[0] if len(marks) == len(marked) and len(set(marks)) == 1 else None,
    )
    listed = tuple(
        Member(axis.id, tensor.id, f"{axis.name} {_owner(tensor, axis)}", axis.is_broadcast)
        for tensor, axis in (*members[:_AT_EACH_END], *members[_AT_EACH_END:][-_AT_EACH_END:])
    )
    hidden = len(members) - len(listed)
    return Vertex(number, head, f"and {hidden} more" if hidden else "", listed)


def _owner(tensor: Tensor, axis: IterDomain) -> str:
    return shortened(tensor.name, 14) + (f":{tensor.loop.index(axis.id)}" if axis.id in tensor.loop else "")


def _links(id_: int, transform: Transform, vertex: Mapping[AxisId, int]) -> list[Link]:
    kinds = ("flow", "inner")
    return [
        *(Link(vertex[axis], id_, kind) for axis, kind in zip(transform.inputs, kinds, strict=False)),
        *(Link(id_, vertex[axis], kind) for axis, kind in zip(transform.outputs, kinds, strict=False)),
    ]


def _transform_text(state: State, transform: Transform) -> str:
    match transform:
        case Split(factor=factor, factor_is_inner=is_inner, tail=tail):
            text = shortened(f"split {'by' if is_inner else 'into'} {short_extent(state, factor)}", 28)
            return text if tail is Tail.GUARD else f"{text}, {tail_text(tail)}"
        case Merge():
            return "merge"
        case Resize(left=left, right=right):
            return shortened(f"resize {format_extent(left)}, {format_extent(right)}", 28)
        case _:
            assert_never(transform)


def _roles(tensor: Tensor, axis: AxisId, runs_as: Sequence[str]) -> str:
    domains = {
        "root": tensor.root if tensor.root != tensor.logical else (),
        "logical": tensor.logical,
        "memory": tensor.allocation if tensor.allocation and tensor.allocation != tensor.logical else (),
        "loop": tensor.loop,
    }
    roles = [f"{name} {domain.index(axis)}" for name, domain in domains.items() if axis in domain]
    if axis in tensor.loop:
        position, parallel = tensor.loop.index(axis), tensor.axes[axis].parallel
        roles += ["inlined"] * (position < tensor.inline_position)
        roles += [parallel.value] * (parallel is not ParallelType.SERIAL)
        roles.append(runs_as[position])
    return " · ".join(filter(None, roles))


def tail_text(tail: Tail) -> str:
    return tail.replace("_", " ")
