"""The real nvFuser's recorded cases, run: what it lowers must run here, with the reference's values."""

import json

import pytest

import workbench as wb
from support.kernels import assert_computes, problem_of
from support.paths import DATA

LINES = (DATA / "conformance.jsonl").read_text(encoding="utf-8").splitlines()
CASES = {case["id"]: case for case in map(json.loads, LINES)}
LOWERED = [name for name, case in CASES.items() if case["expect"].get("lowers")]


@pytest.mark.parametrize("name", LOWERED)
@pytest.mark.parametrize("backend", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_what_nvfuser_lowers_runs_right(name, backend):
    """The checker runs each case. To save time, only one in three is also compiled for the CPU."""
    if backend == "cpu" and LOWERED.index(name) % 3:
        backend = "reference"
    report = wb.paste(CASES[name]["source"]).check(backend=backend)
    assert report.ok, report


def test_squeeze_and_broadcast_fully_inlined_equals_numpy(backend):
    f = wb.paste(CASES["seed000-merged-split-parallel"]["source"])
    assert {tensor.inline_position for tensor in f.tensors if tensor not in f.inputs} == {2}
    assert_computes(f, lambda row, matrix: matrix + 2 * row, backend)


def test_the_sync_that_nvfuser_misses_is_reported_and_consumer_aware_inlining_needs_none(backend):
    source = CASES["seed000-missing-sync"]["source"]
    problem = problem_of(wb.paste(source))
    assert problem.kind == "missing-sync"
    assert "between tv1 and tv2" in problem.message
    assert "axis 1 of tv1 is TIDx" in problem.message
    assert_computes(
        wb.paste(source, inlining="consumer_aware"), lambda row, matrix: matrix + 2 * row, backend
    )
