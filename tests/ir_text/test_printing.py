"""`f.ir()` against the text that nvFuser 0.2.36 printed, and where nvFuser has no spelling."""

import json
import re

import pytest

import workbench as wb
from support.logs import log, pasted
from support.paths import DATA

RECORDED = [json.loads(line) for line in (DATA / "dumps.jsonl").read_text().splitlines()]


def paragraphs(text):
    """Each tensor of a list of transforms, with the lines under it."""
    return sorted(re.findall(r"^T\d+.*\n(?:  .*\n)+", text, re.MULTILINE))


def statement(tensor):
    """The statements that compute a tensor, with each tensor shown by its number alone."""
    tensor._fusion.output(tensor)
    body = tensor._fusion.ir().partition("%kernel_math {\n")[2].partition("} //")[0]
    return " ".join(re.sub(r"(T\d+)_\w+\[[^\]]*\]", r"\1", body).split())


@pytest.mark.parametrize("case", RECORDED, ids=lambda case: case["id"])
def test_a_pasted_dump_prints_as_nvfuser_printed_it(case):
    math, closing, transforms = case["dump"].partition("} // %kernel_math \n")
    f = wb.paste(case["dump"])
    assert f.ir() == math + closing
    assert paragraphs(f.ir(transforms=True).partition("TransformPrinter")[2]) == paragraphs(transforms)


@pytest.mark.parametrize("case", RECORDED, ids=lambda case: case["id"])
def test_a_schedule_that_was_built_here_prints_as_nvfusers_but_for_the_numbers_of_axes(case):
    def unnumbered(text):
        return re.sub(r"\d+\{", "{", text.partition("} // %kernel_math")[0])

    assert unnumbered(wb.paste(case["source"]).ir()) == unnumbered(case["dump"])


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (lambda x: x * 0.125, "T1 = T0 * double(0.125);"),
        (lambda x: 1e-12 - x, "T1 = double(9.9999999999999998e-13) - T0;"),
        (lambda x: x > 0.0, "T1 = T0 > double(0);"),
        (lambda x: wb.bitwise_left_shift(wb.cast(x, "int32"), 3), "T1 = __to_int32(T0); T2 = T1 << 3;"),
        (wb.rsqrt, "T1 = rsqrtf(T0);"),
        (wb.sigmoid, "T1 = sigmoid(T0);"),
        (lambda x: wb.cast(x, "bfloat16"), "T1 = __float2bfloat(T0);"),
        (lambda x: wb.pad(x, [2, 0]), "T1 = pad( T0, {0, 0, 2, 0} )"),
        (lambda x: x[:, 1:3], "T1 = slice( T0, { {0, 4, 1} {1, 3, 1} } )"),
        (wb.transpose, "T1 = Set.Permute( T0, cache_op=Streaming )"),
        (
            lambda x: wb.max(x, [1]),
            "T1 = reduction( T0, op = max, initial value = double(-inf), allreduce = false )",
        ),
    ],
)
def test_an_op_has_nvfusers_spelling(build, expected):
    assert statement(build(wb.Fusion().input("x", (4, 6)))) == expected


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (lambda x: wb.pad(x, [2, 0], 1.5), "T1 = pad( T0, {2, 0}, value = float(1.5) )"),
        (wb.sign, "T1 = wb.sign(T0);"),  # nvFuser's is 0 for NaN
        (
            lambda x: wb.compute([5], lambda i: x[i + 1]),
            "T1 placed_at( root ) = compute( load( T0, {( index(0) + 1 )} ) )",
        ),
    ],
)
def test_what_nvfuser_cannot_say_is_not_passed_off_as_its_own_op(build, expected):
    assert statement(build(wb.Fusion().input("x", (6,)))) == expected


def test_an_op_with_another_inlined_into_it_is_not_printed_by_its_old_name():
    f = wb.Fusion()
    negated = wb.neg(f.input("x", (6,)))
    y = f.output(wb.exp(negated))
    negated.compute_inline()
    assert "compute( ( expf(( -load( T0, {axis(0)} ) )) )" in statement(y)


def test_tensors_and_sizes_get_numbers_that_differ():
    f = wb.Fusion()
    x, w = f.input("x", ("N", "i0")), f.input("T0", ("N", "i0"))
    f.output(x + w)
    assert f.ir().splitlines()[1:3] == ["  T3_g_float[iS0{i1}, iS1{i0}]", "  T0_g_float[iS2{i1}, iS3{i0}]"]


def test_the_text_of_a_stopped_paste_says_that_it_is_incomplete():
    f = wb.paste("%kernel {\nT1_g_float[iS1{4}]\n   = unheard_of(T0_g_float[iS0{4}]);\n}")
    assert f.stopped
    assert f.ir().startswith("// INCOMPLETE")


@pytest.mark.parametrize("name", ["four_kernels.2026.usual", "reshaped_sums.2026.usual"])
def test_each_kernel_of_a_log_is_printed_with_the_logs_own_ids(name):
    def tensors(text):
        return re.findall(r"T\d+_\w+\[[^\]]*\](?: \w+_pos\( \d+ \))*", re.sub(r"(?<=\d)\{[^{}]*\}", "", text))

    kernels = re.findall(
        r"^%kernel \{\n((?:(?!^Inputs:).)*?)^TransformPrinter(?:(?!^Inputs:).)*?Codegen output",
        log(name),
        re.M | re.S,
    )
    printed = re.findall(r"^%kernel_math \{\n(.*?)^\}", pasted(name).ir(), re.M | re.S)
    assert kernels
    assert [kernel for kernel in map(tensors, kernels) if kernel not in map(tensors, printed)] == []
