import numpy as np
import pytest

import workbench as wb
from support.tvm_texts import computes, paste, read, reasons

INPUTS = """
    import tvm
    from tvm import te, tir, topi
    A = te.placeholder((6, 8), name="A")
    v = te.placeholder((8,), name="v")
    k = te.reduce_axis((0, 8), name="k")
"""
ROWS, COLUMNS = np.indices((6, 8))


def reference(formula, shape="(6, 8)"):
    f = read(INPUTS, f"B = te.compute({shape}, {formula})\ntvm.build(te.create_schedule(B.op), [A, v, B])")
    inputs = f.example_inputs()
    return f.run(*inputs, backend="reference")[0], *inputs


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("lambda i, j: A[i][j] * 2 - v(j)", lambda a, v: a * 2 - v),
        ("lambda *i: tvm.exp(-A(*i)) / (1 + te.abs(v[i[1]]))", lambda a, v: np.exp(-a) / (1 + abs(v))),
        ("lambda i, j: te.max(A[i, j], 0.5, v[j])", lambda a, v: np.maximum(np.maximum(a, 0.5), v)),
        (
            "lambda i, j: te.sigmoid(A[5 - i, (j + 3) % 8])",
            lambda a, v: 1 / (1 + np.exp(-np.roll(a[::-1], -3, 1))),
        ),
        (
            "lambda i, j: te.if_then_else(te.all(j >= 1, i < 5), A[i + 1, j - 1], 0)",
            lambda a, v: np.pad(a[1:, :-1], ((0, 1), (1, 0))),
        ),
        ("lambda i, j: tir.Select(i == j, A[i, j], -1.0)", lambda a, v: np.where(ROWS == COLUMNS, a, -1)),
        ("lambda i, j: te.floordiv(i - j, 3)", lambda a, v: (ROWS - COLUMNS) // 3),
        ("lambda i, j: te.floormod(i - j, 3)", lambda a, v: (ROWS - COLUMNS) % 3),
        ("lambda i, j: te.truncdiv(i - j, 3)", lambda a, v: np.trunc((ROWS - COLUMNS) / 3)),
        ("lambda i, j: te.truncmod(i - j, 3)", lambda a, v: np.fmod(ROWS - COLUMNS, 3)),
        ("lambda i, j: (i << 3 | j) * 0.5", lambda a, v: (ROWS * 8 + COLUMNS) / 2),
        ("lambda i, j: (A[i, j] * 4).astype('int32')", lambda a, v: np.trunc(a * 4)),
        ("lambda i, j: sum(A[i, j] * w for w in [1, 2, 4])", lambda a, v: a * 7),
        ("lambda i, j: te.sum(A[i, k], axis=k, where=k <= j)", lambda a, v: np.cumsum(a, 1)),
        ("lambda i, j: te.min(A[i, k] + j, k)", lambda a, v: a.min(1, keepdims=True) + COLUMNS),
        ("lambda i, j: te.sum(A[i, k], axis=[k], init=v[j])", lambda a, v: a.sum(1, keepdims=True) + v),
        (
            "lambda i, j: te.comm_reducer(lambda x, y: x * y, lambda t: tir.const(1, t))(A[i, k], axis=k)",
            lambda a, v: a.prod(1, keepdims=True) + 0 * v,
        ),
    ],
)
def test_formulas_mean_what_they_do_in_tvm(formula, expected):
    got, a, v = reference(formula)
    np.testing.assert_allclose(got, expected(a, v), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("formula", "dtype"),
    [
        ("i", "int32"),
        ("i + v[i].astype('int64')", "int64"),
        ("v[i].astype('int8') + 1", "int32"),
        ("v[i].astype('int8') + tir.const(1, 'int8')", "int8"),
        ("v[i].astype('float16') * 2", "float16"),
        ("v[i].astype('float16') * 2.0", "float32"),
        ("v[i] > 0", "bool"),
    ],
)
def test_types_are_promoted_as_in_tvm(formula, dtype):
    assert reference(f"lambda i: {formula}", "8")[0].dtype == dtype


def softmax(a):
    return np.exp(a) / np.exp(a).sum(-1, keepdims=True)


def convolved(a):
    padded, taps = np.pad(a, 1), a[:3, :3]
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3))[::2, ::2]
    return (windows * taps).sum((2, 3))[None, None]


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        ("topi.nn.relu(A + v) * 2", lambda a, v: np.maximum(a + v, 0) * 2),
        ("topi.sum(topi.exp(A), axis=0, keepdims=True)", lambda a, v: np.exp(a).sum(0, keepdims=True)),
        ("topi.max(A)", lambda a, v: a.max()),
        ("topi.nn.softmax(A)", lambda a, v: softmax(a)),
        ("topi.matmul(A, A, transp_a=True)", lambda a, v: a.T @ a),
        ("topi.nn.dense(topi.transpose(A), topi.transpose(A), v)", lambda a, v: a.T @ a + v),
        ("topi.squeeze(topi.reshape(A, (4, 1, 12)))", lambda a, v: a.reshape(4, 12)),
        ("topi.concatenate([A, topi.expand_dims(v, 0), A])", lambda a, v: np.vstack([a, v, a])),
        ("topi.nn.pad(A, [1, 0], [0, 2], 3)", lambda a, v: np.pad(a, ((1, 0), (0, 2)), constant_values=3)),
        ("topi.clip(topi.broadcast_to(v, (2, 8)), 0, 0.5)", lambda a, v: np.clip([v, v], 0, 0.5)),
        (
            "topi.nn.pool2d(topi.reshape(A, (1, 1, 6, 8)), (2, 2), (2, 2), (1, 1), (0, 0, 0, 0), 'avg')",
            lambda a, v: a.reshape(1, 1, 3, 2, 4, 2).mean((3, 5)),
        ),
        (
            "topi.nn.pool2d(topi.reshape(A, (1, 6, 8, 1)), 2, 2, 1, (1, 0, 1, 0), 'max', layout='NHWC')",
            lambda a, v: np.pad(a, ((1, 1), (0, 0)), "edge").reshape(1, 4, 2, 4, 2, 1).max((2, 4)),
        ),
        (
            "topi.nn.conv2d_nchw(topi.reshape(A, (1, 1, 6, 8)), "
            "te.compute((1, 1, 3, 3), lambda o, c, y, x: A[y, x]), 2, 1, 1)",
            lambda a, v: convolved(a),
        ),
    ],
)
def test_topi_operators(call, expected):
    computes(read(INPUTS, f"B = {call}\nte.create_prim_func([A, v, B])"), expected, "reference")


def test_the_arguments_of_build_give_the_inputs_and_outputs_their_order():
    f = read(
        INPUTS,
        """
        total = te.compute((6,), lambda i: te.sum(A[i, k] * v[k], axis=k))
        twice = te.compute((6,), lambda i: total[i] * 2)
        tvm.lower(te.create_schedule(twice.op), [twice, v, total, A])
        """,
    )
    computes(f, lambda v, a: (a @ v * 2, a @ v))


def test_sizes_may_be_symbolic_and_scalars_passed():
    text = """
        n, scale = te.var("n"), te.var("scale", dtype="float32")
        A = te.placeholder((n, te.var("n")))
        B = te.compute(A.shape, lambda i, j: A[i, j] * scale + n)
        s = te.create_schedule(B.op)
        s[B].split(B.op.axis[1], 4)
        tvm.build(s, [scale, A, B])
    """
    a = np.arange(15, dtype=np.float32).reshape(3, 5)
    np.testing.assert_allclose(read(text).run(0.5, a)[0], a * 0.5 + 3)
    assert read(text, n=9).example_inputs()[1].shape[0] == 9


def test_a_size_is_learnt_from_an_input_that_is_longer_than_it():
    f = read("n = te.var('n')\nx = te.placeholder((n + 2,))\ny = te.compute((n,), lambda i: x[i] - x[i + 2])")
    np.testing.assert_array_equal(f.run(np.arange(9, dtype=np.float32))[0], np.full(7, -2))


def test_a_function_that_is_never_called_is_read_with_symbolic_sizes():
    text = """
        def halve(rows, dtype):
            x = tvm.placeholder((rows, 2), dtype=dtype)
            y = tvm.compute((2 * rows,), lambda i: x[i // 2, i % 2] / 2)
            return tvm.create_schedule(y.op), [x, y]
    """
    f = read(text)
    assert "does not define rows" in reasons(f.assumptions)
    computes(f, lambda x: x.ravel() / 2)
    assert read(text, rows=5)["y"].shape == (10,)


def test_a_factor_that_the_text_never_defines_stops_the_paste_until_it_is_given():
    text = "x = te.placeholder((4,))\ny = te.compute((4,), lambda i: x[i] * alpha)\nte.create_schedule(y.op)"
    assert paste(text).stopped.line == 2
    computes(read(text, alpha=3), lambda x: x * 3, "reference")


def test_pasted_text_is_not_executed(tmp_path):
    target = tmp_path / "made"
    paste(INPUTS, f"B = te.compute((6,), lambda i: open({str(target)!r}, 'w') and A.__class__.__init__(i))")
    assert not target.exists()


def test_a_formula_that_doubles_at_each_line_meets_a_limit():
    text = """
        def grow(x):
            for _ in range(200):
                x = x * x
            return x
        B = te.compute((8,), lambda i: grow(v[i]))
        te.create_schedule(B.op)
    """
    assert paste(INPUTS, text).stopped.kind == "too-large"
    with pytest.raises(wb.Error, match="over 10,000 lines"):
        paste(INPUTS, "x = 1\n" * 10_001)


def test_a_reduction_whose_symbolic_length_is_not_linear_in_the_index():
    f = wb.paste("""
import tvm
from tvm import te
n = te.var("n")
A = te.placeholder((n,), name="A")
def body(i):
    k = te.reduce_axis((i // 2, i), name="k")
    return te.sum(A[k], axis=k)
B = te.compute((n,), body, name="B")
s = te.create_schedule(B.op)
tvm.build(s, [A, B])
""")
    a = np.arange(8, dtype=np.float32)
    np.testing.assert_array_equal(f.run(a)[0], [a[i // 2 : i].sum() for i in range(8)])
