"""The real Halide and TVM, each in one process for all these tests. Expected values come from NumPy."""

import os
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest

import workbench as wb
from support.random_asking import outcome
from workbench.backends.runtime.cancel import cancelled_by
from workbench.compilers.staged.session import SESSIONS
from workbench.export.staged.halide import HalideWriter
from workbench.export.staged.writer import Line

needs = {
    name: pytest.mark.skipif(not session.is_installed, reason=f"needs the extra {name}")
    for name, session in SESSIONS.items()
}
with_both = pytest.mark.parametrize("compiler", [pytest.param(name, marks=needs[name]) for name in needs])


def asked(f, compiler, *inputs, **options):
    return getattr(f, f"ask_{compiler}")(*inputs, **options)


def blur():
    f = wb.Fusion()
    image = f.input("image", (34, 18))
    across = wb.compute((34, 16), lambda y, x: image[y, x] + image[y, x + 2], name="across")
    down = f.output(wb.compute((32, 16), lambda y, x: across[y, x] + across[y + 2, x], name="down"))
    across.compute_at(down.split(0, 8), 1)
    return f


@with_both
def test_its_loops_buffers_and_values_stand_beside_ours_at_any_step(compiler):
    f, image = blur(), np.random.default_rng(0).random((34, 18), np.float32)
    answer, across = asked(f, compiler, image), image[:, :-2] + image[:, 2:]

    assert answer.ok, answer
    np.testing.assert_allclose(answer.outputs[0], across[:-2] + across[2:], rtol=1e-6)
    assert answer.our_loop_nest == f.kernel().loop_nest
    assert answer.loop_nest.index("for") < answer.loop_nest.index("across")
    [(name, ours, theirs)] = answer.allocations.values
    assert (name, ours.split()[0], theirs.split()[0]) == ("across", "float32[160]", "float32[160]")

    earlier = asked(f, compiler, step=f.step - 1)
    assert earlier.allocations.theirs[0].startswith("float32[544]")
    assert f.step == answer.step == earlier.step + 1


@with_both
@pytest.mark.parametrize("seed", [0, 1, 2])
def test_random_schedules_get_numpys_values(compiler, seed):
    assert outcome(seed, compiler)[0][-1] == "right"


@with_both
def test_integer_arithmetic_keeps_our_meaning_at_the_edges(compiler):
    f = wb.Fusion()
    x, y = f.input("x", (49,), "int32"), f.input("y", (49,), "int32")
    for result in (x // y, x % y, x // -3, wb.fmod(x, y), wb.abs(x), x << y, x >> y, (x < y) ^ (y < 0)):
        f.output(result)
    a, b = (each.ravel() for each in np.meshgrid(*[np.int32([-40, -7, -1, 0, 2, 7, 40])] * 2))

    answer = asked(f, compiler, a, b)
    with np.errstate(divide="ignore"):
        np.testing.assert_array_equal(answer.outputs[:5], [a // b, a % b, a // -3, np.fmod(a, b), abs(a)])
    assert answer.ok, answer


@with_both
def test_nvfusers_ops_and_inlining_become_stages(compiler):
    f = wb.Fusion()
    x, bias, scale = f.input("x", ("N", 6)), f.input("bias", (8,)), f.scalar("scale", "float32")
    wide = wb.pad(x, [1, 1]) * scale + bias
    total = wb.sum(powers := wb.exp(wide), [1])
    f.output(wb.reshape(total, (2, 3)))
    total.split(0, 4)
    powers.split(0, 4).split(2, 3).inline_at(1)
    a, b = np.random.default_rng(1).random((6, 6), np.float32), np.arange(8, dtype=np.float32) / 8

    answer = asked(f, compiler, a, b, 0.5)
    expected = np.exp(np.pad(a, [(0, 0), (1, 1)]) * 0.5 + b).sum(1).reshape(2, 3)
    np.testing.assert_allclose(answer.outputs[0], expected, rtol=1e-5)
    assert answer.ok, answer


@needs["tvm"]
def test_tvm_refuses_to_inline_the_reduction_that_we_inline():
    f = wb.paste("""
A = te.placeholder((20, 12), name="A")
k = te.reduce_axis((0, 12), name="k")
squares = te.compute((20,), lambda i: te.sum(A[i, k] * A[i, k], axis=k))
norm = te.compute((20,), lambda i: te.sqrt(squares[i]))
s = te.create_schedule(norm.op)
s[squares].compute_inline()
s[norm].split(norm.op.axis[0], factor=4)
""")
    answer = f.ask_tvm()

    [problem] = answer.problems
    assert (answer.ok, problem.kind, problem.line) == (False, "tvm-error", 7)
    assert "compute-inline" in problem.message
    assert "range(12)" in answer.our_loop_nest
    assert answer.culprit.code == "squares.compute_inline()"
    assert f.bisect("tvm-error") == answer.culprit
    smaller = f.minimize("tvm-error").reproducer
    assert "compute_inline" in smaller
    assert "split" not in smaller


@needs["tvm"]
def test_a_wrong_value_of_tvms_is_reported():
    f = wb.Fusion()
    x, k = f.input("x", (3, 8)), wb.reduce_axis(0)
    f.output(wb.compute((3,), lambda i: wb.prod(x[i, k], k), name="empty"))
    assert "but the reference gives 1.0" in f.ask_tvm().summary


@needs["tvm"]
def test_the_rounding_that_tvm_skips_is_named():
    f = wb.Fusion()
    x = f.input("x", (1,))
    f.output(wb.cast(wb.cast(x, "bfloat16", name="narrow"), "float32") - x)
    f.output(wb.cast(x, "bfloat16", name="stored"))
    answer = f.ask_tvm(np.float32([257]))  # bfloat16 has 256 and 258
    assert not answer.ok
    assert [float(output[0]) for output in answer.outputs] == [0, 256]
    assert any(note.endswith("does not round narrow.") for note in answer.notes)


@needs["tvm"]
def test_an_unwritten_buffer_is_never_ok_even_if_the_values_match():
    f = wb.Fusion()
    x, k = f.input("x", (3, 8), "int32"), wb.reduce_axis(0)
    empty = wb.compute((3,), lambda i: wb.sum(x[i, k], k), name="empty")
    f.output(wb.compute((3,), lambda i: empty[i] * x[i, 0]))
    answer = f.ask_tvm(np.zeros((3, 8), np.int32))
    assert (answer.ok, answer.problems, answer.outputs[0].tolist()) == (False, [], [0, 0, 0])
    assert "leaves a buffer unwritten" in answer.summary
    [row] = wb.compare({"TVM": answer}, np.zeros((3, 8), np.int32), backend="cpu").itertuples()
    assert not row.correct
    assert "leaves a buffer unwritten" in row.problem


@needs["tvm"]
def test_an_output_that_is_never_written_cannot_pass_for_zeros():
    f = wb.Fusion()
    x, k = f.input("x", (3, 8)), wb.reduce_axis(0)
    f.output(wb.compute((3,), lambda i: wb.sum(x[i, k], k)))
    assert "but the reference gives 0.0" in f.ask_tvm().summary


@needs["halide"]
def test_an_autoscheduler_is_not_given_an_update_in_place():
    f = wb.Fusion()
    f.alias_output(-(x := f.input("x", (8,))), x)
    with pytest.raises(wb.Error, match="cannot overwrite an input"):
        f.ask_halide(autoscheduler="Mullapudi2016")


@needs["halide"]
def test_a_fault_in_the_run_is_traced_to_its_step():
    f = blur()
    f["down"].split(2, 5, tail="round_up")
    guilty = f.step
    f["down"].parallelize(0, "BIDx")

    answer = f.ask_halide()
    assert (answer.problems[0].kind, answer.culprit.step) == ("halide-error", guilty)
    assert f.bisect("halide-error").step == guilty


@with_both
def test_a_schedule_for_a_gpu_is_lowered_but_never_called_ok(compiler):
    f = wb.Fusion()
    f.output(-f.input("x", (64,))).split(0, 32).bind(0, "blockIdx.x").bind(1, "threadIdx.x")
    answer = asked(f, compiler)
    assert (answer.ok, answer.problems, answer.outputs) == (False, [], [])
    assert "thread" in answer.loop_nest
    assert "no values were compared" in answer.summary


@needs["halide"]
def test_an_index_out_of_bounds_is_the_fusions_fault_and_is_not_run():
    f = wb.Fusion()
    x, picks = f.input("x", (4,)), f.input("picks", (2,), "int64")
    f.output(wb.compute((2,), lambda i: x[picks[i]]))
    answer = f.ask_halide(np.zeros(4, np.float32), np.int64([1, 9]))
    assert ([problem.kind for problem in answer.problems], answer.outputs) == (["out-of-bounds"], [])


@needs["halide"]
def test_autoschedulers_fail_on_an_unbounded_load_and_one_schedules_it():
    f = wb.Fusion()
    table, picks = f.input("table", (90,)), f.input("picks", (48,), "int32")
    f.output(wb.compute((48,), lambda i: table.load([picks[i]], "fill"), name="out"))

    assert "Unbounded producer->consumer" in f.ask_halide(autoscheduler="Adams2019").summary
    answer = f.ask_halide(autoscheduler="Mullapudi2016")
    assert answer.ok, answer
    assert answer.fusion.stopped is None
    assert "vectorize(" in answer.schedule
    assert "'Vectorize')" in answer.fusion.export()
    values, at = np.arange(90, dtype=np.float32), np.arange(48, dtype=np.int32) * 2
    np.testing.assert_array_equal(
        answer.fusion.run(values, at, backend="reference")[0], np.where(at < 90, at, 0)
    )


@needs["halide"]
def test_an_autoschedulers_rfactor_is_read_back():
    f = wb.Fusion()
    f.output(wb.sum(f.input("x", (2, 512), "int32"), [1], dtype="int32", name="total"))
    answer = f.ask_halide(autoscheduler="Li2018", target="x86-64-linux-avx2")

    assert "rfactor" in answer.schedule
    assert (answer.fusion.stopped, "rfactor" in answer.fusion.export()) == (None, True)
    x = np.arange(1024, dtype=np.int32).reshape(2, 512)
    np.testing.assert_array_equal(answer.fusion.run(x, backend="reference")[0], x.sum(1))


@needs["halide"]
def test_compare_times_the_real_compilers_code(monkeypatch):
    monkeypatch.setattr("workbench.measure.timings.SECONDS_EACH", 0.001)
    f = blur()
    rows = wb.compare({"ours": f, "real": f.ask_halide()}, backend="cpu")
    assert list(rows.correct) == [True, True]
    assert rows.device[1].startswith("Halide")
    assert rows.runs[1] > 0


@needs["halide"]
@pytest.mark.parametrize(
    ("statement", "said"),
    [
        (f"import os; os.kill(os.getpid(), {signal.SIGKILL:d})", "Halide crashed"),
        ("import time; time.sleep(60)", "did not finish in 0.3 seconds"),
    ],
    ids=["crash", "hang"],
)
def test_a_crash_or_a_hang_is_a_problem_at_its_step(monkeypatch, statement, said):
    f = blur()
    monkeypatch.setattr(HalideWriter, "_directives", lambda writer: [Line(statement, 4)])
    answer = f.ask_halide(seconds=0.3 if "sleep" in statement else 60)
    assert said in answer.summary
    assert answer.culprit.code == "down.split(0, 8)"


@needs["halide"]
def test_a_cancelled_question_leaves_the_next_one_unharmed():
    f, cancelled = blur(), threading.Event()
    cancelled.set()
    with cancelled_by(cancelled), pytest.raises(wb.Error, match=r"(?i)cancel"):
        f.ask_halide()
    assert f.ask_halide().ok


@needs["halide"]
def test_the_export_runs_alone(tmp_path):
    (script := tmp_path / "blur.py").write_text(blur().export("halide"))
    subprocess.run([sys.executable, "-I", script], check=True, env=os.environ | {"HL_NUM_THREADS": "1"})


@pytest.mark.parametrize("compiler", SESSIONS)
def test_a_missing_extra_says_how_to_get_it(monkeypatch, compiler):
    monkeypatch.setattr("workbench.compilers.staged.session.find_spec", lambda name: None)
    with pytest.raises(wb.Error, match=rf"pip install .fusion-workbench\[{compiler}\]") as refusal:
        asked(blur(), compiler)
    assert refusal.value.diagnostic.kind == f"no-{compiler}"


@needs["halide"]
@pytest.mark.parametrize(
    "options", [{"seconds": 0}, {"autoscheduler": "best"}, {"target": "a b"}, {"step": 99}]
)
def test_a_bad_argument_is_refused(options):
    with pytest.raises(wb.Error):
        blur().ask_halide(**options)


@with_both
def test_a_schedule_with_threads_runs_on_a_cpu_target_whatever_its_names(compiler):
    f, data = wb.Fusion(), np.arange(32, dtype=np.float32).reshape(4, 8)
    root = wb.sqrt(f.input("x", (4, 8)), name="root")
    total = f.output(wb.sum(root, [1])).parallelize(0, "BIDx").parallelize(1, "TIDx")
    root.compute_at(total, 1).set_memory("shared").parallelize(1, "TIDx")
    answer = asked(f, compiler, data, target={"halide": "host", "tvm": "llvm"}[compiler])
    assert answer.ok
    assert "threads are serial" in answer.notes[0]
    np.testing.assert_allclose(answer.outputs[0], np.sqrt(data).sum(1), rtol=1e-6)


@with_both
def test_a_misspelt_target_is_no_fault_of_a_step(compiler):
    with pytest.raises(wb.Error, match="hots") as refusal:
        asked(blur(), compiler, target="hots")
    assert refusal.value.diagnostic.kind == "bad-argument"
