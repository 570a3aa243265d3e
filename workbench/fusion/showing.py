"""The part of `Fusion` that draws it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, cast

from workbench.analysis.graphs import parse_mode
from workbench.fusion.building import Building

if TYPE_CHECKING:
    from workbench.draw.scene import Scene


class Showing(Building):
    def svg(self, mode: str = "exact") -> str:
        """The picture, with its axes coloured by their sets in one ID graph.

        `mode` is exact, almost_exact, broadcast, permissive, loop or iel.
        """
        from workbench.draw.picture import svg_of

        return svg_of(self._scene(mode), self._warnings())

    def dot(self, mode: str = "exact") -> str:
        """The picture as Graphviz source."""
        from workbench.draw.dot import dot_of

        return dot_of(self._scene(mode), self._warnings())

    def explore(self, mode: str = "exact") -> Any:
        """A notebook widget in which to step through this fusion, schedule it and run it."""
        from workbench_widgets import Workbench

        return Workbench(cast(Any, self), mode)

    def _repr_svg_(self) -> str:
        return self.svg()

    def _scene(self, mode: str) -> Scene:
        from workbench.draw.scene import scene_of

        return scene_of(self._history.current, parse_mode(mode))

    def _warnings(self) -> list[str]:
        source = self._history.source
        return [f"The paste stopped. {source.stopped}"] if source and source.stopped else []
