"""The Why pane, and the fixes that findings offer."""

from support.driving import notices, select, send, submit, text


def test_a_refusal_offers_its_fix(bench, f):
    select(bench, "scaled", 0)
    submit(bench, "split")
    [notice] = bench._view.notices
    assert notice["axes"] == [f["scaled"]._ir.loop[0]]
    send(bench, "fix", offer=notice["fixes"][0]["offer"])
    submit(bench, "split")
    assert (notices(bench), text(bench._view.now["code"])) == ([], "f['scaled'].split(0, 4)")


def test_why_explains_the_selected_tensor_and_a_fix_is_taken_once(bench, f):
    select(bench, "scale")
    send(bench, "open", pane="why")
    limit, start = bench._view.why[0], f.step
    assert "squeezed by its consumer flat" in limit["text"]
    for _ in range(2):
        send(bench, "fix", offer=limit["fixes"][0]["offer"])
    assert (f.step, f["scale"].inline_position) == (start + 1, 3)
    assert [found["title"] for found in bench._view.why] == ["Inlining", "Promotion"]


def test_why_lists_the_problems_of_the_kernel_with_their_culprits(bench, f):
    f["scale"].parallelize(2, "BIDx")
    send(bench, "open", pane="why")
    shown = [(found["text"], found["tensors"]) for found in bench._view.why if found["tone"] == "error"]
    assert shown == [(problem.message, list(problem.tensors)) for problem in f.kernel().problems] != []


def test_why_says_what_maps_the_last_two_axes_clicked(bench, f):
    send(bench, "open", pane="why")
    select(bench, "x", 0)
    select(bench, "y", 0)
    assert repr(f.why_mapped("x:0", "y:0")) in [found["text"] for found in bench._view.why]
