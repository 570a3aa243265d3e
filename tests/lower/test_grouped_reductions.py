"""`group_reductions` and `Group` axes: their values, nvFuser's rules for them, and their text."""

import json
import random

import numpy as np
import pytest

import workbench as wb
from support.paths import DATA
from support.random_fusions import verdict
from support.random_meshes import DrawWithGroups
from support.round_trips import read_back

# What nvFuser 0.2.36 made of each C++ text; see `support/record_groups.py`.
RECORDED = [json.loads(line) for line in (DATA / "groups.jsonl").read_text().splitlines()]


def pair(is_grouped=True):
    f = wb.Fusion()
    x = f.input("x", (3, 2, 10))
    total, peak = wb.sum(x, [0, 2], name="total"), wb.max(wb.cast(x, "float64"), [0, 2], name="peak")
    f.output(wb.add(total, peak, name="y"))
    if is_grouped:
        f.group_reductions([total, peak])
    return f


def on_the_grid(f):
    partial = f["total"].split(2, 4).propagate().rfactor([2], name="partial")
    f.parallelize_like(partial.parallelize(0, "BIDx").parallelize(3, "TIDx"))
    f["total"].parallelize(1, "Group")
    f["peak"].parallelize(1, "Group")
    f.inline_most()
    return f


@pytest.mark.parametrize("row", RECORDED, ids=lambda row: row["name"])
def test_nvfuser_accepts_and_refuses_the_same_groups_at_the_same_stage(row):
    f = wb.paste(row["cpp"])
    kinds = [] if f.stopped else [problem.kind for problem in f.kernel().problems]
    assert ("ir" if f.stopped else "cuda" if kinds else None) == row.get("refused")
    assert set(kinds) <= {"illegal-grouping"}


@pytest.mark.parametrize("name", ["grid_pair", "rfactor", "inlined_rows", "welford_broadcast"])
def test_nvfusers_own_ir_is_read_and_printed_again(name):
    [row] = [row for row in RECORDED if row["name"] == name]
    f = wb.paste(row["ir"])
    assert not f.stopped
    assert f.check().ok
    assert len(f._state.reduction_groups) == row["ir"].count("GroupedReductionOp")
    statements = row["ir"].partition("%kernel {")[2].partition("TransformPrinter")[0]
    assert statements.split() == f.ir().partition("%kernel_math {")[2].partition("} // %")[0].split()


@pytest.mark.parametrize("backend", ["cpu", "simulator"])
def test_a_group_gives_numpys_values_with_one_grid_sync(backend):
    f = on_the_grid(pair())
    [x] = f.example_inputs()
    np.testing.assert_allclose(f.run(x, backend=backend)[0], x.sum((0, 2)) + x.max((0, 2)), rtol=1e-5)
    assert len(f.kernel().program.kernels) == 2
    assert any("groups 4 reductions for total and peak" in note for note in f.kernel().notes)


def test_ungrouped_reductions_each_take_a_grid_sync():
    f = pair()
    f.parallelize_like(f["total"].parallelize(0, "BIDx"))
    f.ungroup_reductions("peak")
    assert len(f.kernel().program.kernels) == 3


@pytest.mark.parametrize("form", ["python", "cpp", "ir", "saved"])
def test_a_group_survives_each_text(form):
    f = on_the_grid(pair())
    again = read_back(f, form)
    assert list(map(len, again._state.reduction_groups)) == [2, 2]
    assert again.ir().count("iG") == f.ir().count("iG") > 0
    assert len(again.kernel().program.kernels) == 2


def test_inlining_stops_outside_a_group_axis():
    f = wb.Fusion()
    total = wb.sum(f.input("x", (3, 4, 8)), 2, name="total").parallelize(1, "Group")
    f.output(-total)
    f.inline_most()
    assert (total.inline_position, f.why(total).rule) == (1, "grouped")


def test_the_picture_and_the_indices_name_the_group():
    f = on_the_grid(pair())
    assert "grouped with peak" in f.svg()
    assert "total is grouped with peak" in str(f.indices("total"))


def test_a_step_that_would_break_a_group_is_refused():
    f = pair()
    with pytest.raises(wb.Error, match="while they are grouped"):
        f["total"].rfactor(keep=[2])


@pytest.mark.parametrize("name", ["grid_triple", "iterations_17", "iterations_pointwise", "split_afterwards"])
def test_the_fix_of_a_broken_rule_works(name):
    f = wb.paste(next(row["cpp"] for row in RECORDED if row["name"] == name))
    f.apply(f.kernel().problems[0].fixes[0])
    assert not f.kernel().problems


def test_random_groups_give_right_values():
    draws = [DrawWithGroups(random.Random(seed)) for seed in range(12)]
    assert sum(verdict(x.fusion) == "ok" and "grouped reductions" in x.features for x in draws) >= 2


def test_a_group_axis_that_is_now_refused_still_opens_from_a_saved_file(tmp_path):
    f = wb.Fusion()
    total = f.output(wb.sum(f.input("x", ("M", 8)), 1))
    for axis, reason in enumerate(["extent M is not a constant", "it is a reduction"]):
        with pytest.raises(wb.Error, match=reason):
            total.parallelize(axis, "Group")
    total.parallelize(1, "Unswitch")
    f.save(path := tmp_path / "old.fusion.json")
    path.write_text(path.read_text().replace("Unswitch", "Group"))
    assert wb.load(path).check().ok


def test_a_member_of_a_group_cannot_be_placed_on_its_own():
    f = wb.Fusion()
    x = f.input("x", (6, 4, 5))
    total, peak = wb.sum(x, [0]), wb.max(x, [0])
    y = f.output(total + peak)
    f.group_reductions([total, peak])
    with pytest.raises(wb.Error, match="none of them can be placed on its own"):
        peak.compute_at(y, 2)
