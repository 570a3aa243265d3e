"""The CPU back end under automatic schedules, in three tables.

    python tests/benchmarks/bench_cpu.py [NAME ...] [--rounds N] [--threads N] [--tune SECONDS] [--cpu-time]

halide   beside hand-scheduled Halide, NumPy, and a plain copy of the same bytes
llama    kernels from `wb.from_torch`, beside `torch.compile`, which needs a C++ compiler
layouts  channels last beside contiguous

A NAME is that of a table or of a kernel. Each time is the least of the rounds, with the contenders
interleaved. All of them allocate their output in every call and have as many threads. On a busy machine, use
--threads 1 --cpu-time. "unchanged" is the part of a repeated call in which no machine code runs, so it
includes that allocation.
"""

import argparse
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from unittest import mock

sys.path.insert(0, str(Path(__file__).parents[1]))

OUTSIDE_THE_MEAN = "blocked_gemm"
LLAMA = ("rms_norm", "rope", "swiglu")  # named here, since importing PyTorch is slow
# The threads of these libraries spin after a call, and would slow the next contender.
BLAS_SPIN_SECONDS, OPENMP_SPIN_SECONDS = 0.2, 0.02


def seconds_of(function, clock):
    start = clock()
    function()
    return clock() - start


def least_times(functions, rounds, clock, pause=0):
    """The order turns, since each leaves the caches and the allocator in its own way."""
    least = dict.fromkeys(functions, math.inf)
    names = list(functions)
    for turn in range(rounds):
        for name in names[turn % len(names) :] + names[: turn % len(names)]:
            time.sleep(pause)
            least[name] = min(least[name], seconds_of(functions[name], clock))
    return least


def around_the_kernel(run, rounds, clock):
    """The median time of a call during which none of its machine code runs."""
    from workbench.backends.cpu.launch import Task

    spans, call, found = [], Task.__call__, []

    def timed(*args):
        start = clock()
        call(*args)
        spans.append((start, clock()))

    with mock.patch.object(Task, "__call__", timed):
        for _ in range(rounds):
            spans.clear()
            reached = clock()
            outputs = run()
            end, idle = clock(), 0
            del outputs
            for start, stop in sorted(spans):
                idle, reached = idle + max(start - reached, 0), max(reached, stop)
            found.append(idle + end - reached)
    return statistics.median(found)


def plain_copy(read_bytes, written_bytes, threads):
    """A call that copies bytes into a new array, and reads as many more as the kernel does."""
    import numpy as np

    from workbench.backends.runtime.memory import aligned_empty

    source, pool = np.ones(max(read_bytes, written_bytes) // 4, np.int32), ThreadPoolExecutor(threads)
    copied, rest = (np.array_split(part, threads) for part in np.split(source, [written_bytes // 4]))

    def move(thread, targets):
        np.copyto(targets[thread], copied[thread])
        rest[thread].max(initial=0)

    def run():
        targets = np.array_split(aligned_empty(written_bytes // 4, source.dtype), threads)
        others = [pool.submit(move, thread, targets) for thread in range(1, threads)]
        move(0, targets)
        for other in others:
            other.result()

    return run


def in_milliseconds(row, *ratios):
    """The times, followed by some ratios such as "auto/Halide"."""
    pairs = {ratio: ratio.split("/") for ratio in ratios}
    return {column: seconds * 1e3 for column, seconds in row.items()} | {
        ratio: row[ours] / row[theirs] for ratio, (ours, theirs) in pairs.items() if ours in row
    }


def beside_halide(name, args, clock):
    import numpy as np
    from halide_peers import PEERS

    from support.peer_fusions import peer_fusion

    peer, f = PEERS[name], peer_fusion(name)
    inputs = peer.inputs(np.random.default_rng(0))
    latencies = {"schedule": seconds_of(partial(f.auto_schedule, "cpu", inputs=inputs), clock)}
    runs = {"Halide": partial(peer.halide(), *inputs), "auto": partial(f.run, *inputs, backend="cpu")}
    first = seconds_of(runs["auto"], clock)
    if args.tune:
        tuned = f.copy()
        tuned.tune(*inputs, seconds=args.tune, backend="cpu", progress=False)
        runs["tuned"] = partial(tuned.run, *inputs, backend="cpu")
    peer.verify([run() if contender == "Halide" else run()[0] for contender, run in runs.items()], *inputs)
    time.sleep(BLAS_SPIN_SECONDS)
    copy = plain_copy(sum(x.nbytes for x in inputs), 4 * math.prod(peer.shape), args.threads)
    row = least_times({"copy": copy} | runs, args.rounds, clock)
    latencies["changed"] = first - row["auto"]
    latencies["unchanged"] = around_the_kernel(runs["auto"], min(args.rounds, 7), clock)
    row = least_times({"NumPy": partial(peer.numpy, *inputs)}, min(args.rounds, 2), clock) | row
    time.sleep(BLAS_SPIN_SECONDS)
    return in_milliseconds(row, "auto/copy", "auto/Halide", "tuned/Halide") | in_milliseconds(latencies)


def beside_torch_compile(name, args, clock):
    import torch
    from llama_kernels import KERNELS

    import workbench as wb

    kernel, dtype = name.split()
    function, shapes = KERNELS[kernel]
    torch.manual_seed(0)
    inputs = [torch.randn(shape).to(getattr(torch, dtype)) for shape in shapes]
    f = wb.from_torch(function, *inputs)
    f.auto_schedule("cpu", inputs=inputs)
    runs = {
        "compile": partial(torch.compile(function, dynamic=False), *inputs),
        "auto": partial(f.run, *inputs, backend="cpu"),
    }
    expected = function(*inputs)
    assert torch.allclose(runs["auto"]()[0], expected, rtol=1e-5 if dtype == "float32" else 2**-6, atol=1e-5)
    runs["compile"]()
    copy = plain_copy(sum(x.nbytes for x in inputs), expected.nbytes, args.threads)
    row = least_times({"copy": copy} | runs, args.rounds, clock, OPENMP_SPIN_SECONDS)
    return in_milliseconds(row, "auto/copy", "auto/compile")


def beside_contiguous(name, args, clock):
    import numpy as np
    from image_kernels import CHANNELS_LAST, image_fusion

    plain, last = image_fusion(name, None), image_fusion(name, CHANNELS_LAST)
    inputs = last.example_inputs()
    runs = {}
    for layout, f, given in (("NCHW", plain, [x.copy("C") for x in inputs]), ("NHWC", last, inputs)):
        f.auto_schedule("cpu")
        runs[layout] = partial(f.run, *given, backend="cpu")
    [expected], [result] = (run() for run in runs.values())
    assert result.transpose(CHANNELS_LAST).flags.c_contiguous
    assert np.allclose(result, expected, rtol=1e-4, atol=1e-4)
    return in_milliseconds(least_times(runs, args.rounds, clock), "NHWC/NCHW")


def import_milliseconds(clock, rounds=3):
    """Over NumPy's, in a new process, with the bytecode cached as an installation has it."""
    code = f"import numpy, time; now = time.{clock.__name__}; t = now(); import workbench; print(now() - t)"
    with tempfile.TemporaryDirectory() as cache:
        env = os.environ | {"PYTHONPYCACHEPREFIX": cache, "PYTHONDONTWRITEBYTECODE": ""}
        runs = [subprocess.check_output([sys.executable, "-c", code], env=env) for _ in range(rounds + 1)]
    return min(map(float, runs)) * 1e3


def show(title, cells):
    print(f"{title:18}" + "".join(f"{x:>{max(len(column), 6) + 2}}" for column, x in cells.items()))


def show_table(title, names, measure):
    rows = {}
    for name in names:
        row = measure(name)
        if not rows:
            print()
            show(title, {column: column for column in row})
        show(name, {column: f"{x:.2f}" for column, x in row.items()})
        rows[name] = row
    counted = [row for name, row in rows.items() if name != OUTSIDE_THE_MEAN]
    if len(counted) > 1:
        ratios = [column for column in row if "/" in column and not column.endswith("/copy")]
        means = {column: f"{statistics.geometric_mean(x[column] for x in counted):.2f}" for column in ratios}
        show(f"mean of {len(counted)}", dict.fromkeys(row, "") | means)


def parse_arguments():
    parser = argparse.ArgumentParser(description="Time the CPU back end beside Halide and torch.compile.")
    parser.add_argument("names", nargs="*", metavar="NAME", help="tables or kernels (default: all)")
    parser.add_argument("--rounds", type=int, default=15)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    parser.add_argument("--threads", type=int, default=cores)
    parser.add_argument("--tune", type=float, default=0, help="seconds for each kernel beside Halide")
    parser.add_argument("--cpu-time", action="store_true", help="count processor time, summed over threads")
    args = parser.parse_args()
    if min(args.rounds, args.threads) < 1 or args.tune < 0:
        parser.error("--rounds and --threads must be at least 1, and --tune at least 0")
    return parser, args


def main():
    parser, args = parse_arguments()
    for library in ("HL", "WORKBENCH", "OPENBLAS", "OMP"):  # before NumPy is imported
        os.environ[f"{library}_NUM_THREADS"] = str(args.threads)
    os.environ["THP_MEM_ALLOC_ENABLE"] = "1"  # PyTorch's outputs then get huge pages, as NumPy's do
    import image_kernels

    from support.peer_fusions import DEFINITIONS, peer_fusion
    from workbench.backends import cpu

    tables = {
        "halide": (beside_halide, list(DEFINITIONS)),
        "llama": (beside_torch_compile, [f"{x} {dtype}" for x in LLAMA for dtype in ("float32", "bfloat16")]),
        "layouts": (beside_contiguous, list(image_kernels.KERNELS)),
    }
    known = [*tables, *DEFINITIONS, *LLAMA, *image_kernels.KERNELS]
    if unknown := [name for name in args.names if name not in known]:
        parser.error(f"no such table or kernel: {', '.join(unknown)}. There are {', '.join(known)}")
    warm = peer_fusion("softmax")
    warm.auto_schedule("cpu")
    warm.run(backend="cpu")

    sys.stdout.reconfigure(line_buffering=True)
    print(f"{cpu.device_name()}, threads: {args.threads}, ms of {'CPU' if args.cpu_time else 'wall'} time")
    clock, wanted = time.process_time if args.cpu_time else time.perf_counter, set(args.names or tables)
    for title, (measure, names) in tables.items():
        chosen = [name for name in names if wanted & {title, name.split()[0]}]
        show_table(title, chosen, partial(measure, args=args, clock=clock))
    if "halide" in wanted:
        print(f"\nimport workbench: {import_milliseconds(clock):.0f} ms over NumPy")


if __name__ == "__main__":
    main()
