"""The steps that record how deep tensors are inlined and how loops are promoted, and take inlining back.

The policies in `policies/inline.py` choose the positions.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from workbench.analysis.dataflow import readers, siblings, upstream, with_siblings
from workbench.analysis.id_model.mapping_rules import first_consumer
from workbench.analysis.inlining.best_effort_replay import max_producer_position, pairing
from workbench.analysis.inlining.max_inline_position import nest_faults, without_trailing_broadcasts
from workbench.analysis.promotion.loop_promotion import POLICIES
from workbench.diagnostics import Kind, one_of, refusal
from workbench.ids import TensorId
from workbench.ir.python_syntax import variable
from workbench.ir.state import State
from workbench.ir.step import Composite, Step, apply_all
from workbench.ir.tensor import Tensor
from workbench.schedule.primitives.compute_at import ComputeAt


class SetInlinePositions(Step):
    """Record how many loops each tensor shares with its consumers. Each pair is (tensor, position).

    It only checks that the loops match. Whether a position is a good one is left to the policies.

    >>> f = wb.Fusion()
    >>> t = wb.neg(f.input("x", (8, 16)), name="t")
    >>> y = f.output(wb.exp(t, name="y"))
    >>> t
    t[iS2{8}, iS3{16}]
    >>> f.apply(SetInlinePositions(((t._id, 1),)))
    >>> t
    t[iS2{8}, iS3{16}] inlined at 1
    """

    kind = "inline_positions"
    is_internal = True
    positions: tuple[tuple[TensorId, int], ...]

    def apply(self, state: State) -> State:
        changed = []
        for id_, position in self.positions:
            tensor = state[id_]
            if position != tensor.inline_position:
                _require_matching_loops(state, tensor, position, readers(state, tensor))
            beyond = tensor.compute_with_position if tensor.compute_with_position > position else 0
            changed.append(tensor.with_inlining(position, beyond))
        return state.with_tensors(*changed)

    def summary(self, state: State) -> str:
        return "; ".join(
            f"{variable(state, id_)}.{'inline_at' if k > state[id_].inline_position else 'uninline'}({k})"
            for id_, k in self.positions
        )


class SetComputeWith(Step):
    """Record how many loops a tensor shares with its first consumer alone.

    At position 0 it shares no more loops than inlining does.

    >>> f = wb.Fusion()
    >>> t = wb.neg(f.input("x", (8, 16)), name="t")
    >>> y, z = f.output(wb.exp(t, name="y")), f.output(wb.sin(t, name="z"))
    >>> t._ir.location
    Root(is_cut=False)
    >>> f.apply(SetComputeWith(t._id, 2))
    >>> t._ir.location
    Inlined(position=0, compute_with=2)
    """

    kind = "compute_with_position"
    is_internal = True
    method = "compute_with"
    tensor: TensorId
    position: int

    def apply(self, state: State) -> State:
        tensor = state[self.tensor]
        first = first_consumer(state, tensor.id) if readers(state, tensor) else None
        _require_matching_loops(state, tensor, self.position, [] if first is None else [first])
        return state.with_tensors(tensor.with_inlining(tensor.inline_position, self.position))


class Uninline(Composite):
    """Make a tensor's loops from `position` on its own again, moving out whatever shares them.

    >>> f = wb.Fusion()
    >>> t = wb.neg(f.input("x", (8, 16)), name="t")
    >>> y = f.output(wb.exp(t, name="y"))
    >>> t.inline_at(2)
    t[iS2{8}, iS3{16}] inlined at 2
    >>> t.uninline(1)
    t[iS2{8}, iS3{16}] inlined at 1
    """

    kind = "uninline"
    positional = ("position",)
    tensor: TensorId
    position: int = 0

    def expand(self, state: State) -> list[Step]:
        tensor = state[self.tensor]
        position = tensor.loop_boundary(self.position)
        inside = [state[id_] for id_, depth in state.attached_to(tensor.id).items() if depth > position]
        steps = [ComputeAt(stage.id, tensor.id, position) for stage in sorted(inside, key=state.order.index)]
        freed = (tensor.id, *siblings(state, tensor))
        caps, before = _caps(state, freed, position), upstream(state, tensor.id) - {tensor.id}
        has_forks = any(len(state[id_].consumers) > 1 for id_ in before)
        if has_forks and nest_faults(apply_all(state, _capped(state, caps))) - nest_faults(state):
            # A side branch still ties an earlier tensor to a later one, around the loops being freed.
            caps |= dict.fromkeys(sorted(with_siblings(state, before)), 0)
        return [*steps, *_capped(state, caps)]


class UninlineAll(Composite):
    """Take back all inlining. Stages that `compute_at` attached stay where they are.

    >>> f = wb.Fusion()
    >>> t = wb.neg(f.input("x", (8, 16)), name="t")
    >>> y = f.output(wb.exp(t, name="y"))
    >>> t.inline_at(2)
    t[iS2{8}, iS3{16}] inlined at 2
    >>> f.uninline_all()
    >>> t
    t[iS2{8}, iS3{16}]
    """

    kind = "uninline_all"

    def expand(self, state: State) -> list[Step]:
        caps = {tensor.id: 0 for tensor in state if tensor.is_inlined}
        return _capped(state, caps) if caps else []


class SetPromotion(Step):
    """Choose the policy by which an inlined loop over a broadcast takes the extent of a real axis.

    >>> f = wb.Fusion()
    >>> f._state.promotion
    'classic'
    >>> f.set_promotion("minimal")
    >>> f._state.promotion
    'minimal'
    """

    kind = "set_promotion"
    policy: str

    def apply(self, state: State) -> State:
        policy = one_of(self.policy, POLICIES, "promotion policy", Kind.UNKNOWN_POLICY)
        return replace(state, promotion=policy)


def deepen(state: State, positions: Mapping[TensorId, int]) -> SetInlinePositions:
    """The step that inlines tensors at these positions. It leaves out inputs, and those already as deep."""
    movable = ((id_, k) for id_, k in positions.items() if not state[id_].is_input)
    return SetInlinePositions(tuple((id_, k) for id_, k in movable if k > state[id_].inline_position))


def _require_matching_loops(
    state: State, tensor: Tensor, position: int, consumers: Iterable[TensorId]
) -> None:
    if position == 0:
        return
    pairings = [pairing(state, tensor.id, consumer) for consumer in consumers]
    if (
        not 0 < position <= len(tensor.loop)
        or tensor.is_input
        or tensor.placement
        or any(tensor.axes[axis].is_reduction for axis in tensor.loop[:position])
        or any(len(pair.consumer_positions(over_squeezed=True)) <= position for pair in pairings)
    ):
        message = (
            f"{tensor.name} cannot share {position} loops with its consumers. f.why({tensor.name!r}) gives "
            "the reason."
        )
        raise refusal(Kind.CANNOT_INLINE, message, tensors=[tensor.id])


def shared_loops(state: State, tensor: Tensor) -> int:
    """How many of the tensor's loops another tensor runs too."""
    beside = [p for p in tensor.producers if state[p].compute_with_position]
    reaches = [pairing(state, p, tensor.id).reach(state[p].compute_with_position) for p in beside]
    reaches += [at.position for id_, at in state.fused.items() if tensor.id in (id_, at.consumer)]
    return max(tensor.shared_position, max_producer_position(state, tensor), *reaches)


def require_uninlined(state: State, action: str, tensors: Iterable[TensorId]) -> None:
    for tensor in (state[id_] for id_ in tensors):
        if tensor.is_inlined:
            message = f"Cannot {action}: {tensor.name} is inlined. Uninline it, or do this before inlining."
            raise refusal(Kind.AXIS_INLINED, message, tensors=[tensor.id], fixes=[Uninline(tensor.id)])


def _capped(state: State, caps: Mapping[TensorId, int]) -> list[Step]:
    """The steps that leave each tensor sharing no more loops than its cap."""
    steps = [SetComputeWith(id_, 0) for id_, cap in caps.items() if state[id_].compute_with_position > cap]
    lowered = {id_: min(cap, state[id_].inline_position) for id_, cap in caps.items()}
    positions = tuple((id_, without_trailing_broadcasts(state[id_], k)) for id_, k in lowered.items())
    return [*steps, SetInlinePositions(positions)]


def _caps(state: State, freed: Iterable[TensorId], position: int) -> dict[TensorId, int]:
    """The deepest position left to each tensor that has to move out.

    Further up, a tensor with one consumer can stay in it. One with several would rejoin the loops.
    """
    caps = dict.fromkeys(freed, position)
    starts, moved = set(caps), dict(caps)
    for consumer in reversed(state.order):
        for producer in (state[id_] for id_ in consumer.producers if consumer.id in caps):
            pair = pairing(state, producer.id, consumer.id)
            depth = producer.shared_position
            cap = max(k for k in range(depth + 1) if pair.reach(k) <= caps[consumer.id])
            for id_ in (producer.id, *siblings(state, producer)) if cap < depth else ():
                caps[id_] = min(cap, caps.get(id_, cap))
                if (
                    id_ in moved
                    or consumer.id in starts
                    or siblings(state, producer)
                    or len(producer.consumers) > 1
                ):
                    moved[id_] = caps[id_]
    return moved
