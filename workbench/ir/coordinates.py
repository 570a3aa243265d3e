"""Indices carried across a tensor's transforms, as expressions over symbolic extents."""

from __future__ import annotations

from collections.abc import Mapping

from workbench.arith.evaluate import fold
from workbench.arith.expr import Expr, as_int
from workbench.ir.domain import AxisId, Merge, Split
from workbench.ir.tensor import Tensor


def root_indices(tensor: Tensor, given: Mapping[AxisId, Expr]) -> dict[AxisId, Expr]:
    """`given`, and the index along each axis that those were made from."""
    at = dict(given)
    for transform in reversed(tensor.transforms):
        if not all(axis in at for axis in transform.outputs):
            continue
        if isinstance(transform, Split):
            at[transform.source] = (
                at[transform.outer] * tensor.axes[transform.inner].extent + at[transform.inner]
            )
        elif isinstance(transform, Merge):
            size = tensor.axes[transform.inner].extent
            at[transform.outer], at[transform.inner] = (
                at[transform.merged] // size,
                at[transform.merged] % size,
            )
        else:
            at[transform.source] = fold("sub", at[transform.resized], transform.left)
    return at


def loop_indices(tensor: Tensor, given: Mapping[AxisId, Expr]) -> dict[AxisId, Expr]:
    """`given`, and the index along each axis that is made from those."""
    at = dict(given)
    for transform in tensor.transforms:
        if not all(axis in at for axis in transform.inputs):
            continue
        if isinstance(transform, Split):
            size = tensor.axes[transform.inner].extent
            at[transform.outer], at[transform.inner] = (
                at[transform.source] // size,
                at[transform.source] % size,
            )
        elif isinstance(transform, Merge):
            at[transform.merged] = (
                at[transform.outer] * tensor.axes[transform.inner].extent + at[transform.inner]
            )
        else:
            at[transform.resized] = fold("add", at[transform.source], transform.left)
    return at


def overrun_tests(tensor: Tensor, at: Mapping[AxisId, Expr]) -> dict[AxisId, Expr]:
    """For each axis in `at` whose split is there too and may not divide, the test that its index is real."""
    tests = {}
    for split in tensor.transforms:
        if isinstance(split, Split) and split.outer in at and split.inner in at:
            size, outer, inner = (tensor.axes[axis].extent for axis in (split.source, *split.outputs))
            if as_int(size) is None or fold("mul", outer, inner) != size:
                tests[split.source] = at[split.source] < size
    return tests
