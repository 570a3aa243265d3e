"""Small kernels with one fault each, or with something that only looks like one."""

import numpy as np
import pytest

import workbench as wb
from support.random_kernels import arrays_for, random_program
from workbench.arith.dtypes import DType
from workbench.arith.expr import ONE, ZERO, Var, call, cast, const
from workbench.backends import cpu
from workbench.backends.checker import check_program
from workbench.ir.domain import ParallelType as P
from workbench.ir.op import Reducer
from workbench.ir.tensor import Memory
from workbench.lower import kernel_ir as k

LAUNCH = k.Launch((2, 1, 1), (8, 1, 1))
BX, TX, I = LAUNCH.var(P.BIDX), LAUNCH.var(P.TIDX), Var("i", 2)  # noqa: E741
MINE = BX * 8 + TX


def buffer(name, size, memory, role=k.Role.TEMPORARY):
    return k.Buffer(f"_{name}", DType.FLOAT32, size, memory, role, ord(name), name, (2, 8))


X, Y = buffer("x", 16, Memory.GLOBAL, k.Role.INPUT), buffer("y", 16, Memory.GLOBAL, k.Role.OUTPUT)
G, S, R = buffer("g", 16, Memory.GLOBAL), buffer("s", 8, Memory.SHARED), buffer("r", 4, Memory.LOCAL)


def put(cell, value=None):
    return k.Store((cell,), (k.Cell(X, MINE) if value is None else value,), 0)


def out(value=None):
    return put(k.Cell(Y, MINE, MINE), value)


def shared(thread):
    return k.Cell(S, thread, BX * 8 + thread)


def check(*bodies, launch=LAUNCH):
    program = k.Program(tuple(k.Kernel("k", launch, tuple(body)) for body in bodies), (X, Y, G))
    return check_program(program, [np.arange(16, dtype="f4"), np.zeros(16, "f4"), np.zeros(16, "f4")])


SUM = k.AllReduce((k.Cell(R, ZERO),), Reducer.SUM, (P.TIDX,), 0)
FILL = [k.Allocate(S), put(shared(TX))]
LANE = Var("lane", 4)

FAULTS = {
    "read past the end": (
        [out(k.Cell(X, MINE + 1))],
        "out-of-bounds",
        "Thread 7 of block 1 read x at offset 16, but it has 16 elements in global memory.",
    ),
    "write before the start": (
        [k.Allocate(R), put(k.Cell(R, TX - 4, MINE)), out()],
        "out-of-bounds",
        "Thread 0 of block 0 wrote r[0, 0] at offset -4, but it has 4 elements in registers. "
        "This happened 8 times.",
    ),
    "a wild index": ([out(k.Cell(X, (MINE + 1) * (1 << 58)))], "out-of-bounds", "read x at offset"),
    "write to an input": ([put(k.Cell(X, MINE)), out()], "out-of-bounds", "which is an input"),
    "another thread's register": (
        [k.Allocate(R), put(k.Cell(R, ZERO, MINE)), out(k.Cell(R, ZERO, BX * 8))],
        "wrong-element",
        "Thread 1 of block 0 read r[0, 0], but that register holds r[0, 1].",
    ),
    "never stored": (
        [k.Allocate(R), k.If(TX < 5, (put(k.Cell(R, ONE, MINE)),)), out(k.Cell(R, ONE, MINE))],
        "uninitialised-read",
        "Thread 5 of block 0 read r[0, 5], but nothing has been stored in that register.",
    ),
    "stored in an earlier life": (
        [k.For(I, (k.Allocate(R), k.If(I < 1, (put(k.Cell(R, ZERO)),)), out(k.Cell(R, ZERO))))],
        "uninitialised-read",
        "Thread 0 of block 0 read cell 0 of r",
    ),
    "stored by an earlier block": (
        [k.Allocate(S), k.If(BX < 1, (put(k.Cell(S, TX)),)), k.Barrier(), out(k.Cell(S, TX))],
        "uninitialised-read",
        "Thread 0 of block 1 read cell 0 of s",
    ),
    "an output with holes": (
        [k.If(MINE < 13, (out(),))],
        "uninitialised-read",
        "No thread wrote y[1, 5], nor 2 other elements of that output.",
    ),
    "a transposed output with a hole": (
        [k.If(MINE < 15, (put(k.Cell(Y, TX * 2 + BX, MINE)),))],
        "uninitialised-read",
        "No thread wrote y[1, 7].",
    ),
    "another element in global memory": (
        [put(k.Cell(G, MINE, 15 - MINE)), out(k.Cell(G, MINE, MINE))],
        "wrong-element",
        "Thread 0 of block 0 read g[0, 0], but that cell holds g[1, 7].",
    ),
    "read after write": (
        [*FILL, out(shared(TX // 2))],
        "race",
        "Thread 1 of block 0 read s[0, 0], and thread 0 of block 0 wrote the same cell of shared memory, "
        "with no barrier between them.",
    ),
    "read before write": (
        [*FILL, out(shared(TX // 2 * 2 + 1))],
        "race",
        "Thread 1 of block 0 wrote s[0, 1], and thread 0 of block 0 read the same cell",
    ),
    "write after read": (
        [*FILL, k.Barrier(), out(shared(ZERO + 7)), put(k.Cell(S, TX), const(-1, DType.FLOAT32))],
        "race",
        "Thread 7 of block 0 wrote cell 7 of s, and thread 6 of block 0 read",
    ),
    "write after write": (
        [k.Allocate(S), put(k.Cell(S, ZERO, MINE)), out()],
        "race",
        "Thread 1 of block 0 wrote s[0, 1], and thread 0 of block 0 wrote",
    ),
    "one element with two values": ([put(k.Cell(G, BX, BX)), out()], "race", "wrote g[0, 0]"),
    "an AllReduce for a barrier": (
        [*FILL, k.Allocate(R), put(k.Cell(R, ZERO)), SUM, out(shared(7 - TX))],
        "race",
        "Thread 0 of block 0 read s[0, 7], and thread 7 of block 0 wrote",
    ),
    "a barrier for a grid sync": (
        [put(k.Cell(G, MINE, MINE)), k.Barrier(), out(k.Cell(G, TX, TX))],
        "race",
        "Thread 0 of block 1 read g[0, 0], and thread 0 of block 0 wrote the same cell, "
        "and blocks do not wait for each other.",
    ),
    "half a block at a barrier": (
        [k.If(TX < 4, (k.Barrier(),)), out()],
        "divergent-barrier",
        "Thread 3 of block 0 waits for the rest of its block, but thread 7 of block 0 takes another branch.",
    ),
    "half a block at an AllReduce": (
        [k.Allocate(R), put(k.Cell(R, ZERO)), k.If(k.Cell(R, ZERO) < 10, (), (SUM,)), out()],
        "divergent-barrier",
        "Thread 7 of block 1 waits",
    ),
    "a vector astride two": (
        [k.Allocate(R), k.VectorCopy(k.Cell(R, ZERO), k.Cell(X, TX // 4 * 6), LANE, 0), out()],
        "misaligned",
        "Thread 4 of block 0 read a vector of 4 elements starting at x at offset 6, "
        "but offset 6 is not a multiple of 4.",
    ),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_named_with_a_witness(name, either_checker):
    body, kind, witness = FAULTS[name]
    [problem] = check(body).problems
    assert problem.kind == kind
    assert witness in problem.message


def test_a_problem_points_at_its_tensor():
    assert check(FAULTS["read after write"][0]).problems[0].tensors == (S.tensor,)


def test_a_read_by_an_earlier_block_is_remembered_through_later_ones(either_checker):
    first = [put(k.Cell(G, MINE, MINE))]
    overwrite = k.If(call("eq", MINE, 15), (put(k.Cell(G, ZERO, ONE)),))
    [problem] = check(first, [out(k.Cell(G, ZERO, ZERO)), k.Barrier(), overwrite]).problems
    assert problem.message.startswith("Thread 7 of block 1 wrote g[0, 1]")
    assert "of block 0 read the same cell" in problem.message


def test_threads_and_blocks_are_named_by_all_their_indices():
    launch = k.Launch((1, 2, 1), (2, 2, 2))
    x, y, z = map(launch.var, k.THREAD_TYPES)
    number = launch.var(P.BIDY) * 8 + z * 4 + y * 2 + x
    stray = k.Cell(X, call("where", call("eq", number, 13), ZERO - 1, number))
    [problem] = check([put(k.Cell(Y, number), stray)], launch=launch).problems
    assert problem.message.startswith("Thread (1, 0, 1) of block (0, 1) read")


SAME = put(k.Cell(S, TX // 4, TX // 4), cast(TX // 4, DType.FLOAT32))
SOUND = {
    "a barrier between": [[*FILL, k.Barrier(), out(shared(7 - TX))]],
    "a kernel between": [[put(k.Cell(G, MINE, MINE))], [out(k.Cell(G, 15 - MINE, 15 - MINE))]],
    "threads that store the same element": [[k.Allocate(S), SAME, out(SAME.cells[0])]],
    "and read it after an AllReduce": [
        [k.Allocate(S), SAME, k.Allocate(R), put(k.Cell(R, ZERO)), SUM, out(SAME.cells[0])]
    ],
    "or in a loop that has an AllReduce": [
        [k.Allocate(S), SAME, k.Allocate(R), k.For(I, (put(k.Cell(R, ZERO), SAME.cells[0]), SUM)), out()]
    ],
    "or after a loop that has a barrier": [
        [k.Allocate(S), k.For(I, (k.Barrier(), SAME)), out(SAME.cells[0])]
    ],
    "blocks that store the same element": [[put(k.Cell(G, TX, TX), k.Cell(X, TX)), out(k.Cell(G, TX, TX))]],
    "whole blocks that skip a barrier": [[k.If(MINE < 8, (k.Barrier(),)), out()]],
    "a load that `where` guards": [[out(call("where", MINE < 15, k.Cell(X, MINE + 1), 0))]],
}


@pytest.mark.parametrize("name", SOUND)
def test_what_is_sound_passes(name, either_checker):
    assert check(*SOUND[name]).problems == ()


@pytest.mark.parametrize("seed", range(1000, 1025))
def test_a_random_sound_kernel_passes_and_equals_the_cpu_back_end(seed):
    program = random_program(seed)
    found, expected = arrays_for(program), arrays_for(program)
    findings = check_program(program, found, [3])
    assert findings.problems == ()
    assert findings.failure == cpu.compile_program(program).run(expected, [3])
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_array_equal(ours, theirs)


def test_a_check_too_large_for_the_machine_is_refused():
    huge = buffer("h", 1 << 40, Memory.LOCAL)
    with pytest.raises(wb.Error, match="GiB") as refusal:
        check([k.Allocate(huge), put(k.Cell(huge, ZERO)), out()])
    assert refusal.value.diagnostic.kind == "out-of-memory"
