"""Shrinking keeps a fusion's proportions; bisecting and minimizing keep its fault."""

import re
from pathlib import Path

import numpy as np
import pytest

import workbench as wb
import workbench.lower
from support.pasting import REPRODUCER, pasted, steps
from workbench.diagnostics import Kind
from workbench.reduce.bisect import KINDS

FAULTY = """auto tv0 = makeConcreteTensor({40, 24});
fusion.addInput(tv0);
auto tv1 = makeSymbolicTensor(2);
fusion.addInput(tv1);
auto tv2 = exp(tv0);
auto tv3 = add(tv2, tv1);
auto tv4 = sin(tv3);
auto tv5 = neg(tv4);
auto tv6 = sum(tv2, {1});
fusion.addOutput(tv5);
fusion.addOutput(tv6);
tv6->split(1, 4);
auto tv7 = tv6->rFactor({1});
tv4->axis(0)->parallelize(ParallelType::TIDx);
tv4->setMemoryType(MemoryType::Shared);
tv5->axis(1)->parallelize(ParallelType::TIDx);
tv4->setMemoryType(MemoryType::Local);
tv6->split(0, 2);
"""


def shapes(fusion):
    return [x.shape for x in fusion.example_inputs()]


def test_shrinking_keeps_ratios_and_leaves_the_original():
    f = wb.Fusion()
    x, bias = f.input("x", (3, 2**20, 3 * 2**18)), f.input("bias", (3 * 2**18,))
    f.output(wb.sum(x + bias, [1]))
    with pytest.raises(wb.Error, match=r"f\.shrink\(\)"):
        f.run()
    small = f.shrink(10_000)
    assert shapes(small) == [(3, 64, 48), (48,)]
    assert x.shape == (3, 2**20, 3 * 2**18)
    assert small.check().ok


@pytest.mark.parametrize("size", [1_000_000, 1_000_003, 50257 * 7, 3**13, 2**20 + 1])
@pytest.mark.parametrize("is_symbolic", [False, True])
def test_shrinking_keeps_what_divides_and_what_does_not(size, is_symbolic):
    f = wb.Fusion()
    f.output(-f.input("x", ("N" if is_symbolic else size,))).split(0, 8).split(0, 5)
    if is_symbolic:
        f.set_sizes(N=size)
    [(small,)] = shapes(f.shrink(2000))
    assert 40 < small <= 2000
    assert (small % 8 == 0, -(-small // 8) % 5 == 0) == (size % 8 == 0, -(-size // 8) % 5 == 0)


def test_reshapes_slices_and_pads_shrink_with_their_operands():
    f = wb.Fusion()
    x, table = f.input("x", (8192, 4096)), f.input("table", (8192, 128))
    heads = wb.reshape(x, [8192, 32, 128])
    low, high = (wb.slice(heads, [0, 0, at], [8192, 32, at + 64]) for at in (0, 64))
    scale = wb.expand(wb.broadcast(table, [False, True, False]), [8192, 32, 128])
    f.output(wb.pad(wb.reshape(wb.cat([-high, low], 2) * scale, [8192, 4096]), [1, 1]))
    small = f.shrink(20_000)
    x, table = small.example_inputs()
    heads = x.reshape(len(x), -1, table.shape[1])
    low, high = np.split(heads, 2, axis=2)
    expected = (np.concatenate([-high, low], 2) * table[:, None]).reshape(x.shape)
    assert x.size <= 20_000
    np.testing.assert_allclose(small.run(x, table)[0], np.pad(expected, [(0, 0), (1, 1)]))


def test_a_stencil_keeps_its_border():
    f = wb.Fusion()
    x = f.input("x", (100_002,))
    f.output(wb.compute((100_000,), lambda i: x[i] + x[i + 2]))
    small = f.shrink(500)
    [x] = small.example_inputs()
    np.testing.assert_allclose(small.run(x)[0], x[:-2] + x[2:])


def pooled(x, width, stride):
    k = wb.reduce_axis(width)
    length = (x.shape[1] - width) // stride + 1
    return wb.compute([x.shape[0], length], lambda c, i: wb.max(x[c, i * stride + k], k))


@pytest.mark.parametrize(
    ("size", "width", "stride"), [(4096, 2, 2), (9999, 3, 3), (4000, 3, 2), (5003, 5, 1)]
)
def test_cascaded_windows_keep_their_width_and_still_sweep_everything(size, width, stride):
    f = wb.Fusion()
    f.output(pooled(pooled(pooled(f.input("x", (64, size)), width, stride), width, stride), width, stride))
    small = f.shrink(2000)
    [x] = small.example_inputs()
    expected = x
    for _ in range(3):
        expected = np.lib.stride_tricks.sliding_window_view(expected, width, 1)[:, ::stride].max(-1)
    assert x.size <= 2000
    np.testing.assert_array_equal(small.run(x)[0], expected)


def test_a_product_shrinks_to_its_tiles_though_they_hold_more_terms():
    f = wb.Fusion()
    a, k = f.input("a", (4096, 4096)), wb.reduce_axis(4096)
    f.output(wb.compute(a.shape, lambda i, j: wb.sum(a[i, k] * a[k, j], k))).tile([0, 1], [128, 128])
    assert shapes(f.shrink()) == [(128, 128)]


def test_a_shrunk_paste_says_so():
    small = pasted(REPRODUCER.replace("{5, 18}", "{500000, 180000}")).shrink(5000)
    [(rows, columns)] = shapes(small)
    assert f"i0 is {rows}, i1 is {columns}" in small.assumptions[-1].reason


def test_a_size_that_a_split_needs_is_refused():
    f = wb.Fusion()
    f.output(-f.input("x", (4096,))).split(0, 1024)
    with pytest.raises(wb.Error, match="need 1,024"):
        f.shrink(100)


def test_bisect_finds_the_first_failing_step_and_does_not_move():
    f = pasted(FAULTY)
    at, culprit = f.step, f.bisect()
    assert (culprit.line, f.step) == (14, at)
    assert culprit.problem.kind == f.check().problems[0].kind
    f.goto(culprit.step - 1)
    assert f.check().ok
    assert f.bisect() is None


def test_bisect_can_pass_over_a_fault_that_was_mended():
    assert pasted(FAULTY).bisect(lasting=True).line == 17


def test_bisect_takes_a_function():
    assert pasted(FAULTY).bisect(lambda f: len(f.tensors) > 7).code == "tv7 = tv6.rfactor([1])"


def test_minimize_keeps_the_kind_of_fault_and_little_else():
    f = pasted(FAULTY)
    before, kind = steps(f), f.check().problems[0].kind
    small = f.minimize()
    assert (steps(f), small.problem.kind, small.is_complete) == (before, kind, True)
    assert len(small.fusion.tensors) == 3
    assert len(steps(small.fusion)) == 5
    assert max(shapes(small.fusion)[0]) <= 4
    assert pasted(small.reproducer).check().problems[0].kind == kind


def test_minimize_follows_a_function_and_writes_python():
    def has_sum(fusion):
        return any("wb.sum" in step for step in steps(fusion))

    scope = {}
    exec(pasted(FAULTY).minimize(has_sum, form="python").reproducer, scope)
    assert [step.count("wb.") for step in steps(scope["f"])] == [0, 1, 0]


def test_minimize_ends_where_a_symbol_has_no_stated_size():
    f = wb.Fusion()
    f.output(-f.input("x", (8, "N")))
    assert f.minimize(lambda fusion: True).is_complete
    with pytest.raises(wb.Error, match="seconds must be a number"):
        f.minimize(lambda fusion: True, seconds=None)


def test_minimize_says_when_time_ran_out():
    small = pasted(FAULTY).minimize(seconds=0)
    assert not small.is_complete
    assert not small.fusion.check().ok


def test_a_sound_fusion_has_nothing_to_minimize():
    with pytest.raises(wb.Error, match="nothing to minimize"):
        pasted(REPRODUCER).minimize()


@pytest.mark.parametrize("method", ["bisect", "minimize"])
def test_a_misspelt_kind_is_refused(method):
    with pytest.raises(wb.Error, match="Did you mean 'missing-sync'"):
        getattr(wb.paste(FAULTY), method)("missing_sync")


def test_every_kind_that_lowering_gives_can_be_followed():
    paths = Path(workbench.lower.__file__).parent.rglob("*.py")
    sources = "".join(path.read_text() for path in paths if path.parent.name != "derivation")  # of f.indices
    assert {Kind[name] for name in re.findall(r"\bKind\.([A-Z_]+)", sources)} <= KINDS


def test_bisect_runs_a_step_that_repeats_whole_tensors_at_smaller_sizes():
    f = wb.Fusion()
    out = f.output(wb.sin(wb.sin(wb.sin(f.input("x", (512, 256))))))
    out.parallelize(0, "BIDx").parallelize(1, "TIDx")
    f.parallelize_like(out)
    f.inline_most()
    assert f.bisect() is None


def test_minimize_keeps_the_ops_and_the_parallel_type_at_fault():
    f = wb.Fusion()
    x = f.input("x", (8, 64))
    half = wb.slice(wb.exp(x), [0, 32], [8, 64], name="half")
    out = f.output(wb.pad(half, [32, 0], name="padded") + wb.sin(x))
    out.parallelize(0, "BIDx").parallelize(1, "TIDx")
    for tensor in f.tensors[1:]:
        tensor.parallelize(0, "BIDx").parallelize(1, "TIDx")
    f.tensors[1].set_memory("shared")
    assert "between half and padded" in f.check().problems[0].message
    small = f.minimize()
    assert "between half and padded" in small.problem.message
    assert "axis 1 of half is TIDx" in small.problem.message
    assert len(small.fusion.tensors) < len(f.tensors)


def test_shrinking_leaves_an_assertion_open():
    f = pasted(
        "auto tv0 = makeConcreteTensor({4096, 4096});\nfusion.addInput(tv0);\nfusion.addOutput(neg(tv0));\n"
        "EXPECT_EQ(tv0->nDims(), 2);\nEXPECT_EQ(tv0->nDims(), 3);"
    )
    assert [assertion.holds for assertion in f.assertions] == [True, False]
    assert [assertion.holds for assertion in f.shrink(1024).assertions] == [None, False]


def test_the_minimized_part_of_a_stopped_paste_says_that_it_is_incomplete():
    f = wb.paste(FAULTY + "\nscheduleSomehow(tv5);")
    with pytest.warns(wb.PasteStoppedWarning):
        small = f.minimize()
    assert small.reproducer.startswith("// INCOMPLETE")
    assert small.problem.kind == "missing-sync"
    assert small.fusion.stopped == f.stopped


def test_a_function_is_asked_at_smaller_sizes_about_a_step_that_does_not_fit_in_memory():
    f = wb.Fusion()
    out = f.output(wb.neg(wb.neg(f.input("x", (512, 1024)))))
    f.parallelize_like(out.parallelize(0, "BIDx").parallelize(1, "TIDx"))
    f.inline_most()

    def is_wrong(g):
        [x] = g.example_inputs()
        return not np.array_equal(g.run(x, backend="cpu")[0], x)

    assert f.bisect(is_wrong) is None


def test_updates_sorts_and_random_tensors_shrink_with_their_operands():
    f = wb.Fusion()
    x, r = f.input("x", (256, 256)), wb.reduce_axis((1, 256))
    f.output(wb.update(x, lambda i, _: wb.store([i, r], x[i, r - 1] + x[i, r], over=r)))
    f.output(wb.topk(x + f.uniform((256, 256)), 128)[0])
    small = f.shrink(elements=1024)
    [array] = small.example_inputs()
    totals, top = small.run(array, backend="reference")
    np.testing.assert_allclose(totals, array.cumsum(1), atol=1e-4)
    assert top.shape == (32, 16)
