"""The widget in a real JupyterLab. Each notebook is also held to ask nothing of any other host."""

import re

import pytest

from support.lab import PATIENCE_MS, find_chromium, running_lab, set_theme, tour_cells

sync_api = pytest.importorskip("playwright.sync_api")
pytest.importorskip("jupyterlab")
pytestmark = pytest.mark.browser
expect = sync_api.expect
expect.set_options(timeout=PATIENCE_MS)

AWKWARD = "<img src=x onerror=alert(1)>"
LARGE = f"""
import workbench as wb
f = wb.Fusion()
x = f.input({AWKWARD!r}, ("M", "N"))
for _ in range(60):
    x = wb.sin(x)
f.output(x.rename("y"))
f.explore()
"""


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with sync_api.sync_playwright() as playwright:
        if find_chromium(playwright) is None:
            pytest.skip("No Chromium was found. Install one, or run `playwright install chromium`.")
        with running_lab(playwright, tmp_path_factory.mktemp("lab")) as running:
            yield running


def card(page, name):
    return page.locator(".wb-drawing .card").filter(
        has=page.locator("text > tspan:first-child").get_by_text(name, exact=True)
    )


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


def test_the_tour_by_clicks(lab):
    with lab.notebook(*tour_cells()) as page:
        cards, current = page.locator(".wb-drawing .card"), page.locator(".wb-row.is-current")
        expect(cards).to_have_count(7)
        expect(current).to_contain_text("inlineMost();")

        page.locator(".wb-row", has_text="exp(row)").click()
        expect(cards).to_have_count(3)
        page.keyboard.press("ArrowRight")
        expect(current).to_contain_text("squeeze(scale")
        page.get_by_title("Step back").click()
        expect(current).to_contain_text("exp(row)")
        page.keyboard.press("End")
        expect(card(page, "scale")).to_contain_text("inline at 0")

        card(page, "y").locator(".axis").nth(1).hover()
        expect(page.locator(".axis.is-lit")).to_have_count(7)

        card(page, "scale").get_by_text("scale", exact=True).click()
        press(page, "Why", "tab")
        expect(page.locator(".wb-why")).to_contain_text("squeezed by its consumer flat")
        expect(card(page, "scale").locator(".axis.is-blamed")).to_have_count(1)
        press(page, "f.inline_most(policy='consumer_aware')")
        expect(card(page, "scale")).to_contain_text("inline at 3")

        press(page, "Schedule", "tab")
        card(page, "y").locator(".axis").first.click()
        expect(page.locator(".wb-chooser option:checked")).to_have_text("y")
        press(page, "Apply split")
        expect(page.locator(".wb-notices")).to_contain_text("Cannot split axis 0 of y")
        press(page, "parallelize")
        page.get_by_label("parallel", exact=True).select_option("BIDx")
        press(page, "Apply parallelize")
        expect(current).to_contain_text("y.parallelize(0, 'BIDx')")
        expect(page.locator(".wb-notices")).to_be_empty()

        page.locator(".wb-run").click()
        results = page.locator('.wb-results[data-run="1"]')
        expect(results).to_contain_text("✓ Correct")
        for tab, expected in [
            ("Loop nest", "# BIDx"),
            ("numba.cuda", "cuda.blockIdx.x"),
            ("Timings", "median_ms"),
        ]:
            press(page, tab, "tab")
            expect(results).to_contain_text(expected)
        press(page, "PTX", "tab")
        expect(results).to_contain_text(re.compile(r"\.entry|numba-cuda"))

        assert run_in_kernel(page, "print(f['scale'].inline_position, len(f_bench.timings))") == "3 1"
        run_in_kernel(page, "f.undo()")
        expect(current).to_contain_text("consumer_aware")
        expect(results).to_contain_text("From step")


def test_a_large_fusion_is_patched_panned_and_themed(lab):
    with lab.notebook(LARGE) as page:
        cards, world = page.locator(".wb-drawing .card"), page.locator(".wb-drawing > g")
        expect(cards).to_have_count(61)
        card(page, "y").locator(".axis").first.click()
        expect(page.locator(".axis.is-chosen")).to_have_count(1)
        assert page.locator(".card:has(.axis)").count() < 30

        neighbour = card(page, "t59").locator(".axis").first.element_handle()
        page.get_by_label("factor").fill("b")  # in the notebook, this key would add a cell
        page.get_by_label("factor").press("Backspace")
        page.keyboard.type("16\n")
        expect(card(page, "y")).to_contain_text("⌈M/16⌉")
        assert neighbour.evaluate("cell => cell.isConnected")

        press(page, "Zoom in (+, or Ctrl and the wheel)")
        page.keyboard.press("b")
        page.locator(".wb-frame").scroll_into_view_if_needed()
        before, box = world.get_attribute("transform"), page.locator(".wb-frame").bounding_box()
        page.mouse.move(box["x"] + 20, box["y"] + 300)
        page.mouse.down()
        page.mouse.move(box["x"] + 20, box["y"] + 400, steps=3)
        page.mouse.up()
        assert world.get_attribute("transform") != before
        press(page, "Fit the whole picture (F)")
        assert world.bounding_box()["height"] <= box["height"]
        assert page.evaluate("jupyterapp.shell.currentWidget.model.cells.length") == 1

        press(page, "Python", "tab")
        page.locator(".wb-row", has_text="f.input").click()
        expect(card(page, AWKWARD)).to_be_visible()
        expect(page.locator(".wb-workbench img")).to_have_count(0)

        frame = page.locator(".card .frame")
        expect(frame).to_have_css("fill", re.compile(r"srgb 0\.9"))
        set_theme(page, "Dark")
        expect(frame).to_have_css("fill", re.compile(r"srgb 0\.1"))
