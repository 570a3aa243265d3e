"""Folding, the levels of detail, and arrows that keep clear of the cards."""

import itertools
import random
import re
from xml.etree import ElementTree

import pygraphviz
import pytest

import workbench as wb
from support.paths import DATA
from support.pictures import SVG, Drawn, lines, overlap
from support.random_definitions import Definition
from support.random_fusions import Draw
from workbench.draw.scene.folds import runs
from workbench.draw.style import FILLS
from workbench.draw.svg.shapes import along


def chain(length=12):
    f = wb.Fusion()
    x = f.input("x", (64, 32))
    for number in range(1, length + 1):
        x = (wb.sin, wb.exp)[number % 2](x, name=f"t{number}")
    f.output(x).merge(0).split(0, 128).propagate()
    return f


def rope():
    f = wb.paste((DATA / "reproducers" / "rope.txt").read_text())
    f.auto_schedule("cuda")
    return f


def folds(f, **look):
    return sorted(Drawn(f, **{"fold": None} | look).members.values(), key=len)


def test_a_run_is_one_card_that_lists_its_ops():
    drawn = Drawn(chain(9), fold=None)
    assert list(drawn.members.values()) == [["x"], [f"t{n}" for n in range(1, 9)], ["t9"]]
    assert "t1 = exp(x) t2 = sin(t1) t3 = exp(t2)" in drawn.cards["t8"]
    assert drawn.flows == {("x", "t8"), ("t8", "t9")}
    assert "36 more: 18 sin, 18 exp t40 = sin(t39)" in Drawn(chain(41), fold=None).cards["t40"]


def test_a_small_fusion_is_folded_only_on_request():
    assert len(folds(chain(7))) == 8
    assert len(folds(chain(7), fold=True)) == 3


@pytest.mark.parametrize("detail", ["full", "loops", "names"])
@pytest.mark.parametrize(
    "change",
    [
        lambda t: t.split(1, 4),
        lambda t: t.reorder([1, 0]),
        lambda t: t.parallelize(1, "TIDx"),
        lambda t: t.inline_at(1),
        lambda t: t.set_memory("shared"),
    ],
)
def test_a_tensor_that_differs_stays_open(change, detail):
    f = chain()
    change(f["t6"])
    assert ["t6"] in folds(f, detail=detail)
    assert ["t1", "t2", "t3", "t4", "t5"] in folds(f, detail=detail)


def test_tensors_of_one_shape_are_not_alike_if_their_axes_are_in_other_sets():
    f = wb.Fusion()
    before = wb.neg(wb.neg(f.input("x", (8, 8)), name="a"), name="b")
    f.output(wb.neg(wb.neg(wb.permute(before, [1, 0], name="c"), name="d"), name="e"))
    assert not any({"b", "d"} <= set(fold) for fold in folds(f, fold=True))


def test_a_tensor_that_a_diagnostic_names_stays_open():
    f = wb.Fusion()
    x = f.input("x", (8, 8))
    y = wb.add(x, wb.permute(x, [1, 0]))
    for _ in range(9):
        y = wb.neg(y)
    f.output(y)
    named = {f._state[id_].name for problem in f.diagnostics() for id_ in problem.tensors}
    assert len(named) > 8
    assert {fold[0] for fold in folds(f) if len(fold) == 1} >= named


@pytest.mark.parametrize("seed", range(40))
def test_folds_hold_like_tensors_and_make_no_cycle(seed):
    rng = random.Random(seed)
    looks = {tensor: rng.choice("aab" if seed % 2 else "abc") for tensor in range(rng.randint(2, 30))}
    edges = [(a, b) for b in looks for a in rng.sample(range(b), min(b, rng.randint(0, 2)))]
    found = runs(looks, edges)
    place = {tensor: number for number, fold in enumerate(found) for tensor in fold}
    assert sorted(itertools.chain(*found)) == list(looks)
    assert all(len({looks[tensor] for tensor in fold}) == 1 for fold in found)
    assert all(place[a] <= place[b] for a, b in edges)


def test_the_automatic_rope_schedule_fits_a_laptop():
    root = ElementTree.fromstring(rope().svg())
    assert int(root.get("width")) <= 1366
    assert int(root.get("height")) <= 768
    assert {tensor.name for tensor in rope().tensors} <= set(" ".join(lines(root)).split())


def test_kernels_of_a_crowded_picture_are_closed():
    f = chain(24)
    for number in range(1, 24):
        f[f"t{number}"].split(1, 2 + number % 2)
    f.segment(f["t8"], f["t16"])
    drawn = Drawn(f, fold=None, detail="loops")
    assert list(drawn.members.values())[1:] == [list(names) for names in f.segments()["tensors"]]
    assert drawn.cards["t16"].startswith("Kernel 2 of 3 8 tensors t9 = exp(t8)")
    assert len(Drawn(f).kernels) == 3
    f["t10"].set_memory("shared")
    assert Drawn(f, fold=None, detail="loops").kernels == [{f"t{number}" for number in range(9, 17)}]


def automatic(seed):
    f = Definition(random.Random(seed), most_ops=8).fusion
    f.auto_schedule("cuda")
    return f


def points_of(arrow):
    numbers = list(map(float, re.findall(r"-?[\d.]+", arrow.find(f"{SVG}path").get("d"))))
    return along(list(zip(numbers[::2], numbers[1::2], strict=True)), 40)


@pytest.mark.parametrize("seed", range(24))
def test_any_picture_is_whole_legible_and_clear_at_any_detail(seed, capfd):
    f = rope() if seed == 0 else automatic(seed) if seed < 4 else Draw(random.Random(seed)).fusion
    for detail, fold in itertools.product(["full", "loops", "names"], [True, False]):
        drawn = Drawn(f, detail=detail, fold=fold)
        on = {name: card for card, names in drawn.members.items() for name in names}
        assert sorted(itertools.chain(*drawn.members.values())) == sorted(t.name for t in f.tensors)
        reads = {(on[f._state[p].name], on[t.name]) for t in f._state for p in t.producers}
        assert drawn.flows == {(a, b) for a, b in reads if a != b}
        assert not any(overlap(a, b) for a, b in itertools.combinations(drawn.boxes.values(), 2))
        assert min(float(span.get("font-size")) for span in drawn.root.iter(f"{SVG}tspan")) >= 11
        for arrow in drawn.root.iterfind(".//*[@class='arrow promotion'][@data-from]"):
            dots = [(x + 0.5, y, x - 0.5, y) for x, y in points_of(arrow)]
            assert not any(overlap(dot, box) for dot in dots for box in drawn.boxes.values())
        fills = {
            (cell.get("data-set"), fill)
            for cell in drawn.root.iterfind(".//*[@data-set]")
            if (fill := cell.find(f"{SVG}rect").get("fill")) not in (FILLS["alone"], FILLS["broadcast"])
        }
        assert len({fill for _, fill in fills}) == min(len(fills), 10)
    pygraphviz.AGraph(string=f.dot(detail="loops", fold=True)).layout(prog="dot")
    assert "rror" not in capfd.readouterr().err


def test_two_sets_of_a_large_fusion_differ_in_tint():
    """Their numbers are ten apart, and there are ten tints."""
    f = wb.Fusion()
    rows = f.input("rows", (5,))
    f.input("unused", (2,) * 9)
    y = wb.broadcast(rows, [False, True]) + f.input("columns", (7,))
    for _ in range(110):
        y = wb.neg(y)
    cells = Drawn(f, focus=f.output(y)).root.iterfind(".//*[@data-set]")
    assert len({cell.find(f"{SVG}rect").get("fill") for cell in cells}) == 2


@pytest.mark.parametrize(
    ("look", "says"), [({"detail": "some"}, "full, loops, names"), ({"fold": "yes"}, "True, False")]
)
def test_a_bad_detail_or_fold_says_what_would_do(look, says):
    with pytest.raises(wb.Error, match=says):
        chain(2).svg(**look)
