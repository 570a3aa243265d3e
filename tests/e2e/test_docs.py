import doctest
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def examples(page, language="python"):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {}
    for example in examples(page):
        exec(compile(example, page.name, "exec"), namespace)
    assert "wb" in namespace


@pytest.mark.parametrize(
    "page", [page for page in PAGES if examples(page, "pycon")], ids=lambda page: page.name
)
def test_the_transcripts_give_what_they_show(page):
    transcript = doctest.DocTestParser().get_doctest(
        "\n".join(examples(page, "pycon")), {}, page.name, None, 0
    )
    assert doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(transcript).failed == 0


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#\s]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
