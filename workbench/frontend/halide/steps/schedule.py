"""A pipeline's schedule as steps: what is inlined, then each stage's loops, then where it is computed."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from workbench.arith.expr import ONE, TRUE, Symbol, find
from workbench.diagnostics import Diagnostic, Error
from workbench.frontend.halide.language import (
    OUTERMOST,
    Definition,
    Directive,
    Func,
    Origin,
    Store,
    invalid,
    steps_of,
)
from workbench.frontend.halide.steps.bounds import blaming, with_symbols
from workbench.frontend.halide.steps.placement import Name, Nest, NestSchedule, Placer
from workbench.frontend.halide.steps.specializations import Branches
from workbench.frontend.halide.steps.tensors import Emission
from workbench.frontend.interp.values import out_of_scope
from workbench.frontend.limits import LIMITS
from workbench.ids import TensorId
from workbench.ir.domain import ParallelType
from workbench.ir.transforms import Tail
from workbench.schedule.builder import ScheduleBuilder
from workbench.schedule.primitives.loops import Parallelize, Specialize
from workbench.schedule.rewrites.compute_inline import ComputeInline
from workbench.schedule.rewrites.rfactor import FactorStage

MOST_INLINED_LOADS = 300
_TAILS = {tail.title().replace("_", ""): tail for tail in Tail} | {"GuardWithIf": Tail.GUARD}
_BLOCKS = (ParallelType.BIDX, ParallelType.BIDY, ParallelType.BIDZ)
_THREADS = (ParallelType.TIDX, ParallelType.TIDY, ParallelType.TIDZ)
_SPELLED_OUT = {"vectorize": ParallelType.VECTORIZE, "unroll": ParallelType.UNROLL}


class Scheduler:
    """Halide's rules for each directive. After a refusal, only the directives on earlier lines are taken."""

    def __init__(self, emission: Emission) -> None:
        self.emission, self.m, self.outputs = emission, emission.m, emission.pipeline.outputs
        self.s = NestSchedule(ScheduleBuilder(self.m.recording.state))
        self.nests: dict[Definition, Nest] = {}
        self.branches = Branches(emission)
        self.directives = list(self.branches.directives())
        self._last = {directive.stage: directive for directive in self.directives if not directive.partner}

    def schedule(self) -> Diagnostic | None:
        """Returns why the schedule stops, if it does."""
        s, funcs = self.s, {stage.func for stage in self.emission.stages}
        kept = {tensor for stage in self.emission.stages for tensor in self._inline(stage)}
        for stage in self.emission.stages:
            self._nest(stage)
        for directive in self.directives:
            if directive.stage.func in funcs and not s.stopped and not directive.partner:
                with self._attempt(directive.origin):
                    self._direct(directive)
                    funcs.update(filter(None, [directive.made]))
                    if directive is self._last[directive.stage]:
                        self._parallelize(directive.stage)
        for stage in self.nests:
            with self._attempt(stage.origin):
                self._parallelize(stage)
        texts = Placer(s, self.m, self.nests, self.outputs, kept).place(self.directives)
        s.write(
            self.m.recording, texts.__getitem__, lambda x: self.m.label(x) if isinstance(x, str) else None
        )
        return s.stopped

    @contextmanager
    def _attempt(self, origin: Origin) -> Iterator[None]:
        self.s.line = origin.line
        try:
            with blaming(origin):
                yield
        except Error as error:
            self.s.stop(error.diagnostic)

    def _is_inline(self, func: Func) -> bool:
        return func.is_inline and func not in self.outputs

    def _inline(self, stage: Definition) -> list[TensorId]:
        """Returns the stage's tensors that stay at root, as they would make their consumers too large."""
        func, tensors = stage.func, self.emission.tensors.get(stage, {}).values()
        if not tensors and not func.is_inline and func.computed:
            reason = (
                f"The region of {func.name} that its consumers read is unbounded, so it is inlined. To "
                "schedule it, clamp the coordinates at which it is read."
            )
            self.m.skip(reason, func.computed[1])
        is_stored = any(isinstance(each.formula, Store) for each in func.definitions)
        if is_stored or not self._is_inline(func) or (func.definitions[1:] and stage in self._last):
            return []
        return [tensor for tensor in tensors if self._stays(stage, tensor)]

    def _stays(self, stage: Definition, tensor: TensorId) -> bool:
        func, state = stage.func, self.s.state
        if (op := state[tensor].op) is None or op.reducer:
            return False
        uses = max((len(state[id_].loads_of(tensor)) for id_ in state[tensor].consumers), default=1)
        reason = ", because inlining it would recompute it too many times."
        if (uses - 1) * len(op.loads) <= MOST_INLINED_LOADS:
            self.s.line = (func.computed[1] if func.computed else stage.origin).line
            try:
                with blaming(stage.origin):
                    self.s.do(ComputeInline(tensor))
                return False
            except Error as error:
                reason = f". {error.diagnostic.message}"
        self.m.assume(f"{state[tensor].name} is computed at root{reason}", stage.origin)
        return True

    def _nest(self, stage: Definition) -> Nest:
        """The first time, the tensor's loops are put in the order that Halide starts with."""
        if stage not in self.nests:
            tensors = [id_ for id_ in self.emission.tensors.get(stage, {}).values() if id_ in self.s.state]
            given = dict(
                enumerate([*reversed(stage.loops), *(x.name for x in steps_of(stage.formula)[::-1])])
            )
            names = list[Name]()
            for at in range(len(self.s.state[tensors[0]].loop) if tensors else 0):
                names.append(at if (name := given.get(at)) is None or name in names else name)
            absent = [name for name in stage.order if name not in names]
            nest = Nest(stage.func.name, next(iter(tensors), None), [*names, *absent], frozenset(absent))
            nest.update, nest.others = stage.index - 1, tuple(tensors[1:])
            self.nests[stage] = self.s.add(nest)
            if tensors and find(Symbol, condition := self.branches.conditions.get(stage, TRUE)):
                self.s.line = stage.specializations[0].origin.line
                self.s.do(Specialize(tensors[0], condition))
            fixed = [name for name in names[: len(stage.loops)] if isinstance(name, int)]
            self.s.line = stage.origin.line
            self.s.reorder(nest, list(dict.fromkeys([*fixed, *reversed(stage.order), *names])))
        return self.nests[stage]

    def _reduced(self, nest: Nest) -> list[Name]:
        axes = self.s.state[nest.tensors[0]].domain(self.s.state[nest.tensors[0]].loop)
        return [name for name, axis in zip(nest.axes, axes, strict=True) if axis.is_reduction]

    def _steps(self, nest: Nest) -> list[Name]:
        """The loops over the steps of a scan or a histogram, which run one at a time and in order."""
        op = None if nest.tensor is None else self.s.state[nest.tensor].op
        return self._reduced(nest) if op and op.update else []

    def _direct(self, directive: Directive) -> None:
        func, nest = directive.stage.func, self._nest(directive.stage)
        follow = {"split": self._split, "fuse": self._fuse, "rfactor": self._factor}
        follow |= {"reorder": self._reorder, "rename": self._rename}
        self.s.line = directive.origin.line
        if self._is_inline(func) and len(func.definitions) == 1:
            if directive.kind not in (*follow, "serial"):
                advice = "Schedule it with compute_root or compute_at first."
                raise invalid(f"{func.name} is inlined, so it has no loops. {advice}")
            self.m.skip(f"{func.name} is inlined, so it has no loops.", directive.origin)
        elif nest.tensor is None:
            reason = (
                f"This stage of {func.name} is folded into the next stage, so it has no loops to schedule."
            )
            self.m.skip(reason, directive.origin)
            if func.is_factored:
                return
        follow.get(directive.kind, self._mark)(nest, directive)

    def _require_names(self, nest: Nest, old: Sequence[str], new: Sequence[str] = ()) -> None:
        """The `old` loops must be there, and the `new` ones, which replace them, must not."""
        nest.require(self.m, *old)
        for names in (old, [*(x for x in nest.loops if isinstance(x, str) and x not in old), *new]):
            if twice := [name for at, name in enumerate(names) if name in names[:at]]:
                label = self.m.label(twice[0])
                raise invalid(f"{nest.name} would have two loops named {label}. Use another Var.")

    def _split(self, nest: Nest, split: Directive) -> None:
        (old, outer, inner), is_update = split.loops, split.stage.index > 0
        if old == OUTERMOST.name and old not in nest.loops:
            nest.loops, nest.absent = [old, *nest.loops], nest.absent | {old}
        self._require_names(nest, [old], [outer, inner])
        if len(nest.loops) >= LIMITS.halide_stage_loops:
            raise invalid(f"{nest.name} has over {LIMITS.halide_stage_loops} loops. Use fewer splits.")
        if is_update and split.tail == "ShiftInwards":
            raise invalid(
                "An update cannot use ShiftInwards, because some elements would be updated twice. "
                "Use GuardWithIf."
            )
        if (tail := _TAILS.get(split.tail)) is None and split.tail != "Auto":
            raise invalid(f"There is no tail strategy {split.tail}. Use one such as GuardWithIf.")
        tail = tail or (Tail.GUARD if is_update else Tail.SHIFT_INWARDS)
        factor = with_symbols(self.emission.sizes.number(split.factor)) if old in nest.axes else ONE
        self.s.split(nest, old, factor, (outer, inner), tail=tail)
        nest.marks[outer] = nest.marks[inner] = nest.marks.pop(old, None)

    def _fuse(self, nest: Nest, fuse: Directive) -> None:
        inner, outer, fused = fuse.loops
        self._require_names(nest, [outer, inner], [fused])
        order = [name for name in nest.loops if name != outer]
        order.insert(order.index(inner), outer)
        self.s.reorder(nest, order)
        self.s.merge(nest, outer, inner, fused)
        nest.marks.pop(outer, None)
        nest.marks[fused] = nest.marks.pop(inner, None)

    def _reorder(self, nest: Nest, reorder: Directive) -> None:
        self._require_names(nest, reorder.loops[::-1])
        moved, steps = iter(reorder.loops[::-1]), self._steps(nest)
        order = [next(moved) if name in reorder.loops else name for name in nest.loops]
        if [name for name in order if name in steps] != steps:
            reason = "The RVar loops of this update must run in order, so they are not reordered."
            self.m.skip(reason, reorder.origin)
        in_order = iter(steps)
        self.s.reorder(nest, [next(in_order) if name in steps else name for name in order])

    def _rename(self, nest: Nest, rename: Directive) -> None:
        old, new = rename.loops
        self._require_names(nest, [old], [new])
        self.s.rename(nest, old, new)
        nest.marks[new] = nest.marks.pop(old, None)

    def _mark(self, nest: Nest, mark: Directive) -> None:
        if (loop := mark.loops[0]) != OUTERMOST.name:
            nest.require(self.m, loop)
            nest.marks[loop] = None if mark.kind == "serial" else mark

    def _factor(self, nest: Nest, factor: Directive) -> None:
        """The new Func's update gets the loops, with a Var in place of each RVar that is kept."""
        made, kept = factor.made, dict[Name, str](zip(factor.loops[::2], factor.loops[1::2], strict=True))
        self._require_names(nest, factor.loops[::2], factor.loops[1::2])
        if nest.tensor is None or made is None or not kept or not set(kept) <= set(nest.axes):
            raise out_of_scope("an rfactor that preserves no loop of more than one iteration")
        reduced, name = self._reduced(nest), self.emission.names.of(made, made.name)
        self.s.do(FactorStage(nest.tensor, tuple(map(nest.axes.index, reversed(kept))), names=(name,)))
        first = Nest(made.name, self.s.builder.results[0], [kept.get(x, x) for x in nest.loops], nest.absent)
        first.update, first.marks = 0, {kept.get(x, x): mark for x, mark in nest.marks.items()}
        self.nests[made.definitions[-1]] = self.s.add(first)
        nest.loops = [x for x in nest.loops if x in kept or x not in reduced]
        self.s.keep_names(first)
        self.s.keep_names(nest)

    def _parallelize(self, stage: Definition) -> None:
        """Halide numbers a GPU's loops from the inside, so this waits until they are in their last order."""
        nest, func = self.nests[stage], stage.func
        is_root = func in self.outputs or not (func.is_inline or (func.computed and func.computed[0].func))
        blocks, threads, has_vector = list(_BLOCKS if is_root else ()), list(_THREADS), False
        for at, name in reversed(list(enumerate(nest.axes))):
            if (mark := nest.marks.get(name)) is None or nest.tensor is None or nest.is_marked:
                continue
            if name in self._steps(nest) and mark.kind != "unroll":
                reason = "This loop stays serial, because the iterations of this update must run in order."
                self.m.skip(reason, mark.origin)
                continue
            if is_second := mark.kind == "vectorize" and has_vector:
                reason = (
                    "The workbench vectorizes only the innermost vectorized loop of a stage, "
                    "so the others are unrolled."
                )
                self.m.skip(reason, mark.origin)
            has_vector |= mark.kind == "vectorize"
            free = threads if mark.kind in ("thread", "lane") else blocks
            if mark.kind in _SPELLED_OUT or free:
                self.s.line, kind = mark.origin.line, "unroll" if is_second else mark.kind
                with blaming(mark.origin):
                    self.s.do(Parallelize(nest.tensor, at, _SPELLED_OUT.get(kind) or free.pop(0)))
            else:
                limit = (
                    "three loops of a stage"
                    if is_root or free is threads
                    else "the loops of a stage that is computed at root"
                )
                reason = f"This loop stays serial, because the workbench parallelizes only {limit}."
                self.m.skip(reason, mark.origin)
        nest.is_marked = True
