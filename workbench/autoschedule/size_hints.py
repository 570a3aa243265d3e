"""The sizes that a schedule is tuned for. They decide how fast it is, never whether it is right."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping

from workbench.analysis.sizes import agreements, check_sizes, example_sizes, propagate_sizes, size_symbols
from workbench.arith.evaluate import evaluate
from workbench.arith.expr import Expr, Number
from workbench.diagnostics import Error
from workbench.ir.domain import IterDomain
from workbench.ir.state import State
from workbench.ir.tensor import Tensor

# For a size that nobody named, by the rank of the largest input: a few million elements in all.
_ASSUMED = (1024, 1 << 22, 2048, 256, 64, 32, 16)
# To try a schedule at: large enough for several blocks, and small enough to prove quickly.
_TRIED = (1024, 4096, 192, 48, 16, 8, 8)


class Hints:
    def __init__(self, state: State, given: Mapping[str, Number]) -> None:
        known = propagate_sizes(state, {**state.sizes, **given})
        rank = max((len(tensor.visible) for tensor in state.live if tensor.is_input), default=0)
        assumed = _ASSUMED[min(rank, len(_ASSUMED) - 1)]
        self.assumed = {name: assumed for name in size_symbols(state) if name not in known}
        self._sizes = {**known, **self.assumed}
        self.trial = _trial_sizes(state, known)
        self._equals: dict[Expr, set[Expr]] = {}
        for agreement in agreements(state):
            both = self._class_of(agreement.left) | self._class_of(agreement.right)
            self._equals.update(dict.fromkeys(both, both))

    def _class_of(self, extent: Expr) -> set[Expr]:
        return self._equals.get(extent, {extent})

    def are_equal(self, a: Expr, b: Expr) -> bool:
        """In every call, not just at the hinted sizes."""
        return b in self._class_of(a)

    def value(self, extent: Expr) -> int:
        return evaluate(extent, self._sizes) or 0

    def size(self, extent: Expr) -> int:
        return max(self.value(extent), 1)

    def volume(self, axes: Iterable[IterDomain]) -> int:
        return math.prod(self.size(axis.extent) for axis in axes if not axis.is_broadcast)

    def elements(self, tensor: Tensor) -> int:
        return self.volume(tensor.domain(tensor.visible))

    def nbytes(self, tensor: Tensor) -> int:
        return self.elements(tensor) * tensor.dtype.itemsize


def _trial_sizes(state: State, known: Mapping[str, Number]) -> Mapping[str, Number]:
    rank = max(len(tensor.logical) for tensor in state.live)
    tried = dict.fromkeys(size_symbols(state), _TRIED[min(rank, len(_TRIED) - 1)]) | dict(known)
    try:
        check_sizes(state, tried)
    except Error:
        return {**example_sizes(state), **known}
    return tried
