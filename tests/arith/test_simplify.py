import itertools
import operator
import random

import pytest

from workbench.arith.expr import TRUE, Const, Var, all_of, call
from workbench.arith.printer import format_expr
from workbench.arith.simplify import bounds, simplify
from workbench.lower.regions.region import span

PYTHON = {"add": operator.add, "sub": operator.sub, "mul": operator.mul, "floordiv": operator.floordiv}
PYTHON |= {"mod": operator.mod, "min": min, "max": max, "and": operator.and_}
PYTHON |= {"lt": operator.lt, "le": operator.le, "eq": operator.eq, "ne": operator.ne}


def value(expr, point):
    if isinstance(expr, Var | Const):
        return point[expr] if isinstance(expr, Var) else expr.value
    return PYTHON[expr.function](*(value(arg, point) for arg in expr.args))


def random_index(rng, variables, depth):
    if depth == 0:
        return rng.choice(variables) * rng.choice([1, 1, 2, 3, 4, 8, 12, -1]) + rng.choice(
            [0, 0, 0, 1, -2, 5]
        )
    inner, number, kind = (
        random_index(rng, variables, depth - 1),
        rng.choice([1, 2, 3, 4, 6, 8, 12]),
        rng.random(),
    )
    if kind < 0.2:
        return (inner // number % rng.choice([2, 3, 99])) * number + inner % number
    if kind < 0.65:
        return inner // number if kind < 0.45 else inner % number
    other = random_index(rng, variables, rng.randrange(depth))
    return call(
        rng.choice(["add", "add", "add", "sub", "min", "max"]), inner * rng.choice([1, number]), other
    )


def cases(seed):
    rng = random.Random(seed)
    for _ in range(150):
        variables = [Var(name, rng.choice([1, 2, 3, 4, 6])) for name in "abc"]
        grid = itertools.product(*(range(var.extent) for var in variables))
        points = [dict(zip(variables, values, strict=True)) for values in grid]
        yield rng, variables, random_index(rng, variables, rng.randint(1, 4)), points


@pytest.mark.parametrize("seed", range(4))
def test_simplifying_keeps_every_value_and_bounds_hold_them(seed):
    for rng, _, index, points in cases(seed):
        tests = [
            call(rng.choice(["lt", "le", "eq", "ne"]), *rng.sample([index, rng.randint(-3, 9)], 2))
            for _ in "ab"
        ]
        low, high = bounds(index)
        for point in points:
            assert low <= value(index, point) <= high
            for expr in (index, all_of(tests)):
                assert value(simplify(expr), point) == value(expr, point), format_expr(expr)


def test_a_span_holds_every_index_that_the_free_loops_reach():
    for _, variables, index, points in cases(9):
        region = span([(index, TRUE), (index + 1, TRUE)], variables[:1], 40)
        for point in points:
            start = value(region.start, point)
            for reached in (value(index, point), value(index, point) + 1):
                assert start <= reached < start + region.extent or not 0 <= reached < 40


def test_splitting_and_merging_again_leaves_no_division():
    block, thread = Var("b", 64), Var("t", 512)
    flat = block * 512 + thread
    assert simplify(flat // 35 * 35 + flat % 35) == simplify(flat)
    assert simplify(flat // 35 * 35 + flat // 7 % 5 * 7 + flat % 7) == simplify(flat)
    assert format_expr(simplify(flat % 4096)) == "b % 8 * 512 + t"
