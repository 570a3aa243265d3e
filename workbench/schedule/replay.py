"""Taking the steps of a history again, with changes.

A change to one step shifts the ids of all later tensors, so a replay keeps a map from the old ids to the new.
Revising a step, removing a schedule, minimizing, resizing and exporting are each an `edit` function here.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import partial
from typing import Any, Self, cast

from workbench.arith.expr import Expr, Symbol
from workbench.diagnostics import Diagnostic, Error, Kind, refusal
from workbench.ids import AxisId, TensorId
from workbench.ir.history import History, Node
from workbench.ir.op import Load, Op
from workbench.ir.state import State
from workbench.ir.step import Step, Transition, take_step
from workbench.ir.tensor import Tensor
from workbench.schedule.builder import InOrder, ScheduleBuilder, in_turn
from workbench.schedule.policies.allocation_order import ChooseOrder
from workbench.schedule.primitives.define import AddInput, AddScalar, OrderInputs
from workbench.schedule.rewrites.supersede import Supersede


@dataclass
class Replay(ScheduleBuilder):
    """The steps taken so far, and in `tensors` the id that each old tensor has now."""

    tensors: dict[TensorId, TensorId] = field(default_factory=dict)
    _scalars: dict[Symbol, Symbol] = field(default_factory=dict)
    _ambiguous: set[TensorId] = field(default_factory=set)  # old tensors that two new ones stand for

    def fork(self) -> Self:
        twin = replace(super().fork(), tensors=dict(self.tensors))
        return replace(twin, _scalars=dict(self._scalars), _ambiguous=set(self._ambiguous))

    def carried(self, old: Transition) -> Step:
        """The step that means here what the old one meant there, or a refusal if there is none."""
        step, before = old.step, old.before
        if isinstance(step, OrderInputs):
            return self._input_order(old.after)
        if isinstance(step, InOrder):  # one part may use a tensor that an earlier part made
            trial = self.fork()
            parts = in_turn(before, step.steps).transitions
            return replace(step, steps=tuple(trial.take(part, trial.carried(part)).step for part in parts))
        if isinstance(step, Supersede):
            self._require_same_ops(old)
        if isinstance(step, ChooseOrder) and not self.tensors.keys() >= set(step.tensor_ids()):
            step = replace(step, choice=replace(step.choice, path=(), losers=()))  # these only explain it
        return step.map_ids(
            partial(self._tensor, before), partial(self._axis, before), partial(self._operand, before)
        )

    def take(self, old: Transition, step: Step, **notes: Any) -> Transition:
        """Take `step` in the place of the old one, and pair the tensors that they made.

        It keeps the old one's line. `notes` are other fields of the new transition.
        """
        new = replace(take_step(step, self.state, old.line), **notes)
        self.append(new)
        if isinstance(old.step, AddScalar) and isinstance(step, AddScalar):
            self._scalars[Symbol(old.step.name, old.step.dtype)] = Symbol(step.name, step.dtype)
        made, spare = ([id_ for id_ in taken.made if id_ in taken.after] for taken in (old, new))
        if (results := old.results) and (twins := new.results):
            for was, now in zip(results, twins, strict=True) if len(results) == len(twins) else ():
                if was in made:
                    self.tensors[was] = now
                elif self.tensors.get(was) != now:  # the op had nothing to do, and handed back its operand
                    self._ambiguous.add(was)
            made, spare = [x for x in made if x not in results], [x for x in spare if x not in twins]
        for was in made:  # the casts and broadcasts that an op puts in for itself
            if alike := [now for now in spare if self._does_the_same(old.after[was], new.after[now])]:
                self.tensors[was] = alike[0]
                spare.remove(alike[0])
        return new

    def keeping_names(self, old: Transition, step: Step, last: State) -> Step:
        """The step, with a name for each result whose automatic name would otherwise change.

        Automatic names follow ids, and this is how t5 stays t5. `last` is where the old steps end.
        """
        if not old.results or len((trial := take_step(step, self.state)).results) != len(old.results):
            return step
        names: list[str | None] = []
        for was, now in zip(old.results, trial.results, strict=True):
            name, made = old.after[was].name, trial.after[now]
            holder = trial.after.named(name)
            is_settled = holder is not None and (holder.is_named or holder.id == now)
            is_lost = last.tensors[was].name == name and not is_settled and not old.after[was].is_named
            names.append(made.name if made.is_named else name if is_lost else None)
        return with_result_names(step, names) if any(names) else step

    def _does_the_same(self, was: Tensor, now: Tensor) -> bool:
        reads = tuple(self.tensors.get(producer) for producer in was.producers)
        if was.is_input and now.is_input:
            return was.name == now.name
        return bool(was.op and now.op and was.op.name == now.op.name and reads == now.producers)

    def _require_same_ops(self, old: Transition) -> None:
        """A compiler's rewrite stands for the ops that it was given, and would undo any change to them."""

        def carried(expr: Expr) -> Expr:
            if isinstance(expr, Load):
                return replace(expr, tensor=self._tensor(old.before, expr.tensor))
            return expr

        for was in (tensor for tensor in old.before if tensor.id not in old.after):
            now, op = self.state[self._tensor(old.before, was.id)], was.op and was.op.rewritten(carried)
            if _meaning(was, op) != _meaning(now, now.op):
                raise _cannot(
                    f"nvFuser rewrote {was.name} from its earlier definition, which has changed. Ask "
                    "nvFuser again about the new fusion."
                )

    def _tensor(self, old: State, tensor: TensorId) -> TensorId:
        name = old.tensors[tensor].name
        if tensor in self._ambiguous:
            raise _cannot(
                f"It is ambiguous which tensor {name} means: it was both the operand and the result of an "
                "op that did nothing, and those are now different tensors."
            )
        if tensor not in self.tensors:
            raise _cannot(f"It needs {name}, which the fusion no longer defines.")
        return self.tensors[tensor]

    def _axis(self, old: State, axis: AxisId) -> AxisId:
        """An axis is known by its place among its tensor's loops, or else among all of the tensor's axes."""
        if axis >= old.next_axis:  # the step makes it
            return AxisId(axis - old.next_axis + self.state.next_axis)
        if axis not in old.owners:
            raise _cannot("It refers to IterDomains by number, and the numbers have changed.")
        was = old[old.owners[axis]]
        now = self.state[self._tensor(old, was.id)]
        before, after = (was.loop, now.loop) if axis in was.loop else (tuple(was.axes), tuple(now.axes))
        if len(before) != len(after):
            raise _cannot(f"It refers to {was.axes[axis].name} of {was.name}, whose loop domain has changed.")
        return after[before.index(axis)]

    def _operand(self, old: State, expr: Expr) -> Expr:
        """A formula holds the casts that suited its operands, so each must still have its type."""
        if isinstance(expr, Load):
            _require_type(self.state[expr.tensor].name, expr, self.state[expr.tensor])
        elif isinstance(expr, Symbol) and expr in old.inputs:
            if (scalar := self._scalars.get(expr, expr)) not in self.state.inputs:
                raise _cannot(f"It needs the scalar {expr.name}, which is no longer declared.")
            _require_type(expr.name, expr, scalar)
            return scalar
        return expr

    def _input_order(self, ordered: State) -> OrderInputs:
        inputs = self.state.inputs
        twins = [
            self._scalars.get(x, x) if isinstance(x, Symbol) else self.tensors.get(x) for x in ordered.inputs
        ]
        places = [inputs.index(twin) for twin in twins if twin in inputs]
        return OrderInputs(tuple(dict.fromkeys([*places, *range(len(inputs))])))


# It is given each old step in turn, and takes what should stand in its place: that step, others, or none.
Edit = Callable[[Replay, Transition], object]


def replay(transitions: Iterable[Transition], edit: Edit, start: State | None = None) -> Replay:
    """Go through old steps from their state `start`, by default the empty one, and let `edit` take new ones.

    Here the first input is dropped, so the ids of the other tensors move down by one:

    >>> f = wb.Fusion()
    >>> unused, x = f.input("unused", (2,)), f.input("x", (8,))
    >>> y = f.output(wb.neg(x, name="y")).split(0, 4)
    >>> new = replay(f._history.transitions()[1:], lambda new, old: new.take(old, new.carried(old)))
    >>> new.tensors
    {1: 0, 2: 1}
    >>> [taken.summary for taken in new.transitions]
    ["x = f.input('x', [8])", 'y = wb.neg(x)', 'f.output(y)', 'y.split(0, 4)']
    """
    new = Replay(start or State())
    new.tensors.update((tensor.id, tensor.id) for tensor in new.state)
    for old in transitions:
        edit(new, old)
    return new


def same_tensors(first: State, second: State) -> bool:
    """Whether two sequences of steps have led to the same tensors and schedules, with the same ids."""

    def facts(state: State) -> object:
        tensors = [(x.id, x.name, x.op, x.location, x.storage, x.is_stage, x.consumers) for x in state]
        domains = [getattr(x.domains, each.name) for x in state for each in fields(x.domains)]
        return tensors, domains, state.outputs, state.next_axis, state.fused, state.promotion

    return facts(first) == facts(second)


def with_result_names(step: Any, names: Sequence[str | None]) -> Step:
    """A step that returns tensors, with these names for them."""
    change = {"name": names[0]} if isinstance(step, AddInput) else {"names": tuple(names)}
    return cast(Step, replace(step, **change))


@dataclass(frozen=True, slots=True)
class LeftOut:
    """A step of the old branch that could not be replayed."""

    node: Node
    reason: Diagnostic


def revise(history: History, node: Node, replacement: Step | None) -> list[LeftOut]:
    """Put `replacement`, or nothing, in the place of a step of the present branch, and replay the rest.

    Composite steps are expanded afresh. The old branch is kept, and a refused replacement changes nothing.
    The history is left at the counterpart of the step that it was at, or at the change if that is later.

    >>> f = wb.Fusion()
    >>> y = f.output(wb.neg(f.input("x", (8,)), name="y")).split(0, 4).parallelize(1, "TIDx")
    >>> [lost] = revise(f._history, f._history.path()[-2], None)  # delete the split
    >>> lost.node.summary
    "y.parallelize(1, 'TIDx')"
    """
    branch = history.branch()
    if node not in branch or node.parent is None:
        message = f"Step {node.id} is not a step of this branch. Go to its branch first."
        raise refusal(Kind.NO_SUCH_STEP, message)
    if replacement:
        replacement.apply(node.parent.state)
    nodes = {later.transition: later for later in branch[branch.index(node) :]}
    left_out: list[LeftOut] = []
    counts: dict[Node, int] = {}  # how many new steps there are once each old one has been replayed

    def edit(new: Replay, old: Transition) -> None:
        try:
            step, reason = (replacement, None) if nodes[old] is node else (new.carried(old), old.reason)
            if step:
                named = new.keeping_names(old, step, branch[-1].state)
                new.take(old, named, line=None, reason=reason, stage=old.stage)
        except Error as error:
            left_out.append(LeftOut(nodes[old], error.diagnostic))
        counts[nodes[old]] = len(new.transitions)

    revised = replay(nodes, edit, node.parent.state)
    landing = branch.index(node.parent) + counts.get(history.current, counts[node])
    history.end_at(node.parent)
    history.extend(revised.transitions)
    history.goto(history.branch()[landing])
    return left_out


def _meaning(tensor: Tensor, op: Op | None) -> object:
    return tensor.shape, tensor.dtype, op and (op.expressions, op.reducer, op.ordered)


def _require_type(name: str, was: Expr, now: Expr | Tensor) -> None:
    if was.dtype is not now.dtype:
        raise _cannot(
            f"It was written when {name} was {was.dtype}, but {name} is now {now.dtype}. Enter the step "
            "again."
        )


def _cannot(message: str) -> Error:
    return refusal(Kind.CANNOT_REPLAY, message)
