"""The picture in parts, for a viewer that redraws only the cards that change, and the search within it."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from workbench.analysis.id_model.graphs import Mode, id_graph
from workbench.analysis.names import axes_named, find_axis, tensors_named
from workbench.api.fusion import Fusion
from workbench.diagnostics import Error
from workbench.draw.scene.axes import axis_extent
from workbench.draw.scene.model import legend_of
from workbench.draw.svg.picture import picture_of, svg_of
from workbench.draw.svg.shapes import swatch
from workbench.ir.state import State


def picture_parts(
    fusion: Fusion, mode: str, view: str, focus: Sequence[str], promotion_step: int | None, sought: str = ""
) -> dict[str, Any]:
    """What `Fusion.svg` draws: each card with its place, the arrows, and the legend.

    `found` has a tensor, an axis and that axis's set for each thing that the text `sought` names.
    """
    state, scene = fusion._state, fusion._scene(mode, view, focus, promotion_step)
    drawn = picture_of(scene)
    with_gaps = {card.tensor for card in scene.cards if not state[card.tensor].is_input}
    cards = [
        {"id": id_, "x": x, "y": y, **card._asdict(), "gaps": card.gaps if id_ in with_gaps else ()}
        for id_, (x, y, card) in drawn.cards.items()
    ]
    return drawn._asdict() | {
        "cards": cards,
        "title": scene.title,
        "sizes": scene.sizes,
        "legend": [(swatch(key), key.text) for key in legend_of(scene)],
        "warnings": scene.warnings,
        "inputs": [tensor.id for tensor in state.order if tensor.is_input],
        "walk": scene.walk and (promotion_step, scene.walk.title, scene.walk.sentence),
        "found": search(state, scene.mode, sought),
    }


def svg_with_note(fusion: Fusion, mode: str, note: str) -> str:
    """`Fusion.svg`, with a sentence above the picture."""
    scene = fusion._scene(mode)
    return svg_of(scene._replace(warnings=(*scene.warnings, note)))


def search(state: State, mode: Mode, text: str) -> list[tuple[int, int | None, int | None]]:
    """The tensors and axes that a text names: whole names first, then axes, then partial names and ops.

    >>> f = wb.Fusion()
    >>> y = wb.exp(f.input("x", (4,)), name="y")
    >>> search(f._state, Mode.EXACT, "exp"), search(f._state, Mode.EXACT, "iS1{4}")
    ([(1, None, None)], [(1, 1, 0)])
    """
    if not (wanted := text.strip().casefold()):
        return []
    group = id_graph(state, mode).group
    axes = [axis for named in axes_named(state, text) for axis in named.axes]
    with suppress(Error):
        axes.append(find_axis(state, text))
    for axis in (axis for tensor in state.order for axis in tensor.axes.values()):
        words = axis.name, f"#{group(axis.id)}", axis_extent(state, axis), axis.parallel, axis.kind
        if wanted in (word.casefold() for word in words):
            axes.append(axis.id)
    whole = [*tensors_named(state, text), *(t.id for t in state.order if t.name.casefold() == wanted)]
    partial = [
        t.id for t in state.order if wanted in t.name.casefold() or (t.op and wanted == t.op.name.casefold())
    ]
    on_axes = [(state.owners[axis], axis, group(axis)) for axis in axes]
    first, last = ([(id_, None, None) for id_ in ids] for ids in (whole, partial))
    return list(dict.fromkeys([*first, *on_axes, *last]))
