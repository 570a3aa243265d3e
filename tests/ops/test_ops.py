"""The ops that move or reduce elements, against NumPy."""

import numpy as np
import pytest

import workbench as wb
from support.kernels import assert_computes, flat_threads, problem_of


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


CASES = {
    "reshape": (lambda x: wb.reshape(x, (8, 1, -1)), lambda x: x.reshape(8, 1, -1)),
    "reshape of symbols": (lambda x: wb.reshape(x, (x.shape[2], -1)), lambda x: x.reshape(6, -1)),
    "flatten": (lambda x: wb.flatten(x, 0, 1), lambda x: x.reshape(-1, 6)),
    "permute": (lambda x: wb.permute(x, (2, 0, 1)), lambda x: x.transpose(2, 0, 1)),
    "transpose": (wb.transpose, lambda x: x.swapaxes(1, 2)),
    "slice": (lambda x: wb.slice(x, (1, -1, 2), (None, 99, -1)), lambda x: x[1:, -1:, 2:-1]),
    "pad": (
        lambda x: wb.pad(x, (2, -1, 0, 1), 7),
        lambda x: np.pad(x[..., :-1], [(0, 0), (0, 1), (2, 0)], constant_values=7),
    ),
    "cat": (lambda x: wb.cat([x, -x, x], 1), lambda x: np.concatenate([x, -x, x], 1)),
    "expand": (
        lambda x: wb.reshape(wb.expand(wb.sum(x, 1, True), (-1, 5, -1)), (4, -1)),
        lambda x: np.repeat(x.sum(1, keepdims=True), 5, 1).reshape(4, -1),
    ),
    "sum of an expand": (lambda x: wb.sum(wb.expand(x, (5, -1, -1, -1)), [0, 2]), lambda x: 5 * x.sum(1)),
    "prod": (lambda x: wb.prod(x, 1), lambda x: x.prod(1)),
    "min": (lambda x: wb.min(x, [0, -1], keep_dim=True), lambda x: x.min((0, 2), keepdims=True)),
    "mean": (lambda x: wb.mean(x, 2), lambda x: x.mean(2)),
    "variance": (lambda x: wb.var_mean(x, [0, 2])[0], lambda x: x.var((0, 2), ddof=1)),
    "softmax": (wb.softmax, softmax),
    "sum of products": (lambda x: wb.fused_multiply_sum(x, x, [1]), lambda x: (x * x).sum(1)),
    "select": (lambda x: wb.select(x, 1, 2), lambda x: x[:, 2]),
    "lower rank": (lambda x: x - wb.sum(x, [0, 1]), lambda x: x - x.sum((0, 1))),
}


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("shape", [(4, 3, 6), (4, "M", "N")], ids=["concrete", "symbolic"])
def test_an_op_equals_numpys(case, shape, backend):
    build, expected = CASES[case]
    f = wb.Fusion()
    f.output(build(f.input("x", shape)))
    inputs = [np.random.default_rng(1).standard_normal((4, 3, 6), np.float32)]
    assert_computes(f, expected, "reference", inputs)
    f.inline_most()
    assert_computes(f, expected, backend, inputs)


def test_full_and_iota_need_no_input(backend):
    f = wb.Fusion()
    f.output(f.full((2, 5), 0.5) * f.iota(5, 3, -2, "float32"))
    flat_threads(f)
    assert_computes(f, lambda: np.full((2, 5), 0.5) * np.arange(3, -7, -2), backend)


def test_loops_propagated_into_a_reshape_still_index_it(backend):
    f = wb.Fusion()
    early = wb.sin(f.input("x", (4, 6, 10)))
    f.output(wb.reshape(early, (4, 60)))
    early.split(0, 3).propagate()
    f.inline_most()
    assert_computes(f, lambda x: np.sin(x).reshape(4, 60), backend)


def gathering():
    f = wb.Fusion()
    f.output(wb.index_select(f.input("table", (6, 4)) * 2, 0, f.input("rows", [9], "int32")))
    return f


def test_indices_may_come_from_data(backend):
    assert_computes(gathering(), lambda table, rows: table[rows] * 2, backend)


@pytest.mark.parametrize("bad", [-1, 6])
def test_an_index_from_data_that_is_out_of_bounds_fails_the_run(bad, backend):
    table, rows = gathering().example_inputs()
    rows[4] = bad
    for chosen in (backend, "reference"):
        with pytest.raises(wb.Error, match="out of bounds"):
            gathering().run(table, rows, backend=chosen)


def test_where_guards_a_load(backend):
    f = wb.Fusion()
    x, at = f.input("x", [5]), f.input("at", [4], "int64")
    f.output(wb.compute([4], lambda i: wb.where(at[i] < 5, x[at[i]], -1) + wb.where(i > 0, x[i - 1], 0)))
    inputs = [np.arange(5, dtype=np.float32), np.array([4, 5, 10**12, 0])]
    assert_computes(f, lambda x, at: np.array([4.0, -1, 0, 2]), backend, inputs)


def test_a_formula_that_overruns_its_operand_is_refused():
    f = wb.Fusion()
    x = f.input("x", [10])
    f.output(wb.compute([9], lambda i: x[i] + x[i + 2], name="pairs"))
    assert "pairs[8] reads x out of bounds: at index 10" in problem_of(f).message


def test_an_op_keeps_its_attributes():
    f = wb.Fusion()
    x = f.input("x", (4, 6))
    made = {
        "sum": (wb.sum(x, [-1]), {"axes": (1,)}),
        "permute": (wb.permute(x, [1, 0]), {"order": (1, 0)}),
        "broadcast": (wb.broadcast(x, [False, True, False]), {"is_new": (False, True, False)}),
        "cat": (wb.cat([x, x], -1), {"axis": 1}),
        "add": (x + 1, {}),
    }
    for name, (tensor, attributes) in made.items():
        assert (tensor._ir.op.name, tensor._ir.op.attributes) == (name, attributes)
    assert [width.value for width in wb.pad(x, [1, 2])._ir.op.attributes["widths"]] == [1, 2]
    assert [size.value for size in wb.reshape(x, [-1, 3])._ir.op.attributes["shape"]] == [8, 3]
