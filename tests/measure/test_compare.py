import subprocess
import sys

import numpy as np
import pytest

import workbench as wb
from support.tiled import scaled
from workbench.backends import runners
from workbench.measure import roofline

pytestmark = pytest.mark.usefixtures("brief_timings")
X = np.linspace(0, 1, 4096, dtype=np.float32)


def test_rates_follow_from_the_time_and_the_work(monkeypatch):
    """A fake clock: the product takes 2 ms, and the copy 1 ms."""
    f = wb.Fusion()
    f.output(wb.matmul(f.input("a", (32, 16)), f.input("b", (16, 32))))
    f.input("unused", (100,))
    monkeypatch.setattr(
        runners.CpuRunner, "seconds", lambda self: 0.002 if self._call.state is f._state else 0.001
    )
    [row] = f.time(backend="cpu").itertuples()
    assert (row.shapes, row.median_ms, row.spread_ms) == ("[32, 16], [16, 32], [100]", 2, 0)
    assert row.gb_per_s == pytest.approx(4 * (512 + 512 + 1024) / 0.002e9)
    assert row.gflop_per_s == pytest.approx(2 * 32 * 32 * 16 / 0.002e9)
    assert row.copy_share == pytest.approx(0.5)
    assert (row.correct, row.checked, row.verdict) == (True, 1, "")


def test_each_kind_of_failure_is_a_row_with_its_reason():
    fusions = {"empty": wb.Fusion(), "fine": scaled(), "refused": scaled(2048), "other": scaled(shape=[7])}
    table = wb.compare(fusions, X).set_index("schedule")
    assert table.correct.tolist() == [False, True, False, False]
    assert table.runs.astype(bool).tolist() == [False, True, False, False]
    for name, words in {"empty": "no output", "refused": "cannot be launched", "other": "[7]"}.items():
        assert words in table.problem[name]
    assert scaled(2048).time().dtypes.equals(scaled().time().dtypes)


def test_inputs_that_suit_no_schedule_are_an_error():
    with pytest.raises(wb.Error, match="declared float32"):
        wb.compare({"a": scaled(), "b": scaled(64)}, X.astype(np.float64))


def test_wrong_values_are_reported(monkeypatch):
    run = runners.CpuRunner.run
    monkeypatch.setattr(runners.CpuRunner, "run", lambda self: [out + 1 for out in run(self)])
    [row] = scaled().time(X, backend="cpu").itertuples()
    assert not row.correct
    assert "out[0] is 2.0" in row.problem


@pytest.mark.numba_cuda
def test_registers_and_shared_memory_need_no_gpu():
    f = wb.Fusion()
    tile = wb.set(f.input("x", (4, 8))).parallelize(1, "TIDx").set_memory("shared")
    f.output(wb.neg(tile)).parallelize(0, "TIDx")
    assert f.time(backend="cpu").shared_bytes[0] == 4 * 8 * 4
    [row] = f.time(registers=True).itertuples()
    assert (row.registers, row.shared_bytes) == (f.kernel().resources.registers[0], 4 * 8 * 4)


@pytest.mark.parametrize("shape", [(1, 1, 4), (3, 256, 4)])
def test_the_copy_that_is_the_yardstick_copies(shape, backend):
    x = np.random.default_rng(0).random(shape, np.float32)
    [copied] = runners.make_runner(roofline.make_call(roofline._copy(shape), [x]), backend).run()
    np.testing.assert_array_equal(copied, x)


def test_timing_and_sweeping_load_no_plotting_ui_or_parser():
    script = """
import sys
sys.modules.update(dict.fromkeys(["matplotlib", "dask", "IPython", "graphviz", "tree_sitter"]))
import workbench as wb
f = wb.Fusion()
f.output(-f.input("x", [8]))
table = wb.sweep(lambda: f)
assert table.correct.tolist() == f.time().correct.tolist() == [True]
"""
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


def test_the_reference_back_end_still_checks_the_schedule(monkeypatch):
    table = wb.compare({"fine": scaled(), "refused": scaled(2048)}, X, backend="reference")
    assert table.correct.tolist() == [True, False]
    assert "cannot be launched" in table.problem[1]
    run = runners.CpuRunner.run
    monkeypatch.setattr(runners.CpuRunner, "run", lambda self: [out + 1 for out in run(self)])
    assert "out[0] is 2.0" in scaled().time(X, backend="reference").problem[0]


def test_elements_that_could_have_any_value_do_not_count_as_checked():
    f = wb.Fusion()
    f.output(wb.argsort(wb.exp(f.input("x", (4,))), 0))
    assert f.time(np.float32([1, 2, 2, 3]), backend="cpu").checked[0] == 0.5
