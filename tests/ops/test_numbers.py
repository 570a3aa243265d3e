"""A number, a size or a scalar input keeps its value beside a tensor, or is refused."""

import operator
import random

import numpy as np
import pytest

import workbench as wb
from support.round_trips import saved_and_exported
from workbench.schedule.primitives.define import Define

INTEGERS = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64"]
# What is made of a size: each has the form for a symbolic one, and the form for a Python integer.
NUMBERS = [
    *(
        (form, form)
        for form in (lambda n: n, lambda n: -n, lambda n: n * n - 7, lambda n: n**4, lambda n: n**8)
    ),
    *(
        (form, form)
        for form in (lambda n: 1 / n, lambda n: n / (n + 2), lambda n: n**0.5, lambda n: n // 3 + 1)
    ),
    (lambda n: (n > 1) + (n > 2),) * 2,
    (lambda n: 1 << n,) * 2,
    (wb.sqrt, lambda n: n**0.5),
    (lambda n: wb.where(n > 5, n * 1000, 1), lambda n: n * 1000 if n > 5 else 1),
]
OPERATORS = [operator.add, operator.sub, operator.mul, operator.truediv, operator.floordiv, operator.lt]
OPS = [
    *((op, op) for op in OPERATORS),
    (wb.maximum, np.maximum),
    (lambda x, n: wb.where(x > 50, x, n), lambda x, n: np.where(x > 50, x, n)),
    (lambda x, n: wb.pad(x, [0, 1], n), lambda x, n: np.append(x, np.array(n).astype(x.dtype))),
]


def outcome(dtype, make, op, size, declared, array):
    """The result, or None if it is refused."""
    f = wb.Fusion()
    x, sized = f.input("x", [4], dtype), f.input("sized", [declared], "bool")
    try:
        f.output(op(x, make(sized.shape[0])))
        return f.run(array, np.zeros(size, bool), backend="reference")[0]
    except wb.Error:
        return None


@pytest.mark.parametrize("seed", range(3))
def test_a_symbolic_size_gives_what_the_fixed_size_does(seed):
    rng, compared = random.Random(seed), 0
    for _ in range(150):
        dtype, size = rng.choice([*INTEGERS, "float32", "float64"]), rng.choice([3, 127, 128, 300, 70_000])
        (symbolic, fixed), (op, in_numpy) = rng.choice(NUMBERS), rng.choice(OPS)
        array = np.array([1, 7, 100, 127], dtype)
        want = outcome(dtype, fixed, op, size, size, array)
        got = outcome(dtype, symbolic, op, size, "N", array)
        assert (got is None) == (want is None)
        if got is not None:
            compared += 1
            assert got.dtype == want.dtype
            tolerance = 1e-6 if got.dtype == np.float32 else 1e-14
            for other in (want, in_numpy(array, fixed(size))):
                np.testing.assert_allclose(got.astype(float), other.astype(float), rtol=tolerance)
    assert compared > 75


def test_a_ratio_of_indices_and_sizes_is_a_float64(backend):
    f = wb.Fusion()
    x = f.input("x", ["N"], "float64")
    [n] = x.shape
    f.output(wb.compute([n], lambda i: x[i] * ((i + 1) / n) * wb.rsqrt(n)))
    f.output(f.full([1], 1 / n, "float64"))
    ramp, third = f.run(np.ones(3), backend=backend)
    np.testing.assert_allclose([*ramp, *third], [*(np.arange(1, 4) / 3 / 3**0.5), 1 / 3], rtol=1e-14)


@pytest.mark.parametrize(
    ("dtype", "build", "good", "bad", "want"),
    [
        ("uint8", lambda f, x, s: x < s, 255, 256, [True, True]),
        ("uint64", lambda f, x, s: x + s, 1, -1, [2, 3]),
        ("int32", lambda f, x, s: wb.clamp(x, s, 9), 2, -(2**31) - 1, [2, 2]),
        ("int32", lambda f, x, s: wb.compute([2], lambda i: x[i] + s), 5, 2**32, [6, 7]),
        ("int32", lambda f, x, s: wb.compute([2], lambda i: x[x[i] % s]), 2, 2**32 + 2, [2, 1]),
        ("int8", lambda f, x, s: wb.pad(x, [0, 1], s), -128, 128, [1, 2, -128]),
        ("int32", lambda f, x, s: wb.pad(x, [0, 1], s / 2), 6, 5, [1, 2, 3]),
        ("float16", lambda f, x, s: wb.pad(x, [0, 1], s), 2048, 70_000, [1, 2, 2048]),
        ("int8", lambda f, x, s: f.full([1], s, "bool"), 1, 2, [True]),
        ("int8", lambda f, x, s: f.iota(2, s, 1, "uint8"), 254, 255, [254, 255]),
        ("int8", lambda f, x, s: f.iota(2, 0, s / 2), 4, 1, [0, 2]),
        ("int8", lambda f, x, s: f.iota(s, 100, -100, "int8"), 3, 4, [100, 0, -100]),
    ],
)
def test_a_call_refuses_a_scalar_that_does_not_fit(dtype, build, good, bad, want):
    f = wb.Fusion()
    x = f.input("x", [2], dtype)
    f.output(wb.set(build(f, x, f.scalar("s", "int64"))))
    array = np.array([1, 2], dtype)
    assert f.run(array, good)[0].tolist() == want
    for fusion in (f, *saved_and_exported(f)):
        with pytest.raises(wb.Error, match=r"In this call .* does not fit in"):
            fusion.run(array, bad)


def test_the_check_outlives_the_tensor_but_spares_one_that_is_not_computed():
    f = wb.Fusion()
    x = f.input("x", ["N"], "uint8")
    shifted = x + x.shape[0]
    f.output(-x)
    assert f.run(np.ones(300, np.uint8))[0][0] == 255
    f.output(shifted * 2)
    shifted.compute_inline()
    with pytest.raises(wb.Error, match="N is 300, which does not fit in uint8"):
        f.run(np.ones(300, np.uint8))


@pytest.mark.parametrize(("dtype", "value"), [("float16", 1e6), ("float64", 10**400), ("int8", float("nan"))])
def test_a_scalar_input_must_fit_in_its_own_type(dtype, value):
    f = wb.Fusion()
    f.output(f.input("x", [1]) * f.scalar("s", dtype))
    with pytest.raises(wb.Error, match=f"must be a single {dtype}"):
        f.run(np.ones(1, np.float32), value)


def test_a_cast_wraps_on_purpose():
    f = wb.Fusion()
    x = f.input("x", ["N"], "uint8")
    f.output(x + wb.cast(x.shape[0], "uint8"))
    assert f.run(np.ones(300, np.uint8))[0][0] == 301 % 256


def test_an_index_does_not_wrap_before_it_meets_an_int32():
    f = wb.Fusion()
    x = f.input("x", [3], "int32")
    f.output(wb.compute([3], lambda i: x[i] < i * 2**32))
    f.output(wb.compute([3], lambda i: x[i] % (i * 2**32 + 2)))
    less, rest = f.run(np.int32([7, 7, 7]))
    assert (less.tolist(), rest.tolist(), rest.dtype) == ([False, True, True], [1, 7, 7], np.int32)


@pytest.mark.parametrize(
    "build",
    [
        lambda f, x: f.iota(4, 0, 0.25),
        lambda f, x: f.iota(4, 0.5),
        lambda f, x: f.iota(257, dtype="uint8"),
        lambda f, x: f.iota(3, 1, -1, "uint32"),
        lambda f, x: f.iota(3, 0, 2**62),
        lambda f, x: f.iota(3, dtype="bool"),
        lambda f, x: f.iota(70_000, dtype="float16"),
        lambda f, x: f.full([1], 300, "uint8"),
        lambda f, x: f.full([1], -1, "uint64"),
        lambda f, x: f.full([1], 2.5, "int32"),
        lambda f, x: f.full([1], 1e39),
        lambda f, x: wb.pad(x, [0, 1], float("nan")),
        lambda f, x: wb.pad(x, [0, 1], -float("inf")),
        lambda f, x: wb.pad(x, [0, 1], 256),
        lambda f, x: f.input("h", [2], "float16").load([0], "fill", value=1e9),
    ],
)
def test_a_number_that_does_not_fit_is_refused(build):
    f = wb.Fusion()
    with pytest.raises(wb.Error, match="does not fit in"):
        build(f, f.input("x", [2], "uint8"))


def test_numbers_at_the_limits_are_kept():
    f = wb.Fusion()
    for made in (
        f.iota(256, 255.0, -1, "uint8"),
        f.iota(3, 0, 0.25, "float32"),
        f.full([1], -np.inf, "float16"),
    ):
        f.output(made)
    assert [y.tolist() for y in f.run()] == [list(range(255, -1, -1)), [0, 0.25, 0.5], [-np.inf]]


def test_a_saved_number_that_does_not_fit_keeps_the_value_that_it_had(tmp_path):
    f = wb.Fusion()
    f.apply(Define("full", ((1,), 300, "uint8")))
    f.output(f.tensors[0])
    f.save(path := tmp_path / "old.fusion.json")
    assert wb.load(path).run()[0].tolist() == [44]


def test_a_total_does_not_wrap_to_the_type_of_its_bytes():
    x = wb.Fusion().input("x", [4], "uint8")
    with pytest.raises(wb.Error, match="from int64 to uint8"):
        wb.lt(x, wb.sum(x))
    assert (x - wb.min(x)).dtype == "uint8"


@pytest.mark.parametrize("compare", [operator.eq, operator.ne])
@pytest.mark.parametrize(
    "use",
    [
        *(
            lambda same, op=op: op(same, 2)
            for op in [*OPERATORS, operator.pow, operator.and_, operator.eq, max]
        ),
        *(lambda same, op=op: op(np.float32(2), same) for op in OPERATORS),
        *(int, float, abs, round, operator.neg, operator.invert, np.float32, np.asarray, wb.logical_not),
        lambda same: sum([same, same]),
        lambda same: 1 - (same & same),
        lambda same: 1 - (same | True),
        lambda same: [0.0, 1.0][same],
    ],
)
def test_equality_never_becomes_a_number(compare, use):
    f = wb.Fusion()
    x, y = f.input("x", [3]), f.input("y", [3])
    for same in (compare(x, y), compare(x[0], x[0])):
        with pytest.raises(wb.Error, match=r"Use wb\.eq"):
            use(same)


def test_equality_still_finds_a_tensor():
    f = wb.Fusion()
    x, y = f.input("x", [3]), f.input("y", [3])
    assert [x, y].index(f["y"]) == 1
    assert (x == f["x"]) & (x != y)
    assert {x: 1}[f["x"]] == 1
