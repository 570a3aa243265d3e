"""The methods that change a stage's loops, each as a few plain directives on their names."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from workbench.arith.dtypes import DType
from workbench.frontend.halide import factoring, operands
from workbench.frontend.halide.defining import within_limits
from workbench.frontend.halide.language import (
    OUTERMOST,
    Definition,
    Directive,
    Func,
    Level,
    RVar,
    Specialization,
    Var,
    invalid,
)
from workbench.frontend.halide.model import Model
from workbench.frontend.interp.cpp.values import Enumerator
from workbench.frontend.interp.values import Unknown, out_of_scope, too_large
from workbench.frontend.limits import LIMITS


class Call:
    """One call on a stage: its loops and factors in order, and apart from them its tail strategies."""

    def __init__(self, m: Model, owner: Definition | Specialization, name: str, given: Sequence[Any]) -> None:
        self.m, self.name = m, name
        self.stage = owner if isinstance(owner, Definition) else owner.stage
        self.branch = owner if isinstance(owner, Specialization) else None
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
            raise too_large(
                f"The schedule has over {LIMITS.halide_directives:,} steps. Paste a smaller program."
            )
        self.m.directives.append(
            Directive(self.stage, self.m.origin, kind, loops, branch=self.branch, **fields)
        )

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
            raise invalid(
                "rfactor applies only to an update definition, and takes pairs of an RVar and a Var."
            )
        if self.branch:
            raise out_of_scope("an rfactor in a specialization")
        self.m.change()
        return factoring.rfactor(self.m, self.stage, dict(zip(self.loops()[::2], added, strict=True)))

    def compute_with(self) -> None:
        """It names a LoopLevel, or a stage and a loop. Any pairs after those say how to align the loops."""
        host = self.items[0] if self.items else None
        if isinstance(host, Func | Definition) and self.items[1:]:
            func, index = (host, 0) if isinstance(host, Func) else (host.func, host.index)
            host = Level(func, self.loops(1, 2)[0], stage=index)
        if not isinstance(host, Level):
            raise operands.unfit(host, "a stage and one of its loops", is_object=True)
        self.add("compute_with", partner=host)

    def specialize(self) -> Specialization:
        """The same condition gives the same specialization again."""
        self.m.change()
        [given] = self.items[: self.expect(1)]
        is_known = not isinstance(given, Unknown) or operands.is_undeclared(given)
        condition = within_limits(operands.expression(self.m, given)) if is_known else None
        if condition and (condition.dtype is not DType.BOOL or operands.holds(condition, Var, RVar)):
            raise invalid(
                "The condition of specialize must be a bool that does not depend on a Var. Use a "
                "comparison of Params or sizes."
            )
        known = self.stage.specializations
        if condition and (same := [x for x in known if x.parent is self.branch and x.condition == condition]):
            return same[0]
        before = sum(x.stage is self.stage and x.branch is self.branch for x in self.m.directives)
        known.append(Specialization(self.stage, self.branch, condition, self.m.origin, before))
        return known[-1]


ON_LOOPS: dict[str, Callable[[Call], Func | Specialization | None]] = {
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
    "compute_with": Call.compute_with,
    "specialize": Call.specialize,
}
