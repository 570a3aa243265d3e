"""Tensors that no output depends on, whether a schedule bypassed them or they are not used yet."""

import pytest

import workbench as wb
from support.paths import DATA
from support.pictures import Drawn

BYPASSED = ["T2", "T3", "T4", "t5", "t6"]  # the slices, the negation and the pads of rotate_half


@pytest.fixture
def rope():
    f = wb.paste((DATA / "reproducers" / "rope.txt").read_text())
    f.auto_schedule("cuda")
    return f


def dimmed(drawn):
    return {name for name, card in drawn.groups.items() if card.find("*[@class='unused']") is not None}


def test_bypassed_tensors_are_not_shown_as_inlined_or_promoted(rope):
    drawn = Drawn(rope)
    assert dimmed(drawn) == {name for name in drawn.cards if "not computed" in drawn.cards[name]}
    assert dimmed(drawn) == set(BYPASSED)
    for step in (None, 3, 6):
        cards = Drawn(rope, promotion_step=step).cards
        assert not any(sign in cards[name] for name in BYPASSED for sign in ("inline at", "→"))
    for step in (None, 3):
        assert "t25" in (promoted := set(rope.promotions(step)["tensor"]))
        assert promoted.isdisjoint(BYPASSED)
    assert repr(rope.why("T2")).startswith("T2 is not computed, because no output depends on it")


def test_bypassed_tensors_share_a_card_but_a_new_tensor_and_what_it_reads_do_not(rope):
    assert Drawn(rope, fold=True).cards["t6"] == "5 bypassed not computed T2 T3 T4 t5 t6"
    wb.exp(rope["T2"], name="new")
    drawn = Drawn(rope, fold=True)
    assert (drawn.members["new"], drawn.members["T2"]) == (["new"], ["T2"])
    assert drawn.members["t6"] == BYPASSED[1:]


def test_a_tensor_is_dimmed_only_while_other_tensors_are_the_outputs():
    f = wb.Fusion()
    y = wb.exp(f.input("x", (8,)), name="y")
    z = wb.neg(wb.neg(y, name="t"), name="z")
    assert not dimmed(Drawn(f))
    f.output(y)
    assert dimmed(Drawn(f)) == {"t", "z"}
    assert "bypassed" not in Drawn(f, fold=True).words
    f.output(z)
    assert not dimmed(Drawn(f))
