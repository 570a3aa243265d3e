"""A stage is an op with its loops: its coordinates at each point of them, and where those are valid."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from workbench.arith.expr import TRUE, ZERO, Const, Expr, Symbol, Var, all_of, call, const, find, rewrite
from workbench.arith.prover import simplified_if_static
from workbench.arith.simplify import simplify
from workbench.ir.domain import AxisId, ParallelType
from workbench.ir.op import Load, Mapped, Op, Position
from workbench.ir.tensor import Tensor
from workbench.ir.transforms import Split
from workbench.lower.plan.axis_space import Extents
from workbench.lower.plan.indexing import IndexMap, Indices, backward, within
from workbench.lower.regions.region import Region


@dataclass(frozen=True, eq=False)
class Loop:
    """One set of the loop graph, as it runs.

    A block or thread loop's variable has the loop's own extent, which may be less than the launch's.
    """

    var: Var
    parallel: ParallelType
    axes: tuple[AxisId, ...]

    @property
    def is_serial(self) -> bool:
        """Whether one thread goes round it more than once."""
        return not self.parallel.is_launch and self.var.extent > 1


@dataclass(frozen=True, eq=False)
class Stage:
    tensors: tuple[Tensor, ...]  # the op's outputs, which share one loop nest
    loops: tuple[Loop, ...]  # one for each loop axis
    index_map: IndexMap
    sizes: Extents  # of the whole tensor, where the map's may be a region's
    attach_loops: tuple[Loop, ...] = ()  # those that compute_at put it in
    region: Region | None = None
    spread_over: tuple[Loop, ...] = ()  # the block and thread loops of its hosts that every reader uses
    notes: tuple[str, ...] = ()  # where it does something other than the schedule says

    @property
    def tensor(self) -> Tensor:
        return self.tensors[0]

    @property
    def op(self) -> Op:
        assert self.tensor.op
        return self.tensor.op

    @cached_property
    def reduction_loops(self) -> tuple[Loop, ...]:
        axes = self.tensor.domain(self.tensor.loop)
        return tuple(loop for loop, axis in zip(self.loops, axes, strict=True) if axis.is_reduction)

    @cached_property
    def used_loops(self) -> tuple[Loop, ...]:
        """Those that tell elements, or terms of a reduction, apart. Any other only repeats the work."""
        nodes = (*self.index_map.coordinates.values(), *(node for node, _ in self.indices.tests))
        numbers = {number for node in nodes for number in node.loops}
        # Even a reduction loop whose only term is its first says which thread holds the partial result.
        numbers |= {number for number, loop in enumerate(self.loops) if loop in self.reduction_loops}
        own = [loop for number, loop in enumerate(self.loops) if number in numbers and loop.var.extent > 1]
        if self.region is None:
            return tuple(own)
        moving = find(Var, *self.region_starts.values(), self.region.is_needed)
        taken = {loop.parallel for loop in own}
        spread = (loop for loop in self.spread_over if loop.parallel not in taken)
        # Nested hosts may each have a loop of one type. The innermost is the one that the stage is under.
        hosts = {
            loop.var.name: loop for loop in (*spread, *(x for x in self.attach_loops if x.var in moving))
        }
        return *hosts.values(), *own

    @cached_property
    def region_starts(self) -> Mapping[AxisId, Expr]:
        spans = self.region.spans if self.region else ()
        return {axis: span.start for axis, span in zip(self.tensor.visible, spans, strict=False)}

    @cached_property
    def _region_predicate(self) -> Expr:
        return self.region.computes(self.element) if self.region else TRUE

    @cached_property
    def result_loops(self) -> tuple[Loop, ...]:
        return tuple(loop for loop in self.used_loops if loop not in self.reduction_loops)

    @cached_property
    def indices(self) -> Indices:
        return self.index_map.evaluate([loop.var for loop in self.loops])

    @cached_property
    def logical(self) -> Mapping[AxisId, Expr]:
        """The index along each logical axis."""
        found = {axis: self.indices.values[node] for axis, node in self.index_map.coordinates.items()}
        return {
            axis: simplify(found.get(axis, ZERO) + self.region_starts.get(axis, ZERO))
            for axis in self.tensor.logical
        }

    @property
    def element(self) -> tuple[Expr, ...]:
        return tuple(self.logical[axis] for axis in self.tensor.visible)

    @cached_property
    def _from_root(self) -> Mapping[AxisId, Expr]:
        values = dict(self.logical)
        for transform in reversed(self.tensor.history(self.tensor.logical)):
            found = backward(transform, [values[axis] for axis in transform.outputs], self.sizes)
            values.update(zip(transform.inputs, found, strict=True))
        return values

    def is_reduced(self, numbers: frozenset[int]) -> set[bool]:
        """Whether the loops of these numbers are reductions: {True}, {False}, both or neither."""
        return {self.loops[n] in self.reduction_loops for n in numbers if self.loops[n].var.extent > 1}

    @cached_property
    def write_predicate(self) -> Expr:
        """Where the loops stand at a real element."""
        tests = [test for node, test in self.indices.tests if True not in self.is_reduced(node.loops)]
        return simplify(all_of([*tests, *self._in_range(self.tensor.visible), self._region_predicate]))

    @cached_property
    def compute_predicate(self) -> Expr:
        """Where the body is evaluated. For a reduction, that is once for each term."""
        tensor, values = self.tensor, self.indices.values
        tests = [test for _, test in self.indices.tests]
        tests += [*self._in_range(tensor.logical), self._region_predicate]
        # An rfactor leaves its splits between the root and the logical domain.
        tests += self._in_range([t.source for t in tensor.history(tensor.logical) if isinstance(t, Split)])
        tests += [
            call("eq", values[x], 0)
            for x in self.index_map.redundant_axes
            if True in self.is_reduced(x.loops)
        ]
        return simplify(all_of(tests))

    def _in_range(self, axes: Sequence[AxisId]) -> Iterator[Expr]:
        for axis in self.tensor.domain(axes):
            yield from within(self._from_root[axis.id], self.sizes.binding.evaluate(axis.extent))

    def in_loop_indices(self, expr: Expr) -> Expr:
        """An expression of the op, in terms of the loops and the sizes of the call. Loads stay loads."""
        sizes = self.sizes.binding.sizes

        def rule(part: Expr) -> Expr:
            if isinstance(part, Position | Mapped):
                return self._from_root[self.tensor.root[part.axis]]
            if isinstance(part, Symbol) and part.name in sizes:
                return const(sizes[part.name], part.dtype)
            return part

        return rewrite(expr, rule)

    def element_read(self, load: Load, producer: Tensor) -> tuple[Expr, ...]:
        """The element of the producer that a load reads."""
        return tuple(
            Const(0)
            if axis.is_broadcast and isinstance(index, Mapped)
            else simplified_if_static(self.in_loop_indices(index))
            for axis, index in zip(producer.domain(producer.visible), load.indices, strict=True)
        )
