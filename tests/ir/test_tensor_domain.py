"""The domains of a tensor, and the index maths of the transforms between them."""

import itertools
from typing import get_args

import numpy as np
import pytest

import workbench as wb
from workbench.analysis.verify import verify
from workbench.arith.evaluate import evaluate, evaluate_at
from workbench.arith.expr import Const
from workbench.ir.domain import IterDomain
from workbench.ir.domain_editor import DomainEditor
from workbench.ir.transforms import (
    Additional,
    Merge,
    Resize,
    Split,
    Swizzle,
    SwizzleType,
    SymbolicSizes,
    Transform,
)
from workbench.schedule.primitives.loops import ClearSchedule, MergeAxes

ELEMENTS, TILE = np.arange(10), np.arange(16).reshape(4, 4)
# Each transform, with the array of its input's elements and NumPy's version of it. -1 is no element.
CASES = [
    (Split(0, 1, 2, Const(4)), ELEMENTS, np.append(ELEMENTS, [-1, -1]).reshape(3, 4)),
    (Split(0, 1, 2, Const(2), factor_is_inner=False), ELEMENTS, ELEMENTS.reshape(2, 5)),
    (Merge(0, 1, 2), ELEMENTS.reshape(2, 5), ELEMENTS),
    (Resize(0, 1, Const(2), Const(1)), ELEMENTS, np.pad(ELEMENTS, (2, 1), constant_values=-1)),
    (Resize(0, 1, Const(-2), Const(-1)), ELEMENTS, ELEMENTS[2:-1]),
    (Additional(0, Const(3)), np.array(7), np.broadcast_to(7, 3)),
    (Swizzle(0, 1, 2, 3), TILE, np.array([row[np.arange(4) ^ x] for x, row in enumerate(TILE)])),
    (
        Swizzle(0, 1, 2, 3, SwizzleType.CYCLIC_SHIFT),
        TILE,
        np.array([np.roll(row, -x) for x, row in enumerate(TILE)]),
    ),
]


def test_every_transform_has_a_case():
    assert {type(transform) for transform, _, _ in CASES} == set(get_args(Transform))


@pytest.mark.parametrize(("transform", "before", "after"), CASES)
def test_indices_go_through_a_transform_as_elements_go_through_numpy(transform, before, after):
    inputs = [IterDomain(axis, Const(n)) for axis, n in zip(transform.inputs, before.shape, strict=True)]
    outputs = transform.output_axes(inputs)
    assert tuple(evaluate(axis.extent, {}) for axis in outputs) == after.shape
    sizes = SymbolicSizes({axis.id: axis for axis in (*inputs, *outputs)})
    for point in itertools.product(*map(range, after.shape)):
        source = transform.backward(list(map(Const, point)), sizes)
        is_inside = all(evaluate_at(test, {}) for test in transform.predicates(source, sizes).values())
        assert is_inside == (after[point] != -1)
        if is_inside:
            assert before[tuple(evaluate_at(index, {}) for index in source)] == after[point]
            first = tuple(np.argwhere(after == after[point])[0])  # an additional axis repeats its element
            assert tuple(evaluate_at(index, {}) for index in transform.forward(source, sizes)) == first


def test_a_split_allocation_domain_outlives_changes_to_the_loops():
    f = wb.Fusion()
    y = f.output(wb.neg(f.input("x", (8, 16))))._ir
    editor = DomainEditor(f._state.next_axis, y)
    outer, inner = editor.split(y.logical[1], Const(4))
    tiled = y.with_domains(allocation=(outer, y.logical[0], inner), noncontiguous=frozenset([outer]))
    state = f._state.with_tensors(editor.finish(tiled, y.loop))
    for step in (MergeAxes(y.id, 0), ClearSchedule()):
        verify(state := step.apply(state))
        assert [axis.extent.value for axis in state[y.id].domain(state[y.id].allocation)] == [4, 8, 4]
        assert state[y.id].contiguity == (False, True, True)
    assert len(state[y.id].transforms) == 1
