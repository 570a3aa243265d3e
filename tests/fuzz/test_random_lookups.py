"""Random indices over every integer type: whatever is proven or dropped, the values are NumPy's."""

import random

import numpy as np
import pytest

import workbench as wb

DTYPES = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]
BINARY = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "floordiv": np.floor_divide, "remainder": np.mod,
    "fmod": np.fmod, "minimum": np.minimum, "maximum": np.maximum, "bitwise_and": np.bitwise_and,
    "bitwise_xor": np.bitwise_xor, "bitwise_right_shift": np.right_shift, "bitwise_left_shift": np.left_shift,
}  # fmt: skip
COUNT = 50


def random_index(rng, element, values, depth):
    """The same formula twice: on an element of the fusion, and in NumPy."""
    if not depth:
        return element, values
    a, x = random_index(rng, element, values, depth - 1)
    if rng.random() < 0.2:
        dtype = rng.choice(DTYPES)
        return wb.cast(a, dtype), x.astype(dtype)
    b = y = rng.choice([0, 1, 3, 7, 15, 16, 100])
    if rng.random() < 0.3:
        b, y = random_index(rng, element, values, depth - 1)
        b, y = wb.cast(b, x.dtype.name), y.astype(x.dtype)
    if rng.random() < 0.25:
        test, numpys = rng.choice([(wb.lt, np.less), (wb.ge, np.greater_equal), (wb.eq, np.equal)])
        return wb.where(test(a, b), a, b), np.where(numpys(x, y), x, y)
    name = rng.choice(list(BINARY))
    return getattr(wb, name)(a, b), BINARY[name](x, y)


@np.errstate(all="ignore")
def random_lookup(seed):
    rng, f, seen = random.Random(seed), wb.Fusion(), []
    dtype, size, policy = (
        rng.choice(DTYPES),
        rng.choice([1, 7, 16, 256]),
        rng.choice(["error", "clamp", "fill"]),
    )
    limits, draw = np.iinfo(dtype), np.random.default_rng(seed)
    values = draw.integers(limits.min, limits.max, COUNT, dtype, endpoint=True)
    values[:24] = np.array([limits.min, limits.max, *np.arange(-4, 18).astype(dtype).tolist()], dtype)
    table, x = f.input("table", [size], "int32") + 1, f.input("x", [COUNT], dtype)

    def formula(i):
        index, numpys = random_index(rng, x[i], values, rng.randint(1, 4))
        seen.append(np.array([min(int(x), 2**63 - 1) for x in numpys]))  # a huge uint64 is not negative
        return table.load(index, policy)

    f.output(wb.compute([COUNT], formula))
    return f, [np.arange(size, dtype=np.int32), values], seen[0]


@pytest.mark.parametrize("seed", range(30))
def test_a_random_lookup_equals_numpy_and_stays_within_its_range(seed):
    f, inputs, index = random_lookup(seed)
    [fact] = f.indirect_loads()
    if seed % 3:  # which inlines the table
        f.auto_schedule("cpu" if seed % 2 else "cuda")
    report = f.check(*inputs, backend="cpu")
    assert fact.low <= index.min() <= index.max() <= fact.high
    inside = (index >= 0) & (index < fact.size)
    if fact.policy == "error" and not inside.all():
        assert [problem.kind for problem in report.problems] == ["out-of-bounds"]
    else:
        assert report.ok, report
        expected = (np.clip(index, 0, fact.size - 1) + 1) * (inside | (fact.policy == "clamp"))
        np.testing.assert_array_equal(report.outputs[0], expected)
