"""A pipeline's schedule as steps: what is inlined, then each stage's loops, then where it is computed."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from workbench.arith.expr import find
from workbench.diagnostics import Diagnostic, Error
from workbench.frontend.halide import directives
from workbench.frontend.halide.bounds import blaming
from workbench.frontend.halide.emitting import Emission
from workbench.frontend.halide.language import Definition, Func, Origin, invalid
from workbench.frontend.halide.loops import Loops
from workbench.frontend.halide.placing import Placer
from workbench.ids import TensorId
from workbench.ir.op import Load
from workbench.schedule.rewrites.compute_inline import ComputeInline

MOST_INLINED_LOADS = 300


class Scheduler:
    """After a refusal, only the directives on earlier lines are taken."""

    def __init__(self, emission: Emission) -> None:
        self.emission, self.m = emission, emission.m
        self.failure: Diagnostic | None = None
        self.loops: dict[Definition, Loops] = {}
        self.funcs = list(dict.fromkeys(stage.func for stage in emission.stages))  # producers first
        self._directed = {directive.stage for directive in self.m.directives}

    def schedule(self) -> None:
        kept = self._inline()
        remaining = Counter(directive.stage for directive in self.m.directives)
        for stage in self.emission.stages:
            self._loops_of(stage)
        for directive in self.m.directives:
            if directive.stage.func in self.funcs and not self.failure:
                with self._attempt(directive.origin):
                    self._direct(directive)
                    remaining[directive.stage] -= 1
                    if not remaining[directive.stage]:
                        self._parallelize(directive.stage)
        for stage in self.loops:
            if remaining[stage] or stage not in self._directed:
                with self._attempt(stage.origin):
                    self._parallelize(stage)
        placer = Placer(self.emission, self.loops)
        for func in reversed(self.funcs):
            for origin, place in placer.placements(func, kept):
                if not self.failure or origin.line <= (self.failure.line or 0):
                    with self._attempt(origin):
                        place()

    @contextmanager
    def _attempt(self, origin: Origin) -> Iterator[None]:
        try:
            with blaming(origin):
                yield
        except Error as error:
            self.failure = self.failure or error.diagnostic

    def _is_inline(self, func: Func) -> bool:
        return func.is_inline and func not in self.emission.pipeline.outputs

    def _inline(self) -> set[TensorId]:
        """Returns the tensors that stay at root, as they would make their consumers too large."""
        kept = set()
        for stage in self.emission.stages:
            func, tensor = stage.func, self.emission.tensors.get(stage)
            if tensor is None and not func.is_inline and func.computed:
                reason = f"Nothing bounds where {func.name} is read, so it is inlined. Clamp its coordinates."
                self.m.skip(reason, func.computed[1])
            has_loops = len(func.definitions) > 1 and stage in self._directed
            if tensor is None or not self._is_inline(func) or has_loops:
                continue
            state = self.m.recording.state
            if (op := state[tensor].op) is None or op.reducer:
                continue
            try:
                if self._inlined_loads(tensor) <= MOST_INLINED_LOADS:
                    self.emission.take(
                        ComputeInline(tensor), func.computed[1] if func.computed else stage.origin
                    )
                    continue
                reason = ": inlined, it would be computed too many times over."
            except Error as error:
                reason = f". {error.diagnostic.message}"
            self.m.assume(f"{state[tensor].name} is left at root{reason}", stage.origin)
            kept.add(tensor)
        return kept

    def _inlined_loads(self, tensor: TensorId) -> int:
        state = self.m.recording.state
        own, *readers = (state[id_].op for id_ in (tensor, *state[tensor].consumers))
        uses = [sum(load.tensor == tensor for load in op.loads) for op in readers if op]
        return (max(uses, default=1) - 1) * len(find(Load, *own.expressions)) if own else 0

    def _loops_of(self, stage: Definition) -> Loops:
        if stage not in self.loops:
            tensor = self.emission.tensors.get(stage)
            is_there = tensor is not None and tensor in self.m.recording.state
            self.loops[stage] = Loops.of(self.emission, stage, tensor if is_there else None)
        return self.loops[stage]

    def _direct(self, directive: directives.Directive) -> None:
        stage, func = directive.stage, directive.stage.func
        loops = self._loops_of(stage)
        if self._is_inline(func) and len(func.definitions) == 1:
            if isinstance(directive, directives.Mark) and directive.kind != "serial":
                raise invalid(
                    f"{func.name} is inlined, so it has no loops. Give it compute_root or compute_at."
                )
            self.m.skip(f"{func.name} is inlined, so it has no loops.", directive.origin)
        elif loops.tensor is None:
            self.m.skip(
                f"This stage of {func.name} is folded into the next, and has no loops.", directive.origin
            )
            if func.is_factored:
                return
        match directive:
            case directives.Split():
                loops.split(directive)
            case directives.Fuse():
                loops.fuse(directive)
            case directives.Reorder():
                loops.reorder(directive)
            case directives.Rename():
                loops.rename(directive)
            case directives.Mark():
                loops.mark(directive)
            case directives.Factor():
                self.loops[directive.made.definitions[-1]] = loops.factor(directive)
                self.funcs.insert(self.funcs.index(func), directive.made)
        loops.note_names()

    def _parallelize(self, stage: Definition) -> None:
        func = stage.func
        is_root = func in self.emission.pipeline.outputs or not (
            func.is_inline or (func.computed and func.computed[0].func)
        )
        self.loops[stage].parallelize(is_root)
