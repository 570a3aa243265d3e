"""Ties the failures in a text to the program that was read: to its stage, its step, its tensors and axes."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

from workbench.analysis.segments import segments
from workbench.frontend.nvfuser.failure.complaints import CRASH, first_complaint
from workbench.frontend.nvfuser.failure.errors import printed_errors
from workbench.frontend.text.markup import Region
from workbench.ids import AxisId, TensorId
from workbench.ir.domain import ParallelType
from workbench.ir.failure import WHOLE_FUSION, Failure, Phase
from workbench.ir.history import PRINTED_DIALECTS, Choice, History, Node, Source
from workbench.ir.log import Log
from workbench.ir.tensor import Tensor

_MOST_READ, _MOST_FAILURES = 200, 20  # each rank of a job may print the same error
_AFTER_PASS = re.compile(r"Fusion after pass: (\w+)")  # so the pass that failed is never named
_TEST_RUN = re.compile(r"^\s*(\[ RUN .*)")
_AXIS = re.compile(r"(?<![\w.])([ibrn?])((?:thread|block|device)Idx\.[xyz]|[A-Za-z]{1,9}?)(\d{1,9})\{")
# `T3_l_float[iS4{i0}]`, whose extents may hold brackets of their own; or `T3`, `TV3` and `tensor t3`.
_TENSOR = re.compile(
    r"\b(?:TV?|tensor t)(\d{1,9})(?:_[glst]\w*+\[((?:[^\[\]{}]|\{[^{}]*+\})*+)\]|_[glst]|\b)"
)
# A set of the ID graph. An indexing error lists those that it could not reach, and then "(from:" the others.
_GROUP = re.compile(r"idg\{((?:\d{1,9}+ ?)++)\}")
# An axis whose extent lowering has rewritten in terms of an input's sizes.
_LOWERED_AXIS = re.compile(r"(?<!\d)(\d{1,9})\{[^{}]{0,200}?\.logical_size")


@dataclass(frozen=True, slots=True)
class Mentions:
    """`agreeing` counts the tensors that the message prints with the loops that they have in the state."""

    tensors: tuple[TensorId, ...] = ()
    axes: tuple[AxisId, ...] = ()
    agreeing: int = 0
    differing: int = 0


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
            is_in_pass = is_logged and failure.phase is Phase.PASS
            pick = None if is_logged else next((x.pick for x in logs if failure.line in logs[x]), None)
            if (own and pick is not None) or _is_of_another_test(failure, part, source.programs):
                continue
            yield replace(
                failure,
                is_nvfusers=source.is_nvfusers and (failure.is_nvfusers or (is_unattributed and is_logged)),
                is_logged=is_logged,
                pick=pick,
                last_pass=_last_before(failure, part, _AFTER_PASS) if is_in_pass else "",
            )


def _last_before(failure: Failure, part: Region, pattern: re.Pattern[str]) -> str:
    """The first group of the last match above the failure, or an empty string."""
    earlier = reversed(part.lines[: failure.line - part.line])
    return next((found[1] for line in earlier if (found := pattern.search(line))), "")


def _is_of_another_test(failure: Failure, part: Region, programs: Sequence[Choice]) -> bool:
    """GoogleTest names the test before its output, as in `[ RUN      ] Suite.Name/0`."""
    name = _last_before(failure, part, _TEST_RUN).rpartition(".")[2].partition("/")[0].strip()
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
        """A script's variables are not nvFuser's names, but both number tensors in the order of making."""
        if source.is_printed:
            return state.named(renamed.get(f"T{number}", f"T{number}"))
        return next((tensor for tensor in state if tensor.id == number), None)

    kernel = _kernel(node, log) if source.is_printed and error.is_logged else ()
    return _mentions(error.message, printed, kernel)


def _mentions(message: str, find: Callable[[int], Tensor | None], kernel: Sequence[Tensor] = ()) -> Mentions:
    """`find` gives the tensor that nvFuser would call T3, for 3.

    That is a guess, and is kept only if the loops agree, unless the message is known to be about `kernel`.
    The axes are those that the message names by themselves, or else the loops of the tensors that it prints.

    >>> f = wb.Fusion()
    >>> y = f.output(wb.neg(f.input("x", (8, 4)), name="y")).parallelize(0, "TIDx")
    >>> _mentions("T1_g_float[ithreadIdx.x7{8}, iS8{4}] at iS8{4}", lambda n: f._state[n])
    Mentions(tensors=(1,), axes=(3,), agreeing=1, differing=0)
    """
    has_numbers, message = bool(kernel), WHOLE_FUSION.split(message, maxsplit=1)[0]
    named: dict[TensorId, Tensor] = {}
    loops: dict[int, AxisId] = {}
    agreeing, differing = set[int](), set[int]()
    # Lowering replaces some axes of symbolic size with new ones, whose numbers follow those of the log.
    last = max((axis.number or 0 for tensor in kernel for axis in tensor.axes.values()), default=0)
    replaced = {number for number in map(int, _LOWERED_AXIS.findall(message)) if number > last}
    for found in _TENSOR.finditer(message):
        tensor, printed = find(int(found[1])), _AXIS.findall(found[2] or "")
        agrees = (
            tensor is not None and found[2] is not None and _agrees(tensor, printed, has_numbers, replaced)
        )
        if found[2] is not None:
            (agreeing if agrees else differing).add(int(found[1]))
        if tensor and (agrees or has_numbers):
            named[tensor.id] = tensor
        if tensor and agrees:
            loops.update(zip((int(number) for *_, number in printed), tensor.loop, strict=True))
    own = (axis for tensor in (*kernel, *named.values()) for axis in tensor.axes.values() if has_numbers)
    known = {axis.number: axis.id for axis in own} | loops
    numbers = [number for *_, number in _AXIS.findall(_TENSOR.sub("", message))]
    numbers += " ".join(_GROUP.findall(message.partition("(from:")[0])).split() if has_numbers else []
    alone = [known[number] for number in map(int, numbers) if number in known]
    axes = tuple(dict.fromkeys(alone or loops.values()))
    owners = (tensor.id for tensor in kernel if not tensor.axes.keys().isdisjoint(axes))
    return Mentions(tuple(named or owners), axes, len(agreeing), len(differing))


def _agrees(
    tensor: Tensor, printed: list[tuple[str, str, str]], has_numbers: bool, replaced: set[int]
) -> bool:
    """Lowering spreads parallel types over shared loops, so a serial loop may be printed with one."""
    own = tensor.domain(tensor.loop)
    pairs = list(zip(own, printed, strict=False))
    parallel = [(axis, type_) for axis, (_, type_, _) in pairs if axis.parallel is not ParallelType.SERIAL]
    if len(own) != len(printed) or any(axis.parallel.printed != type_ for axis, type_ in parallel):
        return False
    if has_numbers:
        return all(axis.number in (None, int(n)) or int(n) in replaced for axis, (*_, n) in pairs)
    if any(axis.kind[0] != kind for axis, (kind, *_) in pairs):
        return False
    return bool(parallel) or (bool(own) and all(axis.shown_number == int(n) for axis, (*_, n) in pairs))
