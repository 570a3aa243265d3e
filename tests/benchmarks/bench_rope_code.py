"""How many instructions the automatic RoPE takes for 8 elements, beside the same kernel in CUDA C++.

    python tests/benchmarks/bench_rope_code.py

Both are compiled in this run, for each architecture, and neither is run. It needs no GPU.
"""

import sys
from pathlib import Path

import pandas as pd

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
sys.path.insert(0, str(Path(__file__).resolve().parents[2]))  # the checkout, which need not be installed

from support.machine_code import find_nvdisasm, opcodes
from support.ptx import instructions
from support.rope import rope
from workbench.backends.cuda import toolkit
from workbench.backends.cuda.compiled import CudaModule
from workbench.backends.cuda.naming import Labels

MOST = 200  # PTX instructions on an H100
TARGETS = [(9, 0), (8, 0), (7, 5)]
PAIRS = {
    "bfloat16": ("cuda_bf16.h", "__nv_bfloat162", "__bfloat1622float2", "__floats2bfloat162_rn"),
    "float16": ("cuda_fp16.h", "__half2", "__half22float2", "__floats2half2_rn"),
}
EACH_OP = "y.pairs[k] = __hadd2_rn(__hmul2_rn(a, c), __hmul2_rn(b, s));"
AT_THE_END = """
    float2 A = WIDEN(a), B = WIDEN(b), C = WIDEN(c), S = WIDEN(s);
    y.pairs[k] = ROUND(__fadd_rn(A.x * C.x, B.x * S.x), __fadd_rn(A.y * C.y, B.y * S.y));"""
KERNEL = """
union Vector { uint4 bits; PAIR pairs[4]; __device__ Vector(uint4 from) : bits(from) {} };
extern "C" __global__ void rope(const uint4* __restrict__ x, const uint4* __restrict__ cos,
                                const uint4* __restrict__ sin, uint4* __restrict__ out) {
  unsigned at = blockIdx.x * 256 + threadIdx.x;
  Vector own(x[at]), other(x[at ^ 8]), cosine(cos[at % 32768]), sine(sin[at % 32768]), y(own.bits);
  for (int k = 0; k < 4; ++k) {
    PAIR a = own.pairs[k], b = at & 8 ? other.pairs[k] : __hneg2(other.pairs[k]);
    PAIR c = cosine.pairs[k], s = sine.pairs[k];
    BODY
  }
  out[at] = y.bits;
}"""


def peer_ptx(dtype, rounds_each_op, target):
    toolkit.numba_cuda()
    from numba.cuda.cudadrv import nvrtc

    header, *names = PAIRS[dtype]
    macros = [
        f"#define {macro} {name}" for macro, name in zip(("PAIR", "WIDEN", "ROUND"), names, strict=True)
    ]
    body = KERNEL.replace("BODY", EACH_OP if rounds_each_op else AT_THE_END)
    compiled, _ = nvrtc.compile(
        "\n".join([f"#include <{header}>", *macros, body]), "rope.cu", target, ltoir=True
    )
    return toolkit.linked_ptx(compiled.code, target)


def row(dtype, rounds_each_op, target):
    module = CudaModule(rope(dtype, rounds_each_op).kernel().program, Labels(), target)
    [ptx], [used] = module.ptx, module.resources
    ours, peer = len(instructions(ptx)), len(instructions(peer_ptx(dtype, rounds_each_op, target)))
    return {
        "dtype": dtype,
        "rounds": "each op" if rounds_each_op else "at the end",
        "architecture": used["architecture"],
        "PTX": ours,
        "PTX of C++": peer,
        "ratio": ours / peer,
        "SASS": opcodes(module).total() if find_nvdisasm() else None,
        "registers": used["registers"],
    }


def main():
    cases = [(dtype, each, target) for dtype in PAIRS for each in (True, False) for target in TARGETS]
    table = pd.DataFrame(row(*case) for case in cases)
    print(table.round(2).to_string(index=False))
    return int(table[table.architecture == "sm_90"].PTX.max() >= MOST)


if __name__ == "__main__":
    sys.exit(main())
