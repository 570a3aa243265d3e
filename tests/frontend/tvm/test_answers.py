"""Every operator, intrinsic and TOPI function, against the recorded answers of TVM 0.27."""

import json
import re

import numpy as np
import pytest

import workbench as wb
from support.edge_values import assert_close, numpy_type
from support.tvm_cases import ANSWERS, FORMULAS, Case

ROWS = {}
for line in ANSWERS.read_text().splitlines():
    form, formula, types, *answer = json.loads(line)
    ROWS.setdefault((form, formula), []).append((Case(form, formula, tuple(types)), answer))

# What these give for a NaN depends on TVM's target.
NAN_VARIES = re.compile(r"min|max|relu|clip|where|!=|NE|not_equal", re.IGNORECASE)

# TVM 0.27 refuses these, but they are unambiguous, so they are read. docs/reference/tvm.md lists them.
READ_ALL_THE_SAME = re.compile(
    "|".join(
        [
            r" / ",  # of signed integers
            r"tirx\.[A-Z]\w+\(.*, |topi\.where|script: \S+ [<>=!]=? ",  # with operands of two types
            r"if_then_else\(a|script: (a and|a or|not)",  # with a condition that is not a bool
            r"(isnan|isinf|isfinite|pow|layer_norm|infinity|min|max).* of .*(bool|bfloat16)",
            r"layer_norm.* of float64|1e39",
        ]
    )
)


def is_read_all_the_same(case):
    return READ_ALL_THE_SAME.search(f"{case.form}: {case.formula} of {' '.join(case.types)}")


def test_the_table_has_an_answer_for_each_formula():
    assert set(ROWS) == {(form, formula) for form in FORMULAS for formula in FORMULAS[form]}


@pytest.mark.parametrize(("form", "formula"), ROWS)
def test_a_formula_has_tvms_type_and_values_or_stops_where_tvm_refuses_it(form, formula):
    for case, answer in ROWS[form, formula]:
        print(case.text())
        f, inputs = wb.paste(case.text()), case.inputs().values()
        if not answer:
            assert f.stopped or is_read_all_the_same(case), case
            continue
        assert f.stopped is None
        dtype, shape, values = answer
        [got] = f.run(*inputs, backend="reference")
        assert (str(got.dtype), list(got.shape)) == (dtype, shape), case
        has_nan = sum(np.isnan(x.astype("f8")) for x in inputs if x.shape == got.shape)
        expected = np.array(values, numpy_type(dtype)).reshape(shape)
        is_defined = has_nan == 0 if NAN_VARIES.search(formula) else True
        assert_close(got, expected, case.types, is_defined, is_approximate="exp10" in formula)


@pytest.mark.parametrize(
    ("statements", "expected"),
    [
        (["x: T.int8 = A[i] + 100", "B[i] = x // 2"], [50, -28, 46, -18]),
        (["n = 4", "B[i] = (A[i] << n) >> n"], [1, 100, -7, 120]),
        (["B[i] = 1", "for k in range(4): B[i] = B[i] * 5"], [113] * 4),
        (["B[i] = T.ceildiv(i, i - 5) + A[i] * 0"], [1, 1, 0, 0]),
    ],
)
def test_statements_of_tvmscript_have_tvms_types(statements, expected):
    """The expected values are TVM 0.27's."""
    f = wb.paste(
        "@T.prim_func\ndef main(A: T.Buffer((4,), 'int8'), B: T.Buffer((4,), 'int8')):\n"
        "    for i in range(4):" + "".join(f"\n        {statement}" for statement in statements)
    )
    assert f.stopped is None
    assert f.run(np.array([1, 100, -7, 120], np.int8), backend="cpu")[0].tolist() == expected
