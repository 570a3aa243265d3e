import numpy as np
import pytest

import workbench as wb
from support.tvm_texts import computes, line_of, paste, read, reasons, steps

PRODUCT = """
    A = te.placeholder((13, 22), name="A")
    B = te.placeholder((22, 18), name="B")
    k = te.reduce_axis((0, 22), name="k")
    C = te.compute((13, 18), lambda i, j: te.sum(A[i, k] * B[k, j], axis=k), name="C")
    s = te.create_schedule(C.op)
"""
CHAIN = """
    x = te.placeholder((10, 12))
    doubled = te.compute(x.shape, lambda i, j: x[i, j] * 2)
    shifted = te.compute(x.shape, lambda i, j: doubled[i, j] + 1)
    out = te.compute((10, 11), lambda i, j: shifted[i, j] * shifted[i, j + 1])
    s = te.create_schedule(out.op)
"""


def chained(x):
    return (2 * x + 1)[:, :-1] * (2 * x + 1)[:, 1:]


def test_each_step_has_its_line_and_each_tensor_its_variable():
    schedule = """
        io, jo, ii, ji = s[C].tile(*C.op.axis, x_factor=4, y_factor=8)
        both = s[C].fuse(io, jo)
        s[C].reorder(k, ii, ji)
        s[C].parallel(both)
        s[C].vectorize(ji)
        s[C].pragma(both, "auto_unroll_max_step", 16)
    """
    f, first = read(PRODUCT, schedule), line_of("tile", PRODUCT, schedule)
    assert [line - first for _, line in steps(f)] == [0, 0, 0, 1, 2, 3, 4]
    assert [skipped.line - first for skipped in f.skipped] == [5]
    assert "for" in f.kernel().loop_nest
    computes(f, np.matmul)


def test_a_shared_memory_product_whose_placements_come_before_their_readers():
    f = read(
        PRODUCT,
        """
        AS, BS = s.cache_read(A, "shared", [C]), s.cache_read(B, "shared", [C])
        AL = s.cache_read(AS, "local", [C])
        CL = s.cache_write(C, "local")
        by, y = s[C].split(C.op.axis[0], factor=8)
        bx, x = s[C].split(C.op.axis[1], factor=8)
        vy, y = s[C].split(y, nparts=2)
        ty, y = s[C].split(y, nparts=2)
        tx, x = s[C].split(x, nparts=4)
        s[C].reorder(by, bx, vy, ty, tx, y, x)
        threads = {ty: "threadIdx.y", tx: "threadIdx.x", by: "blockIdx.y", bx: "blockIdx.x", vy: "vthread"}
        for loop, name in threads.items():
            s[C].bind(loop, te.thread_axis(name))
        ko, ki = s[CL].split(s[CL].op.reduce_axis[0], factor=4)
        s[CL].reorder(ko, ki, *s[CL].op.axis)
        for stage in (AS, BS):
            s[stage].compute_at(s[CL], ko)
            rest, lane = s[stage].split(s[stage].fuse(*s[stage].op.axis), factor=4)
            s[stage].bind(lane, te.thread_axis("threadIdx.x"))
        s[AL].compute_at(s[CL], ki)
        s[CL].compute_at(s[C], tx)
        """,
    )
    assert f["BS"].region().shape == (4, 8)
    assert "virtual thread" in reasons(f.assumptions)
    assert f.check().ok
    computes(f, np.matmul)


def test_a_write_cache_in_global_scope_is_as_small_as_its_tile():
    f = read(
        PRODUCT,
        """
        CC = s.cache_write(C, "global")
        io, jo, _, _ = s[C].tile(*C.op.axis, 4, 6)
        s[CC].compute_at(s[C], jo)
        s[C].parallel(io)
        """,
    )
    assert f["CC"].region().cells == 24
    computes(f, np.matmul)


def test_a_placement_follows_its_loop_through_later_steps():
    f = read(
        CHAIN,
        """
        i, j = out.op.axis
        jo, ji = s[out].split(j, 4)
        s[shifted].compute_at(s[out], jo)
        s[out].reorder(jo, i)
        s[doubled].compute_inline()
        s[doubled].compute_root()
        """,
    )
    assert f["shifted"].region().shape == (10, 5)
    assert f["doubled"].region().memory == "global"
    computes(f, chained)


def test_an_inlined_stage_can_still_be_cached():
    f = read(CHAIN, 's[shifted].compute_inline()\nkept = s.cache_read(shifted, "local", [out])')
    assert [tensor.name for tensor in f.tensors] == ["x", "doubled", "kept", "out"]
    computes(f, chained)


def test_an_inlined_reduction_gives_its_axis_to_the_consumer():
    f = read(
        PRODUCT.replace("    s = te.create_schedule(C.op)\n", ""),
        """
        D = te.compute(C.shape, lambda i, j: te.max(C[i, j], 0))
        s = te.create_schedule(D.op)
        s[C].compute_inline()
        ko, ki = s[D].split(k, factor=4)
        partial = s.rfactor(D, ki)
        s[partial].compute_at(s[D], s[D].op.axis[1])
        """,
    )
    assert "C" not in [tensor.name for tensor in f.tensors]
    computes(f, lambda a, b: np.maximum(a @ b, 0))


def test_an_intermediate_among_the_arguments():
    build = "tvm.lower(s, [x, doubled, out])"
    inlined = read(CHAIN, "s[doubled].compute_inline()", build)
    assert "not an output" in reasons(inlined.assumptions)
    computes(inlined, chained)
    placed = read(CHAIN, "s[doubled].compute_at(s[shifted], shifted.op.axis[0])", build)
    assert placed["doubled"].inline_position == 1
    computes(placed, lambda x: (x * 2, chained(x)))


@pytest.mark.parametrize(("how", "left"), [("Injective", ["x", "out"]), ("ElemWise", ["x", "turned", "out"])])
def test_automatic_inlining(how, left):
    text = """
        x = te.placeholder((5, 5))
        turned = te.compute((5, 5), lambda i, j: x[j, i])
        out = (turned + 1) * 2
        s = te.create_schedule(out.op)
    """
    f = read(text, f"te.schedule.AutoInline{how}(s)")
    assert [tensor.name for tensor in f.tensors] == left
    computes(f, lambda x: (x.T + 1) * 2, "reference")


def test_the_results_of_one_operation_are_placed_together():
    f = read("""
        x, k = te.placeholder((5, 7)), te.reduce_axis((0, 7))
        both = te.comm_reducer(
            lambda a, b: (a[0] + b[0], te.max(a[1], b[1])), lambda s, t: (te.const(0, s), te.min_value(t))
        )
        total, peak = te.compute((5,), lambda i: both((x[i, k], x[i, k]), axis=k))
        out = te.compute((5,), lambda i: total[i] - peak[i])
        s = te.create_schedule(out.op)
        s[peak].compute_at(s[out], out.op.axis[0])
    """)
    assert f["total"].region().shape == f["peak"].region().shape == (1,)
    computes(f, lambda x: x.sum(1) - x.max(1))


def test_knobs_take_their_first_values_unless_given():
    text = """
        @autotvm.template("product")
        def product(n):
            A = te.placeholder((n, n))
            B = te.compute((n, n), lambda i, j: A[j, i])
            s, cfg = te.create_schedule(B.op), autotvm.get_config()
            cfg.define_knob("rows", [2, 4])
            cfg.define_split("columns", B.op.axis[1], num_outputs=2)
            s[B].split(B.op.axis[0], cfg["rows"].val)
            cfg["columns"].apply(s, B, B.op.axis[1])
            return s, [A, B]
        task = autotvm.task.create("product", args=(12,), target="llvm")
    """
    assert [code for code, _ in steps(read(text))] == ["B.split(0, 2)", "B.split(2, 1)"]
    assert [code for code, _ in steps(read(text, rows=4, columns=3))] == ["B.split(0, 4)", "B.split(2, 3)"]


@pytest.mark.filterwarnings("ignore::workbench.PasteStoppedWarning")
@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("s[out].tensorize(inner, intrinsic)", "tensor intrinsics"),
        ("s.cache_read(x, 'wmma.matrix_a', [doubled])", "tensor cores"),
        ("my_schedule(s, out)", "does not recognize my_schedule"),
        ("s[out].split(out.op.axis[0], 2)", "not one of the current loops"),
        ("s[out].split(inner, factor=settings.tile)", "settings"),
        ("s[doubled].compute_at(s[out], outer)", "shifted reads it"),
        ("s[out].split(inner, factor=(2", "not complete Python"),
        ("s[out].compute_inline()", "it is an output"),
        ("if settings.fast: s[out].unroll(inner)", "whether this statement runs"),
        ("s[out].set_store_predicate(inner < 2)", "store predicate"),
    ],
)
def test_what_cannot_be_followed_stops_at_its_line_and_keeps_what_is_before(line, words):
    parts = CHAIN, "outer, inner = s[out].split(out.op.axis[0], 5)", line, "s[out].parallel(outer)"
    f = paste(*parts)
    assert (f.stopped.line, words in f.stopped.message) == (line_of(line, *parts), True), f.stopped
    assert [code for code, _ in steps(f)] == ["out.split(0, 5)"]
    computes(f, chained, "reference")


def test_a_tensor_that_is_out_of_scope_stops_where_it_is_made():
    text = """
        x = te.placeholder((4, 4))
        first = te.compute((1, 4), lambda _, j: x[0, j])
        running = te.scan(first, update, state)
        s = te.create_schedule(running.op)
    """
    f = paste(text)
    assert (f.stopped.line, f.stopped.kind) == (line_of("scan", text), "out-of-scope")
    assert [tensor.name for tensor in f.tensors] == ["x", "first"]


def test_a_thread_offers_its_schedules_and_not_its_fragments():
    parts = [
        "Why is the second one slower?\n```python",
        CHAIN,
        """
        expected = np.zeros((1000, 1000))
        for i in range(1000):
            for j in range(1000):
                expected[i, j] = i * j
        print(tvm.lower(s, [x, out]))
        s = te.create_schedule(out.op)
        s[out].split(out.op.axis[1], 4)
        print(tvm.lower(s, [x, out]))
        """,
        "```\nHave you tried this?\n```\ns[out].parallel(out.op.axis[0])\ns[out].unroll(other)",
        "out = te.compute(shape, lambda i: y[i])\n```",
    ]
    f = read(*parts, pick=1)
    assert len(f.programs) == 2
    assert [code for code, _ in steps(f)] == ["out.split(1, 4)"]
    assert "quoted separately" in reasons(f.skipped)


def test_a_fragment_that_never_makes_its_schedule():
    f = read(CHAIN.replace("s = te.create_schedule(out.op)", "s[out].split(out.op.axis[1], nparts=2)"))
    assert [code for code, _ in steps(f)] == ["out.split(1, 2, inner=False)"]


def test_a_pasted_schedule_is_saved_and_exported(tmp_path):
    f = read(
        PRODUCT,
        "CC = s.cache_write(C, 'local')\ns[CC].compute_at(s[C], C.op.axis[0])\ns[C].parallel(C.op.axis[0])",
    )
    f.save(tmp_path / "a.fusion.json")
    assert wb.load(tmp_path / "a.fusion.json").describe() == f.describe()


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        ("s[b].compute_at(s[c], i); s[b].split(b.op.axis[1], 2); s[c].split(j, 4)", [0, 1, 2]),
        ("s[a].compute_inline(); s[c].parallel(i); s[c].split(j, 4)", [0, 1, 2]),
        ("s[b].compute_at(s[c], j); s[c].split(i, 2); s[b].split(b.op.axis[1], 2)", [1, 0, 2]),
        ("s[a].compute_at(s[c], i); s[b].compute_at(s[c], i); s[c].split(j, 4)", [1, 0, 2]),
    ],
)
def test_a_placement_waits_only_for_the_loops_and_the_readers_that_it_needs(schedule, expected):
    text = """x = te.placeholder((6, 8), name="x")
a = te.compute((6, 8), lambda i, j: x[i, j] + 1)
b = te.compute((6, 8), lambda i, j: a[i, j] * 2)
c = te.compute((6, 8), lambda i, j: b[i, j] - 3)
s = te.create_schedule(c.op)
i, j = c.op.axis
"""
    f = wb.paste(text + schedule.replace("; ", "\n"))
    assert [line - 7 for _, line in steps(f)] == expected
    computes(f, lambda x: (x + 1) * 2 - 3)
