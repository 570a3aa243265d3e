"""Llama's rotary embedding in 16-bit floats, under its automatic schedule for a GPU."""

import numpy as np

import workbench as wb

LLAMA = (2, 32, 2048, 128)  # batch, heads, positions, and the size of a head


def rope(dtype, rounds_each_op, shape=LLAMA, **knobs):
    """PyTorch rounds each op to `dtype`. nvFuser computes in float32, and rounds only the result."""
    f, half = wb.Fusion(), shape[-1] // 2
    inputs = f.input("x", shape, dtype), f.input("cos", shape[-2:], dtype), f.input("sin", shape[-2:], dtype)
    x, cos, sin = inputs if rounds_each_op else (wb.cast(tensor, "float32") for tensor in inputs)

    def rounded(tensor):
        return wb.cast(tensor, dtype) if rounds_each_op else tensor

    rotated = wb.cat([-x[..., half:], x[..., :half]], -1)
    f.output(wb.cast(rounded(x * cos) + rounded(rotated * sin), dtype))
    f.auto_schedule("cuda", knobs=knobs)
    return f


@np.errstate(all="ignore")
def expected_rope(x, cos, sin, rounds_each_op):
    dtype = x.dtype
    x, cos, sin = (array if rounds_each_op else array.astype(np.float32) for array in (x, cos, sin))
    first, second = np.split(x, 2, -1)
    return (x * cos + np.concatenate([-second, first], -1) * sin).astype(dtype)
