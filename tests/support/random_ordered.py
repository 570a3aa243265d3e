"""Updates, scatters, scans and sorts, for the generators of random fusions and random definitions.

`python tests/support/random_ordered.py FIRST LAST` surveys those seeds, and prints what each came to.
"""

import collections
import random
import sys

import workbench as wb
from support import random_definitions, random_fusions


def _axis(rng, x):
    return rng.randrange(len(x.shape))


def _with(indices, axis, index):
    return [*indices[:axis], index, *indices[axis + 1 :]]


def _indices(x, shape, size):
    """Indices below `size` that come from data."""
    drawn = x._fusion.input(f"x{len(x._fusion.inputs)}", shape, "int64")
    return drawn if size is None else wb.remainder(drawn, size)


def _scatter(rng, x):
    axis, combine = _axis(rng, x), rng.choice([None, None, "add", "max"])
    shape = [
        rng.randint(1, n) if isinstance(n, int) and n and (k == axis or rng.random() < 0.2) else n
        for k, n in enumerate(x.shape)
    ]
    source = 1 if rng.random() < 0.3 else wb.slice(x, [0] * len(shape), shape)
    return wb.scatter(x, axis, _indices(x, shape, None), source, combine)


def _recurrence(rng, x):
    axis = _axis(rng, x)
    r, other = wb.reduce_axis((1, x.shape[axis])), wb.set(x)

    def step(*i):
        here, before = _with(i, axis, r), _with(i, axis, r - 1)
        where = other[*here] > 0 if rng.random() < 0.3 else None
        return wb.store(here, wb.maximum(x[*before], other[*here]) + x[*here], over=r, where=where)

    return wb.update(x, step)


def _histogram(rng, x):
    axis = _axis(rng, x)
    r, s, bins = wb.reduce_axis(3), wb.reduce_axis(5), _indices(x, [3, 5], x.shape[axis])

    def step(*i):
        at = _with(i, axis, bins[r, s])
        return wb.store(
            at, x[*at] * rng.choice([1, 2]) + 1 if rng.random() < 0.5 else x[*at] + 1, over=[r, s]
        )

    return wb.update(x, step)


def _argmax(rng, x):
    """Two results, with only pure axes."""
    r, rows = wb.reduce_axis(x.shape[-1]), x.shape[:-1]
    best, place = x._fusion.full(rows, 0, x.dtype), x._fusion.full(rows, -1, "int32")

    def step(*i):
        return wb.store(i, [x[*i, r], r], over=r, where=x[*i, r] > best[i])

    return rng.choice(wb.update([best, place], step))


def _topk(rng, x):
    axis = _axis(rng, x)
    k = rng.randint(0, x.shape[axis]) if isinstance(x.shape[axis], int) else 2
    return rng.choice(wb.topk(x, k, axis, rng.random() < 0.5))


_OPS = {
    "scan": lambda rng, x: wb.scan(x, _axis(rng, x), rng.choice(["add", "add", "max", "min"])),
    "argsort": lambda rng, x: wb.argsort(x, _axis(rng, x), rng.random() < 0.5),
    "topk": _topk,
    "scatter": _scatter,
    "update #1": _recurrence,
    "update #2": _histogram,
    "update #3": _argmax,
}


def _adapted(op):
    return lambda draw, x, *_: op(draw.rng, x) if x.shape else None


def _mixed_into(ops):
    return ops | {f"{name} #{copy}": _adapted(op) for name, op in _OPS.items() for copy in range(2)}


def scheduled_at_random(seed):
    return random_fusions.Draw(random.Random(seed), _mixed_into(random_fusions.OPS))


def unscheduled(seed):
    return random_definitions.Definition(random.Random(seed), 5, _mixed_into(random_definitions.OPS))


def is_ordered(fusion):
    return any(tensor.op and tensor.op.ordered for tensor in fusion._state.live)


if __name__ == "__main__":
    verdicts = collections.Counter()
    for seed in range(*map(int, sys.argv[1:])):
        if is_ordered(fusion := scheduled_at_random(seed).fusion):
            verdicts[random_fusions.verdict(fusion)] += 1
    print(verdicts)
