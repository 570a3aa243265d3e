"""A replay must equal the same program written afresh with the change in it."""

import random

import numpy as np
import pytest

import workbench as wb
from workbench.arith.expr import Const
from workbench.schedule.builder import InOrder
from workbench.schedule.primitives.loops import SplitAxis
from workbench.schedule.replay import revise
from workbench.schedule.rewrites.cache import CacheAfter


def program(seed, dtype="float32", spare=True):
    """Another `dtype` adds hidden casts, and `spare` a tensor: either shifts every later id."""
    rng, f = random.Random(seed), wb.Fusion()
    pool = [f.input("a", (4, 6), dtype)]
    if spare:
        f.input("spare", (3,))
    pool += [f.input("b", (6,)), f.input("c", (4, 6))]
    f.order_inputs(range(len(f.inputs))[::-1])
    for number in range(6):
        op = rng.choice([wb.add, wb.sub, wb.mul])
        pool.append(op(pool[-1], rng.choice(pool) if number else pool[0], name=f"v{number}"))
    last = pool[-1]
    y = f.output(wb.compute((4, 5), lambda i, j: last[i, j + 1] - pool[2][i, j], name="y"))
    y.cache_before(name="held")
    last.split(rng.randrange(2), rng.randint(2, 3)).propagate(selected=pool[3:])
    f.inline_most(uninlinable=["v2:1"])
    return f


def node(f, words):
    return next(node for node in f._history.branch() if words in node.summary)


def named(f):
    """Hidden tensors aside."""
    return {t.name: repr(t) for t in f.tensors if not t.name.startswith("t")}, [t.name for t in f.inputs]


@pytest.mark.parametrize("seed", range(8))
def test_a_replay_equals_the_program_written_with_the_change(seed):
    f, fresh = program(seed), program(seed, "int32", spare=False)
    assert revise(f._history, node(f, "'spare'"), None) == []
    assert revise(f._history, node(f, "'a'"), node(fresh, "'a'").step) == []
    assert named(f) == named(fresh)
    inputs = fresh.example_inputs()
    np.testing.assert_array_equal(*(g.run(*inputs, backend="reference")[0] for g in (f, fresh)))


def test_automatic_names_outlive_a_shift_of_ids():
    f = wb.Fusion()
    x = f.input("x", (4,))
    wb.neg(x)
    f.output(wb.cos(wb.sin(x)))
    revise(f._history, node(f, "neg"), None)
    assert [node.summary for node in f._history.branch()[2:]] == [
        "t2 = wb.sin(x)",
        "t3 = wb.cos(t2)",
        "f.output(t3)",
    ]


def test_a_step_on_a_hidden_tensor_follows_it_or_is_left_out():
    def summed(first, second):
        f = wb.Fusion()
        wb.add(f.input("a", first), f.input("b", second), name="y")
        return f

    f = summed((6,), (4, 6))
    f["t2"].split(1, 2)  # the broadcast of a
    revise(f._history, node(f, "'b'"), node(summed((6,), (5, 6)), "'b'").step)
    assert len(f["t2"]._ir.loop) == 3
    [left_out] = revise(f._history, node(f, "'a'"), node(summed((3, 5, 6), (6,)), "'a'").step)
    assert (left_out.node.summary, len(f["t2"]._ir.loop)) == ("t2.split(1, 2)", 3)  # now that of b, unsplit
    assert f["t2"]._ir.transforms == ()


def test_a_fix_in_parts_may_use_the_tensor_that_it_makes():
    f = wb.Fusion()
    f.input("spare", (2,))
    x = f.input("x", (8,))
    f.output(-x)
    f.apply(InOrder((CacheAfter(x._id, ("copy",)), SplitAxis(3, 0, Const(4)))))
    assert revise(f._history, node(f, "'spare'"), None) == []
    assert f["copy"]._ir.transforms[0].factor.value == 4


def test_a_formula_is_not_replayed_on_a_tensor_of_another_type():
    f, other = wb.Fusion(), wb.Fusion()
    x = f.input("x", (4,), "int32")
    wb.compute((3,), lambda i: x[i] + x[i + 1])
    other.input("x", (4,))
    [left_out] = revise(f._history, node(f, "'x'"), node(other, "'x'").step)
    assert "written when x was int32" in left_out.reason.message


def test_an_op_that_needs_a_deleted_scalar_is_left_out():
    f = wb.Fusion()
    f.input("x", (4,), "int64") * f.scalar("k", "int64")
    [left_out] = revise(f._history, node(f, "f.scalar"), None)
    assert "needs the scalar k" in left_out.reason.message


def test_a_revised_history_is_saved_and_loaded(tmp_path):
    f = program(0)
    revise(f._history, node(f, "'spare'"), None)
    f.save(tmp_path / "revised.fusion.json")
    assert wb.load(tmp_path / "revised.fusion.json").describe() == f.describe()
