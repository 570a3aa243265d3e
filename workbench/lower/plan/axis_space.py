"""The axes at the sizes of a call: the extent of each, and which of them always have the same index."""

from collections.abc import Iterable, Iterator, Mapping

from workbench.analysis.id_model.congruence import Congruence, Edge, Link, Rule, Scope, grouped
from workbench.analysis.promotion.loop_promotion import loop_promotion
from workbench.arith.expr import ONE, ZERO, Const, Expr, Symbol, as_int, call, substitute
from workbench.arith.simplify import simplify
from workbench.ids import AxisId
from workbench.ir.state import State
from workbench.ir.transforms import Split, Tail, Transform
from workbench.lower.binding import Binding


class Extents:
    """The trip count of each axis, as the `Sizes` that transforms do their index maths with.

    `regions` replaces the extents of some logical axes. An empty axis counts as 1 and is predicated away,
    since its loop may also run tensors that are not empty.
    """

    def __init__(self, state: State, binding: Binding, regions: Mapping[AxisId, int] | None = None) -> None:
        self.binding = binding
        self._state = state
        self._promotion = loop_promotion(state)
        self._known = dict(regions or {})

    def __getitem__(self, axis: AxisId) -> int:
        if axis not in self._known:
            self._known[axis] = max(self.binding.evaluate(self._derive(axis)), 1)
        return self._known[axis]

    def within(self, region: Mapping[AxisId, Expr]) -> "Extents":
        """With other extents for some logical axes, and so for the loops that are made from them."""
        return Extents(self._state, self.binding, {x: self.binding.evaluate(n) for x, n in region.items()})

    def extent(self, axis: AxisId) -> Expr:
        return Const(self[axis])

    def value(self, size: Expr) -> Expr:
        return Const(self.binding.evaluate(size))

    def last_tile(self, split: Split) -> Expr | None:
        """Where the last tile starts, if it is shifted inwards."""
        start = self[split.source] - self[split.inner]
        return Const(start) if self._may_shift(split) and start >= 0 and split.overruns(self) else None

    def _may_shift(self, split: Split) -> bool:
        """The terms of a reduction are never shifted, since some would be taken twice."""
        source, outer = (self._promotion.axes[axis] for axis in (split.source, split.outer))
        return split.tail is Tail.SHIFT_INWARDS and not source.is_reduction and not outer.is_rfactor

    def _derive(self, axis: AxisId) -> Expr:
        state, transform = self._state, self._promotion.definitions.get(axis)
        owner = state.owners.get(axis)
        is_loop = owner is None or not (axis in state[owner].logical or state.axes[axis].is_rfactor)
        if is_loop and transform and transform.only_regroups:
            return transform.extents(list(map(self.extent, transform.inputs)))[transform.outputs.index(axis)]
        return self._promotion.axes[axis].extent


class SymbolicExtents(Extents):
    """The extents at all sizes at once. `symbols` has what stands for each size.

    The index maths gets expressions. The choice of loops and paths asks only whether an axis has more than
    one element, so there each extent that is not a constant counts as 2, and no axis is skipped by luck.
    """

    def __init__(self, state: State, binding: Binding, symbols: Mapping[Symbol, Expr]) -> None:
        super().__init__(state, binding)
        self._symbols, self._extents = symbols, dict[AxisId, Expr]()

    def within(self, region: Mapping[AxisId, Expr]) -> "SymbolicExtents":
        inside = SymbolicExtents(self._state, self.binding, self._symbols)
        inside._extents.update(region)
        return inside

    def __getitem__(self, axis: AxisId) -> int:
        return as_int(self.extent(axis)) or 2

    def extent(self, axis: AxisId) -> Expr:
        if axis not in self._extents:
            extent = self.value(self._derive(axis))
            self._extents[axis] = ONE if extent == ZERO else extent
        return self._extents[axis]

    def value(self, size: Expr) -> Expr:
        value = substitute(size, self._symbols)
        return known if isinstance(known := simplify(value), Const) else value

    def last_tile(self, split: Split) -> Expr | None:
        if not (self._may_shift(split) and split.overruns(self)):
            return None
        start = simplify(call("max", self.extent(split.source) - self.extent(split.inner), 0))
        return None if start == ZERO else start


class AxisSpace:
    """The exact ID graph, with the axes that promotion added, joined further at the sizes of a call.

    A merge with an axis of one element changes no index, so its output is mapped to its other input. The ID
    model's congruence closure then maps what like transforms make of the two. `sets` keeps the reasons.

    >>> f = wb.Fusion()
    >>> _ = f.output(wb.neg(f.input("x", ("M", 8)))).merge(0)
    >>> y = f._state.live[-1]
    >>> spaces = [AxisSpace(f._state, Binding((("M", rows),))) for rows in (1, 2)]
    >>> [space.group(y.loop[0]) == space.group(y.logical[1]) for space in spaces]
    [True, False]
    """

    def __init__(self, state: State, binding: Binding, extents: Extents | None = None) -> None:
        self.promotion, self.extents = loop_promotion(state), extents or Extents(state, binding)
        live, exact = {axis for tensor in state.live for axis in tensor.axes}, self.promotion.exact_group
        made = self.promotion.definitions.items()
        transforms = [t for x, t in made if x == t.outputs[0] and (x in live or x not in state.owners)]
        self.sets = Congruence(self.promotion.axes)
        self.sets.add(self.promotion.axes)
        self.sets.add_scope(Scope((), tuple(grouped(self._edges(transforms), exact))))
        for merge in filter(self._is_trivial, transforms):
            [merged], whole = merge.outputs, max(merge.inputs, key=self.extents.__getitem__)
            if self.extents[merged] == self.extents[whole]:  # else an empty axis counts as 1
                self.sets.join([Link(exact(merged), exact(whole), Rule.TRIVIAL, None, (merge,))])
        self._definitions: dict[AxisId, list[Transform]] = {}
        for transform in {(t.signature, *map(self.group, t.inputs)): t for t in transforms}.values():
            for axis in () if self._is_trivial(transform) else transform.outputs:
                self._definitions.setdefault(self.group(axis), []).append(transform)

    def group(self, axis: AxisId) -> AxisId:
        return self.sets.root[self.promotion.exact_group(axis)]

    def definitions(self, axis: AxisId) -> list[Transform]:
        """The transforms that make an axis of this one's group."""
        return self._definitions.get(self.group(axis), [])

    def _is_trivial(self, transform: Transform) -> bool:
        """Whether it makes one axis of several, of which one has a single element."""
        is_merging = len(transform.inputs) > len(transform.outputs)
        return is_merging and any(self.extents[axis] == 1 for axis in transform.inputs)

    def _edges(self, transforms: Iterable[Transform]) -> Iterator[Edge]:
        """Two transforms are congruent here only if their axes have the same extents too."""
        actions: dict[object, int] = {}
        for t in (t for t in transforms if t.only_regroups):
            action = t.signature, *(self.extents[axis] for axis in (*t.inputs, *t.outputs))
            yield Edge(actions.setdefault(action, len(actions)), t.inputs, t.outputs, t)
