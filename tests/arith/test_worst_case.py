"""A worst case implies its predicate in every iteration."""

import random

import numpy as np
import pytest

from workbench.arith.evaluate import evaluate_at
from workbench.arith.expr import Var, call
from workbench.arith.worst_case import End, worst_case

TILE, I, J = Var("tile", 9), Var("i", 3), Var("j", 4)  # noqa: E741


def random_index(rng, depth):
    if not depth:
        return sum((var * rng.randint(-3, 4) for var in (TILE, I)), J * rng.randint(-1, 1))
    a, b, n = random_index(rng, depth - 1), random_index(rng, rng.randrange(depth)), rng.randint(2, 12)
    return rng.choice([a % n, a // n, a % n * 2 - b, a + b, call("min", a, b), call("abs", a)])


@pytest.mark.parametrize("seed", range(60))
def test_a_tile_that_passes_has_no_iteration_that_fails(seed):
    rng = random.Random(seed)
    index, points = random_index(rng, 2), dict(zip((TILE, I, J), np.indices((9, 3, 4)), strict=True))
    for test in (each for limit in range(-4, 12, 3) for each in (index < limit, index >= limit)):
        whole, each = (evaluate_at(x, dict(points)) for x in (worst_case(test, [I, J]).test, test))
        assert np.all(~whole | each)


def test_a_lower_bound_takes_the_first_value_of_what_rises():
    assert worst_case(TILE + I - J >= 1, [I, J]).ends == {I: {End.FIRST}, J: {End.LAST}}
