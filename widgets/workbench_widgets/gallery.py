"""Small fusions to start from, each with something to find."""

from __future__ import annotations

from collections.abc import Callable

import workbench as wb
from workbench.inspector import CaseStudy
from workbench_widgets.formatting import static


def _squeeze(f: wb.Fusion) -> None:
    """`scale` stays at 0. Why?"""
    scale = wb.exp(f.input("row", (1, 96)), name="scale")
    shift = wb.broadcast(wb.squeeze(scale, [0], name="flat"), [True, False], name="shift")
    f.output(wb.add(wb.mul(f.input("x", (40, 96)), scale, name="scaled"), shift, name="y"))
    f.inline_most()


def _bias(f: wb.Fusion) -> None:
    """A broadcast's loop is promoted."""
    bias = wb.broadcast(wb.tanh(f.input("bias", ("N",)), name="bent"), [True, False], name="rows")
    y = f.output(wb.relu(wb.add(f.input("x", ("M", "N")), bias, name="biased"), name="y"))
    f.set_sizes(M=512, N=1000)
    y.merge(0).split(0, 128).propagate()
    y.parallelize(0, "BIDx").parallelize(1, "TIDx")
    f.parallelize_like(y)
    f.inline_most()


def _promotion(f: wb.Fusion) -> None:
    """A buffer is larger than its values need."""
    scale = wb.exp(f.input("x", (4, 1, 1, 6)), name="scale")
    out = f.output(wb.mul(scale, f.input("y", (4, 8, 12, 6)), name="out"))
    out.merge(1).split(1, 3, inner=False).merge(0).merge(1).propagate()
    scale.inline_at(1)


def _layout(f: wb.Fusion) -> None:
    """A bias decides how `out` lies in memory."""
    a = wb.broadcast(f.input("a", (48, 16)), [False, False, True], name="a3")
    b = wb.broadcast(f.input("b", (16, 64)), [True, False, False], name="b3")
    product = wb.sum(wb.mul(a, b, name="terms"), [1], name="product")
    f.output(wb.add(product, wb.broadcast(f.input("bias", (48,)), [False, True], name="column"), name="out"))
    f.infer_allocation_order(rule="per_op")


def _row_sum(f: wb.Fusion) -> None:
    """Each thread sums a part, then the block joins them."""
    total = f.output(wb.sum(f.input("x", (256, 4096)), [1], name="total"))
    partial = total.split(1, 128).rfactor([1], name="partial")
    partial.parallelize(0, "BIDx").parallelize(2, "TIDx")
    f.parallelize_like(partial)
    f.inline_most()


def _softmax(f: wb.Fusion) -> None:
    """A value needed before and after a reduction."""
    powers = wb.exp(f.input("x", (128, 500)), name="powers")
    total = wb.broadcast(wb.sum(powers, [1], name="total"), [False, True], name="totals")
    f.output(wb.truediv(powers, total, name="y"))
    f.inline_most()


def _transpose(f: wb.Fusion) -> None:
    """Tiles that pass through shared memory."""
    x = f.input("x", (512, 384))
    y = f.output(wb.transpose(x, name="y"))
    tile = x.cache_after(name="tile").set_memory("shared")
    y.split(1, 32).split(0, 32).reorder({1: 2}).propagate()
    tile.reorder({2: 3})
    for tensor in (tile, y):
        tensor.parallelize(0, "BIDy").parallelize(1, "BIDx").parallelize(3, "TIDx")
    tile.inline_at(2)


def _blur(f: wb.Fusion) -> None:
    """Trade memory for repeated work."""
    x = f.input("x", (258, 258))
    across = wb.compute((258, 256), lambda i, j: x[i, j] + x[i, j + 1] + x[i, j + 2], name="across")
    y = wb.compute((256, 256), lambda i, j: across[i, j] + across[i + 1, j] + across[i + 2, j], name="y")
    f.output(y).split(0, 8)
    across.compute_at(y, 1)


def _reshape(f: wb.Fusion) -> None:
    """Yours to schedule."""
    heads = wb.reshape(wb.sin(f.input("x", (64, 96)), name="wave"), (64, 8, 12), name="heads")
    f.output(wb.mul(heads, f.input("gain", (1, 8, 1)), name="y"))


def _lookup(f: wb.Fusion) -> None:
    """An index that could be anything."""
    table, words = f.input("table", (1000, 64)), f.input("words", (4096,), "int32")
    f.output(wb.compute((4096, 64), lambda i, j: table[words[i], j] * 8, name="embedded"))


# A function that builds the example, or a file to paste and a sentence about it.
GALLERY: dict[str, Callable[[wb.Fusion], None] | tuple[str, str]] = {
    "Squeeze": _squeeze,
    "TVM": ("tvm.txt", "A matrix product, inlined into its epilogue."),
    "Halide": ("halide.txt", "A window that slides down an image."),
    "Gather": _lookup,
    "Bias and ReLU": _bias,
    "Promotion": _promotion,
    "Layout": _layout,
    "Row sums": _row_sum,
    "Softmax": _softmax,
    "Transpose": _transpose,
    "Blur": _blur,
    "Reshape": _reshape,
}
CASE_STUDIES = {
    CaseStudy.SQUEEZE: "Squeeze",
    CaseStudy.PROMOTION: "Promotion",
    CaseStudy.LAYOUT: "Layout",
    CaseStudy.REDUCTION: "TVM",
    CaseStudy.INDEX: "Gather",
}


def example(title: str) -> wb.Fusion:
    if isinstance(entry := GALLERY[title], tuple):
        return wb.paste(static(f"examples/{entry[0]}"))
    entry(fusion := wb.Fusion())
    return fusion


def blurbs() -> list[tuple[str, str]]:
    return [(title, x[1] if isinstance(x, tuple) else x.__doc__ or "") for title, x in GALLERY.items()]
