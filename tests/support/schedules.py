"""Small fusions for the scheduling tests, each with NumPy's values for its outputs."""

import random
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

import workbench as wb

SIZES = {"a": 5, "b": 3, "c": 7, "d": 2}


@dataclass
class Case:
    f: wb.Fusion
    inputs: list
    expected: list

    def copy(self):
        return Case(self.f.copy(), self.inputs, self.expected)

    def assert_right(self):
        for got, expected in zip(self.f.run(*self.inputs, backend="cpu"), self.expected, strict=True):
            np.testing.assert_allclose(got, expected, rtol=1e-4, atol=1e-4)


def array(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).uniform(-1, 1, shape).astype("float32")


@contextmanager
def unless_refused(kind):
    try:
        yield
    except wb.Error as error:
        if error.diagnostic.kind != kind:
            raise


def positions(f):
    return {tensor.name: tensor.inline_position for tensor in f.tensors}


def extents(tensor):
    return [axis["extent"] for axis in tensor._fusion.describe()["tensors"][tensor.name]["loop"]]


def squeeze_then_broadcast(sets=0, small=(1, 7), large=(5, 7)):
    """t1 reaches the output t7 twice: through a squeeze (t2) and a broadcast (t3), and through t4."""
    f = wb.Fusion()
    flags = [size == 1 for size in small]
    t1 = wb.sin(f.input("t0", small), name="t1")
    t5 = f.input("t5", large)
    narrow = wb.squeeze(t1, [axis for axis, flag in enumerate(flags) if flag], name="t2")
    for number in range(sets):
        narrow = wb.set(narrow, name=f"set{number}")
    t3 = wb.broadcast(narrow, flags, name="t3")
    f.output(wb.add(wb.mul(t5, t3, name="t6"), wb.set(t1, name="t4"), name="t7"))
    x, y = array(*small), array(*large)
    return Case(f, [x, y], [y * np.sin(x) + np.sin(x)])


class _Value(NamedTuple):
    tensor: wb.Tensor
    array: np.ndarray
    axes: str  # a letter of SIZES for each axis, in order; the array's size is 1 where it is a broadcast


def random_case(seed):
    """Pointwise ops, broadcasts, squeezes and sums, with every unread tensor an output."""
    rng, f = random.Random(seed), wb.Fusion()
    values, inputs = [], []
    for number in range(rng.randint(2, 3)):
        axes = "".join(sorted(rng.sample(list(SIZES), rng.randint(2, 3))))
        shape = [1 if number == 0 and rng.random() < 0.5 else SIZES[axis] for axis in axes]
        inputs.append(array(*shape, seed=number))
        values.append(_Value(wb.set(f.input(f"x{number}", shape)), inputs[-1], axes))
    unread = set(range(len(values)))
    for step in range(rng.randint(4, 9)):
        picked = [0 if step < 2 else rng.choice(sorted(unread)), rng.randrange(len(values))]
        value, used = _random_op(rng, *(values[place] for place in picked))
        unread = (unread - set(picked[:used])) | {len(values)}
        values.append(value)
    while len(unread) > 1 and rng.random() < 0.8:
        values.append(_added(values[unread.pop()], values[unread.pop()]))
        unread.add(len(values) - 1)
    outputs = [values[place] for place in sorted(unread)]
    for value in outputs:
        f.output(value.tensor)
    return Case(f, inputs, [value.array for value in outputs])


def _random_op(rng, x, y):
    """The result, and how many of the two operands it reads."""
    ones = [axis for axis, size in enumerate(x.array.shape) if size == 1]
    real = [axis for axis, size in enumerate(x.array.shape) if size > 1]
    if ones and rng.random() < 0.55:
        gone = rng.sample(ones, rng.randint(1, len(ones)))
        return _Value(wb.squeeze(x.tensor, gone), x.array.squeeze(tuple(gone)), _without(x.axes, gone)), 1
    if real and rng.random() < 0.12:
        axis = rng.choice(real)
        return _Value(wb.sum(x.tensor, [axis]), x.array.sum(axis), _without(x.axes, [axis])), 1
    if rng.random() < 0.2:
        return _widened(x, "".join(sorted({*x.axes, rng.choice(list(SIZES))}))), 1
    if rng.random() < 0.4:
        return _Value(wb.sin(x.tensor), np.sin(x.array), x.axes), 1
    return _added(x, y), 2


def _without(axes, gone):
    return "".join(letter for place, letter in enumerate(axes) if place not in gone)


def _widened(x, axes):
    flags = [axis not in x.axes for axis in axes]
    new = tuple(place for place, flag in enumerate(flags) if flag)
    return _Value(wb.broadcast(x.tensor, flags), np.expand_dims(x.array, new), axes)


def _added(x, y):
    axes = "".join(sorted({*x.axes, *y.axes}))
    x, y = _widened(x, axes), _widened(y, axes)
    return _Value(x.tensor + y.tensor, x.array + y.array, axes)


def transform_at_random(tensor, rng, count):
    for _ in range(count):
        depth = len(tensor._ir.loop)
        move = rng.choice(["split", "merge", "reorder"] if depth > 1 else ["split"])
        with unless_refused("cannot-merge"):
            if move == "split" and depth:
                tensor.split(rng.randrange(depth), rng.choice([2, 3, 4]), inner=rng.random() < 0.8)
            elif move == "merge":
                tensor.merge(*rng.sample(range(depth), 2))
            elif move == "reorder":
                tensor.reorder(rng.sample(range(depth), depth))


def random_scheduled_case(seed):
    """`random_case`, with its largest output transformed and propagated, but nothing inlined."""
    case, rng = random_case(seed), random.Random(~seed)
    reference = max(case.f.outputs, key=lambda tensor: len(tensor.shape))
    transform_at_random(reference, rng, rng.randint(0, 3))
    with unless_refused("cannot-replay"):  # where it would merge a reduction with another axis
        reference.propagate()
    return case
