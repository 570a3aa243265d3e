import numpy as np
import pytest

import workbench as wb
from support.round_trips import read_back
from support.schedules import array
from workbench.schedule.replay import revise

A, B, BIAS = array(5, 7), array(7, 6, seed=1), array(6, seed=2)


def product():
    f = wb.Fusion()
    a, b, bias, k = f.input("a", (5, 7)), f.input("b", (7, 6)), f.input("bias", [6]), wb.reduce_axis(7)
    return f, wb.compute((5, 6), lambda i, j: wb.sum(a[i, k] * b[k, j], k), name="C"), bias


def assert_gives(f, inputs, *expected):
    for backend in ("reference", "cpu"):
        for got, wanted in zip(f.run(*inputs, backend=backend), expected, strict=True):
            np.testing.assert_allclose(got, wanted, rtol=1e-5, atol=1e-5)


def loops(f, tensor):
    return [(axis["extent"], axis["kind"][0]) for axis in f.describe()["tensors"][tensor.name]["loop"]]


def test_the_consumer_keeps_its_schedule_and_inherits_the_axis():
    f, c, bias = product()
    out = f.output(wb.compute((5, 6), lambda i, j: wb.relu(c[i, j] + bias[j]) * c[i, j]))
    out.split(1, 4).bind(0, "blockIdx.x")
    c.compute_inline()
    assert loops(f, out) == [(5, "i"), (2, "i"), (4, "i"), (7, "r")]
    assert "blockIdx.x" in repr(out)
    assert_gives(f, [A, B, BIAS], (A @ B + BIAS).clip(0) * (A @ B))


def test_an_inlined_tensor_is_gone_until_undo():
    f, c, _ = product()
    f.output(wb.compute((5, 6), lambda i, j: -c[i, j], name="out"))
    c.compute_inline()
    assert [t.name for t in f.tensors] == ["a", "b", "bias", "out"]
    for use in (lambda: c.split(0, 2), lambda: c + 1, lambda: f["C"]):
        with pytest.raises(wb.Error, match="C is gone: compute_inline substituted its formula into out"):
            use()
    f.undo()
    assert c.shape == (5, 6)


def test_its_name_can_be_used_again_and_exported():
    f, c, _ = product()
    out = f.output(wb.compute((5, 6), lambda i, j: -c[i, j]))
    c.compute_inline()
    out.cache_write("local", name="C")
    assert read_back(f, "python").describe() == f.describe()


def test_several_consumers_each_recompute():
    f, c, _ = product()
    j = wb.reduce_axis(6)
    f.output(wb.compute((6, 5), lambda j, i: c[i, j] * 2, name="doubled"))
    sums = f.output(wb.compute([5], lambda i: wb.sum(c[i, j] * j - 1, j), name="sums"))
    c.compute_inline()
    assert loops(f, sums) == [(5, "i"), (6, "r"), (7, "r")]
    assert_gives(f, [A, B, BIAS], (A @ B).T * 2, A @ B @ np.arange(6) - 6)
    [facts] = f.inlined()
    assert (facts.name, facts.into, facts.recomputation) == ("C", ("doubled", "sums"), 2)


@pytest.mark.parametrize(
    ("formula", "reason"),
    [
        (lambda c, i, j: c[i, 0] * c[i, 1], "2 separate reductions"),
        (lambda c, i, j: wb.max(c[i, j], j), "a sum inside a max"),
        (lambda c, i, j: wb.sum(c[i, j] * c[i, j], j), "goes through mul"),
        (lambda c, i, j: wb.sum(wb.cast(wb.cast(c[i, j], "float16"), "float32"), j), "a cast to float32"),
    ],
)
def test_a_refusal_says_why_and_offers_compute_at(formula, reason):
    f, c, _ = product()
    f.output(wb.compute([5], lambda i: formula(c, i, wb.reduce_axis(6))))
    before, expected = f.describe(), f.run(A, B, BIAS, backend="reference")
    with pytest.raises(wb.Error, match=f"{reason}.*'C'..compute_at") as refusal:
        c.compute_inline()
    assert f.describe() == before
    f.apply(refusal.value.diagnostic.fixes[0])
    np.testing.assert_allclose(f.run(A, B, BIAS), expected, atol=1e-2)


def test_inputs_outputs_and_hosts_are_refused():
    f, c, bias = product()
    out = f.output(wb.compute((5, 6), lambda i, j: c[i, j] + bias[j]))
    f["a"].cache_read("local").compute_at(c, 1)
    for tensor, message in ((bias, "an input"), (out, "an output"), (c, "a_local is placed in its loops")):
        with pytest.raises(wb.Error, match=message) as refusal:
            tensor.compute_inline()
    f.apply(refusal.value.diagnostic.fixes[0])
    c.compute_inline()
    assert_gives(f, [A, B, BIAS], A @ B + BIAS)


@pytest.mark.parametrize("dtype", ["float16", "uint8"])
def test_the_rounding_and_wrapping_of_the_stored_value_stay(dtype):
    f = wb.Fusion()
    x, k = f.input("x", (4, 40), dtype), wb.reduce_axis(40)
    total = wb.compute([4], lambda i: wb.sum(x[i, k], k, dtype=dtype))
    f.output(wb.compute([4], lambda i: wb.cast(total[i], "float32") / 2))
    total.compute_inline()
    a = np.random.default_rng(0).integers(100, 255, (4, 40)).astype(dtype)
    assert_gives(f, [a], a.astype(int).sum(1).astype(dtype).astype("float32") / 2)


def shorter_stage(read):
    """The formula of `head` has a value beyond its edge, which must not be mistaken for an element."""
    f = wb.Fusion()
    x, at = f.input("x", [10]), f.input("at", [6], "int32")
    head = wb.compute([6], lambda i: x[i] * 2, name="head")
    f.output(wb.compute([6], lambda i: read(head, i, at[i])))
    head.compute_inline()
    return f


@pytest.mark.parametrize("backend", ["reference", "cpu"])
@pytest.mark.parametrize("read", [lambda head, i, at: head[i + 1], lambda head, i, at: head[at]])
def test_a_read_out_of_bounds_stays_an_error(read, backend):
    with pytest.raises(wb.Error, match="head out of bounds"):
        shorter_stage(read).run(array(10), np.arange(1, 7, dtype="int32"), backend=backend)


@pytest.mark.parametrize("policy", ["clamp", "fill"])
def test_a_policy_holds_at_the_edge_of_the_inlined_tensor(policy):
    f = shorter_stage(lambda head, i, at: head.load([at], policy) + head.load([i + 2], policy))
    x, at = array(10), np.array([-3, 0, 5, 6, 9, 2], "int32")
    padded = np.pad(x[:6] * 2, 4, "edge" if policy == "clamp" else "constant")
    assert_gives(f, [x, at], padded[at + 4] + padded[6:12])


def test_a_guarded_reduction_reads_nothing_where_it_is_not_needed():
    f, c, _ = product()
    f.output(wb.compute((5, 6), lambda i, j: wb.where(i >= 1, c[i - 1, j], -1.0)))
    c.compute_inline()
    assert_gives(f, [A, B, BIAS], np.vstack([np.full((1, 6), -1), (A @ B)[:-1]]))
    assert f.check().ok


def test_a_long_chain_that_repeats_its_parts_gives_a_short_kernel():
    f = wb.Fusion()
    stages, expected = [f.input("x", [9])], array(9)
    for _ in range(24):
        last = stages[-1]
        stages.append(wb.compute([9], lambda i, t=last: wb.where(t[i] > 0, t[i] - 0.25, t[i] * -0.5)))
        expected = np.where(expected > 0, expected - 0.25, expected * -0.5)
    f.output(stages[-1])
    for stage in stages[1:-1]:
        stage.compute_inline()
    assert len(f.kernel().loop_nest) < 10_000
    assert_gives(f, [array(9)], expected)


def test_a_consumer_folds_into_the_loops_of_its_producer():
    f, c, bias = product()
    out = f.output(wb.compute((6, 5), lambda j, i: wb.relu(c[i, j] + bias[j])))
    c.split(2, 4).reorder({2: 1}).bind(0, "blockIdx.x")
    f["a"].cache_read("shared").compute_at(c, 2)
    out.reverse_compute_inline()
    assert loops(f, out) == [(5, "i"), (2, "r"), (6, "i"), (4, "r")]
    assert "a_shared = shared float32[4]" in f.kernel().loop_nest
    assert_gives(f, [A, B, BIAS], (A @ B + BIAS).clip(0).T)


def test_a_consumer_that_reads_elsewhere_is_offered_compute_inline():
    f, c, _ = product()
    out = f.output(wb.compute((4, 6), lambda i, j: c[i + 1, j]))
    with pytest.raises(wb.Error, match="each element of C once") as refusal:
        out.reverse_compute_inline()
    f.apply(refusal.value.diagnostic.fixes[0])
    assert_gives(f, [A, B, BIAS], (A @ B)[1:])


def test_a_cache_read_serves_only_its_readers():
    f, c, _ = product()
    a = f["a"]
    other = f.output(wb.compute((5, 6), lambda i, j: c[i, j] + a[i, j]))
    with pytest.raises(wb.Error, match="does not read it"):
        f["b"].cache_read("shared", [other])
    a.cache_read("shared", [c]).compute_at(c, 1)
    assert_gives(f, [A, B, BIAS], A @ B + A[:, :6])


def test_a_cache_write_is_laid_out_as_the_loops_were():
    f, c, _ = product()
    f.output(c).tile([0, 1], [2, 4]).split(4, 3)
    cache = c.cache_write("local")
    assert cache.shape == (3, 2, 2, 4)
    assert (loops(f, c), loops(f, cache)[4:]) == ([(5, "i"), (6, "i")], [(3, "r"), (3, "r")])
    assert_gives(f, [A, B, BIAS], A @ B)


@pytest.mark.parametrize(("factor_axis", "shape"), [(0, (4, 5, 6)), (1, (5, 4, 6)), (-1, (5, 6, 4))])
def test_rfactor_puts_the_kept_loop_at_factor_axis(factor_axis, shape):
    f, c, _ = product()
    partial = f.output(c).split(2, 4).rfactor(keep=3, factor_axis=factor_axis)
    f.output(partial)
    terms = np.stack([A[:, k::4] @ B[k::4] for k in range(4)], factor_axis)
    assert terms.shape == shape
    assert_gives(f, [A, B, BIAS], A @ B, terms)


def test_tile_and_fuse_order_their_loops_as_asked():
    f = wb.Fusion()
    t = f.output(wb.set(f.input("x", (6, 7, 20))))
    assert [size for size, _ in loops(f, t.tile([2, 0], [4, 2]))] == [5, 3, 7, 4, 2]
    assert [size for size, _ in loops(f, t.fuse(4, 0, 2))] == [70, 3, 4]
    with pytest.raises(wb.Error, match="use parallelize"):
        t.bind(0, "Unroll")
    assert_gives(f, [array(6, 7, 20)], array(6, 7, 20))


def test_revising_an_early_step_replays_the_inlining():
    f = wb.Fusion()
    x = f.input("x", [8])
    wb.neg(x)
    spare = f._history.current
    doubled = wb.compute([8], lambda i: x[i] * 2)
    out = f.output(wb.compute([4], lambda i: doubled[2 * i]))
    doubled.compute_inline()
    x.cache_read("local", [out])
    assert revise(f._history, spare, None) == []
    assert [t.name for t in f.tensors] == ["x", "x_local", "t3"]
    assert_gives(f, [array(8)], array(8)[::2] * 2)


def test_a_gone_tensor_is_not_counted():
    f = wb.Fusion()
    inner = wb.neg(f.input("x", (4,)))
    f.output(wb.exp(inner))
    inner.compute_inline()
    assert repr(f).startswith("Fusion of 2 tensors")


@pytest.mark.parametrize("size", [0, "N"])
def test_an_empty_sum_that_is_looked_up_with_fill_reads_nothing_once_inlined(size):
    f = wb.Fusion()
    x, index, k = f.input("x", (3, size)), f.input("index", [2], "int64"), wb.reduce_axis(3)
    totals = wb.compute([x.shape[1]], lambda j: wb.sum(x[k, j], k))
    out = f.output(wb.compute([2], lambda i: totals.load(index[i], "fill", value=4)))
    totals.compute_inline()
    inputs = np.zeros((3, 0), np.float32), np.array([0, 1])
    for backend in ("cpu", "reference"):
        assert f.run(*inputs, backend=backend)[0].tolist() == [4, 4]
    for policy in ("clamp", "error"):
        out.out_of_bounds(policy)
        with pytest.raises(wb.Error, match="out of bounds"):
            f.run(*inputs)


def test_a_clamped_read_under_the_padding_of_an_empty_tensor_is_not_out_of_bounds():
    f = wb.Fusion()
    x, k = f.input("x", ("N", 2)), wb.reduce_axis(2)
    totals = wb.compute([x.shape[0]], lambda i: wb.sum(x[i, k], k))
    shifted = wb.compute(totals.shape, lambda i: totals.load(i - 1, "clamp"))
    f.output(wb.pad(shifted, [1, 2], 3))
    shifted.compute_inline()
    totals.compute_inline()
    assert f.run(np.ones((0, 2), np.float32))[0].tolist() == [3, 3, 3]
