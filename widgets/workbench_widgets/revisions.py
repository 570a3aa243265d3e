"""Editing an earlier step: its form, filled in, and the replay of the steps after it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from workbench import Fusion
from workbench.diagnostics import Diagnostic, Kind, plural, refusal
from workbench.ir.history import Node
from workbench.ir.state import State
from workbench.ir.step import Step
from workbench.schedule.replay import LeftOut, revise
from workbench_widgets import building
from workbench_widgets.fields import Selection
from workbench_widgets.forms import FORMS, form_for
from workbench_widgets.trying import tried

_NOT_IN_FORMS = ("names", "uninlinable", "promotion")
_MOST_LISTED = 6


def _step_of(fusion: Fusion, number: int) -> tuple[Node, Step, State]:
    node = fusion._history.nodes[number]
    if node.step is None or node.parent is None:
        raise refusal(Kind.NO_SUCH_STEP, "The empty fusion cannot be changed. Choose a later step.")
    return node, node.step, node.parent.state


def editor(fusion: Fusion, step: int) -> dict[str, Any]:
    """`form` is None for a step that no form takes, such as a fix in several parts. It can be deleted."""
    _, taken, state = _step_of(fusion, step)
    shown: dict[str, Any] = {"step": step, "tensors": [t.name for t in state.order], "form": None}
    if found := building.arguments_of(taken):
        return shown | {"form": building.form_of(found[0]), "values": building.filled(state, *found)}
    if (form := form_for(taken)) and state.order:
        subject = getattr(taken, "tensor", getattr(taken, "reference", None))
        at = Selection(state, state.order[-1] if subject is None else state[subject], None)
        return shown | {"form": form.offer(at), "values": form.filled(at, taken), "tensor": at.tensor.id}
    return shown


def change(
    fusion: Fusion, step: int, form: str, values: Mapping[str, Any], tensor: int | None = None
) -> Diagnostic | None:
    """Returns what is to be said of steps that could not be replayed."""
    node, old, state = _step_of(fusion, step)
    if building.is_building(form):
        name, kept = building.arguments_of(old) or ("", {})
        new = tried(state, lambda f: building.send(f, form, values, kept if name == form else {})).step
    else:
        new = tried(state, lambda f: FORMS[form].send(f, tensor, values)).step
        taken: Any = new
        new = replace(taken, **{name: getattr(old, name) for name in _NOT_IN_FORMS if hasattr(old, name)})
    return _revised(fusion, node, new)


def delete(fusion: Fusion, step: int) -> Diagnostic | None:
    return _revised(fusion, _step_of(fusion, step)[0], None)


def _revised(fusion: Fusion, node: Node, replacement: Step | None) -> Diagnostic | None:
    left_out = revise(fusion._history, node, replacement)
    fusion._changed()
    return _report(left_out) if left_out else None


def _report(left_out: list[LeftOut]) -> Diagnostic:
    lines = [f"{plural(len(left_out), 'later step')} could not be replayed. The old branch is kept."]
    lines += [f"• {item.node.summary}: {item.reason.message}" for item in left_out[:_MOST_LISTED]]
    if len(left_out) > _MOST_LISTED:
        lines.append(f"• and {len(left_out) - _MOST_LISTED} more")
    return Diagnostic(Kind.LEFT_OUT, "\n".join(lines))
