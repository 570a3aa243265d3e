import numpy as np
import pytest

import workbench as wb
from support.kernels import assert_computes, problem_of
from support.placed import assert_right, blur, recomputation, tile


def test_a_window_that_slides_computes_each_row_once_in_a_ring(backend):
    f, across, out, expected = blur()
    across.compute_at(out, 1)
    assert recomputation(f, across) == pytest.approx((3 * 17 - 2) / 17)
    region = across.store_root().region()
    assert recomputation(f, across) == 1
    assert (region.slides, region.cells, [axis.is_folded for axis in region.axes]) == (
        True,
        4 * 23,
        [True, False],
    )
    assert_computes(f, expected, backend)


def test_each_parallel_strip_warms_up_a_window_of_its_own(backend):
    f, across, out, expected = blur()
    out.split(0, 5).parallelize(0, "BIDx").split(2, 4).parallelize(3, "Vectorize")
    across.store_at(out, 1).compute_at(out, 2)
    assert recomputation(f, across) == pytest.approx((6 + 7 + 7 + 3) / 17)
    assert_computes(f, expected, backend)


@pytest.mark.parametrize("position", [2, 4])
@pytest.mark.parametrize("tail", ["guard", "shift_inwards"])
def test_a_window_slides_along_every_loop_of_a_tiling(position, tail):
    f, across, out, expected = blur()
    across.compute_at(tile(out, 4, 5, tail=tail), position).store_root()
    # A tile that is shifted back returns to rows that the window has left.
    assert recomputation(f, across) == 1 or (tail == "shift_inwards" and position > 2)
    assert_right(f, expected)


def test_a_window_slides_backwards_too():
    f = wb.Fusion()
    doubled = wb.mul(f.input("x", (30,)), 2, name="doubled")
    out = f.output(wb.compute((28,), lambda i: doubled[29 - i] * doubled[27 - i]))
    assert doubled.compute_at(out, 1).store_root().region().cells == 4
    assert recomputation(f, doubled) == 1
    assert_right(f, lambda x: (4 * x[2:] * x[:-2])[::-1])


def test_a_reduction_keeps_its_results_as_it_slides():
    f = wb.Fusion()
    sums = wb.sum(f.input("x", (20, 7)), [1], name="sums")
    out = f.output(wb.compute((18,), lambda i: sums[i] - sums[i + 2]))
    sums.compute_at(out.split(0, 4), 1).store_root().reorder({1: 0})
    assert recomputation(f, sums) == 1
    assert_right(f, lambda x: x.sum(1)[:-2] - x.sum(1)[2:])


@pytest.mark.parametrize(("is_stored", "computed"), [(True, 24), (False, 5 + 19 * 3)])
def test_the_producer_of_a_window_computes_only_what_its_new_part_reads(is_stored, computed):
    f = wb.Fusion()
    first = wb.mul(f.input("x", (24,)), 2, name="first")
    second = wb.compute((22,), lambda i: first[i] + first[i + 2])
    out = f.output(wb.compute((20,), lambda i: second[i] + second[i + 2]))
    second.compute_at(out, 1).store_root()
    first.compute_at(out, 1).store_at(out, 0 if is_stored else 1)
    assert recomputation(f, first) == pytest.approx(computed / 24)
    assert_right(f, lambda x: 2 * (x[:-4] + 2 * x[2:-2] + x[4:]))


def test_threads_share_a_window(backend):
    f, across, out, expected = blur()
    out.split(1, 8).reorder({1: 0}).parallelize(0, "BIDx").parallelize(2, "TIDx")
    across.compute_at(out, 2).store_at(out, 1).parallelize(1, "TIDx")
    assert (across.region().memory, recomputation(f, across)) == ("shared", 1)
    assert_computes(f, expected, backend)


def test_a_window_that_turns_round_is_computed_again_with_a_note():
    f = wb.Fusion()
    doubled = wb.mul(f.input("x", (30,)), 2, name="doubled")
    out = f.output(wb.compute((20,), lambda i: doubled[i % 7 * 3] + doubled[i % 7 * 3 + 4], name="out"))
    assert not doubled.compute_at(out, 1).store_root().region().slides
    assert "cannot slide along axis 0 of out: it moves back and forth" in f.check().notes[0]
    assert_right(f, lambda x: 2 * (x[np.arange(20) % 7 * 3] + x[np.arange(20) % 7 * 3 + 4]))


def test_a_parallel_loop_between_the_buffer_and_the_stage_is_a_race():
    f, across, out, expected = blur()
    across.compute_at(out.split(0, 4).parallelize(0, "BIDx"), 2)
    with pytest.raises(wb.Error, match=r"axis 0 of out lies between the two and is BIDx.*race") as refusal:
        across.store_root()
    f.apply(refusal.value.diagnostic.fixes[0])
    assert across.region().slides

    out.parallelize(1, "BIDy")
    problem = problem_of(f)
    assert problem.kind == "store-race"
    f.apply(problem.fixes[0])
    assert_right(f, expected)


def test_a_buffer_cannot_be_inside_the_loops_that_fill_it():
    _, across, out, _ = blur()
    with pytest.raises(wb.Error, match="must be allocated outside the loops that write it"):
        across.store_at(out, 2).compute_at(out, 1)
    with pytest.raises(wb.Error, match="out is an output"):
        out.store_at(across, 1)


def test_a_ring_is_refused_where_inlining_repeats_the_loop_that_it_slides_along():
    f = wb.Fusion()
    doubled = f.input("x", (18,)) * 2
    host = wb.compute((16,), lambda i: doubled[i] + doubled[i + 2])
    wide = wb.broadcast(host, [False, True])
    out = f.output(wide + f.input("y", (16, 3)))
    for tensor in (out, wide):
        tensor.split(0, 8).reorder({2: 1})
    wide.inline_at(3)
    doubled.compute_at(host.split(0, 8).inline_at(2), 2).store_root()
    problem = problem_of(f)
    assert problem.kind == "cannot-store-at"
    f.apply(problem.fixes[0])
    assert_right(f, lambda x, y: 2 * (x[:-2] + x[2:])[:, None] + y)


def test_a_buffer_cannot_be_kept_in_the_loops_of_an_input():
    f, across, _, _ = blur()
    with pytest.raises(wb.Error, match="an input has no loops"):
        across.store_at(f.inputs[0], 1)
