"""A real JupyterLab and Notebook 7 on loopback, driven by Chromium."""

import json
import os
import secrets
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import nbformat
import pytest

ROOT = Path(__file__).parents[2]
TOUR = ROOT / "notebooks" / "00_tour.ipynb"
PATIENCE_MS = 90_000

_NO_LOOKUPS = [
    "--LabApp.news_url=None",
    "--LabApp.extension_manager=readonly",
    "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
]
_EXPOSED = [f"--{app}.expose_app_in_browser=True" for app in ("LabApp", "JupyterNotebookApp")]
_QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
_FOLDERS = [
    "JUPYTER_CONFIG_DIR",
    "JUPYTER_DATA_DIR",
    "JUPYTER_RUNTIME_DIR",
    "JUPYTERLAB_SETTINGS_DIR",
    "JUPYTERLAB_WORKSPACES_DIR",
    "IPYTHONDIR",
]


def find_chromium(playwright):
    names = ("chromium", "chromium-browser", "google-chrome")
    candidates = [*map(shutil.which, names), playwright.chromium.executable_path]
    return next((path for path in candidates if path and Path(path).exists()), None)


def private_environment(folder):
    """So that Jupyter neither reads nor changes the user's own settings, and its kernel is this Python."""
    return {
        **{name: str(folder / f".{name.lower()}") for name in _FOLDERS},
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
        "PYTHONPATH": os.pathsep.join([str(ROOT), str(ROOT / "widgets")]),
    }


@contextmanager
def running_chromium():
    """Playwright runs an event loop in this thread meanwhile, so it must not outlast a test module."""
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        if (path := find_chromium(playwright)) is None:
            pytest.skip("No Chromium was found. Install one, or run `playwright install chromium`.")
        with playwright.chromium.launch(executable_path=path, args=_QUIET) as browser:
            yield browser


@contextmanager
def running_server(folder):
    """What `Lab` needs to know of a Jupyter server in this folder."""
    token, environment = secrets.token_hex(16), os.environ | private_environment(folder)
    command = [
        sys.executable,
        "-m",
        "jupyterlab",
        "--no-browser",
        "--allow-root",
        "--ip=127.0.0.1",
        "--port=0",
    ]
    command += [f"--IdentityProvider.token={token}", *_EXPOSED, *_NO_LOOKUPS]
    settings = Path(environment["JUPYTERLAB_SETTINGS_DIR"]) / "@jupyterlab" / "apputils-extension"
    settings.mkdir(parents=True)
    (settings / "notification.jupyterlab-settings").write_text('{"fetchNews": "false"}')
    with (folder / "server.log").open("w") as log:
        server = subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log)
    try:
        port = _wait_for_port(server, folder, Path(environment["JUPYTER_RUNTIME_DIR"]))
        yield folder, f"127.0.0.1:{port}", token
    finally:
        server.terminate()
        server.wait()


def _wait_for_port(server, folder, runtime):
    deadline = time.monotonic() + PATIENCE_MS / 1000
    while server.poll() is None and time.monotonic() < deadline:
        if "is running at" in (folder / "server.log").read_text():
            time.sleep(0.2)
            return json.loads(next(runtime.glob("jpserver-*.json")).read_text())["port"]
        time.sleep(0.1)
    raise RuntimeError(f"JupyterLab did not start:\n{(folder / 'server.log').read_text()}")


class Lab:
    def __init__(self, browser, folder, host, token):
        self.browser, self.folder, self.host, self.token = browser, folder, host, token

    @contextmanager
    def notebook(self, *cells, size=(1440, 900), app="lab/tree", first_script=""):
        """A page in which these cells have been started. On leaving, it must have been self-contained.

        With `app="notebooks"` it is in Notebook 7. `first_script` runs before any of the page's own.
        """
        name = f"{secrets.token_hex(4)}.ipynb"
        metadata = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
        made = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)), metadata=metadata)
        nbformat.write(made, self.folder / name)
        requests, errors = [], []
        with self.browser.new_context(viewport={"width": size[0], "height": size[1]}) as context:
            context.set_default_timeout(PATIENCE_MS)
            page = context.new_page()
            page.on("request", lambda request: requests.append(urlsplit(request.url)))
            page.on("pageerror", lambda error: errors.append(error.stack or ""))
            page.add_init_script(first_script)
            self.open(page, name, app)
            command(page, "notebook:run-all-cells")
            yield page
            ours = [stack for stack in errors if "blob:" in stack or "workbench/" in stack]
            page.evaluate("jupyterapp.shell.currentWidget.sessionContext.shutdown()")
        assert {url.netloc for url in requests if url.scheme not in ("blob", "data")} == {self.host}
        assert not ours, "\n".join(ours)

    def open(self, page, name, app="lab/tree"):
        page.goto(f"http://{self.host}/{app}/{name}?token={self.token}&reset")
        page.wait_for_function(
            "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status === 'idle'"
        )
        page.wait_for_selector("#jupyterlab-splash", state="detached")


def command(page, name, **arguments):
    page.evaluate("([name, args]) => { jupyterapp.commands.execute(name, args) }", [name, arguments])


def set_theme(page, theme):
    command(page, "apputils:change-theme", theme=f"JupyterLab {theme}")
    page.wait_for_selector(f"body[data-jp-theme-name='JupyterLab {theme}']", state="attached")
    page.wait_for_selector("#jupyterlab-splash", state="detached")


def tour_cells():
    """The tour's first cell, which loads the extension, and its last, which opens the workbench."""
    code = [cell.source for cell in nbformat.read(TOUR, as_version=4).cells if cell.cell_type == "code"]
    return [code[0], code[-1]]
