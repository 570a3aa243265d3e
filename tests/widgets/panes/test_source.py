"""Pasted TVM and Halide, and the prose around them."""

import pytest

from support.driving import gathered_product, send, text
from workbench_widgets.gallery import example


@pytest.fixture
def f():
    return gathered_product()


def test_the_prose_of_a_thread_with_no_fences_is_not_shown_as_code(bench):
    code = example("TVM")._history.source.text
    first, last = "This is slow for me, and I can't see why:", "close for now if there is no reply"
    send(bench, "paste", text=f"{first}\n\n{code}\n{last}", inlining="classic", pick="0", sizes="")
    assert [text(x["code"]) for x in bench._view.source if "prose" in dict(x["code"])] == [first, last]


@pytest.mark.parametrize(
    ("title", "last", "keyword"),
    [("TVM", "s[rows].bind(lane", "lambda"), ("Halide", "slope.store_at", "int16_t")],
)
def test_a_pasted_schedule_is_lit_line_by_line_in_its_own_language(bench, title, last, keyword):
    send(bench, "example", title=title)
    source = bench._view.source
    assert text(source[bench._view.now["line"] - 1]["code"]).startswith(last)
    assert any(["keyword", keyword] in line["code"] for line in source)


def test_an_issue_in_two_languages_shows_each_in_its_own_and_either_can_be_picked(bench, f):
    tvm, halide = (example(title)._history.source.text for title in ("TVM", "Halide"))
    issue = f"It's slow for me.\n```\n{tvm}```\nSo is this, if it's any help:\n```\n{halide}```\n"
    send(bench, "paste", text=issue, inlining="classic", pick="0", sizes="")
    source = [line["code"] for line in bench._view.source]
    assert list(map(text, source)) == issue.splitlines()
    assert source[0] == [["", "It's slow for me."]]
    comments = [piece for line in source for style, piece in line if style == "comment"]
    assert [comment[0] for comment in comments] == ["#", "/", "/"]
    send(bench, "pick", pick=1)
    assert [is_picked for _, _, is_picked in bench._view.programs] == [False, True]
    assert f.describe() == example("Halide").describe()
