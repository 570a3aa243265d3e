"""The derivations of random schedules, evaluated as Python at every point of their loops, at several sizes.

WORKBENCH_DERIVATION_SEEDS=500 makes a longer run.
"""

import contextlib
import itertools
import os
import random
from collections import Counter

import numpy as np
import pytest

import workbench as wb
from support.derivations import all_points, function, visits, volume
from support.random_fusions import Draw
from support.random_placements import random_placement
from support.schedules import transform_at_random
from workbench.arith.evaluate import evaluate
from workbench.arith.prover import value_at
from workbench.lower.plan.plan import make_plans

SEEDS = range(int(os.environ.get("WORKBENCH_DERIVATION_SEEDS", 15)))
MOST_POINTS = 4000


class SymbolicDraw(Draw):
    """A chain over the sizes A, B and C, under the same random steps."""

    def _define(self):
        rng, f = self.rng, self.fusion
        whole = f.input("x", ("A", "B", "C"), order=rng.sample(range(3), 3) if self._chance(0.3) else None)
        row = wb.broadcast(wb.neg(f.input("row", ("A", "C"))), [False, True, False])
        t = wb.exp(whole) + wb.neg(row)
        for _ in range(rng.randint(0, 2)):
            rank = len(t.shape)
            choices = [
                lambda t=t, rank=rank: wb.sum(t, [rng.randrange(rank)]),
                lambda t=t, rank=rank: wb.permute(t, rng.sample(range(rank), rank)),
                lambda t=t: wb.flatten(t),
                lambda t=t: wb.pad(t, [rng.randint(0, 2), rng.randint(0, 2)]),
            ]
            t = rng.choice(choices)() if rank else t
        f.output(wb.neg(t))


def check_write(f, tensor, indices, sizes):
    """Each element is computed once for each term, and once more for each index along a repeating axis."""
    axes = tensor.domain(tensor.logical)
    shape = [1 if x.is_broadcast else evaluate(x.extent, sizes) for x in axes if not x.is_reduction]
    found, repeat = visits(indices, sizes), function(indices.repeats.values(), sizes)
    counts = Counter((element, repeat(point)) for point, _, element in found)
    is_partial = tensor.op.reducer and tensor.root != tensor.logical  # an rfactor, with terms for only some
    terms = np.prod([evaluate(x.extent, sizes) for x in axes if x.is_reduction], dtype=int)
    if not is_partial and terms:
        assert {element for element, _ in counts} == set(itertools.product(*map(range, shape)))
        if not any("shifted" in note for note in indices.notes):
            assert set(counts.values()) <= {terms}
    if is_partial and not indices.repeats:
        assert len(found) == np.prod([evaluate(x.extent, sizes) for x in tensor.domain(tensor.root)])
    if f._state.memory(tensor) == "global" and found:
        order = [tensor.visible.index(x) for x in tensor.in_memory if x in tensor.visible]
        cells = np.arange(np.prod(shape, dtype=int)).reshape([shape[k] for k in order])
        assert all(cells[tuple(element[k] for k in order)] == address for _, address, element in found)


def check_read(f, tensor, written, read, sizes):
    """The cell that is read holds the element, in the same iteration of the loops that the two share."""
    memory = f._state.memory(tensor)
    private = {"global": (), "shared": ("b", "i"), "local": ("b", "t", "i")}[memory]
    common = [name for name in written.loops if name in read.loops and name.startswith(private)]
    if tensor.stored_at:  # an earlier iteration may have written it
        common = []
    used = {name for x in (*written.element, written.address) for name in compile(x, "", "eval").co_names}
    common = [name for name in common if name in used]
    held = {(*map(point.get, common), address, element) for point, address, element in visits(written, sizes)}
    for point, address, element in visits(read, sizes):
        assert (*map(point.get, common), address, element) in held


def may_lack_terms(tensor, sizes):
    """Then an element has only its initial value, which no point of the loops writes."""
    is_empty = any(evaluate(axis.extent, sizes) == 0 for axis in tensor.domain(tensor.logical))
    return tensor.op.reducer and (is_empty or tensor.root != tensor.logical)


def check_tile(indices, sizes):
    if indices.tile_predicate is not None:
        hoisted = [x.condition for x in indices.unswitch.itertuples() if x.hoisted]
        tests = function([indices.tile_predicate, *hoisted], sizes)
        assert all(all(rest) for whole, *rest in map(tests, all_points(indices, sizes)) if whole)


def check_against_lowering(f, tensor, indices):
    """At the sizes of a call, the kernel computes the same elements at the same points."""
    plans = make_plans(f._state, f._binding(()))
    stage = next(plan.nest.stage_of[tensor.id] for plan in plans if tensor.id in plan.nest.stage_of)
    variables = {loop.var for loop in (*stage.attach_loops, *stage.loops)}
    cell = plans[0].storage[tensor.id].cell(stage.element)
    for point, address, element in visits(indices)[::7]:
        at = {var: point[var.name] for var in variables}
        assert value_at(stage.compute_predicate, at)
        assert tuple(value_at(index, at) for index in stage.element) == element
        assert 1 in f._binding(()).shape(tensor) or value_at(cell.index, at) == address
    if not tensor.placement and all(stage.extents[axis] > 1 for axis in tensor.axes):  # and at no others
        passes = function([x.condition for x in indices.predicates.itertuples() if x.holes], indices.sizes)
        for point in all_points(indices, indices.sizes)[::7]:
            at = {var: point[var.name] for var in variables}
            assert all(passes(point)) or not value_at(stage.compute_predicate, at)


def check_all(f, all_sizes):
    try:
        if f.kernel().problems:
            return
    except wb.Error:
        return
    state = f._state
    for tensor in (tensor for tensor in state.live if tensor.op):
        written = f.indices(tensor.name)
        readers = [state[id_] for id_ in tensor.consumers if state[id_] in state.live]
        reads = [
            f.indices(tensor.name, c.name, read=k) for c in readers for k in range(len(c.loads_of(tensor.id)))
        ]
        is_fixed = any("only at the sizes" in note for each in (written, *reads) for note in each.notes)
        is_trimmed = any("computes a smaller region" in note for note in written.notes)
        if volume(written, written.sizes) <= MOST_POINTS and not is_trimmed:
            check_against_lowering(f, tensor, written)
        for sizes in [f._binding(()).sizes] if is_fixed or not all_sizes else all_sizes:
            if max(volume(each, sizes) for each in (written, *reads)) > MOST_POINTS:
                continue
            check_tile(written, sizes)
            if not tensor.placement:
                check_write(f, tensor, written, sizes)
            for read in reads:
                if "[" not in read.address and not may_lack_terms(tensor, sizes):
                    check_read(f, tensor, written, read, sizes)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_symbolic_derivation_holds_at_every_size(seed):
    rng = random.Random(seed)
    f = SymbolicDraw(rng).fusion
    f.set_sizes(A=3, B=2, C=5)
    drawn = [{name: rng.choice([1, 1, 2, 3, 4, 7]) for name in "ABC"} for _ in range(2)]
    check_all(f, [dict.fromkeys("ABC", 1), *drawn])


@pytest.mark.parametrize("seed", SEEDS)
def test_the_derivations_of_a_random_fusion_agree_with_its_kernel(seed):
    check_all(Draw(random.Random(seed)).fusion, None)


@pytest.mark.parametrize("seed", SEEDS[::3])
def test_an_attached_stage_holds_what_its_consumer_reads(seed):
    check_all(random_placement(seed)[0], None)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_symbolic_region_holds_what_is_read_at_every_size(seed):
    rng, f = random.Random(seed), wb.Fusion()
    x = f.input("x", ("A", "B"))
    (rows, columns), down, across = x.shape, rng.randint(0, 2), rng.randint(0, 2)
    t = wb.compute((rows, columns), lambda i, j: x[i, j] * 2, name="t")
    u = wb.compute((rows, columns - across), lambda i, j: t[i, j] + t[i, j + across], name="u")
    y = f.output(wb.compute((rows - down, columns - across), lambda i, j: u[i, j] + u[i + down, j], name="y"))
    y.split(1, rng.randint(2, 4)).split(0, rng.randint(2, 3)).reorder({1: rng.randint(1, 2)})
    u.split(1, rng.randint(1, 3)).compute_at(y, rng.randint(1, 3))
    with contextlib.suppress(wb.Error):
        t.compute_at(*rng.choice([(y, 1), (y, 2), (u, 1), (u, 2)]))
    assert not any("only at the sizes" in note for note in f.indices(u).notes)
    check_all(f, [{"A": 3, "B": 3}, {"A": rng.randint(4, 9), "B": rng.randint(4, 9)}])


@pytest.mark.parametrize("seed", SEEDS)
def test_copying_by_the_addresses_gives_what_numpy_gives(seed):
    rng, f = random.Random(seed), wb.Fusion()
    x = f.input("x", ("A", "B", 6))
    op, expected = rng.choice(
        [
            (lambda: wb.permute(x, [2, 0, 1]), lambda a: a.transpose(2, 0, 1)),
            (lambda: wb.flatten(x), lambda a: a.ravel()),
            (lambda: wb.reshape(x, [*x.shape[:2], 2, 3]), lambda a: a.reshape(*a.shape[:2], 2, 3)),
            (lambda: wb.pad(x, [0, 1, 2, 1]), lambda a: np.pad(a, [(0, 0), (2, 1), (0, 1)])),
            (lambda: wb.slice(x, [0, 0, 1], [None, None, 5]), lambda a: a[:, :, 1:5]),
        ]
    )
    y = f.output(op())
    with contextlib.suppress(wb.Error):
        transform_at_random(y, rng, rng.randint(1, 5))
    written, read = f.indices(y), f.indices(x, consumer=y)
    for a, b in [(1, 1), (1, 4), (3, 1), (2, 5)]:
        sizes, array = {"A": a, "B": b}, np.arange(1, a * b * 6 + 1).reshape(a, b, 6)
        values = {tuple(point.values()): array.flat[address] for point, address, _ in visits(read, sizes)}
        stores = sorted(
            (address, values.get(tuple(p.values()), 0)) for p, address, _ in visits(written, sizes)
        )
        assert stores == list(enumerate(expected(array).ravel()))
