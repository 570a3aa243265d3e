"""A buffer in shared memory lies in the order that was set for it, however its loops are transformed."""

import random

import numpy as np
import pytest

import workbench as wb
from workbench.arith.evaluate import evaluate_at
from workbench.arith.expr import Var, find
from workbench.arith.prover import all_points
from workbench.lower.kernel_ir import Store, statements


def shared_negation(shape, order):
    f = wb.Fusion()
    t = wb.neg(f.input("x", shape), name="t")
    y = f.output(wb.exp(t))
    t.set_memory("shared").set_allocation_order(order)
    return f, y


def cells_and_elements(f):
    """For each iteration that writes t: the cell, and the row-major number of the element."""
    [kernel] = f.kernel().program.kernels
    stores = (s for s in statements(kernel.body) if isinstance(s, Store))
    [cell] = [s.cells[0] for s in stores if s.cells[0].buffer.label == "t"]
    [points] = all_points(find(Var, cell.index, cell.element))
    return evaluate_at(cell.index, points), evaluate_at(cell.element, points)


@pytest.mark.parametrize("seed", range(30))
def test_a_whole_tensor_lies_as_numpy_would_lay_it_out(seed):
    rng = random.Random(seed)
    shape, order = (4, 8, 6), rng.sample(range(3), 3)
    f, y = shared_negation(shape, order)
    for _ in range(4):
        extents = [axis["extent"] for axis in f.describe()["tensors"][y.name]["loop"]]
        axis = rng.randrange(len(extents))
        if rng.random() < 0.4 and len(extents) > 1:
            y.merge(*rng.sample(range(len(extents)), 2))
        else:
            y.split(axis, rng.choice([k for k in (1, 2, 3, 4) if extents[axis] % k == 0]))
    y.propagate()
    cells, elements = cells_and_elements(f)
    in_memory = np.arange(192).reshape(shape).transpose(order).ravel()
    np.testing.assert_array_equal(in_memory[cells], elements)
    [x] = f.example_inputs()
    np.testing.assert_allclose(f.run(x)[0], np.exp(-x), rtol=1e-6)


@pytest.mark.parametrize("is_merged", [False, True])
def test_the_tile_of_a_block_is_transposed(is_merged):
    f, y = shared_negation((8, 16), [1, 0])
    y.merge(0).split(0, 64) if is_merged else y.split(0, 4)
    y.parallelize(0, "BIDx").propagate()
    f.parallelize_like(y)
    cells, elements = cells_and_elements(f)
    np.testing.assert_array_equal(cells, elements % 16 * 4 + elements // 16 % 4)
    assert f.check().ok
    assert not f.kernel().notes


def test_a_tile_that_is_no_box_says_that_it_cannot_take_the_order():
    f, y = shared_negation((9, 16), [1, 0])
    y.merge(0).split(0, 24).parallelize(0, "BIDx").propagate()
    f.parallelize_like(y)
    assert "t cannot be laid out in the order [1, 0]" in f.kernel().notes[0]
    assert f.check().ok


@pytest.mark.parametrize("seed", range(15))
def test_no_two_elements_share_a_cell_where_splits_do_not_divide(seed):
    rng = random.Random(seed)
    f, y = shared_negation((5, 7, 3), rng.sample(range(3), 3))
    y.split(rng.randrange(3), rng.randint(2, 4)).merge(*rng.sample(range(4), 2))
    y.split(rng.randrange(3), rng.randint(2, 5)).propagate()
    f["t"].inline_at(rng.randrange(3))
    assert f.check().ok


def test_the_order_still_holds_once_an_axis_is_split():
    f, y = shared_negation((8, 16), [1, 0])
    y.split(1, 4).propagate()
    cells, elements = cells_and_elements(f)
    np.testing.assert_array_equal(cells, elements % 16 * 8 + elements // 16)
