"""nvFuser's CUDA beside ours."""

import pytest

import workbench as wb
from support.clicking import expect, press
from support.cuda import cuda_log
from support.light_host import shown


@pytest.fixture
def f():
    return wb.paste(cuda_log("transpose_bcast").replace("__barrier_sync(0);", "// <b>gone</b>"))


@pytest.mark.browser
def test_a_fault_and_a_difference_lead_to_their_lines(browser, bench, f):
    [race] = f.check(kernel="nvfuser").problems
    with shown(browser, bench) as page:
        press(page, "nvFuser", "tab")
        expect(page.locator(".wb-cuda-remark[data-tone=error]")).to_contain_text(f"race, line {race.line}")
        theirs, ours = page.locator(".wb-cuda-pane").all()
        expect(theirs.locator(".is-faulty")).to_have_attribute("data-line", str(race.line))
        expect(theirs).to_contain_text("// <b>gone</b>")
        expect(ours).to_contain_text("syncthreads")
        page.locator(".wb-cuda-remark[data-tone=note]").click()
        expect(theirs.locator(".is-lit.is-different")).to_be_in_viewport()
        expect(page.get_by_role("button", name="Hide")).to_be_in_viewport(ratio=1)
