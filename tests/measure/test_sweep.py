import multiprocessing
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager

import pandas as pd
import pytest

import workbench as wb
from support.tiled import scaled
from workbench.measure import sweep

pytestmark = pytest.mark.usefixtures("brief_timings")
GRID, SHAPES = {"threads": [8, 16, 32]}, {"N": 100}


@pytest.fixture
def measured(monkeypatch):
    """Grows by one for each point that is really measured."""
    calls, measure = [], sweep._measure
    monkeypatch.setattr(sweep, "_measure", lambda *given: calls.append(given) or measure(*given))
    return calls


def test_each_point_at_each_shape_is_a_row_and_a_bar_counts_them(capsys):
    table = wb.sweep(scaled, {"threads": [8, 16], "vector": 2}, [{"N": 64}, {"N": 100}])
    assert table[["threads", "N"]].to_numpy().tolist() == [[8, 64], [16, 64], [8, 100], [16, 100]]
    assert table.shapes.tolist() == ["[64]", "[64]", "[100]", "[100]"]
    assert table.schedule[1] == "threads=16, vector=2"
    assert table.correct.all()
    assert not table.parallel_run.any()
    assert "4/4" in capsys.readouterr().err


def test_a_function_that_names_a_size_is_given_it():
    assert wb.sweep(lambda rows: scaled(shape=[rows]), shapes={"rows": [5]}).shapes.tolist() == ["[5]"]
    assert "no size or scalar 'M'" in wb.sweep(scaled, shapes={"M": 5}).problem[0]


def test_a_failing_point_is_a_row_with_its_reason():
    def schedule(threads):
        return None if threads == 1 else scaled(4096 // threads)

    table = wb.sweep(schedule, {"threads": [0, 1, 2, 128]})
    assert table.correct.tolist() == [False, False, False, True]
    for problem, words in zip(
        table.problem, ["ZeroDivisionError", "return f", "cannot be launched"], strict=False
    ):
        assert words in problem


def test_an_interrupt_keeps_the_rows_so_far_and_a_rerun_resumes(measured):
    def interrupted(threads):
        if threads == 32:
            raise KeyboardInterrupt
        return scaled(threads)

    with pytest.warns(UserWarning, match="after 2 of 3 points"):
        part = wb.sweep(interrupted, GRID, SHAPES)
    whole = wb.sweep(scaled, GRID, SHAPES)
    pd.testing.assert_frame_equal(whole[:2], part)
    assert (len(whole), len(measured)) == (3, 3)
    wb.sweep(scaled, GRID, SHAPES, resume=False)
    assert len(measured) == 6


def test_no_change_to_the_function_the_shapes_or_the_machine_brings_back_a_stale_row(measured, monkeypatch):
    settings = {"vector": 1}

    def count_after(shapes=SHAPES, backend="cpu"):
        wb.sweep(lambda threads: scaled(threads, **settings), {"threads": 8}, shapes, backend=backend)
        return len(measured)

    assert [count_after(), count_after()] == [1, 1]
    settings["vector"] = 2
    assert [count_after(), count_after({"N": 64}), count_after(backend="reference")] == [2, 3, 4]
    monkeypatch.setenv("WORKBENCH_NUM_THREADS", "777")
    assert count_after() == 5


def test_a_file_resumes_with_no_memory_even_if_a_crash_cut_it_short(measured, tmp_path):
    path = tmp_path / "rows.jsonl"
    first = wb.sweep(scaled, GRID, SHAPES, path=path)
    assert not sweep._in_this_process
    path.write_bytes(path.read_bytes()[:-20])
    second = wb.sweep(scaled, GRID, SHAPES, path=path)
    pd.testing.assert_frame_equal(second[:2], first[:2])
    pd.testing.assert_frame_equal(wb.sweep(scaled, GRID, SHAPES, path=path), second)
    assert len(measured) == 4


def test_another_file_is_left_alone(tmp_path):
    (notes := tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(wb.Error, match="Choose another path"):
        wb.sweep(scaled, path=notes)
    assert notes.read_text() == "mine"
    with pytest.raises(wb.Error, match="Cannot write"):
        wb.sweep(scaled, path=tmp_path / "missing" / "rows.jsonl")


@contextmanager
def dask_executor():
    distributed = pytest.importorskip("distributed")
    local = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0", "dashboard": False},
    }
    with (
        distributed.LocalCluster(n_workers=1, threads_per_worker=2, **local) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client.get_executor()


EXECUTORS = {
    "threads": lambda: ThreadPoolExecutor(2),
    "processes": lambda: ProcessPoolExecutor(2, multiprocessing.get_context("spawn")),
    "dask": dask_executor,
}


@pytest.mark.parametrize("kind", EXECUTORS)
def test_any_executor_runs_the_points_even_of_a_lambda(kind):
    grid = {"n": [8, 2048, 0, 16]}
    with EXECUTORS[kind]() as executor:
        table = wb.sweep(lambda n: scaled(n), grid, SHAPES, executor=executor)
        again = wb.sweep(lambda n: scaled(n), grid, SHAPES, executor=executor)
    assert table.n.tolist() == grid["n"]
    assert table.correct.tolist() == [True, False, False, True]
    assert "cannot be launched" in table.problem[1]
    assert table.parallel_run.all()
    pd.testing.assert_frame_equal(again, table)


def test_dask_measures_equal_points_once_each():
    with dask_executor() as executor:
        grid = {"again": [0, 1, 2]}
        table = wb.sweep(lambda again: scaled(8), grid, SHAPES, executor=executor, resume=False)
    assert table.median_ms.nunique() == 3


class Scripted(ThreadPoolExecutor):
    """Answers the question about its machine; then a point's worker dies, and the next never starts."""

    def __init__(self):
        super().__init__()
        self.futures = []

    def submit(self, function, *arguments):
        self.futures.append(future := Future())
        if len(self.futures) == 1:
            future.set_result(function(*arguments))
        elif len(self.futures) == 2:
            future.set_exception(OSError("the worker died"))
        elif len(self.futures) == 4:
            raise KeyboardInterrupt
        return future


def test_a_dead_worker_is_a_row_that_is_not_kept_and_an_interrupt_cancels_what_waits():
    with pytest.warns(UserWarning, match="after 1 of 3"):
        table = wb.sweep(scaled, GRID, SHAPES, executor=(executor := Scripted()))
    assert table.problem.tolist() == ["OSError: the worker died"]
    assert executor.futures[2].cancelled()
    assert not sweep._in_this_process


def test_an_interrupt_keeps_what_workers_have_just_finished():
    def interrupted(threads):
        if threads == 16:
            executor.shutdown()  # this waits for the first point
            raise KeyboardInterrupt
        return scaled(threads)

    executor = ThreadPoolExecutor(1)
    with pytest.warns(UserWarning, match="after 1 of 3"):
        table = wb.sweep(interrupted, GRID, SHAPES, executor=executor)
    assert table.correct.tolist() == [True]


def test_an_executor_that_was_shut_down_is_refused():
    (executor := ThreadPoolExecutor()).shutdown()
    with pytest.raises(wb.Error, match="not been shut down"):
        wb.sweep(scaled, GRID, SHAPES, executor=executor)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"schedule": scaled()}, "needs a function"),
        ({"grid": [1, 2]}, "values by name"),
        ({"grid": {"threads": []}}, "no value for 'threads'"),
        ({"grid": {"threads": range(10**12)}}, "Use fewer"),
        ({"grid": {"device": [1]}}, "is already a column"),
        ({"grid": {"N": [1]}, "shapes": {"N": [2]}}, "in both"),
        ({"executor": ThreadPoolExecutor}, "concurrent.futures"),
        ({"backend": "simulator"}, "does not reflect"),
        ({"path": 3}, "not the path"),
    ],
)
def test_bad_arguments_are_refused(options, words):
    with pytest.raises(wb.Error, match=words):
        wb.sweep(**{"schedule": scaled, **options})
