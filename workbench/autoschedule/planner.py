"""The planner goes from an unscheduled state to steps that lowering accepts.

An attempt segments the fusion, gives each kernel to a recipe, and lowers the result. Whatever goes wrong on
the way becomes a constraint on the next attempt. There are only so many constraints to add, so this ends.
"""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy

from workbench.analysis.segments import segment_numbers
from workbench.analysis.sizes import check_sizes
from workbench.arith.expr import Number
from workbench.autoschedule import cpu, cuda
from workbench.autoschedule.cost import EXPENSIVE, CostModel, SizeHints, cost
from workbench.autoschedule.cuda.matmul import can_stage_both
from workbench.autoschedule.epilogues import after_reductions, column_reductions, with_epilogues, with_scalars
from workbench.autoschedule.hoist_views import hoist_views
from workbench.autoschedule.insert_transposes import uncoalesced_accesses
from workbench.autoschedule.iteration_space import is_reduction, only_load, real
from workbench.autoschedule.kernel import EpilogueKind, Kernel, Layouts
from workbench.autoschedule.layouts import keep_orders
from workbench.autoschedule.nest import Nest, finish_scalars, plain
from workbench.autoschedule.passes import separate_passes
from workbench.autoschedule.patterns import can_tile_producers, choose, too_many_terms
from workbench.autoschedule.report import KernelReport, Knobs, knobs_of
from workbench.autoschedule.segmenter import SegmentConstraints, Segmenter
from workbench.backends.runtime.cancel import raise_if_cancelled
from workbench.diagnostics import Diagnostic, Error, Kind
from workbench.ids import TensorId
from workbench.ir.state import State
from workbench.lower.binding import Binding
from workbench.lower.pipeline import lower
from workbench.schedule.builder import ScheduleBuilder
from workbench.schedule.primitives.loops import SetAllocationOrder
from workbench.schedule.primitives.segment import Cut
from workbench.schedule.rewrites.compute_inline import ComputeInline

TARGETS = {"cuda": cuda.RECIPES, "cpu": cpu.RECIPES}
_MOST_PADDING = 2  # a layout with more elements than this, for each of a product, repeats them
_WORTH_HOISTING = 1 << 16  # repeated evaluations
# These are errors in the definition or the sizes, which no schedule can fix.
_NOT_OF_THE_SCHEDULE = (Kind.OUT_OF_BOUNDS, Kind.SHAPE_MISMATCH, Kind.UNKNOWN_SIZE, Kind.NAME_TAKEN)

Plan = tuple[ScheduleBuilder, list[KernelReport]]  # the steps of a report count from the builder's first


def plan(start: ScheduleBuilder, target: str, hints: SizeHints, knobs: Knobs) -> Plan:
    """The steps and the kernels. A lone GPU kernel gets only steps that nvFuser has, if those do as well."""
    builder, kernels = Planner(start, target, hints, knobs).plan()
    if target != "cuda" or len(kernels) > 1 or not (substituted := _substituted(builder)):
        return builder, kernels
    with suppress(Error):
        hoist_views(hoisted := start.fork(), substituted)
        if len(hoisted.transitions) > len(start.transitions):
            native, alike = Planner(hoisted, target, hints.for_state(hoisted.state), knobs).plan()
            is_same = [(x.scheduler, x.knobs) for x in alike] == [(x.scheduler, x.knobs) for x in kernels]
            if is_same and not _substituted(native):
                return native, alike
    return builder, kernels


def _substituted(builder: ScheduleBuilder) -> set[TensorId]:
    return {taken.step.tensor for taken in builder.transitions if isinstance(taken.step, ComputeInline)}


class Planner:
    """Makes attempts until one succeeds. No task could keep these columns, so the softmax is cut up:

    >>> f = wb.Fusion()
    >>> y = f.output(wb.softmax(f.input("x", (4096, 64)), 0))
    >>> [kernel.scheduler for kernel in f.auto_schedule("cpu").kernels]
    ['outer reduction', 'outer reduction', 'pointwise']
    """

    def __init__(self, start: ScheduleBuilder, target: str, hints: SizeHints, knobs: Knobs) -> None:
        self._start, self._target, self._hints, self._knobs = start, target, hints, knobs
        self._inherited = keep_orders(start, hints)
        self._constraints = SegmentConstraints()
        self._failures: dict[TensorId, str] = {}  # for each tensor of a kernel that a recipe failed on
        self._refused: dict[TensorId, str] = {}  # for each reduction that could not stay with its readers
        self._unvectorized: set[TensorId] = set()  # the tensors of kernels that were refused with vectors
        self._handovers: Mapping[TensorId, TensorId] = {}  # of the present attempt
        self._constraints.before_epilogues = after_reductions(start.state)
        if target == "cuda":
            self._constraints.column_reductions = column_reductions(start.state, hints)
            self._constraints.repeats_broadcasts = True
        self._costs = CostModel(start.state, hints, self._constraints.before_epilogues)

    def plan(self) -> Plan:
        plan = None
        while plan is None:
            raise_if_cancelled()
            plan = self._attempt()
        return plan

    def _attempt(self) -> Plan | None:
        """Segment, schedule and verify. Returns None as soon as there is a new constraint."""
        builder, before = self._start.fork(), deepcopy(self._constraints)
        found = Segmenter(builder, self._hints, self._costs, self._constraints)
        self._handovers = found.handovers
        for id_ in (id_ for space in found.spaces for id_ in space.incompatible_tensors()):
            self._constraints.apart[id_] = "has fewer axes than the kernel that consumes it"
        if self._constraints != before:
            return None
        kernels, layouts = self._kernels(builder.state, found)
        for kernel in kernels if self._constraints == before else ():
            self._constrain(kernel)
        if self._constraints != before:
            return None
        if in_passes := [k for k in kernels if k.broadcast_back and too_many_terms(k) and choose(k)[0]]:
            for kernel in in_passes:
                separate_passes(builder, kernel)
            kernels, layouts = self._kernels(builder.state, found)
        _cut(builder, kernels, found.cuts, layouts)
        reports, faults = self._schedule(builder, kernels, found.cuts)
        faults = faults or _blame(builder.state, kernels, _verify(builder.state, self._hints.trial))
        weakened = [self._fall_back(kernel, why) for kernel, why in faults.items()]
        return None if any(weakened) else (builder, reports)

    def _kernels(self, state: State, found: Segmenter) -> tuple[list[Kernel], Layouts]:
        """The kernels with their epilogues. A handover that cannot stay in its kernel is withdrawn."""
        layouts = Layouts()
        kernels = [
            Kernel(state, x, self._target, self._hints, layouts, self._inherited) for x in found.spaces
        ]
        kernels, refused = with_epilogues(kernels, found.handovers)
        self._withdraw(refused)
        return with_scalars(kernels) if self._constraints.fuses_horizontally else kernels, layouts

    def _withdraw(self, handovers: Iterable[TensorId]) -> None:
        for id_ in handovers:
            self._constraints.before_epilogues.discard(self._handovers[id_])
            self._constraints.column_reductions.discard(self._handovers[id_])

    def _constrain(self, kernel: Kernel) -> None:
        """Add the constraints that the kernel's scheduler needs, or that would let one take it."""
        constraints, (chosen, declined) = self._constraints, choose(kernel)
        for id_ in kernel.unplaceable():
            constraints.apart[id_] = (
                "is broadcast in a kernel that reads some tensor with two different axis mappings"
            )
        folded = [tensor.id for tensor in kernel.reductions if tensor.id in constraints.folded]
        if folded and not (chosen == "matmul" and (self._target == "cpu" or can_stage_both(kernel))):
            constraints.products.difference_update(folded)
            for id_ in folded:
                constraints.stored[constraints.folded.pop(id_)] = (
                    "is rearranged by its consumer in a way that the matmul scheduler cannot tile"
                )
        elif kernel.attached and (chosen != "stencil" or not can_tile_producers(kernel)):
            constraints.untiled.update(kernel.attached)
        elif chosen == "ordered":
            return
        elif chosen == "matmul":
            constraints.products.add(kernel.reductions[0].id)
            self._fold(kernel.reductions[0].id)
        elif chosen and self._target == "cpu":
            why = "is expensive and would otherwise be recomputed for every row"
            constraints.stored.update(dict.fromkeys(_shared_by_rows(kernel), why))
        elif chosen:
            strided = uncoalesced_accesses(kernel, chosen)
            found = {access: order for access, order in strided.items() if access[0] in self._start.state}
            constraints.transposes = found | constraints.transposes
        else:
            why = declined["normalisation"]
            for tensor in _before_broadcasting(kernel):
                constraints.stored[tensor] = f"cannot be fused into a normalisation kernel ({why})"
            self._refused.update({tensor.id: why for tensor in kernel.reductions})

    def _fold(self, id_: TensorId) -> None:
        """A product that is only rearranged is computed in that layout, if it can still be tiled."""
        state = self._start.state
        product, must_stay = state[id_], id_ in state.output_ids or id_ in self._constraints.stored
        if len(product.consumers) != 1 or must_stay or id_ in self._constraints.folded:
            return
        reader = state[product.consumers[0]]
        assert reader.op
        loads = reader.op.loads
        is_relayout = len(loads) == 1 and not reader.op.reducer and not only_load(product, reader)
        if is_relayout and self._hints.elements(reader) <= _MOST_PADDING * self._hints.elements(product):
            with suppress(Error):
                ComputeInline(id_).apply(state)
                self._constraints.folded[reader.id] = id_
                self._constraints.products.add(reader.id)

    def _schedule(
        self, builder: ScheduleBuilder, kernels: Sequence[Kernel], cuts: Mapping[TensorId, str]
    ) -> tuple[list[KernelReport], dict[Kernel, str]]:
        """Run each kernel's recipe. Returns the reports, and the refusal of each recipe that failed."""
        reports, faults = [], {}
        for number, kernel in enumerate(kernels):
            raise_if_cancelled()
            chosen, declined = self._choose(kernel)
            given = {} if self._unvectorized.isdisjoint(kernel.dims_of) else {"vector": 1}
            given |= knobs_of(self._knobs, number)
            nest, first = Nest(builder, kernel, given), len(builder.transitions)
            try:
                TARGETS[self._target].get(chosen, plain)(nest)
                finish_scalars(nest)
            except Error as error:
                faults[kernel] = error.diagnostic.message
            names, steps = tuple(t.name for t in kernel.all_tensors), range(first, len(builder.transitions))
            ends = {t.name: cuts[t.id] for t in kernel.all_tensors if t.id in cuts}
            reports.append(KernelReport(chosen, names, nest.values, declined, steps, nest.knobs, ends))
        return reports, faults

    def _choose(self, kernel: Kernel) -> tuple[str, dict[str, str]]:
        chosen, declined = choose(kernel)
        ids = [tensor.id for tensor in kernel.tensors]
        if why := next((self._refused[id_] for id_ in ids if id_ in self._refused), None):
            declined["normalisation"] = why
        failure = next((self._failures[id_] for id_ in ids if id_ in self._failures), None)
        if chosen and failure:
            declined[chosen] = f"its schedule was tried and rejected: {failure}"
        return "plain" if failure or not chosen else chosen, declined

    def _fall_back(self, kernel: Kernel, why: str) -> bool:
        """Weaken the plan for a kernel whose schedule was refused. Each call takes the next step:

          1. stop computing producers tile by tile;
          2. weaken its epilogues, and then give each its own kernel;
          3. stop fusing through reshapes, pads and slices;
          4. on a GPU, use no vectors;
          5. use one thread per output element;
          6. give each op its own kernel.

        Returns False when none is left.
        """
        ids = [tensor.id for tensor in kernel.tensors]
        if kernel.attached:
            self._constraints.untiled.update(kernel.attached)
            return True
        if self._weaken_epilogues(kernel):
            return True
        read = filter(kernel.is_read_inside, kernel.tensors)
        if views := {t.id for t in read if t.history(t.logical)} - self._constraints.apart.keys():
            self._constraints.apart.update(
                dict.fromkeys(
                    views, "has reshaped or resized axes that its consumers' loops cannot be mapped to"
                )
            )
            return True
        if self._target == "cuda" and self._unvectorized.isdisjoint(ids):
            self._unvectorized.update(ids)
            return True
        if self._failures.keys().isdisjoint(ids):
            self._failures.update(dict.fromkeys(ids, why))
            return True
        self._constraints.fuses_horizontally = False
        sources = {id_ for id_ in ids if id_ in self._start.state}
        sources.update(p for id_ in list(sources) for p in self._start.state[id_].producers)
        fresh = sources - self._constraints.stored.keys()
        self._constraints.stored |= dict.fromkeys(
            fresh, "could not be scheduled in the same kernel as its consumers"
        )
        return bool(fresh)

    def _weaken_epilogues(self, kernel: Kernel) -> bool:
        """Substitute the broadcast operands behind a reshape, or else give up one kind of epilogue."""
        behind = [epilogue.kernel for epilogue in kernel.epilogues_of(EpilogueKind.RESHAPED)]
        operands = {id_ for x in behind for id_, dims in x.dims_of.items() if len(real(dims)) < len(x.order)}
        if fresh := operands - self._constraints.apart.keys():
            self._constraints.apart |= dict.fromkeys(
                fresh, "cannot be scheduled with the loops that the kernel has before a reshape"
            )
            return True
        for kind in EpilogueKind:
            if handovers := [id_ for epilogue in kernel.epilogues_of(kind) for id_ in epilogue.sources]:
                self._withdraw(handovers)
                return True
        return False


def _before_broadcasting(kernel: Kernel) -> list[TensorId]:
    """What the kernel makes of its reductions' results, just before it spreads that over the terms again."""
    spread = set(filter(kernel.has_terms, kernel.dims_of))
    results: set[TensorId] = set()
    found: list[TensorId] = []
    for tensor in kernel.tensors:
        is_result = tensor.id not in spread and not results.isdisjoint(tensor.producers)
        if is_result or is_reduction(tensor):
            if spread.isdisjoint(tensor.consumers):
                results.add(tensor.id)
            else:
                found.append(tensor.id)
    return found


def _shared_by_rows(kernel: Kernel) -> list[TensorId]:
    """Expensive tensors that a CPU would compute again for each row, such as `exp(w)` in `x * exp(w)`."""
    points, innermost = kernel.size(kernel.order), kernel.innermost(kernel.order)
    if kernel.reduced and innermost not in kernel.reduced:
        return []
    costs: dict[TensorId, int] = {}  # of the longest chain of ops that ends in each tensor
    for tensor in (tensor for tensor in kernel.tensors if not is_reduction(tensor)):
        costs[tensor.id] = cost(tensor) + max((costs.get(p, 0) for p in tensor.producers), default=0)
    sizes = {id_: kernel.size(real(dims)) for id_, dims in kernel.dims_of.items()}
    return [
        id_
        for id_ in costs
        if costs[id_] >= EXPENSIVE
        and innermost in kernel.dims_of[id_]
        and points - EXPENSIVE * sizes[id_] >= _WORTH_HOISTING
        and any(sizes.get(reader, 0) == points for reader in kernel.state[id_].consumers)
    ]


def _cut(
    builder: ScheduleBuilder, kernels: Sequence[Kernel], cuts: Mapping[TensorId, str], layouts: Layouts
) -> None:
    """Take the steps that make each kernel a segment, and that lay out what it stores."""
    for kernel in kernels:
        for tensor in (tensor for tensor in kernel.all_tensors if tensor.id in cuts and not tensor.is_cut):
            builder.do(Cut((tensor.id,)), f"{tensor.name} {cuts[tensor.id]}, so a kernel ends here.")
        # All that ends in no cut shares the last kernel.
        if kernel is not kernels[-1] and not any(tensor.id in cuts for tensor in kernel.all_tensors):
            last = kernel.all_tensors[-1]
            reason = f"{last.name} shares no loops with the other tensors, so it gets its own kernel."
            builder.do(Cut((last.id,)), reason)
        for tensor in (tensor for tensor in kernel.all_tensors if tensor.id in layouts):
            step = SetAllocationOrder(tensor.id, tuple(map(tensor.logical.index, layouts[tensor.id])))
            builder.do(step, f"{tensor.name} is stored in the order in which its kernel's loops compute it.")


def _verify(state: State, sizes: Mapping[str, Number]) -> list[Diagnostic]:
    """What lowering finds wrong with a schedule. The state keeps the kernels, for a run at these sizes."""
    try:
        check_sizes(state, sizes)
        problems = lower(state, Binding.of(state, sizes)).problems
    except Error as error:
        problems = (error.diagnostic,)
    ignored = (*_NOT_OF_THE_SCHEDULE, Kind.IN_PLACE_RACE)  # which `in_place.py` fixes afterwards
    return [problem for problem in problems if problem.kind not in ignored]


def _blame(state: State, kernels: Sequence[Kernel], problems: Sequence[Diagnostic]) -> dict[Kernel, str]:
    """A problem is that of the segments that compute its tensors, or else that read them, or else of all."""
    faults, segment_of = dict[Kernel, str](), segment_numbers(state)
    for problem in problems:
        suspects = [id_ for id_ in problem.tensors if id_ in segment_of]
        suspects = suspects or [reader for id_ in problem.tensors for reader in state[id_].consumers]
        numbers = {segment_of[id_] for id_ in suspects if id_ in segment_of}
        blamed = [kernel for kernel in kernels if not numbers.isdisjoint(map(segment_of.get, kernel.dims_of))]
        faults.update(dict.fromkeys(blamed or kernels, problem.message))
    return faults
