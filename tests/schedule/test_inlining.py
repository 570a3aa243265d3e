"""The classic policy. Expected positions are worked out by hand from nvFuser's rules."""

import random

import numpy as np
import pytest

import workbench as wb
from support.schedules import Case, array, extents, positions, random_scheduled_case


def diamond():
    f, x = wb.Fusion(), array(5, 7)
    a = wb.sin(f.input("x", (5, 7)), name="a")
    f.output(wb.add(wb.neg(a, name="b"), wb.mul(a, a, name="c"), name="d"))
    return Case(f, [x], [np.sin(x) ** 2 - np.sin(x)])


def normalisation():
    f, x = wb.Fusion(), array(5, 7)
    a = wb.sin(f.input("x", (5, 7)), name="a")
    wide = wb.broadcast(wb.sum(a, [1], name="total"), [False, True], name="wide")
    f.output(wb.sub(a, wide, name="out"))
    return Case(f, [x], [np.sin(x) - np.sin(x).sum(1, keepdims=True)])


def test_a_normalised_axis_is_kept_whole():
    case = normalisation()
    case.f.inline_most()
    assert positions(case.f) == {"x": 0, "a": 1, "total": 1, "wide": 1, "out": 2}
    case.assert_right()


def test_too_deep_a_position_is_refused_with_the_reason_and_a_way_on():
    f = normalisation().f
    with pytest.raises(wb.Error, match="before and after the reduction total") as refusal:
        f["a"].inline_at(2)
    f.apply(refusal.value.diagnostic.fixes[0])
    assert f["a"].inline_position == 1


def test_a_broadcast_that_is_resolved_in_two_ways_is_not_shared():
    f = wb.Fusion()
    row = wb.sin(f.input("row", (1, 7)))
    f.output(row + f.input("x", (5, 7)))
    f.output(row + f.input("y", (3, 7)))
    f.inline_most()
    assert (row.inline_position, f.why(row).rule) == (0, "resolved-twice")


def test_unroll_stops_only_best_effort_inlining_and_vectorize_stops_all():
    f = diamond().f
    f["d"].parallelize(1, "Unroll")
    f.inline_most()
    assert f["b"].inline_position == 1
    assert f["b"].inline_at(2).inline_position == 2
    f["d"].parallelize(1, "Vectorize")
    with pytest.raises(wb.Error, match="vectorized in its consumer d"):
        f["c"].inline_at(2)


def test_an_uninlinable_axis_stops_its_tensor_and_the_producers():
    f = diamond().f
    f.inline_most(uninlinable=["b:1"])
    assert positions(f) == {"x": 0, "a": 1, "b": 1, "c": 2, "d": 2}
    with pytest.raises(wb.Error, match="listed as uninlinable"):
        f.inline_all_at("d", 2, uninlinable=["b:1"])


def test_siblings_stop_together():
    f = wb.Fusion()
    mean, squares, _ = wb.welford(f.input("x", (4, 5, 6)), [2])
    f.output(mean + 1)
    f.output(squares + 1).split(1, 2)
    f.inline_most()
    assert (mean.inline_position, squares.inline_position) == (1, 1)


def test_a_consumer_that_no_output_needs_is_no_obstacle():
    case = diamond()
    wb.neg(case.f["a"]).merge(0)
    case.f.inline_most()
    assert case.f["a"].inline_position == 2
    case.assert_right()


def test_inline_selected_at_follows_the_reference_past_a_broadcast():
    f = wb.Fusion()
    row = wb.sin(f.input("row", (7,)))
    wide = wb.broadcast(row, [True, False])
    out = f.output(wide + f.input("x", (5, 7))).split(1, 4).propagate()
    f.inline_selected_at([row], out, 2)
    assert (row.inline_position, wide.inline_position) == (1, 0)
    assert f.describe()["tensors"][wide.name]["max_producer_position"] == 2


def test_nothing_is_inlined_across_a_computed_index_or_into_a_placed_tensor():
    f, x = wb.Fusion(), array(5, 9)
    a = wb.sin(f.input("x", (5, 9)))
    b = wb.neg(a)
    out = f.output(wb.compute((5, 8), lambda i, j: b[i, j] + b[i, j + 1]))
    f.inline_most()
    assert (a.inline_position, b.inline_position) == (2, 1)
    f.uninline_all()
    b.compute_at(out, 2)
    f.inline_most()
    assert (a.inline_position, b.inline_position) == (0, 0)
    Case(f, [x], [-np.sin(x)[:, :-1] - np.sin(x)[:, 1:]]).assert_right()


def test_loops_that_contradict_a_reshape_are_refused_by_classic_alone():
    f = wb.Fusion()
    a = wb.sin(f.input("x", (6, 10)))
    f.output(wb.reshape(a, [60]))
    a.split(0, 4)
    with pytest.raises(wb.Error, match="nvFuser refuses this"):
        f.inline_most()
    f.inline_most("consumer_aware")
    assert a.inline_position == 0


@pytest.mark.parametrize(
    ("mode", "loops", "position"), [("standard", [3, 2, 7], 1), ("most_inlined", [3, 2, 2, 4], 4)]
)
def test_replay_and_inline_goes_on_to_where_all_uses_meet(mode, loops, position):
    case = diamond()
    f = case.f
    f["b"].split(1, 4).split(0, 2)
    f["a"].replay_and_inline("b", 1, mode)
    assert [extents(f[name]) for name in "acd"] == [loops] * 3
    assert [f[name].inline_position for name in "abcd"] == [position] * 3 + [0]
    case.assert_right()


def test_replay_and_inline_refuses_where_best_effort_clamps():
    f = normalisation().f
    with pytest.raises(wb.Error, match="Cannot inline") as refusal:
        f["a"].replay_and_inline("out", -1)
    f.apply(refusal.value.diagnostic.fixes[0])
    assert positions(f) == {"x": 0, "a": 1, "total": 1, "wide": 1, "out": 0}


def test_compute_with_shares_a_loop_that_inlining_cannot():
    case = normalisation()
    case.f.inline_most()
    case.f["a"].compute_with(-1)
    assert case.f.why_mapped("a:1", "total:1", "loop")
    assert not case.f.why_mapped("a:1", "out:1", "loop")
    with pytest.raises(wb.Error, match="a producer is inlined into it"):
        case.f["total"].split(1, 2)
    case.assert_right()


@pytest.mark.parametrize("seed", range(20, 32))
def test_a_refused_split_offers_a_fix_that_works(seed):
    case, rng = random_scheduled_case(seed), random.Random(seed)
    case.f.inline_most()
    tensor = rng.choice([tensor for tensor in case.f.tensors if tensor.inline_position])
    axis = rng.randrange(tensor.inline_position)
    with pytest.raises(wb.Error, match="it is inlined") as refusal:
        tensor.split(axis, 2)
    case.f.apply(refusal.value.diagnostic.fixes[0])
    tensor.split(axis, 2)
    case.assert_right()


def test_uninlining_leaves_a_chain_further_up_inlined():
    f = wb.Fusion()
    a = wb.sin(f.input("x", (5, 7)), name="a")
    c = wb.neg(wb.neg(a, name="b"), name="c")
    f.output(wb.neg(c, name="d"))
    f.inline_most()
    c.uninline(1)
    assert positions(f) == {"x": 0, "a": 2, "b": 1, "c": 1, "d": 2}


def test_a_long_chain_meets_no_recursion_limit():
    f = wb.Fusion()
    first = last = wb.neg(f.input("x", (5, 7)))
    for _ in range(2000):
        last = wb.neg(last)
    f.output(last).merge(0)
    first.replay_and_inline(last, 1)
    assert (extents(first), first.inline_position) == ([35], 1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda f: f.inline_most("clever"), "no inlining policy 'clever'"),
        (lambda f: f["a"].inline_at(3), "no position 3"),
        (lambda f: f["a"].inline_at("1"), "must be an integer"),
        (lambda f: f["a"].replay_and_inline("d", 1, "eager"), "no mode 'eager'"),
        (lambda f: f["b"].replay_and_inline("c", 1), "c does not depend on it"),
        (lambda f: f["d"].compute_with(1), "it has no consumer"),
        (lambda f: f.inline_most(selected=f["a"]), r"Use \[a\]"),
        (lambda f: f["d"].propagate(selected=[diamond().f["a"]]), "another fusion"),
        (lambda f: f.parallelize_like("d", types=["warp"]), "no parallel type"),
    ],
)
def test_bad_arguments_are_refused(call, message):
    with pytest.raises(wb.Error, match=message):
        call(diamond().f)


def test_the_max_producer_position_follows_the_producers():
    f = wb.Fusion()
    t = wb.neg(f.input("x", (8, 16)))
    y = f.output(wb.sum(t, [1], name="y"))
    y.split(1, 4).propagate()
    t.inline_at(2)
    y.rfactor([1], name="partial")

    def positions():
        return [f.describe()["tensors"][name]["max_producer_position"] for name in ("partial", "y")]

    assert positions() == [2, 0]
    t.uninline(1)
    assert positions() == [1, 0]


@pytest.mark.parametrize("name", ["e", "y"])
def test_the_call_that_a_refused_split_advises_makes_it_possible(name):
    f = wb.Fusion()
    f.output(wb.neg(wb.exp(f.input("x", (8, 16)), name="e"), name="y"))
    f.inline_most()
    with pytest.raises(wb.Error, match=r"Call f.uninline_all\(\) first") as refused:
        f[name].split(1, 4)
    assert ("its consumers" in str(refused.value)) == (name == "e")  # y has none
    f.uninline_all()
    assert [axis.extent for axis in f[name].split(1, 4).loop_domain] == [8, 4, 4]
