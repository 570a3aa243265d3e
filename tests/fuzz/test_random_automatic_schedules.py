"""Any fusion gets a right schedule, from the scheduler that was meant for it."""

import random

import numpy as np
import pytest

import workbench as wb
from support.random_definitions import Definition
from support.random_fusions import Draw
from support.random_norms import random_norm


def assert_scheduled(f, report, inputs):
    verdict = f.check(*inputs)
    assert verdict.ok, f"{verdict}\n{f.export('python')}"
    assert "plain" not in [kernel.scheduler for kernel in report.kernels], report


@pytest.mark.parametrize("seed", range(10))
def test_a_random_definition_is_right_at_sizes_that_it_was_not_tuned_for(seed):
    rng, target = random.Random(seed), ["cuda", "cpu"][seed % 2]
    definition = Definition(rng, most_ops=7)
    f = definition.fusion
    report = f.auto_schedule(target)
    if seed % 4 < 2:
        knobs = [{name: rng.choice(k.choices) for name, k in each.choices.items()} for each in report.kernels]
        report = f.auto_schedule(target, knobs=knobs)
    assert_scheduled(f, report, definition.arrays())


@pytest.mark.parametrize("seed", range(10))
def test_a_random_schedule_legal_or_not_is_replaced_by_one_with_the_same_outputs(seed):
    f = Draw(random.Random(seed)).fusion
    inputs = f.example_inputs()
    before = f.run(*inputs, backend="reference")
    assert_scheduled(f, f.auto_schedule(["cuda", "cpu"][seed % 2]), inputs)
    after = f.run(*inputs, backend="reference")
    assert [(x.shape, x.dtype) for x in after] == [(x.shape, x.dtype) for x in before]


@pytest.mark.parametrize("seed", [0, 43])
def test_a_random_normalisation_keeps_its_values_among_views_and_column_sums(seed):
    f = random_norm(random.Random(seed))
    inputs = f.example_inputs()
    before = f.run(*inputs, backend="reference")
    assert_scheduled(f, f.auto_schedule("cuda"), inputs)
    for old, new in zip(before, f.run(*inputs, backend="reference"), strict=True):
        np.testing.assert_allclose(new, old, rtol=1e-5)


@pytest.mark.parametrize("target", ["cuda", "cpu"])
def test_formulas_that_substitution_leaves_with_broadcast_axes_keep_their_scheduler(target):
    f = wb.Fusion()
    x, y = f.input("x", (40, 66)), f.input("y", (5, 40, 1))
    f.output(wb.welford(wb.softmax(wb.neg(wb.broadcast(x, [True, False, False]))) + y)[0])
    assert_scheduled(f, f.auto_schedule(target), f.example_inputs())


@pytest.mark.parametrize("target", ["cuda", "cpu"])
def test_a_tensor_that_meets_itself_along_other_axes_stays_in_one_kernel(target):
    f = wb.Fusion()
    points = f.input("points", ("N", "D"))
    rows, columns = wb.broadcast(points, [False, True, False]), wb.broadcast(points, [True, False, False])
    f.output(wb.abs(rows) - columns)
    report = f.auto_schedule(target)
    assert len(report.kernels) == 1
    f.set_sizes(N=40, D=12)
    assert_scheduled(f, report, f.example_inputs())


@pytest.mark.parametrize("target", ["cuda", "cpu"])
def test_a_sum_with_its_own_transpose_and_a_bias_stays_in_one_kernel(target):
    f = wb.Fusion()
    square = f.input("square", (70, 70))
    f.output(square + wb.transpose(square) + wb.broadcast(f.input("bias", (70,)), [True, False]))
    report = f.auto_schedule(target)
    assert len(report.kernels) == 1
    assert_scheduled(f, report, f.example_inputs())
