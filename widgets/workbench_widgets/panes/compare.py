"""Two states side by side, with the difference between their kernels."""

from __future__ import annotations

import difflib
from itertools import zip_longest
from typing import Any

from workbench import Error, Fusion
from workbench.inspector import HistoryView, Look, StateView, parse_mode, picture_file
from workbench_widgets.formatting import highlighted

_MOST_OPENED = 12  # where more tensors differ, they stay folded, and their folds are shaded


def comparison(fusion: Fusion, mode: str, listing: str, left: int | None, right: int) -> dict[str, Any]:
    """`listing` is "ir", "loop_nest" or "source". With no `left`, a likely alternative is chosen."""
    history = HistoryView(fusion)
    steps = [history.alternative(right) if left is None else left, right]
    a, b = (StateView(fusion, step) for step in steps)
    differing = a.differing(b), b.differing(a)
    return {
        "steps": [(step, history.label(step)) for step in range(len(history))],
        "chosen": steps,
        "pictures": [_picture(fusion, mode, *side) for side in zip(steps, differing, strict=True)],
        "differing": differing,
        "rows": _side_by_side(
            _kernel(a, listing), _kernel(b, listing), "text" if listing == "ir" else "python"
        ),
    }


def _picture(fusion: Fusion, mode: str, step: int, differing: list[int]) -> str | bytes:
    copy, opened = fusion.copy(), differing if len(differing) <= _MOST_OPENED else []
    copy.goto(step)
    return picture_file(copy, Look(parse_mode(mode), named_tensors=opened), "svg")


def _kernel(state: StateView, listing: str) -> str:
    try:
        if listing == "ir":
            return state.fork().ir().rstrip()
        made = state.fork().kernel()
        return (made.source if listing == "source" else repr(made)).rstrip()
    except Error as error:
        return "\n".join(f"# {line}" for line in error.diagnostic.message.splitlines())


def _side_by_side(left: str, right: str, language: str) -> list[tuple[bool, Any, Any]]:
    """Whether the row differs, and its line on each side. Indentation is ignored in pairing them."""
    before, after = highlighted(left, language), highlighted(right, language)
    old, new = ([line.strip() for line in text.split("\n")] for text in (left, right))
    rows = []
    for verb, i, i_end, j, j_end in difflib.SequenceMatcher(None, old, new).get_opcodes():
        for a, b in zip_longest(before[i:i_end], after[j:j_end]):
            rows.append((verb != "equal" or a != b, a, b))
    return rows
