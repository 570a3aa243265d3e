"""Quick tests for what a text may hold. A dialect's reader is loaded only for a text that has its sign."""

from __future__ import annotations

import re
from collections.abc import Iterable

from workbench.frontend.text.markup import Region

STARTS_CPP_FUSION = re.compile(
    r"\bmake(?:Symbolic|Contig|Concrete|ContigConcrete|Dummy)Tensor\s*\(|\bTensorViewBuilder\s*\("
    r"|\bFusion\s++\w++\s*;|\bFusionGuard\s+\w+\(|make_unique<Fusion>"
)
SCHEDULES_CPP_FUSION = re.compile(
    r"->(?:split|merge|reorder|parallelize|computeAt|inlineAt|rFactor|cache\w+|setMemoryType)\("
    r"|\binline(?:Most|AllAt)\(|\bTransformPropagator\w* \w+\("
)
CHANGES_CPP_FUSION = re.compile(SCHEDULES_CPP_FUSION.pattern + r"|\badd(?:In|Out)put\(")
FUSION_DEFINITION = re.compile(r"\.(?:define_tensor|from_pytorch|add_output)\(")
PRINTED_TENSOR = re.compile(r"T\d{1,9}[\w:<>]{0,30}\[ ?(?:[irb?][\w.]{1,24}\{|0? ?\])")
DECLARES_HALIDE = re.compile(r"\b(?:Func|RDom|ImageParam)\b[ &>]++\w++\s*+[;,({=\[)/]|\bGenerator\s*<")
DEFINES_FUNC = re.compile(r"^[ \t]*\w++\([xyzc](?:, ?[xyzc])*\) ?=(?!=)", re.MULTILINE)
HALIDE_PYTHON = re.compile(
    r"\b(?:hl|halide)\.(?:Func|Var|RDom|vars|funcs|generator|OutputBuffer)\b|from halide import"
)
TVM = re.compile(
    r"\b(?:te|tvm)\.(?:placeholder|compute)\(|@(?:\w++\.){0,3}prim_func\b|@tvm\.script\.tir\b|tir\.Schedule\("
    r"|\b(?:from|import) tvm\.te\b|\bfrom tvm import\b[^\n]{0,200}\bte as"
)
_OF_LOGS = (
    "%kernel",
    "Segmented_Fusion",
    "_g_",
    "_g[",
    "odegen output for",
    "Parameters =====",
    "***rejected",
)


def has_sign(regions: Iterable[Region], *signs: re.Pattern[str]) -> bool:
    """
    >>> has_sign([Region(1, "A = te.placeholder((8,))")], TVM, HALIDE_PYTHON)
    True
    """
    return any(sign.search(region.text) for region in regions for sign in signs)


def may_hold_log(text: str) -> bool:
    return any(sign in text for sign in _OF_LOGS)
