"""Logs from other options, and logs as people save and post them."""

import random
import re

import pytest

import workbench as wb
from support.logs import assert_values, log, pasted, script

FOUR, LINEAR = "four_kernels.2026.usual", "around_linear.2026.usual"


@pytest.mark.parametrize(
    ("name", "fill", "stages"),
    [
        ("four_kernels.2026.segmented_fusion", 0, ["definition", "segmenter"]),
        ("four_kernels.2026.fusion_ir_preseg", 2.5, ["definition", "segmenter"]),
        ("four_kernels.2025.fusion_ir_original", 0, ["definition", "segmenter"]),
        ("four_kernels.2025.python_definition", 2.5, ["definition", "segmenter"]),
        ("four_kernels.2025.all", 2.5, ["definition", "pass", "segmenter"]),
        ("around_linear.2026.segmented_fusion", 0, ["definition", "segmenter"]),
        ("around_linear.2026.fusion_ir_preseg", 0, ["definition", "segmenter"]),
        ("reshaped_sums.2026.fusion_ir_concretized", 0, ["definition", "pass", "segmenter"]),
    ],
)
def test_any_print_of_the_whole_fusion_gives_its_inputs_and_outputs_in_order(name, fill, stages):
    f = pasted(name)
    assert (f.stopped, len(f.programs)) == (None, 1)
    assert [kind for kind in f.log.stages.kind if kind != "segment"] == stages
    if name.startswith("four_kernels"):
        assert len(f.segments()) == 4
        assert any("pad" in assumption.reason for assumption in f.assumptions) == (fill == 0)
    assert_values(f, name, fill=fill)
    assert f.run(backend="reference")  # the example sizes fit


@pytest.mark.parametrize(
    ("option", "fill"), [("fusion_ir", 0), ("fusion_ir_presched", 0), ("kernel_ir", 2.5)]
)
def test_kernels_alone_are_joined_and_the_order_of_outputs_is_an_assumption(option, fill):
    f = pasted(name := f"four_kernels.2026.{option}")
    assert (f.stopped, len(f.programs), len(f.segments())) == (None, 1, 4)
    assert any("sorted by tensor number" in assumption.reason for assumption in f.assumptions)
    assert_values(f, name, fill=fill, order=[1, 0])


def test_kernels_with_no_transforms_are_joined_too():
    f = pasted("four_kernels.2026.fusion_ir_math")
    assert (f.stopped, len(f.programs), len(f.segments())) == (None, 1, 4)


def test_a_log_with_no_ir_names_the_options_to_add():
    with pytest.raises(wb.Error, match=r"no fusion IR\. Run again with segmented_fusion,fusion_ir"):
        pasted("four_kernels.2026.cuda_kernel")


def test_a_script_and_its_log_are_one_program_with_the_scripts_values():
    call = "fd.execute([torch.randn(40, 16, dtype=torch.half), torch.randn(40, 16, dtype=torch.half)])"
    code = (
        script("four_kernels").partition("INPUTS")[0]
        + f"with FusionDefinition() as fd:\n    fusion(fd)\n{call}"
    )
    f = wb.paste(f"```python\n{code}\n```\nIt prints:\n```\n{log('four_kernels.2026.segmented_fusion')}```")
    assert [program.dialect for program in f.programs] == ["log"]
    assert [array.shape for array in f.example_inputs()] == [(40, 16), (40, 16)]
    assert_values(f, FOUR)
    other = wb.paste(f"```python\n{code}\n```\n```\n{log(LINEAR)}```")
    assert [program.dialect for program in other.programs] == ["fd", "log"]


@pytest.mark.parametrize("names", [(FOUR, LINEAR), ("around_linear.2026.segmented_fusion", FOUR)])
def test_two_fusions_are_two_programs_and_a_repeat_is_none(names):
    text = log(names[0]) + log(names[1]) + log(names[0])
    for pick, name in enumerate(names):
        f = wb.paste(text, pick=pick)
        assert (f.stopped, len(f.programs)) == (None, 2)
        assert_values(f, name)


def test_the_kernels_of_two_fusions_are_told_apart_with_no_heading_between():
    kernels = re.findall(
        r"^Inputs:\n(?:(?!%kernel_math).)*?^\} // %kernel\n(?=\s*=+ Codegen)",
        log(LINEAR)[log(LINEAR).index("//Segmented_Fusion") :],
        re.M | re.S,
    )
    f = wb.paste(log("four_kernels.2026.fusion_ir") + kernels[0])
    assert [program.dialect for program in f.programs] == ["log", "dump"]
    assert len(f.segments()) == 4


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: re.sub(r"(?m)^", "[rank0]: ", text),
        lambda text: re.sub(r"(?m)^", "(worker pid=4121) ", text),
        lambda text: text.replace("\n%kernel_math {\n", "\n%kernel_math {\nWarning: slow path taken.\n", 2),
    ],
    ids=["CRLF", "rank", "logger", "stderr"],
)
def test_a_log_as_people_save_it_reads_like_a_clean_one(saved):
    f, clean = wb.paste(saved(log(LINEAR))), pasted(LINEAR)
    assert f.stopped is None
    assert f.describe() == clean.describe()
    assert f.log.stages.title.tolist() == clean.log.stages.title.tolist()
    assert f.log.cuda(1).text == clean.log.cuda(1).text


def test_a_kernel_that_cannot_be_read_stops_the_paste_at_its_line():
    head, heading, kernels = log(FOUR).partition("} //Segmented_Fusion")
    text = head + heading + kernels.replace("= pad(", "= unheard_of(")
    f = wb.paste(text)
    assert "unheard_of" in "".join(text.split("\n")[f.stopped.line - 1 : f.stopped.line + 1])
    assert f.stopped.line > head.count("\n")
    with pytest.warns(wb.PasteStoppedWarning):
        assert_values(f, FOUR, fill=0)


@pytest.mark.filterwarnings("ignore::workbench.PasteStoppedWarning")
def test_a_log_that_is_cut_anywhere_still_gives_the_whole_fusion():
    text, choose = log(LINEAR), random.Random(0)
    start = text.index("Fusion after pass")
    kernels = text.index("} //Segmented_Fusion")
    for end in [
        *(choose.randrange(start, kernels) for _ in range(8)),
        *choose.sample(range(kernels, len(text)), 16),
    ]:
        f = wb.paste(text[:end])

        assert_values(f, LINEAR)


def test_a_print_that_is_cut_off_stops_the_paste_unless_nvfuser_failed_there():
    text = log(LINEAR)[: log(LINEAR).index("Fusion after pass: MarkAliases") + 330].rpartition("\n")[0]
    assert "ends inside" in wb.paste(text).stopped.message
    assert wb.paste(f"{text}\nRuntimeError: nvFuser crashed: Segmentation fault (signal 11).").stopped is None


def test_a_log_may_be_far_longer_than_a_reproducer():
    head, heading, rest = log(FOUR).partition("**Segmenter** Considering")
    attempt = heading + rest.partition(heading)[0]
    f = wb.paste(head + attempt * 2500 + heading + rest)
    assert f.stopped is None
    assert f.log.attempts.attempt.max() == 2500 + pasted(FOUR).log.attempts.attempt.max()


def as_in_2023(text):
    """No passes, group ids, kernel names or types in tensors' names; and only `printMath` lists inputs."""
    text = text[text.index("***Runtime***") :]
    text = re.sub(r"Inputs:\n(?:  .*\n)*Outputs:\n(?:  .*\n)*(?=\n%kernel \{)", "", text)
    text = re.sub(r"(?m)^(  T\d+_g)_(\w+)(\[.*\])$", r"\1\3, \2", text)
    text = re.sub(r"(T\d+_[gls])_\w+\[(.*?)\]", r"\1[ \2 ]", text)
    text = re.sub(r"group id: \d+\n| // %kernel(?:_math )?| *loop domain.*\n", "", text)
    text = re.sub(r"(?m)^(T\d.*\n) logical domain", r"\1 root domain", text)
    return re.sub(r"nvfuser_\w+_g(\d+)", r"kernel\1", text).replace("logical domain", "rfactor domain")


@pytest.mark.parametrize("name", ["four_kernels.2025.usual", "around_linear.2025.usual"])
def test_the_forms_of_2023_give_the_same_kernels(name):
    f, recent = wb.paste(as_in_2023(log(name))), pasted(name)
    assert (f.stopped, len(f.programs)) == (None, 1)
    columns = ["scheduler", "tensors"]
    assert f.segments()[columns].equals(recent.segments()[columns])
    assert f.log.parameters.value.equals(recent.log.parameters.value)
    assert_values(f, name)


def test_a_whole_fusion_that_lists_no_outputs_takes_those_of_a_print_that_does():
    text = log("four_kernels.2025.all")
    text = text[text.index("Fusion IR after pre-segmenter") :]
    unlisted = re.sub(r"Inputs:\n(?:  .*\n)*Outputs:\n(?:  .*\n)*", "", text, count=1)
    assert_values(wb.paste(unlisted), FOUR)


def test_the_sizes_of_a_launch_override_those_that_were_left_open():
    launches = (
        f"Launch Parameters: BlockDim.x = {x}, BlockDim.y = 2, GridDim.x = 9\n" for x in (128, 16, 128, 64)
    )
    f = wb.paste(log("four_kernels.2025.python_definition") + "".join(launches))
    assert not [assumption for assumption in f.assumptions if "blockDim" in assumption.text]
    assert {f._state.sizes["blockDim_x"], f._state.sizes["blockDim_x_2"]} == {16, 64}


def test_a_fusion_that_is_compiled_again_in_another_way_is_another_program():
    again = log(LINEAR).replace("{128}", "{64}").replace("factor 128", "factor 64")
    assert len(wb.paste(log(LINEAR) + again).programs) == 2


def test_a_kernel_with_no_transforms_has_the_shapes_of_its_unscheduled_print():
    f = wb.paste("""Inputs:
  T0_g_float[iS0{16}, iS1{32}]
Outputs:
  T1_g_float[iS2{16}, iS3{32}]

%kernel_math {
T1_g_float[iS2{16}, iS3{32}]
   = expf(T0_g_float[iS0{16}, iS1{32}]);
} // %kernel_math

After validateIr:
T1_g_float[iblockIdx.x5{64}, ithreadIdx.x6{8}]
   = expf(T0_g_float[iS8{64}, iS9{8}]);
""")
    assert (f.stopped, f["T0"].shape) == (None, (16, 32))
    assert [loop["extent"] for loop in f.describe()["tensors"]["T1"]["loop"]] == [64, 8]
