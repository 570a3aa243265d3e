import numpy as np
import pytest

import workbench as wb
from support.schedules import Case, array, random_scheduled_case, squeeze_then_broadcast


def stopped_by(rule):
    """A fusion in which this rule stops the tensor `a` at its first axis."""
    f, x = wb.Fusion(), array(4, 6)
    source = f.input("x", (4, 6))
    if rule == "reduction":
        a = wb.sum(source, [0], name="a")
        f.output(-a)
        return Case(f, [x], [-x.sum(0)])
    a = wb.neg(source, name="a")
    if rule == "persistent":
        f.output(a - wb.broadcast(wb.sum(a, [0]), [True, False]))
        return Case(f, [x], [x.sum(0) - x])
    if rule == "resized":
        f.output(wb.slice(a, [1, 0], [4, 6]))
        return Case(f, [x], [-x[1:]])
    if rule == "computed-index":
        f.output(wb.compute((3, 6), lambda i, j: a[i, j] + a[i + 1, j]))
        return Case(f, [x], [-x[1:] - x[:-1]])
    out = f.output(a + 1)
    if rule == "mismatch":
        out.merge(0)
    elif rule == "placed":
        a.compute_at(out, 1)
    else:
        out.parallelize(0, {"unrolled": "Unroll", "vectorized": "Vectorize"}[rule])
    return Case(f, [x], [1 - x])


def depth(tensor):
    placed = tensor._ir.placement
    return max(tensor.inline_position, tensor._ir.compute_with_position, placed.position if placed else 0)


@pytest.mark.parametrize(
    "rule", ["reduction", "persistent", "resized", "computed-index", "mismatch", "placed", "unrolled"]
)
def test_each_rule_is_named_and_each_fix_gets_past_it(rule):
    case = stopped_by(rule)
    case.f.inline_most()
    why = case.f.why("a")
    assert (why.rule, why.axis) == (rule, 0)
    assert why.fixes
    for fix, call in zip(why.fixes, why.calls, strict=True):
        applied, typed = case.copy(), case.f.copy()
        applied.f.apply(fix)
        assert depth(applied.f["a"]) > 0
        applied.assert_right()
        exec(call, {"f": typed})
        assert typed.describe() == applied.f.describe()


def test_a_vectorized_axis_can_be_made_serial():
    case = stopped_by("vectorized")
    why = case.f.why("a")
    assert why.rule == "vectorized"
    case.f.apply(why.fixes[0])
    assert case.f["a"].inline_position == 2
    case.assert_right()


def test_a_computed_index_is_offered_compute_at():
    assert any("f['a'].compute_at(" in call for call in stopped_by("computed-index").f.why("a").calls)


def test_why_names_the_squeezed_axis_and_its_consumer_and_changes_nothing():
    f = squeeze_then_broadcast().f
    f.inline_most()
    step, why = f.step, f.why("t1")
    assert (why.rule, why.axis, why.consumer, f.step) == ("squeezed", 0, "t2", step)
    assert "squeezed by its consumer t2" in repr(why)
    assert why.calls[0] == "f.inline_most(policy='consumer_aware')"
    f.apply(why.fixes[0])
    assert f.why("t1").rule == "fully-inlined"


def test_why_answers_where_nothing_is_in_the_way():
    f = squeeze_then_broadcast().f
    assert [f.why(name).rule for name in ("t0", "t4", "t7")] == ["input", "not-inlined", "no-consumer"]
    f.apply(f.why("t4").fixes[0])
    assert f["t4"].inline_position == 2


@pytest.mark.parametrize("seed", range(30, 36))
def test_on_random_fusions_every_fix_keeps_the_values(seed):
    case = random_scheduled_case(seed)
    case.f.inline_most()
    for tensor in case.f.tensors:
        why = case.f.why(tensor)
        for fix in why.fixes if why.axis is not None else ():
            fixed = case.copy()
            fixed.f.apply(fix)
            assert depth(fixed.f[tensor.name]) > tensor.inline_position
            fixed.assert_right()


def test_what_if_trades_the_buffer_against_recomputation():
    f = squeeze_then_broadcast().f
    f.inline_most()
    classic, aware = f.what_if("t1"), f.what_if("t1", "consumer_aware")
    assert classic.legal.tolist() == [True, True, False]
    assert "squeezed" in classic.why_not[2]
    assert aware.becomes.tolist() == [0, 0, 2]
    assert aware.buffer.tolist() == [7, 7, 1]
    np.testing.assert_allclose(aware.recomputation.tolist(), [1, 1, 5])


def test_what_if_looks_outwards_too_and_uses_the_example_sizes():
    f = wb.Fusion()
    a = wb.sin(f.input("x", ("M", "N")))
    f.output(a + 1)
    f.set_sizes(M=3, N=10)
    f.inline_most()
    table = f.what_if(a)
    assert (table.buffer.tolist(), table.current.tolist()) == ([30, 10, 1], [False, False, True])
    with pytest.raises(wb.Error, match="it is an input"):
        f.what_if("x")


def test_an_outer_reduction_moves_inwards_where_the_order_cannot_be_propagated_everywhere():
    f = wb.paste("""
    auto x = makeConcreteTensor({3, 4, 2});
    fusion.addInput(x);
    auto total = sum(sin(x), {0});
    fusion.addOutput(exp(reshape(cos(total), {4, 2}, {8})));
    inlineMost();
    """)
    f.apply(f.why("total").fixes[0])
    assert f.why("total").position == 2
    assert f.check(backend="reference").ok
