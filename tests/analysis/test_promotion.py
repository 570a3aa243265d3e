import itertools
import random

import numpy as np
import pytest

import workbench as wb
from benchmarks import search_promotion


def forwarded_outer_split():
    f = wb.Fusion()
    row = wb.neg(f.input("x", (7,)), name="row")
    wide = wb.broadcast(row, [True, False], name="wide")
    out = f.output(wb.add(wide, f.input("y", (5, 7)), name="out"))
    out.merge(0).split(0, 4, inner=False).propagate()
    row.inline_at(1)
    wide.inline_at(1)
    return f


def merged_broadcast():
    """The halves of a split broadcast are merged with real axes, and only the outer merge is inlined."""
    f = wb.Fusion()
    small = wb.neg(f.input("x", (3, 1, 1, 5)), name="small")
    out = f.output(wb.add(small, f.input("y", (3, 20, 30, 5)), name="out"))
    out.merge(1).split(1, 128, inner=False).merge(2).merge(0).propagate()
    small.inline_at(1)
    return f


def extents(f, name):
    return f.describe()["tensors"][name]["promoted_extents"]


def test_each_promoted_loop_names_its_step_and_its_broadcast():
    table = forwarded_outer_split().promotions()
    assert list(table.tensor) == ["row", "row", "wide", "wide"]
    assert list(table.extent) == [4, 2, 4, 2]
    assert list(table.promoted_extent) == [4, 9, 4, 9]
    assert list(table.step) == [3, 4, 2, 2]
    assert table.because.str.fullmatch(r"bS\d+ of wide is resolved to iS\d+ of out").all()


def test_each_step_can_be_viewed():
    f = forwarded_outer_split()
    first = f.promotions(step=1)
    assert first[["tensor", "extent", "promoted_extent"]].values.tolist() == [["wide", 1, 5]]
    reaches_inner = [f.promotions(step).axis.str.startswith("row:1").any() for step in range(1, 6)]
    assert reaches_inner == [False, False, False, True, True]


def test_nothing_is_promoted_before_inlining():
    f = merged_broadcast()
    f.undo()
    assert f.promotions().empty
    assert wb.Fusion().promotions(step=5).empty


@pytest.mark.parametrize("step", [0, 6, "two"])
def test_a_step_that_does_not_exist_is_refused(step):
    with pytest.raises(wb.Error, match="step"):
        merged_broadcast().promotions(step)


def test_a_needless_promotion_is_flagged_with_its_cost_and_a_fix():
    f = merged_broadcast()
    assert extents(f, "small") == [384, 25]
    [needless] = f.diagnostics()
    assert "small holds 25 elements where 5 would be enough" in needless.message
    f.apply(needless.fixes[0])
    assert extents(f, "small") == [384, 5]
    assert f.diagnostics() == []


def test_minimal_promotion_keeps_what_the_values_need():
    f = forwarded_outer_split()
    f.set_promotion("minimal")
    assert extents(f, "row") == extents(f, "wide") == [4, 9]


def test_minimal_promotion_keeps_threads_aligned():
    f = merged_broadcast()
    f.parallelize_like(f["out"].parallelize(1, "TIDx"))
    f.set_promotion("minimal")
    assert extents(f, "small") == [384, 25]


def test_the_policy_is_saved_and_undone(tmp_path):
    f = merged_broadcast()
    f.set_promotion("minimal")
    f.save(tmp_path / "f.fusion.json")
    assert extents(wb.load(tmp_path / "f.fusion.json"), "small") == [384, 5]
    f.undo()
    assert extents(f, "small") == [384, 25]
    with pytest.raises(wb.Error, match="no promotion policy 'least'"):
        f.set_promotion("least")


def test_a_broadcast_is_blamed_even_if_only_half_of_it_is_in_the_loop():
    f = wb.Fusion()
    row = wb.neg(f.input("x", (6,)), name="row")
    wide = wb.broadcast(row, [True, False], name="wide")
    out = f.output(wide + f.input("y", (5, 6)))
    for tensor in (wide, out):
        tensor.split(0, 4).merge(1).reorder({1: 0})
    f.inline_most()
    [because] = f.promotions().query("tensor == 'row'").because
    assert "of wide is resolved to" in because


def test_a_loop_shared_by_two_unrelated_axes_has_no_promotion():
    f = wb.Fusion()
    row = -f.input("x", (3,))
    for name, size in {"y": 5, "z": 7}.items():
        wide = wb.broadcast(row, [False, True]).merge(0)
        f.output(wide + f.input(name, (3, size))).merge(0)
        wide.inline_at(1)
    assert f.diagnostics() == []
    row.inline_at(1)
    assert [found.kind for found in f.diagnostics()] == ["no-promotion"]


def test_step_two_is_enough_for_pointwise_ops_on_broadcast_inputs():
    counts, _ = search_promotion.search(search_promotion.every_case((), ops=2, transforms=2, rank=2))
    assert list(counts) == ["cases"]


def test_a_squeeze_needs_the_last_steps_though_the_broadcast_is_in_an_input():
    f = wb.Fusion()
    shared = -f.input("x", (5, 1))
    f.output(wb.squeeze(shared, [1], name="narrow"))
    f.output(shared + f.input("y", (5, 7))).merge(0).split(0, 4, inner=False).propagate()
    shared.inline_at(1)
    rows = f.promotions().query("tensor == 'narrow'")
    assert rows[["extent", "promoted_extent", "step"]].values.tolist() == [[4, 4, 3], [2, 9, 4]]


def test_minimal_promotion_sees_past_a_forwarded_producer_in_the_same_loop():
    f = wb.Fusion()
    flat = wb.neg(f.input("x", (3, 5)), name="flat")
    wide = wb.broadcast(flat, [False, True, False], name="wide")
    out = f.output(wide + f.input("y", (3, 12, 5)))
    out.split(1, 2, inner=False).merge(2).merge(0).propagate()
    flat.inline_at(2)
    wide.inline_at(1)
    assert extents(f, "flat") == extents(f, "wide") == [6, 30]
    f.set_promotion("minimal")
    assert extents(f, "flat") == extents(f, "wide") == [6, 5]


def split_broadcast_case(seed):
    """A broadcast that is resolved late and split, with each half merged into a real axis."""
    rng, f = random.Random(seed), wb.Fusion()
    full = (3, 10, 5)
    shapes = [rng.choice([(3, 5), (3, 1, 5)]), tuple(rng.choice([1, size]) for size in full), full]
    inputs = [np.random.default_rng([seed, k]).uniform(-1, 1, shape) for k, shape in enumerate(shapes)]
    x, y, z = (f.input(name, shape, "float64") for name, shape in zip("xyz", shapes, strict=True))
    first = wb.sin(x)
    wide = wb.broadcast(first, [False, True, False]) if len(shapes[0]) == 2 else wb.set(first)
    out = f.output((wide + y) * z + wb.cos(wide))
    is_inner = rng.random() < 0.3
    out.split(1, rng.choice([2, 3, 4]), inner=is_inner)
    out.merge(*rng.sample([2, 3], 2)).merge(*rng.sample([0, 1], 2)).reorder([1, 0] if is_inner else [0, 1])
    for _ in range(rng.randint(0, 2)):
        out.split(rng.choice([0, -1]), rng.choice([2, 4]), inner=rng.random() < 0.5)
    out.propagate()
    if rng.random() < 0.3:
        f.parallelize_like(out.parallelize(rng.choice([0, -1]), "TIDx"))
    f.inline_all_at(out, rng.choice([1, 1, 2]), best_effort=True)
    first.inline_at(rng.choice([0, -1]), best_effort=True)
    a, b, c = inputs
    sines = np.sin(a).reshape(3, 1, 5)
    return f, inputs, (sines + b) * c + np.cos(sines)


def test_minimal_promotion_gives_the_same_values_from_loops_no_longer():
    smaller = 0
    for seed in range(25):
        f, inputs, expected = split_broadcast_case(seed)
        if not f.check(*inputs).ok:  # threads that read each other's registers
            continue
        classic = [extents(f, tensor.name) for tensor in f.tensors]
        is_flagged = bool(f.diagnostics())
        f.set_promotion("minimal")
        minimal = [extents(f, tensor.name) for tensor in f.tensors]
        pairs = zip(itertools.chain(*minimal), itertools.chain(*classic), strict=True)
        assert all(ours <= theirs for ours, theirs in pairs), seed
        assert is_flagged == (minimal != classic), seed
        smaller += is_flagged
        np.testing.assert_allclose(f.run(*inputs, backend="cpu")[0], expected, atol=1e-12, err_msg=str(seed))
    assert smaller >= 8


def test_a_schedule_that_the_last_steps_spoil_is_refused_rather_than_run():
    f = wb.Fusion()
    a = wb.neg(f.input("x", (1, 1, 3)), name="a")
    b = a + f.input("y", (5, 7, 3))
    f.output(-b).merge(1).split(0, 2, inner=False).merge(1).split(1, 4, inner=False).propagate()
    a.inline_at(2)
    b.inline_at(1)
    assert extents(f, "a")[-1] < extents(f, b.name)[-1]
    with pytest.raises(wb.Error, match="a cannot be indexed"):
        f.run(backend="cpu")
