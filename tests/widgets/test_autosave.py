"""Saving and restoring the steps that are taken in a workbench."""

import random
import stat

import nbformat
import pytest

import workbench as wb
from support.driving import ask, build, notices, paste, send, small, submit, text
from support.lab import tour_cells
from workbench.api import saving
from workbench_widgets import autosave
from workbench_widgets.autosave import Cell

TEST = tour_cells()[1].partition("\n")[2]


STOPPED = TEST.replace("inlineMost();", "y->frobnicate();")


CELL = Cell("/nowhere/a.ipynb", "first", "code")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("JUPYTER_DATA_DIR", str(tmp_path / "data"))
    return tmp_path / "data" / "fusion-workbench"


@pytest.fixture
def run_cell(monkeypatch):
    def run(cell=CELL, make=small):
        monkeypatch.setattr("workbench_widgets.bench.running_cell", lambda: cell)
        return make().explore()

    return run


def offers(bench):
    return [offer["title"] for offer in bench._view.saved["offers"]]


def restore(bench, place=0):
    send(bench, "restore", name=bench._view.saved["offers"][place]["name"])


def shown(bench):
    """The steps of the branch, the present one, and the pasted text with its marks."""
    view = bench._view
    source = [(text(line["code"]), line["mark"]) for line in view.source]
    return [text(step["code"]) for step in view.steps], view.now["id"], source


def random_gesture(bench, rng):
    step = rng.choice(bench._view.steps)["id"]
    gestures = [
        lambda: build(bench, "input", shape="4, 6"),
        lambda: send(bench, "delete", step=step),
        lambda: send(bench, "delete", step=bench._view.steps[-1]["id"]),
        lambda: send(bench, "goto", step=rng.randrange(len(bench.fusion.history()))),
        lambda: send(bench, "undo"),
        lambda: send(bench, "auto", target="cpu"),
        lambda: send(bench, "example", title="Reshape"),
        lambda: send(bench, "nothing"),
        lambda: paste(bench, rng.choice([TEST, STOPPED])),
    ]
    rng.choice(gestures)()


@pytest.mark.parametrize("seed", range(6))
def test_a_rerun_gives_what_its_code_says_and_restore_gives_back_the_whole_history(run_cell, folder, seed):
    rng, make = random.Random(seed), [small, wb.Fusion, lambda: wb.paste(TEST)][seed % 3]
    first = run_cell(make=make)
    build(first, "input", shape="3")
    for _ in range(8):
        random_gesture(first, rng)
    again = run_cell(make=make)
    assert again.fusion.history().equals(make().history())
    restore(again)
    assert saving.dumps(again.fusion._history) == saving.dumps(first.fusion._history)
    assert (shown(again), offers(again)) == (shown(first), [])
    [file] = folder.iterdir()
    assert wb.load(file).history().equals(first.fusion.history())


def test_looking_saves_nothing_and_nor_does_a_script(run_cell, folder):
    bench = run_cell()
    for action in ("undo", "redo", "dismiss"):
        send(bench, action)
    bench.fusion["y"].split(0, 2)
    send(bench, "move", to="first")
    submit(run_cell(None), "split")
    assert not folder.parent.exists()


def test_steps_taken_before_restoring_overwrite_nothing_and_are_kept(run_cell, folder):
    submit(run_cell(), "split", factor="8")
    submit(run_cell(), "split", factor="16")
    bench = run_cell()
    assert sorted(offers(bench)) == [f"4 steps, ending with y.split(0, {factor})" for factor in (16, 8)]
    submit(bench, "split", factor="2")
    restore(bench)
    send(bench, "undo")
    assert shown(bench)[0][-1] == "y.split(0, 2)"
    restore(bench)
    [file] = folder.iterdir()
    assert sorted(wb.load(file).history().code[4:]) == [f"y.split(0, {factor})" for factor in (16, 2, 8)]
    assert [stat.S_IMODE(path.stat().st_mode) for path in (folder, file)] == [0o700, 0o600]


def test_steps_are_restored_beside_a_cell_that_has_changed(run_cell):
    first = run_cell()
    send(first, "auto", target="cpu")
    bench = run_cell(make=lambda: wb.paste(TEST))
    restore(bench)
    assert bench.fusion.describe() == first.fusion.describe()
    bench.fusion.undo()
    assert bench.fusion.describe() == small().describe()
    bench.fusion.goto(wb.paste(TEST).step)
    assert [assertion.holds for assertion in bench.fusion.assertions] == [True]


def test_a_fusion_that_still_has_the_steps_is_offered_nothing(run_cell):
    submit(first := run_cell(), "split")
    assert offers(run_cell(make=lambda: first.fusion)) == []


def test_a_save_that_has_grown_in_another_kernel_is_not_removed(run_cell, folder):
    submit(first := run_cell(), "split")
    second = run_cell()
    submit(first, "merge")
    submit(second, "split")
    assert len(list(folder.iterdir())) == 2


def test_work_is_offered_only_to_its_own_workbench(run_cell, tmp_path):
    original, other = tmp_path / "a.ipynb", str(tmp_path / "b.ipynb")
    nbformat.write(nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(id="first")]), original)
    submit(run_cell(Cell(str(original), "first", "code")), "split")
    assert offers(run_cell(Cell(str(original), "first", "edited code")))
    assert not offers(run_cell(Cell(str(original), "first", "code", workbench=2)))
    assert not offers(run_cell(Cell(str(original), "second", "code")))
    assert not offers(copied := run_cell(Cell(other, "first", "code")))
    assert [work["notebook"] for work in ask(copied, "saved")] == [str(original)]
    original.rename(other)
    assert offers(run_cell(Cell(other, "first", "code")))


def test_a_notebook_that_keeps_no_ids_knows_its_cells_by_their_code(run_cell, tmp_path):
    nbformat.write(nbformat.v4.new_notebook(nbformat_minor=4), path := str(tmp_path / "old.ipynb"))
    submit(run_cell(Cell(path, "today", "code")), "split")
    assert offers(run_cell(Cell(path, "tomorrow", "code")))
    assert not offers(run_cell(Cell(path, "tomorrow", "other code")))


def test_only_the_newest_saves_are_kept_and_other_files_are_left(run_cell, folder, monkeypatch):
    monkeypatch.setattr(autosave, "MOST_FILES", 2)
    folder.mkdir(parents=True)
    small().save(folder / "mine.fusion.json")
    for factor in "234":
        submit(run_cell(), "split", factor=factor)
    assert offers(run_cell()) == [f"4 steps, ending with y.split(0, {factor})" for factor in "43"]
    assert (folder / "mine.fusion.json").exists()


def test_a_failure_to_save_shows_until_a_save_succeeds(run_cell, folder):
    folder.parent.write_text("in the way")
    submit(bench := run_cell(), "split")
    assert bench._view.saved["failure"] == f"Cannot write to {folder}: Not a directory."
    assert (bench.fusion.step, bench._view.saved["path"]) == (4, None)
    folder.parent.unlink()
    send(bench, "dismiss")
    assert (bench._view.saved["failure"], wb.load(bench._view.saved["path"]).step) == ("", 4)


def test_a_history_that_cannot_be_encoded_says_so_and_still_takes_steps(run_cell, monkeypatch):
    monkeypatch.setattr("workbench.inspector.history.encode", lambda _: 1 / 0)
    submit(bench := run_cell(), "split")
    assert (bench.fusion.step, notices(bench)) == (4, [])
    assert "ZeroDivisionError" in bench._view.saved["failure"]


@pytest.mark.parametrize("contents", [b"", b"\xff", b"{}", saving.dumps(small()._history).encode()[:-30]])
def test_a_file_that_cannot_be_opened_is_named_and_changes_nothing(contents):
    bench = small().explore()
    bench._view._handle_custom_msg({"action": "load", "name": "bad.json"}, [memoryview(contents)])
    assert notices(bench)[0].startswith("bad.json is not")
    assert bench.fusion.history().equals(small().history())
