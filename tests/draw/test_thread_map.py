"""The map of threads, against an interpreter that notes each access as it makes it."""

import itertools
import random
from collections import Counter

import numpy as np
import pytest

import workbench as wb
from support import gpu_schedules, interpreter
from support.peer_fusions import peer_fusion
from support.random_fusions import Draw
from support.random_placements import random_placement
from workbench.backends.runtime.call import lower_call
from workbench.draw import thread_map
from workbench.lower.kernel_ir import BLOCK_TYPES, LAUNCH_NAMES, THREAD_TYPES, Role


def mapped(f, name, writes, *corner):
    call, lowered = lower_call(f._call(()))
    return thread_map.touches_of(f._state, call.binding, lowered.program, f[name]._ir, writes, *corner)


def triples(found):
    """Element, block and thread, in order of time."""
    events = found.events
    elements = events["row"] * found.window.columns + events["column"]
    return list(zip(elements.tolist(), events["block"].tolist(), events["thread"].tolist(), strict=True))


def everywhere(f, name, writes):
    window = mapped(f, name, writes).window
    corners = itertools.product(range(0, window.rows, 32), range(0, window.columns, 128))
    return [triple for corner in corners for triple in triples(mapped(f, name, writes, *corner))]


def interpreted(f, monkeypatch):
    """For each tensor's name and side, the same triples."""
    call, lowered = lower_call(f._call(()))
    log, sides = {}, [False]
    locate, assign = interpreter.Thread.locate, interpreter.Thread.assign

    def number(thread, types):
        variables = {var.name: var for var in thread.values}
        x, y, z = (variables[LAUNCH_NAMES[parallel]] for parallel in types)
        return thread.values[x] + x.extent * (thread.values[y] + y.extent * thread.values[z])

    def noting(thread, cell):
        array, index = locate(thread, cell)
        if cell.buffer.role is Role.INPUT:
            strides = call.binding.strides(f._state[cell.buffer.tensor])
            element = np.flatnonzero(np.tensordot(strides, np.indices(cell.buffer.shape), 1) == index)[0]
        elif cell.element is not None:
            element = thread.evaluate(cell.element)
        else:
            return array, index
        triple = int(element), number(thread, BLOCK_TYPES), number(thread, THREAD_TYPES)
        log.setdefault((cell.buffer.label, sides[-1]), []).append(triple)
        return array, index

    def assigning(thread, cells, values):
        sides.append(True)
        assign(thread, cells, values)
        sides.pop()

    monkeypatch.setattr(interpreter.Thread, "locate", noting)
    monkeypatch.setattr(interpreter.Thread, "assign", assigning)
    scalars = [call.scalars[symbol] for symbol in lowered.scalars]
    interpreter.interpret(lowered.program, call.host_buffers(lowered.program), scalars)
    return log


def assert_agrees(f, monkeypatch):
    log = interpreted(f, monkeypatch)
    # The map leaves out what a reduction does with its own total.
    for tensor in (tensor for tensor in f._state.live if not (tensor.op and tensor.op.reducer)):
        for writes in (True, False):
            ours, theirs = everywhere(f, tensor.name, writes), log.get((tensor.name, writes), [])
            if not mapped(f, tensor.name, writes).notes:
                assert set(ours) == set(theirs)
                assert not writes or Counter(ours) == Counter(theirs)


@pytest.mark.parametrize(
    "schedule",
    [
        lambda: gpu_schedules.pointwise_vectors(threads=8),
        lambda: gpu_schedules.pointwise_unrolled(threads=4, unroll=2),
        lambda: gpu_schedules.softmax(threads=8),
        lambda: gpu_schedules.column_sum(threads=8, band=4),
        lambda: gpu_schedules.blur(threads=8, rows=2),
    ],
)
def test_gpu_schedules_are_mapped_as_they_run(schedule, monkeypatch):
    f = schedule()
    f.set_sizes(M=7, N=12)
    assert_agrees(f, monkeypatch)


def is_small_and_sound(f):
    try:
        return sum(k.launch.blocks * k.launch.threads for k in f.kernel().program.kernels) <= 500
    except wb.Error:
        return False


@pytest.mark.parametrize("seed", range(20))
def test_random_schedules_are_mapped_as_they_run(seed, monkeypatch):
    rng = random.Random(seed)
    assert_agrees(next(filter(is_small_and_sound, (Draw(rng).fusion for _ in range(20)))), monkeypatch)


def recomputes_little(f):
    """The interpreter is slow."""
    return all((tensor.region().recomputation or 0) < 3 for tensor in f.tensors)


@pytest.mark.parametrize("seed", range(6))
def test_placed_and_sliding_stages_are_mapped_as_they_run(seed, monkeypatch):
    fusions = (random_placement(seed + 100 * turn)[0] for turn in range(20))
    assert_agrees(next(filter(recomputes_little, filter(is_small_and_sound, fusions))), monkeypatch)


@pytest.mark.parametrize("name", ["softmax", "layer_norm", "blur", "gather", "blocked_gemm"])
def test_each_kernel_of_several_is_mapped_as_it_runs(name, monkeypatch):
    f = peer_fusion(name)
    f.set_sizes({"M": 1, "N": 1, "K": 1} if name == "blocked_gemm" else {"M": 5, "N": 6})
    if name in ("softmax", "layer_norm"):
        f.segment(f.tensors[len(f.inputs) + 1])
    assert_agrees(f, monkeypatch)


def test_a_stage_with_an_epilogue_is_written_when_its_sum_is_done():
    f, k = wb.Fusion(), wb.reduce_axis(5)
    x, bias = f.input("x", (3, 5)), f.input("bias", (3,))
    f.output(wb.compute((3,), lambda i: wb.sum(x[i, k], k) + bias[i], name="y"))
    assert triples(mapped(f, "y", True)) == triples(mapped(f, "bias", False)) == [(i, 0, 0) for i in range(3)]
    assert triples(mapped(f, "x", False)) == [(element, 0, 0) for element in range(15)]


def copy_of(shape):
    f = wb.Fusion()
    return f, f.output(wb.set(f.input("x", shape), name="y"))


def test_time_follows_the_loops():
    f, y = copy_of((3, 4))
    y.reorder([1, 0])
    assert [element for element, _, _ in triples(mapped(f, "y", True))] == list(
        np.arange(12).reshape(3, 4).T.flat
    )
    y.parallelize(1, "TIDx")
    events = mapped(f, "y", True).events
    assert (events["moment"].tolist(), events["thread"].tolist()) == (
        events["column"].tolist(),
        events["row"].tolist(),
    )


def test_a_reduction_writes_once_for_each_term():
    f = wb.Fusion()
    f.output(wb.neg(wb.sum(f.input("x", (3, 5)), [1], name="total")))
    assert Counter(triples(mapped(f, "total", True))) == {(row, 0, 0): 5 for row in range(3)}
    assert Counter(triples(mapped(f, "total", False))) == {(row, 0, 0): 1 for row in range(3)}


def test_reads_that_depend_on_data_are_named_and_not_guessed():
    f = wb.Fusion()
    x, at = f.input("x", (9,)), f.input("at", (4,), "int64")
    f.output(wb.compute((4,), lambda i: x[at[i]], name="picked"))
    found = mapped(f, "x", False)
    assert (triples(found), found.notes) == (
        [],
        ("The elements that picked accesses depend on the data, and are not shown.",),
    )
    assert {element for element, _, _ in triples(mapped(f, "at", False))} == {0, 1, 2, 3}


def test_a_crowded_window_shrinks_and_stays_complete(monkeypatch):
    monkeypatch.setattr(thread_map, "MOST_SHOWN", 100)
    found = mapped(copy_of((50, 40))[0], "y", True, 10, 0)
    assert (found.window.height, found.window.width) == (2, 40)
    assert [element for element, _, _ in triples(found)] == list(range(400, 480))


def test_a_kernel_too_large_to_follow_is_refused(monkeypatch):
    monkeypatch.setattr(thread_map, "MOST_TRIED", 1999)
    with pytest.raises(wb.Error, match="2,000 accesses to y"):
        mapped(copy_of((50, 40))[0], "y", True)
