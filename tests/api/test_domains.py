"""A tensor's axes, domains and definition, as nvFuser's users ask for them."""

import pickle

import pytest

import workbench as wb


def extents(domain):
    return [axis.extent for axis in domain]


def row_sums():
    f = wb.Fusion()
    return f, f.output(wb.sum(f.input("x", (6, 1, 20)), 2, name="y"))


def test_each_domain_has_its_own_axes():
    f = wb.Fusion()
    y = f.output(wb.reshape(f.input("x", (4, 6)), (2, 12)))
    y.set_allocation_order([1, 0]).split(1, 5)
    assert extents(y.root_domain) == [4, 6]
    assert extents(y.logical_domain) == [2, 12]
    assert extents(y.allocation_domain) == [12, 2]
    assert extents(y.loop_domain) == [2, 3, 5]
    assert y.axis(0) == y.axis(-3) == y.logical_domain[0] != y.axis(1)
    assert len({*y.logical_domain, *y.allocation_domain}) == 2


def test_an_axis_has_a_kind_and_a_name_that_other_calls_take():
    f, y = row_sums()
    assert [axis.kind for axis in y.loop_domain] == ["iteration", "broadcast", "reduction"]
    assert f.why_mapped(y.axis(2).name, f["x"].axis(2).name)
    assert not f.why_mapped(y.axis(2).name, f["x"].axis(0).name)


def test_a_symbolic_extent_is_a_size_that_ops_take():
    f = wb.Fusion()
    y = f.output(-f.input("x", ["N"])).split(0, 4)
    f.output(f.iota(y.axis(0).extent))
    f.set_sizes(N=9)
    assert f.run(backend="reference")[1].tolist() == [0, 1, 2]


def test_an_axis_is_parallelized_wherever_its_loop_has_moved():
    f, y = row_sums()
    rows = y.axis(0)
    y.reorder({0: 2})
    assert rows.parallelize("blockIdx.x").parallel_type == "BIDx"
    assert [axis.parallel_type for axis in y.loop_domain] == ["Serial", "Serial", "BIDx"]
    f.undo()
    assert rows.parallel_type == "Serial"


def test_an_axis_that_was_split_is_no_loop():
    _, y = row_sums()
    rows = y.axis(0)
    y.split(0, 2)
    assert rows.extent == 6
    with pytest.raises(wb.Error, match="is not a loop of y"):
        rows.parallelize("TIDx")
    with pytest.raises(wb.Error, match="y has no axis 4"):
        y.axis(4)


def test_an_axis_is_never_taken_for_its_namesake_on_another_branch():
    f, y = row_sums()
    inner, step = y.split(0, 2).axis(1), f.step
    f.undo()
    y.split(0, 3)
    assert y.axis(1) != inner
    with pytest.raises(wb.Error, match="y no longer has the axis"):
        inner.parallelize("TIDx")
    f.goto(step)
    assert inner.extent == pickle.loads(pickle.dumps(inner)).extent == 2


def test_a_definition_leads_from_an_output_back_to_the_inputs():
    f = wb.Fusion()
    x, bias = f.input("x", ("N", 6)), f.input("bias", ("N", 6))
    y = wb.cast(bias - x, "float16")
    assert (y.definition.name, y.definition.attributes) == ("cast", {"dtype": "float16"})
    [difference] = y.definition.inputs
    assert (difference.definition.name, difference.definition.inputs) == ("sub", [bias, x])
    assert x.definition is None
    cache = x.cache_after()
    assert difference.definition.inputs == [bias, cache]


def test_siblings_have_one_definition():
    results = wb.welford(wb.Fusion().input("x", (4, 6)), 1)
    assert all(result.definition.outputs == results for result in results)


def test_the_attributes_of_a_definition_can_be_passed_to_the_op_again():
    x = wb.Fusion().input("x", ("N", 6))
    padded = wb.pad(x, [1, x.shape[0]], 2.5)
    assert padded.definition.attributes["value"] == 2.5
    assert wb.pad(x, **padded.definition.attributes).shape == padded.shape
