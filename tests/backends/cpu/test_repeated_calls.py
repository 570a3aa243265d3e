"""A call like an earlier one skips the checks of its arguments, and must not be told from a first call."""

import weakref

import numpy as np
import pytest

import workbench as wb


def scaled():
    f = wb.Fusion()
    x, scale = f.input("x", ("M", "N")), f.scalar("scale", "float32")
    f.output((x * scale).set_allocation_order([1, 0]))
    f.output(wb.sum(x, [0]))
    f.auto_schedule("cpu")
    return f


def test_each_call_reads_its_own_arguments_and_returns_arrays_of_its_own():
    f, base = scaled(), np.arange(60, dtype="f4").reshape(6, 10)
    unaligned = np.frombuffer(bytes(1) + base.tobytes(), "f4", offset=1).reshape(6, 10)
    arrays = [base, base + 1, np.asfortranarray(base), base[::-1], base[:, ::2], unaligned, base[:0]]
    calls = [(x, scale) for x in arrays for scale in (2, 2, 0.0, -0.0, np.float32(3), np.int32(3))] * 2
    results = [f.run(*call, backend="cpu") for call in calls]
    for (x, scale), (product, total) in zip(calls, results, strict=True):
        assert product.flags.f_contiguous
        assert product.tobytes() == (x * np.float32(scale)).tobytes()
        np.testing.assert_array_equal(total, x.sum(axis=0))


def test_bad_arguments_are_still_refused():
    f, x = scaled(), np.ones((6, 10), "f4")
    f.run(x, 2, backend="cpu")
    for arguments in [(x.view("i4"), 2), (x.view(">f4"), 2), (np.ma.array(x), 2), (x,), (x, "2")]:
        with pytest.raises(wb.Error):
            f.run(*arguments, backend="cpu")


def test_an_index_is_checked_in_each_call():
    f = wb.Fusion()
    f.output(wb.index_select(f.input("table", (3,)), 0, f.input("picks", (2,), "int64")))
    table = np.array([5, 6, 7], "f4")
    for _ in range(2):
        assert f.run(table, np.array([2, 0]), backend="cpu")[0].tolist() == [7, 5]
        with pytest.raises(wb.Error, match="out of bounds"):
            f.run(table, np.array([2, 3]), backend="cpu")


def test_outputs_that_are_repeated_or_are_inputs_share_no_memory():
    f = wb.Fusion()
    x = f.input("x", (4,))
    for output in (doubled := x * 2, doubled, x):
        f.output(output)
    given = np.arange(4, dtype="f4")
    for _ in range(2):
        first, second, same = f.run(given, backend="cpu")
        assert not np.shares_memory(first, second)
        assert not np.shares_memory(same, given)
        np.testing.assert_array_equal([first, second, same], [given * 2, given * 2, given])


@pytest.mark.parametrize("rows", [slice(None), slice(None, None, -1), slice(0)], ids=str)
def test_a_timed_run_takes_any_input_that_a_run_does(rows):
    [row] = scaled().time(np.ones((6, 10), "f4")[rows], 2, backend="cpu").itertuples()
    assert (row.problem, row.runs > 0) == ("", True)


def test_a_step_is_seen_by_the_next_call():
    f, given = wb.Fusion(), np.arange(4, dtype="f4")
    x = f.input("x", (4,))
    f.output(x + 1)
    f.run(given, backend="cpu")
    f.output(x + 2)
    np.testing.assert_array_equal(f.run(given, backend="cpu"), [given + 1, given + 2])


def test_no_argument_is_kept_alive_by_a_call():
    f, x = scaled(), np.ones((6, 10), "f4")
    f.run(x, 2, backend="cpu")
    reference = weakref.ref(x)
    del x
    assert reference() is None


@pytest.mark.parametrize("backend", ["cpu", "reference"])
def test_an_input_that_is_only_an_output_comes_back_whatever_its_strides(backend):
    f, base = wb.Fusion(), np.arange(24, dtype="f4").reshape(4, 6)
    f.output(f.input("x", ("M", "N")))
    for given in [base, base.T, base[::2, ::3], base[::-1], base[:0], np.broadcast_to(base[0], (3, 6))] * 2:
        [result] = f.run(given, backend=backend)
        np.testing.assert_array_equal(result, given, strict=True)
        assert not np.shares_memory(result, base)
