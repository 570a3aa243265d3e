"""What whole scripts bring with them: printed sizes, settings, helpers from TOPI and unusual reductions."""

import numpy as np
import pytest

import workbench as wb
from support.round_trips import read_back
from support.tvm_texts import computes, line_of, paste, read, reasons

ROW_MEANS = """
    {before}
    @T.prim_func
    def means{parameters}(A: T.Buffer(({rows}, 6), "float32"), B: T.Buffer(({rows},), "float32")):
        for i in T.thread_binding(({length} + 3) // 4, thread="blockIdx.x"):
            for t, k in T.grid(4, 6):
                with T.sblock("B"):
                    v = T.axis.spatial({length}, i * 4 + t)
                    r = T.axis.reduce(6, T.Cast("int32", k))
                    T.where(i * 4 + t < {length})
                    with T.init():
                        B[v] = 0.0
                    B[v] = B[v] + A[v, r] / 6.0
"""
ARGMAX = """
    def keep(a, b):
        wins = {wins}
        return tvm.tir.Select(wins, a[0], b[0]), tvm.tir.Select(wins, a[1], b[1])
    pick = te.comm_reducer(keep, lambda t, u: (tvm.tir.const(-1, t), te.min_value(u)))
    X, L = te.placeholder((5, 30), "int32"), te.placeholder((5, 30), "int32")
    k = te.reduce_axis((0, 30))
    I, V = te.compute((5,), lambda i: pick(({item}, X[i, k] % 4), axis=k))
    s = te.create_schedule(I.op)
    s[I].split(k, 8)
    tvm.build(s, [X, L, I, V])
"""


def normalised(x, centre):
    x = x - centre * x.mean(-1, keepdims=True)
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5)


def depthwise(x, w):
    windows = np.lib.stride_tricks.sliding_window_view(x, (3, 3), (2, 3))
    return np.einsum("nchwrs,cmrs->ncmhw", windows, w).reshape(2, 6, 2, 4)


@pytest.mark.parametrize(
    ("before", "parameters", "rows", "length"),
    [('n = TypeVar("n")', "", "n", "n"), ("", "[n: int]", "n", "n"), ("", "", '"2 * n"', "2 * n")],
)
def test_a_symbolic_size_in_each_of_its_spellings(before, parameters, rows, length):
    f = read(ROW_MEANS.format(before=before, parameters=parameters, rows=rows, length=length))
    assert "blockIdx.x" in str(f["B"])
    computes(f, lambda a: a.mean(1))


def test_a_size_that_no_shape_gives_is_an_input():
    f = read("""
        rows = te.var("rows")
        packed = te.placeholder(((rows + 3) // 4, 4))
        flat = te.compute((rows,), lambda i: packed[i // 4, i % 4])
        tvm.build(te.create_schedule(flat.op), [packed, flat, rows])
    """)
    packed = np.arange(12, dtype="float32").reshape(3, 4)
    np.testing.assert_array_equal(f.run(packed, 10)[0], np.arange(10))


def test_sizes_come_from_options_and_from_arrays():
    text = """
        import tvm.te as expr
        parser = argparse.ArgumentParser()
        parser.add_argument("-r", "--row-count", type=int, default=6)
        data = np.random.uniform(size=(parser.parse_args().row_count, 5)).astype(np.float16)
        A = expr.placeholder(data.shape, str(data.dtype))
        B = expr.compute(A.shape, lambda *i: -A(*i))
    """
    [array] = read(text).example_inputs()
    assert (array.shape, array.dtype) == ((6, 5), "float16")
    assert read(text, row_count=9)["B"].shape == (9, 5)


def test_a_range_that_depends_on_the_index_runs_and_exports():
    f = read("""
        X = te.placeholder((11,))
        def window(i):
            k = te.reduce_axis((te.max(i - 2, 0), te.min(i + 3, 11)))
            return te.sum(X[k], axis=k)
        Y = te.compute((11,), window)
    """)
    computes(read_back(f, "python"), lambda x: np.convolve(x, np.ones(5), "same"))


@pytest.mark.parametrize(
    ("wins", "item", "expected"),
    [
        ("a[1] >= b[1]", "k.var", lambda x, labels: x.argmax(1)),
        ("a[1] < b[1]", "L[i, k]", lambda x, labels: labels[range(5), 29 - x[:, ::-1].argmin(1)]),
        (
            "te.any(a[1] > b[1], te.all(a[1] == b[1], a[0] < b[0]))",
            "L[i, k]",
            lambda x, labels: np.where(x == x.max(1, keepdims=True), labels, 2**31 - 1).min(1),
        ),
    ],
)
def test_an_argmax_breaks_ties_as_its_reducer_does(wins, item, expected):
    best = np.min if wins == "a[1] < b[1]" else np.max
    computes(read(ARGMAX.format(wins=wins, item=item)), lambda x, y: (expected(x % 4, y), best(x % 4, 1)))


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        ("argmin(x, 1)", lambda x, w, g, i: x.argmin(1)),
        ("nn.log_softmax(x)", lambda x, w, g, i: x - np.log(np.exp(x).sum(-1, keepdims=True))),
        ("nn.layer_norm(x, g, g, [3])", lambda x, w, g, i: normalised(x, 1) * g + g),
        ("nn.rms_norm(x, g, [-1])", lambda x, w, g, i: normalised(x, 0) * g),
        ("nn.flatten(topi.nn.global_pool(x, 'avg'))", lambda x, w, g, i: x.mean((2, 3))),
        ("nn.depthwise_conv2d_nchw(x, w, 1, 0, 1)", lambda x, w, g, i: depthwise(x, w)),
        ("nn.dilate(g, [2])", lambda x, w, g, i: np.kron(g, [1, 0])[:-1]),
        ("split(topi.strided_slice(x, [0, 2], [2, 0], [1, -1]), 2, 3)[1]", lambda x, *_: x[:, 2:0:-1, :, 3:]),
        ("take(x, i, 2, mode='wrap')", lambda x, w, g, i: x.take(i, 2, mode="wrap")),
    ],
)
def test_topi(call, expected):
    text = f"""
        x, w, g = (te.placeholder(shape) for shape in [(2, 3, 4, 6), (3, 2, 3, 3), (6,)])
        i = te.placeholder((2, 2), "int32")
        te.create_prim_func([x, w, g, i, topi.{call}])
    """
    computes(read(text), expected, backend="reference")


def test_a_schedule_finds_its_stages_by_their_tags():
    f = read("""
        x, w = te.placeholder((4, 6)), te.placeholder((5, 6))
        product = topi.nn.dense(x, w)
        out = topi.nn.relu(product + 1.0)
        s = te.create_schedule(out.op)
        def place(op):
            if op.tag == "dense" and "gpu" in tvm.target.Target.current().keys:
                s[op].compute_at(s[out], out.op.axis[0])
        traverse_inline(s, out.op, place)
    """)
    assert [tensor.name for tensor in f.tensors] == ["x", "w", "product", "out"]
    assert f["product"].region().shape == (1, 5)


def test_the_loops_of_a_block_that_starts_a_reduction_can_be_asked_for():
    f = read('''
        script = """
        @T.prim_func
        def sums(A: T.Buffer((6, 8), "float32"), B: T.Buffer((6,), "float32")):
            for i in range(6):
                with T.block("start"):
                    v = T.axis.spatial(6, i)
                    B[v] = 0.0
                for k in range(0, 8, 2):
                    with T.block("add"):
                        v = T.axis.spatial(6, i)
                        r = T.axis.reduce(4, k // 2)
                        B[v] = B[v] + A[v, r * 2]
        """
        sch = tir.Schedule(tvm.script.from_source(script))
        [i] = sch.get_loops("start")
        sch.bind(i, "threadIdx.x")
        assert [x.iter_type for x in sch.get(sch.get_block("add")).iter_vars] == [0, 2]
    ''')
    assert "threadIdx.x" in str(f["B"])
    computes(f, lambda a: a[:, ::2].sum(1))


def test_a_pooling_and_a_cache_move_under_their_producers():
    f = read("""
        A, k = te.placeholder((1, 16, 6)), te.reduce_axis((0, 2))
        B = te.compute(A.shape, lambda b, i, j: A[b, i, j] * 2, name="B")
        P = te.compute((1, 8, 6), lambda b, i, j: te.max(B[0, i * 2 + k, j], k), name="P")
        sch = tir.Schedule(te.create_prim_func([A, P]))
        b, i, j = sch.get_loops("B")
        outer, inner = sch.split(i, [None, 4])
        sch.parallel(outer)
        sch.reverse_compute_at("P", outer)
        sch.reverse_compute_at(sch.cache_write("B", 0, "local"), inner)
        b, outer, rows, columns, taps = sch.get_loops("P")
        sch.unroll(taps)
    """)
    assert (f["B"].region().shape, f["B_local"].region().shape) == ((1, 4, 6), (1, 1, 6))
    assert "blockIdx.x" in str(f["P"])
    assert "serial" not in reasons(f.assumptions)
    computes(f, lambda a: 2 * a.reshape(1, 8, 2, 6).max(2))


def test_a_later_reader_can_be_split_after_an_earlier_one_has_moved():
    f = read("""
        A, k = te.placeholder((6, 8)), te.reduce_axis((0, 8))
        E = te.compute((6, 8), lambda i, j: te.exp(A[i, j]), name="E")
        S = te.compute((6,), lambda i: te.sum(E[i, k], k), name="S")
        N = te.compute((6, 8), lambda i, j: E[i, j] / S[i], name="N")
        sch = tir.Schedule(te.create_prim_func([A, N]))
        sch.reverse_compute_at("S", sch.get_loops("E")[0])
        sch.split(sch.get_loops("N")[0], [None, 4])
    """)
    computes(f, lambda a: np.exp(a) / np.exp(a).sum(1, keepdims=True))


def test_padding_follows_its_edge_when_the_sizes_shrink():
    small = read("""
        X = te.placeholder((200, 200))
        P = te.compute((202, 200), lambda i, j: te.if_then_else(te.all(i > 0, i < 201), X[i - 1, j], 0.0))
    """).shrink(1000)
    computes(small, lambda x: np.pad(x, [(1, 1), (0, 0)]))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("B = te.compute((9,), lambda i: A[i] if i > 0 else 0.0)", "Use te.if_then_else"),
        ("B = topi.flip(A)", "does not recognize topi.flip"),
    ],
)
def test_a_stop_names_the_first_line_that_cannot_be_read(line, message):
    text = f"""
        A = te.placeholder((9,))
        {line}
        s = te.create_schedule(topi.sort(B).op)
    """
    stopped = paste(text).stopped
    assert (stopped.line, message in stopped.message) == (line_of("B =", text), True)


def test_a_printed_argmax_with_a_target_among_its_attributes():
    f = read("""
        @T.prim_func
        def best(X: T.Buffer((5, 9), "float16"), I: T.Buffer((5,), "int64")):
            T.func_attr({"target": T.target({"kind": "cuda"})})
            V = T.alloc_buffer((5,), "float16")
            for i, k in T.grid(5, 9):
                with T.block("best"):
                    a, r = T.axis.remap("SR", [i, k])
                    with T.init():
                        I[a] = T.int64(-1)
                        V[a] = T.float16(-65504)
                    index: T.int64 = T.Select(V[a] > X[a, r] or V[a] == X[a, r] and I[a] < r, I[a], r)
                    value: T.float16 = T.Select(V[a] > X[a, r], V[a], X[a, r])
                    I[a] = index
                    V[a] = value
    """)
    x = np.random.default_rng(0).integers(0, 3, (5, 9)).astype("float16")
    np.testing.assert_array_equal(f.run(x)[0], x.argmax(1))


def test_an_earlier_test_keeps_a_later_read_in_bounds():
    f = read("""
        @T.prim_func
        def rises(A: T.Buffer((9,), "float32"), B: T.Buffer((9,), "float32")):
            for i in range(9):
                B[i] = T.if_then_else(0 < i and A[i - 1] < A[i], 1.0, 0.0)
    """)
    computes(f, lambda a: np.diff(a, prepend=np.inf) > 0)


@pytest.mark.parametrize(
    ("test", "kept"), [("i >= 0", [6, 7, 8, 9, 4, 5]), ("i < 8", [6, 7, 2, 3, 4, 5]), ("i < 6", [*range(6)])]
)
def test_a_ring_buffer_holds_what_was_stored_last(test, kept):
    text = """
        @T.prim_func
        def ring(A: T.Buffer((10,), "float32"), B: T.Buffer((6,), "float32")):
            for i in range(10):
                if {}:
                    B[i % 6] = A[i]
    """
    computes(read(text.format(test)), lambda a: a[kept], "reference")


def test_a_value_that_could_not_be_made_stops_the_paste_at_its_own_line():
    f = wb.paste("""A = te.placeholder((8,), name="A")
B = te.compute((8,), lambda i, j: A[i], name="B")
C = te.compute((8,), lambda i: B[i] + 1, name="C")
s = te.create_schedule(C.op)
""")
    assert (f.stopped.line, f.stopped.kind) == (2, "shape-mismatch")
