"""Text inside a program is read, or stops the paste at its line. Only text between programs is prose."""

import random
from functools import cache

import numpy as np
import pytest

import workbench as wb
from support.damaging import SAMPLES, SURROUNDINGS, damaged, indented
from support.pasting import DEFINITION, pasted, steps

TE = """A = te.placeholder((16,), name="A")
B = te.compute((16,), lambda i: A[i] * 2, name="B")
s = te.create_schedule(B.op)
outer, inner = s[B].split(B.op.axis[0], factor=4)
"""
ROW_SUMS = """@T.prim_func
def main(A: T.Buffer((2, 4), "float32"), C: T.Buffer((2,), "float32")):
    for i in range(2):
        C[i] = T.float32(0)
        for k in range(4):
            C[i] = C[i] + A[i, k]
"""
SCALING = "        C[i] = C[i] * T.float32(-2)\n"
HALIDE = "ImageParam in(Float(32), 1);\nVar x;\nFunc f;\n"
X = np.array([1, 4, 9, 16], np.float32)


@cache
def sample_steps(name):
    return steps(pasted(SAMPLES[name]))


@pytest.mark.parametrize("name", SAMPLES)
def test_one_damaged_line_gives_the_same_steps_or_a_stop(name):
    """The code of a step holds its whole formula, so the same steps compute the same values."""
    rng, outcomes = random.Random(name), set()
    for _ in range(40):
        text = rng.choice(list(SURROUNDINGS.values())).format(damaged(SAMPLES[name], rng))
        try:
            f = wb.paste(text)
        except wb.Error:
            continue
        if f.stopped:
            assert 1 <= f.stopped.line <= text.count("\n"), text
        else:
            assert steps(f) == sample_steps(name), text
        outcomes.add(f.stopped is None)
    assert outcomes == {True, False}


@pytest.mark.parametrize("name", SAMPLES)
def test_a_numbered_listing_is_read_among_sentences(name):
    for gutter in ("{}  ", "{:3} | ", "{:<4}", "{}: ", "{}. "):
        lines = [gutter.format(at) + line for at, line in enumerate(SAMPLES[name].splitlines(), 1)]
        text = "Here is my repro:\n\n{}\n\nIt fails in 2 of my runs.".format("\n".join(lines))
        assert steps(pasted(text)) == sample_steps(name), text


@pytest.mark.parametrize(
    ("definition", "expected"),
    [
        (
            "f(x) = in(x) * 2.0f\n  // less the next\n  - in(x + 1)\n  + in(x + 2);",
            2 * X[:2] - X[1:3] + X[2:],
        ),
        ("f(x) = in(x)\n\n- in(x + 1)\n\n+ in(x + 2);", X[:2] - X[1:3] + X[2:]),
        ("f(x) = in(x)\n  * in(x + 1)\n  / 2;", X[:2] * X[1:3] / 2),
        ("Expr big = in(x)\n  > -2;\nf(x) = select(big, 1.0f, 0.0f);", [1, 1]),
        ("Expr big = in(x)\n> (2);\nf(x) = select(big, 1.0f, 0.0f);", [0, 1]),
        ("f(x) = cast<int>(in(x))\n>> 1;", [0, 2]),
        ("f(x) = in(x) +\n1 +\n2 +\n3 + x;", [7, 11]),
        ("f(x) = in(x);\nf(x)\n  // once more\n  += 1.0f;", [2, 5]),
        ("Func classes;\nclasses(x) = in(x);\nclasses(x) += 1.0f;\nf(x) = classes(x);", [2, 5]),
        ("const unsigned int a = 1, b = 2;\nf(x) = in(x) * a + b;", [3, 6]),
    ],
)
@pytest.mark.parametrize("width", [0, 1])
def test_a_statement_is_read_whole_whatever_its_lines_start_with(definition, expected, width):
    """With all other lines indented, those that start with a sign look like the lines of a diff."""
    text = indented(f"{HALIDE}{definition}\nf.realize({{2}});", width)
    f = pasted(text.replace("\n -", "\n-").replace("\n +", "\n+"))
    np.testing.assert_array_equal(f.run(X)[0], expected)


def test_python_that_looks_like_markup_is_read():
    f = pasted("""A = te.placeholder((4,), name="A")
index = 2
E   = te.compute((4,), lambda i: te.if_then_else(A[i]
> -index, A[i]
- 1, 0.0) * {
0: 1,
1: 2,
2: 3,
}[index], name="E")
s = te.create_schedule(E.op)
print tvm.lower(s, [A, E])
""")
    np.testing.assert_array_equal(f.run(X)[0], (X - 1) * 3)


@pytest.mark.parametrize(
    "line",
    [
        "--> s[B].parallel(outer)",
        "- s[B].parallel(outer)",
        "Then: s[B].parallel(outer)",
        "s[B].parallel(outer)  <-- here",
        "s[B].parallel(outer",
        "s[B].parallel outer)",
        "s[B].parallel\uff08outer\uff09",
        "s[B].**parallel**(outer)",
        "s[B].compute\\_inline()",
        "fix: s[B].parallel(outer)",
        "and then s[B].parallel(outer)",
        "s[B].parallel(outer) This is the problem.",
        "...",
    ],
)
@pytest.mark.parametrize("after", ["", "s[B].vectorize(inner)\n", "\nWhy does it fail?\n"])
def test_a_marked_step_stops_the_paste_at_its_line(line, after):
    f = wb.paste(f"{TE}{line}\n{after}")
    assert (f.stopped.line, steps(f)) == (5, steps(pasted(TE)))


def test_a_step_in_bold_is_taken():
    assert steps(pasted(f"{TE}**s[B].parallel(outer)**")) == steps(pasted(f"{TE}s[B].parallel(outer)"))
    assert steps(pasted(f"{DEFINITION}**tv2->merge(0);**"))[-1] == "tv2.merge(0)"


@pytest.mark.parametrize(
    ("tail", "line"),
    [
        (f"        # scale it, so that the sign\nis flipped\n{SCALING}", 8),
        (SCALING.lstrip(), 7),
        (f"\nand then\n\n{SCALING}", 8),
        (f"```\n{SCALING}", 8),
    ],
)
def test_a_line_that_breaks_a_function_stops_the_paste(tail, line):
    assert wb.paste(ROW_SUMS + tail).stopped.line == line


def test_an_unindented_line_does_not_split_a_definition_in_two():
    f = wb.paste(SAMPLES["definition never called"].replace("    scale = scale", "scale = scale"))
    assert (f.stopped.line, len(f.programs)) == (5, 1)


@pytest.mark.parametrize(
    "prose",
    [
        "It also fails if I add s[B].parallel(outer) at the end.",
        "`s[B].parallel(outer)` makes no difference",
        "- [ ] fix s[B].split(outer)\n- [x] add a test",
        "Expected: B[0] = 3\nActual: B[0] = 4",
        "Thanks\n\n- TVM 0.8 (from source)\n- N = 16",
        "produce B {\n  for (i.outer, 0, 4) {\n    B[ramp((i.outer*4), 1, 4)] = 0.000000f\n  }\n}",
        'Traceback (most recent call last):\n  File "a.py", line 4\n    s.f(i\nTVMError: x.y(z)',
        "[12:00:01] src/bound.cc:42: Check failed: s.size() == 2",
    ],
)
def test_what_follows_a_program_is_prose(prose):
    assert steps(pasted(f"{TE}\n{prose}\n")) == steps(pasted(TE))


def test_a_line_that_a_later_reply_quotes_does_not_continue_a_function():
    text = f"```\n{ROW_SUMS}{SCALING}```\nThis line looks wrong:\n```\n{SCALING}```"
    np.testing.assert_array_equal(pasted(text).run(np.ones((2, 4), np.float32))[0], [-8, -8])


def test_what_a_session_prints_between_its_prompts_is_prose():
    lines = [f">>> {line}" for line in TE.splitlines()]
    lines.insert(2, ">>> B\nTensor(shape=[16], op.name=B)")
    assert steps(pasted("\n".join(lines))) == steps(pasted(TE))


def test_damage_in_one_program_does_not_stop_another():
    text = f"```\n{TE}--> s[B].parallel(outer)\n```\nOr:\n```\n{TE}```"
    assert [wb.paste(text, pick=pick).stopped is None for pick in (0, 1)] == [False, True]


def test_a_damaged_first_line_that_leaves_no_program_is_named():
    with pytest.raises(wb.Error, match=r"Line 1: .*not complete Python: `--> @T\.prim_func`"):
        wb.paste(f"--> {ROW_SUMS}")


def test_bare_statements_that_are_posted_again_are_another_definition():
    code = SAMPLES["definition statements"]
    f = pasted(f"{code}\nYou wrote this, I think:\n\n{code}")
    assert (steps(f), len(f.programs)) == (sample_steps("definition statements"), 2)


def test_the_gap_between_two_hunks_of_a_diff_stops_the_paste():
    text = f"@@ -1,5 +1,5 @@\n{indented(DEFINITION, 1)}@@ -9 +9 @@\n+tv2->merge(0);"
    assert wb.paste(text).stopped.line == 7


def test_a_comment_that_is_never_closed_hides_nothing():
    assert wb.paste(f"{DEFINITION}/* now the schedule\ntv2->merge(0);").stopped.line == 6


@pytest.mark.parametrize("name", ["nvFuser statements", "Halide statements", "Halide script", "te"])
@pytest.mark.parametrize(
    "report",
    [
        "Expected: out[0] = 3",
        "Expected: out(0) = 3\nActual: out(0) = 4",
        "max diff = 0.5",
        "time = 3.2 ms (was 1.1 ms)",
        "### Environment\n\n| a | b |\n|---|---|\n| x = 1 | f(2) |",
    ],
)
def test_a_report_before_and_after_bare_statements_is_prose(name, report):
    assert steps(pasted(f"{report}\n\n{SAMPLES[name]}{report}\n")) == sample_steps(name)


@pytest.mark.parametrize("prose", ["**Describe the bug**", "- CUDA 12.1", "<details>", "====="])
def test_prose_below_the_last_reduction_of_a_dump_is_no_operator(prose):
    assert steps(pasted(f"{SAMPLES['dump statements']}\n{prose}\n")) == sample_steps("dump statements")


@pytest.mark.parametrize(
    ("text", "line"),
    [
        (f"{TE}s[B]\n  .parallel(outer)", 6),
        (f"{TE}factor = 4\n\nfix: factor = 2\ns[B].split(inner, factor=factor)", 7),
        (ROW_SUMS + SCALING.replace("C[i] =", "fix: C[i] ="), 7),
        (f"fix: {SAMPLES['nvFuser test']}", 1),
        (f"x = 0.5\n{SAMPLES['nvFuser test']}", 1),
        (f"int main() {{\n{HALIDE}prepare(1 2);\nf(x) = in(x);\nf.realize({{2}});\n}}", 5),
        (HALIDE.replace("in(", "**in**(") + "f(x) = in(x);", 1),
        ("Var x;\nFunc f;\nf(x) = x * in * in(x);", 3),
        ("%kernel_math {\nT1_g[ iS1{i0} ]\n   = expf(T0_g[ iS0{i0} ]);\n", 2),
        (SAMPLES["dump statements"] + "T6_g_float[iS12{6}]\n", 12),
    ],
)
def test_a_broken_or_unfinished_statement_is_not_passed_over(text, line):
    assert wb.paste(text).stopped.line == line


def test_annotations_are_not_labels():
    annotated = "n: int = 2\nm: list[int] = [n]\nC: te.Tensor = B\nk: Optional[int] = m[0]\n"
    assert steps(pasted(f"{TE}{annotated}s[C].split(inner, factor=k)"))[-1] == "B.split(1, 2)"


def test_a_decorator_in_bold_is_read_and_one_with_no_sign_is_named():
    assert steps(pasted(ROW_SUMS.replace("@T.prim_func", "**@T.prim_func**"))) == steps(pasted(ROW_SUMS))
    with pytest.raises(wb.Error, match=r"Line 1: .*`T\.prim_func`"):
        wb.paste(ROW_SUMS[1:])


@pytest.mark.parametrize(
    "part",
    [
        "{0} = fd.define_tensor(shape=[4])\n{0}2 = fd.ops.sub({0}, {1})\nfd.add_output({0}2)\n",
        "auto {0} = makeConcreteTensor({{4}});\nfusion.addInput({0});\n"
        "auto {0}2 = sub({0}, {1});\nfusion.addOutput({0}2);\n",
    ],
)
def test_a_later_fence_with_another_input_continues_the_program_whose_tensor_it_reads(part):
    first = f"```\n{part.format('a', 'a')}```\nThen:\n"
    f = pasted(f"{first}```\n{part.format('b', 'a')}```")
    assert len(f.programs) == 1
    np.testing.assert_array_equal(f.run(X, 3 * X), [0 * X, 2 * X])
    assert len(pasted(f"{first}```\n{part.format('b', 'b')}```").programs) == 2
