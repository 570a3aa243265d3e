"""A fusion as it is after one step: its tensors, and what a call would do to them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import fields, replace
from functools import cached_property
from typing import Any, NamedTuple

from workbench.analysis.sharding import is_distributed
from workbench.analysis.sizes import size_symbols
from workbench.api.fusion import Fusion
from workbench.arith.expr import Expr, Symbol, find, rewrite
from workbench.arith.printer import format_extent
from workbench.diagnostics import Fix, Kind, refusal
from workbench.draw.style import shortened
from workbench.ids import TensorId
from workbench.ir.domain import IterDomain, ParallelType
from workbench.ir.history import History, Node
from workbench.ir.op import Load
from workbench.ir.state import State
from workbench.ir.step import Step
from workbench.ir.tensor import Tensor
from workbench.ir.tensor_domain import TensorDomain
from workbench.schedule.builder import InOrder
from workbench.schedule.code import pasteable
from workbench.schedule.policies.inline import POLICIES

_NOT_CONTENTS = ("tensors", "cache")  # of a state, whose `name_of` shows a new tensor


class LoopView(NamedTuple):
    """One loop of a tensor, or another of its axes."""

    id: int
    name: str
    extent: str
    is_reduction: bool
    runs_as: str | None  # its parallel type, unless it is serial


def _loop_view(axis: IterDomain) -> LoopView:
    runs_as = None if axis.parallel is ParallelType.SERIAL else axis.parallel.value
    return LoopView(axis.id, axis.name, shortened(format_extent(axis.extent), 14), axis.is_reduction, runs_as)


class TensorView(NamedTuple):
    """One tensor, with the others around it by name."""

    id: int
    name: str
    axes: dict[int, LoopView]  # all of them, in the order that they were made
    loops: list[LoopView]
    rank: int
    memory_order: list[int]  # its logical axes, outermost in memory first
    producers: list[str]  # the computed ones first
    consumers: list[str]
    computed_at: str | None


class Preview(NamedTuple):
    """The step that a call would take, and what would come of it."""

    step: Step
    made: int | None  # the tensor that it returns, if that is new
    is_empty: bool  # it expands into no primitive step
    changes_nothing: bool


class StateView:
    """The state after a step, by default the present one. Later steps do not affect it.

    >>> f = wb.Fusion()
    >>> y = f.output(wb.neg(f.input("x", (8,)), name="y"))
    >>> state = StateView(f)
    >>> state.names(), state[1].producers
    ({0: 'x', 1: 'y'}, ['x'])
    >>> state.code(state.preview(lambda g: g["y"].split(0, 4)).step), y
    ("f['y'].split(0, 4)", y[iS1{8}])
    >>> state.preview(lambda g: g["y"].parallelize(0, "Serial")).changes_nothing
    True
    """

    def __init__(self, fusion: Fusion, step: int | None = None) -> None:
        self.step = fusion.step if step is None else step
        self._fusion, self._node = fusion, fusion._history.nodes[self.step]
        self._state = self._node.state
        self.input_count = len(self._state.inputs)

    def previous(self) -> StateView:
        """The state that this one's step was taken from."""
        if self._node.parent is None:
            raise refusal(Kind.NO_SUCH_STEP, "The empty fusion cannot be changed. Choose a later step.")
        return StateView(self._fusion, self._node.parent.id)

    def names(self) -> dict[int, str]:
        """The name of each tensor, producers first."""
        return {tensor.id: tensor.name for tensor in self._state.order}

    @cached_property
    def loop_names(self) -> dict[str, list[str]]:
        """The names of each tensor's loops."""
        return {tensor.name: [axis.name for axis in tensor.domain(tensor.loop)] for tensor in self._state}

    def __getitem__(self, id_: int) -> TensorView:
        state, tensor = self._state, self._state[TensorId(id_)]
        loops = tensor.domain(tensor.loop)
        producers = sorted(map(state.__getitem__, tensor.producers), key=lambda each: each.is_input)
        return TensorView(
            tensor.id,
            tensor.name,
            {id_: _loop_view(axis) for id_, axis in tensor.axes.items()},
            list(map(_loop_view, loops)),
            len(tensor.visible),
            list(tensor.memory_order),
            [producer.name for producer in producers],
            [state[consumer].name for consumer in tensor.consumers],
            state[tensor.placement.consumer].name if tensor.placement else None,
        )

    def find(self, id_: int | None, name: str) -> TensorView | None:
        """The tensor that best stands for one of another state, or None if this state has none at all.

        That is its namesake, since ids differ between branches; or the tensor that it was inlined into; or
        else the last output, which schedules tend to start from.
        """
        state = self._state
        found = namesake.id if (namesake := state.named(name)) else None if id_ is None else TensorId(id_)
        while found is not None and found in state.gone:
            found = next(iter(state.gone[found].into), None)
        if found is not None and found in state:
            return self[found]
        return self[state.outputs[-1] if state.outputs else state.order[-1].id] if state.order else None

    def differing(self, other: StateView) -> list[int]:
        """The tensors that have no namesake in `other` with the same op and schedule."""
        numbers: dict[object, int] = {}
        ours, theirs = ({t.name: _signature(x, t, numbers) for t in x} for x in (self._state, other._state))
        return [tensor.id for tensor in self._state if ours[tensor.name] != theirs.get(tensor.name)]

    @cached_property
    def sizes(self) -> dict[str, float | None]:
        """Each symbolic size, with the value that `set_sizes` gave it."""
        symbols = find(Symbol, *(size for tensor in self._state for size in tensor.shape))
        names = [*(symbol.name for symbol in symbols), *size_symbols(self._state)]
        return {name: self._state.sizes.get(name) for name in names}

    def free_name(self) -> str:
        """The name that the next tensor would get."""
        return self._state.free_name()

    def has_devices(self) -> bool:
        return is_distributed(self._state)

    def has_stages(self) -> bool:
        """Whether any tensor is a stage, as in TVM and Halide."""
        return any(tensor.is_stage for tensor in self._state)

    def is_serial(self) -> bool:
        """Whether no loop is parallel, unless it was an autoscheduler that found none to make so."""
        types = {axis.parallel for tensor in self._state.live for axis in tensor.domain(tensor.loop)}
        return types == {ParallelType.SERIAL} and bool(self._state.outputs) and not self._node.reason

    def inlining_policy(self) -> str:
        """The policy of the latest step that named one."""
        node: Node | None = self._node
        while node and node.step:
            for part in reversed(node.step.steps if isinstance(node.step, InOrder) else [node.step]):
                if (policy := part.fields.get("policy")) in POLICIES:
                    return str(policy)
            node = node.parent
        return "classic"

    def code(self, step: Fix) -> str:
        """A step that could be taken from here, such as a fix, as a line to paste into a cell."""
        return pasteable(self._state, step)

    def fork(self) -> Fusion:
        """A new fusion that starts from this state, with no history. It costs nothing to make."""
        fusion = Fusion()
        fusion._history = History(start=self._state)
        return fusion

    def preview(self, call: Callable[[Fusion], object]) -> Preview:
        """Make a call on a fork. A refusal is raised as usual."""
        call(fork := self.fork())
        node, before, after = fork._history.current, self._state, fork._state
        if node.step is None:
            raise refusal(
                Kind.BAD_ARGUMENT,
                "This op would not produce a tensor. Choose a tensor for at least one operand.",
            )
        made = node.results[0] if node.results and len(after.tensors) > len(before.tensors) else None
        # States and tensors compare by identity, and a step may rebuild one just as it was.
        pairs = [(before, after), *zip(before.tensors, after.tensors, strict=False)]
        is_same = all(old is new or _contents(old) == _contents(new) for old, new in pairs)
        return Preview(node.step, made, not node.primitives, is_same)


def _contents(item: Any) -> list[object]:
    held = (getattr(item, field.name) for field in fields(item) if field.name not in _NOT_CONTENTS)
    return [_contents(part) if isinstance(part, TensorDomain) else part for part in held]


def _signature(state: State, tensor: Tensor, numbers: dict[object, int]) -> tuple[object, ...]:
    """A tensor's op and schedule, to compare across branches.

    In place of ids, `numbers` has one for each tensor's name and for each way to make an axis.
    """

    def number(key: object) -> int:
        return numbers.setdefault(key, len(numbers))

    def renumbered(part: Expr) -> Expr:
        return (
            replace(part, tensor=TensorId(number(state[part.tensor].name)))
            if isinstance(part, Load)
            else part
        )

    op, made_as = tensor.op, {axis: number(place) for place, axis in enumerate(tensor.root)}
    for each in tensor.transforms:
        how = each.signature, *(made_as[axis] for axis in each.inputs)
        made_as |= {axis: number((how, place)) for place, axis in enumerate(each.outputs)}
    made = op and (
        op.name,
        op.reducer,
        not op.update and op.ordered,
        [rewrite(expr, renumbered) for expr in op.expressions],
    )
    domains = [
        [(made_as[axis.id], axis.size, axis.kind, axis.parallel) for axis in tensor.domain(domain)]
        for domain in (tensor.logical, tensor.loop, tensor.allocation_domain, tensor.domains.loose)
    ]
    places = tensor.placement, tensor.stored_at
    placed = [x and (x.position and state[x.consumer].name, x.position) for x in places]
    positions = tensor.inline_position, tensor.compute_with_position, tensor.ends_kernel
    buffer = tensor.dtype, state.memory(tensor), tensor.id in state.output_ids
    copy = tensor.op_type, tensor.cache_op, tensor.circular_buffer
    return made, domains, placed, positions, buffer, copy
