import random
import re

import numpy as np
import pytest

import workbench as wb
from support.kernels import assert_computes
from support.random_fusions import Draw, verdict
from support.round_trips import saved_and_exported


def softmax():
    f = wb.Fusion()
    x = f.input("x", (6, 40))
    e = wb.exp(x, name="e")
    total = wb.sum(e, [1], name="total")
    f.output(wb.div(e, wb.broadcast(total, [False, True]), name="out"))
    return f


def numpy_softmax(x):
    return np.exp(x) / np.exp(x).sum(axis=1, keepdims=True)


def squeezed_and_broadcast():
    f = wb.Fusion()
    row, matrix = f.input("row", (1, 7)), f.input("matrix", (8, 7))
    copy = wb.set(row, name="copy")
    again = wb.broadcast(wb.squeeze(copy, [0]), [True, False])
    out = f.output((matrix + again) + wb.set(copy))
    out.split(0, 4).merge(1).propagate()
    out.parallelize(0, "BIDx").parallelize(1, "TIDx")
    f.parallelize_like(out)
    f.inline_most()
    return f


def test_each_kernel_has_a_launch_of_its_own(backend):
    f = wb.Fusion()
    x = f.input("x", (64, 40))
    total = wb.sum(x, [1])
    out = f.output(total * 2)
    f.segment(total)
    total.parallelize(0, "BIDx").parallelize(1, "TIDx")
    out.parallelize(0, "TIDy")  # with the 40 threads of the first kernel, too many for one launch
    [a] = f.example_inputs()
    np.testing.assert_allclose(f.run(a, backend=backend)[0], a.sum(axis=1) * 2, rtol=1e-4, atol=1e-5)
    assert f.check(a).ok


def test_a_tensor_that_both_kernels_read_is_stored_once():
    f = softmax()
    f.segment("total")
    table = f.segments()
    assert len(table) == 2
    assert table.reads[1] == ("x",)
    assert table.bytes_written[1] == table.bytes_read[2] == (6 * 40 + 6) * 4
    assert table.added_bytes.sum() == 2 * (6 * 40 + 6) * 4
    [a] = f.example_inputs()
    np.testing.assert_allclose(f.run(a)[0], numpy_softmax(a), rtol=1e-5)


def test_the_table_numbers_kernels_as_the_picture_does():
    f = softmax()
    f.segment("total")
    assert list(f.segments().index) == [int(number) for number in re.findall(r"Kernel (\d) of 2", f.dot())]


def test_one_kernel_adds_no_traffic():
    assert list(softmax().segments().added_bytes) == [0]


def test_policies_stop_at_a_cut():
    f = softmax()
    f.segment("total")
    f["out"].merge(0).split(0, 32).propagate().parallelize(1, "TIDx")
    f.parallelize_like("out")
    f.inline_most()
    state = f.describe()["tensors"]
    assert [(x["extent"], x["parallel"]) for x in state["e"]["loop"]] == [(6, "Serial"), (40, "Serial")]
    assert (state["total"]["inline_position"], state["total"]["memory"]) == (0, "global")
    assert f.why("total").rule == "cut"
    [a] = f.example_inputs()
    np.testing.assert_allclose(f.run(a)[0], numpy_softmax(a), rtol=1e-5)


def test_a_cut_is_offered_for_a_squeeze_that_stops_inlining():
    f = squeezed_and_broadcast()
    row, matrix = f.example_inputs()
    assert "segment" not in [fix.kind for fix in f.why("copy").fixes]  # as a cut inlines nothing
    fixes = f.check(row, matrix).problems[0].fixes
    f.apply(next(fix for fix in fixes if fix.kind == "segment"))
    assert len(f.segments()) == 2
    assert f.check(row, matrix).ok
    np.testing.assert_allclose(f.run(row, matrix)[0], matrix + 2 * row, rtol=1e-6, atol=1e-6)


def test_a_bad_cut_changes_nothing():
    f = softmax()
    unused = wb.neg(f["x"])
    step = f.step
    for arguments, words in [
        ((), "needs at least one tensor"),
        (("x",), "an input"),
        ((unused,), "no output"),
    ]:
        with pytest.raises(wb.Error, match=words):
            f.segment(*arguments)
    assert f.step == step


def test_cuts_are_saved_and_exported():
    f = softmax()
    f.inline_most()
    f.segment("total")
    assert [twin.describe() for twin in saved_and_exported(f)] == [f.describe()] * 2


def test_a_cut_parts_axes_that_one_kernel_would_confuse():
    f = wb.Fusion()
    x = f.input("x", (9, 9))
    turned = wb.transpose(x, 0, 1)
    out = f.output(x + turned)
    f.segment(turned)
    out.merge(0).split(0, 4).propagate()
    f.inline_most()
    assert_computes(f, lambda x: x + x.T)


@pytest.mark.parametrize("seed", range(24))
def test_a_cut_anywhere_keeps_the_values(seed):
    rng = random.Random(seed)
    f = Draw(rng).fusion
    before = verdict(f)
    computed = [name for tensors in f.segments().tensors for name in tensors]
    f.segment(*rng.sample(computed, min(len(computed), rng.randint(1, 2))))
    assert verdict(f) == "ok" or before != "ok"


def test_kernels_that_share_an_input_do_not_share_its_sets():
    f = wb.Fusion()
    x = f.input("x", (6, 5))
    total = wb.sum(wb.set(x), [0])
    out = f.output(wb.set(x) / wb.broadcast(total, [True, False]))
    f.segment(total)
    out.merge(0).split(0, 4).propagate()
    total.reorder([1, 0]).propagate()
    f.inline_most()
    assert_computes(f, lambda x: x / x.sum(axis=0))


def test_the_copy_for_a_later_kernel_runs_on_the_threads_of_its_source():
    f = wb.Fusion()
    e = wb.exp(f.input("x", (3, 40)))
    total = wb.sum(e, [1])
    out = f.output(e / wb.broadcast(total, [False, True]))
    out.split(1, 16).propagate().parallelize(0, "BIDx").parallelize(2, "TIDx")
    f.parallelize_like(out)
    f.inline_most()
    f.segment(total)
    [x] = f.example_inputs()
    np.testing.assert_allclose(f.run(x)[0], np.exp(x) / np.exp(x).sum(1, keepdims=True), rtol=1e-5)
