"""A cursor finds its loop after later steps."""

import random

import pytest

import workbench as wb
from workbench.arith.expr import Const
from workbench.schedule.builder import ScheduleBuilder
from workbench.schedule.cursor import Cursor, NamedLoops


def plus_one(shape):
    f = wb.Fusion()
    t = wb.neg(f.input("x", shape), name="t")
    return f, t, f.output(t + 1)


@pytest.mark.parametrize("seed", range(20))
def test_cursors_agree_with_a_list_of_names_that_is_edited_alike(seed):
    rng, (f, _, y) = random.Random(seed), plus_one((4, 6, 8))
    cursors = [Cursor.at(f._state, y._id, position) for position in range(3)]
    names = [{0}, {1}, {2}]
    for _ in range(8):
        at, other = rng.randrange(len(names)), rng.randrange(len(names))
        if at == other:
            y.split(at, 2, inner=rng.random() < 0.5)
            names.insert(at + 1, set())
        elif rng.random() < 0.5:
            y.merge(at, other)
            names[min(at, other)] = names[at] | names[other]
            del names[max(at, other)]
        else:
            y.reorder({at: other})
            names.insert(other, names.pop(at))
        assert all(name in names[cursor.position(f._state)] for name, cursor in enumerate(cursors))


def test_a_cursor_follows_its_loop_into_a_cache():
    f = wb.Fusion()
    y = f.output(wb.sum(f.input("x", (4, 6)), [1]))
    terms = Cursor.at(f._state, y._id, -1)
    cache = y.cache_before()
    assert (terms.forward(f._state).tensor, terms.position(f._state)) == (cache._id, 1)


def test_a_loop_that_propagation_replaces_is_refused():
    f, t, y = plus_one((4, 6))
    t.split(1, 2)
    kept, replaced = Cursor.at(f._state, t._id, 0), Cursor.at(f._state, t._id, 2)
    y.split(1, 3).propagate()
    assert kept.position(f._state) == 0
    with pytest.raises(wb.Error, match="replaced this loop"):
        replaced.position(f._state)


def extents(builder, tensor):
    scheduled = builder.state[tensor._id]
    return [axis.extent.value for axis in scheduled.domain(scheduled.loop)]


def test_named_loops_split_merge_and_reorder_the_loops_that_they_name():
    f, _, y = plus_one((3, 10, 7))
    loops = NamedLoops(builder := ScheduleBuilder(f._state), y._id, ["i", "j", "k"])
    loops.split("j", Const(2), ("j", "pair"))
    loops.merge("k", "i", "ki")
    loops.reorder(["pair", "ki", "j"])
    assert extents(builder, y) == [2, 21, 5]
    assert [loops.position(name) for name in ("ki", "j", "pair")] == [1, 2, 0]


def test_a_loop_that_the_tensor_lacks_keeps_its_place_and_takes_no_step():
    f, _, y = plus_one((4, 6))
    loops = NamedLoops(builder := ScheduleBuilder(f._state), y._id, ["unit", "i", "j"], absent={"unit"})
    loops.split("unit", Const(8), ("a", "b"))
    loops.reorder(["a", "i", "b", "j"])
    assert [loops.depth(name) for name in loops.names] == [0, 1, 1, 2]
    loops.merge("b", "j", "bj")
    assert (loops.names, loops.position("bj")) == (["a", "i", "bj"], 1)
    assert not builder.transitions
