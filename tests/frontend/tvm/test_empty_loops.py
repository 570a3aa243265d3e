"""Loops and reduce axes with no trips. The expected values come from running the same loops in Python."""

import textwrap

import numpy as np
import pytest

from support.tvm_texts import read, reasons

COPY = "for i in range(4):\n    B[i] = A[i]\n"
BODIES = {
    "repeats a store": "for t in range({}):\n    for i in range(4):\n        B[i] = 9",
    "is innermost": "for i in range(4):\n    for t in range({}):\n        B[i] = 9",
    "repeats one element": "for t in range({}):\n    B[2] = 9",
    "indexes the store": "for t in range({}):\n    B[t] = 9",
    "indexes from an offset": "for t in range({}):\n    B[t + 1] = A[t] * 2",
    "is split": "for t in range({}):\n    for j in range(2):\n        B[t * 2 + j] = 9",
    "accumulates": "for i in range(4):\n    for t in range({}):\n        B[i] = B[i] + A[t]",
    "counts": "for t in range({}):\n    for i in range(4):\n        B[i] = B[i] + 1",
    "holds a whole reduction": (
        "for t in range({}):\n    for i in range(4):\n        B[i] = 0\n"
        "        for k in range(4):\n            B[i] = B[i] + A[k]"
    ),
    "starts a reduction on its first trip": (
        "for i in range(4):\n    for t in range({}):\n        if t == 0:\n            B[i] = 0\n"
        "        B[i] = B[i] + A[t]"
    ),
}
A = np.array([1, 2, 3, 4], np.int32)


def function(body, scalar=""):
    buffers = f"A: T.Buffer((4,), 'int32'), B: T.Buffer((4,), 'int32'){scalar}"
    return f"@T.prim_func\ndef main({buffers}):\n{textwrap.indent(body, '    ')}"


def by_python(body, n=0):
    names = {"A": A, "B": np.zeros(4, np.int32), "n": n}
    exec(body, names)
    return names["B"].tolist()


@pytest.mark.parametrize("trips", ["0", "-2", "3, 1, 2"])
@pytest.mark.parametrize("body", BODIES)
def test_a_loop_with_no_trips_stores_nothing(body, trips):
    assert (
        read(function(COPY + BODIES[body].format(trips))).run(A, backend="reference")[0].tolist()
        == A.tolist()
    )


@pytest.mark.parametrize("body", [body for body in BODIES if body != "holds a whole reduction"])
def test_a_loop_of_symbolic_length_stores_only_if_it_has_trips(body):
    text = COPY + BODIES[body].format("n - 2")
    f = read(function(text, ", n: T.int32"))
    for n, backend in [(2, "cpu"), (3, "reference"), (4, "cpu")]:
        assert f.run(A, n, backend=backend)[0].tolist() == by_python(text, n)


@pytest.mark.parametrize(("trips", "n", "expected"), [("0", (), A), ("n", (0,), A), ("n", (2,), [3] * 4)])
def test_a_block_does_not_start_a_reduction_that_has_no_trips(trips, n, expected):
    block = f"""
for i, k in T.grid(4, {trips}):
    with T.block("B"):
        vi, vk = T.axis.remap("SR", [i, k])
        with T.init():
            B[vi] = 0
        B[vi] = B[vi] + A[vk]"""
    f = read(function(COPY + block, ", n: T.int32" * len(n)))
    assert f.run(A, *n, backend="cpu")[0].tolist() == list(expected)


def test_an_output_that_only_an_empty_loop_writes_is_zero_and_says_so():
    f = read(function(BODIES["repeats a store"].format(0)))
    assert f.run(A, backend="cpu")[0].tolist() == [0] * 4
    assert "Every loop that writes B has zero iterations" in reasons(f.assumptions)


@pytest.mark.parametrize(("ends", "n"), [("0, 0", ()), ("3, 1", ()), ("2, n", (2,))])
@pytest.mark.parametrize("term", ["A[k]", "A[i]"])
def test_a_sum_over_an_empty_reduce_axis_is_its_start(ends, n, term):
    f = read(f"""
        n = te.var("n")
        A = te.placeholder((4,), "int32")
        k = te.reduce_axis(({ends}))
        B = te.compute((4,), lambda i: te.sum({term}, k, init=7))
        s = te.create_schedule(B.op)
    """)
    assert f.run(A, *n, backend="cpu")[0].tolist() == [7] * 4
