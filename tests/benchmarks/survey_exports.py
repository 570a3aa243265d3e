"""Lower `nvfuser_direct` exports in the real nvFuser, and compare its loops and inline positions with ours.

It needs g++ and a Python that has nvFuser's wheel, but no GPU. docs/reference/performance.md has the set-up.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from collections import Counter
from dataclasses import asdict
from pathlib import Path

import workbench as wb
from workbench.compilers.nvfuser import CARDS, worker
from workbench.compilers.nvfuser.install import cpp_compiler

HERE = Path(__file__).parent
RECORDED = [HERE.parent / "data" / name for name in ("conformance.jsonl", "allocation.jsonl")]
KINDS = {"i": "iteration", "r": "reduction", "b": "broadcast"}
PARALLEL = {"S": "Serial", "V": "Vectorize", "UR": "Unroll", "US": "Unswitch"}
PARALLEL |= {f"{level}Idx.{x}": f"{level[0].upper()}ID{x}" for level in ("block", "thread") for x in "xyz"}
AXIS = re.compile(rf"([irb?])({'|'.join(PARALLEL)})\d+\{{([^}}]*)\}}")
LEAST_SHARE = 0.95


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", type=Path, help="the Python that has nvfuser_direct")
    parser.add_argument(
        "files", nargs="*", type=Path, default=RECORDED, help="texts to paste, or .jsonl cases"
    )
    parser.add_argument("--auto", action="store_true", help="give each an automatic CUDA schedule first")
    parser.add_argument("--every", type=int, default=1, help="take every Nth case")
    args = parser.parse_intermixed_args()

    counts = Counter()
    with tempfile.TemporaryDirectory() as folder, start_nvfuser(args.python, Path(folder)) as nvfuser:
        for case in read_cases(args.files)[:: args.every]:
            verdict, why = judge(case, nvfuser, args.auto)
            counts[verdict] += 1
            if why:
                print(f"{verdict:9}{case['id']}: {' '.join(why.split())[:300]}", flush=True)
    print(dict(counts.most_common()))
    written = counts["lowers"] + counts["DIFFERS"] + counts["FAILS"]
    sys.exit(counts["DIFFERS"] > 0 or counts["lowers"] < LEAST_SHARE * written)


def read_cases(paths):
    cases = []
    for path in paths:
        if path.suffix == ".jsonl":
            cases += map(json.loads, path.read_text().splitlines())
        else:
            cases.append({"id": path.stem, "source": path.read_text(), "expect": {}})
    return cases


def start_nvfuser(python, folder):
    card = [cpp_compiler(), asdict(CARDS["H100"])]
    return subprocess.Popen(
        [python.absolute(), "-I", HERE.absolute() / "lower_scripts.py", worker.__file__, json.dumps(card)],
        cwd=folder,
        env=os.environ | {"NVFUSER_NUM_THREADS": "1"},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
    )


def judge(case, nvfuser, is_automatic):
    """A verdict, and its reason. A faulty schedule is one that nvFuser refuses in its original text too."""
    fusion = wb.paste(case["source"])
    if fusion.stopped:
        return "stopped", None
    if is_automatic:
        fusion.auto_schedule("cuda")
    try:
        script = fusion.export("nvfuser_direct")
    except wb.Error as error:
        return "refused", str(error)
    print(json.dumps(script), file=nvfuser.stdin, flush=True)
    answer = json.loads(nvfuser.stdout.readline())
    is_faulty = case["expect"].get("lowers") is False and not is_automatic
    if answer["error"] and not is_faulty:
        return "FAILS", answer["error"]
    ours = wb.paste(script) if is_automatic else fusion  # an automatic schedule is adapted to nvFuser
    if why := difference(ours.describe()["tensors"], answer["tensors"], "manual_execute" in script):
        return "DIFFERS", why
    if is_faulty:
        return (
            ("faulty", None) if answer["error"] else ("DIFFERS", "The export has lost the schedule's fault.")
        )
    return "lowers", None


def difference(ours, printed, is_scheduled):
    """Only extents that nvFuser prints as numbers count. An unscheduled fusion has nothing to compare."""
    for name in ours.keys() & printed.keys() if is_scheduled else ():
        tensor, axes = ours[name], AXIS.findall(printed[name])
        loops = [(KINDS.get(kind), PARALLEL[parallel], extent) for kind, parallel, extent in axes]
        is_same = len(loops) == len(tensor["loop"]) and all(
            kind in (None, axis["kind"])
            and parallel == axis["parallel"]
            and (not extent.isdigit() or isinstance(axis["extent"], str) or int(extent) == axis["extent"])
            for (kind, parallel, extent), axis in zip(loops, tensor["loop"], strict=True)
        )
        position = re.search(r"ca_pos\( (\d+) \)", printed[name])
        if not is_same or int(position[1] if position else 0) != tensor["inline_position"]:
            return f"{name} is {printed[name]} there, and here {tensor}"
    return None


if __name__ == "__main__":
    main()
