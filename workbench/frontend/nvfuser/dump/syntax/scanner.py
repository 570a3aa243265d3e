"""A dump's text with no white space, since terminals wrap it anywhere, even inside a word."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Sequence
from functools import cache
from itertools import accumulate, islice

from workbench.diagnostics import Error, Kind, refusal
from workbench.frontend.text.sentences import excerpt

_compiled = cache(re.compile)
_CLOSING = re.compile(r"\s*\}\s*(?://.*)?")
# PyTorch's C++ and Python's `warnings` print these. Only the first shows where it starts inside a line.
_WARNING = re.compile(
    r"\[W[^\[\]]{1,200}\] Warning: .*|^[^\s{}]{1,300}:\d+: \w*Warning: .*|^\s*warnings\.warn\(.*"
)


class Scanner:
    """A warning on stderr lands wherever stdout's buffer ended, so it is taken out."""

    def __init__(self, lines: Sequence[str], first_line: int) -> None:
        kept = [_WARNING.sub("", line) if "arning" in line else line for line in lines]
        self.warning_lines = [first_line + row for row, line in enumerate(lines) if line != kept[row]]
        self.passed_over: list[int] = []  # the other lines that turn out to be no part of the dump
        squeezed = ["".join(line.split()) for line in kept]
        self.text, self.at = "".join(squeezed), 0
        self._lines, self._first_line = kept, first_line
        self._starts = [0, *accumulate(map(len, squeezed))]

    @property
    def is_done(self) -> bool:
        return self.at >= len(self.text)

    @property
    def line(self) -> int:
        return self._first_line + self._row()

    @property
    def rest_of_line(self) -> str:
        return self.text[self.at : self._starts[self._row() + 1]]

    @property
    def follows_blank_line(self) -> bool:
        return not self._lines[self._row() - 1].strip()

    def lines_ahead(self, count: int) -> list[str]:
        """The rest of the present line, and the lines that follow it, less the blank ones."""
        if self.is_done:
            return []
        following = (line for line in self._lines[self._row() + 1 : self._row() + 4 * count] if line.strip())
        return [self.rest_of_line, *("".join(line.split()) for line in islice(following, count - 1))]

    def closing_brace(self) -> int | None:
        """Where the next line that starts with a brace of its own is."""
        rows = range(self._row(), len(self._lines))
        return next((self._starts[row] for row in rows if _CLOSING.fullmatch(self._lines[row])), None)

    def peek(self, pattern: str) -> re.Match[str] | None:
        return _compiled(pattern).match(self.text, self.at)

    def take(self, pattern: str) -> re.Match[str] | None:
        if found := self.peek(pattern):
            self.at = found.end()
        return found

    def need(self, pattern: str, what: str) -> re.Match[str]:
        if found := self.take(pattern):
            return found
        raise self.expected(what)

    def as_printed(self, found: re.Match[str]) -> str:
        """What was matched, with the spaces that it had inside its lines."""
        row = bisect_right(self._starts, found.start()) - 1
        text = "".join(self._lines[row : bisect_right(self._starts, found.end() - 1)])
        places = [at for at, character in enumerate(text) if not character.isspace()]
        start, stop = (at - self._starts[row] for at in found.span())
        return text[places[start] : places[stop - 1] + 1]

    def pass_over_line(self) -> None:
        self.passed_over.append(self.line)
        self.at = self._starts[self._row() + 1]

    def expected(self, what: str) -> Error:
        where = f"in `{excerpt(self._lines[self._row()])}`" if not self.is_done else "where the dump ends"
        message = f"The workbench expected {what} {where}. Paste the dump as nvFuser printed it."
        return refusal(Kind.SYNTAX_ERROR, message, line=self.line)

    def _row(self) -> int:
        return min(bisect_right(self._starts, min(self.at, len(self.text) - 1)), len(self._lines)) - 1
