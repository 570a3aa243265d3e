"""The installer, with a stand-in for Python 3.12 whose `venv` and `pip` fetch nothing."""

import platform
import shutil
import sys
from types import SimpleNamespace

import pytest

from workbench import cli
from workbench.compilers.nvfuser import install

pytestmark = pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64"),
    reason="nvFuser has no release for this machine",
)
PYTHON = """#!/bin/sh
case "$1 $2" in
  "--version ") echo Python 3.12.0 ;;
  "-m venv") mkdir -p "$3/bin" && cp "$0" "$3/bin/python" ;;
  "-m pip") echo "$@" > "$0.packages"; exit "${PIP_STATUS:-0}" ;;
esac
"""


@pytest.fixture
def run(nowhere, tmp_path, monkeypatch, capsys):
    python = tmp_path / "python3.12"
    python.write_text(PYTHON)
    python.chmod(0o755)
    monkeypatch.setenv("CXX", "sh")
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=100e9))
    return lambda *words: (
        cli.main(["nvfuser", "install", "--python", str(python), *words]),
        *capsys.readouterr(),
    )


def test_releases_stand_side_by_side_and_the_newest_is_the_default(run):
    status, out, _ = run("--version", "0.2.27.dev20250415")
    assert (status, "about 6 GB" in out.splitlines()[0]) == (0, True)
    assert install.find_python(None) == install.installed()["0.2.27"]
    assert run()[0] == 0
    assert install.find_python(None) == install.installed()["0.2.36"] != install.find_python("0.2.27")
    assert "torch==2.6.0" in install.find_python("0.2.27").with_suffix(".packages").read_text()
    assert "installed already" in run()[1]


def test_a_failed_or_killed_install_leaves_nothing_that_looks_whole(run, monkeypatch):
    monkeypatch.setenv("PIP_STATUS", "1")
    status, _, err = run()
    assert (status, "nothing was installed" in err) == (1, True)
    assert [path for path in install.home().iterdir() if path.is_dir()] == []

    (install.home() / ".0.2.36.partial" / "bin" / "python").mkdir(parents=True)
    assert install.installed() == {}
    monkeypatch.delenv("PIP_STATUS")
    assert run()[0] == 0
    assert install.installed()["0.2.36"].is_file()


def test_what_would_fail_later_is_refused_before_the_download(run, monkeypatch):
    assert "Use 0.2.36 or 0.2.27" in run("--version", "../1.0")[2]
    assert "needs Python 3.12" in run("--python", "/no/such/python")[2]
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=2e9))
    assert "only 2.0 GB free" in run()[2]
    assert install.installed() == {}
