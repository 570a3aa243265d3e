"""Why a tensor is not inlined deeper, with steps that are known to get past it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from workbench.analysis.dataflow import in_use, readers
from workbench.analysis.id_model.explain import self_mappings
from workbench.analysis.inlining.best_effort_replay import max_producer_position, pairing
from workbench.analysis.inlining.max_inline_position import (
    Limits,
    Rule,
    Stop,
    describe_stop,
    nest_faults,
    without_trailing_broadcasts,
)
from workbench.analysis.promotion.explain import needless_promotions
from workbench.analysis.promotion.loop_promotion import loop_promotion
from workbench.diagnostics import Diagnostic, Error, Kind
from workbench.ids import AxisId, TensorId
from workbench.ir.domain import ParallelType
from workbench.ir.state import State
from workbench.ir.step import Step, working
from workbench.ir.tensor import Tensor
from workbench.schedule.builder import InOrder
from workbench.schedule.code import pasteable
from workbench.schedule.policies.broadcasts import BypassSqueezes
from workbench.schedule.policies.inline import ComputeWith, InlineAt, InlineMost
from workbench.schedule.policies.propagate import Propagate
from workbench.schedule.primitives.compute_at import ComputeAt
from workbench.schedule.primitives.in_place import in_place_hazards
from workbench.schedule.primitives.inline_position import SetPromotion, Uninline, UninlineAll
from workbench.schedule.primitives.loops import Parallelize, Reorder
from workbench.schedule.rewrites.cache import CacheAfter, CacheBefore


@dataclass(frozen=True, slots=True, repr=False)
class InliningExplanation(Diagnostic):
    """The result of `Fusion.why`. It also has the attributes of a `Diagnostic`, such as `fixes`.

    Attributes:
        position: The tensor's inline position.
        axis: The number of the first loop that cannot be shared, or None.
        consumer: The name of the consumer that prevents it, or None.
        calls: The Python code of each fix.
    """

    position: int = 0
    axis: int | None = None
    consumer: str | None = None
    calls: tuple[str, ...] = ()

    @property
    def rule(self) -> str:
        """The name of the rule that stops the inlining, such as "reduction". It equals `kind`."""
        return self.kind

    def __repr__(self) -> str:
        offers = [f"  fixes[{number}]: {call}" for number, call in enumerate(self.calls)]
        return "\n".join([self.message, *offers])

    __str__ = __repr__


def why(state: State, tensor: Tensor) -> InliningExplanation:
    """The rule that keeps a tensor from being inlined deeper. Each fix has been tried, and does get past it.

    >>> f = wb.Fusion()
    >>> y = wb.neg(f.input("x", (8,)), name="y")
    >>> z = f.output(wb.exp(y, name="z")).split(0, 4)
    >>> f.why(y).rule, f.why(y).calls[0]
    ('mismatch', "f['z'].propagate(selected=[f['y']]); f['y'].inline_at(-1, best_effort=True)")
    """
    found = _without_consumers(state, tensor) or _explain(state, tensor)
    calls = tuple(pasteable(state, fix) for fix in found.fixes)
    return replace(found, position=tensor.inline_position, calls=calls)


def _without_consumers(state: State, tensor: Tensor) -> InliningExplanation | None:
    if tensor.is_input:
        message = (
            f"{tensor.name} is an input, so no loop computes it and it cannot be inlined. "
            "Cache it, and inline the cached copy."
        )
        fixes = tuple(working(state, [CacheAfter(tensor.id)]))
        return InliningExplanation(Kind.INPUT, message, (tensor.id,), fixes=fixes)
    if tensor not in in_use(state):
        message = (
            f"{tensor.name} is not computed, because no output depends on it, so there is nothing to inline. "
            "To compute it, make it an output with f.output."
        )
        return InliningExplanation(Kind.NO_CONSUMER, message, (tensor.id,))
    if any(readers(state, state[id_]) for id_ in (tensor.id, *tensor.siblings)):
        return None
    message = f"{tensor.name} has no consumer to be inlined into."
    fixes = tuple(working(state, [CacheBefore(tensor.id)])) if tensor.id in state.output_ids else ()
    return InliningExplanation(Kind.NO_CONSUMER, message, (tensor.id,), fixes=fixes)


def _explain(state: State, tensor: Tensor) -> InliningExplanation:
    name, now, stop = tensor.name, tensor.inline_position, _stop(state, tensor)
    deepest = without_trailing_broadcasts(tensor, stop.position if stop else len(tensor.loop))
    onward = _verified(state, tensor, [], now) if now < deepest else None
    status = f"{name} is inlined at position {now}" if now else f"{name} is not inlined"
    offered = () if onward is None else (onward,)
    if stop is None or deepest == without_trailing_broadcasts(tensor, len(tensor.loop)):
        if now < deepest:
            message = f"{status}. Nothing prevents inlining it at position {deepest}."
            return InliningExplanation(Kind.NOT_INLINED, message, (tensor.id,), fixes=offered)
        rest = (
            ", because inlining into a broadcast axis would only repeat its work"
            if now < len(tensor.loop)
            else ""
        )
        return InliningExplanation(Kind.FULLY_INLINED, f"{status}. It can go no deeper{rest}.", (tensor.id,))
    tried = (_verified(state, tensor, steps, max(now, deepest)) for steps in _ideas(state, tensor, stop))
    fixes = tuple(dict.fromkeys(fix for fix in tried if fix))
    if not fixes and stop.rule is Rule.REDUCTION:
        fixes = _reordered_locally(state, tensor, stop, max(now, deepest))
    limit = f"can go to position {deepest} but no deeper" if now < deepest else "can go no deeper"
    return InliningExplanation(
        Kind(stop.rule),
        f"{status}, and {limit}: {describe_stop(state, stop)}.",
        tuple(dict.fromkeys(x for x in (tensor.id, stop.tensor, stop.consumer, stop.cause) if x is not None)),
        (state[stop.tensor].loop[stop.position],),
        fixes=(*fixes, *offered),
        axis=stop.position,
        consumer=None if stop.consumer is None else state[stop.consumer].name,
    )


def _stop(state: State, tensor: Tensor) -> Stop | None:
    """The first obstacle that the tensor has not already been taken past."""
    stops = [*Limits(state).stops(tensor), *Limits(state, over_squeezed=True).stops(tensor)]
    ahead = (stop for stop in stops if stop.position >= tensor.inline_position)
    return min(ahead, key=lambda stop: stop.position, default=None)


def _ideas(state: State, tensor: Tensor, stop: Stop) -> Iterator[list[Step]]:
    """Steps that may get past the stop, mildest first. Inlining follows those that do not end in it."""
    id_, place, blocked = tensor.id, stop.position, state[stop.tensor]
    consumer = None if stop.consumer is None else state[stop.consumer]
    if stop.rule is Rule.CUT:
        return
    if stop.rule is Rule.PLACED:
        placed = consumer or tensor
        yield [ComputeAt(placed.id, placed.placement.consumer, 0)] if placed.placement else []
    elif stop.rule is Rule.SQUEEZED:
        yield [InlineMost("consumer_aware")]
        yield [BypassSqueezes(), InlineMost()]
    elif stop.rule is Rule.MISMATCH and consumer:
        yield [Propagate(consumer.id, selected=(id_,))]
        yield [Propagate(consumer.id)]
        yield [Propagate(id_)]
    elif stop.rule in (Rule.VECTORIZED, Rule.GROUPED, Rule.UNROLLED):
        yield [InlineAt(id_, place + 1)]
        yield _made_serial(state, blocked, place)
    elif stop.rule is Rule.PERSISTENT:
        yield [ComputeWith(id_, -1, best_effort=True)]
    if place + 1 < len(blocked.loop) and stop.rule not in (Rule.PLACED, Rule.MISMATCH, Rule.BULK):
        yield [Reorder(blocked.id, ((place, -1),)), Propagate(blocked.id)]
    if consumer and consumer.loop and stop.rule in (Rule.COMPUTED_INDEX, Rule.RESIZED, Rule.MISMATCH):
        yield [Uninline(id_), ComputeAt(id_, consumer.id, min(place + 1, len(consumer.loop)))]


def _reordered_locally(state: State, tensor: Tensor, stop: Stop, beyond: int) -> tuple[Step, ...]:
    """Move a reduction axis inwards, where the new order cannot be propagated through the whole fusion."""
    blocked = state[stop.tensor]
    if stop.position + 1 == len(blocked.loop):
        return ()
    steps: list[Step] = [Reorder(blocked.id, ((stop.position, -1),))]
    steps.append(Propagate(blocked.id, selected=tuple(dict.fromkeys(blocked.producers))))
    return (fix,) if (fix := _verified(state, tensor, steps, beyond)) else ()


def _made_serial(state: State, tensor: Tensor, place: int) -> list[Step]:
    axes = [(tensor, tensor.loop[place])]
    for pair in (pairing(state, tensor.id, consumer) for consumer in readers(state, tensor)):
        axes.append((pair.consumer, pair.partners().get(tensor.loop[place], AxisId(-1))))
    return [
        Parallelize(owner.id, owner.loop.index(axis), ParallelType.SERIAL)
        for owner, axis in axes
        if axis in owner.loop and owner.axes[axis].parallel in (ParallelType.VECTORIZE, ParallelType.UNROLL)
    ]


def _verified(state: State, tensor: Tensor, steps: Sequence[Step], beyond: int) -> Step | None:
    """The steps as one, if they take the tensor deeper than `beyond` and leave the loop nest no worse."""
    last = steps[-1] if steps else None
    is_placed = isinstance(last, ComputeAt) and last.position > 0
    is_done = is_placed or isinstance(last, InlineAt | InlineMost | ComputeWith)
    inlining: list[Step] = [] if is_done else [InlineAt(tensor.id, -1, best_effort=True)]
    anew: list[Step] = [] if is_done else [InlineMost()]
    for attempt in ([*steps, *inlining], [UninlineAll(), *steps, *anew]):
        useful = [step for step in attempt if not _is_idle(state, step)]
        fix = useful[0] if len(useful) == 1 else InOrder(tuple(useful))
        try:
            after = fix.apply(state)
        except Error:
            continue
        if _depth(after, tensor.id) > beyond and nest_faults(after) <= nest_faults(state):
            return fix
    return None


def _is_idle(state: State, step: Step) -> bool:
    if isinstance(step, Uninline):
        return not (state[step.tensor].inline_position or max_producer_position(state, state[step.tensor]))
    return isinstance(step, UninlineAll) and not step.expand(state)


def _depth(state: State, id_: TensorId) -> int:
    tensor = state[id_]
    placed = tensor.placement.position if tensor.placement else 0
    return max(tensor.inline_position, tensor.compute_with_position, placed)


def graph_diagnostics(state: State) -> list[Diagnostic]:
    """What shows without running: self-mappings, bad promotions, and updates that may race."""
    needless = [replace(found, fixes=(SetPromotion("minimal"),)) for found in needless_promotions(state)]
    return [*self_mappings(state), *loop_promotion(state).problems, *needless, *in_place_hazards(state)]
