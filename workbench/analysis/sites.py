"""The places in an op where an index could be out of bounds."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from workbench.ir.extents import evaluate
from workbench.ir.ops import Checked, Load, Op, Policy
from workbench.ir.scalars import Expr, find, walk
from workbench.ir.state import State


@dataclass(frozen=True, slots=True)
class Site:
    """One index of a read of the tensor called `label`, which must be below `size`."""

    read: Load | Checked
    index: Expr
    label: str
    axis: int
    size: int
    policy: Policy = Policy.ERROR


def data_sites(state: State, op: Op, sizes: Mapping[str, int]) -> Iterator[Site]:
    """Those whose index comes from data."""
    for read in walk(*op.expressions):
        if isinstance(read, Checked) and find(Load, read.index):
            yield Site(read, read.index, read.label, read.axis, evaluate(read.size, sizes) or 0, read.policy)
        elif isinstance(read, Load):
            tensor = state[read.tensor]
            for axis, (index, size) in enumerate(zip(read.indices, tensor.shape, strict=True)):
                if find(Load, index):
                    yield Site(read, index, tensor.name, axis, evaluate(size, sizes) or 0, read.policy)
