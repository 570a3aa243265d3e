"""A fix that is printed can be pasted into a cell in which only `f` and `wb` are defined."""

import random
import re
from contextlib import suppress

import pytest

import workbench as wb
from support.random_copies import DrawWithCopies
from support.random_fusions import Draw
from support.random_in_place import InPlaceDraw
from support.random_meshes import DrawOnMesh
from support.schedules import squeeze_then_broadcast
from workbench.inspector import HistoryView, StateView, describe_fix

NAMES = ["my tensor", "it's", 'a "b"', "f", "wb", "lambda", "2x", "größe", "selected", "a\\b"]


def pasted(f, code):
    other = f.copy()
    exec(code, variables := {"f": other, "wb": wb})
    assert set(variables) == {"f", "wb", "__builtins__"}
    return other


def assert_same_as_apply(f, fix, code):
    applied = f.copy()
    try:
        applied.apply(fix)
    except wb.Error as error:
        with pytest.raises(wb.Error, match=re.escape(str(error))):
            pasted(f, code)
    else:
        typed = pasted(f, code)
        assert typed.describe() == applied.describe(), code


def printed(lines):
    return [line.removeprefix("  fix: ") for line in lines if line.startswith("  fix: ")]


def offers(f, rng):
    """Each diagnostic of a fusion, and of some calls on it that may be refused, with its printed fixes."""
    for tensor in rng.sample(f.tensors, min(3, len(f.tensors))):
        why = f.why(tensor)
        yield why, why.calls
        for call in (lambda t: t.split(0, 2), lambda t: t.inline_at(-1), lambda t: t.compute_inline()):
            try:
                call(f.copy()[tensor.name])
            except wb.Error as error:
                yield error.diagnostic, printed(getattr(error, "__notes__", ()))
    problems = f.diagnostics()
    with suppress(wb.Error):
        problems += f.kernel().problems
    for problem in problems:
        yield problem, [describe_fix(StateView(f), fix).code for fix in problem.fixes]


def test_printed_fixes_do_what_apply_does():
    kinds, longest = set(), 0
    for seed in range(12):
        rng = random.Random(seed)
        f = [Draw, DrawWithCopies, DrawOnMesh, InPlaceDraw][seed % 4](rng).fusion
        for tensor, name in zip(f.tensors[::2], rng.sample(NAMES, len(NAMES)), strict=False):
            tensor.rename(name)
        for diagnostic, lines in offers(f, rng):
            for fix, code in zip(diagnostic.fixes, lines, strict=True):
                assert_same_as_apply(f, fix, code)
                kinds.add(diagnostic.kind)
                longest = max(longest, code.count("; ") + 1)
    assert len(kinds) >= 10
    assert longest >= 3


def test_a_check_prints_fixes_that_make_it_pass():
    f = wb.Fusion()
    t = wb.neg(f.input("x", (4, 4)), name="the square").parallelize(0, "TIDx")
    f.output(wb.exp(t)).parallelize(1, "TIDx")
    fixes = printed(repr(f.check()).splitlines())
    assert fixes[0] == "f['the square'].set_memory('shared')"
    assert [pasted(f, code).kernel().problems for code in fixes] == [[], []]
    with pytest.raises(wb.Error) as refusal:
        f.run(*f.example_inputs())
    assert printed(refusal.value.__notes__) == fixes


def test_the_caption_of_a_step_takes_it_again():
    f = squeeze_then_broadcast().f
    first = f.step
    f["t7"].split(1, 4).propagate(selected=[f["t6"]])
    f["t5"].cache_after(name="a copy")
    f["t1"].set_allocation_domain(f["t1"].logical_domain[::-1])
    f.inline_most()
    history, expected = HistoryView(f), f.describe()
    captions = [history.caption(step) for step in range(first + 1, f.step + 1)]
    f.goto(first)
    assert pasted(f, "\n".join(captions)).describe() == expected


def test_the_caption_of_a_split_by_a_symbolic_factor_takes_it_again():
    f = wb.Fusion()
    x, tile = f.input("x", ("N", "a size")), f.scalar("tile", "int64")
    y = f.output(wb.neg(x, name="y"))
    for factor in (tile, x.shape[0] // 2, x.shape[1] + 1):
        before = f.copy()
        y.split(0, factor)
        assert pasted(before, HistoryView(f).caption(f.step)).describe() == f.describe()
