"""The forms of the steps of TVM and Halide."""

import numpy as np
import pytest

import workbench as wb
from support.driving import ask, edit, gathered_product, notices, select, send, submit
from workbench_widgets.gallery import example


@pytest.fixture
def f():
    return gathered_product()


@pytest.mark.parametrize(
    ("tensor", "loop", "form", "entered", "call"),
    [
        ("y", 1, "split", {"tail": "shift_inwards"}, "y.split(1, 4, tail='shift_inwards')"),
        ("dot", 1, "tile", {"factors": "2, K"}, "dot.tile([1, 2], [2, 'K'])"),
        ("act", None, "fuse", {"axes": [1, 0]}, "act.fuse(1, 0)"),
        ("y", 1, "bind", {}, "y.bind(1, 'threadIdx.x')"),
        ("dot", None, "rfactor(keep)", {"factor_axis": "2"}, "dot.rfactor(keep=2, factor_axis=2)"),
        ("dot", None, "compute_inline", {}, "dot.compute_inline()"),
        ("act", None, "reverse_compute_inline", {}, "act.reverse_compute_inline(dot)"),
        ("act", None, "compute_at", {"position": "2"}, "act.compute_at(y, 2)"),
        ("act", None, "reverse_compute_at", {}, "act.reverse_compute_at(dot, 1)"),
        ("act", None, "compute_root", {}, "act.compute_root()"),
        ("act", None, "store_at", {}, "act.store_at(y, 1)"),
        ("act", None, "store_root", {}, "act.store_root()"),
        ("a", None, "cache_read", {"readers": ["dot"]}, "a.cache_read('shared', [dot])"),
        ("dot", None, "cache_write", {"keep_loops": True}, "dot.cache_write('local', keep_loops=True)"),
        ("act", None, "segment", {}, "f.segment(act)"),
        ("y", None, "out_of_bounds", {}, "y.out_of_bounds('clamp')"),
        (
            "y",
            None,
            "out_of_bounds",
            {"policy": "fill", "of": "act", "value": "-inf", "load": "1"},
            "y.out_of_bounds('fill', act, value=-np.inf, load=1)",
        ),
        ("y", None, "infer_allocation_order", {"rule": "per_op"}, "f.infer_allocation_order('per_op')"),
        ("dot", None, "require_order", {"order": "1, 0"}, "f.require_order(dot, [1, 0])"),
    ],
)
def test_a_form_takes_the_step_of_its_call_and_opens_on_it_again(bench, f, tensor, loop, form, entered, call):
    expected = f.copy()
    exec(call, {"f": expected, "np": np, **{t.name: t for t in expected.tensors}})
    select(bench, tensor, loop)
    submit(bench, form, **entered)
    assert (notices(bench), f._history.current.step) == ([], expected._history.current.step)
    edit(bench, f.step)
    assert (notices(bench), f._history.current.step) == ([], expected._history.current.step)


def test_the_selection_follows_an_inlined_tensor_into_its_consumer(bench, f):
    select(bench, "dot", 2)
    submit(bench, "compute_inline")
    assert bench._view.now["effect"] == "removes dot; changes act"
    for pane in ("why", "schedule"):
        send(bench, "open", pane=pane)
        assert (notices(bench), bench._view.selection["tensor"]) == ([], f["act"]._id)
    f["y"].split(0, 2)
    assert bench._view.now["effect"] == "changes y"


def test_a_placement_offers_the_loops_of_each_host_by_name(bench, f):
    select(bench, "dot")
    forms = {form["name"]: form for group in bench._view.schedule["groups"] for form in group["forms"]}
    position = forms["compute_at"]["fields"][1]
    assert (position["host"], position["loops"]["y"]) == ("consumer", ["iS10", "iS11"])


def test_a_step_that_would_rebuild_the_same_state_is_greyed(bench, f):
    def advice():
        return ask(bench, "refusals", tensor=f["act"]._id, axis=None, forms=["compute_root"])["compute_root"]

    assert advice() == "It would change nothing."
    f["act"].compute_at("y", 1)
    assert advice() == ""


def test_a_loop_that_holds_a_stage_is_refused_in_the_words_of_stages(bench, f):
    f["act"].compute_at("y", 1)
    select(bench, "y", 0)
    submit(bench, "split")
    assert "act is computed inside it" in notices(bench)[0]


def test_the_whole_history_can_be_taken_away_and_loaded(bench, f, tmp_path):
    f["dot"].compute_inline()
    f.undo()
    (path := tmp_path / "taken.fusion.json").write_bytes(ask(bench, "file", kind="fusion.json"))
    assert wb.load(path).history().equals(f.history())


def test_the_steps_of_the_other_tradition_are_folded_away(bench):
    def shown(bench):
        return {group["title"] for group in bench._view.schedule["groups"] if not group["folded"]}

    assert shown(bench) ^ shown(example("Softmax").explore()) == {"Stages", "Propagate", "Inline"}
    assert "Stages" in shown(bench)
