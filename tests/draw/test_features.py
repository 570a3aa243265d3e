"""What a picture says of stages, kernels, orders and automatic steps. The figures are counted by hand."""

from xml.etree import ElementTree

import pygraphviz
import pytest

import workbench as wb
from support.peer_fusions import peer_fusion
from support.pictures import SVG, Drawn
from workbench.draw.scene import notes


def axes(tensor):
    return [axis.name for axis in tensor._ir.domain(tensor._ir.root)]


def blur():
    f = wb.Fusion()
    image = f.input("image", (34, 16))
    across = wb.compute((34, 16), lambda y, x: wb.exp(image[y, x]), name="across")
    down = wb.compute((32, 16), lambda y, x: across[y, x] + across[y + 1, x] + across[y + 2, x], name="down")
    return f, across, f.output(down)


def test_a_reduction_is_written_inside_its_epilogue():
    f, k = wb.Fusion(), wb.reduce_axis(5)
    a, bias = f.input("a", (3, 5)), f.input("bias", (3,))
    total = wb.compute((3,), lambda i: wb.sum(a[i, k] * a[i, k], k), name="total")
    y = f.output(wb.compute((3,), lambda i: wb.maximum(total[i] + bias[i], 0), name="y"))
    total.compute_inline()
    drawn, (i, r) = Drawn(f), axes(y)
    assert set(drawn.cards) == {"a", "bias", "y"}
    assert f"[{i}] = max(sum(a[{i}, {r}] * a[{i}, {r}] over {r}) + bias[{i}], 0.0)" in drawn.cards["y"]
    assert "inlined total: no arithmetic is repeated" in drawn.cards["y"]


def test_the_taps_of_a_stencil_are_one_line_on_its_arrow():
    f, _, down = blur()
    y, x = axes(down)
    assert Drawn(f).labels == [[f"3 reads: across[{y} + {{0..2}}, {x}]"]]


def test_reads_with_nothing_in_common_are_listed():
    f = wb.Fusion()
    x = f.input("x", (16,))
    [i] = axes(f.output(wb.compute((8,), lambda i: x[i * 2] + x[i // 2])))
    assert Drawn(f).labels == [[f"x[{i} * 2]", f"x[{i} // 2]"]]


@pytest.mark.parametrize(
    ("dtype", "policy", "remark"),
    [
        ("int32", "error", "unbounded: error if out of bounds"),
        ("int32", "clamp", "unbounded: clamped if out of bounds"),
        ("int32", "fill", "unbounded: filled with 0.0 if out of bounds"),
        ("int32", "promise", "unbounded: promised to be in bounds"),
        ("uint8", "error", "from data, and always in bounds"),
    ],
)
def test_an_indirect_load_shows_its_policy_and_whether_it_is_bounded(dtype, policy, remark):
    f = wb.Fusion()
    table, at = f.input("table", (256,)), f.input("at", (4,), dtype)
    [i] = axes(f.output(wb.compute((4,), lambda i: table.load([at[i]], policy))))
    assert Drawn(f).labels == [[f"table[at[{i}]]", remark]]
    assert ("is-unbounded" in f.svg()) == (not f.indirect_loads()[0].is_bounded)


def test_inlining_shows_what_it_recomputes():
    f, across, _ = blur()
    across.compute_inline()
    assert f"inlined across: each element is computed {3 * 32 / 34:.3g} times" in Drawn(f).cards["down"]


def test_a_placed_stage_shows_its_region_its_cause_and_its_cost():
    f, across, down = blur()
    across.compute_at(down.split(0, 8), 1).split(0, 4)
    drawn, (y, _) = Drawn(f), axes(down)
    for words in [
        "10 of 34",
        "3 of 9",
        "region 10 \N{MULTIPLICATION SIGN} 16 for down, in 640 B of local memory",
        f"{axes(across)[0]} needs 10: down reads at {y} and {y} + 2",
        f"each element is computed {4 * 10 / 34:.3g} times",
    ]:
        assert words in drawn.cards["across"]
    assert "compute across" in drawn.cards["down"]
    assert drawn.kernels == []


def test_a_sliding_window_computes_each_element_once():
    f, across, down = blur()
    across.compute_at(down, 1).store_root()
    card = Drawn(f).cards["across"]
    assert all(words in card for words in ["stored at root", "its window slides", "is computed once"])


def test_an_index_from_data_is_named_as_the_cause_of_a_whole_region():
    f = wb.Fusion()
    table, at = wb.exp(f.input("x", (50,)), name="table"), f.input("at", (4,), "int64")
    y = f.output(wb.compute((4,), lambda i: table[at[i]], name="y"))
    table.compute_at(y, 1)
    assert f"needs all 50: y reads at at[{axes(y)[0]}], which can have any value" in Drawn(f).cards["table"]


def test_a_tail_is_named_in_both_views():
    f, _, down = blur()
    down.split(0, 5, tail="shift_inwards")
    assert f"tail of {axes(down)[0]}: shift inwards" in Drawn(f).cards["down"]
    assert "split by 5, shift inwards" in Drawn(f, view="history").cards["down"]


def test_a_large_fusion_is_not_lowered_to_be_drawn(monkeypatch):
    f, across, down = blur()
    across.compute_at(down, 1)
    for _ in range(30):
        down = wb.exp(down)
    f.output(down)
    monkeypatch.delattr(notes, "region_facts")
    drawn = Drawn(f)
    assert "call region()" in drawn.words
    assert "computed in loop" in drawn.cards["across"]


def test_sizes_that_do_not_fit_cost_only_the_figures():
    f = wb.Fusion()
    x = f.input("x", ("N",))
    f.output(
        wb.compute((x.shape[0],), lambda i: wb.compute(("K",), lambda j: x[j] * 2)[i]) + f.input("y", ("M",))
    )
    f.set_sizes(N=3, M=4)
    drawn = Drawn(f)
    assert "Figures are left out" in drawn.words
    assert len(drawn.kernels) == 3


def test_a_size_that_nothing_gives_yet_is_not_taken_for_zero():
    f = wb.Fusion()
    x = f.input("x", (4,))
    ramp = wb.compute(("K",), lambda i: x[0] * i)
    wb.compute((2,), lambda i: ramp[i])
    assert "Figures are left out" in Drawn(f).words


def test_a_cast_is_shown_unless_it_only_widens_an_index():
    f = wb.Fusion()
    wb.cast(f.input("x", (4,), "int32"), "int64", name="wide")
    assert "= int64(x)" in Drawn(f).cards["wide"]


def test_a_formula_that_inlining_doubles_thirty_times_stays_short():
    f = wb.Fusion()
    stages = [f.input("x", (8,))]
    for _ in range(30):
        stages.append(wb.compute((8,), lambda i: stages[-1][i] * stages[-1][i]))
    f.output(stages[-1])
    for stage in stages[1:-1]:
        stage.compute_inline()
    assert len(f.svg()) < 20_000


def test_each_kernel_has_a_frame_with_the_bytes_that_the_cut_adds():
    f = wb.Fusion()
    middle = wb.exp(f.input("x", ("N",)), name="middle")
    f.output(wb.sum(wb.neg(middle, name="negated"), name="total"))
    f.set_sizes(N=512)
    assert Drawn(f).kernels == []
    f.segment(middle)
    drawn = Drawn(f)
    assert drawn.kernels == [{"middle"}, {"negated", "total"}]
    assert "Kernel 1 of 2 reads 2 KiB, writes 2 KiB cuts add 2 KiB" in drawn.words
    assert "Kernel 2 of 2 reads 2 KiB, writes 4 B cuts add 2 KiB" in drawn.words
    assert "Figures are at N = 512." in drawn.words
    assert Drawn(f, focus="total").kernels == [{"negated", "total"}]


def test_an_order_is_drawn_along_its_path_and_through_later_caches():
    f = wb.Fusion()
    bias, x = f.input("bias", (4,)), f.input("x", (3, 4), order=[1, 0])
    y = f.output(wb.add(bias, wb.exp(x, name="e"), name="y"))
    f.infer_allocation_order()
    drawn = Drawn(f)
    assert drawn.order_path == {("x", "e"), ("e", "y")}
    assert f"in memory: {', '.join(reversed(axes(y)))} y follows x" in drawn.cards["y"]
    assert "gives its order to y" in drawn.cards["x"]
    assert "not followed by y: it has 1 iteration axis, and x has 2" in drawn.cards["bias"]
    x.cache_after(name="cached")
    f["e"].compute_inline()
    assert Drawn(f).order_path == {("x", "cached"), ("cached", "y")}


def test_a_needed_order_is_on_its_card():
    f = wb.Fusion()
    y = f.output(wb.exp(f.input("x", (3, 4)), name="y"))
    f.require_order(y, [1, 0])
    assert f"required order: {', '.join(reversed(axes(y)))}" in Drawn(f).cards["y"]


def test_each_automatic_step_is_drawn_with_its_reason():
    f = peer_fusion("row_sum")
    assert "Last step" not in Drawn(f).words
    f.auto_schedule("cuda")
    steps = [node for node in f._history.branch() if node.reason]
    assert steps
    for node in steps:
        f.goto(node.id)
        assert node.reason in Drawn(f).words


def test_a_factor_that_is_a_formula_is_spelled_once():
    f = wb.Fusion()
    y = f.output(wb.exp(f.input("x", ("N", "f1")), name="y"))
    y.split(0, wb.maximum(y.shape[0] // 1000, 1))
    drawn = Drawn(f)
    assert "⌈N/f2⌉" in drawn.cards["y"]
    assert "f2 = max(N // 1000, 1)." in drawn.words
    f.set_sizes(N=3000)
    assert "here 3." in Drawn(f).words


@pytest.mark.parametrize("name", ["<script>x</script>", 'a"|{b', "\\N \\", "x]]>&amp;", "{0}"])
def test_names_stay_text_in_labels_regions_and_orders(name, capfd):
    f = wb.Fusion()
    x = f.input(name, (name, 9), order=[1, 0])
    first = wb.compute((4, 8), lambda i, j: x.load([i, j + 1], "clamp"), name=name + "1")
    second = wb.compute((4, 7), lambda i, j: wb.exp(first[i, j + 1]), name=name + "2")
    third = wb.compute((4, 6), lambda i, j: second[i, j] + second[i, j + 1], name=name + "3")
    y = f.output(wb.compute((4, 5), lambda i, j: third[i, j + 1], name=name + "4"))
    f.infer_allocation_order()
    second.compute_inline()
    third.compute_at(y, 1)
    by_graphviz = ElementTree.fromstring(pygraphviz.AGraph(string=f.dot()).draw(format="svg", prog="dot"))
    assert "rror" not in capfd.readouterr().err
    for root in (Drawn(f).root, by_graphviz):
        words = " ".join("".join(text.itertext()) for text in root.iter(f"{SVG}text"))
        assert all(x in words for x in [f"{name}3[", f"compute {name}3", f"inlined {name}2"])
        assert not any("script" in element.tag for element in root.iter())
