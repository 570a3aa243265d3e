import pytest

from support.lab import Lab, running_server


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    pytest.importorskip("jupyterlab")
    with running_server(tmp_path_factory.mktemp("lab")) as running:
        yield running


@pytest.fixture(scope="module")
def lab(browser, server):
    return Lab(browser, *server)
