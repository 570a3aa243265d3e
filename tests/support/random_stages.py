"""Random pipelines of stages, each with NumPy's value of it, and random steps that rewrite them.

A formula is written once, as a function of a library: the workbench's handles, or NumPy's arrays of indices.
"""

import numpy as np

import workbench as wb


class Handles:
    where, maximum, minimum, cast = map(staticmethod, (wb.where, wb.maximum, wb.minimum, wb.cast))

    @staticmethod
    def read(pair, indices, policy=None):
        return pair[0][tuple(indices)] if policy is None else pair[0].load(indices, policy)

    @staticmethod
    def reduce(kind, spans, term, dtype):
        axes = [wb.reduce_axis(span) for span in spans]
        return getattr(wb, kind)(term(*axes), axes, **({"dtype": dtype} if kind in ("sum", "prod") else {}))


class Arrays:
    where, maximum, minimum = map(staticmethod, (np.where, np.maximum, np.minimum))

    @staticmethod
    def cast(value, dtype):
        return np.asarray(value).astype(dtype)

    @staticmethod
    def read(pair, indices, policy=None):
        array = pair[1]
        nearest = [np.clip(index, 0, size - 1) for index, size in zip(indices, array.shape, strict=True)]
        value = array[tuple(nearest)]
        for index, near in zip(indices, nearest, strict=True):
            value = np.where(index == near, value, 0) if policy == "fill" else value
        return value

    @staticmethod
    def reduce(kind, spans, term, dtype):
        combine = {"sum": np.add, "prod": np.multiply, "max": np.maximum, "min": np.minimum}[kind]
        total = np.asarray(
            {"sum": 0, "prod": 1, "max": np.iinfo(dtype).min, "min": np.iinfo(dtype).max}[kind], dtype
        )
        for point in np.ndindex(*(stop - start for start, stop in spans)):
            total = combine(total, term(*(k + start for k, (start, _) in zip(point, spans, strict=True))))
        return total


def _index(rng, spans, size):
    """A function of the indices that stays below `size`."""
    a, b = (int(k) for k in rng.integers(len(spans), size=2))
    top, shift = spans[a][1] - 1, int(rng.integers(3))
    choices = [
        lambda lib, v: (v[a] + v[b] + shift) % size,
        lambda lib, v: lib.minimum(lib.maximum(v[a] - shift, 0), size - 1),
        lambda lib, v: v[a] // -(-(top + 1) // size) if top >= 0 else v[a] * 0,
    ]
    if top < size:
        choices += [lambda lib, v: v[a]] * 5 + [lambda lib, v: size - 1 - v[a]]
    return choices[rng.integers(len(choices))]


def _read(rng, pairs, spans):
    pair = pairs[-1 - min(rng.geometric(0.6) - 1, len(pairs) - 1)]
    indices, size = [_index(rng, spans, size) for size in pair[1].shape], pair[1].shape[0]
    how, picker = (
        rng.choice(["plain"] * 6 + ["guarded", "fill", "clamp", "gather"]),
        _index(rng, spans, pairs[0][1].shape[0]),
    )

    def read(lib, v):
        first, *rest = (index(lib, v) for index in indices)
        if how == "guarded":
            return lib.where(first >= 1, lib.cast(lib.read(pair, [first - 1, *rest]), "int32"), 7)
        if how == "gather":
            first = lib.cast(lib.read(pairs[0], [picker(lib, v)]), "int64") % size
        is_loose = how in ("fill", "clamp")
        value = (
            lib.read(pair, [first * 2 - 2, *rest], str(how)) if is_loose else lib.read(pair, [first, *rest])
        )
        return lib.cast(value, "int32")

    return read


def _term(rng, pairs, spans):
    a, b = _read(rng, pairs, spans), _read(rng, pairs[:3], spans)
    choices = [
        a,
        lambda lib, v: a(lib, v) * b(lib, v),
        lambda lib, v: a(lib, v) - b(lib, v),
        lambda lib, v: a(lib, v) * a(lib, v) + lib.cast(v[0], "int32"),
        lambda lib, v: lib.where(b(lib, v) > 0, a(lib, v), 0),
        lambda lib, v: lib.maximum(a(lib, v), b(lib, v)),
    ]
    return choices[rng.integers(len(choices))]


def _formula(rng, pairs, shape):
    spans, dtype = [(0, size) for size in shape], str(rng.choice(["int32"] * 4 + ["uint8", "int16"]))
    if rng.random() < 0.5:
        term = _term(rng, pairs, spans)
        return lambda lib, v: lib.cast(term(lib, v), dtype)
    starts = rng.choice([0, 0, 1], size=rng.integers(1, 3))
    over = [(int(start), int(start + rng.choice([0, 1, 3, 4, 5, 5, 6, 6]))) for start in starts]
    kind, term = str(rng.choice(["sum"] * 4 + ["max", "min", "prod"])), _term(rng, pairs, spans + over)
    bias = _read(rng, pairs, spans) if rng.random() < 0.4 else None

    def formula(lib, v):
        total = lib.reduce(kind, over, lambda *k: lib.cast(term(lib, [*v, *k]), dtype), dtype)
        return total if bias is None else lib.maximum(lib.cast(total, "int32") + bias(lib, v), -3)

    return formula


def random_pipeline(rng):
    """A fusion, its inputs, and the outputs that NumPy gives."""
    f, pairs = wb.Fusion(), []

    def shape(rank):
        return tuple(int(size) for size in rng.choice([1, 4, 5, 5, 6, 6], size=rank))

    for number, rank in enumerate((1, 2, 2)):
        array = rng.integers(-9, 10, shape(rank)).astype("int32")
        pairs.append((f.input(f"x{number}", array.shape, "int32"), array))
    for number in range(rng.integers(2, 6)):
        sizes = shape(rng.integers(1, 3))
        formula = _formula(rng, pairs, sizes)
        stage = wb.compute(sizes, lambda *v, formula=formula: formula(Handles, v), name=f"s{number}")
        with np.errstate(over="ignore"):
            pairs.append((stage, np.broadcast_to(formula(Arrays, list(np.indices(sizes))), sizes)))
    chosen = [pairs[-1], *([pairs[-2]] if rng.random() < 0.2 else [])]
    for stage, _ in chosen:
        f.output(stage)
    return f, [array for _, array in pairs[:3]], [array for _, array in chosen]


def random_rewrite(rng, f, stage_of_schedule):
    """Take one step: early ones rewrite the stages, and later ones place them. It may be refused."""
    computed = [t for t in f.tensors if t not in f.inputs]
    t, other = (computed[k] for k in rng.integers(len(computed), size=2))
    kinds = [axis["kind"] for axis in f.describe()["tensors"][t.name]["loop"]]
    reducing = [k for k, kind in enumerate(kinds) if kind == "reduction"] or [0]
    a, b = (int(k) for k in rng.integers(len(kinds), size=2))
    factor, flag, memory = (
        int(rng.integers(2, 5)),
        bool(rng.integers(2)),
        str(rng.choice(["local", "shared", "global"])),
    )
    some = [int(k) for k in rng.permutation(reducing)[: rng.integers(1, 3)]]
    rewrites = [
        *[t.compute_inline] * 5,
        t.reverse_compute_inline,
        lambda: f.tensors[rng.integers(len(f.tensors))].cache_read(memory),
        lambda: t.cache_write(memory, keep_loops=flag),
        lambda: t.rfactor(keep=some, factor_axis=-int(flag), keep_loops=bool(factor % 2)),
        lambda: t.rfactor(some[:1]),
        lambda: t.split(a, factor, inner=flag),
        lambda: t.split(some[0], factor),
        lambda: t.tile([a, b], [factor, 2]),
        lambda: t.fuse(a, b),
        lambda: t.reorder({a: b}),
    ]
    placings = [
        *[lambda: t.compute_at(other, int(rng.integers(1, 4)))] * 6,
        lambda: t.bind(a, str(rng.choice(["threadIdx.x", "threadIdx.y", "blockIdx.x"]))),
        lambda: t.bind(some[0], "threadIdx.z"),
        t.compute_inline,
        lambda: t.cache_write("local", keep_loops=flag),
    ]
    steps = placings if stage_of_schedule == "late" else rewrites
    steps[rng.integers(len(steps))]()
