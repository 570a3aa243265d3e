"""What each dialect's finder gives."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from workbench.repro.recording import Recording


@dataclass(frozen=True, slots=True)
class Program:
    """`read` takes the program's steps, as far as it can."""

    dialect: str
    title: str
    line: int
    read: Callable[[Recording], None]
    is_excerpt: bool = False  # a few statements, as a sentence or a trace quotes them
