"""The widget in a real JupyterLab. Each notebook is also held to ask nothing of any other host."""

import re
import shutil

import pytest

from support.clicking import card, enter, expect, press, run_in_kernel
from support.lab import ROOT, set_theme, tour_cells

pytestmark = pytest.mark.browser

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
        press(page, "Result", "tab")
        expect(results).to_contain_text("From step")

        follow_a_link_to_the_manual(lab, page)


def follow_a_link_to_the_manual(lab, page):
    """The page opens rendered, with its pictures, at the heading that the link names."""
    shutil.copytree(ROOT / "docs", lab.folder / "docs")
    cell = {"cell_type": "markdown", "source": "[the manual](docs/concepts/inlining.md#squeezed-axes)"}
    page.evaluate("cell => { jupyterapp.shell.currentWidget.model.sharedModel.insertCell(0, cell) }", cell)
    page.evaluate("jupyterapp.shell.currentWidget.content.scrollToItem(0)")
    page.get_by_role("link", name="the manual").click()
    manual = page.locator(".jp-MarkdownViewer")
    expect(manual.locator('[data-jupyter-id="Squeezed-axes"]')).to_be_in_viewport()
    page.wait_for_function("document.querySelector('.jp-MarkdownViewer img').naturalWidth > 0")
    page.evaluate("jupyterapp.shell.currentWidget.close()")
    page.wait_for_function("jupyterapp.shell.currentWidget?.sessionContext")


def test_a_fusion_is_built_scheduled_fixed_and_timed_from_nothing(lab):
    with lab.notebook("import workbench as wb\nf = wb.Fusion()\nf.explore()") as page:
        press(page, "Nothing")
        enter(page, "Add input", name="t0", shape="1, 7")
        enter(page, "Add input", name="t5", shape="5, 7")
        press(page, "op")
        enter(page, "Add set", op="set", x="t0", name="t1")
        enter(page, "Add squeeze", op="squeeze", axes="0", name="t2")
        enter(page, "Add broadcast", op="broadcast", is_new="true, false", name="t3")
        enter(page, "Add set", op="set", x="t1", name="t4")
        enter(page, "Add add", op="add", x="t5", y="t3", name="t6")
        enter(page, "Add add", y="t4", name="t7")
        press(page, "output")
        enter(page, "Add output")

        press(page, "Schedule", "tab")
        enter(page, "Apply split", factor="4")
        press(page, "merge")
        page.get_by_label("outer", exact=True).select_option(index=1)
        page.get_by_label("inner", exact=True).select_option(index=2)
        enter(page, "Apply merge")
        for form in ("propagate", "inline_most"):
            press(page, form)
            enter(page, f"Apply {form}")
        expect(page.get_by_role("button", name="split", exact=True)).to_have_attribute(
            "title", re.compile("Cannot")
        )
        expect(card(page, "t1")).to_contain_text("inline at 0")

        card(page, "t1").get_by_text("t1", exact=True).click()
        press(page, "Why", "tab")
        expect(page.locator(".wb-why")).to_contain_text("squeezed by its consumer t2")
        expect(card(page, "t1").locator(".axis.is-blamed")).to_have_count(1)
        press(page, "f.inline_most(policy='consumer_aware')")
        expect(card(page, "t1")).to_contain_text("inline at 2")

        page.locator(".wb-run").click()
        results = page.locator('.wb-results[data-run="1"]')
        expect(results).to_contain_text("Correct")
        press(page, "Timings", "tab")
        expect(results).to_contain_text("median_ms")
        column = results.locator("th").all_inner_texts().index("median_ms")
        assert float(results.locator("tbody td").nth(column).inner_text()) > 0

        card(page, "t1").locator('[data-gap="0"]').click()
        expect(card(page, "t1")).to_contain_text("inline at 0")
        run_in_kernel(page, "a, b = f.example_inputs()")
        check = "print(f['t1'].inline_position, abs(f.run(a, b)[0] - (b + a + a)).max())"
        assert run_in_kernel(page, check) == "0 0.0"


def test_a_reproducer_is_pasted_stepped_changed_compared_and_exported(lab):
    with lab.notebook("import workbench as wb\nwb.Fusion().explore()") as page:
        cards, current = page.locator(".wb-drawing .card"), page.locator(".wb-row.is-current")
        press(page, "paste")
        enter(page, "Read paste", text=tour_cells()[1].partition("\n")[2])
        expect(current).to_contain_text("inlineMost();")
        page.get_by_title("First step (Home)").click()
        expect(cards).to_have_count(0)
        page.get_by_title("Step forward").click()
        expect(current).to_contain_text("{1, 1000}")
        page.get_by_title("Last step").click()
        expect(cards).to_have_count(7)
        page.get_by_title("Step back").click()
        expect(current).to_contain_text("traverse")
        page.get_by_title("Step forward").click()
        expect(current).to_contain_text("inlineMost();")

        page.locator(".wb-row", has_text="split(1, 128)").hover()
        press(page, "Edit step 9")
        expect(page.locator(".wb-editor").get_by_label("factor")).to_have_value("128")
        enter(page, "Replay split", factor="250")
        expect(card(page, "x")).to_contain_text("250")
        expect(current).to_contain_text("f.inline_most()")

        page.keyboard.press("c")
        expect(page.locator('.wb-diff [data-sign="+"]', has_text="range(250)").first).to_be_visible()
        expect(page.locator(".wb-compare .wb-half").first).to_contain_text("128")
        press(page, "Close")
        press(page, "Script", "tab")
        expect(page.locator(".wb-step-list")).to_contain_text("split(1, 250)")

        outputs = "jupyterapp.shell.currentWidget.model.toJSON().cells[0].outputs"
        page.wait_for_function(f"String({outputs}[1].data['image/svg+xml']).includes('>250<')")
        expect(page.locator(".jp-RenderedSVG")).to_be_hidden()

        saved = {}
        for kind in ("SVG", "PNG", "DOT", "HTML"):
            page.locator("summary", has_text="Export").click()
            with page.expect_download() as download:
                press(page, f"Export {kind}")
            download.value.save_as(saved.setdefault(kind, lab.folder / download.value.suggested_filename))
        starts = [saved[kind].read_bytes()[:4] for kind in ("SVG", "PNG", "DOT")]
        assert starts == [b"<svg", b"\x89PNG", b"digr"]

    with lab.browser.new_context(offline=True) as context:
        page = context.new_page()
        page.goto(saved["HTML"].as_uri())
        expect(page.locator("#picture .card")).to_have_count(7)
        page.keyboard.press("Home")
        page.get_by_role("button", name="Forward").click()
        expect(page.locator("#picture .card")).to_have_count(1)


def test_a_large_fusion_is_patched_panned_and_themed(lab):
    with lab.notebook(LARGE) as page:
        cards, world = page.locator(".wb-drawing .card"), page.locator(".wb-drawing > g")
        expect(cards).to_have_count(3)
        press(page, "Full window")
        assert page.locator(".wb-workbench").bounding_box() == {"x": 0, "y": 0, **page.viewport_size}
        page.keyboard.press("Escape")
        press(page, "Fold tensors that are scheduled alike")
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
        expect(page.locator(".wb-drawing.is-far")).to_have_count(1)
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


def test_stages_facts_automatic_schedules_and_tuning_by_clicks(lab):
    start = "import workbench as wb, workbench_widgets.jobs as jobs\njobs.TUNING_SECONDS = 0"
    with lab.notebook(f"{start}\nf = wb.Fusion()\nf.explore()") as page:
        current, facts = page.locator(".wb-row.is-current"), page.locator(".wb-facts")
        press(page, "Halide")
        expect(current).to_contain_text("slope.store_at(edges, strip);")
        card(page, "slope").get_by_text("slope", exact=True).click()
        page.keyboard.press("4")
        expect(facts).to_contain_text("in a ring buffer of 4")
        page.keyboard.press("ArrowLeft")
        expect(facts).to_contain_text("computed 2.99 times")
        press(page, "Schedule", "tab")
        press(page, "compute_at")
        positions = page.locator(".wb-form:visible").get_by_label("position").locator("option")
        expect(positions).to_have_count(4)  # edges has three loops
        page.get_by_label("consumer", exact=True).select_option("photo")
        expect(positions).to_have_text(["0: outside all", "1: inside iS0", "2: inside iS1"])
        press(page, "compute_inline")
        press(page, "Apply compute_inline")
        expect(card(page, "slope")).to_have_count(0)
        expect(page.locator(".wb-chooser option:checked")).to_have_text("edges")
        press(page, "Layout…")
        press(page, "infer_allocation_order")

        press(page, "Build", "tab")
        press(page, "Gather")
        expect(card(page, "embedded")).to_have_count(1)
        press(page, "Facts", "tab")
        facts.get_by_role("button", name="'clamp'").click()
        expect(facts).to_contain_text("It is clamped")
        page.locator(".wb-run").click()
        expect(page.locator('.wb-results[data-run="1"]')).to_contain_text("runs on one thread")
        press(page, "f.auto_schedule('cuda')")
        page.locator(".wb-report summary").click()
        expect(page.locator(".wb-report")).to_contain_text("the kernel has no reduction")
        expect(page.locator(".is-current + .wb-step-reason")).not_to_be_empty()
        page.keyboard.press("Control+z")
        expect(current).to_contain_text("out_of_bounds('clamp'")

        page.get_by_text("Auto-schedule").click()
        press(page, "Tune")
        expect(page.locator('.wb-results[data-run="2"]')).to_contain_text("✓ Tuned")
        expect(page.locator(".is-current ~ .wb-report")).to_be_visible()
        press(page, "Compare")
        press(page, "Time both")
        expect(page.locator(".wb-times [data-verdict]")).to_have_count(2)
