import numpy as np
import pytest

import workbench as wb
from support.kernels import assert_computes, problem_of
from support.placed import assert_right, blur, tile
from support.round_trips import saved_and_exported


def dense():
    f = wb.Fusion()
    x, w, bias = f.input("x", (13, 7)), f.input("w", (10, 7)), f.input("bias", (10,))
    k = wb.reduce_axis(7)
    total = wb.compute((13, 10), lambda i, j: wb.sum(x[i, k] * w[j, k], k), name="total")
    out = wb.compute((13, 10), lambda i, j: wb.maximum(total[i, j] + bias[j], 0), name="out")
    total.split(1, 2, inner=False).split(0, 4).reorder({2: 1, 4: 2})
    return f, total, f.output(out)


def activated(x, w, bias):
    return np.maximum(x @ w.T + bias, 0)


def chain():
    f = wb.Fusion()
    first = wb.mul(f.input("x", (20,)), 2, name="first")
    second = wb.compute((19,), lambda i: first[i + 1], name="second")
    return (
        f,
        first,
        second,
        f.output(wb.compute((19,), lambda i: first[i] - second[i], name="out")).split(0, 4),
    )


def test_a_consumer_moves_under_its_producers_loops(backend):
    f, total, out = dense()
    out.reverse_compute_at(total, 2)
    total.parallelize(0, "BIDx")
    assert len(f.kernel().program.kernels) == 1
    assert total.region().shape == (4, 5)
    assert_computes(f, activated, backend)


def test_nothing_is_ready_inside_a_reduction():
    f, total, out = dense()
    with pytest.raises(wb.Error, match="axis 2 is a reduction") as refusal:
        out.reverse_compute_at(total, 4)
    f.apply(refusal.value.diagnostic.fixes[0])
    assert_right(f, activated)


def test_a_stencil_takes_the_loops_over_and_the_recomputation_shows():
    f, across, out, expected = blur()
    across.split(0, 4).parallelize(0, "BIDx")
    out.reverse_compute_at(across, 1)
    assert str(out).count("blockIdx.x") == 1
    assert across.region().shape == (6, 23)
    assert across.region().recomputation > 1.4
    assert_right(f, expected)


def test_a_pooling_moves_by_its_producers_tile_even_inside_another_stage():
    f = wb.Fusion()
    x, k = f.input("x", (24, 9)), wb.reduce_axis(2)
    raised = wb.compute((24, 9), lambda i, j: wb.exp(x[i, j]))
    pooled = wb.compute((12, 9), lambda i, j: wb.max(raised[2 * i + k, j], k))
    out = f.output(wb.compute((12, 9), lambda i, j: pooled[i, j] + 1)).split(0, 6)
    pooled.compute_at(out, 1)
    raised.compute_at(out, 1).split(0, 4)
    pooled.reverse_compute_at(raised, 1)
    assert (pooled.region().shape, raised.region().shape) == ((6, 9), (4, 9))
    assert raised.region().recomputation == 1
    assert_right(f, lambda x: np.exp(x).reshape(12, 2, 9).max(1) + 1)


def test_a_reader_whose_axes_do_not_move_with_the_loops_is_refused():
    f = wb.Fusion()
    x, at = f.input("x", (9,)), f.input("at", (5,), "int64")
    table = wb.compute((9,), lambda i: x[i] * 2, name="table")
    out = f.output(wb.compute((5,), lambda i: table[at[i]]))
    with pytest.raises(wb.Error, match=r"it reads table\[.*compute_at"):
        out.reverse_compute_at(table, 1)


def test_a_stencil_shares_the_loop_that_it_does_not_read_across():
    f, across, out, expected = blur()
    out.reverse_compute_at(across.reorder({1: 0}), 1)
    assert across.region().shape == (17, 1)
    assert_right(f, expected)


def test_other_readers_stay_after_the_loops_until_they_move_too():
    f = wb.Fusion()
    x, k = f.input("x", (6, 5)), wb.reduce_axis(5)
    raised = wb.compute((6, 5), lambda i, j: wb.exp(x[i, j]))
    total = wb.compute((6,), lambda i: wb.sum(raised[i, k], k))
    out = f.output(wb.compute((6, 5), lambda i, j: raised[i, j] / total[i]))
    raised.split(0, 4).parallelize(0, "BIDx")
    for reader in (total, out):
        reader.reverse_compute_at(raised, 1)
        assert_right(f, lambda x: np.exp(x) / np.exp(x).sum(1, keepdims=True))


def test_a_root_stage_is_a_kernel_of_its_own():
    f, across, out, expected = blur()
    across.compute_at(out, 1).store_root().compute_root()
    assert (len(f.kernel().program.kernels), across.region().memory) == (2, "global")
    out.split(0, 4)
    assert_right(f, expected)


def test_compute_root_takes_inlining_back():
    f = wb.Fusion()
    doubled = f.input("x", (5, 7)) * 2
    out = f.output(doubled + 1)
    doubled.inline_at(2).compute_root()
    out.merge(0)
    assert len(f.kernel().program.kernels) == 2
    assert_right(f, lambda x: 2 * x + 1)


def test_a_refusal_names_the_use_and_offers_to_place_its_reader():
    f, first, _, out = chain()
    before = f.describe()
    with pytest.raises(
        wb.Error, match=r"second reads it outside those loops, as first\[i0 \+ 1\]"
    ) as refusal:
        first.compute_at(out, 1)
    assert f.describe() == before
    f.apply(refusal.value.diagnostic.fixes[0])
    first.compute_at(out, 1)
    assert_right(f, lambda x: -2 * np.diff(x))


def test_a_reader_cannot_leave_its_producer_behind():
    f, first, second, out = chain()
    second.compute_at(out, 2)
    first.compute_at(out, 2)
    with pytest.raises(wb.Error, match="Move first out of those loops first") as refusal:
        second.compute_at(out, 1)
    f.apply(refusal.value.diagnostic.fixes[0])
    second.compute_at(out, 1)
    assert_right(f, lambda x: -2 * np.diff(x))
    out.uninline()
    assert_right(f, lambda x: -2 * np.diff(x))


def test_a_use_that_is_added_later_is_found():
    f, across, out, expected = blur()
    across.compute_at(out, 1)
    f.output(wb.neg(across, name="late"))
    problem = problem_of(f)
    assert "late reads it outside" in problem.message
    f.apply(problem.fixes[0])
    [x] = f.example_inputs()
    np.testing.assert_allclose(f.run(x)[0], expected(x), atol=1e-5)


def slid():
    f, across, out, _ = blur()
    across.compute_root().compute_at(tile(out, 4, 8, tail="shift_inwards"), 3).store_root().store_at(out, 2)
    across.split(1, 3, tail="round_up")
    return f


def moved_under():
    f, total, out = dense()
    out.reverse_compute_at(total, 2)
    return f


@pytest.mark.parametrize("make", [slid, moved_under])
def test_the_steps_survive_saving_and_exporting(make):
    f = make()
    for twin in saved_and_exported(f):
        assert twin.kernel().loop_nest == f.kernel().loop_nest


def test_the_cache_after_a_placed_stage_is_placed_beside_it():
    f, total, out = dense()
    total.compute_at(out.split(0, 4), 1)
    assert total.cache_after().region().shape == (4, 10)
    assert_computes(f, activated)


@pytest.mark.parametrize("size", [5, "N"])
@pytest.mark.parametrize(
    ("view", "expected"),
    [
        (lambda x: wb.pad(x, [0, 2], 7), lambda x: np.pad(x, [(0, 0), (0, 2)], constant_values=7)),
        (lambda x: wb.slice(x, [0, 0], [3, x.shape[1]]), lambda x: x[:3]),
    ],
)
def test_a_pad_or_a_slice_that_starts_at_0_can_be_written_through_a_cache(size, view, expected):
    f = wb.Fusion()
    out = f.output(view(f.input("x", (4, size))))
    out.cache_write("local").compute_at(out, 1)
    assert_computes(f, expected)
