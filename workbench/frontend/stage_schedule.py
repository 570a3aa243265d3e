"""The schedule of a TVM or Halide program: stages with named loops, and placements that wait until the end.

Both compilers work out where a stage is computed only when they lower. So a text may ask for placements in
any order, and go on to change the loops around them. Here a split, a merge or a reorder is a step at once,
and a placement is a `Directive` until `resolve` takes them all, each consumer before its producers.

>>> import workbench as wb
>>> from workbench.arith.expr import Const
>>> f = wb.Fusion()
>>> t = wb.neg(f.input("x", (16,)), name="t")
>>> y = f.output(wb.exp(t, name="y"))
>>> schedule = StageSchedule(ScheduleBuilder(f._state))
>>> producer, consumer = (schedule.add(Stage(x.name, x._id, ["i"])) for x in (t, y))
>>> schedule.place(producer, ComputedAt(line=1, host=consumer.number, loop="i"))
>>> schedule.line = 2
>>> schedule.split(consumer, "i", Const(4), ("outer", "inner"))
>>> schedule.resolve()
>>> [(taken.summary, taken.line) for taken in schedule.builder.transitions]
[('y.split(0, 4)', 2), ('t.compute_at(y, 2)', 1)]
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, Generic, Self, TypeVar

from workbench.arith.expr import Expr
from workbench.backends.runtime.cancel import raise_if_cancelled
from workbench.diagnostics import Diagnostic, Error, Kind, refusal
from workbench.frontend.recording import Recording
from workbench.ids import TensorId
from workbench.ir.state import State
from workbench.ir.step import Step, Transition, take_step
from workbench.ir.tensor import AttachPoint, Tensor
from workbench.ir.transforms import Tail
from workbench.schedule.builder import ScheduleBuilder, in_turn
from workbench.schedule.cursor import Name, NamedLoops
from workbench.schedule.primitives.compute_at import ComputeAt
from workbench.schedule.rewrites.compute_inline import ComputeInline


@dataclass(frozen=True, eq=False)
class Directive:
    """What a line asks for that must wait until all loops are final. It may name a `loop` of stage `host`.

    A reader adds its own kinds, such as Halide's `store_at`, by overriding `take`.
    """

    line: int
    host: int | None = None
    loop: Any = None
    after: int = field(default=0, kw_only=True)  # the number of steps that had been taken when it was given

    def take(self, schedule: Any, stage: Any) -> None:
        """Take its steps by `schedule.do`. The stages that read this one have been placed."""
        raise NotImplementedError


class Inlined(Directive):
    """`compute_inline`. These are taken before all other directives."""

    def take(self, schedule: Any, stage: Any) -> None:
        schedule.do(ComputeInline(stage.tensor))


class ComputedAt(Directive):
    """`compute_at`. It follows its loop into a merged loop, and into the inner half of a split."""

    def take(self, schedule: Any, stage: Any) -> None:
        if point := schedule.attach_point(schedule.stages[self.host], self.loop):
            schedule.do(ComputeAt(stage.tensor, point.consumer, point.position))


@dataclass(eq=False)
class Stage(Generic[Name]):
    """`loops` are the text's, outermost first. For those that are `absent` the tensor has no axis.

    A stage with no tensor has only names. Its `directives` are taken in order, just after its `placement`.
    """

    name: str
    tensor: TensorId | None
    loops: list[Name]
    absent: frozenset[Name] = frozenset()
    placement: Directive | None = None
    directives: tuple[Directive, ...] = ()
    number: int = 0  # its place in `StageSchedule.stages`, which is the same in each fork

    @property
    def axes(self) -> list[Name]:
        """The names of the tensor's own loops."""
        return [] if self.tensor is None else [loop for loop in self.loops if loop not in self.absent]

    def through(self, loop: Name) -> list[Name]:
        """This loop, and those of the stage that are around it."""
        return self.loops[: self.loops.index(loop) + 1]

    def depth(self, loop: Name) -> int:
        """How many of the tensor's loops are this one or around it."""
        return 0 if self.tensor is None else sum(each not in self.absent for each in self.through(loop))


AnyStage = TypeVar("AnyStage", bound=Stage[Any])


@dataclass(eq=False)
class StageSchedule(Generic[AnyStage]):
    """Steps are taken aside, in `builder`, each at the present `line`. `write` gives them to a recording."""

    builder: ScheduleBuilder = field(default_factory=ScheduleBuilder)
    line: int = 0
    stages: list[AnyStage] = field(default_factory=list)
    stopped: Diagnostic | None = None
    refused: Step | None = None  # the last step that was
    assumptions: list[tuple[int, str]] = field(default_factory=list)  # each with its line
    skipped: list[tuple[int, str]] = field(default_factory=list)
    named_loops: list[tuple[Tensor, list[Any]]] = field(default_factory=list)  # before and after each change
    given_after: dict[Transition, int] = field(default_factory=dict)  # the `after` of each directive's steps

    @property
    def state(self) -> State:
        return self.builder.state

    def add(self, stage: AnyStage) -> AnyStage:
        stage.number = len(self.stages)
        self.stages.append(stage)
        return stage

    def is_computed(self, stage: AnyStage) -> bool:
        """Whether it has a tensor, which has not been inlined."""
        return stage.tensor is not None and stage.tensor in self.state

    @property
    def in_order(self) -> list[AnyStage]:
        """The stages that compute a tensor, producers first."""
        stages = {stage.tensor: stage for stage in self.stages}
        return [stages[tensor.id] for tensor in self.state.order if tensor.op and tensor.id in stages]

    def do(self, step: Step, reason: str | None = None) -> None:
        raise_if_cancelled()
        try:
            self.builder.append(take_step(step, self.state, self.line))
        except Error:
            self.refused = step
            raise

    def assume(self, reason: str) -> None:
        self.assumptions.append((self.line, reason))

    def skip(self, reason: str) -> None:
        self.skipped.append((self.line, reason))

    def stop(self, why: Diagnostic) -> None:
        self.stopped = self.stopped or replace(why, line=why.line or self.line)

    @contextmanager
    def cursors(self, stage: AnyStage) -> Iterator[NamedLoops[Any]]:
        """To change a stage's loops. They are made again each time, as caches hand the loops to new axes."""
        self.keep_names(stage)
        yield (loops := NamedLoops(self, stage.tensor, stage.loops, stage.absent))
        stage.absent = frozenset(stage.loops).difference(loops.cursors)
        self.keep_names(stage)

    def keep_names(self, stage: AnyStage) -> None:
        """Note what its present loops are called, for the picture."""
        if stage.tensor is not None and stage.tensor in self.state:
            self.named_loops.append((self.state[stage.tensor], stage.axes))

    def split(
        self,
        stage: AnyStage,
        loop: Hashable,
        factor: Expr,
        halves: tuple[Hashable, Hashable],
        inner: bool = True,
        tail: Tail = Tail.GUARD,
    ) -> None:
        with self.cursors(stage) as loops:
            loops.split(loop, factor, halves, inner, tail)
        self.forward(stage, [loop], loop=halves[1])

    def merge(self, stage: AnyStage, outer: Hashable, inner: Hashable, merged: Hashable) -> None:
        with self.cursors(stage) as loops:
            loops.merge(outer, inner, merged)
        self.forward(stage, [outer, inner], loop=merged)

    def rename(self, stage: AnyStage, old: Hashable, new: Hashable) -> None:
        with self.cursors(stage) as loops:
            loops.rename(old, new)
        self.forward(stage, [old], loop=new)

    def reorder(self, stage: AnyStage, order: Sequence[Hashable]) -> None:
        """`order` is outermost first. The loops that it leaves out stay where they are."""
        moved = iter(order)
        with self.cursors(stage) as loops:
            loops.reorder([next(moved) if loop in order else loop for loop in stage.loops])

    def placed_in(self, host: AnyStage) -> list[tuple[AnyStage, Directive]]:
        return [(x, x.placement) for x in self.stages if x.placement and x.placement.host == host.number]

    def forward(self, stage: AnyStage, loops: Collection[Hashable], **changes: Any) -> None:
        """Give another `host` or `loop` to all that is placed in these loops of a stage."""
        for guest, placement in self.placed_in(stage):
            if placement.loop in loops:
                guest.placement = replace(placement, **changes)

    def place(self, stage: AnyStage, placement: Directive | None) -> None:
        """Say where a stage is computed, in place of what was said before. None is the root."""
        outer = placement
        while outer and outer.host is not None:
            if outer.host == stage.number:
                raise refusal(Kind.CANNOT_COMPUTE_AT, f"Cannot compute {stage.name} inside its own loops.")
            outer = self.stages[outer.host].placement
        stage.placement = placement and replace(placement, after=len(self.builder.transitions))

    def defer(self, stage: AnyStage, directive: Directive) -> None:
        stage.directives += (replace(directive, after=len(self.builder.transitions)),)

    def attach_point(self, host: AnyStage, loop: Hashable) -> AttachPoint | None:
        """The point just inside a loop, once the host is placed. None is the root."""
        assert host.tensor is not None
        depth = host.depth(loop)
        return AttachPoint(host.tensor, depth) if depth else self.state[host.tensor].placement

    def resolve(self) -> None:
        """Take all the directives. If one is refused the schedule stops there, with all that came before."""
        loops = self.builder.fork()
        refusals = self.take_directives()
        if refusals and not self.stopped:
            # A stage is also refused if one of its readers is, which is then the cause.
            failed = {x.stage.tensor for x in refusals}
            causes = (x for x in refusals if failed.isdisjoint(loops.state[x.stage.tensor].consumers))
            first = min(causes, key=lambda x: (x.directive.after, x.directive.line))
            self.builder = ScheduleBuilder(loops.transitions[0].before if loops.transitions else loops.state)
            self.builder.append(*loops.transitions[: first.directive.after])
            refusals = self._take_directives_before(first.directive, loops.state)
            self.stopped = self.restated(first.why, first.step)
        self.skipped += [(x.directive.line, _TOO_LATE) for x in refusals]

    def _take_directives_before(self, stop: Directive, final: State) -> list[Refusal]:
        def is_due(directive: Directive) -> bool:
            if (directive.after, directive.line) >= (stop.after, stop.line):
                return False
            if directive.host is None or (host := self.stages[directive.host]).tensor is None:
                return True
            depth = host.depth(directive.loop) if directive.loop in host.loops else 0
            if self.is_computed(host) and len({x[host.tensor].loop[:depth] for x in (self.state, final)}) < 2:
                return True
            self.skip(_TOO_LATE)
            return False

        self.assumptions = [x for x in self.assumptions if x[0] < stop.line]
        self.skipped = [x for x in self.skipped if x[0] < stop.line]
        return self.take_directives(is_due)

    def take_directives(self, is_due: Callable[[Directive], bool] = lambda _: True) -> list[Refusal]:
        """Inlining comes first, and then each stage after those that read it. Returns the refusals."""
        holders = {stage.tensor: stage for stage in self.stages}
        stages = [holders[tensor.id] for tensor in self.state.order if tensor.id in holders]
        pending: list[tuple[AnyStage, Directive]]
        pending = [(x, x.placement) for x in stages if isinstance(x.placement, Inlined)]
        kept = [x for x in reversed(stages) if not isinstance(x.placement, Inlined)]
        pending += [(x, each) for x in kept for each in (x.placement, *x.directives) if each]
        refusals = []
        for stage, directive in pending:
            self.line, self.refused, count = directive.line, None, len(self.builder.transitions)
            try:
                if is_due(directive):
                    directive.take(self, stage)
            except Error as error:
                why = replace(error.diagnostic, line=directive.line)
                refusals.append(Refusal(stage, directive, self.refused, why))
            self.given_after |= dict.fromkeys(self.builder.transitions[count:], directive.after)
        return refusals

    def restated(self, why: Diagnostic, step: Step | None) -> Diagnostic:
        """A step's refusal as the present state gives it, so that its names and its fixes fit."""
        try:
            in_turn(self.state, [step] if step else [])
        except Error as error:
            if error.diagnostic.kind == why.kind and set(why.tensors) <= set(error.diagnostic.tensors):
                return replace(error.diagnostic, line=why.line)
        return replace(why, tensors=(), axes=(), fixes=())

    def write(
        self, recording: Recording, text_of: Callable[[int], str], label: Callable[[Any], str | None]
    ) -> None:
        """The builder began at the recording's state. `label` gives a loop's name for the picture, if any."""
        recording.extend(self.builder.transitions)
        for notes, report in ((self.assumptions, recording.assume), (self.skipped, recording.skip)):
            for line, reason in notes:
                report(text_of(line), reason, line)
        for tensor, loops in self.named_loops:
            if not tensor.is_input and len(tensor.loop) == len(loops):
                names = zip(tensor.loop, map(label, loops), strict=True)
                recording.name_loops(tensor, {axis: name for axis, name in names if name}, {})

    def fork(self) -> Self:
        """A schedule that is where this one is, and goes on by itself."""
        twin = copy.copy(self)
        vars(twin).update((k, v.copy()) for k, v in vars(self).items() if isinstance(v, list | dict | set))
        twin.builder, twin.stages = self.builder.fork(), [replace(x, loops=[*x.loops]) for x in self.stages]
        return twin

    @contextmanager
    def trial(self) -> Iterator[None]:
        """If what is done inside is refused, the schedule is as it was."""
        before = self.fork()
        try:
            yield
        except Exception:
            for stage, old in zip(self.stages, before.stages, strict=False):
                vars(stage).update(vars(old))
            vars(self).update(vars(before), stages=self.stages[: len(before.stages)])
            raise


@dataclass(frozen=True, slots=True)
class Refusal:
    stage: Any
    directive: Directive
    step: Step | None
    why: Diagnostic


_TOO_LATE = "It depends on a step that comes after the line where the paste stopped."
