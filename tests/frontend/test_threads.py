"""Code is found in the text round it, and keeps its line numbers."""

import html
import textwrap

import pytest

import workbench as wb
from support.pasting import DEFINITION, REPRODUCER, pasted, steps

FRAGMENT = "\n".join(REPRODUCER.splitlines()[1:-1]) + "\n"
TRACE = (
    "[ RUN      ] A.B\nT1_l_float[iS2{i0}] ca_pos( 1 )\n   = T0_g_float[iS0{i0}];\nframe #0: main() + 0x91\n"
)

# Each gives the text, and how many lines it puts in front.
FORMS = {
    "crlf": lambda code: (code.replace("\n", "\r\n"), 0),
    "cr": lambda code: (code.replace("\n", "\r"), 0),
    "bom": lambda code: ("\ufeff" + code, 0),
    "hard spaces": lambda code: (code.replace(" ", "\u00a0"), 0),
    "smart quotes": lambda code: (
        code.replace('"r', "\u201cr").replace('s"', "s\u201d").replace("-2", "\u22122"),
        0,
    ),
    "colours": lambda code: (code.replace("auto", "\x1b[32mauto\x1b[0m"), 0),
    "html": lambda code: (html.escape(code, quote=False), 0),
    "numbered": lambda code: ("".join(f"{n:4} | {x}\n" for n, x in enumerate(code.splitlines(), 98)), 0),
    "tight fence": lambda code: (f"```cpp {code.rstrip()}```", 0),
    "tabs": lambda code: (textwrap.indent(code, "\t"), 0),
    "quoted twice": lambda code: ("Sam wrote:\n" + textwrap.indent(code, "> > ", lambda _: True), 1),
    "fenced": lambda code: (
        f"It fails (see tests/*.cpp), and I can't see why:\n```C++\n{code}```\nAny idea?",
        2,
    ),
    "quoted fence": lambda code: (textwrap.indent(f"~~~\n{code}~~~\n", "> ", lambda _: True), 1),
    "unclosed fence": lambda code: (f"## To reproduce\n```\n{code}", 2),
    "prose": lambda code: (
        f"[sam]\n\nI ran this (on main) twice; it fails:\n{code}This prints the wrong sums.",
        3,
    ),
    "trace": lambda code: (f"{code}\n{TRACE}", 0),
    "patch": lambda code: ("+++ b/a.cpp\n@@ -1 +1 @@\n-  sums->merge(0);\n" + textwrap.indent(code, "+"), 3),
    "logged": lambda code: (textwrap.indent(code, "2024-05-01T10:00:00.123Z [rank0]: "), 0),
    "pytest": lambda code: (textwrap.indent(code, "E       "), 0),
    "details": lambda code: (f"<details>\n<summary>Repro</summary>\n\n```cpp\n{code}```\n</details>", 4),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("code", [REPRODUCER, FRAGMENT], ids=["test", "fragment"])
def test_the_form_of_a_text_changes_nothing(code, form):
    text, offset = FORMS[form](code)
    plain, dressed = pasted(code), pasted(text)
    assert steps(dressed) == steps(plain)
    assert list(dressed.history().line[1:]) == [line + offset for line in plain.history().line[1:]]
    assert [a.holds for a in dressed.assertions] == [True]


def test_pick_counts_the_programs_of_every_dialect():
    python = 'A = te.placeholder((n,), name="A"); B = te.compute((n,), lambda i: A[i] + 1)\n'
    text = f"```\n{python}```\nOr:\n```\n{REPRODUCER}\n{REPRODUCER.replace('sums', 'other')}```\n{DEFINITION}"
    assert [pasted(text, pick=pick).outputs[0].name for pick in (1, 2, 3)] == ["sums", "other", "tv2"]
    assert wb.paste(text).programs[0].dialect.startswith("tvm")
    with pytest.raises(
        wb.Error, match=r"has 4 programs.*1 is TEST_F\(NVFuserTest, ScaledRowSums\) on line 6"
    ):
        wb.paste(text, pick=4)


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("Nothing here but words.", "no fusion in this text"),
        ("", "no fusion in this text"),
        (b"bytes", "as a string"),
        ("x" * 2_000_000, "over 1,000,000 characters"),
    ],
    ids=lambda text: str(text[:20]),
)
def test_other_texts_are_refused_by_name(text, name):
    with pytest.raises(wb.Error, match=name):
        wb.paste(text)


@pytest.mark.parametrize("fence", ["", "```"])
def test_a_schedule_after_a_sentence_continues_its_definition(fence):
    f = pasted(f"{fence}\n{DEFINITION}{fence}\n\nThen I schedule it:\n\n{fence}\ntv2->merge(0);\n{fence}")
    assert steps(f)[-1] == "tv2.merge(0)"


def test_a_fragment_that_is_quoted_again_is_another_program():
    text = f"{DEFINITION}\nYou wrote this, I think:\n\n{DEFINITION}tv2->merge(0);"
    assert [len(steps(pasted(text, pick=pick))) for pick in (0, 1)] == [4, 5]


def test_a_schedule_apart_from_a_whole_test_is_listed():
    f = pasted(f"```\n{REPRODUCER}```\nI also tried:\n```\nsums->merge(0);\n```")
    assert (f.skipped[-1].line, f.skipped[-1].text) == (29, "sums->merge(0);")


def test_a_test_that_is_cut_off_keeps_what_there_is():
    f = wb.paste(REPRODUCER[: REPRODUCER.index("4);")])
    assert (f.stopped.line, steps(f)[-1]) == (11, "f.output(sums)")


@pytest.mark.parametrize(
    ("statement", "count"),
    [
        ("for (auto tv : {tv1, tv2})\n  tv->merge(0);", 2),
        ("if (false)\n{\n  tv2->merge(0);\n}", 0),
        ("if (true)\n  tv2->merge(0);\n\nelse\n  tv1->merge(0);", 1),
        ("tv2\n  ->merge(0);", 1),
        ("TensorView* cache\n  = tv0->cacheAfter();", 1),
    ],
)
def test_the_first_line_of_a_statement_is_not_taken_for_a_sentence(statement, count):
    f = pasted(f"{DEFINITION}\n{statement}")
    assert (len(steps(f)), f.skipped) == (4 + count, [])


def test_a_fragment_before_a_test_is_no_part_of_it():
    assert steps(pasted(DEFINITION + REPRODUCER, pick=1)) == steps(pasted(REPRODUCER))


def test_code_goes_on_after_a_dump():
    f = pasted(f"{DEFINITION}\n{TRACE}\nfusion.addOutput(tv1);")
    assert steps(f)[-1] == "f.output(tv1)"


SCRIPT = """def build(fd: FusionDefinition) -> None:
    T0 = fd.define_tensor(shape=[-1], contiguity=[True], dtype=DataType.Float)
    T1 = fd.ops.exp(T0)
    fd.add_output(T1)
"""


@pytest.mark.parametrize(
    "text",
    [
        ">>> " + SCRIPT.replace("\n", "\n... "),
        "In [3]: " + SCRIPT.replace("\n", "\n   ...: "),
        "```diff\n"
        + textwrap.indent(SCRIPT, " ").replace("     T1 =", "-    T1 = fd.ops.sin(T0)\n+    T1 ="),
        "ERROR    nvfuser:__init__.py:12 An error occurred.\n```python\n" + textwrap.indent(SCRIPT, "E   "),
        textwrap.indent(SCRIPT, "[rank1]: "),
        textwrap.indent(f"```\n```python\n{SCRIPT}```\nTraceback (most recent call last):", "> "),
    ],
    ids=["prompt", "ipython", "diff", "pytest", "ranked", "nested"],
)
def test_a_script_keeps_its_blocks_behind_prompts_and_margins(text):
    assert steps(pasted(text)) == steps(pasted(SCRIPT))


def test_generated_cuda_is_not_offered():
    kernel = "__global__ void kernel1(Tensor<float, 2> T0) {\n  float T1[1];\n  T1[0] = expf(T0[i3]);\n}\n"
    lowered = "FOR i5 in iS2{i0}:\n  T1_l[ iS2{i0} ] = ALLOCATE(buffer=T1_l[ iS2{i0} ], mem_type=register)\n"
    assert len(pasted(f"```\n{kernel}```\n```\n{lowered}```\n```\n{REPRODUCER}```").programs) == 1


def test_html_tags_may_share_a_line_with_the_code():
    code = "auto a = makeSymbolicTensor(1);\nfusion.addInput(a);\nfusion.addOutput(sin(a));"
    f = wb.paste(f'<pre lang="cpp"><code>{code}</code></pre>')
    assert f.stopped is None
    assert f.describe() == wb.paste(code).describe()
