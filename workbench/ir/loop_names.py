"""The names that a TVM or Halide text has for its loops, and how each finds its axis in any state."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from workbench.arith.printer import format_extent
from workbench.ids import AxisId
from workbench.ir.state import State
from workbench.ir.tensor import Tensor

_LONGEST_LINEAGE = 400  # merging the halves of a split doubles the text


@dataclass(frozen=True, slots=True)
class LoopName:
    """It refers to no id, so it outlasts a replay. `start` is the text's index at our 0, if that differs."""

    tensor: str
    lineage: str
    name: str
    start: str = ""


def lineages(tensor: Tensor) -> dict[AxisId, str]:
    """How each axis comes from the root. Factors are left out, so that editing one keeps the names.

    >>> f = wb.Fusion()
    >>> y = wb.neg(f.input("x", (8, 6))).split(1, 2)
    >>> list(lineages(y._ir).values())
    ['i0{8}', 'i1{6}', 'split(i1{6})[0]', 'split(i1{6})[1]']
    """
    root = enumerate(tensor.domain(tensor.root))
    found = {axis.id: f"{axis.kind[0]}{place}{{{format_extent(axis.extent)}}}" for place, axis in root}
    for transform in tensor.transforms:
        if all(axis in found for axis in transform.inputs):
            made = f"{type(transform).__name__.lower()}({', '.join(found[x] for x in transform.inputs)})"
            if len(made) <= _LONGEST_LINEAGE:
                found |= {axis: f"{made}[{place}]" for place, axis in enumerate(transform.outputs)}
    return found


def named_axes(state: State, names: Iterable[LoopName]) -> Mapping[AxisId, LoopName]:
    """The axes of this state that the names stand for."""
    by_tensor: dict[str, dict[str, LoopName]] = defaultdict(dict)
    for name in names:
        by_tensor[name.tensor][name.lineage] = name
    return {
        axis: found
        for tensor in state
        if tensor.name in by_tensor
        for axis, lineage in lineages(tensor).items()
        if (found := by_tensor[tensor.name].get(lineage))
    }
