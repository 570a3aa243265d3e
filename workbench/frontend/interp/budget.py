"""A bound on the work of reading one program."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from workbench.diagnostics import Kind, refusal
from workbench.frontend.limits import LIMITS


class Budget:
    def __init__(self) -> None:
        self.repeats = 0  # how many loops and calls the present statement is in
        self._work = self._repeated_work = 0

    @contextmanager
    def repeating(self) -> Iterator[None]:
        self.repeats += 1
        try:
            yield
        finally:
            self.repeats -= 1

    def spend(self, work: int = 1, is_repeated: bool = False) -> None:
        self._work += work
        self._repeated_work += work if self.repeats or is_repeated else 0
        if self._repeated_work > LIMITS.cpp_repeated_work:
            most = LIMITS.cpp_repeated_work
            message = (
                f"The loops and function calls take over {most:,} operations to read. "
                "Reduce their trip counts."
            )
            raise refusal(Kind.TOO_LARGE, message)
        if self._work > LIMITS.cpp_work:
            message = f"The text takes over {LIMITS.cpp_work:,} operations to read. Paste a smaller program."
            raise refusal(Kind.TOO_LARGE, message)
