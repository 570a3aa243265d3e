"""Inlining: choosing how many outer loops each tensor shares with its consumers.

The `classic` policy is nvFuser's, and stops at an axis that a consumer squeezes. The `consumer_aware` policy
goes past a squeezed axis where the consumer really runs inside a loop for it. Which loops a consumer runs in
depends on how its producers are inlined, and the other way around. So that policy does not predict the loop
nest: it makes a move on trial, and keeps it if the nest that results is sound.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from workbench.analysis.dataflow import downstream, in_use, readers, siblings, upstream, with_siblings
from workbench.analysis.inlining.best_effort_replay import pairing
from workbench.analysis.inlining.max_inline_position import (
    Limits,
    clash,
    describe_stop,
    nest_faults,
    without_trailing_broadcasts,
)
from workbench.analysis.inlining.transform_replay import Hop, Toward, spanning_tree
from workbench.diagnostics import Error, Kind, one_of, refusal
from workbench.ids import AxisId, TensorId
from workbench.ir.state import State
from workbench.ir.step import Composite, Step
from workbench.ir.tensor import Tensor
from workbench.schedule.builder import ScheduleBuilder
from workbench.schedule.policies.propagate import replay_along
from workbench.schedule.primitives.inline_position import SetComputeWith, SetPromotion, Uninline, deepen

POLICIES = ("classic", "consumer_aware")


MODES = ("standard", "best_effort", "most_inlined")


class InlineAt(Composite):
    """Make a tensor share its first `position` loops with its consumers.

    If it cannot go so deep, the step is refused, or with `best_effort` goes as deep as it can.

    >>> f = wb.Fusion()
    >>> t = wb.neg(f.input("x", (8, 16)), name="t")
    >>> y = f.output(wb.exp(t, name="y"))
    >>> print(f.kernel().loop_nest)
    t = local float32[128]
    for i2 in range(8):
      for i3 in range(16):
        t[i2 * 16 + i3] = neg(x[i2 * 16 + i3])
    for i4 in range(8):
      for i5 in range(16):
        y[i4 * 16 + i5] = exp(t[i4 * 16 + i5])
    >>> _ = t.inline_at(1)
    >>> print(f.kernel().loop_nest)
    for i4 in range(8):
      t = local float32[16]
      for i3 in range(16):
        t[i3] = neg(x[i4 * 16 + i3])
      for i5 in range(16):
        y[i4 * 16 + i5] = exp(t[i5])
    """

    kind = "inline_at"
    tensor: TensorId
    position: int
    best_effort: bool = False
    policy: str = "classic"

    def expand(self, state: State) -> list[Step]:
        wanted = {self.tensor: state[self.tensor].loop_boundary(self.position)}
        return inline(state, wanted, self.best_effort, self.policy)


class InlineMost(Composite):
    """Inline every tensor, or the `selected` ones, as deep as each can go.

    >>> f = wb.Fusion()
    >>> t = wb.neg(f.input("x", (8, 16)), name="t")
    >>> y = f.output(wb.exp(t, name="y"))
    >>> t.split(1, 4)
    t[iS2{8}, iS6{4}, iS7{4}]
    >>> f.inline_most()
    >>> t
    t[iS2{8}, iS6{4}, iS7{4}] inlined at 1
    """

    kind = "inline_most"
    policy: str = "classic"
    selected: tuple[TensorId, ...] | None = None
    promotion: str | None = None  # a policy of loop promotion to switch to
    uninlinable: tuple[AxisId, ...] = ()

    def expand(self, state: State) -> list[Step]:
        tensors = in_use(state) if self.selected is None else [state[id_] for id_ in self.selected]
        wanted = {tensor.id: len(tensor.loop) for tensor in tensors}
        steps = inline(state, wanted, True, self.policy, self.uninlinable)
        return steps if self.promotion is None else [*steps, SetPromotion(self.promotion)]


class InlineAllAt(Composite):
    """Inline every tensor, or the `selected` ones, at the position that matches `position` of `tensor`.

    >>> f = wb.Fusion()
    >>> t = wb.neg(f.input("x", (8, 16)), name="t")
    >>> y = f.output(wb.exp(t, name="y"))
    >>> t
    t[iS2{8}, iS3{16}]
    >>> f.inline_all_at(y, 1)
    >>> t
    t[iS2{8}, iS3{16}] inlined at 1
    """

    kind = "inline_all_at"
    on_fusion = True
    tensor: TensorId
    position: int
    best_effort: bool = False
    selected: tuple[TensorId, ...] | None = None
    policy: str = "classic"
    uninlinable: tuple[AxisId, ...] = ()

    def expand(self, state: State) -> list[Step]:
        reference = state[self.tensor]
        wanted = matching_positions(state, reference, reference.loop_boundary(self.position))
        if self.selected is not None:
            wanted = {id_: wanted[id_] for id_ in self.selected if state[id_].id in wanted}
        try:
            return inline(state, wanted, self.best_effort, self.policy, self.uninlinable)
        except Error as error:
            raise _offering(error, replace(self, best_effort=True)) from None

    def format_call(self, state: State) -> str:
        arguments = self.format_arguments(state)
        if selected := arguments.pop("selected", None):
            tensors = selected.removeprefix("selected=")
            return f"f.inline_selected_at({', '.join([tensors, *arguments.values()])})"
        return f"f.inline_all_at({', '.join(arguments.values())})"


class ReplayAndInline(Composite):
    """Give `tensor`, and all up to where its uses meet, the loops of `consumer`, and then inline them.

    This is nvFuser's `computeAt`.

    >>> f = wb.Fusion()
    >>> t = wb.neg(f.input("x", (8, 16)), name="t")
    >>> y = f.output(wb.exp(t, name="y"))
    >>> t, y.split(0, 4)
    (t[iS2{8}, iS3{16}], y[iS6{2}, iS7{4}, iS5{16}])
    >>> t.replay_and_inline(y, 1)
    t[iS8{2}, iS9{4}, iS3{16}] inlined at 1
    """

    kind = "replay_and_inline"
    tensor: TensorId
    consumer: TensorId
    position: int
    mode: str = "standard"
    policy: str = "classic"

    def expand(self, state: State) -> Sequence[Step]:
        one_of(self.mode, MODES, "mode", Kind.UNKNOWN_MODE)
        require_policy(self.policy)
        consumer, builder = state[self.consumer], ScheduleBuilder(state)
        depth = len(consumer.loop)
        is_best_effort = self.mode == "best_effort"
        position = consumer.loop_boundary(min(self.position, depth) if is_best_effort else self.position)
        moved = _moved_along(state, state[self.tensor], consumer)
        selected = tuple(sorted(moved))

        def allows(hop: Hop) -> bool:
            return hop.target in moved or (hop.toward is Toward.CONSUMER and hop.source in moved)

        if self.mode == "most_inlined":
            replay_along(builder, spanning_tree(state, consumer, depth, allows), None)
            builder.do(InlineMost(self.policy, selected))
            return builder.primitives
        replay_along(builder, spanning_tree(state, consumer, position, allows), {consumer.id: position})
        try:
            builder.do(InlineAllAt(consumer.id, position, is_best_effort, selected, self.policy))
        except Error as error:
            raise _offering(error, replace(self, mode="best_effort")) from None
        return builder.primitives


class ComputeWith(Composite):
    """Make a tensor share loops with its first consumer alone, as nvFuser's `computeWith` does.

    The buffer stays at the inline position, so that the other consumers can read all of it.

    >>> f = wb.Fusion()
    >>> t = wb.neg(f.input("x", (8, 16)), name="t")
    >>> y, z = f.output(wb.exp(t, name="y")), f.output(wb.sin(t, name="z"))
    >>> t._ir.location
    Root(is_cut=False)
    >>> _ = t.compute_with(2)
    >>> t._ir.location
    Inlined(position=0, compute_with=2)
    """

    kind = "compute_with"
    tensor: TensorId
    position: int
    best_effort: bool = False

    def expand(self, state: State) -> list[Step]:
        tensor = state[self.tensor]
        if tensor.is_input:
            return []
        if not readers(state, tensor):
            message = f"Cannot compute {tensor.name} with a consumer: it has no consumer."
            raise refusal(Kind.NO_CONSUMER, message, tensors=[tensor.id])
        wanted = tensor.loop_boundary(self.position)
        limits = Limits(state, self.best_effort, keeps_buffer=True)
        _require_no_clash(state, tensor)
        deepest = limits.deepest(tensor)
        position = without_trailing_broadcasts(tensor, min(wanted, deepest) if self.best_effort else wanted)
        if position > deepest:
            raise _too_deep(limits, tensor, wanted, replace(self, best_effort=True))
        if position < tensor.inline_position:
            message = (
                f"Cannot compute {tensor.name} with its consumer at position {position}: it is already "
                f"inlined at position {tensor.inline_position}. Choose a deeper position, or uninline it."
            )
            fix = Uninline(tensor.id, position)
            raise refusal(Kind.AXIS_INLINED, message, tensors=[tensor.id], fixes=[fix])
        if position <= tensor.shared_position:
            return []
        return [SetComputeWith(id_, position) for id_ in (tensor.id, *siblings(state, tensor))]


def require_policy(policy: str) -> None:
    one_of(policy, POLICIES, "inlining policy", Kind.UNKNOWN_POLICY)


def inline(
    state: State,
    wanted: Mapping[TensorId, int],
    best_effort: bool,
    policy: str,
    uninlinable: Iterable[AxisId] = (),
) -> list[Step]:
    """The steps that take each tensor to its wanted position, or with `best_effort` as near as it may go."""
    require_policy(policy)
    limits, positions = Limits(state, best_effort, uninlinable=frozenset(uninlinable)), {}
    for id_, position in wanted.items():
        tensor = state[id_]
        if policy == "classic":
            _require_no_clash(state, tensor)
        positions[id_] = without_trailing_broadcasts(tensor, min(position, limits.deepest(tensor)))
    if policy == "consumer_aware":
        positions = _past_squeezes(limits, wanted, positions)
    for id_, position in () if best_effort else wanted.items():
        if positions[id_] < without_trailing_broadcasts(state[id_], position):
            raise _too_deep(limits, state[id_], position, InlineAt(id_, position, True, policy))
    step = deepen(state, positions)
    return [step] if step.positions else []


def _require_no_clash(state: State, tensor: Tensor) -> None:
    for id_ in (tensor.id, *siblings(state, tensor)):
        if reason := clash(state, state[id_]):
            message = (
                f"Cannot inline {tensor.name}: {reason}. nvFuser refuses this too. Propagate from the "
                'consumer first, or use policy="consumer_aware".'
            )
            raise refusal(Kind.CANNOT_REPLAY, message, tensors=[id_])


def _too_deep(limits: Limits, tensor: Tensor, position: int, fix: Step) -> Error:
    stop = limits.stop(tensor)
    assert stop is not None
    message = (
        f"Cannot inline {tensor.name} at position {position}: {describe_stop(limits.state, stop)}. "
        f"The deepest position is {stop.position}."
    )
    tensors = [tensor.id] if stop.consumer is None else [tensor.id, stop.consumer]
    axis = limits.state[stop.tensor].loop[stop.position]
    return refusal(Kind.CANNOT_INLINE, message, tensors=tensors, axes=[axis], fixes=[fix])


def _offering(error: Error, best_effort: Step) -> Error:
    """A refusal of a step over many tensors offers the whole step again, not one tensor's part of it."""
    if error.diagnostic.kind != Kind.CANNOT_INLINE:
        return error
    return Error(replace(error.diagnostic, fixes=(best_effort,)))


def matching_positions(state: State, reference: Tensor, position: int) -> dict[TensorId, int]:
    """For each tensor that shares an axis with those loops of the reference, the nearest position to them."""
    positions = {reference.id: position}
    for source, target, toward in spanning_tree(state, reference, position, over_resizes=False):
        if toward is Toward.SIBLING:
            matched = list(range(len(state[target].loop) + 1))
        elif toward is Toward.PRODUCER:
            matched = pairing(state, target, source).producer_positions()
        else:
            matched = pairing(state, source, target).consumer_positions()
        positions[target] = matched[min(positions[source], len(matched) - 1)]
    return positions


def _moved_along(state: State, tensor: Tensor, consumer: Tensor) -> set[TensorId]:
    """The tensors that go into the consumer's loops: `tensor`, and all up to where its uses meet."""
    before = upstream(state, consumer.id) - {consumer.id}
    if tensor.id not in before:
        message = (
            f"Cannot compute {tensor.name} at {consumer.name}: {consumer.name} does not depend on it. Name "
            f"a direct or indirect consumer of {tensor.name}."
        )
        raise refusal(Kind.NOT_A_CONSUMER, message, tensors=[tensor.id, consumer.id])
    after = downstream(state, tensor.id)
    meeting = _meeting_point(state, tensor, before)
    if meeting is None:
        return with_siblings(state, (id_ for id_ in after if readers(state, state[id_])))
    return with_siblings(state, (after & upstream(state, meeting)) - {meeting})


def _meeting_point(state: State, start: Tensor, too_early: set[TensorId]) -> TensorId | None:
    """The first tensor, other than those too early, that lies on every path from `start` to the outputs."""
    pending = {start.id}
    for tensor in in_use(state):
        if tensor.id not in pending:
            continue
        pending.remove(tensor.id)
        if not pending and tensor.id not in too_early:
            return tensor.id
        onward = [x for x in readers(state, tensor) if x in state.output_ids or readers(state, state[x])]
        if not onward:
            return None
        pending.update(onward)
    return None


_Move = tuple[TensorId, list[int]]  # the positions to try, deepest first


def _past_squeezes(
    limits: Limits, wanted: Mapping[TensorId, int], classic: Mapping[TensorId, int]
) -> dict[TensorId, int]:
    """The classic positions, with some made deeper, though none beyond what is wanted."""
    state, relaxed = limits.state, replace(limits, over_squeezed=True)
    moves = [
        (tensor.id, choices)
        for tensor in reversed(state.order)
        if tensor.id in wanted and not tensor.is_input and _is_squeezed(state, tensor)
        if (choices := _choices(tensor, classic[tensor.id], min(wanted[tensor.id], relaxed.deepest(tensor))))
    ]
    trial = _Trial(state, classic)
    while moves and trial.attempt(moves):  # one move can open the way for another
        moves = [(id_, left) for id_, ks in moves if (left := [k for k in ks if k > trial.positions[id_]])]
    return {id_: max(position, state[id_].inline_position) for id_, position in trial.positions.items()}


def _is_squeezed(state: State, tensor: Tensor) -> bool:
    outputs = [state[id_] for id_ in (tensor.id, *siblings(state, tensor))]
    return any(pairing(state, x.id, consumer).squeezed for x in outputs for consumer in readers(state, x))


def _choices(tensor: Tensor, classic: int, deepest: int) -> list[int]:
    positions = range(deepest, max(classic, tensor.inline_position), -1)
    return [k for k in positions if without_trailing_broadcasts(tensor, k) == k]


class _Trial:
    """The positions so far. A move to deeper ones is kept if it adds no fault to the loop nest."""

    def __init__(self, state: State, positions: Mapping[TensorId, int]) -> None:
        self.state, self.positions = state, dict(positions)
        self._inlined: State | None = None

    def attempt(self, moves: Sequence[_Move]) -> bool:
        """Make as many of the moves as are sound. All at once is the usual case; else each half in turn."""
        if self._keep({id_: choices[0] for id_, choices in moves}):
            return True
        if len(moves) == 1:
            [(id_, choices)] = moves
            return any(self._keep({id_: position}) for position in choices[1:])
        half = len(moves) // 2
        return self.attempt(moves[:half]) | self.attempt(moves[half:])

    def _keep(self, changes: Mapping[TensorId, int]) -> bool:
        before = self._inlined = self._inlined or deepen(self.state, self.positions).apply(self.state)
        after = deepen(before, changes).apply(before)
        if nest_faults(after) and not nest_faults(after) <= nest_faults(before):
            return False
        self._inlined = after
        self.positions.update(changes)
        return True
