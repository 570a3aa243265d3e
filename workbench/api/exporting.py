"""The part of `Fusion` that writes its state as code."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable

from workbench.api.building import Building
from workbench.api.handle import ids_of
from workbench.api.stopping import stop_problem, warn_if_stopped
from workbench.api.tensor import Tensor


class Exporting(Building):
    def export(self, form: str = "python", tensors: Iterable[Tensor | str] | None = None) -> str:
        """Code that gives the present state: "python", "cpp" (an nvFuser test) or "nvfuser_direct".

        With `tensors`, only those and what they are computed from. A step that nvFuser lacks is refused.
        """
        from workbench.export import export

        code = export(self._history, form, None if tensors is None else ids_of(self, tensors))
        warn_if_stopped(self)
        stop = stop_problem(self)
        return _comment(f"INCOMPLETE: {stop.message}", form) + code if stop else code


def _comment(text: str, form: str) -> str:
    """The text may quote a pasted line. None of it may end the comment, or continue it with a backslash."""
    marker = "//" if form == "cpp" else "#"
    plain = "".join(char if char.isprintable() and char != "\\" else " " for char in text)
    return "".join(f"{marker} {line}\n" for line in textwrap.wrap(plain, 100))
