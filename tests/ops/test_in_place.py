"""Outputs that overwrite inputs."""

import random

import numpy as np
import pytest

import workbench as wb
from support.random_in_place import InPlaceDraw, verdict
from support.round_trips import read_back

RNG = np.random.default_rng(0)


def numbers(*shape):
    return RNG.standard_normal(shape, np.float32)


def kinds(report):
    return [problem.kind.value for problem in report.problems]


def transposed(size=8):
    f = wb.Fusion()
    x = f.input("x", (size, size))
    f.alias_output(wb.permute(wb.neg(x, name="t"), [1, 0], name="y"), x)
    return f


def shifted(step):
    f = wb.Fusion()
    x = f.input("x", (8,))
    f.alias_output(wb.compute((8,), lambda i: x[wb.clamp(i + step, 0, 7)], name="y"), x)
    return f


@pytest.mark.parametrize("backend", ["cpu", "simulator", "reference"])
def test_a_run_updates_the_callers_array_and_a_check_does_not(backend):
    f = wb.Fusion()
    x, step = f.input("x", (4, 6)), f.input("step", (4, 6))
    y = wb.add(x, step, name="y").parallelize(0, "BIDx").parallelize(1, "TIDx")
    f.alias_output(y, x)
    storage, increment = numbers(4, 12), numbers(4, 6)
    array, before = storage[:, ::2], storage.copy()
    assert f.check(array, increment, backend=backend).ok
    np.testing.assert_array_equal(storage, before)
    for _ in range(2):
        assert f.run(array, increment, backend=backend)[0] is array
        before[:, ::2] += increment
    np.testing.assert_array_equal(storage, before)
    assert "x[bx * 6 + tx] = x[bx * 6 + tx] +" in f.kernel().loop_nest
    assert "ldg(x" not in f.kernel().source


def test_a_pytorch_tensor_is_updated():
    torch = pytest.importorskip("torch")
    tensor = torch.arange(64.0).reshape(8, 8)
    expected = -tensor.T.clone()
    assert transposed().run(tensor)[0] is tensor
    assert torch.equal(tensor, expected)


def test_an_array_that_cannot_take_the_update_is_refused():
    locked = numbers(8, 8)
    locked.flags.writeable = False
    for array in (locked, np.broadcast_to(numbers(8), (8, 8)), numbers(8, 8).tolist()):
        with pytest.raises(wb.Error, match="overwrites x, so that input must be a writable array"):
            transposed().run(array)


@pytest.mark.parametrize(
    ("new", "reason"),
    [
        (lambda x: wb.cast(x, "float16"), "Cast t1 first"),
        (lambda x: wb.sum(x, [0]), "differ in shape"),
        (lambda x: x[:2], "differ in shape"),
    ],
)
def test_an_output_must_be_like_its_input(new, reason):
    f = wb.Fusion()
    x = f.input("x", (4, 4))
    with pytest.raises(wb.Error, match=reason):
        f.alias_output(new(x), x)


def test_symbolic_sizes_must_agree_in_a_call():
    f = wb.Fusion()
    x, other = f.input("x", ("M",)), f.input("other", ("N",))
    f.alias_output(-other, x)
    with pytest.raises(wb.Error, match="which it overwrites"):
        f.run(numbers(3), numbers(4))


def test_a_permuted_read_races_and_the_checker_sees_it_happen(either_checker):
    f = transposed()
    f["y"].parallelize(0, "BIDx").parallelize(1, "TIDx")
    f.inline_most()
    assert kinds(f.check()) == ["in-place-race"]
    assert "race" in kinds(f.check(force=True))
    array = numbers(8, 8)
    before = array.copy()
    with pytest.raises(wb.Error, match=r"t reads x\[\d, \d\] at BIDx = .* y writes it at BIDx") as refusal:
        f.run(array)
    np.testing.assert_array_equal(array, before)
    f.apply(refusal.value.diagnostic.fixes[0])
    assert f.check().ok
    assert not f.diagnostics()
    np.testing.assert_array_equal(f.run(array)[0], -before.T)


def test_a_broadcast_read_races():
    f = wb.Fusion()
    shift, batch = f.input("shift", (6,)), f.input("batch", (40, 6))
    f.output(wb.sub(batch, shift, name="z")).parallelize(0, "BIDx")
    f.alias_output(wb.mul(shift, 0.5, name="y"), shift)
    assert "broadcasts the old values" in f.diagnostics()[0].message
    assert kinds(f.check()) == ["in-place-race"]


def test_a_barrier_between_the_reads_and_the_writes_is_enough():
    f = transposed()
    f["t"].set_memory("shared").parallelize(1, "TIDx")
    f["y"].parallelize(1, "TIDx")
    assert f.check(backend="simulator").ok


def test_a_serial_loop_may_read_ahead_but_not_behind():
    ahead, behind = shifted(1), shifted(-1)
    assert "stored in a temporary buffer" in behind.check().notes[0]  # while it has no schedule
    for f in (ahead, behind):
        f["y"].split(0, 4)
    assert ahead.check().ok
    assert "reads x[0] after y has written it" in behind.check().summary


@pytest.mark.parametrize("target", ["cuda", "cpu"])
def test_the_autoscheduler_adds_a_copy_kernel_only_where_it_must(target):
    f = wb.Fusion()
    x, w = f.input("x", (64, 96)), f.input("w", (96,))
    f.alias_output(wb.softmax(x * w, 1), x)
    assert len(f.auto_schedule(target).kernels) == 1
    racing = transposed(64)
    assert racing.auto_schedule(target).kernels[-1].scheduler == "copy"
    assert f.check().ok
    assert racing.check().ok


@pytest.mark.parametrize("form", ["python", "cpp", "nvfuser_direct", "ir", "kernels", "saved"])
def test_an_update_survives_each_form(form):
    f = transposed()
    if form == "kernels":
        f.segment_inplace_update("y")
    again = read_back(f, "ir" if form == "kernels" else form)
    array = numbers(8, 8)
    expected = -array.T
    assert len(again.run(array, backend="reference")) == 1
    np.testing.assert_array_equal(array, expected)


def test_batch_norm_updates_its_running_statistics_as_pytorch_does():
    torch = pytest.importorskip("torch")
    f = wb.paste("""
x, mean, var = fd.define_tensor([4, 3, 5], True), fd.define_tensor([3], True), fd.define_tensor([3], True)
y, _, _ = fd.ops.batch_norm(x, None, None, mean, var, fd.define_scalar(0.1), fd.define_scalar(1e-5), True)
fd.add_output(y)
""")
    ours = [numbers(4, 3, 5), numbers(3), np.ones(3, np.float32)]
    theirs = [torch.tensor(array) for array in ours]
    [result], expected = f.run(*ours), torch.nn.functional.batch_norm(*theirs, training=True)
    for found, wanted in zip([result, *ours], [expected, *theirs], strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=1e-5)


def test_random_schedules_are_right_or_refused():
    assert {"ok", "in-place-race"} <= {
        verdict(InPlaceDraw(random.Random(seed)).fusion) for seed in range(32, 35)
    }


def test_an_update_that_inlining_computes_again_is_a_race():
    f = wb.Fusion()
    shift, batch = f.input("shift", (4,)), f.input("batch", (2, 4))
    f.alias_output(y := wb.mul(shift, 2, name="y"), shift)
    f.output(y + batch).merge(0).propagate()
    f.inline_most()
    assert kinds(f.check()) == ["in-place-race"]
    assert "compute some elements more than once" in f.check().summary
    assert "wrong-value" in kinds(f.check(force=True))
    f.apply(f.check().problems[0].fixes[0])
    assert f.check(backend="simulator").ok


def test_any_thread_may_be_the_one_that_reads_a_tile_for_tma():
    f = wb.Fusion()
    x = f.input("x", (32,))
    tile = wb.set(x, name="tile").set_memory("shared").set_op_type("CpAsyncBulkTensorTile")
    f.alias_output(y := wb.neg(x, name="y"), x)
    f.output(wb.add(tile.parallelize(0, "Bulk"), y)).parallelize(0, "TIDx")
    assert kinds(f.check()) == ["in-place-race"]
    assert "race" in kinds(f.check(force=True))


def test_an_update_keeps_the_shape_of_its_input():
    f = wb.Fusion()
    x = f.input("x", (4, 4))
    f.alias_output(y := x * 2, x)
    with pytest.raises(wb.Error, match="it overwrites x"):
        y.reorder([1, 0]).commit_leaf_to_logical()
