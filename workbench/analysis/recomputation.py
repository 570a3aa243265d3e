"""How often the formula of each inlined tensor is evaluated.

>>> f = wb.Fusion()
>>> e = wb.exp(f.input("x", (10,)), name="e")
>>> y = f.output(wb.compute((9,), lambda i: e[i] + e[i + 1], name="y"))
>>> _ = e.compute_inline()
>>> list(inlined_tensors(f._state, {}).values())
[Inlined(name='e', into=('y',), elements=10, evaluations=18, is_copy=False)]
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from workbench.arith.evaluate import evaluate
from workbench.arith.expr import Expr, Number
from workbench.ids import TensorId
from workbench.ir.state import State


@dataclass(frozen=True, slots=True)
class Inlined:
    """A tensor that `compute_inline` removed. `Fusion.inlined` lists them.

    Attributes:
        name: The name that it had.
        into: The names of the tensors that now contain its formula.
        elements: The number of elements that it had.
        evaluations: The number of reads of its elements. This ignores reads that a predicate skips, and
            consumers that `compute_at` recomputes.
        is_copy: Whether its formula only moves elements.
    """

    name: str
    into: tuple[str, ...]
    elements: int
    evaluations: int
    is_copy: bool  # it only moves elements

    @property
    def recomputation(self) -> float:
        """The evaluations per element. 1 means no recomputation, and less means that some are never read."""
        return self.evaluations / self.elements if self.elements else 0.0


def inlined_tensors(state: State, sizes: Mapping[str, Number]) -> dict[TensorId, Inlined]:
    """The tensors that `compute_inline` removed, in the order that they were inlined."""

    def count(*extents: Expr) -> int:
        return math.prod(evaluate(extent, sizes) or 0 for extent in extents)

    found: dict[TensorId, Inlined] = {}
    for id_, gone in reversed(
        list(state.substituted.items())
    ):  # a consumer goes later than what went into it
        holders, total = list[str](), 0
        for reader, reads in zip(gone.into, gone.reads, strict=True):
            later = found.get(reader)
            holders += later.into if later else [state[reader].name]
            total += count(reads) * (later.evaluations if later else count(*state[reader].shape))
        found[id_] = Inlined(
            gone.name, tuple(dict.fromkeys(holders)), count(*gone.shape), total, gone.is_copy
        )
    return dict(reversed(found.items()))
