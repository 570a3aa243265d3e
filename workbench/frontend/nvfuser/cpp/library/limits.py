"""What the reader knows of the calls that it does not follow."""

from __future__ import annotations

import re

_METHODS = re.compile(
    r"(?:is|has|get|print|to|are|num|strictAre|permissiveAre|all)(?:[A-Z_]\w*)?|build\w*Graphs?|\w+Of"
    r"|bankConflictInfo|name|str|c_str|idGraph|disjoint\w+Sets?|exprs|unordered_exprs|uses|definition"
    r"|inputs?|outputs?|in|out|inner|outer|lookupTv|size|empty|count|contains|begin|end|at|front|back"
    r"|domain|contiguity|sameAs|evaluate|extent|nDims|axis|dtype|bdim[xyz]|gdim[xyz]|smem"
)
_FUNCTIONS = re.compile(
    r"(?:\w+::)*(?:is|has|print|check|validate)(?:[A-Z_]\w*)?"
    r"|(?:ir_utils|DependencyCheck|StmtSort|TransformReplay)::(?:get\w+|\w+Of|filterByType)"
    r"|(?:cuda|device|get(?:Data|Device|Scalar|Test))\w+|f?printf|debug|dynamic_cast|dataTypeSize\w*|data_type_to_aten"
    r"|aten_to_data_type|ceilDiv|arange|enumerate|zip|\w+DomainMap|CompileParams|maybeClearAllocator"
    r"|\w+OptionsGuard(?:::\w+)?|SCOPED_TRACE|NVFUSER_TEST_CUDA_ARCH\w+|FUSER_PERF_SCOPE|srand|toDelimitedString|toString|REQUIRE_DEVICE_\w+"
)


def method_only_looks(name: str) -> bool:
    """Whether a call of this name, by nvFuser's conventions, leaves the fusion as it is."""
    return bool(_METHODS.fullmatch(name))


def function_only_looks(name: str) -> bool:
    return bool(_FUNCTIONS.fullmatch(name))
