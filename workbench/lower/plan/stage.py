"""A stage is an op with its loops: the element at each point of them, and the predicates that guard it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from workbench.arith.expr import ZERO, Const, Expr, Symbol, Var, all_of, call, const, find, rewrite
from workbench.arith.prover import simplified_if_static
from workbench.arith.simplify import simplify
from workbench.ids import AxisId
from workbench.ir.domain import ParallelType
from workbench.ir.op import Load, Mapped, Op, Position, Sort
from workbench.ir.tensor import Tensor
from workbench.lower.plan.axis_space import Extents
from workbench.lower.plan.indexing import DerivedIndex, IndexMap, IndexNode, root_indices, within
from workbench.lower.regions.region import Region


@dataclass(frozen=True, eq=False)
class Loop:
    """One loop of the kernel, which is one group of the loop ID graph. `axes` are the axes that share it.

    A block or thread loop's variable has the loop's own extent, which may be less than the launch's.
    """

    var: Var
    parallel: ParallelType
    axes: tuple[AxisId, ...]

    @property
    def is_serial(self) -> bool:
        """Whether one thread runs more than one of its iterations."""
        return not self.parallel.is_launch and self.var.extent > 1


@dataclass(frozen=True, eq=False)
class Stage:
    """The computation of one op. A stage that `compute_at` attached computes only its `region` at a time."""

    tensors: tuple[Tensor, ...]  # the op's outputs, which share one loop nest
    loops: tuple[Loop, ...]  # one for each loop axis
    index_map: IndexMap
    extents: Extents  # of its loops, which for an attached stage cover only the region
    sizes: Extents  # of the whole tensor
    attach_loops: tuple[Loop, ...] = ()  # the loops around its attach point
    region: Region | None = None
    spread_over: tuple[Loop, ...] = ()  # the block and thread loops among those that every reader uses
    notes: tuple[str, ...] = ()  # where it does something other than the schedule says
    unlooped: Mapping[AxisId, Var] = field(default_factory=dict)  # an update first copies along these axes
    fewer_trips: Mapping[int, int] = field(
        default_factory=dict
    )  # by position, of loops fused with longer ones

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
        """The loops that tell elements, or terms of a reduction, apart. Any other only repeats the work."""
        nodes = (*self.index_map.logical.values(), *self._split_predicates)
        # Even a reduction loop whose only term is its first says which thread holds the partial result.
        used = {self.loops[position] for node in nodes for position in node.loops}.union(self.reduction_loops)
        own = [loop for loop in self.loops if loop in used and loop.var.extent > 1]
        if self.region is None:
            return tuple(own)
        variables = find(Var, *self.region_starts.values(), self.region.is_needed)
        moving = (loop for loop in self.attach_loops if loop.var in variables)
        spread = (loop for loop in self.spread_over if all(loop.parallel is not x.parallel for x in own))
        # Nested consumers may each have a loop of one type. The stage is under the innermost.
        return *{loop.var.name: loop for loop in (*spread, *moving)}.values(), *own

    @cached_property
    def region_starts(self) -> Mapping[AxisId, Expr]:
        spans = self.region.spans if self.region else ()
        return {axis: span.start for axis, span in zip(self.tensor.visible, spans, strict=False)}

    @cached_property
    def result_loops(self) -> tuple[Loop, ...]:
        return tuple(loop for loop in self.used_loops if loop not in self.reduction_loops)

    @cached_property
    def indices(self) -> Mapping[IndexNode, DerivedIndex]:
        return self.index_map.evaluate([loop.var for loop in self.loops], self.extents)

    @cached_property
    def _split_predicates(self) -> Mapping[IndexNode, Expr]:
        tests = {node: index.predicate for node, index in self.indices.items() if index.predicate}
        return tests | {
            self.index_map.loops[at]: self.loops[at].var < n for at, n in self.fewer_trips.items()
        }

    @cached_property
    def logical(self) -> Mapping[AxisId, Expr]:
        """The index along each logical axis."""
        found = {axis: self.indices[node].value for axis, node in self.index_map.logical.items()}
        found, starts = found | dict(self.unlooped), self.region_starts
        return {x: simplify(found.get(x, ZERO) + starts.get(x, ZERO)) for x in self.tensor.logical}

    @property
    def element(self) -> tuple[Expr, ...]:
        return tuple(self.logical[axis] for axis in self.tensor.visible)

    @cached_property
    def _root(self) -> Mapping[AxisId, Expr]:
        return root_indices(self.tensor, self.logical, self.sizes)

    def is_reduced(self, node: IndexNode) -> set[bool]:
        """Whether the loops that a node depends on are reductions: {True}, {False}, both or neither."""
        return {self.loops[n] in self.reduction_loops for n in node.loops if self.loops[n].var.extent > 1}

    @cached_property
    def write_predicate(self) -> Expr:
        """The condition that the loops stand at a real element."""
        tests = [test for node, test in self._split_predicates.items() if True not in self.is_reduced(node)]
        return simplify(all_of([*tests, *self._in_range(self.tensor.visible)]))

    @cached_property
    def compute_predicate(self) -> Expr:
        """The condition under which the body is evaluated. For a reduction, that is once for each term."""
        axes = self.tensor.root if isinstance(self.op.ordered, Sort) else self.tensor.logical
        tests = [*self._split_predicates.values(), *self._in_range(axes)]
        # An rfactor leaves its splits between the root and the logical domain. A pad tests its own reads.
        for transform in (t for t in self.tensor.history(self.tensor.logical) if t.only_regroups):
            tests += transform.predicates([self._root[x] for x in transform.inputs], self.sizes).values()
        repeats = (node for node in self.index_map.redundant_axes if True in self.is_reduced(node))
        return simplify(all_of([*tests, *(call("eq", self.indices[node].value, 0) for node in repeats)]))

    def _in_range(self, axes: Sequence[AxisId]) -> Iterator[Expr]:
        """The conditions that the indices along these axes are in the tensor, and in its region."""
        for axis in self.tensor.domain(axes):
            index = self.logical[axis.id] if axis.id in self.logical else self._root[axis.id]
            yield from within(index, self.sizes.binding.evaluate(axis.extent))
        if self.region:
            yield self.region.computes(self.element)

    def in_loop_indices(self, expr: Expr) -> Expr:
        """An expression of the op, in terms of the loops and the sizes of the call. Loads stay loads."""
        sizes = self.sizes.binding.sizes

        def rule(part: Expr) -> Expr:
            if isinstance(part, Position | Mapped):
                return self._root[self.tensor.root[part.axis]]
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
