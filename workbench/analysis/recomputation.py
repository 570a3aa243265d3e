"""How often the formula of each inlined tensor is evaluated."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass

from workbench.arith.evaluate import evaluate
from workbench.arith.expr import Expr, Number
from workbench.ir.op import TensorId
from workbench.ir.state import State


@dataclass(frozen=True, slots=True)
class Inlined:
    """`into` names the tensors that now hold the formula.

    `evaluations` counts each read of an element, as if no guard skipped one and no consumer were recomputed
    by `compute_at`.
    """

    name: str
    into: tuple[str, ...]
    elements: int
    evaluations: int
    is_copy: bool  # it only moves elements

    @property
    def recomputation(self) -> float:
        """Evaluations for each element: 1 is none, and less means that some elements are never needed."""
        return self.evaluations / self.elements if self.elements else 0.0


def inlined_tensors(state: State, sizes: Mapping[str, Number]) -> dict[TensorId, Inlined]:
    """In the order that they were inlined."""

    def count(*extents: Expr) -> int:
        return math.prod(evaluate(extent, sizes) or 0 for extent in extents)

    found: dict[TensorId, Inlined] = {}
    for id_, gone in reversed(list(state.gone.items())):  # a consumer goes later than what went into it
        readers = [
            (found[c].into, found[c].evaluations)
            if c in found
            else ((state[c].name,), count(*state[c].shape))
            for c in gone.into
        ]
        holders = tuple(dict.fromkeys(name for names, _ in readers for name in names))
        total = sum(points * count(reads) for (_, points), reads in zip(readers, gone.reads, strict=True))
        found[id_] = Inlined(gone.name, holders, count(*gone.shape), total, gone.is_copy)
    return dict(reversed(found.items()))
