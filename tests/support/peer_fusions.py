"""The benchmark's kernels as fusions with no schedule, at any size."""

import workbench as wb

EPSILON = 1e-5
BLOCK = 16


def _each_row(x):
    return wb.broadcast(x, [False, True])


def pointwise(f):
    a, b, bias = f.input("a", ("M", "N")), f.input("b", ("M", "N")), f.input("bias", ("N",))
    return wb.relu((a + bias) * b) * 0.5 + a


def row_sum(f):
    return wb.sum(f.input("a", ("M", "N")), [1])


def column_sum(f):
    return wb.sum(f.input("a", ("M", "N")), [0])


def softmax(f):
    return wb.softmax(f.input("a", ("M", "N")), 1)


def layer_norm(f):
    a, weight, bias = f.input("a", ("M", "N")), f.input("weight", ("N",)), f.input("bias", ("N",))
    centred = a - _each_row(wb.mean(a, [1]))
    return centred * _each_row(wb.rsqrt(wb.mean(centred * centred, [1]) + EPSILON)) * weight + bias


def transpose(f):
    """Row-major, or the result could lie as the input does and nothing would move."""
    return wb.transpose(f.input("a", ("M", "N"))).set_allocation_order([0, 1])


def blur(f):
    a = f.input("a", ("M", "N"))
    height, width = a.shape
    across = wb.compute((height, width - 2), lambda y, x: a[y, x] + a[y, x + 1] + a[y, x + 2], name="across")
    return wb.compute(
        (height - 2, width - 2), lambda y, x: (across[y, x] + across[y + 1, x] + across[y + 2, x]) * (1 / 9)
    )


def gather(f):
    """Negative indices count from the end, and a bad one is an error."""
    table = f.input("table", ("I", "J", "N"))
    i, j = f.input("i", ("M",), "int64"), f.input("j", ("M",), "int64")

    def wrapped(index, axis):
        return wb.where(index < 0, index + table.shape[axis], index)

    return wb.compute((i.shape[0], table.shape[2]), lambda y, x: table[wrapped(i[y], 0), wrapped(j[y], 1), x])


def matmul(f):
    return wb.matmul(f.input("a", ("M", "K")), f.input("b", ("K", "N")))


def blocked_gemm(f):
    """Four stages: two that flatten the blocks, the product, and one that makes blocks of it."""
    blocks = f.input("a", ("M", "K", BLOCK, BLOCK)), f.input("b", ("K", "N", BLOCK, BLOCK))

    def flat(m):
        shape = m.shape[0] * BLOCK, m.shape[1] * BLOCK
        return wb.compute(shape, lambda y, x: m[y // BLOCK, x // BLOCK, y % BLOCK, x % BLOCK])

    a, b = map(flat, blocks)
    k = wb.reduce_axis(a.shape[1], name="k")
    c = wb.compute((a.shape[0], b.shape[1]), lambda y, x: wb.sum(a[y, k] * b[k, x], k))
    shape = blocks[0].shape[0], blocks[1].shape[1], BLOCK, BLOCK
    return wb.compute(shape, lambda yo, xo, yi, xi: c[yo * BLOCK + yi, xo * BLOCK + xi])


_DEFINITIONS = (
    pointwise,
    row_sum,
    column_sum,
    softmax,
    layer_norm,
    transpose,
    blur,
    gather,
    matmul,
    blocked_gemm,
)
DEFINITIONS = {define.__name__: define for define in _DEFINITIONS}


def peer_fusion(name):
    f = wb.Fusion()
    f.output(DEFINITIONS[name](f))
    return f
