"""`auto_schedule` in the history: what it keeps, what it drops, and the way back."""

import logging
import re
from dataclasses import replace

import numpy as np
import pytest

import workbench as wb
from support.round_trips import built_by
from workbench.arith.expr import Const
from workbench.ir.step import STEP_TYPES
from workbench.schedule.replay import revise

TARGETS = ["cuda", "cpu"]
X = np.random.default_rng(0).standard_normal((37, 24)).astype(np.float32)


def started():
    f = wb.Fusion()
    return f, f.input("x", ("M", "N"))


def scheduled_softmax():
    f, x = started()
    out = f.output(wb.softmax(x))
    out.split(0, 5).propagate()
    f.parallelize_like(out.parallelize(0, "BIDx"))
    f.inline_most()
    return f


def code_of(f):
    return [node.summary for node in f._history.branch()]


def assert_gives(f, *expected, inputs=(X,)):
    report = f.check(*inputs)
    assert report.ok, report
    for got, wanted in zip(report.outputs, expected, strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-5)


def test_every_kind_of_step_is_known_to_define_or_to_schedule():
    defining = {"input", "scalar", "order_inputs", "sizes", "define", "output", "rename", "keep_numbers"}
    defining |= {"define_tensor", "supersede", "commit_leaf_to_logical"}
    contracts = {"set_allocation_order", "require_order", "out_of_bounds", "alias_output", "require_sizes"}
    assert {kind for kind, step in STEP_TYPES.items() if step.defines} == defining | contracts


@pytest.mark.parametrize("target", TARGETS)
def test_the_old_schedule_leaves_no_trace(target):
    f, (g, x) = scheduled_softmax(), started()
    g.output(wb.softmax(x))
    f.auto_schedule(target)
    g.auto_schedule(target)
    assert code_of(f) == code_of(g)


def test_one_undo_goes_back_and_one_redo_returns():
    f = scheduled_softmax()
    before, step = f.describe(), f.step
    report = f.auto_schedule("cuda")
    after = f.describe()
    f.undo()
    assert (f.describe(), f.step, report.before) == (before, step, step)
    f.redo()
    assert f.describe() == after != before


def test_the_steps_can_be_walked_and_each_has_a_reason():
    f = scheduled_softmax()
    report = f.auto_schedule("cuda")
    reasons = f.history().reason[list(report.steps)]
    assert all(re.fullmatch(r"[^\n]{10,}\.", reason) for reason in reasons)
    f.goto(report.steps[0])
    for step in report.steps[1:]:
        f.redo()
        assert f.step == step
    f.goto(report.steps[-2])
    f.undo()
    assert f.step == report.steps[-3]


def test_scheduling_twice_is_like_scheduling_once():
    f, g = scheduled_softmax(), scheduled_softmax()
    f.auto_schedule("cuda", inputs=[np.asfortranarray(X)])
    f.auto_schedule("cpu")
    g.auto_schedule("cpu")
    assert code_of(f) == code_of(g)


@pytest.mark.parametrize("target", TARGETS)
def test_definitions_between_scheduling_steps_are_kept_and_their_handles_follow(target):
    f, x = started()
    doubled = x * 2
    cached = x.cache_after(name="cached").split(0, 3)
    total = wb.sum(doubled + cached, [1])
    total.split(1, 4).rfactor([2])
    out = f.output(wb.neg(total))
    names = (doubled.name, total.name, out.name)
    f.auto_schedule(target)

    assert_gives(f, -3 * X.sum(axis=1))
    assert (doubled.name, total.name, out.name) == names
    assert f.outputs == [out]
    assert out in {f[out.name]}
    with pytest.raises(wb.Error, match="cached is gone"):
        cached.split(0, 2)
    f.undo()
    assert (cached.name, out.name) == ("cached", names[2])


@pytest.mark.parametrize("target", TARGETS)
def test_a_definition_that_reads_partial_sums_keeps_them(target):
    f, x = started()
    total = f.output(wb.sum(x, [1]))
    partial = total.split(1, 4).rfactor([1]).parallelize(0, "TIDz")
    f.output(partial * 2)
    f.auto_schedule(target)
    assert "f.clear_schedule()" in code_of(f)
    assert "TIDz" not in repr(f)
    assert_gives(f, X.sum(axis=1), 2 * X.reshape(37, 6, 4).sum(axis=1))


@pytest.mark.parametrize("target", TARGETS)
def test_stages_that_were_inlined_or_placed_come_back(target):
    f, x = started()
    a = wb.compute(x.shape, lambda i, j: x[i, j] + 1, name="a")
    b = wb.compute(x.shape, lambda i, j: a[i, j] * 2, name="b")
    out = f.output(wb.compute(x.shape, lambda i, j: b[i, j] - 3))
    a.compute_inline()
    b.compute_at(out, 1)
    f.auto_schedule(target)
    assert (a.name, b._ir.placement) == ("a", None)
    assert_gives(f, (X + 1) * 2 - 3)


@pytest.mark.parametrize("cache", ["cache_before", "cache_fork"])
def test_an_order_that_the_user_set_under_the_old_schedule_stays(cache):
    f = wb.Fusion()
    total = f.output(wb.sum(f.input("x", (3, 4, 5)), [1]))
    f.output(total + 1)
    getattr(total, cache)()
    f.outputs[0].set_allocation_order([1, 0])
    f.auto_schedule("cuda")
    [x] = f.example_inputs()
    assert_gives(f, x.sum(axis=1), x.sum(axis=1) + 1, inputs=[x])
    assert f.run(x)[0].strides == (4, 12)


@pytest.mark.parametrize("after_inlining", [False, True])
def test_a_policy_for_bad_indices_stays(after_inlining):
    f = wb.Fusion()
    table, picks = f.input("table", ("N",)), f.input("picks", ("K",), "int64")
    picked = wb.compute(picks.shape, lambda i: table[picks[i]])
    out = f.output(wb.compute(picks.shape, lambda i: picked[i] + 1))
    out.split(0, 2)
    if after_inlining:
        picked.compute_inline()
    (out if after_inlining else picked).out_of_bounds("fill", value=7)
    f.auto_schedule("cpu")
    assert_gives(f, [3, 8, 8], inputs=[np.arange(4, dtype=np.float32), np.array([2, -1, 9])])


def test_an_automatic_step_can_be_changed_and_the_rest_follow():
    f = scheduled_softmax()
    report = f.auto_schedule("cuda", knobs={"threads_x": 128})
    [node] = [f._history.nodes[step] for step in report.steps if ", 128)" in f._history.nodes[step].summary]
    assert revise(f._history, node, replace(node.step, factor=Const(64))) == []
    assert f.kernel(np.tile(X, 40)).program.kernels[0].launch.threads == 64
    assert f._history.current.reason == f._history.nodes[report.steps[-1]].reason


def test_a_plain_order_that_a_script_asks_for_is_not_inferred_away():
    f = wb.paste(
        """
with FusionDefinition() as fd:
    x = fd.define_tensor(shape=[3, 5], dtype=DataType.Float, stride_order=[0, 1])
    fd.add_output(fd.ops.neg(x), stride_order=[1, 0])
"""
    )
    f.auto_schedule("cpu")
    assert f.run()[0].flags.c_contiguous


def test_reasons_and_the_way_back_are_saved(tmp_path):
    f = scheduled_softmax()
    before = f.describe()
    report = f.auto_schedule("cuda")
    f.save(tmp_path / "auto.fusion.json")
    g = wb.load(tmp_path / "auto.fusion.json")
    assert g.history().equals(f.history())
    assert g._history.current.report == repr(report)
    assert g.kernel(X).source == f.kernel(X).source
    g.undo()
    assert g.describe() == before


@pytest.mark.parametrize("target", TARGETS)
def test_the_export_is_plain_calls_that_give_the_same_kernels(target):
    f, x = started()
    centred = x - wb.mean(x, [0], keep_dim=True)
    f.output(wb.matmul(wb.softmax(centred), wb.transpose(x)))
    f.auto_schedule(target)
    assert "f.apply" not in (code := f.export("python"))
    assert built_by(code).kernel(X).loop_nest == f.kernel(X).loop_nest


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "tpu"}, "no target 'tpu'"),
        ({"knobs": {"speed": 11}}, "no knob 'speed'"),
        ({"target": "cuda", "knobs": {"threads": 100}}, "threads of kernel 1 cannot be 100"),
        ({"knobs": [{}, {}]}, "has 1 kernel"),
        ({"knobs": 4}, "knobs must be a dict"),
        ({"inputs": X}, "list of arrays"),
        ({"inputs": [X[0]]}, "is declared"),
    ],
)
def test_bad_arguments_change_nothing(options, message):
    f = scheduled_softmax()
    before = f.history()
    with pytest.raises(wb.Error, match=message):
        f.auto_schedule(**options)
    assert f.history().equals(before)


def test_a_fusion_with_no_output_is_refused():
    with pytest.raises(wb.Error, match="no output"):
        started()[0].auto_schedule()


def test_a_serial_run_offers_the_autoscheduler_once(caplog):
    f, x = started()
    f.output(x + 1)
    with caplog.at_level(logging.WARNING, "workbench"):
        f.run(X)
        f.run(X)
        scheduled_softmax().run(X)
    assert [record.message for record in caplog.records] == [
        "This fusion has no schedule, so it runs serially. f.auto_schedule() gives it one."
    ]


def test_a_fusion_that_computes_nothing_has_no_kernel():
    f, x = started()
    f.output(x.split(0, 2))
    before = f.step
    assert f.auto_schedule("cuda").kernels == ()
    assert_gives(f, X)
    f.undo()
    assert f.step == before


def test_the_user_is_told_that_the_sharding_is_removed(caplog):
    f = wb.Fusion()
    f.output(-(x := f.input("x", (8, 4))))
    x.set_device_mesh([0, 1]).split(0, 2, inner=False).parallelize(0, "DIDx")
    sharded = f.step
    [note] = f.auto_schedule("cpu").notes
    assert f"removes the device meshes and the sharding. f.goto({sharded})" in note
    assert caplog.messages == [note]
    assert f.auto_schedule("cpu").notes == ()
