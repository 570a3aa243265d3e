"""The GPU table: automatic schedules beside a copy, PyTorch and torch.compile, timed alike in one run.

    python tests/benchmarks/bench_gpu.py [NAME ...] [--side N] [--seconds S] [--tune S] [--csv PATH]

It runs from a checkout with nothing installed but numba-cuda, NumPy, pandas and PyTorch. With no GPU,
--assembly prints what the assembler makes of each kernel, and --device cpu rehearses the table.
"""

import argparse
import statistics
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
sys.path.insert(0, str(Path(__file__).resolve().parents[2]))  # the checkout, which need not be installed

import workbench as wb
from support.gpu_table import NAMES, accesses, inputs_of, scheduled
from support.peer_fusions import EPSILON
from workbench.backends.cuda import toolkit
from workbench.backends.runners import make_runner
from workbench.measure.noise import take_turns, verdicts
from workbench.measure.roofline import bytes_moved

COPY_SHARE = 0.9  # the aim for a kernel that memory bounds
FLUSH_BYTES, FLUSHES = 512 << 20, 4  # as the workbench flushes


def torch_forms(torch):
    def blur(a):
        across = a[:, :-2] + a[:, 1:-1] + a[:, 2:]
        return (across[:-2] + across[1:-1] + across[2:]) * (1 / 9)

    return {
        "pointwise": lambda a, b, bias: torch.relu((a + bias) * b) * 0.5 + a,
        "row_sum": lambda a: a.sum(1),
        "column_sum": lambda a: a.sum(0),
        "softmax": lambda a: torch.softmax(a, 1),
        "layer_norm": lambda a, w, b: torch.nn.functional.layer_norm(a, w.shape, w, b, EPSILON),
        "transpose": lambda a: a.T.contiguous(),
        "blur": blur,
        "gather": lambda table, i, j: table[i, j],
        "matmul": lambda a, b: a @ b,
    }


class Bench:
    def __init__(self, torch, options):
        self.torch, self.options, self.on_gpu = torch, options, options.device == "cuda"
        self.flush = torch.empty(FLUSH_BYTES * self.on_gpu, dtype=torch.uint8, device=options.device)
        torch.set_float32_matmul_precision("highest")  # the workbench uses no tensor cores

    def seconds(self, function, *inputs):
        if not self.on_gpu:
            start = time.perf_counter()
            function(*inputs)
            return time.perf_counter() - start
        start, end = (self.torch.cuda.Event(enable_timing=True) for _ in range(2))
        for _ in range(FLUSHES):
            self.flush.zero_()
        start.record()
        function(*inputs)
        end.record()
        end.synchronize()
        return start.elapsed_time(end) / 1e3

    def row(self, name):
        torch, options = self.torch, self.options
        inputs = [torch.from_numpy(array).to(options.device) for array in inputs_of(name, options.side)]
        f, eager = scheduled(name, inputs, options.device), torch_forms(torch)[name]
        if options.tune:
            f.tune(*inputs, seconds=options.tune, backend=options.device, progress=False)
        call = f._call(inputs)
        runner, moved = make_runner(call, options.device), bytes_moved(call)
        [result], expected = runner.run(), eager(*inputs).cpu().numpy()
        spare = torch.ones(moved // 8, device=options.device)  # to copy it moves as many bytes
        timers = [
            partial(self.seconds, peer, *inputs) for peer in (torch.compile(eager, dynamic=False), eager)
        ]
        samples = take_turns(
            [runner.seconds, *timers, partial(self.seconds, torch.clone, spare)], options.seconds
        )
        ours, compiled, plain, copy = map(statistics.median, samples)
        is_right = np.allclose(result, expected, rtol=1e-3, atol=1e-4 * np.abs(expected).max())
        keeps_up = copy / ours >= COPY_SHARE and verdicts(samples[:2])[0] != "slower"
        return {
            "ms": ours * 1e3,
            "GB/s": moved / ours / 1e9,
            "share of copy": copy / ours,
            "over torch.compile": ours / compiled,
            "over eager": ours / plain,
            "right": is_right,
            "on target": "" if name == "matmul" else is_right and keeps_up,
        }


def assembly(name, side):
    inputs = inputs_of(name, side, filled=False)
    kernel = scheduled(name, inputs).kernel(*inputs)
    most = kernel.resources[["registers", "spilled_bytes", "stack_bytes", "shared_bytes"]].max()
    widths = {f"{verb} bits": sorted(set(accesses(kernel.ptx, verb))) for verb in ("ld", "st")}
    return {"kernels": len(kernel.resources), **most, **widths}


def parsed():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(NAMES)} (default: all)")
    parser.add_argument("--side", type=int, default=8192, help="of the square arrays")
    parser.add_argument("--seconds", type=float, default=0.3, help="of timing, for each contender")
    parser.add_argument(
        "--tune", type=float, default=0, metavar="S", help="seconds of f.tune() for each kernel"
    )
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument(
        "--assembly", action="store_true", help="time nothing; it needs no GPU and no PyTorch"
    )
    parser.add_argument("--csv", type=Path, metavar="PATH", help="also write the table there")
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in NAMES]:
        parser.error(f"no such kernel: {', '.join(unknown)}")
    if options.side < 64:
        parser.error("--side must be at least 64")
    if options.device == "cuda" and not options.assembly and not toolkit.can_use_gpu():
        parser.error("numba-cuda finds no NVIDIA GPU here. Try --assembly, or --device cpu")
    return options


def main():
    options = parsed()
    if options.assembly:
        print("Assembled for sm_{}{}, not run".format(*toolkit.capability()))
        measure = partial(assembly, side=options.side)
    else:
        import torch

        device = torch.cuda.get_device_name() if options.device == "cuda" else "A rehearsal on the CPU"
        print(f"{device}, PyTorch {torch.__version__}, side {options.side}, medians")
        measure = Bench(torch, options).row
    rows = {}
    for name in options.names or NAMES:
        try:
            rows[name] = measure(name)
        except (wb.Error, RuntimeError) as error:  # the other rows are still worth having
            rows[name] = {"right": False, "problem": str(error).partition("\n")[0]}
    table = pd.DataFrame(rows.values(), list(rows))
    print(table.round(3).to_string(na_rep=""))
    if options.csv:
        table.to_csv(options.csv, index_label="kernel")
    return int(not all(row.get("right", True) for row in rows.values()))


if __name__ == "__main__":
    sys.exit(main())
