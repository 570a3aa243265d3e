"""IR dumps give the fusion that printed them, or say what was assumed."""

import json
import random
import re
import textwrap

import numpy as np
import pytest

import workbench as wb
from support.dumping import dump
from support.pasting import REPRODUCER, pasted, steps
from support.paths import DATA
from workbench.frontend.nvfuser.dump import parse

CASES = [json.loads(line) for line in (DATA / "dumps.jsonl").read_text().splitlines()]
EACH_CASE = pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])


def schedule(fusion):
    return {re.sub(r"\D", "", name): tensor for name, tensor in fusion.describe()["tensors"].items()}


def assert_same_values(fusion, model):
    inputs = model.example_inputs()
    for got, wanted in zip(fusion.run(*inputs), model.run(*inputs, backend="reference"), strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-4)


def loops(fusion):
    return {name: (tensor["loop"], tensor["inline_position"]) for name, tensor in schedule(fusion).items()}


@EACH_CASE
def test_a_recorded_dump_gives_the_fusion_that_printed_it(case):
    f, model = pasted(case["dump"]), pasted(case["source"])
    assert (loops(f), f.assumptions) == (loops(model), [])
    assert_same_values(f, model)


def wrapped(text, width):
    return "\n".join(
        line[at : at + width] for line in text.split("\n") for at in range(0, len(line) + 1, width)
    )


FORMS = {
    **{f"wrapped at {width}": lambda text, width=width: wrapped(text, width) for width in (23, 37, 80)},
    "logged": lambda text: "".join(f"W12:{n:02} run.py:{n}] {x}\n" for n, x in enumerate(text.split("\n"))),
    "ranked": lambda text: textwrap.indent(text, "[rank0]: "),
    "in a debugger": lambda text: f"(gdb) call fusion->printMath()\n{text}\n$1 = void\n(gdb) bt",
    "quoted": lambda text: textwrap.indent(f"It prints:\n```\n{text}```\nWhy?", "> ").replace("\n", "\r\n"),
    "two fences": lambda text: text.replace("math \n", "math \n```\nAnd these are its transforms:\n```\n"),
    "hard spaces": lambda text: text.replace(" ", "\u00a0"),
    "unindented": lambda text: re.sub(r"(?m)^ +", "", text),
}


@pytest.mark.parametrize("form", FORMS)
def test_the_form_of_a_dump_changes_nothing(form):
    for case in CASES:
        f = pasted(FORMS[form](case["dump"]))
        assert (steps(f), len(f.programs)) == (steps(pasted(case["dump"])), 1)


@EACH_CASE
def test_the_older_spelling_gives_the_same(case):
    model = pasted(case["source"])
    f = pasted(dump(model, old=True))
    assert loops(f) == loops(model)


def normalised():
    f = wb.Fusion()
    x, weight = f.input("x", ("i0", "i1")), f.input("w", ("i2",))
    total = wb.sum(x * x, [1])
    f.output(x * wb.broadcast(total, [False, True]) * wb.broadcast(weight, [True, False]))
    total.split(1, 8).split(2, 4)
    partial = total.rfactor([1, 3]).parallelize(0, "BIDx").parallelize(2, "TIDx")
    partial.propagate()
    f.parallelize_like(partial)
    return f


def flattened():
    f = wb.Fusion()
    row, matrix = f.input("row", (1, "i0")), f.input("matrix", ("i1", "i2"))
    f.output(wb.exp(row) + matrix).merge(0).split(0, 32).parallelize(1, "TIDx").propagate()
    return f


def tiled():
    f = wb.Fusion()
    result = f.output(wb.tanh(wb.transpose(wb.set(f.input("x", ("i0", "i1"))))))
    result.split(1, 4).split(0, 8).reorder({1: 2}).merge(2).merge(0).propagate()
    return f


@pytest.mark.parametrize("old", [False, True])
@pytest.mark.parametrize("make", [normalised, flattened, tiled])
def test_a_schedule_is_worked_out_from_its_extents(make, old):
    model = make()
    model.inline_most()
    f = pasted(dump(model, old=old, transforms=False))
    assert [x.inline_position for x in sorted(f.tensors, key=lambda x: int(x.name[1:]))] == [
        tensor.inline_position for tensor in model._state
    ]
    assert any("its shape is assumed to be" in assumption.reason for assumption in f.assumptions)
    assert_same_values(f, model)


def test_folded_sizes_are_taken_to_divide_and_that_is_said():
    f = pasted(
        "Inputs:\n T0_g_float[iS8{4}, iS9{2}, iS1{11}]\nOutputs:\n T1_g_float[iS4{4}, iS5{2}, iS3{11}]\n"
        "%kernel {\nT1_g_float[iblockIdx.x4{4}, iS5{2}, iS3{11}] = -T0_g_float[iS8{4}, iS9{2}, iS1{11}];\n}"
    )
    assert f["T0"].shape == (8, 11)
    assert (
        "Assumed for T0 (line 2): The dump shows only its loop domain, so its shape is assumed to be [8, 11]"
        in repr(f)
    )


X, Y = "T0_g_float[iS0{4}, iS1{6}]", "T9_g_float[iS20{4}, iS21{6}]"
INDEX = "T8_g_int64_t[iS30{4}, iS31{3}]"
WELFORD = ",\n".join(
    f"T{k}_g_{t}[iS{k}0{{4}}, rS{k}1{{6}}]({n})"
    for k, t, n in [(1, "float", "Avg"), (2, "float", "Var"), (3, "nvfuser_index_t", "Count")]
)
PADS = "T1_l_float[iS2{4}, iS4{12}rf]", "T2_l_float[iS5{4}, iS7{12}rf]"
ROW, PICKS = "T1_l_float[bS3{1}rf, iS4{6}]", "T1_l_int64_t[iS2{2}]"
OPS = [
    (
        f"b5 = 2 < 3;\nT1_l_bool[iS2{{4}}, iS3{{6}}] = {X} >= double(1e-05);\n"
        f"{Y} = where(T1_l_bool[iS2{{4}}, iS3{{6}}]\n, {X}\n, double(-2));",
        lambda x: [np.where(x >= 1e-5, x, -2)],
    ),
    (
        f"s1 = getMetaData({X})\na2 = s1.logical_size\ni3 = a2[1]\nd4 = (double)(i3);\nd5 = reciprocal(d4);\n"
        f"{Y} = {X} * d5;",
        lambda x: [x / 6],
    ),
    (f"{Y} = clamp({X}, float(-0.5), float(0.5));", lambda x: [x.clip(-0.5, 0.5)]),
    (f"T9_g_int[iS2{{4}}, iS3{{6}}] = (int)({X});", lambda x: [x.astype(np.int32)]),
    (f"T9_g_float[iS3{{6}}, iS2{{4}}] = Set.Permute( {X}, cache_op=Streaming )", lambda x: [x.T]),
    (f"T9_g_float[iS2{{4}}, iS5{{2}}rf, iS6{{3}}rf] = view( {X} )", lambda x: [x.reshape(4, 2, 3)]),
    (
        f"T9_g_float[iS3{{5}}rf, iS5{{9}}rf] = pad( {X}, {{0, 1, 2, 1}} )",
        lambda x: [np.pad(x, [(0, 1), (2, 1)])],
    ),
    (
        f"T9_g_float[iS2{{4}}, iS4{{3}}rf] = slice( {X}, {{ {{0, 4, 1}} {{2, 5, 1}} }} )",
        lambda x: [x[:, 2:5]],
    ),
    (
        f"{PADS[0]} = pad( {X}, {{0, 0, 0, 6}} )\n{PADS[1]} = pad( {X}, {{0, 0, 6, 0}} )\n"
        f"T9_g_float[iS8{{4}}, iS9{{12}}] = cat( {PADS[0]}, {PADS[1]}, 1 )",
        lambda x: [np.hstack([x, x])],
    ),
    (f"T9_g_float[iS2{{6}}] = select( {X}, axis = iS0{{4}}, index = 2 )", lambda x: [x[2]]),
    (
        f"T1_l[ rS2{{4}}, rS3{{6}} ] = reduction( {X}, op = fmax, initial value = float(-inf) )\n"
        "T9_g[ 0 ] = fabsf(T1_l[ rS2{4}, rS3{6} ]);",
        lambda x: [abs(x.max())],
    ),
    (
        f"T1_l[ bS2{{1}}, iS3{{4}}, iS4{{6}} ] = broadcast( {X} )\n"
        "T9_g[ bS5{1 ex 2}, iS6{4}, iS7{6} ] = expand( T1_l[ bS2{1}, iS3{4}, iS4{6} ], {2, 4, 6} )",
        lambda x: [np.stack([x, x])],
    ),
    (
        f"{WELFORD}\n = Welford ( {X}(Avg), \n  initial value = float(0)(Avg)\n  float(0)(Var)\n  0(N)\n"
        "  allreduce = false )",
        lambda x: [x.mean(1), x.var(1) * 6, np.full(4, 6)],
    ),
    (
        f"{INDEX} = full({{4, 3}}, 5);\n"
        f"T9_g_float[iS2{{4}}, iS3{{3}}] = takeAlongAxis( {X}, {INDEX}, dim = 1 )",
        lambda x: [np.full((4, 3), 5), x[:, [5, 5, 5]]],
    ),
    (
        "T1_l_int64_t[iS2{2}] = iota(2, 1, 2, int64_t);\n"
        f"T9_g_float[iS3{{2}}, iS4{{6}}] = index_select( {X}, dim = 0, T1_l_int64_t[iS2{{2}}] )",
        lambda x: [x[[1, 3]]],
    ),
    (f"T9_g_float[iS2{{4}}, iS3{{4}}, rS4{{6}}] = linear({X},\n {X})", lambda x: [x @ x.T]),
    (f"{Y} = SegmenterSet( {X} )", lambda x: [x]),
    (f"T9_g_bool[iS2{{4}}, iS3{{6}}] = signbit({X});", lambda x: [np.signbit(x)]),
    (f"{Y} = scan({X}, dim=1, op_type=add, init=float(0))", lambda x: [x.cumsum(1)]),
    (
        f"T1_l_float[iS2{{4}}, iS3{{6}}] = eye(4, float);\n{Y} = {X} * T1_l_float[iS2{{4}}, iS3{{6}}];",
        lambda x: [x * np.eye(4, 6)],
    ),
    (
        f"{ROW} = slice( {X}, {{ {{1, 2, 1}} {{0, 6, 1}} }} )\n"
        f"T9_g_float[iS5{{3}}rf, iS6{{6}}] = repeat( {ROW} )",
        lambda x: [x[[1, 1, 1]]],
    ),
    (
        f"{PICKS} = iota(2, 1, 2, int64_t);\nT9_g_float[iS3{{2}}, iS4{{6}}],\n = embedding({PICKS},\n {X},\n"
        " norm_type = double(2),\n scale_grad_by_freq = false,\n sparse = false)",
        lambda x: [x[[1, 3]]],
    ),
    (
        f"T1_l_int64_t[] = full({{}}, 2);\n"
        f"T9_g_float[iS2{{6}}] = select( {X}, axis = iS0{{4}}, index = T1_l_int64_t[] )",
        lambda x: [x[2]],
    ),
    (
        f"{PICKS} = iota(2, -1, 8, int64_t);\nT8_g_int64_t[iS3{{2}}] = pow(3, {PICKS});\n{Y} = -{X};",
        lambda x: [np.array([0, 3**7]), -x],
    ),
    (
        "f3 = __to_float(7);\nf4 = float(2.5) * f3;\ni5 = __to_int64(f4);\ni6 = __to_index(i5);\n"
        f"T9_g_float[iS2{{4}}, iS4{{( 6 + i6 )}}rf] = pad( {X}, {{0, 0, i6, 0}} )",
        lambda x: [np.pad(x, [(0, 0), (17, 0)])],
    ),
    (
        f"{PADS[0]} = pad( {X}, {{0, 0, 0, 6}} )\n{PADS[1]} = pad( {X}, {{0, 0, 6, 0}} )\n"
        f"T8_g_float[iS10{{4}}, iS11{{12}}] = -{PADS[1]};\n"
        f"T9_g_float[iS8{{4}}, iS9{{12}}] = cat( {PADS[0]}, {PADS[1]}, 1 )",
        lambda x: [np.hstack([0 * x, -x]), np.hstack([x, x])],
    ),
    (
        "GroupedReductionOp(\n"
        f" T8_g_float[iS2{{4}}, rS3{{6}}] = reduction( {X}, op = add, initial value = float(0) )\n"
        f" T9_g_float[iS4{{4}}, rS5{{6}}] = reduction( {X}, op = mul, initial value = float(1) )\n"
        " allreduce = false )",
        lambda x: [x.sum(1), x.prod(1)],
    ),
]


@pytest.mark.parametrize(("statements", "expected"), OPS, ids=range(len(OPS)))
def test_each_printed_op_has_its_values(statements, expected):
    f = pasted(f"%kernel_math {{\n{statements}\n}}")
    [x] = f.example_inputs()
    for got, wanted in zip(f.run(x), expected(x), strict=True):
        assert got.shape == wanted.shape
        np.testing.assert_allclose(got, wanted, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("form", ["wrapped at 23", "wrapped at 80", "quoted", "unindented"])
def test_a_comparison_that_starts_a_line_is_not_a_quotation(form):
    text = f"%kernel {{\nT1_g_bool[iS2{{4}}, iS3{{6}}]\n   = {X}\n   > double(0);\n}}\n"
    assert steps(pasted(FORMS[form](text)))[2] == "T1 = wb.gt(T0, 0.0)"


A, B, C = "T0_g[ iS0{i0}, iS1{i1} ]", "T1_g[ iS2{i0}, rS3{i1} ]", "T2_g[ iS4{i0} ]"
SEGMENTS = f"""group details:
g{{(reduction)
inputs:
{A} float
outputs:
{B} float


{B}
   = reduction( {A}, op = add, initial value = float(0), allreduce = false )
(0)
}}

g{{(pointwise)
group id: 1
inputs:
{B} float
d5 double
outputs:
{C} float


{C}
   = {B}
   * d5;
(1)
}}
"""


def test_segments_are_offered_together_and_one_by_one():
    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    whole, first, second = (pasted(SEGMENTS, pick=pick) for pick in range(3))
    assert [program.title for program in whole.programs][1] == "the IR dump of the segment (reduction)"
    np.testing.assert_allclose(whole.run(x, 2.0)[0], x.sum(1) * 2)
    np.testing.assert_allclose(second.run(first.run(x)[0], 3.0)[0], x.sum(1) * 3)


def test_a_second_result_shows_where_a_segment_s_outputs_end():
    other = "T5_g_float[iS50{4}]"
    segment = parse(["g{", "inputs:", X, "outputs:", Y, f"{Y},", f"{other} = two({X})", "}"], 1)
    assert [view.name for view in segment.outputs] == ["T9"]
    assert [view.name for view in segment.statements[0].outputs] == ["T9", "T5"]


def test_example_sizes_suit_the_vectors():
    f = wb.Fusion()
    y = f.output(wb.neg(f.input("x", ("N", "M"))))
    y.cache_before()
    y.split(1, 4).parallelize(2, "Vectorize")
    g = pasted(re.sub(r"// Sizes.*", "", str(f.ir(transforms=True))))
    [x] = g.example_inputs()
    assert x.shape[1] % 4 == 0
    assert any("vector widths" in each.reason for each in g.assumptions)
    np.testing.assert_array_equal(g.run(x)[0], -x)
    assert g.check().ok


def test_a_welford_in_two_stages_is_factored_again():
    def results(first, axes):
        tags = enumerate(("Avg", "Var", "Count"), first)
        return [f"T{k}_{'l' if first > 3 else 'g'}[ {axes.replace('#', str(k))} ]({tag})" for k, tag in tags]

    partial = results(4, "iS#0{4}, rS#2{( ceilDiv(6, 4) )}rf, iS#3{4}rf")
    f = pasted(
        f"%kernel {{\n{','.join(partial)}\n = Welford ( {X}(Avg), allreduce = 0 )\n"
        f"{','.join(results(1, 'iS#0{4}, rS#1{4}'))}\n = Welford ( {' '.join(partial)} allreduce = 0 )\n}}"
    )
    [x] = f.example_inputs()
    assert "rfactor([1])" in steps(f)[-1]
    np.testing.assert_allclose(f.run(x)[1], x.var(1) * 6, rtol=1e-5)


@pytest.mark.parametrize("size", ["T0.size[0]", "( (( (( getMetaData(T0) )).logical_size ))[0] )", "i77"])
def test_other_names_for_an_input_size_are_followed(size):
    f = pasted(
        f"%kernel {{\nT1_g[ iS5{{{size}}}, iS7{{2}}rf, iS8{{3}}rf ] = view( T0_g[ iS0{{i0}}, iS1{{6}} ] )\n}}"
    )
    x = np.arange(30, dtype=np.float32).reshape(5, 6)
    np.testing.assert_array_equal(f.run(x)[0], x.reshape(5, 2, 3))


def test_sizes_come_from_the_user_or_from_the_logged_arguments():
    text = (
        f"Inputs:\n  {A}, __half\nOutputs:\n  {B}, __half\n%kernel {{\n{B} = reduction( {A}, op = add )\n}}\n"
    )
    assert pasted(text, i0=2, i1=3).example_inputs()[0].shape == (2, 3)
    [x] = pasted(text + "Inputs:\n  Half [9, 14] (strides = [14, 1])").example_inputs()
    assert (x.shape, x.dtype) == ((9, 14), np.float16)


def test_a_launch_size_is_assumed_unless_given():
    loop = "iS4{( ceilDiv(i0, blockDim.x) )}, ithreadIdx.x5{blockDim.x}"
    text = f"%kernel {{\nT1_g_float[{loop}] = expf(T0_g_float[iS0{{i0}}]);\n}}"
    assert "blockDim_x" in [assumption.text for assumption in pasted(text).assumptions]
    f = pasted(text, blockDim_x=8, i0=20)
    assert [axis["extent"] for axis in f.describe()["tensors"]["T1"]["loop"]] == [3, 8]
    assert f.check().ok


@pytest.mark.parametrize(
    ("statement", "reason"),
    [
        (f"{Y} = lgammaf({X});", "lgammaf"),
        (f"{Y} = indexPutAccumulate({X}, {X}, {X})", "indexPutAccumulate"),
        (f"{Y} = {X} * std::complex<double>((1,2));", "complex types"),
        (
            f"T9_g_float[iS2{{4}}, rS3{{6}}] = reduction( {X}, op = add, initial value = float(5) )",
            "initial value 5",
        ),
        (f"T9_g___e2m1[iS2{{4}}, iS3{{6}}] = __float2e2m1({X});", "e2m1"),
        (f"T9_g_float[iS2{{4}}, iQ3{{6}}] = Set( {X} )", "parallel type Q"),
        (f"T9_g_float[iS2{{4}}, iS3{{6}} = Set( {X} )", "expected an axis"),
        ("...", "expected a statement"),
        (f"{Y} = " + "-(" * 100 + X, "is nested"),
    ],
    ids=lambda text: text[:25],
)
def test_it_stops_at_the_statement_and_keeps_the_rest(statement, reason):
    f = wb.paste(f"%kernel {{\nT7_g_float[iS40{{4}}, iS41{{6}}] = sinf({X});\n{statement}\n}}")
    assert (f.stopped.line, steps(f)[2]) == (3, "T7 = wb.sin(T0)")
    assert reason in f.stopped.message


def test_a_statement_that_a_trace_quotes_is_offered_only_by_itself():
    trace = f"what():  Could not map\nT1_l_float[iS2{{4}}, iS3{{6}}]\n   = sinf({X});\n"
    assert [program.dialect for program in pasted(f"{trace}\n{REPRODUCER}").programs] == ["cpp"]
    assert steps(pasted(trace))[2] == "T1 = wb.sin(T0)"


def test_the_choice_of_programs_is_shown_and_saved(tmp_path):
    f = pasted(f"```\n{REPRODUCER}```\nIt prints:\n```\n{CASES[0]['dump']}```", pick=1)
    f.save(tmp_path / "a.fusion.json")
    assert wb.load(tmp_path / "a.fusion.json").programs == f.programs
    assert "pick=0: TEST_F(NVFuserTest, ScaledRowSums) on line 2\n  pick=1: an IR dump" in repr(f)


def test_a_damaged_dump_never_raises_anything_else():
    texts = [case["dump"] for case in CASES[:4]] + [f"%kernel {{\n{op[0]}\n}}" for op in OPS] + [SEGMENTS]
    texts += [dump(make(), transforms=False) for make in (normalised, flattened, tiled)]
    rng, stops = random.Random(0), 0
    for _ in range(400):
        tokens = re.findall(r"[A-Za-z_]+|\d+|\s+|.", rng.choice(texts))
        for _ in range(rng.randint(1, 2)):
            tokens[rng.randrange(len(tokens))] = rng.choice([*tokens, "0", "", "-1", "9" * 30])
        try:
            stops += wb.paste("".join(tokens)).stopped is not None
        except wb.Error:
            continue
    assert stops > 100
