from xml.etree import ElementTree

import pytest

from support import examples


def words(svg):
    """What a picture says. Where it says it may change with the version of Graphviz."""
    return sorted(filter(None, map(str.strip, ElementTree.fromstring(svg).itertext())))


@pytest.mark.parametrize(
    "page", [x for x in examples.PAGES if examples.has_examples(x)], ids=lambda x: x.name
)
def test_the_examples_give_the_output_and_the_pictures_that_a_page_shows(page):
    for path, svg in examples.run(page).items():
        assert words(path.read_text("utf-8")) == words(svg), f"{path.name} is out of date: run make pictures"


def test_a_page_runs_in_order_and_draws_each_picture_where_it_stands(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        '```python\nn = 1\n```\n![first](a.svg "str(n)")\n'
        '```pycon\n>>> n += 1\n```\n![second](b.svg "str(n)")\n'
    )
    assert {path.name: text for path, text in examples.run(page).items()} == {"a.svg": "1", "b.svg": "2"}


def test_a_wrong_output_is_reported_with_its_line(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("# Title\n\n```pycon\n>>> 1 + 1\n3\n```\n")
    with pytest.raises(AssertionError, match=r'page.md", line 4'):
        examples.run(page)
