"""Index maps, `reindex`, `blockize`, scopes, and what is said of a schedule that TVM gets wrong."""

import numpy as np
import pytest

from support.tvm_texts import computes, paste, read, reasons

FILTER = """
    A, W = te.placeholder((6, 10), name="A"), te.placeholder((3,), name="W")
    k = te.reduce_axis((0, 3), name="k")
    B = te.compute((6, 10), lambda i, j: A[i, j] * 2, name="B")
    C = te.compute((6, 8), lambda i, j: te.sum(B[i, j + k] * W[k], k), name="C")
"""
TIR = "sch = tir.Schedule(te.create_prim_func([A, W, C]))"
TE = "s = te.create_schedule(C.op)"


def filtered(a, w):
    return np.lib.stride_tricks.sliding_window_view(a * 2, 3, 1) @ w


def extents(axes):
    return [axis.extent for axis in axes]


def test_index_maps_compose_into_the_allocation_domain():
    first = "sch.transform_layout('B', ('write', 0), lambda i, j: (j // 4, i, j % 4))"
    f = read(FILTER, TIR, first)
    assert (f["B"].shape, extents(f["B"].allocation_domain)) == ((6, 10), [3, 6, 4])
    second = "sch.transform_layout('C', 'B', tir.IndexMap.from_func(lambda a, b, c: [b, a * 4 + c]))"
    assert extents(read(FILTER, TIR, first, second)["B"].allocation_domain) == [6, 10]
    computes(f, filtered)


def test_an_argument_keeps_its_shape_and_says_so():
    f = read(FILTER, TIR, "sch.transform_layout('B', ('read', 0), lambda i, j: (j, i))")
    assert "takes A in the new layout, with shape [10, 6]" in reasons(f.assumptions)
    computes(f, filtered)


@pytest.mark.parametrize(
    ("index_map", "words"),
    [("i, j: (i,)", "several elements"), ("i, j: (i, j % 4)", "more than split"), ("i: i", "takes 1 ind")],
)
def test_a_bad_index_map_stops_the_paste(index_map, words):
    assert words in paste(FILTER, TIR, f"sch.transform_layout('B', 'B', lambda {index_map})").stopped.message


def test_reindex_and_block_layouts_make_a_filter_a_matrix_product():
    schedule = """
        rows = sch.reindex("C", ("read", 0))
        sch.transform_layout(rows, ("write", 0), lambda i, j, k: (i * 8 + j, k))
        sch.transform_block_layout("C", lambda i, j, k: (i * 8 + j, k))
    """
    f = read(FILTER, TIR, schedule)
    assert (f["B_reindex"].shape, extents(f["B_reindex"].allocation_domain)) == ((6, 8, 3), [48, 3])
    assert extents(f["C"].loop_domain) == [48, 3]
    computes(f, filtered)


def test_blockize_divides_the_loops_between_two_blocks():
    schedule = """
        outer = sch.blockize(sch.get_loops("C")[1])
        [i], [j, k] = sch.get_loops(outer), sch.get_loops("C")
        sch.compute_at("B", i)
        [inner] = sch.get_child_blocks(sch.get_block("C_o"))
        sch.cache_read(inner, 1, "local")
    """
    f = read(FILTER, TIR, schedule)
    assert (f["B"].region().shape, f["W_local"].region().shape) == ((1, 10), (3,))
    computes(f, filtered)


def test_a_scope_that_the_text_registers_is_ordinary_memory():
    schedule = """
        @tvm.register_func("tvm.info.mem.scratch.tile")
        def info():
            return tvm.ir.make_node("MemoryInfo", unit_bits=8, max_num_bits=1024, head_address=None)
        staged = s.cache_read(B, "scratch.tile", [C])
        s[staged].compute_at(s[C], C.op.axis[0])
    """
    f = read(FILTER, TE, schedule)
    assert "scratch.tile is not a standard one" in reasons(f.assumptions)
    assert f["staged"].region().shape == (1, 10)


@pytest.mark.parametrize("how", ["vectorize", "parallel"])
def test_a_reduce_axis_that_runs_at_once_is_reported(how):
    f = read(FILTER, TE, f"s[C].{how}(k)")
    assert f"k is a reduction axis, so with {how}" in reasons(f.assumptions)
    assert "reduction axis" not in reasons(read(FILTER, TE, f"s[C].{how}(C.op.axis[1])").assumptions)
    computes(f, filtered)


def test_a_range_that_runs_backwards_is_reported():
    assert "k ends before it starts" in reasons(read(FILTER.replace("(0, 3)", "(3, 0)"), TE).assumptions)
    script = "@T.prim_func\ndef main(B: T.Buffer((4,))):\n    for i in range(4, 0):\n        B[i] = 1.0"
    assert "i ends before it starts" in reasons(read(script).assumptions)


@pytest.mark.parametrize("kinds", ["PLACEMENTS", "LAYOUTS"])
def test_random_schedules_that_the_real_tvm_takes_run(kinds):
    pytest.importorskip("tvm")
    from support import random_tvm

    texts = (random_tvm.drawn(seed, getattr(random_tvm, kinds), kinds == "LAYOUTS") for seed in range(6))
    stops = [stop.message for each in texts if (stop := random_tvm.outcome(*each))]
    assert len(stops) < 3
    assert "wrong_loops" not in " ".join(stops)
