"""Writes a plan into the history: its tensors, its arguments, then its moves with each wish in its turn."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from workbench.arith.expr import Expr, Symbol, const, find
from workbench.arith.simplify import linear
from workbench.diagnostics import Diagnostic, Error
from workbench.frontend.interp.values import not_understood
from workbench.frontend.recording import Recording
from workbench.frontend.tvm.loops import AcrossCores
from workbench.frontend.tvm.plan import Move, Plan, Turn, named
from workbench.frontend.tvm.tensors import Tensor
from workbench.frontend.tvm.values import Value
from workbench.ids import TensorId
from workbench.ir.state import State
from workbench.ir.step import Step
from workbench.ir.tensor import Memory
from workbench.ops.arguments import extent
from workbench.schedule.policies.inline import ReplayAndInline
from workbench.schedule.primitives.compute_at import ComputeAt
from workbench.schedule.primitives.define import AddInput, AddOutput, AddScalar, OrderInputs, SetSizes
from workbench.schedule.primitives.loops import Parallelize, SetMemory
from workbench.schedule.rewrites.cache import CacheRead, CacheWrite

_APART = "This code stands apart from the program. Move it there if it belongs."
_Order = list[Move | Turn]


class Emitter:
    """`text_of` gives the statement on a line, and `undefined` the sizes that the text never declares."""

    def __init__(
        self, plan: Plan, recording: Recording, text_of: Callable[[int], str], undefined: set[Symbol]
    ) -> None:
        self.plan, self.recording, self.text_of, self.undefined = plan, recording, text_of, undefined
        self._spare: list[Tensor] = []  # inputs that nothing reads
        self._placed: set[int] = set()

    def emit(self) -> None:
        plan, recording = self.plan, self.recording
        try:
            for move in plan.moves[: plan.definitions]:
                self._take(move)
            self._declare()
            self._schedule(self._without_quotations(plan.moves[plan.definitions :]))
        except Error as error:
            recording.stop(error.diagnostic)
        if plan.stopped and plan.built and plan.stop_passage > plan.built[1]:
            recording.skip(self.text_of(plan.stopped.line or 0), _APART, plan.stopped.line)
        elif plan.stopped and not recording.stopped:
            recording.stop(self._restated(plan.stopped))
        for line, reason in plan.remarks:
            self._assume(reason, line)
        if self._spare:
            self._add_spare_inputs()
        self._name_loops()

    def _name_loops(self) -> None:
        """A loop goes by its variable, or else by TVM's own name."""
        plan = self.plan
        for stage in plan.stages:
            for state, loops in (*stage.past, (plan.state, plan.real(stage.loops))):
                if stage.tensor is None or stage.tensor not in state or stage.lost_loops:
                    continue
                if not (tensor := state[stage.tensor]).is_input and len(tensor.loop) == len(loops):
                    names = {axis: x.variable or x.name for axis, x in zip(tensor.loop, loops, strict=True)}
                    self.recording.name_loops(tensor, names, {})

    def _assume(self, reason: str, line: int) -> None:
        self.recording.assume(self.text_of(line), reason, line)

    def _take(self, move: Move | Turn) -> None:
        self.recording.line = move.line
        if isinstance(move.step, AcrossCores) and self._stays_serial(move.step):
            self._assume("Only a stage at root runs across cores, so this loop stays serial.", move.line)
        if step := self._final(move.step, self.recording.state):
            results = self.recording.take(step)
            if isinstance(move, Move) and move.made:
                self.recording.name(results[0], move.made.variable or move.made.name)

    def _stays_serial(self, step: AcrossCores) -> bool:
        """A consumer may have taken the loop over, with its mark."""
        state = self.plan.state
        axes = state[step.tensor].axes.values() if step.tensor in state else ()
        return step.tensor in self._placed and any(axis.parallel is step.parallel for axis in axes)

    def _final(self, step: Step | None, state: State) -> Step | None:
        """`global` is TVM's default scope, in which a placed stage still gets a buffer of its own."""
        if isinstance(step, AcrossCores):
            return None if step.tensor in self._placed else Parallelize(step.tensor, step.axis, step.parallel)
        if isinstance(step, CacheRead | CacheWrite) and step.memory is Memory.GLOBAL:
            made = state.next_tensor
            is_inside = made in self._placed or (
                made in self.plan.state and self.plan.state[made].inline_position
            )
            return replace(step, memory=Memory.LOCAL) if is_inside else step
        if isinstance(step, SetMemory) and step.memory is Memory.GLOBAL:
            return step if state[step.tensor].is_memory_chosen else None
        return step

    def _declare(self) -> None:
        plan, recording = self.plan, self.recording
        listed = [x for x in plan.arguments or () if isinstance(x, Tensor)]
        outputs = [x for x in listed if x.formula is not None and x in plan.numbers and self._is_stored(x)]
        missing = [root for root in plan.roots if root not in outputs and root in plan.numbers]
        for tensor in dict.fromkeys([*outputs, *(root for root in missing if root.formula is not None)]):
            if plan.arguments is not None and tensor in missing:
                self._assume(
                    f"{tensor.variable or tensor.name} is no argument, but is made an output.", plan.site[-1]
                )
            recording.take(AddOutput(TensorId(plan.numbers[tensor])))
        self._spare = [x for x in dict.fromkeys(listed) if x.formula is None and x not in plan.numbers]
        self._declare_symbols()
        self._order_inputs({})

    def _is_stored(self, tensor: Tensor) -> bool:
        stage = self.plan.stage(tensor)
        is_inlined = stage.wish.host is None if stage.wish else not self.plan.is_there(stage)
        if tensor in self.plan.roots or not is_inlined:
            return True
        name = tensor.variable or tensor.name
        self._assume(
            f"{name} is an argument, but TVM never writes what is inlined, so it is no output.", tensor.line
        )
        return False

    def _declare_symbols(self) -> None:
        plan, recording = self.plan, self.recording
        made = [move.made for move in plan.moves[: plan.definitions] if move.made]
        given_sizes = [size for t in (*made, *self._spare) if t.formula is None for size in t.sizes]
        of_inputs = _symbols([size for size in given_sizes if _reveals_symbol(size)])
        of_shapes = _symbols([*given_sizes, *(size for t in made for size in t.sizes)])
        listed = [x.expr for x in plan.arguments or () if isinstance(x, Value) and isinstance(x.expr, Symbol)]
        for symbol in listed:
            plan.cleaned(symbol)
        examples = []
        for raw, symbol in plan.symbols.items():
            user = next((t for t in made if raw in _symbols([*t.sizes, *filter(None, [t.formula])])), None)
            line = user.line if user else plan.site[-1]
            if raw in self.undefined and raw not in of_shapes:
                message = f"The text does not define {symbol.name}. Give it to paste: {symbol.name}=…"
                raise Error(replace(not_understood(message, symbol.name).diagnostic, line=line))
            if raw in self.undefined:
                self._assume(
                    f"The text does not define {symbol.name}, so it is taken as a symbolic size.", line
                )
            if raw not in of_inputs and symbol not in recording.state.inputs:
                recording.take(AddScalar(symbol.name, symbol.dtype))
            if (raw in listed) == (raw in of_inputs):
                how = "comes from an input's shape" if raw in listed else "is passed after the other inputs"
                self._assume(f"{symbol.name} {how}.", line)
            if (given := recording.given(symbol.name)) is not None:
                if raw in of_shapes:
                    extent(given, f"The size {symbol.name}")
                examples.append((symbol.name, const(given, symbol.dtype).value))
        if examples:
            recording.take(SetSizes(tuple(examples)))

    def _order_inputs(self, spare: dict[Tensor, TensorId]) -> None:
        plan, inputs = self.plan, self.recording.state.inputs
        known: dict[object, int | Symbol] = {**plan.numbers, **spare, **plan.symbols}  # type: ignore[dict-item]
        keys = [known.get(x if isinstance(x, Tensor) else x.expr) for x in plan.arguments or ()]
        order = list(dict.fromkeys(inputs.index(key) for key in keys if key in inputs))
        order += [at for at in range(len(inputs)) if at not in order]
        if order != sorted(order):
            self.recording.take(OrderInputs(tuple(order)))

    def _add_spare_inputs(self) -> None:
        """They come last, so that the plan's tensors keep their ids."""
        ids = {}
        for tensor in self._spare:
            self.recording.line = tensor.line
            shape = tuple(map(self.plan.cleaned, tensor.sizes))
            [ids[tensor]] = self.recording.take(AddInput(None, shape, tensor.dtype))
            self.recording.name(ids[tensor], tensor.variable or tensor.name)
        self._order_inputs(ids)

    def _without_quotations(self, moves: Sequence[Move]) -> Sequence[Move]:
        """Lines that a later part of a thread quotes are no part of a schedule that has been built."""
        if self.plan.built is None:
            return moves
        count, passage = self.plan.built
        apart = [move for move in moves[max(count - self.plan.definitions, 0) :] if move.passage > passage]
        for move in apart:
            self.recording.skip(self.text_of(move.line), _APART, move.line)
        return moves[: len(moves) - len(apart)]

    def _schedule(self, moves: Sequence[Move]) -> None:
        order, unmet = self._ordered(moves)
        outputs = [
            x
            for x in unmet
            if isinstance(x.step, ComputeAt) and x.step.tensor in self.recording.state.outputs
        ]
        unmet = [turn for turn in unmet if turn not in outputs]
        culprit = unmet[0] if unmet and not self.plan.stopped else None
        if culprit:  # all before it is kept
            first = next((at for at, move in enumerate(moves) if _asks_for(move, culprit)), len(moves))
            reason = self._why_not(order, culprit)
            (order, unmet), outputs = self._ordered(moves[:first]), []
        for turn in unmet:
            self.recording.skip(self.text_of(turn.line), "It needs a step from after the stop.", turn.line)
        for move in order:
            self._take(move)
        for turn in outputs:
            self._place_output(turn)
        if culprit:
            self.recording.stop(self._why_not([], culprit, reason))

    def _place_output(self, turn: Turn) -> None:
        """All of an output is needed, so it can share its consumer's loops only if they cover it."""
        assert isinstance(turn.step, ComputeAt)
        self.recording.line, name = turn.line, self.recording.state[turn.step.tensor].name
        try:
            self.recording.take(ReplayAndInline(turn.step.tensor, turn.step.consumer, turn.step.position))
        except Error:
            self._assume(f"{name} is an output, so all of it is computed, at root.", turn.line)

    def _why_not(self, order: _Order, turn: Turn, known: Diagnostic | None = None) -> Diagnostic:
        """With `known`, the present state's own refusal is preferred only for the fixes that it offers."""
        state = self.recording.state
        try:
            for move in (*order, turn):
                step = self._final(move.step, state)
                state, results = step.run(state) if step else (state, ())
                if isinstance(move, Move) and move.made:
                    state = named(state, results[0], move.made)
        except Error as error:
            if known is None or (error.diagnostic.kind, error.diagnostic.tensors) == (
                known.kind,
                known.tensors,
            ):
                return replace(error.diagnostic, line=turn.line)
        assert known
        return replace(known, tensors=(), axes=(), fixes=())

    def _ordered(self, moves: Sequence[Move]) -> tuple[_Order, list[Turn]]:
        """Each wish goes as early as it can, and with it those that cannot be met at all."""
        turns = sorted(moves[-1].turns.values(), key=lambda turn: turn.since) if moves else []
        self._placed = {turn.step.tensor for turn in turns if isinstance(turn.step, ComputeAt)}
        try:
            return self._interleaved(moves, turns, False)
        except Error:
            return self._interleaved(moves, turns, True)

    def _interleaved(
        self, moves: Sequence[Move], turns: list[Turn], waits: bool
    ) -> tuple[_Order, list[Turn]]:
        state, order = self.recording.state, _Order()
        for at, move in enumerate(moves, self.plan.definitions):
            order.append(move)
            is_last = move is moves[-1]
            if step := self._final(move.step, state):
                try:
                    state = step.apply(state)
                except Error:
                    if waits:  # no wish is to blame, so it will be refused again in its place
                        return order, []
                    raise
            if is_last or (move.step is None and not waits):
                state, met = granted(state, [turn for turn in turns if turn.since <= at])
                order += met
                turns = [turn for turn in turns if turn not in met]
        return order, turns

    def _restated(self, stop: Diagnostic) -> Diagnostic:
        """A refusal as the finished state gives it: with the tensors' last names, and fixes that fit."""
        try:
            if self.plan.refused:
                self.plan.refused.apply(self.recording.state)
        except Error as error:
            if error.diagnostic.kind == stop.kind:
                return replace(error.diagnostic, line=stop.line)
        return replace(stop, tensors=(), axes=(), fixes=())


def granted(state: State, turns: Sequence[Turn]) -> tuple[State, list[Turn]]:
    """Meet all the wishes that can be met, in some order. Readers must be placed first."""
    places = {tensor.id: at for at, tensor in enumerate(state.order[::-1], 1)} if turns[1:] else {}
    turns = sorted(
        turns, key=lambda turn: isinstance(turn.step, ComputeAt) and places.get(turn.step.tensor, 0)
    )
    met: list[Turn] = []
    count = -1
    while count < len(met):
        count = len(met)
        for turn in (turn for turn in turns if turn not in met):
            try:
                state = turn.step.apply(state)
            except Error:
                continue
            met.append(turn)
    return state, met


def _asks_for(move: Move, wanted: Turn) -> bool:
    return any((x.line, x.step.tensor) == (wanted.line, wanted.step.tensor) for x in move.turns.values())


def _reveals_symbol(size: Expr) -> bool:
    """An array's size gives `n` if it is declared `2 * n + 1`, but not if `(n + 15) // 16` or `n * m`."""
    terms = linear(size).terms
    return len(terms) == 1 and all(isinstance(x, Symbol) and k > 0 for x, k in terms.items())


def _symbols(exprs: Sequence[Expr]) -> set[Symbol]:
    return set(find(Symbol, *exprs))
