"""`BoundedDirectionalTransformPropagator`, which propagates only to the tensors on the way to some others."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from workbench.analysis.dataflow import reachable
from workbench.frontend.interp.binder import Mismatch
from workbench.frontend.nvfuser.context import Context
from workbench.frontend.nvfuser.cpp.overloads import function, method
from workbench.ids import TensorId
from workbench.ir.domain import ParallelType
from workbench.ir.python_syntax import TensorRef
from workbench.schedule.policies.propagate import ParallelizeLike, Propagate

_CLASS = "scheduler_utils::BoundedDirectionalTransformPropagator"
_Neighbours = Callable[[TensorId], Iterable[TensorId]]


@dataclass(frozen=True, slots=True)
class Options:
    includes_boundary: bool = False
    parallel_position: int | None = None  # how many loops also pass on their parallel types


@function(f"{_CLASS}::Options")
def options(c: Context) -> Options:
    return Options()


@method("propagateParallelType")
def with_parallel_types(c: Context, options: Options, position: int = -1) -> Options:
    return replace(options, parallel_position=position)


@method("propagateToBoundary")
def with_boundary(c: Context, options: Options) -> Options:
    return replace(options, includes_boundary=True)


@function(f"{_CLASS}::backward")
def backward(
    c: Context, tv: TensorRef, position: int, to: list[TensorRef], options: Options | None = None
) -> None:
    inputs = [TensorRef(tensor.id) for tensor in c.state if tensor.is_input]
    _propagate(c, tv, position, to or inputs, [], options or Options())


@function(f"{_CLASS}::forward")
def forward(
    c: Context, tv: TensorRef, position: int, to: list[TensorRef], options: Options | None = None
) -> None:
    if not to:
        raise Mismatch
    _propagate(c, tv, position, [], to, options or Options())


@function(f"{_CLASS}::bothWays")
def both_ways(
    c: Context,
    tv: TensorRef,
    position: int,
    back_to: list[TensorRef],
    on_to: list[TensorRef],
    options: Options | None = None,
) -> None:
    if not (back_to and on_to):
        raise Mismatch
    _propagate(c, tv, position, back_to, on_to, options or Options())


def _propagate(
    c: Context, tv: TensorRef, position: int, back: list[TensorRef], on: list[TensorRef], options: Options
) -> None:
    def producers(tensor: TensorId) -> Iterable[TensorId]:
        return c.state[tensor].producers

    def consumers(tensor: TensorId) -> Iterable[TensorId]:
        return c.state[tensor].consumers

    # On the way back, nvFuser looks no further than the first tensor of the boundary.
    before = set(reachable([tv.id], lambda tensor: () if TensorRef(tensor) in back else producers(tensor)))
    selected = _between(before, back, producers, consumers, options)
    selected |= _between(set(reachable([tv.id], consumers)), on, consumers, producers, options)
    c.take(Propagate(tv.id, position, tuple(sorted(selected))))
    if options.parallel_position is not None:
        types = tuple(each for each in ParallelType if each.value not in ("Vectorize", "Mma"))
        c.take(ParallelizeLike(tv.id, options.parallel_position, tuple(sorted(selected)) or None, types))


def _between(
    beyond: set[TensorId], boundary: list[TensorRef], away: _Neighbours, back: _Neighbours, options: Options
) -> set[TensorId]:
    """Those of `beyond` that lead to the boundary. One of the boundary counts if it is on another's path."""
    ends = beyond & {tensor.id for tensor in boundary}
    between = set(reachable(ends, lambda tensor: beyond.intersection(back(tensor))))
    return between - {end for end in ends if not options.includes_boundary and between.isdisjoint(away(end))}
