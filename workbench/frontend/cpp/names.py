"""Qualified names, less the namespaces that have come and gone round them."""

from __future__ import annotations

import math
import re
from functools import lru_cache
from typing import Any

from workbench.frontend.cpp.values import Array, Enumerator, TheFusion
from workbench.frontend.interp.values import Unknown, undefined

_NOISE = re.compile(
    r"^(?:::)?(?:torch::jit::)?(?:fuser::)?(?:cuda::)?(?:nvfuser::)?(?:ops::|testing::|scheduler_tools::)?"
)
_ATEN = re.compile(r"^(?:torch|c10|at)::")
_QUALIFIERS = re.compile(r"\b(?:const|constexpr|static|volatile|typename|struct)\b")
_ENUMERATION = re.compile(r"(?:\w+::)*(\w+(?:Type|Mode|Op|Option))::(\w+)")
_CONSTANTS = {
    "M_PI": math.pi,
    "M_E": math.e,
    "M_SQRT2": math.sqrt(2),
    "M_SQRT1_2": math.sqrt(0.5),
    "M_2_SQRTPI": 2 / math.sqrt(math.pi),
    "INFINITY": math.inf,
    "NAN": math.nan,
    "std::nullopt": None,
    "at::nullopt": None,
    "at::indexing::None": None,
    "at::indexing::Ellipsis": Enumerator("indexing", "Ellipsis"),
    "__LINE__": Unknown("it is a line number"),
    "__FILE__": Unknown("it is a file name"),
    **dict.fromkeys(["fusion", "fusion_", "fusion_ptr"], TheFusion()),
}


@lru_cache(maxsize=4096)
def canonical(spelling: str) -> tuple[str, str]:
    """The name with no template arguments, and the first list of those."""
    name = "".join(_QUALIFIERS.sub("", spelling).split())
    start, end = name.find("<"), name.rfind(">")
    template = name[start + 1 : end] if 0 <= start < end else ""
    name = name[:start] + name[end + 1 :] if 0 <= start < end else name
    return _ATEN.sub("at::", _NOISE.sub("", name)), template


def predefined(name: str) -> Any:
    """The value of a name that the text does not define."""
    if name in _CONSTANTS:
        return _CONSTANTS[name]
    if name.startswith("at::MemoryFormat::"):
        return Enumerator("MemoryFormat", name.rpartition(":")[2])
    if name.startswith("at::"):
        return Array()
    if found := _ENUMERATION.fullmatch(name):
        return Enumerator(found[1].removeprefix("Prim"), found[2])
    if name.startswith("std::"):
        return Unknown(f"the reader does not know {name}")
    return undefined(name, of_fusion=True)
