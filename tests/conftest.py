import gc

import pytest

from workbench.analysis.verify import verify
from workbench.backends.cuda import toolkit
from workbench.ir.history import History


@pytest.fixture(autouse=True, scope="session")
def verify_each_step():
    """Check the invariants of the IR after each step that any test takes."""
    append = History.append

    def verified(history, taken, *args, **kwargs):
        verify(taken.after, since=history.state)
        return append(history, taken, *args, **kwargs)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(History, "append", verified)
        yield


@pytest.fixture(scope="module")
def browser():
    """Chromium, for `support.light_host.shown` or for JupyterLab."""
    from support.lab import running_chromium

    with running_chromium() as running:
        yield running


@pytest.fixture(params=["runtime called", "runtime inlined"])
def either_checker(request, monkeypatch):
    """Check as a short run does, and then as a long one does."""
    if request.param == "runtime inlined":
        monkeypatch.setattr("workbench.backends.checker.checked_run._STATEMENTS_PER_INLINED_SITE", 0)


def pytest_collection_finish():
    """Searching the imported libraries for garbage again and again would take a fifth of the suite's time."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(50_000, 20, 20)


def pytest_sessionfinish():
    """On exit, pytest searches for garbage several times, which takes so long that xdist interrupts it."""
    gc.freeze()


def pytest_addoption(parser):
    about = "run the real nvFuser: these interpreters, apart by spaces, or if empty each installed release"
    parser.addoption("--nvfuser", metavar="PYTHONS", help=about)


def pytest_runtest_setup(item):
    if item.get_closest_marker("nvfuser") and item.config.getoption("nvfuser") is None:
        pytest.skip("`make test-nvfuser` runs the real nvFuser")
    if item.get_closest_marker("gpu") and not toolkit.can_use_gpu():
        pytest.skip("there is no NVIDIA GPU that CUDA can serve")
    if item.get_closest_marker("numba_cuda") and not toolkit.is_installed():
        pytest.skip("numba-cuda is not installed")


@pytest.fixture(
    params=[
        "cpu",
        pytest.param("simulator", marks=pytest.mark.numba_cuda),
        pytest.param("cuda", marks=pytest.mark.gpu),
    ]
)
def backend(request):
    """Each back end that runs a kernel."""
    return request.param
