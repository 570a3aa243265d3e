"""The part of `Fusion` that draws it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, cast

from workbench.analysis.id_model.graphs import parse_mode
from workbench.api.building import Building

if TYPE_CHECKING:
    from workbench.api.tensor import Tensor
    from workbench.draw.scene.model import Scene

    Focus = Tensor | str | Sequence[Tensor | str]


class Showing(Building):
    def svg(
        self,
        mode: str = "exact",
        *,
        view: str = "tensors",
        focus: Focus = (),
        promotion_step: int | None = None,
    ) -> str:
        """The picture, with its axes coloured by their sets in one ID graph.

        `mode` is exact, almost_exact, broadcast, permissive, loop or iel. `view` is tensors, history or sets.
        `focus` keeps some tensors and their neighbours. `promotion_step` is 1 to 5, or 6 for the result.
        """
        from workbench.draw.svg.picture import svg_of

        return svg_of(self._scene(mode, view, focus, promotion_step), self._warnings())

    def dot(
        self,
        mode: str = "exact",
        *,
        view: str = "tensors",
        focus: Focus = (),
        promotion_step: int | None = None,
    ) -> str:
        """The picture as Graphviz source."""
        from workbench.draw.dot import dot_of

        return dot_of(self._scene(mode, view, focus, promotion_step), self._warnings())

    def png(
        self,
        mode: str = "exact",
        *,
        view: str = "tensors",
        focus: Focus = (),
        promotion_step: int | None = None,
    ) -> bytes:
        """The contents of a PNG file: `dot`, as Graphviz draws it."""
        from workbench.draw.dot import png_of

        return png_of(self.dot(mode, view=view, focus=focus, promotion_step=promotion_step))

    def explore(self, mode: str = "exact") -> Any:
        """A notebook widget in which to step through this fusion, schedule it and run it."""
        from workbench_widgets import Workbench

        return Workbench(cast(Any, self), mode)

    def _repr_svg_(self) -> str:
        return self.svg()

    def _scene(
        self, mode: str, view: str = "tensors", focus: Focus = (), promotion_step: int | None = None
    ) -> Scene:
        from workbench.draw.scene.build import Look, scene_of

        tensors = focus if isinstance(focus, Sequence) and not isinstance(focus, str) else [focus]
        look = Look(view, tuple(map(self._id_of, tensors)), promotion_step)
        return scene_of(self._history.current, parse_mode(mode), look)

    def _warnings(self) -> list[str]:
        source = self._history.source
        return [f"The paste stopped. {source.stopped}"] if source and source.stopped else []
