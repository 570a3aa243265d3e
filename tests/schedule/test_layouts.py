"""Allocation domains, swizzles and loop domains that are set by hand."""

import random

import numpy as np
import pytest

import workbench as wb
from support.derivations import visits
from support.driving import notices, select, submit
from support.pasting import pasted
from support.random_fusions import verdict
from support.random_layouts import LayoutDraw
from support.round_trips import saved_and_exported


def negated(shape=(6, 8)):
    f = wb.Fusion()
    t = wb.neg(f.input("x", shape), name="t")
    return f, t, f.output(wb.abs(t, name="y"))


def swizzled_transpose(swizzle="XOR"):
    f = wb.Fusion()
    tile = wb.set(f.input("x", (8, 12)), name="tile").set_memory("shared")
    y = f.output(wb.transpose(tile, 0, 1, name="y"))
    both = wb.AbstractTensor(tile.loop_domain, y.loop_domain[::-1])
    both.split(1, 4).split(0, 4).reorder({1: 2}).merge(0).parallelize(0, "BIDx")
    (block, row, column), (y_block, y_row, y_column) = both.rows
    tile.set_allocation_domain([block, *tile.swizzle_ids(row, column, swizzle)])
    tile.set_loop_domain([block, row, column]).parallelize(2, "TIDx")
    y.set_loop_domain([y_block, y_column, y_row]).parallelize(2, "TIDx")
    f.inline_most()
    return f


def rotation(is_shared=False):
    f = wb.Fusion()
    x = f.input("x", (2, 8))
    low = wb.neg(x, name="low")
    high = low if is_shared else wb.neg(x, name="high")
    y = f.output(wb.cat([high[:, 4:], low[:, :4]], 1, name="y"))
    for tensor in f.tensors:
        if tensor.definition and tensor.definition.name in ("slice", "pad"):
            tensor.propagate_resize_to_inputs()
    return f, y


def test_an_input_and_an_output_lie_as_their_allocation_domains_say():
    f, _, y = negated()
    for tensor in (f["x"], y):
        group, lane = tensor.split_id(1, 3)
        tensor.set_allocation_domain([group, 0, lane])
    expected = np.arange(3 * 6 * 3).reshape(3, 6, 3).transpose(1, 0, 2).reshape(6, 9)[:, :8]
    np.testing.assert_array_equal(f.addresses(y).array, expected)
    assert [address for _, address, _ in visits(f.indices(y))] == expected.ravel().tolist()
    [x] = f.example_inputs()
    np.testing.assert_array_equal(f.run(x)[0], np.abs(x))


@pytest.mark.parametrize(
    ("swizzle", "second_row"),
    [("XOR", [5, 4, 7, 6]), ("CyclicShift", [7, 4, 5, 6]), ("ZShape", [7, 6, 5, 4])],
)
def test_a_swizzled_tile_still_transposes(swizzle, second_row):
    f = swizzled_transpose(swizzle)
    assert f.addresses("tile").array[1].tolist() == second_row
    assert f.addresses("tile").before.array[1].tolist() == [4, 5, 6, 7]
    [x] = f.example_inputs()
    np.testing.assert_array_equal(f.run(x, backend="simulator")[0], x.T)


def test_a_cache_is_allocated_by_its_loops_if_its_source_is():
    f, _, _ = negated()
    cache = f["x"].merge(0).split(0, 4).set_allocation_domain().cache_after()
    assert cache.allocation_domain == cache.loop_domain


def test_loops_like_a_reference_take_in_the_broadcasts_that_it_merges():
    f = wb.Fusion()
    t = wb.neg(f.input("x", (10,)), name="t")
    y = f.output(wb.broadcast(t, [True, False, True], name="y")).fuse(0, 1, 2).split(0, 4)
    f.schedule_loop_domains_like([t], y)
    assert any({"t:0", "y:0"} <= set(each) for each in f.describe()["partitions"]["exact"])
    assert t.inline_at(2).inline_position == 2
    [x] = f.example_inputs()
    np.testing.assert_array_equal(f.run(x, backend="simulator")[0], -x[None, :, None])


def test_a_swizzle_reaches_the_ptx():
    assert "xor.b" in swizzled_transpose().kernel().ptx


def test_a_rotation_comes_down_to_one_loop():
    f, y = rotation()
    y.merge(0)
    f.schedule_loop_domains_like(f.tensors, y, update_only=True)
    f.inline_most()
    assert f.kernel().loop_nest.count("for ") == 1
    [x] = f.example_inputs()
    np.testing.assert_array_equal(f.run(x, backend="simulator")[0], np.roll(-x, 4, axis=1))


def test_a_resize_of_a_tensor_that_two_slices_read_is_refused():
    with pytest.raises(wb.Error, match=r"reads low\["):
        (f := rotation(is_shared=True)[0]).run(*f.example_inputs())


def test_a_false_mapping_is_refused():
    f = wb.Fusion()
    t = wb.neg(f.input("x", (4, 6)), name="t")
    y = f.output(wb.reshape(t, (24,), name="y"))
    by_columns = t.merge_ids(1, 0)
    t.map_ids(by_columns, y.axis(0)).set_loop_domain([by_columns]).inline_at(1)
    with pytest.raises(wb.Error, match=r"y reads t\[0, 1\]"):
        f.run(*f.example_inputs())


def test_an_iteration_axis_cannot_be_mapped_to_a_broadcast():
    f = wb.Fusion()
    row = wb.neg(f.input("row", (1, 4)))
    y = f.output(row + f.input("x", (7, 4)))
    outer, _ = y.split_id(1, 4)
    with pytest.raises(wb.Error, match="only one of them is a broadcast"):
        y.map_ids(outer, row.axis(0))


def test_loops_over_an_expanded_root_axis_are_refused():
    f = wb.Fusion()
    y = f.output(wb.slice(wb.expand(f.input("x", (1, 4)), [8, 4]), [0, 0], [7, 4]))
    y.set_loop_domain(y.root_domain)
    with pytest.raises(wb.Error, match="expanded broadcast axis of its root"):
        f.run(*f.example_inputs())


def test_an_rfactor_of_loops_over_the_root_domain_is_refused():
    f = wb.Fusion()
    partial = f.output(wb.sum(f.input("x", (32,)), [0])).split(0, 8).rfactor([0])
    partial.set_loop_domain(partial.root_domain).split(0, 2)
    with pytest.raises(wb.Error, match="derived from its root domain"):
        partial.rfactor([0])


def test_an_abstract_tensor_that_is_refused_in_one_row_changes_nothing():
    f = wb.Fusion()
    t = wb.neg(f.input("x", (4, 6)), name="t")
    both = wb.AbstractTensor(t.loop_domain, f.output(wb.sum(t, 1)).loop_domain)
    steps = len(f.history())
    with pytest.raises(wb.Error, match="merged only with another reduction"):
        both.merge(0)
    with pytest.raises(wb.Error, match="need the same number of axes"):
        both.add_row(t.loop_domain[:1])
    assert (len(f.history()), both.rows[0]) == (steps, t.loop_domain)


@pytest.mark.parametrize("build", [swizzled_transpose, lambda: rotation()[0]])
def test_a_schedule_by_hand_comes_back_from_every_form(build):
    f = build()
    for g in (*saved_and_exported(f), pasted(f.export("cpp"))):
        assert g.ir(transforms=True) == f.ir(transforms=True)
    assert pasted(f.ir(transforms=True)).ir() == f.ir()


def test_cpp_schedules_two_tensors_through_an_abstract_tensor():
    f = pasted("""
        auto x = makeContigConcreteTensor({4, 6});
        fusion.addInput(x);
        auto t = neg(x);
        auto flat = reshape(t, {4, 6}, {24});
        auto y = abs(flat);
        fusion.addOutput(y);
        std::vector<IterDomain*> before{t->axis(0)->cloneWithoutRFactor(), t->axis(1)->cloneWithoutRFactor()};
        IrBuilder::create<Merge>(y->axis(0), before[0], before[1]);
        auto all = AbstractTensor::zip({t->getLoopDomain(), flat->getRootDomain()});
        all.addRow(before).split(1, 2).reorder({{0, -1}}).parallelize(0, ParallelType::TIDx);
        auto rows = all.unzip();
        t->setLoopDomain(rows[0].as<IterDomain*>());
        flat->setLoopDomain(rows[1].as<IterDomain*>());
        y->setLoopDomain(rows[2].as<IterDomain*>());
        inlineMost();
    """)
    assert [axis.extent for axis in f["y"].loop_domain] == [3, 2, 4]
    assert (f["y"].axis(0).parallel_type, f["flat"].inline_position) == ("TIDx", 3)
    [x] = f.example_inputs()
    np.testing.assert_array_equal(f.run(x, backend="simulator")[0], np.abs(x).ravel())


@pytest.mark.parametrize(
    ("call", "split"),
    [
        ("backward(c, -1, {a})", "bc"),
        ("backward(c, -1, {a}, Options().propagateToBoundary())", "abc"),
        ("forward(c, -1, {e})", "cd"),
        ("bothWays(c, -1, {a}, {e})", "bcd"),
    ],
)
def test_a_bounded_propagation_stops_at_its_boundary(call, split):
    f = pasted(f"""
        using Options = scheduler_utils::BoundedDirectionalTransformPropagator::Options;
        auto x = makeContigConcreteTensor({{8}});
        fusion.addInput(x);
        auto a = neg(x), b = neg(a), c = neg(b), d = neg(c), e = neg(d);
        fusion.addOutput(e);
        c->split(0, 4);
        scheduler_utils::BoundedDirectionalTransformPropagator::{call};
    """)
    assert "".join(tensor.name for tensor in f.tensors if len(tensor.loop_domain) == 2) == split


def test_a_script_swizzles_and_allocates_by_its_loops():
    f, t, _ = negated((8, 8))
    t.set_memory("shared").swizzle(0, 1).set_allocation_domain()
    again = pasted(f.export("nvfuser_direct"))
    assert again.addresses("t").array[1].tolist() == [8 + (1 ^ column) for column in range(8)]


def test_the_widget_has_forms_for_axes_by_hand():
    f, t, _ = negated()
    select(bench := f.explore(), "t")
    submit(bench, "clone_id", like="iS4")
    submit(bench, "map_ids", source="iS6", like="iS4")
    submit(bench, "set_loop_domain", ids="iS6, iS3, iS2")
    assert (notices(bench), [axis.extent for axis in t.loop_domain]) == ([], [6, 8, 6])


def test_random_layouts_are_refused_or_right():
    verdicts = [verdict(LayoutDraw(random.Random(seed)).fusion) for seed in range(6)]
    assert "ok" in verdicts


def test_a_cache_over_a_padded_loop_reads_nothing_beyond_the_edge():
    f = wb.Fusion()
    y = f.output(-f.input("x", (3,)))
    assert y.set_loop_domain([y.resize_id(0, 1, 2)]).cache_write("local").shape == (6,)
    assert f.run([1, 2, 3], backend="cpu")[0].tolist() == [-1, -2, -3]
