"""Inlining past squeezed axes, where the consumer really runs inside a loop for them.

Which loops a consumer runs in depends on how its producers are inlined, and the other way round. So nothing
here predicts the loop nest: a move is made on trial, and kept if the nest that results is sound.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from workbench.analysis.dataflow import readers
from workbench.analysis.limits import Limits, without_trailing_broadcasts
from workbench.analysis.matching import pairing
from workbench.analysis.nesting import nest_faults
from workbench.ir.ops import TensorId
from workbench.ir.state import State
from workbench.ir.tensors import Tensor
from workbench.schedule.positions import deepen

_Move = tuple[TensorId, list[int]]  # the positions to try, deepest first


def past_squeezes(
    limits: Limits, wanted: Mapping[TensorId, int], classic: Mapping[TensorId, int]
) -> dict[TensorId, int]:
    """The classic positions, with some made deeper, though none beyond what is wanted."""
    state, relaxed = limits.state, replace(limits, over_squeezed=True)
    moves = [
        (tensor.id, choices)
        for tensor in reversed(state.order)
        if tensor.id in wanted and not tensor.is_input and _is_squeezed(state, tensor)
        if (choices := _choices(tensor, classic[tensor.id], min(wanted[tensor.id], relaxed.deepest(tensor))))
    ]
    trial = _Trial(state, classic)
    while moves and trial.attempt(moves):  # one move can open the way for another
        moves = [(id_, left) for id_, ks in moves if (left := [k for k in ks if k > trial.positions[id_]])]
    return {id_: max(position, state[id_].inline_position) for id_, position in trial.positions.items()}


def _is_squeezed(state: State, tensor: Tensor) -> bool:
    outputs = [state[id_] for id_ in (tensor.id, *tensor.siblings)]
    return any(pairing(state, x.id, consumer).squeezed for x in outputs for consumer in readers(state, x))


def _choices(tensor: Tensor, classic: int, deepest: int) -> list[int]:
    positions = range(deepest, max(classic, tensor.inline_position), -1)
    return [k for k in positions if without_trailing_broadcasts(tensor, k) == k]


class _Trial:
    def __init__(self, state: State, positions: Mapping[TensorId, int]) -> None:
        self.state, self.positions = state, dict(positions)
        self._inlined: State | None = None

    def attempt(self, moves: Sequence[_Move]) -> bool:
        """Make as many of the moves as are sound. All at once is the usual case; else each half in turn."""
        if self._keep({id_: choices[0] for id_, choices in moves}):
            return True
        if len(moves) == 1:
            [(id_, choices)] = moves
            return any(self._keep({id_: position}) for position in choices[1:])
        half = len(moves) // 2
        return self.attempt(moves[:half]) | self.attempt(moves[half:])

    def _keep(self, changes: Mapping[TensorId, int]) -> bool:
        before = self._inlined = self._inlined or deepen(self.state, self.positions).apply(self.state)
        after = deepen(before, changes).apply(before)
        if nest_faults(after) and not nest_faults(after) <= nest_faults(before):
            return False
        self._inlined = after
        self.positions.update(changes)
        return True
