import os
import sys
import threading

import psutil
import pytest

import workbench as wb
from workbench.backends.runtime.cancel import cancelled_by
from workbench.compilers import process
from workbench.compilers.process import Worker

WORKER = """
import json, os, subprocess, sys, time
for _ in sys.stdin:
    wanted = json.load(open("request.json"))["do"]
    print("began", wanted)
    if wanted == "hang":
        print(subprocess.Popen(["sleep", "60"]).pid)
        time.sleep(60)
    elif wanted == "flood":
        while True:
            print("x" * 1000)
    elif wanted == "abort":
        os.kill(os.getpid(), 9)
    elif wanted == "exit":
        sys.exit(3)
    os.write(2, b"bad \\xff byte")
    with open("part", "w") as file:
        json.dump({"did": wanted}, file)
    os.rename("part", "answer.json")
"""


@pytest.fixture
def worker():
    with Worker("Fake", [sys.executable, "-Su", "-c", WORKER], os.environ) as made:
        yield made


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE or not psutil.Process(pid).wait(5)
    except psutil.NoSuchProcess:
        return True


def test_each_request_has_its_own_log_and_answer(worker):
    for name in ("one", "two"):
        outcome = worker.ask({"do": name}, 30)
        assert (outcome.log, outcome.answer) == (f"began {name}\nbad \ufffd byte", {"did": name})


@pytest.mark.parametrize(("how", "words"), [("abort", "(signal 9)"), ("exit", "status 3")])
def test_a_death_keeps_the_log_so_far(worker, how, words):
    outcome = worker.ask({"do": how}, 30)
    assert outcome.log == f"began {how}\n"
    assert words in outcome.fault
    assert not worker.is_alive


def test_a_hang_is_stopped(worker):
    worker.ask({"do": "start"}, 30)
    assert worker.ask({"do": "hang"}, 0.2).fault == "Fake did not finish in 0.2 seconds, and was stopped."
    assert not worker.is_alive


def test_endless_output_is_stopped(worker, monkeypatch):
    monkeypatch.setattr(process, "MOST_LOG_BYTES", 1 << 20)
    outcome = worker.ask({"do": "flood"}, 30)
    assert "over 1 MB" in outcome.fault
    assert len(outcome.log) <= (1 << 20) + 1


def test_cancelling_ends_all_that_the_worker_started(worker):
    event, children = threading.Event(), []

    def watch(line):
        if line.isdigit():
            children.append(int(line))
            event.set()

    with cancelled_by(event), pytest.raises(wb.Error, match="cancelled"), worker:
        worker.ask({"do": "hang"}, 30, watch)
    assert has_ended(children[0])
