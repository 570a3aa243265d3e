"""The widget in Jupyter Notebook 7, on a page that is too slow for anywidget."""

import pytest

from support.clicking import card, expect, press
from support.lab import tour_cells

pytestmark = pytest.mark.browser

# anywidget gives a widget's script two seconds to load, and then drops its messages. Here it gets none.
BUSY_MACHINE = (
    "const timeout = AbortSignal.timeout; AbortSignal.timeout = () => timeout.call(AbortSignal, 0);"
)


def test_the_tour_is_stepped_fixed_and_exported(lab):
    pytest.importorskip("notebook")
    with lab.notebook(*tour_cells(), size=(1366, 768), app="notebooks", first_script=BUSY_MACHINE) as page:
        expect(card(page, "scale")).to_contain_text("inline at 0")
        expect(page.locator(".jp-RenderedSVG")).to_be_hidden()
        card(page, "scale").get_by_text("scale", exact=True).click()
        page.keyboard.press("3")
        press(page, "f.inline_most(policy='consumer_aware')")
        expect(card(page, "scale")).to_contain_text("inline at 3")

        page.locator("summary", has_text="Export").click()
        with page.expect_download() as download:
            press(page, "Export Python")
        assert "consumer_aware" in download.value.path().read_text()
        page.locator("summary", has_text="Export").click()
        press(page, "Write to a cell")
        expect(page.locator(".jp-CodeCell").nth(2)).to_contain_text("f.explore()")
