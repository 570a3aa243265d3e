"""Steps are data: frozen dataclasses whose fields are all that is saved.

The types of the fields say which of them hold ids, so a step needs no code of its own to be renumbered,
printed or given a form in the widget.
"""

from __future__ import annotations

import dataclasses
import typing
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import MISSING, dataclass, replace
from functools import cache
from types import NoneType
from typing import Any, ClassVar, Self, dataclass_transform

from workbench.arith.expr import Expr, rewrite
from workbench.diagnostics import Error
from workbench.ids import AxisId, TensorId
from workbench.ir.constraints import check_group_axes, check_reduction_groups, check_update_loops
from workbench.ir.limits import check_extents, refusing_deep_recursion
from workbench.ir.op import Load
from workbench.ir.python_syntax import format_argument, variable
from workbench.ir.state import State

STEP_TYPES: dict[str, type[Step]] = {}
Outcome = tuple[State, tuple[TensorId, ...]]  # the next state, and the tensors that the step returns


@dataclass(frozen=True, slots=True)
class Parameter:
    """A field of a step, with its type resolved.

    `selected: tuple[TensorId, ...] | None = None` has the type `tuple[TensorId, ...]`, and is optional.
    """

    name: str
    type: Any
    is_optional: bool  # whether it may hold None
    default: Any = MISSING

    @property
    def is_required(self) -> bool:
        return self.default is MISSING


@cache
def parameters(kind: type) -> tuple[Parameter, ...]:
    """The fields of a step's class, or of a dataclass that a step holds, in order."""
    types, found = typing.get_type_hints(kind), []
    for field in dataclasses.fields(kind):
        match typing.get_args(types[field.name]):
            case _ if not field.init:
                continue
            case (inner, other) if other is NoneType:
                found.append(Parameter(field.name, inner, True, field.default))
            case _:
                found.append(Parameter(field.name, types[field.name], False, field.default))
    return tuple(found)


def _unchanged(value: Any) -> Any:
    return value


@dataclass_transform(frozen_default=True)
class Step(ABC):
    """A pure function from a state to the next, which raises `Error` to refuse.

    Every subclass is made a frozen dataclass, so it only lists its fields and takes no decorator.

    `kind` and the names of the fields are the saved format. A field holds None, a number, a string, an enum,
    an expression, a dataclass from `workbench.ir`, a step, or a tuple of those.
    """

    kind: ClassVar[str]
    # Whether it changes what the fusion computes, or what its callers see. The others only schedule it,
    # and an automatic schedule replaces them.
    defines: ClassVar[bool] = False
    returns_tensors: ClassVar[bool] = False  # see `TensorStep`

    # How the step is written as a call of the Python API.
    method: ClassVar[str]  # by default, its kind
    is_internal: ClassVar[bool] = False  # no call takes it: it is a part of a policy or of a fix
    on_fusion: ClassVar[bool] = False  # it is a method of the fusion although its first field is a tensor
    positional: ClassVar[tuple[str, ...]] = ()  # fields that have defaults, but are passed without keywords
    variadic: ClassVar[str | None] = None  # the field whose items are passed one by one

    def __init_subclass__(cls) -> None:
        dataclass(frozen=True)(cls)
        if "kind" in vars(cls):
            STEP_TYPES[cls.kind] = cls
            cls.method = vars(cls).get("method", cls.kind)

    @abstractmethod
    def apply(self, state: State) -> State: ...

    def run(self, state: State) -> Outcome:
        return self.apply(state), ()

    def primitives(self, state: State) -> tuple[Step, ...]:
        return (self,)

    @property
    def fields(self) -> dict[str, Any]:
        """The value of each field, by name."""
        return {field.name: getattr(self, field.name) for field in parameters(type(self))}

    def map_ids(
        self,
        tensor: Callable[[TensorId], TensorId] = _unchanged,
        axis: Callable[[AxisId], AxisId] = _unchanged,
        expr: Callable[[Expr], Expr] = _unchanged,
    ) -> Self:
        """The same step on other tensors and axes, wherever its fields hold them.

        `expr` is given each node of each formula, with its ids already mapped.

        >>> from workbench.schedule.policies.propagate import Propagate
        >>> Propagate(1, position=2, selected=(0, 3)).map_ids(tensor=lambda id_: id_ + 10)
        Propagate(tensor=11, position=2, selected=(10, 13), over_indexed=False)
        """

        def node(value: Expr) -> Expr:
            return expr(replace(value, tensor=tensor(value.tensor)) if isinstance(value, Load) else value)

        def mapped(value: Any, type_: Any) -> Any:
            if value is None:
                return None
            if type_ is TensorId:
                return tensor(value)
            if type_ is AxisId:
                return axis(value)
            if isinstance(value, Expr):
                return rewrite(value, node)
            if isinstance(value, tuple):
                return tuple(map(mapped, value, item_types(type_, len(value))))
            if dataclasses.is_dataclass(kind := type(value)):
                return kind(**{p.name: mapped(getattr(value, p.name), p.type) for p in parameters(kind)})
            return value

        step: Self = mapped(self, type(self))
        return step

    def tensor_ids(self) -> list[TensorId]:
        """Each tensor that the step refers to, in the order of its fields."""
        found: dict[TensorId, TensorId] = {}
        self.map_ids(tensor=lambda id_: found.setdefault(id_, id_))
        return list(found)

    @classmethod
    def receiver(cls) -> str | None:
        """The field that holds the tensor whose method takes this step. None means the fusion."""
        first = next(iter(parameters(cls)), None)
        return first.name if first and first.type is TensorId and not cls.on_fusion else None

    @property
    def subject(self) -> TensorId | None:
        """The tensor that the step is about: that in its first field, if it holds one."""
        first = next(iter(parameters(type(self))), None)
        return getattr(self, first.name) if first and first.type is TensorId else None

    def summary(self, state: State) -> str:
        """The step as a statement of the Python API on a fusion `f`, given the state before it.

        >>> f = wb.Fusion()
        >>> y = f.output(wb.sum(f.input("x", (8, 16)), [1], name="y"))
        >>> partial = y.split(1, 4, inner=False).rfactor([2], name="partial")
        >>> print(*f.history()["code"][-2:], sep="\\n")
        y.split(1, 4, inner=False)
        partial = y.rfactor([2])
        """
        if self.returns_tensors:
            after, results = self.run(state)
            targets = [variable(after, tensor) for tensor in results]
            if all(map(str.isidentifier, targets)):
                return f"{', '.join(targets)} = {self.format_call(state)}"
        return self.format_call(state)

    def format_call(self, state: State) -> str:
        """The call alone, with no variables for its results."""
        receiver = self.receiver()
        owner = variable(state, getattr(self, receiver)) if receiver else "f"
        return f"{owner}.{self.method}({', '.join(self.format_arguments(state).values())})"

    def format_arguments(self, state: State) -> dict[str, str]:
        """The arguments of the call, by field. Those that have their default values are left out."""
        arguments = {}
        for field in parameters(type(self)):
            if field.name in (self.receiver(), "names"):
                continue
            text = _format_value(state, getattr(self, field.name), field.type)
            if field.is_required:
                arguments[field.name] = text[1:-1] if field.name == self.variadic else text
            elif text != _format_value(state, field.default, field.type):
                arguments[field.name] = text if field.name in self.positional else f"{field.name}={text}"
        return arguments


def item_types(type_: Any, count: int) -> Sequence[Any]:
    """The type of each item of a tuple. Those of an untyped one are known only by their values."""
    match typing.get_args(type_):
        case ():
            return [Any] * count
        case (item, other) if other is ...:
            return [item] * count
        case items:
            return items


def _format_value(state: State, value: Any, type_: Any) -> str:
    """A tuple is written as a list, and one of pairs as a dictionary."""
    if value is not None and type_ is TensorId:
        return variable(state, value)
    if value is not None and type_ is AxisId:
        return repr(state.axes[value].name)
    if not isinstance(value, tuple):
        return format_argument(state, value)
    item_type = typing.get_args(type_)[0]
    if item_type is AxisId:
        return repr([state.axes[axis].name for axis in value if axis in state.axes])
    if typing.get_origin(item_type) is tuple:
        return repr(dict(value))
    return f"[{', '.join(_format_value(state, item, item_type) for item in value)}]"


class TensorStep(Step):
    """A step that returns tensors to its caller. It has a field `names` for them, or for an input `name`."""

    returns_tensors = True

    @abstractmethod
    def run(self, state: State) -> Outcome: ...

    def apply(self, state: State) -> State:
        return self.run(state)[0]


class Expansion(tuple[Step, ...]):
    """Primitive steps that a policy has already taken, so that they need not be applied a second time."""

    before: State
    after: State


class Composite(Step):
    """A policy. The history saves what it expanded into, so a better policy never changes an old file."""

    @abstractmethod
    def expand(self, state: State) -> Sequence[Step]:
        """Primitive steps, in order."""

    def primitives(self, state: State) -> tuple[Step, ...]:
        steps = self.expand(state)
        return steps if isinstance(steps, Expansion) else tuple(steps)

    def apply(self, state: State) -> State:
        return apply_all(state, self.expand(state))


def apply_all(state: State, steps: Iterable[Step]) -> State:
    for step in steps:
        state = step.apply(state)
    return state


@dataclass(frozen=True, slots=True, eq=False)
class Transition:
    """A step that was taken, with the primitives that it stood for and the states on either side."""

    step: Step
    primitives: tuple[Step, ...]
    before: State
    after: State
    results: tuple[TensorId, ...] = ()  # the tensors that the step returned
    # The history keeps these with the step; see `Node`.
    line: int | None = None
    reason: str | None = None
    twins: tuple[tuple[TensorId, int, TensorId], ...] = ()
    stage: int | None = None

    @staticmethod
    def through(step: Step, primitives: tuple[Step, ...], before: State, **notes: Any) -> Transition:
        """Take a step by applying these primitives."""
        steps, after, results = tuple(primitives), before, tuple[TensorId, ...]()
        if isinstance(primitives, Expansion) and primitives.before is before and not step.returns_tensors:
            return Transition(step, steps, before, primitives.after, **notes)
        for primitive in steps:
            after, results = primitive.run(after)
        return Transition(step, steps, before, after, results if step.returns_tensors else (), **notes)

    @property
    def made(self) -> list[TensorId]:
        """The ids that the step gave out."""
        return self.after.ids_from(self.before.next_tensor)

    @property
    def summary(self) -> str:
        return self.step.summary(self.before)


def take_step(
    step: Step, state: State, line: int | None = None, primitives: Sequence[Step] | None = None
) -> Transition:
    """Take a step for a user, and refuse one whose result is past the limits.

    A saved step is taken by its saved `primitives`, and is not held to the limits as they are now.
    """
    with refusing_deep_recursion():
        expansion = step.primitives(state) if primitives is None else tuple(primitives)
        taken = Transition.through(step, expansion, state, line=line)
        if primitives is None:
            for tensor in taken.after.tensors.changed_since(state.tensors):
                check_extents(tensor)
                check_update_loops(tensor)
                check_group_axes(tensor)
            check_reduction_groups(taken.after)
    return taken


def working(state: State, steps: Iterable[Step]) -> list[Step]:
    """Those that are not refused, as a fix must not be."""

    def works(step: Step) -> bool:
        try:
            step.apply(state)
        except Error:
            return False
        return True

    return list(filter(works, steps))
