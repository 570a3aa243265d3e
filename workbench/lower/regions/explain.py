"""A tensor's region as plain data: what is read of it at a time, and which read made that so large."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from workbench.analysis.dataflow import readers
from workbench.analysis.segments import segment_numbers
from workbench.analysis.union_find import UnionFind
from workbench.arith.evaluate import evaluate_at
from workbench.arith.expr import FALSE, TRUE, Expr, Var, all_of, conjuncts, find
from workbench.arith.printer import format_expr
from workbench.arith.prover import all_points, extremes, is_static, variables_of, volume
from workbench.arith.simplify import simplify
from workbench.diagnostics import Kind, plural, refusal
from workbench.ids import TensorId
from workbench.ir.python_syntax import format_argument
from workbench.ir.state import State, per_state
from workbench.ir.tensor import Tensor
from workbench.lower.binding import Binding, dense_strides, offset
from workbench.lower.kernel_ir import LAUNCH_NAMES
from workbench.lower.plan.plan import Plan, make_plans
from workbench.lower.plan.stage import Stage
from workbench.lower.regions.bounds_inference import Access, accesses, fixed_loops
from workbench.lower.regions.region import Span, span

_SAMPLE = 1 << 16  # iterations
_plans = per_state(make_plans)


@dataclass(frozen=True, slots=True)
class Use:
    """A load, in which `i0`, `i1` and so on are the indices of its reader."""

    reader: str
    load: str
    index: str  # along the axis in question
    is_from_data: bool
    expr: Expr = field(repr=False)  # the index, for a client that prints it in other names

    def __str__(self) -> str:
        return f"{self.reader} reads it at {self.index}"


@dataclass(frozen=True, slots=True)
class AxisRegion:
    """`extent` of the axis's `size` elements, from `start`, which is in the loop nest's variables."""

    start: str
    extent: int
    size: int
    stored: int | None  # the cells that an attached stage keeps along it
    is_folded: bool  # those cells are a ring
    uses: tuple[Use, ...]  # the loads that reach its two ends
    is_of_output: bool = False

    @property
    def reason(self) -> str:
        """Why the extent is so large."""
        if self.is_of_output:
            return "it is an output"
        from_data = [use for use in self.uses if use.is_from_data]
        if from_data and self.extent == self.size:
            return (
                f"{from_data[0]}, which comes from data and can have any value. Clamp the index to shrink "
                "the region"
            )
        reads = " and ".join(map(str, self.uses)) or "nothing reads it at these sizes"
        return f"{reads}, over the range of values that the data can have" if from_data else reads


@dataclass(frozen=True, slots=True, repr=False)
class RegionFacts:
    """The part of a tensor that is needed at one time. `Tensor.region` returns it.

    Attributes:
        tensor: The tensor's name.
        where: A description of the loop in which it is computed.
        memory: The memory that holds its buffer.
        cells: The number of elements in the buffer.
        axes: For each axis, the region's `start` and `extent`, and the `reason` for them.
        recomputation: How many times each element is computed on average, or None if none is computed.
        is_estimate: Whether `recomputation` was sampled, because there were too many iterations to count.
        slides: Whether an iteration reuses elements that earlier iterations computed.
        notes: Sentences that say where the kernel differs from what the schedule asks for.
    """

    tensor: str
    where: str
    memory: str
    cells: int  # of its buffer
    axes: tuple[AxisRegion, ...]
    recomputation: float | None
    is_estimate: bool  # the recomputation is, since there were too many iterations to count
    slides: bool
    notes: tuple[str, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        """The extent of the region along each axis."""
        return tuple(axis.extent for axis in self.axes)

    def __repr__(self) -> str:
        lines = [f"{self.tensor} {self.where}; {plural(self.cells, 'element')} of {self.memory} memory"]
        for number, axis in enumerate(self.axes):
            ring = f", in a ring buffer of {axis.stored}" if axis.is_folded else ""
            part = f"{axis.extent} of {axis.size} from {axis.start}{ring}"
            lines.append(f"axis {number}: {part}: {axis.reason}")
        if self.recomputation is not None:
            sliding = ", as its window slides" if self.slides else ""
            about = "about " if self.is_estimate else ""
            lines.append(f"recomputation: {about}{self.recomputation:.3g}{sliding}")
        return "\n".join([*lines, *(f"note: {note}" for note in self.notes)])


@per_state
def region_facts(state: State, binding: Binding, id_: TensorId, most_points: int = 1 << 22) -> RegionFacts:
    """Describe a tensor's region. Beyond `most_points` iterations, its recomputation is sampled."""
    tensor, plans = state[id_], _plans(state, binding)
    if tensor not in state.live:
        message = (
            f"No output needs {tensor.name}, so it has no region. Use it in an output, or make it an output."
        )
        raise refusal(Kind.NO_CONSUMER, message, tensors=[id_])
    plan = plans[segment_numbers(state).get(id_, 0)]
    stages = {id_: stage for each in plans for id_, stage in each.nest.stage_of.items()}
    stage, shape = stages.get(id_), binding.stored_shape(tensor)
    found = list(accesses(state, tensor, dict.fromkeys(stages[r] for r in readers(state, tensor)), binding))
    region, shared = (stage.region, stage.loops[: tensor.inline_position]) if stage else (None, ())
    fixed = {loop.var for loop in fixed_loops(state, tensor, shared)}

    def axis_region(axis: int, size: int) -> AxisRegion:
        if id_ in state.output_ids:
            return AxisRegion("0", size, size, None, False, (), is_of_output=True)
        # Of a tensor that is not attached, it is what one iteration of the loops that it shares reads.
        reads = [(access.element[axis], access.premise) for access in found]
        box, dim = (region.spans[axis], region.dims[axis]) if region else (span(reads, fixed, size), None)
        uses = _widest(state, axis, box, found) if box.extent and found else ()
        stored, is_folded = (dim.size, not dim.origin) if dim else (None, False)
        return AxisRegion(format_expr(box.start), box.extent, size, stored, is_folded, uses)

    axes = tuple(axis_region(axis, size) for axis, size in enumerate(shape))
    memory, cells = state.memory(tensor).value, plan.storage[id_].buffer.size
    times = _recomputation(plan, stage, most_points) if stage else (None, False)
    slides, notes = bool(region and region.slides), stage.notes if stage else ()
    return RegionFacts(tensor.name, _where(state, tensor), memory, cells, axes, *times, slides, notes)


def _where(state: State, tensor: Tensor) -> str:
    if tensor.placement:
        consumer = state[tensor.placement.consumer].name
        return f"is computed inside {plural(tensor.placement.position, 'loop')} of {consumer}"
    if tensor.inline_position:
        return f"is inlined at position {tensor.inline_position}"
    return "is an input" if tensor.is_input else "is computed whole"


def _widest(state: State, axis: int, box: Span, found: Sequence[Access]) -> tuple[Use, ...]:
    """One load that spans the axis, if there is one, or else the two at its ends."""

    def use(access: Access) -> Use:
        reader, load, index = access.reader, access.load, access.load.indices[axis]
        is_from_data = not is_static(reader.element_read(load, state[load.tensor])[axis])
        forms = [index] if is_from_data else [index, simplify(index)]
        shortest = min((format_argument(state, form) for form in forms), key=len)
        return Use(reader.tensor.name, format_argument(state, load), shortest, is_from_data, index)

    reach = [(*extremes(x.element[axis] - box.start, x.premise), x) for x in found]
    lowest = min(reach, key=lambda each: (each[0], -each[1]))
    highest = max((lowest, *reach), key=lambda each: each[1])
    return tuple(dict.fromkeys(use(access) for _, _, access in (lowest, highest)))


def _recomputation(plan: Plan, stage: Stage, most_points: int) -> tuple[float | None, bool]:
    """How many times a stage computes each element on average, and whether that is only an estimate.

    It is counted from the loops, without running them. It is estimated where loops that depend on each other
    have over `most_points` iterations between them.
    """
    shape = plan.binding.stored_shape(stage.tensor)
    if stage.write_predicate == FALSE or 0 in shape:
        return None, False
    threads = plan.thread_predicates[stage].write[plan.state.memory(stage.tensor)]
    skipped = (*stage.reduction_loops, *plan.nest.last_iteration_only[stage])
    serial = [loop.var for loop in plan.nest.loops_around(stage) if loop.is_serial and loop not in skipped]
    # Threads that reduce an element together compute it once between them.
    apart = (p for p in LAUNCH_NAMES if all(loop.parallel is not p for loop in stage.reduction_loops))
    launched = [index for index in map(threads.index, apart) if isinstance(index, Var)]
    tests = conjuncts(stage.write_predicate)
    sizes = [span.last - span.first + 1 for span in stage.region.spans] if stage.region else shape
    factor, is_estimate = 1.0, False
    # The counts of groups of variables that no expression connects multiply.
    groups = UnionFind([*serial, *launched, *find(Var, *tests, *stage.element)])
    for expr in (*tests, *stage.element):
        groups.unite(find(Var, expr))
    for group in map(frozenset, groups.members.values()):
        axes = [axis for axis, index in enumerate(stage.element) if variables_of(index) & group]
        test = all_of(test for test in tests if variables_of(test) & group)
        variables = sorted(group, key=lambda var: var.name)
        is_large = volume(group) > most_points
        is_estimate |= is_large and (test != TRUE or bool(axes and stage.region))
        if axes and not is_large:
            factor *= _counted(variables, test, [stage.element[k] for k in axes], [shape[k] for k in axes])
        else:
            factor *= _passing(variables, test, is_large) / math.prod(sizes[axis] for axis in axes)
    return factor or None, is_estimate


def _at(expr: Expr, points: dict[Expr, Any]) -> Any:
    return np.broadcast_to(evaluate_at(expr, points), next(iter(points.values())).shape)


def _counted(variables: Sequence[Var], test: Expr, element: Sequence[Expr], shape: Sequence[int]) -> float:
    number = offset(element, dense_strides(shape))
    chunks = (_at(number, points)[_at(test, points)] for points in all_points(variables))
    computed = np.sort(np.concatenate(list(chunks)))
    return computed.size / (1 + int(np.count_nonzero(np.diff(computed))))


def _passing(variables: Sequence[Var], test: Expr, is_sampled: bool) -> float:
    """How many points pass the test."""
    if not is_sampled:
        return sum(int(_at(test, points).sum()) for points in all_points(variables))
    rng = np.random.default_rng(0)
    sample: dict[Expr, Any] = {var: rng.integers(var.extent, size=_SAMPLE) for var in variables}
    return float(_at(test, sample).mean()) * volume(variables)
