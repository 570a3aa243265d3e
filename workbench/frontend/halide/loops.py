"""A stage's loops under Halide's names, and the steps that its directives come to."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace

from workbench.arith.expr import ONE, find
from workbench.frontend.halide import directives
from workbench.frontend.halide.emitting import Emission
from workbench.frontend.halide.language import Definition, Reduction, invalid
from workbench.frontend.halide.sizes import with_symbols
from workbench.frontend.interp.values import out_of_scope
from workbench.ids import TensorId
from workbench.ir.domain import ParallelType
from workbench.ir.state import State
from workbench.ir.step import Step
from workbench.ir.transforms import Tail
from workbench.schedule.cursor import NamedLoops
from workbench.schedule.primitives.loops import Parallelize
from workbench.schedule.rewrites.rfactor import FactorStage

_TAILS = {"ShiftInwards": Tail.SHIFT_INWARDS, "RoundUp": Tail.ROUND_UP, "RoundUpAndBlend": Tail.ROUND_UP}
_BLOCKS = (ParallelType.BIDX, ParallelType.BIDY, ParallelType.BIDZ)
_THREADS = (ParallelType.TIDX, ParallelType.TIDY, ParallelType.TIDZ)
_SPELLED_OUT = {"vectorize": ParallelType.VECTORIZE, "unroll": ParallelType.UNROLL}
_MOST_LOOPS = 32

Name = str | int  # a loop that Halide does not have goes by a number


class Loops:
    """Halide's rules for each directive, over cursors. A stage with no tensor has only names."""

    def __init__(
        self,
        emission: Emission,
        stage: Definition,
        tensor: TensorId | None,
        names: list[Name],
        absent: Collection[Name],
    ) -> None:
        self.emission, self.stage, self.tensor = emission, stage, tensor
        self._origin = stage.origin  # of the directive that is being followed
        self._loops = NamedLoops(self, tensor, names, absent)
        self._marks: dict[Name, directives.Mark | None] = {}

    @classmethod
    def of(cls, emission: Emission, stage: Definition, tensor: TensorId | None) -> Loops:
        """The tensor's loops, put in the order that Halide starts with."""
        names: list[Name] = []
        if tensor is not None:
            reduced = [var.name for each in find(Reduction, stage.formula) for var in reversed(each.over)]
            given = [*reversed(stage.loops), *reduced]
            for at in range(len(emission.m.recording.state[tensor].loop)):
                name = given[at] if at < len(given) else None
                names.append(at if name is None or name in names else name)
        absent = [name for name in stage.order if name not in names]
        made = cls(emission, stage, tensor, [*names, *absent], absent)
        fixed = [name for name in names[: len(stage.loops)] if isinstance(name, int)]
        made._loops.reorder(list(dict.fromkeys([*fixed, *reversed(stage.order), *names])))
        made.note_names()
        return made

    @property
    def state(self) -> State:
        return self.emission.m.recording.state

    def do(self, step: Step, reason: str | None = None) -> None:
        self.emission.take(step, self._origin)

    def note_names(self) -> None:
        """Record what the present loops are called, for the picture."""
        if self.tensor is not None:
            m, cursors = self.emission.m, self._loops.cursors.items()
            names = {at.forward(self.state).axis: m.label(x) for x, at in cursors if isinstance(x, str)}
            m.recording.name_loops(self.state[self.tensor], names, {})

    def has(self, name: str) -> bool:
        return name in self._loops.names

    @property
    def has_lanes(self) -> bool:
        return any(mark and mark.kind == "lane" for mark in self._marks.values())

    def depth(self, name: str) -> int:
        """How many of the tensor's loops are this one or outside it."""
        self._require(name)
        return self._loops.depth(name)

    def _require(self, *names: str) -> None:
        for name in (name for name in names if not self.has(name)):
            label = self.emission.m.label
            known = ", ".join(label(x) for x in reversed(self._loops.names) if isinstance(x, str)) or "none"
            which = f"update {self.stage.index - 1} of " if self.stage.index else ""
            raise invalid(f"There is no loop {label(name)} in {which}{self.stage.func.name}. It has {known}.")

    def _require_unused(self, names: Sequence[str], replaced: Sequence[str]) -> None:
        for at, name in enumerate(names):
            if name in names[:at] or (self.has(name) and name not in replaced):
                label = self.emission.m.label(name)
                raise invalid(f"{self.stage.func.name} would have two loops named {label}. Use another Var.")

    def split(self, split: directives.Split) -> None:
        if split.old == directives.OUTERMOST.name and not self.has(split.old):
            self._loops.names.insert(0, split.old)
        self._require(split.old)
        self._require_unused([split.outer, split.inner], [split.old])
        if len(self._loops.names) >= _MOST_LOOPS:
            raise invalid(f"{self.stage.func.name} has over {_MOST_LOOPS} loops. Split it less.")
        if self.stage.index and split.tail == "ShiftInwards":
            raise invalid("An update cannot shift inwards, which would apply it twice. Use GuardWithIf.")
        is_default = split.tail == "Auto" and not self.stage.index
        tail = Tail.SHIFT_INWARDS if is_default else _TAILS.get(split.tail, Tail.GUARD)
        is_real = split.old in self._loops.cursors
        factor = with_symbols(self.emission.sizes.number(split.factor)) if is_real else ONE
        self._origin = split.origin
        self._loops.split(split.old, factor, (split.outer, split.inner), tail=tail)
        self._marks[split.outer] = self._marks[split.inner] = self._marks.pop(split.old, None)

    def fuse(self, fuse: directives.Fuse) -> None:
        self._require(fuse.outer, fuse.inner)
        self._require_unused([fuse.outer, fuse.inner], [fuse.outer, fuse.inner])
        self._require_unused([fuse.fused], [fuse.outer, fuse.inner])
        order = [name for name in self._loops.names if name != fuse.outer]
        order.insert(order.index(fuse.inner), fuse.outer)
        self._origin = fuse.origin
        self._loops.reorder(order)
        self._loops.merge(fuse.outer, fuse.inner, fuse.fused)
        self._marks.pop(fuse.outer, None)
        self._marks[fuse.fused] = self._marks.pop(fuse.inner, None)

    def reorder(self, reorder: directives.Reorder) -> None:
        self._require_unused(reorder.loops, reorder.loops)
        self._require(*reversed(reorder.loops))
        self._origin, moved = reorder.origin, reversed(reorder.loops)
        self._loops.reorder([next(moved) if name in reorder.loops else name for name in self._loops.names])

    def rename(self, rename: directives.Rename) -> None:
        self._require(rename.old)
        self._require_unused([rename.new], [rename.old])
        self._loops.rename(rename.old, rename.new)
        self._marks[rename.new] = self._marks.pop(rename.old, None)

    def mark(self, mark: directives.Mark) -> None:
        if mark.loop != directives.OUTERMOST.name:
            self._require(mark.loop)
            self._marks[mark.loop] = None if mark.kind == "serial" else mark

    def factor(self, factor: directives.Factor) -> Loops:
        """The loops of the update of the new Func. Both tensors get new axes, and so new cursors."""
        self._require(*(old for old, _ in factor.kept))
        kept: dict[Name, str] = dict(factor.kept)
        names, cursors = self._loops.names, self._loops.cursors
        self._require_unused(list(kept.values()), [])
        if self.tensor is None or not kept or not all(name in cursors for name in kept):
            raise out_of_scope("an rfactor that keeps no loop of several trips")
        tensor, absent = self.state[self.tensor], set(names) - cursors.keys()
        reduced = {x for x in cursors if tensor.axes[cursors[x].forward(self.state).axis].is_reduction}
        name = self.emission.names.of(factor.made, factor.made.name)
        step = FactorStage(self.tensor, tuple(map(self._loops.position, reversed(kept))), names=(name,))
        [partial] = self.emission.take(step, factor.origin)
        made = Loops(
            self.emission, factor.made.definitions[-1], partial, [kept.get(x, x) for x in names], absent
        )
        made._marks = {kept.get(x, x): mark for x, mark in self._marks.items()}
        left = [x for x in names if x in kept or x not in reduced]
        self._loops = NamedLoops(self, self.tensor, left, absent)
        self._marks = {x: mark for x, mark in self._marks.items() if x in left}
        made.note_names()
        return made

    def parallelize(self, is_root: bool) -> None:
        """Halide numbers a GPU's loops from the inside, so this waits until they are in their last order."""
        blocks, threads, has_vector = list(_BLOCKS if is_root else ()), list(_THREADS), False
        for name in reversed(self._loops.names):
            if (
                (mark := self._marks.get(name)) is None
                or name not in self._loops.cursors
                or self.tensor is None
            ):
                continue
            if mark.kind == "vectorize" and has_vector:
                mark = replace(mark, kind="unroll")
                reason = "A stage has one vector loop, the innermost. Those outside it are unrolled."
                self.emission.m.skip(reason, mark.origin)
            has_vector |= mark.kind == "vectorize"
            free = threads if mark.kind in ("thread", "lane") else blocks
            if mark.kind in _SPELLED_OUT or free:
                parallel = _SPELLED_OUT.get(mark.kind) or free.pop(0)
                self.emission.take(
                    Parallelize(self.tensor, self._loops.position(name), parallel), mark.origin
                )
            else:
                limit = (
                    "three loops of a stage" if is_root or free is threads else "the loops of a stage at root"
                )
                reason = f"Its parallel loop stays serial: the workbench spreads only {limit}."
                self.emission.m.skip(reason, mark.origin)
