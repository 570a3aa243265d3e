"""Adapts an automatic schedule to nvFuser.

A kernel here is compiled for the sizes and strides of each call, and the automatic schedules rely on that.
A schedule that a person wrote is never adapted, as nvFuser's refusal may be what it is meant to show.
"""

from dataclasses import replace

from workbench.analysis.dataflow import downstream, upstream
from workbench.analysis.sizes import example_sizes
from workbench.arith.dtypes import DType
from workbench.arith.evaluate import evaluate
from workbench.arith.expr import Const, Expr, Symbol, find
from workbench.arith.printer import format_extent
from workbench.diagnostics import Kind, refusal
from workbench.export.retrace import Script
from workbench.ids import TensorId
from workbench.ir.domain import ParallelType
from workbench.ir.op import OpKind
from workbench.ir.state import State
from workbench.ir.step import Step
from workbench.ir.tensor import Memory, Tensor
from workbench.ir.transforms import Resize
from workbench.schedule.policies.inline import InlineAt, InlineMost
from workbench.schedule.policies.propagate import ParallelizeLike, Propagate
from workbench.schedule.primitives.define import AddInput, Define, contiguity_field
from workbench.schedule.primitives.loops import Parallelize, SplitAxis
from workbench.schedule.rewrites.rfactor import RFactor


def adapted(script: Script) -> Script:
    """The same steps, changed where nvFuser would refuse them, with a note for each change."""
    adapter, steps = _Adapter(script), [taken.step for taken in script.transitions]
    inlining = next((at for at, x in enumerate(steps) if isinstance(x, InlineAt | InlineMost)), len(steps))
    adapter.take_all(steps[:inlining])
    adapter.spread_broadcasts()
    partial_results = adapter.factor_grid_reductions()
    adapter.take_all(steps[inlining:])
    new = adapter.new
    if partial_results:
        new.do(InlineMost(selected=partial_results))
    if buffer := next((t.name for t in new.state if _has_symbolic_buffer(new.state, t)), None):
        new.has_fixed_sizes = True
        reason = f"{buffer!a} needs a fixed number of registers"
        new.notes.append(f"The input sizes are fixed at their example values, because {reason}.")
    return new


class _Adapter:
    def __init__(self, script: Script) -> None:
        self._final, self.new = script.state, Script(notes=list(script.notes))
        self._note, self._sizes = self.new.notes.append, example_sizes(script.state)
        transforms = (each for tensor in script.state.live for each in tensor.history(tensor.logical))
        widths = (
            width for each in transforms if isinstance(each, Resize) for width in (each.left, each.right)
        )
        self._has_symbolic_resize = bool(find(Symbol, *widths))
        if self._has_symbolic_resize:
            self.new.has_fixed_sizes = True
            self._note(
                "The input sizes are fixed at their example values, because nvFuser needs constant widths "
                "to schedule a slice or a pad."
            )

    def _with_example_sizes(self, expr: Expr) -> Expr:
        """An integer that depends on sizes alone, as a number."""
        is_size = expr.dtype is DType.INT64 and set(find(Symbol, expr)).isdisjoint(self._final.inputs)
        value = evaluate(expr, self._sizes) if is_size else None
        return expr if value is None else Const(value)

    def take_all(self, steps: list[Step]) -> None:
        for step in steps:
            state = self.new.state
            match step:
                case AddInput():
                    self.new.do(self._vectorizable(step))
                case Define() if self._has_symbolic_resize:
                    self.new.do(step.map_ids(expr=self._with_example_sizes))
                case Parallelize(id_, _, parallel) if _is_predicated(state, state[id_], parallel):
                    name = state[id_].name
                    self._note(
                        f"{name} is not parallelized on {parallel}, "
                        f"because its operand was already reduced over {parallel}."
                    )
                case SplitAxis(factor=factor) if not isinstance(factor, Const):
                    self.new.do(replace(step, factor=Const(self._value(factor))))
                    self._note(f"The split factor {format_extent(factor)!a} is fixed at its example value.")
                case Parallelize(id_, _, ParallelType.VECTORIZE) if _is_reshape(tensor := state[id_]):
                    self._note(
                        f"{tensor.name!a} is not vectorized, because nvFuser cannot vectorize a reshape."
                    )
                case _:
                    self.new.do(step)

    def _vectorizable(self, step: AddInput) -> AddInput:
        """nvFuser loads vectors only from an input that is declared contiguous."""
        tensor = self._final[self.new.state.next_tensor]
        readers = (self._final[id_] for id_ in tensor.consumers if not _is_reshape(self._final[id_]))
        if not tensor.noncontiguous or not any(ParallelType.VECTORIZE in _parallel_types(t) for t in readers):
            return step
        layout = tensor.example_layout(tuple(map(self._value, tensor.shape)))
        inward = tensor.memory_order
        flags = dict(zip(inward, layout.contiguity(inward, tensor.expanded), strict=True))
        stored = [axis for axis in inward if layout.shape[axis] > 1 and axis not in tensor.expanded]
        if stored and not flags[stored[-1]]:
            message = (
                f"nvFuser cannot vectorize the load of {tensor.name}, because its innermost axis is not "
                f'contiguous. Use f.auto_schedule(knobs={{"vector": 1}}), or f.export("python").'
            )
            raise refusal(Kind.CANNOT_EXPORT, message, tensors=[tensor.id])
        if any(flags[axis] for axis in tensor.noncontiguous):
            self._note(
                f"{tensor.name} is declared with the contiguity of its example array, "
                "which the vectorized loads need."
            )
        order = step.order or range(len(step.shape))
        return replace(step, contiguity=contiguity_field([flags[axis] for axis in order]))

    def spread_broadcasts(self) -> None:
        """nvFuser hands a reduction's result to all threads only in a broadcast that is bound to them."""
        for id_ in [t.id for t in self.new.state.live if t.op and t.op.kind is OpKind.BROADCAST]:
            state = self.new.state
            sources = (state[source] for source in upstream(state, id_))
            reduced = {axis.parallel for t in sources for axis in t.domain(t.loop) if axis.is_reduction}
            lacking = {parallel for parallel in reduced if parallel.is_launch} - _parallel_types(state[id_])
            later = downstream(state, id_) if lacking else set()
            if model := next((t for t in state.live if t.id in later and lacking & _parallel_types(t)), None):
                between = tuple(sorted(later & upstream(state, model.id)))
                self.new.do(Propagate(model.id, selected=between))
                self.new.do(ParallelizeLike(model.id, selected=between))
                name = state[id_].name
                self._note(
                    f"The broadcast {name} is scheduled like {model.name}, so that nvFuser sends the "
                    "reduction's result to all threads."
                )

    def factor_grid_reductions(self) -> tuple[TensorId, ...]:
        """nvFuser refuses a reduction that is both serial and across blocks."""
        made: list[TensorId] = []
        for id_ in [tensor.id for tensor in self.new.state]:
            tensor = self.new.state[id_]
            loops = enumerate(tensor.domain(tensor.loop))
            reducing = {at: axis.parallel for at, axis in loops if axis.is_reduction}
            serial = tuple(at for at, parallel in reducing.items() if not parallel.is_launch)
            if serial and any(parallel.is_block for parallel in reducing.values()):
                self.new.do(RFactor(id_, serial))
                made += self.new.results
                self._note(
                    f"{tensor.name} gets an rFactor, because nvFuser does not allow a grid reduction to "
                    "have serial reduction axes."
                )
        return tuple(made)

    def _value(self, size: Expr) -> int:
        return evaluate(size, self._sizes) or 0


def _parallel_types(tensor: Tensor) -> set[ParallelType]:
    return {axis.parallel for axis in tensor.domain(tensor.loop)}


def _is_predicated(state: State, tensor: Tensor, parallel: ParallelType) -> bool:
    """nvFuser lets only the first thread read a reduction over threads, even from global memory."""
    stored = (state[id_] for id_ in tensor.producers if state.memory(state[id_]) is Memory.GLOBAL)
    reduced = {axis.parallel for t in stored for axis in t.domain(t.loop) if axis.is_reduction}
    return parallel.is_thread and parallel in reduced


def _is_reshape(tensor: Tensor) -> bool:
    return tensor.op is not None and tensor.op.kind is OpKind.RESHAPE


def _has_symbolic_buffer(state: State, tensor: Tensor) -> bool:
    inner = tensor.domain(tensor.loop[tensor.inline_position :])
    stored = (axis for axis in inner if not axis.is_reduction and not axis.parallel.is_launch)
    return state.memory(tensor) is Memory.LOCAL and any(evaluate(axis.extent, {}) is None for axis in stored)
