"""Run random schedules, and report the share that is accepted, by feature. Any wrong result fails it."""

import argparse
import random
import sys
import traceback
from collections import Counter
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import pandas as pd

sys.path.insert(0, str(Path(__file__).parents[1]))
from support.random_copies import DrawWithBoxes, DrawWithCopies, DrawWithTiles
from support.random_fusions import Draw, verdict
from support.random_in_place import InPlaceDraw
from support.random_layouts import LayoutDraw
from support.random_meshes import DrawOnMesh, DrawWithGroups
from support.random_ordered import SpecialOpsDraw

KINDS = {
    "common": [Draw, LayoutDraw] * 4,
    "copies": [DrawWithCopies, DrawWithCopies, DrawWithTiles, DrawWithBoxes],
    "groups": [DrawWithGroups],
    "meshes": [DrawOnMesh],
    "special-ops": [SpecialOpsDraw, SpecialOpsDraw, SpecialOpsDraw, InPlaceDraw],
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=1000)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--backend", default="cpu")
    parser.add_argument("--simulate-up-to", type=int, default=16, metavar="THREADS")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--only", choices=KINDS, help="draw only schedules of one kind")
    args = parser.parse_args()

    seeds = range(args.first, args.first + args.cases)
    with get_context("spawn").Pool(args.jobs, maxtasksperchild=40) as pool:
        kinds = KINDS[args.only] if args.only else [kind for group in KINDS.values() for kind in group]
        judged = partial(judge, backend=args.backend, simulate_up_to=args.simulate_up_to, kinds=kinds)
        results = pool.map(judged, seeds, chunksize=25)
    rows = [(feature, kind == "ok") for features, kind in results for feature in ("all", *features)]
    table = (
        pd.DataFrame(rows, columns=["feature", "ok"]).groupby("feature").ok.agg(cases="size", accepted="mean")
    )
    kinds = Counter(kind for _, kind in results)
    print(table.round(3).to_string(), dict(kinds.most_common()), sep="\n")
    sys.exit(kinds["FAILED"] > 0)


def judge(seed, backend, simulate_up_to, kinds):
    try:
        draw = kinds[seed % len(kinds)](random.Random(seed))
        return draw.features, verdict(draw.fusion, backend, simulate_up_to)
    except Exception:
        print(f"seed {seed} FAILED\n{traceback.format_exc(-3)}", flush=True)
        return (), "FAILED"


if __name__ == "__main__":
    main()
