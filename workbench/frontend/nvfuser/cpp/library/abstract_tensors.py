"""nvFuser's `AbstractTensor`. It is a vector here, whose items are axes, vectors of axes, or placeholders."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from workbench.arith.expr import Expr
from workbench.frontend.interp.binder import Mismatch
from workbench.frontend.nvfuser.context import Context
from workbench.frontend.nvfuser.cpp.overloads import convert, function, method
from workbench.frontend.nvfuser.cpp.values import AxisRef
from workbench.ir.domain import ParallelType
from workbench.ir.transforms import SwizzleType
from workbench.schedule.abstract_tensor import Dimension, Dimensions, unzipped, zipped
from workbench.schedule.builder import ScheduleBuilder


def _dimension(c: Context, item: Any) -> Dimension:
    if isinstance(item, list):
        return [_dimension(c, each) for each in item] or None
    c.spend(1)
    return None if item is None else c.domain(convert(c, item, AxisRef)).id


def _item(c: Context, dimension: Dimension) -> Any:
    if isinstance(dimension, list):
        return [_item(c, each) for each in dimension]
    return None if dimension is None else AxisRef(c.state.owners[dimension], dimension)


def _transform(c: Context, tensor: list[Any], change: Callable[[Dimensions], None]) -> list[Any]:
    c.require_certain()
    change(dimensions := Dimensions(ScheduleBuilder(c.state), [_dimension(c, item) for item in tensor]))
    for taken in dimensions.builder.transitions:
        c.take(taken.step)
    tensor[:] = [_item(c, each) for each in dimensions.items]
    return tensor


@function("AbstractTensor")
def abstract_tensor(c: Context, *items: Any) -> list[Any]:
    listed = items[0] if len(items) == 1 and isinstance(items[0], list) else items
    return [_item(c, _dimension(c, item)) for item in listed]


@function("AbstractTensor::zip")
def zip_rows(c: Context, rows: list[list[Any]]) -> list[Any]:
    return abstract_tensor(c, zipped(rows))


@method("unzip")
def unzip(c: Context, tensor: list[Any]) -> list[Any]:
    return unzipped(abstract_tensor(c, tensor))


@method("addRow")
def add_row(c: Context, tensor: list[Any], row: list[Any]) -> list[Any]:
    if not all(isinstance(item, list) for item in tensor):
        raise Mismatch
    c.require_certain()
    tensor[:] = zip_rows(c, [*unzipped(tensor), row])
    return tensor


@method("strip")
def strip(c: Context, tensor: list[Any]) -> list[Any]:
    c.require_certain()
    tensor[:] = [item for item in tensor if item is not None]
    return tensor


@method("split")
def split(c: Context, tensor: list[Any], axis: int, factor: Expr, inner: bool = True) -> list[Any]:
    return _transform(c, tensor, lambda each: each.split(axis, factor, inner))


@method("merge")
def merge(c: Context, tensor: list[Any], outer: int, inner: int | None = None) -> list[Any]:
    return _transform(c, tensor, lambda each: each.merge(outer, inner))


@method("flatten")
def flatten(c: Context, tensor: list[Any], start: int = 0, end: int = -1) -> list[Any]:
    return _transform(c, tensor, lambda each: each.flatten(start, end))


@method("swizzle")
def swizzle(c: Context, tensor: list[Any], kind: SwizzleType, x: int, y: int) -> list[Any]:
    return _transform(c, tensor, lambda each: each.swizzle(x, y, kind))


@method("parallelize")
def parallelize(c: Context, tensor: list[Any], axis: int, parallel: ParallelType) -> list[Any]:
    return _transform(c, tensor, lambda each: each.parallelize(axis, parallel))


@method("reorder")
def reorder(c: Context, tensor: list[Any], moves: list[tuple[int, int]]) -> list[Any]:
    return _transform(c, tensor, lambda each: each.reorder(moves))


@method("reorder")
def reorder_all(c: Context, tensor: list[Any], places: list[int]) -> list[Any]:
    return reorder(c, tensor, list(enumerate(places)))
