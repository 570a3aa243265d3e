"""Runs the examples of the manual, for the tests and for `make pictures`, which stores what they draw.

A page's `python` and `pycon` blocks run in order, in one namespace. An image with a title is drawn by the
product: in `![what to see](../images/name.svg "f.svg('loop')")`, the title is evaluated at that place in
the page, and its value is the text of the file. The logs that lie beside a page are in its working directory.
"""

import contextlib
import doctest
import re
import shutil
import sys
import tempfile
from pathlib import Path

from support.paths import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
OPTIONS = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
PART = re.compile(
    r"^```(?P<language>python|pycon)\n(?P<code>.*?)^```"
    r'|^!\[[^\n]*\]\((?P<image>\S+\.svg) "(?P<call>[^\n]+)"\)',
    re.MULTILINE | re.DOTALL,
)


def has_examples(page):
    return PART.search(page.read_text("utf-8")) is not None


def run(page):
    """The text of each picture, by its path. An example that fails, or shows the wrong output, raises."""
    text, namespace, pictures = page.read_text("utf-8"), {}, {}
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        for log in page.parent.glob("*.log"):
            shutil.copy(log, scratch)
        for part in PART.finditer(text):
            line = text.count("\n", 0, part.start()) + 1
            if part["image"]:
                pictures[(page.parent / part["image"]).resolve()] = eval(part["call"], namespace)
            elif part["language"] == "python":
                exec(compile("\n" * line + part["code"], page, "exec"), namespace)
            else:
                _check_transcript(part["code"], namespace, page, line)
    return pictures


def _check_transcript(code, namespace, page, line):
    transcript = doctest.DocTestParser().get_doctest(code, {}, page.name, str(page), line)
    transcript.globs, report = namespace, []
    doctest.DocTestRunner(verbose=False, optionflags=OPTIONS).run(
        transcript, out=report.append, clear_globs=False
    )
    assert not report, "".join(report)


if __name__ == "__main__":
    for page in [Path(name).resolve() for name in sys.argv[1:]] or PAGES:
        if any(part["image"] for part in PART.finditer(page.read_text("utf-8"))):
            for path, svg in run(page).items():
                path.write_text(svg, "utf-8")
                print(path.relative_to(ROOT))
