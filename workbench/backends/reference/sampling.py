"""The reference at a sample of each output's elements, for calls too large to evaluate whole.

A sample is a set of indices along each axis. Going from the outputs to the inputs gives the indices that
each producer must supply, and only those are evaluated: at the call's own sizes, on its own data.
"""

import math
from collections.abc import Sequence
from operator import itemgetter

import numpy as np

from workbench.arith.expr import walk
from workbench.backends.reference.arithmetic import Arithmetic
from workbench.backends.reference.compare import Expected
from workbench.backends.reference.evaluate import NOWHERE, Evaluation, Sample, Slab, evaluate
from workbench.backends.runtime.arrays import Array
from workbench.backends.runtime.call import Call
from workbench.backends.runtime.cancel import raise_if_cancelled
from workbench.ids import TensorId
from workbench.ir.op import Load, Reduced
from workbench.ir.tensor import Tensor

Picks = tuple[Array, ...]  # sorted indices, for each axis of an array

BUDGET = 1 << 25  # scalar operations, which take the reference a few tenths of a second
_FEWEST, _MOST = 1 << 6, 1 << 17  # elements of one output


def expected_outputs(call: Call, budget: int = BUDGET) -> Expected:
    """Whole if that fits the budget, or if every element needs nearly all the work, as in a total."""
    outputs = call.state.outputs
    shapes = [call.binding.stored_shape(call.state[id_]) for id_ in outputs]
    costs, elements = _costs(call, None), sum(map(math.prod, shapes))
    needs_all = any(tensor.op and tensor.op.ordered for tensor in call.state.live)
    if (whole := sum(costs)) > budget and all(costs) and not needs_all:
        count = min(elements * budget // whole, _MOST)
        while True:
            picks = [_sample(shape, max(count, _FEWEST)) for shape in shapes]
            sample = _needed(call, picks)
            if (work := sum(_costs(call, sample))) <= budget or count <= _FEWEST:
                break
            count = min(count * budget // work, count // 2)
        if work < whole / 2:
            # An output that another tensor reads is evaluated at more than its own picks.
            estimates = [
                estimate.map(itemgetter(np.ix_(*map(np.searchsorted, sample[id_], own))))
                for id_, own, estimate in zip(outputs, picks, evaluate(call, True, sample), strict=True)
            ]
            return Expected(estimates, picks, sum(x.value.size for x in estimates) / elements)
    return Expected(evaluate(call, with_bounds=True))


def _costs(call: Call, sample: Sample | None) -> list[int]:
    """The scalar operations that each tensor takes."""
    evaluation = Evaluation(call, Arithmetic(with_bounds=False), sample)
    return [
        math.prod(map(len, evaluation.domain(x))) * (len(list(walk(*x.op.expressions))) if x.op else 1)
        for x in call.state.live
        if sample is None or x.id in sample
    ]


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


def _needed(call: Call, wanted: Sequence[Picks]) -> Sample:
    """The indices that each tensor must supply, for the outputs to be known at the `wanted` ones."""
    state, needed = call.state, dict[TensorId, Picks]()

    def add(tensor: Tensor, picks: Picks) -> None:
        for id_ in (tensor.id, *tensor.siblings):
            needed[id_] = tuple(map(_distinct, needed[id_], picks)) if id_ in needed else picks

    for id_, picks in zip(state.outputs, wanted, strict=True):
        add(state[id_], picks)
    evaluation = Evaluation(call, Arithmetic(with_bounds=False), needed)
    for tensor in reversed(state.live):
        if tensor.op and tensor.id in needed:
            raise_if_cancelled()
            slab = Slab(evaluation, tensor, evaluation.domain(tensor))
            for load in tensor.op.loads:
                add(state[load.tensor], _reach(slab, load, call.binding.stored_shape(state[load.tensor])))
    return needed


@np.errstate(all="ignore")
def _reach(slab: Slab, load: Load, shape: Sequence[int]) -> Picks:
    """The indices that a load takes along each axis. One that comes from data could be any."""
    return tuple(
        np.arange(size)
        if any(isinstance(part, Load | Reduced) for part in walk(index))
        else _distinct(np.clip(slab.value(index, NOWHERE).value, 0, size - 1))
        for index, size in zip(load.indices, shape, strict=True)
    )
