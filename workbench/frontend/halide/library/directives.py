"""The methods that change a stage's loops, each as a few plain directives on their names."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from workbench.frontend.halide import defining, operands
from workbench.frontend.halide.language import OUTERMOST, Definition, Directive, Func, Var, invalid
from workbench.frontend.halide.model import Model
from workbench.frontend.interp.cpp.values import Enumerator
from workbench.frontend.interp.values import too_large
from workbench.frontend.limits import LIMITS


class Call:
    """One call on a stage: its loops and factors in order, and apart from them its tail strategies."""

    def __init__(self, m: Model, stage: Definition, name: str, given: Sequence[Any]) -> None:
        self.m, self.stage, self.name = m, stage, name
        options = [item for item in operands.flat(given) if isinstance(item, Enumerator)]
        self.items = [item for item in operands.flat(given) if not isinstance(item, Enumerator)]
        self.tails = [option.name for option in options if option.enumeration == "TailStrategy"] or ["Auto"]
        self.listed = next((len(item) for item in given if isinstance(item, list | tuple)), 0)

    def expect(self, *counts: int) -> int:
        if len(self.items) not in counts:
            choices = " or ".join(map(str, counts))
            raise invalid(f"{self.name} takes {choices} Vars and factors, not {len(self.items)}.")
        return len(self.items)

    def loops(self, start: int = 0, stop: int | None = None) -> list[str]:
        return [operands.variable(self.m, item).name for item in self.items[start:stop]]

    def add(self, kind: str, *loops: str, **fields: Any) -> None:
        self.m.change()
        if len(self.m.directives) >= LIMITS.halide_directives:
            raise too_large(f"The schedule has over {LIMITS.halide_directives:,} steps. Paste a smaller one.")
        self.m.directives.append(Directive(self.stage, self.m.origin, kind, loops, **fields))

    def split(self, loops: Sequence[str], factor: Any, at: int = 0) -> None:
        self.add("split", *loops, factor=operands.size(self.m, factor), tail=self.tails[at % len(self.tails)])

    def tile(self, rank: int, marks: Sequence[str] = ()) -> None:
        """Where no outer loops are named, the old names serve. `marks` are for the outer and the inner."""
        self.expect(3 * rank, 4 * rank)
        names = self.loops(0, -rank)
        old, outer, inner = names[:rank], names[-2 * rank : -rank], names[-rank:]
        for at, factor in enumerate(self.items[-rank:]):
            self.split([old[at], outer[at], inner[at]], factor, at)
        if rank > 1:
            self.add("reorder", *inner, *outer)
        for kind, loop in (
            (kind, x) for kind, loops in zip(marks, (outer, inner), strict=False) for x in loops
        ):
            self.add(kind, loop)

    def gpu_tile(self) -> None:
        if self.expect(2, 3, 4, 6, 8, 9, 12) == 2 or (
            len(self.items) == 4 and isinstance(self.items[2], int)
        ):
            rank = len(self.items) // 2  # the spelling that named no threads
            self.items[rank:rank] = [Var(f"__thread_id_{letter}") for letter in "xy"[:rank]]
        self.tile({3: 1, 4: 1, 6: 2, 8: 2}.get(len(self.items), 3), ["block", "thread"])

    def on_gpu(self, kinds: Sequence[str]) -> None:
        """Up to three loops of each kind."""
        rank = self.expect(*(len(kinds) * count for count in (1, 2, 3))) // len(kinds)
        for at, loop in enumerate(self.loops()):
            self.add(kinds[at // rank], loop)

    def mark(self) -> None:
        is_split, [loop] = self.expect(1, 2) == 2, self.loops(0, 1)
        inner = self.m.fresh(f"{self.m.label(loop).replace('.', '')}_inner")
        if is_split:
            self.split([loop, loop, inner], self.items[1])
        self.add(self.name, inner if is_split and self.name != "parallel" else loop)

    def rfactor(self) -> Func:
        added = [var for item in self.items[1::2] if isinstance(var := operands.variable(self.m, item), Var)]
        if not self.stage.index or len(self.items) != 2 * len(added):
            raise invalid("rfactor is for an update, and takes pairs of an RVar and a Var.")
        self.m.change()
        self.add("rfactor", *self.loops(), made=(made := defining.factored(self.m, self.stage, added)))
        return made


ON_LOOPS: dict[str, Callable[[Call], Func | None]] = {
    **dict.fromkeys(["serial", "parallel", "vectorize", "unroll"], Call.mark),
    **{f"gpu_{kind}s": partial(Call.on_gpu, kinds=[kind]) for kind in ("block", "thread", "lane")},
    "gpu": partial(Call.on_gpu, kinds=["block", "thread"]),
    "gpu_tile": Call.gpu_tile,
    "split": lambda c: c.tile(c.expect(4) // 4),
    "tile": lambda c: c.tile(c.listed or 2),
    "fuse": lambda c: c.add("fuse", *c.loops(0, c.expect(3))),
    "rename": lambda c: c.add("rename", *c.loops(0, c.expect(2))),
    "reorder": lambda c: c.add("reorder", *(loop for loop in c.loops() if loop != OUTERMOST.name)),
    "rfactor": Call.rfactor,
}
