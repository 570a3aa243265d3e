"""The invariants of a state that its types cannot express. The tests check them after each step."""

from collections import Counter
from collections.abc import Iterator
from typing import assert_never

from workbench.arith.expr import find
from workbench.ir.op import Mapped, Position
from workbench.ir.state import State
from workbench.ir.tensor import AttachPoint, ComputedAt, Inlined, Root, Tensor


class InvalidState(AssertionError):
    """A step has a bug. Unlike a refusal, this is never the user's doing."""


def verify(state: State, since: State | None = None) -> None:
    """Raise `InvalidState` with every broken invariant. Given a valid earlier state, check only what changed.

    >>> f = wb.Fusion()
    >>> y = f.output(wb.neg(f.input("x", (8, 16)), name="y"))
    >>> verify(f._state)
    >>> verify(f._state.with_tensors(y._ir.with_domains(loop=y._ir.loop[:1])))
    Traceback (most recent call last):
    workbench.analysis.verify.InvalidState: y: its loop domain does not cover each element once
    """
    since = since or State()
    changed = list(state.tensors.changed_since(since.tensors))
    present = [tensor for tensor in changed if tensor.id in state]
    # A change can also break a producer or a consumer of the changed tensor, whether past or present.
    versions = [*changed, *since.tensors.changed_since(state.tensors)]
    suspects = {id_ for tensor in versions for id_ in (tensor.id, *tensor.consumers, *tensor.producers)}
    faults = [*_shared_axes(state, since, present)]
    faults += [f"output {id_} is not a tensor" for id_ in state.outputs if id_ not in state]
    faults += [f"{tensor.name}: {fault}" for tensor in present for fault in _domain_faults(tensor)]
    for tensor in (state[id_] for id_ in sorted(suspects) if id_ in state):
        for check in (_dataflow_faults, _op_faults, _location_faults):
            faults += [f"{tensor.name}: {fault}" for fault in check(state, tensor)]
    if faults:
        raise InvalidState("\n".join(faults))


def _shared_axes(state: State, since: State, changed: list[Tensor]) -> Iterator[str]:
    """An axis belongs to one tensor. A changed tensor has new axes, or those that a changed tensor had."""
    released = {axis for old in since.tensors.changed_since(state.tensors) for axis in old.axes}
    for axis, owners in Counter(axis for tensor in changed for axis in tensor.axes).items():
        if owners > 1 or not (axis in released or since.next_axis <= axis < state.next_axis):
            yield f"axis {axis} is not unique to its tensor"


def _domain_faults(tensor: Tensor) -> Iterator[str]:
    made = list(tensor.root)
    for transform in tensor.transforms:
        if not set(made).issuperset(transform.inputs):
            yield f"the transform of axes {transform.inputs} comes before they are made"
        made += transform.outputs
    if sorted(made) != sorted(tensor.axes) or any(id_ != axis.id for id_, axis in tensor.axes.items()):
        yield "its axes are not those of its root and its transforms"
    stored = tensor.allocation_domain
    loop = (*tensor.loop, *tensor.domains.unlooped)
    for name, axes in (("logical", tensor.logical), ("loop", loop), ("allocation", stored)):
        if not tensor.domains.is_domain(axes):
            yield f"its {name} domain does not cover each element once"
    if not tensor.domains.noncontiguous <= set(stored):
        yield "it has a contiguity flag for an axis outside its allocation domain"


def _dataflow_faults(state: State, tensor: Tensor) -> Iterator[str]:
    if state.name_of[tensor.id] != tensor.name:
        yield "the state knows it by another name"
    if any(id_ not in state or tensor.id not in state[id_].consumers for id_ in tensor.producers):
        yield "a producer is gone, or does not list it as a consumer"
    if any(id_ not in state or tensor.id not in state[id_].producers for id_ in tensor.consumers):
        yield "it lists a consumer that does not read it"
    if any(id_ not in state or state[id_].op != tensor.op for id_ in tensor.siblings):
        yield "a sibling has another op"


def _op_faults(state: State, tensor: Tensor) -> Iterator[str]:
    if (op := tensor.op) is None:
        return
    if dict(zip(op.outputs, op.dtypes, strict=True)).get(tensor.id) is not tensor.dtype:
        yield f"its op does not give it a value of type {tensor.dtype}"
    if op.reducer is None and op.update is None and tensor.visible != tensor.logical:
        yield "it has a reduction axis, but its op has no reducer"
    positions = [index.axis for index in find(Position, *op.expressions)]
    for load in (load for load in op.loads if load.tensor in state):
        source = state[load.tensor]
        positions += [index.axis for index in load.indices if isinstance(index, Mapped)]
        if (len(load.indices), load.dtype) != (len(source.visible), source.dtype):
            yield f"it reads {source.name} with the wrong rank or type"
    if not all(0 <= position < len(tensor.root) for position in positions):
        yield "its op refers to an axis beyond its root domain"


def _location_faults(state: State, tensor: Tensor) -> Iterator[str]:
    def exists(point: AttachPoint) -> bool:
        return point.consumer in state and 0 <= point.position <= len(state[point.consumer].loop)

    if tensor.is_input and tensor.location != Root():
        yield "it is an input, but has a place among the loops"
    if bool(tensor.placement) != (tensor.id in state.attached):
        yield "the state's set of attached stages is wrong about it"
    match tensor.location:
        case Root():
            pass
        case Inlined():
            if tensor.shared_position > len(tensor.loop):
                yield "it shares more loops than it has"
            if any(axis.is_reduction for axis in tensor.domain(tensor.loop[: tensor.shared_position])):
                yield "it shares a reduction loop with a consumer"
        case ComputedAt(point):
            if point.consumer == tensor.id or not exists(point):
                yield "it is attached to a loop that no other tensor has"
        case _:
            assert_never(tensor.location)
