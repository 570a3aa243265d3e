"""The forms of the scheduling steps, and which of them would be refused."""

import inspect

import pytest

import workbench as wb
from support.driving import ask, notices, select, send, submit
from workbench_widgets.forms.schedule import FORMS, GROUPS


def before_inlining(f):
    f.goto(f.step - 1)


def test_every_scheduling_method_has_a_form():
    def steps(*kinds):
        methods = (m for kind in kinds for name, m in inspect.getmembers(kind) if not name.startswith("_"))
        functions = filter(inspect.isfunction, methods)
        return {m.__name__ for m in functions if m.__annotations__["return"] in ("Self", "Tensor", "None")}

    others = {
        "apply",
        "undo",
        "redo",
        "goto",
        "save",
        "shrink",
        "input",
        "output",
        "full",
        "iota",
        "uniform",
        "normal",
    }
    assert steps(wb.Tensor, wb.Fusion) - others <= set(FORMS)


@pytest.mark.parametrize(
    ("tensor", "loop", "form", "entered", "call"),
    [
        ("y", 1, "split", {"factor": " 2", "inner": False}, "y.split(1, 2, inner=False)"),
        ("y", 0, "split", {"factor": "K"}, "y.split(0, 'K')"),
        ("y", 2, "merge", {}, "y.merge(1, 2)"),
        ("y", 0, "reorder", {"to": 2}, "y.reorder({0: 2})"),
        ("y", 2, "parallelize", {}, "y.parallelize(2, 'TIDx')"),
        ("y", 0, "propagate", {"selected": ["shift"]}, "y.propagate(selected=[shift])"),
        ("y", None, "parallelize_like", {"types": ["TIDx"]}, "f.parallelize_like(y, types=['TIDx'])"),
        ("scaled", 1, "inline_at", {}, "scaled.inline_at(2)"),
        ("y", None, "inline_most", {"policy": "consumer_aware"}, "f.inline_most('consumer_aware')"),
        ("y", 0, "inline_selected_at", {"selected": ["scaled"]}, "f.inline_selected_at([scaled], y, 1)"),
        ("scaled", None, "compute_at", {}, "scaled.compute_at(y, 1)"),
        ("scaled", None, "replay_and_inline", {"position": "2"}, "scaled.replay_and_inline(y, 2)"),
        ("x", None, "cache_after", {}, "x.cache_after()"),
        ("flat", None, "set_memory", {}, "flat.set_memory('shared')"),
        ("scaled", None, "set_allocation_order", {"order": "1 0"}, "scaled.set_allocation_order([1, 0])"),
        ("flat", None, "rename", {"name": "<b>"}, "flat.rename('<b>')"),
    ],
)
def test_a_form_does_what_the_call_does(bench, f, tensor, loop, form, entered, call):
    before_inlining(f)
    expected = f.copy()
    exec(call, {"f": expected, **{t.name: t for t in expected.tensors}})
    select(bench, tensor, loop)
    submit(bench, form, **entered)
    assert notices(bench) == []
    assert f.step == expected.step
    assert f.svg() == expected.svg()


@pytest.mark.parametrize("form", [name for group in GROUPS.values() for name in group])
def test_any_form_on_any_tensor_takes_a_step_or_is_refused_with_a_reason(form):
    f = wb.Fusion()
    f.output(wb.neg(wb.sum(wb.set(f.input("x", ("N", 1, 4))))))
    bench, start = f.explore(), f.step
    for tensor in f.tensors:
        select(bench, tensor.name)
        submit(bench, form)
        assert (f.step == start) == bool(notices(bench))
        assert not any("failed" in notice for notice in notices(bench))
        f.goto(start)


@pytest.mark.parametrize("factor", ["", "0", "-3", "2.5", "4; import os", "9" * 40])
def test_a_bad_entry_is_explained_and_loses_nothing(bench, f, factor):
    before_inlining(f)
    history = f.history()
    submit(bench, "split", factor=factor)
    [notice] = notices(bench)
    assert "hit an internal error" not in notice
    assert f.history().equals(history)
    send(bench, "dismiss")
    assert notices(bench) == []


def test_sizes_are_set_from_their_form():
    f = wb.Fusion()
    f.output(f.input("x", ("M", "N")) * 2)
    submit(f.explore(), "set_sizes", sizes="M=3, N = 11")
    assert f.example_inputs()[0].shape == (3, 11)


def refusals(bench):
    found, at = {}, bench._view.selection
    while rest := [name for name in FORMS if name not in found]:
        found |= ask(bench, "refusals", tensor=at["tensor"], axis=at["axis"], forms=rest)
    return found


def test_a_step_that_would_be_refused_is_known_beforehand_with_its_reason(bench, f):
    select(bench, "scaled", 0)
    history, found = f.history(), refusals(bench)
    assert f.history().equals(history)
    with pytest.raises(wb.Error) as refused:
        f["scaled"].split(0, 4)
    assert found["split"] == str(refused.value)
    assert found["inline_most"] == "It would change nothing."
    assert found["parallelize"] == found["uninline"] == ""


@pytest.mark.parametrize("position", [0, 1, 2])
@pytest.mark.parametrize("loop", [0, 1])
def test_uninline_is_offered_untried_since_it_applies_at_any_position(position, loop):
    f = wb.Fusion()
    t = wb.neg(f.input("x", (8, 16)), name="t")
    f.output(wb.exp(t))
    t.inline_at(position)
    bench = f.explore()
    reasons = ask(bench, "refusals", tensor=t._id, axis=t._ir.loop[loop], forms=["uninline"])
    t.uninline(loop)
    assert (reasons, t._ir.inline_position) == ({"uninline": ""}, min(position, loop))
