import itertools
import random

import numpy as np
import pytest

from support.random_placements import random_placement
from workbench.arith.evaluate import evaluate_at
from workbench.arith.expr import Const, Var, all_of, call
from workbench.arith.fourier_motzkin import is_impossible
from workbench.arith.prover import all_points
from workbench.lower.verify import verify


@pytest.mark.parametrize("seed", range(16))
def test_random_placements_equal_numpy_under_the_checker(seed):
    f, image, expected = random_placement(seed)
    verify(f.kernel(image).program)
    report = f.check(image, backend="cpu")
    assert report.ok, report
    np.testing.assert_array_equal(report.outputs[0], expected)


def random_index(rng, variables, depth):
    if depth == 0:
        return rng.choice(variables) * rng.randint(-3, 4) + rng.randint(-4, 4)
    a, b, c = (random_index(rng, variables, rng.randrange(depth)) for _ in range(3))
    divisor = Const(rng.randint(2, 6))
    choices = [a + b, a // divisor, a % divisor, call("min", a, b), call("max", a, b), call("abs", a), a * b]
    return rng.choice([*choices, call("where", a < b, b, c)])


def test_elimination_refutes_most_of_what_cannot_hold_and_nothing_that_can():
    rng, variables = random.Random(0), [Var("a", 7), Var("b", 5), Var("c", 9)]
    verdicts = []
    for _ in range(400):
        pairs = itertools.pairwise(random_index(rng, variables, rng.randrange(3)) for _ in range(4))
        conditions = [call(rng.choice(["lt", "le", "eq", "ne"]), *pair) for pair in pairs]
        conditions[0] = rng.choice([conditions[0], call("not", all_of(conditions[:2]))])
        can_hold = evaluate_at(all_of(conditions), next(all_points(variables))).any()
        verdicts.append((bool(can_hold), is_impossible(conditions)))
    assert (True, True) not in verdicts
    assert verdicts.count((False, True)) > 3 * verdicts.count((False, False))
