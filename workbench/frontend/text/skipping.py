"""Which lines a statement takes up, in any dialect, and the text without those that the user skips."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from numbers import Integral
from typing import Any

from workbench.diagnostics import Error, Kind, refusal, shown
from workbench.frontend.interp.cpp.source import outline, syntax
from workbench.frontend.interp.python import parsing
from workbench.frontend.interp.python.nesting import Statement
from workbench.frontend.text.markup import Region
from workbench.frontend.text.sentences import excerpt
from workbench.ir.history import Skipped

_LONGEST = 500  # lines of one C++ statement, with its block
_CHOSEN = "It was skipped at your request, so the fusion may differ from the text."


class Statements:
    """Finds statements by the lines on which they start.

    >>> found = Statements([Region(1, "f.split(x, xo, xi, 8)\\n  .vectorize(xi);\\nf.realize();")])
    >>> found.lines_of(1), found.lines_of(3)
    (range(1, 3), range(3, 4))
    """

    def __init__(self, regions: Sequence[Region]) -> None:
        self._regions, self._starts = regions, [region.line for region in regions]

    def lines_of(self, line: int, is_python: bool = False) -> range:
        """The lines of the statement that starts on this one, less the block that it governs."""
        text = ""
        if is_python:
            text = python.text if (python := self._python.get(line)) else ""
        elif not outline.passage(self._text(line), line).bare.rstrip().endswith(tuple(";{}")):
            text = re.split(r"[)\]]\s*\{", cpp.bare)[0] if (cpp := self._cpp(line)) else ""
        return range(line, line + text.count("\n") + 1)

    def removal(self, line: int) -> list[str]:
        """What replaces the lines from this one on, if its statement is left out with its block.

        A line on which no whole statement starts goes alone. The statement around it stays whole if it can.
        """
        text = self._text(line)
        indent = text[: len(text) - len(text.lstrip())]
        if cpp := self._cpp(line):
            count = cpp.text.count("\n")
            rest = self._text(line + count)[len(cpp.text.rpartition("\n")[2]) :]
            is_body = self._code_before(line).endswith((")", "else"))  # as of an `if` with no braces
            return [*[""] * count, indent + ";" * is_body + rest]
        if python := self._python.get(line):
            last = max(part.line + part.text.count("\n") for part in python.parts())
            is_first_in_block = self._code_before(line).endswith(":")
            return [indent + ("pass" if is_first_in_block else "#"), *["#"] * (last - line)]
        return [indent + ";" if text.lstrip().startswith(".") and text.rstrip().endswith(";") else ""]

    def text_of(self, lines: Iterable[int]) -> str:
        return "\n".join(map(self._text, lines))

    def _text(self, line: int) -> str:
        region = self._regions[max(bisect_right(self._starts, line) - 1, 0)]
        return region.lines[line - region.line] if 0 <= line - region.line < len(region.lines) else ""

    def _code_before(self, line: int) -> str:
        earlier = (self._text(at) for at in range(line - 1, max(line - _LONGEST, 0), -1))
        return next(filter(None, (re.sub(r"(?://|#).*", "", text).strip() for text in earlier)), "")

    def _cpp(self, line: int) -> outline.Passage | None:
        """From the start of a line to the end of the last whole C++ statement that starts on it."""
        code, end = outline.passage(self.text_of(range(line, line + _LONGEST)), line), 0
        for statement in outline.statements(code):
            if statement.line > line or not _is_cpp(statement):
                break
            end = code.text.index(statement.text, end) + len(statement.text)
        return code.cut(0, end) if end else None

    @cached_property
    def _python(self) -> dict[int, Statement]:
        parts = [part for statement in parsing.parse(*self._regions) for part in statement.parts()]
        return {part.line: part for part in reversed(parts) if part.is_code}


def _is_cpp(statement: outline.Passage) -> bool:
    try:
        is_ended = statement.bare.endswith(tuple(";}"))
        return is_ended and not any(node.is_broken for node in syntax.parse(statement.text, statement.line))
    except Error:
        return False


def checked_lines(skip: object) -> tuple[int, ...]:
    """The argument `skip` of `paste`, which is a line or several, in order."""
    lines: list[Any] = list(skip) if isinstance(skip, list | tuple | set | frozenset | range) else [skip]
    if not all(isinstance(line, Integral) and not isinstance(line, bool) for line in lines):
        message = f"skip takes line numbers, as in skip=[12, 15], not {shown(skip)}."
        raise refusal(Kind.BAD_ARGUMENT, message)
    return tuple(sorted(set(map(int, lines))))


def without(regions: list[Region], lines: Sequence[int]) -> tuple[list[Region], list[Skipped]]:
    """The regions without the statements that start on these lines, and a note of each.

    >>> [region], [note] = without([Region(1, "if (wide)\\n  tv->swizzle(\\n 0, 1);\\ninlineMost();")], [2])
    >>> region.lines, note.text
    (['if (wide)', '', '  ;', 'inlineMost();'], 'tv->swizzle( 0, 1);')
    """
    if not lines:
        return regions, []
    found, replaced, notes = Statements(regions), dict[int, str](), []
    for line in lines:
        if not regions or not found.text_of([line]).strip():
            message = f"Cannot skip line {shown(line)}: the text has no code there. Lines count from 1."
            raise refusal(Kind.BAD_ARGUMENT, message)
        if line not in replaced:
            removal = dict(enumerate(found.removal(line), line))
            notes.append(Skipped(line, excerpt(found.text_of(removal)), _CHOSEN, is_chosen=True))
            replaced |= removal
    texts = ([replaced.get(at, text) for at, text in enumerate(each.lines, each.line)] for each in regions)
    return [replace(each, text="\n".join(text)) for each, text in zip(regions, texts, strict=True)], notes
