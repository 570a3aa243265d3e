"""Where nvFuser's kernel and ours differ: in a sync, a buffer or a predicate. Neither is run."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from workbench.arith.expr import TRUE, Call, Expr, find
from workbench.arith.printer import format_expr
from workbench.audit.expected import Expectation, guard
from workbench.diagnostics import listed, plural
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
        picked = _picked(tir.computed(statement))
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


def _ours(body: kir.Body, loop: int | None = None, is_guarded: bool = False) -> Iterator[_Event]:
    for statement in body:
        picked = _picked(kir.expressions(statement))
        for cell in kir.read(statement):
            yield _Event(cell.buffer, False, loop=loop, is_guarded=is_guarded or cell in picked)
        yield from (_Event(x.buffer, True, loop=loop, is_guarded=is_guarded) for x in kir.written(statement))
        if isinstance(statement, kir.Barrier | kir.GridSync):
            yield _Event(None, sync=1 + isinstance(statement, kir.GridSync), loop=loop)
        elif isinstance(statement, kir.For):
            yield from _ours(statement.body, loop or id(statement), is_guarded)
        elif isinstance(statement, kir.If):
            yield from _ours((*statement.body, *statement.otherwise), loop, True)


def _picked(exprs: Sequence[Expr]) -> list[kir.Cell]:
    """The cells that are read only where a condition picks them."""
    choices = (x for x in find(Call, *exprs) if x.function == "where")
    return find(kir.Cell, *(side for choice in choices for side in choice.args[1:]))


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
    our_uses: dict[TensorId | None, dict[kir.Buffer, list[int]]] = {}
    for at, event in enumerate(theirs):
        if event.buffer:
            uses.setdefault(event.buffer.label, []).append(at)
    for at, event in enumerate(ours):
        if event.buffer:
            our_uses.setdefault(event.buffer.tensor, {}).setdefault(event.buffer, []).append(at)
    needless: dict[str, int] = {}
    for name, own in uses.items():
        a, line = theirs[own[0]].buffer, theirs[own[0]].line
        if not a or (tensor := pair.tensors.get(name)) is None or tensor.id not in our_uses:
            continue
        # A reduction to global memory also has a register here, in which it accumulates.
        buffers = our_uses[tensor.id]
        b = next((x for x in buffers if x.memory is a.memory), next(iter(buffers)))
        if a.memory is not b.memory:
            text = (
                f"nvFuser keeps {name} in {_PLACES[a.memory]}, "
                f"but the workbench keeps it in {_PLACES[b.memory]}."
            )
            yield Difference("buffer", line, tensor.id, text)
        elif a.memory is Memory.LOCAL and a.size != b.size and a.name.startswith(f"{name}."):
            text = (
                f"nvFuser allocates {plural(a.size, 'register')} for {name}, "
                f"but the workbench allocates {b.size}."
            )
            yield Difference("buffer", line, tensor.id, text)
        their_syncs, our_syncs = _syncs(theirs, own), _syncs(ours, buffers[b])
        if their_syncs and our_syncs and a.memory is not Memory.LOCAL and tensor.id in pair.segment.tensors:
            places = f"between the write of {name} and its read", f"before the loop writes {name} again"
            for place, x, y in zip(places, their_syncs[1:], our_syncs[1:], strict=True):
                if x != y:
                    text = f"nvFuser has {_SYNCS[x]} {place}, but the workbench has {_SYNCS[y]}."
                    yield Difference("sync", theirs[their_syncs[0]].line, tensor.id, text)
        if a.memory is Memory.GLOBAL:
            yield from _unguarded(name, [theirs[at] for at in own], expectation)
            if all(theirs[at].is_guarded for at in own) and not any(ours[at].is_guarded for at in buffers[b]):
                needless[name] = line
    for name, line in list(needless.items())[:1]:
        text = (
            f"nvFuser predicates every access to {listed(needless)}, but the workbench's kernel needs no "
            "predicate at these sizes."
        )
        yield Difference("predicate", line, pair.tensors[name].id, text)


def _unguarded(name: str, events: Sequence[_Event], expectation: Expectation) -> Iterator[Difference]:
    tensor = expectation.pair.tensors[name]
    for writes, bare in {x.writes: x for x in reversed(events) if not x.is_guarded}.items():
        tests = [guard(x) for x in expectation.derivations(tensor, writes)]
        if tests and TRUE not in tests and not find(Load, *tests):
            access = "write" if writes else "read"
            text = (
                f"nvFuser has no predicate on this {access} of {name}, "
                f"but the workbench checks {format_expr(tests[0])}."
            )
            yield Difference("predicate", bare.line, tensor.id, text)
