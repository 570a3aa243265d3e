"""Infer how TMA sees a tensor in global memory, from the loops of the copy's consumer, as nvFuser does.

The loops that are Bulk cover a tile, and the others choose one. On the way from the loops to the tensor's
allocation domain, a split whose halves differ in that respect defines a box, or strides through one:

    split(I) -> (coordinate, Bulk)      I is partitioned into boxes
    split(box) -> (Bulk, coordinate)    the tile takes every n-th element of the box

Whatever is left on the way must be a view of the array. Neighbours that are contiguous then join.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import Enum, auto

from workbench.arith.expr import ONE, ZERO, Expr, as_int
from workbench.diagnostics import Error, Kind, refusal
from workbench.ids import AxisId
from workbench.ir.domain import ParallelType
from workbench.ir.load_store import LoadStoreOpType
from workbench.ir.op import Mapped
from workbench.ir.state import State
from workbench.ir.tensor import Memory, Tensor
from workbench.ir.transforms import Merge, Split, Swizzle, Transform
from workbench.lower.plan.stage import Stage

LARGEST_BOX = 256  # elements along one dimension
UNIT_BYTES = 16  # TMA moves, aligns and swizzles in these


class Role(Enum):
    COORDINATE = auto()  # it only chooses a tile
    BOX = auto()  # one dense box covers it
    STRIDED_BOX = auto()
    PARTITIONED = auto()  # into boxes


@dataclass(frozen=True, slots=True)
class Dimension:
    """One dimension of the TMA domain, or an axis on the way to one. Sizes and strides count elements.

    A tile has `tile` elements of each `box`, which are `step` apart. `within` is the index among those.
    """

    role: Role
    axes: tuple[AxisId, ...]
    size: int
    box: int = 1
    tile: int = 1
    step: int = 1
    within: Expr = ZERO
    box_axes: tuple[AxisId, ...] = ()
    is_constant: bool = True  # whether the box has this size in every call
    stride: int = 0
    is_contiguous: bool = True  # with the next dimension

    @property
    def boxes(self) -> int:
        return -(-self.size // self.box)

    @property
    def overhang(self) -> int:
        """How far the last box reaches past the end."""
        return -self.size % self.box


@dataclass(frozen=True, slots=True)
class TensorMap:
    """What one TMA copy is told: the `dimensions` of `in_global`, outermost first, and the swizzle."""

    consumer: Tensor
    in_global: Tensor
    in_shared: Tensor
    dimensions: tuple[Dimension, ...]
    swizzle_bytes: int  # 0 for none

    @property
    def is_load(self) -> bool:
        return self.consumer is self.in_shared


@dataclass(frozen=True, slots=True)
class _Step:
    """A transform on the way from the loops, which are on its `near` side, to the array."""

    transform: Transform
    near: tuple[AxisId, ...]
    far: tuple[AxisId, ...]
    is_backward: bool


def tensor_map(state: State, stage: Stage) -> TensorMap:
    """That of a TMA copy between global and shared memory. It refuses loops that define none.

    >>> f = wb.Fusion()
    >>> y = f.output(wb.neg(f.input("x", (100, 64))))
    >>> t = f["x"].cache_after(op_type="CpAsyncBulkTensorTile").set_memory("shared")
    >>> _ = t.tile([0, 1], [8, 32]).parallelize(2, "Bulk").parallelize(3, "Bulk")
    >>> from workbench.lower.plan.plan import make_plans
    >>> stage = make_plans(f._state, f._binding(()))[0].nest.stage_of[t._id]
    >>> [(each.size, each.box) for each in tensor_map(f._state, stage).dimensions]
    [(100, 8), (64, 32)]
    """
    return _Inference(state, stage).run()


def tma_refusal(state: State, tensor: Tensor, reason: str, *axes: AxisId) -> Error:
    message = (
        f"TMA cannot {'store' if state.memory(tensor) is Memory.GLOBAL else 'load'} {tensor.name}: {reason}."
    )
    tensors = dict.fromkeys([tensor.id, *(state.owners[axis] for axis in axes)])
    return refusal(Kind.ILLEGAL_TMA, message, tensors=tensors, axes=axes)


class _Inference:
    def __init__(self, state: State, stage: Stage) -> None:
        self._state, self._stage, self._sizes = state, stage, stage.sizes
        self._consumer, producer = stage.tensor, state[stage.op.producers[0]]
        is_load = state.memory(producer) is Memory.GLOBAL
        self._array, self._shared = (producer, self._consumer) if is_load else (self._consumer, producer)
        binding, array = self._sizes.binding, self._array
        # A caller's array with strides of its own is read as it lies, unless it is packed first.
        is_strided = array.id in dict(binding.input_strides) and not binding.packing(array)
        self._stored = array.in_memory if is_strided else array.allocation_domain
        self._same: dict[AxisId, AxisId] = {}  # an axis nearer to the loops that always has the same index
        self._roles: dict[AxisId, Dimension] = {}

    def run(self) -> TensorMap:
        for axis, loop in zip(self._consumer.loop, self._stage.loops, strict=True):
            is_bulk = loop.parallel is ParallelType.BULK
            self._roles[axis] = self._box(axis, loop.var) if is_bulk else self._coordinate(axis)
        views = [step for step in self._path() if not self._assign_roles(step)]
        dimensions = list(self._array_axes())
        for step in reversed(views):
            dimensions = self._viewed(dimensions, step)
        dimensions = list(map(self._with_role, dimensions))
        self._require_dense_rows(dimensions)
        swizzle = _swizzle_bytes(self._shared, self._stage)
        return TensorMap(
            self._consumer, self._array, self._shared, self._joined(dimensions, swizzle), swizzle
        )

    def _refusal(self, reason: str, *axes: AxisId) -> Error:
        return tma_refusal(self._state, self._consumer, reason, *axes)

    def _name(self, axis: AxisId) -> str:
        return self._state.axes[axis].spelled()

    def _canonical(self, axis: AxisId) -> AxisId:
        while axis in self._same:
            axis = self._same[axis]
        return axis

    def _is_constant(self, axis: AxisId) -> bool:
        return as_int(self._state.axes[axis].extent) is not None

    def _box(self, axis: AxisId, index: Expr) -> Dimension:
        size = self._sizes[axis]
        return Dimension(Role.BOX, (axis,), size, size, size, 1, index, (axis,), self._is_constant(axis))

    def _coordinate(self, axis: AxisId) -> Dimension:
        return Dimension(Role.COORDINATE, (axis,), self._sizes[axis])

    def _path(self) -> Iterator[_Step]:
        """Back from the loops to the root, then on to the allocation domain. What both have is left out."""
        consumer, array = self._consumer, self._array
        backward = list(consumer.history(consumer.loop))
        if array is not consumer:
            pairs = zip(array.visible, self._stage.op.loads[0].indices, strict=True)
            self._same |= {axis: consumer.root[at.axis] for axis, at in pairs if isinstance(at, Mapped)}
        undone, made = (
            ((), array.history(self._stored)) if array is consumer else array.domains.route(self._stored)
        )
        forward = [_Step(each, each.outputs, each.inputs, is_backward=True) for each in undone]
        for ours in made:
            key = ours.signature, tuple(map(self._canonical, ours.inputs))
            if twin := next((each for each in backward if (each.signature, each.inputs) == key), None):
                backward.remove(twin)
                self._same |= {a: b for a, b in zip(ours.outputs, twin.outputs, strict=True) if a != b}
            else:
                forward.append(_Step(ours, ours.inputs, ours.outputs, is_backward=False))
        for step in (
            *(_Step(each, each.outputs, each.inputs, True) for each in reversed(backward)),
            *forward,
        ):
            step = replace(step, near=tuple(map(self._canonical, step.near)))
            if not self._is_trivial(step):
                yield step

    def _is_trivial(self, step: _Step) -> bool:
        """A step between an axis and a pair of that size and 1 changes no index, and so defines nothing."""
        axes = self._state.axes
        if all(axes[axis].is_broadcast for axis in step.far):
            return True
        if not isinstance(step.transform, Split | Merge):
            return False
        [whole], pair = sorted((step.near, step.far), key=len)
        one, kept = pair if axes[pair[0]].extent == ONE else reversed(pair)
        if axes[one].extent != ONE or self._sizes[kept] != self._sizes[whole]:
            return False
        if pair is step.near:
            self._same[whole] = kept
        else:
            is_in_box = whole in self._roles and self._roles[whole].role is Role.BOX
            self._same[kept] = whole
            self._roles[one] = self._box(one, ZERO) if is_in_box else self._coordinate(one)
        return True

    def _assign_roles(self, step: _Step) -> bool:
        """Give the far side its roles, if those on the near side decide them. If not, the step is a view."""
        if any(axis not in self._roles for axis in step.near):
            return False
        near = [self._roles[axis] for axis in step.near]
        if all(each.role is Role.COORDINATE for each in near):
            self._roles |= {axis: self._coordinate(axis) for axis in step.far}
        elif all(each.role is Role.BOX for each in near):
            cross = step.transform.backward if step.is_backward else step.transform.forward
            indices = cross([each.within for each in near], self._sizes)
            self._roles |= {axis: self._box(axis, x) for axis, x in zip(step.far, indices, strict=True)}
        elif len(step.far) == 1 and (made := self._boxed(near[0], near[-1], step.far[0])):
            self._roles[step.far[0]] = replace(made, axes=step.far, size=self._sizes[step.far[0]])
        else:
            return False
        return True

    def _boxed(self, outer: Dimension, inner: Dimension, whole: AxisId) -> Dimension | None:
        """The role of an axis from those of its halves. The last two cases are nvFuser's rotations."""
        match outer.role, inner.role:
            case Role.BOX, Role.COORDINATE:
                box = self._box(whole, outer.within)
                return replace(box, role=Role.STRIDED_BOX, tile=outer.size, step=inner.size)
            case Role.COORDINATE, Role.BOX | Role.STRIDED_BOX:
                return replace(inner, role=Role.PARTITIONED)
            case Role.COORDINATE, Role.PARTITIONED:
                is_known = inner.is_constant and self._is_constant(inner.axes[0])
                return inner if is_known and inner.size % inner.box == 0 else None
            case Role.PARTITIONED, Role.BOX if outer.step == 1:
                return _one_box(outer, inner)
        return None

    def _array_axes(self) -> Iterator[Dimension]:
        """The allocation domain, without what takes no room. Contiguity must be declared, and real."""
        array, span, found = self._array, 1, []
        strides = zip(array.visible, self._sizes.binding.strides(array), strict=True)
        given = dict(strides) if self._stored == array.in_memory else {}
        for axis in reversed(array.domain(self._stored)):
            if axis.is_reduction or axis.is_broadcast or axis.extent == ONE:
                continue
            size = self._sizes[axis.id]
            stride = given.get(axis.id, span) if size > 1 else span
            is_contiguous = stride == span and axis.id not in array.domains.noncontiguous
            plain = self._coordinate(self._canonical(axis.id))
            found.append(replace(plain, stride=stride, is_contiguous=is_contiguous))
            span = stride * size
        return reversed(found)

    def _viewed(self, dimensions: list[Dimension], step: _Step) -> list[Dimension]:
        """The dimensions on the near side of a step, from those on its far side."""
        places, array = {each.axes[0]: place for place, each in enumerate(dimensions)}, self._array.name
        if not isinstance(step.transform, Split | Merge) or not places.keys() >= set(step.far):
            names = " and ".join(map(self._name, step.far))
            reason = (
                f"its loops transform {names} in a way that mixes tile axes with other axes, or that is not "
                "a view"
            )
            raise self._refusal(f"{reason} of {array}. Transform Bulk axes only with each other", *step.far)
        first, last = places[step.far[0]], places[step.far[-1]]
        new = [replace(dimensions[last], axes=(axis,), size=self._sizes[axis]) for axis in step.near]
        if len(new) == 2:
            whole, (outer, inner) = dimensions[last], new
            if outer.size * inner.size != whole.size:
                reason = (
                    f"the split of {self._name(step.far[0])} into {outer.size} by {inner.size} reshapes "
                    f"{array}, so it must be divisible, but that axis has {whole.size} elements. Only the "
                    "split that defines a box may be indivisible"
                )
                raise self._refusal(reason, step.far[0], *step.near)
            new[0] = replace(outer, stride=whole.stride * inner.size, is_contiguous=True)
        elif last != first + 1 or not dimensions[first].is_contiguous:
            outer_name, inner_name = map(self._name, step.far)
            reason = (
                f"{outer_name} and {inner_name} are merged, but are not contiguous in the memory of {array}"
            )
            raise self._refusal(f"{reason}. Give each of them its own box dimension", *step.far, *step.near)
        return [*dimensions[:first], *new, *dimensions[last + 1 :]]

    def _with_role(self, placed: Dimension) -> Dimension:
        [axis] = placed.axes
        if axis not in self._roles:
            reason = (
                f"its loops do not determine which part of {self._name(axis)} is in a tile. Split that axis "
                "directly"
            )
            raise self._refusal(reason, axis)
        return replace(self._roles[axis], stride=placed.stride, is_contiguous=placed.is_contiguous)

    def _require_dense_rows(self, dimensions: list[Dimension]) -> None:
        if not dimensions:
            raise self._refusal(f"{self._array.name} has a single element. Use a plain copy")
        innermost = dimensions[-1]
        name = f"the innermost dimension of {self._array.name}, {self._name(innermost.axes[0])},"
        if not innermost.is_contiguous:
            reason = f"{name} must be contiguous. Declare it so, and pass an array with a stride of 1 there"
            raise self._refusal(reason, *innermost.axes)
        if innermost.step > 1:
            reason = (
                f"the tile takes one element in {innermost.step} of {name} but the element stride there "
                "must be 1"
            )
            raise self._refusal(f"{reason}. Make the inner axis of its split Bulk", *innermost.box_axes)

    def _joined(self, dimensions: list[Dimension], swizzle: int) -> tuple[Dimension, ...]:
        """First coordinates join each other, and so do boxes. Then a coordinate joins the box after it."""
        is_tiled, rows = self._consumer.op_type is LoadStoreOpType.TENSOR_TILE, dimensions[-1].axes[-1]

        def alike(outer: Dimension, inner: Dimension) -> Dimension | None:
            if outer.role is not inner.role or outer.role not in (Role.BOX, Role.COORDINATE):
                return None
            both, is_innermost = _one_box(outer, inner), inner.axes[-1] == rows
            most = swizzle // self._array.dtype.itemsize if swizzle and is_innermost else LARGEST_BOX
            return None if is_tiled and both.is_constant and both.box > most else both

        def partitioned(outer: Dimension, inner: Dimension) -> Dimension | None:
            suits = outer.role is Role.COORDINATE and inner.role in (Role.BOX, Role.STRIDED_BOX)
            return replace(inner, role=Role.PARTITIONED) if suits else None

        for join in (alike, partitioned):
            kept = dimensions[:1]
            for inner in dimensions[1:]:
                if (outer := kept[-1]).is_contiguous and (both := join(outer, inner)):
                    whole = replace(both, axes=outer.axes + inner.axes, size=outer.size * inner.size)
                    kept[-1] = replace(whole, stride=inner.stride, is_contiguous=inner.is_contiguous)
                else:
                    kept.append(inner)
            dimensions = kept
        return tuple(dimensions)


def _one_box(outer: Dimension, inner: Dimension) -> Dimension:
    """The outer dimension, with each element of its dense box replaced by all of the inner one's box."""
    box, within = outer.box * inner.box, outer.within * inner.box + inner.within
    axes, is_constant = outer.box_axes + inner.box_axes, outer.is_constant and inner.is_constant
    return replace(outer, box=box, tile=box, within=within, box_axes=axes, is_constant=is_constant)


def _swizzle_bytes(shared: Tensor, stage: Stage) -> int:
    """A swizzle of n by n units in the allocation domain asks for TMA's swizzle of n units."""
    swizzles = (each for each in shared.history(shared.allocation_domain) if isinstance(each, Swizzle))
    units = next((stage.sizes[each.x] for each in swizzles), 1)
    return units * UNIT_BYTES if units > 1 else 0
