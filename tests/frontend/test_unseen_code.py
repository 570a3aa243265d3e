"""Code that a reader does not follow must not change a program unnoticed: unknown calls, skimmed loops."""

from __future__ import annotations

import numpy as np
import pytest

import workbench as wb

HALIDE = """import halide as hl, numpy as np
x, y, t = hl.Var("x"), hl.Var("y"), hl.Var("t")
data, out = hl.ImageParam(hl.Float(32), 1), hl.Func("out")
"""
HALIDE_CPP = "ImageParam data(Float(32), 1);\nVar x;\nFunc out;\n"
TVM = """A = te.placeholder((16,), name="A")
B = te.compute((16,), lambda i: A[i] * 2, name="B")
out = te.compute((16,), lambda i: B[i] + 1, name="out")
"""
TE = TVM + "s = te.create_schedule(out.op)\n"
TIR = TVM + "sch = tir.Schedule(te.create_prim_func([A, out]))\nblock = sch.get_block('out')\n"
SCRIPT = """with FusionDefinition() as fd:
    out = fd.ops.neg(fd.define_tensor(shape=[16], dtype=DataType.Float))
    fd.add_output(out)
"""
CPP = "auto x = makeConcreteTensor({16});\nfusion.addInput(x);\nauto out = neg(x);\nfusion.addOutput(out);\n"
DATA = np.arange(1, 9, dtype=np.float32)


def loops(f, name="out"):
    assert f.stopped is None
    return [axis.extent for axis in f[name].loop_domain]


@pytest.mark.parametrize(
    ("before", "call", "after"),
    [
        (HALIDE + "out[x] = data[x]\n", "timed(lambda: out.vectorize(x, 4))", ""),
        (HALIDE_CPP + "out(x) = data(x);\n", "timed([&]() { out.vectorize(x, 4); });", ""),
        (HALIDE_CPP + "out(x) = data(x);\n", "each_width([&](int n) { out.vectorize(x, n); });", ""),
        (HALIDE_CPP + "out(x) = data(x);\n", "schedule_and_check(out);", ""),
        (TE, "retry(lambda: s[out].split(out.op.axis[0], 4))", ""),
        (TE, "check_and_tile(s, out)", ""),
        (TIR + "sch.mod.show()\n", "tile_all(sch, 4)", "tvm.build(sch.mod)"),
        (TIR + "sch.mod.show()\n", "tile_all(sch, 4)", "sch.unroll(sch.get_loops(block)[0])"),
        (SCRIPT, "apply_schedule(fd, [torch.randn(16)])", ""),
        (SCRIPT, "get_tiled(out)", ""),
        (SCRIPT, "retry(lambda: out.split(0, 4))", ""),
        (SCRIPT + "class Plan:\n    def __init__(self, t):\n        self.t = t\n", "follow(Plan(out))", ""),
        (CPP, "getTiled(out, 4);", ""),
        (CPP, "IdModelInliner inliner(&fusion);", ""),
        (CPP, "deviceSplit(out, 4);", ""),
    ],
)
def test_an_unknown_call_that_may_take_a_step_stops_the_paste(before, call, after):
    assert wb.paste(f"{before}{call}\n{after}").stopped.line == before.count("\n") + 1


@pytest.mark.parametrize(
    "text",
    [
        HALIDE + "out[x] = data[x]\nbenchmark(lambda: out.realize([16]))",
        TE + "tvm.build(s, [A, out])\nevaluate(s, [A, out])",
        TE + "self.assertRaises(TVMError, lambda: s[out].split(out.op.axis[0], 4))",
        SCRIPT + "benchmark(lambda: fd.execute([torch.randn(16)]))",
        SCRIPT + "width = get_width(out)",
        CPP + "auto width = getWidth(out);",
    ],
)
def test_one_that_only_runs_or_looks_does_not(text):
    assert loops(wb.paste(text)) == [16]


def test_a_helper_that_is_taken_to_run_the_fusion_is_an_assumption():
    [assumption] = wb.paste(SCRIPT + "run_it(fd, [torch.randn(16)])").assumptions
    assert "run_it. It is assumed to run the fusion" in assumption.reason


def test_a_loop_that_fills_an_array_keeps_its_other_effects():
    f = wb.paste(f"""{HALIDE}weights, total = np.zeros(3, np.float32), 0
out[x] = 0.0
for i in range(3):
    weights[i] = i + 1
    total += i + 1
    out[x] += data[x + i]
out[x] /= total
out.realize([6])""")
    np.testing.assert_allclose(f.run(DATA)[0], np.convolve(DATA, np.ones(3), "valid") / 6, rtol=1e-6)


def test_a_long_loop_over_data_leaves_only_its_own_variables_unknown():
    text = f"""{HALIDE}image, count, scale = np.zeros((400, 600), np.float32), 0, 3
for row in range(400):
    for column in range(600):
        if column == 7:
            continue
        image[row, column] = row
        count += 1
"""
    assert "too long to read" in wb.paste(text + "out[x] = data[x] / count").stopped.message
    assert (wb.paste(text + "out[x] = data[x] * scale").run(DATA)[0] == DATA * 3).all()


def test_a_loop_that_prints_the_schedule_after_each_step_takes_them_all():
    f = wb.paste(
        TE + "for t in [B, out]:\n    s[t].split(t.op.axis[0], 2)\n    print(tvm.lower(s, [A, out]))"
    )
    assert loops(f, "B") == loops(f) == [8, 2]


def test_a_number_from_a_loop_that_was_cut_short_is_unknown():
    f = wb.paste(SCRIPT + "for n in [2, 4]:\n    fd.execute([torch.randn(16)])\nout.split(0, n)")
    assert "not read to its last iteration" in f.stopped.message


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("class Tile:\n    def __call__(self):\n        out.split(0, 2)\nTile()()", [8, 2]),
        ("class Sizes:\n    n = 2\nsizes = Sizes()\nsizes.n = 8\ndel sizes.n\nout.split(0, sizes.n)", [8, 2]),
        (
            "class Tiled:\n    def __enter__(self):\n        return 2\n"
            "    def __exit__(self, *error):\n        out.split(0, 4)\n"
            "with Tiled() as n:\n    out.split(0, n)",
            [2, 4, 2],
        ),
    ],
)
def test_the_special_methods_of_a_class_are_followed(code, expected):
    assert loops(wb.paste(SCRIPT + code)) == expected


def test_a_map_of_strings_is_visited_in_their_order():
    text = 'std::map<std::string, int> by = {{"y", 2}, {"x", 4}};\nfor (auto [key, n] : by) out->split(0, n);'
    assert loops(wb.paste(CPP + text)) == [2, 2, 4]
