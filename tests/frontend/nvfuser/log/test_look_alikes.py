"""Logs in which two axes, two scalars or two prints look alike, and logs that end too early.

Those with square inputs list no transforms: they have `fusion_ir_preseg,fusion_ir_math`.
"""

import gzip
from itertools import permutations

import numpy as np
import pytest

import workbench as wb
from support.paths import DATA

SQUARE = """
def fusion(fd):
    x = fd.define_tensor(shape=[64, 64], contiguity=[True, True])
    fd.add_output(fd.ops.sum(x, dims=[0]))
"""
RUNNING_SUM = """
def fusion(fd):
    x = fd.define_tensor(shape=[8, 16], contiguity=[True, True])
    m = fd.define_tensor(shape=[16], contiguity=[True])
    s = fd.ops.add(fd.ops.sum(x, dims=[0]), m)
    fd.add_output(s, m)
    fd.add_output(s)
    fd.add_output(fd.ops.mul(x, fd.ops.broadcast(m, [True, False])))
"""


def log(name):
    return gzip.decompress((DATA / "logs" / "look_alike" / f"{name}.log.gz").read_bytes()).decode()


def fenced(*texts):
    return "".join(f"```\n{text}\n```\n" for text in texts)


def random(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype(np.float32)


def assert_gives(f, inputs, expected):
    assert (f.stopped, len(f.programs)) == (None, 1)
    for got, wanted in zip(f.run(*inputs, backend="reference"), expected, strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-4)


def reasons(f):
    return " ".join(assumption.reason for assumption in f.assumptions)


@pytest.mark.parametrize(
    ("name", "shape", "meaning"),
    [
        ("column_sum", (64, 64), lambda x: [x.sum(0)]),
        ("middle_max", (16, 16, 16), lambda x: [x.max(1)]),
        ("outer_sum", (16, 16, 16), lambda x: [x.sum((0, 2))]),
        ("column_variance", (32, 32), lambda x: [x.var(0), x.mean(0)]),
        ("column_shift", (64, 64), lambda x: [x - x.max(0)]),
    ],
)
def test_the_stages_of_a_reduction_reduce_the_axes_of_the_definition(name, shape, meaning):
    x = random(*shape)
    assert_gives(wb.paste(log(name)), [x], meaning(x))


def renumbered_permutation(sizes, order):
    """As after a pass that has replaced every axis of the result, in their printed order."""
    x = "T0_g_float[" + ", ".join(f"iS{at}{{{size}}}" for at, size in enumerate(sizes)) + "]"
    y = "T1_g_float[" + ", ".join(f"iS{3 + at}{{{sizes[axis]}}}" for at, axis in enumerate(order)) + "]"
    return wb.paste(
        f"Fusion before PreSegmenter:\nInputs:\n  {x}\nOutputs:\n  {y}\n\n"
        f"%kernel_math {{\n{y}\n   = Set.Permute( {x}, cache_op=Streaming )\n}}\n"
    )


@pytest.mark.parametrize("order", list(permutations(range(3)))[1:])
def test_a_renumbered_permutation_follows_its_sizes(order):
    f, x = renumbered_permutation(["i0", "i1", "i2"], order), random(4, 4, 4)
    assert_gives(f, [x], [x.transpose(order)])
    assert "a permute with the order" not in reasons(f)


def test_a_renumbered_permutation_of_equal_sizes_is_an_assumption():
    assert "a permute with the order" in reasons(renumbered_permutation([4, 4, 4], (1, 2, 0)))


def test_a_pad_fills_with_the_scalar_that_the_cuda_calls_by_anothers_name():
    x, y = random(6, 8), random(5)
    padded = np.pad(x, [(0, 0), (1, 2)], constant_values=-3)
    assert_gives(wb.paste(log("scalar_fill")), [4.25, -3.0, x, y], [padded, y * 4.25])


def test_a_pad_fills_with_the_scalar_that_the_script_names():
    script = """
def fusion(fd):
    scale = fd.define_scalar(None, dtype=DataType.Double)
    fill = fd.define_scalar(None, dtype=DataType.Double)
    x = fd.define_tensor(shape=[6, 8], contiguity=[True, True])
    y = fd.define_tensor(shape=[5], contiguity=[True])
    fd.add_output(fd.ops.pad(x, [1, 2], fill))
    fd.add_output(fd.ops.mul(y, scale))
"""
    without_cuda = log("scalar_fill").partition("} //Segmented_Fusion")
    x, y = random(6, 8), random(5)
    padded = np.pad(x, [(0, 0), (1, 2)], constant_values=-3)
    assert_gives(wb.paste(fenced(script, "".join(without_cuda[:2]))), [4.25, -3.0, x, y], [padded, y * 4.25])


def test_the_original_is_told_from_a_kernel_that_renames_all_its_ops():
    x = random(16, 16)
    assert_gives(wb.paste(log("two_sums")), [x, x * 3], [(x * 2).sum(1), x.sum(0)])


def test_the_original_is_told_from_a_kernel_that_stores_a_concretized_reshape():
    x = random(4, 6, 10)
    assert_gives(wb.paste(log("reshaped_mean")), [x], [np.exp(x).reshape(60, 4).sum(1) / 60])


def test_a_script_of_other_sizes_is_a_program_of_its_own():
    assert len(wb.paste(fenced(SQUARE, log("column_sum"))).programs) == 1
    assert len(wb.paste(fenced(SQUARE.replace("64, 64", "32, 64"), log("column_sum"))).programs) == 2


def test_a_log_updates_in_place_what_its_script_does():
    f, x, m = wb.paste(fenced(RUNNING_SUM, log("running_sum"))), random(8, 16), random(16)
    expected = [x.sum(0) + m, x * m]
    assert_gives(f, [x, m], expected)
    assert m == pytest.approx(expected[0], rel=1e-5)
    assert "in place" in reasons(wb.paste(log("running_sum")))
    assert "in place" not in reasons(wb.paste(log("two_sums")))


def test_a_log_that_ends_before_the_first_segment_stops():
    f = wb.paste(log("scalar_fill").partition("group details")[0])
    assert "ends inside" in f.stopped.message


def test_a_log_that_ends_among_a_kernels_transforms_stops():
    text = log("two_sums")
    assert "ends inside" in wb.paste(text[: text.rindex("\nT4_g_float")]).stopped.message


@pytest.mark.parametrize(
    ("text", "unscheduled"),
    [
        (lambda: log("two_sums").rpartition("Inputs:")[0], "T4"),
        (lambda: log("running_sum").partition("Fusion after pass: RemoveBcast")[0], "T3 and T5"),
    ],
)
def test_a_log_that_ends_between_two_sections_says_what_no_kernel_computes(text, unscheduled):
    assert [each.text for each in wb.paste(text()).assumptions if "No kernel" in each.reason] == [unscheduled]


@pytest.mark.parametrize("heading", ["Inputs:\n  {x}\nOutputs:\n  {y}\n\n%kernel_math {{", "%kernel {{"])
def test_a_dump_of_complex_tensors_names_their_type(heading):
    x, y = "T0_g_std::complex<float>[iS0{i0}]", "T1_g_std::complex<float>[iS1{i0}]"
    f = wb.paste(heading.format(x=x, y=y) + f"\n{y}\n   = rsqrt({x});\n}}\n")
    assert "complex types" in f.stopped.message


def test_an_input_of_two_kernels_is_mapped_in_both():
    f = wb.paste(log("two_sums"))  # both kernels read T0[iS0, iS1], and the second takes it from T1[iS2, iS3]
    pairs = [("iS0", "iS2"), ("iS1", "iS3"), ("iS0", "iS3")]
    assert [bool(f.why_mapped(*pair)) for pair in pairs] == [True, True, False]
    assert not f.why_mapped("iS0", "iS2", "loop")
    assert "different kernels" in repr(f.why_mapped("T2:0", "T4:0"))


def test_integers_are_read_where_tensors_have_no_types_as_in_2023():
    x, y, z = "T0_g[ iS0{4}, iS1{6} ]", "T1_l[ iS2{4}, iS3{6} ]", "T2_g[ iS4{4}, rS5{6} ]"
    f = wb.paste(
        f"Inputs:\n  {x}, float\nOutputs:\n  {z}, int\n\n%kernel_math {{\n{y}\n   = (int32_t)({x});\n"
        f"{z}\n   = reduction( {y}, op = min, initial value = 2147483647, allreduce = false )\n}}\n"
    )
    values = random(4, 6) * 10
    assert_gives(f, [values], [values.astype(np.int32).min(1)])


@pytest.mark.parametrize("seed", range(6))
def test_a_warning_may_land_anywhere_in_a_print(seed):
    warning = "[W101 20:01:02.123 executor.cpp:412] Warning: Register spill detected (function operator())\n"
    text, rng = log("two_sums"), np.random.default_rng(seed)
    at = rng.integers(text.index("T0_g"), text.index("} // %kernel_math"))
    row = text.index("\n", rng.integers(text.index("%kernel {"), text.index("} // %kernel\n"))) + 1
    python = "/lib/torch/cuda/__init__.py:61: UserWarning: pynvml is deprecated\n  warnings.warn(\n"
    f = wb.paste(text[:at] + warning + text[at:row] + python + text[row:])
    assert (f.stopped, f.ir(transforms=True)) == (None, wb.paste(text).ir(transforms=True))
    assert len(f.skipped) == 3
