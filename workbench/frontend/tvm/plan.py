"""The steps of one schedule, as the text asks for them.

TVM works out placements when it lowers, so a text may ask for them in any order, and go on to change the
loops round them. Here a placement is a `Wish`: it stays out of `Plan.state`, and `emitting` finds its turn.
"""

from __future__ import annotations

import copy
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from workbench.arith.dtypes import DType
from workbench.arith.expr import ONE, Expr, Symbol, rewrite
from workbench.diagnostics import Diagnostic, Error, Kind, refusal
from workbench.frontend.interp.values import not_understood
from workbench.frontend.tvm.tensors import Loop, Tensor, needed, new_loop
from workbench.frontend.tvm.values import Read, Value
from workbench.ids import TensorId
from workbench.ir.op import Load
from workbench.ir.state import State
from workbench.ir.step import Step
from workbench.schedule.cursor import NamedLoops
from workbench.schedule.primitives.compute_at import ComputeAt
from workbench.schedule.primitives.define import AddInput, AddOutput, AddScalar, Define, with_name
from workbench.schedule.rewrites.compute_inline import ComputeInline

_STEP_WORK = 30


@dataclass(frozen=True, slots=True)
class Wish:
    """To compute a stage just inside `loop` of stage number `host`, or with no host to inline it."""

    line: int
    host: int | None = None
    loop: Loop | None = None


@dataclass(frozen=True, slots=True)
class Turn:
    """A wish as a step, which holds from move number `since` on."""

    step: ComputeAt | ComputeInline
    line: int
    since: int
    outer: tuple[Loop, ...] = ()


@dataclass(frozen=True, slots=True)
class Move:
    """`turns` are all the wishes that stand after it, by stage."""

    step: Step | None
    line: int
    passage: int
    made: Tensor | None
    turns: dict[int, Turn]


@dataclass(eq=False)
class Stage:
    """`loops` are the tensor's, among loops in `idle`, which have one trip and no axis of their own."""

    number: int
    name: str
    tensor: TensorId | None  # None for a block that is no tensor here, such as the start of a reduction
    loops: list[Loop]
    axis: list[Loop]
    reduce_axis: list[Loop]
    wish: Wish | None = None
    block_order: tuple[int, ...] = ()  # of the root axes, if a block lists them otherwise
    reads_itself: bool = False  # as the first of its block's reads
    lost_loops: str | None = None  # why its loops are not those of the text
    twins: tuple[int, ...] = ()  # the other stages of its block
    aliases: tuple[str, ...] = ()
    past: tuple[
        tuple[State, tuple[Loop, ...]], ...
    ] = ()  # its real loops, each time that they were to change


@dataclass(eq=False)
class Plan:
    context: Context
    title: str
    site: tuple[int, ...]
    roots: list[Tensor] = field(default_factory=list)
    arguments: list[Tensor | Value] | None = None  # of `build`, `lower` or the function
    state: State = field(default_factory=State)
    stages: list[Stage] = field(default_factory=list)
    numbers: dict[Tensor, int] = field(default_factory=dict)
    idle: set[Loop] = field(default_factory=set)
    moves: list[Move] = field(default_factory=list)
    symbols: dict[Symbol, Symbol] = field(default_factory=dict)
    remarks: list[tuple[int, str]] = field(default_factory=list)  # assumptions, with their lines
    disturbed: list[Stage] = field(default_factory=list)  # whose wishes must wait for the present call
    stopped: Diagnostic | None = None
    refused: Step | None = None
    definitions: int = 0  # how many of the moves make the text's own tensors
    built: tuple[int, int] | None = None  # the number of moves, and the passage, at the last build
    scheduled_at: tuple[int, ...] = ()  # the site of its `tir.Schedule`
    tops: set[int] = field(default_factory=set)  # the outermost statements that have added to it
    stop_passage: int = 0
    supersedes: Plan | None = None  # the one that it continues
    starts_at: int = 0  # how many moves it took over from that one
    is_excerpt: bool = False
    line: int | None = None  # of the moves, where that is not the present statement's

    def define(self, roots: Sequence[Tensor], others: Iterable[Tensor] = ()) -> None:
        self.roots = list(roots)
        try:
            for tensor in needed([*roots, *others]):
                self.line = tensor.line
                step = self._definition(tensor)
                for scalar in self.symbols.values():
                    if not scalar.dtype.is_integer and scalar not in self.state.inputs:
                        self.take(AddScalar(scalar.name, scalar.dtype))
                [id_] = self.take(step, made=tensor)
                self.definitions = len(self.moves)
                self.add_stage(tensor, id_, tensor.axis, tensor.reduce_axis)
        except Error as error:
            self.stop(error)
        self.line = None
        for root in (root for root in roots if root in self.numbers and root.formula is not None):
            self.state = AddOutput(self.id_of(self.stage(root))).apply(self.state)

    def _definition(self, tensor: Tensor) -> Step:
        shape = tuple(map(self.cleaned, tensor.sizes))
        if tensor.formula is None:
            return AddInput(None, shape, tensor.dtype)
        return Define("compute", (shape, self.cleaned(tensor.formula)))

    def cleaned(self, expr: Expr) -> Expr:
        """In the fusion's terms: tensors by id, and each size by a name that no other has."""

        def clean(part: Expr) -> Expr:
            if isinstance(part, Read):
                return Load(self.id_of(self.stage(part.source)), part.indices, part.dtype)
            if not isinstance(part, Symbol) or part in self.symbols.values():
                return part
            if part not in self.symbols:
                stem, taken = part.name.partition("#")[0], {x.name for x in self.symbols.values()}
                names = (f"{stem}_{count}" if count else stem for count in range(len(taken) + 1))
                self.symbols[part] = Symbol(next(name for name in names if name not in taken), part.dtype)
            return self.symbols[part]

        return rewrite(expr, clean)

    def add_stage(
        self, source: Tensor, tensor: TensorId | None, axis: Sequence[Loop], reduce_axis: Sequence[Loop]
    ) -> Stage:
        stage = Stage(len(self.stages), source.name, tensor, [*axis, *reduce_axis], [*axis], [*reduce_axis])
        self.stages.append(stage)
        self.numbers[source] = stage.number
        return stage

    def stage(self, tensor: Tensor) -> Stage:
        if tensor not in self.numbers:
            name = tensor.variable or tensor.name
            raise not_understood(f"{name} is not in this schedule: none of its outputs needs it.")
        return self.stages[self.numbers[tensor]]

    def id_of(self, stage: Stage) -> TensorId:
        if stage.tensor is None:
            why = "it starts a reduction, only holds other blocks, or is not needed"
            raise not_understood(f"The reader cannot do this to {stage.name}, which is no stage here: {why}.")
        return stage.tensor

    def is_there(self, stage: Stage) -> bool:
        """Whether it has a tensor, which has not been inlined."""
        return stage.tensor is not None and stage.tensor in self.state

    def holder(self, tensor: TensorId) -> Stage:
        return next(stage for stage in self.stages if stage.tensor == tensor)

    @property
    def present(self) -> list[Stage]:
        """The stages that compute a tensor, producers first."""
        stages = {stage.tensor: stage for stage in self.stages}
        return [stages[tensor.id] for tensor in self.state.order if tensor.op]

    def own_loops(self, tensor: TensorId, first: int = 0) -> list[Loop]:
        """New handles for a tensor's loops, from position `first` on."""
        made = self.state[tensor]
        raw = {clean: symbol for symbol, clean in self.symbols.items()}
        return [
            new_loop(f"ax{at}", rewrite(axis.extent, lambda e: raw.get(e, e)), axis.is_reduction)  # type: ignore[call-overload]
            for at, axis in enumerate(made.domain(made.loop[first:]))
        ]

    def idle_loop(self, name: str = "unit", length: Expr = ONE) -> Loop:
        self.idle.add(loop := new_loop(name, length))
        return loop

    def real(self, loops: Iterable[Loop]) -> list[Loop]:
        return [loop for loop in loops if loop not in self.idle]

    def cursors(self, stage: Stage, *needed: Loop) -> NamedLoops[Loop]:
        """Cursors to its loops, which must include those `needed`. Changing them changes `stage.loops`.

        They are made anew for each call, since caches and placements hand the text's loops to new axes.
        """
        for loop in (loop for loop in needed if loop not in stage.loops):
            message = f"{loop.name} is not one of the present loops of {stage.name}"
            raise not_understood(
                f"{message}: it is another stage's, or a split, a fuse or a cache has replaced it."
            )
        stage.past += ((self.state, tuple(self.real(stage.loops))),)
        return NamedLoops(self, stage.tensor, stage.loops, self.idle)

    def depth(self, stage: Stage, loop: Loop) -> int:
        """How many of the tensor's loops are this one or outside it."""
        return self.cursors(stage, loop).depth(loop)

    def outer_loops(self, stage: Stage) -> list[Loop]:
        """Those of other stages that it is placed in, outermost first."""
        found: list[Loop] = []
        while stage.wish and stage.wish.host is not None and stage.wish.loop:
            loop, stage = stage.wish.loop, self.stages[stage.wish.host]
            found[:0] = stage.loops[: stage.loops.index(loop) + 1]
        return found

    def take(self, step: Step, made: Tensor | None = None) -> tuple[TensorId, ...]:
        self.context.spend(_STEP_WORK)
        if self.line is None:
            self.context.require_certain()
        try:
            state, results = step.run(self.state)
        except Error:
            self.refused = step
            raise
        self.state = named(state, results[0], made) if made else state
        self._add_move(step, made, self.moves[-1].turns if self.moves else {})
        return results

    def do(self, step: Step, reason: str | None = None) -> None:
        """Take a step for `cursors`. A text gives no reasons."""
        self.take(step)

    def wish(self, stage: Stage, wish: Wish | None) -> None:
        host: Wish | None = wish
        if self.line is None:
            self.context.require_certain()
        while host and host.host is not None:
            if host.host == stage.number:
                raise refusal(Kind.CANNOT_COMPUTE_AT, f"Cannot compute {stage.name} inside its own loops.")
            host = self.stages[host.host].wish
        stage.wish = wish

    def review(self) -> None:
        """Bring the wishes up to date, as each of the text's calls ends."""
        before, turns = self.moves[-1].turns if self.moves else {}, {}
        numbers, self.disturbed = {stage.number for stage in self.disturbed}, []
        for stage in self.stages:
            if stage.wish and (turn := self._turn(stage, stage.wish)):
                old = before.get(stage.number)
                is_same = old is not None and replace(old, since=turn.since) == turn
                is_calm = numbers.isdisjoint((stage.number, stage.wish.host))
                turns[stage.number] = old if old and is_same and is_calm else turn
        if turns != before:
            self._add_move(None, None, turns)

    def _turn(self, stage: Stage, wish: Wish) -> Turn | None:
        if stage.tensor is None:
            return None
        if wish.host is None or wish.loop is None:
            return Turn(ComputeInline(stage.tensor), wish.line, len(self.moves))
        host = self.stages[wish.host]
        outer = tuple(self.real(host.loops)[: self.depth(host, wish.loop)])
        if not outer and host.wish and host.wish.loop:
            return self._turn(stage, replace(host.wish, line=wish.line))
        step = ComputeAt(stage.tensor, self.id_of(host), len(outer))
        return Turn(step, wish.line, len(self.moves), outer) if outer else None

    def _add_move(self, step: Step | None, made: Tensor | None, turns: dict[int, Turn]) -> None:
        self.tops.add(self.context.site[0])
        self.moves.append(Move(step, self.present_line, self.context.passage, made, turns))

    @property
    def present_line(self) -> int:
        return self.line or self.context.line

    def remark(self, reason: str) -> None:
        self.remarks.append((self.present_line, reason))

    def stop(self, error: Error) -> None:
        if not self.stopped:
            self.stopped = replace(error.diagnostic, line=error.diagnostic.line or self.present_line)
            self.stop_passage = self.context.passage

    def mark_built(self) -> None:
        self.built = len(self.moves), self.context.passage

    @contextmanager
    def trial(self) -> Iterator[None]:
        """If what is done inside is refused, the plan is as it was."""
        before = self.copy()
        try:
            yield
        except Exception:
            for stage, old in zip(self.stages, before.stages, strict=False):
                vars(stage).update(vars(old))
            vars(self).update(vars(before) | {"stages": self.stages[: len(before.stages)]})
            raise

    def copy(self) -> Plan:
        twin = copy.copy(self)
        twin.stages = [replace(stage, loops=[*stage.loops]) for stage in self.stages]
        twin.disturbed, twin.idle = [], {*self.idle}
        twin.numbers, twin.moves, twin.remarks = {**self.numbers}, [*self.moves], [*self.remarks]
        return twin


def named(state: State, tensor: TensorId, made: Tensor) -> State:
    """For the sake of messages, with a name for a tensor that a step made."""
    name = made.variable or made.name
    return state if state.named(name) else with_name(state, tensor, name)


class Context(Protocol):
    """What TVM's functions need of the reader that calls them."""

    tensors: list[Tensor]  # all that the text has made so far
    reduce_axes: list[Loop]
    indices: Sequence[Loop]  # of the `compute` whose function is being followed
    plans: list[Plan]
    passage: int  # counts the fences and the lines of prose that have gone by

    @property
    def line(self) -> int: ...

    @property
    def site(self) -> tuple[int, ...]:
        """The lines of the present statement and of the calls that led to it, outermost first."""

    def spend(self, work: int = 1) -> None: ...

    def note(self, reason: str) -> None: ...

    def assume(self, reason: str) -> None: ...

    def require_certain(self) -> None: ...

    def symbol(self, name: str, dtype: DType = DType.INT32) -> Value: ...

    def size(self, given: Any) -> Any:
        """A name that the text leaves undefined becomes a symbolic size."""

    def parameter_names(self, function: Any, count: int) -> Sequence[str]: ...

    def apply(self, callee: Any, arguments: list[Any], options: dict[str, Any]) -> Any: ...
