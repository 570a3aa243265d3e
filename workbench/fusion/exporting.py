"""The part of `Fusion` that writes its state as code."""

from __future__ import annotations

from collections.abc import Iterable

from workbench.fusion.building import Building
from workbench.fusion.handle import ids_of
from workbench.fusion.tensor import Tensor


class Exporting(Building):
    def export(self, form: str = "python", tensors: Iterable[Tensor | str] | None = None) -> str:
        """Code that gives the present state: "python", "cpp" (an nvFuser test) or "nvfuser_direct".

        With `tensors`, only those and what they are computed from. A step that nvFuser lacks is refused.
        """
        from workbench.repro.export import export

        return export(self._history, form, None if tensors is None else ids_of(self, tensors))
