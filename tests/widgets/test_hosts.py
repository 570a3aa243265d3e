"""What the widget needs of a notebook, in a host that offers no more than VS Code and Colab do."""

import pytest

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
