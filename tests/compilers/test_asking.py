"""`ask_nvfuser` and `minimize` through the real worker, with a fake nvFuser that prints a recorded log."""

import gzip
import re
import threading

import numpy as np
import psutil
import pytest

import workbench as wb
from support.fake_nvfuser import STOPPED
from support.paths import ROOT
from workbench import cli
from workbench.backends.runtime.cancel import cancelled_by
from workbench.compilers.nvfuser import worker

DATA = ROOT / "tests" / "data"
SCRIPT = (DATA / "reproducers" / "row_sum.txt").read_text()
LOG = gzip.decompress((DATA / "logs" / "row_sum.log.gz").read_bytes()).decode()
HALF_LOG = LOG[: LOG.index("Segmented_Fusion")]


def assertion(words, line):
    site = f"Exception raised from check at /src/csrc/sync.cpp:{line} (most recent call first):"
    return f" INTERNAL ASSERT FAILED at /src/csrc/sync.cpp:{line}. {words}\n{site}\nframe #0: x"


def errors(fusion):
    return [problem.message for problem in fusion.check().problems if problem.kind == "nvfuser-error"]


def test_the_answer_is_the_fusion_of_the_log(fake):
    fake.behave(print=LOG)
    f, stages = wb.paste(SCRIPT), []
    asked = f.ask_nvfuser(card="A100", progress=stages.append)
    assert list(asked.segments().scheduler) == ["reduction"]
    assert (len(asked.programs), asked.failures) == (1, [])
    [x] = f.example_inputs()
    np.testing.assert_allclose(asked.run(x, backend="reference")[0], f.run(x, backend="reference")[0])
    assert [stages[0], *stages[-2:]] == ["Starting nvFuser", "Generated kernel 1", "Reading the log"]
    assert "Segmenting" in stages
    assert "-DCARD_MULTIPROCESSORS=108" in (fake.folder / "built").read_text()

    asked.ask_nvfuser()  # asks the same again, and not of the schedule that nvFuser made
    first, second = fake.runs
    assert (first.calls, first.inputs, first.how) == (second.calls, second.inputs, "execute")
    assert first.inputs[0][1] == "meta"
    assert not psutil.pid_exists(first.pid)


@pytest.mark.parametrize(
    ("fake", "how", "calls"),
    [
        ("nvfuser_direct", "manual_execute", ["mul(%0, 2.0)", "add_output(%1)", "split(%1, 0, 4, True)"]),
        (
            "nvfuser",
            "_execute",
            ["define_scalar(2.0)", "mul(%0, %1)", "add_output(%2)", "split(%2, 0, 4, True)"],
        ),
    ],
    indirect=["fake"],
)
def test_a_hand_schedule_is_sent_to_either_generation(fake, how, calls):
    fake.behave(print=LOG)
    f = wb.Fusion()
    f.output(f.input("x", (8,)) * 2.0).split(0, 4)
    f.ask_nvfuser()
    assert (fake.runs[0].how, fake.runs[0].calls[1:]) == (how, calls)


@pytest.mark.parametrize(
    ("end", "words"),
    [
        ("crash", "Segmentation fault"),
        ("hang", "did not finish in 2 seconds"),
        (assertion("The loops differ.", 12), "The loops differ."),
        (
            f"Detected exception\nError from segmentation group 1: {STOPPED}\n"
            f"Error from segmentation group 0: {assertion('The loops differ.', 12)}",
            "The loops differ.",
        ),
    ],
    ids=["crash", "hang", "assertion", "segments"],
)
def test_a_failure_is_a_problem_with_the_log_so_far_and_is_saved(fake, tmp_path, end, words):
    fake.behave(print=HALF_LOG, end=end)
    wb.paste(SCRIPT).ask_nvfuser(seconds=2 if end == "hang" else 60).save(tmp_path / "failed.fusion.json")
    loaded = wb.load(tmp_path / "failed.fusion.json")
    [message] = errors(loaded)
    assert words in message
    assert HALF_LOG.strip() in loaded._history.source.text


def test_a_failure_before_any_log_is_a_problem_of_the_script(fake):
    fake.behave(end="std::get: wrong index for variant")
    [message] = errors(wb.paste(SCRIPT).ask_nvfuser())
    assert "wrong index" in message


def test_an_error_that_only_printing_causes_is_not_reported(fake):
    fake.behave(print=LOG, faults={"segmented_fusion": assertion("Cannot order the ops.", 5)})
    asked = wb.paste(SCRIPT).ask_nvfuser()
    assert asked.failures == []
    assert "segmented_fusion" in asked.assumptions[0].reason
    assert "cuda_kernel" in fake.runs[-1].dumps


def test_cancelling_stops_nvfuser(fake):
    fake.behave(print=LOG, end="hang")
    event = threading.Event()
    with cancelled_by(event), pytest.raises(wb.Error) as refusal:
        wb.paste(SCRIPT).ask_nvfuser(progress=lambda stage: stage == "Segmenting" and event.set())
    assert refusal.value.diagnostic.kind == "cancelled"
    assert not psutil.pid_exists(fake.runs[0].pid)


def test_a_call_that_the_release_lacks_is_written_out_and_that_is_said(fake):
    fake.behave(print=LOG, lacks=["add_alpha"])
    text = "x = fd.define_tensor([8]); fd.add_output(fd.ops.add_alpha(x, x, 3.0))\n"
    asked = wb.paste(f"{text}fd.execute([torch.randn(8)], _enable_options=['id_model'])").ask_nvfuser()
    assert fake.runs[0].calls[1:3] == ["mul(%0, 3.0)", "add(%0, %1)"]
    assert fake.runs[0].options["_enable_options"] == ["id_model"]
    assert "has no add_alpha" in asked.assumptions[0].reason
    fake.behave(lacks=["add_alpha", "mul"])
    with pytest.raises(wb.Error, match="has no mul"):
        wb.paste(text).ask_nvfuser()


def test_a_pasted_text_is_not_executed(fake, tmp_path):
    fake.behave(print=LOG)
    wb.paste(f"open({str(tmp_path / 'ran')!r}, 'w')\n{SCRIPT}").ask_nvfuser()
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("method", ["execute", "ops.__class__", "own.__init__", "fusion.add_output"])
def test_the_worker_calls_only_what_is_listed(method):
    with pytest.raises(worker.Lacking):
        worker.Caller(None, None).call({"method": method, "arguments": [], "results": []})


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"card": "H10"}, "Use one of A100, H100, B200"),
        ({"card": "B200"}, "built for CUDA 12.4, which does not support the B200"),
        ({"seconds": 0}, "above 0"),
        ({"python": 3}, "path of an interpreter"),
        ({"python": "/no/such/python"}, "not an interpreter"),
        ({"python": "0.2.27"}, "install --version 0.2.27"),
    ],
)
def test_a_bad_argument_is_refused(fake, options, words):
    with pytest.raises(wb.Error, match=words):
        wb.paste(SCRIPT).ask_nvfuser(**options)


def test_a_part_of_a_script_is_not_sent(fake):
    f = wb.paste("x = fd.define_tensor([8]); fd.add_output(x + x)\nfd.add_output(fd.ops.frobnicate(x))")
    with pytest.raises(wb.Error, match="stopped at line 2"):
        f.ask_nvfuser()


def test_with_no_nvfuser_the_error_gives_both_ways_on(nowhere):
    with pytest.raises(wb.Error, match=r"(?s)workbench nvfuser install.*NVFUSER_DUMP=fusion_ir_original,"):
        wb.paste(SCRIPT).ask_nvfuser()


def test_an_interpreter_whose_nvfuser_is_broken_or_absent_says_why(fake):
    (fake.folder / "nvfuser_direct.py").write_text("raise ImportError('libfoo.so is missing')")
    with pytest.raises(wb.Error, match=r"libfoo\.so is missing"):
        wb.paste(SCRIPT).ask_nvfuser()
    (fake.folder / "nvfuser_direct.py").unlink()
    with pytest.raises(wb.Error, match="neither nvfuser_direct nor nvfuser"):
        wb.paste(SCRIPT).ask_nvfuser()


def test_with_no_compiler_the_error_says_to_install_one(fake, monkeypatch):
    monkeypatch.delenv("CXX")
    monkeypatch.setenv("PATH", "")
    with pytest.raises(wb.Error, match=r"apt install g\+\+"):
        wb.paste(SCRIPT).ask_nvfuser()


def long_script():
    lines = ["t = fd.define_tensor([4, 8], True)"]
    for at in range(30):
        op = {11: "sin", 12: "cos", 20: "tanh"}.get(at, "neg")
        lines += [f"t = fd.ops.{op}(t)", *["fd.add_output(fd.ops.sum(t, [1]))"] * (at % 9 == 0)]
    return "\n".join([*lines, "fd.add_output(t)"])


def test_minimize_keeps_the_same_assertion_with_one_worker(fake):
    """Cutting the script at its tanh brings on another assertion, which must not be followed."""
    faults = {"define_tensor tanh": assertion("Another fault.", 99), "sin cos": assertion("The fault.", 12)}
    fake.behave(faults=faults)
    small = wb.paste(long_script()).minimize("nvfuser-error")
    assert small.is_complete
    assert re.findall(r"fd\.ops\.(\w+)", small.reproducer) == ["sin", "cos"]
    assert (small.problem.kind, "The fault." in small.problem.message) == ("nvfuser-error", True)
    assert len(small.fusion.tensors) == 3
    assert len({run.pid for run in fake.runs}) == 1


def test_minimize_follows_the_error_of_an_answer_in_the_nvfuser_that_gave_it(fake, monkeypatch):
    fake.behave(faults={"sin cos": "crash"})
    monkeypatch.delenv("WORKBENCH_NVFUSER_PYTHON")
    small = wb.paste(long_script()).ask_nvfuser(python=fake.python).minimize(form="cpp")
    assert re.findall(r"= (\w+)\(T", small.reproducer) == ["sin", "cos"]


def test_an_answer_that_fails_before_any_log_is_not_ok(fake):
    fake.behave(end="crash")
    report = wb.paste(SCRIPT).ask_nvfuser().check()
    assert not report.ok
    assert "nvFuser printed nothing before it failed" in report.summary
    assert "ask_nvfuser" not in report.summary


def test_minimize_refuses_what_nvfuser_compiles(fake):
    with pytest.raises(wb.Error, match="compiles this with no error"):
        wb.paste(SCRIPT).minimize("nvfuser-error")


def test_inspect_shows_the_answer_and_fails_on_an_error(fake, tmp_path, capsys):
    (tmp_path / "script.py").write_text(SCRIPT)
    words = ["inspect", str(tmp_path / "script.py"), "--nvfuser", "--log", str(tmp_path / "log.md")]
    fake.behave(print=LOG)
    assert cli.main(words) == 0
    assert "threadIdx.x" in capsys.readouterr().out
    assert list(wb.paste((tmp_path / "log.md").read_text()).segments().scheduler) == ["reduction"]
    fake.behave(print=HALF_LOG, end="crash")
    assert cli.main(words) == 1
    assert "Segmentation fault" in capsys.readouterr().err
