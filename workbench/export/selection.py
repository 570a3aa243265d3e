"""What an export of some tensors must keep of a history."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from workbench.analysis.dataflow import upstream
from workbench.arith.expr import Symbol, find
from workbench.export.fields import symbols_of, tensors_of
from workbench.ir.op import TensorId
from workbench.ir.state import State
from workbench.ir.step import Step
from workbench.schedule.primitives.define import AddInput
from workbench.schedule.rewrites.cache import CacheFork


@dataclass(frozen=True, slots=True)
class Move:
    """A step, with the primitives that it stood for and the states on either side."""

    step: Step
    primitives: tuple[Step, ...]
    before: State
    after: State

    @property
    def made(self) -> list[TensorId]:
        return self.after.ids_from(self.before.next_tensor)


@dataclass(frozen=True, slots=True)
class Selection:
    tensors: set[TensorId]
    symbols: set[str]
    outputs: set[TensorId]  # to keep as such, wherever a step made them so
    ends: list[TensorId]  # to make outputs, as nothing that is kept reads them


def select(moves: Sequence[Move], final: State, chosen: Sequence[TensorId]) -> Selection:
    cone = {id_ for tensor in chosen for id_ in upstream(final, tensor)}
    kept, outputs, symbols = set(cone), set(chosen) & final.output_ids, set[str]()
    for move in reversed(moves):
        named = tensors_of(move.step)
        if not kept.isdisjoint(move.made):
            kept.update(move.made, named)
            if isinstance(move.step, CacheFork):
                outputs.add(move.step.tensor)
        if not kept.isdisjoint(move.made or named):
            symbols |= symbols_of(move.step)
    extents = (axis.extent for id_ in cone for axis in final[id_].axes.values())
    symbols |= {symbol.name for symbol in find(Symbol, *extents)}  # a propagated split may bring others
    # An input may be needed for its size alone.
    inputs = [move for move in moves if isinstance(move.step, AddInput)]
    unknown = symbols.difference(*(symbols_of(move.step) for move in inputs if move.made[0] in kept))
    for move in inputs:
        if not unknown.isdisjoint(own := symbols_of(move.step)):
            kept.update(move.made)
            unknown, symbols = unknown - own, symbols | own
    unread = [id_ for id_ in dict.fromkeys(chosen) if cone.isdisjoint(final[id_].consumers)]
    return Selection(kept, symbols, outputs, [id_ for id_ in unread if id_ not in final.output_ids])
