"""A pasted tensor or axis goes by the number that nvFuser printed."""

import re
import subprocess
import sys

import pytest

import workbench as wb
from support.logs import log, pasted
from support.round_trips import built_by
from workbench.analysis.id_model.graphs import Mode
from workbench.analysis.names import axes_named, tensors_named
from workbench.inspector.picture import search

DUMP = """Inputs:
  T7_g_float[iS70{64}]
Outputs:
  T18_g_float[iblockIdx.x72{2}, ithreadIdx.x73{32}_p] produce_pos( 1 )

%kernel {
T9_l_float[iS5{2}, iS1{32}] ca_pos( 1 )
   = expf(T7_g_float[iS70{64}]);
T18_g_float[iblockIdx.x72{2}, ithreadIdx.x73{32}_p] produce_pos( 1 )
   = -T9_l_float[iS5{2}, iS1{32}] ca_pos( 1 );

TransformPrinter :
T7_g_float[iS70{64}]
  logical domain: (iS70{64})
T9_l_float[iS5{2}, iS1{32}] ca_pos( 1 )
  logical domain: (iS0{64})
    Split: iS0{64} by factor 32 -> iS5{2}, iS1{32}
T18_g_float[iblockIdx.x72{2}, ithreadIdx.x73{32}_p] produce_pos( 1 )
  logical domain: (iS71{64})
    Split: iS71{64} by factor 32 -> iblockIdx.x72{2}, ithreadIdx.x73{32}_p
} // %kernel
"""


def numbers(f):
    return sorted(axis.shown_number for axis in f._state.axes.values())


def test_handles_pictures_and_messages_have_the_printed_names():
    f = wb.paste(DUMP)
    assert repr(f["T18"]) == "T18[iblockIdx.x72{2}, ithreadIdx.x73{32}_p]"
    assert {"iS70", "iS5", "iblockIdx.x72"} <= set(re.findall(r">([\w.]+)\{<", f.svg()))
    assert "T9:0 (iS5) and T18:0 (iblockIdx.x72) are mapped" in str(f.why_mapped("T9:0", "T18:0"))


def test_a_loop_is_named_after_its_axis():
    assert "for i1 in range(32)" in wb.paste(DUMP).kernel().loop_nest


def test_each_step_of_the_paste_shows_only_printed_numbers():
    f = wb.paste(DUMP)
    for step in range(f.step + 1):
        f.goto(step)
        assert set(numbers(f)) <= {0, 1, 5, 70, 71, 72, 73}


@pytest.mark.parametrize(
    "name",
    ["ithreadIdx.x73", "ithreadIdx.x73{32}_p", "iS73", "i73", "iS73 of T18", "T18:1", " iS73{( 32 )} "],
)
def test_an_axis_is_found_by_any_of_its_spellings(name):
    f = wb.paste(DUMP)
    assert f.why_mapped(name, "iS1{32}")
    assert not f.why_mapped(name, "iS5")
    assert search(f, Mode.EXACT, name)[0][:2] == (f["T18"]._id, f["T18"]._ir.loop[1])


@pytest.mark.parametrize("name", ["iS2", "rS73", "iS73 of T9", "iS", "T18"])
def test_a_name_that_was_not_printed_is_refused(name):
    with pytest.raises(wb.Error, match="There is no axis"):
        wb.paste(DUMP).why_mapped(name, "iS1")


def test_a_tensor_is_found_by_its_printed_form():
    f = wb.paste(DUMP)
    assert f["T9_l_float[iS5{2}, iS1{32}] ca_pos( 1 )"].name == "T9"


def test_handles_of_axes_are_taken_for_names():
    f = wb.paste(DUMP)
    assert f.why_mapped(f["T9"].axis(1), f["T18"].axis(1))
    with pytest.raises(wb.Error, match="another fusion"):
        f.why_mapped(wb.paste(DUMP)["T9"].axis(1), "iS73")


def test_later_steps_give_no_number_twice():
    f = wb.paste(DUMP)
    f["T9"].split(1, 4).uninline()
    f["T18"].cache_before()
    f["T7"].cache_after()
    assert len(set(numbers(f))) == len(numbers(f))
    assert min(set(numbers(f)) - {0, 1, 5, 70, 71, 72, 73}) > 73
    tensors = re.findall(r"^T(\d+)", f.ir(), re.MULTILINE)
    assert len(set(tensors)) == len(tensors) == 4


def test_an_automatic_schedule_keeps_the_numbers_of_the_definition():
    f = wb.paste(DUMP)
    f.auto_schedule("cpu")
    assert f["T7"].logical_domain[0].name == "iS70"
    assert len(set(numbers(f))) == len(numbers(f))


def test_the_numbers_are_saved(tmp_path):
    f = wb.paste(DUMP)
    f.save(path := tmp_path / "kept.fusion.json")
    code = "import sys, workbench; print(workbench.load(sys.argv[1]).ir(transforms=True), end='')"
    loaded = subprocess.run([sys.executable, "-c", code, path], capture_output=True, text=True, check=True)
    assert loaded.stdout == f.ir(transforms=True)


def test_an_export_has_the_schedule_and_numbers_its_axes_afresh():
    f = pasted("four_kernels.2026.usual")
    assert "keep_numbers" not in (code := f.export())
    assert built_by(code).describe()["tensors"] == f.describe()["tensors"]


def test_a_name_that_several_kernels_use_is_refused_with_choices_that_work():
    f = pasted("four_kernels.2026.usual")
    with pytest.raises(wb.Error, match='"T14_k1" or "T14_k2" or "T14_k3" or "T14_k4"'):
        f["T14"]
    with pytest.raises(wb.Error, match="more than one axis") as refusal:
        f.why_mapped("ithreadIdx.x50", "iS24")
    assert refusal.value.diagnostic.kind == "ambiguous-name"
    choices = re.findall(r'"([^"]*)"', refusal.value.diagnostic.message)
    assert choices == ["ithreadIdx.x50 of T17", "ithreadIdx.x50 of T16_k3"]
    assert all(f.why_mapped(choice, choice) for choice in (*choices, "iUS50"))
    assert len(search(f, Mode.EXACT, "ithreadIdx.x50")) == 2


def test_a_loop_that_a_kernel_prints_on_its_input_leads_to_that_inputs_axes():
    f = pasted("four_kernels.2026.usual")
    with pytest.raises(wb.Error, match="prints for the kernel input T10") as refusal:
        f.why_mapped("iS72", "iS24")
    assert set(refusal.value.diagnostic.axes) <= set(f["T10"]._ir.logical)


@pytest.mark.parametrize("name", ["four_kernels.2026.usual", "around_linear.2025.usual"])
def test_every_id_that_a_logs_kernels_print_is_found(name):
    state = pasted(name)._state
    kernels = re.findall(r"^%kernel \{\n(?:(?!^Inputs:).)*?^=+ Codegen output", log(name), re.M | re.S)
    tensors = set(re.findall(r"^T\d+_\w+\[.*?\]", "".join(kernels), re.M))
    axes = set(re.findall(r"\b[irb](?:[A-Z]+|\w+Idx\.\w)\d+(?=\{)", "".join(kernels)))
    assert len(axes) > 20
    assert [axis for axis in axes if not axes_named(state, axis)] == []
    assert [tensor for tensor in tensors if len(tensors_named(state, tensor)) != 1] == []
