"""Reads one program: the definitions round it, then its own statements."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

from workbench.diagnostics import Error, Kind, refusal
from workbench.frontend.interp.cpp import declarations, functions
from workbench.frontend.interp.cpp.interpreter import Interpreter
from workbench.frontend.interp.cpp.source.outline import Passage, is_test, statements, top_level
from workbench.frontend.interp.cpp.source.preprocessing import Preprocessor
from workbench.frontend.interp.cpp.source.prose import Listing, Piece, listing_of
from workbench.frontend.interp.cpp.source.syntax import Syntax, parse, syntax_error
from workbench.frontend.interp.cpp.values import Function, Jump, Place
from workbench.frontend.interp.values import Unknown, blocked
from workbench.frontend.limits import LIMITS
from workbench.frontend.recording import STANDS_APART
from workbench.frontend.text.sentences import excerpt

CLASS = re.compile(r"(?:template\s*<[^;{}]*>\s*)?(?:class|struct)\s+(\w+)\s*\{")  # one with no base
_NOT_STATEMENT = re.compile(
    r"(?:class|struct)\s+[\w:]+\s*(?:[:{;<]|final)|template\s*<|extern\b|HALIDE_\w+|Halide(?:Pure)?Extern_|\}$"
    r"|(?:\w+ )?[\w:<>]+ \w+\((?:const )?[\w:<>]+ [&*]?\w+[,)]|void \w+\("  # a function's prototype
)


@dataclass(frozen=True, slots=True)
class Source:
    """A program and its surroundings. `entry` is the function or the class to read, if any."""

    listing: Listing
    entry: Passage | None
    others: Sequence[Passage]  # other code of the text, which may define what the program uses
    strays: Sequence[Passage]  # those of the others that look like a part of a program

    @property
    def line(self) -> int:
        return (self.entry or self.listing.code).line


def sources(
    groups: Iterable[Sequence[Piece]],
    entries: Callable[[Passage], Iterable[Passage | None]],
    is_stray: Callable[[str], object],
) -> list[Source]:
    """One for each of the `entries` of each listing. The listings that have none are the others of all."""
    found = [(listing, list(entries(listing.code))) for listing in map(listing_of, groups)]
    others = [listing.code for listing, own in found if not own]
    strays = [code for code in others if is_stray(code.bare)]
    return [Source(listing, entry, others, strays) for listing, own in found for entry in own]


def run(cpp: Interpreter, source: Source, enter: Callable[[Passage, Sequence[Passage]], object]) -> None:
    """`enter` reads the entry, given all that stands outside functions. Bare statements need no such help."""
    recording, entry = cpp.recording, source.entry.line if source.entry else None
    for line, text in source.listing.prose:
        recording.skip(excerpt(text), "This line looks like prose rather than code.", line)
    for stray in source.strays:
        recording.skip(excerpt(stray.text), STANDS_APART, stray.line)
    preprocessor = Preprocessor(recording, partial(_holds, cpp))
    items = list(top_level(preprocessor(source.listing.code)))
    for batch in [*map(top_level, source.others), items]:
        define(cpp, batch)
    if entry is None:
        execute(cpp, items)
    elif not preprocessor.failure or entry < (preprocessor.failure.line or 0):
        if (own := next((item for item in items if item.line == entry), None)) is None:
            message = (
                "This program is inside an #if branch that is not compiled. "
                "Choose another program with pick=."
            )
            raise refusal(Kind.NO_PROGRAM, message, line=entry)
        enter(own, items)
    if preprocessor.failure:
        raise Error(preprocessor.failure)


def define(cpp: Interpreter, items: Iterable[Passage], *, as_members: bool = False) -> None:
    """The functions and the classes among these. One that does not parse stops the paste only if used."""
    defined: dict[str, Function] = {}
    for item in items:
        with suppress(Error):
            if CLASS.match(item.bare):
                for node in parse(item.text, item.line)[:1]:
                    functions.define_class(cpp, node)
            elif (header := item.header) and not is_test(header["name"]) and "__global__" not in header[0]:
                name = header["name"].rpartition("::")[2] if as_members else header["name"]
                overloads = defined.setdefault(name, Function([])).overloads
                overloads.append(
                    functions.closure(cpp.scope, *parse(item.text, item.line, is_definition=True))
                )
    cpp.scope.update((name, Place([function])) for name, function in defined.items())


def is_statement(item: Passage) -> bool:
    return not item.header and not _NOT_STATEMENT.match(item.bare)


def execute(cpp: Interpreter, items: Iterable[Passage]) -> Jump | None:
    """The statements among what stands outside functions."""
    return cpp.in_turn(_parsed(cpp, filter(is_statement, items)))


def execute_globals(cpp: Interpreter, items: Iterable[Passage], entry: Passage) -> None:
    """What a statement that fails declares stays undefined, which stops whatever needs it."""
    for item in items:
        if item.line < entry.line:
            with suppress(Error):
                execute(cpp, [item])
    cpp.recording.line, cpp.scope = entry.line, cpp.scope.new_child()


def execute_function(
    cpp: Interpreter, function: Passage, argument: Callable[[str, str], Any] | None = None
) -> Jump | None:
    """A function that nothing calls. `argument` may give a parameter its value, by its name and its type."""
    if (header := function.header) and not is_test(header["name"]):
        [signature] = parse(function.text[: header.end()] + "}", function.line, is_definition=True)
        for parameter in functions.closure(cpp.scope, signature).parameters:
            if declarator := declarations.named_by(parameter):
                name = next(iter(re.findall(r"\w+", declarator.text)), "")
                if argument and (given := argument(name, parameter["type"].text)) is not None:
                    cpp.scope[name] = Place([given])
                else:
                    has_default = "default_value" in parameter.fields
                    declarations.bind_parameters(cpp, [parameter], [] if has_default else [cpp.lookup(name)])
                cpp.dialect.christen(cpp.held(name), name)
    return cpp.in_turn(_parsed(cpp, statements(function.body)))


def _parsed(cpp: Interpreter, passages: Iterable[Passage]) -> Iterator[Syntax]:
    passages = list(islice(passages, LIMITS.cpp_statements + 1))
    if sum(statement.bare.count(";") for statement in passages) > LIMITS.cpp_statements:
        message = f"The program has over {LIMITS.cpp_statements:,} statements. Paste a smaller program."
        raise refusal(Kind.TOO_LARGE, message, line=passages[0].line)
    for statement in passages:
        cpp.recording.line = statement.line
        yield from parse(statement.text, statement.line)


def _holds(cpp: Interpreter, condition: str) -> bool:
    """The condition of an `#if`."""
    parsed = parse(f"return {condition};", cpp.recording.line)
    if len(parsed) != 1 or parsed[0].is_broken or not parsed[0].children:
        raise syntax_error(condition)
    if isinstance(holds := cpp.dialect.truth(cpp.evaluate(parsed[0].children[0])), Unknown):
        raise blocked("Cannot tell whether this branch is compiled", holds)
    return holds
