import numpy as np
import pytest

import workbench as wb
from support.kernels import assert_computes, problem_of, spread


def transposing(memory, types=("TIDy", "TIDx")):
    """Tiles of 4 x 4, read along one axis and written along the other."""
    f = wb.Fusion()
    tile = wb.set(f.input("x", (6, 11)), name="tile").set_memory(memory)
    out = f.output(wb.transpose(tile, name="out"))
    out.split(1, 4).split(0, 4).reorder({1: 2}).propagate()
    tile.reorder({2: 3})
    for tensor in (tile, out):
        tensor.parallelize(0, "BIDx").parallelize(2, types[0]).parallelize(3, types[1])
    tile.inline_at(2)
    return f


def test_a_shared_tile_in_a_loop_has_a_barrier_after_its_writes_and_one_after_its_reads(backend):
    f = transposing("shared")
    assert f.kernel().source.count("syncthreads") == 2
    assert "tile = shared float32[16]" in f.kernel().loop_nest
    assert_computes(f, lambda x: x.T, backend)


def test_a_global_intermediate_that_crosses_blocks_cuts_the_kernel(backend):
    f = transposing("global", ("BIDy", "TIDx"))
    assert len(f.kernel().program.kernels) == 2
    assert_computes(f, lambda x: x.T, backend)


@pytest.mark.parametrize(
    ("memory", "types", "words"),
    [
        ("local", ("TIDy", "TIDx"), "block sync.*another thread's registers"),
        ("shared", ("BIDy", "TIDx"), "grid sync.*another block's shared memory"),
    ],
)
def test_a_missing_sync_is_named_shown_by_force_and_mended_by_its_fix(memory, types, words):
    f = transposing(memory, types)
    problem = problem_of(f)
    assert problem.kind == "missing-sync"
    with pytest.raises(wb.Error, match=f"{words}"):
        _ = f.kernel().source
    assert "between tile and out" in problem.message
    assert problem.axes
    forced = {problem.kind for problem in f.check(force=True).problems}
    assert forced & {"wrong-element", "uninitialised-read"}
    f.apply(problem.fixes[0])
    assert_computes(f, lambda x: x.T)


def test_threads_that_read_their_own_shared_cells_need_no_barrier():
    f = wb.Fusion()
    staged = wb.neg(f.input("x", (5, 8))).set_memory("shared")
    spread(f, f.output(staged + 1), "Serial", "TIDx")
    assert "sync" not in f.kernel().loop_nest


def test_all_six_launch_axes_with_extents_that_differ_between_tensors(backend):
    f = wb.Fusion()
    types = ("BIDz", "BIDy", "BIDx", "TIDz", "TIDy", "TIDx")
    for name, shape in (("a", (2, 3, 2, 2, 2, 3)), ("b", (3, 2, 2, 3, 2, 2))):
        out = f.output(f.input(name, shape) + 1)
        for axis, parallel in enumerate(types):
            out.parallelize(axis, parallel)
    assert_computes(f, lambda a, b: (a + 1, b + 1), backend)


@pytest.mark.parametrize("parallel", ["Unswitch", "Unroll"])
def test_unswitching_tests_a_whole_tile_once(parallel, backend):
    f = wb.Fusion()
    out = f.output(wb.exp(f.input("x", [50]))).split(0, 4).split(0, 3)
    spread(f, out, "BIDx", parallel, "TIDx")
    fast, slow = f.kernel().passes["unswitch"].split("else:")
    assert (fast.count("if "), fast.startswith("if "), "if " in slow) == (1, True, True)
    assert_computes(f, np.exp, backend)


@pytest.mark.parametrize(
    ("shape", "axis", "width", "reason"),
    [
        ((4, 16), 1, 8, "32 bytes"),
        ((4, 12), 1, 3, "12 bytes"),
        ((4, 16), 0, 4, "not adjacent"),
        ((4, 6), 1, 4, "do not all start at a multiple of 4"),
        ((1, 6), 1, 4, "past the end"),
    ],
)
def test_an_illegal_vectorisation_says_why(shape, axis, width, reason):
    f = wb.Fusion()
    out = f.output(wb.set(f.input("x", shape), name="out"))
    out.split(axis, width).reorder({axis + 1: -1}).parallelize(-1, "Vectorize")
    problem = problem_of(f)
    assert problem.kind == "illegal-vectorize"
    assert "Axis 2 of out" in problem.message
    assert reason in problem.message
    f.apply(problem.fixes[0])
    assert_computes(f, lambda x: x)


def test_a_vectorized_load_takes_an_input_of_any_strides_and_scattered_registers(backend):
    f = wb.Fusion()
    cached = wb.set(f.input("x", (3, 8)))
    f.output(cached * 2)
    cached.split(1, 4).reorder({2: 0}).parallelize(0, "Vectorize")
    assert "load_vector" in f.kernel().source
    assert_computes(f, lambda x: x * 2, backend, [f.example_inputs()[0].T.copy().T])


@pytest.mark.parametrize(
    ("shape", "types", "blame"),
    [
        ((2, 1025), ("BIDx", "TIDx"), "axis 1 of out is TIDx with extent 1,025"),
        ((33, 32), ("TIDy", "TIDx"), "1,056 threads"),
        ((65, 2), ("TIDz", "Serial"), "axis 0 of out is TIDz"),
        ((65536, 2), ("BIDy", "Serial"), "axis 0 of out is BIDy"),
        ((4, 4), ("TIDx", "TIDx"), "Two loops of out are TIDx"),
        ((256, 256), ("Serial", "Serial"), "262,144 of them for staged"),
    ],
)
def test_a_launch_that_a_gpu_would_refuse_is_refused_on_the_cpu(shape, types, blame):
    f = wb.Fusion()
    staged = wb.set(f.input("x", shape), name="staged").set_memory("shared")
    out = f.output(wb.neg(staged, name="out"))
    out.parallelize(0, types[0]).parallelize(1, types[1])
    assert blame in problem_of(f).message


def test_one_loop_cannot_have_two_types():
    f = wb.Fusion()
    first = wb.neg(f.input("x", [8])).parallelize(0, "TIDx")
    f.output(first + 1).parallelize(0, "BIDx")
    first.inline_at(1)
    problem = problem_of(f)
    assert problem.kind == "inconsistent-parallelization"
    f.apply(problem.fixes[0])
    assert_computes(f, lambda x: 1 - x)


def test_an_intermediate_too_large_for_a_thread_goes_to_global_memory_and_says_so():
    f = wb.Fusion()
    f.output(wb.neg(f.input("x", (400, 400)), name="whole") + 1)
    assert "whole needs 640,000 bytes" in f.check().notes[0]
    assert_computes(f, lambda x: 1 - x)


@pytest.mark.parametrize("backend", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_shared_memory_beyond_48_kib_is_asked_for_at_the_launch(backend):
    f = wb.Fusion()
    narrow = wb.set(f.input("a", (3, 32), "float16")).set_memory("shared")
    wide = wb.set(f.input("b", (480, 32))).set_memory("shared")
    for tensor in (narrow, wide, f.output(wb.sum(narrow, 1)), f.output(wb.sum(wide, 1))):
        tensor.parallelize(1, "TIDx")
    assert "allow_shared_memory(kernel, 61632" in f.kernel().source
    assert_computes(f, lambda a, b: (a.sum(1), b.sum(1)), backend)


def test_only_one_axis_of_a_tensor_is_vectorized():
    f = wb.Fusion()
    f.output(wb.set(f.input("x", (2, 2)))).parallelize(0, "Vectorize").parallelize(1, "Vectorize")
    assert "a loop inside it is also vectorized" in problem_of(f).message


def test_a_shifted_vector_of_an_input_is_moved_by_elements_and_says_so(backend):
    f = wb.Fusion()
    f.output(wb.slice(f.input("x", [12]), [1], [9])).split(0, 4).parallelize(1, "Vectorize")
    assert "start 1 past a multiple of 4 in x" in f.kernel().notes[0]
    assert_computes(f, lambda x: x[1:9], backend)
