"""What would go wrong on a card: large stack frames, fused differences, an old GPU, or too deep a source."""

import re
from functools import reduce
from types import SimpleNamespace

import numpy as np
import pytest

import workbench as wb
from support.kernels import assert_computes, flat_threads
from support.schedules import unless_refused
from workbench.backends import runners
from workbench.backends.cuda import passes, toolkit

RESIDENT_THREADS = 2048 * 132  # of an H100


def buffered(shape, *types):
    """Each thread keeps all its elements in a local buffer."""
    f = wb.Fusion()
    out = f.output(wb.neg(f.input("x", shape)) + 1)
    for axis, parallel in enumerate(types):
        out.parallelize(axis, parallel)
    f.parallelize_like(out)
    return f


@pytest.mark.numba_cuda
@pytest.mark.parametrize(("shape", "types"), [((64, 256), ()), ((4096, 256, 2000), ("BIDx", "TIDx"))])
def test_the_driver_reserves_little_for_stack_frames(shape, types):
    kernel = buffered(shape, *types).kernel(np.broadcast_to(np.float32(0), shape))
    assert kernel.resources.stack_bytes.max() * RESIDENT_THREADS < 2**30
    temporaries = re.findall(r"float32\[(\d+)\], temporary", kernel.source)
    assert 0 < 4 * sum(map(int, temporaries)) < 2**30


def test_small_buffers_that_are_gathered_from_count_towards_the_frame():
    f = wb.Fusion()
    t, indices = f.input("x", [32], "float64"), f.input("i", [32], "int64")
    for _ in range(16):
        t = wb.index_select(t, 0, indices)
    f.output(t)
    assert f.kernel().source.count("cuda.local.array(") * 32 * 8 == 3 * 1024
    x, order = np.arange(32.0), np.roll(np.arange(32), 1)
    np.testing.assert_array_equal(f.run(x, order, backend="simulator")[0], np.roll(x, 16))


def test_buffers_that_left_the_stack_keep_their_values(backend):
    assert_computes(buffered((2, 3, 1001), "BIDx", "TIDx"), lambda x: 1 - x, backend)


def test_a_grid_that_is_launched_in_waves_covers_every_block(backend, monkeypatch):
    monkeypatch.setattr(passes, "_MOST_SLICE_BYTES", 24_000)
    f = buffered((3, 2, 2, 801), "BIDx", "BIDy", "BIDz")
    assert "for wave in range(2)" in f.kernel().source
    assert_computes(f, lambda x: 1 - x, backend)


DIFFERENCES = [
    lambda x, m: x * 0.3 - m,
    lambda x, m: m - x * 0.3,
    lambda x, m: x * 0.3 + (-m),
    lambda x, m: -(x * 0.3) + m,
    lambda x, m: x * -0.3 + m,
    lambda x, m: m * -1 + wb.set(x * 0.3),
    lambda x, m: x * 0.3 + x * -0.3,
]


def differences(dtype):
    f = wb.Fusion()
    x, m = f.input("x", [64], dtype), f.input("m", [64], dtype)
    for difference in DIFFERENCES:
        f.output(difference(x, m))
    flat_threads(f)
    return f


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_product_minus_itself_is_zero_in_any_spelling(dtype, backend):
    x = (np.random.default_rng(0).uniform(0.5, 1, 64) * np.finfo(dtype).min).astype(dtype)
    assert not np.any(differences(dtype).run(x, x * 0.3, backend=backend))


@pytest.mark.numba_cuda
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_assembler_may_not_fuse_those_differences(dtype):
    """PTX lets it fuse an add or a sub that names no rounding mode."""
    ptx = differences(dtype).kernel().ptx
    assert not re.findall(r"\b(?:fma\.rn|add|sub)\.f(?:32|64)", ptx)
    assert re.findall(r"\bsub\.rn\.f(?:32|64)", ptx)


def test_a_masked_row_of_a_scaled_softmax_is_uniform(backend):
    f = wb.Fusion()
    f.output(wb.softmax(f.input("x", (2, 64)) * 0.3, 1))
    f.auto_schedule("cuda")
    [weights] = f.run(np.full((2, 64), np.finfo(np.float32).min), backend=backend)
    np.testing.assert_array_equal(weights, 1 / 64)


@pytest.mark.numba_cuda
def test_a_sum_of_products_is_still_fused():
    f = wb.Fusion()
    f.output(wb.sum(f.input("x", [64]) * f.input("y", [64])))
    f.inline_most()
    assert "fma.rn.f32" in f.kernel().ptx


@pytest.fixture
def with_card(monkeypatch):
    def install(name, capability, driver):
        cuda, device = toolkit.numba_cuda(), SimpleNamespace(name=name, compute_capability=capability)
        monkeypatch.setattr(toolkit, "has_gpu", lambda: True)
        monkeypatch.setattr(cuda, "get_current_device", lambda: device)
        monkeypatch.setattr(cuda.driver, "get_version", lambda: driver)
        runners._say_once.cache_clear()

    return install


@pytest.mark.numba_cuda
@pytest.mark.parametrize(
    ("card", "reason"),
    [
        (("Tesla V100", (7, 0), (13, 0)), "Tesla V100 has compute capability 7.0"),
        ((b"GeForce GTX 1080", (6, 1), (13, 0)), "GeForce GTX 1080 has compute capability 6.1"),
        (("A100", (8, 0), (12, 4)), "driver supports only CUDA 12"),
    ],
)
def test_a_card_that_cuda_cannot_serve_is_mentioned_once_and_the_cpu_is_used(card, reason, with_card, caplog):
    with_card(*card)
    f = wb.Fusion()
    f.output(f.input("x", [8]) + 1)
    f.auto_schedule()
    x = np.arange(8, dtype=np.float32)
    np.testing.assert_array_equal(f.run(x)[0], x + 1)
    assert f.check(x).ok
    assert ".target sm_90" in f.kernel().ptx
    [said] = caplog.messages
    assert reason in said
    assert "CPU" in said
    for attempt in (f.run, f.check):
        with pytest.raises(wb.Error, match=reason):
            attempt(x, backend="cuda")


@pytest.mark.numba_cuda
def test_the_oldest_card_that_cuda_serves_is_used(with_card):
    with_card("Tesla T4", (7, 5), (13, 0))
    assert runners.resolve_backend("auto") == "cuda"


def deep_nest(depth):
    f = wb.Fusion()
    out = f.output(wb.neg(f.input("x", [2**depth]), name="y"))
    for _ in range(depth - 1):
        out.split(0, 2)
    return f


def test_a_nest_that_python_cannot_compile_is_refused_but_runs_on_the_cpu():
    compile(deep_nest(20).kernel().source, "kernel", "exec")
    f, x = deep_nest(22), np.arange(2**22, dtype=np.float32)
    with pytest.raises(wb.Error, match=r"computes y nests too deeply.*Merge some loop axes"):
        _ = f.kernel().source
    np.testing.assert_array_equal(f.run(x, backend="cpu")[0], -x)


def repeated(step, count):
    f = wb.Fusion()
    x = f.input("x", [8], "int64")
    f.output(wb.compute([8], lambda i: reduce(lambda value, _: step(x, value), range(count), x[i])))
    return f


def test_a_deep_formula_is_spread_over_several_lines(backend):
    f = repeated(lambda x, value: wb.cast(wb.cast(value, "bfloat16"), "int64"), 39)
    assert f.run(np.arange(8) + 256, backend=backend)[0].tolist() == [256, 256, 258, 260, 260, 260, 262, 264]


def test_a_long_chain_of_lookups_is_right_or_refused_in_words():
    """Which of the two depends on how this version of Python counts recursion."""
    f = repeated(lambda x, value: x[value % 8], 38)
    with unless_refused("too-deep"):
        assert f.run(np.arange(8) + 1, backend="cpu")[0].tolist() == [(i + 38) % 8 + 1 for i in range(8)]


@pytest.mark.numba_cuda
def test_a_failure_of_the_tool_chain_is_reported_in_words():
    with pytest.raises(wb.Error, match="CUDA could not assemble this kernel"):
        toolkit.assemble(b"This is no LTO IR.", (9, 0))
