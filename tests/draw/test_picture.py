import random
import re
import subprocess
import sys
from itertools import pairwise
from xml.etree import ElementTree

import pygraphviz
import pytest

import workbench as wb
from support.pictures import WHOLE
from workbench.analysis.id_model.graphs import Mode
from workbench.draw.style import FILLS
from workbench.ir.transforms import Merge, Split

SVG = "{http://www.w3.org/2000/svg}"
AWKWARD = ["<script>alert(1)</script>", 'a"|{b', "\\N \\G \\", "a:b", "x]]>&amp;", "名前", "<b></b>", "-->"]


def squeezed_and_broadcast():
    f = wb.Fusion()
    row, x = f.input("row", (1, "N")), f.input("x", ("M", "N"))
    scale = wb.exp(row, name="scale")
    shift = wb.broadcast(wb.squeeze(scale, [0], name="flat"), [True, False], name="shift")
    f.output(wb.add(wb.mul(x, scale, name="scaled"), shift, name="y"))
    return f


def words(element):
    return [span.text for span in element.iter(f"{SVG}tspan")]


def cards(f, mode="exact"):
    groups = ElementTree.fromstring(f.svg(mode, **WHOLE)).iterfind(".//*[@data-tensor]")
    return {words(group)[0]: group for group in groups}


class Cell:
    def __init__(self, group):
        box = group.find(f"{SVG}rect")
        self.axis, self.set, self.fill = int(group.get("data-axis")), group.get("data-set"), box.get("fill")
        self.left, self.top = float(box.get("x")), float(box.get("y"))
        self.right, self.bottom = self.left + float(box.get("width")), self.top + float(box.get("height"))
        opening, self.extent, _, _ = words(group)
        self.name = opening.removesuffix("{")


def cells(card):
    return [Cell(group) for group in card.iterfind(".//*[@data-axis]")]


def across(card, edge):
    """The cells along the card's `top` or `bottom`, left to right."""
    all_ = cells(card)
    level = (min if edge == "top" else max)((getattr(cell, edge) for cell in all_), default=0)
    return sorted((cell for cell in all_ if getattr(cell, edge) == level), key=lambda cell: cell.left)


def arrows(f, kind):
    names = list(f._state.names)
    groups = ElementTree.fromstring(f.svg(**WHOLE)).iterfind(f".//*[@class='arrow {kind}'][@data-from]")
    return {(names[int(group.get("data-from"))], names[int(group.get("data-to"))]) for group in groups}


def drawn_by_graphviz(f, capfd):
    picture = pygraphviz.AGraph(string=f.dot()).draw(format="svg", prog="dot")
    assert "Error" not in capfd.readouterr().err  # a broken label does not raise
    return [text.text for text in ElementTree.fromstring(picture).iter(f"{SVG}text")]


def scrambled(seed):
    rng, f = random.Random(seed), wb.Fusion()
    x = f.input("x", (4, 1, "N", 6))
    views = [wb.set, lambda x: wb.permute(x, [2, 0, 3, 1]), lambda x: wb.pad(x, [1, 2, 0, 0, 3, 0])]
    views.append(lambda x: wb.reshape(x, [2, 2, "N", 3, 2]))
    y = f.output(rng.choice(views)(x).rename("y"))
    for _ in range(rng.randrange(9)):
        count, move = len(y._ir.loop), rng.random()
        if move < 0.4 or count < 2:
            y.split(rng.randrange(count), rng.randint(2, 5), inner=rng.random() < 0.7)
        elif move < 0.8:
            y.merge(*rng.sample(range(count), 2))
        else:
            y.reorder(rng.sample(range(count), count))
    return f


@pytest.mark.parametrize("seed", range(120))
def test_any_transforms_can_be_read_back_from_the_card(seed):
    f = scrambled(seed)
    tensor, card = f["y"]._ir, cards(f)["y"]
    drawn = cells(card)
    assert tuple(cell.axis for cell in across(card, "top")) == tensor.root
    assert tuple(cell.axis for cell in across(card, "bottom")) == tensor.loop

    def touching(cell, side):
        gap = (lambda c: cell.top - c.bottom) if side == "above" else (lambda c: c.top - cell.bottom)
        near = [c for c in drawn if 0 < gap(c) < 5 and c.left < cell.right and cell.left < c.right]
        return tuple(c.axis for c in sorted(near, key=lambda c: c.left))

    # Each axis first appears directly under exactly the axes that it was made from, in their order.
    for transform in tensor.transforms:
        for axis in transform.outputs:
            first = min((cell for cell in drawn if cell.axis == axis), key=lambda cell: cell.top)
            assert touching(first, "above") == transform.inputs
        if isinstance(transform, Split | Merge):
            last = max(
                (cell for cell in drawn if cell.axis == transform.inputs[0]), key=lambda cell: cell.top
            )
            assert touching(last, "below") == transform.outputs
    for a in drawn:
        overlapping = [b for b in drawn if a.left < b.right and b.left < a.right]
        assert [b for b in overlapping if a.top < b.bottom and b.top < a.bottom] == [a]


@pytest.mark.parametrize("seed", range(12))
def test_graphviz_draws_every_axis_of_the_dot(seed, capfd):
    f = scrambled(seed)
    shown = " ".join(drawn_by_graphviz(f, capfd))
    assert {axis.name for axis in f._state.axes.values()} <= set(re.findall(r"([\w.]+)\{", shown))


def test_axes_share_a_colour_and_a_number_where_the_mode_maps_them():
    f = squeezed_and_broadcast()
    exact = {name: cells(card) for name, card in cards(f).items()}
    assert len({(row[-1].set, row[-1].fill) for row in exact.values()}) == 1
    assert exact["x"][0].fill == exact["y"][0].fill != exact["y"][1].fill
    assert exact["shift"][0].set != exact["y"][0].set
    permissive = cards(f, "permissive")
    assert cells(permissive["shift"])[0].set == cells(permissive["y"])[0].set


@pytest.mark.parametrize("mode", Mode)
def test_broadcasts_and_nothing_else_are_blue(mode):
    f = squeezed_and_broadcast()
    f["y"].split(0, 4).propagate()
    drawn = [cell for card in cards(f, mode).values() for cell in cells(card)]
    assert all((cell.fill == FILLS["broadcast"]) == cell.name.startswith("b") for cell in drawn)


def test_a_set_keeps_its_colour_and_number_from_step_to_step():
    f = squeezed_and_broadcast()
    f["y"].merge(0).split(0, 128).propagate()
    f.inline_most()
    looks = []
    for step in reversed(range(f.step + 1)):
        f.goto(step)
        drawn = [cell for card in cards(f).values() for cell in cells(card)]
        looks.append({cell.axis: (cell.set, cell.fill) for cell in drawn if cell.fill != FILLS["alone"]})
    assert len(looks[0]) > 20
    for after, before in pairwise(looks):
        assert {axis: after[axis] for axis in before} == before


def test_the_picture_depends_on_the_steps_and_not_on_what_was_drawn_before(tmp_path):
    f = squeezed_and_broadcast()
    f["x"].split(0, 2).propagate()
    f.svg()
    f.undo()
    f.undo()
    f["y"].split(1, 8).propagate()
    f.save(tmp_path / "f.fusion.json")
    assert wb.load(tmp_path / "f.fusion.json").svg() == f.svg()


def test_the_bar_stands_at_the_inline_position():
    f = squeezed_and_broadcast()
    f["scaled"].inline_at(1)
    drawn = cards(f)
    outer, inner = across(drawn["scaled"], "bottom")
    assert outer.right < float(drawn["scaled"].find("*[@class='inline-bar']").get("x")) < inner.left
    assert "inline at 1" in words(drawn["scaled"])
    assert "inline at 0" in words(drawn["scale"])
    assert drawn["scale"].find("*[@class='inline-bar']") is None


def test_a_promoted_loop_points_at_what_it_runs_as():
    f = squeezed_and_broadcast()
    assert arrows(f, "promotion") == set()
    f["shift"].inline_at(2)
    assert arrows(f, "promotion") == {("shift", "y")}
    assert f"→ {cells(cards(f)['y'])[0].name}{{M}}" in words(cards(f)["shift"])


def test_arrows_follow_the_dataflow_and_cards_do_not_overlap():
    f = squeezed_and_broadcast()
    chain = ["row", "scale", "flat", "shift", "y"]
    assert arrows(f, "flow") == {*pairwise(chain), ("x", "scaled"), ("scale", "scaled"), ("scaled", "y")}
    boxes = []
    for card in cards(f).values():
        x, y = map(float, re.findall(r"[-\d.]+", card.get("transform").removeprefix("translate")))
        frame = card.find(f"{SVG}rect")
        boxes.append((x, y, x + float(frame.get("width")), y + float(frame.get("height"))))
    for a in boxes:
        assert [b for b in boxes if a[0] < b[2] and b[0] < a[2] and a[1] < b[3] and b[1] < a[3]] == [a]


def test_a_stage_shows_its_indices_and_its_placement():
    f = wb.Fusion()
    doubled = wb.mul(f.input("x", (34,)), 2, name="doubled")
    blur = f.output(wb.compute((32,), lambda i: doubled[i] + doubled[i + 2], name="blur"))
    doubled.compute_at(blur.split(0, 8), 1).set_memory("shared")
    drawn = cards(f)
    assert arrows(f, "computed") == {("doubled", "blur")}
    assert "[iS2] = doubled[iS2] + doubled[iS2 + 2]" in words(drawn["blur"])
    assert {"= x * 2.0", "shared", "computed in loop iS3 of blur"} <= set(words(drawn["doubled"]))


def test_reductions_siblings_and_tensors_without_axes(capfd):
    f = wb.Fusion()
    x = f.input("x", (6, 8), "float64", order=[1, 0])
    mean, _, _ = wb.welford(x, [1], names=["mean", "squares", "count"])
    total = wb.sum(mean, name="total").split(0, 2)
    total.rfactor([1], name="partial")
    f.output(wb.neg(total, name="scalar"))
    drawn = cards(f)
    assert "in memory: iS1, iS0" in words(drawn["x"])
    assert "sibling of squares, count" in words(drawn["mean"])
    assert [(cell.name[0], cell.extent) for cell in across(drawn["partial"], "bottom")] == [
        ("i", "3"),
        ("r", "2"),
    ]
    assert {"root", "logical"} <= set(words(drawn["partial"]))
    assert "no axes" in words(drawn["scalar"])
    assert "no axes" in drawn_by_graphviz(f, capfd)


@pytest.mark.parametrize("name", AWKWARD)
def test_names_stay_text(name, capfd):
    f = wb.Fusion()
    f.output(f.input(name, (name,)) + 1)
    assert cells(cards(f)[name])[0].extent == name
    assert not any("script" in element.tag for element in ElementTree.fromstring(f.svg()).iter())
    assert drawn_by_graphviz(f, capfd).count(name) == 3  # the title, and an extent on each card


def test_an_empty_fusion_draws(capfd):
    assert "no tensors yet" in " ".join(words(ElementTree.fromstring(wb.Fusion().svg())))
    assert drawn_by_graphviz(wb.Fusion(), capfd) == ["Exact graph"]


def test_a_bare_fusion_says_that_its_paste_stopped():
    f = wb.paste("auto a = makeSymbolicTensor(2);\nfusion.addInput(a);\nauto b = set(a);\nb->split(7, 4);")
    shown = " ".join(words(ElementTree.fromstring(f._repr_svg_())))
    assert "The paste stopped. Line 4" in shown
    assert "set(a)" in shown


def test_an_unknown_mode_is_refused_with_the_choices():
    with pytest.raises(wb.Error, match="permissive"):
        wb.Fusion().svg("pretty")


def test_a_long_chain_draws():
    f = wb.Fusion()
    x = f.input("x", (4,))
    for _ in range(1200):
        x = wb.set(x)
    assert len(cards(f)) == 1201


def test_an_input_that_a_long_chain_keeps_reading_has_all_its_arrows():
    f = wb.Fusion()
    x = bias = f.input("bias", (4,))
    for _ in range(300):
        x = x * 2 + bias
    expected = {(f._state[p].name, tensor.name) for tensor in f._state for p in tensor.producers}
    assert arrows(f, "flow") == expected


def test_a_loop_promoted_to_a_new_axis_points_at_where_that_comes_from():
    f = wb.Fusion()
    row = wb.exp(f.input("x", (1, 9)), name="row")
    y = f.output(wb.add(row, f.input("z", (6, 9)), name="y"))
    y.merge(0).split(0, 4).propagate()
    row.inline_at(1)
    assert "→ new{4}" in words(cards(f)["row"])
    assert arrows(f, "promotion") == {("row", "y")}


def test_drawing_needs_no_system_graphviz_and_prints_nothing():
    script = "import workbench as wb; f = wb.Fusion(); f.input('x', (2,)) + 1; assert '<svg' in f.svg()"
    done = subprocess.run([sys.executable, "-c", script], env={"PATH": ""}, capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


@pytest.mark.parametrize(
    ("given", "says"), [((8,), "iota(8)"), ((8, 1), "iota(8, start=1)"), ((8, 0, 2), "iota(8, step=2)")]
)
def test_an_iota_is_written_as_its_call(given, says):
    f = wb.Fusion()
    f.output(f.iota(*given))
    assert f">= {says}<" in f.svg()
