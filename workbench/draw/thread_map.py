"""Which thread touches which element of a tensor, and when. It is worked out from the kernel's indices and
predicates, and nothing runs. Time is counted as if all threads kept in step, a statement at a time.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workbench.arith.evaluate import evaluate_at
from workbench.arith.expr import ZERO, Call, Const, Expr, Var, all_of, call
from workbench.arith.prover import all_points, is_static
from workbench.backends.runtime.cancel import raise_if_cancelled
from workbench.diagnostics import Kind, refusal
from workbench.ids import TensorId
from workbench.ir.domain import ParallelType
from workbench.ir.state import State
from workbench.ir.tensor import Tensor
from workbench.lower import kernel_ir
from workbench.lower.binding import Binding, dense_strides, offset
from workbench.lower.kernel_ir import Cell, For, If, Kernel, Program, Repeat, Statement, Store, VectorCopy

MOST_TRIED = 40_000_000  # accesses to the whole tensor, over all threads
MOST_SHOWN = 50_000  # accesses in the window
MOST_COLUMNS, FEW_COLUMNS = 128, 32  # in a window, and in one whose cells must be easy to read
_ROWS, _WRAP = 32, 64
_FIELDS = ("row", "column", "moment", "block", "thread", "access")


@dataclass(frozen=True, slots=True)
class Place:
    """A statement runs at moment `start`, plus `index * period` for each loop around it."""

    kernel: Kernel | None = None
    start: int = 0
    loops: tuple[tuple[Var, int], ...] = ()  # outermost first, each with its period
    predicates: tuple[Expr, ...] = ()  # it runs only where all of them hold

    def under(self, predicate: Expr) -> Place:
        return replace(self, predicates=(*self.predicates, predicate))


@dataclass(frozen=True, slots=True)
class Access:
    """One load or store in a kernel, made while computing the tensor `computing`."""

    cell: Cell
    writes: bool
    computing: TensorId
    place: Place
    lanes: tuple[Var, ...] = ()  # of a vector, which moves at one moment


@dataclass(frozen=True, slots=True)
class Window:
    """A part of the tensor, laid out in `rows` of `columns` elements in row-major order."""

    rows: int
    columns: int
    top: int
    left: int
    height: int
    width: int

    def holds(self, rows: Any, columns: Any) -> Any:
        down, across = rows - self.top, columns - self.left
        return (down >= 0) & (down < self.height) & (across >= 0) & (across < self.width)

    def cells(self, rows: Any, columns: Any) -> Any:
        """The numbers of elements within the window, in row-major order."""
        return (rows - self.top) * self.width + columns - self.left


@dataclass(frozen=True)
class Touches:
    """`events` has a column for each of row, column, moment, block, thread and the number of the access."""

    shape: tuple[int, ...]
    window: Window
    accesses: Sequence[Access]
    events: dict[str, NDArray[np.int64]]
    notes: tuple[str, ...]


def touches_of(
    state: State,
    binding: Binding,
    program: Program,
    tensor: Tensor,
    writes: bool,
    top: int = 0,
    left: int = 0,
    width: int = MOST_COLUMNS,
    thread: Mapping[ParallelType, int] | None = None,
) -> Touches:
    """The reads or the writes of the window of `tensor` that starts at this row and column.

    Given the indices of a `thread`, they are those of that thread alone.

    >>> f = wb.Fusion()
    >>> y = f.output(wb.neg(f.input("x", (8,)))).split(0, 4).parallelize(1, "TIDx")
    >>> binding = Binding.of(f._state, {})
    >>> events = touches_of(f._state, binding, f.kernel().program, y._ir, writes=True).events
    >>> events["column"].tolist(), events["thread"].tolist()
    ([0, 1, 2, 3, 4, 5, 6, 7], [0, 1, 2, 3, 0, 1, 2, 3])
    """
    shape = binding.stored_shape(tensor)
    whole = [
        access
        for access in accesses_to(program, tensor.id)
        if access.writes == writes and access.cell.buffer.shape == shape and _holds_elements(access)
    ]
    accesses = [a for a in whole if all(map(is_static, (_element(a, binding, tensor), *a.place.predicates)))]
    unknown = dict.fromkeys(state[a.computing].name for a in whole if a not in accesses)
    notes = [f"The elements that {name} accesses depend on the data, and are not shown." for name in unknown]
    if (tried := sum(math.prod(var.extent for var in _variables(a)) for a in accesses)) > MOST_TRIED:
        message = (
            f"The kernel has up to {tried:,} accesses to {tensor.name}, and the map follows at most "
            f"{MOST_TRIED:,}. Use smaller sizes, with set_sizes if they are symbolic."
        )
        raise refusal(Kind.TOO_LARGE_TO_MAP, message, tensors=[tensor.id])
    window, events = _window(shape, top, left, width), np.empty((len(_FIELDS), 0), np.int64)
    for number, access in enumerate(accesses if math.prod(shape) else []):
        for chunk in _events(access, number, _element(access, binding, tensor), window):
            is_kept = window.holds(*chunk[:2]) & (thread is None or _is_of(thread, access, chunk))
            events = np.hstack([events, chunk[:, is_kept]])
            window, events = _narrowed(window, events, tensor)
    events = events[:, np.lexsort(events[[4, 3, 2]])]
    return Touches(shape, window, accesses, dict(zip(_FIELDS, events, strict=True)), tuple(notes))


def corner_near(shape: Sequence[int], element: Sequence[int]) -> tuple[tuple[int, int], tuple[int, int]]:
    """The corner of the page of `FEW_COLUMNS` that has this element, and the element's own row and column.

    >>> corner_near((100, 200), (40, 3))
    ((32, 0), (40, 3))
    """
    number = sum(index * stride for index, stride in zip(element, dense_strides(shape), strict=True))
    row, column = divmod(number, _window(shape, 0, 0, 1).columns)
    return (row - row % _ROWS, column - column % FEW_COLUMNS), (row, column)


def _is_of(thread: Mapping[ParallelType, int], access: Access, events: NDArray[np.int64]) -> Any:
    """Which of an access's events are those of the thread with these indices."""
    size = [variable.extent for variable in _variables(access)]
    at = [thread.get(parallel, 0) for parallel in (*kernel_ir.BLOCK_TYPES, *kernel_ir.THREAD_TYPES)]
    block, own = (at[k] + size[k] * (at[k + 1] + size[k + 1] * at[k + 2]) for k in (0, 3))
    return (events[3] == block) & (events[4] == own)


def _holds_elements(access: Access) -> bool:
    """And not a reduction's partial results, or a vector on its way."""
    return access.cell.element is not None or access.cell.buffer.role is kernel_ir.Role.INPUT


def _element(access: Access, binding: Binding, tensor: Tensor) -> Expr:
    """An input's cell tells only its place in memory, which is dense but may be in another order."""
    cell, shape = access.cell, access.cell.buffer.shape
    if cell.element is not None:
        return cell.element
    if packing := binding.packing(tensor):
        return offset(packing.element(cell.index), dense_strides(shape))
    axes = zip(shape, binding.strides(tensor), dense_strides(shape), strict=True)
    return sum(
        (cell.index // stride % size * dense for size, stride, dense in axes if size > 1 and stride), ZERO
    )


def _window(shape: Sequence[int], top: int, left: int, width: int) -> Window:
    long = [size for size in shape if size > 1] or [1]
    columns = long[-1] if len(long) > 1 else min(long[0], _WRAP)
    rows = -(-math.prod(shape) // columns)
    top, left = max(min(top, rows - 1), 0), max(min(left, columns - 1), 0)
    return Window(rows, columns, top, left, min(_ROWS, rows - top), min(width, columns - left))


def _variables(access: Access) -> list[Var]:
    assert access.place.kernel
    launch = map(access.place.kernel.launch.var, (*kernel_ir.BLOCK_TYPES, *kernel_ir.THREAD_TYPES))
    return [*launch, *(var for var, _ in access.place.loops), *access.lanes]


def _events(access: Access, number: int, element: Expr, window: Window) -> Iterator[NDArray[np.int64]]:
    variables, place = _variables(access), access.place
    moment = sum((var * period for var, period in place.loops), ZERO) + place.start
    block, thread = (x + x.extent * (y + y.extent * z) for x, y, z in (variables[:3], variables[3:6]))
    for values in all_points(variables):
        raise_if_cancelled()
        elements, is_run, _ = np.broadcast_arrays(
            evaluate_at(element, values), evaluate_at(all_of(place.predicates), values), values[variables[0]]
        )
        # Only an incorrect schedule accesses memory outside the tensor, and the checker says so.
        size = math.prod(access.cell.buffer.shape)
        rows, columns = np.divmod(elements, window.columns)
        kept = is_run & (elements < size) & window.holds(rows, columns)
        points: dict[Expr, Any] = {var: values[var][kept] for var in variables}
        parts = [rows[kept], columns[kept], *(evaluate_at(expr, points) for expr in (moment, block, thread))]
        yield np.array(np.broadcast_arrays(*parts, np.int64(number)))


def _narrowed(window: Window, events: NDArray[np.int64], tensor: Tensor) -> tuple[Window, NDArray[np.int64]]:
    """A window is shown whole or not at all, so it shrinks until its accesses are few enough."""
    while events.shape[1] > MOST_SHOWN:
        if window.height == window.width == 1:
            message = (
                f"One element of {tensor.name} is accessed over {MOST_SHOWN:,} times, which is more than "
                "the map shows. Use smaller sizes, with set_sizes if they are symbolic."
            )
            raise refusal(Kind.TOO_LARGE_TO_MAP, message, tensors=[tensor.id])
        side = "height" if window.height > 1 else "width"
        window = replace(window, **{side: -(-getattr(window, side) // 2)})
        events = events[:, window.holds(*events[:2])]
    return window, events


def accesses_to(program: Program, tensor: TensorId) -> list[Access]:
    """A reduction's updates are writes. Clearing its total, and reading that to add to it, are left out."""
    stores = [s for k in program.kernels for s in kernel_ir.statements(k.body) if isinstance(s, Store)]
    totals = {cell.buffer for s in stores for cell in s.cells if cell in kernel_ir.read(s)}
    found = []
    for statement, place in _placed(program.body, Place()):
        lanes = (statement.lane,) if isinstance(statement, VectorCopy) else ()
        [store] = statement.as_loop().body if isinstance(statement, VectorCopy) else [statement]
        assert isinstance(store, Store)
        if store.cells[0].buffer in totals and all(isinstance(value, Const) for value in store.values):
            continue
        loads = [pair for pair in _loads(store.values, place) if pair[0] not in store.cells]
        found += [Access(cell, False, store.tensor, where, lanes) for cell, where in dict.fromkeys(loads)]
        found += [Access(cell, True, store.tensor, place, lanes) for cell in store.cells]
    return [access for access in found if access.cell.buffer.tensor == tensor]


def _duration(items: Sequence[Statement | Kernel | Repeat]) -> int:
    total = 0
    for item in items:
        match item:
            case For(var, body) | Repeat(var, body):
                total += var.extent * _duration(body)
            case If(_, body, otherwise):
                total += _duration(body) + _duration(otherwise)
            case Kernel():
                total += _duration(item.body)
            case Store() | VectorCopy():
                total += 1
    return total


def _placed(
    items: Sequence[Statement | Kernel | Repeat], at: Place
) -> Iterator[tuple[Store | VectorCopy, Place]]:
    for item in items:
        match item:
            case For(var, body) | Repeat(var, body):
                yield from _placed(body, replace(at, loops=(*at.loops, (var, _duration(body)))))
            case If(condition, body, otherwise):
                yield from _placed(body, at.under(condition))
                later = replace(at, start=at.start + _duration(body))
                yield from _placed(otherwise, later.under(call("not", condition)))
            case Kernel():
                yield from _placed(item.body, replace(at, kernel=item))
            case Store() | VectorCopy():
                yield item, at
        at = replace(at, start=at.start + _duration([item]))


def _loads(exprs: Sequence[Expr], at: Place) -> Iterator[tuple[Cell, Place]]:
    """Only the chosen side of a `where` is read."""
    for expr in exprs:
        if isinstance(expr, Cell):
            yield from [(expr, at), *_loads([expr.index], at)]
        elif isinstance(expr, Call) and expr.function == "where":
            condition, then, otherwise = expr.args
            yield from _loads([condition], at)
            yield from _loads([then], at.under(condition))
            yield from _loads([otherwise], at.under(call("not", condition)))
        else:
            yield from _loads(expr.children, at)
