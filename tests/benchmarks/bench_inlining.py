"""Propagation and inlining against the time that nvFuser's C++ took to inline the same fusions.

nvFuser's times are recorded ones, so the run also gives the cost per tensor, which should stay level.
"""

import json
import time
from pathlib import Path

import workbench as wb

RECORDED = Path(__file__).parents[1] / "data" / "nvfuser_times.jsonl"


def milliseconds(f, action):
    """The best of several tries, each on a state that has nothing cached."""
    times = []
    for _ in range(5):
        fresh = f.copy()
        fresh.outputs[0].reorder({})
        start = time.perf_counter()
        action(fresh)
        times.append(time.perf_counter() - start)
    return 1000 * min(times)


def main():
    print("tensors  nvFuser  classic  ratio  consumer_aware  propagate  classic per tensor")
    for case in map(json.loads, RECORDED.read_text().splitlines()):
        f = wb.paste(case["source"])
        f.uninline_all()
        classic = milliseconds(f, lambda f: f.inline_most())
        aware = milliseconds(f, lambda f: f.inline_most("consumer_aware"))
        propagate = milliseconds(f, lambda f: f.outputs[0].split(0, 2).propagate())
        count, peer = case["tensors"], case["inline_most_ms"]
        print(
            f"{count:7} {peer:5.0f} ms {classic:5.0f} ms {classic / peer:6.2f} {aware:12.0f} ms "
            f"{propagate:7.0f} ms {classic / count:16.2f} ms"
        )


if __name__ == "__main__":
    main()
