"""Choosing the order of each output in memory."""

from collections.abc import Sequence
from dataclasses import replace

from workbench.analysis.allocation_order import follow_each_op, follow_inputs, needs_of, real_axes
from workbench.analysis.inlining.best_effort_replay import descendants
from workbench.diagnostics import Error, Kind, one_of, refusal
from workbench.ids import TensorId
from workbench.ir.state import State
from workbench.ir.step import Composite, Step
from workbench.ir.tensor import OrderChoice, Root, Tensor
from workbench.ir.transforms import Merge, Split
from workbench.schedule.builder import ScheduleBuilder
from workbench.schedule.primitives.define import require_order
from workbench.schedule.primitives.domains import SetAllocationDomain
from workbench.schedule.primitives.loops import SetAllocationOrder
from workbench.schedule.primitives.segment import Cut
from workbench.schedule.rewrites.cache import CacheBefore

RULES = {"nvfuser": follow_inputs, "per_op": follow_each_op}


class RequireOrder(Step):
    """Say that a tensor, and the outputs that end its epilogue, need their array axes in this order.

    Nothing moves in memory until the allocation order is inferred.

    >>> f = wb.Fusion()
    >>> t = wb.neg(f.input("x", (8, 16)), name="t")
    >>> y = f.output(wb.exp(t, name="y"))
    >>> y.allocation_domain
    [iS4{8}, iS5{16}]
    >>> f.require_order(t, [1, 0])
    >>> f.infer_allocation_order()
    >>> y.allocation_domain
    [iS5{16}, iS4{8}]
    """

    kind = "require_order"
    on_fusion = True
    defines = True
    tensor: TensorId
    order: tuple[int, ...]

    def apply(self, state: State) -> State:
        tensor = state[self.tensor]
        if tensor.is_input:
            message = (
                f"{tensor.name} is an input, so the caller decides its order in memory. Use "
                "set_allocation_order to declare that order."
            )
            raise refusal(Kind.BAD_ORDER, message, tensors=[tensor.id])
        subject, nouns = f"The order that {tensor.name} needs", ("array axis", "array axes")
        require_order(self.order, len(tensor.visible), subject, *nouns, tensors=[tensor.id])
        needed = tuple(tensor.visible[axis] for axis in self.order)
        return state.with_tensors(tensor.with_domains(needed_order=needed))


class ChooseOrder(Step):
    """Lay a tensor out as inference chose, and keep the reasons with it.

    >>> f = wb.Fusion()
    >>> y = f.output(wb.neg(f.input("x", (8, 16)), name="y"))
    >>> y.allocation_domain
    [iS2{8}, iS3{16}]
    >>> f.apply(ChooseOrder(y._id, OrderChoice((1, 0), "It is read by columns.")))
    >>> y.allocation_domain
    [iS3{16}, iS2{8}]
    """

    kind = "choose_order"
    is_internal = True
    tensor: TensorId
    choice: OrderChoice

    def apply(self, state: State) -> State:
        tensor = state[self.tensor]
        if not (self.choice.is_given and tensor.domains.is_allocation_transformed):
            tensor = SetAllocationOrder(self.tensor, self.choice.order).apply(state)[self.tensor]
        is_plain = tensor.allocation == tensor.logical and not self.choice.is_given
        tensor = tensor.with_domains(allocation=None) if is_plain else tensor
        return state.with_tensors(tensor.with_provenance(order_choice=self.choice))

    def summary(self, state: State) -> str:
        return SetAllocationOrder(self.tensor, self.choice.order).summary(state)


class BuildAllocationFromLoops(Composite):
    """Make the loops the allocation domain, in the order in memory of the logical axes that they come from.

    >>> f = wb.Fusion()
    >>> y = f.output(wb.neg(f.input("x", (8, 16)), name="y")).set_allocation_order([1, 0])
    >>> y.split(1, 4).build_allocation_from_loops().allocation_domain, y
    ([iS4{4}, iS5{4}, iS2{8}], y[iS2{8}, iS4{4}, iS5{4}])
    """

    kind = "build_allocation_from_loops"
    tensor: TensorId

    def expand(self, state: State) -> Sequence[Step]:
        tensor = state[self.tensor]
        back, onward = tensor.domains.route(tensor.loop)
        reason = None
        if tensor.domains.is_allocation_transformed:
            reason = "it already has an allocation domain that is not just a permutation of its logical axes"
        elif back or not all(isinstance(transform, Split | Merge) for transform in onward):
            reason = "they are not derived from its logical axes by splits and merges alone"
        if reason:
            message = f"Cannot build an allocation domain from the loops of {tensor.name}: {reason}."
            raise refusal(Kind.BAD_ALLOCATION, f"{message} Use set_allocation_domain.", tensors=[tensor.id])
        parts = (descendants(tensor, [axis]) for axis in tensor.in_memory)
        ids = dict.fromkeys(axis for part in parts for axis in tensor.loop if axis in part)
        return [SetAllocationDomain(tensor.id, tuple(ids))]


class InferAllocationOrder(Composite):
    """Choose how each output lies in memory.

    An order that the user gave comes first, then one that was required, and then the one that `rule` carries
    over from the inputs.

    >>> f = wb.Fusion()
    >>> y = f.output(wb.neg(f.input("x", (8, 16), order=[1, 0]), name="y"))
    >>> y.allocation_domain
    [iS2{8}, iS3{16}]
    >>> f.infer_allocation_order()
    >>> y.allocation_domain
    [iS3{16}, iS2{8}]
    """

    kind = "infer_allocation_order"
    rule: str = "nvfuser"

    def expand(self, state: State) -> Sequence[Step]:
        one_of(self.rule, RULES, "rule", Kind.UNKNOWN_RULE)
        # An order carries through memory too, though the graphs end at each cut.
        cuts = [replace(tensor, location=Root()) for tensor in state if tensor.is_cut]
        builder, whole = ScheduleBuilder(state), state.with_tensors(*cuts) if cuts else state
        for output in (state[id_] for id_ in dict.fromkeys(state.outputs) if not state[id_].is_input):
            needs = needs_of(state, output)
            if _is_given(output):
                _keep(builder, output, needs)
            elif needs:
                builder.do(ChooseOrder(output.id, _first_need(state, output, needs)))
            else:
                builder.do(ChooseOrder(output.id, RULES[self.rule](whole, output)))
        return builder.primitives


def _is_given(tensor: Tensor) -> bool:
    return tensor.allocation is not None and (tensor.order_choice is None or tensor.order_choice.is_given)


def _differ(output: Tensor, first: OrderChoice, second: OrderChoice) -> bool:
    a, b = (real_axes(output, [output.logical[k] for k in choice.order]) for choice in (first, second))
    return a != b


def _first_need(state: State, output: Tensor, needs: list[OrderChoice]) -> OrderChoice:
    first, *others = needs
    why = f"it needs a different order from {state[first.path[0]].name}, which comes first"
    return replace(first, losers=tuple((x.path[0], why) for x in others if _differ(output, first, x)))


def _keep(builder: ScheduleBuilder, output: Tensor, needs: list[OrderChoice]) -> None:
    """The user's order stands. A kernel that needs another writes that, and a second kernel copies it."""
    order = output.memory_order
    kept = OrderChoice(order, f"The order of {output.name} was set explicitly, so it is kept.", is_given=True)
    if needs and _differ(output, kept, need := _first_need(builder.state, output, needs)):
        clash = f"{kept.reason} {builder.state[need.path[0]].name} needs a different order"
        try:
            copied = builder.make(CacheBefore(output.id))
        except Error as error:
            kept = replace(
                kept,
                reason=f"{clash}, but no copy could be inserted to provide it. {error.diagnostic.message}",
            )
        else:
            builder.do(ChooseOrder(copied, replace(need, path=(*need.path[:-1], copied))))
            builder.do(Cut((copied,)))
            output, between = builder.state[output.id], builder.state[copied].name
            reason = (
                f"{clash}, so the result is written to {between}, and a second kernel copies it to the "
                "output."
            )
            kept = replace(kept, order=output.memory_order, reason=reason)
    builder.do(ChooseOrder(output.id, kept))
