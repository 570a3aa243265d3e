"""Long and large fusions either work or are refused with a message."""

import re

import numpy as np
import pytest

import workbench as wb

SHAPES = [(10, 6, 14), (14, 15, 4), (21, 8, 5)]


def shuffled(x, count, reshape, transpose):
    for turn in range(count):
        x = reshape(transpose(x, 0, 1) + 1, SHAPES[turn % 3])
    return x


@pytest.mark.parametrize("schedule", ["none", "propagated", "substituted"])
def test_a_long_chain_of_transposes_and_reshapes_gives_a_short_kernel(schedule):
    f, count = wb.Fusion(), 30 if schedule == "none" else 14
    out = f.output(shuffled(f.input("x", (6, 10, 14)), count, wb.reshape, wb.transpose))
    if schedule == "propagated":
        out.merge(0).merge(0).split(0, 32).propagate()
        f.inline_most()
    for tensor in f.tensors[1:-1] if schedule == "substituted" else ():
        tensor.compute_inline()
    assert len(f.kernel().loop_nest) < 100_000
    x = np.arange(840, dtype=np.float32).reshape(6, 10, 14)
    np.testing.assert_array_equal(f.run(x)[0], shuffled(x, count, np.reshape, np.swapaxes))


def split_and_merged(size, pairs):
    f = wb.Fusion()
    out = f.output(-f.input("x", [size]))
    for _ in range(pairs):
        out.split(0, 4).merge(0)
    return f


@pytest.mark.parametrize(("size", "pairs"), [(96, 250), ("N", 70)])
def test_hundreds_of_transforms_of_one_axis_run(size, pairs):
    x = np.arange(96, dtype=np.float32)
    np.testing.assert_array_equal(split_and_merged(size, pairs).run(x)[0], -x)


def test_a_symbolic_extent_cannot_be_nested_without_end():
    with pytest.raises(wb.Error, match="over 150 operations deep"):
        split_and_merged("N", 250)


def test_hundreds_of_loops_are_refused():
    f = wb.Fusion()
    out = f.output(-f.input("x", [3]))
    for _ in range(600):
        out.split(0, 1)
    with pytest.raises(wb.Error, match="nested too deeply"):
        f.run()


@pytest.mark.parametrize("merges", [0, 2])
@pytest.mark.parametrize("size", [10, "N"])
def test_loops_that_would_wrap_an_index_are_refused(size, merges):
    f = wb.Fusion()
    out = f.output(-f.input("x", [size])).split(0, 2**32).split(0, 2**32)
    for _ in range(merges):
        out.merge(0)
    with pytest.raises(wb.Error, match=r"1\.84e\+19.*64-bit"):
        f.run()


def test_more_axes_than_an_array_can_have_are_refused():
    f = wb.Fusion()
    f.output(-f.input("x", [1] * 70))
    with pytest.raises(wb.Error, match="x has 70 axes"):
        f.run()


def test_a_kernel_is_printed_without_its_arrays():
    f = wb.Fusion()
    f.output(-f.input("x", [2**20, 2**20]))
    assert f"range({2**20})" in f.kernel().loop_nest
    assert f.kernel().source


@pytest.mark.parametrize("left", [64, 7])
def test_the_witness_of_a_missing_sync_is_an_element_that_exists(left):
    f = wb.Fusion()
    a = wb.neg(f.input("x", (64,)), name="a").parallelize(0, "TIDx")
    f.output(wb.pad(a, [left, 0], name="p")).parallelize(0, "TIDx")
    element, thread = re.search(r"p reads a\[(-?\d+)\] at TIDx = (\d+)", str(f.check().problems[0])).groups()
    assert 0 <= int(element) == int(thread) - left < 64
