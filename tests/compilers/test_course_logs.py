"""What the course says of the real nvFuser, beyond what its recorded logs show."""

import pytest

import workbench as wb
from support.course import EXERCISES
from support.notebooks import FOLDER
from workbench.compilers.nvfuser import installed

pytestmark = [
    pytest.mark.nvfuser,
    pytest.mark.skipif("0.2.36" not in installed(), reason="The course describes nvFuser 0.2.36."),
]
QUERY, KEY = "fd.ops.broadcast(query, [False, True])", "fd.ops.broadcast(key, [True, False])"


def read(name):
    return (FOLDER / "logs" / name).read_text(encoding="utf-8")


def asked(f):
    return f.ask_nvfuser(card="H100", python="0.2.36")


def test_the_reduced_script_fails_at_the_same_assertion():
    [failure] = asked(wb.paste(read("distances_and_mask_reduced.py"))).failures
    assert failure.raised_at == wb.paste(read("distances_and_mask.log")).failures[0].raised_at


def test_swapping_the_operands_avoids_the_assertion_but_cuts_the_fusion():
    script = read("distances_and_mask.py").replace(f"sub({QUERY}, {KEY})", f"sub({KEY}, {QUERY})")
    answer = asked(wb.paste(script.replace(f"ge({QUERY}, {KEY})", f"le({KEY}, {QUERY})")))
    assert not answer.failures
    assert len(answer.segments()) > 1
    reasons = answer.log.attempts.query("attempt == 1").set_index("scheduler").reason
    assert reasons["pointwise"] == "cannot find reference tensor"


def test_nvfuser_accepts_the_fixes_of_lesson_13():
    softmax = wb.paste(read("softmax_by_hand.log"))
    softmax["T1"].set_memory("shared")
    for f in (softmax, EXERCISES["reading_nvfuser.the_error"].solved()):
        answer = asked(f)
        assert not answer.failures
        assert answer.check(kernel="nvfuser").ok
