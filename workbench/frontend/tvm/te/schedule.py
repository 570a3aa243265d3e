"""`te.create_schedule`, what its stages can be told, and `build`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from workbench.arith.expr import ZERO, Call, Expr, Symbol, conjuncts, find
from workbench.diagnostics import Error, Kind, refusal
from workbench.frontend.interp.values import out_of_scope
from workbench.frontend.stage_schedule import ComputedAt, Inlined
from workbench.frontend.tvm import loops
from workbench.frontend.tvm.library import FUNCTIONS, TE_SCHEDULE, TE_STAGE, TIR_SCHEDULE
from workbench.frontend.tvm.schedule import Block, Scheduling, TvmSchedule
from workbench.frontend.tvm.survey import Survey
from workbench.frontend.tvm.tensors import Loop, Operation, Tensor, Thread, listed, sinks, tensor_of
from workbench.frontend.tvm.values import Read, Value, mistaken
from workbench.ir.domain import parse_parallel_type
from workbench.ir.step import Step
from workbench.schedule.policies.inline import ReplayAndInline
from workbench.schedule.rewrites.cache import CacheRead, CacheWrite
from workbench.schedule.rewrites.rfactor import FactorStage

TITLE = "a TVM tensor expression"


@dataclass(eq=False)
class Schedule(Scheduling):
    OFFERS, METHODS, NOUN = ("outputs", "stages"), TE_SCHEDULE, "the schedule"
    sch: TvmSchedule

    @property
    def outputs(self) -> list[Tensor]:
        return list(self.sch.roots)

    @property
    def stages(self) -> list[StageView]:
        return [stage_of(self.sch, tensor) for tensor in self.sch.numbers]


@dataclass(eq=False)
class StageView(Scheduling):
    """`s[C]`."""

    OFFERS, METHODS, NOUN = ("op", "leaf_iter_vars"), TE_STAGE, "a stage, such as s[C],"
    sch: TvmSchedule
    stage: Block
    tensor: Tensor

    @property
    def op(self) -> Operation:
        sch, tensors = self.sch, {number: tensor for tensor, number in self.sch.numbers.items()}
        sources = sch.holders(sch.tensor(self.stage).producers) if sch.is_computed(self.stage) else []
        inputs = [tensors[source.number] for source in sources]
        return Operation(self.tensor, list(self.stage.axis), list(self.stage.reduce_axis), inputs)

    @property
    def leaf_iter_vars(self) -> list[Loop]:
        return list(self.stage.loops)


class _ComputedAt(ComputedAt):
    """All of an output is needed, so it can share its consumer's loops only if they cover it."""

    def take(self, schedule: Any, stage: Any) -> None:
        if stage.tensor not in schedule.state.outputs:
            super().take(schedule, stage)
        elif point := schedule.attach_point(schedule.stages[self.host], self.loop):
            try:
                schedule.do(ReplayAndInline(stage.tensor, point.consumer, point.position))
            except Error:
                name = schedule.state[stage.tensor].name
                schedule.assume(f"{name} is an output, so it is computed in full at root.")


def schedule_of(context: Survey, given: list[Any], site: tuple[int, ...], made: list[Tensor]) -> TvmSchedule:
    """`made` are the tensors so far. If what is `given` cannot be read, the latest of them are kept."""
    sch = TvmSchedule(context=context, title=TITLE, site=site)
    try:
        sch.define([output for tensor in map(tensor_of, given) for output in tensor.outputs or [tensor]])
    except Error as error:
        used = {tensor for other in context.schedules for tensor in other.numbers}
        kept = [tensor for tensor in made if tensor not in used]
        sch.define(sinks(kept), kept)
        sch.stopped = context.cause(error)
    sch.is_excerpt = not sch.definitions
    return sch


@FUNCTIONS.entry()
def create_schedule(context: Survey, ops: Any) -> Schedule:
    context.schedules.append(sch := schedule_of(context, listed(ops), context.site, context.tensors))
    sch.title = f"{TITLE}, with a schedule"
    return Schedule(sch)


def arguments_of(given: Any) -> list[Tensor | Value] | None:
    items: list[Any] = list(given) if isinstance(given, list | tuple) else [None]
    return items if all(isinstance(item, Tensor | Value) for item in items) else None


@FUNCTIONS.entry("build", "lower", "compile")
def build(context: Survey, inputs: Any = None, args: Any = None, *others: Any, **options: Any) -> Any:
    context.builds += 1
    inputs = options.get("sch", options.get("inp", options.get("mod", inputs)))
    if isinstance(inputs, Schedule):
        (sch := inputs.sch).mark_built()
        sch.line, sch.arguments = context.line, arguments_of(args) or sch.arguments
        if sch.arguments is None and args is not None:
            sch.assume(
                "The argument list is not known, so the inputs are in the order in which "
                "the text creates them."
            )
    else:
        context.argument_lists += filter(None, [arguments_of(args)])
    is_read = isinstance(inputs, Schedule) or hasattr(inputs, "functions")
    return context.py.unknown_here() if is_read else context.py.passed_over("what TVM builds")


@TE_SCHEDULE.entry("__getitem__")
def stage_of(sch: TvmSchedule, tensor: Tensor) -> StageView:
    tensor = next((x for x in tensor.outputs if x in sch.numbers), tensor)
    return StageView(sch, sch.stage(tensor), tensor)


@TE_SCHEDULE.entry()
def normalize(sch: TvmSchedule) -> Schedule:
    return Schedule(sch)


@TE_SCHEDULE.entry("AutoInlineInjective", "AutoInlineElemWise")
def auto_inline(sch: TvmSchedule, *, name: str) -> None:
    """Inline each stage that is no output and no reduction, and has not been scheduled."""
    for tensor in (x for x in sch.numbers if x.formula is not None and x not in sch.roots):
        stage, own = sch.stage(tensor), tuple(axis.expr for axis in tensor.axis)
        is_elementwise = all(read.indices == own for read in find(Read, *filter(None, [tensor.formula])))
        if not stage.placement and stage.loops == tensor.axis and (is_elementwise or "Injective" in name):
            sch.place(stage, Inlined(sch.line))


def _added(sch: TvmSchedule, step: Step, source: Block, suffix: str, reducing: list[Loop]) -> Tensor:
    """The tensor that a step adds. It takes over the handles in `reducing`."""
    sch.keep_names(source)
    stage, made = sch.derive(step, f"{source.name}_{suffix}", source)
    stage.axis = made.axis = [loop for loop in stage.loops if not loop.is_reduction]
    stage.reduce_axis = made.reduce_axis = reducing
    stage.loops, made.sizes = [*stage.axis, *reducing], tuple(loop.length for loop in made.axis)
    return made


@TE_SCHEDULE.entry()
def cache_read(sch: TvmSchedule, tensor: Tensor, scope: str, readers: list[Tensor]) -> Tensor:
    source, users = sch.stage(tensor), tuple(sch.id_of(stage_of(sch, reader).stage) for reader in readers)
    return _added(sch, CacheRead(sch.id_of(source), loops.memory_of(sch, scope), users), source, scope, [])


@TE_SCHEDULE.entry()
def cache_write(sch: TvmSchedule, tensor: Any, scope: str) -> Tensor | list[Tensor]:
    is_list, made = isinstance(tensor, list | tuple), []
    for each in map(tensor_of, listed(tensor)):
        stage = sch.stage(each) if is_list else stage_of(sch, each).stage
        step = CacheWrite(sch.id_of(stage), loops.memory_of(sch, scope))
        made.append(_added(sch, step, stage, scope, [loop for loop in stage.axes if loop.is_reduction]))
        stage.loops, stage.reduce_axis = list(stage.axis), []
    return made if is_list else made[0]


@TE_SCHEDULE.entry()
def rfactor(sch: TvmSchedule, tensor: Tensor, axis: Loop, factor_axis: int = 0) -> Tensor | list[Tensor]:
    sch.require(stage := stage_of(sch, tensor).stage, axis)
    at = factor_axis + len(stage.axis) + 1 if factor_axis < 0 else factor_axis
    step = FactorStage(sch.id_of(stage), (stage.depth(axis) - 1,), at, keep_loops=False)
    made = _added(sch, step, stage, "rf", [x for x in stage.loops if x.is_reduction and x is not axis])
    stage.reduce_axis = sch.new_loops(sch.id_of(stage), len(stage.axis))
    stage.loops = [*stage.axis, *stage.reduce_axis]
    return [made for _ in tensor.outputs] or made


@TE_STAGE.entry("pragma", "storage_align", "double_buffer", "prefetch", "rolling_buffer")
@TIR_SCHEDULE.entry("annotate", "unannotate", "storage_align", "rolling_buffer", "set_axis_separator")
@TIR_SCHEDULE.entry("annotate_buffer_access", "unsafe_hide_buffer_access", "enter_postproc", "seed")
def hint(sch: TvmSchedule, *arguments: Any, **options: Any) -> None:
    sch.context.skip("It is a hint to TVM's code generator, and does not affect the values.")


@TE_STAGE.entry()
def split(
    sch: TvmSchedule,
    stage: Block,
    parent: Loop,
    factor: Expr | None = None,
    nparts: Expr | None = None,
    disable_predication: bool = False,
) -> tuple[Loop, ...]:
    if (size := nparts if factor is None else factor) is None or None not in (factor, nparts):
        raise refusal(Kind.BAD_ARGUMENT, "A split takes either factor or nparts.")
    if disable_predication:
        sch.assume("disable_predication is ignored, so the split keeps its predicate.")
    return tuple(loops.split(sch, [stage], parent, size, nparts is None))


@TE_STAGE.entry()
def fuse(sch: TvmSchedule, stage: Block, *args: Loop) -> Loop:
    sch.require(stage, *args)
    if not args:
        return stage.add_unit_loop(0)
    return loops.fuse(sch, [stage], sorted(args, key=stage.depth) if len(args) == 2 else args)


@TE_STAGE.entry()
def tile(
    sch: TvmSchedule, stage: Block, x_parent: Loop, y_parent: Loop, x_factor: Expr, y_factor: Expr
) -> tuple[Loop, ...]:
    (xo, xi), (yo, yi) = split(sch, stage, x_parent, x_factor), split(sch, stage, y_parent, y_factor)
    loops.reorder(sch, stage, xo, yo, xi, yi)
    return xo, yo, xi, yi


@TE_STAGE.entry()
def bind(sch: TvmSchedule, stage: Block, ivar: Loop, thread_ivar: Thread) -> None:
    loops.mark(sch, [stage], ivar, thread_ivar.tag)


@TE_STAGE.entry("parallel", "vectorize", "unroll")
def mark(sch: TvmSchedule, stage: Block, var: Loop, *, name: str) -> None:
    loops.mark(sch, [stage], var, name)


@TE_STAGE.entry()
def compute_at(sch: TvmSchedule, view: StageView, parent: StageView, scope: Loop) -> None:
    if parent.sch is not sch:
        raise mistaken(parent, "a stage of this schedule", is_object=True)
    sch.require(parent.stage, scope)
    for tensor in (x for x in view.tensor.outputs or [view.tensor] if x in sch.numbers):
        sch.place(sch.stage(tensor), _ComputedAt(sch.line, parent.stage.number, scope))


@TE_STAGE.entry()
def compute_root(sch: TvmSchedule, stage: Block) -> None:
    sch.place(stage, None)


@TE_STAGE.entry()
def compute_inline(sch: TvmSchedule, view: StageView) -> None:
    """A reduction cannot wait until the end, as the text may schedule the axes that its consumers inherit."""
    sch.place(view.stage, Inlined(sch.line))
    while stage := next((x for x in sch.stages if isinstance(x.placement, Inlined) and x.reduce_axis), None):
        stage.placement = None
        loops.inline(sch, stage)


@TE_STAGE.entry()
def set_store_predicate(sch: TvmSchedule, stage: Block, predicate: Value) -> None:
    """Only the usual one, by which one thread stores what several have reduced."""
    tensor = sch.tensor(stage)
    spread = [axis.parallel for axis in tensor.domain(tensor.loop) if not axis.is_reduction]
    for test in conjuncts(predicate.expr):
        sides = set(test.args) if isinstance(test, Call) and test.function == "eq" else set()
        names = [x.name for x in sides if isinstance(x, Symbol) and x.name.startswith("threadIdx.")]
        if ZERO not in sides or not names or parse_parallel_type(names[0]) in spread:
            raise out_of_scope("a store predicate that leaves elements unwritten")
    sch.context.skip(
        "The workbench already lets only one thread store the result, so this predicate is not needed."
    )
