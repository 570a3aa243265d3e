"""Runs the notebooks, for the tests and for `make notebooks`, which stores their outputs."""

import os
import re
import shutil
import sys
import tempfile
from pathlib import Path

import nbformat
from nbclient import NotebookClient
from traitlets.config import Config

from support.lab import ROOT, private_environment

FOLDER = ROOT / "notebooks"
NOTEBOOKS = sorted(path for path in FOLDER.rglob("*.ipynb") if ".ipynb_checkpoints" not in path.parts)
WIDGET = "application/vnd.jupyter.widget-view+json"
_METADATA = {
    "kernelspec": {"display_name": "Python 3 (ipykernel)", "language": "python", "name": "python3"},
    "language_info": {"name": "python"},
}


def read(path):
    return nbformat.read(path, as_version=4)


def outputs(notebook):
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


def is_progress_bar(output):
    """A slow machine shows a bar for a moment. JupyterLab removes it, but a stored notebook would keep it."""
    return bool(re.match(r"[\w ]+: +\d+%\|", output.get("data", {}).get("text/plain", "")))


def run(path):
    """The notebook with fresh outputs, from a run in a copy of its folder. An error in a cell raises."""
    notebook = read(path)
    with tempfile.TemporaryDirectory() as scratch:
        copy = shutil.copytree(FOLDER, Path(scratch, "notebooks"))
        client = NotebookClient(
            notebook,
            config=Config(KernelManager={"transport": "ipc", "ip": str(Path(scratch, "kernel"))}),
            timeout=300,
            record_timing=False,
            store_widget_state=False,
            coalesce_streams=True,
            resources={"metadata": {"path": copy / path.parent.relative_to(FOLDER)}},
        )
        return client.execute(env=os.environ | private_environment(Path(scratch)))


def complaints(notebook):
    """What a reader would see in red, and what the prose relies on that a cell no longer says."""
    found = [output.text for output in outputs(notebook) if output.get("name") == "stderr"]
    for cell in notebook.cells:
        texts = (o.get("text") or o.get("data", {}).get("text/plain", "") for o in cell.get("outputs", []))
        said = " ".join(" ".join(texts).split())
        missing = [words for words in cell.metadata.get("says", []) if words not in said]
        found += [f"Cell {cell.execution_count} does not say {words!r}." for words in missing]
    return found


def refresh(path):
    notebook = run(path)
    notebook.metadata = nbformat.from_dict(_METADATA)
    for cell in (cell for cell in notebook.cells if "outputs" in cell):
        cell.outputs = [output for output in cell.outputs if not is_progress_bar(output)]
    for output in outputs(notebook):
        output.get("data", {}).pop(WIDGET, None)  # with no kernel it is an error; its text stays
        if svg := output.get("data", {}).get("image/svg+xml"):  # the widget's id is new in each run
            output.data["image/svg+xml"] = re.sub(r' data-saved-for="\w+"', "", svg)
    nbformat.write(notebook, path)
    print(f"{path.relative_to(ROOT)}: {path.stat().st_size // 1000} kB", *complaints(notebook), sep="\n")


if __name__ == "__main__":
    for path in [Path(name).resolve() for name in sys.argv[1:]] or NOTEBOOKS:
        refresh(path)
