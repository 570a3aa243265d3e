import re

import numpy as np
import pytest

import workbench as wb
from support.kernels import assert_computes, flat_threads, spread
from workbench.backends.cuda import toolkit
from workbench.backends.cuda.compiled import occupancy


def vector_copy(dtype, width, memory="local"):
    f = wb.Fusion()
    staged = wb.set(f.input("x", (6, 64), dtype)).set_memory(memory)
    out = f.output(wb.set(staged)).merge(0).split(0, width).split(0, 16)
    spread(f, out, "BIDx", "TIDx", "Vectorize")
    return f


@pytest.mark.numba_cuda
@pytest.mark.parametrize(
    ("dtype", "width"),
    [("float32", 4), ("float32", 2), ("float16", 8), ("bfloat16", 4), ("int64", 2), ("bool", 16)],
)
def test_vectorize_is_one_wide_load_and_one_wide_store(dtype, width):
    kernel = vector_copy(dtype, width).kernel()
    bits = width * 8 * kernel.program.buffers[0].dtype.itemsize
    for verb in ("ld", "st"):
        accesses = re.findall(rf"\b{verb}\.global(?:\.nc)?(?:\.v(\d))?\.[a-z](\d+)", kernel.ptx)
        assert [int(count or 1) * int(size) for count, size in accesses] == [bits]
    assert kernel.resources.stack_bytes.tolist() == [0]


@pytest.mark.parametrize("memory", ["local", "shared"])
@pytest.mark.parametrize(("dtype", "width"), [("float32", 4), ("float16", 8), ("bool", 2)])
def test_vector_copies_keep_the_values(dtype, width, memory, backend):
    assert_computes(vector_copy(dtype, width, memory), lambda x: x, backend)


@pytest.mark.numba_cuda
def test_indices_stay_narrow_and_floats_single():
    f = wb.Fusion()
    f.output(f.input("x", (35, 77)) * 0.5 + f.input("row", [77]))
    flat_threads(f, 128)
    assert not re.findall(r"\b(?:div|rem|mul\.hi)\.[su]64|\.f64", f.kernel().ptx)


def test_names_never_become_code(backend):
    names = [
        'a"); import os #',
        "for",
        "cuda",
        "tx",
        "k1",
        "kernel",
        "index",
        "x y",
        "x_y",
        "名前",
        "9",
        "float32",
    ]
    f = wb.Fusion()
    total = f.input("maximum", [6]) * f.scalar("launch")
    for name in names:
        total = wb.relu(total + 1, name=name)
    f.output(total)
    flat_threads(f, 4)
    assert "import os" not in f.kernel().source
    assert_computes(f, lambda x, scale: np.maximum(x * scale + 1, 0) + len(names) - 1, backend)


@pytest.mark.gpu
def test_the_source_runs_without_the_workbench(tmp_path):
    import subprocess
    import sys

    driver = """
import numpy as np
x = np.arange(384, dtype=np.float32)
out = cuda.device_array_like(x)
launch(cuda.to_device(x), out)
assert (out.copy_to_host() == x).all()
"""
    for_new_numpy = "import numpy\nvars(numpy).setdefault('row_stack', lambda arrays: numpy.vstack(arrays))\n"
    (tmp_path / "kernel.py").write_text(for_new_numpy + vector_copy("float32", 4).kernel().source + driver)
    subprocess.run([sys.executable, "kernel.py"], cwd=tmp_path, check=True)


def test_without_numba_cuda_the_rest_works_and_the_gap_is_named(monkeypatch):
    monkeypatch.setattr(toolkit, "is_installed", lambda: False)
    f = vector_copy("float64", 2)
    assert "def kernel" in f.kernel().source
    assert f.check(backend="cpu").ok
    for attempt in (
        lambda: f.kernel().ptx,
        lambda: f.run(backend="simulator"),
        lambda: f.run(backend="cuda"),
    ):
        with pytest.raises(wb.Error, match="need numba-cuda"):
            attempt()


@pytest.mark.gpu
@pytest.mark.parametrize(("threads", "unroll"), [(32, 1), (96, 64), (256, 128), (1024, 4)])
def test_occupancy_is_what_the_driver_says(threads, unroll):
    f = wb.Fusion()
    staged = wb.set(f.input("x", (4, unroll, threads)))
    spread(f, f.output(staged - wb.max(staged, 1, keep_dim=True)), "BIDx", "Unroll", "TIDx")
    f.run(backend="cuda")
    [compiled] = f.kernel()._module.namespace["kernel"].overloads.values()
    cuda = toolkit.numba_cuda()
    blocks = cuda.current_context().get_active_blocks_per_multiprocessor(
        compiled._codelibrary.get_cufunc(), threads, 0
    )
    used = toolkit.Assembled(compiled.regs_per_thread, 0, 0, 0)
    most = cuda.get_current_device().MAX_THREADS_PER_MULTIPROCESSOR
    assert occupancy(threads, used, toolkit.capability()) == blocks * threads / most
