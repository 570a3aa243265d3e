"""The picture on a laptop's screen: folds, zoom, search, and what is brought into view."""

from contextlib import closing, contextmanager

import pytest

import workbench as wb
from support.clicking import card, expect, press
from support.driving import send
from support.light_host import shown
from support.paths import DATA, ROOT

pytestmark = pytest.mark.browser

SMALLEST_TEXT = """() => Math.min(...[...document.querySelectorAll(".wb-picture :is(tspan, .far-name)")]
    .filter((text) => text.getBoundingClientRect().width)
    .map((text) => parseFloat(getComputedStyle(text).fontSize) * text.getScreenCTM().a))"""
IS_INSIDE = """(selector) => {
    const frame = document.querySelector(".wb-frame").getBoundingClientRect();
    const boxes = [...document.querySelectorAll(selector)].map((element) => element.getBoundingClientRect());
    return boxes.length && boxes.every(({ left, right, top, bottom }) =>
        left >= frame.left && right <= frame.right && top >= frame.top && bottom <= frame.bottom);
}"""


def chain(length, is_varied=False):
    f = wb.Fusion()
    x = f.input("x", (64, 32))
    for number in range(1, length + 1):
        x = wb.neg(x, name=f"t{number}")
        if is_varied:
            x.split(1, 2 + number % 2)
    f.output(x)
    return f


@contextmanager
def opened(browser, f):
    with closing(f.explore()) as bench, shown(browser, bench) as page:
        yield page, bench


def wait_until_in_view(page, selector):
    page.wait_for_function(IS_INSIDE, arg=f".wb-drawing {selector}")


def test_rope_fits_the_full_window_and_the_divider_gives_it_more(browser):
    f = wb.paste((DATA / "reproducers" / "rope.txt").read_text())
    f.auto_schedule("cuda")
    with opened(browser, f) as (page, _):
        small = page.locator(".wb-frame").bounding_box()
        press(page, "Full window")
        wait_until_in_view(page, ".card")
        expect(page.locator(".wb-detail")).to_have_text("Loops")
        assert page.evaluate(SMALLEST_TEXT) >= 11
        page.get_by_label("Resize the side pane").drag_to(
            page.locator("body"), target_position={"x": -380, "y": 200}, force=True
        )
        assert page.locator(".wb-frame").bounding_box()["width"] == 1366
        page.get_by_label("Resize the side pane").dblclick(position={"x": 4, "y": 99})
        page.keyboard.press("Escape")
        assert page.locator(".wb-frame").bounding_box() == small


def test_bypassed_tensors_open_on_a_click_and_can_be_selected(browser):
    f = wb.paste((DATA / "reproducers" / "rope.txt").read_text())
    f.auto_schedule("cuda")
    with opened(browser, f) as (page, _):
        page.locator(".wb-drawing .card", has_text="5 bypassed").locator(".entry").first.click()
        expect(page.locator(".wb-chooser option:checked")).to_have_text("T2")
        expect(page.locator(".wb-drawing .card", has_text="bypassed")).to_have_count(0)
        expect(card(page, "T2")).to_contain_text("not computed")


def test_zooming_out_drops_detail_and_never_shrinks_text(browser):
    with opened(browser, chain(24, is_varied=True)) as (page, _):
        expect(page.locator(".wb-detail")).to_have_text("Loops")
        page.locator(".wb-frame").focus()
        for key, detail in [
            ("+", "All axes"),
            ("-", "Loops"),
            ("-", "Names"),
            ("-", "Names"),
            ("-", "Names"),
        ]:
            page.keyboard.press(key)
            expect(page.locator(".wb-detail")).to_have_text(detail)
            assert page.evaluate(SMALLEST_TEXT) >= 10.99
        assert page.locator(".far-name").count() > 5
        page.keyboard.press("f")
        wait_until_in_view(page, ".card")


def test_a_fold_and_a_kernel_open_and_close_on_a_click(browser):
    f = chain(12)
    f.segment(f["t6"])
    with opened(browser, f) as (page, _):
        cards = page.locator(".wb-drawing .card")
        expect(cards).to_have_count(5)
        page.locator(".entry", has_text="t8=").click()
        expect(cards).to_have_count(9)
        expect(page.locator(".wb-chooser option:checked")).to_have_text("t8")
        page.locator(".refold.is-first").click()
        expect(cards).to_have_count(5)
        page.locator(".heading", has_text="Kernel 2").click()
        expect(cards).to_have_count(4)
        card(page, "Kernel 2 of 2").click()
        expect(cards).to_have_count(5)
        press(page, "Fold tensors that are scheduled alike")
        expect(page.locator('.wb-zoom [aria-pressed="true"]')).to_have_count(1)
        press(page, "Fold tensors that are scheduled alike")
        expect(cards).to_have_count(13)


def test_what_a_refusal_names_is_unfolded_and_brought_into_view(browser):
    f = chain(10)
    x = f["t10"]
    for number in range(20):
        x = wb.neg(x).split(1, 2 + number % 2)
    f.output(x)
    with opened(browser, f) as (page, bench):
        expect(page.locator(".wb-detail")).to_have_text("Loops")
        send(bench, "inline", tensor=f["t4"]._id, position=9)
        wait_until_in_view(page, ".card.is-blamed:not(.is-folded)")
        expect(page.locator(".card.is-blamed")).to_contain_text("t4")
        expect(page.locator(".wb-notices")).to_contain_text("t4 has no position 9")


def test_a_finding_under_the_pointer_stays_marked_while_its_culprits_unfold(browser):
    f = chain(12)
    f["t6"].compute_inline()
    with opened(browser, f) as (page, _):
        press(page, "Facts", "tab")
        page.locator(".wb-finding", has_text="t6 in t7").hover()
        wait_until_in_view(page, ".card.is-blamed:not(.is-folded)")
        expect(page.locator(".card.is-blamed > text", has_text="t7=")).to_have_count(1)


def test_search_enter_focus_focuses_the_match_and_a_new_start_forgets_it_all(browser):
    with opened(browser, chain(30)) as (page, bench):
        page.locator(".wb-search").fill("t1")
        page.keyboard.press("Enter")
        expect(page.locator(".wb-chooser option:checked")).to_have_text("t1")
        page.keyboard.press("Enter")
        expect(page.locator(".card.is-hit:not(.is-folded)")).to_contain_text("t10")
        press(page, "Focus")
        expect(page.locator(".wb-focus-chip")).to_contain_text("t10")
        expect(page.locator(".wb-drawing .card")).to_have_count(3)
        for _ in range(3):
            press(page, "Zoom in (+, or Ctrl and the wheel)")
        text = "auto t1 = makeSymbolicTensor(2);\nfusion.addInput(t1);\nfusion.addOutput(set(t1));"
        bench._act(lambda: bench._start_from(wb.paste(text)))
        expect(page.locator(".wb-search")).to_have_value("")
        expect(page.locator(".wb-drawing .card")).to_have_count(2)
        wait_until_in_view(page, ".card")
        assert page.evaluate(SMALLEST_TEXT) == 11


def test_export_copies_markdown_and_saves_a_bare_picture(browser, bench):
    with shown(browser, bench) as page:
        page.locator("summary", has_text="Export").click()
        press(page, "Copy as Markdown")
        expect(page.locator(".wb-notices")).to_contain_text("copied")
        assert page.evaluate("navigator.clipboard.readText()") == bench.fusion.markdown()
        page.locator("summary", has_text="Export").click()
        page.get_by_label("Bare").check()
        with page.expect_download() as download:
            press(page, "Export SVG")
        assert download.value.path().read_text() == bench.fusion.svg(detail="loops", bare=True)


def test_the_buttons_beside_the_log_tab_are_not_clipped(browser):
    with opened(browser, wb.paste((ROOT / "docs" / "guides" / "index-tables.log").read_text())) as (page, _):
        press(page, "Full window")
        press(page, "Python", "tab")
        for part in (".wb-steps > .wb-bar", ".wb-auto > summary"):
            assert page.locator(part).evaluate("(element) => element.scrollWidth <= element.clientWidth")
