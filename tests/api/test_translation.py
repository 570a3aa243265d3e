"""The manual's table of other compilers' names, and the errors that quote it."""

import inspect
import re

import pytest

import workbench as wb
from workbench.api.translation import rows


@pytest.fixture
def owners():
    f = wb.Fusion()
    t = f.input("x", (4, 8))
    return {"wb": wb, "f": f, "t": t, "a": t.axis(0)}


def test_each_of_our_calls_in_the_table_exists_with_its_keywords(owners):
    assert {row.compiler for row in rows()} == {"nvFuser in C++", "nvFuser in Python", "TVM", "Halide"}
    for row in rows():
        assert all(re.match(r"(wb|f|t|a)[.[]", call) for call in row.ours)
        text = " ".join([*row.ours, row.note])
        for owner, name, arguments in re.findall(r"\b(wb|f|t|a)\.(\w+)(\([^)]*)?", text):
            member = getattr(owners[owner], name)
            if keywords := re.findall(r"(\w+)=", arguments):
                inspect.signature(member).bind_partial(**dict.fromkeys(keywords))


@pytest.mark.parametrize(
    ("owner", "name", "advice"),
    [
        ("t", "computeAt", "t.replay_and_inline("),
        ("f", "inlineMost", "f.inline_most("),
        ("wb", "inlineMost", "f.inline_most("),
        ("wb", "inline_most", "f.inline_most("),
        ("wb", "TransformPropagator", "t.propagate("),
        ("f", "define_tensor", "f.input("),
        ("a", "isBroadcast", "a.kind"),
        ("t", "vectorize", '"Vectorize"'),
        ("t", "gpu_threads", '"TIDx"'),
        ("t", "tensorize", "has no equivalent"),
    ],
)
def test_a_name_from_another_compiler_is_answered_with_ours(owners, owner, name, advice):
    with pytest.raises(AttributeError, match=re.escape(advice)):
        getattr(owners[owner], name)


@pytest.mark.parametrize("owner", ["wb", "f", "t", "a"])
def test_any_other_name_gets_the_usual_error(owners, owner):
    with pytest.raises(AttributeError, match=r"has no attribute 'splitt'$") as caught:
        owners[owner].splitt  # noqa: B018
    assert caught.value.obj is owners[owner]  # from which Python suggests the nearest name
