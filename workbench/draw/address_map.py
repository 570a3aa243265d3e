"""Where each element of a tensor lies, and the bank conflicts of its accesses. Nothing runs.

A tensor on chip holds a tile at a time. Its map is that of the first block's first tile.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice, product
from typing import Any

import numpy as np

from workbench.arith.evaluate import evaluate_at
from workbench.arith.expr import Expr, Var, all_of, find
from workbench.arith.prover import is_static, volume
from workbench.backends.runtime.call import lower_binding
from workbench.diagnostics import Kind, refusal
from workbench.draw.thread_map import Access, accesses_to
from workbench.ids import TensorId
from workbench.ir.python_syntax import handle
from workbench.ir.state import State, per_state
from workbench.ir.tensor import Memory, Tensor
from workbench.ir.transforms import Swizzle, SwizzleType
from workbench.lower.binding import Binding, dense_strides, offset
from workbench.lower.device import H100
from workbench.lower.kernel_ir import THREAD_TYPES
from workbench.lower.plan.allocation import spanned_loops
from workbench.lower.plan.plan import make_plans
from workbench.lower.requests import Integers, bank_ways

_MOST_CELLS = 1 << 22  # of a buffer on chip
_SAMPLED_ITERATIONS = 64


@dataclass(frozen=True, slots=True)
class Conflict:
    """The worst request of one access to shared memory. `ways` is None where data picks the cells."""

    computing: TensorId
    writes: bool
    width: int  # of each thread's vector
    ways: int | None
    cells: frozenset[int] = frozenset()


@dataclass(frozen=True)
class Tile:
    """The elements that a buffer of `size` cells holds at a time, which are among those of a box.

    `indices` has the box's indices along each axis. `lookup` takes arrays of places in it to addresses, or
    to -1 where the buffer lacks the element.
    """

    tensor: Tensor
    memory: Memory
    size: int
    indices: Sequence[range | Integers]
    lookup: Callable[[Sequence[Integers]], Integers]
    conflicts: tuple[Conflict, ...] = ()

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.indices))

    def banks(self, addresses: Integers) -> Integers:
        """The bank in which each of these cells starts."""
        words = addresses * self.tensor.dtype.itemsize // H100.bank_bytes
        return np.where(addresses < 0, -1, words % H100.banks)


def tile_of(state: State, binding: Binding, tensor: Tensor) -> Tile:
    """The map of one tensor, at the sizes of a call.

    >>> f = wb.Fusion()
    >>> x = f.input("x", (2, 3), order=[1, 0])
    >>> tile_of(f._state, Binding(), x._ir).lookup(np.ix_(range(2), range(3))).tolist()
    [[0, 2, 4], [1, 3, 5]]
    """
    if state.memory(tensor) is not Memory.GLOBAL:
        return _on_chip(state, binding, tensor)
    shape, packing = binding.stored_shape(tensor), binding.packing(tensor)
    element = [Var(f"axis{place}", max(size, 1)) for place, size in enumerate(shape)]
    address = packing.address(element) if packing else offset(element, binding.strides(tensor))

    def lookup(places: Sequence[Integers]) -> Integers:
        points: dict[Expr, Any] = dict(zip(element, places, strict=True))
        return np.broadcast_arrays(evaluate_at(address, points), *places)[0]

    size = binding.evaluate(packing.size) if packing else binding.footprint(tensor)
    return Tile(tensor, Memory.GLOBAL, size, list(map(range, shape)), lookup)


def _on_chip(state: State, binding: Binding, tensor: Tensor) -> Tile:
    plan = next((plan for plan in make_plans(state, binding) if tensor.id in plan.nest.stage_of), None)
    if plan is None:
        message = (
            f"{tensor.name} has no buffer, because no output needs it. Make it an output with "
            f"f.output({handle(tensor.name)})."
        )
        raise refusal(Kind.NOT_COMPUTED, message, tensors=[tensor.id])
    stage, storage = plan.nest.stage_of[tensor.id], plan.storage[tensor.id]
    spanned = list(spanned_loops(state, tensor, plan.nest).values())
    formulas = [stage.write_predicate, storage.cell(stage.element).index, *stage.element]
    if volume(spanned) > _MOST_CELLS or not all(map(is_static, formulas)):
        message = (
            f"The buffer of {tensor.name} cannot be mapped: it has over {_MOST_CELLS:,} cells, or data "
            "decides which elements it holds. Inline it, or use smaller sizes."
        )
        raise refusal(Kind.TOO_LARGE_TO_MAP, message, tensors=[tensor.id])
    points: dict[Expr, Any] = dict.fromkeys(find(Var, *formulas), np.int64(0))
    points |= zip(spanned, np.ix_(*(np.arange(var.extent) for var in spanned)), strict=True)
    is_written, cells, *element = np.broadcast_arrays(*(evaluate_at(x, points) for x in formulas))
    along = [np.unique(index[is_written], return_inverse=True) for index in element]
    strides = dense_strides([len(indices) for indices, _ in along])

    def numbered(places: Sequence[Integers], start: Any = 0) -> Any:
        return sum((place * stride for place, stride in zip(places, strides, strict=True)), start)

    numbers = numbered([places for _, places in along], np.zeros_like(cells[is_written]))
    held, first = np.unique(numbers, return_index=True)
    held, cells = np.append(held, -1), np.append(cells[is_written][first], -1)

    def lookup(places: Sequence[Integers]) -> Integers:
        at = np.searchsorted(held[:-1], wanted := numbered(places))
        return np.where(held[at] == wanted, cells[at], -1)

    memory, indices = state.memory(tensor), [indices for indices, _ in along]
    found = conflicts_of(state, binding, tensor.id) if memory is Memory.SHARED else ()
    return Tile(tensor, memory, storage.buffer.size, indices, lookup, found)


@per_state
def conflicts_of(state: State, binding: Binding, tensor: TensorId) -> tuple[Conflict, ...]:
    """For each access to a tensor in shared memory, the worst of the first block's first iterations."""
    accesses = accesses_to(lower_binding(state, binding)[1].program, tensor)
    worst: dict[tuple[TensorId, bool, int], Conflict] = {}
    for each in (x for a in accesses if a.cell.buffer.memory is Memory.SHARED for x in _conflict(a)):
        key = each.computing, each.writes, each.width  # an unswitched loop has the same access twice
        worst[key] = max(worst.get(key, each), each, key=lambda x: math.inf if x.ways is None else x.ways)
    return tuple(worst.values())


def _conflict(access: Access) -> Iterator[Conflict]:
    """There is none if no thread makes the access in the sampled iterations."""
    assert access.place.kernel
    width, index, launch = volume(access.lanes), access.cell.index, access.place.kernel.launch
    if not is_static(index):
        yield Conflict(access.computing, access.writes, width, None)
        return
    guard = all_of(filter(is_static, access.place.predicates))
    loops = [var for var, _ in access.place.loops if var in find(Var, index, guard)]
    ranges = (range(min(var.extent, _SAMPLED_ITERATIONS)) for var in loops)
    iterations = np.array(list(islice(product(*ranges), _SAMPLED_ITERATIONS)), np.int64)
    threads = np.unravel_index(np.arange(launch.threads), launch.block[::-1])[::-1]
    points: dict[Expr, Any] = dict.fromkeys(find(Var, index, guard), np.int64(0))
    points |= zip(loops, iterations.T[..., None], strict=True)
    points |= zip(map(launch.var, THREAD_TYPES), threads, strict=True)
    starts = np.where(evaluate_at(guard, points), evaluate_at(index, points), -1)
    starts = np.broadcast_to(starts, (len(iterations), launch.threads))
    requests, ways = bank_ways(starts, access.cell.dtype.itemsize, width)
    if len(ways):
        cells = {
            int(start) + lane for start in requests[ways.argmax()] if start >= 0 for lane in range(width)
        }
        yield Conflict(access.computing, access.writes, width, int(ways.max()), frozenset(cells))


def without_swizzles(state: State, tensor: Tensor) -> State | None:
    """The state in which no swizzle moves anything, if this tensor has one that does."""

    def plain(each: Tensor) -> Tensor:
        made = (replace(x, kind=SwizzleType.NONE) if isinstance(x, Swizzle) else x for x in each.transforms)
        return each.with_domains(transforms=tuple(made))

    return None if plain(tensor).transforms == tensor.transforms else state.with_tensors(*map(plain, state))
