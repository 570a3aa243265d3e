"""The way of an array through a run on a GPU, with host memory and the simulator standing in for the card."""

import ctypes
from types import SimpleNamespace

import numpy as np
import pytest

import workbench as wb
from support.kernels import flat_threads
from workbench.backends import runners
from workbench.backends.cuda import toolkit
from workbench.backends.cuda.naming import Labels
from workbench.backends.cuda.simulator import simulate

pytestmark = pytest.mark.numba_cuda


class Memory(np.ndarray):
    """One of numba's flat arrays on the card."""

    def copy_to_host(self):
        return np.array(self)


class BareArray:
    """It has only the CUDA array interface, as numba's own arrays do."""

    def __init__(self, values, is_read_only=False):
        self.values, self.shape = values, values.shape
        data = values.ctypes.data, is_read_only
        self.__cuda_array_interface__ = values.__array_interface__ | {"data": data}


class DeviceArray(BareArray):
    """An array of a library such as CuPy."""

    device = 0

    def __dlpack_device__(self):
        return 2, self.device

    def __array_namespace__(self):
        return SimpleNamespace(from_dlpack=lambda view: DeviceArray(np.from_dlpack(view)))

    def __setitem__(self, key, other):
        self.values[key] = other.values


@pytest.fixture(autouse=True)
def card(monkeypatch):
    from cuda.core.utils import StridedMemoryView

    def viewed(interface, owner):
        memory = ctypes.c_char * (interface["shape"][0] * np.dtype(interface["typestr"]).itemsize)
        return np.frombuffer(memory.from_address(interface["data"][0]), interface["typestr"]).view(Memory)

    def with_dlpack(array):
        host = SimpleNamespace(__array_interface__=array.__cuda_array_interface__, owner=array)
        return StridedMemoryView.from_array_interface(host)

    cuda = SimpleNamespace(
        get_current_device=lambda: SimpleNamespace(
            id=0, name="card", MAX_SHARED_MEMORY_PER_BLOCK_OPTIN=1 << 16
        ),
        synchronize=lambda: None,
        from_cuda_array_interface=viewed,
        device_array=Memory,
        to_device=lambda array: array.copy().view(Memory),
    )
    stand_ins = {"require_gpu": lambda: cuda, "free_bytes": lambda: 1 << 30, "with_dlpack": with_dlpack}
    stand_ins |= {"duplicate": Memory.copy, "address": lambda array: array.ctypes.data}
    for name, function in stand_ins.items():
        monkeypatch.setattr(toolkit, name, function)
    monkeypatch.setattr(
        runners.GpuRunner, "_launched", lambda self: simulate(self._program, Labels(), self._arguments)
    )


X = np.arange(24, dtype=np.float32).reshape(3, 8)


def split_layout(y):
    group, lane = y.split_id(1, 4)
    y.set_allocation_domain([group, 0, lane])


@pytest.mark.parametrize("lay_out", [lambda y: y, lambda y: y.set_allocation_order([1, 0]), split_layout])
def test_an_output_stays_on_the_gpu_and_is_right_in_any_layout(lay_out):
    f = wb.Fusion()
    lay_out(f.output(wb.neg(f.input("x", (3, 8)))))
    [y] = f.run(DeviceArray(X), backend="cuda")
    assert isinstance(y, DeviceArray)
    np.testing.assert_array_equal(y.values, -X)


def test_outputs_that_are_inputs_scalars_expanded_or_empty_come_back():
    f = wb.Fusion()
    x = f.input("x", (3, 8))
    for output in (x, wb.sum(x), wb.expand(wb.sum(x, 1, keep_dim=True), (3, 8)), x[:0]):
        f.output(output)
    found = f.run(DeviceArray(X), backend="cuda")
    for array, expected in zip(found, (X, X.sum(), X.sum(1, keepdims=True) + 0 * X, X[:0]), strict=True):
        np.testing.assert_array_equal(array.values, expected, strict=True)
    assert not np.shares_memory(found[0].values, X)


def incrementing():
    f = wb.Fusion()
    x = f.input("x", (3, 4))
    f.alias_output(f.output(x + 1), x)
    flat_threads(f)
    return f


@pytest.mark.parametrize("columns", [slice(4), slice(None, None, 2)])
def test_an_update_reaches_only_the_callers_own_elements(columns):
    whole, expected = X.copy(), X.copy()
    expected[:, columns] += 1
    given = DeviceArray(whole[:, columns])
    assert incrementing().run(given, backend="cuda") == [given]
    np.testing.assert_array_equal(whole, expected)


@pytest.mark.parametrize("given", [BareArray(X[:, :4]), DeviceArray(X[:, :4], is_read_only=True)])
def test_an_array_that_could_not_take_its_update_is_refused_first(given):
    with pytest.raises(wb.Error, match="This fusion overwrites x"):
        incrementing().run(given, backend="cuda")


def test_an_array_on_another_gpu_is_refused():
    given = DeviceArray(X[:, :4].copy())
    given.device = 1
    with pytest.raises(wb.Error, match=r"is on GPU 1.*GPU 0"):
        incrementing().run(given, backend="cuda")
