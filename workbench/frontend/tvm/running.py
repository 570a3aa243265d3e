"""Finds the programs that a text's Python makes, and reads one of them."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from functools import partial

from workbench.arith.expr import Symbol
from workbench.frontend.interp.python.nesting import Statement, titled
from workbench.frontend.interp.python.parsing import parse
from workbench.frontend.interp.values import too_large
from workbench.frontend.recording import Recording
from workbench.frontend.text.markup import Region
from workbench.frontend.text.program import Program
from workbench.frontend.tvm.emitting import Emitter
from workbench.frontend.tvm.plan import Plan
from workbench.frontend.tvm.whole import Reader

MOST_LINES = 10_000
_IS_TVM = re.compile(
    r"\b(?:te|tvm)\.(?:placeholder|compute)\(|@(?:\w++\.){0,3}prim_func\b|@tvm\.script\.tir\b|tir\.Schedule\("
    r"|\b(?:from|import) tvm\.te\b|\bfrom tvm import\b[^\n]{0,200}\bte as"
)


def programs(regions: Sequence[Region]) -> Iterator[Program]:
    """All the Python in a thread is one script, as helpers and schedules may stand in other fences."""
    signs = [(region, found) for region in regions if (found := _IS_TVM.search(region.text))]
    if not signs:
        return
    first = signs[0][0].line + signs[0][0].text.count("\n", 0, signs[0][1].start())
    if sum(len(region.lines) for region in regions) > MOST_LINES:
        yield Program("tvm", "a TVM program", first, _refuse_length)
        return
    statements = parse(*regions)
    if not statements:
        return
    (survey := Reader(None)).read(statements)
    for at, each in enumerate(survey.found()):
        title = titled(each.title, statements, each.site)
        yield Program("tvm", title, each.site[-1], partial(_read, statements, survey, at), each.is_excerpt)


def _refuse_length(recording: Recording) -> None:
    raise too_large(f"The text has over {MOST_LINES:,} lines. Paste the TVM program alone.")


def _read(statements: Sequence[Statement], reader: Reader, at: int, recording: Recording) -> None:
    site = reader.found()[at].site
    if [name for name in reader.undefined if recording.given_value(name) is not None]:
        (reader := Reader(recording)).read(statements)
    found = reader.found()
    same = [each for each in found if each.site == site]
    chosen = found[at] if at < len(found) and found[at].site == site else (same or found)[0]
    try:
        plan = chosen.plan()
        undefined = {x.expr for x in reader.open_sizes.values() if isinstance(x.expr, Symbol)}
        Emitter(plan, recording, reader.text_of, undefined).emit()
    except RecursionError:
        raise too_large("A formula here nests too deeply. Split it into several stages.") from None
    _report(reader, plan, recording)


def _report(reader: Reader, plan: Plan, recording: Recording) -> None:
    """What was skipped or assumed beside this program, or in the calls that made it."""
    lines = {*plan.site, *plan.scheduled_at, *(move.line for move in plan.moves)}
    regions = {reader.statements[line].region for line in lines if line in reader.statements}
    tops = {*plan.site[:1], *plan.scheduled_at[:1], *plan.tops}
    for remark in reader.remarks:
        is_near = remark.top.line in tops if remark.is_call else remark.top.region in regions
        is_after_stop = (
            recording.stopped is not None and remark.is_skip and remark.line == recording.stopped.line
        )
        if (is_near or remark.line in lines) and not is_after_stop:
            report = recording.skip if remark.is_skip else recording.assume
            report(reader.text_of(remark.line), remark.reason, remark.line)
