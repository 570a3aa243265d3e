"""Random pipelines of two-dimensional stages, with their values from NumPy, under random placements."""

import contextlib
import random
from dataclasses import dataclass

import numpy as np

import workbench as wb

TAILS = ["guard", "guard", "shift_inwards", "round_up"]


class _NumPy:
    minimum, maximum, where = np.minimum, np.maximum, staticmethod(np.where)


def _index(rng, size):
    """A function from an index to another that is in range, for `wb` or for NumPy."""
    shift, scale = rng.randint(-2, 2), rng.choice(["same"] * 6 + ["half", "double", "reversed"])
    boundary = rng.choice(["clamp"] * 4 + ["mirror", "wrap"])

    def index(ops, i):
        i = {"same": i, "half": i // 2, "double": i * 2, "reversed": size - 1 - i}[scale] + shift
        if boundary == "wrap":
            return i % size
        if boundary == "mirror":
            i = ops.where(i < 0, -i, ops.where(i >= size, 2 * size - 2 - i, i))
        return ops.maximum(ops.minimum(i, size - 1), 0)

    return index, shift


@dataclass
class Stage:
    tensor: object
    values: np.ndarray
    reads: list


def _tap(rng, source):
    """One read of a stage, as a function of the ops, the array, and two indices."""
    height, width = source.values.shape
    (row, dy), (column, dx) = _index(rng, height), _index(rng, width)
    kind = rng.choice(["moved"] * 4 + ["rows", "columns", "masked", "transposed"])

    def tap(ops, array, y, x):
        if kind == "masked":
            inside = (y + dy >= 0) & (y + dy < height) & (x + dx >= 0) & (x + dx < width)
            at = ((y + dy) % height, (x + dx) % width) if ops is _NumPy else (y + dy, x + dx)
            return ops.where(inside, array[at], 0)
        y, x = (x, y) if kind == "transposed" else (y, x)
        rows = ops.minimum(y, height - 1) if kind == "columns" else row(ops, y)
        return array[rows, ops.minimum(x, width - 1) if kind == "rows" else column(ops, x)]

    return tap


def _stage(rng, sources, name):
    shape = (rng.randint(3, 19), rng.randint(3, 19))
    taps = [(source, _tap(rng, source)) for source in sources for _ in range(rng.randint(1, 2))]
    terms = rng.choice([0, 0, 0, 3])

    def formula(ops, y, x):
        parts = [tap(ops, s.values if ops is _NumPy else s.tensor, y, x) for s, tap in taps]
        return sum((part * (n + 2) for n, part in enumerate(parts[1:])), parts[0])

    y, x = np.indices(shape)
    if terms:
        k = wb.reduce_axis(terms, name="k")
        tensor = wb.compute(shape, lambda y, x: wb.sum(formula(wb, y + k, x), k), name=name)
        return Stage(tensor, sum(formula(_NumPy, y + k, x) for k in range(terms)), sources)
    tensor = wb.compute(shape, lambda y, x: formula(wb, y, x), name=name)
    return Stage(tensor, formula(_NumPy, y, x), sources)


def _loops(tensor):
    return len(tensor._ir.loop)


def _reshape_loops(rng, tensor):
    for _ in range(rng.randint(0, 3)):
        count = _loops(tensor)
        with contextlib.suppress(wb.Error):
            match rng.choice(["split", "split", "split", "merge", "reorder"]):
                case "split":
                    inner, tail = rng.random() < 0.85, rng.choice(TAILS)
                    tensor.split(rng.randrange(count), rng.randint(2, 5), inner, tail=tail)
                case "merge":
                    tensor.merge(rng.randrange(count))
                case "reorder":
                    tensor.reorder({rng.randrange(count): rng.randrange(count)})


def _place(rng, stage, hosts, is_threaded):
    tensor = stage.tensor
    for _ in range(4):
        host = rng.choice(hosts).tensor
        with contextlib.suppress(wb.Error):
            tensor.compute_at(host, rng.randint(1, _loops(host)))
            break
    for _ in range(rng.choice([0, 2])):
        host = rng.choice(hosts).tensor
        with contextlib.suppress(wb.Error):
            tensor.store_at(host, rng.choice([0, rng.randint(0, _loops(host))]))
    if is_threaded and rng.random() < 0.4:
        tensor.parallelize(rng.randrange(_loops(tensor)), rng.choice(["TIDx", "TIDy"]))
    elif rng.random() < 0.3:
        tensor.parallelize(-1, rng.choice(["Unroll", "Vectorize"]))
    if rng.random() < 0.15:
        tensor.set_memory(rng.choice(["global", "shared"]))


def random_placement(seed):
    """A fusion, its input and its output. All values are integers, so that they compare exactly."""
    rng, f = random.Random(seed), wb.Fusion()
    image = np.random.default_rng(seed).integers(-9, 9, (rng.randint(3, 19), rng.randint(3, 19)))
    stages = [Stage(f.input("image", image.shape, dtype="int64"), image, [])]
    for number in range(rng.randint(2, 4)):
        earlier = rng.sample(stages[:-1], min(len(stages) - 1, rng.random() < 0.3))
        stages.append(_stage(rng, [stages[-1], *earlier], f"s{number}"))
    out = f.output(stages[-1].tensor)
    _reshape_loops(rng, out)
    is_threaded = rng.random() < 0.5
    if is_threaded or rng.random() < 0.3:
        out.parallelize(0, "BIDx")
    if is_threaded and _loops(out) > 1:
        out.parallelize(rng.randrange(1, _loops(out)), "TIDx")
    for number in reversed(range(1, len(stages) - 1)):
        _reshape_loops(rng, stages[number].tensor)
        _place(rng, stages[number], stages[number + 1 :], is_threaded)
    return f, image, stages[-1].values
