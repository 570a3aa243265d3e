"""Stages in the widget: their forms, their formulas, the Facts tab, and pastes from TVM and Halide."""

import numpy as np
import pytest

import workbench as wb
from support.driving import ask, build, edit, notices, select, send, submit, text
from workbench_widgets.gallery import example


@pytest.fixture
def f():
    f = wb.Fusion()
    a, b, rows = f.input("a", (12, 8)), f.input("b", (8, 10)), f.input("rows", [6], "int32")
    k = wb.reduce_axis(8)
    dot = wb.compute((12, 10), lambda i, j: wb.sum(a[i, k] * b[k, j], k), name="dot")
    act = wb.compute((12, 10), lambda i, j: wb.relu(dot[i, j]), name="act")
    f.output(wb.compute((6, 8), lambda i, j: act[rows[i], j] + act[rows[i], j + 2], name="y"))
    return f


@pytest.fixture
def bench(f):
    made = f.explore()
    yield made
    made.close()


def facts(bench, name):
    return dict(ask(bench, "facts", tensor=bench.fusion[name]._id))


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
    assert (position["host"], position["loops"]["y"]) == ("consumer", ["i10", "i11"])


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


def test_the_prose_of_a_thread_with_no_fences_is_not_shown_as_code(bench):
    code = example("TVM")._history.source.text
    first, last = "This is slow for me, and I can't see why:", "close for now if there is no reply"
    send(bench, "paste", text=f"{first}\n\n{code}\n{last}", inlining="classic", pick="0", sizes="")
    assert [text(x["code"]) for x in bench._view.source if "prose" in dict(x["code"])] == [first, last]


def test_the_steps_of_the_other_tradition_are_folded_away(bench):
    def shown(bench):
        return {group["title"] for group in bench._view.schedule["groups"] if not group["folded"]}

    assert shown(bench) ^ shown(example("Softmax").explore()) == {"Stages", "Spread", "Inline"}
    assert "Stages" in shown(bench)


@pytest.mark.parametrize(
    ("shape", "formula", "expected"),
    [
        ("4, 4", "sum(x[i0, k] * x[i1, k] for k in range(6))", lambda x, u: x @ x.T),
        ("4", "max(x[i0, k] for k in range(2, 5)) - 1", lambda x, u: x[:, 2:5].max(1) - 1),
        ("", "sum(x[r, c] for r in range(4) for c in range(6) if c <= r)", lambda x, u: np.tril(x).sum()),
        ("3", "i0 * 2", lambda x, u: [0, 2, 4]),
        ("4", "x.load([i0 - 1, 0], 'fill', value=2.5)", lambda x, u: [2.5, *x[:3, 0]]),
        ("6", "max(u[i0] + 200, u[i0] >> 1)", lambda x, u: np.maximum(u + 200, u >> 1)),
        ("4", "x[i0, 0] ** 2 * 2 ** 3", lambda x, u: x[:, 0] ** 2 * 8),
        ("6", "x[i0 - 1, 0] if 1 <= i0 < 5 else 0", lambda x, u: [0, *x[:, 0], 0]),
        ("4", "1 if not i0 > 0 or i0 > 1 and i0 < 3 else 0", lambda x, u: [1, 0, 1, 0]),
        ("", "uint8(sum(u[k] for k in range(6) if k != 2))", lambda x, u: np.delete(u, 2).sum(dtype="u1")),
    ],
)
def test_a_formula_computes_what_numpy_does_and_reads_back_as_it_is_shown(shape, formula, expected):
    bench = wb.Fusion().explore()
    build(bench, "input", name="x", shape="4, 6")
    build(bench, "input", name="u", shape="6", dtype="uint8")
    build(bench, "compute", shape=shape, formula=formula, name="typed")
    assert notices(bench) == []
    f = bench.fusion
    build(bench, "compute", shape=shape, formula=ask(bench, "editor", step=f.step)["values"]["formula"])
    assert notices(bench) == []
    for tensor in f.tensors[2:]:
        f.output(tensor)
    x, u = f.example_inputs()[0], np.arange(6, dtype=np.uint8) * 50
    typed, shown = f.run(x, u, backend="reference")
    np.testing.assert_allclose([typed, shown], [expected(x, u)] * 2, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(
    "formula",
    [
        "sum(a[i0, k] for k in [1, 2])",
        "sum(a[i0, k] for k in range(i0))",
        "sum(a[i0, k] for k in range(8)) + k",
        "a.load([i0, 0], 'wrap')",
        "a.load([i0, 0], name=1)",
        "a.rename('b')",
    ],
)
def test_a_bad_formula_is_explained_and_adds_nothing(bench, f, formula):
    before = f.step
    build(bench, "compute", shape="12", formula=formula)
    [notice] = notices(bench)
    assert (f.step, "no fault of yours" in notice) == (before, False)


def test_facts_give_a_region_in_the_names_of_the_picture(bench, f):
    f["act"].compute_at(f["y"].split(1, 4), 2)
    [region] = facts(bench, "act")["Region of act"]
    column = f["y"]._ir.domain(f["y"]._ir.root)[1].name
    label, cause = region["points"][1]
    assert label.endswith(": 6 of 10")  # four columns, and the two that j + 2 adds
    assert cause.endswith(f"y reads it at {column} and y reads it at {column} + 2")
    assert "288 B of local memory" in region["text"]  # of all 12 rows, since rows[i] may be any
    assert region["tensors"][0] == f["y"]._id


def test_an_unbounded_load_has_its_policies_as_buttons(bench, f):
    load = facts(bench, "y")["Indirect loads"][0]
    [clamp] = [fix for fix in load["fixes"] if "clamp" in fix["code"]]
    send(bench, "fix", offer=clamp["offer"])
    assert [each.policy for each in f.indirect_loads()] == ["clamp", "error"]


def test_facts_list_what_was_inlined_the_kernels_and_where_a_buffer_went(bench, f):
    f["act"].compute_inline()
    f["a"].cache_read("local", name="held")
    f.infer_allocation_order()
    found = facts(bench, "y")
    assert found["Inlined"][0]["points"] == [["act in y:", "each element 0.8 times"]]  # 96 reads of 120
    assert found["Kernels"][0]["text"] == "3 kernels move 1.69 KiB more than one would."  # 2 * 4 * (96 + 120)
    assert [fact["text"] for fact in found["Notes on the kernel"]] == f.kernel().notes != []
    assert f.allocation_orders().reason["y"] in found["Allocation order"][0]["text"]


def test_facts_say_why_a_tensor_has_no_region(bench, f):
    wb.neg(f["a"], name="spare")
    assert "No output needs spare" in facts(bench, "spare")["Region of spare"][0]["text"]


@pytest.mark.parametrize(
    ("title", "last", "keyword"),
    [("TVM", "s[rows].bind(lane", "lambda"), ("Halide", "slope.store_at", "int16_t")],
)
def test_a_pasted_schedule_is_lit_line_by_line_in_its_own_language(bench, title, last, keyword):
    send(bench, "example", title=title)
    source = bench._view.source
    assert text(source[bench._view.now["line"] - 1]["code"]).startswith(last)
    assert any(["keyword", keyword] in line["code"] for line in source)


def test_an_issue_in_two_languages_shows_each_in_its_own_and_either_can_be_picked(bench, f):
    tvm, halide = (example(title)._history.source.text for title in ("TVM", "Halide"))
    issue = f"It's slow for me.\n```\n{tvm}```\nSo is this, if it's any help:\n```\n{halide}```\n"
    send(bench, "paste", text=issue, inlining="classic", pick="0", sizes="")
    source = [line["code"] for line in bench._view.source]
    assert list(map(text, source)) == issue.splitlines()
    assert source[0] == [["", "It's slow for me."]]
    comments = [piece for line in source for style, piece in line if style == "comment"]
    assert [comment[0] for comment in comments] == ["#", "/", "/"]
    send(bench, "pick", pick=1)
    assert [is_picked for _, _, is_picked in bench._view.programs] == [False, True]
    assert f.describe() == example("Halide").describe()
