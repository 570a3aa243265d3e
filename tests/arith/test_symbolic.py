"""The simplifier, the intervals and the prover, against every value at every small size."""

import itertools
import operator
import pickle
import random

import pytest

from workbench.analysis.regions import reach
from workbench.arith.expr import ZERO, Call, Const, IndexVar, Size, Symbol, call, const, find
from workbench.arith.interval import Interval, Intervals, can_prove
from workbench.arith.printer import format_expr
from workbench.arith.simplify import bounds, simplify


def by_nonzero(function):
    return lambda a, b: function(a, b) if b else 0


DIVISIONS = {
    "floordiv": by_nonzero(operator.floordiv),
    "ceildiv": by_nonzero(lambda a, b: -(-a // b)),
    "div": by_nonzero(lambda a, b: int(a / b)),
    "mod": by_nonzero(operator.mod),
    "fmod": by_nonzero(lambda a, b: a - int(a / b) * b),
}
COMPARISONS = {name: getattr(operator, name) for name in ("lt", "le", "eq", "ne")}
PYTHON = {name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "abs", "xor")}
PYTHON |= {"min": min, "max": max, "and": operator.and_, "or": operator.or_, **DIVISIONS, **COMPARISONS}
PYTHON |= {"where": lambda test, a, b: a if test else b}

# A size that is positive, one that may be 0, and a symbol that may be negative.
M, N, K = Size("M"), Size("N", least=0), Symbol("K")
VALUES = {M: (1, 2, 3), N: (0, 1, 3), K: (-2, 0, 2)}
INDICES = [
    IndexVar("i", M),
    IndexVar("j", N),
    IndexVar("k", K),
    IndexVar("f", M * N),
    IndexVar("c", Const(4)),
]


def value(expr, point):
    if isinstance(expr, Call):
        return PYTHON[expr.function](*(value(arg, point) for arg in expr.args))
    return expr.value if isinstance(expr, Const) else point[expr]


def points(*exprs):
    indices = find(IndexVar, *exprs)
    symbols = find(Symbol, *exprs, *(index.extent for index in indices))
    for chosen in itertools.product(*(VALUES[symbol] for symbol in symbols)):
        sizes = dict(zip(symbols, chosen, strict=True))
        for at in itertools.product(*(range(value(index.extent, sizes)) for index in indices)):
            yield sizes | dict(zip(indices, at, strict=True))


def random_index(rng, depth):
    factor = rng.choice([M, N, N, K, *map(Const, (-2, 2, 3, 4))])
    if depth == 0:
        return rng.choice([*INDICES, *INDICES, factor])
    a, b = random_index(rng, depth - 1), random_index(rng, rng.randrange(depth))
    return rng.choice(
        [
            a * factor + b,
            a // factor * factor + a % factor,
            (a * factor + b) // factor,
            (a * factor + b) % factor,
            a * factor - factor * b,
            call(rng.choice(list(DIVISIONS)), a, rng.choice([factor, b])),
            call(rng.choice(["add", "sub", "mul", "min", "max"]), a, b),
            call(rng.choice(["and", "or", "xor"]), a, b),
            call(rng.choice(["abs", "neg"]), a - b),
            call("where", call(rng.choice(list(COMPARISONS)), a, factor), a, b),
        ]
    )


def cases(seed):
    rng = random.Random(seed)
    for _ in range(200):
        index = random_index(rng, rng.randint(1, 3))
        yield index, call(rng.choice(list(COMPARISONS)), index, random_index(rng, rng.randint(0, 1)))


def holds(interval, number, point):
    low, high = (number if end is None else value(end, point) for end in interval)
    return low <= number <= high


@pytest.mark.parametrize("seed", range(3))
def test_simplifying_keeps_every_value_at_every_size(seed):
    for index, test in cases(seed):
        low, high = bounds(index)
        for point in points(test):
            assert low <= value(index, point) <= high, format_expr(index)
            for expr in (index, test):
                assert value(simplify(expr), point) == value(expr, point), format_expr(expr)


@pytest.mark.parametrize("seed", range(3))
def test_intervals_hold_every_value_at_every_size(seed):
    for index, test in cases(seed):
        assumed = Intervals().assume(test)
        anywhere, moving = Intervals().of(index), reach(index, fixed=INDICES[:1])
        for point in points(test):
            number = value(index, point)
            assert holds(anywhere, number, point), format_expr(index)
            assert holds(moving, number, point), format_expr(index)
            if value(test, point):
                assert assumed, format_expr(test)
                assert holds(assumed.of(index), number, point), format_expr(test)


@pytest.mark.parametrize("seed", range(3))
def test_what_is_proved_holds_at_every_size(seed):
    claims = (claim for index, test in cases(seed) for claim in (test, index >= 0, index < M * N + 4))
    proved = list(filter(can_prove, claims))
    assert len(proved) > 30
    for test in proved:
        assert all(value(test, point) for point in points(test)), format_expr(test)


def test_a_symbolic_split_and_merge_cancel():
    j, k, size = IndexVar("j", Symbol("J")), Symbol("k"), Size("S")
    assert simplify(j // size * size + j % size) == j
    assert simplify(K * k - k * K) == ZERO
    assert Intervals().of(INDICES[0] * 2) == Interval(ZERO, simplify(M * 2 - 2))


def test_equal_calls_are_one_object():
    assert pickle.loads(pickle.dumps(M * N + 1)) is M * N + 1
    assert const(0.0) + 1 is not const(-0.0) + 1


def test_the_indices_of_symbolic_splits_and_merges_are_proved_to_be_in_range():
    n, m, k = sizes = [Symbol(name) for name in "nmk"]
    i, j, fused = IndexVar("i", n), IndexVar("j", m), IndexVar("fused", n * m * k)
    tiles = (n * m + 127) // 128
    tiled = IndexVar("block", tiles) * 128 + IndexVar("thread", Const(128))
    for claim in (i * m + j < n * m, (i * m + j) // 128 < tiles, fused % (m * k) // k < m, tiled % m < m):
        assert can_prove(claim, sizes), format_expr(claim)
    for claim in (tiled // m < n, i < m, i < 2**21, i + 1 < n):
        assert not can_prove(claim, sizes), format_expr(claim)
