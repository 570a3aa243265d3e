"""The reference at a sample of each output's elements, for calls too large to evaluate whole.

A sample is a set of indices along each axis. Going from the outputs to the inputs gives the indices that
each producer must supply, and only those are evaluated: at the call's own sizes, on its own data.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import cast

import numpy as np

from workbench.arith.expr import Expr, walk
from workbench.backends.reference.arithmetic import Arithmetic, Estimate, working
from workbench.backends.reference.compare import mismatches
from workbench.backends.reference.evaluate import Slab, evaluate
from workbench.backends.runtime.arrays import Array, on_host
from workbench.backends.runtime.call import Call
from workbench.backends.runtime.cancel import raise_if_cancelled
from workbench.diagnostics import Diagnostic
from workbench.ir.op import Load, Reduced, TensorId
from workbench.ir.tensor import Tensor

Picks = tuple[Array, ...]  # sorted indices, for each axis of an array

BUDGET = 1 << 25  # scalar operations, which take the reference a few tenths of a second
_FEWEST, _MOST = 1 << 6, 1 << 17  # elements of one output
_SLAB = 1 << 18  # points
_UNCHECKED = np.asarray(False)  # no point is active, so none is held to the bounds


@dataclass(frozen=True, slots=True)
class Expected:
    """The outputs of a call: whole, or at `picks` alone. `share` is the part of the elements that it has."""

    estimates: Sequence[Estimate]
    picks: Sequence[Picks] | None = None
    share: float = 1.0

    def problems(self, call: Call, outputs: Sequence[Array], device: str) -> list[Diagnostic]:
        if self.picks is None:
            return mismatches(call.state, outputs, self.estimates, device)
        sampled = [np.asarray(out[np.ix_(*picks)]) for out, picks in zip(outputs, self.picks, strict=True)]
        return mismatches(call.state, sampled, self.estimates, device, self.picks)


def expected_outputs(call: Call, budget: int = BUDGET) -> Expected:
    """Whole if that fits the budget, or if every element needs nearly all the work, as in a total."""
    state = call.state
    shapes = {tensor.id: call.binding.stored_shape(tensor) for tensor in state.live}
    whole = _work(call, shapes)
    if whole > budget and all(_points(call, id_, shape) for id_, shape in shapes.items()):
        elements = sum(math.prod(shapes[id_]) for id_ in state.outputs)
        picks, needed, work = _affordable(call, min(max(elements * budget // whole, _FEWEST), _MOST), budget)
        if work < whole / 2:
            values = _evaluate_at(call, needed)
            estimates = [values[id_].map(itemgetter(np.ix_(*picks[id_]))) for id_ in state.outputs]
            share = sum(estimate.value.size for estimate in estimates) / elements
            return Expected(estimates, [picks[id_] for id_ in state.outputs], share)
    return Expected(evaluate(call, with_bounds=True))


def _affordable(
    call: Call, count: int, budget: int
) -> tuple[dict[TensorId, Picks], dict[TensorId, Picks], int]:
    """The picks of the outputs, what they need of each tensor, and the work that takes."""
    while True:
        picks = {
            id_: _sample(call.binding.stored_shape(call.state[id_]), count) for id_ in call.state.outputs
        }
        needed = _needed(call, picks)
        work = _work(call, {id_: tuple(map(len, indices)) for id_, indices in needed.items()})
        if work <= budget or count <= _FEWEST:
            return picks, needed, work
        count = max(min(count * budget // work, count // 2), _FEWEST)


def _work(call: Call, shapes: Mapping[TensorId, tuple[int, ...]]) -> int:
    total = 0
    for id_, shape in shapes.items():
        tensor = call.state[id_]
        total += _points(call, id_, shape) * (len(list(walk(*tensor.op.expressions))) if tensor.op else 1)
    return total


def _points(call: Call, id_: TensorId, shape: Sequence[int]) -> int:
    tensor = call.state[id_]
    reduced = [axis.extent for axis in tensor.domain(tensor.logical) if axis.is_reduction]
    return math.prod(shape) * math.prod(map(call.binding.evaluate, reduced))


def _sample(shape: Sequence[int], count: int) -> Picks:
    """About `count` elements: both ends of each axis, where the tails of tiles are, and some between."""
    rng, picks, left = np.random.default_rng(0), {}, float(count)
    for place, axis in enumerate(np.argsort(shape).tolist()):
        size = shape[axis]
        taken = min(size, max(round(left ** (1 / (len(shape) - place))), 3))
        left, end = left / taken, max(taken // 4, 1)
        between = rng.choice(max(size - 2 * end, 0), max(taken - 2 * end, 0), replace=False) + end
        picks[axis] = _distinct(np.r_[0:end, between, size - end : size])
    return tuple(picks[axis] for axis in range(len(shape)))


def _distinct(*indices: Array) -> Array:
    """As `np.unique` does, but it hashes, which is many times slower on indices that are nearly in order."""
    ordered = np.sort(np.concatenate([np.ravel(part) for part in indices]), kind="stable")
    return np.asarray(ordered[np.r_[True, ordered[1:] != ordered[:-1]]])


def _needed(call: Call, wanted: Mapping[TensorId, Picks]) -> dict[TensorId, Picks]:
    state, needed = call.state, dict(wanted)

    def add(tensor: Tensor, picks: Picks) -> None:
        for id_ in (tensor.id, *tensor.siblings):
            needed[id_] = tuple(map(_distinct, needed[id_], picks)) if id_ in needed else picks

    for id_, picks in wanted.items():
        add(state[id_], picks)
    for tensor in reversed(state.live):
        if tensor.op and tensor.id in needed:
            raise_if_cancelled()
            points = _Points(tensor, _domain(call, tensor, needed[tensor.id]), call, {})
            for load in tensor.op.loads:
                add(state[load.tensor], points.reach(load))
    return needed


def _domain(call: Call, tensor: Tensor, picks: Picks) -> list[Array]:
    """The indices along each logical axis. A reduction takes all of its own."""
    chosen = dict(zip(tensor.visible, picks, strict=True))
    return [
        chosen[axis] if axis in chosen else np.arange(call.binding.evaluate(tensor.axes[axis].extent))
        for axis in tensor.logical
    ]


def _evaluate_at(call: Call, needed: Mapping[TensorId, Picks]) -> dict[TensorId, Estimate]:
    tensors = [tensor for tensor in call.state.live if tensor.id in needed]
    readers = Counter(producer for tensor in tensors for producer in tensor.producers)
    done: dict[TensorId, Estimate] = {}
    with np.errstate(all="ignore"):
        for tensor in tensors:
            held = needed[tensor.id]
            if tensor.op is None:
                cells = on_host(call.arrays[tensor.id])[np.ix_(*held)]
                done[tensor.id] = _sparse(call, tensor.id, Estimate(working(cells, tensor.dtype)), held)
            elif tensor.id not in done:
                for id_, result in zip(tensor.op.outputs, _op(call, tensor, held, done), strict=True):
                    done[id_] = _sparse(call, id_, result, held)
            readers.subtract(tensor.producers)
            for producer in tensor.producers:
                if not readers[producer] and producer not in call.state.output_ids:
                    del done[producer]
    return done


def _op(call: Call, tensor: Tensor, picks: Picks, done: Mapping[TensorId, Estimate]) -> Iterator[Estimate]:
    domain = _domain(call, tensor, picks)
    if not tensor.visible:
        yield from _Points(tensor, domain, call, done).results()
        return
    axis = int(np.argmax([len(indices) for indices in picks]))
    cut, slabs = tensor.logical.index(tensor.visible[axis]), []
    for part in np.array_split(domain[cut], min(-(-math.prod(map(len, domain)) // _SLAB), len(domain[cut]))):
        raise_if_cancelled()
        slabs.append(_Points(tensor, [*domain[:cut], part, *domain[cut + 1 :]], call, done).results())
    for pieces in zip(*slabs, strict=True):
        errors = [piece.error for piece in pieces if piece.error is not None]
        values = np.concatenate([piece.value for piece in pieces], axis)
        yield Estimate(values, np.concatenate(errors, axis) if errors else None)


class _Sparse:
    """Stands in for an array of which only the cells at `held` were evaluated."""

    def __init__(self, cells: Array, held: Picks, shape: tuple[int, ...]) -> None:
        self._cells, self._held = cells, held
        self.shape, self.size, self.dtype = shape, math.prod(shape), cells.dtype

    def __getitem__(self, indices: Sequence[Array]) -> Array:
        pairs = zip(self._held, indices, strict=True)
        return np.asarray(self._cells[tuple(np.searchsorted(held, at) for held, at in pairs)])


def _sparse(call: Call, id_: TensorId, cells: Estimate, held: Picks) -> Estimate:
    shape = call.binding.stored_shape(call.state[id_])
    return cells.map(lambda part: cast(Array, _Sparse(part, held, shape)))


class _Points(Slab):
    """A slab whose indices need not be neighbours."""

    def __init__(
        self,
        tensor: Tensor,
        domain: Sequence[Array],
        call: Call,
        done: Mapping[TensorId, Estimate],
    ) -> None:
        self._domain = domain
        super().__init__(tensor, [range(1) for _ in domain], call, Arithmetic(with_bounds=True), done)
        self._shape = tuple(map(len, domain))

    def _find_root_indices(self) -> None:
        # Two meshes, since a load at the very arrays of `_mesh` would be taken as a slice.
        self._mesh = np.ix_(*self._domain)
        self._at.update(zip(self._tensor.logical, np.ix_(*self._domain), strict=True))
        super()._find_root_indices()

    def _finished(self, epilogue: Expr, total: Estimate, axes: tuple[int, ...]) -> Estimate:
        domain = [indices[:1] if k in axes else indices for k, indices in enumerate(self._domain)]
        elements = _Points(self._tensor, domain, self._arguments, self._done)
        elements._total = total.map(lambda part: np.expand_dims(part, axes))
        value = elements._value(epilogue, elements._exists)
        return value.map(lambda part: np.broadcast_to(part, elements._shape).squeeze(axes))

    def reach(self, load: Load) -> Picks:
        """The indices that a load takes along each axis. One that comes from data could be any."""
        shape = self._arguments.binding.stored_shape(self._arguments.state[load.tensor])
        with np.errstate(all="ignore"):
            return tuple(
                np.arange(size)
                if any(isinstance(part, Load | Reduced) for part in walk(index))
                else _distinct(np.clip(self._value(index, _UNCHECKED).value, 0, size - 1))
                for index, size in zip(load.indices, shape, strict=True)
            )
