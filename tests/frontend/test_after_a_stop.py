"""What was read before a stop is never passed off as the program, nor an old verdict as the present one."""

import ast
import warnings

import numpy as np
import pytest

import workbench as wb
from support.pasting import DEFINITION
from workbench.schedule.replay import revise

STOP_LINE = DEFINITION.count("\n") + 1


@pytest.fixture
def stopped():
    return wb.paste(DEFINITION + "scheduleMyWay(tv1);\n")


def test_the_check_is_not_ok(stopped, tmp_path):
    stopped.save(tmp_path / "a.fusion.json")
    for f in (stopped, stopped.copy(), stopped.shrink(16), wb.load(tmp_path / "a.fusion.json")):
        report = f.check()
        assert not report.ok
        assert [(problem.kind, problem.line) for problem in report.problems] == [("paste-stopped", STOP_LINE)]
        assert "scheduleMyWay" in report.summary


@pytest.mark.parametrize("method", ["run", "kernel", "time", "export", "bisect"])
def test_every_call_warns_at_the_users_line(stopped, method):
    with warnings.catch_warnings(record=True, action="default") as caught:
        for _ in range(2):
            getattr(stopped, method)()
    assert [(w.category, w.filename) for w in caught] == [(wb.PasteStoppedWarning, __file__)] * 2
    assert f"line {STOP_LINE}" in str(caught[0].message)


@pytest.mark.filterwarnings("ignore::workbench.PasteStoppedWarning")
def test_tables_and_exports_carry_the_stop(stopped):
    table = wb.compare({"part": stopped, "whole": wb.paste(DEFINITION)})
    assert table.correct.tolist() == [False, True]
    assert "paste stopped" in table.problem[0]
    assert np.isnan(table.vs_best[0])
    assert "paste stopped" in wb.sweep(lambda: stopped, progress=False).problem[0]
    assert stopped.export("cpp").startswith("// INCOMPLETE: The paste stopped")
    assert stopped.export().startswith("# INCOMPLETE: The paste stopped")
    assert ast.dump(ast.parse(stopped.export())) == ast.dump(ast.parse(wb.paste(DEFINITION).export()))


def test_a_verdict_lapses_with_the_steps_before_it(tmp_path):
    f = wb.paste(
        DEFINITION
        + """EXPECT_EQ(tv1->nDims(), 2);
        inlineMost();
        EXPECT_EQ(tv1->getComputeAtPosition(), 2);
        tv1->setMemoryType(MemoryType::Shared);"""
    )

    def verdicts(fusion=f):
        return [assertion.holds for assertion in fusion.assertions]

    end, (*_, inlining, last) = f.step, f._history.path()
    assert verdicts() == [True, True]
    revise(f._history, last, None)
    assert verdicts() == [True, True]
    f.goto(end)
    revise(f._history, inlining, None)
    assert verdicts() == [True, None]
    f.save(tmp_path / "a.fusion.json")
    assert verdicts(wb.load(tmp_path / "a.fusion.json")) == [True, None]
    f.goto(end)
    assert verdicts() == [True, True]
