"""Finding tensors and IterDomains by what people call them."""

from __future__ import annotations

import re
from contextlib import suppress
from typing import NamedTuple

from workbench.analysis.id_model.explain import find_axis
from workbench.analysis.id_model.graphs import Mode, id_graph
from workbench.diagnostics import Error
from workbench.draw.scene.axes import axis_extent
from workbench.ir.domain import AxisId, IterDomain
from workbench.ir.op import TensorId
from workbench.ir.state import State

# As here, `i5`; or as nvFuser prints it, `iS5{i0}` and `ithreadIdx.x5{128}`.
_AXIS_NAME = re.compile(r"([irb])(?:s|v|ur|us|(?:thread|block)idx\.[xyz])?([0-9]{1,9})(?:\{.*\})?(?:rf)?")


class Hit(NamedTuple):
    tensor: TensorId
    axis: AxisId | None = None


def search(state: State, mode: Mode, text: str) -> list[Hit]:
    """The tensors and axes that a text names: whole names first, then axes, then partial names and ops.

    >>> f = wb.Fusion()
    >>> y = wb.exp(f.input("x", (4,)), name="y")
    >>> search(f._state, Mode.EXACT, "exp"), search(f._state, Mode.EXACT, "iS0{4}")
    ([Hit(tensor=1, axis=None)], [Hit(tensor=0, axis=0)])
    """
    wanted = text.strip().casefold()
    if not wanted:
        return []
    hits = [Hit(tensor.id) for tensor in state.order if tensor.name.casefold() == wanted]
    with suppress(Error):
        hits.append(Hit(state.owners[axis_id := find_axis(state, text)], axis_id))
    named = _AXIS_NAME.fullmatch(wanted)
    name = named[1] + named[2] if named else wanted
    graph = id_graph(state, mode)
    hits += [
        Hit(tensor.id, axis.id)
        for tensor in state.order
        for axis in tensor.axes.values()
        if name == axis.name or wanted in _words(state, axis, graph.group(axis.id))
    ]
    hits += [
        Hit(tensor.id)
        for tensor in state.order
        if wanted in tensor.name.casefold() or (tensor.op and wanted == tensor.op.name.casefold())
    ]
    return list(dict.fromkeys(hits))


def _words(state: State, axis: IterDomain, group: int) -> list[str]:
    words = f"#{group}", axis_extent(state, axis), axis.parallel, axis.kind
    return [word.casefold() for word in words]
