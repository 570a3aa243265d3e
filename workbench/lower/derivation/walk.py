"""One stage's path from its loops to its root axes: the index along each axis, and the tests on the way.

Each split may add holes, so each has a test. With all of those, every index on the path is in range, and the
points that pass match the elements one to one. A test is dropped only where the others imply it.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import cached_property

from workbench.arith.expr import ONE, TRUE, ZERO, Const, Expr, IndexVar, Symbol, Var, call, conjuncts, rewrite
from workbench.arith.simplify import simplify
from workbench.ids import AxisId
from workbench.ir.domain import IterDomain, ParallelType
from workbench.ir.op import Mapped, OpKind, Position
from workbench.ir.transforms import Additional, Merge, Resize, Sizes, Split, Transform
from workbench.lower.derivation.model import AxisIndex, LoopVariable, Predicate
from workbench.lower.derivation.setting import Setting
from workbench.lower.plan.indexing import DerivedIndex, IndexNode, IndexStep, root_indices
from workbench.lower.plan.stage import Loop, Stage


class Walk:
    """A node's index may be `given`, to ask what other loops would do. Tests land in `kept` or `dropped`."""

    def __init__(self, setting: Setting, stage: Stage, given: Mapping[IndexNode, Expr] | None = None) -> None:
        self.setting, self.stage, self._axes = setting, stage, setting.space.promotion.axes
        variables, path = list(map(setting.variable, stage.loops)), stage.index_map
        self.window = setting.window(stage)
        self.indices = path.evaluate(variables, self.window.extents, given)
        found, starts = {x: self.indices[node].value for x, node in path.logical.items()}, self.window.starts
        # An update copies its starting values in loops of its own, along the axes that have no other.
        self.copying = {x: self._copy_loop(x, var) for x, var in stage.unlooped.items()}
        found |= {axis: loop.index for axis, loop in self.copying.items()}
        self.logical = {x: simplify(found.get(x, ZERO) + starts.get(x, ZERO)) for x in stage.tensor.logical}
        self.element = tuple(self.logical[axis] for axis in stage.tensor.visible)
        self.root = root_indices(stage.tensor, self.logical, stage.sizes)
        self.kept: list[Predicate] = []
        self.dropped: list[Predicate] = []
        self.repeats: list[AxisIndex] = []  # the axes along which an element is computed again
        self._test_path()
        self._test_root()
        self._test_repeats()
        self._test_logical()

    @cached_property
    def loops(self) -> list[LoopVariable]:
        """Nested stages may each have a loop of one parallel type. The one that is used stands for them."""
        stage, own = self.stage, dict(zip(self.stage.loops, self.stage.tensor.loop, strict=True))
        chosen = {loop.var.name: loop for loop in (*stage.attach_loops, *stage.loops, *stage.used_loops)}
        return [self._variable(loop, own.get(loop, loop.axes[-1])) for loop in chosen.values()] + [
            *self.copying.values()
        ]

    def _copy_loop(self, axis: AxisId, var: Var) -> LoopVariable:
        return self._variable(Loop(var, ParallelType.SERIAL, (axis,)), axis)

    def _variable(self, loop: Loop, axis: AxisId) -> LoopVariable:
        index, runs_as = self.setting.variable(loop), self.setting.space.promotion.promoted(axis)
        if isinstance(index, IndexVar):
            return LoopVariable(index, index.name, index.extent, loop.parallel, axis, runs_as)
        return LoopVariable(index, loop.var.name, Const(loop.var.extent), loop.parallel, axis, runs_as)

    def rows(self) -> Iterator[AxisIndex]:
        """Each axis from the loops to the root, after those that its index follows from."""
        stage, tensor = self.stage, self.stage.tensor
        for loop in self.loops:
            yield AxisIndex(self._axes[loop.axis], loop.extent, "loop", (), loop.index, loop.index)
            if loop.runs_as != loop.axis:
                promoted = self._axes[loop.runs_as]
                yield AxisIndex(promoted, loop.extent, "promotion", (loop.axis,), loop.index, loop.index)
        yield from (
            self.row(x, index, self.window.extents) for x, index in self.indices.items() if index.step
        )
        for axis in tensor.domains.looped(tensor.logical):
            node, value = stage.index_map.logical.get(axis), self.logical[axis]
            size, sources = stage.sizes.extent(axis), (node.axis,) if node else ()
            inside = self.indices[node].value if node else ZERO
            if (start := self.window.starts.get(axis, ZERO)) != ZERO:
                yield AxisIndex(self._axes[axis], size, "region's start", sources, start + inside, value)
            elif node is None or node.axis != axis:
                yield AxisIndex(
                    self._axes[axis], size, "mapped" if node else "one element", sources, value, value
                )
        for transform in self._to_root:
            raw = transform.backward([self.root[axis] for axis in transform.outputs], stage.sizes)
            for axis, each in zip(transform.inputs, raw, strict=True):
                size = stage.sizes.extent(axis)
                yield AxisIndex(self._axes[axis], size, transform, transform.outputs, each, self.root[axis])

    def row(self, node: IndexNode, index: DerivedIndex, sizes: Sizes) -> AxisIndex:
        step, axis = index.step, self._axes[node.axis]
        others = () if step is None else step.outputs if node in step.inputs else step.inputs
        sources, via = tuple(other.axis for other in others), step.transform if step else "loop"
        return AxisIndex(axis, sizes.extent(axis.id), via, sources, index.raw, index.value)

    def in_loop_indices(self, expr: Expr) -> Expr:
        """An expression of the op, in terms of the loops. Loads stay loads."""

        def rule(part: Expr) -> Expr:
            if isinstance(part, Position | Mapped):
                return self.root[self.stage.tensor.root[part.axis]]
            is_size = isinstance(part, Symbol) and part.name in self.setting.binding.sizes
            return self.setting.value(part) if is_size else part

        return rewrite(expr, rule)

    @cached_property
    def _to_root(self) -> list[Transform]:
        """The transforms from the logical axes back to the root, unless the loops were made from the root."""
        ahead = {step.transform for step in self.stage.index_map.steps if not step.is_backward}
        return [t for t in reversed(self.stage.tensor.history(self.stage.tensor.logical)) if t not in ahead]

    def resize_tests(self) -> Iterator[Predicate]:
        """The tests that the root index of a pad or a slice is inside its operand."""
        for resize in self._to_root:
            if isinstance(resize, Resize):
                size, axis = self.setting.value(self._axes[resize.source].size), self._axes[resize.source]
                index = self.root[resize.source]
                yield Predicate(
                    index >= 0, axis, resize, "smaller indices are padding, where nothing is read"
                )
                yield Predicate(
                    index < size, axis, resize, "larger indices are padding, where nothing is read"
                )

    def _test_path(self) -> None:
        # Towards the loops, so that each test knows those nearer to the logical axes, which may imply it.
        capped: dict[IndexNode, IterDomain] = {}  # each node that the test of some axis keeps in range
        sizes = self.window.extents
        for step in reversed([step for step in self.stage.index_map.steps if step.is_backward]):
            transform = step.transform
            if isinstance(transform, Merge) and step.inputs[0] in capped:
                capped[step.outputs[0]] = capped[step.inputs[0]]
            elif isinstance(transform, Split):
                [node] = step.inputs
                if self._test_split(transform, self.indices[node].value, sizes, capped.get(node)):
                    capped[node] = self._axes[node.axis]
                if node in capped and sizes.last_tile(transform) is None:
                    capped[step.outputs[0]] = capped[node]
            elif isinstance(transform, Resize):
                self._test_resize(step)

    def _test_split(self, split: Split, index: Expr, sizes: Sizes, cap: IterDomain | None = None) -> bool:
        """Whether the test is kept."""
        axis, size = self._axes[split.source], sizes.extent(split.source)
        test, factor = split.predicates([index], sizes)[split.source], sizes.value(split.factor)
        holes = simplify(sizes.extent(split.outer) * sizes.extent(split.inner) - size)
        if holes == ZERO or simplify(size % factor) == ZERO:
            self.dropped.append(Predicate(test, axis, split, "the split is divisible, so it makes no holes"))
        elif simplify(test) == TRUE:
            is_shifted = sizes.last_tile(split) is not None
            reason = "the last tile is shifted inwards" if is_shifted else "the loops never reach a hole"
            self.dropped.append(Predicate(test, axis, split, reason, holes))
        elif cap:
            reason = (
                f"the predicate of {cap.name} implies it: {axis.name} is an outer part of that axis, so "
                "each of its holes lies beyond the end of that axis"
            )
            self.dropped.append(Predicate(test, axis, split, reason, holes))
        else:
            reason = f"the split {'is' if isinstance(holes, Const) else 'may be'} indivisible"
            if sizes.last_tile(split) is not None:
                reason = "the last tile is shifted inwards, but the axis may be shorter than one tile"
            self.kept.append(Predicate(test, axis, split, reason, holes))
            return True
        return False

    def _test_resize(self, step: IndexStep) -> None:
        [node], resize = step.inputs, step.transform
        assert isinstance(resize, Resize)
        tests = conjuncts(self.indices[node].predicate or TRUE)
        for test, side, margin in zip(tests, ("left", "right"), (resize.left, resize.right), strict=True):
            if simplify(self.setting.value(margin) <= 0) == TRUE:
                reason = f"the resize adds nothing on the {side}"
                self.dropped.append(Predicate(test, self._axes[node.axis], resize, reason))
            else:
                reason = f"the resize adds holes on the {side}"
                self.kept.append(Predicate(test, self._axes[node.axis], resize, reason))

    def _test_root(self) -> None:
        """An rfactor leaves its splits between the root and the logical domain, and so does a reshape."""
        for split in self._to_root:
            if isinstance(split, Split) and self.stage.op.kind is OpKind.RESHAPE:
                test = split.predicates([self.root[split.source]], self.stage.sizes)[split.source]
                reason = "a reshape keeps the number of elements, so its split is divisible"
                self.dropped.append(Predicate(test, self._axes[split.source], split, reason))
            elif isinstance(split, Split):
                self._test_split(split, self.root[split.source], self.stage.sizes)

    def _test_repeats(self) -> None:
        stage = self.stage
        for loop, axis in zip(stage.loops, stage.tensor.domain(stage.tensor.loop), strict=True):
            if loop.parallel in self.setting.threads[stage].compute.first_only and loop.var.extent > 1:
                reason = (
                    f"every {loop.parallel} index would compute the same element, so only index 0 computes it"
                )
                test = call("eq", self.setting.variable(loop), 0)
                self.kept.append(Predicate(test, axis, None, reason))
        for node in stage.index_map.redundant_axes:
            axis, index = self._axes[node.axis], self.indices[node]
            if self.window.extents.extent(node.axis) == ONE or simplify(index.value) == ZERO:
                continue  # the tests on the path keep it in range, so it is 0
            if any(x.condition == call("eq", index.value, 0) for x in self.kept):
                continue
            if True in stage.is_reduced(node):
                reason = "a reduction must accumulate each term only once"
                self.kept.append(Predicate(index.value < 1, axis, None, reason))
            elif split := self._split_of_one(node):
                reason = (
                    "the axis that was split has one element (a kernel may recompute that element instead)"
                )
                self.kept.append(Predicate(index.value < 1, axis, split, reason))
            else:
                self.repeats.append(self.row(node, index, self.window.extents))

    def _split_of_one(self, node: IndexNode) -> Split | None:
        """The split that made a redundant axis out of one element, unless a consumer may need its copies."""
        tensor, loops = self.stage.tensor, [self.stage.tensor.loop[at] for at in node.loops]
        if node.axis not in tensor.axes or any(map(self.setting.space.promotion.is_promoted, loops)):
            return None
        history = tensor.history([node.axis])
        if any(isinstance(t, Additional) for t in history) or tensor.placement:
            return None
        splits = (t for t in reversed(history) if isinstance(t, Split))
        return None if tensor.consumers and tensor.axes[node.axis].is_broadcast else next(splits, None)

    def _test_logical(self) -> None:
        stage, tested = self.stage, {each.axis for each in (*self.kept, *self.dropped)}
        for axis in stage.tensor.domain(stage.tensor.logical):
            size, node = self.setting.value(axis.extent), stage.index_map.logical.get(axis.id)
            if size == ZERO:
                self.kept.append(Predicate(self.logical[axis.id] < size, axis, None, "the axis is empty"))
            elif axis.id in self.window.starts:
                tests = self.logical[axis.id] >= 0, self.logical[axis.id] < size
                self._add(tests, axis, "the region may extend beyond the tensor")
            elif node and size != ONE and self._axes[node.axis] not in tested:
                step = self.indices[node].step
                reason = (
                    "the axis is derived from axes that are in range"
                    if step
                    else "the loop's own bounds guarantee it"
                )
                test = self.logical[axis.id] < size
                self.dropped.append(Predicate(test, axis, step.transform if step else None, reason))
        self._add(self.window.needed, None, "no consumer reads the elements outside this range")
        if stage.region:
            reason = (
                "the other elements are still in the buffer from an earlier iteration, or are not read in "
                "this one"
            )
            self._add(conjuncts(stage.region.computes(self.element)), None, reason)

    def _add(self, tests: tuple[Expr, ...], axis: IterDomain | None, reason: str) -> None:
        for test in tests:
            if simplify(test) not in (TRUE, *(simplify(each.condition) for each in self.kept)):
                self.kept.append(Predicate(test, axis, None, reason))
