"""A stage's loops under Halide's names, and the steps that its directives come to."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from workbench.arith.expr import find
from workbench.frontend.cpp.values import out_of_scope
from workbench.frontend.halide import directives
from workbench.frontend.halide.emitting import Emission
from workbench.frontend.halide.language import Definition, Origin, Reduction, invalid
from workbench.frontend.halide.sizes import with_symbols
from workbench.ir.domain import ParallelType
from workbench.ir.op import TensorId
from workbench.ir.step import Step
from workbench.ir.transforms import Tail
from workbench.schedule.primitives.loops import MergeAxes, Parallelize, Reorder, SplitAxis
from workbench.schedule.rewrites.rfactor import FactorStage

_TAILS = {"ShiftInwards": Tail.SHIFT_INWARDS, "RoundUp": Tail.ROUND_UP, "RoundUpAndBlend": Tail.ROUND_UP}
_BLOCKS = (ParallelType.BIDX, ParallelType.BIDY, ParallelType.BIDZ)
_THREADS = (ParallelType.TIDX, ParallelType.TIDY, ParallelType.TIDZ)
_SPELLED_OUT = {"vectorize": ParallelType.VECTORIZE, "unroll": ParallelType.UNROLL}
_MOST_LOOPS = 32


@dataclass(frozen=True, slots=True)
class Loop:
    """Halide has no loop where there is no `name`, and the tensor has none where it is not `is_real`."""

    name: str | None
    is_real: bool = True
    mark: directives.Mark | None = None


class Loops:
    """Outermost first. A stage with no tensor has only names."""

    def __init__(
        self, emission: Emission, stage: Definition, tensor: TensorId | None, loops: list[Loop]
    ) -> None:
        self.emission, self.stage, self.tensor, self.loops = emission, stage, tensor, loops

    @classmethod
    def of(cls, emission: Emission, stage: Definition, tensor: TensorId | None) -> Loops:
        """The tensor's loops, put in the order that Halide starts with."""
        names: list[str | None] = []
        if tensor is not None:
            reduced = [var.name for each in find(Reduction, stage.formula) for var in reversed(each.over)]
            count = len(emission.m.recording.state[tensor].loop)
            names = [*reversed(stage.loops), *reduced, *[None] * count][:count]
        absent = [Loop(name, False) for name in stage.order if name not in names]
        made = cls(emission, stage, tensor, [*map(Loop, names), *absent])
        fixed = [at for at, name in enumerate(names[: len(stage.loops)]) if name is None]
        named = [made.index(name) for name in reversed(stage.order)]
        rest = [at for at in range(len(made.loops)) if at not in (*fixed, *named)]
        made._arrange([*fixed, *named, *rest], stage.origin)
        return made

    def has(self, name: str) -> bool:
        return any(loop.name == name for loop in self.loops)

    @property
    def has_lanes(self) -> bool:
        return any(loop.mark and loop.mark.kind == "lane" for loop in self.loops)

    def index(self, name: str) -> int:
        if not self.has(name):
            label = self.emission.m.label
            known = ", ".join(label(loop.name) for loop in reversed(self.loops) if loop.name) or "none"
            which = f"update {self.stage.index - 1} of " if self.stage.index else ""
            raise invalid(f"There is no loop {label(name)} in {which}{self.stage.func.name}. It has {known}.")
        return [loop.name for loop in self.loops].index(name)

    def axis(self, index: int) -> int:
        """How many of the tensor's loops come before this one."""
        return sum(loop.is_real for loop in self.loops[:index])

    def _take(self, step: Step, origin: Origin) -> tuple[TensorId, ...]:
        return self.emission.take(step, origin)

    def _arrange(self, order: Sequence[int], origin: Origin) -> None:
        axes = [self.axis(at) for at in order if self.loops[at].is_real]
        if self.tensor is not None and (
            moves := tuple((old, new) for new, old in enumerate(axes) if old != new)
        ):
            self._take(Reorder(self.tensor, moves), origin)
        self.loops = [self.loops[at] for at in order]

    def _require_unused(self, names: Sequence[str], replaced: Sequence[str]) -> None:
        for at, name in enumerate(names):
            if name in names[:at] or (self.has(name) and name not in replaced):
                label = self.emission.m.label(name)
                raise invalid(f"{self.stage.func.name} would have two loops named {label}. Use another Var.")

    def split(self, split: directives.Split) -> None:
        if split.old == directives.OUTERMOST.name and not self.has(split.old):
            self.loops.insert(0, Loop(split.old, False))
        loop = self.loops[at := self.index(split.old)]
        self._require_unused([split.outer, split.inner], [split.old])
        if len(self.loops) >= _MOST_LOOPS:
            raise invalid(f"{self.stage.func.name} has over {_MOST_LOOPS} loops. Split it less.")
        if self.stage.index and split.tail == "ShiftInwards":
            raise invalid("An update cannot shift inwards, which would apply it twice. Use GuardWithIf.")
        if loop.is_real and self.tensor is not None:
            is_default = split.tail == "Auto" and not self.stage.index
            tail = Tail.SHIFT_INWARDS if is_default else _TAILS.get(split.tail, Tail.GUARD)
            factor = with_symbols(self.emission.sizes.number(split.factor))
            self._take(SplitAxis(self.tensor, self.axis(at), factor, True, tail), split.origin)
        self.loops[at : at + 1] = [replace(loop, name=split.outer), replace(loop, name=split.inner)]

    def fuse(self, fuse: directives.Fuse) -> None:
        outer, inner = self.index(fuse.outer), self.index(fuse.inner)
        self._require_unused([fuse.outer, fuse.inner], [fuse.outer, fuse.inner])
        self._require_unused([fuse.fused], [fuse.outer, fuse.inner])
        order = [at for at in range(len(self.loops)) if at != outer]
        order.insert(at := order.index(inner), outer)
        self._arrange(order, fuse.origin)
        first, second = self.loops[at : at + 2]
        if first.is_real and second.is_real and self.tensor is not None:
            self._take(MergeAxes(self.tensor, self.axis(at)), fuse.origin)
        self.loops[at : at + 2] = [Loop(fuse.fused, first.is_real or second.is_real, second.mark)]

    def reorder(self, reorder: directives.Reorder) -> None:
        self._require_unused(reorder.loops, reorder.loops)
        places = [self.index(name) for name in reversed(reorder.loops)]
        moved = iter(places)
        self._arrange([next(moved) if at in places else at for at in range(len(self.loops))], reorder.origin)

    def rename(self, rename: directives.Rename) -> None:
        at = self.index(rename.old)
        self._require_unused([rename.new], [rename.old])
        self.loops[at] = replace(self.loops[at], name=rename.new)

    def mark(self, mark: directives.Mark) -> None:
        if mark.loop != directives.OUTERMOST.name:
            at = self.index(mark.loop)
            self.loops[at] = replace(self.loops[at], mark=None if mark.kind == "serial" else mark)

    def factor(self, factor: directives.Factor) -> Loops:
        """The loops of the update of the new Func."""
        kept = {self.index(old): new for old, new in factor.kept}
        self._require_unused(list(kept.values()), [])
        if self.tensor is None or not kept or not all(self.loops[at].is_real for at in kept):
            raise out_of_scope("an rfactor that keeps no loop of several trips")
        before = self.emission.m.recording.state[self.tensor]
        axes = before.domain(before.loop)
        name = self.emission.names.of(factor.made, factor.made.name)
        step = FactorStage(self.tensor, tuple(map(self.axis, reversed(kept))), names=(name,))
        [partial] = self._take(step, factor.origin)
        loops = [replace(loop, name=kept.get(at, loop.name)) for at, loop in enumerate(self.loops)]
        self.loops = [
            loop
            for at, loop in enumerate(self.loops)
            if at in kept or not loop.is_real or not axes[self.axis(at)].is_reduction
        ]
        return Loops(self.emission, factor.made.definitions[-1], partial, loops)

    def parallelize(self, is_root: bool) -> None:
        """Halide numbers a GPU's loops from the inside, so this waits until they are in their last order."""
        blocks, threads, has_vector = list(_BLOCKS if is_root else ()), list(_THREADS), False
        for at, loop in reversed(list(enumerate(self.loops))):
            if (mark := loop.mark) is None or not loop.is_real or self.tensor is None:
                continue
            if mark.kind == "vectorize" and has_vector:
                mark = replace(mark, kind="unroll")
                reason = "A stage has one vector loop, the innermost. Those outside it are unrolled."
                self.emission.m.skip(reason, mark.origin)
            has_vector |= mark.kind == "vectorize"
            free = threads if mark.kind in ("thread", "lane") else blocks
            if mark.kind in _SPELLED_OUT or free:
                parallel = _SPELLED_OUT.get(mark.kind) or free.pop(0)
                self._take(Parallelize(self.tensor, self.axis(at), parallel), mark.origin)
            else:
                limit = (
                    "three loops of a stage" if is_root or free is threads else "the loops of a stage at root"
                )
                reason = f"Its parallel loop stays serial: the workbench spreads only {limit}."
                self.emission.m.skip(reason, mark.origin)
