"""The dialects that are recognised, and counted by `pick`, but have no reader."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

from workbench.repro.markup import Region
from workbench.repro.program import Program

_SIGNS = {
    "tvm": ("a TVM program", r"\b(?:te|tvm)\.(?:placeholder|compute)\(|@T\.prim_func|\btir\.Schedule\("),
}


def unread_programs(regions: Iterable[Region]) -> Iterator[Program]:
    for region in regions:
        for dialect, (title, sign) in _SIGNS.items():
            if found := re.search(sign, region.text, re.MULTILINE):
                yield Program(dialect, title, region.line + region.text.count("\n", 0, found.start()))
