"""Inlining where an axis is squeezed and broadcast again: the consumer-aware policy and its rivals."""

import random

import numpy as np
import pytest

import workbench as wb
from support.schedules import (
    Case,
    array,
    extents,
    positions,
    random_case,
    random_scheduled_case,
    squeeze_then_broadcast,
    transform_at_random,
    unless_refused,
)
from workbench.analysis.id_model.mapping_rules import forwarded_merges
from workbench.lower.binding import Binding
from workbench.lower.plan.plan import make_plans


def tile(f):
    """Part of the broadcast outermost, and part merged inside: classic then lacks a sync."""
    f["t7"].split(0, 4).merge(1).propagate().parallelize(0, "BIDx").parallelize(1, "TIDx")
    f.parallelize_like("t7")


def assert_one_nest_of_registers(f):
    [plan] = make_plans(f._state, Binding())
    intermediates = [t for t in f._state.live if not t.is_input and t.id not in f._state.outputs]
    assert len(plan.nest.children) == 1
    assert {plan.storage[tensor.id].buffer.size for tensor in intermediates} == {1}


def forwarded(f):
    """The (producer, consumer) pairs of computed tensors that match only by skipping a merge."""
    state = f._state
    pairs = [(state[p], c) for c in state.live for p in c.producers if not state[p].is_input]
    return [(p.name, c.name) for p, c in pairs if forwarded_merges(p, c)]


def runs(f):
    try:
        return f.check().ok
    except wb.Error:
        return False


@pytest.mark.parametrize("sets", [0, 4])
def test_only_consumer_aware_inlines_past_the_squeeze(sets):
    case = squeeze_then_broadcast(sets)
    case.f.inline_most()
    classic = positions(case.f)
    assert (classic["t1"], classic["t2"]) == (0, 1)
    case.f.inline_most("consumer_aware")
    assert positions(case.f) == classic | {"t1": 2}
    assert_one_nest_of_registers(case.f)
    case.assert_right()


@pytest.mark.parametrize("sets", [0, 4])
def test_consumer_aware_removes_the_need_for_a_sync(sets):
    case = squeeze_then_broadcast(sets)
    tile(case.f)
    case.f.inline_most()
    assert case.f.check().problems[0].kind == "missing-sync"
    case.f.undo()
    case.f.inline_most("consumer_aware")
    assert case.f.check().ok
    assert_one_nest_of_registers(case.f)
    case.assert_right()


@pytest.mark.parametrize(("small", "large"), [((1, 7), (5, 7)), ((1, 3, 1, 2), (4, 3, 5, 2))])
@pytest.mark.parametrize("seed", range(15))
def test_it_holds_under_any_transforms_of_the_reference(small, large, seed):
    case = squeeze_then_broadcast(seed % 3, small, large)
    transform_at_random(case.f["t7"], random.Random(seed), 1 + seed % 5)
    case.f["t7"].propagate()
    case.f.inline_most("consumer_aware")
    assert_one_nest_of_registers(case.f)
    case.assert_right()


def test_it_holds_where_the_producers_inlining_makes_the_consumers_loop():
    """No consumer of `narrow` has the outer loop: only inlining `a` puts `narrow` in it."""
    f, x, y = wb.Fusion(), array(1, 1, 7), array(3, 5, 7)
    a = wb.sin(f.input("x", (1, 1, 7)), name="a")
    b = wb.neg(wb.squeeze(a, [0]), name="b")
    narrow = wb.squeeze(b, [0], name="narrow")
    again = wb.broadcast(wb.broadcast(narrow, [True, False]) * b, [True, False, False])
    f.output(f.input("y", (3, 5, 7)) * again + a)
    f.inline_most()
    assert (a.inline_position, b.inline_position) == (0, 0)
    f.inline_most("consumer_aware")
    assert (a.inline_position, b.inline_position, narrow.inline_position) == (3, 2, 1)
    assert_one_nest_of_registers(f)
    Case(f, [x, y], [y * np.sin(x) ** 2 + np.sin(x)]).assert_right()


@pytest.mark.parametrize("other", ["an output", "another size", "through a slice"])
def test_it_stays_out_of_a_loop_that_the_squeezed_branch_does_not_run_in(other):
    f, x, y = wb.Fusion(), array(1, 6, 7), array(5, 6, 7)
    a = wb.sin(f.input("x", (1, 6, 7)))
    narrow, wide = wb.squeeze(a, [0]), a + f.input("y", (5, 6, 7))
    if other == "an output":
        f.output(narrow)
    elif other == "another size":
        f.output(wb.broadcast(narrow, [True, False, False]) + f.input("z", (3, 6, 7)))
    else:
        wide = wide + wb.broadcast(
            wb.pad(wb.slice(narrow, [1, 0], [6, 7]), [0, 0, 0, 1]), [True, False, False]
        )
    f.output(wide)
    f.inline_most("consumer_aware")
    assert a.inline_position == 0
    assert f.check(*[x, y, array(3, 6, 7)][: len(f.inputs)]).ok
    with pytest.raises(wb.Error, match="squeezed"):
        a.inline_at(-1, policy="consumer_aware")


def test_on_random_fusions_it_never_inlines_less_and_computes_the_right_values():
    improved = 0
    for seed in range(120):
        case = random_scheduled_case(seed)
        classic = case.f.copy()
        classic.inline_most()
        case.f.inline_most("consumer_aware")
        before, after = positions(classic), positions(case.f)
        assert all(after[name] >= before[name] for name in before), seed
        improved += after != before
        try:
            case.assert_right()
        except wb.Error:
            assert not runs(classic), seed  # nvFuser's own positions cannot always be lowered
    assert improved > 10


def test_the_permissive_mapping_need_not_change():
    """The loop of t1's broadcast is found through t4, and t2 runs inside it with no axis for it."""
    case = squeeze_then_broadcast()
    tile(case.f)
    before = case.f.describe()["partitions"]["permissive"]
    case.f.inline_most("consumer_aware")
    after = case.f.describe()["partitions"]
    assert after["permissive"] == before
    [outer] = [set(group) for group in after["loop"] if "t7:0" in group]
    assert outer == {"t1:0", "t3:0", "t4:0", "t6:0", "t7:0"}
    case.assert_right()


def test_bypassing_the_squeeze_lets_classic_inline_everything():
    case = squeeze_then_broadcast(sets=4)
    tile(case.f)
    case.f.bypass_squeezes()
    case.f.inline_most()
    assert case.f["t1"].inline_position == 2
    assert_one_nest_of_registers(case.f)
    case.assert_right()
    with pytest.raises(wb.Error, match="no squeeze is followed"):
        case.f.bypass_squeezes()


def test_a_bypass_broadcasts_other_operands_and_keeps_other_uses():
    f, x, bias, y = wb.Fusion(), array(1, 7), array(7), array(5, 7)
    narrow = f.output(wb.squeeze(wb.sin(f.input("x", (1, 7))), [0]) + f.input("bias", (7,)))
    f.output(wb.broadcast(narrow, [True, False]) * f.input("y", (5, 7)))
    f.bypass_squeezes()
    assert not narrow._ir.consumers
    Case(f, [x, bias, y], [np.sin(x[0]) + bias, (np.sin(x) + bias) * y]).assert_right()


def test_without_broadcasts_a_merged_loop_is_out_of_reach_until_they_are_restored():
    case = squeeze_then_broadcast()
    f, original = case.f, case.f.copy()
    tile(original)
    assert forwarded(original) == [("t1", "t2"), ("t2", "t3")]
    f.remove_broadcasts()
    case.assert_right()
    tile(f)
    assert (forwarded(f), extents(f["t3"]), f.why("t3").rule) == ([], [7], "mismatch")
    f.restore_broadcasts()
    f.inline_most()
    assert forwarded(f) == []
    assert {f[name].inline_position for name in ("t1", "t2", "t3", "t4")} == {2}
    assert "t2" in set(f.promotions().tensor)
    assert_one_nest_of_registers(f)
    case.assert_right()


def test_forwarding_comes_back_where_a_reduction_is_broadcast():
    f, x = wb.Fusion(), array(5, 7)
    total = wb.sum(f.input("x", (5, 7)), [1], name="total")
    out = f.output(wb.broadcast(total, [False, True], name="wide") + f.input("y", (5, 7)))
    f.remove_broadcasts()
    out.merge(0).propagate()
    f.restore_broadcasts()
    f.inline_most()
    assert forwarded(f) == [("total", "wide")]
    Case(f, [x, x], [x.sum(1, keepdims=True) + x]).assert_right()


@pytest.mark.parametrize("seed", range(15))
def test_rewriting_the_broadcasts_keeps_the_values(seed):
    case = random_case(seed)
    bypassed = case.copy()
    case.f.remove_broadcasts()
    case.assert_right()
    case.f.restore_broadcasts()
    case.assert_right()
    with unless_refused("nothing-to-bypass"):
        bypassed.f.bypass_squeezes()
    bypassed.assert_right()


def test_the_ir_says_which_axes_an_operand_lacks():
    f = wb.Fusion()
    x = f.input("x", (2, 2))
    f.output(x - wb.sum(x, [1], keep_dim=True))
    f.remove_broadcasts()
    assert wb.paste(f.ir()).run([[1, 2], [3, 5]], backend="reference")[0].tolist() == [[-2, -1], [-5, -3]]
