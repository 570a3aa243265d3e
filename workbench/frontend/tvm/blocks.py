"""TensorIR's primitives on blocks. A block is a stage, whose loops begin with those that it is placed in."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace

from workbench.analysis.inlining.best_effort_replay import ancestry
from workbench.arith.expr import ONE
from workbench.diagnostics import Kind, plural, refusal
from workbench.frontend.interp.python.values import Instance
from workbench.frontend.interp.values import not_understood
from workbench.frontend.tvm import loops
from workbench.frontend.tvm.emitting import granted
from workbench.frontend.tvm.loops import AcrossCores
from workbench.frontend.tvm.plan import Plan, Stage, Wish
from workbench.frontend.tvm.regions import region_lengths
from workbench.frontend.tvm.schedules import inline
from workbench.frontend.tvm.tensors import Loop, Tensor, new_loop
from workbench.ids import TensorId
from workbench.ir.domain import ParallelType
from workbench.schedule.policies.reverse_compute_at import ReverseComputeAt, is_in_step, plain_loops
from workbench.schedule.primitives.inline_position import Uninline
from workbench.schedule.primitives.loops import Parallelize
from workbench.schedule.rewrites.cache import CacheRead, CacheWrite
from workbench.schedule.rewrites.compute_inline import ReverseComputeInline
from workbench.schedule.rewrites.rfactor import FactorStage


def nest(plan: Plan, stage: Stage) -> list[Loop]:
    """All the loops round a block, outermost first."""
    return [loop for loop in (*plan.outer_loops(stage), *stage.loops) if not loop.is_hidden]


def owners(plan: Plan, loop: Loop) -> list[Stage]:
    """The stages that run a loop, producers first. There are several after `reverse_compute_at`."""
    ghosts = [stage for stage in plan.stages if stage.tensor is None]
    if found := [stage for stage in (*plan.present, *ghosts) if loop in stage.loops]:
        return found
    raise not_understood(
        "This loop is gone: an earlier step has replaced it. Ask for the block's loops again."
    )


def _shared(plan: Plan, a: Stage, b: Stage) -> int:
    return len(plan.real(loop for loop in a.loops if loop in b.loops))


def _sharers(plan: Plan, stages: Sequence[Stage]) -> list[tuple[Stage, Stage]]:
    """Each producer and consumer that share loops, if one of them is among `stages`."""
    pairs = [(p, plan.holder(c)) for p in plan.present for c in plan.state[plan.id_of(p)].consumers]
    return [(p, c) for p, c in pairs if (p in stages or c in stages) and _shared(plan, p, c)]


def changing(plan: Plan, stages: Sequence[Stage]) -> AbstractContextManager[None]:
    """To change a loop that these run. A producer that shares loops with another reader holds it too."""
    sources = (
        id_ for stage in stages if stage.tensor is not None for id_ in plan.state[stage.tensor].producers
    )
    holding = [plan.holder(id_) for id_ in sources if plan.state[id_].compute_with_position]
    return apart(plan, [*stages, *holding] if stages[1:] else holding)


@contextmanager
def apart(plan: Plan, stages: Sequence[Stage]) -> Iterator[None]:
    """Loops that stages share are changed in each alone, and then shared again."""
    pairs = _sharers(plan, stages)
    for producer, _ in pairs:
        plan.take(Uninline(plan.id_of(producer)))
    yield
    _share(plan, _sharers(plan, stages) if pairs else [])


def _share(plan: Plan, pairs: Sequence[tuple[Stage, Stage]]) -> None:
    for producer, consumer in pairs:
        depth = _shared(plan, producer, consumer)
        if plan.state[plan.id_of(producer)].compute_with_position > depth:
            continue  # an earlier reader shares more of its loops, and this one reads it whole
        plan.take(ReverseComputeAt(plan.id_of(consumer), plan.id_of(producer), depth))
        plan.disturbed += [producer, consumer]


def restart(plan: Plan, stage: Stage) -> None:
    """Give a block plain loops of its own, as moving it does."""
    for producer, _ in _sharers(plan, [stage]):
        plan.take(Uninline(plan.id_of(producer)))
    tensor = plan.state[plan.id_of(stage)]
    for step in plain_loops(tensor):
        plan.take(step)
    for guest in plan.stages:
        if guest.wish and guest.wish.host == stage.number:
            guest.wish = stage.wish
            plan.remark(f"{guest.name} was computed in the loops of {stage.name}, and now leaves them.")
    stage.loops, stage.wish, stage.lost_loops = plan.own_loops(tensor.id), None, None
    plan.disturbed.append(stage)


def _block_order(plan: Plan, stage: Stage) -> Sequence[int]:
    count = len(plan.state[plan.id_of(stage)].logical)
    return stage.block_order if len(stage.block_order) == count else range(count)


def variables(plan: Plan, stage: Stage) -> list[Instance]:
    """A block's `iter_vars`, by whose kinds a text may sort its loops."""
    if stage.tensor is None:
        return []
    axes = plan.state[stage.tensor].domain(plan.state[stage.tensor].logical)
    fields = [
        {
            "iter_type": 2 * axis.is_reduction,
            "DataPar": 0,
            "CommReduce": 2,
            "dom": new_loop("", axis.extent).dom,
        }
        for axis in axes
    ]
    return [Instance(fields[at]) for at in _block_order(plan, stage)]


def _downstream(plan: Plan, tensor: TensorId) -> set[TensorId]:
    found = {tensor}
    found.update(t.id for t in plan.state.order if not found.isdisjoint(t.producers))
    return found - {tensor}


def compute_at(plan: Plan, stage: Stage, loop: Loop, keeps_units: bool) -> None:
    later = _downstream(plan, plan.id_of(stage))
    hosts = [host for host in owners(plan, loop) if host.tensor in later]
    if not hosts:
        message = f"Cannot compute {stage.name} in this loop: no block that needs it runs there."
        raise refusal(Kind.CANNOT_COMPUTE_AT, message)
    restart(plan, stage)
    plan.wish(stage, Wish(plan.present_line, hosts[0].number, loop))
    _require_granted(plan, stage)
    _fit_region(plan, stage, keeps_units)
    loops.reorder(plan, stage, [stage.loops[at] for at in _block_order(plan, stage)])


def _require_granted(plan: Plan, stage: Stage) -> None:
    plan.review()
    turns = plan.moves[-1].turns
    state, met = granted(plan.state, list(turns.values()))
    if stage.number in turns and turns[stage.number] not in met:
        plan.refused = turns[stage.number].step
        plan.refused.apply(state)


def _fit_region(plan: Plan, stage: Stage, keeps_units: bool) -> None:
    """Give the plain loops of a placed block the lengths of its region."""
    lengths = iter(region_lengths(plan, stage))
    for at, own in enumerate(stage.loops):
        length = own.length if own.is_reduction else next(lengths) or own.length
        stage.loops[at] = new_loop(own.name, length, own.is_reduction, length == ONE and not keeps_units)


def _join(plan: Plan, copy: Stage, source: Stage) -> None:
    """A new copy is computed beside its source: where that is placed, or in the loops that it shares."""
    if shared := [
        loop for loop in source.loops if plan.state[plan.id_of(source)].op and owners(plan, loop)[1:]
    ]:
        reverse_compute_at(plan, copy, shared[-1], keeps_units=True)
    elif source.wish:
        copy.wish = source.wish
        _fit_region(plan, copy, keeps_units=True)


def reverse_compute_at(plan: Plan, stage: Stage, loop: Loop, keeps_units: bool) -> None:
    tensor = plan.id_of(stage)
    inside = [plan.holder(id_) for id_ in plan.state[tensor].producers if not plan.state[id_].is_input]
    inside = [other for other in plan.present if other in inside and loop in nest(plan, other)]
    if not inside:
        message = f"Cannot compute {stage.name} in this loop: no block that it reads runs there."
        raise refusal(Kind.CANNOT_COMPUTE_AT, message)
    producer = inside[-1]
    if producer.wish and producer.wish.host == stage.number:
        raise not_understood(
            f"The reader cannot move {stage.name} under {producer.name}, which is placed in it."
        )
    if loop not in producer.loops:
        return compute_at(plan, stage, loop, keeps_units)
    depth = plan.depth(producer, loop)
    if producer.wish or not is_in_step(plan.state[tensor], plan.state[plan.id_of(producer)], depth):
        with plan.trial():
            return _take_over(plan, stage, producer, loop, keeps_units)
    restart(plan, stage)
    plan.take(ReverseComputeAt(tensor, plan.id_of(producer), depth))
    shared, rest = producer.loops[: producer.loops.index(loop) + 1], plan.own_loops(tensor, depth)
    stage.loops = [*shared, *rest]
    plan.disturbed.append(producer)
    _one_loop_per_axis(plan, stage, depth, keeps_units)
    _share(plan, [pair for pair in _sharers(plan, [stage]) if pair[0] is stage])
    return None


def _take_over(plan: Plan, stage: Stage, producer: Stage, loop: Loop, keeps_units: bool) -> None:
    """The block runs the producer's loops down to this one, and the producer is placed in them."""
    handed, outside = producer.loops[: producer.loops.index(loop) + 1], producer.wish
    restart(plan, stage)
    if outside:
        stage.wish = outside
        _require_granted(plan, stage)
        _fit_region(plan, stage, keeps_units=True)
    real, source = plan.real(handed), plan.state[plan.id_of(producer)]
    steps, followed = ReverseComputeAt(plan.id_of(stage), source.id, len(real)).following(
        plan.state, len(real)
    )
    for step in steps:
        loops.take(plan, stage, step)
    is_on_cores = any(isinstance(x.step, AcrossCores) and x.step.tensor == source.id for x in plan.moves)
    for at, axis in enumerate(source.domain(source.loop[: len(real)])):
        if axis.parallel is not ParallelType.SERIAL:
            plan.take(Parallelize(source.id, at, ParallelType.SERIAL))
            if at in followed:
                marking = AcrossCores if is_on_cores and axis.parallel in loops.BLOCKS else Parallelize
                plan.take(marking(plan.id_of(stage), followed.index(at), axis.parallel))
    producer.loops[: len(handed)] = [new_loop(x.name, ONE, is_hidden=True) for x in real]
    stage.loops[: len(followed)] = handed
    plan.idle.update(x for at, x in enumerate(real) if at not in followed)
    for guest in plan.stages:
        if guest.wish and guest.wish.host == producer.number and guest.wish.loop in handed:
            guest.wish = replace(guest.wish, host=stage.number)
    _one_loop_per_axis(plan, stage, len(followed), keeps_units)
    plan.wish(producer, Wish(plan.present_line, stage.number, loop))
    plan.disturbed.append(producer)
    _require_granted(plan, producer)


def _one_loop_per_axis(plan: Plan, stage: Stage, depth: int, keeps_units: bool) -> None:
    """What is left of each axis of a block is one loop, as TensorIR has it."""
    tensor = plan.state[plan.id_of(stage)]
    rest = dict(zip(plan.real(stage.loops)[depth:], tensor.loop[depth:], strict=True))
    groups: list[list[Loop]] = []
    for at in _block_order(plan, stage):
        group = [loop for loop, axis in rest.items() if tensor.logical[at] in ancestry(tensor, [axis])]
        groups.append([loop for loop in group if rest.pop(loop) is not None])
    loops.reorder(plan, stage, [loop for group in groups for loop in group])
    own = [loops.fuse(plan, [stage], group) if group[1:] else next(iter(group), None) for group in groups]
    del stage.loops[len(stage.loops) - len([*filter(None, own)]) :]
    for loop in own:
        if loop is not None:
            stage.loops.append(replace(loop, is_hidden=loop.length == ONE and not keeps_units))
        elif keeps_units:
            stage.loops.append(plan.idle_loop())


def reverse_compute_inline(plan: Plan, stage: Stage) -> None:
    """The producer's block goes on, and writes what this one did."""
    tensor, before = plan.id_of(stage), plan.present
    restart(plan, stage)
    with apart(plan, [plan.holder(id_) for id_ in plan.state[tensor].producers]):
        plan.take(ReverseComputeInline(tensor))
        producer = next(other for other in before if not plan.is_there(other))
        producer.tensor, stage.tensor = tensor, producer.tensor
        producer.block_order, stage.loops = (), []
    plan.disturbed.append(producer)


def absorb_producer(plan: Plan, stage: Stage) -> None:
    """For a block that reads its producer in another shape. The formula is TVM's, but the loops are not."""
    sources = [plan.state[id_] for id_ in plan.state[plan.id_of(stage)].producers]
    own = [t for t in sources if t.op and t.consumers == (stage.tensor,) and t.id not in plan.state.outputs]
    if len(own) != 1 or own[0].loop != own[0].logical or own[0].logical != own[0].visible:
        return reverse_compute_inline(plan, stage)  # which says why not
    producer = plan.holder(own[0].id)
    restart(plan, producer)
    inline(plan, producer)
    for guest in plan.stages:
        if guest.wish and guest.wish.host == stage.number:
            guest.wish = replace(guest.wish, host=producer.number)
    producer.tensor, stage.tensor = stage.tensor, producer.tensor
    producer.loops, producer.block_order, stage.loops = stage.loops, (), []
    producer.lost_loops = f"it has taken those of {stage.name}, which reads it in another shape"
    return plan.remark(f"{producer.name} is inlined into {stage.name} instead, whose loops are kept.")


def reads(plan: Plan, stage: Stage) -> list[Stage]:
    tensor = plan.state[plan.id_of(stage)]
    return [stage] * stage.reads_itself + [plan.holder(id_) for id_ in tensor.producers]


def _new_block(plan: Plan, step: CacheRead | CacheWrite | FactorStage, name: str) -> Stage:
    made = Tensor(name, (), plan.state[step.tensor].dtype, plan.present_line)
    [tensor] = plan.take(step, made)
    return plan.add_stage(made, tensor, plan.own_loops(tensor), ())


def cache_read(plan: Plan, stage: Stage, index: int, scope: str, readers: Sequence[Stage]) -> Stage:
    sources = reads(plan, stage)
    if not 0 <= index < len(sources) or sources[index] is stage:
        message = f"{stage.name} reads {plural(len(sources), 'buffer')}, so number {index} cannot be cached."
        raise refusal(Kind.CANNOT_CACHE, message)
    source, memory = sources[index], loops.memory_of(plan, scope)
    tensor = plan.state[plan.id_of(source)]
    step = CacheRead(tensor.id, memory, tuple(map(plan.id_of, readers)) or None)
    with apart(plan, [source]):
        made = _new_block(plan, step, f"{tensor.name}_{scope.replace('.', '_')}")
    _join(plan, made, source)
    made.aliases = (f"{source.name}_{scope}",)
    plan.disturbed += [source, *map(plan.holder, tensor.consumers)]
    return made


def cache_write(plan: Plan, stage: Stage, scope: str) -> Stage:
    """The block goes on to write the cache. The new block is the copy, in the loops that the block shares."""
    tensor, memory = plan.state[plan.id_of(stage)], loops.memory_of(plan, scope)
    with apart(plan, [stage]):
        step = CacheWrite(tensor.id, memory, keep_loops=True)
        made = _new_block(plan, step, f"{tensor.name}_{scope.replace('.', '_')}")
        stage.tensor, made.tensor = made.tensor, stage.tensor
        made.loops = plan.own_loops(tensor.id)
    _join(plan, made, stage)
    made.aliases = (f"{stage.name}_{scope}",)
    plan.disturbed.append(stage)
    return made


def rfactor(plan: Plan, loop: Loop, factor_axis: int) -> Stage:
    stage = owners(plan, loop)[0]
    tensor = plan.state[plan.id_of(stage)]
    made = _new_block(
        plan, FactorStage(tensor.id, (plan.depth(stage, loop) - 1,), factor_axis), f"{tensor.name}_rf"
    )
    stage.loops = [other for other in stage.loops if other is loop or not other.is_reduction]
    made.wish, made.aliases, stage.block_order = stage.wish, (f"{stage.name}_rf",), ()
    # Each block has the kept loop as its first variable.
    rank = len(tensor.visible)
    at = factor_axis % (rank + 1)
    made.block_order = (at, *(k for k in range(len(plan.state[plan.id_of(made)].logical)) if k != at))
    stage.block_order = (rank, *range(rank))
    plan.disturbed.append(stage)
    return made


def decompose_reduction(plan: Plan, stage: Stage, loop: Loop) -> Stage:
    """A reduction starts outside its reduction loops in any case, so this only makes a block."""
    around = nest(plan, stage)
    if loop not in around or not any(own.is_reduction for own in stage.loops):
        raise refusal(
            Kind.BAD_ARGUMENT, f"Cannot decompose {stage.name} there: it needs a reduction inside the loop."
        )
    at = around.index(loop)
    if any(outer.is_reduction for outer in around[:at] if outer in stage.loops):
        raise refusal(Kind.BAD_ARGUMENT, f"Cannot decompose {stage.name} inside one of its reduction loops.")
    copies = [plan.idle_loop(own.name, own.length) for own in around[at:] if not own.is_reduction]
    made = Stage(len(plan.stages), f"{stage.name}_init", None, copies, [], [])
    if at:
        made.wish = Wish(plan.present_line, owners(plan, around[at - 1])[0].number, around[at - 1])
    plan.stages.append(made)
    stage.aliases, stage.reads_itself = (*stage.aliases, f"{stage.name}_update"), True
    plan.remark(
        "A reduction is started just outside its outermost reduction loop, wherever it is decomposed."
    )
    return made
