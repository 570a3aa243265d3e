"""The stages of a whole log, and what can be done at each."""

import gzip
import re
from dataclasses import replace

import pytest

import workbench as wb
from support.logs import assert_values, case, log, pasted
from support.paths import DATA
from support.round_trips import built_by, read_back
from workbench.arith.expr import const
from workbench.inspector import HistoryView
from workbench.schedule.replay import revise

USUAL = ["four_kernels.2026.usual", "four_kernels.2025.usual", "around_linear.2026.usual"]
USUAL += ["around_linear.2025.usual", "reshaped_sums.2026.usual"]
FOUR = USUAL[0]


@pytest.mark.parametrize("name", USUAL)
def test_every_stage_gives_numpys_values(name):
    f = pasted(name)
    assert (f.stopped, len(f.programs)) == (None, 1)
    assert sorted(f.segments().scheduler) == sorted(re.findall(r"^g\{\((\w+)\)", log(name), re.MULTILINE))
    for step in f.log.stages.last_step:
        f.goto(step)
        assert_values(f, name)


@pytest.mark.parametrize("name", [FOUR, "around_linear.2026.usual"])
def test_nvfusers_kernels_run_and_every_step_on_the_way_lowers(name):
    f, (inputs, _) = pasted(name), case(name)
    assert_values(f, name, "cpu")
    for step in range(f.log.stages.last_step[0], f.step, 3):
        f.goto(step)
        assert f.kernel(*inputs).loop_nest


def test_only_a_pass_that_changed_the_fusion_has_a_stage_and_it_shows_the_change():
    f = pasted(FOUR)
    [changed] = f.log.stages.query("kind == 'pass'").itertuples()
    assert changed.title == "ExactMappedExtentSubstitutionPass"
    assert log(FOUR).split("\n")[changed.line - 1].endswith(changed.title)
    assert "- input 1: T1___half[iS2{i3}, iS3{i4}]" in changed.change
    assert "+ input 1: T1___half[iS24{i0}, iS25{i1}]" in changed.change
    assert "T11" not in changed.change
    assert len(f.log.unchanged) + 2 == log(FOUR).count("Fusion after pass:")  # the last names them all
    touched = HistoryView(f).effect(changed.last_step)["changed"]
    f.goto(changed.last_step)
    assert {"T1", "T3"} <= {f._state[id_].name for id_ in touched} <= {"T1", "T3", "T4", "T5"}


def test_each_verdict_of_the_segmenter_is_kept_with_its_line():
    attempts, lines = pasted(FOUR).log.attempts, log(FOUR).split("\n")
    assert (~attempts.accepted).sum() == log(FOUR).count("***rejected***")
    assert attempts.accepted.sum() == log(FOUR).count("***Accepted***")
    for row in attempts.itertuples():
        assert row.scheduler in lines[row.line - 1]
        assert row.reason.startswith(lines[row.line - 1].partition("because :")[2].strip())
    assert attempts.tensors[0] == ("T12",)


@pytest.mark.parametrize("name", USUAL[:2])
def test_each_kernel_has_its_own_parameters_and_cuda(name):
    f, lines = pasted(name), log(name).split("\n")
    parameters, printed_order = f.log.parameters, re.findall(r"Codegen output for kernel: (\w+)", log(name))
    for (kernel, segment), function in zip(f.segments().iterrows(), printed_order, strict=True):
        cuda = f.log.cuda(kernel)
        assert f"void {function}(" in cuda.text
        assert f"nvfuser_{segment.scheduler}_f" in function
        assert "\n".join(lines[cuda.line - 1 :]).startswith(cuda.text)
        if segment.scheduler == "reduction":
            own = parameters[parameters.kernel == kernel].set_index("name").value
            assert own["total_reduction_numel"] == {"T7": "24", "T12": "64"}[segment.writes[0]]
    with pytest.raises(wb.Error, match="no kernel 5"):
        f.log.cuda(5)


def test_a_number_that_two_kernels_use_names_two_tensors():
    names = [tensor.name for tensor in pasted(FOUR).tensors]
    assert {"T14_k1", "T14_k2", "T17"} <= set(names)
    assert "T14" not in names


def test_a_segment_with_no_kernel_has_a_row_and_a_stage():
    f = pasted("around_linear.2026.usual")
    [linear] = [row for row in f.segments().itertuples() if row.reads == ("T2", "T1")]
    assert linear.scheduler == "expr_eval"
    assert f"kernel {linear.Index} (expr_eval)" in f.log.stages.title.tolist()
    assert f.log.cuda(linear.Index) is None


def test_the_timeline_is_saved_and_exported(tmp_path):
    f = pasted(FOUR)
    f.save(path := tmp_path / "log.fusion.json")
    loaded = wb.load(path)
    assert loaded.describe() == f.describe()
    for table in ("stages", "attempts", "parameters"):
        assert getattr(loaded.log, table).equals(getattr(f.log, table))
    assert loaded.log.cuda(2) == f.log.cuda(2)
    exported = built_by(code := f.export())
    assert "_old" not in code
    assert exported.segments().equals(f.segments())
    assert exported.describe() == f.describe()
    f.goto(f.log.stages.last_step[1])
    assert_values(wb.paste(f.export("nvfuser_direct")), FOUR)


def test_a_step_of_a_kernel_can_be_changed():
    f = pasted(FOUR)
    split = next(node for node in f._history.path() if node.summary == "T10.split(0, 128)")
    wider = replace(split.step, factor=const(64))
    assert revise(f._history, split, wider) == []
    assert f.describe()["tensors"]["T9"]["loop"][-1]["extent"] == 64
    assert f.log.stages.last_step.iloc[-1] == f.step
    assert f.why("T9") is not None
    assert_values(f, FOUR, "cpu")


def test_a_changed_definition_is_never_overwritten_by_a_kernel():
    f = pasted(FOUR)
    exp = next(node for node in f._history.path() if node.summary == "T9 = wb.exp(T2)")
    left_out = revise(f._history, exp, replace(exp.step, operator="abs"))
    assert any("nvFuser rewrote T9" in item.reason.message for item in left_out)
    inputs, _ = case(FOUR)
    assert f.run(*inputs, backend="reference")[0].tolist() == (-abs(inputs[0]).max(1)).tolist()


def test_an_automatic_schedule_starts_from_the_last_pass():
    f = pasted(FOUR)
    f.auto_schedule("cpu")
    assert f.segments().scheduler.isna().all()
    assert not [tensor.name for tensor in f.tensors if "_k" in tensor.name]
    assert_values(f, FOUR)


def test_minimizing_a_log_keeps_only_what_the_symptom_needs():
    f = pasted("around_linear.2026.usual")
    small = f.minimize(lambda g: any(t.definition and t.definition.name == "relu" for t in g.tensors))
    assert len(small.fusion.tensors) == 2


def test_a_kernel_whose_steps_name_axes_is_exported():
    """The resize scheduler gives a tensor the loops of another."""
    f = wb.paste(gzip.decompress((DATA / "logs" / "rope.log.gz").read_bytes()).decode())
    assert read_back(f, "python").describe() == f.describe()
