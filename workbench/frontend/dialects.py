"""Finds a text's programs, in every dialect. A reader is imported only once a text has its sign."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from importlib import import_module
from typing import TYPE_CHECKING

from workbench.frontend.nvfuser.failure import error_lines, without_errors
from workbench.frontend.text import signs
from workbench.frontend.text.markup import Region
from workbench.frontend.text.program import Program
from workbench.frontend.text.signs import has_sign

if TYPE_CHECKING:
    from workbench.frontend.nvfuser.log import Logs

_ASSIGNED_STRING = re.compile(r'(\w = """)([^"]*+)"""')
# The module that has each dialect's `programs`, and the signs of which a text must have one.
_READERS = {
    "nvfuser.cpp.locating": [signs.STARTS_CPP_FUSION, signs.CHANGES_CPP_FUSION],
    "nvfuser.python": [signs.FUSION_DEFINITION],
    "nvfuser.dump": [signs.PRINTED_TENSOR],
    "halide.cpp": [signs.DECLARES_HALIDE, signs.DEFINES_FUNC],
    "halide.python.locating": [signs.HALIDE_PYTHON],
    "tvm": [signs.TVM],
}


def apart_from_logs(whole: Sequence[Region]) -> tuple[list[Region], Logs | None]:
    """The text without nvFuser's errors and logs, and the logs. The IR that an error quotes is no program."""
    rest = [without_errors(_without_expected_prints(region)) for region in whole]
    if not any(signs.may_hold_log(region.text) for region in rest):
        return rest, None
    from workbench.frontend.nvfuser.log import Logs

    logs = Logs(rest, {line for region in whole for line in error_lines(region)})
    return logs.rest, logs


def _without_expected_prints(region: Region) -> Region:
    """A test may hold what it expects nvFuser to print in a string. That is no log of a run."""

    def emptied(found: re.Match[str]) -> str:
        """It keeps its lines, and an attribute that no string has makes its value unknown."""
        lines = "\n" * found[2].count("\n")
        return f'{found[1]}{lines}""".printed' if signs.may_hold_log(found[2]) else found[0]

    is_test = "assert " in region.text and has_sign([region], signs.FUSION_DEFINITION)
    return replace(region, text=_ASSIGNED_STRING.sub(emptied, region.text)) if is_test else region


def programs(regions: Sequence[Region], readers: Iterable[str] = _READERS) -> Iterator[Program]:
    """Those of every dialect but the logs."""
    for reader in readers:
        if has_sign(regions, *_READERS[reader]):
            yield from import_module(f"workbench.frontend.{reader}").programs(regions)
