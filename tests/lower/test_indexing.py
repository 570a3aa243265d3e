"""The path from a tensor's loops to its elements, against NumPy's own reshapes."""

import itertools

import numpy as np
import pytest

import workbench as wb
from workbench.arith.evaluate import evaluate
from workbench.arith.expr import Const, Symbol
from workbench.ir.transforms import SymbolicSizes
from workbench.lower.binding import Binding
from workbench.lower.plan.axis_space import AxisSpace
from workbench.lower.plan.indexing import KnownIndices, index_map


def merged_and_split(**sizes):
    """y[M, N], merged and split by 4, with its axis space and its path at these sizes."""
    f = wb.Fusion()
    f.output(wb.neg(f.input("x", ("M", "N")))).merge(0).split(0, 4)
    y, space = f._state.live[-1], AxisSpace(f._state, Binding(tuple(sizes.items())))
    return y, space, index_map(y, space, space.extents)


@pytest.mark.parametrize(("rows", "columns"), [(3, 5), (2, 6), (7, 3)])
def test_one_symbolic_derivation_holds_at_other_sizes(rows, columns):
    y, _, path = merged_and_split(M=3, N=5)
    derived = path.evaluate([Symbol("outer"), Symbol("inner")], SymbolicSizes(y.axes))
    [predicate] = [index.predicate for index in derived.values() if index.predicate]
    found = []
    for outer, inner in itertools.product(range(-(-rows * columns // 4)), range(4)):
        values = {"M": rows, "N": columns, "outer": outer, "inner": inner}
        if evaluate(predicate.args[0], values) < evaluate(predicate.args[1], values):
            found.append(tuple(evaluate(derived[path.logical[axis]].value, values) for axis in y.logical))
    assert found == list(np.ndindex(rows, columns))


def test_each_index_names_the_transform_that_gave_it():
    y, space, path = merged_and_split(M=3, N=5)
    derived = path.evaluate([Symbol("outer"), Symbol("inner")], space.extents)
    merge, split = y.transforms
    steps = [index.step and index.step.transform for index in derived.values()]
    assert steps == [None, None, split, merge, merge]


def test_solving_finds_the_iteration_of_each_element():
    y, space, path = merged_and_split(M=3, N=5)
    for number, element in enumerate(np.ndindex(3, 5)):
        indices = dict(zip(y.logical, map(Const, element), strict=True))
        loops = path.solve(indices, space.extents, KnownIndices(space, {}), prefer_known=False)
        assert loops == list(map(Const, divmod(number, 4)))


@pytest.mark.parametrize(("rows", "is_mapped"), [(1, True), (2, False)])
def test_like_splits_are_mapped_through_a_merge_with_one_element(rows, is_mapped):
    f = wb.Fusion()
    x = f.input("x", ("M", 8))
    f.output(wb.neg(x)).merge(0).split(0, 4)
    f.output(wb.exp(x)).split(1, 4)
    merged, plain = (f._state[id_] for id_ in f._state.outputs)
    space = AxisSpace(f._state, Binding((("M", rows),)))
    assert (space.group(merged.loop[-1]) == space.group(plain.loop[-1])) is is_mapped
