import random
import re
import textwrap

import numpy as np
import pytest

import workbench as wb
from support.pasting import pasted, steps
from support.scripts import REPORT, assert_gives, script

TRACE = """Traceback (most recent call last):
  File "repro.py", line 11, in nvfuser_fusion_id4
    T6 = fd.ops.where(T5, T0, S2)
RuntimeError: it's broken (again
"""
DRESSINGS = {
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "tabs": lambda text: text.replace("    ", "\t"),
    "two spaces": lambda text: text.replace("    ", "  "),
    "hard spaces": lambda text: text.replace(" ", "\u00a0"),
    "smart quotes": lambda text: re.sub(r"'(.*?)'", "\u2018\\1\u2019", text),
    "indented": lambda text: textwrap.indent(text, "    "),
    "first line bare": lambda text: textwrap.indent(text[text.index("def ") :], "    ").lstrip(),
    "indents lost": lambda text: re.sub(r"(?m)^ +", "", text),
    "quoted": lambda text: textwrap.indent(f"```py\n{text}```", "> ", lambda line: True),
    "prose": lambda text: f"It fails (I don't know why:\nfor example:\n{text}\n{TRACE}if so, thanks",
    "nested fences": lambda text: f"```\nERROR nvfuser: An error occurred\n```python\n{text}```\n{TRACE}```",
    "ranks": lambda text: textwrap.indent(text, "[rank3]: ", lambda line: True),
    "prompts": lambda text: re.sub(
        r"(?m)^(?=.)", lambda at: "... " if text[at.start()] in " ]" else ">>> ", text
    ),
    "inputs apart": lambda text: "```\n" + text.replace("inputs = [", "```\nwith\n```\ninputs = [") + "```",
    "quoted again": lambda text: f"```\n{text}```\nThe trouble:\n```\nT9 = fd.ops.neg(T8)\n```",
    "wrapped": lambda text: text.replace("broadcast_dims", "broadcast_\ndims"),
    "never called": lambda text: re.sub(r"with Fusion.*\n.*\n|fd.execute.*", "", text),
    "patch": lambda text: "@@ -0,0 +1,27 @@\n" + textwrap.indent(text, "+", lambda line: True),
}


@pytest.mark.parametrize("dressing", DRESSINGS)
def test_what_is_round_a_script_changes_nothing(dressing):
    f = pasted(DRESSINGS[dressing](REPORT))
    assert steps(f) == steps(pasted(REPORT))
    assert len(f.programs) == 1


def test_each_script_of_a_thread_can_be_picked():
    smaller = REPORT.replace("fd.ops.max", "fd.ops.min").replace("(5, 6), (6", "(2, 6), (6")
    thread = f"```\n{REPORT}```\nSmaller:\n```\n{smaller}```"
    for pick, (rows, op) in enumerate([(5, "wb.max"), (2, "wb.min")]):
        f = pasted(thread, pick=pick)
        assert len(f.example_inputs()[0]) == rows
        assert op in f.export()


def test_loops_helpers_and_conditions_are_followed():
    body = """
        def scaled(t, *factors, by=fd.ops.mul):
            for factor in factors:
                if factor == 3:
                    continue
                elif factor > 5:
                    break
                else:
                    t = by(t, float(factor))
            return t
        first, *rest = [n + 1 for n in range(8) if n != 3]
        while rest[-1] > 7:
            rest.pop()
        fd.add_output(scaled(x, *rest) if x.ndim == 2 and not first - 1 else x)
    """
    assert_gives(script(body), lambda x: x * 2 * 5)


def test_a_test_is_read_with_its_first_case_and_the_inputs_that_it_hands_on():
    text = """
@pytest.mark.parametrize("rows, scale", [(3, 2.0), (9, 5.0)])
def test_scaling(helper, rows, scale):
    def fusion_func(fd: FusionDefinition):
        fd.add_output(fd.ops.mul(fd.define_tensor([-1, -1]), scale))
    helper.exec_nvfuser(fusion_func, [torch.randn(rows, 2)])
"""
    assert assert_gives(text, lambda x: 2 * x).example_inputs()[0].shape == (3, 2)
    assert wb.paste(text, rows=7).example_inputs()[0].shape == (7, 2)


STOPS = [
    ("z = fd.ops.index_put_accumulate(y, y, y)", "out-of-scope", "indexPutAccumulate"),
    ("z = fd.ops.cast(y, DataType.Float4_e2m1fn)", "out-of-scope", "Float4_e2m1fn"),
    ("y.axis(0).parallelize(ParallelType.stream)", "out-of-scope", "streams"),
    ("z = fd.ops.frobnicate(y)", "not-understood", "frobnicate"),
    ("z = fd.ops.sum(y, dims=[0], sideways=True)", "not-understood", "ops.sum"),
    ("z = fd.ops.neg(stale)", "not-understood", "stale"),
    ("stale.split(0, 2)", "not-understood", "split"),
    ("my_schedule(fd)", "not-understood", "my_schedule"),
    ("helpers.tile([y])", "not-understood", "helpers.tile"),
    ("if os.environ.get('X'): y.split(0, 2)", "not-understood", "whether"),
    ("[y.split(0, n) for n in factors]", "not-understood", "factors"),
    ("ready and y.merge(0)", "not-understood", "ready"),
    ("a = [0, 1]; random.shuffle(a); fd.ops.permute(y, a)", "not-understood", "permute"),
    ("z = fd.ops.add(y, y", "syntax-error", "fd.ops.add"),
    ("y.split(0, 2", "syntax-error", "y.split"),
    ("z = fd.ops.permute(y, [0, 2])", "no-such-axis", "axis 2"),
    ("for _ in range(10**9): y = fd.ops.neg(y)", "too-large", "over"),
    ("while True: pass", "too-large", "10,000"),
    ("z = (lambda f: f(f))(lambda f: f(f))", "too-large", "deep"),
    ("z = [[0 for a in range(9999)] for b in range(9999)]", "too-large", "operations"),
]


@pytest.mark.parametrize(("statement", "kind", "words"), STOPS)
def test_what_could_change_the_fusion_stops_at_its_line(statement, kind, words):
    f = wb.paste(script(f"y = fd.ops.neg(x)\n{statement}\nfd.add_output(y)"))
    assert (f.stopped.line, f.stopped.kind) == (6, kind)
    assert words in f.stopped.message
    assert [tensor.name for tensor in f.tensors] == ["x", "y"]


def test_an_unknown_helper_may_not_start_the_fusion():
    f = wb.paste(REPORT.replace("    T0 =", "    define_more_inputs(fd)\n    T0 ="))
    assert f.stopped.line == 5


def test_a_schedule_in_another_fence_is_listed_as_skipped():
    f = pasted(f"```\n{script('fd.add_output(x)')}```\nOr:\n```\nx.split(0, 2)\n```")
    assert [item.text for item in f.skipped] == ["x.split(0, 2)"]


def test_a_value_that_an_unknown_condition_changes_is_unknown():
    f = wb.paste(script("scale = 2\nif flag:\n    scale = 3\nfd.add_output(fd.ops.mul(x, scale))"))
    assert f.stopped.line == 8
    given = script("scale = 2\nif flag:\n    scale = 3\nfd.add_output(fd.ops.mul(x, scale))")
    assert wb.paste(given, flag=1).run(np.ones((1, 1), "float32"))[0] == 3


def test_what_follows_the_run_is_skipped_and_listed():
    after = "for _ in range(10**6):\n    out = fd.execute(inputs)\nprofile(fd, x)\nassert out[0].sum() > 0"
    f = pasted(script("fd.add_output(x)", after=after))
    assert [item.text for item in f.skipped] == ["profile(fd, x)", "assert out[0].sum() > 0"]
    assert [assertion.holds for assertion in f.assertions] == [None]


@pytest.mark.parametrize("lines", ["x = fd.ops.neg(x)\n" * 4001, "n = 1\n" * 10_001], ids=["calls", "lines"])
def test_a_script_beyond_the_limits_is_refused(lines):
    with pytest.raises(wb.Error, match="over 10,000 lines or 4,000 calls"):
        wb.paste(script(lines))


def test_nothing_is_executed(tmp_path):
    path = tmp_path / "made"
    pasted(script(f"open({str(path)!r}, 'w')\neval(\"open({str(path)!r}, 'w')\")\nfd.add_output(x)"))
    assert not path.exists()


@pytest.mark.parametrize("seed", range(4))
def test_a_damaged_script_is_read_or_refused(seed):
    rng, tokens = random.Random(seed), re.findall(r"\w+|\s+|.", REPORT)
    others = [*tokens, "None", "-1", "0", "[]", "2**70", "1e999", "*", "lambda", "if ", "\0", '"""']
    outcomes = set()
    for _ in range(100):
        damaged = list(tokens)
        for _ in range(rng.randint(1, 3)):
            damaged[rng.randrange(len(damaged))] = rng.choice(others)
        try:
            outcomes.add(wb.paste("".join(damaged)).stopped is None)
        except wb.Error:
            continue
    assert outcomes == {True, False}


def test_a_step_on_an_undefined_tensor_names_that_tensor():
    f = wb.paste("""
with FusionDefinition() as fd:
    T0 = fd.define_tensor(shape=[8], dtype=DataType.Float)
    T9.split(0, 4)
    fd.add_output(fd.ops.neg(T0))
""")
    assert "does not define T9" in f.stopped.message
