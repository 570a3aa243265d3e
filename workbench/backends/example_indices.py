"""Which values an input may hold, so that the indices computed from it are in bounds."""

from __future__ import annotations

from bisect import bisect_left

from workbench.analysis.ranges import Ranges, Sizes, index_sources
from workbench.analysis.sites import Site, data_sites
from workbench.ir.intervals import Interval
from workbench.ir.ops import TensorId
from workbench.ir.scalars import Expr
from workbench.ir.state import State
from workbench.ir.tensors import Tensor

_STARTS = sorted(range(-8, 9), key=lambda start: (abs(start), start < 0))


_Read = tuple[Tensor, Site]


def index_windows(state: State, sizes: Sizes) -> dict[TensorId, Interval]:
    windows: dict[TensorId, Interval] = {}
    groups: dict[tuple[TensorId, ...], list[_Read]] = {}
    for reader in state.live:
        for site in data_sites(state, reader.op, dict(sizes)) if reader.op else ():
            if inputs := _integer_inputs(state, site.index):
                groups.setdefault(inputs, []).append((reader, site))
    for inputs, reads in groups.items():
        low, high = _window(state, sizes, inputs, reads)
        for id_ in inputs:
            least, most = windows.get(id_, state[id_].dtype.limits)
            windows[id_] = (
                (max(low, least), min(high, most)) if low <= most and least <= high else (least, most)
            )
    return windows


def _integer_inputs(state: State, index: Expr) -> tuple[TensorId, ...]:
    """Through reductions too."""
    found, pending = set[TensorId](), index_sources(state, index)
    while pending:
        if (id_ := pending.pop()) not in found:
            found.add(id_)
            op = state[id_].op
            pending += (
                [source for expr in op.expressions for source in index_sources(state, expr)] if op else []
            )
    return tuple(sorted(id_ for id_ in found if state[id_].is_input and state[id_].dtype.is_integer))


def _window(state: State, sizes: Sizes, inputs: tuple[TensorId, ...], reads: list[_Read]) -> Interval:
    """The widest, near 0, that the inputs of these reads can share. Failing that, the valid indices."""

    def is_safe(low: int, high: int) -> bool:
        ranges = Ranges(state, sizes, dict.fromkeys(inputs, (low, high)))
        reached = ((reader, x) for reader, x in reads if (x.read, x.axis) in ranges.indices(reader))
        return all(ranges.is_in_range(reader, x.read, x.axis, x.size) for reader, x in reached)

    least = max(state[id_].dtype.limits[0] for id_ in inputs)
    most = min(state[id_].dtype.limits[1] for id_ in inputs)
    count = max(min(site.size for _, site in reads), 1)
    if most < 2**16 and is_safe(least, most):
        return least, most
    for low in _STARTS:
        if least <= low and is_safe(low, low):
            highs = range(low, min(low + count, most + 1))
            return low, low + bisect_left(highs, True, key=lambda high: not is_safe(low, high)) - 1
    return 0, min(count - 1, most)
