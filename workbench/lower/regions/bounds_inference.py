"""What `compute_at` and `store_at` come to for one stage, at the sizes of a call."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from workbench.arith.expr import FALSE, ZERO, Expr, Var, all_of, as_int, conjuncts
from workbench.arith.prover import is_never, variables_of
from workbench.arith.simplify import bounds
from workbench.diagnostics import Kind, refusal
from workbench.ir.domain import ParallelType
from workbench.ir.memory_space import enclosing_axes
from workbench.ir.state import State
from workbench.ir.tensor import Memory, Tensor
from workbench.ir.transforms import Split, Tail
from workbench.lower.binding import Binding
from workbench.lower.plan.stage import Loop, Stage
from workbench.lower.regions.accesses import Access, accesses
from workbench.lower.regions.region import EMPTY, BufferDim, Region, Span, narrowings, span
from workbench.lower.regions.sliding_window import slide
from workbench.schedule.primitives.compute_at import StoreAt


def live_accesses(state: State, tensor: Tensor, readers: Sequence[Stage]) -> list[Access]:
    found = (access for reader in readers for access in accesses(state, reader, tensor))
    return [access for access in found if not is_never(access.premise)]


def fixed_loops(state: State, tensor: Tensor, outer: Sequence[Loop]) -> list[Loop]:
    """Those that have a region for each iteration. What threads share must hold what all of them read."""
    memory = state.memory(tensor)
    has_threads = any(axis.parallel.is_thread for axis in tensor.domain(tensor.loop))
    is_joint = memory is Memory.SHARED or (memory is Memory.GLOBAL and has_threads)
    return [loop for loop in outer if not (is_joint and loop.parallel.is_thread)]


def _types(tensor: Tensor) -> list[ParallelType]:
    return [axis.parallel for axis in tensor.domain(tensor.loop) if not axis.is_reduction]


class Placer:
    """`outer` are the loops round the stage, and `readers` the stages that read it."""

    def __init__(
        self, state: State, binding: Binding, tensor: Tensor, outer: Sequence[Loop], readers: Sequence[Stage]
    ) -> None:
        self._state, self._binding, self._tensor, self._outer = state, binding, tensor, outer
        self._accesses = live_accesses(state, tensor, readers)
        self._fixed = {loop.var for loop in fixed_loops(state, tensor, outer)}
        self.notes: list[str] = []
        spans = list(self._spans())
        self.region = self._sliding(spans) or self._standing(spans)

    def _reads(self, axis: int) -> list[tuple[Expr, Expr]]:
        return list(dict.fromkeys((access.element[axis], access.premise) for access in self._accesses))

    def _spans(self) -> Iterator[Span]:
        tensor = self._tensor
        # Loops that were propagated into a reshape run over its operand's axes, which have no region.
        is_whole = not set(tensor.history(tensor.logical)) <= set(tensor.history(tensor.loop))
        for axis, size in enumerate(self._binding.stored_shape(tensor)):
            if is_whole:
                yield Span(ZERO, size, 0, size - 1)
            else:
                yield self._rounded(axis, span(self._reads(axis), self._fixed, size), size)

    def _rounded(self, axis: int, box: Span, size: int) -> Span:
        """Grown to a whole number of tiles, where the tensor has the elements."""
        splits = (t for t in self._tensor.history(self._tensor.loop) if isinstance(t, Split))
        split = next((t for t in splits if t.source == self._tensor.visible[axis]), None)
        if split is None or split.tail is not Tail.ROUND_UP or box == EMPTY:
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
                f"The region of {self._tensor.name} is rounded up to {extent} along axis {axis}, which "
                "at the edge is more than it has, so a guard remains."
            )
        return replace(box, extent=extent, last=size - 1)

    def _standing(self, spans: Sequence[Span]) -> Region:
        """A region that is computed afresh in each iteration."""
        shelves = tuple(BufferDim(box.start, max(box.extent, 1)) for box in spans)
        if not self._accesses:
            return Region(tuple(spans), shelves, FALSE)
        slid = (
            var for access in self._accesses if access.reader.region for var in access.reader.region.warming
        )
        warming = tuple(var for var in dict.fromkeys(slid) if var in self._fixed)
        first, *others = (conjuncts(access.premise) for access in self._accesses)
        tests = [t for t in first if variables_of(t) <= self._fixed and all(t in other for other in others)]
        for axis, box in enumerate(spans):
            tests += narrowings(axis, box, self._reads(axis), self._fixed, warming)
        return Region(tuple(spans), shelves, all_of(tests), warming=warming)

    def _sliding(self, spans: Sequence[Span]) -> Region | None:
        tensor = self._tensor
        if tensor.stored_at is None or not self._accesses:
            return None
        depth = len(enclosing_axes(tensor.stored_at, self._state.tensors)) if tensor.stored_at.position else 0
        between = [loop for loop in dict.fromkeys(self._outer[depth:]) if loop.var.extent > 1]
        for loop in reversed(between):
            self._require_serial(loop)
        is_private = self._state.memory(tensor) is Memory.LOCAL
        if spread := [p for p in _types(tensor) if p.is_block or (p.is_thread and is_private)]:
            self.notes.append(
                f"{tensor.name} is computed again in each iteration, though it is stored further out: "
                f"its {spread[0]} loop would leave what can be reused in another's memory."
            )
            return None
        region, stuck = slide(spans, [loop.var for loop in between], self._fixed)
        self.notes += [
            f"The window of {tensor.name} cannot slide along {self._name(each.var)}: {each.reason}. "
            "What overlaps is computed again."
            for each in stuck
        ]
        return region if region.slides else replace(self._standing(spans), kept_across=region.kept_across)

    def _owner(self, loop: Loop) -> tuple[Tensor, int]:
        hosts = {axis.id for axis in enclosing_axes(self._tensor.placement, self._state.tensors)}
        axis = next(axis for axis in loop.axes if axis in hosts)
        owner = self._state[self._state.owners[axis]]
        return owner, owner.loop.index(axis)

    def _name(self, var: Var) -> str:
        owner, at = self._owner(next(loop for loop in self._outer if loop.var == var))
        return f"axis {at} of {owner.name}"

    def _require_serial(self, loop: Loop) -> None:
        """Inlining can make a loop parallel through another tensor's axis, which the step does not see."""
        if loop.parallel.is_launch or loop.parallel is ParallelType.VECTORIZE:
            tensor, (owner, at) = self._tensor, self._owner(loop)
            message = (
                f"{tensor.name} is stored outside axis {at} of {owner.name}, which is {loop.parallel}, and "
                "computed inside it, so its iterations would race for the buffer. Store it inside that loop."
            )
            fix = StoreAt(tensor.id, owner.id, at + 1)
            raise refusal(
                Kind.STORE_RACE, message, tensors=[tensor.id, owner.id], axes=loop.axes, fixes=[fix]
            )
