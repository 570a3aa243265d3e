"""What is known before a step is taken: whether it would be refused, and what each inline position costs."""

from __future__ import annotations

import time
from dataclasses import fields
from typing import Any

from workbench import Error, Fusion, Tensor
from workbench.diagnostics import Kind
from workbench.ir.history import Node
from workbench.ir.state import State
from workbench.schedule.policies.inline import POLICIES
from workbench_widgets.fields import Selection
from workbench_widgets.forms import FORMS, Form
from workbench_widgets.trying import tried

_SLICE_SECONDS = 0.015
_NOT_CONTENTS = ("tensors", "results", "cache")  # of a state, whose `name_of` shows a new tensor


def refusals(at: Selection, names: list[str]) -> dict[str, str]:
    """For the first few of these forms, why each would be refused as it is filled in, or else "".

    The browser asks again for the rest, so a click never waits for them all.
    """
    found, deadline = {}, time.monotonic() + _SLICE_SECONDS
    for name in names:
        found[name] = _refusal(FORMS[name], at)
        if time.monotonic() > deadline:
            break
    return found


def _refusal(form: Form, at: Selection) -> str:
    values = {field["name"]: field["value"] for field in form.offer(at)["fields"]}
    try:
        node = tried(at.state, lambda fusion: form.send(fusion, at.tensor.id, values))
    except Error as error:
        is_unfinished = error.diagnostic.kind == Kind.BAD_ARGUMENT  # it waits for the user's entry
        return "" if is_unfinished else error.diagnostic.message
    # A form that happens to be filled in with what is there already is still the way to change that.
    is_idle = not node.primitives or (not form.fields and _is_alike(at.state, node.state))
    return "It would change nothing." if is_idle else ""


def _is_alike(before: State, after: State) -> bool:
    """States and tensors compare by identity, and a step may rebuild one just as it was."""
    pairs = [(before, after), *zip(before.tensors, after.tensors, strict=False)]
    return all(old is new or _contents(old) == _contents(new) for old, new in pairs)


def _contents(item: Any) -> list[object]:
    return [getattr(item, field.name) for field in fields(item) if field.name not in _NOT_CONTENTS]


def policy_in_use(node: Node | None) -> str:
    """That of the latest step that named one. A position that it reached may be beyond the other."""
    while node:
        parts = getattr(node.step, "steps", (node.step,))
        if named := [policy for part in parts if (policy := getattr(part, "policy", None)) in POLICIES]:
            return str(named[-1])
        node = node.parent
    return "classic"


def inline(fusion: Fusion, tensor: int, position: int) -> None:
    """Move the inline position, inwards or outwards."""
    handle = Tensor(fusion, tensor)
    if position < handle.inline_position:
        handle.uninline(position)
    elif position > handle.inline_position:
        handle.inline_at(position, policy=policy_in_use(fusion._history.current))


def costs(fusion: Fusion, tensor: int) -> list[dict[str, Any]]:
    """`f.what_if`, in words. It is empty for a tensor that has no loops of its own to share."""
    try:
        table = fusion.what_if(Tensor(fusion, tensor), policy_in_use(fusion._history.current))
    except Error:
        return []
    rows = table.astype(object).where(table.notna(), None).to_dict("records")
    return [_cost(position, row) for position, row in enumerate(rows)]


def _cost(position: int, row: dict[Any, Any]) -> dict[str, Any]:
    shown = {"position": position, "allowed": bool(row["legal"]), "current": bool(row["current"])}
    if row["buffer"] is None:
        return shown | {"label": "no kernel" if row["legal"] else "refused", "title": row["why_not"]}
    work = f"{row['recomputation']:,.0f}" if row["recomputation"] >= 10 else f"{row['recomputation']:.2g}"
    title = f"Inline at {position}: a buffer of {row['buffer']:,}, and each value computed {work}\u00d7"
    title += ", at the example sizes."
    if row["becomes"] != position:
        title += f" It becomes {row['becomes']}, since trailing broadcasts are not shared."
    return shown | {"label": f"buffer {row['buffer']:,} · work {work}\u00d7", "title": title}
