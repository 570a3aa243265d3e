"""Stores that are no formula and no reduction. The expected values come from running the loops in Python."""

import random
import textwrap

import numpy as np
import pytest

from support.tvm_texts import paste, read, steps

HEAD = "@T.prim_func\ndef main(A: T.Buffer((6, 6), 'int32'), B: T.Buffer((6, 6), 'int32')):\n"
COPY = "for i in range(6):\n    for j in range(6):\n        B[i, j] = A[j, i]\n"
A = np.random.default_rng(0).integers(0, 6, (6, 6), np.int32)


def by_python(body):
    exec(body, names := {"A": A, "B": np.zeros((6, 6), np.int32)})
    return names["B"]


@pytest.mark.parametrize(
    "store",
    [
        "B[i, j + 1] = B[i, j] + A[i, j]",
        "B[0, j] = A[i, j]",
        "B[i, A[i, j]] = B[i, A[i, j]] + 1",
        "B[i // 2, j] = A[i, j]",
        "B[i, 0] = max(B[i, 0] + A[i, j] - 3, 0)",
    ],
    ids=["scan", "overwrite", "histogram", "no tiling", "clipped sum"],
)
def test_a_store_is_taken_in_the_order_of_its_loops(store):
    body = f"{COPY}for i in range(6):\n    for j in range(5):\n        {store}"
    f = read(HEAD + textwrap.indent(body, "    "))
    np.testing.assert_array_equal(f.run(A, backend="cpu")[0], by_python(body))


def test_a_block_that_clips_each_partial_sum_keeps_its_loops():
    f = read("""
        @T.prim_func
        def main(A: T.Buffer((6, 6), "int32"), B: T.Buffer((6,), "int32")):
            for i, k in T.grid(6, 6):
                with T.block("B"):
                    vi, vk = T.axis.remap("SR", [i, k])
                    with T.init():
                        B[vi] = 1
                    B[vi] = T.max(B[vi] + A[vi, vk] - 3, 0)
        sch = tir.Schedule(main)
        sch.parallel(sch.split(sch.get_loops("B")[0], [None, 2])[0])
    """)
    expected = np.ones(6, np.int32)
    for column in A.T:
        expected = np.maximum(expected + column - 3, 0)
    assert "B.parallelize(0, 'BIDx')" in dict(steps(f))
    np.testing.assert_array_equal(f.run(A, backend="cpu")[0], expected)


def test_a_producer_is_placed_in_the_loops_of_a_scan():
    body = f"{COPY}for i in range(6):\n    for j in range(5):\n        B[i, j + 1] = B[i, j] + A[i, j]"
    schedule = """
        sch = tir.Schedule(main)
        first, scan = sch.get_child_blocks(sch.get_block("root"))
        sch.compute_at(first, sch.get_loops(scan)[0])
    """
    f = read(HEAD + textwrap.indent(body, "    "), schedule)
    assert f["B_1"].region().shape == (1, 6)
    np.testing.assert_array_equal(f.run(A, backend="cpu")[0], by_python(body))


def random_loops(rng):
    def element(name):
        choices = ["i", "i", "i", "j", "j", "j", "0", "i + 1", "j + 1", "4 - j", "i // 2", "A[i, j]"]
        return f"{name}[{rng.choice(choices)}, {rng.choice(choices)}]"

    def store():
        terms = [element(rng.choice("ABB")), element("A")]
        return f"{element('B')} = {rng.choice(['{} + {}', '{1} - {0}', 'max({}, {})']).format(*terms)}"

    inside = "".join(f"        {store()}\n" for _ in range(rng.choice([1, 1, 2])))
    after = f"    j = 1\n    {store()}\n" * (rng.random() < 0.2)
    return f"{COPY}for i in range(5):\n    for j in range(5):\n{inside}{after}"


@pytest.mark.parametrize("count", [50])
def test_random_stores_give_what_python_does_or_stop(count):
    rng, right = random.Random(1), 0
    for body in (random_loops(rng) for _ in range(count)):
        if not (f := paste(HEAD + textwrap.indent(body, "    "))).stopped:
            np.testing.assert_array_equal(f.run(A, backend="reference")[0], by_python(body), body)
            right += 1
    assert right > count // 3
