"""Ties the failures in a text to the program that was read: to its stage, its step, its tensors and axes."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

from workbench.analysis.segments import segments
from workbench.frontend.nvfuser.failure.complaints import CRASH, first_complaint
from workbench.frontend.nvfuser.failure.errors import printed_errors
from workbench.frontend.nvfuser.failure.mentions import Mentions, mentions
from workbench.frontend.text.markup import Region
from workbench.ir.failure import Failure, Phase
from workbench.ir.history import PRINTED_DIALECTS, Choice, History, Node, Source
from workbench.ir.log import Log
from workbench.ir.state import State
from workbench.ir.tensor import Tensor

_MOST_READ, _MOST_FAILURES = 200, 20  # each rank of a job may print the same error
_AFTER_PASS = re.compile(r"Fusion after pass: (\w+)")


def note_failures(history: History, parts: Sequence[Region]) -> None:
    """Fill in `history.source.failures`, and move to the stage at which a log fails.

    Of nvFuser's errors each is kept. If there is none, the first other sign of a failure is.

    >>> test = "auto x = makeSymbolicTensor(2); fusion.addInput(x); fusion.addOutput(neg(x));"
    >>> [(x.line, x.is_nvfusers) for x in wb.paste(f"The second row is wrong.\\n\\n{test}").failures]
    [(1, False)]
    """
    source, path = history.source, history.path()
    assert source
    logs = _logs(source, parts, path)
    found = list(islice(_reported(source, parts, logs), _MOST_READ))
    distinct = {(x.message, x.group): x for x in reversed(found) if x.is_nvfusers}
    errors = sorted(distinct.values(), key=lambda error: error.line)[:_MOST_FAILURES]
    printed = {line for span in logs.values() for line in span}
    other = None if errors else next(iter(found), None) or first_complaint(parts, printed)
    failures = [_located(error, history, source) for error in errors]
    failures += [replace(other, after=len(path))] if other else []
    history.source = replace(source, failures=tuple(failures))
    if last := max((failure.after or 0 for failure in failures), default=0):
        history.goto(path[last - 1])


def _logs(source: Source, parts: Sequence[Region], path: Sequence[Node]) -> dict[Choice, range]:
    """The lines of each log: its block of the text, as far as the next log.

    One run may print several dumps, so each of those has its whole block.
    """
    logs = [program for program in source.programs if program.dialect in PRINTED_DIALECTS]
    blocks = [range(part.line, part.line + len(part.lines)) for part in parts]
    starts = [log.line for log in logs if log.dialect == "log"]
    spans: dict[Choice, range] = {}
    for log in logs:
        # A log may start with its script, in a fence of its own.
        last = max([log.line, *(node.line or 0 for node in path if log.is_picked)])
        if block := next((block for block in blocks if last in block), None):
            follows_another = any(block.start <= start < log.line for start in starts)
            end = min([block.stop, *(start for start in starts if start > last)])
            spans[log] = range(log.line if follows_another else block.start, end)
    return spans


def _reported(source: Source, parts: Sequence[Region], logs: dict[Choice, range]) -> Iterator[Failure]:
    """The exceptions and crashes of the text, but for those of its other logs and other tests."""
    own = next((span for log, span in logs.items() if log.is_picked), range(0))
    for part in parts:
        errors = [(x.failure, x.is_unattributed) for x in printed_errors(part) if x.failure]
        if not errors:  # an uncaught exception ends in a crash too
            lines = enumerate(part.lines, part.line)
            errors = [(Failure(at, line.strip()), True) for at, line in lines if CRASH.match(line, 0, 400)]
        for failure, is_unattributed in errors:
            is_logged = failure.line in own
            pick = None if is_logged else next((x.pick for x in logs if failure.line in logs[x]), None)
            if (own and pick is not None) or _is_of_another_test(failure, part, source.programs):
                continue
            yield replace(
                failure,
                is_nvfusers=source.is_nvfusers and (failure.is_nvfusers or (is_unattributed and is_logged)),
                is_logged=is_logged,
                pick=pick,
                last_pass=_last_pass(failure, part) if is_logged and failure.phase is Phase.PASS else "",
            )


def _last_pass(failure: Failure, part: Region) -> str:
    """A pass prints its name when it has ended, so the one that failed is never named."""
    earlier = reversed(part.lines[: failure.line - part.line])
    return next((found[1] for line in earlier if (found := _AFTER_PASS.search(line))), "")


def _is_of_another_test(failure: Failure, part: Region, programs: Sequence[Choice]) -> bool:
    """GoogleTest names the test before its output, as in `[ RUN      ] Suite.Name/0`."""
    earlier = reversed(part.lines[: failure.line - part.line])
    run = next((line for line in earlier if line.lstrip().startswith("[ RUN ")), "")
    name = run.rpartition(".")[2].partition("/")[0].strip()
    named = [program for program in programs if name in re.findall(r"\w+", program.title)]
    return bool(named) and not any(program.is_picked for program in named)


def _located(error: Failure, history: History, source: Source) -> Failure:
    path, log = history.path(), source.log
    stage = _failed_stage(error, history, log) if log else None
    node = history.current if stage is None else history.stage_ends()[stage]
    named, own = _named(error, node, source), _kernel(node, log)
    is_printed = source.is_printed and not (error.phase and error.phase.precedes_lowering)
    is_shown = named.agreeing > 0 or (error.is_logged and any(tensor.is_scheduled for tensor in own))
    return replace(
        error,
        stage=stage,
        after=path.index(node) + 1 if path else 0,
        tensors=named.tensors,
        axes=named.axes,
        has_schedule=is_printed and is_shown and not named.differing,
    )


def _failed_stage(error: Failure, history: History, log: Log) -> int | None:
    """That of the group which the error names. Otherwise nvFuser stopped at the last thing that it printed.

    Segments that it never reached have stages too, so the last one with a schedule is taken, or the next
    if that one got as far as its CUDA.
    """
    ends, source = history.stage_ends(), history.source
    assert source
    if error.group is not None and (stage := log.stage_of_group(error.group)) in ends:
        return stage
    scheduled = [
        at
        for at, node in ends.items()
        if log.stages[at].segment is not None and any(tensor.is_scheduled for tensor in _kernel(node, log))
    ]
    if not scheduled or error.phase is Phase.VALIDATION or (error.phase and error.phase.precedes_lowering):
        return max(ends, default=None)
    agreeing, last = max((_named(error, ends[at], source).agreeing, at) for at in scheduled)
    place = log.stages[last].segment
    is_done = place is not None and log.segments[place].cuda and error.phase not in (Phase.CUDA, Phase.LAUNCH)
    return last + 1 if is_done and not agreeing and last + 1 in ends else last


def _segment(node: Node, log: Log | None) -> int | None:
    return log.stages[node.stage].segment if log and node.stage is not None else None


def _kernel(node: Node, log: Log | None) -> list[Tensor]:
    """The tensors that the node's segment computes, or all of them if it is of no segment."""
    state, place = node.state, _segment(node, log)
    own = [] if place is None else [each for each in segments(state) if each.group == place]
    return [state[id_] for each in own for id_ in each.tensors] if own else list(state)


def _named(error: Failure, node: Node, source: Source) -> Mentions:
    state, log = node.state, source.log
    place = _segment(node, log)
    renamed = dict(log.segments[place].renamed) if log and place is not None else {}

    def printed(number: int) -> Tensor | None:
        return state.named(renamed.get(f"T{number}", f"T{number}"))

    if source.is_printed:
        return mentions(error.message, printed, _kernel(node, log) if error.is_logged else ())
    return mentions(error.message, lambda number: _made_as(state, number))


def _made_as(state: State, number: int) -> Tensor | None:
    """A script's variables are not nvFuser's names, but both number tensors in the order of making."""
    return next((tensor for tensor in state if tensor.id == number), None)
