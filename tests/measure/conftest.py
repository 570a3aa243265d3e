import pytest

from workbench.measure import noise, sweep


@pytest.fixture
def brief_timings(monkeypatch):
    """No test depends on a real time, so a few rounds will do."""
    monkeypatch.setattr(noise, "_MOST_ROUNDS", 16)
    monkeypatch.setattr(sweep, "_in_this_process", {})
