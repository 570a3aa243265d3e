"""Qualified names, less the namespaces that have come and gone round them."""

from __future__ import annotations

import re
from functools import lru_cache

from workbench.frontend.interp.cpp.types import split_template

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


@lru_cache(maxsize=4096)
def canonical(spelling: str) -> tuple[str, str]:
    """The name with no template arguments, and the first list of those."""
    name, template = split_template(spelling)
    name = _ATEN.sub("at::", _NOISE.sub("", name))
    return _STANDARD.get(name, name), template
