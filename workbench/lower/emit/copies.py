"""The statements of copies that run ahead of their consumers, and of those that stand for TMA."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from workbench.arith.expr import ZERO, Expr, Var, all_of, const, substitute
from workbench.arith.prover import simplified_if_static, volume
from workbench.arith.simplify import simplify
from workbench.ir.domain import ParallelType
from workbench.ir.load_store import LoadStoreOpType
from workbench.ir.state import State
from workbench.ir.tensor import Memory, Tensor
from workbench.lower import kernel_ir as kir
from workbench.lower.binding import dense_strides, offset
from workbench.lower.emit.reductions import in_loops
from workbench.lower.passes.simplify_control_flow import simplify_control_flow
from workbench.lower.plan.allocation import spanned_loops
from workbench.lower.plan.buffer_layout import has_own_path
from workbench.lower.plan.circular_buffer import Pipeline
from workbench.lower.plan.plan import Plan
from workbench.lower.plan.stage import Loop, Stage
from workbench.schedule.primitives.load_store import copied


def memories(state: State, tensor: Tensor) -> tuple[Memory, Memory] | None:
    """Where a copy reads, and where it writes."""
    return (state.memory(source), state.memory(tensor)) if (source := copied(state, tensor)) else None


def is_asynchronous_load(state: State, tensor: Tensor) -> bool:
    return tensor.op_type.is_asynchronous and memories(state, tensor) == (Memory.GLOBAL, Memory.SHARED)


def bulk_loops(state: State, stage: Stage) -> list[Loop]:
    """The loops that one TMA instruction covers. There are none if it could not be one."""
    if not stage.tensor.op_type.is_tma:
        return []
    loops = [loop for loop in stage.loops if loop.parallel is ParallelType.BULK]
    is_transfer = set(memories(state, stage.tensor) or ()) == {Memory.GLOBAL, Memory.SHARED}
    return loops if is_transfer and all(len(loop.axes) == 1 for loop in loops) else []


def cooperative_copy(plan: Plan, stage: Stage, store: kir.Body, when: Expr) -> kir.Body:
    """All the threads of a block share the tiles that a few of them would hand to TMA.

    >>> f = wb.Fusion()
    >>> y = f.output(wb.neg(f.input("x", (100,)), name="y"))
    >>> t = f["x"].cache_after(op_type="CpAsyncBulkTensorTile", name="t").set_memory("shared")
    >>> _ = t.split(0, 64).parallelize(0, "BIDx").parallelize(1, "Bulk")
    >>> _ = y.split(0, 64).parallelize(0, "BIDx").split(1, 32).parallelize(2, "TIDx")
    >>> print(f.kernel().passes["bind"])
    t = shared float32[64]
    for j2 in range(2):  # Bulk
      if bx * 64 + j2 * 32 + tx < 100:
        t[j2 * 32 + tx] = x[bx * 64 + j2 * 32 + tx]  # 1 at once, asynchronously
      else:
        t[j2 * 32 + tx] = 0.0
    commit
    wait until 0 groups are pending
    sync block
    ...
    """
    tensor, launch, threads = stage.tensor, plan.launch, plan.thread_predicates[stage].compute
    bulk, storage = bulk_loops(plan.state, stage), plan.storage[tensor.id]
    issuers = [threads.loops[p] for p in reversed(kir.THREAD_TYPES) if p in threads.loops]
    variables = [loop.var for loop in (*issuers, *bulk)]
    turn = Var(f"j{tensor.id}", -(-volume(variables) // launch.threads))
    takers = [turn, *reversed(launch.thread_vars)]
    number = offset(takers, dense_strides([var.extent for var in takers]))
    fill: kir.Body = ()
    if tensor.op_type is LoadStoreOpType.TENSOR_TILE and _has_cells_beyond_the_edge(plan, tensor):
        cell = replace(storage.cell(stage.element), element=None)
        fill = (kir.Store((cell,), (const(0, tensor.dtype),), tensor.id),)
    body = _at((kir.If(stage.compute_predicate, store, fill),), digits(number, variables))
    test = simplify(all_of([threads.condition(kir.BLOCK_TYPES), when, number < volume(variables)]))
    axes = tuple(axis for loop in bulk for axis in loop.axes)
    return (kir.For(turn, kir.guarded(test, body), ParallelType.BULK, axes),)


def _has_cells_beyond_the_edge(plan: Plan, tensor: Tensor) -> bool:
    """Whether each iteration has a cell of its own. Nothing reads the fill, so it may be left out."""
    is_by_iteration = plan.storage[tensor.id].written is not None
    return is_by_iteration and not has_own_path(tensor, spanned_loops(plan.state, tensor, plan.nest))


def prologue(pipeline: Pipeline, loads: kir.Body, commit: kir.Body) -> kir.Body:
    """The loads of the first `prefetch` iterations. Each commits a group, even if it has nothing to load."""
    if not pipeline.options.prefetch:
        return ()
    outermost = pipeline.nodes[0].loop
    turn = Var(outermost.var.name, pipeline.options.prefetch)
    launched = [node.loop for node in pipeline.nodes if node.loop.parallel.is_launch]
    body = (*in_loops(launched, _loading(pipeline, loads, simplify(turn))), *commit)
    return (kir.For(turn, body, axes=outermost.axes, role="prologue"),)


def prefetch(pipeline: Pipeline, loads: kir.Body, commit: kir.Body, barrier: kir.Body) -> kir.Body:
    """What each iteration of the main loop begins with.

    One barrier is enough. It shows each thread the others' loads of this iteration's slot, and it comes after
    all reads of the slot that is loaded next, since those were in an earlier iteration.
    """
    options = pipeline.options
    wait = (kir.AsyncWait(options.pending),) if commit else ()
    issue = (*_loading(pipeline, loads, pipeline.iteration + options.prefetch), *commit)
    return (*wait, *barrier, *issue) if options.prefetch else (*issue, *wait, *barrier)


def _loading(pipeline: Pipeline, loads: kir.Body, iteration: Expr) -> kir.Body:
    """Each statement gets its own test of the iteration, so that a Vectorize loop is judged with it."""
    exists = simplify(iteration < pipeline.iterations)

    def guard(body: kir.Body) -> kir.Body:
        match body:
            case [kir.For() as loop]:
                return (replace(loop, body=guard(loop.body)),)
        return simplify_control_flow(kir.guarded(exists, body))

    moved = _at(loads, digits(iteration, [loop.var for loop in pipeline.loops]))
    return tuple(statement for load in moved for statement in guard((load,)))


def digits(number: Expr, variables: Sequence[Var]) -> dict[Var, Expr]:
    """The index of each of some nested loops in the iteration of this number, if there is one."""
    strides, indices = dense_strides([var.extent for var in variables]), dict[Var, Expr]()
    for var, stride in zip(variables, strides, strict=True):
        is_outermost = stride * var.extent == volume(variables)
        indices[var] = (
            simplify(number // stride if is_outermost else number // stride % var.extent) if stride else ZERO
        )
    return indices


def _at(body: kir.Body, indices: Mapping[Var, Expr]) -> kir.Body:
    def simplified(expr: Expr) -> Expr:
        if not isinstance(expr, kir.Cell):
            return expr
        return expr.with_children(tuple(map(simplified_if_static, expr.children)))

    moved = kir.map_expressions(body, lambda expr: simplified_if_static(substitute(expr, indices)))
    return kir.rewrite_expressions(moved, simplified)
