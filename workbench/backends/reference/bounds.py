"""What the reference does where an index is out of bounds."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from workbench.backends.reference.arithmetic import Estimate, working
from workbench.backends.runtime.arrays import Array
from workbench.diagnostics import Kind, plural, refusal
from workbench.ir.op import BoundsCheck, Load, OutOfBoundsMode
from workbench.ir.tensor import Tensor


def inside(
    load: Load,
    reader: Tensor,
    producer: Tensor,
    shape: Sequence[int],
    indices: Sequence[Array],
    active: Array,
    mesh: Sequence[Array],
) -> Array:
    """Where the indices are in bounds. `mesh` has the reader's position along each of its logical axes."""
    valid = np.asarray(True)
    for axis, (index, size) in enumerate(zip(indices, shape, strict=True)):
        if load.is_in_step(axis, producer.axes[producer.visible[axis]].is_broadcast):
            continue
        fits = (index >= 0) & (index < size)
        valid = valid & fits
        if load.policy is OutOfBoundsMode.FILL or (load.policy is OutOfBoundsMode.CLAMP and size):
            continue
        outside, index, *positions = np.broadcast_arrays(active & ~fits, index, *mesh)
        if outside.any():
            first = np.unravel_index(np.argmax(outside), outside.shape)
            at = [p[first] for p, id_ in zip(positions, reader.logical, strict=True) if id_ in reader.visible]
            message = (
                f"{reader.name}[{', '.join(map(str, at))}] reads {producer.name} out of bounds: at index "
                f"{index[first]} along axis {axis}, which has {plural(size, 'element')}."
            )
            kind = Kind.BROKEN_PROMISE if load.policy is OutOfBoundsMode.PROMISE else Kind.OUT_OF_BOUNDS
            raise refusal(kind, message, tensors=[reader.id, producer.id])
    return valid


def filled(load: Load | BoundsCheck, valid: Array, nearest: Estimate) -> Estimate:
    if load.fill is None:
        return nearest
    value = np.where(valid, nearest.value, working(load.fill.value, load.dtype))
    return Estimate(value, None if nearest.error is None else np.where(valid, nearest.error, 0))


def with_tipped_indices(found: Estimate, indices: Sequence[Estimate]) -> Estimate:
    """Where rounding could tip an index that comes from a float, a kernel may read any other value."""
    for index in indices:
        if index.error is not None and index.error.any():
            error = np.where(index.error > 0, np.inf, 0 if found.error is None else found.error)
            found = Estimate(*np.broadcast_arrays(found.value, error))
    return found
