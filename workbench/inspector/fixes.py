"""A fix in words: what it does, what it costs, and whether nvFuser has it."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from typing import NamedTuple

from workbench.analysis.recomputation import inlined_tensors
from workbench.analysis.sizes import example_sizes
from workbench.api.failures import problem_in_brief
from workbench.diagnostics import Error, Fix, listed, plural
from workbench.draw.scene.sizes import example_binding, in_bytes, times
from workbench.export.nvfuser_cpp import CppWriter
from workbench.inspector.state import StateView
from workbench.ir.domain import ParallelType
from workbench.ir.op import OutOfBoundsMode
from workbench.ir.state import State, per_state
from workbench.ir.step import Step
from workbench.ir.tensor import Memory
from workbench.ir_text.op_table import ROWS
from workbench.lower import queries
from workbench.lower.binding import Binding
from workbench.lower.kernel_ir import Barrier, Role
from workbench.lower.pipeline import lower
from workbench.lower.regions.explain import region_facts
from workbench.schedule.builder import InOrder, in_turn
from workbench.schedule.policies import allocation_order, broadcasts, inline, propagate
from workbench.schedule.primitives import compute_at, define, inline_position, load_store, loops, segment
from workbench.schedule.rewrites import cache, compute_inline

_MOST_POINTS = 1 << 14  # beyond so many iterations, recomputation is sampled
_NOTICEABLE = 0.05  # a smaller change in recomputation may come from sampling
_MEMORIES = {
    Memory.LOCAL: "each thread's registers",
    Memory.SHARED: "shared memory, where the whole block can read it",
    Memory.GLOBAL: "global memory, where every block can read it",
    Memory.TENSOR: "the tensor cores' memory",
}
_OUT_OF_BOUNDS = {
    OutOfBoundsMode.ERROR: "fail the run",
    OutOfBoundsMode.CLAMP: "read the nearest element",
    OutOfBoundsMode.FILL: "give the fill value",
    OutOfBoundsMode.PROMISE: "go unchecked",
}
_INDEX_COSTS = {
    OutOfBoundsMode.ERROR: "It costs a bounds check at each read.",
    OutOfBoundsMode.CLAMP: "It costs a minimum and a maximum at each read, and hides an incorrect index.",
    OutOfBoundsMode.FILL: "It costs a bounds check at each read, and hides an incorrect index.",
    OutOfBoundsMode.PROMISE: "It costs nothing, but an incorrect index then reads invalid memory.",
}


class FixWords(NamedTuple):
    """What can be said of a fix without lowering it."""

    code: str
    does: str
    lacking: str  # what nvFuser lacks for it, if anything


def describe_fix(view: StateView, fix: Fix) -> FixWords:
    """nvFuser is not mentioned for a fusion with stages, which is TVM's or Halide's.

    >>> f = wb.Fusion()
    >>> t = wb.neg(f.input("x", (8,)), name="t")
    >>> y = f.output(wb.exp(t, name="y")).split(0, 4)
    >>> describe_fix(StateView(f), f.why(t).fixes[0]).does
    'Give t the loops of y, then inline t as deep as it can go.'
    """
    assert isinstance(fix, Step)
    state = view._state
    parts = [(fix, state)]
    if isinstance(fix, InOrder):
        parts = [(taken.step, taken.before) for taken in in_turn(state, fix.steps).transitions]
    does = ", then ".join(_does(step, before) for step, before in parts)
    lacking = () if view.has_stages() else dict.fromkeys(filter(None, (_lacking(step) for step, _ in parts)))
    return FixWords(view.code(fix), f"{does[:1].upper()}{does[1:]}.", " ".join(lacking))


def _does(step: Step, state: State) -> str:
    name = "" if step.subject is None else state[step.subject].name

    def inside(consumer: str, position: int) -> str:
        first = "first loop" if position == 1 else f"first {position} loops"
        return f"inside the {first} of {consumer}" if position else f"outside all the loops of {consumer}"

    match step:
        case inline.InlineMost(policy="consumer_aware", selected=None):
            return "inline every tensor, and let a squeezed broadcast share the loop around its consumer"
        case inline.InlineMost(selected=None):
            return "inline every tensor as deep as it can go"
        case inline.InlineAt(position=-1, best_effort=True):
            return f"inline {name} as deep as it can go"
        case inline.InlineAt(position=position, best_effort=is_flexible):
            return f"inline {name} at position {position}{', or as near to it as it can go' * is_flexible}"
        case inline.ComputeWith():
            return f"compute {name} in the loops of its first consumer, and keep it whole for the others"
        case inline_position.UninlineAll():
            return "undo all inlining"
        case inline_position.Uninline(position=position):
            return f"undo the inlining of {name}{f' beyond position {position}' * bool(position)}"
        case inline_position.SetPromotion(policy="minimal"):
            return (
                "promote a part of a split broadcast only if it shares a loop with the axis that resolves it"
            )
        case propagate.Propagate(selected=selected):
            others = listed(state[id_].name for id_ in selected) if selected else "every tensor"
            return f"give {others} the loops of {name}"
        case broadcasts.BypassSqueezes():
            return "rewrite the fusion to skip each squeeze that a broadcast undoes"
        case loops.Reorder(moves=((place, -1),)):
            return f"make loop {place} of {name} its innermost"
        case loops.Parallelize(axis=axis, parallel=parallel):
            how = f"across {parallel}" if parallel.is_launch else f"as {parallel}"
            return f"run loop {axis} of {name} {'serially' if parallel is ParallelType.SERIAL else how}"
        case loops.SetMemory(memory=memory):
            return f"keep {name} in {_MEMORIES[memory]}"
        case load_store.SetOpType(op_type=op_type):
            return f"copy {name} with {op_type}"
        case load_store.CircularBuffer(stages=stages, prefetch=prefetch):
            return f"give {name} {stages} slots, with a prefetch distance of {prefetch % stages}"
        case load_store.SingleBuffer():
            return f"remove the circular buffer of {name}"
        case segment.Segment(tensors=tensors):
            return (
                f"end the kernel at {listed(state[id_].name for id_ in tensors)}, so that a later kernel "
                "reads the result"
            )
        case compute_at.ComputeAt(consumer=consumer, position=position):
            return f"compute just the part of {name} that is needed, {inside(state[consumer].name, position)}"
        case compute_at.StoreAt(consumer=consumer, position=position):
            return f"allocate {name} {inside(state[consumer].name, position)}"
        case compute_at.ComputeRoot():
            return f"compute all of {name} first, in a kernel of its own"
        case compute_inline.ComputeInline():
            return f"substitute the formula of {name} into its consumers"
        case cache.CacheAfter(readers=None):
            return f"have the consumers of {name} read a copy of it"
        case cache.CacheBefore():
            return f"compute {name} in a new tensor, and copy that to the output"
        case define.OutOfBounds(policy=policy):
            return f"let an index of {name} that is out of bounds {_OUT_OF_BOUNDS[policy]}"
        case allocation_order.InferAllocationOrder(rule=rule):
            return (
                "lay out the outputs by nvFuser's "
                f"{'original, incorrect' if rule == 'per_op' else 'current'} rule"
            )
    # Each step's docstring starts with what it does, and names its fields as the call beside it does.
    first_line = (inspect.getdoc(step) or "").partition("\n")[0].partition(". ")[0].rstrip(".")
    return first_line[:1].lower() + first_line[1:]


def _lacking(step: Step) -> str:
    """The C++ export knows which steps nvFuser has. A script need not take anything back."""
    takes_back = inline_position.Uninline | inline_position.UninlineAll | load_store.SingleBuffer
    if CppWriter.has(step) or isinstance(step, takes_back):
        return ""
    match step, step.fields.get("policy"):
        case segment.Segment(), _:
            return (
                "nvFuser segments a fusion only when it schedules the fusion itself, where segment_set "
                "forces a cut."
            )
        case define.OutOfBounds(), _:
            return "nvFuser has no such policy: clamp or mask the index with ops."
        case allocation_order.InferAllocationOrder(), _:
            return "nvFuser no longer has this rule."
        case compute_at.ComputeAt(), _:
            return "nvFuser lacks this: its computeAt shares loops, but does not infer a region."
        case inline_position.SetPromotion(policy=policy), _:
            return f"nvFuser lacks {policy} promotion."
        case _, str(policy) if policy != "classic":
            return f"nvFuser lacks the {policy} policy."
    return f"nvFuser lacks {'this form of ' * (step.kind in ROWS)}{step.method}."


def fix_cost(view: StateView, fix: Fix) -> str:
    """How the kernel changes at the example sizes, and whether it is then incorrect. Both states are lowered.

    >>> f = wb.Fusion()
    >>> t = wb.neg(f.input("x", (64,)), name="t")
    >>> y = f.output(wb.exp(t, name="y"))
    >>> fix_cost(StateView(f), f.why(t).fixes[0])
    'Local memory per thread goes from 256 B to 4 B.'
    """
    assert isinstance(fix, Step)
    if isinstance(fix, define.OutOfBounds):
        return _INDEX_COSTS[fix.policy]
    try:
        state = fix.apply(view._state)
        if not state.outputs or (binding := example_binding(state)) is None:
            return "There is no kernel to measure yet."
        after = _footprint(state, binding)
    except Error as error:
        return f"After this fix, the schedule cannot be lowered. {error.diagnostic.message}"
    try:
        before = _footprint(view._state, binding)
    except Error:
        before = _Footprint({}, {}, ())
    sentences = [*_changes(before, after), *_layouts(view._state, state)]
    if after.faults:
        sentences.append(
            f"The kernel is {'still' if before.faults else 'then'} incorrect: {after.faults[0]}."
        )
    return " ".join(sentences) or "Memory, syncs and repeated work stay as they are."


class _Footprint(NamedTuple):
    figures: dict[str, str]
    recomputation: dict[str, float]  # by the tensor's name
    faults: tuple[str, ...]


@per_state
def _footprint(state: State, binding: Binding) -> _Footprint:
    lowered = lower(state, binding)
    kernels = lowered.program.kernels
    local = (sum(buffer.nbytes for buffer in queries.allocated_in(kernel.body)) for kernel in kernels)
    temporaries = (buffer for buffer in lowered.program.buffers if buffer.role is Role.TEMPORARY)
    figures = {
        "The number of kernels": str(len(kernels)),
        "Temporary global memory": in_bytes(sum(buffer.nbytes for buffer in temporaries)),
        "Shared memory per block": in_bytes(max(map(queries.shared_bytes, kernels), default=0)),
        "Local memory per thread": in_bytes(max(local, default=0)),
        "The number of block syncs": f"{sum(queries.executions(k.body, Barrier) for k in kernels):,}",
    }
    computed = (tensor for tensor in state.live if not tensor.is_input)
    repeats = {t.name: region_facts(state, binding, t.id, _MOST_POINTS).recomputation or 1 for t in computed}
    substituted = inlined_tensors(state, example_sizes(state)).values()
    repeats |= {gone.name: gone.recomputation for gone in substituted if not gone.is_copy}
    return _Footprint(figures, repeats, tuple(problem_in_brief(state, x) for x in lowered.problems))


def _changes(before: _Footprint, after: _Footprint) -> Iterator[str]:
    for what, figure in after.figures.items():
        if (old := before.figures.get(what)) not in (None, figure):
            yield f"{what} goes from {old} to {figure}."
        elif old is None and not figure.startswith("0"):
            yield f"{what} is {figure}."
    counts, former = after.recomputation, before.recomputation
    ratios = {name: count / (former.get(name) or 1) for name, count in counts.items()}
    more = [name for name, ratio in ratios.items() if ratio > 1 + _NOTICEABLE]
    fewer = [name for name, ratio in ratios.items() if ratio < 1 - _NOTICEABLE and name in former]
    for names, extreme, way in ((more, max, "more"), (fewer, min, "less")):
        if names:
            name = extreme(names, key=ratios.__getitem__)
            was = f", not {times(former[name])}" if name in former else ""
            others = f" (and {plural(len(names) - 1, 'other tensor')} {way} often)" if names[1:] else ""
            yield f"Each element of {name} is computed {times(counts[name])}{was}{others}."


def _layouts(before: State, after: State) -> Iterator[str]:
    for id_ in dict.fromkeys(after.outputs):
        if id_ in before and (order := after[id_].memory_order) != before[id_].memory_order:
            yield f"{after[id_].name} then lies in memory in the order {list(order)}."
