"""Random unscheduled fusions, most with symbolic sizes, and large enough to need several blocks."""

import contextlib

import numpy as np

import workbench as wb

SIZES = [2, 3, 4, 5, 8, 12, 17, 32, 40, 66, 136, 300]
DTYPES = ["float32"] * 6 + ["float16", "bfloat16", "float64"]
MOST_ELEMENTS = 40_000


class Definition:
    """`features` names the ops that it uses. `rng` is a `random.Random`."""

    def __init__(self, rng, most_ops=10, ops=None):
        ops = ops or OPS
        self.rng, self.fusion, self.features = rng, wb.Fusion(), set()
        self._is_symbolic = rng.random() < 0.7
        self._symbols = {}
        shape = [self.size() for _ in range(rng.choice([0, 1, 1, 2, 2, 2, 2, 2, 3, 3, 4]))]
        self.made = [self.input(shape)]
        for _ in range(rng.randint(1, most_ops)):
            name = rng.choice(list(ops))
            with contextlib.suppress(wb.Error):
                result = ops[name](self, self.made[-1] if rng.random() < 0.75 else rng.choice(self.made))
                if result is not None and len(result.shape) <= 4:
                    self.made.append(result)
                    self.features.add(name.split(" #")[0])
        for tensor in [self.made[-1], *rng.sample(self.made, min(rng.choice([0, 0, 1, 2]), len(self.made)))]:
            self.fusion.output(tensor)

    def size(self):
        if self.rng.random() < 0.08:
            return 1
        if not self._is_symbolic:
            return self.rng.choice(SIZES[:9])
        name = f"N{len(self._symbols)}"
        self._symbols[name] = None
        return name

    def input(self, shape, dtype=None):
        rng = self.rng
        order = rng.sample(range(len(shape)), len(shape)) if rng.random() < 0.2 else None
        return self.fusion.input(f"x{len(self.fusion.inputs)}", shape, dtype or rng.choice(DTYPES), order)

    def axes(self, x):
        rank = len(x.shape)
        return (
            [rank - 1] if self.rng.random() < 0.4 else self.rng.sample(range(rank), self.rng.randint(1, rank))
        )

    def peer(self, x):
        """A tensor of the same shape that was made before, or a new input that broadcasts to it."""
        alike = [other for other in self.made if other._ir.shape == x._ir.shape]
        if self.rng.random() < 0.6:
            return self.rng.choice(alike)
        return self.input([n if self.rng.random() < 0.7 else 1 for n in x.shape])

    def arrays(self):
        """Inputs of fresh sizes, some of them strided. None if no sizes were found that fit."""
        for turn in range(12):
            sized = self.fusion.copy()
            choices = SIZES[: len(SIZES) - turn // 2 * 2 + (turn > 9)]
            sized.set_sizes(
                {name: self.rng.choice(choices) for name in self._symbols if name in self._used()}
            )
            if max(_elements(t, sized) for t in sized._state.live) <= MOST_ELEMENTS:
                with contextlib.suppress(wb.Error):
                    return [self._strided(x) for x in sized.example_inputs(self.rng.randrange(100))]
        return None

    def _used(self):
        return {getattr(size, "name", None) for x in self.fusion.inputs for size in x._ir.shape}

    def _strided(self, array):
        if array.ndim == 0 or self.rng.random() < 0.85:
            return array
        return np.repeat(array, 2, axis=-1)[..., ::2] if self.rng.random() < 0.5 else np.asfortranarray(array)


def _elements(tensor, fusion):
    from workbench.arith.evaluate import evaluate

    sizes = (evaluate(axis.size, fusion._state.sizes) or 1 for axis in tensor.domain(tensor.logical))
    return np.prod([float(size) for size in sizes])


def _ranked(least):
    return lambda op: lambda d, x: op(d, x) if len(x.shape) >= least else None


def _broadcast(d, x):
    flags = [False] * len(x.shape)
    flags.insert(d.rng.randint(0, len(flags)), True)
    wide = wb.broadcast(x, flags)
    shape = [d.size() if flag else n for flag, n in zip(flags, wide.shape, strict=True)]
    if d.rng.random() < 0.1:
        return wb.expand(wide, [3 if flag else n for flag, n in zip(flags, wide.shape, strict=True)])
    return wide if d.rng.random() < 0.2 else wide * d.input(shape)


@_ranked(1)
def _normalise(d, x):
    kind, axes = d.rng.random(), d.axes(x)
    if kind < 0.3:
        return wb.softmax(x, axes[0])
    if kind < 0.6:
        return d.peer(x) - wb.mean(x, axes, keep_dim=True)
    variance, mean = wb.var_mean(x, axes, correction=0, keep_dim=True)
    d.made += [variance, mean]
    return (x - mean) * wb.rsqrt(variance + 1)


@_ranked(1)
def _gather(d, x):
    axis = d.rng.randrange(len(x.shape))
    if d.rng.random() < 0.5:
        return wb.index_select(x, axis, d.input([d.size()], "int64"))
    shape = [d.size() if k == axis else n for k, n in enumerate(x.shape)]
    return wb.take_along_axis(x, d.input(shape, "int32"), axis)


@_ranked(1)
def _matmul(d, x):
    if d.rng.random() < 0.5:
        return wb.matmul(x, d.input([x.shape[-1], d.size()], x.dtype))
    outputs = d.size()
    return wb.linear(x, d.input([outputs, x.shape[-1]], x.dtype), d.input([outputs], x.dtype))


@_ranked(1)
def _stencil(d, x):
    axis, x = d.rng.randrange(len(x.shape)), wb.cast(x, "float32")

    def formula(*i):
        return sum(x.load([*i[:axis], i[axis] + k, *i[axis + 1 :]], "clamp") for k in (-1, 0, 1))

    return wb.compute(x.shape, formula)


@_ranked(1)
def _stage(d, x):
    """A normalisation as TVM writes one: no broadcast stands between the reduction and its reader."""
    k, x = wb.reduce_axis(x.shape[-1]), wb.cast(x, "float32")
    peak = wb.compute(x.shape[:-1], lambda *i: wb.max(x[(*i, k)], k) * 0.5)
    return peak if d.rng.random() < 0.3 else wb.compute(x.shape, lambda *i: x[i] - peak[i[:-1]])


OPS = {
    "pointwise #1": lambda d, x: d.rng.choice([wb.neg, wb.abs, wb.sin, wb.relu, wb.tanh, wb.set])(x),
    "pointwise #2": lambda d, x: d.rng.choice([wb.add, wb.sub, wb.maximum])(x, d.peer(x)),
    "pointwise #3": lambda d, x: x * d.peer(x),
    "cast": lambda d, x: wb.cast(x, d.rng.choice(DTYPES)),
    "broadcast": _broadcast,
    "reduction": _ranked(1)(lambda d, x: d.rng.choice([wb.sum, wb.max, wb.mean])(x, d.axes(x))),
    "welford": _ranked(1)(lambda d, x: d.rng.choice(wb.welford(x, d.axes(x))[:2])),
    "normalisation": _normalise,
    "permute": _ranked(2)(lambda d, x: wb.permute(x, d.rng.sample(range(len(x.shape)), len(x.shape)))),
    "reshape": _ranked(2)(lambda d, x: wb.flatten(x, d.rng.randrange(len(x.shape) - 1))),
    "slice": _ranked(1)(
        lambda d, x: wb.slice(x, [d.rng.randint(0, 1) for _ in x.shape], [None] * len(x.shape))
    ),
    "pad": _ranked(1)(lambda d, x: wb.pad(x, [d.rng.randint(0, 3), d.rng.randint(0, 3)], 1)),
    "cat": _ranked(1)(lambda d, x: wb.cat([x, d.peer(x)], d.rng.randrange(len(x.shape)))),
    "gather": _gather,
    "matmul": _matmul,
    "stencil": _stencil,
    "stage": _stage,
}
