"""The loop tree of a segment: which loops enclose each stage, and in which order the stages run."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter

from workbench.analysis.union_find import UnionFind
from workbench.diagnostics import Error, Kind, refusal
from workbench.ids import TensorId
from workbench.ir.state import State
from workbench.ir.tensor import Memory, Tensor
from workbench.lower.plan.stage import Loop, Stage

_Pending = Mapping[Stage, tuple[Loop, ...]]  # the loops that each stage has yet to enter


@dataclass(frozen=True, eq=False)
class LoopNode:
    """One loop of the tree, with the loops and stages inside it, in running order."""

    loop: Loop
    children: tuple[LoopNode | Stage, ...]


class LoopNest:
    """Sorts stages into a tree, in which those that share a loop stand in one node and producers come first.

    A stage may stand inside a loop that it lacks, where the loops that it shares lie inside that one. The
    tree has only the loops that are `shown`. `last_iteration_only` lists, for each stage, the reduction loops
    around it whose result it has to wait for.
    """

    def __init__(self, state: State, stages: Sequence[Stage], shown: Callable[[Loop], bool]) -> None:
        self.stages = stages
        self.stage_of: dict[TensorId, Stage] = {t.id: stage for stage in stages for t in stage.tensors}
        self.consumers: dict[Stage, list[Stage]] = {stage: [] for stage in stages}
        for stage in stages:
            for producer in self.producers(stage):
                self.consumers[producer].append(stage)
        pending = {s: tuple(dict.fromkeys(filter(shown, (*s.attach_loops, *s.loops)))) for s in stages}
        self.paths: dict[Stage, list[LoopNode]] = {stage: [] for stage in stages}  # outermost first
        self.children = self._arrange(pending)
        self.last_iteration_only: dict[Stage, list[Loop]] = {stage: [] for stage in stages}
        for stage in stages:
            self._await_reduction(state, stage)

    def producers(self, stage: Stage) -> list[Stage]:
        return list(dict.fromkeys(self.stage_of[id_] for id_ in stage.op.producers if id_ in self.stage_of))

    def loops_around(self, stage: Stage) -> list[Loop]:
        return [node.loop for node in self.paths[stage]]

    def shared_depth(self, a: Stage, b: Stage) -> int:
        """The number of loops that enclose both."""
        return sum(x is y for x, y in zip(self.paths[a], self.paths[b], strict=False))

    def reduction_depth(self, stage: Stage) -> int:
        """The number of loops outside the stage's first reduction loop."""
        loops = self.loops_around(stage)
        return next((depth for depth, loop in enumerate(loops) if loop in stage.reduction_loops), len(loops))

    def anchor(self, stage: Stage, depth: int) -> LoopNode | Stage:
        """The child that holds the stage, inside `depth` loops."""
        path = self.paths[stage]
        return path[depth] if depth < len(path) else stage

    def _arrange(self, pending: _Pending) -> tuple[LoopNode | Stage, ...]:
        children: list[LoopNode | Stage] = []
        for group in self._in_order(_sharing_loops(pending)):
            if not any(pending[stage] for stage in group):
                children += group
                continue
            inner = {loop for stage in group for loop in pending[stage][1:]}
            heads = (pending[stage][0] for stage in reversed(group))
            if (outermost := next((loop for loop in heads if loop not in inner), None)) is None:
                raise _unsortable(group, "they share loops, but nest them in different orders")
            inside = {stage: pending[stage][pending[stage][0] is outermost :] for stage in group}
            children.append(node := LoopNode(outermost, self._arrange(inside)))
            for stage in group:
                self.paths[stage].insert(0, node)
        return tuple(children)

    def _in_order(self, groups: list[list[Stage]]) -> list[list[Stage]]:
        """Producers first, and otherwise in the order given."""
        number = {stage: index for index, group in enumerate(groups) for stage in group}
        sorter = TopologicalSorter[int]()
        for stage, index in number.items():
            sorter.add(index, *{number.get(producer, index) for producer in self.producers(stage)} - {index})
        with suppress(CycleError):  # the groups that wait for no cycle are still sorted
            sorter.prepare()
        ready, done = list[int](), list[int]()
        while ready := sorted([*ready, *sorter.get_ready()]):
            done.append(ready.pop(0))
            sorter.done(done[-1])
        if len(done) < len(groups):
            stuck = [stage for stage, index in number.items() if index not in done]
            raise _unsortable(
                stuck, "one of their loops reads a result that is not complete until that loop ends"
            )
        return [groups[index] for index in done]

    def _await_reduction(self, state: State, stage: Stage) -> None:
        """A consumer that inlining drew into a serial reduction's loop runs in its last iteration alone."""
        for consumer in self.consumers[stage]:
            shared = self.loops_around(stage)[: self.shared_depth(stage, consumer)]
            reducing = [loop for loop in shared if loop in stage.reduction_loops]
            late = [loop for loop in shared if loop in reducing or loop in self.last_iteration_only[stage]]
            is_complete = not any(loop.parallel.is_launch for loop in stage.reduction_loops) and all(
                is_own_accumulator(state, tensor) for tensor in stage.tensors
            )
            needs_all = not consumer.op.is_elementwise or any(loop in consumer.used_loops for loop in late)
            if (reducing and not is_complete) or (late and needs_all):
                reason = "would run inside a reduction's loop, before its result is complete"
                raise _unsortable([stage, consumer], f"{consumer.tensor.name} {reason}")
            self.last_iteration_only[consumer] += late


def is_own_accumulator(state: State, tensor: Tensor) -> bool:
    """Whether a reduction's partial results can be kept where its result will be."""
    # A window that slides holds finished results, which a fresh start would wipe.
    is_finished = tensor.op and (tensor.op.epilogue or tensor.op.ordered)
    is_plain = not (tensor.dtype.is_narrow_float or tensor.stored_at or is_finished)
    return state.memory(tensor) is Memory.LOCAL and is_plain


def make_nest(state: State, stages: Sequence[Stage]) -> LoopNest:
    try:
        return LoopNest(state, stages, lambda loop: True)
    except Error:
        # Block and thread axes are no loops in a kernel, so an order that only they forbid is still fine.
        return LoopNest(state, stages, lambda loop: loop.is_serial)


def _sharing_loops(pending: _Pending) -> list[list[Stage]]:
    """The stages in groups that loops connect, each in the order given."""
    sets, first_user = UnionFind(pending), dict[Loop, Stage]()
    for stage, loops in pending.items():
        sets.unite([stage, *(first_user.setdefault(loop, stage) for loop in loops)])
    groups: dict[Stage, list[Stage]] = {}
    for stage in pending:
        groups.setdefault(sets.root[stage], []).append(stage)
    return list(groups.values())


def _unsortable(stages: Sequence[Stage], reason: str) -> Error:
    names = ", ".join(stage.tensor.name for stage in stages[:6]) + (", …" if len(stages) > 6 else "")
    message = f"No order of the loops can compute {names}: {reason}. Inline their producers less deeply."
    return refusal(Kind.CANNOT_ORDER, message, tensors=[stage.tensor.id for stage in stages])
