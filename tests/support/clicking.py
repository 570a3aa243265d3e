"""Using the widget in a browser's page. Importing this skips a test file if there is no Playwright."""

from contextlib import contextmanager

import pytest

from support.lab import PATIENCE_MS

expect = pytest.importorskip("playwright.sync_api").expect
expect.set_options(timeout=PATIENCE_MS)


def card(page, name):
    return page.locator(".wb-drawing .card").filter(
        has=page.locator("text > tspan:first-child").get_by_text(name, exact=True)
    )


def outline_of(page, name):
    """The bounding box of a card's outline.

    A repaint replaces what a card holds, and `bounding_box` finds an element in one round trip and measures
    it in the next. So the outline is found and measured in one script, from the card's group, which stays.
    """
    script = """(group) => {
        const { x, y, width, height } = group.querySelector(".frame").getBoundingClientRect();
        return { x, y, width, height };
    }"""
    return card(page, name).evaluate(script)


def press(page, name, role="button"):
    page.locator(".wb-workbench").get_by_role(role, name=name, exact=True).click()


def run_in_kernel(page, code):
    """The text of what `code` prints."""
    script = """async (code) => {
        let printed = "";
        const future = jupyterapp.shell.currentWidget.sessionContext.session.kernel.requestExecute({code});
        future.onIOPub = ({content}) => { printed += content.text ?? content.evalue ?? ""; };
        await future.done;
        return printed.trim();
    }"""
    return page.evaluate(script, code)


@contextmanager
def a_step(page):
    """Waits for the paint of the step that is taken inside."""
    view = page.locator(".wb-view")
    before = view.get_attribute("data-step")
    yield
    expect(view).not_to_have_attribute("data-step", before)


def enter(page, button, **entries):
    form = page.locator(".wb-form:visible")
    for name, value in entries.items():
        control = form.get_by_label(name, exact=True)
        is_menu = control.evaluate("control => control.tagName") == "SELECT"
        control.select_option(label=value) if is_menu else control.fill(value)
    with a_step(page):
        press(page, button)
