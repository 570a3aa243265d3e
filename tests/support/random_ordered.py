"""Random schedules of updates, scatters, scans, sorts, random numbers, attention and 8-bit floats."""

import workbench as wb
from support import random_fusions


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


def _in_8_bits(rng, x):
    """An input is rounded, since a computed value may fall on either side of a tie."""
    given = x._fusion.input(f"x{len(x._fusion.inputs)}", x.shape, rng.choice(["float32", "float8_e5m2"]))
    return x + wb.cast(wb.cast(given, rng.choice(["float8_e4m3fn", "float8_e5m2"])), "float32")


_OPS = {
    "scan": lambda rng, x: wb.scan(x, _axis(rng, x), rng.choice(["add", "add", "max", "min"])),
    "argsort": lambda rng, x: wb.argsort(x, _axis(rng, x), rng.random() < 0.5),
    "topk": _topk,
    "scatter": _scatter,
    "update #1": _recurrence,
    "update #2": _histogram,
    "update #3": _argmax,
    "random numbers #1": lambda rng, x: x + rng.choice([x._fusion.uniform, x._fusion.normal])(x.shape),
    "random numbers #2": lambda rng, x: rng.choice(wb.dropout(x, 0.3)),
    "attention": lambda rng, x: rng.choice(wb.sdpa(x, x, x, is_causal=rng.random() < 0.5)),
    "8-bit floats": _in_8_bits,
}


def _adapted(op):
    return lambda draw, x, *_: op(draw.rng, x) if x.shape else None


class SpecialOpsDraw(random_fusions.Draw):
    """About half of its ops are these, and the others are the common ones."""

    def __init__(self, rng):
        own = {f"{name} #{copy}": _adapted(op) for name, op in _OPS.items() for copy in range(2)}
        super().__init__(rng, random_fusions.OPS | own)
