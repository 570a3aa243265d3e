"""Lists of steps that may do what another step does, where code has no call for that one.

These are only candidates: `retrace` takes each on trial, and keeps the first that gives the same schedule.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from workbench.arith.evaluate import fold
from workbench.arith.expr import ZERO, Expr
from workbench.diagnostics import Error
from workbench.ids import AxisId, TensorId
from workbench.ir.op import Load, Op, OpKind
from workbench.ir.python_syntax import TensorRef
from workbench.ir.state import State
from workbench.ir.step import Step, apply_all
from workbench.ir.tensor import Tensor
from workbench.ir.transforms import Additional, Resize, Transform
from workbench.ops.formulas import FORMULAS
from workbench.schedule.policies.allocation_order import ChooseOrder
from workbench.schedule.policies.inline import POLICIES, ComputeWith, InlineAt, InlineMost
from workbench.schedule.policies.propagate import ScheduleLoopDomainsLike
from workbench.schedule.primitives.define import Define, OrderInputs, SetSizes
from workbench.schedule.primitives.domains import MapIds, SetLoopDomain, SwizzleAxes, by_hand
from workbench.schedule.primitives.inline_position import (
    SetComputeWith,
    SetInlinePositions,
    SetPromotion,
    Uninline,
)
from workbench.schedule.primitives.loops import SetAllocationOrder, SetLoops, splits_and_merges
from workbench.schedule.primitives.segment import Cut, Segment
from workbench.schedule.rewrites.cache import CacheAfter, CacheRead
from workbench.schedule.rewrites.rfactor import RFactor


def public_steps(state: State, step: Step) -> Iterator[list[Step]]:
    """The calls that a person would make in the place of a primitive that a policy expanded into."""
    idle = SetSizes(()), SetPromotion(state.promotion), OrderInputs(tuple(range(len(state.inputs))))
    if isinstance(step, SetLoops):
        loop, twins = state[step.tensor].loop, dict(step.twins)
        if not twins:
            yield splits_and_merges(step.tensor, loop, step.transforms, step.loop) or []
        made = [by_hand(step.tensor, each, _model(state, each, twins)) for each in step.transforms]
        mapped = [MapIds(step.tensor, axis, twin) for axis, twin in step.twins]
        yield [*filter(None, made), *mapped, SetLoopDomain(step.tensor, step.loop)]
    elif isinstance(step, SwizzleAxes):
        yield [step]
        yield step.parts(state)
    elif step in idle or (isinstance(step, ScheduleLoopDomainsLike) and not state[step.reference].loop):
        yield []
    elif isinstance(step, ChooseOrder):
        yield []
        yield [SetAllocationOrder(step.tensor, step.choice.order)]
    elif isinstance(step, RFactor):
        # The call names only the result that it returns, so named siblings are renamed afterwards.
        outputs = state.op_outputs(step.tensor)
        if any(name for name, id_ in zip(step.names, outputs, strict=True) if id_ != step.tensor):
            yield [replace(step, names=(None,) * len(step.names))]
    elif isinstance(step, Cut):
        yield [Segment(step.tensors)]
    elif isinstance(step, SetComputeWith):
        yield [ComputeWith(step.tensor, step.position)]
    elif isinstance(step, SetInlinePositions):
        for policy in POLICIES:
            yield [
                InlineAt(id_, at, policy=policy) if at > state[id_].inline_position else Uninline(id_, at)
                for id_, at in step.positions
                if at != state[id_].inline_position
            ]
            yield [InlineMost(policy, tuple(id_ for id_, _ in step.positions))]


def _model(state: State, made: Transform, twins: Mapping[AxisId, AxisId]) -> AxisId | None:
    """The axis to clone for an additional one: its twin, or else any with its extent."""
    alike = (
        axis.id for axis in state.axes.values() if isinstance(made, Additional) and axis.size == made.extent
    )
    return twins.get(made.outputs[0], next(alike, None))


def plain_copies(state: State, step: Step) -> Iterator[list[Step]]:
    """A cache is refused if its readers are left out of a selection, so it becomes a copy that none reads."""
    if isinstance(step, CacheAfter | CacheRead):
        source, copy = state[step.tensor], Define("set", (TensorRef(step.tensor),), names=step.names)
        order = (source.visible.index(x) for x in source.in_memory if x in source.visible)
        yield [copy]
        yield [copy, SetAllocationOrder(state.next_tensor, tuple(order))]


def elementary_ops(state: State, step: Define) -> Iterator[list[Step]]:
    """An op that makes several tensors, as one op for each, so that code can name them all.

    >>> f = wb.Fusion()
    >>> x = f.input("x", (4, 8))
    >>> [ops] = elementary_ops(f._state, Define("mean", (TensorRef(x._id), (1,), True)))
    >>> [op.operator for op in ops]
    ['sum', 'broadcast', 'truediv']
    """
    with suppress(Error):
        after = step.apply(state)
        made = [after[id_] for id_ in after.ids_from(state.next_tensor)]
        steps: list[Step] = [
            Define(_operator(tensor.op), *_call(after, tensor, tensor.op, step))
            for tensor in made
            if tensor.op and tensor.id == tensor.op.outputs[0]
        ]
        again = apply_all(state, steps)
        if [_computes(again[id_]) for id_ in again.ids_from(state.next_tensor)] == list(map(_computes, made)):
            yield steps


def _operator(op: Op) -> str:
    return "fused_multiply_sum" if op.name in ("matmul", "linear") else op.name


def _computes(tensor: Tensor) -> object:
    return tensor.op and (tensor.op.kind, tensor.op.values, tensor.op.reducer)


def _call(state: State, tensor: Tensor, op: Op, whole: Define) -> tuple[Any, Any]:
    """The arguments and the options of the op that makes this tensor."""
    sources = tuple(TensorRef(load.tensor) for load in op.loads)
    if op.kind is OpKind.POINTWISE and op.name in FORMULAS:
        return _operands(state, tensor, op, whole), whole.options if op.name == whole.operator else ()
    if op.kind is OpKind.REDUCTION:
        keeps_type = op.name in ("sum", "prod") and not tensor.dtype.is_float
        sources *= 2 if _operator(op) == "fused_multiply_sum" and len(sources) == 1 else 1
        return (*sources, op.attributes["axes"]), (("dtype", tensor.dtype.value),) if keeps_type else ()
    match op.name:
        case "set":
            return sources, ()
        case "broadcast" | "permute":
            return (*sources, *op.attributes.values()), ()
        case "cast":
            return (*sources, tensor.dtype.value), ()
        case "squeeze":
            axes, expanded = op.attributes["axes"], state[sources[0].id].expanded
            return (*sources, axes, any(at in expanded for at in axes)), ()
        case "expand" | "reshape":
            return (*sources, tensor.shape), ()
        case "full" if whole.operator != "full":
            return (tensor.shape, 0, tensor.dtype.value), ()
        case "uniform" if whole.operator == "dropout":
            return (tensor.shape, 0.0, 1.0, tensor.dtype.value), whole.options
        case "slice":
            return (*sources, *zip(*_bounds(tensor), strict=True)), ()
    return (whole.arguments, whole.options) if op.name == whole.operator else ((), ())


def _bounds(tensor: Tensor) -> Iterator[tuple[Expr, Expr]]:
    for source, axis in zip(tensor.domain(tensor.root), tensor.logical, strict=True):
        cut = tensor.definitions.get(axis)
        left, right = (cut.left, cut.right) if isinstance(cut, Resize) else (ZERO, ZERO)
        yield fold("sub", ZERO, left), fold("add", source.size, right)


def _operands(state: State, tensor: Tensor, op: Op, whole: Define) -> tuple[Any, ...]:
    """The operands of a pointwise op. Each tensor that was given has been cast and broadcast, in order."""
    if op.name != whole.operator:
        scalars = [x for x in op.values[0].children if x not in op.loads]
        loads = [x for x in op.values[0].children if isinstance(x, Load)]  # `x * x` has the same one twice
        tensors = (TensorRef(load.tensor) for load in max(op.loads, loads, key=len))
        return (*tensors, *scalars)[: FORMULAS[op.name].arity]
    given = whole.tensor_ids()
    unused = sorted(set(tensor.producers))

    def origin(id_: TensorId) -> TensorId:
        return id_ if id_ in given else origin(state[id_].producers[0])

    def stand_in(operand: TensorRef) -> TensorRef:
        derived = [id_ for id_ in unused if origin(id_) == operand.id]
        if operand.id in tensor.producers or not derived:
            return operand
        unused.remove(derived[0])
        return TensorRef(derived[0])

    return tuple(stand_in(x) if isinstance(x, TensorRef) else x for x in whole.arguments)
