"""Every axis at the sizes of a call: its extent, and which axes always have the same index."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from workbench.analysis.promotion.loop_promotion import loop_promotion
from workbench.arith.expr import Const, Expr
from workbench.ir.domain import AxisId
from workbench.ir.state import State
from workbench.ir.transforms import Split, Tail, Transform
from workbench.lower.binding import Binding


class Extents:
    """The trip count of each axis. `regions` replaces those of some logical axes.

    An empty axis counts as 1, and is predicated away, since its loop may also run tensors that are not empty.
    """

    def __init__(self, state: State, binding: Binding, regions: Mapping[AxisId, int] | None = None) -> None:
        self.binding = binding
        self._state = state
        self._promotion = loop_promotion(state)
        self._known = dict(regions or {})

    def __getitem__(self, axis: AxisId) -> int:
        if axis not in self._known:
            self._known[axis] = max(self._derive(axis), 1)
        return self._known[axis]

    def extent(self, axis: AxisId) -> Expr:
        return Const(self[axis])

    def value(self, size: Expr) -> Expr:
        return Const(self.binding.evaluate(size))

    def last_tile(self, split: Split) -> int | None:
        """Where the last tile starts, if it is shifted inwards. The terms of a reduction never are."""
        source, start = self._promotion.axes[split.source], self[split.source] - self[split.inner]
        may_shift = split.tail is Tail.SHIFT_INWARDS and not source.is_reduction
        is_loop = not self._promotion.axes[split.outer].is_rfactor
        return start if may_shift and is_loop and start >= 0 and split.overruns(self) else None

    def _derive(self, axis: AxisId) -> int:
        transform = self._promotion.definitions.get(axis)
        owner = self._state.owners.get(axis)
        is_loop = owner is None or not (
            axis in self._state[owner].logical or self._state.axes[axis].is_rfactor
        )
        if is_loop and transform and transform.only_regroups:
            extents = transform.extents(list(map(self.extent, transform.inputs)))
            return self.binding.evaluate(extents[transform.outputs.index(axis)])
        return self.binding.evaluate(self._promotion.axes[axis].extent)


class AxisSpace:
    """Exact sets, joined further where a merge with one element changes nothing."""

    def __init__(self, state: State, binding: Binding) -> None:
        self.promotion = loop_promotion(state)
        self.extents = Extents(state, binding)
        self._parents: dict[int, int] = {}
        live = {axis for tensor in state.live for axis in tensor.axes}
        transforms = [
            transform
            for axis, transform in self.promotion.definitions.items()
            if axis == transform.outputs[0] and (axis in live or axis not in state.owners)
        ]
        self._close(transforms)
        self._makers: dict[int, list[Transform]] = {}
        for transform in {(t.signature, *map(self.key, t.inputs)): t for t in transforms}.values():
            if not self._is_trivial(transform):
                for axis in transform.outputs:
                    self._makers.setdefault(self.key(axis), []).append(transform)

    def key(self, axis: AxisId) -> int:
        group = self.promotion.exact_group(axis)
        while group in self._parents:
            group = self._parents[group]
        return group

    def makers(self, axis: AxisId) -> list[Transform]:
        """The transforms that make this axis or one with its key."""
        return self._makers.get(self.key(axis), [])

    def _is_trivial(self, transform: Transform) -> bool:
        """Whether it makes one axis of several, of which one has a single element."""
        is_merging = len(transform.inputs) > len(transform.outputs)
        return is_merging and any(self.extents[axis] == 1 for axis in transform.inputs)

    def _join(self, first: Iterable[AxisId], second: Iterable[AxisId]) -> bool:
        before = len(self._parents)
        for a, b in zip(first, second, strict=True):
            if self.key(a) != self.key(b) and self.extents[a] == self.extents[b]:
                self._parents[max(self.key(a), self.key(b))] = min(self.key(a), self.key(b))
        return len(self._parents) > before

    def _close(self, transforms: list[Transform]) -> None:
        changed = False
        for merge in filter(self._is_trivial, transforms):
            changed |= self._join(merge.outputs, [max(merge.inputs, key=self.extents.__getitem__)])
        while changed:
            changed, seen = False, dict[tuple[object, ...], Transform]()
            for transform in transforms:
                if transform.only_regroups:
                    twin = seen.setdefault((transform.signature, *map(self.key, transform.inputs)), transform)
                    changed |= self._join(twin.outputs, transform.outputs)
