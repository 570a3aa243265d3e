"""What the reader knows of the calls that it does not follow."""

from __future__ import annotations

import re

OUT_OF_SCOPE = {
    r"[sS]wizzle": "swizzles",
    r"[cC]ircularBuffer|[dD]oubleBuffer": "circular buffering",
    r"[mM]ma(?![a-z])|MMA": "tensor-core instructions",
    r"\b[tT]ma|Tma|TMA|CpAsync": "TMA and asynchronous copies",
    r"DeviceMesh|Communicat": "multiple GPUs",
    r"^(?:randn?(?:_like)?|uniform(?:_like)?|normal(?:_like)?|dropout)$": "random numbers",
    r"^(?:scan|prefixSum|cumsum)$": "scans",
    r"^(?:argsort|topk)$": "sorting",
    r"^(?:scatter|indexPutAccumulate)$": "scatter",
}

_LOOKS = re.compile(
    r"(?:\w+::)*(?:"
    r"(?:is|has|get|print|to|are|strictAre|permissiveAre|num|find|check|validate|test)(?:[A-Z_]\w*)?"
    r"|build\w*Graph|\w*[cC]onflictInfo|deviceMajorMinorCheck|device\w*Count|cuda\w+|printf|fprintf"
    r"|compiledKernel|kernel\w*|lowered|lastLaunchParams|info|summary|name|str|c_str|debug|generateCudaKernel"
    r"|idGraph|disjoint\w+Sets?|exprs|unordered_exprs|usedMathVals|uses|definition|inputs?|outputs?|in|out|inner|outer"
    r"|size|empty|count|contains|begin|end|at|front|back|value|vector|domain|contiguity|sameAs|evaluate"
    r"|extent|nDims|axis|dtype|\w+Of|filterByType|all[A-Z]\w*|as|maybeClearAllocator"
    r"|GetParam|GpuLower|IdModel|ComputeAtMap|\w+DomainMap|LaunchParams|CompileParams|SCOPED_TRACE"
    r"|NVFUSER_TEST_CUDA_ARCH\w+|FUSER_PERF_SCOPE|\w+OptionsGuard"
    r")"
)


def only_looks(name: str) -> bool:
    """Whether a call of this name, by nvFuser's conventions, reads the fusion without changing it."""
    return bool(_LOOKS.fullmatch(name))
