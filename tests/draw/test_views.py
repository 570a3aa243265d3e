"""The views other than the plain one: history, sets, focus, the steps of promotion, and search."""

import random
import re
import struct
from xml.etree import ElementTree

import pygraphviz
import pytest

import workbench as wb
from support.pictures import WHOLE
from support.random_fusions import Draw
from workbench.analysis.id_model.graphs import Mode
from workbench.draw.look import VIEWS
from workbench.inspector.picture import search

SVG = "{http://www.w3.org/2000/svg}"


def scaled(name="scale"):
    f = wb.Fusion()
    row, x = f.input("row", (1, "N")), f.input("x", ("M", "N"))
    kept = wb.set(wb.exp(row, name=name), name="kept")
    y = f.output(wb.neg(wb.mul(x, kept, name="scaled"), name="y"))
    y.merge(0).split(0, 128).propagate().parallelize(1, "TIDx")
    f.inline_most()
    return f


def drawn(f, mode="exact", **look):
    return ElementTree.fromstring(f.svg(mode, **WHOLE | look))


def words(element):
    return [span.text for span in element.iter(f"{SVG}tspan")]


def cards(picture):
    return {words(card)[0]: card for card in picture.iterfind(".//*[@data-tensor]")}


def axes(element):
    return {int(cell.get("data-axis")): cell for cell in element.iterfind(".//*[@data-axis]")}


def arrows(picture, kind):
    groups = picture.iterfind(f".//*[@class='arrow {kind}'][@data-from]")
    return {(int(group.get("data-from")), int(group.get("data-to"))) for group in groups}


def test_a_broadcast_and_the_axis_that_concretises_it_point_at_each_other():
    f = scaled()
    picture, concrete = drawn(f), f["scaled"]._ir.root[0]
    cells = axes(picture)
    for name in ("row", "scale", "kept"):
        assert cells[f[name]._ir.root[0]].get("data-concretised") == str(concrete)
    assert [axis for axis, cell in cells.items() if cell.find("*[@class='wedge']") is not None] == [concrete]
    assert f"iS{concrete} concretises bS{f['kept']._ir.root[0]} of kept" in words(cards(picture)["scaled"])


def test_a_squeezed_broadcast_is_never_concretised():
    f = wb.Fusion()
    row, x = f.input("row", (1, "N")), f.input("x", ("N",))
    f.output(wb.squeeze(row, [0]) + x)
    assert "concretis" not in f.svg()


def test_the_history_gives_each_axis_its_places():
    card = cards(drawn(scaled(), view="history"))["y"]
    captions = {
        "logical 0",
        "logical 1",
        "merge",
        "split by 128",
        "loop 0 · inlined",
        "loop 1 · inlined · TIDx",
    }
    assert {word.replace(" · inlined", "") for word in captions} <= {
        word.replace(" · inlined", "") for word in words(card)
    }


@pytest.mark.parametrize("mode", list(Mode))
def test_the_graph_of_sets_is_the_partition_that_describe_gives(mode):
    f = scaled()
    boxes = drawn(f, mode, view="sets").iterfind(".//*[@data-vertex]")
    sets = [{word.split()[1] for word in words(box) if ":" in word} for box in boxes]
    expected = [set(labels) for labels in f.describe()["partitions"][mode.value]]
    assert sorted(map(sorted, (labels for labels in sets if len(labels) > 1))) == sorted(
        map(sorted, expected)
    )


def test_like_transforms_of_one_set_are_one_vertex():
    labels = words(drawn(scaled(), view="sets"))
    assert (labels.count("merge"), labels.count("split by 128")) == (
        2,
        2,
    )  # one with the broadcast, one without


def test_focus_keeps_neighbours_and_bridges_what_it_hides():
    f = wb.Fusion()
    chain = [f.input("t0", ("N",))]
    for number in range(1, 9):
        chain.append(wb.sin(chain[-1], name=f"t{number}"))
    picture = drawn(f, focus=["t1", chain[7]])
    assert list(cards(picture)) == ["t0", "t1", "t2", "t6", "t7", "t8"]
    assert arrows(picture, "elided") == {(chain[2]._id, chain[6]._id)}
    assert "out of focus: 1 consumer" in words(cards(picture)["t2"])
    assert list(cards(drawn(f, focus="t0"))) == ["t0", "t1"]


@pytest.mark.parametrize("step", [1, 2, 3, 4, 5])
def test_each_step_of_promotion_marks_the_axes_in_its_table(step):
    f = scaled()
    cells = axes(drawn(f, promotion_step=step)).values()
    marked = {words(cell)[0][:-1] for cell in cells if words(cell)[-1].startswith("→")}
    assert marked == {re.search(r"\b[irb]S\d+", label)[0] for label in f.promotions(step=step)["axis"]}
    assert f"Step {step}" in f.dot(promotion_step=step)


def test_the_cards_stand_still_through_the_steps_of_promotion():
    f = scaled()
    places = [
        [card.get("transform") for card in cards(drawn(f, promotion_step=n)).values()] for n in range(1, 7)
    ]
    assert all(place == places[0] for place in places)


@pytest.mark.parametrize("seed", range(25))
def test_every_view_of_a_random_schedule_is_whole(seed):
    rng = random.Random(seed)
    f = Draw(rng).fusion
    mode, step = rng.choice(list(Mode)), rng.choice([None, 1, 2, 3, 4, 5, 6])
    assert set(axes(drawn(f, mode, view="history", promotion_step=step))) == set(f._state.axes)
    for view in VIEWS:
        look = {"view": view, "focus": rng.sample(f.tensors, rng.randint(0, 2)), "promotion_step": step}
        assert set(axes(drawn(f, mode, **look))) <= set(f._state.axes)
        assert pygraphviz.AGraph(string=f.dot(mode, **look)).number_of_nodes() or not f._state.axes


@pytest.mark.parametrize("view", VIEWS)
def test_names_stay_text_in_every_view_and_format(view, capfd):
    name = '<b>"|{\\N ]]>'
    f = scaled(name)
    assert any(name in word for word in words(drawn(f, view=view, promotion_step=1)))
    png = f.png(view=view, promotion_step=1)
    assert png.startswith(b"\x89PNG")
    assert min(struct.unpack(">II", png[16:24])) > 300
    assert "rror" not in capfd.readouterr().err  # a broken label does not raise


@pytest.mark.parametrize("view", VIEWS)
def test_an_empty_fusion_has_every_view(view):
    assert re.search("no tensors yet|no IterDomains", wb.Fusion().svg(view=view, promotion_step=3))


@pytest.mark.parametrize(
    ("look", "says"),
    [
        ({"view": "graph"}, "tensors, history, sets"),
        ({"promotion_step": 0}, "1 to 5"),
        ({"promotion_step": "2"}, "1 to 5"),
        ({"focus": ["nobody"]}, "no tensor named"),
        ({"focus": 3}, "tensor or its name"),
    ],
)
def test_a_bad_look_says_what_would_do(look, says):
    with pytest.raises(wb.Error, match=says):
        scaled().svg(**look)


def test_search_knows_the_ways_to_write_a_tensor_or_an_axis():
    f = scaled()
    y, state = f["y"]._ir, f._state

    def found(text):
        return [(state[tensor].name, axis) for tensor, axis, _ in search(f, Mode.EXACT, text)]

    assert found("SCALE") == [("scale", None), ("scaled", None)]
    assert found("exp") == [("scale", None)]
    inner = y.loop[1]
    for text in ("y:1", "y:-1", f"i{inner}", f"iS{inner}{{128}}", f"ithreadIdx.x{inner}{{128}}", "tidx"):
        assert found(text) == [("y", inner)]
    assert {name for name, _ in found(f"#{f['x']._ir.root[0]}")} == {"x", "scaled", "y"}
    assert found(" ") == found("y:7") == found("(") == []


def test_step_3_counts_and_names_loops():
    f = wb.Fusion()
    row = wb.exp(wb.neg(f.input("row", (20,)), name="first"), name="second")
    y = f.output(wb.broadcast(row, [True, False]) + f.input("x", (6, 20)))
    y.merge(0).split(0, 16).propagate()
    f.inline_most()
    said = " ".join(words(drawn(f, promotion_step=3)))
    assert "newly promotes 4 loops" in said
    named = re.findall(r"(\S+) of (\w+) and 1 more →", said)
    assert len(named) == 2
    assert all(name in [axis.name for axis in f[tensor].loop_domain] for name, tensor in named)


@pytest.mark.parametrize("step", [1, 2, 3])
def test_the_sets_have_the_marks_and_arrows_of_each_step(step):
    f = scaled()
    picture, walk = (
        drawn(f, view="sets", promotion_step=step),
        f._figure("exact", "sets", (), step, "full", False).scene.walk,
    )
    boxes = {int(box.get("data-vertex")): box for box in picture.iterfind(".//*[@data-vertex]")}
    holder = {axis: number for number, box in boxes.items() for axis in axes(box)}
    assert walk.promotions
    for axis, target in walk.promotions.items():
        assert any(
            word.startswith(f"→ {f._state.axes[target].name}{{") for word in words(boxes[holder[axis]])
        )
    assert arrows(picture, "promotion") == {(holder[a], holder[b]) for a, b in walk.promotions.items()}
