"""Qualified names, less the namespaces that have come and gone round them, and what a name says of a call."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from workbench.frontend.interp.cpp.type_names import split_template
from workbench.frontend.interp.cpp.values import of_fusion
from workbench.frontend.interp.values import Unknown, does_more_than_look

_NOISE = re.compile(
    r"^(?:::)?(?:torch::jit::)?(?:fuser::)?(?:cuda::)?(?:nvfuser::)?(?:ops::|testing::|scheduler_tools::)?"
)
_ATEN = re.compile(r"^(?:torch|c10|at)::")
_STANDARD = {
    "at::IntArrayRef": "std::vector",
    "at::ArrayRef": "std::vector",
    "VectorOfUniqueEntries": "std::set",
    "nvfuser_index_t": "int64_t",
    "at::nullopt": "std::nullopt",
    **dict.fromkeys(["half", "__half", "at::Half"], "float16_t"),
}

# Calls of these names leave the fusion as it is, by nvFuser's conventions.
_LOOKING_METHODS = re.compile(
    r"(?:is|has|get|print|to|are|num|strictAre|permissiveAre|all|find)(?:[A-Z_]\w*)?|build\w*Graphs?|\w+(?:Of|Map)"
    r"|bankConflictInfo|name|str|c_str|idGraph|disjoint\w*Sets?|exprs|unordered_exprs|uses|definition|vals|hash"
    r"|inputs?|outputs?|in|out|inner|outer|lookupTv|size|empty|count|contains|begin|end|at|front|back|profile"
    r"|domain|contiguity|sameAs|evaluate|extent|nDims|axis|dtype|bdim[xyz]|gdim[xyz]|smem|group|splitIn"
    r"|registeredExactMappings|initialLoop|additionalIDs|allIDs|map(?:Producer|Consumer)To\w+"
)
_LOOKING_FUNCTIONS = re.compile(
    r"(?:\w+::)*(?:is|has|get|find|print|check|validate|compare)(?:[A-Z_]\w*)?|\w+::compute\w+Groups"
    r"|(?:ir_utils|DependencyCheck|StmtSort|TransformReplay)::(?:\w+Of|filterByType)"
    r"|IdModel(?:Options|Validator|Tester)?|ValGraph(?:StmtSort|\w*BFS|Visitor|DotPrinter)?|IterDomainGraph"
    r"|ExpressionEvaluator|SchedulerRuntimeInfo|\w+DomainMap\w*"
    r"|BestEffortReplay(?:::\w+)?|ir_utils::flattenScopedExprs|ConcretizedBroadcastDomains|ParallelTypeBitmap"
    r"|cuda[A-Z]\w+|device(?:Major|SM|Available|Id)\w*|f?printf|debug|dynamic_cast|dataTypeSize\w*|data_type_to_aten|aten_to_data_type"
    r"|ceilDiv|arange|enumerate|zip|CompileParams|maybeClearAllocator|representativeId|srand|loweredTv"
    r"|\w+(?:Options|Pass)Guard(?:::\w+)?|SCOPED_TRACE|NVFUSER_TEST_CUDA_ARCH\w+|FUSER_PERF_SCOPE|REQUIRE_DEVICE_\w+"
    r"|toDelimitedString|toString|(?:internal::)?(?:[cC]apture|GetCaptured)Std\w+|scheduler_utils::persistentBuffers"
)
# Methods of an object that the reader does not know, which change at most that object.
_ON_CONTAINERS = re.compile(r"(?:push|pop|emplace)_\w+|insert|erase|emplace|reserve|bind|set")


def only_looks(name: str, arguments: Sequence[Any], *, is_method: bool, is_result_used: bool) -> bool:
    """Whether a call that the reader does not follow leaves the fusion as it is."""
    if not is_method:
        does_more = does_more_than_look(name, is_result_used=is_result_used or not of_fusion(arguments))
        return bool(_LOOKING_FUNCTIONS.fullmatch(name)) and not does_more and "Schedule" not in name
    is_unknown = isinstance(arguments[0], Unknown) or (name == "set" and not arguments[1:])
    return bool(_LOOKING_METHODS.fullmatch(name) or (is_unknown and _ON_CONTAINERS.fullmatch(name)))


@lru_cache(maxsize=4096)
def canonical(spelling: str) -> tuple[str, str]:
    """The name with no template arguments, and the first list of those."""
    name, template = split_template(spelling)
    name = _ATEN.sub("at::", _NOISE.sub("", name))
    return _STANDARD.get(name, name), template
