"""`te.create_schedule`, and what its stages can be told."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

from workbench.arith.expr import ZERO, Call, Symbol, conjuncts, find
from workbench.diagnostics import Kind, refusal
from workbench.frontend.interp.values import out_of_scope
from workbench.frontend.tvm import loops
from workbench.frontend.tvm.loops import loop_of
from workbench.frontend.tvm.plan import Plan, Stage, Wish
from workbench.frontend.tvm.te import Thread
from workbench.frontend.tvm.tensors import Loop, Tensor, listed, tensor_of
from workbench.frontend.tvm.values import Modelled, Read, index_of, mistaken, number_of, value_of
from workbench.ir.domain import parse_parallel_type
from workbench.ir.step import Step
from workbench.schedule.rewrites.cache import CacheRead, CacheWrite
from workbench.schedule.rewrites.compute_inline import ComputeInline
from workbench.schedule.rewrites.rfactor import FactorStage


class Scheduling(Modelled):
    """An object through which a text changes a plan. A method that it lacks stops the plan."""

    HINTS: ClassVar[tuple[str, ...]] = ()  # methods that change no value, and no loop that is modelled
    plan: Plan


@dataclass(eq=False)
class Schedule(Scheduling):
    OFFERS = ("cache_read", "cache_write", "rfactor", "normalize", "outputs", "stages")
    plan: Plan

    def item(self, key: Any) -> StageView:
        tensor = tensor_of(key.tensor if isinstance(key, Operation) else key)
        tensor = next((x for x in tensor.outputs if x in self.plan.numbers), tensor)
        return StageView(self.plan, self.plan.stage(tensor), tensor)

    @property
    def outputs(self) -> list[Tensor]:
        return list(self.plan.roots)

    @property
    def stages(self) -> list[StageView]:
        return [self.item(tensor) for tensor in self.plan.numbers]

    def normalize(self) -> Schedule:
        return self

    def auto_inline(self, takes_any_index: bool) -> None:
        """Inline each stage that is no output and no reduction, and has not been scheduled."""
        for tensor in self.plan.numbers:
            stage, own = self.plan.stage(tensor), tuple(axis.expr for axis in tensor.axis)
            if (
                tensor.formula is None
                or tensor in self.plan.roots
                or stage.wish
                or stage.loops != tensor.axis
            ):
                continue
            if takes_any_index or all(read.indices == own for read in find(Read, tensor.formula)):
                self.plan.wish(stage, Wish(self.plan.present_line))

    def cache_read(self, tensor: Any, scope: Any, readers: Any) -> Tensor:
        plan, source = self.plan, self.item(tensor).stage if isinstance(tensor, Operation) else None
        source = source or plan.stage(tensor_of(tensor))
        users = [self.item(reader).stage for reader in listed(readers)]
        step = CacheRead(plan.id_of(source), loops.memory_of(plan, scope), tuple(map(plan.id_of, users)))
        return self._made(step, f"{source.name}_{scope}", [source, *users])

    def cache_write(self, tensor: Any, scope: Any) -> Tensor | list[Tensor]:
        if isinstance(tensor, list | tuple):
            return [self._cache_write(self.plan.stage(tensor_of(each)), scope) for each in tensor]
        return self._cache_write(self.item(tensor).stage, scope)

    def _cache_write(self, stage: Stage, scope: Any) -> Tensor:
        plan, reducing = self.plan, [loop for loop in self.plan.real(stage.loops) if loop.is_reduction]
        step = CacheWrite(plan.id_of(stage), loops.memory_of(plan, scope))
        made = self._made(step, f"{stage.name}_{scope}", [stage], reducing)
        stage.loops, stage.reduce_axis = list(stage.axis), []
        return made

    def rfactor(self, tensor: Any, axis: Any, factor_axis: Any = 0) -> Tensor | list[Tensor]:
        plan, stage, loop = self.plan, self.item(tensor).stage, loop_of(axis)
        at = number_of(factor_axis, "factor_axis")
        step = FactorStage(
            plan.id_of(stage),
            (plan.depth(stage, loop) - 1,),
            at + len(stage.axis) + 1 if at < 0 else at,
            keep_loops=False,
        )
        rest = [other for other in stage.loops if other.is_reduction and other is not loop]
        made = self._made(step, f"{stage.name}_rf", [stage], rest)
        stage.reduce_axis = plan.own_loops(plan.id_of(stage), len(stage.axis))
        stage.loops = [*stage.axis, *stage.reduce_axis]
        return [made for _ in self.item(tensor).tensor.outputs] or made

    def _made(
        self, step: Step, name: str, disturbed: list[Stage], reducing: list[Loop] | None = None
    ) -> Tensor:
        """The tensor that a step adds. It takes over the handles in `reducing`."""
        plan = self.plan
        made = Tensor(
            name.replace(".", "_"), (), plan.state[plan.id_of(disturbed[0])].dtype, plan.present_line
        )
        [tensor] = plan.take(step, made)
        made.axis = [loop for loop in plan.own_loops(tensor) if not loop.is_reduction]
        made.reduce_axis, made.sizes = reducing or [], tuple(loop.length for loop in made.axis)
        plan.add_stage(made, tensor, made.axis, made.reduce_axis)
        plan.disturbed += disturbed
        return made


@dataclass(eq=False)
class Operation(Modelled):
    """`s[C].op`, whose axes are those that a cache, an rfactor or an inlined reduction has left it."""

    OFFERS = ("axis", "reduce_axis", "name", "output", "input_tensors", "tag", "num_outputs")
    tensor: Tensor
    axis: list[Loop]
    reduce_axis: list[Loop]
    input_tensors: list[Tensor]

    def __getattr__(self, name: str) -> Any:
        return getattr(self.tensor, name) if name in self.OFFERS else object.__getattribute__(self, name)


@dataclass(eq=False)
class StageView(Scheduling):
    OFFERS = (
        *("split", "fuse", "tile", "reorder", "bind", "parallel", "vectorize", "unroll", "set_scope"),
        *("compute_at", "compute_inline", "compute_root", "set_store_predicate", "op", "leaf_iter_vars"),
    )
    HINTS = ("pragma", "storage_align", "double_buffer", "prefetch", "rolling_buffer")
    plan: Plan
    stage: Stage
    tensor: Tensor

    @property
    def op(self) -> Operation:
        plan, tensors = self.plan, {number: tensor for tensor, number in self.plan.numbers.items()}
        ids = plan.state[plan.id_of(self.stage)].producers if plan.is_there(self.stage) else ()
        inputs = [tensors[plan.holder(id_).number] for id_ in ids]
        return Operation(self.tensor, list(self.stage.axis), list(self.stage.reduce_axis), inputs)

    @property
    def leaf_iter_vars(self) -> list[Loop]:
        return list(self.stage.loops)

    def split(
        self, parent: Any, factor: Any = None, nparts: Any = None, disable_predication: Any = False
    ) -> Any:
        if (factor is None) == (nparts is None):
            raise refusal(Kind.BAD_ARGUMENT, "A split takes either factor or nparts.")
        if disable_predication:
            self.plan.remark("The split is guarded all the same.")
        size = index_of(nparts if factor is None else factor, "the factor")
        return loops.split(self.plan, [self.stage], loop_of(parent), size, nparts is None)

    def fuse(self, *args: Any) -> Loop:
        given = [loop_of(loop) for loop in args]
        if not given:
            self.stage.loops.insert(0, self.plan.idle_loop())
            return self.stage.loops[0]
        if len(given) == 2 and self.plan.depth(self.stage, given[0]) > self.plan.depth(self.stage, given[1]):
            given.reverse()
        return loops.fuse(self.plan, [self.stage], given)

    def tile(self, x_parent: Any, y_parent: Any, x_factor: Any, y_factor: Any) -> tuple[Loop, ...]:
        (xo, xi), (yo, yi) = self.split(x_parent, x_factor), self.split(y_parent, y_factor)
        self.reorder(xo, yo, xi, yi)
        return xo, yo, xi, yi

    def reorder(self, *args: Any) -> None:
        loops.reorder(self.plan, self.stage, [loop_of(loop) for loop in args])

    def bind(self, ivar: Any, thread_ivar: Any) -> None:
        if not isinstance(thread_ivar, Thread):
            raise mistaken(thread_ivar, "the thread_axis")
        loops.mark(self.plan, [self.stage], loop_of(ivar), thread_ivar.tag)

    def parallel(self, var: Any) -> None:
        loops.mark(self.plan, [self.stage], loop_of(var), "parallel")

    def vectorize(self, var: Any) -> None:
        loops.mark(self.plan, [self.stage], loop_of(var), "vectorize")

    def unroll(self, var: Any) -> None:
        loops.mark(self.plan, [self.stage], loop_of(var), "unroll")

    def set_scope(self, scope: Any) -> None:
        loops.set_scope(self.plan, self.stage, scope)

    def compute_at(self, parent: Any, scope: Any) -> None:
        if not isinstance(parent, StageView) or parent.plan is not self.plan:
            raise mistaken(parent, "a stage of this schedule, such as s[C],")
        self.plan.depth(parent.stage, loop_of(scope))
        self.plan.wish(self.stage, Wish(self.plan.present_line, parent.stage.number, scope))
        for twin in (self.plan.stage(x) for x in self.tensor.outputs if x in self.plan.numbers):
            self.plan.wish(twin, self.stage.wish)

    def compute_root(self) -> None:
        self.plan.wish(self.stage, None)

    def compute_inline(self) -> None:
        self.plan.wish(self.stage, Wish(self.plan.present_line))
        while stage := next(filter(self._is_inlined_reduction, self.plan.stages), None):
            stage.wish = None
            inline(self.plan, stage)

    def _is_inlined_reduction(self, stage: Stage) -> bool:
        """It cannot wait for its turn, as the text may schedule the axes that its consumers inherit."""
        return stage.wish is not None and stage.wish.host is None and bool(stage.reduce_axis)

    def set_store_predicate(self, predicate: Any) -> None:
        """Only the usual one, by which one thread stores what several have reduced."""
        tensor = self.plan.state[self.plan.id_of(self.stage)]
        spread = [axis.parallel for axis in tensor.domain(tensor.loop) if not axis.is_reduction]
        for test in conjuncts(value_of(predicate).expr):
            sides = set(test.args) if isinstance(test, Call) and test.function == "eq" else set()
            names = [x.name for x in sides if isinstance(x, Symbol) and x.name.startswith("threadIdx.")]
            if ZERO not in sides or not names or parse_parallel_type(names[0]) in spread:
                raise out_of_scope("a store predicate that leaves elements unwritten")
        self.plan.context.note("One thread stores the result in any case.")


def inline(plan: Plan, stage: Stage) -> None:
    """The consumers take the handles of the reduce axes that they inherit."""
    readers = [plan.holder(id_) for id_ in plan.state[plan.id_of(stage)].consumers]
    plan.take(ComputeInline(plan.id_of(stage)))
    for reader in readers:
        gained = plan.own_loops(plan.id_of(reader), len(plan.real(reader.loops)))
        if len(gained) == len(stage.reduce_axis) and not set(stage.reduce_axis) & set(reader.reduce_axis):
            gained = stage.reduce_axis
        reader.loops, reader.reduce_axis = [*reader.loops, *gained], [*reader.reduce_axis, *gained]
    stage.wish, stage.loops = None, []
    plan.disturbed += [stage, *readers]
