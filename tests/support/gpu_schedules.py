"""The benchmark kernels under the schedules that one would write for a GPU, at any size."""

import workbench as wb

EPSILON = 1e-5


def _finish(f, reference):
    f.parallelize_like(reference)
    f.inline_most()
    return f


def _rows(x):
    return wb.broadcast(x, [True, False])


def _pointwise():
    f = wb.Fusion()
    a, b, bias = f.input("a", ("M", "N")), f.input("b", ("M", "N")), f.input("bias", ("N",))
    return f, f.output(wb.relu((a + _rows(bias)) * b) * 0.5 + a)


def pointwise_flat(threads=128):
    """An element to a thread."""
    f, out = _pointwise()
    out.merge(0).split(0, threads).propagate()
    return _finish(f, out.parallelize(0, "BIDx").parallelize(1, "TIDx"))


def pointwise_vectors(threads=128, width=4):
    """A vector to a thread, through registers."""
    f, out = _pointwise()
    copies = [x.cache_after() for x in f.inputs[:2]]
    out.cache_before()
    out.merge(0).split(0, width).split(0, threads).propagate()
    f.parallelize_like(out.parallelize(0, "BIDx").parallelize(1, "TIDx"))
    for copy in (*copies, out):
        copy.parallelize(-1, "Vectorize")
    f.inline_most()
    return f


def pointwise_unrolled(threads=256, unroll=4):
    f, out = _pointwise()
    out.merge(0).split(0, threads).split(0, unroll).propagate()
    return _finish(f, out.parallelize(0, "BIDx").parallelize(1, "Unroll").parallelize(2, "TIDx"))


def pointwise_rows(threads=256):
    """A row to a block."""
    f, out = _pointwise()
    out.split(1, threads).propagate()
    return _finish(f, out.parallelize(0, "BIDx").parallelize(2, "TIDx"))


def _row_to_a_block(f, reductions, threads):
    """Each thread reduces every `threads`-th term, and then the block combines them."""
    reference = reductions[0].split(1, threads).propagate()
    partials = [total.rfactor([1]) for total in reductions]
    reference = partials[0].parallelize(0, "BIDx").parallelize(2, "TIDx")
    return _finish(f, reference)


def row_sum(threads=128):
    f = wb.Fusion()
    return _row_to_a_block(f, [f.output(wb.sum(f.input("a", ("M", "N")), [1]))], threads)


def row_sum_vectors(threads=128, width=4):
    f = wb.Fusion()
    a = f.input("a", ("M", "N"))
    total = f.output(wb.sum(a, [1]))
    copy = a.cache_after()
    total.split(1, width).split(1, threads).propagate()
    partial = total.rfactor([1, 3])
    f.parallelize_like(partial.parallelize(0, "BIDx").parallelize(2, "TIDx"))
    copy.parallelize(-1, "Vectorize")
    f.inline_most()
    return f


def column_sum(threads=1024, band=128):
    """Blocks sum bands of rows, and the grid adds the bands."""
    f = wb.Fusion()
    total = f.output(wb.sum(f.input("a", ("M", "N")), [0]))
    total.split(1, threads).split(0, band).reorder({2: 0, 3: 1, 0: 2, 1: 3})
    partial = total.rfactor([3])
    return _finish(f, partial.parallelize(0, "BIDx").parallelize(1, "TIDx").parallelize(2, "BIDy"))


def _columns(x):
    return wb.broadcast(x, [False, True])


def softmax(threads=128):
    f = wb.Fusion()
    a = f.input("a", ("M", "N"))
    peak = wb.max(a, [1])
    weights = wb.exp(a - _columns(peak))
    total = wb.sum(weights, [1])
    f.output(weights * _columns(wb.reciprocal(total)))
    return _row_to_a_block(f, [peak, total], threads)


def layer_norm(threads=128):
    f = wb.Fusion()
    a, weight, bias = f.input("a", ("M", "N")), f.input("weight", ("N",)), f.input("bias", ("N",))
    total = wb.sum(a, [1])
    centred = a - _columns(total / a.shape[1])
    squares = wb.sum(centred * centred, [1])
    f.output(centred * _columns(wb.rsqrt(squares / a.shape[1] + EPSILON)) * _rows(weight) + _rows(bias))
    return _row_to_a_block(f, [total, squares], threads)


def transpose(side=64):
    """Through a tile of shared memory, so that both the loads and the stores are coalesced."""
    f = wb.Fusion()
    tile = wb.set(f.input("a", ("M", "N")), name="tile").set_memory("shared")
    out = f.output(wb.transpose(tile))
    out.split(1, side).split(0, side).reorder({1: 2, 2: 1}).propagate()
    f.parallelize_like(out.parallelize(0, "BIDy").parallelize(1, "BIDx"))
    tile.inline_at(2).reorder({2: 3, 3: 2}).parallelize(3, "TIDx")
    out.parallelize(3, "TIDx")
    return f


def blur(threads=256, rows=4):
    """A thread makes a short column of the output, from row sums that it keeps in registers."""
    f = wb.Fusion()
    a = f.input("a", ("M", "N"))
    height, width = a.shape
    across = wb.compute((height, width - 2), lambda y, x: a[y, x] + a[y, x + 1] + a[y, x + 2], name="across")
    out = f.output(
        wb.compute(
            (height - 2, width - 2),
            lambda y, x: (across[y, x] + across[y + 1, x] + across[y + 2, x]) * (1 / 9),
        )
    )
    out.split(1, threads).split(0, rows).reorder({1: 3, 2: 1, 3: 2})
    out.parallelize(0, "BIDy").parallelize(1, "BIDx").parallelize(2, "TIDx").parallelize(3, "Unroll")
    across.compute_at(out, 3)
    return f


# By the name of the peer that computes the same.
SCHEDULES = {
    "pointwise": [pointwise_flat, pointwise_vectors, pointwise_unrolled, pointwise_rows],
    "row_sum": [row_sum, row_sum_vectors],
    "column_sum": [column_sum],
    "softmax": [softmax],
    "layer_norm": [layer_norm],
    "transpose": [transpose],
    "blur": [blur],
}
