"""Finds a text's programs, in every dialect. A reader is imported only once a text has its sign."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from workbench.frontend.nvfuser.failure import error_lines, without_errors
from workbench.frontend.text import signs
from workbench.frontend.text.markup import Region
from workbench.frontend.text.program import Program
from workbench.frontend.text.signs import has_sign

if TYPE_CHECKING:
    from workbench.frontend.nvfuser.log import Logs


def apart_from_logs(whole: Sequence[Region]) -> tuple[list[Region], Logs | None]:
    """The text without nvFuser's errors and logs, and the logs. The IR that an error quotes is no program."""
    rest = list(map(without_errors, whole))
    if not any(signs.may_hold_log(region.text) for region in rest):
        return rest, None
    from workbench.frontend.nvfuser.log import Logs

    logs = Logs(rest, {line for region in whole for line in error_lines(region)})
    return logs.rest, logs


def programs(regions: Sequence[Region]) -> Iterator[Program]:
    """Those of every dialect but the logs."""
    if has_sign(regions, signs.STARTS_CPP_FUSION, signs.CHANGES_CPP_FUSION):
        from workbench.frontend.nvfuser.cpp import locating

        yield from locating.programs(regions)
    if has_sign(regions, signs.FUSION_DEFINITION):
        from workbench.frontend.nvfuser import python

        yield from python.programs(regions)
    yield from dumps(regions)
    if has_sign(regions, signs.DECLARES_HALIDE, signs.DEFINES_FUNC):
        from workbench.frontend.halide import cpp as halide_cpp

        yield from halide_cpp.programs(regions)
    if has_sign(regions, signs.HALIDE_PYTHON):
        from workbench.frontend.halide.python import locating as halide_python

        yield from halide_python.programs(regions)
    if has_sign(regions, signs.TVM):
        from workbench.frontend import tvm

        yield from tvm.programs(regions)


def dumps(regions: Sequence[Region]) -> Iterator[Program]:
    if has_sign(regions, signs.PRINTED_TENSOR):
        from workbench.frontend.nvfuser import dump

        yield from dump.programs(regions)
