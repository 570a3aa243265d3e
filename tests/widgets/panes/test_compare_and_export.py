"""Two states side by side, and the files that a fusion can be taken away as."""

import json

import pytest

import workbench as wb
from support.driving import ask, text
from workbench_widgets.panes.compare import comparison


def before_inlining(f):
    f.goto(f.step - 1)


def test_two_branches_are_compared_by_their_kernels(bench, f):
    first, nests = f.step, [f.kernel().loop_nest]
    before_inlining(f)
    f.inline_most("consumer_aware")
    nests.append(f.kernel().loop_nest)
    shown = ask(bench, "comparison", listing="loop_nest", left=None, right=f.step)
    assert (shown["chosen"], shown["pictures"][1]) == ([first, f.step], f.svg())
    for side, nest in enumerate(nests, 1):
        assert [text(row[side]) for row in shown["rows"] if row[side] is not None] == nest.splitlines()
    assert f["scale"]._id in shown["differing"][0]
    assert f["x"]._id not in shown["differing"][0]
    assert any(differs for differs, _, _ in shown["rows"])
    same = ask(bench, "comparison", listing="source", left=f.step, right=f.step)
    assert not any(differs for differs, _, _ in same["rows"])


def test_the_script_rebuilds_the_present_state(bench, f):
    script, names = ask(bench, "file", kind="py").decode(), {}
    exec(script, names)
    assert names["f"].describe() == f.describe()
    assert "\n".join(map(text, ask(bench, "script"))) == script.rstrip()


def test_the_html_file_holds_each_state_and_no_name_can_end_its_script(bench, f):
    f["y"].rename("</script><script>alert(1)</script>")
    page = ask(bench, "file", kind="html").decode()
    assert page.count("</script>") == 2
    data = json.loads(page.split('type="application/json">')[1].split("</script>")[0])
    for number, step in enumerate(data["steps"]):
        f.goto(number)
        assert "".join(data["pieces"][piece] for piece in step["svg"]) == f.svg()


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (lambda x: x * 2, lambda x: x * 3),
        (lambda x: wb.compute((4,), lambda i: x[i + 1]), lambda x: wb.compute((4,), lambda i: x[i + 2])),
        (lambda x: wb.pad(x, [1, 0]), lambda x: wb.pad(x, [0, 1])),
        (lambda x: wb.neg(x).split(0, 3), lambda x: wb.neg(x).split(0, 3, tail="shift_inwards")),
    ],
)
def test_only_the_tensor_that_differs_in_a_constant_or_a_tail_is_shaded(one, other):
    f, ends = wb.Fusion(), []
    x = f.input("x", (8,))
    for make in (one, other):
        f.goto(1)
        f.output(wb.exp(make(x)))
        ends.append(f.step)
    assert comparison(f, "exact", "loop_nest", *ends)["differing"] == ([1], [1])
