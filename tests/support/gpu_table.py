"""The kernels of the GPU table, at its sizes and under their automatic schedules."""

import re

import numpy as np

from support.peer_fusions import peer_fusion

NAMES = [
    "pointwise",
    "row_sum",
    "column_sum",
    "softmax",
    "layer_norm",
    "transpose",
    "blur",
    "gather",
    "matmul",
]
WIDTH = 64  # of the rows that are gathered


def inputs_of(name, side, filled=True):
    """Arrays that are not `filled` take no memory, and serve to schedule and compile."""
    rng, square, line, table = np.random.default_rng(0), (side, side), (side,), side // 8
    shapes = {
        "pointwise": [square, square, line],
        "layer_norm": [square, line, line],
        "blur": [(side + 2, side + 2)],
        "gather": [(table, table, WIDTH)],
        "matmul": [(side // 2, side // 2)] * 2,
    }.get(name, [square])
    arrays = [
        rng.standard_normal(shape, np.float32) if filled else np.zeros(shape, np.float32) for shape in shapes
    ]
    return arrays + [rng.integers(-table, table, side * side // WIDTH) for _ in range(2 * (name == "gather"))]


def scheduled(name, inputs, target="cuda"):
    f = peer_fusion(name)
    f.auto_schedule(target, inputs=inputs)
    return f


def accesses(ptx, verb):
    """The bits of each access to global memory. `verb` is "ld" or "st"."""
    found = re.findall(rf"\b{verb}\.global(?:\.nc)?(?:\.v(\d))?\.[a-z](\d+)", ptx)
    copied = re.findall(r"\bcp\.async\.c[ag]\.shared\.global .*, (\d+);", ptx) if verb == "ld" else []
    return [int(count or 1) * int(bits) for count, bits in found] + [8 * int(size) for size in copied]
