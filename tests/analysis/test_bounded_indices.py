"""Which indices need no test, what is said of the others, and the example inputs for them."""

import itertools
import random

import numpy as np
import pytest

import workbench as wb
from support.interpreter import apply
from support.kernels import assert_computes
from workbench.arith.dtypes import DType
from workbench.arith.expr import Symbol, call
from workbench.arith.interval import Interval, Intervals


class Wrapping(Intervals):
    exact_types = ()

    def of_leaf(self, leaf):
        return Interval()


INDICES = {
    "a byte": ("uint8", lambda x: x, True),
    "a signed byte": ("int8", lambda x: x, False),
    "a sum that wraps": ("uint8", lambda x: x + 200, True),
    "a sum that does not": ("uint8", lambda x: wb.cast(x, "int32") + 1, False),
    "a cast": ("int64", lambda x: wb.cast(x, "uint8"), True),
    "a clamp": ("int32", lambda x: wb.clamp(x, 0, 255), True),
    "a clamp, one too wide": ("int32", lambda x: wb.clamp(x, 0, 256), False),
    "a remainder": ("int64", lambda x: x % 256, True),
    "a truncating remainder": ("int64", lambda x: wb.fmod(x, 256), False),
    "a mask": ("int32", lambda x: x & 255, True),
    "a shift": ("uint16", lambda x: x >> 8, True),
    "a choice": ("int32", lambda x: wb.where((x >= 0) & (x < 256), x, 0), None),
    "abs, which wraps": ("int8", abs, False),
    "a float, which may be NaN": ("float32", lambda x: wb.cast(wb.clamp(x, 0.0, 255.0), "int32"), False),
}


@pytest.mark.parametrize("is_apart", [False, True], ids=["in the formula", "in a producer"])
@pytest.mark.parametrize("name", INDICES)
def test_an_index_is_tested_unless_it_is_proven_in_range(name, is_apart):
    dtype, formula, is_bounded = INDICES[name]
    f = wb.Fusion()
    table, x = f.input("table", [256]), f.input("x", [40], dtype)
    if is_apart:
        f.output(wb.gather(table, 0, formula(x)))
    else:
        f.output(wb.compute([40], lambda i: table[formula(x[i])]))
    [fact] = f.indirect_loads()
    # A condition in a tensor of its own says nothing about the others.
    assert fact.is_bounded == (not is_apart if is_bounded is None else is_bounded)
    assert ("failure" in f.kernel().source) != fact.is_bounded
    assert f.check().ok


def test_a_lookup_table_is_proven_only_if_it_is_long_enough():
    f = wb.Fusion()
    table, image = f.input("table", ["N"], "uint8"), f.input("image", [50], "uint8")
    f.output(wb.gather(table, 0, image))
    pixels = np.arange(206, 256, dtype=np.uint8)
    full = np.arange(256, dtype=np.uint8)[::-1].copy()
    assert [f.indirect_loads(full[:n], pixels)[0].is_bounded for n in (255, 256)] == [False, True]
    assert_computes(f, lambda table, image: table[image], inputs=[full, pixels])
    with pytest.raises(wb.Error, match="at index 255"):
        f.run(full[:255], pixels)


def flat_lookup():
    f = wb.Fusion()
    a, b, table = f.input("a", [4], "int64"), f.input("b", [4], "int64"), f.input("table", [768])
    i, j = (wb.cast(wb.where(x < 0, x + 8, x), "int32") for x in (a, b))
    f.output(wb.compute([48], lambda x: table[x % 12 + 12 * j[x // 12] + 96 * i[x // 12]], name="out"))
    return f


def test_an_unbounded_load_is_explained_and_its_fixes_work():
    f = flat_lookup()
    [fact] = f.indirect_loads()
    assert (fact.reader, fact.tensor, fact.axis, fact.size, fact.policy) == ("out", "table", 0, 768, "error")
    assert (sorted(fact.sources), fact.is_bounded) == (["a", "b"], False)
    assert "unbounded" in fact.message
    for fix, policy in zip(fact.fixes, ["clamp", "fill", "promise"], strict=True):
        f.apply(fix)
        assert f.indirect_loads()[0].policy == policy
        assert f.check().ok


def test_example_inputs_fill_a_flat_index_and_stay_inside_it():
    f = flat_lookup()
    drawn = np.concatenate([np.concatenate(f.example_inputs(seed)[:2]) for seed in range(20)])
    assert set(drawn) == set(range(8))


@pytest.mark.parametrize(
    "formula",
    [lambda x, i: x - 3, lambda x, i: x + i, lambda x, i: 7 * x + 1, lambda x, i: 19 - x, lambda x, i: x * x],
)
def test_example_inputs_are_valid_indices(formula):
    f = wb.Fusion()
    table, x = f.input("table", [20]), f.input("x", [12], "int32")
    f.output(wb.compute([12], lambda i: table[formula(x[i], i)]))
    for seed in range(5):
        values = f.example_inputs(seed)[1]
        index = formula(values, np.arange(12))
        assert 0 <= index.min() < index.max() < 20


@pytest.mark.parametrize("dtype", [DType.INT8, DType.UINT8])
@np.errstate(all="ignore")
def test_intervals_hold_every_value_that_numpy_gives(dtype):
    rng = random.Random(0)
    binary = [
        "add",
        "sub",
        "mul",
        "min",
        "max",
        "div",
        "floordiv",
        "ceildiv",
        "mod",
        "fmod",
        "and",
        "or",
        "xor",
        "shl",
        "shr",
    ]
    for function, _ in itertools.product([*binary, "neg", "abs", "not"], range(40)):
        near = [rng.choice([0, 0, 7, *dtype.limits]) for _ in range(1 + (function in binary))]
        ends = [sorted(int(np.clip(x + rng.randint(-5, 5), *dtype.limits)) for _ in "ab") for x in near]
        scope = {Symbol(name, dtype): Interval.between(*pair) for name, pair in zip("ab", ends, strict=False)}
        low, high = Wrapping(scope).of(call(function, *scope)).bounds
        for values in itertools.product(*(np.arange(a, b + 1).astype(dtype.numpy) for a, b in ends)):
            assert low <= int(apply(function, dtype, *values)) <= high, (function, ends, values)


def test_the_test_of_an_inlined_table_is_still_told_of():
    f = wb.Fusion()
    table, index = wb.neg(f.input("x", [9]), name="table"), f.input("index", [4], "int32")
    f.output(wb.compute([4], lambda i: table[index[i]]))
    table.compute_inline()
    [fact] = [fact for fact in f.indirect_loads() if not fact.is_bounded]
    assert (fact.tensor, fact.load, fact.policy, len(fact.fixes)) == ("table", None, "error", 3)
    assert f.check().ok
