"""Replays a history as a script to export: for all its tensors or for some, in steps that the target has.

Each tensor has its last name from the step that makes it on, so that code can hold it in one variable.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from workbench.analysis.dataflow import in_use, upstream
from workbench.arith.expr import ZERO, Expr, Symbol, find
from workbench.diagnostics import Error, Kind, refusal
from workbench.export.substitutes import elementary_ops, plain_copies, public_steps
from workbench.export.uninlining import without_uninlining
from workbench.ids import AxisId, TensorId, unused_name
from workbench.ir.history import History
from workbench.ir.state import State
from workbench.ir.step import Composite, Step, Transition, parameters, working
from workbench.ir.tensor import Tensor
from workbench.ops.random import DISTRIBUTIONS, unused_offset
from workbench.schedule.builder import ScheduleBuilder, flattened, in_turn
from workbench.schedule.policies.allocation_order import ChooseOrder
from workbench.schedule.primitives.define import AddInput, AddOutput, AddScalar, Define, Rename, SetSizes
from workbench.schedule.primitives.in_place import AliasOutput
from workbench.schedule.primitives.inline_position import SetInlinePositions
from workbench.schedule.primitives.numbering import KeepNumbers
from workbench.schedule.primitives.segment import SetGroups
from workbench.schedule.replay import Replay, replay, with_result_names
from workbench.schedule.rewrites.cache import CacheFork


@dataclass
class Script(ScheduleBuilder):
    """The steps to write out. `notes` become comments, and say where the steps differ from the history's."""

    notes: list[str] = field(default_factory=list)
    has_fixed_sizes: bool = False  # the inputs are to be declared with their example sizes


class Target(Protocol):
    """Another system, which has only some of the steps."""

    @property
    def title(self) -> str: ...

    def has(self, step: Step) -> bool: ...


def retrace(history: History, tensors: Sequence[TensorId] | None, target: Target | None = None) -> Script:
    """The script for `tensors`, or for the whole fusion if that is None.

    Here `z` is left out, so the split that was propagated from it is written out for `y`:

    >>> f = wb.Fusion()
    >>> y = wb.neg(f.input("x", (8,)), name="y")
    >>> z = f.output(wb.exp(y, name="z")).split(0, 4).propagate()
    >>> [taken.summary for taken in retrace(f._history, [y._id]).transitions]
    ["x = f.input('x', [8])", 'y = wb.neg(x)', 'f.output(y)', 'y.split(0, 4)', 'x.split(0, 4)']
    """
    old = list(flattened(history.transitions()))
    edit = _Retrace(history.state, None if tensors is None else _select(old, history.state, tensors), target)
    if target and (direct := without_uninlining(old)):
        old = direct
        edit.notes.append("Inlining that a later step undid is left out.")
    new = replay(old, edit)
    edit.add_outputs(new)
    return Script(new.state, new.transitions, edit.notes)


@dataclass(frozen=True, slots=True)
class _Selection:
    """What an export of some tensors must keep of a history."""

    tensors: set[TensorId]
    symbols: set[str]
    outputs: set[TensorId]  # to keep as such, wherever a step made them so
    ends: list[TensorId]  # to make outputs, as nothing that is kept reads them


def _select(transitions: Sequence[Transition], final: State, chosen: Sequence[TensorId]) -> _Selection:
    cone = {id_ for tensor in chosen for id_ in upstream(final, tensor)}
    kept, outputs, symbols = set(cone), set(chosen) & final.output_ids, set[str]()
    for taken in reversed(transitions):
        named = taken.step.tensor_ids()
        if not kept.isdisjoint(taken.made):
            kept.update(taken.made, named)
            if isinstance(taken.step, CacheFork):
                outputs.add(taken.step.tensor)
        if isinstance(taken.step, AliasOutput) and taken.step.output in outputs:
            kept.add(taken.step.input)
        if not kept.isdisjoint(taken.made or named):
            symbols |= _symbols(tuple(taken.step.fields.values()))
    # A propagated split may bring other symbols, and an input may be needed for its size alone.
    symbols |= _symbols(tuple(axis.extent for id_ in cone for axis in final[id_].axes.values()))
    inputs = {x.made[0]: _symbols(x.step.shape) for x in transitions if isinstance(x.step, AddInput)}
    unknown = symbols.difference(*(sizes for id_, sizes in inputs.items() if id_ in kept))
    for id_, sizes in inputs.items():
        if not unknown.isdisjoint(sizes):
            kept.add(id_)
            unknown, symbols = unknown - sizes, symbols | sizes
    unread = [id_ for id_ in dict.fromkeys(chosen) if cone.isdisjoint(final[id_].consumers)]
    return _Selection(kept, symbols, outputs, [id_ for id_ in unread if id_ not in final.output_ids])


def leaves(value: Any) -> list[Any]:
    """The items of nested tuples, such as the arguments of an op."""
    return [leaf for item in value for leaf in leaves(item)] if isinstance(value, tuple) else [value]


def _symbols(values: tuple[Any, ...]) -> set[str]:
    """The names of the symbols in some fields. An op takes a string for a symbolic size."""
    symbols = find(Symbol, *(x for x in leaves(values) if isinstance(x, Expr)))
    return {symbol.name for symbol in symbols} | {x for x in leaves(values) if isinstance(x, str)}


class _Retrace:
    """The edit that takes each wanted step, or others that are found to do the same to the kept tensors."""

    def __init__(self, final: State, selection: _Selection | None, target: Target | None) -> None:
        self._final, self._selection, self._target = _last_versions(final), selection, target
        self._used = {tensor.id for tensor in in_use(final)}
        self._unsaid: set[TensorId] = set()  # tensors that no output needs, and the target has no op for
        self.notes: list[str] = []

    def __call__(self, new: Replay, old: Transition, whole: Transition | None = None) -> None:
        """If `old` is a part of one of the user's steps, `whole` is that step."""
        if isinstance(old.step, Rename | KeepNumbers) or not self._is_wanted(new, old):
            return
        if isinstance(old.step, SetGroups) and (
            self._selection or (self._target and not old.step.groups[1:])
        ):
            return  # it only says which scheduler took the fusion, or is about tensors that are left out
        if not old.step.defines:
            self.add_outputs(new)
        step, whole = self._translated(new, old), whole or old
        if step == SetInlinePositions(()):
            return
        if step and any(self._attempt(new, old, steps, step) for steps in self._choices(new.state, step)):
            return
        if parts := self._parts(new, old):
            for part in in_turn(old.before, parts).transitions:
                self(new, part, whole)
        elif isinstance(old.step, Composite):
            return  # it had nothing to do
        elif self._target and old.made and self._used.isdisjoint(old.made):
            self._unsaid.update(old.made)
            self.notes.append(f"Left out, because no output needs it: {old.summary.removeprefix('# ')}")
        elif step and self._target and not self._target.has(step) and working(new.state, [step]):
            message = f"{self._target.title} has no equivalent of `{whole.summary}`."
            raise refusal(Kind.CANNOT_EXPORT, f'{message} Undo that step, or use f.export("python").')
        elif old.made or not self._selection:
            message = f"Cannot export `{whole.summary}`, because it needs tensors that are not selected."
            raise refusal(Kind.CANNOT_EXPORT, f"{message} Add them to the selection.")
        else:
            self.notes.append(f"Left out of the selection: {old.summary}")

    def add_outputs(self, new: Replay) -> None:
        """Make outputs of the ends of the selection that exist so far."""
        for end in self._selection.ends if self._selection else ():
            if end in new.tensors and new.tensors[end] not in new.state.output_ids:
                new.do(AddOutput(new.tensors[end]))

    def _is_wanted(self, new: Replay, old: Transition) -> bool:
        step, selection = old.step, self._selection
        if step.subject in self._unsaid:
            return False
        if selection is None or isinstance(step, Composite | SetInlinePositions):
            return True
        if isinstance(step, AddScalar):
            return step.name in selection.symbols
        if isinstance(step, AddOutput | AliasOutput):
            return step.subject in selection.outputs
        if old.made or isinstance(step, Define):
            return not selection.tensors.isdisjoint(old.made)
        needed = [step.tensor] if isinstance(step, ChooseOrder) else step.tensor_ids()
        return new.tensors.keys() >= set(needed)

    def _translated(self, new: Replay, old: Transition) -> Step | None:
        """The step on the kept tensors, with their last names. None if it needs what is left out."""
        step: Any = old.step
        for parameter in parameters(type(old.step)):
            items = getattr(step, parameter.name)
            if items and parameter.type == tuple[TensorId, ...]:
                step = replace(step, **{parameter.name: tuple(x for x in items if x in new.tensors)})
            elif items and parameter.type == tuple[AxisId, ...]:
                kept = (x for x in items if old.after.owners.get(x) in (*old.made, *new.tensors))
                step = replace(step, **{parameter.name: tuple(kept)})
        if isinstance(step, SetSizes) and self._selection:
            step = SetSizes(tuple(pair for pair in step.sizes if pair[0] in self._selection.symbols))
        elif isinstance(step, SetInlinePositions):
            step = SetInlinePositions(tuple(pair for pair in step.positions if pair[0] in new.tensors))
        elif step.returns_tensors:
            step = with_result_names(step, [self._name(new, old, result) for result in old.results])
        if isinstance(step, Define) and step.operator in (*DISTRIBUTIONS, "dropout"):
            step = _with_same_numbers(step, old.after[old.made[0]], new.state)
        try:
            return new.carried(replace(old, step=step))
        except Error:
            return None

    def _name(self, new: Replay, old: Transition, result: TensorId) -> str | None:
        """The name to give a result, or None where the automatic one is correct."""
        final, automatic = self._final[result], f"t{new.state.next_tensor + result - old.before.next_tensor}"
        is_needed = final.is_named or final.name != automatic or isinstance(old.step, AddInput)
        return final.name if result in old.made and is_needed else None

    def _choices(self, state: State, step: Step) -> Iterator[list[Step]]:
        """The ways to write a step, best first."""
        if isinstance(step, Define) and (self._target or "original" in dict(step.options)):
            yield from elementary_ops(state, step)
        yield from public_steps(state, step)
        yield [step]
        yield from plain_copies(state, step)

    def _parts(self, new: Replay, old: Transition) -> Sequence[Step]:
        """The smaller steps to write one by one, where a step cannot be written whole."""
        if isinstance(old.step, SetInlinePositions) and len(old.step.positions) > 1 and self._selection:
            return [SetInlinePositions((pair,)) for pair in old.step.positions if pair[0] in new.tensors]
        return old.primitives if isinstance(old.step, Composite) else ()

    def _attempt(self, new: Replay, old: Transition, steps: Sequence[Step], original: Step) -> bool:
        """Take the steps, if they are not refused and do to the kept tensors what the old one did."""
        if self._target and not all(map(self._target.has, steps)):
            return False
        try:
            trial = in_turn(new.state, steps)
            made = dict(zip(old.made, trial.state.ids_from(new.state.next_tensor), strict=False))
            if trial.state.next_tensor - new.state.next_tensor != len(old.made):
                return False
            is_in_doubt = steps != [original] or isinstance(original, Composite)
            compared = made if isinstance(original, Define) or not is_in_doubt else new.tensors | made
            if is_in_doubt and not _agree(old.after, trial.state, compared):
                return False
            for was, now in made.items():
                if now in trial.state and trial.state[now].name != self._final[was].name:
                    trial.do(Rename(now, self._final[was].name))
        except Error:
            return False
        new.tensors |= made
        new.append(*trial.transitions)
        return True


def _with_same_numbers(step: Define, made: Tensor, state: State) -> Define:
    """A random op takes the first unused offset, which is another one if an earlier op is left out."""
    assert made.op
    offset, is_given = made.op.attributes["offset"], len(step.arguments) > 5 or "offset" in dict(step.options)
    if is_given or offset == unused_offset(state, made.op.attributes["seed"] or ZERO):
        return step
    return replace(step, options=(*step.options, ("offset", offset)))


def _last_versions(final: State) -> list[Tensor]:
    """Every tensor that there has been, by id. One that is gone gives way if its name was used again."""
    tensors, taken = list(final.tensors), set(final.names)
    for id_, gone in final.gone.items():
        taken.add(name := unused_name(gone.name, taken))
        tensors[id_] = replace(tensors[id_], name=name)
    return tensors


def _agree(old: State, new: State, ids: dict[TensorId, TensorId]) -> bool:
    return old.promotion == new.promotion and all(
        (a in old and _schedule_of(old[a])) == (b in new and _schedule_of(new[b])) for a, b in ids.items()
    )


def _schedule_of(tensor: Tensor) -> tuple[object, ...]:
    """A tensor's schedule, apart from ids."""
    number = {axis: place for place, axis in enumerate(tensor.axes)}
    return (
        [(axis.extent, axis.kind, axis.parallel) for axis in tensor.axes.values()],
        [(t.signature, [number[axis] for axis in t.inputs]) for t in tensor.transforms],
        [number[axis] for axis in tensor.loop],
        [number[axis] for axis in tensor.allocation_domain],
        tensor.is_cut,
        (tensor.inline_position, tensor.compute_with_position),
        [point and point.position for point in (tensor.placement, tensor.stored_at)],
    )
