"""Takes a history's steps again on a fresh state, for all its tensors or for some.

Each tensor has its last name from the step that makes it on, so that code can hold it in one variable.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from workbench.arith.expr import Symbol
from workbench.diagnostics import Error, Kind, refusal
from workbench.export.by_hand import alternatives
from workbench.export.elementary import elementary
from workbench.export.fields import fields_of, renumbered, tensors_of
from workbench.export.selection import Move, select
from workbench.ir.domain import AxisId
from workbench.ir.history import History
from workbench.ir.op import TensorId
from workbench.ir.python_syntax import TensorRef
from workbench.ir.state import State
from workbench.ir.step import Composite, Step, apply_all
from workbench.ir.tensor import Tensor
from workbench.schedule.builder import InOrder
from workbench.schedule.primitives.define import (
    AddInput,
    AddOutput,
    AddScalar,
    Define,
    OrderInputs,
    Rename,
    SetSizes,
)
from workbench.schedule.primitives.inline_position import SetInlinePositions
from workbench.schedule.primitives.loops import SetAllocationOrder, SetLoops
from workbench.schedule.rewrites.cache import CacheAfter, CacheRead

DEFINING = (AddInput, AddOutput, AddScalar, Define, OrderInputs, SetSizes)


@dataclass
class Trace:
    """Steps, each with the state before it, and the state that they end in."""

    steps: list[tuple[Step, State]] = field(default_factory=list)
    state: State = field(default_factory=State)
    notes: list[str] = field(default_factory=list)  # on where the steps differ from the history's
    has_fixed_sizes: bool = False  # the inputs are to be declared with their example sizes

    def take(self, step: Step) -> None:
        after = step.apply(self.state)
        self.steps.append((step, self.state))
        self.state = after

    def with_outcomes(self) -> Iterator[tuple[Step, State, State]]:
        outcomes = [*(state for _, state in self.steps[1:]), self.state]
        return ((step, before, after) for (step, before), after in zip(self.steps, outcomes, strict=False))


@dataclass(frozen=True, slots=True)
class Target:
    """Another system, which has only some of the steps."""

    title: str
    has: Callable[[Step], bool]


def retrace(history: History, tensors: Sequence[TensorId] | None, target: Target | None = None) -> Trace:
    moves = list(_moves(history))
    retracer = _Retracer(history.state, moves, tensors, target)
    for move in moves:
        retracer.follow(move, move)
    retracer.add_outputs()
    return retracer.trace


def _moves(history: History) -> Iterator[Move]:
    for node in history.path():
        assert node.parent
        assert node.step
        if isinstance(node.step, InOrder):
            yield from _in_turn(node.parent.state, node.step.steps)
        else:
            yield Move(node.step, node.primitives, node.parent.state, node.state)


def _in_turn(state: State, steps: Sequence[Step]) -> Iterator[Move]:
    for step in steps:
        primitives = step.primitives(state)
        yield Move(step, primitives, state, state := apply_all(state, primitives))


class _Retracer:
    def __init__(
        self, final: State, moves: Sequence[Move], chosen: Sequence[TensorId] | None, target: Target | None
    ) -> None:
        self._target = target
        self.trace = Trace()
        self._final = _last_versions(final)
        self._selection = None if chosen is None else select(moves, final, chosen)
        self._ids: dict[TensorId, TensorId] = {}

    def follow(self, move: Move, whole: Move) -> None:
        """`whole` is the user's own step, which `move` is, or is a part of."""
        if isinstance(move.step, Rename) or not self._is_wanted(move):
            return
        if not isinstance(move.step, DEFINING):
            self.add_outputs()
        if not isinstance(move.step, Composite):
            self._follow_primitive(move, whole)
        elif not self._attempt(move, [self._translated(move)]):
            for part in _in_turn(move.before, move.primitives):
                self.follow(part, whole)

    def add_outputs(self) -> None:
        for end in self._selection.ends if self._selection else ():
            if end in self._ids and self._ids[end] not in self.trace.state.output_ids:
                self.trace.take(AddOutput(self._ids[end]))

    def _is_wanted(self, move: Move) -> bool:
        step, selection = move.step, self._selection
        if selection is None or isinstance(step, Composite | SetInlinePositions):
            return True
        if isinstance(step, AddScalar):
            return step.name in selection.symbols
        if isinstance(step, AddOutput):
            return step.tensor in selection.outputs
        if move.made or isinstance(step, Define):
            return not selection.tensors.isdisjoint(move.made)
        return all(tensor in self._ids for tensor in tensors_of(step))

    def _follow_primitive(self, move: Move, whole: Move) -> None:
        step = self._translated(move)
        if step == SetInlinePositions(()):
            return
        if step and any(self._attempt(move, steps, steps != [step]) for steps in self._choices(step)):
            return
        if isinstance(move.step, SetInlinePositions) and len(move.step.positions) > 1 and self._selection:
            singly = [SetInlinePositions((pair,)) for pair in move.step.positions if pair[0] in self._ids]
            for part in _in_turn(move.before, singly):
                self.follow(part, whole)
        elif step and self._target and not self._target.has(step) and self._is_taken(step):
            message = f"{self._target.title} has nothing like `{whole.step.summary(whole.before)}`."
            raise refusal(Kind.CANNOT_EXPORT, f"{message} Undo that step, or export as Python.")
        elif move.made or not self._selection:
            message = (
                f"Cannot export `{whole.step.summary(whole.before)}` without the tensors that are left out."
            )
            raise refusal(Kind.CANNOT_EXPORT, f"{message} Select more of them.")
        else:
            self.trace.notes.append(f"Left out of the selection: {move.step.summary(move.before)}")

    def _is_taken(self, step: Step) -> bool:
        with suppress(Error):
            step.apply(self.trace.state)
            return True
        return False

    def _choices(self, step: Step) -> Iterator[list[Step]]:
        if isinstance(step, Define) and (self._target or "original" in dict(step.options)):
            yield from elementary(self.trace.state, step)
        yield from alternatives(self.trace.state, step)
        yield [step]
        if isinstance(step, CacheAfter | CacheRead):  # which is refused if its readers are left out
            state, copy = self.trace.state, Define("set", (TensorRef(step.tensor),), names=step.names)
            yield [copy]
            source = state[step.tensor]
            order = (source.visible.index(x) for x in source.allocation or () if x in source.visible)
            yield [copy, SetAllocationOrder(state.next_tensor, tuple(order))]

    def _attempt(self, move: Move, steps: Sequence[Step | None], must_agree: bool = True) -> bool:
        """Take the steps, if they are not refused and do to the kept tensors what the move did."""
        known, trial = len(self.trace.state.tensors), Trace(state=self.trace.state)
        with suppress(Error):
            for step in steps:
                if step is None or (self._target and not self._target.has(step)):
                    return False
                trial.take(step)
            made = dict(zip(move.made, trial.state.ids_from(known), strict=False))
            if len(trial.state.tensors) - known != len(move.made) or (
                must_agree
                and not self._agree(
                    move.after, trial.state, made if isinstance(move.step, Define) else self._ids | made
                )
            ):
                return False
            for old, new in made.items():
                if new in trial.state and trial.state[new].name != self._final[old].name:
                    trial.take(Rename(new, self._final[old].name))
            self._ids |= made
            self.trace.steps += trial.steps
            self.trace.state = trial.state
            return True
        return False

    @staticmethod
    def _agree(old: State, new: State, ids: dict[TensorId, TensorId]) -> bool:
        return old.promotion == new.promotion and all(
            (a in old and _looks(old[a])) == (b in new and _looks(new[b])) for a, b in ids.items()
        )

    def _translated(self, move: Move) -> Step | None:
        """The step with this state's ids and the last names. None if it needs what is left out."""
        step: Any = move.step
        held, state, changes = fields_of(step), self.trace.state, dict[str, Any]()
        if isinstance(step, AddInput):
            changes["name"] = self._final[move.made[0]].name
        elif isinstance(step, OrderInputs):
            inputs = [x if isinstance(x, Symbol) else self._ids.get(x) for x in move.after.inputs]
            changes["order"] = tuple(state.inputs.index(x) for x in inputs if x in state.inputs)
        elif isinstance(step, SetSizes) and self._selection:
            changes["sizes"] = tuple(pair for pair in step.sizes if pair[0] in self._selection.symbols)
        elif isinstance(step, SetInlinePositions):
            changes["positions"] = tuple(pair for pair in step.positions if pair[0] in self._ids)
        if "names" in held:
            changes["names"] = tuple(self._name(move, result) for result in move.after.results)
        for several in ("selected", "tensors", "readers"):
            if held.get(several):
                changes[several] = tuple(tensor for tensor in held[several] if tensor in self._ids)
        try:
            return renumbered(replace(step, **changes, **self._axis_fields(move)), self._ids.__getitem__)
        except KeyError:
            return None

    def _name(self, move: Move, result: TensorId) -> str | None:
        """None where the automatic name is the right one."""
        final = self._final[result]
        automatic = f"t{len(self.trace.state.tensors) + result - move.before.next_tensor}"
        return final.name if result in move.made and (final.is_named or final.name != automatic) else None

    def _axis_fields(self, move: Move) -> dict[str, Any]:
        step = move.step
        if not isinstance(step, SetLoops) and not getattr(step, "uninlinable", ()):
            return {}
        axes = self._axis_ids(move)
        if not isinstance(step, SetLoops):
            return {"uninlinable": tuple(axes[x] for x in fields_of(step)["uninlinable"] if x in axes)}
        transforms = [
            replace(t, **{name: axes[AxisId(x)] for name, x in fields_of(t).items() if type(x) is int})  # type: ignore[arg-type]
            for t in step.transforms
        ]
        twins = tuple((axes[axis], axes[twin]) for axis, twin in step.twins)
        return {"transforms": tuple(transforms), "loop": tuple(axes[x] for x in step.loop), "twins": twins}

    def _axis_ids(self, move: Move) -> dict[AxisId, AxisId]:
        old, new = move.before, self.trace.state
        pairs = ((i, j) for i, j in self._ids.items() if i in old and j in new)
        axes = {a: b for i, j in pairs for a, b in zip(old[i].axes, new[j].axes, strict=False)}
        return axes | {
            AxisId(x): AxisId(x - old.next_axis + new.next_axis)
            for x in range(old.next_axis, move.after.next_axis)
        }


def _last_versions(final: State) -> list[Tensor]:
    """Every tensor that there has been, by id. One that is gone gives way if its name was used again."""
    tensors, taken = list(final.tensors), set(final.names)
    for id_, gone in final.gone.items():
        choices = itertools.chain([gone.name], (f"{gone.name}_{number}" for number in itertools.count(1)))
        taken.add(name := next(name for name in choices if name not in taken))
        tensors[id_] = replace(tensors[id_], name=name)
    return tensors


def _looks(tensor: Tensor) -> tuple[object, ...]:
    """A tensor's schedule, apart from ids."""
    number = {axis: place for place, axis in enumerate(tensor.axes)}
    return (
        [(axis.extent, axis.kind, axis.parallel) for axis in tensor.axes.values()],
        [(t.signature, [number[axis] for axis in t.inputs]) for t in tensor.transforms],
        [number[axis] for axis in tensor.loop],
        [number[axis] for axis in tensor.in_memory],
        tensor.is_cut,
        (
            tensor.inline_position,
            tensor.compute_with_position,
            tensor.placement and tensor.placement.position,
            tensor.stored_at and tensor.stored_at.position,
        ),
    )
