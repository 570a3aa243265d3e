import numpy as np
import pytest

import workbench as wb
from support.kernels import assert_computes, flat_threads

BASE = np.random.default_rng(0).standard_normal((12, 16), np.float32)


def doubling(shape=("M", "N"), **options):
    f = wb.Fusion()
    f.output(f.input("x", shape, **options) * 2)
    flat_threads(f)
    return f


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


@pytest.mark.parametrize(
    "array",
    [
        BASE.T,
        BASE[1::3, 2:9],
        BASE[::-1, ::-2],
        np.broadcast_to(BASE[0], (3, 16)),
        np.frombuffer(b"." + BASE.tobytes(), np.float32, offset=1).reshape(12, 16),
        BASE[:1, :1],
        BASE[:0],
    ],
    ids=["transposed", "sliced", "reversed", "stride 0", "misaligned", "one element", "empty"],
)
def test_any_strides_are_accepted(array, backend):
    assert_computes(doubling(), lambda x: x * 2, backend, [array])


def test_host_arrays_are_read_without_a_copy():
    call = doubling()._call([OnlyDLPack(BASE[:, ::2])])
    assert np.shares_memory(call.host_buffers(doubling().kernel(BASE[:, ::2]).program)[0], BASE)


def test_outputs_come_back_in_their_allocation_order(backend):
    f = doubling((12, 16), order=[1, 0])
    f.outputs[0].set_allocation_order([1, 0])
    assert f.example_inputs()[0].flags.f_contiguous
    [result] = f.run(BASE, backend=backend)
    assert result.flags.f_contiguous
    np.testing.assert_array_equal(result, BASE * 2)


def test_outputs_share_memory_with_nothing(backend):
    f = wb.Fusion()
    x = f.output(f.input("x", (12, 16)))
    f.output(f.output(-x))
    same, first, second = f.run(BASE, backend=backend)
    np.testing.assert_array_equal([same, -first, -second], [BASE] * 3)
    assert not np.shares_memory(same, BASE)
    assert not np.shares_memory(first, second)


def test_scalars_and_zero_dimensional_tensors(backend):
    f = wb.Fusion()
    x, scale, shift = f.input("x", ()), f.scalar("scale"), f.scalar("shift", "int32")
    f.output(x * wb.sqrt(scale) + shift)
    assert_computes(f, lambda x, scale, shift: x * 3 + shift, backend, [np.float32(2), 9.0, -4])


def test_an_integer_scalar_can_be_a_split_factor(backend):
    f = wb.Fusion()
    f.output(f.input("x", [10]) + 1).split(0, f.scalar("threads", "int64")).parallelize(1, "TIDx")
    assert_computes(f, lambda x, threads: x + 1, backend, [BASE[0, :10], 3])
    with pytest.raises(wb.Error, match="factor must be at least 1"):
        f.run(BASE[0, :10], 0)


def test_example_inputs_satisfy_the_ops_and_are_seeded():
    f = wb.Fusion()
    f.output(wb.reshape(f.input("a", ["M", "N"]) + f.input("b", ["P", "Q"]), (-1, 8)))
    a, b = f.example_inputs(seed=3)
    assert a.shape == b.shape
    assert a.size % 8 == 0
    np.testing.assert_array_equal(a, f.example_inputs(seed=3)[0])
    f.set_sizes(M=2, Q=4)
    assert [x.shape for x in f.example_inputs()] == [(2, 4), (2, 4)]


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ([BASE], r"takes 2 inputs \(a, b\), not 1"),
        ([BASE, BASE[0].astype(np.float64)], "b is declared float32, but the array is float64"),
        ([BASE, BASE], r"b is declared \[K\], but the array is \[12, 16\]"),
        ([BASE[:5], BASE[0]], r"a is declared \[12, N\], here \[12, 16\], but the array is \[5, 16\]"),
        ([BASE, BASE[0, :1]], "do not match: one is K = 1 and the other is N = 16.*declared with size 1"),
        ([BASE, "text"], "b is not an array of float32"),
        ([BASE, np.ma.masked_less(BASE[0], 0)], "b is masked"),
    ],
)
def test_bad_inputs_are_named(inputs, message):
    f = wb.Fusion()
    f.output(f.input("a", (12, "N")) + f.input("b", ["K"]))
    with pytest.raises(wb.Error, match=message):
        f.run(*inputs)


def test_a_reshape_is_refused_at_sizes_that_do_not_fit():
    f = wb.Fusion()
    f.output(wb.reshape(f.input("x", ["N"]), (2, 3)))
    with pytest.raises(wb.Error, match="reshape"):
        f.run(BASE[0, :8])


def test_an_expanded_input_must_have_stride_zero():
    f = doubling((12, 16), expanded=[0])
    assert_computes(f, lambda x: x * 2)
    with pytest.raises(wb.Error, match="must have stride 0"):
        f.run(BASE)


def test_a_run_that_would_exhaust_memory_is_refused():
    f = wb.Fusion()
    f.output(f.input("a", ("N", 1)) + f.input("b", (1, "N")))
    column = np.zeros((2_000_000, 1), np.float32)
    for attempt in (f.run, f.check):
        with pytest.raises(wb.Error, match=r"GiB are free. The largest buffer is that of t2, .*f.shrink"):
            attempt(column, column.T)


def test_a_check_that_is_too_large_names_the_tensor_that_the_schedule_did_not_reach(monkeypatch):
    monkeypatch.setattr("workbench.backends.runtime.memory.available_bytes", lambda: 1 << 32)
    f = wb.Fusion()
    powers = wb.exp(f.input("x", (1024, 1024)), name="powers")
    y = f.output(wb.sum(powers, [1], name="y")).parallelize(0, "BIDx").parallelize(1, "TIDx")
    with pytest.raises(wb.Error, match=r"largest buffer is that of powers, .* call propagate") as refusal:
        f.check()
    assert refusal.value.diagnostic.tensors == (powers._id,)
    y.propagate()
    f.parallelize_like(y)
    f.inline_most()
    assert f.check().ok


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_pytorch_tensors_on_the_gpu_are_read_in_place(dtype):
    torch = pytest.importorskip("torch")
    tensor = torch.tensor(BASE, device="cuda", dtype=getattr(torch, dtype), requires_grad=True)[1:, 3::2]
    f = doubling(dtype=dtype)
    assert f._call([tensor]).arrays[0].address == tensor.data_ptr()
    for given, backend in ((tensor, "cuda"), (tensor, "cpu"), (tensor.cpu(), "cuda")):
        torch.testing.assert_close(f.run(given, backend=backend), [given.detach() * 2])  # and its device


@pytest.mark.gpu
def test_cupy_arrays_come_by_either_protocol_and_at_any_alignment():
    cupy = pytest.importorskip("cupy")
    f = wb.Fusion()
    f.output(wb.set(f.input("x", ["N"]))).split(0, 4).parallelize(0, "TIDx").parallelize(1, "Vectorize")
    flat = cupy.asarray(BASE).ravel()
    for array in (flat, flat[1:65], flat[::-2]):
        np.testing.assert_array_equal(f.run(array)[0].get(), array.get())
        np.testing.assert_array_equal(f.run(OnlyDLPack(array))[0], array.get())  # which has no library


def test_the_simulator_refuses_what_would_take_it_hours_even_on_one_thread():
    f = wb.Fusion()
    f.output(wb.fused_multiply_sum(f.input("a", (50_000, 1)), f.input("b", (1, 50_000)), [1]))
    with pytest.raises(wb.Error, match="would take too long"):
        f.run(backend="simulator")
