"""`compute_inline` and TVM's caches on nvFuser's ops."""

import random
from contextlib import suppress

import numpy as np
import pytest

import workbench as wb
from support.random_fusions import Draw, verdict
from support.schedules import array


class Unscheduled(Draw):
    def _schedule(self):
        pass


def rewrite_at_random(f, rng):
    for _ in range(8):
        t = rng.choice(f.tensors)
        steps = [
            *[t.compute_inline] * 6,
            t.reverse_compute_inline,
            lambda t=t: t.split(-1, 3),
            lambda t=t: t.cache_write("global", keep_loops=rng.random() < 0.5),
            lambda t=t: t.rfactor(keep=-1),
        ]
        with suppress(wb.Error):
            rng.choice(steps)()


@pytest.mark.parametrize("seed", range(16))
def test_inlining_any_op_keeps_the_values(seed):
    rng = random.Random(seed)
    f = (Draw if seed % 4 == 3 else Unscheduled)(rng).fusion
    inputs = f.example_inputs()
    before = f.run(*inputs, backend="reference")
    rewrite_at_random(f, rng)
    for got, wanted in zip(f.run(*inputs, backend="reference"), before, strict=True):
        assert got.dtype == wanted.dtype
        np.testing.assert_allclose(got.astype(float), wanted.astype(float), rtol=1e-5, atol=1e-5)
    assert verdict(f) in ("ok", "siblings-differ") or seed % 4 == 3  # a split of one sibling is refused


def test_a_chain_of_views_and_a_sum_become_one_tensor():
    f = wb.Fusion()
    x = f.input("x", (6, 10))
    padded = wb.pad(wb.reshape(wb.transpose(x), (4, 15)), [1, 2], 3.0)
    out = f.output(wb.relu(wb.sum(wb.slice(padded, [1, 0], [4, None]), 1)))
    for tensor in f.tensors[1:-1]:
        tensor.compute_inline()
    assert f.tensors == [x, out]
    a = array(6, 10)
    expected = np.pad(a.T.reshape(4, 15), [(0, 0), (1, 2)], constant_values=3)[1:].sum(1).clip(0)
    np.testing.assert_allclose(f.run(a)[0], expected, rtol=1e-5)


def test_axes_stay_mapped_so_that_a_schedule_propagates():
    f = wb.Fusion()
    cached = wb.set(f.input("x", ("M", "N")))
    doubled = cached * 2
    out = f.output(doubled + 1)
    doubled.compute_inline()
    out.split(1, 4).propagate()
    f.inline_most()
    assert cached.inline_position == 3


def test_sizes_that_an_inlined_op_tied_together_must_still_agree():
    f = wb.Fusion()
    total = wb.fused_multiply_sum(f.input("x", ("M",)), f.input("y", ("N",)), 0)
    f.output(total + 1)
    total.compute_inline()
    with pytest.raises(wb.Error, match="do not match"):
        f.run(array(4), array(5))


@pytest.mark.parametrize("step", ["cache_before", "compute_inline"])
def test_an_inferred_allocation_order_stays_with_the_output(step):
    f = wb.Fusion()
    total = wb.sum(f.input("x", (3, 4, 5), order=[2, 1, 0]), 1)
    out = f.output(wb.neg(total, name="out"))
    f.infer_allocation_order()
    out.cache_before() if step == "cache_before" else total.compute_inline()
    assert "out" in str(f.allocation_orders())
    assert f.run(array(3, 4, 5))[0].flags.f_contiguous
