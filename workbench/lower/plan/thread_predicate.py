"""The launch, and which of its blocks and threads compute each stage."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from workbench.arith.expr import ZERO, Expr, all_of, call
from workbench.arith.simplify import simplify
from workbench.diagnostics import Kind, refusal
from workbench.ir.domain import ParallelType
from workbench.ir.state import State
from workbench.ir.tensor import Memory
from workbench.lower.device import H100
from workbench.lower.kernel_ir import BLOCK_TYPES, LAUNCH_NAMES, THREAD_TYPES, Launch
from workbench.lower.plan.loop_nest import LoopNest
from workbench.lower.plan.stage import Loop, Stage

_LIMITS = dict(zip(LAUNCH_NAMES, (*H100.max_grid, *H100.max_block), strict=True))


def make_launch(state: State, stages: Sequence[Stage]) -> Launch:
    """A launch as large as the widest loop of each type. What no GPU would launch is refused everywhere."""
    widest: dict[ParallelType, Loop] = {}
    for loop in (loop for stage in stages for loop in stage.loops if loop.parallel.is_launch):
        if loop.parallel not in widest or loop.var.extent > widest[loop.parallel].var.extent:
            widest[loop.parallel] = loop
    bx, by, bz, tx, ty, tz = (widest[p].var.extent if p in widest else 1 for p in LAUNCH_NAMES)
    launch = Launch((bx, by, bz), (tx, ty, tz))
    culprits = [loop for parallel, loop in widest.items() if loop.var.extent > _LIMITS[parallel]][:1]
    if culprits:
        limit = f"a GPU allows at most {_LIMITS[culprits[0].parallel]:,}"
    elif launch.threads > H100.max_threads:
        culprits = [widest[parallel] for parallel in THREAD_TYPES if launch.var(parallel).extent > 1]
        limit = (
            f"that is {launch.threads:,} threads in a block, and a GPU allows at most {H100.max_threads:,}"
        )
    else:
        return launch
    axes = [loop.axes[-1] for loop in culprits]
    tensors = [state[state.owners[axis]] for axis in axes]
    facts = [
        f"axis {tensor.loop.index(axis)} of {tensor.name} is {loop.parallel} with extent {loop.var.extent:,}"
        for loop, axis, tensor in zip(culprits, axes, tensors, strict=True)
    ]
    message = (
        f"This kernel cannot be launched: {', and '.join(facts)}; {limit}. Split the axis, and parallelize "
        "only one of the two parts."
    )
    raise refusal(Kind.LAUNCH_TOO_LARGE, message, tensors=[tensor.id for tensor in tensors], axes=axes)


@dataclass(frozen=True, slots=True)
class ThreadPredicate:
    """The threads that execute a stage, as a predicate on the launch indices.

    In a block of (128, 4) threads, a stage that binds a loop of 100 to TIDx, has no TIDy loop and writes
    shared memory runs under

        if tx < 100 and ty == 0:

    If it writes registers, each ty needs its own copy, so only `tx < 100` is left.

    >>> from workbench.arith.expr import Var
    >>> from workbench.arith.printer import format_expr
    >>> x, y = ParallelType.TIDX, ParallelType.TIDY
    >>> threads = ThreadPredicate(Launch(block=(128, 4, 1)), {x: Loop(Var("tx", 100), x, ())}, frozenset([y]))
    >>> format_expr(threads.condition())
    'ty == 0 and tx < 100'
    """

    launch: Launch
    loops: Mapping[ParallelType, Loop]  # along these types, the indices below the loop's extent take part
    first_only: frozenset[ParallelType]  # along these only index 0 does, and along any other all do

    def index(self, parallel: ParallelType) -> Expr:
        """The index along one type of a thread that takes part."""
        if parallel in self.loops:
            return self.loops[parallel].var
        return ZERO if parallel in self.first_only else self.launch.var(parallel)

    def condition(self, types: Sequence[ParallelType] = tuple(LAUNCH_NAMES)) -> Expr:
        """Whether the running thread takes part, going by these types."""
        tests = [call("eq", self.launch.var(p), 0) for p in types if p in self.first_only]
        tests += [self.launch.var(p) < self.loops[p].var.extent for p in types if p in self.loops]
        return simplify(all_of(tests))


@dataclass(frozen=True, slots=True)
class StagePredicates:
    compute: ThreadPredicate  # evaluates the body
    write: Mapping[Memory, ThreadPredicate]  # stores an output that lives in this memory


def thread_predicates(state: State, nest: LoopNest, launch: Launch) -> dict[Stage, StagePredicates]:
    """A stage that has no loop of some type runs at index 0 alone, unless others need their own copy."""
    predicates: dict[Stage, StagePredicates] = {}
    for stage in reversed(nest.stages):
        readers = [predicates[consumer].compute for consumer in nest.consumers[stage]]
        needed = {p for p in LAUNCH_NAMES if any(p not in reader.first_only for reader in readers)}
        enclosing = {loop.parallel for loop in nest.loops_around(stage) if loop not in stage.reduction_loops}
        everyone = {
            Memory.LOCAL: needed | set(THREAD_TYPES),
            Memory.SHARED: needed & set(BLOCK_TYPES),
            # Inside a loop, writing the same value again is cheaper than waiting for one writer.
            Memory.GLOBAL: set() if stage.op.update else needed & enclosing,
        }
        memories = dict.fromkeys(state.memory(tensor) for tensor in stage.tensors)
        result = {memory: _predicate(launch, stage.result_loops, everyone[memory]) for memory in memories}
        working = set[ParallelType]().union(*(everyone[memory] for memory in memories))
        predicates[stage] = StagePredicates(_predicate(launch, stage.used_loops, working), result)
    return predicates


def _predicate(launch: Launch, loops: Sequence[Loop], everyone: set[ParallelType]) -> ThreadPredicate:
    spread = {loop.parallel: loop for loop in loops if loop.parallel.is_launch}
    idle = (p for p in LAUNCH_NAMES if p not in spread and p not in everyone and launch.var(p).extent > 1)
    return ThreadPredicate(launch, spread, frozenset(idle))
