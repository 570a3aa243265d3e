"""The site that `make docs` builds."""

import inspect
import json
import re
import subprocess
import sys

import workbench as wb
from support.paths import ROOT


def public_names():
    """Each name with its object. The goals are documented under their module's full name."""
    found = {f"workbench.{name}": getattr(wb, name) for name in wb.__all__ if name != "goals"}
    for owner in (wb.Fusion, wb.Tensor, wb.AbstractTensor, wb.Exercise):
        members = (name for name in dir(owner) if not name.startswith("_"))
        found |= {f"workbench.{owner.__name__}.{name}": getattr(owner, name) for name in members}
    for name, goal in inspect.getmembers(wb.goals, inspect.isfunction):
        if goal.__module__ == wb.goals.__name__ and not name.startswith("_"):
            found[f"{goal.__module__}.{name}"] = goal
    return found


def test_every_public_name_has_a_docstring():
    assert [name for name, value in public_names().items() if not value.__doc__] == []


def test_the_site_builds_with_every_public_name_and_needs_no_network(tmp_path):
    command = [sys.executable, "-m", "sphinx", "--quiet", "--fail-on-warning", "--conf-dir", "docs", "."]
    built = subprocess.run([*command, tmp_path], cwd=ROOT, capture_output=True, text=True, check=False)
    assert built.returncode == 0, built.stderr

    html = "".join(page.read_text("utf-8") for page in tmp_path.rglob("*.html"))
    assert set(public_names()) - set(re.findall(r' id="([\w.]+)"', html)) == set()
    assert re.findall(r'<(?:script|link|img)\b[^>]*(?:src|href)="(?:https?:)?//[^"]*', html) == []

    script = (tmp_path / "searchindex.js").read_text("utf-8")
    index = json.loads(script.removeprefix("Search.setIndex(").removesuffix(")"))
    titled = [places for title, places in index["alltitles"].items() if "computeAt" in title]
    assert "docs/reference/translation" in {index["docnames"][page] for x in titled for page, _ in x}
