"""What a history computes, without its schedule."""

from collections.abc import Sequence
from dataclasses import replace

from workbench.diagnostics import Error, Kind, refusal
from workbench.ids import TensorId
from workbench.ir.history import History, Node
from workbench.ir.step import Step, Transition
from workbench.ir.tensor import Tensor
from workbench.ops.builder import aligned
from workbench.schedule.builder import ScheduleBuilder, flattened
from workbench.schedule.primitives.define import Rename
from workbench.schedule.primitives.domains import CommitLeafToLogical, SetAllocationDomain, SwizzleAxes
from workbench.schedule.primitives.loops import ClearSchedule, SetAllocationOrder
from workbench.schedule.replay import Replay, replay
from workbench.schedule.rewrites.supersede import Supersede


def unscheduled(history: History) -> tuple[Node, ScheduleBuilder]:
    """The node to branch from, and the steps that lead from it to the bare definition.

    Definitions that come after a scheduling step are taken again. Where one needs what the schedule made,
    such as the partial sums of an rfactor, all up to the last of them stays, and is cleared.

    >>> f = wb.Fusion()
    >>> y = wb.neg(f.input("x", (8,)), name="y").split(0, 4)
    >>> z = f.output(wb.exp(y, name="z"))
    >>> base, builder = unscheduled(f._history)
    >>> base.summary, [taken.summary for taken in builder.transitions]
    ('y = wb.neg(x)', ['z = wb.exp(y)', 'f.output(z)'])
    """
    path, base = history.path(), history.nodes[0]
    for node in path:
        if not all(map(_defines, flattened([node.transition]))):
            break
        base = node
    later = path[path.index(base) + 1 :] if base.parent else path
    try:
        edit = _DropSchedule(history, later)
        new = replay(flattened(node.transition for node in later), edit, base.state)
        if tuple(map(new.tensors.get, history.state.outputs)) != new.state.outputs:
            raise _depends_on_schedule()
    except Error:
        base = next(node for node in reversed(path) if any(map(_defines, flattened([node.transition]))))
        builder = ScheduleBuilder(base.state)
        reason = (
            "An op uses a tensor that the previous schedule created, so that schedule's tensors are kept "
            "and only their loops are reset."
        )
        builder.do(ClearSchedule(), reason)
        return base, builder
    return base, ScheduleBuilder(new.state, new.transitions)


def _defines(taken: Transition) -> bool:
    """An autoscheduler's steps, which have reasons, are all part of its schedule."""
    return taken.reason is None and (taken.step.defines or _lays_out_an_argument(taken))


def _lays_out_an_argument(taken: Transition) -> bool:
    """Whether it gives an input or an output an allocation domain, which callers see."""
    if (id_ := taken.step.subject) is None or id_ not in taken.after or id_ not in taken.before:
        return False
    was, now = taken.before[id_], taken.after[id_]
    is_set = any(isinstance(step, SetAllocationDomain | SwizzleAxes) for step in taken.primitives)
    is_set &= was.allocation != now.allocation
    return is_set and (now.is_input or id_ in taken.after.output_ids)


class _DropSchedule:
    """The edit that takes only the defining steps again, and refuses if one then means something else."""

    def __init__(self, history: History, nodes: Sequence[Node]) -> None:
        self._last = history.state
        self._origins = {id_: history.origin(node, id_) for node in nodes for id_ in node.transition.made}
        self._copies: set[TensorId] = set()  # the tensors that the schedule made

    def __call__(self, new: Replay, old: Transition) -> None:
        if not _defines(old) or self._is_about_a_copy(old.step):
            self._skip(new, old)
            return
        if isinstance(old.step, CommitLeafToLogical) or _lays_out_an_argument(old):
            raise _depends_on_schedule()
        step = new.carried(old)
        if isinstance(step, SetAllocationOrder) and isinstance(old.step, SetAllocationOrder):
            step = replace(step, order=_same_layout(old.after[old.step.tensor], new.state[step.tensor]))
        taken = new.take(old, new.keeping_names(old, step, self._last))
        if step.returns_tensors:
            touched = list(old.results)
        else:
            touched = [t.id for t in old.before if t.id in old.after and old.after[t.id].op is not t.op]
        if not all(self._is_unchanged(new, old.after[id_]) for id_ in touched):
            raise _depends_on_schedule()
        origins = {new.tensors[id_]: self._origins[id_] for id_ in old.made if id_ in new.tensors}
        twins = tuple((id_, *origin) for id_, origin in origins.items() if origin)
        new.transitions[-1] = replace(taken, twins=twins)

    def _is_about_a_copy(self, step: Step) -> bool:
        if isinstance(step, SetAllocationOrder):
            return step.tensor in self._copies - self._last.output_ids
        return isinstance(step, Rename) and step.tensor in self._copies

    def _skip(self, new: Replay, old: Transition) -> None:
        """A copy that the schedule makes stands for the tensor that has the same values."""
        after = old.after
        for was, heir in old.step.pairs if isinstance(old.step, Supersede) else ():
            if was in new.tensors:  # a kernel of nvFuser's computes it again
                new.tensors[heir] = new.tensors[was]
        for made in (after[id_] for id_ in old.made if id_ in after):
            twins = [x for x in made.consumers if _is_copy(after[x], made)]
            twins += [x for x in made.producers if _is_copy(made, after[x])]
            if known := [x for x in twins if x in new.tensors]:
                new.tensors[made.id] = new.tensors[known[0]]
            self._copies.add(made.id)

    def _is_unchanged(self, new: Replay, was: Tensor) -> bool:
        """Whether the step did here what it did under the schedule, which may have rewritten its operands."""
        if was.id not in new.tensors:
            return False
        now = new.state[new.tensors[was.id]]
        sources = {new.tensors.get(id_) for id_ in was.producers}
        is_copy = was.id in self._copies and now.is_input
        return (was.shape, was.dtype) == (now.shape, now.dtype) and (is_copy or sources == set(now.producers))


def _is_copy(tensor: Tensor, source: Tensor) -> bool:
    op = tensor.op
    is_same = op is not None and op.is_elementwise and op.values == (aligned(source),)
    return is_same and tensor.root == tensor.logical and tensor.shape == source.shape


def _same_layout(was: Tensor, now: Tensor) -> tuple[int, ...]:
    """A cache or an rfactor changes a tensor's reduction axes, which take no room."""
    if len(was.visible) != len(now.visible):
        raise _depends_on_schedule()
    assert was.allocation is not None
    if [axis in was.visible for axis in was.logical] == [axis in now.visible for axis in now.logical]:
        return tuple(map(was.logical.index, was.allocation))
    stored = [now.visible[was.visible.index(axis)] for axis in was.allocation if axis in was.visible]
    return tuple(map(now.logical.index, dict.fromkeys((*stored, *now.logical))))


def _depends_on_schedule() -> Error:
    return refusal(Kind.CANNOT_REPLAY, "The definition depends on the schedule.")
