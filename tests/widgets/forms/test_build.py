"""Making a fusion from forms, the gallery and the paste box."""

import numpy as np
import pytest

import workbench as wb
from support.driving import ask, build, edit, notices, send, text
from support.lab import tour_cells
from workbench_widgets.gallery import GALLERY, example

TEST = tour_cells()[1].partition("\n")[2].replace("600", "6").replace("1000", "200")


@pytest.fixture
def bench():
    made = wb.Fusion().explore()
    build(made, "input", name="x", shape="4, 6")
    yield made
    made.close()


@pytest.mark.parametrize(
    ("op", "entered", "expected"),
    [
        ("mul", {"y": {"number": "-2.5"}}, lambda x: x * -2.5),
        ("clamp", {"y": {"number": "0"}, "z": {"number": "inf"}}, lambda x: x.clip(0)),
        ("sum", {}, lambda x: x.sum()),
        ("max", {"axes": "1", "keep_dim": True}, lambda x: x.max(1, keepdims=True)),
        ("var_mean", {"axes": "[0]", "names": "v, m"}, lambda x: x.var(0, ddof=1)),
        ("broadcast", {"is_new": "false, true, false"}, lambda x: x[:, None]),
        ("reshape", {"shape": "3, -1"}, lambda x: x.reshape(3, -1)),
        ("slice", {"starts": "1, 0", "stops": "None, 3"}, lambda x: x[1:, :3]),
        ("pad", {"widths": "1, 2", "value": "7"}, lambda x: np.pad(x, [(0, 0), (1, 2)], constant_values=7)),
        ("cast", {"dtype": "int32"}, lambda x: x.astype("int32")),
        ("cat", {"tensors": ["x", "x"], "axis": "1"}, lambda x: np.hstack([x, x])),
        ("linear", {"weight": "x"}, lambda x: x @ x.T),
        ("iota", {"length": "5", "step": "2"}, lambda x: np.arange(5) * 2),
        ("dropout", {"p": "0"}, lambda x: x),
        ("scan", {"axis": "0", "combine": "max"}, np.maximum.accumulate),
        (
            "update",
            {"start": ["x"], "formula": "store([i0, r], x[i0, r - 1] + x[i0, r]) for r in range(1, 6)"},
            lambda x: x.cumsum(1),
        ),
        (
            "update",
            {"start": ["x"], "formula": "store([r, 0], 7) for r in range(4) if r > 1", "ordered": False},
            lambda x: np.where((np.arange(4)[:, None] > 1) & (np.arange(6) == 0), 7, x),
        ),
        (
            "compute",
            {"shape": "4, 6 - 1", "formula": "abs(x[i0, i1 + 1]) - 2 * x[i0, i1]"},
            lambda x: abs(x[:, 1:]) - 2 * x[:, :-1],
        ),
    ],
)
def test_an_op_from_its_form_computes_what_numpy_does_and_survives_an_edit(bench, op, entered, expected):
    f = bench.fusion
    build(bench, op, x="x", **entered)
    build(bench, "output", tensor=dict(bench._view.selection["tensors"])[bench._view.selection["tensor"]])
    [x] = f.example_inputs()
    for _ in range(2):
        assert notices(bench) == []
        np.testing.assert_allclose(f.run(x, backend="reference")[0], expected(x), rtol=1e-5)
        edit(bench, bench._view.steps[2]["id"])


def test_every_op_has_a_form_that_takes_a_step_or_gives_a_reason(bench):
    catalogue, f = ask(bench, "catalogue"), bench.fusion
    assert {"add", "where", "welford", "gather", "full"} <= {op for _, ops in catalogue["ops"] for op in ops}
    for name, form in catalogue["forms"].items():
        tensors = {field["name"]: "x" for field in form["fields"] if field["kind"] in ("tensor", "operand")}
        send(bench, "build", form=name, values={x["name"]: x["value"] for x in form["fields"]} | tensors)
        assert (f.step == 1) == bool(notices(bench))
        assert not any("hit an internal error" in notice for notice in notices(bench)), name
        f.goto(1)


def test_an_input_has_its_sizes_type_and_broadcasts(bench):
    build(bench, "input", shape="N, 1, 8", dtype="float16", expanded="2")
    assert text(bench._view.now["code"]) == "t1 = f.input('t1', ['N', 1, 8], dtype='float16', expanded=[2])"


@pytest.mark.parametrize(
    "entry", ["__import__('os').getcwd()", "x.shape", "1 +", "1 / 0", "[1] * 9", "typo", ""]
)
def test_an_entry_that_is_no_number_is_refused(bench, entry):
    build(bench, "add", x="x", y={"number": entry})
    [notice] = notices(bench)
    assert (bench.fusion.step, "hit an internal error" in notice) == (1, False)


@pytest.mark.parametrize("title", GALLERY)
def test_each_example_is_correct_and_each_of_its_steps_can_be_sent_again(bench, title):
    f = bench.fusion
    send(bench, "example", title=title)
    assert f.check().ok
    for place in range(1, len(bench._view.steps)):
        edit(bench, bench._view.steps[place]["id"])
        assert (notices(bench), f.describe()) == ([], example(title).describe())


def test_a_paste_goes_into_the_notebooks_own_fusion_and_keeps_the_old_steps(bench):
    f = bench.fusion
    send(bench, "paste", text=TEST, inlining="consumer_aware", pick="0", sizes="")
    assert f.describe() == wb.paste(TEST, inlining="consumer_aware").describe()
    assert "inlineMost" in text(bench._view.source[bench._view.now["line"] - 1]["code"])
    send(bench, "goto", step=bench._view.steps[1]["others"][0]["end"])
    assert [tensor.name for tensor in f.tensors] == ["x"]


def test_a_paste_of_no_fusion_is_refused_and_loses_nothing(bench):
    send(bench, "paste", text="hello", inlining="classic", pick="0", sizes="")
    assert "no fusion" in notices(bench)[0]
    assert len(bench.fusion.history()) == 2


def test_a_text_with_several_programs_names_the_others(bench):
    both = TEST + "\n" + TEST.replace("ScaleAndShiftRows", "Second").replace("128", "16")
    send(bench, "paste", text=both, inlining="classic", pick="0", sizes="")
    assert "Second" in bench._view.programs[1][1]
    send(bench, "paste", text=both, inlining="classic", pick="1", sizes="")
    assert bench.fusion.describe() == wb.paste(both, pick=1).describe()
