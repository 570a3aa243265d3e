"""What a fusion promises before a step rewrites its ops, it promises afterwards."""

import numpy as np
import pytest

import workbench as wb
from support.round_trips import built_by

BACKENDS = ["reference", "cpu"]


@pytest.mark.parametrize(
    "rewrite",
    [
        lambda t: t.split(0, 4).cache_write("local"),
        lambda t: t.split(0, 4).rfactor(keep=1),
        lambda t: t.split(0, 4).rfactor(keep=1).compute_inline(),
    ],
)
def test_sizes_must_still_agree(rewrite):
    f = wb.Fusion()
    rewrite(f.output(wb.fused_multiply_sum(f.input("a", ["N"]), f.input("b", ["M"]), [0])))
    assert f.run(np.ones(5, "float32"), np.ones(5, "float32"))[0] == 5
    with pytest.raises(wb.Error, match="one is M = 7 and the other is N = 5"):
        f.run(np.ones(5, "float32"), np.ones(7, "float32"))


def test_inlining_what_no_output_needs_ties_no_sizes():
    f = wb.Fusion()
    a, b = f.input("a", ["N"]), f.input("b", ["M"])
    f.output(a * 2)
    wb.neg(unused := a + b)
    unused.compute_inline()
    assert f.run(np.ones(2, "float32"), np.ones(7, "float32"))[0].tolist() == [2, 2]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("how", [{"axes": [2]}, {"keep": 1}])
def test_partial_sums_of_halves_are_not_rounded(how, backend):
    f = wb.Fusion()
    total = f.output(wb.sum(f.input("a", [2, 4], "float16"), [1], dtype="float16"))
    assert total.split(1, 2).rfactor(**how).dtype == "float32"
    [result] = f.run(np.array([[6e4, 6e4, -6e4, -59968]] * 2, "float16"), backend=backend)
    assert (result.dtype, result.tolist()) == (np.float16, [32, 32])


def test_a_needed_order_outlives_an_rfactor():
    f = wb.Fusion()
    total = f.output(wb.sum(f.input("a", [2, 8, 3]), [1]))
    f.require_order(total, [1, 0])
    total.split(1, 2).rfactor([1])
    f.infer_allocation_order()
    assert f.run()[0].strides == (4, 8)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    ("kind", "combine"),
    [
        ("sum", lambda lib, a, b: lib.maximum(2 * a - b + 1, 0)),
        ("max", lambda lib, a, b: lib.maximum(a, b) * 3),
    ],
)
def test_a_reduction_inlines_into_a_stencil_that_is_linear_in_it(kind, combine, backend):
    f = wb.Fusion()
    x, k = f.input("x", [6, 5], "int64"), wb.reduce_axis(5)
    rows = wb.compute([6], lambda i: getattr(wb, kind)(x[i, k], k))
    out = f.output(wb.compute([6], lambda i: combine(wb, rows[i], rows.load(i + 1, "fill", value=4))))
    rows.compute_inline()
    out.split(1, 2).bind(2, "TIDx")
    array = np.random.default_rng(0).integers(-9, 9, (6, 5))
    reduced = getattr(np, kind)(array, 1)
    expected = combine(np, reduced, np.append(reduced[1:], 4))
    np.testing.assert_array_equal(f.run(array, backend=backend)[0], expected)


TABLE, INDEX = np.arange(12).reshape(4, 3), np.array([3, -2, 0, 4, 2**40])


def inlined_lookup(policy, is_reduction):
    f = wb.Fusion()
    x, index, k = f.input("x", [4, 3], "int64"), f.input("index", [5], "int64"), wb.reduce_axis(3)
    table = wb.compute([4], lambda i: wb.sum(x[i, k], k) if is_reduction else x[i, 1] * 3)
    out = f.output(wb.compute([5], lambda i: table.load(index[i], policy) + 1))
    table.compute_inline()
    return f, out


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(("first", "is_reduction"), [("error", False), ("clamp", True), ("fill", False)])
def test_the_policy_of_an_inlined_table_can_be_changed(first, is_reduction, backend):
    f, out = inlined_lookup(first, is_reduction)
    nearest = TABLE.sum(1).take(INDEX, mode="clip")
    out.out_of_bounds("fill", value=-8)
    filled = np.where((INDEX >= 0) & (INDEX < 4), nearest, -8)
    np.testing.assert_array_equal(f.run(TABLE, INDEX, backend=backend)[0], filled + 1)
    out.out_of_bounds("clamp")
    np.testing.assert_array_equal(f.run(TABLE, INDEX, backend=backend)[0], nearest + 1)
    for policy, kind in [("error", "out-of-bounds"), ("promise", "broken-promise")]:
        out.out_of_bounds(policy)
        with pytest.raises(wb.Error) as error:
            f.run(TABLE, INDEX, backend=backend)
        assert error.value.diagnostic.kind == kind


def test_a_fill_value_counts_once_in_a_merged_sum():
    f = wb.Fusion()
    x, index = f.input("x", [4, 3], "int64"), f.input("index", [5], "int64")
    rows, k = wb.sum(x, [1]), wb.reduce_axis(5)
    out = f.output(wb.compute([], lambda: wb.sum(rows.load(index[k], "fill", value=100), k)))
    rows.compute_inline()
    assert f.run(TABLE, INDEX)[0] == TABLE[[3, 0]].sum() + 300
    with pytest.raises(wb.Error, match="policy can no longer be changed"):
        out.out_of_bounds("clamp")


def test_a_stage_that_reads_nothing_is_told_its_fusion():
    f = wb.Fusion()
    with pytest.raises(wb.Error, match="fusion=f"):
        wb.compute([4], lambda i: i * i)
    f.output(wb.compute([4], lambda i: i * i, fusion=f))
    assert "apply" not in (code := f.export())
    assert built_by(code).run()[0].tolist() == [0, 1, 4, 9]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("is_inlined", [False, True])
def test_a_needed_order_reaches_the_end_of_an_epilogue_of_stages(is_inlined, backend):
    f = wb.Fusion()
    total = wb.sum(f.input("a", [2, 8, 3]), [1])
    f.output(wb.compute([2, 3], lambda i, j: total[i, j] + 1))
    f.require_order(total, [1, 0])
    if is_inlined:
        total.compute_inline()
    f.infer_allocation_order()
    assert f.run(backend=backend)[0].strides == (4, 8)


def test_an_order_need_not_list_inherited_reductions():
    f = wb.Fusion()
    out = f.output(wb.neg(total := wb.sum(f.input("a", [2, 8, 3]), [1])))
    total.compute_inline()
    out.set_allocation_order([1, 0])
    assert f.run()[0].strides == (4, 8)


@pytest.mark.parametrize("target", ["cpu", "cuda"])
def test_an_axis_of_size_one_in_a_stage_broadcasts_in_an_op(target):
    f = wb.Fusion()
    x, k = f.input("x", [4, 3], "int64"), wb.reduce_axis(3)
    f.output(x - wb.compute([4, 1], lambda i, _: wb.max(x[i, k], k)))
    f.auto_schedule(target)
    np.testing.assert_array_equal(f.run(TABLE)[0], TABLE - TABLE.max(1, keepdims=True))
