import numpy as np
import pytest

import workbench as wb
from support.schedules import Case, array, extents


def row_sums():
    f, x = wb.Fusion(), array(5, 23)
    f.output(wb.sum(f.input("x", (5, 23)), [1], name="total"))
    return Case(f, [x], [x.sum(1)])


def kinds(tensor):
    return "".join(axis["kind"][0] for axis in tensor._fusion.describe()["tensors"][tensor.name]["loop"])


def test_cache_before_takes_over_the_reduction():
    case = row_sums()
    total = case.f["total"].split(0, 2)
    cache = total.cache_before(name="cache")
    assert (kinds(cache), kinds(total), extents(total)) == ("iir", "ii", [3, 2])
    case.f.inline_most()
    case.assert_right()


def test_cache_after_keeps_the_loops_and_layout_and_serves_every_consumer():
    f, x = wb.Fusion(), array(5, 7)
    source = f.input("x", (5, 7), order=[1, 0]).split(1, 4)
    f.output(source * source + wb.neg(source))
    cache = source.cache_after()
    assert extents(cache) == [5, 2, 4]
    assert f.describe()["tensors"][cache.name]["allocation"] == [1, 0]
    assert source._ir.consumers == (cache._id,)
    Case(f, [x], [x * x - x]).assert_right()


def test_cache_fork_replaces_the_output():
    f, x = wb.Fusion(), array(5, 7)
    a = f.output(wb.sin(f.input("x", (5, 7))))
    b = f.output(a + 1)
    assert [a.cache_fork(), b] == f.outputs
    f.inline_most()
    Case(f, [x], [np.sin(x), np.sin(x) + 1]).assert_right()


def test_one_sibling_can_be_cached():
    f, x = wb.Fusion(), array(5, 23)
    mean, squares, _ = wb.welford(f.input("x", (5, 23)), [1])
    f.output(mean).cache_before()
    f.output(squares)
    f.inline_most()
    Case(f, [x], [x.mean(1), x.var(1) * 23]).assert_right()


def test_caching_an_inlined_tensor_is_refused_with_a_fix():
    case = row_sums()
    cache = case.f["x"].cache_after().inline_at(1)
    with pytest.raises(wb.Error, match="is inlined") as refusal:
        case.f["total"].cache_before()
    case.f.apply(refusal.value.diagnostic.fixes[0])
    case.f["total"].cache_before()
    assert cache.inline_position == 0
    case.assert_right()


@pytest.mark.parametrize(("axes", "first", "second"), [([1], "irii", [5, 2, 3]), ([-1, 1], "irir", [5, 2])])
def test_rfactor_shares_the_reduction_between_two_stages(axes, first, second):
    case = row_sums()
    total = case.f["total"].split(1, 3).split(1, 2)
    partial = total.rfactor(axes)
    assert (kinds(partial), extents(partial), extents(total)) == (first, [5, 4, 2, 3], second)
    case.f.inline_most()
    case.assert_right()


def test_either_stage_can_be_factored_again():
    case = row_sums()
    total = case.f["total"].split(1, 2).split(1, 2).split(1, 2)
    partial = total.rfactor([1, 2])
    assert (kinds(partial.rfactor(1)), kinds(partial)) == ("iriii", "irii")
    assert (kinds(total.rfactor(1)), kinds(total)) == ("iri", "ir")
    case.assert_right()


def test_a_welford_is_factored_with_its_siblings():
    f, x = wb.Fusion(), array(5, 23)
    mean, squares, count = map(f.output, wb.welford(f.input("x", (5, 23)), [1]))
    partial = squares.split(1, 4).parallelize(2, "TIDx").rfactor(1, name="partial")
    assert (partial.name, extents(mean), extents(count)) == ("partial", [5, 4], [5, 4])
    f.inline_most()
    Case(f, [x], [x.mean(1), x.var(1) * 23, np.full(5, 23)]).assert_right()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda f: f["x"].cache_before(), "it is an input"),
        (lambda f: f["total"].cache_after(), "no tensor reads it"),
        (lambda f: f["total"].cache_fork(), "only an output that another tensor reads"),
        (lambda f: f["x"].cache_after(name="total"), "already a tensor named total"),
        (lambda f: f["x"].rfactor(1), "not a reduction"),
        (lambda f: f["total"].rfactor(0), "only reduction axes"),
        (lambda f: f["total"].rfactor([]), "only reduction axes"),
        (lambda f: f["total"].rfactor(1), "one reduction axis must be left"),
    ],
)
def test_what_cannot_be_cached_or_factored_is_refused(call, message):
    with pytest.raises(wb.Error, match=message):
        call(row_sums().f)
