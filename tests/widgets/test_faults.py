"""From a fault to where it can be seen, and from a text with no program to an example."""

from contextlib import closing

import pytest

import workbench as wb
from support.clicking import expect, press
from support.driving import ask, paste, select, send
from support.lab import ROOT
from support.light_host import shown
from workbench.inspector import CaseStudy
from workbench_widgets import gallery

BIASED = """
auto a = makeConcreteTensor({6, 4});
auto b = makeConcreteTensor({4, 8});
auto bias = makeConcreteTensor({6});
fusion.addInput(a);
fusion.addInput(b);
fusion.addInput(bias);
auto product = sum(mul(broadcast(a, {false, false, true}), broadcast(b, {true, false, false})), {1});
auto out = add(product, broadcast(bias, {false, true}));
fusion.addOutput(out);
"""


@pytest.mark.browser
def test_threads_opens_on_a_missing_sync_and_forgets_it_once_fixed(browser):
    f = wb.Fusion()
    t = wb.neg(f.input("x", (64, 3)), name="t").split(0, 20).parallelize(0, "TIDx")
    f.output(wb.exp(t, name="y")).parallelize(1, "TIDy")
    with closing(f.explore()) as bench, shown(browser, bench) as page:
        crossing, mapped = page.locator(".wb-crossing"), page.get_by_label("Mapped tensor")
        press(page, "Threads", "tab")
        expect(crossing).to_contain_text(
            "t[20, 0] is written at TIDx = 1, TIDy = 0 and read at TIDx = 0, TIDy = 0"
        )
        assert page.locator(".wb-results-body").evaluate("pane => pane.scrollTop") > 300  # to row 20
        mapped.select_option(label="y")
        expect(page.locator(".wb-paging")).to_contain_text("y[64, 3]")
        expect(crossing).to_be_hidden()

        page.locator(".wb-run").click()
        press(page, "Show both threads")
        expect(crossing).to_be_visible()
        press(page, "Result", "tab")
        fix = page.locator(".wb-results .wb-offer").first
        fix.hover()  # which scrolls to it, and finds it again if a repaint replaces it
        expect(fix).to_contain_text("Shared memory per block goes from 0 B to")
        press(page, "f['t'].set_memory('shared')")
        press(page, "Threads", "tab")
        expect(page.locator(".wb-results")).to_have_attribute("aria-busy", "false")
        expect(crossing).to_be_hidden()
        expect(page.get_by_label("Shade by")).to_have_value("thread")


@pytest.mark.browser
def test_a_text_with_no_program_leads_to_an_example_and_to_the_gallery(browser, bench):
    paste(bench, "Why is the inner half of this broadcast promoted?\n\n  b\n / \\\n8   1")
    with shown(browser, bench) as page:
        expect(page.locator(".wb-notices")).to_contain_text("notebooks/cases/needless_promotion.ipynb")
        press(page, "Open the Promotion example")
        expect(page.locator(".wb-now")).to_contain_text("f['scale'].inline_at(1)")
        assert [problem.kind for problem in bench.fusion.diagnostics()] == ["needless-promotion"]
        paste(bench, "Only words.")
        press(page, "See the gallery")
        expect(page.locator(".wb-gallery")).to_be_visible()


def test_each_case_study_has_its_notebook_and_its_example():
    for case in CaseStudy:
        assert (ROOT / case.path).is_file()
        assert gallery.CASE_STUDIES[case] in gallery.GALLERY


def test_a_thread_on_allocation_order_opens_on_the_order_of_its_output(bench):
    paste(bench, BIASED)
    assert bench._view.pane == "schedule"
    paste(bench, f"The allocation order of the output is not what I expect.\n```cpp{BIASED}```")
    first = bench._view.why[0]
    assert (bench._view.pane, first["title"]) == ("why", "Allocation order")
    assert "would give out the order [1, 0]. out follows bias" in first["text"]
    assert "in the order [1, 0]" in ask(bench, "fix_cost", offer=first["fixes"][0]["offer"])

    for strides in [(4, 24), (32, 4)]:  # the faulty rule, and then the present one, which fixes it
        send(bench, "fix", offer=bench._view.why[0]["fixes"][0]["offer"])
        assert bench.fusion.run(backend="reference")[0].strides == strides
    assert bench._view.why[0]["fixes"] == []


def test_an_order_is_mentioned_only_where_inference_would_change_it():
    for order, is_mentioned in [((0, 1), False), ((1, 0), True)]:
        f = wb.Fusion()
        f.output(wb.exp(f.input("x", (4, 6), order=order), name="y"))
        with closing(f.explore()) as bench:
            select(bench, "y")
            assert ("Allocation order" in dict(ask(bench, "facts", tensor=1))) == is_mentioned
