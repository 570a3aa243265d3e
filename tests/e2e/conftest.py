import pytest

from support.lab import find_chromium, running_lab


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    pytest.importorskip("jupyterlab")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        if find_chromium(playwright) is None:
            pytest.skip("No Chromium was found. Install one, or run `playwright install chromium`.")
        with running_lab(playwright, tmp_path_factory.mktemp("lab")) as running:
            yield running
