"""The Facts pane."""

import pytest

import workbench as wb
from support.driving import ask, gathered_product, send


@pytest.fixture
def f():
    return gathered_product()


def facts(bench, name):
    return dict(ask(bench, "facts", tensor=bench.fusion[name]._id))


def test_facts_give_a_region_in_the_names_of_the_picture(bench, f):
    f["act"].compute_at(f["y"].split(1, 4), 2)
    [region] = facts(bench, "act")["Region of act"]
    column = f["y"]._ir.domain(f["y"]._ir.root)[1].name
    label, cause = region["points"][1]
    assert label.endswith(": 6 of 10")  # four columns, and the two that j + 2 adds
    assert cause.endswith(f"y reads it at {column} and y reads it at {column} + 2")
    assert "288 B of local memory" in region["text"]  # of all 12 rows, since rows[i] may be any
    assert region["tensors"][0] == f["y"]._id


def test_an_unbounded_load_has_its_policies_as_buttons(bench, f):
    load = facts(bench, "y")["Indirect loads"][0]
    [clamp] = [fix for fix in load["fixes"] if "clamp" in fix["code"]]
    send(bench, "fix", offer=clamp["offer"])
    assert [each.policy for each in f.indirect_loads()] == ["clamp", "error"]


def test_facts_list_what_was_inlined_the_kernels_and_where_a_buffer_went(bench, f):
    f["act"].compute_inline()
    f["a"].cache_read("local", name="held")
    f.infer_allocation_order()
    found = facts(bench, "y")
    assert found["Inlined"][0]["points"] == [
        ["act in y:", "each element is computed 0.8 times"]
    ]  # 96 reads of 120
    assert (
        found["Kernels"][0]["text"] == "3 kernels move 1.69 KiB more than a single kernel would."
    )  # 2 * 4 * (96 + 120)
    assert [fact["text"] for fact in found["Notes on the kernel"]] == f.kernel().notes != []
    assert f.allocation_orders().reason["y"] in found["Allocation order"][0]["text"]


def test_facts_say_why_a_tensor_has_no_region(bench, f):
    wb.neg(f["a"], name="spare")
    assert "No output needs spare" in facts(bench, "spare")["Region of spare"][0]["text"]
