"""C++ programs with several Fusions, or with an input that is computed."""

import numpy as np
import pytest

import workbench as wb
from support.pasting import pasted, steps

SUM = """
Fusion fusion;
FusionGuard fg(&fusion);
auto x = makeSymbolicTensor(1);
fusion.addInput(x);
auto total = sum(x, {0});
fusion.addOutput(total);
"""


def copy_that(schedule, length, declaration="Fusion copy = fusion;"):
    return f"""{{
      {declaration}
      FusionGuard guard(&copy);
      auto out = copy.outputs().at(0)->as<TensorView>();
      {schedule}
      KernelExecutor ke;
      ke.compile(&copy);
      ke.run({{at::randn({{{length}}})}});
    }}
    """


def ends(f):
    history = f.history()
    return sorted(set(history.index) - set(history["after"]))


def loops(f, name):
    return [axis.extent for axis in f[name].loop_domain]


def test_each_copy_is_a_branch_with_its_own_schedule_and_sizes(tmp_path):
    first = copy_that("out->split(0, 8); out->rFactor({0}); EXPECT_EQ(out->nDims(), 1);", 50)
    second = copy_that("out->split(0, 4); out->split(0, 3); EXPECT_EQ(out->nDims(), 3);", 70)
    f = pasted(SUM + first + second + "EXPECT_EQ(total->nDims(), 1);")
    assert [assertion.holds for assertion in f.assertions] == [True] * 3
    assert loops(f, "total") == [8]
    assert ["a different fusion" in each.reason for each in f.skipped] == [True]
    f.save(path := tmp_path / "copies.fusion.json")
    f = wb.load(path)
    for end, length, rank in zip(ends(f), (50, 70), (1, 3), strict=True):
        f.goto(end)
        [x] = f.example_inputs()
        assert (x.shape, len(loops(f, "total"))) == ((length,), rank)
        np.testing.assert_allclose(f.run(x, backend="reference")[0], x.sum(), rtol=1e-4)


@pytest.mark.parametrize(
    ("declaration", "is_copy"),
    [
        ("Fusion copy(fusion);", True),
        ("auto copy = fusion;", True),
        ("auto pointer = &fusion; auto copy = *pointer;", True),
        ("auto pointer = std::make_unique<Fusion>(fusion); Fusion& copy = *pointer;", True),
        ("Fusion copy; copy = fusion;", True),
        ("auto& copy = fusion;", False),
        ("auto pointer = &fusion; auto same = pointer; Fusion& copy = *same;", False),
        ("Fusion copy = std::move(fusion);", False),
    ],
)
def test_only_a_copy_leaves_the_original_as_it_was(declaration, is_copy):
    check = f"EXPECT_EQ(total->nDims(), {1 if is_copy else 2}); EXPECT_EQ(out == total, {int(not is_copy)});"
    f = pasted(SUM + copy_that(f"out->split(0, 8); {check}", 50, declaration))
    assert [assertion.holds for assertion in f.assertions] == [True, True]


def test_a_step_goes_to_the_fusion_of_its_tensor_whichever_is_guarded():
    f = pasted(SUM + copy_that("total->split(0, 5); out->split(0, 8);", 40))
    assert loops(f, "total")[1:] == [8]


def test_a_guard_ends_with_its_block():
    other = "{ Fusion other; FusionGuard guard(&other); other.addInput(makeSymbolicTensor(3)); }"
    f = pasted(SUM + other + "auto w = makeSymbolicTensor(2); fusion.addInput(w);")
    assert [len(each.shape) for each in f.inputs] == [1, 2]


def test_tensors_of_two_fusions_do_not_mix():
    f = wb.paste(SUM + copy_that("add(out, total);", 8))
    assert (f.stopped.kind, f.stopped.line) == ("second-fusion", 12)


def test_a_cleared_fusion_starts_again():
    again = "auto w = makeConcreteTensor({3}); fusion.addInput(w); fusion.addOutput(neg(w));"
    f = pasted(SUM + "fusion.clear(); EXPECT_TRUE(fusion.inputs().empty());" + again)
    assert [each.name for each in f.inputs] == ["w"]
    assert f.assertions[0].holds
    assert len(ends(f)) == 2


def test_a_fault_in_a_later_fusion_is_listed_and_spares_the_compiled_one():
    f = pasted(SUM + copy_that("out->split(0, 8);", 40) + copy_that("out->split(3, 8);", 40))
    assert any(
        "reading that one stopped here" in each.reason and "axis 3" in each.reason for each in f.skipped
    )
    assert loops(f, "total")[1:] == [8]


def test_the_number_of_fusions_is_limited():
    assert wb.paste(SUM + "while (true) { Fusion copy = fusion; }").stopped.kind == "too-large"


def test_a_computed_input_is_a_plain_one_and_what_made_it_is_gone():
    f = pasted("""
        auto flat = makeConcreteTensor({20});
        auto bias = makeConcreteTensor({5});
        auto rows = reshape(neg(flat), {20}, {4, 5});
        auto y = add(rows, broadcast(bias, {true, false}));
        fusion.addInput(rows);
        fusion.addInput(bias);
        fusion.addOutput(y);
        y->split(1, 2);
        EXPECT_TRUE(rows->isFusionInput());
        EXPECT_EQ(rows->definition(), nullptr);
        inlineMost();
        KernelExecutor ke;
        ke.compile(&fusion, {at::randn({5, 4}).t(), at::randn({5})});
    """)
    assert [assertion.holds for assertion in f.assertions] == [True, True]
    assert not any("flat" in step or "reshape" in step for step in steps(f))
    rows, bias = f.example_inputs()
    assert rows.strides == (4, 16)
    np.testing.assert_allclose(f.run(rows, bias, backend="reference")[0], rows + bias, rtol=1e-6)


def test_what_made_a_computed_input_stays_if_it_is_used():
    f = pasted("""
        auto x = makeSymbolicTensor(2);
        auto y = neg(x);
        auto flat = flatten(y);
        fusion.addInput(x);
        fusion.addInput(flat);
        fusion.addOutput(y);
        fusion.addOutput(abs(flat));
    """)
    x, flat = np.ones((2, 3), "float32"), -np.ones(7, "float32")
    np.testing.assert_equal(f.run(x, flat, backend="reference"), [-x, -flat])


def test_a_scheduled_tensor_cannot_become_an_input():
    f = wb.paste("auto y = neg(makeSymbolicTensor(1));\ny->split(0, 2);\nfusion.addInput(y);")
    assert (f.stopped.kind, f.stopped.line) == ("bad-input", 3)
