"""Small pipelines for tests of placement."""

import numpy as np

import workbench as wb


def clamp(index, size):
    return wb.maximum(wb.minimum(index, size - 1), 0)


def blur(height=17, width=23):
    """A fusion, its two stages, and NumPy's version of it."""
    f = wb.Fusion()
    image = f.input("image", (height, width))
    across = wb.compute(image.shape, lambda y, x: image[y, clamp(x + 1, width)] - image[y, x], name="across")
    rows = lambda y, x: across[clamp(y - 1, height), x] + across[clamp(y + 1, height), x]  # noqa: E731
    out = f.output(wb.compute(image.shape, rows, name="out"))

    def expected(x):
        differences = np.diff(np.pad(x, [(1, 1), (0, 1)], "edge"))
        return differences[:-2] + differences[2:]

    return f, across, out, expected


def tile(tensor, rows, columns, *types, tail="guard"):
    tensor.split(1, columns, tail=tail).split(0, rows, tail=tail).reorder({1: 2})
    for axis, parallel in enumerate(types):
        tensor.parallelize(axis, parallel)
    return tensor


def blocked_product(size):
    """Each thread sums 2 x 2 outputs, from tiles that its block fetches."""
    f = wb.Fusion()
    a, b = (wb.set(f.input(name, (size, size)), name=f"{name}_tile") for name in "ab")
    k = wb.reduce_axis(size)
    total = wb.compute((size, size), lambda i, j: wb.sum(a[i, k] * b[k, j], k), name="total")
    out = tile(f.output(wb.set(total)), 8, 8, "BIDy", "BIDx").split(3, 2).split(2, 2).reorder({3: 4})
    out.parallelize(2, "TIDy").parallelize(3, "TIDx")
    total.compute_at(out, 4).split(2, 4).reorder({2: 0, 3: 1})
    for fetched in (a, b):
        fetched.compute_at(total, 1).merge(0).split(0, 4).split(0, 4).parallelize(1, "TIDy").parallelize(
            2, "TIDx"
        )
    return f, (a, b), total


def recomputation(fusion, tensor):
    """As the checker counts it in a run, which the tensor's region must have foretold."""
    counted = fusion.check().counts.set_index("tensor").recomputation[tensor.name]
    np.testing.assert_allclose(tensor.region().recomputation, counted)
    return counted


def assert_right(fusion, expected, inputs=None):
    """Under the checker and on the CPU. It is quicker than `assert_computes`, which also compiles to PTX."""
    inputs = fusion.example_inputs() if inputs is None else inputs
    report = fusion.check(*inputs, backend="cpu")
    assert report.ok, report
    np.testing.assert_allclose(report.outputs[0], expected(*inputs), rtol=1e-4, atol=1e-4)
