"""Asking the real Halide from the widget."""

import pytest

import workbench as wb
from support.clicking import a_step, expect, press
from support.light_host import shown
from workbench.compilers.staged.session import SESSIONS

pytestmark = pytest.mark.skipif(not SESSIONS["halide"].is_installed, reason="needs the extra halide")


@pytest.fixture
def f():
    f = wb.Fusion()
    image, k = f.input("image", (34, 18)), wb.reduce_axis(3)
    across = wb.compute((34, 16), lambda y, x: image[y, x] + image[y, x + 2], name="across")
    down = f.output(wb.compute((32, 16), lambda y, x: wb.sum(across[y + k, x], k), name="down"))
    across.compute_at(down.split(0, 8), 1)
    down.parallelize(3, "Vectorize").split(2, 4)
    return f


@pytest.mark.browser
def test_from_halides_refusal_to_its_step_and_to_its_loops_before_that(browser, bench, f):
    with shown(browser, bench) as page:
        body = page.locator(".wb-results-body")

        def ask_halide():
            page.get_by_text("Ask a compiler", exact=True).click()
            press(page, "Ask Halide")

        ask_halide()
        expect(body).to_contain_text("It goes wrong at step 7")
        expect(body).to_contain_text("race condition")
        with a_step(page):
            press(page, "Go to it")
        assert f.step == 7

        f.goto(6)
        ask_halide()
        expect(body).to_contain_text("its results match the reference")
        expect(page.locator(".wb-opinion")).to_contain_text("produce across")
        expect(body).to_contain_text("float32[160]")
