"""Code for processors that this one cannot stand in for is at least generated, and uses their vectors."""

import re

import numpy as np
import pytest
from llvmlite import binding, ir

import workbench as wb
from support.random_kernels import random_program
from workbench.autoschedule.cpu import matmul
from workbench.backends.cpu.codegen.vector_code import VectorCode
from workbench.backends.cpu.jit import Target, prepared

ARM = Target("aarch64-unknown-linux-gnu", "generic", "+neon")
AVX512 = Target("x86_64-unknown-linux-gnu", "skylake-avx512", "+avx,+avx512f,+f16c")
AVX2 = Target("x86_64-unknown-linux-gnu", "haswell", "+avx,+avx2,+fma,+f16c")
NO_F16C = Target("x86_64-unknown-linux-gnu", "sandybridge", "+avx")


def assembly(program, target):
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    try:
        machine = target.machine(optimise=True)
    except RuntimeError:
        pytest.skip(f"this LLVM has no code generator for {target.triple}")
    module = ir.Module()
    for number, kernel in enumerate(program.kernels):
        VectorCode(module, f"kernel{number}", program, kernel, target)
    return machine.emit_assembly(prepared(str(module), machine, optimise=True))


@pytest.mark.parametrize(
    ("target", "vector_add"),
    [(ARM, r"fadd\s+v\d+\.4s"), (AVX512, r"vaddps.*zmm"), (NO_F16C, r"vaddps.*ymm")],
    ids=["ARM", "AVX-512", "AVX"],
)
def test_threads_become_whole_vectors_and_need_no_compiler_library(target, vector_add):
    f = wb.Fusion()
    x = f.input("x", (4096,), dtype="float16")
    for dtype in ("float16", "bfloat16"):
        f.output(wb.cast(wb.cast(wb.exp(x + 1), "float64") * 3, dtype))
    reference = f.outputs[0].split(0, 128).propagate()
    f.parallelize_like(reference.parallelize(0, "BIDx").parallelize(1, "TIDx"))
    f.inline_most()
    text = assembly(f.kernel().program, target)
    assert re.search(vector_add, text)
    for listing in (text, *(assembly(random_program(seed), target) for seed in range(3))):
        assert not re.search(r"__(extend|trunc|gnu|div|mod)\w+|\bexpf?\b", listing)


@pytest.mark.parametrize(
    ("target", "columns", "register", "results"),
    [(AVX2, 128, "ymm", 12), (AVX512, 128, "zmm", 24), (AVX512, 96, "zmm", 24)],
    ids=["AVX2", "AVX-512", "AVX-512, narrow"],
)
def test_a_products_tile_fills_the_registers_and_stays_in_them(
    target, columns, register, results, monkeypatch
):
    monkeypatch.setattr(matmul, "processor", lambda: target)
    f = wb.Fusion()
    f.output(wb.matmul(f.input("a", (24, 128)), f.input("b", (128, columns))))
    f.auto_schedule("cpu")
    blocks = re.split(r"^\.LBB.*|^\tj.*", assembly(f.kernel().program, target), flags=re.MULTILINE)
    loop = max(blocks, key=lambda block: block.count("vfmadd"))
    assert len(set(re.findall(rf"vfmadd.*({register}\d+)$", loop, re.MULTILINE))) == results
    assert not re.search(r"mm\d+, .*\(", loop)  # it stores no vector
    a, b = f.example_inputs()
    np.testing.assert_allclose(f.run(a, b, backend="cpu")[0], a.astype("f8") @ b, atol=1e-4)
