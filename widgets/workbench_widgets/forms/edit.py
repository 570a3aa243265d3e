"""An earlier step in its form, and the step that the form takes in its place."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from workbench import Fusion
from workbench.inspector import Preview, StateView, call_of
from workbench_widgets.forms import build, schedule


def editor(fusion: Fusion, step: int) -> dict[str, Any]:
    """`form` is None for a step that no form takes, such as a fix in several parts. It can be deleted."""
    before = StateView(fusion, step).previous()
    name, arguments = _form_and_arguments(fusion, step, before.fork())
    shown: dict[str, Any] = {"step": step, "tensors": list(before.names().values()), "form": None}
    if form := build.FORMS.get(name):
        return shown | {"form": build.offer(form), "values": form.entries(arguments)}
    subject = arguments.get("tensor", arguments.get("reference"))
    if (form := schedule.FORMS.get(name)) and (
        tensor := before.find(None, "" if subject is None else subject.name)
    ):
        offer = schedule.offer(form, schedule.Selection(before, tensor))
        values = form.entries(arguments)
        for field in offer["fields"]:
            if field["name"] in values and "options" in field:
                values[field["name"]] = _from_start(values[field["name"]], [x for x, _ in field["options"]])
        return shown | {"form": offer, "values": values, "tensor": tensor.id}
    return shown


def replacement(fusion: Fusion, step: int, form: str, values: Mapping[str, Any], tensor: int = 0) -> Preview:
    """What the form takes when it is sent in the place of `step`."""

    def send(fork: Fusion) -> None:
        name, old = _form_and_arguments(fusion, step, fork)
        if form in build.FORMS:
            build.send(fork, build.FORMS[form], values, old if name == form else {})
        else:
            schedule.send(fork, schedule.FORMS[form], tensor, values, old)

    return StateView(fusion, step).previous().preview(send)


def _form_and_arguments(fusion: Fusion, step: int, fork: Fusion) -> tuple[str, dict[str, Any]]:
    """Fields are named as those of their steps are, so only the choice among a method's forms is left."""
    method, operands, arguments = call_of(fusion, step, fork)
    match method, arguments:
        case "reorder", {"moves": moves} if len(moves) == 1:
            [(arguments["move"], arguments["to"])] = moves.items()
        case "reorder", _:
            method = "reorder several"
        case "merge", {"inner": None}:
            arguments["inner"] = arguments["outer"] + 1
        case "rfactor", {"keep": _}:
            method = "rfactor(keep)"
        case "inline_all_at", {"selected": list()}:
            method = "inline_selected_at"
        case _ if form := build.FORMS.get(method):
            arguments |= zip((field.name for field in form.fields), operands, strict=False)
    return method, arguments


def _from_start(entry: Any, offered: list[Any]) -> Any:
    """A menu lists loops by their places from the outside, but a step may count them from the inside."""
    if isinstance(entry, list):
        return [_from_start(item, offered) for item in entry]
    is_from_inside = isinstance(entry, int) and entry < 0 and entry not in offered
    return offered[entry] if is_from_inside and -entry <= len(offered) else entry
