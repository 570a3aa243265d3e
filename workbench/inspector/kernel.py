"""A lowered kernel, related to the fusion: the axes behind each line, and the threads behind each element."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import numpy as np

from workbench.analysis.id_model.graphs import Mode, id_graph
from workbench.analysis.inlining.best_effort_replay import ancestry
from workbench.api.fusion import Fusion
from workbench.backends.cuda.prelude import HELPERS_HEADING
from workbench.backends.listing import Listing
from workbench.backends.runtime.call import lower_binding
from workbench.draw.thread_map import (
    FEW_COLUMNS,
    MOST_COLUMNS,
    Access,
    Touches,
    Window,
    corner_near,
    touches_of,
)
from workbench.ids import AxisId, TensorId
from workbench.lower.emit.sync_analysis import Crossing, MissingSync, Thread, thread_name
from workbench.lower.kernel_ir import For, If, statements
from workbench.lower.printer import Line, body_lines, joined, line_for
from workbench.lower.queries import buffers_in

if TYPE_CHECKING:
    import pandas as pd


class KernelView:
    """The kernel of a fusion's present state, at the example sizes. `listing` is as `Fusion.kernel` gives.

    A traced listing is a dictionary. It has the `text`; the `loops`, each as the axes that it stands for; and
    the `origins` of each line, which are the loops that it opens or uses, and the tensors that it computes.
    `buffers` has the tensor that each buffer's name stands for.

    >>> f = wb.Fusion()
    >>> y = f.output(wb.neg(f.input("x", (8,)), name="y"))
    >>> nest = KernelView(f).passes()["nest"]
    >>> nest["loops"], nest["origins"][-1]
    ([[0, 1]], ([0], [1]))
    """

    def __init__(self, fusion: Fusion) -> None:
        self._state = fusion._state
        self._binding, self._lowered = lower_binding(self._state, fusion._binding(()))
        self.listing = Listing(self._lowered, fusion._history.source)
        self.sizes = dict(self._binding.sizes)
        # Separate loops of one block or thread type have one variable, so the tensors tell them apart.
        self._loops: dict[tuple[str, tuple[AxisId, ...]], set[TensorId]] = defaultdict(set)
        for loop in statements(self._lowered.passes["nest"]):
            if isinstance(loop, For) and loop.axes:
                self._loops[loop.var.name, loop.axes] |= line_for(loop, "").tensors
        self._axes = [self._sources(axes) for _, axes in self._loops]
        used = buffers_in(self._lowered.passes["nest"])
        self._buffers = {buffer.name: buffer.tensor for buffer in used if buffer.tensor is not None}
        self._crossings: dict[int, Crossing] = {}  # the first of each tensor
        for problem in self._lowered.problems:
            if isinstance(problem, MissingSync) and problem.crossing:
                self._crossings.setdefault(problem.crossing.tensor, problem.crossing)

    def passes(self) -> dict[str, dict[str, Any]]:
        """The loop nest after each pass of lowering, traced."""
        return {name: self._traced(body_lines(body)) for name, body in self._lowered.passes.items()}

    def source(self) -> dict[str, Any]:
        """The numba.cuda module, traced. Its helpers start at the line `folded`, if it has any."""
        module = self.listing._module
        folded = next((at for at, line in enumerate(module.lines) if line.text == HELPERS_HEADING), None)
        return self._traced(module.lines) | {"buffers": module.kernels.tensors, "folded": folded}

    def thread_map(self, tensor: int, writes: int, top: int | None = None, left: int = 0) -> dict[str, Any]:
        """The reads or writes of a window of a tensor, as lists of `cell`, `moment`, `block` and `thread`.

        `crossed` lists the tensors that a thread reads from another with no sync. If this is one, `crossing`
        has such an element and its two threads, and by default the window is one that holds it.
        """
        crossing = self._crossings.get(tensor)
        if crossing and top is None:
            page, place = corner_near(self._shape(tensor), crossing.element)
            touches = self._touches(tensor, writes, *page)
            if not touches.window.holds(*place):  # it shrank, to keep its accesses few enough
                touches = self._touches(tensor, writes, *place)
        else:
            touches = self._touches(tensor, writes, top or 0, left)
        window, events = touches.window, touches.events
        moments, firsts, ranks = np.unique(events["moment"], return_index=True, return_inverse=True)
        kernels = [access.place.kernel for access in touches.accesses]
        first_accesses = [touches.accesses[number] for number in events["access"][firsts]]
        return {
            "shape": touches.shape,
            "window": asdict(window),
            "cell": window.cells(events["row"], events["column"]).tolist(),
            "moment": ranks.tolist(),
            **{name: events[name].tolist() for name in ("block", "thread", "access")},
            "launches": [(k.name, k.launch.grid, k.launch.block) for k in kernels if k],
            "moments": list(map(self._moment, first_accesses, moments.tolist())),
            "notes": touches.notes,
            "crossed": list(self._crossings),
            "crossing": crossing and self._marks(crossing, window),
        }

    def _shape(self, tensor: int) -> tuple[int, ...]:
        return self._binding.stored_shape(self._state[TensorId(tensor)])

    def _touches(self, tensor: int, writes: int, top: int, left: int, thread: Thread = ()) -> Touches:
        program, chosen = self._lowered.program, self._state[TensorId(tensor)]
        window = top, left, FEW_COLUMNS if tensor in self._crossings else MOST_COLUMNS
        return touches_of(
            self._state, self._binding, program, chosen, bool(writes), *window, dict(thread) or None
        )

    def _marks(self, crossing: Crossing, window: Window) -> dict[str, Any]:
        """The crossing's `cell`, if it is in the window, and all the cells of its writer and its reader."""

        def side(thread: Thread, writes: bool) -> dict[str, Any]:
            touches = self._touches(crossing.tensor, writes, window.top, window.left, thread)
            rows, columns = touches.events["row"], touches.events["column"]
            return {
                "name": thread_name(thread),
                "cells": np.unique(window.cells(rows, columns)[window.holds(rows, columns)]).tolist(),
            }

        _, place = corner_near(self._shape(crossing.tensor), crossing.element)
        return {
            "element": list(crossing.element),
            "cell": window.cells(*place) if window.holds(*place) else None,
            "writer": side(crossing.writer, writes=True),
            "reader": side(crossing.reader, writes=False),
        }

    def _moment(self, access: Access, moment: int) -> str:
        indices, rest = [], moment - access.place.start
        for var, period in access.place.loops:
            index, rest = divmod(rest, period)
            indices.append(f"{var.name} = {index}")
        name = self._state[access.computing].name
        return f"computing {name}" + (f" at {', '.join(indices)}" if indices else "")

    def _traced(self, lines: Iterable[Line]) -> dict[str, Any]:
        lines = list(lines)
        while lines and not lines[-1].text:
            lines.pop()
        origins = list(map(self._origin, lines))
        return {"text": joined(lines), "loops": self._axes, "origins": origins, "buffers": self._buffers}

    def _origin(self, line: Line) -> tuple[list[int], list[TensorId]]:
        tensors, variables = line.tensors, line.variables
        loops = [
            number
            for number, ((name, _), inside) in enumerate(self._loops.items())
            if name in variables and (not tensors or tensors & inside)
        ]
        return loops, [] if isinstance(line.statement, For | If) else sorted(tensors)

    def _sources(self, axes: Iterable[AxisId]) -> list[AxisId]:
        """These axes and all that they are made from. An input has no loops, so its axes go with them."""
        state, found, exact = self._state, set[AxisId](), id_graph(self._state, Mode.EXACT)
        for axis in axes:
            tensor = state[state.owners[axis]]
            own = ancestry(tensor, [axis])
            groups = set(map(exact.group, own))
            inputs = (state[producer] for producer in tensor.producers if state[producer].is_input)
            found.update(own, (x for read in inputs for x in read.axes if exact.group(x) in groups))
        return sorted(found)


def machine_target() -> str:
    """Where kernels are timed on this machine: "cuda" or "cpu"."""
    from workbench.backends.runners import resolve_backend

    return resolve_backend("auto")


def no_timings(more_columns: Iterable[str]) -> pd.DataFrame:
    """A table with the columns of `Fusion.time` and some more, but no rows."""
    import pandas as pd

    from workbench.measure.timings import COLUMNS

    return pd.DataFrame(columns=[*COLUMNS, *more_columns])
