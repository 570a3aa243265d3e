"""The text's own assertions: GoogleTest's, nvFuser's and PyTorch's."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Any

from workbench.frontend.cpp import arithmetic
from workbench.frontend.cpp.context import Context
from workbench.frontend.cpp.syntax import Syntax
from workbench.frontend.interp.values import Unknown

_MACRO = re.compile(
    r"(?:EXPECT|ASSERT)_\w+|(?:NVF|TORCH)_(?:CHECK|ERROR|INTERNAL_ASSERT)\w*|(?:static_)?assert"
)
_RELATIONS = {"EQ": "==", "NE": "!=", "LT": "<", "LE": "<=", "GT": ">", "GE": ">="}
_ON_TRUTH = ("TRUE", "CHECK", "ERROR", "ASSERT", "assert")


def is_assertion(name: str) -> bool:
    return bool(_MACRO.fullmatch(name))


def record(
    c: Context, macro: str, arguments: Sequence[Syntax], text: str, evaluate: Callable[[Syntax], Any]
) -> Unknown:
    """Returns the stream that a message may be sent to."""
    ending, outcome = macro.rpartition("_")[2], None
    if ending in _RELATIONS and len(arguments) >= 2:
        outcome = arithmetic.binary(_RELATIONS[ending], evaluate(arguments[0]), evaluate(arguments[1]))
    elif ending in _ON_TRUTH and arguments:
        outcome = arithmetic.truth(evaluate(arguments[0]))
    elif ending == "FALSE" and arguments:
        outcome = arithmetic.unary("!", evaluate(arguments[0]))
    is_decided = isinstance(outcome, bool) and not c.unknown_condition and (outcome or not c.unread)
    c.recording.assertion(text, outcome if is_decided else None)
    return Unknown("it is a stream")
