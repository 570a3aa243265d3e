"""The picture's views, and their ties to the kernel, in a browser."""

import re
from contextlib import closing

import pytest

import workbench as wb
from support.clicking import a_step, card, expect, outline_of
from support.light_host import shown

pytestmark = pytest.mark.browser


@pytest.fixture
def page(browser):
    f = wb.Fusion()
    row, x = f.input("row", (1, 20)), f.input("<img src=x>", (6, 20))
    y = f.output(wb.mul(x, wb.exp(row, name="scale"), name="y"))
    y.merge(0).split(0, 16).propagate()
    f.inline_most()
    y.parallelize(1, "TIDx")
    with closing(f.explore()) as bench, shown(browser, bench, (1440, 900)) as opened:
        yield opened


def press(page, name, role="tab"):
    page.locator(".wb-stage").get_by_role(role, name=name, exact=True).click()


def test_search_focus_and_the_three_views(page):
    cards = page.locator(".wb-drawing .card")
    page.locator(".wb-search").fill("y:1")
    expect(page.locator(".axis.is-hit")).to_contain_text("16")
    page.locator(".wb-search").fill("")
    press(page, "Focus", "button")
    expect(cards).to_have_count(3)
    press(page, "Show all", "button")
    expect(cards).to_have_count(4)
    press(page, "History")
    expect(card(page, "y")).to_contain_text("split by 16")
    press(page, "Sets")
    page.locator(".axis[data-owner]", has_text="scale:0").click()
    expect(page.locator(".wb-chooser option:checked")).to_have_text("scale")
    press(page, "Tensors")
    card(page, "y").get_by_text("y", exact=True).click()
    expect(page.locator(".wb-chooser option:checked")).to_have_text("y")
    expect(page.locator(".wb-workbench img")).to_have_count(0)


def test_the_slider_walks_through_promotion_and_the_cards_stand_still(page):
    press(page, "Promotion", "button")
    expect(page.locator(".wb-sentence")).to_contain_text("Step 1")
    expect(page.locator(".wb-drawing .news")).to_have_count(1)
    before = outline_of(page, "y")
    page.get_by_label("Promotion step").fill("2")
    expect(page.locator(".wb-drawing .news")).to_have_count(3)
    assert outline_of(page, "y") == pytest.approx(before, abs=0.5)
    press(page, "Promotion", "button")
    expect(page.locator(".wb-walk")).to_be_hidden()


def test_an_axis_and_its_lines_light_each_other_and_follow_the_steps(page):
    press(page, "Loop nest")
    expect(page.locator(".wb-detail")).to_have_text("Loops")  # the drawer leaves no room for more
    press(page, "Zoom in (+, or Ctrl and the wheel)", "button")
    expect(page.locator(".wb-detail")).to_have_text("All axes")
    header = page.locator(".wb-listed", has_text="range(16)")
    expect(header).to_contain_text("TIDx")
    inner = card(page, "y").locator(".axis").last
    inner.hover()
    expect(page.locator(".wb-listed.is-lit", has_text="range(")).to_have_text(
        [" for tx in range(16): # TIDx"]
    )
    header.hover()
    expect(card(page, "y").locator(".axis.is-lit")).to_have_count(4)  # the loop, and what it is made from
    page.get_by_title("Step back").click()
    expect(header).not_to_contain_text("TIDx")
    page.get_by_title("Step forward").click()
    expect(header).to_contain_text("TIDx")


def test_the_selected_card_keeps_its_place_when_the_layout_changes(page):
    press(page, "Zoom in (+, or Ctrl and the wheel)", "button")
    expect(page.locator(".wb-drawing > g")).to_have_attribute("transform", re.compile(r"scale\(1\.25\)"))
    y, frame = card(page, "y"), page.locator(".wb-frame")

    def place():
        box, room = outline_of(page, "y"), frame.bounding_box()
        return box["x"] + box["width"] / 2 - room["x"], box["y"] - room["y"]

    before, laid_out = place(), y.get_attribute("transform")
    for _ in range(2):
        with a_step(page):
            page.get_by_title("Step back").click()
    expect(y).not_to_have_attribute("transform", laid_out)
    assert place() == pytest.approx(before, abs=1)
    page.get_by_title("Last step").click()
    expect(y).to_contain_text("TIDx")


def test_the_map_tells_who_writes_an_element_and_when(page):
    press(page, "Threads")
    reading, canvas = page.locator(".wb-reading"), page.locator(".wb-map")
    expect(reading).to_contain_text("Moment 8 of 8")
    side = (canvas.bounding_box()["width"] - 42) / 20
    second_row = {"x": 40 + 3.5 * side, "y": 14 + 1.5 * side}
    canvas.hover(position=second_row)
    expect(reading).to_contain_text("y[1, 3] is written by block 0, thread 7")
    page.get_by_label("Time", exact=True).fill("0")
    canvas.hover(position=second_row)
    expect(reading).to_contain_text("y[1, 3] is untouched so far")
