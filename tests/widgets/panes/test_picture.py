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
