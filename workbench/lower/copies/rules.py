"""Hold each asynchronous copy of a segment to nvFuser's rules, and say where our kernel is an equivalent.

>>> f = wb.Fusion()
>>> y = f.output(wb.neg(f.input("x", (8,), "float16"), name="y"))
>>> t = f["x"].cache_after(op_type="CpAsync", name="t").set_memory("shared")
>>> f.kernel().problems[0].message
't cannot use cp.async: each copy has 2 bytes, but with the cache operator AllLevels a copy must have ...'
"""

from collections.abc import Iterable, Iterator

from workbench.analysis.circular_buffer import circular_axes
from workbench.analysis.dataflow import readers
from workbench.analysis.id_model.graphs import Mode, id_graph
from workbench.diagnostics import Diagnostic, Kind
from workbench.ids import AxisId
from workbench.ir.domain import ParallelType
from workbench.ir.load_store import CircularBufferOptions, LoadStoreOpType
from workbench.ir.step import Step, working
from workbench.ir.tensor import Memory
from workbench.lower.copies.tma_rules import misaligned_tile, tma_problems
from workbench.lower.device import H100
from workbench.lower.emit.copies import bulk_loops, memories
from workbench.lower.plan.plan import Plan
from workbench.lower.plan.stage import Stage
from workbench.schedule.primitives.inline_position import Uninline
from workbench.schedule.primitives.load_store import CircularBuffer, SetOpType, SingleBuffer, race_in
from workbench.schedule.primitives.loops import Parallelize, SetMemory

_WARP_GROUP = 128  # threads
_MOST_SPECIALIZED_LOOPS = 4
_MOST_REGISTERS = 255  # of a thread
_LOAD, _STORE = (Memory.GLOBAL, Memory.SHARED), (Memory.SHARED, Memory.GLOBAL)


def copy_problems(plan: Plan) -> Iterator[Diagnostic]:
    buffered = {stage: options for stage in plan.nest.stages if (options := stage.tensor.circular_buffer)}
    for stage in plan.nest.stages:
        yield from _stray_bulk_axes(plan, stage)
        if stage.tensor.op_type.is_asynchronous:
            yield from _instruction_problems(plan, stage)
    for stage, options in buffered.items():
        tensor, undo = stage.tensor, SingleBuffer(stage.tensor.id)
        opening = f"{tensor.name} cannot have this circular buffer"
        if reason := race_in(options):
            prefetch = min(options.prefetch, options.stages - 1)
            warps = options.warp_specialized, options.registers, options.slice_position
            fix = CircularBuffer(tensor.id, options.stages, prefetch, *warps)
            yield _problem(plan, stage, Kind.RACE, f"{opening}: {reason}", fixes=[fix])
        for reason, axes in _buffer_faults(plan, stage, buffered):
            yield _problem(plan, stage, Kind.ILLEGAL_CIRCULAR_BUFFER, f"{opening}: {reason}", axes, [undo])


def copy_notes(plan: Plan, is_legal: bool) -> Iterator[str]:
    for stage in plan.nest.stages:
        if bulk_loops(plan.state, stage):
            name, threads = stage.tensor.name, plan.launch.threads
            verb = "loaded" if memories(plan.state, stage.tensor) == _LOAD else "stored"
            copiers = (
                f"the block's {threads} threads copy it together" if threads > 1 else "one thread copies it"
            )
            yield (
                f"{name} is {verb} with TMA, which numba.cuda does not support. In this kernel, for each "
                f"tile, {copiers}."
            )
            if is_legal and (misaligned := misaligned_tile(plan, stage)):
                yield misaligned.message


def _problem(
    plan: Plan,
    stage: Stage,
    kind: Kind,
    message: str,
    axes: Iterable[AxisId] = (),
    fixes: Iterable[Step] = (),
) -> Diagnostic:
    offered = tuple(working(plan.state, fixes))
    return Diagnostic(kind, f"{message}.", (stage.tensor.id,), tuple(axes), fixes=offered)


def _stray_bulk_axes(plan: Plan, stage: Stage) -> Iterator[Diagnostic]:
    tensor = stage.tensor
    for position, (axis, loop) in enumerate(zip(tensor.domain(tensor.loop), stage.loops, strict=True)):
        opening = f"Axis {position} of {tensor.name} is Bulk"
        fix: Step
        if axis.parallel is not ParallelType.BULK:
            continue
        if not tensor.op_type.is_tma:
            message = (
                f"{opening}, but only a TMA copy can have a Bulk axis. Make it a TMA copy with set_op_type, "
                "or give the axis another parallel type"
            )
            fix = Parallelize(tensor.id, position, ParallelType.SERIAL)
        elif len(loop.axes) > 1:
            message = (
                f"{opening}, and TMA copies a whole tile with one instruction, but inlining shares that "
                "loop with another tensor. Uninline it"
            )
            fix = Uninline(tensor.id, position)
        else:
            continue
        yield _problem(plan, stage, Kind.ILLEGAL_TMA, message, [axis.id], [fix])
        return


def _instruction_problems(plan: Plan, stage: Stage) -> Iterator[Diagnostic]:
    tensor, path = stage.tensor, memories(plan.state, stage.tensor)
    is_tma, plain = tensor.op_type.is_tma, SetOpType(tensor.id, LoadStoreOpType.SET)
    kind = Kind.ILLEGAL_TMA if is_tma else Kind.ILLEGAL_CP_ASYNC
    opening = f"{tensor.name} cannot use {'TMA' if is_tma else 'cp.async'}"
    if path is None:
        yield _problem(
            plan,
            stage,
            kind,
            f"{opening}: it is no longer a plain copy. Set its op type to Set",
            fixes=[plain],
        )
    elif path != _LOAD and not (is_tma and path == _STORE):
        allowed = "between global and shared memory" if is_tma else "from global to shared memory"
        near = tensor.id if path[0] is Memory.GLOBAL else tensor.producers[0]
        can_fix = Memory.LOCAL in path and Memory.GLOBAL in path and (is_tma or near == tensor.id)
        advice = f"Keep {plan.state[near].name} in shared memory" if can_fix else "Set its op type to Set"
        message = (
            f"{opening}: it copies from {path[0]} to {path[1]} memory, but that instruction only copies "
            f"{allowed}"
        )
        fix = SetMemory(near, Memory.SHARED) if can_fix else plain
        yield _problem(plan, stage, kind, f"{message}. {advice}", fixes=[fix])
    elif is_tma:
        if not any(_stray_bulk_axes(plan, stage)):
            yield from tma_problems(plan, stage)
    else:
        vectors = [loop for loop in stage.loops if loop.parallel is ParallelType.VECTORIZE][:1]
        size = tensor.dtype.itemsize * (vectors[0].var.extent if vectors else 1)
        if size not in (sizes := tensor.cache_op.sizes):
            message = (
                f"{opening}: each copy has {size} bytes, but with the cache operator {tensor.cache_op} a "
                f"copy must have {'4, 8 or 16' if sizes[1:] else 16}. Vectorize an axis of "
                f"{16 // tensor.dtype.itemsize} elements"
            )
            axes = [axis for loop in vectors for axis in loop.axes if axis in tensor.loop]
            yield _problem(plan, stage, kind, message, axes, [plain])


_Fault = tuple[str, list[AxisId]]


def _buffer_faults(
    plan: Plan, stage: Stage, buffered: dict[Stage, CircularBufferOptions]
) -> Iterator[_Fault]:
    """The rules that depend on other tensors, on the launch, or on steps that may come after the buffer's."""
    state, tensor, options = plan.state, stage.tensor, buffered[stage]
    group = id_graph(state, Mode.LOOP).group
    along = {each: circular_axes(state, each.tensor, theirs)[0].id for each, theirs in buffered.items()}
    first = next(each for each in buffered if group(along[each]) == group(along[stage]))
    if (theirs := buffered[first]) != options:
        reason = (
            f"it has {options}, but {first.tensor.name} is circular-buffered along the same loop, with "
            f"{theirs}"
        )
        yield f"{reason}. Give them the same options", [along[stage]]
    if not (warps := options.warp_specialized):
        if tensor.op_type is LoadStoreOpType.BULK:
            yield (
                (
                    "CpAsyncBulk needs warp specialization. Pass warp_specialized, or use "
                    "CpAsyncBulkTensorTile"
                ),
                [],
            )
        return
    specialized = {
        each: theirs.warp_specialized for each, theirs in buffered.items() if theirs.warp_specialized
    }
    if (other := next(iter(specialized))) and specialized[other] is not warps:
        yield (
            (
                f"{other.tensor.name} is warp-specialized on {specialized[other]}. Use the same thread "
                "dimension for both"
            ),
            [],
        )
    if not tensor.op_type.is_tma:
        yield "specialized warps load only with TMA. Use set_op_type, or leave warp_specialized out", []
    loaded_in = list(dict.fromkeys(group(along[each]) for each in specialized))
    if group(along[stage]) in loaded_in[_MOST_SPECIALIZED_LOOPS:]:
        yield (
            (
                f"at most {_MOST_SPECIALIZED_LOOPS} loops can be warp-specialized. Inline the loads into "
                "fewer loops"
            ),
            [],
        )
    outside = plan.nest.loops_around(stage)
    outside = outside[: next((at for at, loop in enumerate(outside) if along[stage] in loop.axes), 0)]
    if any(along[each] in loop.axes for each in buffered if each not in specialized for loop in outside):
        yield (
            (
                "it is inside a loop along which another tensor is circular-buffered without warp "
                "specialization. Warp-specialize that tensor too"
            ),
            [],
        )
    for axis, loop in zip(tensor.domain(tensor.loop), stage.loops, strict=True):
        if loop.parallel is warps and not axis.is_broadcast:
            reason = (
                f"the loading warps are added along {warps}, so its own axis {axis.name} cannot be {warps}"
            )
            yield (
                f"{reason}. Inline it outside that loop, or specialize on another thread dimension",
                [axis.id],
            )
    yield from _uneven_warps(plan, warps)
    yield from _register_faults(plan, options.registers) if options.registers else ()
    yield from _slice_faults(plan, stage, options.slice_position or 0)


def _uneven_warps(plan: Plan, warps: ParallelType) -> Iterator[_Fault]:
    threads, across = plan.launch.threads, plan.launch.threads // plan.launch.var(warps).extent
    if _WARP_GROUP % across:
        reason = (
            f"{_WARP_GROUP} loading threads are added along {warps}, so the block's other dimensions must"
        )
        yield (
            f"{reason} divide {_WARP_GROUP}, but they have {across} threads. Specialize on another thread "
            "dimension",
            [],
        )
    elif threads % _WARP_GROUP:
        reason = (
            f"the computing threads must form whole warp groups of {_WARP_GROUP}, but a block has {threads} "
            "threads"
        )
        yield f"{reason}. Change the split factor of the thread axis", []


def _register_faults(plan: Plan, registers: tuple[int, ...]) -> Iterator[_Fault]:
    """Each thread starts with an even share of an H100's registers, which are handed out in eights."""
    threads = -(-plan.launch.threads // _WARP_GROUP) * _WARP_GROUP + _WARP_GROUP
    share, (loading, computing) = min(H100.registers // threads // 8 * 8, _MOST_REGISTERS), registers
    if not loading <= share <= computing:
        reason = (
            f"each of {threads} threads starts with {share} registers, so the loading warps cannot go down "
            f"to {loading} while the others go up to {computing}. Use numbers on either side of {share}"
        )
        yield reason, []


def _slice_faults(plan: Plan, stage: Stage, position: int) -> Iterator[_Fault]:
    state, tensor = plan.state, stage.tensor
    for place, axis in enumerate(tensor.domain(tensor.loop[:position])):
        consumer, opening = state[readers(state, tensor)[0]], f"axis {place} is outside its slice position"
        if axis.parallel is ParallelType.BULK:
            yield (
                (
                    f"{opening} but is Bulk, and a slot must hold whole tiles. Use a slice position of at "
                    f"most {place}"
                ),
                [axis.id],
            )
        elif not any(
            id_graph(state, Mode.BROADCAST).mapped(axis.id, x) for x in consumer.loop[place : place + 1]
        ):
            yield (
                f"{opening}, but is not mapped to the loop that {consumer.name} has there. Use a slice "
                f"position of at most {place}",
                [axis.id],
            )
