"""Reading on past a stop: by skipping a line, or by giving a size or a type."""

import ast
import random
import threading

import numpy as np
import pytest

import workbench as wb
from workbench.inspector import HistoryView, PasteCall, cancelled_by

CPP = """\
TEST_F(NVFuserTest, Mine) {
  auto tv0 = makeConcreteTensor({8, 16});
  fusion.addInput(tv0);
  auto tv1 = exp(tv0);
  fusion.addOutput(tv1);
%s
  tv1->split(1, 4);
}
"""
SCRIPT = """\
def build(fd):
    T0 = fd.define_tensor(shape=[8, 16], dtype=DataType.Float)
    tv1 = fd.ops.exp(T0)
%s
    fd.add_output(tv1)
"""
TVM = """\
A = te.placeholder((8, 16), name="A")
tv1 = te.compute((8, 16), lambda i, j: te.exp(A[i, j]), name="tv1")
s = te.create_schedule(tv1.op)
%s
s[tv1].split(tv1.op.axis[1], factor=4)
"""
HALIDE = """\
ImageParam in(Float(32), 2);
Func tv1; Var x, y, xo, xi;
tv1(x, y) = exp(in(x, y));
%s
tv1.split(x, xo, xi, 4);
tv1.realize({16, 8});
"""


def steps(f):
    return list(f.history()["code"])


@pytest.mark.parametrize(
    ("text", "obstacle"),
    [
        (CPP, "  tv1->myScheduler(2);"),
        (CPP, "  tv1->myScheduler(\n      2, /* ; */\n      1);"),
        (CPP, "  for (auto tv : myTensors(tv1)) {\n    tv->merge(0);\n  }"),
        (CPP, "  tv1->split(0, 2;"),
        (CPP, "  tv1->split(0, 2)"),
        (CPP, "  ..."),
        (SCRIPT, "    mystery(fd,\n            tv1)"),
        (SCRIPT, "    ..."),
        (SCRIPT, "    fd.ops.neg(T0"),
        (TVM, "s[tv1].tensorize(\n    tv1.op.axis[0], mine)"),
        (TVM, "--> s[tv1].parallel(tv1.op.axis[0])"),
        (HALIDE, "tv1.parallel(y)\n   .mystery(x);"),
    ],
)
@pytest.mark.parametrize("saved", [str, lambda text: "```\r\n" + text.replace("\n", "\r\n") + "```"])
def test_skipping_the_line_of_a_stop_reads_as_if_its_statement_were_deleted(text, obstacle, saved):
    line = wb.paste(saved(text % obstacle)).stopped.line
    f = wb.paste(saved(text % obstacle), skip=[line])
    assert f.stopped is None
    assert steps(f) == steps(wb.paste(text % ""))
    [chosen] = [each for each in f.skipped if each.is_chosen]
    assert (chosen.line, chosen.text) == (line, " ".join(obstacle.split()))


@pytest.mark.parametrize(
    ("text", "block", "line"),
    [
        (CPP, "  if (false)  // never\n    tv1->myScheduler(2);", 7),
        (CPP, "  if (true) {\n    tv1->myScheduler(2); }", 7),
        (TVM, "if True:\n    s[tv1].tensorize(tv1.op.axis[0], mine)", 5),
    ],
)
def test_the_block_around_a_skipped_statement_does_not_take_in_the_next(text, block, line):
    f = wb.paste(text % block, skip=line)
    assert (f.stopped, steps(f)) == (None, steps(wb.paste(text % "")))


def test_any_of_the_scheduling_lines_can_be_skipped():
    rng = random.Random(0)
    for _ in range(10):
        calls = [f"  tv1->split({rng.choice(['', chr(10)])}0, {rng.randint(2, 5)});" for _ in range(5)]
        dropped = rng.sample(range(5), rng.randint(1, 4))
        lines = [6 + sum(call.count("\n") + 1 for call in calls[:at]) for at in dropped]
        kept = [call for at, call in enumerate(calls) if at not in dropped]
        assert steps(wb.paste(CPP % "\n".join(calls), skip=lines)) == steps(wb.paste(CPP % "\n".join(kept)))


def test_a_skipped_line_is_never_forgotten(tmp_path):
    pasted = wb.paste(CPP % "  tv1->myScheduler(2);", skip=[6])
    pasted.save(tmp_path / "a.fusion.json")
    small = pasted.minimize(lambda g: True).fusion
    for f in (pasted, pasted.shrink(16), small, wb.load(tmp_path / "a.fusion.json")):
        assert [each.line for each in f.skipped if each.is_chosen] == [6]
        report = f.check()
        assert report.ok
        for text in (
            report.summary,
            repr(report),
            repr(f),
            f.svg(),
            f.markdown(),
            f.export(),
            f.export("cpp"),
        ):
            assert "Line 6 of the pasted text was skipped" in text
        ast.parse(f.export())
    pasted["tv1"].parallelize(0, "TIDx").parallelize(1, "TIDx")
    assert "Line 6" in repr(pasted.check())


@pytest.mark.parametrize("skip", [0, -1, [99], "6", [6.0], True, None, 10**30])
def test_a_skip_that_is_no_line_is_refused(skip):
    with pytest.raises(wb.Error, match="skip"):
        wb.paste(CPP % "", skip=skip)


TYPED = {
    "cpp": "TEST_P(T, A) {\n auto [rows, dtype] = GetParam();\n auto x = makeConcreteTensor({rows}, dtype);\n"
    " fusion.addInput(x);\n fusion.addOutput(set(x));\n auto o = at::TensorOptions().dtype("
    "data_type_to_aten(dtype));\n}",
    "bare": "auto x = makeConcreteTensor({rows}, dtype); fusion.addInput(x); fusion.addOutput(set(x));",
    "fd": "def test_a(rows, dtype):\n  with FusionDefinition() as fd:\n"
    "    x = fd.define_tensor(shape=[rows], dtype=dtype)\n    fd.add_output(fd.ops.set(x))",
    "tvm": "x = te.placeholder((rows,), dtype=dtype, name='x')\ny = te.compute((rows,), lambda i: x[i])",
    "halide": "ImageParam x(dtype, 1); Func y; Var i;\ny(i) = x(i);\ny.realize({rows});",
    "halide-python": "import halide as hl\nx = hl.ImageParam(dtype, 1, 'x')\ni = hl.Var('i')\n"
    "y = hl.Func('y')\ny[i] = x[i]\ny.realize([rows])",
}


@pytest.mark.parametrize("dialect", TYPED)
@pytest.mark.parametrize("spelling", ["float64", np.float64, "DataType::Double", "torch.float64"])
def test_a_type_can_be_given(dialect, spelling):
    f = wb.paste(TYPED[dialect], rows=5, dtype=spelling)
    assert f.stopped is None
    [x] = f.example_inputs()
    assert (x.shape, x.dtype) == ((5,), np.float64)
    np.testing.assert_array_equal(f.run(x, backend="reference")[0], x)


@pytest.mark.parametrize("dialect", ["cpp", "bare"])
def test_a_stop_lists_all_that_it_lacks(dialect):
    assert dict(PasteCall.of(wb.paste(TYPED[dialect])).missing()) == {"rows": "size", "dtype": "type"}


def test_an_unknown_function_is_not_asked_for():
    assert PasteCall.of(wb.paste(SCRIPT % "    mystery(fd)")).missing() == []


def test_a_value_that_is_wrong_or_unused_is_named():
    with pytest.raises(wb.Error, match="dtype must be a number, or a type"):
        wb.paste(TYPED["bare"], dtype="flaot16")
    with pytest.raises(wb.Error, match="other, but the text has no undefined size or type"):
        wb.paste(CPP % "", other="float16")
    assert "You passed rwos, which the text does not use" in wb.paste(TYPED["cpp"], rwos=4).stopped.message


def test_the_options_are_saved(tmp_path):
    text = TYPED["bare"] + "\nx->swizzle(0, 1);"
    wb.paste(text, rows=5, dtype=np.float16, inlining="consumer_aware", skip=2).save(tmp_path / "a.json")
    call = PasteCall.of(wb.load(tmp_path / "a.json"))
    assert call[:5] == (text, 0, "consumer_aware", (("rows", 5), ("dtype", "float16")), (2,))
    assert call.edited(f"// new\n{text}").skip == (3,)
    assert call.edited(text.replace("swizzle(0, 1)", "split(0, 2)")).skip == ()


@pytest.mark.parametrize(
    "body", [SCRIPT % "", TVM % "", TYPED["halide-python"].replace("dtype", "hl.Int(8)")]
)
def test_programs_are_named_after_their_tests(body):
    body = "".join(f"    {line}\n" for line in body.replace("rows", "4").splitlines())
    body += "    with FusionDefinition() as fd:\n        build(fd)\n" * ("def build" in body)
    f = wb.paste(f"```\ndef test_first():\n{body}```\n\n```\ndef test_second():\n{body}```")
    assert [program.title.partition(",")[0] for program in f.programs] == ["test_first", "test_second"]


@pytest.mark.parametrize(
    ("text", "chain", "first"),
    [
        (CPP, "  tv1->axis(0)\n     ->parallelize(\n        ParallelType::BIDx);", 6),
        (HALIDE, "tv1.parallel(y)\n   // inside\n   .reorder(x, y);", 4),
        (TVM, "s[tv1].parallel(\n    tv1.op.axis[0]\n)", 4),
    ],
)
def test_each_line_of_a_statement_has_its_steps(text, chain, first):
    by_line = HistoryView(wb.paste(text % chain)).pasted_text().steps
    assert by_line[first] == by_line[first + 1] == by_line[first + 2] != by_line[first + 3]


def test_pasting_and_scheduling_can_be_cancelled():
    f, event = wb.paste(CPP % ""), threading.Event()
    event.set()
    before = steps(f)
    for call in (*(lambda text=x: wb.paste(text % "") for x in (CPP, SCRIPT, TVM, HALIDE)), f.auto_schedule):
        with cancelled_by(event), pytest.raises(wb.Error) as refused:
            call()
        assert refused.value.diagnostic.kind == "cancelled"
    assert steps(f) == before
