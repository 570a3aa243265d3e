"""Writes an automatic schedule's changes to the graph of ops as part of the definition.

nvFuser's schedulers recompute tensors and cache them for some uses, but a script cannot ask for that. It
can define the ops that result, and then schedule them.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from workbench.diagnostics import Error, Kind, refusal
from workbench.export.retrace import Script, Target
from workbench.ids import TensorId
from workbench.ir.python_syntax import TensorRef
from workbench.ir.state import State
from workbench.ir.step import Step, Transition
from workbench.schedule.policies.allocation_order import InferAllocationOrder
from workbench.schedule.policies.inline import InlineMost
from workbench.schedule.policies.propagate import ParallelizeLike, Propagate
from workbench.schedule.primitives.define import AddOutput, Define, Rename
from workbench.schedule.primitives.in_place import AliasOutput
from workbench.schedule.primitives.loops import SetAllocationOrder
from workbench.schedule.replay import Replay
from workbench.schedule.rewrites.cache import CacheAfter, CacheBefore, CacheFork
from workbench.schedule.rewrites.recompute import Reapply, Recompute, Redefine


@dataclass(frozen=True, slots=True)
class WithRewrites:
    """A language, with the steps that `as_definitions` takes out of a script."""

    language: Target

    @property
    def title(self) -> str:
        return self.language.title

    def has(self, step: Step) -> bool:
        return self.language.has(step) or _changes_ops(step)


def _changes_ops(step: Step) -> bool:
    if isinstance(step, CacheAfter):
        return step == CacheAfter(step.tensor, step.names, step.readers)
    if isinstance(step, CacheBefore):
        return step == CacheBefore(step.tensor, step.names)
    return isinstance(step, CacheFork | Recompute | Reapply | Redefine)


def as_definitions(script: Script, language: Target) -> Script:
    """The script with no step that the language lacks: it defines the ops that those steps lead to."""
    lacking = [at for at, taken in enumerate(script.transitions) if not language.has(taken.step)]
    if not lacking:
        return script
    early, late = script.transitions[: lacking[-1] + 1], script.transitions[lacking[-1] + 1 :]
    graph, new = _Graph(early), Replay()
    ordering = (InferAllocationOrder, SetAllocationOrder)
    rest = [x for x in early if not isinstance(x.step, (Define, Rename, *ordering)) and x not in graph.folded]
    outputs = [x for x in rest if isinstance(x.step, AddOutput | AliasOutput)]
    for taken in (x for x in rest if x.step.defines and x not in outputs):
        new.take(taken, new.carried(taken))
    for id_ in graph.state.outputs:
        graph.define(new, id_)
    for taken in outputs:
        new.do(taken.step.map_ids(lambda id_: new.tensors[graph.forks.get(id_, id_)]))
    graph.set_orders(new)
    for taken in (*early, *late):
        if taken in graph.folded:
            graph.copy_loops(new, taken)
        elif taken in late or (taken in rest and not taken.step.defines):
            new.take(taken, graph.with_parts(new.carried(taken)))
    note = "The ops below already include the copies, recomputations and moved views that the schedule added."
    return Script(new.state, new.transitions, [*script.notes, note])


@dataclass(eq=False)
class _Call:
    """A definition, and all the tensors that it makes, such as a cat and its pads."""

    step: Define
    made: list[TensorId]


class _Graph:
    """The call that makes each tensor once these steps have been taken, which leave `state`."""

    def __init__(self, transitions: list[Transition]) -> None:
        self.state: State = transitions[-1].after
        self.forks: dict[TensorId, TensorId] = {}  # the copy that has become the output in a tensor's place
        self.folded = [taken for taken in transitions if _changes_ops(taken.step)]
        self._calls: dict[TensorId, _Call] = {}
        self._parts: dict[TensorId, tuple[TensorId, ...]] = {}  # the new tensors on the way to each new one
        for taken in transitions:
            if isinstance(taken.step, Define):
                self._calls |= dict.fromkeys(taken.made, _Call(taken.step, list(taken.made)))
            elif taken in self.folded:
                self._follow(taken)

    def _follow(self, taken: Transition) -> None:
        step, new = taken.step, taken.before.next_tensor
        match step:
            case CacheAfter():
                self._copy(new, step.tensor)
                self._redirect(step.readers or taken.before[step.tensor].consumers, {step.tensor: new})
            case CacheFork():
                self._copy(new, step.tensor)
                self.forks[step.tensor] = new
            case CacheBefore():
                call = self._calls[new] = self._call(step.tensor)
                call.made[call.made.index(step.tensor)] = new
                self._copy(step.tensor, new)
            case Redefine():
                self._copy(step.tensor, step.value)
            case Recompute():
                self._repeat(new, step.tensor)
                self._redirect(step.readers, {step.tensor: new})
            case Reapply():
                self._repeat(new, step.tensor)
                self._redirect(
                    [new], dict(zip(taken.before[step.tensor].producers, step.operands, strict=True))
                )

    def _call(self, id_: TensorId) -> _Call:
        if id_ not in self._calls:
            raise self._refusal(id_)
        return self._calls[id_]

    def _copy(self, copy: TensorId, source: TensorId) -> None:
        self._calls[copy] = _Call(Define("set", (TensorRef(source),)), [copy])

    def _repeat(self, again: TensorId, model: TensorId) -> None:
        if len(self._call(model).made) > 1:
            raise self._refusal(model)
        self._calls[again] = _Call(self._calls[model].step, [again])

    def _redirect(self, readers: Iterable[TensorId], operands: Mapping[TensorId, TensorId]) -> None:
        for call in {self._call(id_) for id_ in readers}:
            call.step = call.step.map_ids(lambda id_: operands.get(id_, id_))

    def define(self, new: Replay, id_: TensorId) -> None:
        """Take the calls that this tensor needs, and then its own."""
        pending = [id_]
        while pending:
            if pending[-1] in new.tensors:
                pending.pop()
            elif missing := [x for x in self._call(pending[-1]).step.tensor_ids() if x not in new.tensors]:
                pending += reversed(missing)
            else:
                call = self._calls[pending.pop()]
                self._take(new, replace(call.step, names=()).map_ids(new.tensors.__getitem__))
                if len(made := new.transitions[-1].made) != len(call.made):
                    raise self._refusal(call.made[-1])
                new.tensors.update(zip(call.made, made, strict=True))
                for was in (tensor for tensor in map(self.state.__getitem__, call.made) if tensor.is_named):
                    new.do(Rename(new.tensors[was.id], was.name))

    def _take(self, new: Replay, step: Define) -> None:
        """nvFuser's `neg` of a narrow float gives float32. As three ops, each can be scheduled."""
        operands = [new.state[id_] for id_ in step.tensor_ids()]
        if step.operator != "neg" or not operands or not operands[0].dtype.is_narrow_float:
            new.do(step)
            return
        wide = new.make(Define("cast", (TensorRef(operands[0].id), "float32")))
        negated = new.make(Define("neg", (TensorRef(wide),)))
        self._parts[new.make(Define("cast", (TensorRef(negated), operands[0].dtype.value)))] = wide, negated

    def with_parts(self, step: Step) -> Step:
        """A step that selects the result of such an op also selects the tensors on the way to it."""
        if not isinstance(step, Propagate | ParallelizeLike | InlineMost) or step.selected is None:
            return step
        return replace(
            step, selected=tuple(x for id_ in step.selected for x in (*self._parts.get(id_, ()), id_))
        )

    def set_orders(self, new: Replay) -> None:
        for was in (tensor for tensor in self.state if tensor.is_input or tensor.id in self.state.output_ids):
            if was.allocation and was.memory_order != new.state[new.tensors[was.id]].memory_order:
                new.do(SetAllocationOrder(new.tensors[was.id], tuple(map(was.logical.index, was.allocation))))

    def copy_loops(self, new: Replay, taken: Transition) -> None:
        """A cache starts with the loops of its source."""
        assert taken.step.subject is not None
        if (source := taken.before[taken.step.subject]).loop != source.logical:
            if not isinstance(taken.step, CacheAfter | CacheFork):
                raise self._refusal(source.id)
            new.do(Propagate(new.tensors[source.id], selected=(new.tensors[taken.results[0]],)))

    def _refusal(self, id_: TensorId) -> Error:
        message = (
            f"nvFuser has no call that creates {self.state[id_].name} in the way that this schedule does."
        )
        return refusal(
            Kind.CANNOT_EXPORT, f'{message} Undo the schedule, or use f.export("python").', tensors=[id_]
        )
