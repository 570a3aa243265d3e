"""The keys, the focus and fixing a paste, in a browser."""

import pytest

import workbench as wb
from support.clicking import a_step, expect, press
from support.failures import failed_log
from support.light_host import shown
from support.pasting import TWO_TESTS

pytestmark = pytest.mark.browser


def test_forms_and_menus_by_the_keyboard(browser):
    f = wb.Fusion()
    f.output(wb.exp(f.input("x", (64, 48)), name="y"))
    with shown(browser, f.explore()) as page:
        keys, factor = page.keyboard, page.get_by_label("factor", exact=True)
        factor.fill("")
        keys.press("Enter")
        expect(page.locator(".wb-notices")).to_contain_text("Fill in the field factor")
        for digit in "82":  # the focus stays in the field, and typing replaces what it holds
            keys.type(digit)
            with a_step(page):
                keys.press("Enter")
        assert [axis.extent for axis in f["y"].loop_domain] == [4, 2, 8, 48]
        expect(page.locator(".wb-notices")).to_be_empty()
        with a_step(page):
            keys.press("Control+z")

        page.get_by_text("Export", exact=True).click()
        for key in ("ArrowDown", "ArrowDown", "ArrowUp"):
            keys.press(key)
        expect(page.get_by_label("Write to a cell")).to_be_focused()
        keys.press("Enter")  # this host has no cells, so the browser itself complains
        expect(page.locator(".wb-notices")).not_to_be_empty()
        assert f.step == 4
        with a_step(page):
            keys.press("ArrowRight")
        expect(page.locator(".wb-notices")).to_be_empty()

        for opening, part in (("e", ".wb-editor"), ("c", ".wb-compare"), (None, ".wb-drop[open]")):
            keys.press(opening) if opening else page.get_by_text("Reduce", exact=True).click()
            expect(page.locator(part)).to_be_visible()
            keys.press("Escape")
            expect(page.locator(part)).to_be_hidden()

        keys.press("1")
        expect(page.get_by_label("op", exact=True)).to_be_visible()
        keys.press("Enter")
        keys.type("relu")
        with a_step(page):
            keys.press("Enter")
        assert "wb.relu(y" in f.history().code.iloc[-1]
        expect(page.get_by_label("op", exact=True)).to_be_focused()


def test_a_paste_is_fixed_where_it_stopped(browser):
    f = wb.paste(TWO_TESTS)
    with shown(browser, f.explore()) as page:
        page.get_by_label("Program").select_option("1")
        expect(page.locator(".wb-stop")).to_be_visible()
        expect(page.locator(".wb-legend").get_by_text("The paste stopped")).to_be_hidden()  # it is said once
        for name, value in {"B": "4", "H": "8", "dtype": "float16"}.items():
            page.locator(".wb-stop").get_by_label(name, exact=True).fill(value)
        page.keyboard.press("Enter")
        expect(page.locator(".wb-stop")).to_contain_text("line 14")
        press(page, "Skip this line and go on")
        expect(page.locator(".wb-stop")).to_be_hidden()
        expect(page.locator(".wb-row.is-current > .wb-number")).to_have_text(["17", "18"])

        press(page, "Edit text")
        expect(page.get_by_label("The pasted text")).to_be_focused()
        assert page.locator(".wb-numbers").inner_text().split() == [str(line) for line in range(1, 21)]
        page.keyboard.press("Home")
        page.keyboard.type("tv2->split(0, 2);\n")
        page.keyboard.press("Escape")
        press(page, "Edit text")  # what was typed is still there
        expect(page.get_by_label("The pasted text")).to_be_focused()
        with a_step(page):
            page.keyboard.press("Shift+Enter")
        expect(page.locator(".wb-source-editor")).to_be_hidden()
        assert [axis.extent for axis in f["tv2"].loop_domain] == [2, 2, 2, 4]

        press(page, "Build", "tab")
        press(page, "paste")
        text, pick, sizes = (
            page.locator(".wb-build").get_by_label(x, exact=True) for x in ("text", "pick", "sizes")
        )
        expect(text).to_have_value(f._history.source.text)
        assert (pick.input_value(), sizes.input_value()) == ("1", "B=4, H=8, dtype=float16")
        text.press("Control+a")
        page.keyboard.insert_text(TWO_TESTS.partition("\n\n")[0])
        assert (pick.input_value(), sizes.input_value()) == ("0", "")


def test_the_caption_of_a_step_is_whole_on_a_laptop(browser):
    f = wb.Fusion()
    f.output(wb.exp(f.input("x", (64, 48)), name="y")).parallelize(1, "TIDx")
    with shown(browser, f.explore()) as page:
        caption = page.locator(".wb-now .wb-code")
        expect(caption).to_have_text("f['y'].parallelize(1, 'TIDx')")
        assert caption.evaluate("code => code.scrollWidth <= code.clientWidth")


def test_the_split_form_starts_at_a_loop_that_can_be_split(browser):
    f = wb.Fusion()
    f.output(wb.exp(f.input("x", (64, 48)), name="y")).parallelize(0, "BIDx")
    with shown(browser, f.explore()) as page:
        expect(page.get_by_label("axis", exact=True)).to_contain_text("0: BIDx{64}")
        with a_step(page):
            press(page, "Apply split")
        assert [axis.extent for axis in f["y"].loop_domain] == [64, 12, 4]


def test_a_sound_schedule_is_not_called_wrong_and_its_drawer_can_be_hidden_in_a_narrow_window(browser):
    with shown(browser, wb.paste(failed_log("in_the_segmenter")).explore(), size=(1200, 768)) as page:
        page.locator(".wb-run").click()
        expect(page.locator(".wb-verdict")).to_contain_text("nvFuser failed")
        assert page.locator(".wb-results > .wb-bar").evaluate("bar => bar.scrollWidth <= bar.clientWidth")
