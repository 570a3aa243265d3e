"""From an unscheduled state to steps: part it, schedule each kernel, and fall back where that fails."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field
from numbers import Real

from workbench.autoschedule import cpu, cuda
from workbench.autoschedule.cuda.matmul import can_stage_both
from workbench.autoschedule.insert_transposes import strays
from workbench.autoschedule.kernels import Kernel
from workbench.autoschedule.layouts import Layouts, keep_orders
from workbench.autoschedule.patterns import can_hold_guests, choose
from workbench.autoschedule.recipes.fallback import PLAIN
from workbench.autoschedule.recipes.knobs import Knob, Values
from workbench.autoschedule.recipes.nest import Nest
from workbench.autoschedule.report import KernelReport
from workbench.autoschedule.segmenter.grouping import Grouping, Rulings
from workbench.autoschedule.segmenter.iteration_space import only_load
from workbench.autoschedule.segmenter.recompute_cost import Costs, repeated_in_vain
from workbench.autoschedule.size_hints import Hints
from workbench.diagnostics import Diagnostic, Error, Kind, plural, refusal
from workbench.ir.op import TensorId
from workbench.ir.state import State
from workbench.schedule.builder import ScheduleBuilder
from workbench.schedule.primitives.loops import SetAllocationOrder
from workbench.schedule.primitives.segment import Cut
from workbench.schedule.rewrites.compute_inline import ComputeInline

TARGETS = {"cuda": cuda.RECIPES, "cpu": cpu.RECIPES}
_MOST_PADDING = 2  # a layout with more elements than this, for each of a product, repeats them

# Gives what is wrong with a state's schedule. It is passed in, since lowering is a layer above this one.
Verifier = Callable[[State], Sequence[Diagnostic]]


@dataclass
class _Attempt:
    draft: ScheduleBuilder
    kernels: list[Kernel]
    reports: list[KernelReport] = field(default_factory=list)
    kernel_of: dict[TensorId, Kernel] = field(default_factory=dict)  # with the copies that recipes add


class Planner:
    def __init__(self, start: ScheduleBuilder, target: str, hints: Hints, verify: Verifier) -> None:
        self._start, self._recipes, self._hints, self._verify = start, TARGETS[target], hints, verify
        self._target, self._inherited = target, keep_orders(start, hints)
        self._costs, self._rulings = Costs(start.state, hints), Rulings()
        self._failures: dict[TensorId, str] = {}  # for each tensor of a kernel that a recipe failed on
        self._refused: dict[TensorId, str] = {}  # for each reduction that could not stay with its readers

    def plan(self, knobs: Sequence[Values] | Values) -> tuple[ScheduleBuilder, list[KernelReport]]:
        """The steps of a report count from the draft's first."""
        while True:
            attempt = self._parted()
            faults = self._schedule(attempt, knobs) or self._faults(attempt)
            progress = [self._fall_back(kernel, why) for kernel, why in faults.items()]
            if not any(progress):
                return attempt.draft, attempt.reports

    def _parted(self) -> _Attempt:
        while True:
            draft, before = self._start.fork(), deepcopy(self._rulings)
            grouping = Grouping(draft, self._hints, self._costs, self._rulings)
            spaces, layouts = grouping.spaces, Layouts()
            for id_ in (id_ for space in spaces for id_ in space.misfits()):
                self._rulings.apart[id_] = "has fewer axes than the kernel that reads it"
            if self._rulings != before:
                continue
            kernels = [Kernel(draft.state, space, self._hints, layouts, self._inherited) for space in spaces]
            for kernel in kernels:
                self._rule_on(kernel)
            if self._rulings == before:
                _cut(draft, kernels, grouping.cuts, layouts)
                return _Attempt(draft, kernels)

    def _rule_on(self, kernel: Kernel) -> None:
        chosen, declined = choose(kernel)
        for id_ in kernel.unplaceable():
            self._rulings.apart[id_] = "is broadcast in a kernel that reads one tensor along different axes"
        folded = [tensor.id for tensor in kernel.reductions if tensor.id in self._rulings.folded]
        if folded and not (chosen == "matmul" and (self._target == "cpu" or can_stage_both(kernel))):
            self._rulings.products.difference_update(folded)
            for id_ in folded:
                self._rulings.stored[self._rulings.folded.pop(id_)] = "is laid out anew by its reader"
        elif kernel.guests and (chosen != "stencil" or not can_hold_guests(kernel)):
            self._rulings.untiled.update(kernel.guests)
        elif chosen == "matmul":
            self._rulings.products.add(kernel.reductions[0].id)
            self._fold(kernel.reductions[0].id)
        elif chosen and self._target == "cpu":
            why = "is dear, and each row would compute it again"
            self._rulings.stored.update(dict.fromkeys(repeated_in_vain(kernel), why))
        elif chosen:
            found = {x: order for x, order in strays(kernel, chosen).items() if x.tensor in self._start.state}
            self._rulings.turned = found | self._rulings.turned
        else:
            why = declined["normalisation"]
            for tensor in _before_broadcasting(kernel):
                self._rulings.stored[tensor] = f"cannot stay in a normalisation, since {why}"
            self._refused.update({tensor.id: why for tensor in kernel.reductions})

    def _fold(self, id_: TensorId) -> None:
        """A product that is only laid out anew is computed in that layout, if it can still be tiled."""
        state = self._start.state
        product, must_stay = state[id_], id_ in state.output_ids or id_ in self._rulings.stored
        if len(product.consumers) != 1 or must_stay or id_ in self._rulings.folded:
            return
        reader = state[product.consumers[0]]
        assert reader.op
        loads = reader.op.loads
        is_relayout = len(loads) == 1 and not reader.op.reducer and not only_load(product, reader)
        if is_relayout and self._hints.elements(reader) <= _MOST_PADDING * self._hints.elements(product):
            with suppress(Error):
                ComputeInline(id_).apply(state)
                self._rulings.folded[reader.id] = id_
                self._rulings.products.add(reader.id)

    def _schedule(self, attempt: _Attempt, knobs: Sequence[Values] | Values) -> dict[Kernel, str]:
        faults = {}
        for number, kernel in enumerate(attempt.kernels):
            chosen, declined = self._choose(kernel)
            recipe, nest = self._recipes.get(chosen, PLAIN), Nest(attempt.draft, kernel)
            choices, first = recipe.knobs(kernel), len(attempt.draft.transitions)
            values = {name: knob.default for name, knob in choices.items()}
            values |= _given(knobs, number, choices)
            try:
                recipe.schedule(nest, values)
            except Error as error:
                faults[kernel] = error.diagnostic.message
            attempt.kernel_of.update(dict.fromkeys((*nest.dims_of, *kernel.guests), kernel))
            names = tuple(tensor.name for tensor in kernel.tensors)
            steps = range(first, len(attempt.draft.transitions))
            attempt.reports.append(KernelReport(chosen, names, values, declined, steps, choices))
        return faults

    def _choose(self, kernel: Kernel) -> tuple[str, dict[str, str]]:
        chosen, declined = choose(kernel)
        ids = [tensor.id for tensor in kernel.tensors]
        if why := next((self._refused[id_] for id_ in ids if id_ in self._refused), None):
            declined["normalisation"] = why
        failure = next((self._failures[id_] for id_ in ids if id_ in self._failures), None)
        if chosen and failure:
            declined[chosen] = f"its schedule was tried, and refused: {failure}"
        return "plain" if failure or not chosen else chosen, declined

    def _faults(self, attempt: _Attempt) -> dict[Kernel, str]:
        faults = {}
        for problem in self._verify(attempt.draft.state):
            state, kernel_of = attempt.draft.state, attempt.kernel_of
            suspects = [id_ for id_ in problem.tensors if id_ in kernel_of]
            suspects = suspects or [c for id_ in problem.tensors for c in state[id_].consumers]
            blamed = [kernel_of[id_] for id_ in suspects if id_ in kernel_of] or attempt.kernels
            faults.update(dict.fromkeys(blamed, problem.message))
        return faults

    def _fall_back(self, kernel: Kernel, why: str) -> bool:
        """Without tiles and views, then plainly, then op by op. False if nothing is left to try."""
        ids = [tensor.id for tensor in kernel.tensors]
        if kernel.guests:
            self._rulings.untiled.update(kernel.guests)
            return True
        read = (t for t in kernel.tensors if not kernel.dims_of.keys().isdisjoint(t.consumers))
        if views := {t.id for t in read if t.history(t.logical)} - self._rulings.apart.keys():
            self._rulings.apart.update(dict.fromkeys(views, "has axes that its readers cannot follow"))
            return True
        if self._failures.keys().isdisjoint(ids):
            self._failures.update(dict.fromkeys(ids, why))
            return True
        self._rulings.is_pairing = False
        sources = {id_ for id_ in ids if id_ in self._start.state}
        sources.update(p for id_ in list(sources) for p in self._start.state[id_].producers)
        fresh = sources - self._rulings.stored.keys()
        self._rulings.stored.update(dict.fromkeys(fresh, "could not be scheduled together with its readers"))
        return bool(fresh)


def _before_broadcasting(kernel: Kernel) -> list[TensorId]:
    """What the kernel makes of its reductions' results, just before it spreads that over the terms again."""
    spread = {t.id for t in kernel.tensors if not set(kernel.reduced).isdisjoint(kernel.dims_of[t.id])}
    results: set[TensorId] = set()
    found: list[TensorId] = []
    for tensor in kernel.tensors:
        is_result = tensor.id not in spread and not results.isdisjoint(tensor.producers)
        if is_result or (tensor.op and tensor.op.reducer):
            if spread.isdisjoint(tensor.consumers):
                results.add(tensor.id)
            else:
                found.append(tensor.id)
    return found


def _cut(
    draft: ScheduleBuilder, kernels: Sequence[Kernel], cuts: Mapping[TensorId, str], layouts: Layouts
) -> None:
    for kernel in kernels:
        for tensor in (tensor for tensor in kernel.tensors if tensor.id in cuts and not tensor.is_cut):
            draft.do(Cut((tensor.id,)), f"{tensor.name} {cuts[tensor.id]}, so a kernel ends here.")
        # All that ends in no cut shares the last kernel.
        if kernel is not kernels[-1] and not any(tensor.id in cuts for tensor in kernel.tensors):
            last = kernel.tensors[-1]
            draft.do(
                Cut((last.id,)), f"{last.name} shares no loops with the rest, so it gets its own kernel."
            )
        for tensor in (tensor for tensor in kernel.tensors if tensor.id in layouts):
            order = tuple(map(tensor.logical.index, layouts[tensor.id]))
            draft.do(
                SetAllocationOrder(tensor.id, order), f"{tensor.name} is stored in the order it is made in."
            )


def _given(knobs: Sequence[Values] | Values, number: int, choices: Mapping[str, Knob]) -> dict[str, int]:
    given = knobs if isinstance(knobs, Mapping) else knobs[number] if number < len(knobs) else {}
    for name, value in given.items():
        if name in choices and not (isinstance(value, Real) and value in choices[name].choices):
            message = f"The knob {name} of kernel {number + 1} cannot be {value!r:.60}."
            raise refusal(Kind.BAD_KNOB, f"{message} Use one of {list(choices[name].choices)}.")
    return {name: int(value) for name, value in given.items() if name in choices}


def check_knobs(knobs: Sequence[Values] | Values, reports: Sequence[KernelReport]) -> None:
    """Refuse knobs that no kernel has."""
    if isinstance(knobs, Mapping):
        pairs = [(knobs, {name for report in reports for name in report.knobs})]
    elif len(knobs) == len(reports):
        pairs = [(given, set(report.knobs)) for given, report in zip(knobs, reports, strict=True)]
    else:
        message = (
            f"This schedule has {plural(len(reports), 'kernel')}, and knobs were given for {len(knobs)}."
        )
        raise refusal(Kind.BAD_KNOB, f"{message} Start from the knobs of a report.")
    for given, known in pairs:
        for name in given.keys() - known:
            raise refusal(Kind.BAD_KNOB, f"There is no knob {name!r} here. Use one of {sorted(known)}.")
