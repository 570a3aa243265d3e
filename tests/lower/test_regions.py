import numpy as np
import pytest

import workbench as wb
from support.kernels import assert_computes
from support.placed import assert_right, blocked_product, blur, clamp, recomputation, tile

BOUNDARIES = {
    "edge": clamp,
    "reflect": lambda i, n: wb.where(i < 0, -i, wb.where(i >= n, 2 * n - 2 - i, i)),
    "symmetric": lambda i, n: wb.minimum(i % (2 * n), 2 * n - 1 - i % (2 * n)),
}


def line(formula, size=23, length=23):
    f = wb.Fusion()
    table = wb.mul(f.input("x", (size,)), 2, name="table")
    return f, table, f.output(wb.compute((length,), lambda i: formula(table, i), name="out"))


@pytest.mark.parametrize("tail", ["guard", "shift_inwards"])
@pytest.mark.parametrize("mode", BOUNDARIES)
def test_a_boundary_condition_adds_only_the_halo(mode, tail):
    at = BOUNDARIES[mode]
    f, table, out = line(lambda t, i: t[at(i - 1, 23)] - t[at(i + 1, 23)])
    table.compute_at(out.split(0, 4, tail=tail), 1)
    assert table.region().shape == (6,)
    assert_right(f, lambda x: np.pad(2 * x, 1, mode)[:-2] - np.pad(2 * x, 1, mode)[2:])


@pytest.mark.parametrize("policy", ["clamp", "fill"])
def test_a_policy_is_a_boundary_condition_too(policy):
    f, table, out = line(lambda t, i: t.load([i - 2], policy) + t[i])
    table.compute_at(out.split(0, 4), 1)
    assert table.region().shape == (6,)
    assert_right(f, lambda x: np.pad(2 * x, 2, "edge" if policy == "clamp" else "constant")[:-4] + 2 * x)


def test_ten_flat_outputs_need_two_rows():
    f = wb.Fusion()
    doubled = wb.mul(f.input("x", (7, 9)), 2, name="doubled")
    doubled.compute_at(f.output(doubled + 1).merge(0).split(0, 10), 1)
    assert doubled.region().shape == (2, 9)
    rows = sum(len({k // 9 for k in range(63)[start : start + 10]}) for start in range(0, 63, 10))
    assert recomputation(f, doubled) == pytest.approx(rows / 7)
    assert_right(f, lambda x: 2 * x + 1)


def test_an_upsampled_tile_computes_only_the_elements_that_it_reads():
    f, table, out = line(lambda t, i: t[i // 3], size=10, length=30)
    table.compute_at(out.split(0, 5), 1)
    read = sum(len({i // 3 for i in range(start, start + 5)}) for start in range(0, 30, 5))
    assert recomputation(f, table) == pytest.approx(read / 10)
    assert_right(f, lambda x: np.repeat(2 * x, 3))


def test_a_stage_is_not_computed_where_a_select_does_not_read_it():
    f, table, out = line(lambda t, i: wb.where(i < 6, t[i], 0.0))
    table.compute_at(out.split(0, 4), 1)
    assert f.check().counts.set_index("tensor").stores["table"] == 6
    assert_right(f, lambda x: np.where(np.arange(23) < 6, 2 * x, 0))


@pytest.mark.parametrize(("length", "limit"), [(0, 5), (8, 0)])
def test_an_empty_region_is_empty(length, limit):
    f, table, out = line(lambda t, i: wb.where(i < limit, t[i], 1.0), length=length)
    region = table.compute_at(out.split(0, 4), 1).region()
    assert (region.shape, region.recomputation) == ((0,), None)
    assert "nothing reads it" in region.axes[0].reason
    assert_right(f, lambda x: np.ones(length))


def gather(index):
    f = wb.Fusion()
    table, picks = wb.mul(f.input("x", (40,)), 2, name="table"), f.input("picks", (32,), dtype="int32")
    out = f.output(wb.compute((32,), lambda i: table[index(i, picks[i])], name="out"))
    rng = np.random.default_rng(0)
    inputs = [rng.random(40, np.float32), rng.integers(0, 40, 32, np.int32)]
    return f, table.compute_at(out.split(0, 8), 1), inputs


def test_an_index_from_data_needs_the_whole_axis_and_says_so():
    f, table, inputs = gather(lambda i, pick: pick)
    [axis] = table.region(*inputs).axes
    assert (axis.extent, axis.uses[0].is_from_data) == (40, True)
    assert "picks[i0]" in axis.reason
    assert "Clamp the index" in axis.reason
    assert_right(f, lambda x, picks: 2 * x[picks], inputs=inputs)


def test_a_clamped_displacement_needs_only_its_reach():
    f, table, inputs = gather(lambda i, pick: i + clamp(pick - 18, 4))
    assert table.region(*inputs).shape == (11,)
    assert_right(f, lambda x, picks: 2 * x[np.arange(32) + np.clip(picks - 18, 0, 3)], inputs=inputs)


def test_a_region_names_the_reads_at_its_ends():
    f = wb.Fusion()
    table = wb.mul(f.input("x", (30,)), 2, name="table")
    far = wb.compute((24,), lambda i: table[i + 6], name="far")
    out = f.output(wb.compute((24,), lambda i: table[i + 1] + table[i + 2] + far[i], name="out")).split(0, 4)
    far.compute_at(out, 2)
    [axis] = table.compute_at(out, 1).region().axes
    assert axis.extent == 9
    assert [(use.reader, use.load) for use in axis.uses] == [
        ("out", "table[i0 + 1]"),
        ("far", "table[i0 + 6]"),
    ]
    assert f.inputs[0].region().shape == (29,)
    assert out.region().shape == (24,)
    assert_right(f, lambda x: 2 * (x[1:25] + x[2:26] + x[6:]))


def test_a_split_that_overruns_does_not_widen_the_regions_before_it():
    f = wb.Fusion()
    first = wb.mul(f.input("x", (44,)), 2, name="first")
    second = wb.compute((42,), lambda i: first[i] + first[i + 2])
    out = f.output(wb.compute((40,), lambda i: second[i] + second[i + 2])).split(0, 8)
    second.compute_at(out, 1).split(0, 4).parallelize(1, "Vectorize")
    assert first.compute_at(out, 1).region().shape == (12,)
    assert_right(f, lambda x: 2 * (x[:-4] + 2 * x[2:-2] + x[4:]))


@pytest.mark.parametrize("parallel", ["Unroll", "Vectorize"])
def test_a_region_of_a_symbolic_axis_can_be_spelled_out(parallel):
    f = wb.Fusion()
    doubled = f.input("x", ("N",)) * 2
    doubled.compute_at(f.output(doubled + 1).split(0, 4), 1).parallelize(0, parallel)
    assert_right(f, lambda x: 2 * x + 1)


@pytest.mark.parametrize("size", [16, 13])
def test_threads_fetch_tiles_together_for_a_reduction(size, backend):
    f, tiles, total = blocked_product(size)
    assert [(t.region().memory, t.region().shape) for t in (*tiles, total)] == [
        ("shared", (8, 4)),
        ("shared", (4, 8)),
        ("local", (2, 2)),
    ]
    assert_computes(f, lambda a, b: a @ b, backend)


def test_partial_sums_can_be_placed_at_a_reduction_across_threads(backend):
    f = wb.Fusion()
    x = f.input("x", (11, 4, 8))
    partial = wb.sum(x, [1], name="partial")
    out = f.output(wb.sum(partial, [1])).split(0, 4)
    out.parallelize(0, "BIDx").parallelize(1, "TIDy").parallelize(2, "TIDx")
    region = partial.compute_at(out, 3).region()
    assert (region.memory, region.shape, region.recomputation) == ("local", (1, 1), 1)
    assert_computes(f, lambda x: x.sum((1, 2)), backend)


def test_memory_follows_the_loops_unless_it_is_chosen():
    f, across, out, expected = blur(12, 13)
    tile(out, 4, 4, "BIDy", "BIDx", "TIDy", "TIDx")
    assert across.compute_at(out, 4).region().memory == "local"
    assert across.compute_at(out, 2).region().memory == "shared"
    assert_right(f, expected)
    assert across.set_memory("local").region().memory == "local"
    assert_right(f, expected)


def test_large_schedules_are_proved_without_trying_every_point(monkeypatch):
    from workbench.arith import prover

    def few_points(variables, every=prover.all_points):
        assert prover.volume(variables) <= 1 << 14
        return every(variables)

    monkeypatch.setattr(prover, "all_points", few_points)
    f, across, out, _ = blur(40_001, 30_003)
    tile(out, 8, 32, "BIDy", "BIDx", "TIDy", "TIDx", tail="shift_inwards")
    across.compute_at(out, 2).merge(0).split(0, 32).parallelize(1, "TIDx")
    for fusion, cells in ((f, 10 * 32), (blocked_product(40_001)[0], 8 * 4)):
        inputs = [np.broadcast_to(np.float32(0), tensor.shape) for tensor in fusion.inputs]
        assert f"shared float32[{cells}]" in fusion.kernel(*inputs).loop_nest


def test_idle_loops_of_a_reader_do_not_move_its_reads_of_a_stage_that_blocks_share_out():
    f = wb.Fusion()
    terms = wb.add(f.input("x", [4, 3]), 1, name="terms")
    total = f.output(wb.sum(terms, [0, 1]))
    total.split(0, 1).reorder({0: 1}).split(2, 4).split(0, 3)
    partial = total.rfactor([1, 2, 4]).propagate()
    f.parallelize_like(partial.parallelize(1, "BIDz"))
    total.split(0, 5, inner=False).split(1, 2).rfactor([0, 2, 3]).propagate()
    terms.compute_at(partial, 1)
    assert_computes(f, lambda x: (x + 1).sum(), "cpu")


def test_the_index_of_a_read_is_printed_in_its_simplest_form():
    f = wb.Fusion()
    a, k = wb.exp(f.input("x", (30,))), wb.reduce_axis((-2, 3))
    f.output(wb.compute((20,), lambda i: wb.sum(a[i + k + 2], k), name="y"))
    assert a.region().axes[0].reason == "y reads it at i0 + i1"
