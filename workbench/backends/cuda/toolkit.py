"""All that the workbench asks of numba-cuda, whose API no other module calls.

Generated source calls it too, by way of the prelude. The arrays on a GPU that this module hands out are
opaque: they are only passed back to it, or to a generated `launch`.
"""

import ctypes
import importlib.util
import linecache
import re
import sys
import textwrap
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import cache
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workbench.backends.runtime.cancel import raise_if_cancelled
from workbench.diagnostics import Kind, refusal

Capability = tuple[int, int]
_ASSUMED_DEVICE = SimpleNamespace(compute_capability=(9, 0))  # what PTX is made for without a usable GPU
_patching = threading.Lock()


def is_installed() -> bool:
    return importlib.util.find_spec("numba_cuda") is not None


def numba_cuda() -> Any:
    if not is_installed():
        remedy = 'Install the extra: pip install ".[cuda]" in the checkout'
        remedy = "It has no build for macOS" if sys.platform == "darwin" else remedy
        message = f"PTX, the simulator and GPUs need numba-cuda, which is not installed. {remedy}."
        raise refusal(Kind.NUMBA_CUDA_MISSING, f"{message} The CPU back end works without it.")
    # numba-cuda 0.30 registers an alias that NumPy 2.5 removed, and cannot compile without it.
    vars(np).setdefault("row_stack", lambda arrays: np.vstack(arrays))
    from numba import cuda

    return cuda


@cache
def has_gpu() -> bool:
    try:  # asking the driver first spares a laptop the seconds that importing numba takes
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    return is_installed() and bool(numba_cuda().is_available())


def gpu_obstacle() -> str | None:
    """Why the installed CUDA cannot serve the GPU that is here. None if it can, or if there is no GPU."""
    if not has_gpu():
        return None
    cuda = numba_cuda()
    from numba.cuda.cudadrv import driver, nvrtc, runtime
    from numba.cuda.cudadrv.error import CudaDriverError, CudaSupportError

    installed, oldest = runtime.get_version()[0], min(nvrtc.get_supported_ccs())
    with suppress(CudaSupportError):  # a driver that does not start is reported below
        if (served := driver.get_version()[0]) < installed:
            return (
                f"The NVIDIA driver supports only CUDA {served}. Update it for the installed CUDA "
                f"{installed}."
            )
    try:
        device = cuda.get_current_device()
    except (CudaDriverError, CudaSupportError) as error:
        return f"The NVIDIA GPU cannot be opened: {' '.join(str(error).split()).rstrip('.')}."
    major, minor = device.compute_capability
    if (major, minor) < oldest:
        return (
            f"The {_name(device)} has compute capability {major}.{minor}, and the installed CUDA {installed} "
            f"needs {oldest[0]}.{oldest[1]} or more."
        )
    return None


def can_use_gpu() -> bool:
    return has_gpu() and not gpu_obstacle()


def require_gpu() -> Any:
    cuda = numba_cuda()
    if not has_gpu():
        raise refusal(
            Kind.NO_GPU, 'There is no NVIDIA GPU here. Use backend="cpu", or "simulator" at small sizes.'
        )
    if obstacle := gpu_obstacle():
        raise refusal(Kind.NO_GPU, f'{obstacle} Use backend="cpu".')
    return cuda


def _name(device: Any) -> str:
    return str(device.name.decode() if isinstance(device.name, bytes) else device.name)


def device_name() -> str:
    return _name(require_gpu().get_current_device())


def most_shared_bytes() -> int:
    return int(require_gpu().get_current_device().MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)


def capability() -> Capability:
    device = require_gpu().get_current_device() if can_use_gpu() else _ASSUMED_DEVICE
    return device.compute_capability[0], device.compute_capability[1]


def load_module(source: str, names: dict[str, Any] | None = None) -> dict[str, Any]:
    """Run source that the workbench generated, in which users' text is reduced to identifiers."""
    numba_cuda()
    filename = f"<fusion kernel {hash(source) & 0xFFFFFFFF:08x}>"
    linecache.cache[filename] = (len(source), None, source.splitlines(keepends=True), filename)
    namespace = {"__name__": "fusion_kernel", **(names or {})}
    exec(compile(source, filename, "exec"), namespace)
    return namespace


def compile_for_linking(
    kernel: Any, parameters: Sequence[tuple[str, bool]], bounds: int | tuple[int, int], target: Capability
) -> bytes:
    """The kernel as LTO IR, which is what a launch hands to the linker.

    Each parameter is the name of its type, and whether it is an array.
    """
    cuda = numba_cuda()
    from numba.cuda import types

    signature = tuple(getattr(types, x)[::1] if is_array else getattr(types, x) for x, is_array in parameters)
    options = {"device": False, "abi": "numba", "output": "ltoir", "launch_bounds": bounds}
    with _reporting_failure("compile this kernel"), nullcontext() if can_use_gpu() else _assuming_a_device():
        code, _ = cuda.compile(kernel.py_func, signature, cc=(*target, _suffix(target)), **options)
    return bytes(code)


def _suffix(target: Capability) -> str:
    """From Hopper on, numba compiles for the one architecture, as in `sm_90a`."""
    return "a" if target >= (9, 0) else ""


@contextmanager
def _reporting_failure(task: str) -> Iterator[None]:
    """numba, NVVM, the linker and the driver each raise errors of their own, with no base class in common."""
    try:
        yield
    except Exception as error:
        said = textwrap.shorten(re.sub(r"\x1b\[\d*m", "", str(error)), 300)
        message = (
            f"CUDA could not {task} ({type(error).__name__}: {said}). If the kernel is very large, split it "
            'into smaller kernels with f.segment. Otherwise use backend="cpu".'
        )
        raise refusal(Kind.CUDA_FAILED, message) from error


@contextmanager
def _assuming_a_device() -> Iterator[None]:
    """numba-cuda asks the driver what to compile a called function for, whatever the kernel's target."""
    from numba.cuda import dispatcher

    with _patching:
        ask, dispatcher.get_current_device = dispatcher.get_current_device, lambda: _ASSUMED_DEVICE
        try:
            yield
        finally:
            dispatcher.get_current_device = ask


@dataclass(frozen=True, slots=True)
class Assembled:
    registers: int
    spilled_bytes: int
    stack_bytes: int
    shared_bytes: int


def linked_ptx(code: bytes, target: Capability) -> str:
    """The PTX of LTO IR after link-time optimisation. It needs no GPU."""
    return _link(code, target, "ptx", "-ptx")[0].decode().rstrip("\0")


def machine_code(code: bytes, target: Capability) -> bytes:
    """The cubin that a launch would load."""
    return _link(code, target, "cubin")[0]


def _link(code: bytes, target: Capability, form: str, *more_options: str) -> tuple[bytes, str]:
    """The linker's output as "ptx" or "cubin", and its log."""
    from cuda.bindings import nvjitlink

    options = ["-arch=sm_{}{}{}".format(*target, _suffix(target)), "-lto", *more_options]
    handle = nvjitlink.create(len(options), options)

    def fetched(what: str) -> bytes:
        content = bytearray(getattr(nvjitlink, f"get_{what}_size")(handle))
        getattr(nvjitlink, f"get_{what}")(handle, content)
        return bytes(content)

    try:
        with _reporting_failure("assemble this kernel"):
            nvjitlink.add_data(handle, nvjitlink.InputType.LTOIR, code, len(code), "kernel")
            nvjitlink.complete(handle)
        return fetched(f"linked_{form}"), fetched("info_log").decode()
    finally:
        nvjitlink.destroy(handle)


def assemble(code: bytes, target: Capability) -> Assembled:
    """What the linked machine code of a kernel uses. It needs no GPU."""
    _, log = _link(code, target, "cubin", "-verbose", "-Xptxas=-v", "-no-cache")
    patterns = ("Used {} registers", "{} bytes spill stores", "{} bytes stack frame", "{} bytes smem")
    found = (re.findall(pattern.format(r"(\d+)"), log) for pattern in patterns)
    return Assembled(*(max(map(int, numbers), default=0) for numbers in found))


def simulated(function: Callable[..., None]) -> Any:
    """A kernel of numba's simulator, with no need to switch the whole process over to it."""
    from numba.cuda.simulator.kernel import FakeCUDAKernel

    return FakeCUDAKernel(function, False)


def timed(launch: Callable[..., None], arguments: Sequence[Any]) -> float:
    """Call a generated `launch`, wait for its kernels, and return their seconds between two CUDA events."""
    start, end = (require_gpu().event() for _ in range(2))
    with warnings.catch_warnings(), _reporting_failure("launch this kernel"):
        # A small grid is often the very thing being studied, so numba need not warn of it.
        warnings.filterwarnings("ignore", message=".*(Grid size|under-utilization).*")
        start.record()
        launch(*arguments)
        end.record()
    # Waiting in Python lets an interrupt through. The kernel itself cannot be stopped.
    deadline = time.perf_counter() + 0.002
    while not _has_happened(end):
        raise_if_cancelled()
        time.sleep(0.0005 if time.perf_counter() > deadline else 0)
    return float(start.elapsed_time(end)) / 1e3


def _has_happened(event: Any) -> bool:
    """A fault inside a kernel is reported only here, after its launch has returned."""
    with _reporting_failure("run this kernel"):
        return bool(event.query())


def free_bytes() -> int:
    context = require_gpu().current_context()
    context.deallocations.clear()
    return int(context.get_memory_info().free)


def allocate(size: int, dtype: str) -> Any:
    return require_gpu().device_array(max(size, 1), dtype)


def upload(array: NDArray[Any]) -> Any:
    return require_gpu().to_device(array)


def duplicate(array: Any) -> Any:
    """A copy of a flat array that is on the GPU."""
    copy = require_gpu().device_array_like(array)
    copy.copy_to_device(array)
    return copy


def borrow(address: int, size: int, dtype: str, owner: object, device: int | None) -> Any:
    """A flat array over memory that another library owns, once the work queued on it is done."""
    cuda = require_gpu()
    if device is not None and device != (current := int(cuda.get_current_device().id)):
        message = (
            f"An input is on GPU {device}, but kernels run on GPU {current}. Move it there, or start Python "
            "with CUDA_VISIBLE_DEVICES set to the one GPU that you want."
        )
        raise refusal(Kind.BAD_INPUT, message)
    cuda.synchronize()
    interface = {"shape": (size,), "typestr": np.dtype(dtype).str, "data": (address, False), "version": 3}
    return cuda.from_cuda_array_interface(interface, owner=owner)


def download(array: Any) -> NDArray[Any]:
    return np.asarray(array.copy_to_host())


def view_dlpack(value: Any) -> Any:
    require_gpu()
    from cuda.core.utils import StridedMemoryView

    return StridedMemoryView.from_dlpack(value, stream_ptr=-1)


def address(array: Any) -> int:
    return int(array.__cuda_array_interface__["data"][0])


def with_dlpack(array: Any) -> Any:
    """A view with DLPack of an array that has only the CUDA array interface. It keeps the array alive."""
    require_gpu().synchronize()
    from cuda.core.utils import StridedMemoryView

    return StridedMemoryView.from_cuda_array_interface(array, stream_ptr=-1)


def clear(array: Any) -> None:
    from numba.cuda.cudadrv.driver import device_memset

    device_memset(array, 0, array.nbytes)
