"""A matmul whose operands and result are stored in blocks of 16 by 16."""

import re

import numpy as np
import pytest

import workbench as wb
from support.round_trips import saved_and_exported
from support.schedules import array

EVEN, AWKWARD = (32, 48, 16), (21, 35, 18)


def blocks(size):
    return (size + 15) // 16


def blocked(matrix, padding=0.0):
    rows, columns = map(blocks, matrix.shape)
    whole = np.full((rows * 16, columns * 16), padding, "float32")
    whole[: matrix.shape[0], : matrix.shape[1]] = matrix
    return whole.reshape(rows, 16, columns, 16).transpose(0, 2, 1, 3).copy()


def matmul(m, n, p):
    f = wb.Fusion()
    left = f.input("left", (blocks(m), blocks(n), 16, 16))
    right = f.input("right", (blocks(n), blocks(p), 16, 16))
    k = wb.reduce_axis(n)
    a = wb.compute((m, n), lambda i, j: left[i // 16, j // 16, i % 16, j % 16], name="A")
    b = wb.compute((n, p), lambda i, j: right[i // 16, j // 16, i % 16, j % 16], name="B")
    c = wb.compute((m, p), lambda i, j: wb.sum(a[i, k] * b[k, j], k), name="C")
    shape = (blocks(m), blocks(p), 16, 16)
    f.output(wb.compute(shape, lambda io, jo, ii, ji: c[io * 16 + ii, jo * 16 + ji], name="out"))
    return f


def inlined(sizes, order="ABC"):
    f = matmul(*sizes)
    for name in order:
        f[name].compute_inline()
    return f


def tiled(sizes):
    f = inlined(sizes)
    out = f["out"]
    total = out.cache_write("local")
    tiles = [f[name].cache_read("shared", [total]) for name in ("left", "right")]
    out.bind(0, "blockIdx.y").bind(1, "blockIdx.x").bind(2, "threadIdx.y").bind(3, "threadIdx.x")
    total.compute_at(out, 4).split(4, 16).reorder({4: 0})
    for tile in tiles:
        tile.compute_at(total, 1).bind(2, "TIDy").bind(3, "TIDx")
    return f


def assert_multiplies(f, sizes, backend="cpu"):
    """The operands' padding is NaN, so none of it may reach the result."""
    a, b = array(*sizes[:2]), array(*sizes[1:], seed=1)
    [got] = f.run(blocked(a, np.nan), blocked(b, np.nan), backend=backend)
    np.testing.assert_allclose(got, blocked(a @ b), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("order", ["", "C", "ABC", "CBA"])
def test_the_result_is_the_same_however_much_is_inlined(order):
    f = inlined(AWKWARD, order)
    assert_multiplies(f, AWKWARD, "reference")
    assert_multiplies(f, AWKWARD)


def test_the_loop_nest_is_the_one_written_by_hand():
    f = inlined(EVEN)
    by_hand = wb.Fusion()
    left, right, k = (
        by_hand.input("left", (2, 3, 16, 16)),
        by_hand.input("right", (3, 1, 16, 16)),
        wb.reduce_axis(48),
    )

    def element(io, jo, ii, ji):
        return wb.sum(left[io, k // 16, ii, k % 16] * right[k // 16, jo, k % 16, ji], k)

    by_hand.output(wb.compute((2, 1, 16, 16), element, name="out"))
    assert _without_loop_numbers(f.kernel().loop_nest) == _without_loop_numbers(by_hand.kernel().loop_nest)
    assert list(f.describe()["tensors"]) == [t.name for t in f.tensors] == ["left", "right", "out"]
    assert "C" not in f.kernel().loop_nest


def _without_loop_numbers(nest):
    order = list(dict.fromkeys(re.findall(r"\bi\d+\b", nest)))
    return re.sub(r"\bi\d+\b", lambda name: f"loop{order.index(name[0])}", nest)


@pytest.mark.parametrize("sizes", [EVEN, AWKWARD])
def test_a_tiled_schedule_with_shared_memory(sizes):
    f = tiled(sizes)
    assert f.kernel().loop_nest.count("shared float32[256]") == 2
    assert_multiplies(f, sizes)
    assert f.check().ok


def test_the_tiled_schedule_in_the_simulator():
    assert_multiplies(tiled((5, 19, 5)), (5, 19, 5), "simulator")


@pytest.mark.parametrize(
    "schedule",
    [
        lambda out: out.split(4, 8).reorder({4: 0}),
        lambda out: out.bind(4, "threadIdx.x").bind(0, "blockIdx.x"),
        lambda out: out.split(4, 8).bind(4, "blockIdx.x").bind(5, "threadIdx.x"),
        lambda out: out.split(4, 8).rfactor([4]),
        lambda out: out.split(4, 8).rfactor(keep=5).compute_at(out.bind(4, "threadIdx.x"), 5),
    ],
)
def test_the_inherited_axis_can_be_scheduled(schedule):
    f = inlined(AWKWARD)
    schedule(f["out"])
    assert_multiplies(f, AWKWARD)
    assert f.check().ok


def test_symbolic_sizes_are_padded_too():
    f = wb.Fusion()
    x, k = f.input("x", ("M", "K")), wb.reduce_axis("K")
    rows = wb.compute(["M"], lambda i: wb.sum(x[i, k], k))
    f.output(wb.compute([blocks(x.shape[0]), 16], lambda outer, inner: rows[outer * 16 + inner]))
    rows.compute_inline()
    for size in (16, 19):
        a = array(size, 5)
        np.testing.assert_allclose(f.run(a)[0].ravel(), np.pad(a.sum(1), (0, -size % 16)), atol=1e-5)


def test_the_schedule_survives_export_and_saving():
    f = tiled(AWKWARD)
    assert "f.apply(" not in f.export()
    for twin in saved_and_exported(f):
        assert twin.kernel().loop_nest == f.kernel().loop_nest


def test_shrinking_keeps_the_blocks():
    small = tiled((4096, 256, 8192)).shrink()
    rows, inner, *block = small["left"].shape
    columns = small["right"].shape[1]
    assert block == [16, 16]
    assert rows * inner * columns * 16**3 <= 1 << 20
    assert_multiplies(small, (rows * 16, inner * 16, columns * 16))
