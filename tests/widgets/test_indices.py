"""The Indices tab, in a browser."""

import pytest

import workbench as wb
from support.clicking import expect, press
from support.light_host import shown


@pytest.fixture
def f():
    f = wb.Fusion()
    x = f.input("x", (17,))
    f.output(wb.compute((15,), lambda i: x[i] + x[i + 2], name="y")).split(0, 6).split(1, 4)
    return f


@pytest.mark.browser
def test_the_sliders_lead_into_a_hole(browser, bench):
    with shown(browser, bench) as page:
        press(page, "Indices", "tab")
        expect(page.locator(".wb-path-via[data-indivisible]")).to_have_text(
            ["split by 4, 2 holes", "split by 6, 3 holes"]
        )
        page.get_by_label("i4").fill("1")
        expect(page.locator(".wb-index-element")).to_have_text("y[4] at offset 4")
        page.get_by_label("i5").fill("2")
        expect(page.locator(".wb-index-element")).to_have_text("y[6] is skipped")
        expect(page.locator(".wb-path-node[data-outside]")).to_have_attribute("data-name", "iS3")


@pytest.mark.browser
def test_a_click_on_an_access_opens_that_read(browser, bench):
    with shown(browser, bench) as page:
        press(page, "Loop nest", "tab")
        page.locator(".wb-access", has_text="x").nth(1).click()
        expect(page.locator(".wb-index-element")).to_have_text("x[2] at offset 2")
        page.get_by_label("Access").select_option("y reads x (1 of 2)")
        expect(page.locator(".wb-index-element")).to_have_text("x[0] at offset 0")
