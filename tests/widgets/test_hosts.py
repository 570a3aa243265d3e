"""What the widget needs of a notebook, in a host that offers no more than VS Code and Colab do."""

from contextlib import closing
from unittest import mock

import pytest

import workbench as wb
from support.clicking import card, expect, press
from support.light_host import shown

pytestmark = pytest.mark.browser


def test_clicks_and_cells_both_show(browser, bench):
    with shown(browser, bench) as page:
        expect(card(page, "scale")).to_contain_text("inline at 0")
        bench.fusion.inline_most(policy="consumer_aware")
        expect(card(page, "scale")).to_contain_text("inline at 3")
        page.get_by_title("Step back").click()
        expect(card(page, "scale")).to_contain_text("inline at 0")
        press(page, "Why", "tab")
        expect(page.locator(".wb-why")).to_contain_text("Inlining")


def test_a_run_shows_though_nothing_from_its_thread_arrives(browser):
    f = wb.Fusion()
    f.output(wb.neg(f.input("x", (8,))))
    with closing(f.explore()) as bench, shown(browser, bench, hears_threads=False) as page:
        press(page, "Loop nest", "tab")
        expect(page.locator(".wb-listing")).to_contain_text("range(8)")
        page.locator(".wb-run").click()
        expect(page.locator('.wb-results[data-run="1"]')).to_contain_text("✓ Correct")
        expect(page.locator(".wb-run")).to_be_visible()
        expect(page.locator(".wb-cancel")).to_be_hidden()


def test_a_download_is_a_click_that_the_body_hears(browser, bench):
    with shown(browser, bench) as page:
        page.evaluate("document.body.onclick = ({target}) => { window.heard ||= target.download }; null")
        page.locator("summary", has_text="Export").click()
        with page.expect_download() as download:
            press(page, "Export Python")
        assert page.evaluate("heard") == download.value.suggested_filename
        assert download.value.path().read_text() == bench.fusion.export("python")


def test_the_saved_picture_shows_only_without_its_own_widget(browser, bench):
    with (
        closing(bench.fusion.copy().explore()) as other,
        mock.patch("workbench_widgets.view.display") as display,
    ):
        bench._ipython_display_()
        other._ipython_display_()
    pictures = [call.args[0]["image/svg+xml"] for call in display.call_args_list[1::2]]
    with shown(browser, bench) as page:
        page.evaluate("markup => document.body.insertAdjacentHTML('beforeend', markup)", "".join(pictures))
        own, others = page.locator("body > svg").all()
        expect(own).to_be_hidden()
        expect(others).to_be_visible()
        page.locator(".wb-workbench").evaluate("widget => widget.remove()")
        expect(own).to_be_visible()
