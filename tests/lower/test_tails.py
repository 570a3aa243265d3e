import numpy as np
import pytest

import workbench as wb
from support.kernels import assert_computes, spread
from support.placed import assert_right, blur, recomputation, tile


def test_shifting_inwards_leaves_no_guard(backend):
    f = wb.Fusion()
    out = f.output(wb.exp(f.input("x", (9, 23))) + 1)
    spread(f, tile(out, 4, 8, tail="shift_inwards"), "BIDy", "BIDx", "Serial", "TIDx")
    assert "if " not in f.kernel().loop_nest
    assert recomputation(f, out) == pytest.approx(12 * 24 / (9 * 23))
    assert_computes(f, lambda x: np.exp(x) + 1, backend)


def test_a_loop_shorter_than_a_tile_is_guarded_with_a_note():
    f = wb.Fusion()
    f.output(f.input("x", ("N",)) + 1).split(0, 8, tail="shift_inwards")
    for size, notes in ((5, 1), (8, 0), (11, 0)):
        f.set_sizes(N=size)
        assert ["shorter than one tile" in note for note in f.check().notes] == [True] * notes
        assert_right(f, lambda x: x + 1)


def test_only_the_terms_of_a_reduction_cannot_shift():
    f = wb.Fusion()
    out = f.output(wb.sum(f.input("x", (11, 13)), [1]))
    with pytest.raises(wb.Error, match="some terms would be accumulated twice") as refusal:
        out.split(1, 4, tail="shift_inwards")
    f.apply(refusal.value.diagnostic.fixes[0])
    out.split(0, 4, tail="shift_inwards").reorder({2: 0})
    assert_right(f, lambda x: x.sum(1))


def test_a_shift_that_is_propagated_onto_a_reduction_adds_no_term_twice():
    f = wb.Fusion()
    doubled = f.input("x", (5, 13)) * 2
    f.output(wb.sum(doubled, [1]))
    doubled.split(1, 4, tail="shift_inwards").propagate()
    assert "would accumulate some terms twice" in f.check().notes[0]
    assert_right(f, lambda x: 2 * x.sum(1))


def test_rounding_up_grows_a_region_to_whole_tiles():
    f, across, out, expected = blur(40, 8)
    across.compute_at(out.split(0, 4), 1).split(0, 4, tail="round_up")
    assert across.region().shape == (8, 8)
    assert_right(f, expected)


def test_an_output_is_not_rounded_up_beyond_its_edge():
    f, _, out, expected = blur()
    out.split(1, 8, tail="round_up")
    assert "guarded, not rounded up" in f.check().notes[0]
    assert_right(f, expected)


def test_an_unknown_tail_is_refused():
    with pytest.raises(wb.Error, match="guard, shift_inwards, round_up"):
        blur()[2].split(0, 4, tail="blend")
