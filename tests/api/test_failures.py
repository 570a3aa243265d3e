"""What `check` says of a failure that the pasted text reports. The real nvFuser printed the logs."""

import pytest

import workbench as wb
from support.failures import SCRIPT, errors_of, failed_log, named_by
from support.pasting import DEFINITION

ERROR = 'RuntimeError:  INTERNAL ASSERT FAILED at "csrc/index_compute.cpp":19. No index for '


@pytest.mark.parametrize(
    ("name", "kind", "named"),
    [
        ("cross_threads", "missing-sync", ["T1", "T2"]),
        ("squeeze_and_broadcast", "missing-sync", ["T2", "T3"]),
        ("sync_and_wide_vector", "illegal-vectorize", []),
        ("vector_of_math", "illegal-vectorize", ["T1", "T0"]),
        ("vector_inlined", "illegal-vectorize", ["T3"]),
        ("self_mapped", "self-mapping", ["T0"]),
        ("many_threads", "launch-too-large", []),
    ],
)
def test_the_error_of_a_log_has_the_workbenchs_diagnosis_beside_it(name, kind, named):
    log = failed_log(name)
    f = wb.paste(log)
    report = f.check()
    [error] = errors_of(report)
    assert not report.ok
    assert log.split("\n")[error.line - 1].startswith("RuntimeError")
    assert named_by(f, error)[0] == named
    assert error.diagnosis[0].kind == kind
    assert error.diagnosis[0] in report.problems
    assert f"finds the same problem: {kind}" in error.message


def test_the_reason_why_a_producer_is_not_inlined_comes_with_fixes_that_mend_the_schedule():
    f = wb.paste(failed_log("squeeze_and_broadcast"))
    [error] = errors_of(f.check())
    assert error.why.rule == "squeezed"
    assert error.why.message in error.message
    assert len(error.fixes) > len(error.diagnosis[0].fixes)
    for fix in error.fixes:
        fixed = f.copy()
        fixed.apply(fix)
        assert fixed.kernel().problems == []


def test_a_sound_schedule_points_at_nvfusers_check():
    report = wb.paste(failed_log("grid_sum_then_use")).check()
    assert [problem.kind for problem in report.problems] == ["nvfuser-error"]
    assert not report.ok
    assert "the bug is probably in nvFuser's check" in report.summary


def test_the_error_is_about_the_logs_schedule_and_no_other(tmp_path):
    f = wb.paste(failed_log("cross_threads"))
    failed, [error] = f.step, errors_of(f.check())
    f.apply(error.fixes[0])
    f.save(tmp_path / "fixed.fusion.json")
    for each in (f, wb.load(tmp_path / "fixed.fusion.json")):
        assert (report := each.check()).problems == []
        assert f"error on line {error.line} is about the schedule as it was pasted" in report.summary
        each.goto(failed - 2)
        assert f"comes later, after step {failed}" in each.check().summary
        each.goto(failed)
        assert errors_of(each.check()) == [error]
        assert "nvFuser failed" in repr(each)


def test_an_error_with_no_log_is_listed_but_does_not_condemn_the_workbenchs_schedule():
    f = wb.paste(f"{SCRIPT}\n{ERROR}T2_l_float[iblockIdx.x8{{4}}, rS9{{8}}]")
    report = f.check()
    [error] = report.problems
    assert (report.ok, error.kind, error.line) == (True, "nvfuser-error", 7)
    assert error.tensors == ()  # the script's T2 need not be nvFuser's
    assert "only the workbench's own schedule was checked" in repr(report)
    assert "f.ask_nvfuser()" in report.summary
    assert "probably" not in report.summary


def test_a_hand_schedule_is_highlighted_where_the_error_prints_its_loops():
    schedule = "tv1->axis(1)->parallelize(ParallelType::TIDx);\n"
    f = wb.paste(f"```\n{DEFINITION}{schedule}```\n{ERROR}T1_l[ iS2{{6}}, ithreadIdx.x3{{8}} ]")
    assert named_by(f, errors_of(f.check())[0]) == (["tv1"], ["iS2", "ithreadIdx.x3"])


def test_a_dump_with_no_schedule_does_not_clear_the_one_that_failed():
    dump = "%kernel_math {\nT1_g_float[iS1{8}]\n   = -T0_g_float[iS0{8}];\n}\n"
    report = wb.paste(f"{dump}{ERROR}T1_g_float[iblockIdx.x2{{2}}, ithreadIdx.x3{{4}}]").check()
    assert not report.ok
    assert "The log does not show the schedule that failed" in report.summary


def test_a_log_is_not_ok_where_its_error_has_a_fence_of_its_own():
    dump = "%kernel_math {\nT1_g_float[iS1{8}]\n   = -T0_g_float[iS0{8}];\n}\n"
    report = wb.paste(f"```\n{dump}```\nAnd on stderr:\n```\n{ERROR}this.\n```").check()
    assert not report.ok
    assert "may come from another run" in report.summary


def test_a_complaint_is_never_answered_with_a_bare_ok():
    report = wb.paste(f"The last row is wrong.\n\n{SCRIPT}").check()
    assert report.ok
    assert report.problems == []
    assert "Line 1 of the text reports a failure" in repr(report)
    assert "Only the workbench's own schedule was checked. Ask nvFuser" in report.summary


def test_a_paste_that_stops_before_its_outputs_still_shows_the_error():
    f = wb.paste(SCRIPT.replace("dims=[1]", "dims=[5]") + "\nRuntimeError: Tried to access index 5.")
    report = f.check()
    assert [problem.kind for problem in report.problems] == ["nvfuser-error", "paste-stopped"]
    assert not report.ok


@pytest.mark.parametrize(
    ("name", "named"), [("tables_2025", ["T1", "T4"]), ("tables_among_segments_2025", ["T3", "T11"])]
)
def test_a_log_with_no_transforms_leads_to_the_uninlined_producer(name, named, tmp_path):
    wb.paste(failed_log(name)).save(tmp_path / "log.fusion.json")
    f = wb.load(tmp_path / "log.fusion.json")
    [error] = errors_of(f.check())
    assert named_by(f, error)[0] == named_by(f, error.diagnosis[0])[0] == named
    assert f"{named[0]} is not inlined" in error.message


def test_an_axis_that_an_error_names_by_itself_is_the_one_highlighted():
    f = wb.paste(failed_log("stranded_output_2025"))
    tensors, axes = named_by(f, errors_of(f.check())[0])
    assert (tensors[0], axes[0]) == ("T12", "iV113")
    f = wb.paste(failed_log("inlined_types_differ"))
    assert named_by(f, errors_of(f.check())[0]) == (["T2"], ["ithreadIdx.y4"])


def test_a_log_opens_at_the_segment_that_failed():
    log = failed_log("tables_among_segments_2025")
    log = log[: log.index("Error from segmentation group 2")] + "Error from segmentation group 0: No index."
    f = wb.paste(log)
    stages = f._history.source.log.stages
    assert stages[f._history.current.stage].title == "kernel 1 (reduction)"
    assert "on kernel 1 (reduction)" in errors_of(f.check())[0].headline
    f.redo()
    assert stages[f._history.current.stage].title == "kernel 2 (reduction)"


def test_a_failure_in_the_segmenter_clears_no_schedule():
    report = wb.paste(failed_log("in_the_segmenter")).check()
    assert not report.ok
    assert "nvFuser failed before it scheduled the fusion" in report.summary
    assert "only the workbench's own schedule was checked" in report.summary
    assert "probably" not in report.summary


def test_the_set_that_indexing_cannot_reach_is_highlighted():
    f = wb.paste(
        failed_log("no_index"), pick=1
    )  # "could not visit some nodes: idg{17 26 ...} idg{18 27 ...}"
    [error] = errors_of(f.check())
    assert [f._state.axes[axis].number for axis in error.axes] == [17, 26, 18, 27]
    assert error.tensors


def test_a_script_points_to_the_program_that_is_its_log():
    assert "paste the text with pick=1" in wb.paste(failed_log("no_index")).check().summary


def test_a_crash_after_a_kernel_was_written_is_laid_to_the_next_segment():
    log = failed_log("tables_among_segments_2025")
    f = wb.paste(log[: log.index("After validateIr", log.index("__global__"))] + "Segmentation fault")
    [error] = errors_of(f.check())
    assert f._history.source.log.stages[f._history.current.stage].title == "kernel 2 (reduction)"
    assert "The log does not show the schedule that failed" in error.message


def test_a_shrunk_copy_is_not_the_schedule_that_failed():
    report = wb.paste(failed_log("grid_sum_then_use")).shrink(100).check()
    assert report.problems == []
    assert "is about the schedule as it was pasted" in report.summary


def test_a_verdict_on_inferred_loops_says_that_it_rests_on_them():
    dump = "%kernel {\nT1_g_float[iS2{2}, ithreadIdx.x3{4}]\n   = -T0_g_float[iS0{8}];\n}\n"
    summary = wb.paste(f"{dump}{ERROR}T1_g_float[iS2{{2}}, ithreadIdx.x3{{4}}]").check().summary
    assert "probably in nvFuser's check. This depends on assumptions" in summary


@pytest.mark.parametrize("name", ["tables_2025", "cross_threads"])
def test_each_fix_of_an_error_mends_the_whole_schedule(name):
    f = wb.paste(failed_log(name))
    [error] = errors_of(f.check())
    assert error.fixes
    for fix in error.fixes:
        fixed = f.copy()
        fixed.apply(fix)
        assert fixed.kernel().problems == []
