import random

import numpy as np
import pytest

from support.tvm_texts import computes, line_of, paste, read, reasons, steps

NEW = """
    @I.ir_module
    class Layer:
        @T.prim_func(s_tir=True)
        def main(X: T.Buffer((12, 10), "float32"), W: T.Buffer((10, 16), "float32"), Y: T.Buffer((12, 16))):
            P = T.sblock_alloc_buffer((T.int64(12), T.int64(16)))
            for i, j, k in T.grid(12, 16, 10):
                with T.sblock("P"):
                    vi, vj, vk = T.axis.remap("SSR", [i, j, k])
                    with T.init():
                        P[vi, vj] = T.float32(0)
                    P[vi, vj] += X[vi, vk] * W[vk, vj]
            for i, j in T.grid(12, 16):
                with T.sblock("Y"):
                    vi, vj = T.axis.remap("SS", [i, j])
                    Y[vi, vj] = T.max(P[vi, vj], 0)
    sch = tvm.s_tir.Schedule(Layer)
"""
OLD = """
    @tvm.script.tir
    def layer(x: ty.handle, w: ty.handle, y: ty.handle) -> None:
        X = tir.match_buffer(x, [12, 10])
        W = tir.match_buffer(w, [10, 16])
        Y = tir.match_buffer(y, [12, 16])
        P = tir.alloc_buffer([12, 16])
        with tir.block([12, 16, tir.reduce_axis(0, 10)], "P") as [vi, vj, vk]:
            with tir.init():
                P[vi, vj] = 0.0
            P[vi, vj] = P[vi, vj] + X[vi, vk] * W[vk, vj]
        with tir.block([12, 16], "Y") as [vi, vj]:
            Y[vi, vj] = tir.max(P[vi, vj], 0.0)
    sch = tir.Schedule(layer)
"""
BARE = """
    @T.prim_func
    def layer(X: T.Buffer[(12, 10), "float32"], W: T.Buffer[(10, 16), "float32"], Y: T.Buffer[12, 16]):
        P = T.alloc_buffer([12, 16], dtype="float32")
        for i in T.serial(0, 12):
            for j, k in T.grid(16, 10):
                if k == 0:
                    P[i, j] = 0.0
                P[i, j] = P[i, j] + X[i, k] * W[k, j]
        for i, j in T.grid(12, 16):
            Y[i, j] = P[i, j] if P[i, j] > 0 else 0.0
    sch = tir.Schedule(layer)
"""
FROM_TE = """
    X, W, k = te.placeholder((12, 10), name="X"), te.placeholder((10, 16), name="W"), te.reduce_axis((0, 10))
    P = te.compute((12, 16), lambda i, j: te.sum(X[i, k] * W[k, j], k), name="P")
    Y = te.compute((12, 16), lambda i, j: te.max(P[i, j], 0), name="Y")
    sch = tvm.tir.Schedule(tvm.IRModule({"main": te.create_prim_func([X, W, Y])}))
"""


def layer(x, w):
    return np.maximum(x @ w, 0)


def function(parameters, body):
    lines = "".join(f"    {line[8:]}\n" for line in body.strip("\n").split("\n"))
    buffers = ", ".join(f"{name}: T.Buffer({shape}, 'float32')" for name, shape in parameters.items())
    return f"@T.prim_func\ndef main({buffers}):\n{lines}"


@pytest.mark.parametrize("text", [NEW, OLD, BARE, FROM_TE], ids=["new", "old", "bare", "te"])
def test_every_spelling_gives_the_same_stages(text):
    f = read(text, "i, j, k = sch.get_loops(sch.get_block('P'))\nsch.split(j, factors=[None, 2, 4])")
    assert [tensor.name for tensor in f.tensors] == ["X", "W", "P", "Y"]
    assert [code for code, _ in steps(f)] == ["P.split(1, 8)", "P.split(2, 4)"]
    computes(f, layer, "reference")


def test_a_printed_trace_for_a_gpu():
    f = read(
        NEW.replace("sch = tvm.s_tir.Schedule(Layer)", ""),
        """
        def apply_trace(sch: tir.Schedule) -> None:
          b0 = sch.get_block(name="P", func_name="main")
          b1 = sch.get_block(name="Y", func_name="main")
          sch.annotate(block_or_loop=b0, ann_key="meta_schedule.tiling_structure", ann_val="SSRS")
          l2, l3, l4 = sch.get_loops(block=b0)
          v5, v6, v7 = sch.sample_perfect_tile(loop=l2, n=3, max_innermost_factor=8, decision=[2, 3, 2])
          l8, l9, l10 = sch.split(loop=l2, factors=[v5, v6, v7], preserve_unit_iters=True)
          l11, l12, l13 = sch.split(loop=l3, factors=[2, 8, 1], preserve_unit_iters=True)
          l14, l15 = sch.split(loop=l4, factors=[None, 4])
          sch.reorder(l8, l11, l9, l12, l14, l15, l10, l13)
          l16 = sch.fuse(l9, l12)
          sch.bind(loop=l16, thread_axis="threadIdx.x")
          b17 = sch.cache_write(block=b0, write_buffer_index=0, storage_scope="local")
          sch.reverse_compute_at(block=b17, loop=l16, preserve_unit_loops=True, index=-1)
          b18 = sch.cache_read(block=b0, read_buffer_index=1, storage_scope="shared", consumer_blocks=[b0])
          sch.compute_at(block=b18, loop=l14, preserve_unit_loops=True, index=-1)
          l19, l20, l21, l22, l23, l24 = sch.get_loops(block=b18)
          l25, l26 = sch.split(loop=sch.fuse(l23, l24), factors=[None, 24])
          sch.bind(loop=l26, thread_axis="threadIdx.x")
          sch.reverse_compute_inline(block=b1)
          sch.bind(loop=sch.fuse(l8, l11), thread_axis="blockIdx.x")
          sch.enter_postproc()
          b27 = sch.decompose_reduction(block=b0, loop=l14)
          sch.unroll(sch.get_loops(b27)[-1])
          sch.unroll(sch.get_loops(sch.get_block("P_update"))[-2])
        """,
    )
    assert f["W_shared"].region().shape == (4, 8)
    assert f.check().ok
    computes(f, layer)


def test_a_placed_block_has_a_loop_for_each_axis_of_its_region_that_is_longer_than_one():
    start = (
        "i, j, k = sch.get_loops('P')\nj0, j1 = sch.split(j, [None, 4])\nb = sch.cache_read('P', 1, 'local')"
    )
    f = read(NEW, start, "sch.compute_at(b, k)", "_, _, _, _ = sch.get_loops(b)")
    assert f["W_local"].region().shape == (1, 1)
    last = "_, _, rows, columns = sch.get_loops(b)\nsch.split(rows, [None, sch.get(columns).extent])"
    f = read(NEW, start, "sch.compute_at(b, j0)", last)
    assert "W_local.split(0, 4)" in dict(steps(f))
    computes(f, layer)


def test_a_write_cache_between_blocks_that_share_loops():
    schedule = """
        i, j, k = sch.get_loops("P")
        j0, j1 = sch.split(j, [None, 8])
        sch.reverse_compute_at("Y", j0)
        copy = sch.cache_write("P", 0, "local")
        sch.reverse_compute_at(copy, j1)
        sch.parallel(sch.fuse(i, j0))
    """
    f = read(NEW, schedule)
    assert (f["P_local"].region().shape, f["P"].region().shape) == ((1, 1), (1, 8))
    computes(f, layer)


def test_lowered_code_and_a_quoted_header_are_not_offered_beside_a_program():
    lowered = function({"B": (2, 3)}, "        flat = T.Buffer((6,), data=B.data)\n        flat[0] = 1.0")
    f = read("```", lowered, function({"B": (2,)}, "        ..."), "```\nThat comes from:\n```", NEW, "```")
    assert len(f.programs) == 1
    computes(f, layer, "reference")


def test_rfactor():
    schedule = """
        _, lane = sch.split(sch.get_loops("P")[2], [None, 4])
        partial = sch.rfactor(lane, factor_axis=-1)
        sch.vectorize(sch.get_loops(partial)[-1])
        sch.set_scope(partial, 0, "local")
        sch.compute_at(partial, sch.get_loops("P")[1])
    """
    f = read(NEW, schedule)
    assert f["P_rf"].shape == (12, 16, 4)
    computes(f, layer)


def test_a_printed_schedule_is_recovered():
    body = """
        S = T.alloc_buffer((10, 7), scope="shared")
        L = T.alloc_buffer((10,), scope="local")
        for i_0 in T.thread_binding(3, thread="blockIdx.x"):
            for i_1 in T.thread_binding(4, thread="threadIdx.x"):
                with T.block("L_init"):
                    vi = T.axis.spatial(10, i_0 * 4 + i_1)
                    T.where(i_0 * 4 + i_1 < 10)
                    L[vi] = T.float32(0)
                for k_0 in range(4):
                    for f_0 in range(2):
                        for f_1 in T.thread_binding(4, thread="threadIdx.x"):
                            with T.block("S"):
                                v0 = T.axis.spatial(10, i_0 * 4 + (f_0 * 4 + f_1) // 2)
                                v1 = T.axis.spatial(7, k_0 * 2 + (f_0 * 4 + f_1) % 2)
                                T.where(i_0 * 4 + (f_0 * 4 + f_1) // 2 < 10 and k_0 * 2 + f_1 % 2 < 7)
                                S[v0, v1] = A[v0, v1]
                    for k_1 in T.unroll(2):
                        with T.block("L_update"):
                            vi = T.axis.spatial(10, i_0 * 4 + i_1)
                            vk = T.axis.reduce(7, k_0 * 2 + k_1)
                            T.where(i_0 * 4 + i_1 < 10 and k_0 * 2 + k_1 < 7)
                            L[vi] = L[vi] + S[vi, vk]
                with T.block("B"):
                    vi = T.axis.spatial(10, i_0 * 4 + i_1)
                    T.where(i_0 * 4 + i_1 < 10)
                    B[vi] = L[vi]
    """
    f = read(function({"A": (10, 7), "B": (10,)}, body))
    recovered = dict(steps(f))
    assert {"B.split(0, 4)", "L.compute_at(B, 2)", "S.merge(0)", "S.compute_at(L, 2)"} <= recovered.keys()
    assert (f["S"].region().shape, f["S"].region().memory) == ((4, 2), "shared")
    assert f.check().ok
    computes(f, lambda a: a.sum(1))


def random_nest(rng, shape):
    """Loops that are random splits and merges of the axes, and each axis's index in terms of them."""
    loops, indices, guards, names = [*zip("ijk", shape, strict=True)], ["i", "j", "k"], [], iter("abcdefghmn")
    for _ in range(rng.randint(1, 4)):
        rng.shuffle(loops)
        (name, size), outer, inner = loops.pop(), next(names), next(names)
        if loops and rng.random() < 0.4:
            other, count = loops.pop()
            changes = {name: f"({outer} // {count})", other: f"({outer} % {count})"}
            loops.append((outer, size * count))
        else:
            factor = rng.randint(1, size)
            changes = {name: f"({outer} * {factor} + {inner})"}
            loops += [(outer, -(-size // factor)), (inner, factor)]
            guards += [f"{name} < {size}"] * (size % factor > 0)
        indices, guards = (
            [text.translate(str.maketrans(changes)) for text in each] for each in (indices, guards)
        )
    return loops, indices, guards


@pytest.mark.parametrize("has_block", [True, False])
def test_random_loop_nests_compute_what_python_does(has_block):
    rng, recovered = random.Random(7), 0
    for _ in range(25):
        loops, indices, guards = random_nest(rng, (5, 4, 6))
        names, sizes = (", ".join(map(str, each)) for each in zip(*loops, strict=True))
        axes = "; ".join(f"v{at} = T.axis.S({n}, {indices[at]})" for at, n in enumerate((5, 4, 6)))
        guard, at = " and ".join(guards) or "True", ", ".join(indices)
        store = f"{axes}; T.where({guard}); B[v0, v1, v2] = A[v0, v1, v2] + v1"
        inside = f"with T.block('B'):\n                {store}"
        bare = f"if {guard}:\n                B[{at}] = A[{at}] + {indices[1]}"
        body = f"        for {names} in T.grid({sizes}):\n            {inside if has_block else bare}"
        f = paste(function({"A": (5, 4, 6), "B": (5, 4, 6)}, body))
        if f.stopped is None:
            recovered += 1
            computes(f, lambda a: a + np.arange(4)[:, None], "reference")
    assert recovered >= 23


@pytest.mark.parametrize(
    ("body", "expected", "said"),
    [
        (
            """
        t = T.alloc_buffer((1,))
        for i in range(6):
            t[0] = 1.0
            for k in range(6):
                t[0] = t[0] * A[i, k]
            for j in range(6):
                B[i, j] = A[i, j] - t[0]
            """,
            lambda a: a - a.prod(1, keepdims=True),
            "",
        ),
        (
            """
        for i, j in T.grid(6, 2):
            B[i, j] = A[i, j + 4]
        for i in range(6):
            for j in range(2, 6):
                B[i, j] = A[i, j - 2]
            """,
            lambda a: np.roll(a, 2, 1),
            "",
        ),
        (
            """
        for i in range(6):
            for j in range(i + 1):
                B[i, j] = A[5 - i, j]
            """,
            lambda a: np.tril(a[::-1]),
            "never written",
        ),
        (
            """
        for i_0, i_1, j in T.grid(1, 4, 6):
            with T.block("B"):
                vi = T.axis.spatial(6, i_0 * 4 + i_1)
                vj = T.axis.spatial(6, j)
                B[vi, vj] = A[vi, vj]
            """,
            lambda a: np.pad(a[:4], ((0, 2), (0, 0))),
            "never written",
        ),
        (
            """
        for i, j, k in T.grid(6, 6, 4):
            with T.block("B"):
                vi, vj = T.axis.remap("SS", [i, j])
                vk = T.axis.reduce(6, k)
                with T.init():
                    B[vi, vj] = A[vj, vi]
                B[vi, vj] = B[vi, vj] - A[vi, vk]
            """,
            lambda a: a.T - a[:, :4].sum(1, keepdims=True),
            "",
        ),
        (
            """
        for i, j, again in T.grid(6, 6, 3):
            B[i, j] += A[i, j]
            """,
            lambda a, b: b + 3 * a,
            "in place",
        ),
        (
            """
        for o, i in T.grid(9, 4):
            flat = T.Buffer((36,), data=B.data)
            source = T.Buffer((36,), data=A.data)
            flat[o * 4 + i] = source[35 - (o * 4 + i)]
            """,
            lambda a: a[::-1, ::-1],
            "",
        ),
    ],
    ids=["scratch", "pieces", "triangle", "short loop", "short reduction", "in place", "flat"],
)
def test_loops_mean_what_they_say(body, expected, said):
    f = read(function({"A": (6, 6), "B": (6, 6)}, body))
    assert said in reasons(f.assumptions)
    computes(f, expected)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("t[0] = t[0] + A[i]; B[i] = t[0]", "before it is complete"),
        ("B[i] = u[i]; u[i + 1] = A[i]", "from one loop iteration"),
        ("B[i // 2] = A[i]; u[i] = B[0]", "before it is complete"),
        ("s = s + A[i]", "scalar that is reassigned"),
        ("T.evaluate(T.tvm_storage_sync('warp', B.data))", "tvm_storage_sync"),
    ],
)
def test_loops_that_are_no_stages_stop_at_their_line(line, words):
    body = f"""
        t = T.alloc_buffer((1,))
        u = T.alloc_buffer((6,))
        t[0] = u[0] = A[0]
        s = T.float32(0)
        for i in range(5):
            {line}
    """
    text = function({"A": (6,), "B": (6,)}, body)
    f = paste(text)
    assert f.stopped, f
    assert (f.stopped.line, words in f.stopped.message) == (line_of(line, text), True), f.stopped


def test_symbolic_sizes_with_a_printed_split():
    f = read("""
        @T.prim_func
        def main(A: T.Buffer(("n",)), B: T.Buffer((n,)), c: T.handle):
            n = T.int64()
            unused = T.match_buffer(c, (n,))
            for i_0, i_1 in T.grid((n + T.int64(7)) // T.int64(8), T.int64(8)):
                with T.block("B"):
                    vi = T.axis.spatial(n, i_0 * T.int64(8) + i_1)
                    T.where(i_0 * T.int64(8) + i_1 < n)
                    B[vi] = A[vi] / T.Cast("float32", n)
    """)
    assert [code for code, _ in steps(f)] == ["B.split(0, 8)"]
    assert not f.assumptions
    computes(f, lambda a, c: a / len(a))


def test_a_primitive_that_is_out_of_scope_is_named():
    parts = (
        NEW,
        "i, j, k = sch.get_loops('P')\nsch.parallel(i)\nsch.pad_einsum('P', [8, 8, 8])",
    )
    f = paste(*parts)
    assert (f.stopped.line, "pad_einsum" in f.stopped.message) == (line_of("einsum", *parts), True)
    assert [code for code, _ in steps(f)] == ["P.parallelize(0, 'BIDx')"]
