
import pytest

import workbench as wb


def forwarded_outer_split():
    f = wb.Fusion()
    row = wb.neg(f.input("x", (7,)), name="row")
    wide = wb.broadcast(row, [True, False], name="wide")
    out = f.output(wb.add(wide, f.input("y", (5, 7)), name="out"))
    out.merge(0).split(0, 4, inner=False).propagate()
    row.inline_at(1)
    wide.inline_at(1)
    return f


def merged_broadcast():
    """The halves of a split broadcast are merged with real axes, and only the outer merge is inlined."""
    f = wb.Fusion()
    small = wb.neg(f.input("x", (3, 1, 1, 5)), name="small")
    out = f.output(wb.add(small, f.input("y", (3, 20, 30, 5)), name="out"))
    out.merge(1).split(1, 128, inner=False).merge(2).merge(0).propagate()
    small.inline_at(1)
    return f


def extents(f, name):
    return f.describe()["tensors"][name]["promoted_extents"]


def test_each_promoted_loop_names_its_step_and_its_broadcast():
    table = forwarded_outer_split().promotions()
    assert list(table.tensor) == ["row", "row", "wide", "wide"]
    assert list(table.extent) == [4, 2, 4, 2]
    assert list(table.promoted_extent) == [4, 9, 4, 9]
    assert list(table.step) == [3, 4, 2, 2]
    assert table.because.str.fullmatch(r"b\d+ of wide is resolved to i\d+ of out").all()


def test_each_step_can_be_viewed():
    f = forwarded_outer_split()
    first = f.promotions(step=1)
    assert first[["tensor", "extent", "promoted_extent"]].values.tolist() == [["wide", 1, 5]]
    reaches_inner = [f.promotions(step).axis.str.startswith("row:1").any() for step in range(1, 6)]
    assert reaches_inner == [False, False, False, True, True]


def test_nothing_is_promoted_before_inlining():
    f = merged_broadcast()
    f.undo()
    assert f.promotions().empty
    assert wb.Fusion().promotions(step=5).empty


@pytest.mark.parametrize("step", [0, 6, "two"])
def test_a_step_that_does_not_exist_is_refused(step):
    with pytest.raises(wb.Error, match="step"):
        merged_broadcast().promotions(step)


def test_a_needless_promotion_is_flagged_with_its_cost_and_a_fix():
    f = merged_broadcast()
    assert extents(f, "small") == [384, 25]
    [needless] = f.diagnostics()
    assert "small holds 25 cells where 5 would do" in needless.message
    f.apply(needless.fixes[0])
    assert extents(f, "small") == [384, 5]
    assert f.diagnostics() == []


def test_minimal_promotion_keeps_what_the_values_need():
    f = forwarded_outer_split()
    f.set_promotion("minimal")
    assert extents(f, "row") == extents(f, "wide") == [4, 9]


def test_minimal_promotion_keeps_threads_aligned():
    f = merged_broadcast()
    f.parallelize_like(f["out"].parallelize(1, "TIDx"))
    f.set_promotion("minimal")
    assert extents(f, "small") == [384, 25]


def test_the_policy_is_saved_and_undone(tmp_path):
    f = merged_broadcast()
    f.set_promotion("minimal")
    f.save(tmp_path / "f.fusion.json")
    assert extents(wb.load(tmp_path / "f.fusion.json"), "small") == [384, 5]
    f.undo()
    assert extents(f, "small") == [384, 25]
    with pytest.raises(wb.Error, match="no promotion policy 'least'"):
        f.set_promotion("least")
