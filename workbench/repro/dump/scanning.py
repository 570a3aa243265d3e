"""A dump's text with no white space, since terminals wrap it anywhere, even inside a word."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Sequence
from functools import cache
from itertools import accumulate

from workbench.ir.diagnostics import Error, refusal

_compiled = cache(re.compile)


class Scanner:
    def __init__(self, lines: Sequence[str], first_line: int) -> None:
        squeezed = ["".join(line.split()) for line in lines]
        self.text, self.at = "".join(squeezed), 0
        self._lines, self._first_line = lines, first_line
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

    def skip_line(self) -> None:
        self.at = self._starts[self._row() + 1]

    def expected(self, what: str) -> Error:
        where = f"in `{excerpt(self._lines[self._row()])}`" if not self.is_done else "where the dump ends"
        message = f"The reader expected {what} {where}. Paste the dump as nvFuser printed it."
        return refusal("syntax-error", message, line=self.line)

    def _row(self) -> int:
        return min(bisect_right(self._starts, min(self.at, len(self.text) - 1)), len(self._lines)) - 1


def excerpt(line: str) -> str:
    text = " ".join(line[:800].split())
    return text if len(text) <= 100 else text[:99] + "…"
