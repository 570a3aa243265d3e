"""The comparison with the reference: loose enough for honest rounding, and no looser."""

import tracemalloc

import numpy as np
import pytest

import workbench as wb
from support.kernels import flat_threads, spread
from workbench.backends.check import wrong_values
from workbench.backends.checker import check_program
from workbench.backends.reference import evaluate


def test_cancellation_and_ties_are_not_blamed_on_the_schedule():
    f = wb.Fusion()
    x = f.input("x", [4000])
    f.output((x + 1e4) - 1e4)
    f.output(wb.floor(wb.round(x * 10) * 0.1 * 10))
    f.output(wb.where(wb.sin(x) ** 2 + wb.cos(x) ** 2 < 1, x, 5))
    f.output(wb.cast(wb.exp(x * 40), "bfloat16"))
    flat_threads(f, 64)
    assert f.check(backend="cpu").ok


@pytest.mark.parametrize(
    ("build", "slip"),
    [
        (lambda x: x * 3 + 1, 1e-4),
        (wb.softmax, 1e-6),
        (lambda x: wb.sum(x, 1), 0.05),
        (lambda x: wb.var_mean(x, 1)[0], 1e-3),
        (lambda x: wb.cast(x, "float16"), 0.01),
        (lambda x: wb.cast(x * 100, "int32"), 1),
        (wb.neg, np.nan),
    ],
)
def test_one_element_that_is_slightly_off_is_found(build, slip):
    f = wb.Fusion()
    f.output(build(f.input("x", (3, 1000)))).rename("y")
    [result] = f.run(backend="cpu")
    assert not wrong_values(f._call(()), [result], "the CPU")
    result.flat[2] += slip
    [problem] = wrong_values(f._call(()), [result], "the CPU")
    assert problem.kind == "wrong-value"
    assert "1 of " in problem.message


@pytest.mark.parametrize("length", [1000, 4096, 2_000_000])
def test_the_tolerance_of_a_sum_allows_its_rounding_but_stops_growing_with_its_length(length):
    f = wb.Fusion()
    f.output(wb.sum(f.input("x", [length])))
    x = np.full(length, 0.1, np.float32)
    report = f.check(x, backend="cpu")
    assert report.ok
    assert not wrong_values(f._call([x]), [np.cumsum(x[:4096])[-1] * np.float32(max(length / 4096, 1))], "")
    [problem] = wrong_values(f._call([x]), [report.outputs[0] * np.float32(1.0004)], "the CPU")
    assert problem.kind == "wrong-value"


def test_counts_show_recomputation_and_uncoalesced_access(either_checker):
    f = wb.Fusion()
    row = wb.exp(f.input("bias", [64]), name="row")
    out = f.output(wb.add(f.input("x", (32, 64)), row, name="out"))
    spread(f, out, "TIDx", "BIDx")
    counts = f.check(backend="cpu").counts.set_index("tensor")
    assert counts.recomputation["row"] == 32
    assert counts.sectors_per_request["x"] == 32


def test_compare_gives_a_row_for_each_schedule_even_a_refused_one():
    plain = wb.Fusion()
    plain.output(plain.input("x", (64, 2048)) + 1)
    threaded, refused = plain.copy(), plain.copy()
    flat_threads(threaded, 128)
    refused.outputs[0].parallelize(1, "TIDx")
    table = wb.compare({"plain": plain, "threaded": threaded, "refused": refused}).set_index("schedule")
    assert table.correct.tolist() == [True, True, False]
    assert (table.median_ms[:2] > 0).all()
    assert np.isnan(table.median_ms["refused"])
    assert "cannot be launched" in table.problem["refused"]
    assert table.gb_per_s["plain"] == pytest.approx(2 * 64 * 2048 * 4 / table.median_ms["plain"] / 1e6)
    assert plain.step == 3
    with pytest.raises(wb.Error, match="simulator"):
        plain.time(backend="simulator")


@pytest.mark.parametrize("build", [lambda x: wb.exp(x) + 1, lambda x: wb.var_mean(x * 2)[0]])
def test_the_reference_takes_no_more_memory_than_it_asked_for(build, monkeypatch):
    f = wb.Fusion()
    f.output(build(f.input("x", (1024, 1536))))
    inputs, counted = f.example_inputs(), []
    outputs = f.run(*inputs, backend="cpu")
    monkeypatch.setattr(
        evaluate,
        "require_memory",
        lambda needed, _: counted.append(tracemalloc.get_traced_memory()[0] + needed),
    )
    tracemalloc.start()
    try:
        assert not wrong_values(f._call(inputs), outputs, "the CPU")
        assert tracemalloc.get_traced_memory()[1] <= max(counted)
    finally:
        tracemalloc.stop()


def test_the_first_wrong_element_of_a_large_output_is_named():
    f = wb.Fusion()
    f.output(wb.neg(f.input("x", (700, 500)), name="y"))
    x = np.ones((700, 500), np.float32)
    result = -x.T.copy().T
    result[600, 7] = result[650, 3] = 5
    [problem] = wrong_values(f._call([x]), [result], "the CPU")
    assert problem.message.startswith("y[600, 7] is 5.0")
    assert "2 of 350,000" in problem.message


def test_the_reference_back_end_still_compares_the_values_of_the_kernel(monkeypatch):
    f = wb.Fusion()
    f.output(wb.exp(f.input("x", (4, 5))))
    assert "equal the reference's on the checker" in f.check(backend="reference").summary

    def with_wrong_values(program, arrays, *rest):
        findings = check_program(program, arrays, *rest)
        arrays[-1][:] = -1
        return findings

    monkeypatch.setattr("workbench.backends.checker.check_program", with_wrong_values)
    assert [problem.kind for problem in f.check(backend="reference").problems] == ["wrong-value"]


def routed(x):
    """The top two of each row of `exp(x)`, scattered into zeros."""
    f = wb.Fusion()
    values, positions = wb.topk(wb.exp(f.input("x", x.shape)), 2, 1)
    f.output(wb.scatter(f.full(x.shape, 0.0, "float32"), 1, positions, values, name="y"))
    return f


def test_a_tie_leaves_only_its_own_row_of_a_scatter_uncompared_and_the_summary_says_so():
    x = np.float32([[1, 2, 3, 4], [1, 3, 3, 4], [4, 3, 2, 1]])
    f = routed(x)
    report = f.check(x, backend="reference")
    assert report.ok
    assert "4 of 12 elements of y could not be compared" in report.summary
    assert "compared" not in f.check(x + np.float32([0, 0, 0.5, 0]), backend="reference").summary
    [problem] = wrong_values(f._call([x]), [report.outputs[0] + 1], "the CPU")
    assert "8 of 12" in problem.message


def test_a_value_on_the_edge_of_a_bin_leaves_only_the_nearby_bins_uncompared():
    f = wb.Fusion()
    x, r, zeros = f.input("x", (3,)), wb.reduce_axis(3), f.full((10,), 0, "int32")
    bins = wb.cast(x * 10, "int32")
    f.output(wb.update(zeros, lambda i: wb.store([bins[r]], zeros[bins[r]] + 1, over=r), name="y"))
    x = np.float32([0.05, 0.5, 0.95])
    assert "3 of 10 elements of y" in f.check(x, backend="reference").summary
    for middle, last, is_wrong in [(4, 9, False), (5, 9, False), (5, 8, True)]:
        counts = np.bincount([0, middle, last], minlength=10).astype(np.int32)
        assert bool(wrong_values(f._call([x]), [counts], "the CPU")) == is_wrong


def test_the_summary_says_that_an_output_is_all_nan():
    f = wb.Fusion()
    f.output(wb.sum(wb.sqrt(f.input("x", (2, 2))), 1, name="y"))
    assert "y is all NaN" in f.check(np.float32([[-1, 1], [1, -1]]), backend="reference").summary
    assert "NaN" not in f.check(np.float32([[-1, 1], [1, 1]]), backend="reference").summary


def test_what_is_computed_from_an_uncompared_integer_is_uncompared_too():
    f = wb.Fusion()
    f.output(wb.cast(wb.argsort(wb.exp(f.input("x", (4,))), 0) + 1, "float32", name="y"))
    assert "2 of 4 elements of y" in f.check(np.float32([1, 2, 2, 3]), backend="reference").summary


def test_the_square_of_a_rounding_error_is_no_wrong_value():
    f = wb.Fusion()
    ones = wb.sum(wb.softmax(f.input("x", (200, 12))), [1])
    f.output(wb.welford(ones, [0])[1])
    assert f.check().ok
