"""What went wrong, as data that a picture can highlight and a UI can offer fixes for."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from workbench.ir.step import Step


@dataclass(frozen=True, slots=True)
class Diagnostic:
    """A problem: its kind, a sentence for people, the ids at fault, and steps that would help."""

    kind: str
    message: str
    tensors: tuple[int, ...] = ()
    axes: tuple[int, ...] = ()
    line: int | None = None
    fixes: tuple[Step, ...] = ()

    def __str__(self) -> str:
        return self.message if self.line is None else f"Line {self.line}: {self.message}"


class Error(Exception):
    """The base of all that the workbench raises on purpose."""

    def __init__(self, diagnostic: Diagnostic) -> None:
        super().__init__(diagnostic)
        self.diagnostic = diagnostic


def refusal(
    kind: str,
    message: str,
    *,
    tensors: Iterable[int] = (),
    axes: Iterable[int] = (),
    line: int | None = None,
    fixes: Iterable[Step] = (),
) -> Error:
    """An error to raise. The message says what is wrong, where, and what to try."""
    return Error(Diagnostic(kind, message, tuple(tensors), tuple(axes), line, tuple(fixes)))


def plural(count: int, singular: str, several: str | None = None) -> str:
    return f"{count} {singular if count == 1 else several or singular + 's'}"
