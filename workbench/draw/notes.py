"""Lines of small print: at the foot of a card, on an arrow, or on a kernel's frame."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass

from workbench.draw.style import shortened, text_width

SIZE = 10
_LONGEST_LINE, _MOST_LINES, _MOST_LISTED = 68, 4, 3


@dataclass(frozen=True, slots=True)
class Note:
    text: str
    ink: str = "faint"  # a key of `INKS`

    @property
    def width(self) -> float:
        return text_width(self.text, SIZE)

    def wrapped(self) -> list[Note]:
        if len(self.text) <= _LONGEST_LINE:
            return [self]
        lines = textwrap.wrap(self.text, _LONGEST_LINE, max_lines=_MOST_LINES, placeholder=" …")
        return [Note(line, self.ink) for line in lines]


def listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MOST_LISTED} more" if names[_MOST_LISTED:] else ""
    return ", ".join(shortened(name, 20) for name in names[:_MOST_LISTED]) + more
