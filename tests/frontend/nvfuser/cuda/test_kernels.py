"""Kernels that nvFuser 0.2.36 scheduled for an H100 are read as printed, and give NumPy's values."""

import gzip
import re
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

import workbench as wb
from support.pasting import pasted, steps
from support.paths import DATA
from support.round_trips import saved_and_exported
from workbench.analysis.sizes import propagate_sizes
from workbench.arith.evaluate import evaluate
from workbench.arith.expr import Const
from workbench.frontend.nvfuser.dump import Surroundings, launch_sizes, parse, read_dump
from workbench.frontend.nvfuser.log.fills import pad_fills
from workbench.ir.transforms import Resize
from workbench.schedule.primitives.loops import SetLoops

TENSOR = re.compile(r"^T\d+_\w+\[[^\]]*\](?: (?:ca|produce)_pos\( \d+ \))*", re.M)


@cache
def text_of(name):
    return gzip.decompress((DATA / "kernels" / f"{name}.txt.gz").read_bytes()).decode()


def kernel(name):
    head, _, text = text_of(name).partition("Inputs:")
    sizes = {size.replace(".", "_"): value for size, value in launch_sizes(head).items() if size in text}
    return pasted("Inputs:" + text, **sizes)


def printed_tensors(text):
    return set(TENSOR.findall(re.sub(r"\{[^{}\n]*\}", "", text.partition("TransformPrinter")[0])))


def rope(x, cos, sin):
    q = x.reshape(2, 50, 4, 32).transpose(0, 2, 1, 3)
    return q * cos + np.concatenate([-q[..., 16:], q[..., :16]], -1) * sin


def normalised(x):
    mean = x.mean((0, 1))
    return [(x - mean) / np.sqrt(x.var((0, 1)) + 1e-5), mean]


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


ROPE = [(2, 50, 128), (50, 32), (50, 32)]
KERNELS = {  # the inputs' shapes, and the outputs
    "rope_reshaped": (ROPE, lambda *inputs: [rope(*inputs)]),
    "rope_merged": (ROPE, lambda *inputs: [rope(*inputs).transpose(0, 2, 1, 3).reshape(100, 128)]),
    "stencil": ([(40, 66)], lambda x: [sum(np.sin(x)[k : k + 38, k : k + 64] for k in range(3))]),
    "inner_outer_narrow": (
        [(1100, 96), (1100, 96), (96,)],
        lambda x, g, w: [g * w - x * (x * g).sum(1, keepdims=True), (g * x).sum(0), g.sum(0)],
    ),
    "block_outer_persistent": ([(4, 25, 64)], normalised),
    "grid_outer_persistent": ([(64, 784, 128)], normalised),
    "short_softmax": ([(3000, 10)], lambda x: [softmax(x)]),
    "two_column_sums": ([(2050, 512)] * 2, lambda x, y: [(x * y).sum(0), y.sum(0)]),
    "sum3d_grid": ([(300, 3, 2050)], lambda x: [x.max((0, 2))]),
    "transpose_small_dims": (
        [(40, 6, 50, 30, 4), (40, 30, 4, 6, 50)],
        lambda x, y: [x.transpose(0, 3, 4, 1, 2) + y, np.sin(x)],
    ),
}


def assert_numpy_values(f, name):
    shapes, outputs = KERNELS[name]
    rng = np.random.default_rng(0)
    inputs = [
        rng.standard_normal(shape, "f4").astype(x.dtype) for shape, x in zip(shapes, f.inputs, strict=True)
    ]
    for got, wanted in zip(f.run(*inputs), outputs(*(x.astype("f8") for x in inputs)), strict=True):
        np.testing.assert_allclose(got, wanted, rtol=2e-3, atol=2e-3)


@pytest.mark.parametrize("name", KERNELS)
def test_a_kernel_has_the_printed_tensors_and_numpys_values(name):
    f = kernel(name)
    assert printed_tensors(text_of(name)) <= printed_tensors(f.ir())
    assert len(f.tensors) == len(set(re.findall(r"\bT\d+(?=_)", text_of(name))))
    assert_numpy_values(f, name)


@pytest.mark.parametrize("name", ["short_softmax", "two_column_sums"])
def test_a_kernel_without_its_transforms_gets_the_same_loops(name):
    listed = parse(text_of(name).partition("\n")[2].split("\n"), 1)
    earlier = {view.name: listed.domains[view.name] for view in listed.inputs}
    bare = parse((text_of(name).partition("\n")[2].partition("TransformPrinter")[0] + "}").split("\n"), 1)
    loops = []
    for dump in (listed, bare):
        reading = read_dump(dump, Surroundings(earlier=earlier))
        draft = reading.schedule(replace(reading.definition.state, outputs=tuple(reading.outputs)))
        assert draft.failure is None
        sizes = propagate_sizes(draft.state, {**draft.state.sizes, "i0": 5003, "i1": 9001})
        extents = {x: [evaluate(a.extent, sizes) for a in x.domain(x.loop)] for x in draft.state.live}
        loops.append({x.name: (extents[x], x.inline_position) for x in extents})
    assert loops[0] == loops[1]


def test_a_schedule_is_a_reference_that_is_propagated_and_can_be_changed():
    f = kernel("short_softmax")
    [split] = [node for node in f._history.path() if re.search(r"split\(0, 'blockDim_y'\)", node.summary)][:1]
    assert sum(".propagate(" in step for step in steps(f)) == 1
    f.goto(split.parent.id)
    f[f._state[split.step.tensor].name].split(0, 8).propagate()
    f.inline_most()
    assert_numpy_values(f, "short_softmax")


def test_borrowed_loops_are_saved_and_exported():
    f = kernel("rope_reshaped")
    assert [twin.describe() for twin in saved_and_exported(f)] == [f.describe()] * 2


def test_an_export_leaves_out_the_wait_for_another_kernel():
    assert "Left out, because no output needs it: T11 = waitForPriorGrid" in kernel("short_softmax").export(
        "cpp"
    )


def test_loops_over_a_slice_are_refused_where_the_rest_is_needed():
    def sliced(tensor):
        [axis], new = tensor._ir.loop, f._state.next_axis
        f.apply(SetLoops(tensor._id, (Resize(axis, new, Const(0), Const(-3)),), (new,)))

    f = wb.Fusion()
    doubled = f.input("x", (8,)) * 2
    result = f.output(doubled + 1)
    sliced(doubled)
    assert [problem.kind for problem in f.check().problems] == ["wrong-element"]
    sliced(result)
    assert [problem.kind for problem in f.check().problems] == ["bad-loops"]


def test_a_pad_takes_its_value_from_the_cuda():
    ir, _, cuda = text_of("pad_value").partition("Codegen output")
    reading = read_dump(parse(ir[ir.index("Inputs:") :].split("\n"), 1), Surroundings(fills=pad_fills(cuda)))
    [pad] = [tensor.op for tensor in reading.definition.state if tensor.op and tensor.op.name == "pad"]
    assert (pad.attributes["value"].value, reading.definition.assumptions) == (-1.5, [])


def test_attention_and_its_gradients_have_numpys_values():
    def attend(q, k, v):
        return softmax(np.where(np.tri(16, dtype=bool), q @ k.mT / np.sqrt(8), -np.inf)) @ v

    rng = np.random.default_rng(0)
    *inputs, weights = rng.standard_normal((4, 2, 3, 16, 8)).astype("f2")
    result, *gradients = pasted(text_of("attention")).run(*inputs, weights, backend="reference")
    wide = np.array(inputs, "f8")
    np.testing.assert_allclose(result, attend(*wide), atol=5e-3)
    for place, gradient in enumerate(gradients):
        nudge = np.zeros_like(wide)
        nudge[place] = rng.standard_normal(gradient.shape) * 1e-5
        change = ((attend(*wide + nudge) - attend(*wide)) * weights).sum()
        np.testing.assert_allclose((gradient * nudge[place]).sum(), change, rtol=2e-2)


def test_the_order_of_a_permutation_survives_renumbered_axes():
    source = "T0_g_float[iS0{i0}, iS1{i0}, iS2{i0}]"
    text = f"%kernel_math {{ T1_g_float[iS5{{i0}}, iS9{{i0}}, iS4{{i0}}] = Set.Permute( {source} )"
    text += " T2_g_float[iS6{i0}, iS7{i0}, iS8{i0}] = -T1_g_float[iS5{i0}, iS9{i0}, iS4{i0}]; }"
    reading = read_dump(parse([text], 1), Surroundings(is_unscheduled=True))
    assert reading.definition.transitions[-2].summary == "T1 = wb.permute(T0, [2, 0, 1])"
