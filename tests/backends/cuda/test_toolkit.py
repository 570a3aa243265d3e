"""Timing a launch, on a stand-in for the GPU's events."""

from types import SimpleNamespace

import pytest

import workbench as wb
from workbench.backends.cuda import toolkit


@pytest.fixture
def log(monkeypatch):
    """What was asked of the GPU, in order. Its events are 250 ms apart, and the third query finds them."""
    asked = []

    def query():
        asked.append("query")
        return asked.count("query") == 3

    event = SimpleNamespace(record=lambda: asked.append("record"), query=query, elapsed_time=lambda end: 250)
    monkeypatch.setattr(toolkit, "require_gpu", lambda: SimpleNamespace(event=lambda: event))
    return asked


def test_a_launch_is_timed_between_two_events_and_waited_for(log):
    assert toolkit.timed(log.append, ["launch"]) == 0.25
    assert log == ["record", "launch", "record", "query", "query", "query"]


def test_a_launch_that_fails_is_a_refusal(log):
    def launch():
        raise RuntimeError("out of resources")

    with pytest.raises(wb.Error, match=r"could not launch this kernel.*out of resources"):
        toolkit.timed(launch, [])


def test_a_fault_inside_a_kernel_is_a_refusal(log):
    def query():
        raise RuntimeError("an illegal address")

    toolkit.require_gpu().event().query = query
    with pytest.raises(wb.Error, match=r"could not run this kernel.*an illegal address"):
        toolkit.timed(log.append, ["launch"])
