"""Hand-scheduled kernels on a GPU, beside PyTorch's and a plain copy, all timed the same way in one run."""

import statistics

import numpy as np
import pandas as pd
import torch

import workbench as wb
from workbench.backends.runners import make_runner

SIDE = 8192
ROUNDS = 30


def vectorize_copies(f, tensors):
    for tensor in tensors:
        tensor.parallelize(-1, "Vectorize")
    f.inline_most()


def cached_inputs(f, *shapes):
    return [wb.set(f.input(f"x{k}", shape)) for k, shape in enumerate(shapes)]


def by_rows(f, reference, copies, threads=512):
    """A row to a block, in vectors of four."""
    reference.split(1, 4).split(1, threads).propagate()
    reference.parallelize(0, "BIDx").parallelize(2, "TIDx")
    for tensor in f.tensors:
        kinds = [axis["kind"] for axis in f.describe()["tensors"][tensor.name]["loop"]]
        if kinds.count("reduction") == 3:
            tensor.rfactor([1, 3])
    f.parallelize_like(reference)
    vectorize_copies(f, copies)


def pointwise(f):
    a, b, bias = cached_inputs(f, (SIDE, SIDE), (SIDE, SIDE), (1, SIDE))
    out = f.output(wb.set(wb.relu((a + bias) * b) * 0.5 + a))
    out.split(1, 4).split(1, 256).merge(0).propagate().parallelize(0, "BIDx").parallelize(1, "TIDx")
    f.parallelize_like(out)
    vectorize_copies(f, [a, b, bias, out])
    return lambda a, b, bias: torch.relu((a + bias) * b) * 0.5 + a


def row_sum(f):
    [a] = cached_inputs(f, (SIDE, SIDE))
    f.output(wb.sum(a, 1))
    by_rows(f, a, [a])
    return lambda a: a.sum(1)


def column_sum(f):
    [a] = cached_inputs(f, (SIDE, SIDE))
    total = f.output(wb.sum(a, 0))
    total.split(1, 4).split(1, 128).split(0, 128).reorder([1, 3, 0, 2, 4])
    partial = total.rfactor([3]).propagate()
    partial.parallelize(0, "BIDx").parallelize(1, "BIDy").parallelize(2, "TIDx")
    f.parallelize_like(partial)
    vectorize_copies(f, [a])
    return lambda a: a.sum(0)


def softmax(f):
    [a] = cached_inputs(f, (SIDE, SIDE))
    out = f.output(wb.set(wb.softmax(a, 1)))
    by_rows(f, out, [a, out])
    return lambda a: torch.softmax(a, 1)


def layer_norm(f):
    a, weight, bias = cached_inputs(f, (SIDE, SIDE), (1, SIDE), (1, SIDE))
    centred = a - wb.mean(a, 1, keep_dim=True)
    scale = wb.rsqrt(wb.mean(centred * centred, 1, keep_dim=True) + 1e-5)
    out = f.output(wb.set(centred * scale * weight + bias))
    by_rows(f, out, [a, weight, bias, out])
    return lambda a, weight, bias: torch.nn.functional.layer_norm(a, [SIDE], weight[0], bias[0])


def transpose(f):
    """Each thread turns four vectors of four in its registers, so no shared bank is contended."""
    [block] = cached_inputs(f, (SIDE, SIDE))
    turned = wb.transpose(block)
    out = f.output(wb.set(turned))
    out.split(1, 4).split(1, 8).split(0, 4).split(0, 8).reorder([0, 2, 4, 1, 3, 5]).merge(0).propagate()
    for tensor in (block, turned, out):
        tensor.parallelize(0, "BIDx").parallelize(1, "TIDy").parallelize(2, "TIDx")
    block.inline_at(3)
    turned.inline_at(3)
    block.parallelize(3, "Vectorize")
    out.parallelize(4, "Vectorize")
    return lambda a: a.T.contiguous()


def torch_ms(function, inputs, flush):
    times = []
    for _ in range(ROUNDS):
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        for _ in range(4):
            flush.zero_()
        start.record()
        function(*inputs)
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end))
    return statistics.median(times)


def main():
    flush, square = (
        torch.empty(512 << 20, dtype=torch.uint8, device="cuda"),
        torch.zeros(SIDE, SIDE, device="cuda"),
    )
    copy_gb_per_s = 2 * square.nbytes / torch_ms(torch.clone, [square], flush) / 1e6
    rows = {}
    for kernel in (pointwise, row_sum, column_sum, softmax, layer_norm, transpose):
        f = wb.Fusion()
        peer = kernel(f)
        inputs = [torch.from_numpy(array).cuda() for array in f.example_inputs()]
        np.testing.assert_allclose(f.run(*inputs)[0], peer(*inputs).cpu().numpy(), rtol=1e-3, atol=1e-3)
        runner = make_runner(f._call(inputs), "cuda")  # as f.time() does, less its slow check against NumPy
        ms = statistics.median(runner.seconds() for _ in range(ROUNDS)) * 1e3
        moved = sum(tensor.nbytes for tensor in (*inputs, peer(*inputs)))
        rows[kernel.__name__] = {
            "ms": ms,
            "share of copy": moved / ms / 1e6 / copy_gb_per_s,
            "over eager": ms / torch_ms(peer, inputs, flush),
            "over torch.compile": ms / torch_ms(torch.compile(peer), inputs, flush),
            "registers": f.kernel(*inputs).resources.registers.max(),
        }
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, copy at {copy_gb_per_s:,.0f} GB/s")
    print(pd.DataFrame(rows).T.round(3).to_string())


if __name__ == "__main__":
    main()
