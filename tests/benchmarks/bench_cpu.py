"""GPU-style schedules on the CPU back end, beside hand-scheduled Halide and NumPy.

    python tests/benchmarks/bench_cpu.py [NAME ...] [--rounds N] [--threads N] [--cpu-time]

Each figure is the least of the rounds, with the contenders interleaved. All of them allocate their output in
every call, and Halide has as many threads as the workbench. On a busy machine, use --cpu-time.
"""

import argparse
import math
import os
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))

from halide_peers import PEERS

from support.gpu_schedules import SCHEDULES
from workbench.backends import cpu


def least_times(functions, inputs, rounds, clock):
    least = [math.inf] * len(functions)
    for _ in range(rounds):
        for number, function in enumerate(functions):
            start = clock()
            function(*inputs)
            least[number] = min(least[number], clock() - start)
    return least


def measure(name, rounds, clock):
    """Prints a row for each schedule of the peer's kernel, and gives their ratios to Halide."""
    peer = PEERS[name]
    inputs = peer.inputs(np.random.default_rng(0))
    ours, first_calls = [], []
    for schedule in SCHEDULES[name]:
        ours.append(partial(schedule().run, backend="cpu"))
        start = clock()
        [result] = ours[-1](*inputs)
        first_calls.append(clock() - start)
        peer.verify(result, *inputs)
    numpy, halide, *times = least_times([peer.numpy, peer.halide(), *ours], inputs, rounds, clock)
    for schedule, first, seconds in zip(SCHEDULES[name], first_calls, times, strict=True):
        figures = "".join(f"{value * 1e3:11.1f}" for value in (first - seconds, numpy, halide, seconds))
        print(f"{schedule.__name__:20}{figures}{seconds / halide:11.2f}", flush=True)
    return [seconds / halide for seconds in times]


def main():
    parser = argparse.ArgumentParser(description="Time the CPU back end beside Halide and NumPy.")
    parser.add_argument(
        "names", nargs="*", metavar="NAME", help=f"any of {', '.join(SCHEDULES)} (default: all)"
    )
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--threads", type=int, default=cpu.thread_count())
    parser.add_argument(
        "--cpu-time", action="store_true", help="count processor time, summed over the threads"
    )
    args = parser.parse_args()
    if unknown := [name for name in args.names if name not in SCHEDULES]:
        parser.error(f"no such kernel: {', '.join(unknown)}")
    if min(args.rounds, args.threads) < 1:
        parser.error("--rounds and --threads must be at least 1")
    os.environ["HL_NUM_THREADS"] = os.environ["WORKBENCH_NUM_THREADS"] = str(args.threads)

    clock = time.process_time if args.cpu_time else time.perf_counter
    unit = f"milliseconds of {'CPU' if args.cpu_time else 'wall'} time"
    print(f"{cpu.device_name()}, threads: {args.threads}, {unit}")
    print(
        " " * 20
        + "".join(f"{title:>11}" for title in ("compile", "NumPy", "Halide", "workbench", "/ Halide"))
    )
    ratios = [ratio for name in args.names or SCHEDULES for ratio in measure(name, args.rounds, clock)]
    print(f"{'geometric mean':64}{math.prod(ratios) ** (1 / len(ratios)):11.2f}")


if __name__ == "__main__":
    main()
