"""The reference at every element, a few rows at a time, so that no large tensor is ever held whole.

In a softmax, some rows of the output need only the same rows of every other tensor. So those rows go through
all the ops and are compared before the next ones, and they stay in the cache meanwhile. A tensor that is read
in any other way, such as the second operand of a matmul, is evaluated whole beforehand. "Rows" are the
indices along any one axis.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from workbench.backends.reference import evaluate
from workbench.backends.reference.arithmetic import Arithmetic, Estimate
from workbench.backends.reference.evaluate import Evaluation, Indices
from workbench.backends.runtime.call import Call
from workbench.backends.runtime.cancel import raise_if_cancelled
from workbench.backends.runtime.progress import Progress, no_progress
from workbench.ids import TensorId
from workbench.ir.op import Load, Mapped
from workbench.ir.state import State
from workbench.ir.tensor import Tensor

_Shapes = Mapping[TensorId, Sequence[int]]
_STAGE = "Comparing values"


class Part(NamedTuple):
    """Some elements of the output at `place`: those at the `picks` along each axis, or all of them."""

    place: int
    estimate: Estimate
    picks: Sequence[Indices] | None


def expected_parts(call: Call, progress: Progress = no_progress) -> Iterator[Part]:
    """Parts with error bounds, which between them have each element of each output once."""
    state, arithmetic = call.state, Arithmetic(with_bounds=True)
    shapes = {tensor.id: call.binding.stored_shape(tensor) for tensor in state.live}
    row_axes = _best_row_axes(state, shapes)
    streamed = [tensor for tensor in state.live if tensor.id in row_axes]
    kept = {*state.outputs, *(id_ for tensor in streamed for id_ in tensor.producers if id_ not in row_axes)}

    progress(_STAGE, 0)
    whole = Evaluation(call, arithmetic)
    whole.run([tensor for tensor in state.live if tensor.id not in row_axes], kept)
    for place, id_ in enumerate(state.outputs):
        if id_ not in row_axes:
            yield Part(place, whole.done[id_], None)
    if not streamed:
        return

    rows = shapes[streamed[0].id][row_axes[streamed[0].id]]
    step = max(evaluate.SLAB * rows // max(1, *(math.prod(shapes[id_]) for id_ in row_axes)), 1)
    sample = {id_: list(map(range, shape)) for id_, shape in shapes.items()}
    _keep_freed_memory()
    for start in range(0, rows, step):
        raise_if_cancelled()
        progress(_STAGE, start / rows)
        for id_, axis in row_axes.items():
            sample[id_][axis] = range(start, min(start + step, rows))
        some = Evaluation(call, arithmetic, sample, dict(whole.done))
        some.run(streamed, kept)
        for place, id_ in enumerate(state.outputs):
            if id_ in row_axes:
                yield Part(place, some.done[id_], tuple(sample[id_]))


def _keep_freed_memory() -> None:
    """Stop glibc from giving each part's arrays back to the system, which would zero them for the next part.

    It keeps up to twice the size of the largest block that it has freed, if that was under 32 MiB.
    """
    np.empty(24 << 20, np.uint8)


def _best_row_axes(state: State, shapes: _Shapes) -> dict[TensorId, int]:
    """The choice of rows that leaves the fewest elements held at once. A small call has none."""
    sizes = {id_: math.prod(shape) for id_, shape in shapes.items()}
    if max(sizes.values(), default=0) <= evaluate.SLAB or not state.outputs:
        return {}
    largest = max(state.outputs, key=sizes.__getitem__)
    choices = [_row_axes(state, shapes, largest, k) for k, rows in enumerate(shapes[largest]) if rows > 1]

    def saved(row_axes: Mapping[TensorId, int]) -> int:
        held = {id_: max(sizes[id_] // shapes[id_][k], evaluate.SLAB) for id_, k in row_axes.items()}
        return sum(max(sizes[id_] - size, 0) for id_, size in held.items())

    return max([{}, *choices], key=saved)


def _row_axes(state: State, shapes: _Shapes, output: TensorId, axis: int) -> dict[TensorId, int]:
    """The tensors that can be streamed along with this axis of this output, each with its axis of rows."""
    rows, row_axes = shapes[output][axis], dict[TensorId, int]()
    # What its readers need of each tensor: the same rows along some axis, or all of it (None).
    needs: dict[TensorId, set[int | None]] = {id_: set() for id_ in shapes}
    needs[output].add(axis)
    for tensor in reversed(state.live):
        family = (tensor.id, *tensor.siblings)
        needed = set[int | None]().union(*(needs[id_] for id_ in family))
        if not needed and rows in shapes[tensor.id]:  # another output, which nothing reads
            needed = {shapes[tensor.id].index(rows)}
        own = needed.pop() if len(needed) == 1 and not (tensor.op and tensor.op.ordered) else None
        for id_ in family:
            if own is None:
                row_axes.pop(id_, None)
                needs[id_].add(None)
            else:
                row_axes[id_] = own
        for load in tensor.op.loads if tensor.op else ():
            needs[load.tensor].add(None if own is None else _axis_read(tensor, own, load, shapes))
    return row_axes


def _axis_read(reader: Tensor, axis: int, load: Load, shapes: _Shapes) -> int | None:
    """The axis of the producer that a load reads at the reader's own index along `axis`, if there is one."""
    if reader.visible[axis] in reader.root:
        index, rows = Mapped(reader.root.index(reader.visible[axis])), shapes[reader.id][axis]
        for k, (given, size) in enumerate(zip(load.indices, shapes[load.tensor], strict=True)):
            if given == index and size == rows:
                return k
    return None
