import json

import numpy as np
import pytest

import workbench as wb
from support.paths import DATA

CASES = [json.loads(line) for line in (DATA / "allocation.jsonl").open()]


def order_of(array):
    return sorted(range(array.ndim), key=lambda axis: -array.strides[axis])


def product_with_bias():
    f = wb.Fusion()
    a, b, bias = f.input("a", (5, 3)), f.input("b", (3, 4)), f.input("bias", (5,))
    product = wb.matmul(a, b, name="product")
    f.output(wb.add(product, wb.broadcast(bias, [False, True]), name="out"))
    return f


def result_of(f):
    a, b, bias = inputs = f.example_inputs()
    [out] = f.run(*inputs)
    np.testing.assert_allclose(out, a @ b + bias[:, None], rtol=1e-5, atol=1e-5)
    return out


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_orders_are_nvfusers(case):
    f = wb.paste(case["source"])
    assert f.stopped is None
    tensors = f.describe()["tensors"]
    assert {name: tensors[name]["allocation"] for name in case["expect"]["allocation"]} == case["expect"][
        "allocation"
    ]


@pytest.mark.parametrize("is_cut", [False, True])
def test_channels_last_in_gives_channels_last_out(is_cut):
    f = wb.Fusion()
    x, scale = f.input("x", (2, 3, 4, 5), order=(0, 2, 3, 1)), f.input("scale", (3,))
    kept = wb.relu(x, name="kept")
    f.output(wb.mul(kept, wb.broadcast(scale, [True, False, True, True]), name="out"))
    if is_cut:
        f.segment(kept)
    f.infer_allocation_order()
    row = f.allocation_orders().loc["out"]
    assert (row.follows, row.path) == ("x", ("x", "kept", "out"))
    assert row.passed_over == {"scale": "it has 1 iteration axis, and x has 4"}
    a, s = f.example_inputs()
    [out] = f.run(a, s)
    assert order_of(out) == [0, 2, 3, 1]
    np.testing.assert_allclose(out, np.maximum(a, 0) * s[:, None, None])


def test_a_bias_dictates_the_order_under_the_faulty_rule_alone():
    f = product_with_bias()
    f.infer_allocation_order(rule="per_op")
    row = f.allocation_orders().loc["out"]
    assert row.follows == "bias"
    assert "has no propagation rule" in row.passed_over["a"]
    assert order_of(result_of(f)) == [1, 0]
    f.infer_allocation_order()
    assert f.allocation_orders().follows.isna().all()
    assert order_of(result_of(f)) == [0, 1]


@pytest.mark.parametrize("rule", ["nvfuser", "per_op"])
@pytest.mark.parametrize("order", [[0, 1], [1, 0]])
def test_an_order_that_was_set_is_never_changed(rule, order):
    f = product_with_bias()
    f.infer_allocation_order(rule="per_op")
    f["out"].set_allocation_order(order)
    f.infer_allocation_order(rule)
    f.infer_allocation_order(rule)
    assert order_of(result_of(f)) == order


@pytest.mark.parametrize("order", [[0, 1], [1, 0]])
def test_a_needed_order_reaches_through_the_epilogue(order):
    f = product_with_bias()
    f.require_order("product", order)
    f.infer_allocation_order(rule="per_op")
    assert f.allocation_orders().path["out"] == ("product", "out")
    assert order_of(result_of(f)) == order


def test_a_clash_with_the_users_order_is_resolved_by_one_copy(tmp_path):
    f = product_with_bias()
    f.require_order("product", [0, 1])
    f["out"].set_allocation_order([1, 0])
    f.infer_allocation_order()
    assert "a second kernel copies" in f.allocation_orders().reason["out"]
    f.infer_allocation_order()
    assert len(f.segments()) == 2
    [copied] = f.segments().writes[1]
    assert f.describe()["tensors"][copied]["allocation"] == [0, 1]
    assert order_of(result_of(f)) == [1, 0]
    f.save(tmp_path / "clash.fusion.json")
    assert wb.load(tmp_path / "clash.fusion.json").allocation_orders().equals(f.allocation_orders())


def test_a_clash_that_no_copy_can_resolve_is_explained():
    f = product_with_bias()
    f.require_order("product", [0, 1])
    f["out"].set_allocation_order([1, 0])
    f.inline_most()
    f.infer_allocation_order()
    assert "no copy could be inserted" in f.allocation_orders().reason["out"]
    assert order_of(result_of(f)) == [1, 0]


def test_an_op_with_no_rule_stops_propagation_and_says_so():
    f = wb.Fusion()
    x = f.input("x", (4, 6, 5), order=(2, 1, 0))
    f.output(wb.neg(wb.reshape(x, (4, 30), name="flat"), name="out"))
    f.infer_allocation_order()
    row = f.allocation_orders().loc["out"]
    assert row.order == (1, 0)
    assert "the reshape flat has no rule" in row.reason


def test_bad_requests_change_nothing():
    f = product_with_bias()
    step = f.step
    for call, words in [
        (lambda: f.infer_allocation_order("newest"), "no rule 'newest'"),
        (lambda: f.require_order("product", [0, 1, 2]), "2 array axes"),
        (lambda: f.require_order("a", [1, 0]), "is an input"),
    ]:
        with pytest.raises(wb.Error, match=words):
            call()
    assert f.step == step


@pytest.mark.parametrize(
    ("form", "rule"), [("cpp", "nvfuser"), ("cpp", "per_op"), ("nvfuser_direct", "nvfuser")]
)
def test_an_inferred_order_is_exported(form, rule):
    f = wb.Fusion()
    f.output(f.input("x", (4, 5), order=(1, 0)) * 2)
    f.infer_allocation_order(rule)
    code = f.export(form)
    assert ("AllocationDomainPass" in code) == ((form, rule) == ("cpp", "nvfuser"))
    assert wb.paste(code).run()[0].strides == (4, 16)
