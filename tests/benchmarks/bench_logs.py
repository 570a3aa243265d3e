"""Pasting a whole log of nvFuser's, against merely parsing each of its prints.

    python tests/benchmarks/bench_logs.py [LOG ...]

With no argument it takes the recorded logs. Each time is the least CPU time of a few runs, in seconds.
"""

import gzip
import sys
import time
from pathlib import Path

import pandas as pd

import workbench as wb
from workbench.frontend.nvfuser.dump import parse
from workbench.frontend.nvfuser.log.sections import sections
from workbench.frontend.text.markup import regions

RECORDED = Path(__file__).parents[1] / "data" / "logs" / "mixes"
RUNS = 3


def seconds(work):
    start = time.process_time()
    work()
    return time.process_time() - start


def parse_every_print(text):
    for section in (section for region in regions(text) for section in sections(region)):
        if section.is_print:
            parse(section.lines, section.line)


def measure(path):
    data = path.read_bytes()
    text = (gzip.decompress(data) if path.suffix == ".gz" else data).decode()
    f = wb.paste(text)
    if f.stopped:
        sys.exit(f"The paste of {path.name} stopped. {f.stopped}")
    paste = min(seconds(lambda: wb.paste(text)) for _ in range(RUNS))
    parsing = min(seconds(lambda: parse_every_print(text)) for _ in range(RUNS))
    counts = {"MB": len(text) / 1e6, "segments": len(f.segments()), "steps": f.step}
    return {"log": path.name, **counts, "paste": paste, "parsing": parsing, "paste/parsing": paste / parsing}


def main():
    paths = list(map(Path, sys.argv[1:])) or [*sorted(RECORDED.glob("*.usual.*")), *RECORDED.glob("*.all.*")]
    print(pd.DataFrame(map(measure, paths)).round(2).to_string(index=False))


if __name__ == "__main__":
    main()
