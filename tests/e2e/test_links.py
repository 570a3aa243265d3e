"""Every relative link in the manual and the notebooks leads to a file, and to a heading if it names one."""

import json
import re
from collections import Counter
from functools import cache
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

from support.paths import ROOT

PATTERNS = ("*.md", "binder/*.md", "docs/**/*.md", "notebooks/**/*.md", "notebooks/**/*.ipynb")
FILES = sorted(x for pattern in PATTERNS for x in ROOT.glob(pattern) if ".ipynb_checkpoints" not in x.parts)
each_file = pytest.mark.parametrize("file", FILES, ids=lambda file: file.relative_to(ROOT).as_posix())


@cache
def tokens(file):
    text = file.read_text("utf-8")
    if file.suffix == ".ipynb":
        cells = json.loads(text)["cells"]
        text = "\n\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "markdown")
    return MarkdownIt().enable("table").parse(text)


def links(file):
    """The file and the anchor of each relative link or picture."""
    spans = (span for token in tokens(file) for span in token.children or ())
    urls = (urlsplit(url) for span in spans if (url := span.attrs.get("href") or span.attrs.get("src")))
    return [
        ((file.parent / unquote(url.path)).resolve() if url.path else file, unquote(url.fragment))
        for url in urls
        if not url.scheme
    ]


def headings(file):
    return [
        "".join(span.content for span in text.children if span.type in ("text", "code_inline"))
        for opening, text in zip(tokens(file), tokens(file)[1:], strict=False)
        if opening.type == "heading_open"
    ]


def github_anchors(file):
    counts = Counter(re.sub(r"[^\w\- ]", "", text.lower()).replace(" ", "-") for text in headings(file))
    return {f"{slug}-{k}" if k else slug for slug, count in counts.items() for k in range(count)}


def jupyter_anchors(file):
    """JupyterLab keeps a heading's capitals and punctuation, so GitHub's anchor has to be written out."""
    written = re.findall(r'<a id="([^"]+)"></a>', file.read_text("utf-8"))
    return {*written, *(text.replace(" ", "-") for text in headings(file))}


@each_file
def test_links_lead_to_files_and_headings(file):
    assert [target for target, _ in links(file) if not target.is_file()] == []
    anchored = [(target, anchor) for target, anchor in links(file) if anchor]
    assert [f"{to.name}#{anchor}" for to, anchor in anchored if anchor not in github_anchors(to)] == []


def test_the_anchors_that_notebooks_link_to_work_in_jupyterlab():
    found = [link for file in FILES if file.suffix == ".ipynb" for link in links(file)]
    missing = {(to.name, anchor) for to, anchor in found if anchor and anchor not in jupyter_anchors(to)}
    assert not missing, 'Write <a id="the-anchor"></a> above each of these headings.'


def test_every_page_is_in_the_navigation():
    entries = re.findall(r"^   (?:.*<)?([\w/-]+)>?$", (ROOT / "docs/navigation.rst").read_text(), re.M)
    pages = [*(ROOT / "docs").rglob("*.md"), *(ROOT / "docs/api").glob("*.rst")]
    names = {page.relative_to(ROOT / "docs").with_suffix("").as_posix() for page in pages}
    assert names - {"index", *entries} == set()
