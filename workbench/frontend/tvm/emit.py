"""Writes a schedule into the history: its tensors, its arguments, its steps, and then its placements."""

from __future__ import annotations

from dataclasses import replace

from workbench.arith.expr import Expr, Symbol, const, find
from workbench.arith.simplify import linear
from workbench.diagnostics import Error
from workbench.frontend.interp.values import not_understood
from workbench.frontend.recording import STANDS_APART, Recording
from workbench.frontend.stage_schedule import Inlined, StageSchedule
from workbench.frontend.tvm.schedule import Block, TvmSchedule
from workbench.frontend.tvm.tensors import Tensor
from workbench.frontend.tvm.text_order import in_text_order
from workbench.frontend.tvm.values import Value
from workbench.ids import TensorId, unused_name
from workbench.ir.tensor import Memory
from workbench.ops.arguments import extent
from workbench.schedule.builder import ScheduleBuilder
from workbench.schedule.primitives.define import AddInput, AddOutput, AddScalar, OrderInputs, SetSizes
from workbench.schedule.replay import with_result_names
from workbench.schedule.rewrites.cache import CacheRead, CacheWrite


def emit(sch: TvmSchedule, recording: Recording) -> None:
    """Lines that a later part of a thread quotes are no part of a schedule that has been built."""
    if built := sch.unquoted:
        lines = [line for line, _ in sch.changes[len(built.changes) :]]
        lines += [sch.stopped.line or 0] if sch.stopped and not built.stopped else []
        sch, built.skipped = built, [*built.skipped, *((line, STANDS_APART) for line in lines)]
    final = StageSchedule[Block](assumptions=[*sch.assumptions], skipped=[*sch.skipped])
    listed = [x for x in sch.arguments or () if isinstance(x, Tensor)]
    spare = [x for x in dict.fromkeys(listed) if x.formula is None and x not in sch.numbers]
    try:
        for step, tensor in sch.definitions:
            recording.line = tensor.line
            for made in recording.take(step):
                recording.name(made, tensor.label)
        _declare_outputs(sch, recording, listed)
        _declare_symbols(sch, recording, spare)
        _order_inputs(sch, recording, {})
        final.builder = ScheduleBuilder(recording.state)
        _take_again(sch, final)
    except Error as error:
        final.line = final.line or recording.line
        final.stop(error.diagnostic)
    final.write(recording, sch.context.text_of, lambda loop: loop.label)
    if final.stopped:
        recording.stop(final.stopped)
    ids = {}
    for tensor in spare:  # nothing reads these, and they come last so that the others keep their ids
        recording.line = tensor.line
        [ids[tensor]] = recording.take(AddInput(None, tuple(map(sch.cleaned, tensor.sizes)), tensor.dtype))
        recording.name(ids[tensor], tensor.label)
    if spare:
        _order_inputs(sch, recording, ids)


def _take_again(sch: TvmSchedule, final: StageSchedule[Block]) -> None:
    """The steps name their results as the text came to. A cache in global scope is local if it is placed."""
    steps = [taken.step for taken in sch.builder.transitions]
    caches = [x for x in steps if isinstance(x, CacheRead | CacheWrite) and x.memory is Memory.GLOBAL]
    inside = {t.id for t in sch.placed().state if t.placement or t.inline_position} if caches else set()
    for step, taken in zip(steps, sch.builder.transitions, strict=True):
        for made in taken.results:
            step = replace(step, memory=Memory.LOCAL) if step in caches and made in inside else step
            step = with_result_names(step, [unused_name(sch.made[made].label, final.state.names)])
        final.line = taken.line or 0
        final.do(step)
    for stage in sch.stages:
        marks = (sch.across_cores[loop] for loop in stage.axes if loop in sch.across_cores)
        final.add(replace(stage, directives=tuple(replace(mark, host=stage.number) for mark in marks)))
        sch.keep_names(stage)
    lost = {stage.tensor for stage in sch.stages if stage.lost_loops}
    final.named_loops, final.stopped = [x for x in sch.named_loops if x[0].id not in lost], sch.stopped
    final.resolve()
    final.builder = in_text_order(final.builder, final.given_after)
    if sch.stopped:
        final.stopped = final.restated(sch.stopped, sch.refused)


def _assume(sch: TvmSchedule, recording: Recording, line: int, reason: str) -> None:
    recording.assume(sch.context.text_of(line), reason, line)


def _declare_outputs(sch: TvmSchedule, recording: Recording, listed: list[Tensor]) -> None:
    for tensor in dict.fromkeys(
        x for x in (*listed, *sch.roots) if x.formula is not None and x in sch.numbers
    ):
        stage = sch.stage(tensor)
        if tensor not in sch.roots and (isinstance(stage.placement, Inlined) or not sch.is_computed(stage)):
            reason = (
                "is an argument of the function, but TVM never writes an inlined tensor, "
                "so it is not an output"
            )
            _assume(sch, recording, tensor.line, f"{tensor.label} {reason}.")
            continue
        if sch.arguments is not None and tensor not in listed:
            reason = f"{tensor.label} is not in the argument list, but the workbench makes it an output."
            _assume(sch, recording, sch.site[-1], reason)
        recording.take(AddOutput(TensorId(stage.number)))


def _declare_symbols(sch: TvmSchedule, recording: Recording, spare: list[Tensor]) -> None:
    made = [tensor for _, tensor in sch.definitions]
    given_sizes = [size for t in (*made, *spare) if t.formula is None for size in t.sizes]
    of_inputs = find(Symbol, *filter(_reveals_symbol, given_sizes))
    of_shapes = find(Symbol, *given_sizes, *(size for t in made for size in t.sizes))
    undefined = [x.expr for x in sch.context.open_sizes.values()]
    listed = [x.expr for x in sch.arguments or () if isinstance(x, Value) and isinstance(x.expr, Symbol)]
    for argument in listed:
        sch.cleaned(argument)
    examples = []
    for raw, symbol in sch.symbols.items():
        users = (t for t in made if raw in find(Symbol, *t.sizes, *filter(None, [t.formula])))
        line, name = next((t.line for t in users), sch.site[-1]), symbol.name
        if raw in undefined and raw not in of_shapes:
            error = not_understood(
                f"The text does not define {name}. Pass it as wb.paste(text, {name}=…).", name
            )
            raise Error(replace(error.diagnostic, line=line))
        if raw in undefined:
            reason = f"The text does not define {name}, so it is assumed to be a symbolic size."
            _assume(sch, recording, line, reason)
        if raw not in of_inputs and symbol not in recording.state.inputs:
            recording.take(AddScalar(name, symbol.dtype))
        if (raw in listed) == (raw in of_inputs):
            how = (
                "is not passed as an argument, because it comes from an input's shape"
                if raw in listed
                else "is not in the argument list, so it is passed after the other inputs"
            )
            _assume(sch, recording, line, f"{name} {how}.")
        if (given := recording.given(name)) is not None:
            if raw in of_shapes:
                extent(given, f"The size {name}")
            examples.append((name, const(given, symbol.dtype).value))
    if examples:
        recording.take(SetSizes(tuple(examples)))


def _reveals_symbol(size: Expr) -> bool:
    """An array's size gives `n` if it is declared `2 * n + 1`, but not if `(n + 15) // 16` or `n * m`."""
    terms = linear(size).terms
    return len(terms) == 1 and all(isinstance(x, Symbol) and k > 0 for x, k in terms.items())


def _order_inputs(sch: TvmSchedule, recording: Recording, spare: dict[Tensor, TensorId]) -> None:
    inputs, ids = recording.state.inputs, sch.numbers | spare
    keys = [ids.get(x) if isinstance(x, Tensor) else sch.symbols.get(x.expr) for x in sch.arguments or ()]
    order = list(dict.fromkeys([*(inputs.index(key) for key in keys if key in inputs), *range(len(inputs))]))
    if order != sorted(order):
        recording.take(OrderInputs(tuple(order)))
