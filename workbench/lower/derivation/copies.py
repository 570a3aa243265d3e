"""What a derivation adds for a circular buffer or an asynchronous copy."""

from collections.abc import Iterator

from workbench.arith.expr import ZERO, Expr, IndexVar
from workbench.arith.printer import format_expr
from workbench.arith.simplify import simplify
from workbench.diagnostics import listed, plural
from workbench.ir.load_store import LoadStoreOpType
from workbench.ir.tensor import Memory, Tensor
from workbench.lower.derivation.setting import Setting
from workbench.lower.emit.copies import bulk_loops, is_asynchronous_load
from workbench.lower.plan.circular_buffer import Pipeline, pipeline_of


def iteration(setting: Setting, pipeline: Pipeline) -> Expr:
    """`Pipeline.iteration`, in the derivation's own variables."""
    number: Expr = ZERO
    for loop in pipeline.loops:
        index = setting.variable(loop)
        number = number * (index.extent if isinstance(index, IndexVar) else loop.var.extent) + index
    return simplify(number)


def copy_notes(setting: Setting, tensor: Tensor, consumer: Tensor | None) -> Iterator[str]:
    state, nest, copy = setting.state, setting.nest, consumer or tensor
    if tensor.id in nest.stage_of and (pipeline := pipeline_of(state, nest.stage_of[tensor.id], nest)):
        options, slot = pipeline.options, iteration(setting, pipeline) % pipeline.options.stages
        when = f"{plural(options.prefetch, 'iteration')} earlier, or by the prologue"
        when = when if options.prefetch else "in the same iteration"
        yield (
            f"{tensor.name} has a circular buffer of {options.stages} slots, and this iteration uses slot "
            f"{format_expr(simplify(slot))}. The slot is loaded {when}."
        )
    if loops := bulk_loops(state, nest.stage_of[copy.id]):
        names = listed(format_expr(setting.variable(loop)) for loop in loops)
        edge = "drops the element" if state.memory(copy) is Memory.GLOBAL else "stores 0 in shared memory"
        ending = f" Where an index is out of bounds, it {edge}." * (
            copy.op_type is LoadStoreOpType.TENSOR_TILE
        )
        yield f"One TMA instruction covers all values of {names}.{ending} See f.tensor_map({copy.name!r})."
    if not consumer and is_asynchronous_load(state, tensor):
        yield (
            f"{tensor.name} is copied asynchronously, so an element is valid only after the kernel has "
            "waited for the copy."
        )
