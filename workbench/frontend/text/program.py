"""What each dialect's finder gives."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from workbench.diagnostics import Diagnostic
from workbench.frontend.recording import Recording


@dataclass(frozen=True, slots=True)
class Program:
    """`read` takes the program's steps, as far as it can. A script may give back its transcript."""

    dialect: str
    title: str
    line: int
    read: Callable[[Recording], Any]
    is_excerpt: bool = False  # a few statements, as a sentence or a trace quotes them
    damage: Diagnostic | None = None  # a fault of its text that `read` would not meet, such as a lost brace
