"""16-bit floats two at a time: each op rounds as NumPy's does, in the simulator and in each GPU's PTX."""

import random

import ml_dtypes
import numpy as np
import pytest

import workbench as wb
from support.kernels import spread
from support.ptx import instructions, run_ptx
from support.rope import expected_rope, rope

HALVES = {"float16": np.float16, "bfloat16": ml_dtypes.bfloat16}
TURING, AMPERE, HOPPER = (7, 5), (8, 0), (9, 0)


def awkward(dtype, shape, seed):
    """Any bits at all, ordinary numbers, and the zeros, infinities, subnormals and NaN."""
    rng, limits = np.random.default_rng(seed), ml_dtypes.finfo(HALVES[dtype])
    special = np.array(
        [0, np.inf, np.nan, 1, limits.max, limits.smallest_subnormal, limits.tiny], HALVES[dtype]
    )
    kinds = [
        rng.integers(0, 2**16, shape, np.uint16).view(HALVES[dtype]),
        rng.standard_normal(shape).astype(HALVES[dtype]),
        rng.choice(np.concatenate([special, -special]), shape),
    ]
    return np.choose(rng.integers(0, 3, shape), [kind.view(np.uint16) for kind in kinds]).view(HALVES[dtype])


def assert_same_bits(found, expected):
    """All NaNs count as one, but the two zeros do not."""
    found, expected = (np.where(x != x, 0x7FFF, x.view(np.uint16)) for x in (found, expected))
    np.testing.assert_array_equal(found, expected)


def in_vectors(f, *outer):
    """Eight elements to a thread, by way of registers."""
    caches = [tensor.cache_after() for tensor in f.inputs]
    for output in f.outputs:
        output.cache_before()
    reference = f.outputs[0].split(0, 8).split(0, 4)
    spread(f, reference, *(outer or ["BIDx"]), "TIDx", inline=False)
    for tensor in (*f.outputs, *caches):
        tensor.parallelize(2, "Vectorize")
    f.inline_most()
    return f


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("function", [np.add, np.subtract, np.multiply])
@np.errstate(all="ignore")
def test_rounding_by_way_of_float32_is_rounding_once(dtype, function):
    """The packed instructions rest on this. float64 holds any product, and any sum that is near a tie."""
    a, b = (awkward(dtype, 200_000, seed) for seed in (0, 1))
    exact, limits = function(a.astype(np.float64), b.astype(np.float64)), ml_dtypes.finfo(a.dtype)
    step = np.ldexp(1.0, np.maximum(np.frexp(exact)[1] - 1, limits.minexp) - limits.nmant)
    once = (np.rint(exact / step) * step).astype(a.dtype)
    assert_same_bits(function(a.astype(np.float32), b.astype(np.float32)).astype(a.dtype), once)


@pytest.mark.numba_cuda
@pytest.mark.parametrize(
    ("dtype", "target", "expected"),
    [
        ("bfloat16", HOPPER, {"add.rn.bf16x2", "sub.rn.bf16x2", "mul.rn.bf16x2", "cvt.rn.bf16x2.f32"}),
        ("bfloat16", AMPERE, {"fma.rn.bf16x2", "cvt.rn.bf16x2.f32"}),
        ("bfloat16", TURING, set()),
        ("float16", HOPPER, {"add.rn.f16x2", "sub.rn.f16x2", "mul.rn.f16x2", "cvt.rn.f16x2.f32"}),
        ("float16", TURING, {"add.rn.f16x2", "sub.rn.f16x2", "mul.rn.f16x2"}),
    ],
)
@np.errstate(all="ignore")
def test_the_ptx_for_each_gpu_gives_numpys_bits(dtype, target, expected):
    f = wb.Fusion()
    a, b = f.input("a", [256], dtype), f.input("b", [256], dtype)
    for result in (a + b, a - b, -a * wb.abs(b), a * b + a):
        f.output(wb.cast(result, dtype))
    inputs = a, b = [awkward(dtype, 256, seed) for seed in (2, 3)]
    wide_a, wide_b = a.astype(np.float32), b.astype(np.float32)
    outputs, ptx = run_ptx(in_vectors(f), inputs, target)
    for found, wanted in zip(outputs, (a + b, a - b, -a * abs(b), wide_a * wide_b + wide_a), strict=True):
        assert_same_bits(found, wanted.astype(a.dtype))
    assert {name for name, *_ in map(str.split, instructions(ptx)) if "x2" in name} == expected


@pytest.mark.numba_cuda
@pytest.mark.parametrize("rounds_each_op", [True, False])
def test_rope_is_right_in_under_200_instructions(rounds_each_op):
    inputs = [awkward("bfloat16", shape, seed) for seed, shape in enumerate([(3, 5, 32), (5, 32), (5, 32)])]
    f = rope("bfloat16", rounds_each_op, (3, 5, 32), vector=8)
    [found], ptx = run_ptx(f, inputs)
    assert_same_bits(found, expected_rope(*inputs, rounds_each_op))
    assert ptx.count("st.global.v4") == 1
    assert len(instructions(ptx)) < 200


def random_formula(rng, dtype, size):
    """A fusion of a few ops, of which some round to 16 bits and some do not, with NumPy's version of it."""
    f = wb.Fusion()
    arrays = [awkward(dtype, size, rng.getrandbits(32)) for _ in range(2)]
    values = [
        (f.input(name, [size], dtype), x.astype(np.float32)) for name, x in zip("ab", arrays, strict=True)
    ]
    functions = [
        lambda a, b, xp: a + b,
        lambda a, b, xp: a - b,
        lambda a, b, xp: a * b,
        lambda a, b, xp: -a * 0.5,
        lambda a, b, xp: xp.abs(a) + 0.1,
        lambda a, b, xp: xp.where(a < b, a, b),
    ]
    for step in range(count := rng.randint(2, 6)):
        (a, x), (b, y) = values[-1], rng.choice(values) if step else values[0]
        function = rng.choice(functions if step else functions[:3])
        tensor, array = function(wb.cast(a, "float32"), wb.cast(b, "float32"), wb), function(x, y, np)
        if step == count - 1 or rng.random() < 0.6:
            tensor, array = wb.cast(tensor, dtype), array.astype(HALVES[dtype]).astype(np.float32)
        values.append((tensor, array))
    f.output(values[-1][0])
    return f, arrays, values[-1][1].astype(HALVES[dtype])


@pytest.mark.numba_cuda
@pytest.mark.parametrize("seed", range(16))
@np.errstate(all="ignore")
def test_a_random_formula_keeps_the_rounding_of_each_op(seed):
    rng = random.Random(seed)
    f, arrays, expected = random_formula(rng, rng.choice(list(HALVES)), rng.choice([64, 72]))
    in_vectors(f, rng.choice(["BIDx", "Unroll"]))
    assert_same_bits(f.run(*arrays, backend="simulator")[0], expected)


@pytest.mark.numba_cuda
@pytest.mark.parametrize("edge", [12, 13])
def test_a_pair_is_selected_whole_only_if_both_elements_go_the_same_way(edge):
    f = wb.Fusion()
    a, b = f.input("a", [32], "float16"), f.input("b", [32], "float16")
    f.output(wb.cast(wb.where(f.iota(32) < edge, a, b) * b, "float16"))
    x, y = np.arange(32, dtype=np.float16), np.full(32, 3, np.float16)
    [found] = in_vectors(f).run(x, y, backend="simulator")
    assert_same_bits(found, np.where(np.arange(32) < edge, x, y) * y)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("rounds_each_op", [True, False])
def test_rope_gives_numpys_bits_on_a_gpu(dtype, rounds_each_op):
    inputs = [
        awkward(dtype, shape, seed) for seed, shape in enumerate([(64, 512, 128), (512, 128), (512, 128)])
    ]
    [found] = rope(dtype, rounds_each_op, (64, 512, 128)).run(*inputs, backend="cuda")
    assert_same_bits(found, expected_rope(*inputs, rounds_each_op))
