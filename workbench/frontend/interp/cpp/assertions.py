"""The text's own assertions: C's, GoogleTest's, nvFuser's and PyTorch's."""

from __future__ import annotations

import re
from typing import Any

from workbench.diagnostics import Error, Kind
from workbench.frontend.interp.cpp import arithmetic
from workbench.frontend.interp.cpp.interpreter import Interpreter
from workbench.frontend.interp.cpp.source.syntax import Syntax, parse
from workbench.frontend.interp.values import Unknown

_MACRO = re.compile(
    r"(?:EXPECT|ASSERT)_\w+|(?:NVF|TORCH)_(?:CHECK|ERROR|INTERNAL_ASSERT)\w*|(?:static_)?assert"
    r"|(?:GTEST_)?FAIL|ADD_FAILURE|NVF_THROW"
)
_ON_STATEMENT = re.compile(r"(?:EXPECT|ASSERT)_(?:(?:ANY_)?THROW|(NO_THROW|NO_FATAL_FAILURE))\s*\(")
_RELATIONS = {"EQ": "==", "NE": "!=", "LT": "<", "LE": "<=", "GT": ">", "GE": ">="}
_ON_TRUTH = ("TRUE", "CHECK", "ERROR", "ASSERT", "assert")


def is_assertion(name: str) -> bool:
    return bool(_MACRO.fullmatch(name))


def record(cpp: Interpreter, macro: str, call: Syntax) -> Unknown:
    """Returns the stream that a message may be sent to."""
    ending, arguments, outcome = macro.rpartition("_")[2], call["arguments"].children, None
    if ending in _RELATIONS and len(arguments) >= 2:
        outcome = arithmetic.binary(_RELATIONS[ending], *(_attempt(cpp, side) for side in arguments[:2]))
    elif ending in (*_ON_TRUTH, "FALSE") and arguments:
        outcome = cpp.dialect.truth(_attempt(cpp, arguments[0]))
        outcome = arithmetic.unary("!", outcome) if ending == "FALSE" else outcome
    elif ending in ("FAIL", "FAILURE") or macro == "NVF_THROW":
        outcome = False
    is_decided = (
        isinstance(outcome, bool) and not cpp.unknown_condition and (outcome or not cpp.dialect.unread)
    )
    cpp.recording.assertion(call.excerpt, outcome if is_decided else None)
    return Unknown("it is a stream")


def _attempt(cpp: Interpreter, node: Syntax) -> Any:
    """The value of an assertion's argument. One that the reader cannot follow stops nothing."""
    statement, line = cpp.statement, cpp.recording.line
    try:
        return cpp.evaluate(node)
    except Error as error:
        if error.diagnostic.kind != Kind.NOT_UNDERSTOOD or error is cpp.dialect.unread:
            raise
        cpp.statement, cpp.recording.line = statement, line
        return Unknown(error.diagnostic.message, wanted=error.diagnostic.wanted)


def is_on_statement(node: Syntax) -> bool:
    return bool(_ON_STATEMENT.match(node.opening))


def record_statement(cpp: Interpreter, node: Syntax) -> None:
    """A statement that must throw is expected to change nothing. Only a step is known not to throw."""
    before = cpp.recording.state
    if (macro := _ON_STATEMENT.match(node.opening)) and macro[1]:
        cpp.in_turn(parse(node.text[macro.end() : node.text.rfind(")")] + ";", node.line))
    is_taken = cpp.recording.state is not before and not cpp.dialect.is_compiled
    cpp.recording.assertion(node.excerpt, is_taken or None)
