"""Launching, stopping, and the memory that a kernel may touch."""

import mmap
import os
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue

import numpy as np
import pytest

import workbench as wb
from support.guard_pages import between_guard_pages
from support.interpreter import interpret
from support.random_kernels import store
from workbench.arith.dtypes import DType
from workbench.arith.expr import ZERO, Symbol, Var, all_of, call, cast, const
from workbench.backends import cpu
from workbench.backends.checker import check_program
from workbench.backends.cpu import launch as cpu_launch
from workbench.backends.runtime.cancel import cancelled_by
from workbench.ir.domain import ParallelType as P
from workbench.ir.op import Reducer
from workbench.ir.tensor import Memory
from workbench.lower import kernel_ir as k
from workbench.lower.kernel_ir import Witness


def source(size, dtype=DType.FLOAT32, name="x"):
    return k.Buffer(name, dtype, size, Memory.GLOBAL, k.Role.INPUT)


def result(size, dtype=DType.FLOAT32, name="y"):
    return k.Buffer(name, dtype, size, Memory.GLOBAL, k.Role.OUTPUT)


def launched(blocks, threads):
    launch = k.Launch((blocks, 1, 1), (threads, 1, 1))
    return launch, launch.var(P.BIDX), launch.var(P.TIDX)


def program_of(launch, body, *buffers, **more):
    return k.Program((k.Kernel("k", launch, tuple(body)),), buffers, **more)


def doubling(size, threads=128):
    launch, bx, tx = launched(-(-size // threads), threads)
    x, y, index = source(size), result(size), bx * threads + tx
    return program_of(launch, [k.If(index < size, (store(k.Cell(y, index), k.Cell(x, index) * 2),))], x, y)


def compiled_run(program, arrays, scalars=()):
    return cpu.compile_program(program).run(arrays, scalars)


def checked_run(program, arrays, scalars=()):
    return check_program(program, arrays, scalars).failure


BOTH = pytest.mark.parametrize("run", [compiled_run, checked_run])


@pytest.mark.parametrize("threads", ["1", "2", "5"])
def test_every_block_runs_once_on_any_number_of_threads(monkeypatch, threads):
    monkeypatch.setenv("WORKBENCH_NUM_THREADS", threads)
    launch, bx, tx = launched(30_011, 128)
    y = result(30_011 * 128)
    counts = np.zeros(y.size, np.float32)
    cell = k.Cell(y, bx * 128 + tx)
    compiled_run(program_of(launch, [store(cell, cell + 1)], y), [counts])
    assert cpu.thread_count() == int(threads)
    assert (counts == 1).all()


@pytest.mark.parametrize("setting", ["0", "-2", "many", "1.5", "100000"])
def test_a_bad_thread_count_is_refused(monkeypatch, setting):
    monkeypatch.setenv("WORKBENCH_NUM_THREADS", setting)
    with pytest.raises(wb.Error, match="WORKBENCH_NUM_THREADS"):
        cpu.thread_count()


def test_equal_programs_are_compiled_once():
    assert cpu.compile_program(doubling(10)) is cpu.compile_program(doubling(10))
    assert cpu.device_name().strip()


def test_several_threads_may_compile_and_run_at_once():
    def doubles(seed):
        x = np.random.default_rng(seed).random(2_000_000 + seed % 2, np.float32)
        y = np.empty_like(x)
        compiled_run(doubling(x.size), [x, y])
        return (y == x * 2).all()

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(doubles, range(8)))


@BOTH
@pytest.mark.parametrize(
    "arrays",
    [
        [np.zeros(10, "f4")],
        [np.zeros(9, "f4"), np.zeros(10, "f4")],
        [np.zeros(10, "f8"), np.zeros(10, "f4")],
        [np.zeros(20, "f4")[::2], np.zeros(10, "f4")],
        [np.zeros(10, "f4"), np.frombuffer(bytes(40), "f4")],
    ],
    ids=["too few", "too short", "wrong dtype", "strided", "read-only output"],
)
def test_arrays_that_do_not_fit_are_refused(run, arrays):
    with pytest.raises(wb.Error, match=r"needs|takes"):
        run(doubling(10), arrays)


@BOTH
def test_inputs_may_be_read_only_misaligned_and_the_same(run):
    launch, _, tx = launched(1, 64)
    a, b, y = source(64, name="a"), source(64, name="b"), result(64)
    x = np.frombuffer(np.arange(65, dtype="f4").tobytes(), "f4")[1:]
    found = np.empty(64, "f4")
    run(
        program_of(launch, [store(k.Cell(y, tx), k.Cell(a, tx) * k.Cell(b, 63 - tx))], a, b, y), [x, x, found]
    )
    np.testing.assert_array_equal(found, x * x[::-1])


@BOTH
def test_scalars_of_every_type_and_counters_reach_the_kernel(run):
    launch, _, _ = launched(1, 1)
    symbols = tuple(Symbol(f"s{n}", dtype) for n, dtype in enumerate(DType))
    values = [True, -5, 200, -300, 60000, -7, 1 << 31, 1 << 40, 1 << 63, 3.5, -6.0, 0.5, -1.5, 0.25, 1e300]
    outer, inner, y = Var("r", 2), Var("q", 3), result(6 * 15, DType.FLOAT64)
    body = tuple(store(k.Cell(y, (outer * 3 + inner) * 15 + n), symbol) for n, symbol in enumerate(symbols))
    repeats = k.Repeat(outer, (k.Repeat(inner, (k.Kernel("k", launch, body, (outer, inner)),)),))
    found = np.zeros(y.size)
    run(k.Program((repeats,), (y,), symbols), [found], values)
    np.testing.assert_array_equal(found, np.tile(np.array(values, float), 6))


@BOTH
def test_an_empty_grid_or_loop_does_nothing(run):
    y, found = result(1), np.array([7], "f4")
    mark = store(k.Cell(y, ZERO), const(1))
    kernels = (
        k.Kernel("a", launched(0, 4)[0], (mark,)),
        k.Kernel("b", k.Launch(), (k.For(Var("i", 0), (mark,)),)),
    )
    assert run(k.Program(kernels, (y,)), [found]) is None
    assert found[0] == 7


@BOTH
def test_a_failed_requirement_is_reported_for_that_run_alone(run):
    launch, _, tx = launched(1, 64)
    x = source(64)
    program = program_of(launch, [k.Require(k.Cell(x, tx) < 1, 0, 0, const(5), tx)], x)
    assert run(program, [np.eye(1, 64, 37, "f4")[0]]) == Witness(0, 5, 37)
    assert run(program, [np.zeros(64, "f4")]) is None


@BOTH
def test_welford_combines_across_threads(run):
    launch = k.Launch(block=(12, 5, 1))
    tx, ty = launch.var(P.TIDX), launch.var(P.TIDY)
    x, y = source(60, DType.FLOAT64), result(10, DType.FLOAT64)
    types = [DType.FLOAT64, DType.FLOAT64, DType.INT64]
    cells = tuple(k.Cell(k.Buffer(f"w{n}", t, 1, Memory.LOCAL), ZERO) for n, t in enumerate(types))
    body = [
        *(k.Allocate(cell.buffer) for cell in cells),
        k.Store(cells, (k.Cell(x, ty * 12 + tx), const(0.0), const(1)), 0),
        k.AllReduce(cells, Reducer.WELFORD, (P.TIDX,), 0),
        k.If(call("eq", tx, 7), (k.Store((k.Cell(y, ty), k.Cell(y, ty + 5)), cells[:2], 0),)),
    ]
    data, found = np.random.default_rng(0).random((5, 12)), np.empty(10)
    run(program_of(launch, body, x, y), [data.ravel(), found])
    np.testing.assert_allclose(found, [*data.mean(axis=1), *data.var(axis=1) * 12])


@pytest.mark.parametrize("second", [lambda i: i, lambda i: 7 - i, lambda i: (i + 1) % 8, lambda i: i * 0])
@pytest.mark.parametrize("threads", [1, 64])
def test_loops_keep_their_order_where_it_matters(second, threads):
    launch, _, tx = launched(1, threads)
    x, y, own = source(8 * threads), result(8 * threads), k.Buffer("t", DType.FLOAT32, 8, Memory.LOCAL)
    i, j, m = (Var(name, 8) for name in "ijm")
    body = [
        k.Allocate(own),
        k.For(i, (store(k.Cell(own, i), k.Cell(x, i * threads + tx)),)),
        k.For(j, (store(k.Cell(own, j), k.Cell(own, second(j)) + k.Cell(own, j)),)),
        k.For(m, (store(k.Cell(y, m * threads + tx), k.Cell(own, second(m))),)),
    ]
    program, data = program_of(launch, body, x, y), np.arange(8 * threads, dtype="f4")
    found, expected = np.empty_like(data), np.empty_like(data)
    compiled_run(program, [data, found])
    interpret(program, [data, expected])
    np.testing.assert_array_equal(found, expected)


@pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")
@pytest.mark.parametrize("dtype", [DType.BOOL, DType.FLOAT16, DType.FLOAT32, DType.INT64])
@pytest.mark.parametrize("step", [1, 3, -1])
def test_a_guarded_access_touches_nothing_outside_its_array(dtype, step):
    size = mmap.PAGESIZE // dtype.itemsize
    count = size + 45
    launch, bx, tx = launched(-(-count // 64), 64)
    x, y, number = source(size, dtype), result(size - 3, dtype), bx * 64 + tx
    index = number * step + (size + 6 if step < 0 else -5)
    padded = call("where", all_of([index >= 0, index < size]), k.Cell(x, index), const(0, dtype))
    body = [k.If(all_of([number >= 2, number < size - 1]), (store(k.Cell(y, number - 2), padded),))]
    data = np.random.default_rng(0).integers(0, 3, size).astype(dtype.numpy)
    found = between_guard_pages(np.zeros(size - 3, dtype.numpy))
    compiled_run(program_of(launch, body, x, y), [between_guard_pages(data), found])
    at = np.arange(2, size - 1) * step + (size + 6 if step < 0 else -5)
    np.testing.assert_array_equal(found, np.where((at >= 0) & (at < size), data[at % size], 0))


@BOTH
def test_large_local_buffers_do_not_overflow_the_stack(run):
    launch, _, tx = launched(1, 24)
    own, y, i = k.Buffer("t", DType.INT32, 120_000, Memory.LOCAL), result(24, DType.INT32), Var("i", 120_000)
    fill = k.For(i, (store(k.Cell(own, i), cast(i + tx, DType.INT32)),))
    body = [k.Allocate(own), fill, k.Barrier(), store(k.Cell(y, tx), k.Cell(own, 119_999 - tx * 2))]
    found = np.empty(24, np.int32)
    run(program_of(launch, body, y), [found])
    np.testing.assert_array_equal(found, 119_999 - np.arange(24))


def test_a_run_does_not_wait_for_a_thread_that_never_wakes(monkeypatch):
    monkeypatch.setenv("WORKBENCH_NUM_THREADS", "2")
    monkeypatch.setattr(cpu_launch, "_idle", [asleep := SimpleQueue()])
    x, y = np.arange(1 << 21, dtype="f4"), np.zeros(1 << 21, "f4")
    compiled_run(doubling(x.size), [x, y])
    np.testing.assert_array_equal(y, x * 2)
    y[:] = 0
    asleep.get_nowait().take()
    assert not y.any()
    assert cpu_launch._idle == [asleep]


def endless(blocks, threads, turns):
    launch, bx, tx = launched(blocks, threads)
    y = result(threads * min(blocks, 64))
    cell = k.Cell(y, bx % 64 * threads + tx)
    body = [k.For(Var("i", turns), (store(cell, call("sin", cell) + 1),))]
    return program_of(launch, body, y), [np.zeros(y.size, "f4")]


def once_running(array, action):
    def watch():
        while not array.any():
            time.sleep(0.005)
        action()

    threading.Thread(target=watch, daemon=True).start()


@BOTH
@pytest.mark.parametrize("shape", [(1, 1, 10**12), (1, 64, 10**10), (10**9, 32, 50)], ids=str)
def test_a_run_of_hours_can_be_cancelled(run, shape):
    (program, arrays), event = endless(*shape), threading.Event()
    once_running(arrays[0], event.set)
    with cancelled_by(event), pytest.raises(wb.Error, match="cancelled"):
        run(program, arrays)


@BOTH
@pytest.mark.skipif(sys.platform == "win32", reason="sends a signal")
def test_an_interrupt_stops_a_kernel_of_one_block(run):
    program, arrays = endless(1, 4, 10**12)
    once_running(arrays[0], lambda: os.kill(os.getpid(), signal.SIGINT))
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            run(program, arrays)
    finally:
        signal.signal(signal.SIGINT, previous)
    arrays[0][:] = 0
    time.sleep(0.02)
    assert not arrays[0].any()  # nothing is still writing
