"""The fusions that a snapshot records: samples, the manual's and the notebooks' examples, and fuzz seeds.

Each group yields (name, function that builds the fusion). Samples come from this checkout, so that two
commits are given the same ones. The generators in `support` are those of the commit being recorded.
"""

import ast
import contextlib
import hashlib
import io
import json
import random
import re
from functools import partial
from pathlib import Path

import numpy as np

import workbench as wb
from support import gpu_schedules, peer_fusions, random_stages
from support.random_definitions import Definition
from support.random_fusions import Draw
from support.random_halide import Pipeline
from support.random_placements import random_placement

ROOT = Path(__file__).parents[2]
DATA = ROOT / "tests" / "data"
TARGETS = ("cuda", "cpu")
# What follows from a measurement differs from run to run.
_MEASURES = re.compile(r"\.(time|tune|explore|minimize)\(|wb\.(compare|sweep)\(")


def recorded():
    for file in ("conformance", "allocation", "dumps"):
        for case in map(json.loads, (DATA / f"{file}.jsonl").read_text(encoding="utf-8").splitlines()):
            yield case["id"], partial(wb.paste, case["source"])


def reproducers():
    for path in sorted((DATA / "reproducers").glob("*.txt")):
        read = partial(wb.paste, path.read_text(encoding="utf-8"))
        yield path.stem, read
        yield from ((f"{path.stem}-{target}", partial(_automatic, read, target)) for target in TARGETS)
    for path in sorted((DATA / "saved").glob("*.fusion.json")):
        yield path.name, partial(wb.load, path)


def texts_in_tests():
    """Each string of several lines in the tests that holds a program, named by its digest."""
    trees = (ast.parse(path.read_text(encoding="utf-8")) for path in (ROOT / "tests").rglob("*.py"))
    constants = (node.value for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Constant))
    for text in sorted({value for value in constants if isinstance(value, str) and value.count("\n") > 3}):
        with contextlib.suppress(wb.Error):
            if (fusion := wb.paste(text)).outputs:
                yield hashlib.sha256(text.encode()).hexdigest()[:12], fusion.copy


def examples():
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]:
        blocks = re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)
        yield from _fusions_left_by(page.stem, blocks)
    for path in sorted((ROOT / "notebooks").rglob("*.ipynb")):
        cells = json.loads(path.read_text(encoding="utf-8"))["cells"]
        code = ["".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"]
        yield from _fusions_left_by(path.stem, code)


def _fusions_left_by(title, blocks):
    """Run the statements that measure nothing, and give each fusion that a block has made or changed."""
    namespace, seen = {}, set()
    for number, block in enumerate(blocks):
        if block.startswith("%%repro"):
            yield f"{title}-{number}", partial(wb.paste, block.partition("\n")[2])
            continue
        for statement in ast.parse(re.sub(r"(?m)^%.*", "", block)).body:
            if not _MEASURES.search(code := ast.unparse(statement)):
                # A statement may need one that was left out.
                with contextlib.suppress(Exception), contextlib.redirect_stdout(io.StringIO()):
                    exec(code, namespace)
        for name, value in list(namespace.items()):
            if isinstance(value, wb.Fusion) and (value, value.step) not in seen:
                seen.add((value, value.step))
                yield f"{title}-{number}-{name}", value.copy


def benchmarks():
    for name in peer_fusions.DEFINITIONS:
        build = partial(peer_fusions.peer_fusion, name)
        yield from ((f"{name}-{target}", partial(_automatic, build, target)) for target in TARGETS)
    for schedules in gpu_schedules.SCHEDULES.values():
        yield from ((schedule.__name__, schedule) for schedule in schedules)


def fuzz():
    for seed in range(200):
        yield f"schedule-{seed}", lambda seed=seed: Draw(random.Random(seed)).fusion
    for seed in range(60):
        yield f"placement-{seed}", lambda seed=seed: random_placement(seed)[0]
        yield f"stages-{seed}", partial(_rewritten_stages, seed)
    for seed in range(25):
        yield f"halide-{seed}", lambda seed=seed: wb.paste(Pipeline(seed).cpp())
    for seed in range(60):
        for target in TARGETS:
            yield f"automatic-{seed}-{target}", partial(_automatic, partial(_definition, seed), target)


def _definition(seed):
    return Definition(random.Random(seed)).fusion


def _automatic(build, target):
    fusion = build()
    fusion.auto_schedule(target)
    return fusion


def _rewritten_stages(seed):
    rng = np.random.default_rng(seed)
    fusion = random_stages.random_pipeline(rng)[0]
    for when in ["early"] * 12 + ["late"] * 6:
        with contextlib.suppress(wb.Error):
            random_stages.random_rewrite(rng, fusion, when)
    return fusion


GROUPS = {
    group.__name__: group for group in (recorded, reproducers, texts_in_tests, examples, benchmarks, fuzz)
}
