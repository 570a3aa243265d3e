"""The paste box, the editor of Source and the notice of a stop: what each shows, and the call it makes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from workbench import Fusion
from workbench.diagnostics import Kind, refusal
from workbench.inspector import HistoryView, PasteCall, parse_value
from workbench_widgets.forms.fields import split_pairs

LONGEST_EDITED = 2_000_000  # characters; a notebook's server drops a message of some megabytes
_WHATEVER_THE_VALUES = (Kind.OUT_OF_SCOPE, Kind.SYNTAX_ERROR, Kind.SECOND_FUSION)


def pane(fusion: Fusion) -> dict[str, Any] | None:
    """How the present branch was read, if it was pasted. The text itself is sent only when asked for."""
    history, call = HistoryView(fusion), PasteCall.of(fusion)
    if not call.text:
        return None
    shown = {"key": str(hash(call.text)), "is_editable": len(call.text) <= LONGEST_EDITED, "skip": call.skip}
    shown |= {"inlining": call.inlining, "pick": str(call.pick), "sizes": _pairs(call), "stop": None}
    if stop := fusion.stopped:
        missing = call.missing() if stop.wanted else []
        values = [(name, kind, "") for name, kind in missing]
        if stop.kind not in _WHATEVER_THE_VALUES:  # a value that was given may be the cause
            values += [(name, "type" if isinstance(x, str) else "size", str(x)) for name, x in call.given]
        can_skip = bool(stop.line and stop.line not in call.skip and not history.is_printed())
        shown["stop"] = {"line": stop.line, "text": stop.message, "values": values, "can_skip": can_skip}
    return shown


def text(fusion: Fusion) -> str:
    return pasted if len(pasted := PasteCall.of(fusion).text) <= LONGEST_EDITED else ""


def from_box(fusion: Fusion, text: str, inlining: str, pick: str, sizes: str) -> PasteCall:
    """The box starts with the present options. Those that are left as they were do not bind another text."""
    present, given = PasteCall.of(fusion), read_options(sizes)
    if not (pick := pick.strip() or "0").isdecimal() or len(pick) > 9:
        raise refusal(Kind.BAD_ARGUMENT, f"pick is the number of a program, from 0, not {pick!r:.40}.")
    is_same_program = present.is_revised_by(text) and int(pick) == present.pick
    call = present.edited(text) if is_same_program else PasteCall(text, int(pick))
    carried = frozenset(name for name, value in present.given if given.get(name) == value)
    return call._replace(inlining=inlining, given=tuple(given.items()), carried=carried)


def fixed(
    fusion: Fusion, values: Mapping[str, str] | None = None, skip: list[int] | None = None
) -> PasteCall:
    """With the values of the stop's fields, leaving out the blank ones, or with other skipped lines."""
    call = PasteCall.of(fusion)
    if values is not None:
        given = {name: _value(entry.strip()) for name, entry in values.items() if entry.strip()}
        if not given and not call.given:
            raise refusal(Kind.BAD_ARGUMENT, f"Fill in {' or '.join(values)}.")
        call = call._replace(given=tuple(given.items()))
    return call if skip is None else call.skipping(skip)


def read(call: PasteCall) -> Fusion:
    """Looking for what a stop lacks reads the text again, so that is done here too, and remembered."""
    pane(fusion := call.read())
    return fusion


def read_options(text: str) -> dict[str, Any]:
    """Names and values, with commas or spaces between.

    >>> read_options("B=4 H = 8, eps=1e-5 dtype='float16'")
    {'B': 4, 'H': 8, 'eps': 1e-05, 'dtype': 'float16'}
    """
    return {name: _value(value) for name, value in split_pairs(text).items() if value}


def _value(text: str) -> Any:
    """A number, which may be written as arithmetic, or else a word."""
    if text[0].isalpha() and text.lower() not in ("true", "false"):
        return text
    return parse_value(Fusion(), text)


def _pairs(call: PasteCall) -> str:
    return ", ".join(f"{name}={value}" for name, value in call.given)
