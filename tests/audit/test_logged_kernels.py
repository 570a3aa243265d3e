"""The CUDA of logs and threads, run in the place of ours."""

import re

import numpy as np
import pytest

import workbench as wb
from support import logs
from support.cuda import KERNEL, cuda_log, line_of, normal
from workbench.inspector import NvfuserCudaView

TRANSPOSED = [np.asfortranarray(normal(38, 36)), normal(38, 36) + 1, normal(36)]


def edited(name, old, new):
    assert old in cuda_log(name)
    return cuda_log(name).replace(old, new)


def backward(x, g, w):
    return [g * w - x * (x * g).sum(1, keepdims=True), (g * x).sum(0), g.sum(0)]


@pytest.mark.parametrize(
    ("name", "inputs", "expected"),
    [
        ("inner_outer_wide", [normal(40, 2048), normal(40, 2048) - 1, normal(2048)], backward),
        ("welford_columns", [normal(3000, 256, dtype=np.float16)], lambda x: [x.var(0, ddof=1), x.mean(0)]),
        ("two_column_sums", [normal(90, 512), normal(90, 512) + 1], lambda x, y: [(x * y).sum(0), y.sum(0)]),
        ("total_then_scale", [normal(50, 70)], lambda x: [x / abs(x).sum()]),
        ("hand_all_reduce", [normal(6, 100)], lambda x: [x - x.sum(1, keepdims=True)]),
        ("hand_shared", [normal(50, 33)], lambda x: [np.cos(np.sin(-np.exp(x)))]),
        ("lookup_sum", [normal(300, 48), np.arange(70) * 4], lambda x, i: [x[i].sum(1)]),
    ],
)
def test_sound_kernels_give_numpys_values_and_no_alarm(name, inputs, expected):
    report = wb.paste(cuda_log(name)).check(*inputs, kernel="nvfuser")
    assert report.ok, report
    wide = [x.astype(np.float64) if x.dtype.kind == "f" else x for x in inputs]
    for got, wanted in zip(report.outputs, expected(*wide), strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("release", ["2025", "2026"])
def test_segments_without_a_kernel_are_evaluated_and_named(release):
    inputs, outputs = logs.case("around_linear")
    report = logs.pasted(f"around_linear.{release}.usual").check(*inputs, kernel="nvfuser")
    assert report.ok
    assert any("(expr_eval), so the workbench computed its outputs" in note for note in report.notes)
    for got, wanted in zip(report.outputs, outputs, strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-4)


def test_a_saved_log_still_passes_its_scalar_from_any_step(tmp_path):
    [name] = [
        x.name[:-7] for x in logs.MIXES.glob("*.2026.usual.log.gz") if x.name[:4] not in ("four", "arou")
    ]
    f, (inputs, outputs) = logs.pasted(name), logs.case(name)
    f.goto(f.log.stages.last_step[0])
    f.save(tmp_path / "a.fusion.json")
    for got, wanted in zip(
        wb.load(tmp_path / "a.fusion.json").run(*inputs, kernel="nvfuser"), outputs, strict=True
    ):
        np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-4)


def test_a_dropped_barrier_is_a_race_and_a_difference():
    text = edited("transpose_bcast", "__barrier_sync(0);", "")
    f = wb.paste(text.replace("\n", "\r\n"))
    [race] = f.check(*TRANSPOSED, kernel="nvfuser").problems
    assert (race.kind, race.tensors) == ("race", (f["T6"]._ir.id,))
    assert "T6[" in "".join(text.split("\n")[race.line - 1 : race.line + 2])
    assert "with no barrier between them" in race.message
    assert "The workbench's kernel for this schedule reads T6[" in race.message
    with pytest.raises(wb.Error, match="no barrier"):
        f.run(*TRANSPOSED, kernel="nvfuser")
    assert [x["text"] for x in NvfuserCudaView(f).listing()["differences"]] == [
        "nvFuser has no sync between the write of T6 and its read, but the workbench has a barrier."
    ]


def test_a_buffer_and_a_predicate_that_differ_are_listed():
    text = re.sub(
        r"if \(b19\)",
        "if (true)",
        edited("transpose_bcast", "Array<float, 8, 4> T7", "Array<float, 12, 4> T7"),
    )
    found = {x["title"]: x["text"] for x in NvfuserCudaView(wb.paste(text)).listing()["differences"]}
    assert found["buffer"] == "nvFuser allocates 12 registers for T7, but the workbench allocates 8."
    assert found["predicate"].startswith("nvFuser has no predicate on this read of T2, but the workbench ")
    assert not NvfuserCudaView(wb.paste(cuda_log("transpose_bcast"))).listing()["differences"]


def test_a_wrong_index_in_bounds_is_traced_to_its_read():
    old = "T2[(i15 + (i26 + nvfuser_zero))]"
    text = edited("transpose_bcast", old, "T2[(i26 + nvfuser_zero)]")
    element, value = wb.paste(text).check(*TRANSPOSED, kernel="nvfuser").problems
    assert (element.kind, value.kind) == ("wrong-element", "wrong-value")
    assert element.line == line_of(cuda_log("transpose_bcast"), old) - 1  # where its statement starts
    assert element.message.startswith("Thread 1 of block 0 read T2[0],")
    assert element.message.endswith("this thread reads T2 at 4, 5, 6, 7.")


@pytest.mark.parametrize(
    ("dropped", "why"),
    [(r'asm volatile\("cp.async.wait_all.*', "before the wait"), (r"grid_sync::sync<.*", "wrote that cell")],
)
def test_a_dropped_wait_is_a_race(dropped, why):
    f = wb.paste(re.sub(dropped, "", cuda_log("inner_outer_wide")))
    problem = f.check(normal(40, 2048), normal(40, 2048) - 1, normal(2048), kernel="nvfuser").problems[0]
    assert problem.kind == "race"
    assert why in problem.message


def test_an_unknown_helper_stops_at_its_line():
    text = edited("short_softmax", "expf(", "mystery(")
    text = cuda_log("short_softmax").partition("__global__")[0] + "".join(text.partition("__global__")[1:])
    report = wb.paste(text).check(kernel="nvfuser")
    assert [(x.kind, x.line) for x in report.problems] == [("not-modelled", line_of(text, "mystery("))]
    assert not report.ok


def test_a_thread_with_a_script_and_its_kernel_needs_only_the_launch():
    script = """def fusion(fd):
    x = fd.define_tensor(shape=[-1, -1], contiguity=[True, True], dtype=DataType.Float)
    i = fd.define_tensor(shape=[-1], contiguity=[True], dtype=DataType.Int)
    fd.add_output(fd.ops.sum(fd.ops.index_select(x, i, dim=0), dims=[1]))"""
    f = wb.paste(
        f"This\n```python\n{script}\n```\ngives\n```cuda\n{KERNEL.search(cuda_log('lookup_sum'))[0]}\n```"
    )
    x, i = normal(300, 48), np.arange(70) * 4
    with pytest.raises(wb.Error, match="Pass the launch dimensions"):
        f.check(x, i, kernel="nvfuser")
    np.testing.assert_allclose(f.run(x, i, kernel="nvfuser", grid=70, block=32)[0], x[i].sum(1), atol=1e-4)
    assert "No thread wrote" in f.check(x, i, kernel="nvfuser", grid=69, block=32).summary


@pytest.mark.parametrize(
    ("how", "message"),
    [
        ({"kernel": "nvfuser"}, "not pasted with a CUDA kernel"),
        ({"kernel": "theirs"}, "ours, nvfuser"),
        ({"block": 32}, "from the schedule"),
        ({"kernel": "nvfuser", "backend": "cuda"}, "always runs on the CPU"),
    ],
)
def test_a_call_that_cannot_be_met_is_refused(how, message):
    f = wb.Fusion()
    f.output(-f.input("x", (4,)))
    for call in (f.run, f.check):
        with pytest.raises(wb.Error, match=message):
            call(**how)


def test_the_summary_says_that_a_kernel_uses_more_shared_memory_than_ours():
    text = edited("hand_shared", "T2[i12]", "T2[i12 + 1]").replace("T2[i14]", "T2[i14 + 1]")
    summary = wb.paste(text).check(normal(50, 33), kernel="nvfuser").summary
    assert "uses 265 elements of T2 in shared memory, but the workbench allocates only 264" in summary
