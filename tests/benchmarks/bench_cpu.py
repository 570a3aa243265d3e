"""The CPU back end under automatic and tuned schedules, beside hand-scheduled Halide and NumPy.

    python tests/benchmarks/bench_cpu.py [NAME ...] [--rounds N] [--threads N] [--tune SECONDS] [--cpu-time]

Each time is the least of the rounds, with the contenders interleaved. All of them allocate their output in
every call and have as many threads. On a busy machine, use --threads 1 --cpu-time.
"unchanged" is the part of a repeated call in which no machine code runs, so it includes that allocation.
"""

import argparse
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from unittest import mock

sys.path.insert(0, str(Path(__file__).parents[1]))

MILLISECONDS = ("NumPy", "Halide", "auto", "tuned")
RATIOS = ("auto/Halide", "tuned/Halide")
LATENCIES = ("schedule", "changed", "unchanged")
OUTSIDE_THE_MEAN = "blocked_gemm"
BLAS_SPIN_SECONDS = 0.2  # its threads spin after a call, and would slow the next contender


def seconds_of(function, clock):
    start = clock()
    function()
    return clock() - start


def least_times(functions, rounds, clock):
    """The order turns, since each leaves the caches and the allocator in its own way."""
    least = dict.fromkeys(functions, math.inf)
    names = list(functions)
    for turn in range(rounds):
        for name in names[turn % len(names) :] + names[: turn % len(names)]:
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


def measure(name, args, clock):
    import numpy as np
    from halide_peers import PEERS

    from support.peer_fusions import peer_fusion

    peer, f = PEERS[name], peer_fusion(name)
    inputs = peer.inputs(np.random.default_rng(0))
    row = {"schedule": seconds_of(partial(f.auto_schedule, "cpu", inputs=inputs), clock)}
    runs = {"auto": partial(f.run, *inputs, backend="cpu"), "Halide": partial(peer.halide(), *inputs)}
    first = seconds_of(runs["auto"], clock)
    if args.tune:
        tuned = f.copy()
        tuned.tune(*inputs, seconds=args.tune, backend="cpu", progress=False)
        runs["tuned"] = partial(tuned.run, *inputs, backend="cpu")
    for contender, run in runs.items():
        result = run() if contender == "Halide" else run()[0]
        assert result.flags.c_contiguous
        peer.verify(result, *inputs)
    row |= least_times(runs, args.rounds, clock)
    row |= {"changed": first - row["auto"], "unchanged": around_the_kernel(runs["auto"], args.rounds, clock)}
    row |= least_times({"NumPy": partial(peer.numpy, *inputs)}, min(args.rounds, 3), clock)
    time.sleep(BLAS_SPIN_SECONDS)
    ratios = {f"{ours}/Halide": row[ours] / row["Halide"] for ours in ("auto", "tuned") if ours in row}
    return {column: seconds * 1e3 for column, seconds in row.items()} | ratios


def import_milliseconds(clock, rounds=5):
    """Over NumPy's, in a new process, with the bytecode cached as an installation has it."""
    code = f"import numpy, time; now = time.{clock.__name__}; t = now(); import workbench; print(now() - t)"
    with tempfile.TemporaryDirectory() as cache:
        env = os.environ | {"PYTHONPYCACHEPREFIX": cache, "PYTHONDONTWRITEBYTECODE": ""}
        runs = [subprocess.check_output([sys.executable, "-c", code], env=env) for _ in range(rounds + 1)]
    return min(map(float, runs)) * 1e3


def show(title, row):
    columns = MILLISECONDS + RATIOS + LATENCIES
    cells = (f"{row[c]:.2f}" if c in row else "" for c in columns) if row else columns
    print(f"{title:14}" + "".join(f"{x:>{max(len(c), 7) + 2}}" for c, x in zip(columns, cells, strict=True)))


def parse_arguments():
    parser = argparse.ArgumentParser(description="Time the CPU back end beside Halide and NumPy.")
    parser.add_argument("names", nargs="*", metavar="NAME", help="kernels of halide_peers.py (default: all)")
    parser.add_argument("--rounds", type=int, default=15)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    parser.add_argument("--threads", type=int, default=cores)
    parser.add_argument("--tune", type=float, default=10, help="seconds for each kernel, or 0 not to")
    parser.add_argument("--cpu-time", action="store_true", help="count processor time, summed over threads")
    args = parser.parse_args()
    if min(args.rounds, args.threads) < 1 or args.tune < 0:
        parser.error("--rounds and --threads must be at least 1, and --tune at least 0")
    return parser, args


def main():
    parser, args = parse_arguments()
    for library in ("HL", "WORKBENCH", "OPENBLAS", "OMP"):  # before NumPy is imported
        os.environ[f"{library}_NUM_THREADS"] = str(args.threads)
    from support.peer_fusions import DEFINITIONS, peer_fusion
    from workbench.backends import cpu

    if unknown := [name for name in args.names if name not in DEFINITIONS]:
        parser.error(f"no such kernel: {', '.join(unknown)}. There are {', '.join(DEFINITIONS)}")
    warm = peer_fusion("softmax")
    warm.auto_schedule("cpu")
    warm.run(backend="cpu")

    sys.stdout.reconfigure(line_buffering=True)
    print(f"{cpu.device_name()}, threads: {args.threads}, ms of {'CPU' if args.cpu_time else 'wall'} time")
    show("", None)
    rows, clock = {}, time.process_time if args.cpu_time else time.perf_counter
    for name in args.names or DEFINITIONS:
        rows[name] = measure(name, args, clock)
        show(name, rows[name])
    if peers := [row for name, row in rows.items() if name != OUTSIDE_THE_MEAN]:
        means = {c: statistics.geometric_mean(row[c] for row in peers) for c in RATIOS if c in peers[0]}
        show(f"mean of {len(peers)}", means)
    print(f"import workbench: {import_milliseconds(clock):.0f} ms over NumPy")


if __name__ == "__main__":
    main()
