import itertools
import sys

import pytest

import workbench as wb

MODES = ["exact", "almost_exact", "broadcast", "permissive", "loop", "iel"]


def modes_that_map(f, a, b):
    return [mode for mode in MODES if f.why_mapped(a, b, mode)]


def row_added_to_matrix():
    f = wb.Fusion()
    row = wb.neg(f.input("x", (7,)), name="row")
    wide = wb.broadcast(row, [True, False], name="wide")
    return f, f.output(wb.add(wide, f.input("y", (5, 7)), name="out"))


def test_each_mode_maps_a_resolved_broadcast_or_not_by_its_own_rule():
    f, _ = row_added_to_matrix()
    assert modes_that_map(f, "row:0", "out:1") == ["exact", "almost_exact", "broadcast", "permissive"]
    assert modes_that_map(f, "wide:0", "out:0") == ["broadcast", "permissive"]
    f.inline_most()
    assert modes_that_map(f, "row:0", "out:1") == MODES
    assert modes_that_map(f, "wide:0", "out:0") == ["broadcast", "permissive", "loop"]


def test_a_merge_with_a_new_broadcast_is_forwarded():
    f, out = row_added_to_matrix()
    out.merge(0).split(0, 4).propagate()
    assert modes_that_map(f, "row:0", "wide:0") == ["almost_exact", "permissive"]
    assert modes_that_map(f, "row:0", "out:0") == ["permissive"]
    assert "forwarded" in str(f.why_mapped("row:0", "out:0", "permissive"))


def test_equal_extents_alone_map_nothing():
    f = wb.Fusion()
    for name in "ab":
        f.output(-f.input(name, (6,)))
    assert modes_that_map(f, "a:0", "b:0") == []
    assert "equal extents is not enough" in str(f.why_mapped("a:0", "b:0"))


@pytest.mark.parametrize(("shape", "mapped"), [((2, 6), True), ((3, 4), False)])
def test_merges_are_mapped_backwards_only_if_an_extent_agrees(shape, mapped):
    f = wb.Fusion()
    f.output(wb.reshape(f.input("a", (2, 6)), [12]) + wb.reshape(f.input("b", shape), [12]))
    assert [bool(f.why_mapped(f"a:{axis}", f"b:{axis}")) for axis in (0, 1)] == [mapped, mapped]


@pytest.mark.parametrize(("size", "mapped"), [(24, True), (23, False)])
def test_almost_exact_maps_the_same_outer_piece_of_splits_that_divide(size, mapped):
    f = wb.Fusion()
    a = f.input("a", (size,))
    f.output(wb.neg(a, name="b")).split(0, 6)
    a.split(0, 2).split(0, 3)
    assert not f.why_mapped("a:0", "b:0")
    assert bool(f.why_mapped("a:0", "b:0", "almost exact")) == mapped


def test_almost_exact_never_maps_two_axes_of_one_tensor():
    f = wb.Fusion()
    f.output(wb.neg(f.input("a", (1, 1)), name="b")).merge(0)
    assert f.why_mapped("a:0", "b:0", "almost_exact")
    assert not f.why_mapped("a:0", "a:1", "almost_exact")


def test_siblings_share_their_loops_without_inlining():
    f = wb.Fusion()
    mean, squares, _ = wb.welford(f.input("x", (5, 7)), [1])
    f.output(mean)
    assert modes_that_map(f, f"{mean.name}:1", f"{squares.name}:1") == MODES


def test_resizes_are_mapped_only_with_like_resizes():
    f = wb.Fusion()
    x = f.input("x", (9,))
    for name, start in {"a": 1, "b": 1, "c": 2}.items():
        f.output(wb.slice(x, [start], [start + 5], name=name))
    assert f.why_mapped("a:0", "b:0")
    assert modes_that_map(f, "a:0", "c:0") == modes_that_map(f, "a:0", "x:0") == []


def test_a_computed_index_maps_nothing():
    f = wb.Fusion()
    x = f.input("x", (5, 9))
    f.output(wb.compute((5, 8), lambda i, j: x[i, j] + x[i, j + 1], name="y"))
    assert f.why_mapped("x:0", "y:0")
    assert modes_that_map(f, "x:1", "y:1") == []


def test_a_dead_tensor_has_groups_but_leaves_the_live_ones_alone():
    f = wb.Fusion()
    a, b = f.input("a", (6,)), f.input("b", (6,))
    wb.add(a, b, name="dead")
    assert f.why_mapped("a:0", "b:0")  # with no output yet, every tensor counts
    f.output(-a)
    f.output(-b)
    assert modes_that_map(f, "a:0", "b:0") == []
    assert f.why_mapped("a:0", "dead:0")
    assert f.describe()["tensors"]["dead"]["promoted_extents"] == [6]


def test_an_explanation_goes_down_to_the_ops():
    f, out = row_added_to_matrix()
    out.split(1, 4).propagate()
    why = f.why_mapped("x:1", "out:2")
    assert why.summary.endswith("are mapped in the exact graph.")
    assert "a split by 4" in why.reasons[0]
    for op in ("row = neg", "wide = broadcast", "out = add"):
        assert op in str(why)


def test_an_explanation_says_where_two_histories_part():
    f, out = row_added_to_matrix()
    out.split(1, 4)
    f["wide"].split(1, 2)
    assert "a split by 2, but" in str(f.why_mapped("wide:1", "out:1"))
    assert "outer output" in str(f.why_mapped("out:1", "out:2"))
    assert "resolves the broadcast" in str(f.why_mapped("wide:0", "out:0"))
    assert "wide is inlined at position 0" in str(f.why_mapped("wide:0", "out:0", "loop"))


def test_explanations_agree_with_the_partitions_for_every_pair():
    f, out = row_added_to_matrix()
    out.merge(0).split(0, 4).propagate()
    f["wide"].inline_at(1)
    described = f.describe()
    labels = [
        f"{name}:{k}" for name, tensor in described["tensors"].items() for k in range(len(tensor["loop"]))
    ]
    for mode, (a, b) in itertools.product(MODES, itertools.combinations(labels, 2)):
        why = f.why_mapped(a, b, mode)
        assert why.mapped == any(a in group and b in group for group in described["partitions"][mode])
        assert why.reasons


def test_an_axis_may_be_named_by_its_iterdomain():
    f, _ = row_added_to_matrix()
    assert "x[iS0{7}]" in repr(f)
    assert f.why_mapped("i0", "out:-1")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("nope:0", "x:0"), "no tensor named 'nope'"),
        (("x:3", "x:0"), "x has no axis 3"),
        (("i999", "x:0"), "no axis 'i999'"),
        (("b0", "x:0"), "no axis 'b0'"),
        ((0, "x:0"), "no axis 0"),
        (("x:0", "y:0", "fuzzy"), "no mapping mode 'fuzzy'"),
    ],
)
def test_a_bad_axis_or_mode_is_named(arguments, message):
    f, _ = row_added_to_matrix()
    with pytest.raises(wb.Error, match=message):
        f.why_mapped(*arguments)


def test_a_tensor_added_to_its_transpose_is_self_mapped():
    f = wb.Fusion()
    x = f.input("x", (4, 4))
    f.output(x + wb.transpose(x))
    found = f.diagnostics()
    assert [problem.kind for problem in found] == ["self-mapping"] * 3
    assert found[0].message.startswith("x:0 (iS0) and x:1 (iS1) are exactly mapped")


def test_two_loops_of_one_tensor_in_one_loop_group_are_reported():
    f = wb.Fusion()
    x = wb.neg(f.input("x", (4, 4)))
    f.output(x + f.input("y", (4, 4)))
    f.inline_most()
    assert f.diagnostics() == []
    f.output(f["y"] + wb.transpose(f["y"]))
    assert "loop-self-mapping" in {problem.kind for problem in f.diagnostics()}


def test_symbolic_extents_are_text_until_they_have_sizes():
    f = wb.Fusion()
    f.output(wb.neg(f.input("x", ("M", "N")), name="y")).merge(0).split(0, 4)
    assert f.describe()["tensors"]["y"]["promoted_extents"] == ["⌈M·N/4⌉", 4]
    f.set_sizes(M=5, N=7)
    assert f.describe()["tensors"]["y"]["promoted_extents"] == [9, 4]


def test_a_chain_of_five_thousand_needs_no_deep_recursion():
    f, out = row_added_to_matrix()
    for _ in range(5000):
        out = -out
    assert len(f.tensors) > sys.getrecursionlimit()
    f.output(out.rename("last")).merge(0).split(0, 4, inner=False).propagate()
    f.inline_most()
    assert f.describe()["tensors"]["row"]["promoted_extents"] == [4, 9]
    assert len(f.why_mapped("row:0", "last:0", "loop").reasons) > 5000


def test_a_long_chain_of_reshapes_needs_no_deep_recursion():
    f = wb.Fusion()
    x = f.input("x", (12,))
    for _ in range(sys.getrecursionlimit() // 2 + 100):
        x = wb.reshape(wb.reshape(x, [3, 4]), [12])
    wide = wb.broadcast(x, [True, False], name="wide")
    out = f.output(wide + f.input("y", (5, 12)))
    for tensor in (wide, out):
        tensor.merge(0).split(0, 4, inner=False)
    wide.inline_at(1)
    assert f.describe()["tensors"]["wide"]["promoted_extents"] == [4, 15]
