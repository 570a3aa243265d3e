"""Where nvFuser's kernel and ours differ: in a sync, a buffer or a predicate. Neither is run."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from workbench.arith.expr import TRUE, Call, find
from workbench.arith.printer import format_expr
from workbench.audit.expected import Expectation, guard
from workbench.diagnostics import plural
from workbench.ids import TensorId
from workbench.ir.op import Load
from workbench.ir.tensor import Memory
from workbench.lower import kernel_ir as kir
from workbench.lower import thread_ir as tir

_SYNCS = ("no sync", "a barrier", "a grid sync")
_PLACES = {Memory.LOCAL: "registers", Memory.SHARED: "shared memory", Memory.GLOBAL: "global memory"}


@dataclass(frozen=True, slots=True)
class Difference:
    """`topic` is "sync", "buffer" or "predicate". `line` is in the pasted text."""

    topic: str
    line: int
    tensor: TensorId
    text: str


class _Event(NamedTuple):
    """An access to a buffer, or with no buffer a sync of this place in `_SYNCS`."""

    buffer: kir.Buffer | None
    writes: bool = False
    sync: int = 0
    loop: int | None = None  # the outermost around it
    line: int = 0
    is_guarded: bool = False


def _theirs(body: tir.Body, loop: int | None = None, is_guarded: bool = False) -> Iterator[_Event]:
    for statement in body:
        cells = [(x, False) for x in find(kir.Cell, *tir.computed(statement))]
        choices = (x for x in find(Call, *tir.computed(statement)) if x.function == "where")
        picked = find(kir.Cell, *(side for choice in choices for side in choice.args[1:]))
        for cell, writes in (*cells, *((x, True) for x in tir.written(statement))):
            is_chosen = cell in picked
            is_chosen = is_chosen or (isinstance(statement, tir.Copy) and statement.reads != TRUE)
            yield _Event(cell.buffer, writes, 0, loop, statement.line, is_guarded or is_chosen)
        if isinstance(statement, tir.Sync) and statement.is_barrier:
            yield _Event(None, sync=1 + any(statement.blocks), loop=loop)
        elif isinstance(statement, tir.Loop):
            yield from _theirs(statement.body, loop or id(statement), is_guarded)
        elif isinstance(statement, tir.Branch):
            yield from _theirs(statement.body, loop, is_guarded or statement.condition != TRUE)
            yield from _theirs(statement.otherwise, loop, is_guarded)


def _ours(body: kir.Body, loop: int | None = None) -> Iterator[_Event]:
    for statement in body:
        yield from (_Event(cell.buffer, False, loop=loop) for cell in kir.read(statement))
        yield from (_Event(cell.buffer, True, loop=loop) for cell in kir.written(statement))
        if isinstance(statement, kir.Barrier | kir.GridSync):
            yield _Event(None, sync=1 + isinstance(statement, kir.GridSync), loop=loop)
        elif isinstance(statement, kir.For):
            yield from _ours(statement.body, loop or id(statement))
        elif isinstance(statement, kir.If):
            yield from _ours((*statement.body, *statement.otherwise), loop)


def _syncs(events: Sequence[_Event], own: Sequence[int]) -> tuple[int, int, int] | None:
    """A tensor's first read after a write, and the widest sync before that read and before the next write."""
    write = next((at for at in own if events[at].writes), len(events))
    if (read := next((at for at in own if at > write and not events[at].writes), None)) is None:
        return None
    loop = events[read].loop
    around = [
        x.sync for x in (*events[:write], *events[read:]) if loop and x.loop == loop == events[write].loop
    ]
    return read, max(x.sync for x in events[write:read]), max(around, default=0)


def differences(kernel: tir.ThreadKernel, body: kir.Body, expectation: Expectation) -> Iterator[Difference]:
    """`body` is our loop nest, bound to its launch."""
    theirs, ours, pair = list(_theirs(kernel.body)), list(_ours(body)), expectation.pair
    uses: dict[str, list[int]] = {}
    our_uses: dict[TensorId | None, list[int]] = {}
    for at, event in enumerate(theirs):
        uses.setdefault(event.buffer.label if event.buffer else "", []).append(at)
    for at, event in enumerate(ours):
        our_uses.setdefault(event.buffer and event.buffer.tensor, []).append(at)
    for name, own in uses.items():
        if (tensor := pair.tensors.get(name)) is None or tensor.id not in our_uses:
            continue
        a, b, line = theirs[own[0]].buffer, ours[our_uses[tensor.id][0]].buffer, theirs[own[0]].line
        assert a
        assert b
        if a.memory is not b.memory:
            text = f"nvFuser keeps {name} in {_PLACES[a.memory]}, and we keep it in {_PLACES[b.memory]}."
            yield Difference("buffer", line, tensor.id, text)
        elif a.memory is Memory.LOCAL and a.size != b.size and a.name.startswith(f"{name}."):
            text = f"nvFuser gives {name} {plural(a.size, 'register')}, and we give it {b.size}."
            yield Difference("buffer", line, tensor.id, text)
        found = _syncs(theirs, own), _syncs(ours, our_uses[tensor.id])
        if found[0] and found[1] and a.memory is not Memory.LOCAL and tensor.id in pair.segment.tensors:
            places = f"between the write of {name} and its read", f"before the loop writes {name} again"
            for place, x, y in zip(places, found[0][1:], found[1][1:], strict=True):
                if x != y:
                    text = f"nvFuser has {_SYNCS[x]} {place}, and we have {_SYNCS[y]}."
                    yield Difference("sync", theirs[found[0][0]].line, tensor.id, text)
        if a.memory is Memory.GLOBAL:
            yield from _predicates(name, [theirs[at] for at in own], expectation)


def _predicates(name: str, events: Sequence[_Event], expectation: Expectation) -> Iterator[Difference]:
    tensor = expectation.pair.tensors[name]
    for writes in dict.fromkeys(event.writes for event in events):
        own, access = [x for x in events if x.writes is writes], "write" if writes else "read"
        tests = [guard(x) for x in expectation.derivations(tensor, writes)]
        if not tests or find(Load, *tests):
            continue
        if TRUE not in tests and (bare := next((x for x in own if not x.is_guarded), None)):
            text = f"nvFuser does not guard this {access} of {name}, and we test {format_expr(tests[0])}."
            yield Difference("predicate", bare.line, tensor.id, text)
        elif set(tests) == {TRUE} and all(x.is_guarded for x in own):
            text = f"nvFuser guards each {access} of {name}, and at these sizes its indices need no test."
            yield Difference("predicate", own[0].line, tensor.id, text)
