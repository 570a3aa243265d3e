"""The answers of the real nvFuser 0.2.36, recorded for 621 fusions and schedules."""

import json

import pytest

import workbench as wb
from support.paths import DATA

RECORDED = DATA / "conformance.jsonl"
CASES = [json.loads(line) for line in RECORDED.read_text().splitlines()]


def cases(with_key):
    return pytest.mark.parametrize(
        "case", [c for c in CASES if with_key in c["expect"]], ids=lambda c: c["id"]
    )


def as_sets(groups):
    return {frozenset(group) for group in groups}


@cases("tensors")
def test_loops_positions_promotions_and_sets_are_nvfusers(case):
    f = wb.paste(case["source"])
    assert f.stopped is None
    described = json.loads(json.dumps(f.describe()))
    for name, expected in case["expect"]["tensors"].items():
        assert {key: described["tensors"][name][key] for key in expected} == expected, name
    for mode, groups in case["expect"]["partitions"].items():
        assert as_sets(described["partitions"][mode]) == as_sets(groups), mode
    assert all(f.promotions().because)
    assert {found.kind for found in f.diagnostics()} <= {"needless-promotion"}
    assert _steps_4_and_5_change_an_extent(f) == ("steps_4_5" in case.get("tags", ()))


@cases("rejected")
def test_a_paste_stops_at_the_line_where_nvfuser_throws(case):
    assert wb.paste(case["source"]).stopped.line == case["expect"]["rejected"]["line"]


def _steps_4_and_5_change_an_extent(f):
    third = f.promotions(step=3).set_index("axis").promoted_extent
    final = f.promotions()
    return any(row.promoted_extent != third.get(row.axis, row.extent) for row in final.itertuples())
