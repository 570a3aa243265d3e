"""`f.indices`, against loops and addresses that are worked out by hand."""

import numpy as np
import pytest

import workbench as wb
from support.derivations import addresses, all_points, function, visits


def negated(*shape, **options):
    f = wb.Fusion()
    x = f.input("x", shape, **options)
    return f, x, f.output(wb.neg(x, name="y"))


def copied(*shape, width=4, **options):
    f = wb.Fusion()
    x = f.input("x", shape, **options)
    return f, x, f.output(wb.set(x, name="y")).split(-1, width).parallelize(-1, "Vectorize")


def broken(indices):
    return {(x.access, x.condition) for x in indices.vector.itertuples() if not x.real}


def test_an_inner_split_keeps_its_test_and_an_outer_one_needs_none():
    f, _, y = negated(15)
    found = f.indices(y.split(0, 6).split(1, 4).split(0, 2))
    assert addresses(found) == list(range(15))
    assert list(zip(found.predicates.axis, found.predicates.holes, strict=True)) == [("iS1", 3), ("iS3", 2)]
    assert list(found.dropped.axis) == ["iS2"]


def test_an_outer_split_keeps_its_test_under_a_divisible_one():
    f, _, y = negated(12)
    found = f.indices(y.split(0, 4).split(0, 2))
    assert addresses(found) == list(range(12))
    assert list(found.predicates.axis) == ["iS2"]


def test_a_size_that_is_one_in_this_call_still_has_its_index():
    f, _, y = negated("M", "N")
    f.set_sizes(M=1, N=1)
    assert addresses(f.indices(y.merge(0).split(0, 4)), {"M": 3, "N": 5}) == list(range(15))


def test_a_split_of_one_element_writes_it_once():
    f, _, y = negated(3)
    assert addresses(f.indices(y.split(0, 1).split(1, 4))) == [0, 1, 2]


def test_an_axis_of_one_element_needs_no_test_of_its_own_and_repeats_nothing():
    f, _, y = negated(1, "N")
    found = f.indices(y.merge(0).split(0, 4))
    assert addresses(found, {"N": 6}) == list(range(6))
    assert len(found.predicates) == 1
    assert not found.repeats
    assert not found.notes


@pytest.mark.parametrize("parallel", ["Serial", "TIDx"])
def test_a_tile_with_the_holes_of_a_split_of_one_element_does_not_pass(parallel):
    f, _, y = negated(3)
    found = f.indices(y.split(0, 1).split(1, 4).parallelize(2, parallel).parallelize(1, "Unswitch"))
    passing = [point for point in all_points(found, {}) if function([found.tile_predicate], {})(point)[0]]
    assert passing == ([point for point, _, _ in visits(found)] if parallel == "TIDx" else [])


def test_a_test_that_no_tile_passes_is_said_to_stay_inside():
    f, _, y = negated(15)
    found = f.indices(y.split(0, 6).split(1, 4).parallelize(1, "Unswitch"))
    assert "pass the predicate of iS3, so the kernel leaves it inside" in found.notes[0]
    assert "leaves the predicate `i4 * 4 + i5 < 6` inside" in f.check(backend="reference").notes[0]


def test_a_promoted_loop_has_its_consumers_extent():
    f = wb.Fusion()
    row = wb.broadcast(f.input("row", ("N",)), [True, False], name="wide")
    y = f.output(row + f.input("x", ("M", "N"))).merge(0)
    y.propagate()
    f.inline_most()
    found = f.indices(row)
    assert [element for _, _, element in visits(found, {"M": 2, "N": 3})] == [(0, 0), (0, 1), (0, 2)] * 2
    assert len(found.repeats) == 1


def test_a_shared_buffer_is_read_where_another_thread_wrote():
    f = wb.Fusion()
    tile = wb.set(f.input("x", ("M", "N")), name="tile").parallelize(1, "TIDx").set_memory("shared")
    y = f.output(wb.permute(tile, [1, 0])).parallelize(1, "TIDx")
    assert addresses(f.indices(tile, consumer=y), {"M": 2, "N": 3}) == [0, 3, 1, 4, 2, 5]


def test_a_read_of_another_threads_registers_says_so():
    f = wb.Fusion()
    tile = wb.set(f.input("x", (4, 4)), name="tile").parallelize(1, "TIDx")
    y = f.output(wb.neg(tile)).parallelize(0, "TIDx")
    assert "sync is missing" in repr(f.indices(tile, consumer=y))


def test_a_pad_reads_only_inside_and_names_its_resize():
    f = wb.Fusion()
    x = f.input("x", ("N",))
    found = f.indices(x, consumer=f.output(wb.pad(x, [2, 0])))
    assert [(*point.values(), at) for point, at, _ in visits(found, {"N": 2})] == [(2, 0), (3, 1)]
    assert [text.split()[0] for text in found.predicates["transform"]] == ["resize"]


def test_an_index_from_data_is_a_subscript():
    f = wb.Fusion()
    table, ids = f.input("table", ("M", 3)), f.input("ids", ("K",), "int32")
    y = f.output(wb.compute(("K", 3), lambda i, j: table[ids[i], j]))
    found, sizes = f.indices(table, consumer=y), {"M": 5, "K": 2, "ids": np.array([4, 9], np.int32)}
    assert addresses(found, sizes) == [12, 13, 14]
    with pytest.raises(wb.Error, match="depends on tensor data"):
        found.address.at(dict.fromkeys(found.loops, 0))


def test_sizes_and_loops_never_share_a_name():
    f, _, y = negated("i2", "T0.size[1]")
    found = f.indices(y)
    assert found.loops == {"i2_": "i2", "i3": "T0_size_1"}


def test_a_gap_in_an_input_is_a_number_among_the_sizes():
    f, x, y = negated("M", "N", contiguity=False)
    found = f.indices(x, consumer=y, inputs=[np.zeros((2, 5), np.float32)[:, :3]])
    assert addresses(found) == [0, 1, 2, 5, 6, 7]
    assert found.sizes == {"M": 2, "N": 3}
    assert "[5, 1]" in found.notes[-1]
    assert addresses(found, {"M": 3, "N": 2}) == [0, 1, 5, 6, 10, 11]


def test_a_shifted_tile_stays_inside_an_axis_that_is_shorter():
    f, _, y = negated("N")
    found = f.indices(y.split(0, 4, tail="shift_inwards"))
    assert addresses(found, {"N": 6}) == [0, 1, 2, 3, 2, 3, 4, 5]
    assert addresses(found, {"N": 3}) == [0, 1, 2]


def test_what_has_no_derivation_is_refused():
    f, x, y = negated(4)
    unused = wb.exp(x)
    for arguments, message in [
        ((x,), "is an input"),
        ((y, x), "does not read"),
        ((unused,), "no output needs"),
    ]:
        with pytest.raises(wb.Error, match=message):
            f.indices(*arguments)
    with pytest.raises(wb.Error, match="no read 1"):
        f.indices(x, y, read=1)


def test_a_name_stays_text_in_a_notebook():
    f = wb.Fusion()
    y = f.output(wb.neg(f.input("x", (6,)), name="<i>y</i>")).split(0, 4)
    assert "<i>" not in f.indices(y)._repr_html_()


@pytest.mark.parametrize(("columns", "run"), [(7, 2), (11, 2), (14, 3), (17, 4)])
def test_an_unswitched_tile_is_fast_exactly_where_it_has_no_hole(columns, run):
    f, _, y = negated(6, columns)
    found = f.indices(y.split(1, 3).merge(0).split(0, run).parallelize(1, "Unswitch"))
    tile, tiles = next(iter(found.loops)), {}
    tests = function([found.tile_predicate, *found.predicates.condition], {})
    for point in all_points(found, {}):
        whole, *each = tests(point)
        tiles.setdefault((point[tile], whole), []).extend(each)
    assert all(whole == all(each) for (_, whole), each in tiles.items())
    assert "else:" in f.kernel().passes["unswitch"]
    [x] = f.example_inputs()
    np.testing.assert_array_equal(f.check(x).outputs[0], -x)


def test_an_unswitch_that_can_hoist_nothing_says_so():
    f, _, y = negated(6, 7)
    y.split(1, 3).merge(0).split(0, 3).parallelize(1, "Unswitch")
    assert "else:" not in f.kernel().passes["unswitch"]
    assert any("Unswitch loop of y leaves" in note for note in f.kernel().notes)


@pytest.mark.parametrize(("stride", "offset", "widest"), [(12, 0, 4), (10, 0, 2), (9, 0, 1), (8, 2, 2)])
def test_strides_and_offset_decide_the_alignment(stride, offset, widest):
    f, x, y = copied(3, 8, strides=(stride, 1), offset=offset)
    assert f.indices(x, consumer=y).widest_vector == widest
    assert [problem.kind for problem in f.check().problems] == ["misaligned"] * (widest < 4)
    [array] = f.example_inputs()
    np.testing.assert_array_equal(f.run(array)[0], array)
    f.auto_schedule("cuda")
    assert f.check().ok


def test_the_fix_of_a_misaligned_vector_works():
    f, _, _ = copied(3, 8, strides=(9, 1))
    f.apply(f.check().problems[0].fixes[0])
    assert f.check().ok


def test_an_array_that_contradicts_its_declaration_is_only_copied():
    f, _, _ = copied(3, 8)
    report = f.check(np.zeros((3, 9), np.float32)[:, :8])
    assert report.ok
    assert "Only dense copies" in report.notes[-1]


@pytest.mark.parametrize(("columns", "is_copied"), [(6, True), (8, False)])
def test_a_check_says_when_a_vector_would_cross_a_gap(columns, is_copied):
    f = wb.Fusion()
    y = f.output(wb.set(f.input("x", (4, columns), strides=(12, 1))))
    y.merge(0).split(0, 4).parallelize(1, "Vectorize")
    assert any("not adjacent" in note for note in f.check(backend="reference").notes) == is_copied


def test_a_check_says_when_an_array_starts_inside_a_vector():
    f, _, _ = copied(8)
    whole = np.zeros(16, np.float32)
    aligned = whole[-whole.ctypes.data % 16 // 4 :]
    assert not f.check(aligned[:8], backend="reference").notes
    report = f.check(aligned[1:9], backend="reference")
    assert report.ok
    assert "starts at offset 1" in report.notes[-1]


def test_each_condition_of_a_vector_fails_by_itself():
    f, _, y = copied(6)
    assert broken(f.indices(y)) == {("load x", "divisible"), ("store y", "divisible")}
    assert f.indices(y).widest_vector == 2
    f, _, y = copied(8, 8, order=[1, 0])
    assert {("load x", "innermost"), ("load x", "contiguous")} <= broken(f.indices(y))
    f, _, y = copied(8, strides=(4,))
    assert broken(f.indices(y)) == {("load x", "contiguous")}


def test_a_vector_across_rows_needs_them_declared_contiguous():
    f = wb.Fusion()
    y = f.output(wb.set(f.input("x", (4, 6), contiguity=[False, True])))
    found = f.indices(y.merge(0).split(0, 4).parallelize(1, "Vectorize"))
    row = found.vector.set_index(["access", "condition"]).loc["load x", "contiguous"]
    assert (row.declared, row.real, row.widest) == (False, True, 2)


def test_a_narrow_vector_shows_how_wide_it_could_be():
    f, _, y = copied(4, 16, width=2, dtype="float16")
    assert f.indices(y).widest_vector == 8
