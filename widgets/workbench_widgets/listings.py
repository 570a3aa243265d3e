"""One state's kernel in each of its forms. Each is made when it is first wanted, without a run."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any

import numpy as np

from workbench import Fusion
from workbench.backends.listing import Listing
from workbench.backends.runtime.call import lower_binding
from workbench.backends.runtime.cancel import raise_if_cancelled
from workbench.draw.origins import Origins
from workbench.draw.thread_map import Touches, touches_of
from workbench.lower.binding import Binding
from workbench.lower.kernel_ir import For, If
from workbench.lower.pipeline import Lowered
from workbench.lower.printer import Line, body_lines, joined
from workbench_widgets.findings import as_diagnostic
from workbench_widgets.highlighting import highlighted
from workbench_widgets.tables import table

_FIRST_RESOURCES = ("kernel", "registers", "spilled_bytes", "shared_bytes", "occupancy")


class Listings:
    """Each form ends up in `made`, or with the reason in `missing`. Both are replaced, never changed."""

    def __init__(self, fusion: Fusion) -> None:
        self.node = fusion._history.current
        self.made: dict[str, dict[str, Any]] = {}
        self.missing: dict[str, str] = {}
        self.map_asked: list[int] | None = None
        self._fusion = fusion.copy()

    def make(self, form: str, *details: int) -> None:
        """One that cannot be had, such as PTX with no CUDA compiler, does not cost the others."""
        makers: dict[str, Callable[..., dict[str, Any]]] = {
            "loop_nest": self._loop_nest,
            "source": lambda: self._traced(self._listing._source_lines()),
            "ptx": lambda: {"lines": highlighted(self._listing.ptx.rstrip(), "ptx")},
            "resources": lambda: table(self._listing.resources, _FIRST_RESOURCES),
            "threads": self._threads,
        }
        made, missing = ({k: v for k, v in self.made.items() if k != form}, dict(self.missing))
        missing.pop(form, None)
        try:
            made[form] = makers[form](*details)
        except Exception as error:
            raise_if_cancelled()
            missing[form] = str(as_diagnostic(error))
        self.made, self.missing = made, missing
        self.map_asked = list(details) if form == "threads" else self.map_asked

    @cached_property
    def _bound(self) -> tuple[Binding, Lowered]:
        return lower_binding(self.node.state, self._fusion._binding(()))

    @cached_property
    def _listing(self) -> Listing:
        return Listing(self._bound[1])

    @cached_property
    def _origins(self) -> Origins:
        return Origins(self.node.state, self._bound[1].passes["nest"])

    @property
    def _remarks(self) -> dict[str, Any]:
        sizes = ", ".join(f"{name} = {size}" for name, size in self._bound[0].sizes.items())
        return {"sizes": sizes, "faults": [problem.message for problem in self._listing.problems]}

    def _loop_nest(self) -> dict[str, Any]:
        passes = {name: self._traced(body_lines(body)) for name, body in self._bound[1].passes.items()}
        return {"passes": passes, **self._remarks}

    def _traced(self, lines: Iterable[Line]) -> dict[str, Any]:
        lines = list(lines)
        while lines and not lines[-1].text:
            lines.pop()
        return {
            "lines": highlighted(joined(lines), "python"),
            "loops": self._origins.loops,
            "origins": [
                (
                    self._origins.loops_of(line),
                    [] if isinstance(line.statement, For | If) else list(line.tensors),
                )
                for line in lines
            ],
            **self._remarks,
        }

    def _threads(self, tensor: int, writes: int, top: int, left: int) -> dict[str, Any]:
        state, (binding, lowered) = self.node.state, self._bound
        touches = touches_of(state, binding, lowered.program, state[tensor], bool(writes), top, left)
        window, events = touches.window, touches.events
        moments, firsts, ranks = np.unique(events["moment"], return_index=True, return_inverse=True)
        kernels = [access.place.kernel for access in touches.accesses]
        return {
            "shape": touches.shape,
            "window": {name: getattr(window, name) for name in window.__slots__},
            "cell": ((events["row"] - window.top) * window.width + events["column"] - window.left).tolist(),
            "moment": ranks.tolist(),
            **{name: events[name].tolist() for name in ("block", "thread", "access")},
            "launches": [(k.name, k.launch.grid, k.launch.block) for k in kernels if k],
            "moments": [
                self._moment(touches, access, moment)
                for moment, access in zip(moments.tolist(), events["access"][firsts].tolist(), strict=True)
            ],
            "notes": touches.notes,
            **self._remarks,
        }

    def _moment(self, touches: Touches, number: int, moment: int) -> str:
        access = touches.accesses[number]
        indices, rest = [], moment - access.place.start
        for var, period in access.place.loops:
            index, rest = divmod(rest, period)
            indices.append(f"{var.name} = {index}")
        name = self.node.state[access.computing].name
        return f"computing {name}" + (f" at {', '.join(indices)}" if indices else "")
