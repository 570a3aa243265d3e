import workbench as wb
from workbench.inspector import StateView, describe_fix, fix_cost
from workbench.ir.domain import ParallelType
from workbench.schedule.primitives.loops import Parallelize, SplitAxis


def squeezed():
    f = wb.Fusion()
    scale = wb.exp(f.input("row", (1, 96)), name="scale")
    shift = wb.broadcast(wb.squeeze(scale, [0], name="flat"), [True, False], name="shift")
    f.output(wb.add(wb.mul(f.input("x", (40, 96)), scale), shift, name="y"))
    f.inline_most()
    return f


def transposed():
    f = wb.Fusion()
    t = wb.neg(f.input("x", (16, 16)), name="t").parallelize(0, "TIDx")
    f.output(wb.exp(t, name="y")).parallelize(1, "TIDx")
    return f


def test_each_way_to_inline_does_inline_and_says_whether_nvfuser_has_it():
    f = squeezed()
    fixes = f.why("scale").fixes
    for fix in fixes:
        (fixed := f.copy()).apply(fix)
        assert fixed["scale"].inline_position > 0
        assert len(fixed.segments()) == 1
    aware, bypassed, reordered = (describe_fix(StateView(f), fix) for fix in fixes)
    assert aware.lacking == "nvFuser lacks the consumer_aware policy."
    assert bypassed.lacking == "nvFuser lacks bypass_squeezes."
    assert reordered.lacking == ""
    assert reordered.does.startswith("Undo all inlining, then make loop 0 of scale its innermost, then")


def test_the_cost_of_inlining_is_the_work_that_is_repeated():
    f = squeezed()
    fix = f.why("scale").fixes[0]
    assert "Each element of scale is computed 40 times, not once." in fix_cost(StateView(f), fix)
    f.apply(fix)
    assert f.check().counts.set_index("tensor").recomputation["scale"] == 40


def test_the_cost_of_a_sync_is_its_memory_and_its_barrier_or_kernel():
    f = transposed()
    view, (shared, cut) = StateView(f), f.kernel().problems[0].fixes
    assert describe_fix(view, shared)[1:] == (
        "Keep t in shared memory, where the whole block can read it.",
        "",
    )
    assert "Shared memory per block goes from 0 B to 1 KiB." in fix_cost(view, shared)  # 16 * 16 floats
    assert "block syncs goes from 0 to 1." in fix_cost(view, shared)
    assert "kernels goes from 1 to 2. Temporary global memory goes from 0 B to 1 KiB." in fix_cost(view, cut)
    assert "segment_set" in describe_fix(view, cut).lacking
    assert "incorrect" not in fix_cost(view, shared) + fix_cost(view, cut)


def test_a_fix_that_leaves_a_fault_or_no_kernel_says_so():
    f = transposed()
    assert "still incorrect: missing-sync" in fix_cost(StateView(f), SplitAxis(f["y"]._id, 0, 2))
    wide = wb.Fusion()
    y = wide.output(wb.neg(wide.input("x", (4096,))))
    step = Parallelize(y._id, 0, ParallelType.TIDX)
    assert fix_cost(StateView(wide), step).startswith(
        "After this fix, the schedule cannot be lowered. This kernel cannot be launched"
    )


def test_nvfuser_is_not_mentioned_for_stages():
    f = wb.Fusion()
    table, picks = f.input("table", (10,)), f.input("picks", (4,), "int32")
    f.output(wb.compute([4], lambda i: table[picks[i]], name="y"))
    clamp = f.indirect_loads()[0].fixes[0]
    assert describe_fix(StateView(f), clamp)[1:] == (
        "Let an index of y that is out of bounds read the nearest element.",
        "",
    )
    assert "a minimum and a maximum" in fix_cost(StateView(f), clamp)


def test_any_other_step_is_described_by_its_docstring():
    f = transposed()
    assert (
        describe_fix(StateView(f), SplitAxis(1, 0, 2)).does
        == "Split one loop into an outer and an inner one."
    )
