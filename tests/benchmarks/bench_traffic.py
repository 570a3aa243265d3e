"""The bytes that automatic GPU schedules move, over the least possible, beside the real nvFuser's.

    python tests/benchmarks/bench_traffic.py [--torch]

Each launch counts each array in global memory that it uses once. The least is the size of the inputs and the
outputs. It needs no GPU. nvFuser's columns need `workbench nvfuser install`, and count each of its kernels
in the same way, without their workspaces. With `--torch` it also traces RMSNorm and RoPE from PyTorch.
"""

import argparse
import math

import workbench as wb
from workbench.ir.tensor import Memory
from workbench.lower.queries import buffers_in

HEADS = (4, 32, 1024, 128)


def floats(f, name, shape):
    return wb.cast(f.input(name, shape, "bfloat16"), "float32")


def norm_and_rope(f):
    x, cos, sin = floats(f, "x", HEADS), floats(f, "cos", HEADS[2:]), floats(f, "sin", HEADS[2:])
    y = x * wb.rsqrt(wb.mean(x * x, [3], keep_dim=True) + 1e-6)
    first, second = (wb.slice(y, [0, 0, 0, start], [*HEADS[:3], start + 64]) for start in (0, 64))
    return [y * cos + wb.cat([-second, first], 3) * sin]


def norm_backward(f):
    x, grad = floats(f, "x", (16384, 1024)), floats(f, "grad", (16384, 1024))
    return [grad - x * wb.mean(grad * x, [1], keep_dim=True), wb.sum(grad * x, [0]), wb.sum(grad, [0])]


def group_norm(f):
    groups = wb.reshape(floats(f, "x", (32, 128, 32, 32)), (32, 32, 4096))
    centred = groups - wb.mean(groups, [2], keep_dim=True)
    y = centred * wb.rsqrt(wb.mean(centred * centred, [2], keep_dim=True) + 1e-5)
    return [wb.reshape(y, (32, 128, 32, 32)) * floats(f, "weight", (1, 128, 1, 1))]


def channels_last_batch_norm(f):
    x = floats(f, "x", (32, 28, 28, 256))
    centred = x - wb.mean(x, [0, 1, 2], keep_dim=True)
    return [centred * wb.rsqrt(wb.mean(centred * centred, [0, 1, 2], keep_dim=True) + 1e-5)]


def defined(define):
    f = wb.Fusion()
    for output in define(f):
        f.output(wb.cast(output, "bfloat16"))
    return f


def traced():
    import torch

    def norm_and_rope(x, weight, cos, sin):
        y = torch.nn.functional.rms_norm(x, x.shape[-1:], weight, 1e-6)
        first, second = y.chunk(2, -1)
        return y * cos + torch.cat([-second, first], -1) * sin

    shapes = HEADS, HEADS[3:], HEADS[2:], HEADS[2:]
    return wb.from_torch(norm_and_rope, *(torch.empty(shape, dtype=torch.bfloat16) for shape in shapes))


def in_nvfuser(f):
    """Its number of kernels and the bytes that they move, or NaN if it cannot be asked."""
    try:
        segments = f.ask_nvfuser(card="H100").segments()
    except wb.Error:
        return math.nan, math.nan
    if not all(isinstance(name, str) and name for name in segments.get("scheduler", [None])):
        return math.nan, math.nan  # it failed before it had segmented the fusion
    return len(segments), segments.bytes_read.sum() + segments.bytes_written.sum()


def row(name, f):
    least = f.segments().bytes_read.sum() + f.segments().bytes_written.sum()
    their_kernels, theirs = in_nvfuser(f)
    kernels = len(f.auto_schedule("cuda").kernels)
    launches = f.kernel().program.kernels
    ours = sum(x.nbytes for each in launches for x in buffers_in(each.body) if x.memory is Memory.GLOBAL)
    counts = f"{kernels:9}{len(launches):10}{ours / least:8.2f}{their_kernels:10}{theirs / least:8.2f}"
    print(f"{name:26}{least / 1e6:9.0f}{counts}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--torch", action="store_true", help="add a row for a function traced from PyTorch")
    args = parser.parse_args()
    print(f"{'':26}{'least MB':>9}{'kernels':>9}{'launches':>10}{'ratio':>8}{'nvFuser':>10}{'ratio':>8}")
    for define in (norm_and_rope, norm_backward, group_norm, channels_last_batch_norm):
        row(define.__name__, defined(define))
    if args.torch:
        row("norm_and_rope, traced", traced())
