"""One row is all that the readers, the exports and `f.ir()` need to know of an op or a step."""

import numpy as np
import pytest

import workbench as wb
from workbench.frontend.nvfuser.table_entries import table_entries
from workbench.ir_text import op_table
from workbench.ir_text.rows import Row
from workbench.ops.formulas import FORMULAS
from workbench.schedule.policies.propagate import Propagate
from workbench.schedule.primitives.define import Define
from workbench.schedule.primitives.loops import SplitAxis


def test_each_formula_has_one_row():
    assert sorted(row.name for row in op_table.POINTWISE) == sorted(FORMULAS)
    assert len(op_table.ROWS) == len((*op_table.POINTWISE, *op_table.OPS, *op_table.STEPS))


@pytest.mark.parametrize("language", ["cpp", "python"])
def test_no_name_is_both_read_and_unsupported(language):
    names = [*op_table.pointwise_names(language), *(name for name, *_ in table_entries(language))]
    assert [name for name in names if op_table.unsupported(name.rpartition(".")[2], language)] == []


def test_gamma_is_not_taken_for_a_tensor_core_instruction():
    features = [op_table.unsupported(name, "cpp") for name in ("lgamma", "outGamma", "wgmma", "isMma")]
    assert features == [None, None, "tensor cores", "tensor cores"]


def test_a_row_gives_the_step_for_a_call():
    row = Row("split", python="{tensor}.cut({axis}, by={factor}{inner:, inner_split=%})")
    signature = row.signature("python")
    assert (signature.names, signature.is_method) == (("cut",), True)
    assert [(x.keyword, x.default) for x in signature.parameters[3:]] == [("inner_split", True)]
    assert row.step({"tensor": 3, "axis": 1, "factor": 4, "inner": False}) == SplitAxis(3, 1, 4, False)
    assert op_table.ROWS["propagate"].step({"tensor": 3, "selected": []}) == Propagate(3)
    squeeze = op_table.ROWS["squeeze"].step({"x": "x", "axes": [1], "squeeze_expanded": True})
    assert squeeze == Define("squeeze", ("x", (1,)), (("squeeze_expanded", True),))


@pytest.mark.parametrize(
    "template", ["{tensor}->split({axis})", "{tensor}->split({axis}, {factor}, 0)", "f({tensor})->g({axis})"]
)
def test_a_template_that_is_no_plain_call_is_left_to_the_reader(template):
    assert Row("split", cpp=template).signature("cpp") is None


def through(f, form):
    return wb.paste(f.ir(transforms=True) if form == "printed" else f.export(form))


@pytest.mark.parametrize("form", ["cpp", "nvfuser_direct", "printed"])
def test_each_language_has_the_arguments_in_its_own_order(form):
    f = wb.Fusion()
    x, index = f.input("x", (3, 5)), f.input("index", (3, 2), "int64")
    f.output(wb.take_along_axis(x, index, 1))
    f.output(wb.gather(x, 1, index))
    data, chosen = np.arange(15, dtype="float32").reshape(3, 5), np.array([[4, 0], [1, 1], [2, 3]])
    for result in through(f, form).run(data, chosen):
        np.testing.assert_array_equal(result, np.take_along_axis(data, chosen, 1))


@pytest.mark.parametrize("form", ["cpp", "nvfuser_direct", "printed"])
@pytest.mark.parametrize(("op", "dtype"), [("gcd", "int32"), ("nextafter", "float32")])
def test_a_row_and_a_formula_are_enough_to_write_an_op_and_read_it_back(op, dtype, form):
    f = wb.Fusion()
    f.output(getattr(wb, op)(f.input("x", (4,), dtype), f.input("y", (4,), dtype)))
    x, y = np.array([12, 0, -18, 7], dtype), np.array([18, 5, 12, 7], dtype)
    np.testing.assert_array_equal(through(f, form).run(x, y, backend="reference")[0], getattr(np, op)(x, y))
