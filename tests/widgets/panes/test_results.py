"""The picture's controls and the drawer under it, without a browser."""

import json
import re
import threading

import pytest

import workbench as wb
from support import gpu_schedules
from support.driving import send, text
from workbench.backends.listing import Listing
from workbench.backends.runtime.cancel import raise_if_cancelled
from workbench.diagnostics import refusal


@pytest.fixture
def f():
    f = wb.Fusion()
    row, x = f.input("row", (1, 20)), f.input("x", (6, 20))
    y = f.output(wb.mul(x, wb.exp(row, name="scale"), name="y"))
    y.split(1, 8).propagate()
    f.inline_most()
    return f


def made(bench, form, *details):
    """As the browser asks for it, when its tab is open."""
    send(bench, "stage", do="make", form=form, details=details)
    bench._results._lister.thread.join()
    json.dumps(bench._view.get_state(), allow_nan=False)
    kernel = bench._view.results["kernel"]
    assert kernel["step"] == bench.fusion.step
    return kernel["made"].get(form) or kernel["missing"][form]


def whole(listing):
    return "\n".join(map(text, listing["lines"]))


def lines_of(listing, axis):
    loops = {number for number, axes in enumerate(listing["loops"]) if axis in axes}
    pairs = zip(listing["lines"], listing["origins"], strict=True)
    return [text(line).strip() for line, (used, _) in pairs if loops.intersection(used)]


def race():
    f = wb.Fusion()
    t = wb.exp(f.input("x", (4, 8)), name="t")
    f.output(wb.neg(t, name="y")).parallelize(0, "TIDx")
    t.parallelize(1, "TIDx")
    return f


def test_the_copies_tab_draws_what_it_can_and_says_why_not_the_rest(bench, f):
    assert not bench._view.results["has_copies"]
    f.undo()
    load = f["x"].cache_after(op_type="CpAsyncBulkTensorTile", name="load")
    load.inline_at(2).circular_buffer(2)
    shown = made(bench, "copies")
    assert bench._view.results["has_copies"]
    assert ["load: 2 stages" in svg for svg in shown["svgs"]] == [True]
    assert "not a TMA copy between global and shared memory" in shown["refusals"][0]


def test_the_kernel_is_listed_without_a_run_and_follows_the_steps(bench, f):
    for _ in range(2):
        passes = made(bench, "loop_nest")["passes"]
        assert {name: whole(listing) for name, listing in passes.items()} == f.kernel().passes
        assert whole(made(bench, "source")) == f.kernel().source.rstrip()
        f.undo()
    assert bench.timings.empty


def test_the_ir_is_listed_even_with_no_kernel_to_lower(bench, f):
    assert whole(made(bench, "ir")) == f.ir(transforms=True).rstrip()
    f.goto(1)
    assert "T0_g_float[bS0{1}, iS1{20}]" in whole(made(bench, "ir"))


def test_an_axis_owns_the_lines_that_use_its_loops(bench, f):
    y = f["y"]._ir
    for listing in (made(bench, "loop_nest")["passes"]["nest"], made(bench, "source")):
        lines = [text(line).strip() for line in listing["lines"]]
        for axis, extent in zip(y.loop, (6, 3, 8), strict=True):
            [name] = re.findall(rf"for (\w+) in range\({extent}\)", whole(listing))
            assert {line for line in lines if re.search(rf"\b{name}\b", line)} <= set(lines_of(listing, axis))
        headers = [line[-4:] for line in lines_of(listing, f["x"]._ir.root[1]) if line.startswith("for")]
        assert headers == ["(3):", "(8):"]
        assert not any("exp" in line for line in lines_of(listing, y.loop[0]))


def test_loops_of_one_thread_type_are_told_apart():
    f = wb.Fusion()
    for name in "ab":
        f.output(wb.neg(f.input(f"{name}0", (8,)), name=name)).parallelize(0, "TIDx")
    lines = lines_of(made(f.explore(), "source"), f["a"]._ir.loop[0])
    assert [re.match(r"\w+", line)[0] for line in lines] == ["tx", "a"]


def test_the_threads_of_a_vectorized_schedule_are_mapped():
    f = gpu_schedules.pointwise_vectors(threads=2, width=4)
    f.set_sizes(M=2, N=8)
    found = made(f.explore(), "threads", f.outputs[0]._id, 1, 0, 0)
    owners = {cell: pair for cell, *pair in zip(found["cell"], found["block"], found["thread"], strict=True)}
    assert owners == {cell: [cell // 8, cell // 4 % 2] for cell in range(16)}
    assert len(found["moments"]) == 1


@pytest.mark.numba_cuda
def test_the_ptx_comes_with_its_resources(bench, f):
    assert whole(made(bench, "ptx")) == f.kernel().ptx.rstrip()
    table = made(bench, "resources")
    assert table["rows"][0][table["columns"].index("registers")] == str(f.kernel().resources.registers[0])


def test_ptx_that_cannot_be_had_costs_nothing_else(bench, monkeypatch):
    def unavailable(_):
        raise refusal("numba-cuda-missing", "There is no compiler.")

    monkeypatch.setattr(Listing, "ptx", property(unavailable))
    assert made(bench, "ptx") == "There is no compiler."
    assert "def launch" in whole(made(bench, "source"))


def test_run_checks_counts_and_times_each_schedule(bench, f):
    bench.run()
    counts = bench._view.results["counts"]
    recomputed = {row[0]: row[counts["columns"].index("recomputation")] for row in counts["rows"]}
    assert (recomputed["scale"], recomputed["y"]) == ("6", "1")
    f.undo()
    bench.run()
    results = bench._view.results
    assert (results["right"], results["doing"], results["problems"]) == (True, "", [])
    assert list(bench.timings["last_step"]) == ["f.inline_most()", "y.propagate()"]
    assert (bench.timings["median_ms"] > 0).all()
    assert len(results["timings"]["rows"]) == 2
    json.dumps(bench._view.get_state(), allow_nan=False)


def test_a_refused_schedule_is_explained_and_can_be_forced_but_is_never_timed():
    f = race()
    bench = f.explore()
    bench.run()
    results = bench._view.results
    assert (results["right"], results["can_force"], results["counts"]) == (False, True, None)
    assert [problem["text"] for problem in results["problems"]] == [p.message for p in f.check().problems]
    assert made(bench, "loop_nest")["faults"] == [problem.message for problem in f.kernel().problems]
    send(bench, "stage", do="run", force=True)
    bench._results._runs[-1].thread.join()
    forced = bench._view.results
    assert [problem["text"] for problem in forced["problems"]] == [
        p.message for p in f.check(force=True).problems
    ]
    assert len(forced["problems"]) > len(results["problems"])
    assert (forced["right"], forced["can_force"], bench.timings.empty) == (False, False, True)


def test_running_or_listing_nothing_says_what_is_missing():
    bench = wb.Fusion().explore()
    bench.run()
    assert "no output" in bench._view.results["problems"][0]["text"]
    assert "no output" in made(bench, "loop_nest")


def test_a_run_leaves_the_widget_free_and_can_be_cancelled(bench, f, monkeypatch):
    started = threading.Event()

    def endless(*_, **__):
        started.set()
        while True:
            raise_if_cancelled()

    monkeypatch.setattr(wb.Fusion, "check", endless)
    bench._toolbar.run.click()
    assert started.wait(30)
    run, last = bench._results.running, f.step
    bench._toolbar.moves["back"].click()
    assert (bench._view.now["id"], bench._view.results["doing"]) == (last - 1, "Checking")
    bench._toolbar.cancel.click()
    run.thread.join(30)
    assert [problem["text"] for problem in bench._view.results["problems"]] == ["The run was cancelled."]
    assert bench._toolbar.run.layout.display is None
