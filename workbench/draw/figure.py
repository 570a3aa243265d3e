"""A picture at the level of detail that fits its room, and the files that it can be written as."""

from __future__ import annotations

from typing import NamedTuple

from workbench.draw.dot import dot_of
from workbench.draw.look import FEW_TENSORS, LAPTOP, Detail
from workbench.draw.scene.build import Scenes
from workbench.draw.scene.model import Scene
from workbench.draw.svg.picture import Picture, picture_of, svg_of

_PIXELS_PER_POINT, _LONGEST_SIDE, _MOST_PIXELS = 2, 16_000, 64_000_000


class Figure(NamedTuple):
    """A scene with everything in its place. A `bare` file has no title, legend or sentences."""

    scene: Scene
    picture: Picture

    def fits(self, room: tuple[int, int]) -> bool:
        return self.picture.width <= room[0] and self.picture.height <= room[1]

    def svg(self, bare: bool = False) -> str:
        return svg_of(self.scene, self.picture, bare).text

    def dot(self, bare: bool = False) -> str:
        return dot_of(self.scene, bare)

    def png(self, bare: bool = False) -> bytes:
        """The SVG at twice its size, or less if that is vast."""
        import resvg_py

        text, width, height = svg_of(self.scene, self.picture, bare)
        limits = _LONGEST_SIDE / max(width, height), (_MOST_PIXELS / width / height) ** 0.5
        return resvg_py.svg_to_bytes(
            text,
            zoom=min(_PIXELS_PER_POINT, *limits),
            skip_system_fonts=True,
            font_files=_fonts(),
            sans_serif_family="DejaVu Sans",
        )


def _fonts() -> list[str]:
    """The SVG's own font if this machine has it, then two that come with Matplotlib, then all others.

    For a missing sign, resvg sets the whole line in the first font that has both it and the letters. So one
    that has the ceiling brackets, but no letters, goes before DejaVu.
    """
    from matplotlib.font_manager import FontProperties, findfont, fontManager

    wanted = [["Helvetica", "Arial", "Liberation Sans", "DejaVu Sans"], ["STIXSizeOneSym"], ["DejaVu Sans"]]
    found = (findfont(FontProperties(family=names, weight=x)) for names in wanted for x in ("normal", "bold"))
    return list(dict.fromkeys([*map(str, found), *sorted(font.fname for font in fontManager.ttflist)]))


def figure_of(scenes: Scenes) -> Figure:
    """The figure at the detail that its look asks for. The smaller is tried first, as it costs less."""
    look = scenes.look

    def at(detail: Detail) -> Figure:
        scene = scenes.at(detail)
        return Figure(scene, picture_of(scene))

    if look.detail in list(Detail):
        return at(Detail(look.detail))
    is_few = look.room is None and len(scenes.tensors) <= FEW_TENSORS
    if look.detail == "auto" and (is_few or look.view != "tensors"):
        return at(Detail.FULL)
    room, loops = look.room or LAPTOP, at(Detail.LOOPS)
    if not loops.fits(room):
        return at(Detail.NAMES) if look.detail == "fit" else loops
    return full if (full := at(Detail.FULL)).fits(room) else loops
