"""Changing the past: a step is replaced or deleted, and those after it are replayed on a new branch."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass, replace
from typing import Any

from workbench.arith.expr import Expr, Symbol, rewrite
from workbench.diagnostics import Diagnostic, Error, Kind, refusal
from workbench.ir.domain import AxisId
from workbench.ir.history import History, Node
from workbench.ir.op import Load, TensorId
from workbench.ir.python_syntax import TensorRef
from workbench.ir.state import State
from workbench.ir.step import Step
from workbench.ir.tensor import Tensor
from workbench.schedule.advice import InOrder
from workbench.schedule.primitives.define import AddInput, AddScalar, OrderInputs


@dataclass(frozen=True, slots=True)
class LeftOut:
    """A step of the old branch that could not be replayed."""

    node: Node
    reason: Diagnostic


def revise(history: History, node: Node, replacement: Step | None) -> list[LeftOut]:
    """Put `replacement`, or nothing, in the place of a step of the present branch, and replay the rest.

    Composite steps are expanded afresh. The old branch is kept, and a refused replacement changes nothing.
    The history is left at the counterpart of the step that it was at, or at the change if that is later.
    """
    branch, was_at = history.branch(), history.current
    if node not in branch or node.parent is None or node.step is None:
        raise refusal(
            Kind.NO_SUCH_STEP, f"Step {node.id} is not a step of this branch. Go to its branch first."
        )
    if replacement:
        replacement.apply(node.parent.state)
    ids, last, left_out = Renumbering(node.parent.state), branch[-1].state, []
    history.goto(node.parent)
    node.parent.next = None  # if nothing is replayed, the branch now ends here
    landing = None
    for old in branch[branch.index(node) :]:
        assert old.step
        try:
            step = replacement if old is node else _carried(ids, old.step)
            if step:
                made = history.apply(step := keeping_names(step, old, ids.new, last))
                made.reason = None if old is node else old.reason
        except Error as error:
            step = None
            left_out.append(LeftOut(old, error.diagnostic))
        ids.advance(old.step, old.state, step, history.state)
        if old is node or old is was_at:
            landing = history.current
    history.goto(landing or history.current)
    return left_out


def _carried(ids: Renumbering, step: Step) -> Step:
    if not isinstance(step, InOrder):
        return ids.carried(step)
    ids, parts = ids.copy(), []
    for part in step.steps:  # one may use a tensor that an earlier one made
        parts.append(twin := _carried(ids, part))
        ids.advance(part, part.apply(ids.old), twin, twin.apply(ids.new))
    return InOrder(tuple(parts))


def keeping_names(step: Step, old: Node, before: State, last: State) -> Step:
    """Automatic names follow ids. So that t5 stays t5, a result that would be renamed is given its name."""
    if not (returns_tensors(step) and returns_tensors(old.step)):
        return step
    after = step.apply(before)
    if len(after.results) != len(old.state.results):
        return step
    names: list[str | None] = []
    for was, now in zip(old.state.results, after.results, strict=True):
        name, made = old.state[was].name, after[now]
        holder = after.named(name)
        is_free = last.tensors[was].name == name and not (holder and (holder.is_named or holder.id == now))
        is_lost = is_free and not old.state[was].is_named
        names.append(made.name if made.is_named else name if is_lost else None)
    return _named(step, names) if any(names) else step


def _named(step: Any, names: list[str | None]) -> Step:
    named: Step = (
        replace(step, name=names[0]) if isinstance(step, AddInput) else replace(step, names=tuple(names))
    )
    return named


def returns_tensors(step: Step | None) -> bool:
    """Whether `State.results` is this step's own, and not left over from an earlier one."""
    return step is not None and step.returns_tensors


class Renumbering:
    """Two branches walked side by side from a common state: `old` and `new` are where each has got to."""

    def __init__(self, state: State) -> None:
        self.old = self.new = state
        self.tensors = {tensor.id: tensor.id for tensor in state}
        self._scalars = {x: x for x in state.inputs if isinstance(x, Symbol)}
        self._unclear: set[TensorId] = set()

    def copy(self) -> Renumbering:
        twin = Renumbering(State())
        twin.old, twin.new, twin.tensors = self.old, self.new, dict(self.tensors)
        twin._scalars, twin._unclear = dict(self._scalars), set(self._unclear)
        return twin

    def advance(self, old_step: Step, old: State, new_step: Step | None, new: State) -> None:
        """Take a step on each branch, or on the old alone, and pair what they made."""
        if isinstance(old_step, AddScalar) and isinstance(new_step, AddScalar):
            self._scalars[Symbol(old_step.name, old_step.dtype)] = Symbol(new_step.name, new_step.dtype)
        spare = set(new.ids_from(self.new.next_tensor)) - new.gone.keys()
        made = set(old.ids_from(self.old.next_tensor)) - old.gone.keys()
        if returns_tensors(old_step) and returns_tensors(new_step):
            pairs = zip(old.results, new.results, strict=False)
            for was, now in pairs if len(old.results) == len(new.results) else ():
                if was in made:
                    self.tensors[was] = now
                elif self.tensors.get(was) != now:  # the op had nothing to do, and handed back its operand
                    self._unclear.add(was)
            made, spare = made - set(old.results), spare - set(new.results)
        for was in sorted(made):  # the casts and broadcasts that an op puts in for itself
            twins = [now for now in sorted(spare) if self._does_the_same(old[was], new[now])]
            if twins:
                self.tensors[was] = twins[0]
                spare.remove(twins[0])
        self.old, self.new = old, new

    def carried(self, step: Step) -> Step:
        """The step of the new branch that means what this one means on the old. Or a refusal."""
        if isinstance(step, OrderInputs):
            return self._input_order(step)
        original: Any = step
        fields = (field for field in dataclasses.fields(original) if field.init)
        changes = {field.name: self._field(str(field.type), getattr(step, field.name)) for field in fields}
        carried: Step = replace(original, **changes)
        return carried

    def _does_the_same(self, was: Tensor, now: Tensor) -> bool:
        reads = tuple(self.tensors.get(producer) for producer in was.producers)
        return bool(was.op and now.op and was.op.name == now.op.name and reads == now.producers)

    def _field(self, annotation: str, value: Any) -> Any:
        """Ids are plain integers, so only a field's annotation tells them from axes and factors."""
        match annotation.removesuffix(" | None"):
            case _ if value is None:
                return None
            case "TensorId":
                return self._tensor(value)
            case "tuple[TensorId, ...]":
                return tuple(map(self._tensor, value))
            case "tuple[tuple[TensorId, int], ...]":
                return tuple((self._tensor(tensor), number) for tensor, number in value)
            case "tuple[AxisId, ...]":
                return tuple(map(self._loop, value))
            case other if value and any(word in other for word in ("TensorId", "AxisId", "Transform")):
                raise refusal(Kind.CANNOT_REPLAY, "It names IterDomains by number, and those have changed.")
        return self._argument(value)

    def _argument(self, value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(self._argument, value))
        if isinstance(value, TensorRef):
            return TensorRef(self._tensor(value.id))
        return rewrite(value, self._leaf) if isinstance(value, Expr) else value

    def _leaf(self, expr: Expr) -> Expr:
        if isinstance(expr, Load):
            tensor = self.new[self._tensor(expr.tensor)]
            _require_type(tensor.name, expr, tensor)
            return replace(expr, tensor=tensor.id)
        if isinstance(expr, Symbol) and expr in self.old.inputs:
            if expr not in self._scalars:
                raise refusal(
                    Kind.CANNOT_REPLAY, f"It needs the scalar {expr.name}, which is no longer declared."
                )
            _require_type(expr.name, expr, self._scalars[expr])
            return self._scalars[expr]
        return expr

    def _tensor(self, tensor: TensorId) -> TensorId:
        name = self.old[tensor].name
        if tensor in self._unclear:
            message = (
                f"{name} was both the operand and the result of an op that did nothing. Now they differ."
            )
            raise refusal(Kind.CANNOT_REPLAY, message)
        if tensor not in self.tensors:
            raise refusal(Kind.CANNOT_REPLAY, f"It needs {name}, which is no longer made.")
        return self.tensors[tensor]

    def _loop(self, axis: AxisId) -> AxisId:
        was = self.old[self.old.owners[axis]]
        now = self.new[self._tensor(was.id)]
        if axis not in was.loop or len(was.loop) != len(now.loop):
            message = f"It names {was.axes[axis].name} of {was.name}, whose loops have changed."
            raise refusal(Kind.CANNOT_REPLAY, message)
        return now.loop[was.loop.index(axis)]

    def _input_order(self, step: OrderInputs) -> OrderInputs:
        wanted = [self.old.inputs[place] for place in step.order]
        twins = [self._scalars.get(x) if isinstance(x, Symbol) else self.tensors.get(x) for x in wanted]
        places = [self.new.inputs.index(twin) for twin in twins if twin in self.new.inputs]
        return OrderInputs(tuple(dict.fromkeys([*places, *range(len(self.new.inputs))])))


def _require_type(name: str, was: Expr, now: Expr | Tensor) -> None:
    """A formula holds the casts that suited its operands when it was written."""
    if was.dtype is not now.dtype:
        message = f"It was written for {name} as {was.dtype}, which is now {now.dtype}. Enter it again."
        raise refusal(Kind.CANNOT_REPLAY, message)
