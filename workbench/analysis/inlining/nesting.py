"""Whether the inline positions of a state add up to a sound loop nest."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from workbench.analysis.dataflow import in_use, readers
from workbench.analysis.id_model.graphs import Mode, id_graph
from workbench.analysis.inlining.best_effort_replay import pairing
from workbench.analysis.promotion.loop_promotion import loop_promotion
from workbench.arith.expr import ONE
from workbench.ir.op import TensorId
from workbench.ir.state import State, per_state
from workbench.ir.tensor import Tensor

_Path = tuple[int, ...]  # loop groups, outermost first


class Fault(NamedTuple):
    kind: str
    tensors: tuple[TensorId, ...] = ()


@per_state
def nest_faults(state: State) -> frozenset[Fault]:
    """What would fail in lowering, or repeat a tensor's work in a loop that does not need it."""
    nest = _Nest(state)
    unpromoted = (Fault(problem.kind) for problem in loop_promotion(state).problems)
    return frozenset((*nest.faults, *nest.order_faults(), *unpromoted))


class _Nest:
    """A tensor stands in every loop round its innermost one, whether or not it has an axis for each."""

    def __init__(self, state: State) -> None:
        self.state = state
        self.group = id_graph(state, Mode.LOOP).group
        self.round_loop: dict[int, _Path] = {}
        self.round_tensor: dict[TensorId, _Path] = {}
        self.faults: list[Fault] = []
        for tensor in reversed(in_use(state)):
            if not tensor.is_input:
                self._place(tensor)

    def _place(self, tensor: Tensor) -> None:
        promotion = loop_promotion(self.state)
        is_read = any(readers(self.state, self.state[id_]) for id_ in (tensor.id, *tensor.siblings))
        shared = max(tensor.inline_position, tensor.compute_with_position) if is_read else 0
        path: _Path = ()
        for position, axis in enumerate(tensor.loop):
            runs_as, loop = promotion.axes[promotion.promoted(axis)], self.group(axis)
            if runs_as.is_broadcast and runs_as.extent == ONE:
                continue
            outside = self.round_loop.setdefault(loop, path)
            if loop in path or outside[: len(path)] != path:
                self.faults.append(Fault("nested-twice", (tensor.id,)))
            elif position >= shared and outside != path:
                self.faults.append(Fault("dragged-in", (tensor.id,)))
            path = (*outside, loop)
        self.round_tensor[tensor.id] = path

    def order_faults(self) -> Iterator[Fault]:
        # A node is a loop, or a tensor's own statement, which gets a negative number.
        needs: dict[int, set[int]] = defaultdict(set)
        for consumer, path in self.round_tensor.items():
            for producer in filter(self.round_tensor.__contains__, self.state[consumer].producers):
                ours, theirs = (*self.round_tensor[producer], ~producer), (*path, ~consumer)
                depth = next(k for k, (a, b) in enumerate(zip(ours, theirs, strict=False)) if a != b)
                needs[theirs[depth]].add(ours[depth])
                if self._is_read_early(self.state[producer], consumer, path[:depth]):
                    yield Fault("read-early", (producer, consumer))
        try:
            TopologicalSorter(needs).prepare()
        except CycleError:
            yield Fault("cycle")

    def _is_read_early(self, producer: Tensor, consumer: TensorId, common: _Path) -> bool:
        partners = pairing(self.state, producer.id, consumer).partners()
        return any(
            loop in common and (axis.id not in partners or self.group(partners[axis.id]) != loop)
            for axis, loop in zip(producer.domain(producer.loop), map(self.group, producer.loop), strict=True)
            if not axis.is_broadcast
        )
