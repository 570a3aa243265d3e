"""Inlining, the ID graphs and loop promotion, against nvFuser's recorded times on the same fusions.

    python tests/benchmarks/bench_analysis.py [TIMES.jsonl]

Each time is the least CPU time of a few runs, in milliseconds, with nothing cached.
"""

import json
import sys
import time
from pathlib import Path

import pandas as pd

import workbench as wb
from workbench.analysis.id_model.graphs import Mode, id_graph
from workbench.analysis.promotion.loop_promotion import loop_promotion

RECORDED = Path(__file__).parents[1] / "data" / "nvfuser_times.jsonl"
RUNS = 5


def milliseconds(work):
    start = time.process_time()
    work()
    return (time.process_time() - start) * 1e3


def analyse(state):
    for mode in Mode:
        id_graph(state, mode)
    loop_promotion(state)


def one_run(source):
    whole = milliseconds(lambda: wb.paste(source).describe())
    f = wb.paste(source.replace("inlineMost();", ""))
    if f.stopped:
        sys.exit(f"The paste stopped. {f.stopped}")
    inlining = milliseconds(f.inline_most)
    return {"inlining": inlining, "graphs": milliseconds(lambda: analyse(f._state)), "paste+describe": whole}


def measure(case):
    ours = pd.DataFrame([one_run(case["source"]) for _ in range(RUNS)]).min()
    theirs = case["inline_most_ms"] + case["id_model_ms"]
    ratio = (ours["inlining"] + ours["graphs"]) / theirs
    return {"tensors": case["tensors"], **ours, "nvFuser inlining+graphs": theirs, "ours/nvFuser": ratio}


def main():
    path = Path(sys.argv[1]) if len(sys.argv) > 1 else RECORDED
    table = pd.DataFrame([measure(json.loads(line)) for line in path.read_text().splitlines()])
    print(table.round(2).to_string(index=False))
    small, large = table.iloc[-2], table.iloc[-1]
    growth = large["paste+describe"] / small["paste+describe"]
    print(
        f"paste+describe takes {growth:.1f}x as long on {large.tensors:.0f} tensors as on {small.tensors:.0f}"
    )


if __name__ == "__main__":
    main()
