"""Steps taken in the widget outlive a rerun cell, a restarted kernel and a reopened notebook."""

import re

import pytest

import workbench as wb
from support.clicking import a_step, card, enter, expect, press, run_in_kernel
from support.lab import command, tour_cells

pytestmark = pytest.mark.browser

EMPTY = "import workbench as wb\nf = wb.Fusion()\nf.explore()"
SMALL = """
import workbench as wb
f = wb.Fusion()
f.output(wb.exp(f.input("x", (64, 512)), name="y"))
f.explore()
"""
PANEL = "jupyterapp.shell.currentWidget"


def rerun(page):
    """Runs the first cell again, and waits for its new workbench."""
    page.evaluate("document.querySelector('.wb-view')?.classList.add('is-old')")
    page.evaluate(f"{PANEL}.content.activeCellIndex = 0")
    command(page, "notebook:run-cell")
    expect(page.locator(".wb-view:not(.is-old)")).to_be_visible()


def restore(page):
    with a_step(page):
        press(page, "Restore")
    expect(page.locator(".wb-banner")).to_be_empty()


def steps_in_kernel(page):
    return run_in_kernel(page, "print(f.history().code.tolist(), f.step)")


def test_steps_outlive_a_rerun_a_restart_and_a_renamed_and_reopened_notebook(lab):
    with lab.notebook(EMPTY) as page:
        banner = page.locator(".wb-banner")
        press(page, "Nothing")
        enter(page, "Add input", name="x", shape="8, 16")
        press(page, "op")
        enter(page, "Add exp", op="exp", name="y")
        built = steps_in_kernel(page)

        rerun(page)
        expect(banner).to_contain_text("2 steps, ending with y = wb.exp(x")
        assert run_in_kernel(page, "print(len(f.history()))") == "1"
        restore(page)
        assert steps_in_kernel(page) == built

        press(page, "Build", "tab")
        press(page, "paste")
        enter(page, "Read paste", text=tour_cells()[1].partition("\n")[2])
        pasted = steps_in_kernel(page)
        page.evaluate(f"{PANEL}.sessionContext.restartKernel()")
        expect(banner).to_contain_text("kernel is gone. Your steps are saved")
        rerun(page)
        restore(page)
        expect(page.locator(".wb-row.is-current")).to_contain_text("inlineMost();")
        assert steps_in_kernel(page) == pasted

        picture = f"String({PANEL}.model.toJSON().cells[0].outputs[1].data['image/svg+xml'])"
        page.wait_for_function(f"{picture}.includes('>scale<')")
        page.evaluate(f"{PANEL}.context.rename('renamed.ipynb').then(() => {PANEL}.context.save())")
        page.evaluate(f"{PANEL}.sessionContext.shutdown()")
        expect(banner).to_contain_text("kernel is gone")
        lab.open(page, "renamed.ipynb")
        expect(page.locator(".jp-RenderedSVG")).to_be_visible()
        assert "only a picture" in page.evaluate(picture)
        rerun(page)
        restore(page)
        assert steps_in_kernel(page) == pasted


def test_no_key_or_click_discards_work(lab):
    with lab.notebook(SMALL) as page:
        rows, factor = page.locator(".wb-row"), page.locator(".wb-schedule").get_by_label("factor")
        for key, entered in [("Shift+Enter", "32"), ("Control+Enter", "2")]:
            factor.fill(entered)
            page.keyboard.press(key)
            expect(rows.last).to_contain_text(f"y.split(0, {entered})")
        page.keyboard.press("Escape")  # out of the form, but not of the widget
        page.keyboard.press("Shift+Enter")

        factor.fill("1")
        card(page, "y").locator('.axis[data-axis="3"]').last.click()
        expect(page.locator(".wb-schedule").get_by_label("axis")).to_have_value(re.compile("^3"))
        press(page, "merge")
        press(page, "split")
        factor.press("End")
        run_in_kernel(page, "f['y'].parallelize(0, 'BIDx')")
        expect(rows.last).to_contain_text("BIDx")
        page.keyboard.type("6")
        page.get_by_role("button", name="Apply split").dblclick(delay=100)
        expect(rows.last).to_contain_text("y.split(3, 16)")
        assert run_in_kernel(page, "print(len(f.history()))") == "8"

        page.get_by_role("button", name="Delete step 7").dblclick(delay=100)
        expect(rows).to_have_count(7)
        page.keyboard.press("Control+z")
        expect(page.locator(".wb-row.is-current")).to_contain_text("y.split(3, 16)")

        # The Schedule pane shows a split form too, which must not take the keys when the editor closes.
        page.keyboard.press("e")
        page.locator(".wb-editor").get_by_label("factor").fill("8")
        page.keyboard.press("Enter")
        expect(rows.last).to_contain_text("y.split(3, 8)")
        page.keyboard.press("Control+z")
        expect(page.locator(".wb-row.is-current")).to_contain_text("y.split(3, 16)")

        page.locator("summary", has_text="Export").click()
        press(page, "Write to a cell")
        page.wait_for_function(f"{PANEL}.model.cells.length === 2")
        exec(page.evaluate(f"{PANEL}.model.toJSON().cells[1].source"), written := {})
        assert run_in_kernel(page, "print(f.describe())") == str(written["f"].describe()).strip()

        other = wb.Fusion()
        other.input("opened", (3,))
        other.save(lab.folder / "other.fusion.json")
        press(page, "Build", "tab")
        press(page, "open")
        page.get_by_label("Open a saved fusion").set_input_files(lab.folder / "other.fusion.json")
        expect(card(page, "opened")).to_be_visible()
        page.keyboard.press("Control+z")
        expect(page.locator(".wb-row.is-current")).to_contain_text("y.split(3, 16)")
