import pytest

import workbench as wb
from support.kernels import assert_computes


def stencil(size=23):
    f = wb.Fusion()
    x = f.input("x", ["N"])
    squares = wb.mul(x, x, name="squares")
    out = f.output(
        wb.compute([x.shape[0] - 2], lambda i: squares[i] + squares[i + 1] + squares[i + 2], name="out")
    )
    f.set_sizes(N=size)
    return f, squares, out


def smoothed(x):
    return (x * x)[:-2] + (x * x)[1:-1] + (x * x)[2:]


@pytest.mark.parametrize(("position", "cells"), [(0, 23), (1, 6), (2, 3)])
def test_the_region_is_what_the_inner_loops_read(position, cells, backend):
    f, squares, out = stencil()
    squares.compute_at(out.split(0, 4), position)
    assert f"squares = local float32[{cells}]" in f.kernel().loop_nest
    assert_computes(f, smoothed, backend)


def test_a_block_fills_a_shared_region_with_its_halo(backend):
    f, squares, out = stencil()
    out.split(0, 8).parallelize(0, "BIDx").parallelize(1, "TIDx")
    squares.compute_at(out, 1).set_memory("shared").split(0, 8).parallelize(1, "TIDx")
    assert f.kernel().source.count("syncthreads") == 1
    assert_computes(f, smoothed, backend)


def test_each_thread_may_compute_its_own_three_points(backend):
    f, squares, out = stencil(34)
    squares.compute_at(out.split(0, 8).parallelize(0, "BIDx").parallelize(1, "TIDx"), 2)
    assert_computes(f, smoothed, backend)
    assert f.check().counts.set_index("tensor").stores["squares"] == 3 * 32


def test_regions_nest_in_two_dimensions(backend):
    f = wb.Fusion()
    doubled = f.input("x", (11, 9)) * 2
    across = wb.compute((11, 7), lambda y, x: doubled[y, x] + doubled[y, x + 2])
    out = f.output(wb.compute((9, 7), lambda y, x: across[y, x] - across[y + 2, x]))
    out.split(1, 3).split(0, 4).reorder({1: 2})
    across.compute_at(out, 2)
    doubled.compute_at(across, 1)
    assert_computes(f, lambda x: 2 * ((x[:, :-2] + x[:, 2:])[:-2] - (x[:, :-2] + x[:, 2:])[2:]), backend)


def test_inlining_stops_at_a_computed_index():
    f, squares, _ = stencil()
    f.inline_most()
    assert squares.inline_position == 0
    assert_computes(f, smoothed)


def test_a_use_outside_the_loops_is_named():
    f, squares, out = stencil()
    f.output(wb.neg(squares, name="other"))
    with pytest.raises(wb.Error, match="other reads it outside those loops"):
        squares.compute_at(out, 1)


def test_the_hosts_loops_are_fixed_until_the_stage_leaves():
    _, squares, out = stencil()
    squares.compute_at(out, 1)
    with pytest.raises(wb.Error, match="Cannot split axis 0 of out"):
        out.split(0, 4)
    squares.compute_at(out, 0)
    out.split(0, 4)
