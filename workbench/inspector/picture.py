"""The picture in parts, for a viewer that redraws only the cards that change, and the search within it."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from workbench.analysis.id_model.graphs import Mode, id_graph
from workbench.analysis.names import axes_named, find_axis, tensors_named
from workbench.api.fusion import Fusion
from workbench.diagnostics import Error
from workbench.draw.figure import Figure, figure_of
from workbench.draw.look import Look
from workbench.draw.scene.axes import axis_extent
from workbench.draw.scene.build import Scenes
from workbench.draw.scene.model import Card, Scene, legend_of
from workbench.draw.svg.shapes import swatch
from workbench.ir.loop_names import named_axes


def _scenes(fusion: Fusion, look: Look) -> Scenes:
    return Scenes(fusion._history.current, fusion._history.source, look)


def picture_parts(fusion: Fusion, look: Look) -> dict[str, Any]:
    """What `Fusion.svg` draws: each card with its place and what is on it, the arrows, and the legend."""
    state, scenes = fusion._state, _scenes(fusion, look)
    scene, drawn = figure_of(scenes)
    contents = _contents(scene)
    kernels: dict[int, int] = {id_: frame.number for frame in scene.frames for id_ in frame.tensors}
    with_gaps = {card.tensor for card in scene.cards if not state[card.tensor].is_input}
    told = scene.walk.told if scene.walk else ()
    cards = [
        {"id": id_, "x": x, "y": y, **card._asdict(), "gaps": card.gaps if id_ in with_gaps else ()}
        | contents[id_]
        | ({"kernel": kernels[id_]} if id_ in kernels else {})
        for id_, (x, y, card) in drawn.cards.items()
    ]
    return drawn._asdict() | {
        "cards": cards,
        "title": scene.title,
        "sizes": scene.sizes,
        "legend": [(swatch(key), key.text) for key in legend_of(scene)],
        "warnings": scene.warnings,
        "inputs": [tensor.id for tensor in state.order if tensor.is_input],
        "walk": scene.walk and (look.promotion_step, scene.walk.title, scene.walk.sentence),
        "told": {"tensors": list(dict.fromkeys(state.owners[axis] for axis in told)), "axes": told},
        "detail": scene.detail.value,
        "is_folding": scenes.is_folding,
    }


def _contents(scene: Scene) -> dict[int, dict[str, Any]]:
    """For each card, a short `label`, and the `tensors` and the `axes` that it shows."""

    def of(card: Card) -> dict[str, Any]:
        vertices = card.history.vertices if card.history else ()
        cells = (*card.cells, *(card.beside.cells if card.beside else ()))
        axes = [cell.axis for cell in (*cells, *(vertex.cell for vertex in vertices if vertex.cell))]
        found = {"label": card.name, "tensors": card.members or [card.tensor], "axes": axes}
        return found | {"kernel": card.kernel, "is_closed": bool(card.kernel)}

    return {card.tensor: of(card) for card in scene.cards} | {
        vertex.id: {
            "label": f"#{vertex.id} {vertex.cell.extent}" if vertex.cell else "",
            "tensors": [member.tensor for member in vertex.members],
            "axes": [member.axis for member in vertex.members],
            "kernel": 0,
            "is_closed": False,
        }
        for vertex in (scene.sets.vertices if scene.sets else ())
    }


def picture_file(fusion: Fusion, look: Look, kind: str, bare: bool = False) -> str | bytes:
    """The picture as "svg", "png" or "dot"."""
    figure = figure_of(_scenes(fusion, look))
    writers: dict[str, Callable[[bool], str | bytes]] = {
        "svg": figure.svg,
        "png": figure.png,
        "dot": figure.dot,
    }
    return writers[kind](bare)


def svg_with_note(fusion: Fusion, mode: str, note: str) -> str:
    """`Fusion.svg`, with a sentence above the picture."""
    scene, picture = figure_of(_scenes(fusion, Look(Mode(mode))))
    return Figure(scene._replace(warnings=(*scene.warnings, note)), picture).svg()


def search(fusion: Fusion, mode: Mode, text: str) -> list[tuple[int, int | None, int | None]]:
    """The tensors and axes that a text names: whole names first, then axes, then partial names and ops.

    Each is a tensor, and perhaps an axis with its set. A TVM or Halide loop is found by its own name.

    >>> f = wb.Fusion()
    >>> y = wb.exp(f.input("x", (4,)), name="y")
    >>> search(f, Mode.EXACT, "exp"), search(f, Mode.EXACT, "iS1{4}")
    ([(1, None, None)], [(1, 1, 0)])
    """
    if not (wanted := text.strip().casefold()):
        return []
    state, source = fusion._state, fusion._history.source
    group, labels = id_graph(state, mode).group, named_axes(state, source.loop_names if source else ())
    axes = [axis for axis, given in labels.items() if wanted == given.name.casefold()]
    axes += [axis for named in axes_named(state, text) for axis in named.axes]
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
