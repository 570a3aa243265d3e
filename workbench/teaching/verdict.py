"""What an exercise says of an attempt."""

from __future__ import annotations

from dataclasses import dataclass
from html import escape


@dataclass(frozen=True, slots=True)
class Mark:
    """`is_met` is None for a goal that cannot be judged until the values are right."""

    goal: str
    is_met: bool | None
    found: str = ""

    def __str__(self) -> str:
        sign = {True: "✓", False: "✗", None: "·"}[self.is_met]
        return f"{sign} {self.goal}" + (f": {self.found}" if self.found else "")


@dataclass(frozen=True, slots=True, repr=False)
class Verdict:
    title: str
    marks: tuple[Mark, ...]

    @property
    def passed(self) -> bool:
        return all(mark.is_met for mark in self.marks)

    def __bool__(self) -> bool:
        return self.passed

    @property
    def _headline(self) -> str:
        return f"{self.title}: {'solved' if self.passed else 'not yet'}"

    def __repr__(self) -> str:
        return "\n".join([self._headline, *(f"  {mark}" for mark in self.marks)])

    def _repr_html_(self) -> str:
        colour = "#2e9e55" if self.passed else "#d9822b"
        lines = "".join(f"<br>{escape(str(mark))}" for mark in self.marks)
        return framed(f"<b>{escape(self._headline)}</b>{lines}", colour)


def framed(html: str, colour: str) -> str:
    # The class keeps MathJax from reading dollar signs in a user's text.
    return (
        '<div class="tex2jax_ignore mathjax_ignore" '
        f'style="border-left: 4px solid {colour}; padding: 4px 12px; line-height: 1.5">{html}</div>'
    )
