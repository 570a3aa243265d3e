"""The widget without a browser: messages go in as the view sends them, and its traits are read."""

import asyncio

from support.driving import ask, notices, select, send, text
from workbench_widgets.autosave import Cell


def test_buttons_keys_and_the_slider_move_the_fusion(bench, f):
    last, bar = f.step, bench._toolbar
    bar.moves["back"].click()
    assert (f.step, bar.slider.value) == (last - 1, last - 1)
    bar.slider.value = 3
    assert (f.step, bench._view.now["effect"], len(bench._view.picture["cards"])) == (3, "adds scale", 3)
    send(bench, "move", to="first")
    send(bench, "move", to="back")
    assert (f.step, notices(bench), bench._view.picture["cards"]) == (0, [], [])
    assert bar.moves["back"].disabled
    bar.moves["last"].click()
    assert f.step == last


def test_the_slider_hears_of_its_new_end_before_its_new_place(bench, f, monkeypatch):
    sent = []
    monkeypatch.setattr(
        bench._toolbar.slider, "_send", lambda message, buffers: sent.append(message["state"])
    )
    f["y"].parallelize(0, "BIDx")
    assert sent == [{"max": f.step}, {"value": f.step}]


def test_a_step_taken_in_a_cell_shows_in_the_latest_workbench_of_every_cell(f, monkeypatch, tmp_path):
    monkeypatch.setenv("JUPYTER_DATA_DIR", str(tmp_path))

    def explore_in(cell):
        monkeypatch.setattr("workbench_widgets.bench.running_cell", lambda: Cell("a.ipynb", cell, cell))
        return f.explore()

    first, other, rerun = explore_in("first"), explore_in("other"), explore_in("first")
    f["y"].parallelize(0, "BIDx")
    for view in (rerun._view, other._view):
        assert (text(view.now["code"]), view.now["effect"]) == ("f['y'].parallelize(0, 'BIDx')", "changes y")
    assert first._view.now["id"] == f.step - 1
    other.close()
    f.undo()
    assert rerun._view.now["id"] == f.step != other._view.now["id"]


def test_exploring_again_closes_the_earlier_workbench(bench, f):
    latest = [f.explore() for _ in range(3)][-1]
    f["y"].parallelize(0, "BIDx")
    assert (latest._view.now["id"], bench._view.now["id"]) == (f.step, f.step - 1)
    assert (len(f._listeners), bench.comm) == (1, None)


def test_a_cell_of_many_steps_is_shown_in_full_once_it_ends(bench, f):
    async def cell():
        for _ in range(50):
            f["y"].parallelize(0, "BIDx").parallelize(0, "Serial")
        await asyncio.sleep(0)

    asyncio.run(cell())
    assert bench._view.now["id"] == f.step


def test_the_selection_outlives_a_step_back_past_its_tensor(bench, f):
    select(bench, "shift", 0)
    chosen = dict(bench._view.selection)
    send(bench, "goto", step=1)
    assert bench._view.selection["tensor"] == f["row"]._id
    send(bench, "move", to="last")
    assert bench._view.selection == chosen


def test_a_pane_that_fails_goes_blank_and_the_step_still_stands(bench, f, monkeypatch):
    monkeypatch.setattr("workbench_widgets.panes.picture.picture_parts", lambda *_: 1 / 0)
    f["y"].parallelize(0, "BIDx")
    assert (bench._view.now["id"], bench._view.picture["cards"]) == (f.step, [])
    assert "ZeroDivisionError" in notices(bench)[0]


def test_advice_on_a_state_that_was_left_is_not_worked_out(bench, f):
    assert ask(bench, "costs", at=f.step - 1, tensor=0) is None
