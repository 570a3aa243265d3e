"""Reads one program: the definitions round it, then its own statements."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice

from workbench.diagnostics import Diagnostic, Error, Kind, refusal
from workbench.frontend.cpp import arithmetic
from workbench.frontend.cpp.outline import Passage, statements, top_level
from workbench.frontend.cpp.preprocessing import Preprocessor
from workbench.frontend.cpp.statements import Interpreter
from workbench.frontend.cpp.syntax import Syntax, parse, syntax_error
from workbench.frontend.cpp.values import AnotherFusion, Closure, Place
from workbench.frontend.interp.values import Unknown, not_understood
from workbench.frontend.recording import Recording
from workbench.frontend.text.sentences import excerpt

MOST_STATEMENTS = 5000
_CONSTANT = re.compile(r"(?:static |inline )*(?:const|constexpr|int\w*|auto|size_t|bool|std::vector)\b")


@dataclass(frozen=True, slots=True)
class Listing:
    """A stretch of C++, and the numbered lines of prose that were taken out of it."""

    code: Passage
    prose: tuple[tuple[int, str], ...]


def is_test(name: str) -> bool:
    return name.startswith(("TEST", "TYPED_TEST"))


def run(
    listing: Listing,
    entry: int | None,
    others: Sequence[Passage],
    strays: Sequence[Passage],
    recording: Recording,
) -> None:
    """`entry` is the line of the function to read, if any. `others` may hold helpers that it calls."""
    interpreter = Interpreter(recording)
    for line, text in listing.prose:
        recording.skip(excerpt(text), "It is not code.", line)
    for stray in strays:
        reason = "This code stands apart from the program. Move it there if it belongs."
        recording.skip(excerpt(stray.text), reason, stray.line)
    try:
        for other in others:
            define_functions(interpreter, top_level(other))
        preprocessor = Preprocessor(recording, partial(condition_holds, interpreter))
        items = list(top_level(preprocessor(listing.code)))
        define_functions(interpreter, items)
        if entry is None:
            interpreter.in_turn(
                parsed_statements(recording, (i for i in items if not i.header and i.bare != "}"))
            )
        elif not preprocessor.failure or entry < (preprocessor.failure.line or 0):
            _run_function(interpreter, items, entry)
        if preprocessor.failure:
            recording.stop(preprocessor.failure)
    except AnotherFusion:
        interpreter.note("The text goes on to build another fusion. This one is the first.")
    except RecursionError:
        recording.stop(Diagnostic(Kind.TOO_LARGE, "This statement nests too deeply. Split it into several."))
    except Error as error:
        recording.stop(error.diagnostic)
    interpreter.inputs.finish()


def _run_function(interpreter: Interpreter, items: Sequence[Passage], entry: int) -> None:
    recording = interpreter.recording
    function = next((item for item in items if item.line == entry and item.header), None)
    if function is None or (header := function.header) is None:
        raise refusal(Kind.NO_PROGRAM, "The preprocessor leaves this function out. Pick another.", line=entry)
    for item in items:
        if item.line < entry and _CONSTANT.match(item.bare) and not item.header:
            # None may take a step. One that fails stays undefined, which stops whatever needs it.
            with suppress(Error), interpreter.maybe_run(Unknown("it is outside the function")):
                interpreter.in_turn(parse(item.text, item.line))
    recording.line = entry
    if not is_test(header["name"]):
        signature = closure_of(interpreter, function.cut(0, header.end()), "}")
        interpreter.bind_parameters(signature.parameters, None)
    interpreter.in_turn(parsed_statements(recording, statements(function.body)))


def parsed_statements(recording: Recording, passages: Iterable[Passage]) -> Iterator[Syntax]:
    passages = list(islice(passages, MOST_STATEMENTS + 1))
    if sum(statement.bare.count(";") for statement in passages) > MOST_STATEMENTS:
        message = f"The program has over {MOST_STATEMENTS:,} statements. Paste a smaller one."
        raise refusal(Kind.TOO_LARGE, message, line=passages[0].line)
    for statement in passages:
        recording.line = statement.line
        yield from parse(statement.text, statement.line)


def define_functions(interpreter: Interpreter, items: Iterable[Passage]) -> None:
    """One that does not parse, or has overloads, is left unknown: it stops the paste only if called."""
    seen = set()
    for item in items:
        if (header := item.header) and not is_test(name := header["name"]) and "__global__" not in header[0]:
            interpreter.scope.pop(name, None)
            with suppress(Error):
                if name not in seen:
                    interpreter.scope[name] = Place([closure_of(interpreter, item)])
            seen.add(name)


def closure_of(interpreter: Interpreter, definition: Passage, ending: str = "") -> Closure:
    [function] = parse(definition.text + ending, definition.line, is_definition=True)
    declarator = function["declarator"]
    returns = function["type"].text if declarator.kind == "function_declarator" else ""
    while declarator.kind != "function_declarator" and declarator.children:
        declarator = declarator.children[-1]
    return Closure(declarator["parameters"].children, function["body"], interpreter.scope, returns)


def condition_holds(interpreter: Interpreter, condition: str) -> bool:
    parsed = parse(f"return {condition};", interpreter.recording.line)
    if len(parsed) != 1 or parsed[0].is_broken or not parsed[0].children:
        raise syntax_error(condition)
    holds = arithmetic.truth(interpreter.evaluate(parsed[0].children[0]))
    if not isinstance(holds, bool):
        raise not_understood(f"Cannot tell whether this branch is compiled: {holds.why}.", holds.wanted)
    return holds
