"""Expected loop domains are worked out by hand from nvFuser's rules."""

import numpy as np
import pytest

import workbench as wb
from support.schedules import Case, array, extents, random_scheduled_case, squeeze_then_broadcast
from workbench.ir.transforms import Merge
from workbench.schedule.primitives.loops import SetLoops


def chain(shape=(6, 10)):
    f = wb.Fusion()
    a = wb.sin(f.input("x", shape), name="a")
    b = wb.neg(a, name="b")
    return f, a, b, f.output(wb.abs(b, name="c"))


def parallel_types(tensor):
    return [axis["parallel"] for axis in tensor._fusion.describe()["tensors"][tensor.name]["loop"]]


def test_propagation_reaches_every_tensor_and_the_inputs():
    f, _, b, _ = chain()
    b.merge(0).split(0, 8).propagate()
    assert [extents(tensor) for tensor in f.tensors] == [[8, 8]] * 4


def test_only_the_loops_before_the_position_are_imposed():
    _, a, b, c = chain()
    b.split(1, 2)
    c.split(1, 5).split(0, 4).propagate(2)
    assert extents(b) == [2, 4, 5, 2]
    assert extents(a) == [2, 4, 10]


def test_propagation_does_not_pass_through_tensors_that_are_not_selected():
    f, a, b, c = chain()
    c.split(0, 4).propagate(selected=[b, "x"])
    assert [extents(t) for t in (f["x"], a, b)] == [[6, 10], [6, 10], [2, 4, 10]]


def test_matched_axes_go_before_a_reduction():
    f = wb.Fusion()
    total = wb.sum(f.input("x", (5, 7)), [0])
    f.output(total + 1).split(0, 4).propagate()
    assert extents(total) == [2, 4, 5]


def test_a_merge_with_a_new_broadcast_is_skipped():
    case = squeeze_then_broadcast()
    case.f["t7"].merge(0).split(0, 4).propagate()
    assert (extents(case.f["t2"]), extents(case.f["t7"])) == ([2, 4], [9, 4])
    case.assert_right()


def test_both_sides_of_a_pad_get_the_split_and_its_parallel_type():
    f, x = wb.Fusion(), array(6)
    inner = wb.sin(f.input("x", (6,)))
    padded = f.output(wb.pad(inner, [2, 3]))
    padded.split(0, 4).parallelize(1, "TIDx").propagate()
    f.parallelize_like(padded)
    assert (extents(inner), extents(padded)) == ([2, 4], [3, 4])
    assert parallel_types(inner) == ["Serial", "TIDx"]
    inner.set_memory("shared")
    Case(f, [x], [np.pad(np.sin(x), (2, 3))]).assert_right()


def test_propagating_into_a_reshape_that_does_otherwise_is_refused():
    f = wb.Fusion()
    a = wb.sin(f.input("x", (6, 10)))
    f.output(wb.reshape(a, [60], name="flat"))
    a.split(0, 4)
    with pytest.raises(wb.Error, match=r"Cannot replay the loop domain of .* on flat.*logical domain"):
        a.propagate()


def test_propagation_cannot_change_an_inlined_loop():
    f, a, b, c = chain()
    a.inline_at(1)
    c.split(0, 4)
    before = f.describe()
    with pytest.raises(wb.Error, match="axis 0 of b") as refusal:
        c.propagate()
    assert f.describe() == before
    f.apply(refusal.value.diagnostic.fixes[0])
    c.propagate()
    assert extents(a) == extents(b) == [2, 4, 10]


def test_siblings_follow_one_another():
    f = wb.Fusion()
    mean, squares, count = wb.welford(f.input("x", (6, 10)), [1])
    f.output(mean).split(1, 4).propagate()
    assert extents(squares) == extents(count) == [6, 3, 4]


def test_parallelize_like_copies_serial_too_unless_the_types_are_limited():
    f, a, _, c = chain()
    a.parallelize(1, "TIDx")
    c.parallelize(0, "BIDx")
    f.parallelize_like(c, types=["BIDx"])
    assert (parallel_types(a), parallel_types(f["x"])) == (["BIDx", "TIDx"], ["Serial", "Serial"])
    f.parallelize_like(c)
    assert parallel_types(a) == ["BIDx", "Serial"]


def test_an_axis_of_symbolic_extent_cannot_be_unrolled():
    _, a, _, _ = chain(("M", "N"))
    with pytest.raises(wb.Error, match="extent N is not a constant"):
        a.parallelize(1, "Unroll")


def test_loop_domains_are_scheduled_like_a_distant_reference():
    f, x = wb.Fusion(), array(6, 10)
    a = wb.sin(f.input("x", (6, 10)))
    between = wb.neg(a)
    out = f.output(wb.reshape(between, [60]) + 1).split(0, 8)
    f.schedule_loop_domains_like([a], out)
    assert (extents(a), extents(between)) == ([8, 8], [6, 10])
    Case(f, [x], [1 - np.sin(x).ravel()]).assert_right()


VIEWS = {
    "reshape and back": (
        lambda t: wb.reshape(wb.neg(wb.reshape(t, [3, 2, 10])), [60]),
        lambda x: -x.ravel(),
    ),
    "slice": (lambda t: wb.neg(wb.slice(t, [1, 2], [5, 9])), lambda x: -x[1:5, 2:9]),
    "slice and reshape": (
        lambda t: wb.reshape(wb.slice(t, [0, 2], [6, 9]), [42]),
        lambda x: x[:, 2:9].ravel(),
    ),
    "halves": (
        lambda t: wb.cat([wb.neg(wb.slice(t, [0, 0], [6, 4])), wb.slice(t, [0, 4], [6, 10])], 1),
        lambda x: np.hstack([-x[:, :4], x[:, 4:]]),
    ),
}


@pytest.mark.parametrize("view", VIEWS)
def test_tensors_after_a_view_can_run_over_the_loops_before_it(view):
    f, x = wb.Fusion(), array(6, 10)
    a = wb.sin(f.input("x", (6, 10)))
    out = f.output(VIEWS[view][0](a))
    a.merge(0).split(0, 8)
    f.schedule_loop_domains_like(f.tensors, a)
    f.parallelize_like(a.parallelize(0, "BIDx").parallelize(1, "TIDx"))
    f.inline_most()
    assert {(*extents(t), t.inline_position) for t in f.tensors[1:]} == {(8, 8, 2)}
    assert parallel_types(out) == ["BIDx", "TIDx"]
    assert f.check(x).ok
    assert "<svg" in f.svg()
    Case(f, [x], [VIEWS[view][1](np.sin(x))]).assert_right()


def test_a_producer_can_run_over_padded_loops_but_no_tensor_over_shorter_ones(tmp_path):
    f, x = wb.Fusion(), array(10)
    a = wb.sin(f.input("x", ("N",)))
    out = f.output(wb.pad(a, [1, 2]))
    with pytest.raises(wb.Error, match="may not cover every element"):
        f.schedule_loop_domains_like([out], a)
    f.schedule_loop_domains_like([a], out.split(0, 4))
    assert a.inline_at(2).inline_position == 2
    f.save(tmp_path / "f.fusion.json")
    Case(wb.load(tmp_path / "f.fusion.json"), [x], [np.pad(np.sin(x), (1, 2))]).assert_right()


def test_halves_that_change_places_are_not_computed_wrongly():
    f, x = wb.Fusion(), array(10)
    a = wb.sin(f.input("x", (10,)))
    f.output(wb.cat([wb.slice(a, [4], [10]), wb.slice(a, [0], [4])]))
    with pytest.raises(wb.Error, match="may not cover every element"):
        f.schedule_loop_domains_like(f.tensors, a)
    Case(f, [x], [np.roll(np.sin(x), -4)]).assert_right()


@pytest.mark.parametrize("damage", ["repeated", "missing", "foreign", "stale ids"])
def test_saved_loops_that_do_not_fit_are_refused(damage):
    f, a, _, _ = chain()
    i, j = a._ir.loop
    transforms, loop = {
        "repeated": ((), (i, j, j)),
        "missing": ((), (i,)),
        "foreign": ((), (i, 0)),
        "stale ids": ((Merge(i, j, 0),), (0,)),
    }[damage]
    with pytest.raises(wb.Error, match="Cannot give a those loops"):
        f.apply(SetLoops(a._id, transforms, loop))


@pytest.mark.parametrize("seed", range(8))
def test_a_saved_schedule_loads_as_it_was_and_its_history_is_runnable_python(seed, tmp_path):
    f = random_scheduled_case(seed).f
    f.parallelize_like(f.outputs[0], selected=f.tensors[:3], types=["BIDx"])
    f.inline_most("consumer_aware", promotion="minimal")
    f.tensors[-1].uninline()
    f.save(tmp_path / "f.fusion.json")
    assert wb.load(tmp_path / "f.fusion.json").describe() == f.describe()
    names = {"wb": wb}
    exec("\n".join(f.history().code), names)
    assert names["f"].describe() == f.describe()


def test_one_reshape_can_run_over_the_loops_of_another_of_the_same_tensor():
    f, x = wb.Fusion(), array(12)
    source = f.input("x", (12,))
    a, b = (f.output(wb.reshape(source, shape, name=name)) for name, shape in [("a", [6, 2]), ("b", [4, 3])])
    f.schedule_loop_domains_like([a], b)
    assert extents(a) == [4, 3]
    assert ["a:0", "b:0"] in f.describe()["partitions"]["exact"]
    Case(f, [x], [x.reshape(6, 2), x.reshape(4, 3)]).assert_right()
