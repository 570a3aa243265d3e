"""Changing the past: a step is replaced or deleted, and those after it are replayed on a new branch."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from workbench.ir.diagnostics import Diagnostic, Error, refusal
from workbench.ir.history import History, Node
from workbench.ir.state import State
from workbench.ir.step import Step
from workbench.schedule.advice import InOrder
from workbench.schedule.define import AddInput
from workbench.schedule.renumbering import Renumbering, returns_tensors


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
        raise refusal("no-such-step", f"Step {node.id} is not a step of this branch. Go to its branch first.")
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
