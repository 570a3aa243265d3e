"""A long check says how far it has come, and a quick one says nothing."""

import pytest

import workbench as wb
from workbench.backends.check import check
from workbench.backends.runners import make_runner
from workbench.backends.runtime.call import lower_call


def row_sums(rows=20, columns=30):
    f = wb.Fusion()
    f.output(wb.sum(f.input("x", (rows, columns)), 1))
    return f


def test_a_quick_check_prints_nothing_however_long_it_takes_to_compile(capsys, monkeypatch):
    compilations = []
    monkeypatch.setattr("workbench.backends.runtime.progress.monotonic", lambda: 60 * len(compilations))
    for slow in (lower_call, make_runner):
        monkeypatch.setattr(
            f"workbench.backends.check.{slow.__name__}",
            lambda *args, slow=slow: compilations.append(slow) or slow(*args),
        )
    assert row_sums().check(backend="cpu").ok
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize("progress", [True, False])
def test_a_long_check_shows_a_bar_for_each_stage_unless_told_not_to(capsys, monkeypatch, progress):
    monkeypatch.setattr("workbench.backends.runtime.progress._QUIET_SECONDS", 0)
    assert row_sums().check(backend="cpu", progress=progress).ok
    shown = capsys.readouterr().err
    assert ("Checking accesses" in shown, "Comparing values" in shown) == (progress, progress)


def test_progress_is_told_even_inside_a_kernel_of_one_block(monkeypatch):
    monkeypatch.setattr("workbench.backends.cpu.launch._POLL_SECONDS", 1e-4)
    monkeypatch.setattr("workbench.backends.checker.checked_run._STATEMENTS_PER_INLINED_SITE", 1 << 60)
    told = {"Checking accesses": [], "Comparing values": []}
    assert check(row_sums(2048, 2048)._call(()), "cpu", False, lambda stage, x: told[stage].append(x)).ok
    for shares in told.values():
        assert shares == sorted(shares)
        assert 0 <= shares[0] <= shares[-1] <= 1
        assert any(0 < share < 1 for share in shares)
