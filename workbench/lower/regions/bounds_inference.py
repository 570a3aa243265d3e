"""Bounds inference: what the readers of a stage access, and the region that it therefore computes."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count

from workbench.analysis.ranges import ranges
from workbench.arith.expr import FALSE, ZERO, Call, Const, Expr, Var, all_of, as_int, call, conjuncts
from workbench.arith.prover import is_never, is_static, variables_of
from workbench.arith.simplify import bounds, simplify
from workbench.diagnostics import Kind, refusal
from workbench.ir.domain import ParallelType
from workbench.ir.op import Load, Mapped, OutOfBoundsMode, clamped
from workbench.ir.state import State
from workbench.ir.tensor import Memory, Tensor
from workbench.ir.transforms import Split
from workbench.lower.binding import Binding
from workbench.lower.plan.indexing import within
from workbench.lower.plan.stage import Loop, Stage
from workbench.lower.regions.region import EMPTY, BufferDim, Region, Span, narrowing_predicates, slide, span
from workbench.schedule.primitives.compute_at import StoreAt

_WIDEST = 1 << 32  # of the range of a value from data, beyond which it counts as unbounded
_ARITHMETIC = ("add", "sub", "neg", "mul", "floordiv", "min", "max", "cast")


@dataclass(frozen=True, slots=True)
class Access:
    """`reader` may read `element` wherever `premise` holds. A value from data is a variable of its own."""

    reader: Stage
    load: Load
    element: tuple[Expr, ...]
    premise: Expr


def accesses(state: State, tensor: Tensor, readers: Iterable[Stage], binding: Binding) -> Iterator[Access]:
    """The reads of a tensor that can happen, as arithmetic on loop variables alone."""
    shape, stored = binding.shape(tensor), binding.stored_shape(tensor)
    for reader, load, guard in ((stage, *each) for stage in readers for each in _guarded_loads(stage)):
        if load.tensor != tensor.id or 0 in shape:
            continue
        element, premises = list(reader.element_read(load, tensor)), [guard]
        for axis, (index, size) in enumerate(zip(element, shape, strict=True)):
            if not is_static(index):
                element[axis] = stand_in(state, reader, load, axis)
            elif isinstance(load.indices[axis], Mapped):
                continue
            elif load.policy is OutOfBoundsMode.CLAMP:
                element[axis] = simplify(clamped(index, Const(size)))
            else:
                premises += within(index, size)
        element = [ZERO if size == 1 else index for index, size in zip(element, stored, strict=True)]
        if not is_never(premise := simplify(all_of(premises))):
            yield Access(reader, load, tuple(element), premise)


def _guarded_loads(stage: Stage) -> Iterator[tuple[Load, Expr]]:
    """Each load of a stage, with the conditions on its loops that hold wherever the load is evaluated."""
    terms = stage.op.expressions if stage.op.update else stage.op.values
    pending = [(value, stage.compute_predicate) for value in terms]
    pending += [(value, stage.write_predicate) for value in stage.op.values if stage.op.update]
    pending += [(stage.op.epilogue, stage.write_predicate)] if stage.op.epilogue else []
    seen = set[tuple[Expr, Expr]]()
    for expr, guard in pending:  # which grows
        if (expr, guard) in seen:
            continue
        seen.add((expr, guard))
        if isinstance(expr, Load):
            yield expr, guard
        guards = [guard] * len(expr.children)
        if isinstance(expr, Call) and expr.function == "where":
            condition = stage.in_loop_indices(expr.args[0])
            for side, test in ((1, condition), (2, call("not", condition))):
                guards[side] = all_of([guard, *map(simplify, filter(is_static, conjuncts(test)))])
        pending += zip(expr.children, guards, strict=True)


def stand_in(state: State, reader: Stage, load: Load, axis: int) -> Expr:
    """An index that comes from data, with a variable for each part that does, and kept in bounds."""
    binding, numbers = reader.sizes.binding, count()
    scope, size = ranges(state, binding.values).within(reader.tensor), binding.shape(state[load.tensor])[axis]

    def between(low: int, high: int) -> Expr:
        return Var(f"data{axis}_{next(numbers)}", high - low + 1) + low

    def visit(expr: Expr) -> Expr | None:
        if is_static(here := reader.in_loop_indices(expr)) and expr.dtype.is_integer:
            return here
        low, high = scope.range_of(expr)
        is_exact = expr.dtype.is_integer and (low, high) != expr.dtype.limits  # else it may have wrapped
        if isinstance(expr, Call) and expr.function in _ARITHMETIC and is_exact:
            parts = [part for arg in expr.args if arg.dtype.is_integer and (part := visit(arg))]
            if len(parts) == len(expr.args):
                return parts[0] if expr.function == "cast" else call(expr.function, *parts)
        return between(low, high) if 0 <= high - low < _WIDEST else None

    index = visit(load.indices[axis])
    if index is None or not is_static(index):
        low, high = (min(max(end, 0), size - 1) for end in scope.range_of(load.indices[axis]))
        index = between(min(low, high), high)
    return simplify(clamped(index, Const(size)))


def fixed_loops(state: State, tensor: Tensor, outer: Sequence[Loop]) -> list[Loop]:
    """The loops that have a region for each iteration. What threads share must hold what all of them read."""
    memory = state.memory(tensor)
    has_threads = any(axis.parallel.is_thread for axis in tensor.domain(tensor.loop))
    is_joint = memory is Memory.SHARED or (memory is Memory.GLOBAL and has_threads)
    return [loop for loop in outer if not (is_joint and loop.parallel.is_thread)]


class RegionInference:
    """Finds the `region` of an attached stage. `outer` are the loops around it, and `readers` its consumers.

    >>> f = wb.Fusion()
    >>> x = f.input("x", (34,))
    >>> t = wb.compute((34,), lambda i: x[i] * 2, name="t")
    >>> y = f.output(wb.compute((32,), lambda i: t[i] + t[i + 2], name="y")).split(0, 8)
    >>> t.region().shape
    (34,)
    >>> t.compute_at(y, 1).region().shape
    (10,)
    """

    def __init__(
        self, state: State, binding: Binding, tensor: Tensor, outer: Sequence[Loop], readers: Sequence[Stage]
    ) -> None:
        self._state, self._binding, self._tensor, self._outer = state, binding, tensor, outer
        stored = (tensor, *map(state.__getitem__, tensor.siblings))
        self._accesses = [access for each in stored for access in accesses(state, each, readers, binding)]
        self._fixed = {loop.var for loop in fixed_loops(state, tensor, outer)}
        self.notes: list[str] = []
        spans = list(self._spans())
        self.region = self._sliding(spans) or self._recomputed(spans)

    def _reads(self, axis: int) -> list[tuple[Expr, Expr]]:
        return list(dict.fromkeys((access.element[axis], access.premise) for access in self._accesses))

    def _spans(self) -> Iterator[Span]:
        tensor = self._tensor
        # Loops that were propagated into a reshape run over its operand's axes, which have no region.
        is_whole = not set(tensor.history(tensor.logical)) <= set(tensor.history(tensor.loop))
        for axis, size in enumerate(self._binding.stored_shape(tensor)):
            if is_whole or tensor.visible[axis] in tensor.constrained:
                yield Span(ZERO, size, 0, size - 1)
            else:
                yield self._rounded(axis, span(self._reads(axis), self._fixed, size), size)

    def _rounded(self, axis: int, box: Span, size: int) -> Span:
        """The span grown to a whole number of tiles, where the tensor has the elements."""
        splits = (t for t in self._tensor.history(self._tensor.loop) if isinstance(t, Split))
        split = next((t for t in splits if t.source == self._tensor.visible[axis]), None)
        if split is None or not split.tail.grows_region or box == EMPTY:
            return box
        factor = self._binding.evaluate(split.factor)
        extent = math.ceil(box.extent / factor) * factor
        if extent == box.extent or extent > size:
            return box
        if (start := as_int(box.start)) is not None:
            start = min(start, size - extent)
            return Span(ZERO + start, extent, start, start + extent - 1)
        if bounds(box.start)[1] + extent > size:
            self.notes.append(
                f"The region of {self._tensor.name} is rounded up to {extent} along axis {axis}. At the "
                "edge that extends beyond the tensor, so a guard remains."
            )
        return replace(box, extent=extent, last=size - 1)

    def _recomputed(self, spans: Sequence[Span]) -> Region:
        """A region that is computed afresh in each iteration."""
        dims = tuple(BufferDim(box.start, max(box.extent, 1)) for box in spans)
        if not self._accesses:
            return Region(tuple(spans), dims, FALSE)
        regions = filter(None, (access.reader.region for access in self._accesses))
        warm_up = tuple(dict.fromkeys(var for each in regions for var in each.warm_up if var in self._fixed))
        first, *others = (conjuncts(access.premise) for access in self._accesses)
        tests = [t for t in first if variables_of(t) <= self._fixed and all(t in other for other in others)]
        for axis, box in enumerate(spans):
            if self._tensor.visible[axis] not in self._tensor.constrained:
                tests += narrowing_predicates(axis, box, self._reads(axis), self._fixed, warm_up)
        return Region(tuple(spans), dims, all_of(tests), warm_up=warm_up)

    def _sliding(self, spans: Sequence[Span]) -> Region | None:
        """The region of a stage that is stored further out than it is computed, if it keeps anything."""
        tensor = self._tensor
        if tensor.stored_at is None or not self._accesses:
            return None
        depth = len(self._state.enclosing_axes(tensor.stored_at)) if tensor.stored_at.position else 0
        between = [loop for loop in dict.fromkeys(self._outer[depth:]) if loop.var.extent > 1]
        for loop in reversed(between):
            self._require_serial(loop)
        is_private = self._state.memory(tensor) is Memory.LOCAL
        types = [axis.parallel for axis in tensor.domain(tensor.loop) if not axis.is_reduction]
        if spread := [p for p in types if p.is_block or (p.is_thread and is_private)]:
            self.notes.append(
                f"{tensor.name} is computed again in each iteration, although it is stored further out: its "
                f"{spread[0]} loop would leave the reusable values in the memory of another thread or block."
            )
            return None
        region, obstacles = slide(spans, [loop.var for loop in between], self._fixed)
        for var, reason in obstacles.items():
            owner, at = self._owner(next(loop for loop in self._outer if loop.var == var))
            self.notes.append(
                f"The window of {tensor.name} cannot slide along axis {at} of {owner.name}: {reason}. The "
                "elements that overlap are computed again."
            )
        return region if region.slides else replace(self._recomputed(spans), kept_across=region.kept_across)

    def _owner(self, loop: Loop) -> tuple[Tensor, int]:
        attached = {axis.id for axis in self._state.enclosing_axes(self._tensor.placement)}
        axis = next(axis for axis in loop.axes if axis in attached)
        owner = self._state[self._state.owners[axis]]
        return owner, owner.loop.index(axis)

    def _require_serial(self, loop: Loop) -> None:
        """Inlining can make a loop parallel through another tensor's axis, which the step does not see."""
        if loop.parallel.is_launch or loop.parallel is ParallelType.VECTORIZE:
            tensor, (owner, at) = self._tensor, self._owner(loop)
            message = (
                f"{tensor.name} is stored outside axis {at} of {owner.name}, which is {loop.parallel}, and "
                "computed inside it, so the iterations of that loop would race on the same buffer. Store "
                "it inside that loop."
            )
            culprits, fix = [tensor.id, owner.id], StoreAt(tensor.id, owner.id, at + 1)
            raise refusal(Kind.STORE_RACE, message, tensors=culprits, axes=loop.axes, fixes=[fix])
