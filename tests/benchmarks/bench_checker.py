"""The cost of `f.check()`, as a ratio to a plain run of the same schedule on the CPU in the same process.

Each case has a process of its own, so that its peak memory is its own. Times are CPU time, summed over
threads. The check's includes compiling, as a user's first check does. The run's does not.

    python tests/benchmarks/bench_checker.py matmul:512 softmax:2048 saved.fusion.json
"""

import argparse
import multiprocessing
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor

import workbench as wb

CASES = ["matmul:512", "matmul:1024", "softmax:8192"]
BUILDERS = {
    "matmul": lambda f, n: wb.matmul(f.input("a", (n, n)), f.input("b", (n, n))),
    "softmax": lambda f, n: wb.softmax(f.input("x", (n, n))),
}


def fusion_of(case):
    """A saved fusion as it is, or a kernel of this size with its automatic CUDA schedule."""
    if case.endswith(".json"):
        return wb.load(case)
    name, size = case.split(":")
    f = wb.Fusion()
    f.output(BUILDERS[name](f, int(size)))
    f.auto_schedule("cuda")
    return f


def cpu_seconds(action):
    start = time.process_time()
    action()
    return time.process_time() - start


def measure(case):
    f = fusion_of(case)
    inputs = f.example_inputs()

    def check():
        report = f.check(*inputs, backend="cpu")
        assert report.ok, report

    checking = cpu_seconds(check)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    running = min(cpu_seconds(lambda: f.run(*inputs, backend="cpu")) for _ in range(3))
    return f"{checking:8.2f} {running * 1e3:8.1f} {checking / running:10.0f} {peak / 1e6:9.0f}  {case}"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", default=CASES, help="matmul:N, softmax:N or a saved fusion")
    cases = parser.parse_args().cases
    print("check, s  run, ms  check/run  peak, MB  case")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as processes:
        for row in processes.map(measure, cases):
            print(row, flush=True)


if __name__ == "__main__":
    main()
