"""The paste box, the notice of a stop and the editor of Source, without a browser."""

import threading

import pytest

import workbench as wb
from support.driving import ask, notices, send
from support.pasting import TWO_TESTS
from workbench.backends.runtime.cancel import raise_if_cancelled
from workbench_widgets.panes import pasting

OBSTACLE = TWO_TESTS.split("\n").index("  tv1->myScheduler(") + 1


@pytest.fixture
def f():
    return wb.paste(TWO_TESTS, pick=1)


def box(bench, **changed):
    """Press Read, with the box as it is filled in but for these fields."""
    shown = {name: bench._view.pasted[name] for name in ("inlining", "pick", "sizes")}
    send(bench, "paste", **shown | {"text": ask(bench, "pasted_text")} | changed)


def test_a_stop_is_fixed_by_values_and_then_by_a_skip(bench, f):
    lacking = [("B", "size", ""), ("H", "size", ""), ("dtype", "type", "")]
    assert bench._view.pasted["stop"]["values"] == lacking
    send(bench, "fix_paste", values={"B": "4", "H": " 2 * 4", "dtype": "float16"})
    stop = bench._view.pasted["stop"]
    assert (stop["line"], stop["can_skip"]) == (OBSTACLE, True)
    send(bench, "fix_paste", skip=[OBSTACLE])
    assert (f.stopped, bench._view.pasted["stop"], notices(bench)) == (None, None, [])
    assert f.describe() == wb.paste(TWO_TESTS, pick=1, B=4, H=8, dtype="float16", skip=OBSTACLE).describe()
    marks = [line["mark"] and line["mark"][0] for line in bench._view.source[OBSTACLE - 1 : OBSTACLE + 2]]
    assert marks == ["left-out", "left-out", None]
    bench.run()
    assert f"Line {OBSTACLE} of the pasted text was skipped" in bench._view.results["summary"]
    send(bench, "undo")
    assert f.stopped.line == OBSTACLE


@pytest.mark.parametrize(
    ("values", "said"), [({"B": " "}, "Fill in B"), ({"dtype": "flaot"}, "dtype must be")]
)
def test_a_bad_value_is_named_and_changes_nothing(bench, f, values, said):
    before = len(f.history())
    send(bench, "fix_paste", values=values)
    assert said in notices(bench)[0]
    assert len(f.history()) == before


@pytest.mark.parametrize(
    "sizes", ["B=4 H=8 dtype=Half", "B = 4, H = 8; dtype='float16'", " B=4,H=8,dtype=float16,"]
)
def test_sizes_need_no_commas(bench, f, sizes):
    box(bench, sizes=sizes)
    assert (f["tv0"].shape, f["tv0"].dtype, notices(bench)) == ((4, 8), "float16", [])


@pytest.mark.parametrize("sizes", ["B 4", "4", "B=4 H", "B=4 B=5", "B==4"])
def test_sizes_that_cannot_be_read_are_refused(bench, sizes):
    box(bench, sizes=sizes)
    assert "Cannot read" in notices(bench)[0]


def test_the_box_follows_the_program_menu_and_each_program_keeps_its_values(bench, f):
    box(bench, sizes="B=4 H=8 dtype=float16")
    send(bench, "pick", pick=0)
    assert (bench._view.pasted["pick"], bench._view.pasted["sizes"], notices(bench)) == ("0", "", [])
    box(bench, sizes="H=3")
    assert "Only program 0 was read" in notices(bench)[0]
    send(bench, "pick", pick=1)
    assert (bench._view.pasted["pick"], bench._view.pasted["sizes"]) == ("1", "B=4, H=8, dtype=float16")


def test_the_box_of_a_reloaded_fusion_reads_it_as_before(tmp_path):
    options = {
        "pick": 1,
        "B": 4,
        "H": 8,
        "dtype": "float16",
        "skip": [OBSTACLE],
        "inlining": "consumer_aware",
    }
    wb.paste(TWO_TESTS, **options).save(tmp_path / "a.fusion.json")
    bench = wb.load(tmp_path / "a.fusion.json").explore()
    box(bench, text=ask(bench, "pasted_text").replace("split(1, 4)", "split(1, 2)"))
    expected = wb.paste(TWO_TESTS.replace("split(1, 4)", "split(1, 2)"), **options)
    assert (bench.fusion.describe(), bench.fusion.skipped) == (expected.describe(), expected.skipped)


def test_an_edit_that_defines_a_given_size_is_not_refused(bench, f):
    box(bench, sizes="B=4 H=8 dtype=float16")
    accepted = bench._view.accepted
    send(bench, "rewrite", text=TWO_TESTS.replace("auto [B, H, dtype]", "int B = 2, H = 3; auto dtype"))
    assert (f["tv0"].shape, bench._view.accepted) == ((2, 3), accepted + 1)
    send(bench, "rewrite", text="Nothing is left.")
    send(bench, "finish")  # as a second view would
    assert ("no fusion" in notices(bench)[0], bench._view.accepted) == (True, accepted + 1)


@pytest.mark.parametrize(
    ("slow", "action"),
    [
        ("workbench.frontend.recording.Recording.take", {"action": "pick", "pick": 0}),
        ("workbench.Fusion.auto_schedule", {"action": "auto", "target": "cuda"}),
        ("workbench.Fusion.shrink", {"action": "shrink", "elements": 4}),
    ],
)
def test_a_slow_change_leaves_the_widget_free_and_can_be_cancelled(bench, f, monkeypatch, slow, action):
    def endless(*_):
        while not threading.Event().wait(0.01):
            raise_if_cancelled()

    before = len(f.history())
    monkeypatch.setattr(slow, endless)
    send(bench, waits=False, **action)
    job = bench._results._change
    assert ask(bench, "idle")
    assert not bench._view.results["change"]["is_ready"]
    send(bench, "stage", do="drop_change")
    job.thread.join()
    send(bench, "finish")
    assert (bench._view.results["change"], len(f.history()), notices(bench)) == (None, before, [])


@pytest.mark.parametrize(
    ("line", "fields"),
    [
        ("auto y = sum(x, {rank - 1});", ["rank"]),
        ("int n = std::max(rows, 2) * 2; x->split(0, n);", ["rows"]),
        ("if (is_wide) { x->split(0, 2); }", ["is_wide"]),
        ("fusion.addOutput(tv9);", []),
    ],
)
def test_a_stop_asks_for_the_values_that_would_fix_it_even_after_saving(line, fields, tmp_path):
    text = f"auto x = makeSymbolicTensor(2);\nfusion.addInput(x);\n{line}"
    wb.paste(text).save(tmp_path / "stopped.fusion.json")
    stop = pasting.pane(wb.load(tmp_path / "stopped.fusion.json"))["stop"]
    assert (stop["line"], [name for name, _, _ in stop["values"]]) == (3, fields)
