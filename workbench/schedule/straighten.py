"""A history in which tensors were superseded, as if the fusion had been defined in its last form at once."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from workbench.analysis.dataflow import reachable
from workbench.arith.expr import Symbol
from workbench.ids import TensorId
from workbench.ir.history import History
from workbench.ir.state import State
from workbench.ir.step import Transition
from workbench.schedule.builder import flattened
from workbench.schedule.primitives.define import AddOutput, OrderInputs, Rename
from workbench.schedule.primitives.in_place import AliasOutput
from workbench.schedule.primitives.segment import Cut, SetGroups
from workbench.schedule.replay import Replay, with_result_names
from workbench.schedule.rewrites.supersede import Supersede


def straightened(history: History) -> History:
    """A history that reaches the same fusion and schedule, and makes no tensor that was superseded.

    Exports and reductions start from it. Its tensors keep their names, but not their ids.

    >>> f = wb.Fusion()
    >>> x = f.input("x", (8,))
    >>> old = wb.neg(x, name="old")
    >>> y = f.output(wb.exp(old, name="y"))
    >>> f.apply(Supersede(((old._id, wb.abs(x, name="new")._id),), (y._id,), "a pass"))
    >>> [node.summary for node in straightened(f._history).path()]
    ["x = f.input('x', [8])", 'new = wb.abs(x)', 'y = wb.exp(new)', 'f.output(y)']
    """
    if not any(isinstance(step, Supersede) for node in history.path() for step in node.primitives):
        return history
    straight = History(_replayed(history.transitions()).transitions)
    straight.source = history.source and replace(history.source.detached(), log=None)
    return straight


def _replayed(transitions: Sequence[Transition]) -> Replay:
    old, new = list(flattened(transitions)), Replay()
    count = max(at + 1 for at, taken in enumerate(old) if isinstance(taken.step, Supersede))
    early, last = old[:count], old[count - 1].after
    heirs = {a: b for taken in early if isinstance(taken.step, Supersede) for a, b in taken.step.pairs}
    definitions = [taken for taken in early if taken.step.defines and taken.made]
    makers = {id_: taken for taken in definitions for id_ in taken.made if id_ in last}
    for taken in filter(_is_setting, early):
        new.take(taken, taken.step)
    inputs = (x for x in last.inputs if not isinstance(x, Symbol))
    order = {id_: place for place, id_ in enumerate(dict.fromkeys([*inputs, *(t.id for t in last.order)]))}
    for taken in sorted(set(makers.values()), key=lambda x: max(order.get(id_, -1) for id_ in x.made)):
        _follow_heirs(new, taken, heirs, last)
        _define(new, taken, last)
    _list_inputs_and_outputs(new, old[count - 1])
    for taken in early:
        is_done = _is_setting(taken) or (taken.step.defines and taken.made)
        if not is_done and not isinstance(
            taken.step, AddOutput | AliasOutput | OrderInputs | Rename | Supersede
        ):
            _schedule(new, taken, last)
    for taken in old[count:]:
        new.take(taken, new.keeping_names(taken, new.carried(taken), old[-1].after), reason=taken.reason)
    _keep_names(new, old[-1])
    return new


def _keep_names(new: Replay, last: Transition) -> None:
    """Automatic names follow ids, which have changed."""
    for tensor in (tensor for tensor in last.after if tensor.id in new.tensors):
        if new.state[new.tensors[tensor.id]].name != tensor.name:
            new.do(Rename(new.tensors[tensor.id], tensor.name), line=last.line)


def _is_setting(taken: Transition) -> bool:
    """Whether the step declares something, such as a scalar or a size, that needs no tensor."""
    step = taken.step
    return step.defines and not (taken.made or step.tensor_ids() or isinstance(step, OrderInputs))


def _follow_heirs(new: Replay, taken: Transition, heirs: dict[TensorId, TensorId], last: State) -> None:
    """An op that stayed reads what superseded its operands."""
    for operand in (id_ for id_ in taken.step.tensor_ids() if id_ in heirs and id_ not in last):
        *_, heir = reachable([operand], lambda id_: [heirs[id_]] if id_ in heirs else [])
        if heir in new.tensors:
            new.tensors[operand] = new.tensors[heir]


def _define(new: Replay, taken: Transition, last: State) -> None:
    names = [last[id_].name if id_ in last and last[id_].is_named else None for id_ in taken.results]
    step = new.carried(taken)
    again = new.take(taken, with_result_names(step, names) if step.returns_tensors else step)
    for was, now in zip(taken.made, again.made, strict=False):
        new.tensors.setdefault(was, now)
        if was in last and last[was].is_named and new.state[new.tensors[was]].name != last[was].name:
            new.do(Rename(new.tensors[was], last[was].name), line=taken.line)


def _list_inputs_and_outputs(new: Replay, last: Transition) -> None:
    wanted = [x if isinstance(x, Symbol) else new.tensors[x] for x in last.after.inputs]
    if wanted != list(new.state.inputs):
        new.do(OrderInputs(tuple(map(new.state.inputs.index, wanted))), line=last.line)
    for output in last.after.outputs:
        alias = last.after.alias_of(output)
        if not (alias and alias.is_hidden):
            new.do(AddOutput(new.tensors[output]), line=last.line)
        if alias and alias.output == output and not new.state.alias_of(new.tensors[output]):
            new.do(
                AliasOutput(new.tensors[output], new.tensors[alias.input], alias.is_hidden), line=last.line
            )


def _schedule(new: Replay, taken: Transition, last: State) -> None:
    """Take a step again, for those of its tensors that remain."""
    step = taken.step
    if isinstance(step, Cut):
        step = Cut(tuple(id_ for id_ in step.tensors if id_ in last))
    elif isinstance(step, SetGroups):
        step, taken = SetGroups(last.groups), replace(taken, before=last)
    if step != Cut(()) and all(id_ in last for id_ in step.tensor_ids()):
        new.take(taken, new.carried(replace(taken, step=step)), reason=taken.reason)
