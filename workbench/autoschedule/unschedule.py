"""What a history computes, without its schedule."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from workbench.autoschedule.draft import Draft, Entry
from workbench.diagnostics import Error, Kind, refusal
from workbench.ir.history import History, Node
from workbench.ir.op import TensorId
from workbench.ir.state import State
from workbench.ir.step import Step, apply_all
from workbench.ir.tensor import Tensor
from workbench.ops.builder import aligned
from workbench.schedule.advice import InOrder
from workbench.schedule.primitives.clear import ClearSchedule
from workbench.schedule.primitives.define import Rename
from workbench.schedule.primitives.loops import SetAllocationOrder
from workbench.schedule.replay import Renumbering, keeping_names, returns_tensors


def unscheduled(history: History) -> tuple[Node, Draft]:
    """The node to branch from, and the steps that lead from it to the bare definition.

    Definitions that come after a scheduling step are taken again. Where one needs what the schedule made,
    such as the partial sums of an rfactor, all up to the last of them stays, and is cleared.
    """
    path = [history.nodes[0], *history.path()]
    count = next(
        (k for k, node in enumerate(path[1:]) if not all(map(_defines, _parts(node)))), len(path) - 1
    )
    try:
        return path[count], _Replay(history, path[count].state, path[count + 1 :]).draft
    except Error:
        last = next(node for node in reversed(path) if any(map(_defines, _parts(node))))
        draft = Draft(last.state)
        draft.do(
            ClearSchedule(), "A definition needs a tensor of the old schedule, so only its loops can go."
        )
        return last, draft


def _defines(node: Node) -> bool:
    return node.step is not None and node.reason is None and node.step.defines


def _parts(node: Node) -> Iterator[Node]:
    """The node, or one for each of the steps that it takes in order."""
    if not isinstance(node.step, InOrder):
        yield node
        return
    before = node.parent
    for step in node.step.steps:
        assert before
        before = replace(node, parent=before, step=step, state=step.apply(before.state))
        yield from _parts(before)


class _Replay:
    def __init__(self, history: History, start: State, nodes: Sequence[Node]) -> None:
        self.draft = Draft(start)
        self._history, self._ids = history, Renumbering(start)
        self._copies: set[TensorId] = set()
        for node in nodes:
            for part in _parts(node):
                step = self._carried(part) if _defines(part) else None
                if step is None:
                    self._pass_over(part.state)
                else:
                    self._take(step, part, node)
        last, now = history.state, self.draft.state
        if tuple(map(self._ids.tensors.get, last.outputs)) != now.outputs:
            raise _entangled()

    def _pass_over(self, after: State) -> None:
        """A copy that the schedule makes stands for the tensor that has the same values."""
        ids = self._ids
        for id_ in after.ids_from(ids.old.next_tensor):
            if id_ in after:
                made = after[id_]
                twins = [x for x in made.consumers if _is_copy(after[x], made)]
                twins += [x for x in made.producers if _is_copy(made, after[x])]
                if (twin := next((x for x in twins if x in ids.tensors), None)) is not None:
                    ids.tensors[id_] = ids.tensors[twin]
                self._copies.add(id_)
        ids.old = after

    def _carried(self, node: Node) -> Step | None:
        step, last = node.step, self._history.state
        assert step
        if isinstance(step, Rename) and step.tensor in self._copies:
            return None
        if isinstance(step, SetAllocationOrder) and step.tensor in self._copies - last.output_ids:
            return None
        carried = self._ids.carried(step)
        if isinstance(step, SetAllocationOrder) and isinstance(carried, SetAllocationOrder):
            was, now = node.state[step.tensor], self.draft.state[carried.tensor]
            return replace(carried, order=_same_layout(was, now))
        return keeping_names(carried, node, self.draft.state, last)

    def _take(self, step: Step, part: Node, node: Node) -> None:
        assert part.step
        ids, before = self._ids, self.draft.state
        old, primitives = ids.old, step.primitives(before)
        after = self.draft.state = apply_all(before, primitives)
        ids.advance(part.step, part.state, step, after)
        made = [id_ for id_ in part.state.ids_from(old.next_tensor) if id_ in ids.tensors]
        if returns_tensors(step):
            touched = list(part.state.results)
        else:
            touched = [t.id for t in old if t.id in part.state and part.state[t.id].op is not t.op]
        for id_ in touched:
            if not self._is_unchanged(part.state[id_], after):
                raise _entangled()
        origins = {ids.tensors[id_]: self._history.origin(node, id_) for id_ in made}
        twins = tuple((id_, *origin) for id_, origin in origins.items() if origin)
        self.draft.entries.append(Entry(step, primitives, after, None, node.line, twins))

    def _is_unchanged(self, was: Tensor, after: State) -> bool:
        """Whether the step did here what it did under the schedule, which may have rewritten its operands."""
        if was.id not in self._ids.tensors:
            return False
        now = after[self._ids.tensors[was.id]]
        sources = {self._ids.tensors.get(id_) for id_ in was.producers}
        is_copy = was.id in self._copies and now.is_input
        return (was.shape, was.dtype) == (now.shape, now.dtype) and (is_copy or sources == set(now.producers))


def _is_copy(tensor: Tensor, source: Tensor) -> bool:
    op = tensor.op
    is_same = op is not None and op.reducer is None and op.values == (aligned(source),)
    return is_same and tensor.root == tensor.logical and tensor.shape == source.shape


def _same_layout(was: Tensor, now: Tensor) -> tuple[int, ...]:
    """A cache or an rfactor changes a tensor's reduction axes, which take no room."""
    if len(was.visible) != len(now.visible):
        raise _entangled()
    assert was.allocation is not None
    if len(was.logical) == len(now.logical) and _kinds(was) == _kinds(now):
        return tuple(map(was.logical.index, was.allocation))
    stored = [now.visible[was.visible.index(axis)] for axis in was.allocation if axis in was.visible]
    return tuple(map(now.logical.index, dict.fromkeys((*stored, *now.logical))))


def _kinds(tensor: Tensor) -> list[bool]:
    return [axis.is_reduction for axis in tensor.domain(tensor.logical)]


def _entangled() -> Error:
    return refusal(Kind.CANNOT_REPLAY, "The definition depends on the schedule.")
