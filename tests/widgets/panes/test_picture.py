"""The picture, and the inline positions between a card's loops."""

from support.driving import ask, notices, send


def test_a_step_changes_only_its_own_card(bench, f):
    before = {card["id"]: card["svg"] for card in bench._view.picture["cards"]}
    f["flat"].set_memory("shared")
    changed = [card["id"] for card in bench._view.picture["cards"] if card["svg"] != before[card["id"]]]
    assert changed == bench._view.now["changed"] == [f["flat"]._id]


def test_the_mode_recolours_the_picture(bench):
    bench._toolbar.mode.value = "loop"
    assert bench._view.picture["title"] == "Loop graph"


def test_a_gap_has_its_cost_and_a_click_moves_the_position_either_way(bench, f):
    f.inline_most("consumer_aware")
    scale = f["scale"]
    costs = ask(bench, "costs", tensor=scale._id)
    assert [cost["current"] for cost in costs] == [False, False, False, True]
    assert costs[0]["label"].startswith("buffer 256 ")  # two tiles of 128
    assert costs[3]["label"].startswith("buffer 1 · work 6")  # once for each row
    for position in (0, 2, 3):
        send(bench, "inline", tensor=scale._id, position=position)
        assert (notices(bench), scale.inline_position) == ([], position)
    assert ask(bench, "costs", tensor=f["x"]._id) == []


def test_a_gap_that_is_too_deep_is_refused_with_the_reason(bench, f):
    cost = ask(bench, "costs", tensor=f["scale"]._id)[2]
    send(bench, "inline", tensor=f["scale"]._id, position=2)
    assert (cost["allowed"], notices(bench)) == (False, [cost["title"]])


def test_the_export_is_the_picture_on_screen(bench, f):
    send(bench, "stage", do="look", view="history", focus=[f["row"]._id], promotion_step=2)
    look = {"view": "history", "focus": "row", "promotion_step": 2}
    assert [card["id"] for card in bench._view.picture["cards"]] == [f["row"]._id, f["scale"]._id]
    assert bench._picture.export(f, "loop", "svg", False) == f.svg("loop", **look)
    assert bench._picture.export(f, "loop", "dot", True) == f.dot("loop", bare=True, **look)


def test_a_focus_outlives_a_step_back_past_its_tensor(bench, f):
    y, last = f["y"]._id, f.step
    send(bench, "stage", do="look", focus=[y])
    f.goto(2)
    assert (bench._view.picture["focus"], len(bench._view.picture["cards"])) == ([], 2)
    f.goto(last)
    assert bench._view.picture["focus"] == [y]


def test_another_look_leaves_a_notice_and_a_bad_one_changes_nothing(bench, f):
    send(bench, "inline", tensor=f["scale"]._id, position=2)
    said = notices(bench)
    send(bench, "stage", do="look", room=[500, 300])
    assert (bench._view.picture["detail"], notices(bench)) == ("loops", said)
    assert said
    send(bench, "stage", do="look", detail="some")
    assert bench._view.picture["detail"] == "loops"
    assert "level of detail" in notices(bench)[0]


def test_a_named_axis_is_drawn_though_it_is_no_loop_and_is_out_of_focus(bench, f):
    inner = f["x"]._ir.root[1]
    send(bench, "stage", do="look", detail="names", focus=[f["row"]._id])
    send(bench, "stage", do="look", named={"tensors": [], "axes": [inner]})
    [card] = [card for card in bench._view.picture["cards"] if inner in card["axes"]]
    assert f'data-axis="{inner}"' in card["svg"]
