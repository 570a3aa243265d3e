"""The methods of a schedule, each as a few plain changes to a stage's named loops."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from workbench.arith.expr import Expr
from workbench.diagnostics import Kind, refusal
from workbench.frontend.cpp.values import Enumerator
from workbench.frontend.halide import defining, operands
from workbench.frontend.halide.language import Definition, Func, Origin, Var, invalid
from workbench.frontend.halide.model import Model

MOST_DIRECTIVES = 2000
OUTERMOST = Var("__outermost")


@dataclass(frozen=True, slots=True)
class Directive:
    stage: Definition
    origin: Origin


@dataclass(frozen=True, slots=True)
class Split(Directive):
    old: str
    outer: str
    inner: str
    factor: Expr
    tail: str


@dataclass(frozen=True, slots=True)
class Fuse(Directive):
    inner: str
    outer: str
    fused: str


@dataclass(frozen=True, slots=True)
class Reorder(Directive):
    loops: tuple[str, ...]  # innermost first


@dataclass(frozen=True, slots=True)
class Rename(Directive):
    old: str
    new: str


@dataclass(frozen=True, slots=True)
class Mark(Directive):
    loop: str
    kind: str  # serial, parallel, vectorize, unroll, block, thread or lane


@dataclass(frozen=True, slots=True)
class Factor(Directive):
    kept: tuple[tuple[str, str], ...]  # each RVar, and the Var that it becomes in `made`
    made: Func


class Call:
    """One call on a stage: its loops and factors in order, and apart from them its tail strategies."""

    def __init__(self, m: Model, stage: Definition, name: str, given: Sequence[Any]) -> None:
        self.m, self.stage, self.name = m, stage, name
        items = list(operands.flat(given))
        options = [item for item in items if isinstance(item, Enumerator)]
        self.items = [item for item in items if not isinstance(item, Enumerator)]
        self.tails = [option.name for option in options if option.enumeration == "TailStrategy"] or ["Auto"]
        self.lists = [len(item) for item in given if isinstance(item, list | tuple)]

    def expect(self, *counts: int) -> int:
        if len(self.items) not in counts:
            choices = " or ".join(map(str, counts))
            raise invalid(f"{self.name} takes {choices} Vars and factors, not {len(self.items)}.")
        return len(self.items)

    def loops(self, items: Sequence[Any]) -> list[str]:
        return [operands.variable(self.m, item).name for item in items]

    def add(self, kind: Callable[..., Directive], *fields: Any) -> None:
        self.m.change()
        if len(self.m.directives) >= MOST_DIRECTIVES:
            raise refusal(
                Kind.TOO_LARGE, f"The schedule has over {MOST_DIRECTIVES:,} steps. Paste a smaller one."
            )
        self.m.directives.append(kind(self.stage, self.m.origin, *fields))

    def split(self, old: str, outer: str, inner: str, factor: Any, at: int = 0) -> None:
        self.add(Split, old, outer, inner, operands.size(self.m, factor), self.tails[at % len(self.tails)])

    def mark(self, kind: str, loops: Sequence[str]) -> None:
        for loop in loops:
            self.add(Mark, loop, kind)

    def tile(self, rank: int) -> tuple[list[str], list[str]]:
        """The outer and the inner loops. Where no outer ones are named, the old names serve."""
        self.expect(3 * rank, 4 * rank)
        names = self.loops(self.items[:-rank])
        old, outer, inner = names[:rank], names[-2 * rank : -rank], names[-rank:]
        for at, factor in enumerate(self.items[-rank:]):
            self.split(old[at], outer[at], inner[at], factor, at)
        if rank > 1:
            self.add(Reorder, (*inner, *outer))
        return outer, inner


def _split(c: Call) -> None:
    c.expect(4)
    c.tile(1)


def _tile(c: Call) -> None:
    c.tile(c.lists[0] if c.lists and c.lists[0] else 2)


def _gpu_tile(c: Call) -> None:
    if c.expect(2, 3, 4, 6, 8, 9, 12) == 2 or (len(c.items) == 4 and isinstance(c.items[2], int)):
        rank = len(c.items) // 2  # the spelling that named no threads
        c.items[rank:rank] = [Var(f"__thread_id_{letter}") for letter in "xy"[:rank]]
    outer, inner = c.tile({3: 1, 4: 1, 6: 2, 8: 2}.get(len(c.items), 3))
    c.mark("block", outer)
    c.mark("thread", inner)


def _marking(kind: str, c: Call) -> None:
    is_split = c.expect(1, 2) == 2
    [loop] = c.loops(c.items[:1])
    inner = c.m.fresh(f"{c.m.label(loop).replace('.', '')}_inner")
    if is_split:
        c.split(loop, loop, inner, c.items[1])
    c.mark(kind, [inner if is_split and kind != "parallel" else loop])


def _on_gpu(kind: str, c: Call) -> None:
    c.expect(1, 2, 3)
    c.mark(kind, c.loops(c.items))


def _gpu(c: Call) -> None:
    rank = c.expect(2, 4, 6) // 2
    c.mark("block", c.loops(c.items[:rank]))
    c.mark("thread", c.loops(c.items[rank:]))


def _plain(kind: Callable[..., Directive], count: int, c: Call) -> None:
    c.expect(count)
    c.add(kind, *c.loops(c.items))


def _reorder(c: Call) -> None:
    c.add(Reorder, tuple(loop for loop in c.loops(c.items) if loop != OUTERMOST.name))


def _rfactor(c: Call) -> Func:
    names = [operands.variable(c.m, item) for item in c.items]
    kept, added = names[::2], [var for var in names[1::2] if isinstance(var, Var)]
    if not c.stage.index or len(kept) != len(added):
        raise invalid("rfactor is for an update, and takes pairs of an RVar and a Var.")
    c.m.change()
    made = defining.factored(c.m, c.stage, added)
    c.add(Factor, tuple((old.name, new.name) for old, new in zip(kept, added, strict=True)), made)
    return made


ON_LOOPS: dict[str, Callable[[Call], Func | None]] = {
    **{kind: partial(_marking, kind) for kind in ("serial", "parallel", "vectorize", "unroll")},
    "gpu_blocks": partial(_on_gpu, "block"),
    "gpu_threads": partial(_on_gpu, "thread"),
    "gpu_lanes": partial(_on_gpu, "lane"),
    "gpu": _gpu,
    "gpu_tile": _gpu_tile,
    "split": _split,
    "tile": _tile,
    "fuse": partial(_plain, Fuse, 3),
    "rename": partial(_plain, Rename, 2),
    "reorder": _reorder,
    "rfactor": _rfactor,
}
