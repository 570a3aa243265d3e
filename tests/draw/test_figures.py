"""Pictures and text to take away: a bare figure, the PNG, and the Markdown of an issue."""

import io
import re

import matplotlib.colors
import matplotlib.image
import numpy as np
import pytest
from markdown_it import MarkdownIt

import workbench as wb
from support.pictures import SVG, Drawn
from support.round_trips import built_by

STOPPED = "auto a = makeSymbolicTensor(2);\nfusion.addInput(a);\nauto b = set(a);\nb->split(7, 4);"


def stuck(name="scale"):
    f = wb.Fusion()
    row, x = f.input("row", (1, 20)), f.input("x", (6, 20))
    scale = wb.exp(row, name=name)
    f.output(x * scale + wb.broadcast(wb.squeeze(scale, [0], name="flat"), [True, False]))
    f.inline_most()
    return f


def test_a_bare_figure_has_the_cards_and_nothing_else():
    f = wb.paste(STOPPED)
    whole, bare = Drawn(f), Drawn(f, bare=True)
    assert bare.cards == whole.cards
    assert bare.words == " ".join(bare.cards.values())
    assert ("paste stopped" in f.dot(), "paste stopped" in f.dot(bare=True)) == (True, False)


def test_the_png_is_the_svg_at_twice_the_size():
    f = stuck()
    drawn, pixels = Drawn(f, bare=True), matplotlib.image.imread(io.BytesIO(f.png(bare=True)))
    assert pixels.shape[:2] == tuple(2 * int(drawn.root.get(side)) for side in ("height", "width"))
    left, top, *_ = map(float, drawn.root.get("viewBox").split())
    for name, card in drawn.groups.items():
        for cell in card.iterfind(f".//*[@data-axis]/{SVG}rect"):
            x, y, width, height = (float(cell.get(key)) for key in ("x", "y", "width", "height"))
            x, y = 2 * (x + drawn.boxes[name][0] - left), 2 * (y + drawn.boxes[name][1] - top)
            patch = pixels[int(y) + 6 : int(y + 2 * height) - 6, int(x) + 30 : int(x + 2 * width) - 6, :3]
            fill = matplotlib.colors.to_rgb(cell.get("fill"))
            np.testing.assert_allclose(np.median(patch, axis=(0, 1)), fill, atol=0.01)
            assert np.abs(patch - fill).max() > 0.4  # its text


def sections(text):
    """The headings and the fenced blocks, as a Markdown parser sees them. There must be nothing else."""
    tokens = MarkdownIt().parse(text)
    assert {x.type for x in tokens} <= {"heading_open", "inline", "heading_close", "fence", "html_block"}
    assert all(
        re.fullmatch(r"</?details>(<summary>\d+ lines</summary>)?\n?", x.content)
        for x in tokens
        if x.type == "html_block"
    )
    titles, blocks = ([x.content for x in tokens if x.type == kind] for kind in ("inline", "fence"))
    return dict(zip(titles, blocks, strict=True))


@pytest.mark.parametrize("name", ["scale", "``` # @all <img src=x> ````"])
def test_the_markdown_has_a_reproducer_that_runs_the_diagnosis_and_the_ir(name):
    f = stuck(name)
    found = sections(f.markdown())
    assert list(found) == ["Reproducer", "Diagnosis", "IR"]
    assert built_by(found["Reproducer"]).describe() == f.describe()
    assert f.why(f[name]).message in " ".join(found["Diagnosis"].split())
    assert "The values were not checked." in found["Diagnosis"]
    assert found["IR"].strip() == f.ir().strip()


def test_the_markdown_gives_the_faults_of_lowering_and_a_checks_verdict():
    f = wb.Fusion()
    t = wb.exp(f.input("x", (8, 8)), name="t").parallelize(0, "TIDx")
    f.output(wb.neg(t)).parallelize(1, "TIDx")
    [problem, *_] = f.kernel().problems
    assert f"{problem.kind}: {problem.message}" in " ".join(sections(f.markdown())["Diagnosis"].split())
    t.set_memory("shared")
    assert sections(f.markdown(f.check()))["Diagnosis"].startswith("ok: The values equal the reference's")


def test_a_pasted_text_is_the_reproducer_until_a_step_is_added():
    text = f"It fails:\n```cpp\n{STOPPED}\n```\n"
    f = wb.paste(text)
    found = sections(f.markdown())
    assert found["Reproducer"] == text
    assert found["Diagnosis"].startswith(
        "Line 1 reports: It fails:\n\npaste-stopped: The paste stopped at line 6"
    )
    f["b"].split(0, 4)
    assert re.match(r"(?s)# INCOMPLETE.*b\.split\(0, 4\)", sections(f.markdown())["Reproducer"])


def test_a_long_ir_is_cut_to_what_an_issue_can_hold():
    f = wb.Fusion()
    x = f.input("x", (2, 3, 4, 5))
    for _ in range(400):
        x = wb.neg(x)
    f.output(x)
    assert len(text := f.markdown()) < 65_536 < len(f.ir()) * 2
    assert sections(text)["IR"].endswith("more lines, which f.ir() prints\n")
