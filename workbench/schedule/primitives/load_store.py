"""The steps that choose the instruction of a copy, and that give it a circular buffer."""

from collections.abc import Iterator
from typing import Self

from workbench.analysis.circular_buffer import circular_axes, shared_axes
from workbench.diagnostics import Diagnostic, Error, Kind, refusal
from workbench.ids import TensorId
from workbench.ir.domain import ParallelType
from workbench.ir.load_store import CacheOp, CircularBufferOptions, LoadStoreOpType, safe_pending
from workbench.ir.op import Load, OpKind
from workbench.ir.state import State
from workbench.ir.step import Step, working
from workbench.ir.tensor import Memory, Tensor
from workbench.schedule.primitives.inline_position import SetComputeWith, Uninline
from workbench.schedule.primitives.loops import SetMemory

MOST_STAGES = 1024
_BUFFERED_PATHS = (Memory.GLOBAL, Memory.SHARED), (Memory.GLOBAL, Memory.LOCAL), (Memory.SHARED, Memory.LOCAL)


def copied(state: State, tensor: Tensor) -> Tensor | None:
    """The tensor that this one is a copy or a permutation of, as the result of nvFuser's `LoadStoreOp` is."""
    if tensor.op is None or tensor.op.kind is not OpKind.SET:
        return None
    [load] = tensor.op.values
    return state[load.tensor] if isinstance(load, Load) and not load.is_computed else None


def with_op_type(tensor: Tensor, op_type: LoadStoreOpType, cache_op: CacheOp | None = None) -> Tensor:
    if cache_op and op_type is not LoadStoreOpType.CP_ASYNC:
        message = f"Only CpAsync takes a cache_op, but {tensor.name} would use {op_type}. Omit cache_op."
        raise refusal(Kind.BAD_ARGUMENT, message, tensors=[tensor.id])
    return tensor.with_storage(op_type=op_type, cache_op=cache_op or CacheOp.ALL_LEVELS)


class SetOpType(Step):
    """Choose the instruction that a copy uses. Its memories and loops are held to that when it is lowered.

    >>> f = wb.Fusion()
    >>> t = wb.set(f.input("x", (32,)), name="t").set_memory("shared").parallelize(0, "TIDx")
    >>> y = f.output(wb.exp(t, name="y")).parallelize(0, "TIDx")
    >>> _ = t.set_op_type("CpAsync")
    >>> print(f.kernel().passes["bind"])
    t = shared float32[32]
    t[tx] = x[tx]  # 1 at once, asynchronously
    commit
    wait until 0 groups are pending
    y[tx] = exp(t[tx])
    """

    kind = "set_op_type"
    tensor: TensorId
    op_type: LoadStoreOpType
    cache_op: CacheOp | None = None

    def apply(self, state: State) -> State:
        tensor = state[self.tensor]
        if self.op_type is not LoadStoreOpType.SET and not copied(state, tensor):
            message = (
                f"{tensor.name} cannot use {self.op_type}: it {_what_it_does(tensor)}, and that instruction "
                f"only copies. To load a tensor with it, pass op_type={self.op_type.value!r} to "
                "cache_after. To store a tensor with it, pass the same to cache_before."
            )
            raise refusal(Kind.NOT_A_COPY, message, tensors=[tensor.id])
        return state.with_tensors(with_op_type(tensor, self.op_type, self.cache_op))


class CircularBuffer(Step):
    """Give a copy several slots, and load each some iterations before its consumers read it.

    >>> f = wb.Fusion()
    >>> t = wb.set(f.input("x", (8,)), name="t")
    >>> y = f.output(wb.exp(t, name="y"))
    >>> _ = t.inline_at(1).circular_buffer(3)
    >>> f.kernel()
    t = local float32[3]
    for i2 in range(2):  # prologue
      t[i2] = x[i2]
    for i2 in range(8):  # main loop
      if i2 < 6:
        t[(i2 + 2) % 3] = x[i2 + 2]
      y[i2] = exp(t[i2 % 3])
    """

    kind = "circular_buffer"
    positional = ("prefetch",)
    tensor: TensorId
    stages: int
    prefetch: int = -1  # a negative one counts back from `stages`
    warp_specialized: ParallelType | None = None
    registers: tuple[int, ...] | None = None
    slice_position: int | None = None
    pending: int | None = None  # by default, as many as is safe
    force: bool = False  # take a `prefetch` or `pending` that races, for the checker to show

    @classmethod
    def of(cls, tensor: TensorId, options: CircularBufferOptions) -> Self:
        """The step that gives a tensor these options, even if they race."""
        stages, prefetch = options.stages, options.prefetch
        pending = None if options.pending == safe_pending(prefetch) else options.pending
        warps = options.warp_specialized, options.registers, options.slice_position
        return cls(
            tensor,
            stages,
            -1 if prefetch == stages - 1 else prefetch,
            *warps,
            pending,
            bool(race_in(options)),
        )

    def apply(self, state: State) -> State:
        tensor = state[self.tensor]
        prefetch = self.prefetch + self.stages * (self.prefetch < 0)
        pending = safe_pending(prefetch) if self.pending is None else self.pending
        warps = self.warp_specialized, self.registers, self.slice_position
        options = CircularBufferOptions(self.stages, prefetch, pending, *warps)
        if reason := _bad_option(options, len(tensor.loop)):
            raise refusal(Kind.BAD_ARGUMENT, _cannot_buffer(tensor, reason), tensors=[tensor.id])
        if not self.force and (reason := race_in(options)):
            reason += ". To see the race, add force=True, and run f.check(force=True)"
            raise refusal(Kind.RACE, _cannot_buffer(tensor, reason), tensors=[tensor.id])
        if fault := next(circular_buffer_faults(state, tensor, options), None):
            raise Error(fault)
        return state.with_tensors(tensor.with_storage(circular_buffer=options))


class SingleBuffer(Step):
    """Take a circular buffer back.

    >>> f = wb.Fusion()
    >>> t = wb.set(f.input("x", (8,)), name="t")
    >>> y = f.output(wb.exp(t, name="y"))
    >>> _ = t.inline_at(1).circular_buffer(3).single_buffer()
    >>> f.kernel().loop_nest.splitlines()[1]
    '  t = local float32[1]'
    """

    kind = "single_buffer"
    tensor: TensorId

    def apply(self, state: State) -> State:
        return state.with_tensors(state[self.tensor].with_storage(circular_buffer=None))


def _bad_option(options: CircularBufferOptions, loops: int) -> str | None:
    warps, registers, position = options.warp_specialized, options.registers, options.slice_position
    if not 2 <= options.stages <= MOST_STAGES:
        return f"it needs 2 to {MOST_STAGES} stages, not {options.stages}"
    if not (0 <= options.prefetch <= MOST_STAGES and 0 <= options.pending <= MOST_STAGES):
        return (
            f"prefetch must be from {-options.stages} to {options.stages - 1}, and pending must be from 0 "
            "to the prefetch distance"
        )
    if warps is None:
        is_given = registers is not None or position is not None
        return "registers and slice_position need warp_specialized" if is_given else None
    if not warps.is_thread:
        return f"warps are specialized along TIDx, TIDy or TIDz, not {warps}"
    if registers is not None and (len(registers) != 2 or any(n not in range(24, 257, 8) for n in registers)):
        return (
            "registers needs two multiples of 8 from 24 to 256: one for the loading warps, and one for the "
            "computing warps"
        )
    if registers and registers[0] > registers[1]:
        return (
            "the loading warps give up registers to the computing warps, so the first number must not "
            "exceed the second"
        )
    if position is not None and not 0 <= position <= loops:
        return f"slice_position must be from 0 to {loops}, not {position}"
    return None


def race_in(options: CircularBufferOptions) -> str | None:
    """Why these numbers would make a kernel race, if they would."""
    stages, prefetch = options.stages, options.prefetch
    if prefetch >= stages:
        return (
            f"with {stages} stages, a load that runs {prefetch} iterations ahead overwrites a slot that has "
            f"not been read. Use a prefetch distance below {stages}"
        )
    if options.pending > safe_pending(prefetch):
        return (
            f"a wait with pending={options.pending} lets a slot be read while its copy is in flight. With a "
            f"prefetch distance of {prefetch}, use at most {safe_pending(prefetch)}"
        )
    return None


def circular_buffer_faults(
    state: State, tensor: Tensor, options: CircularBufferOptions
) -> Iterator[Diagnostic]:
    """The rules that nvFuser applies at the call, and again when it lowers. Later steps may break them."""

    def fault(reason: str, *fixes: Step, other: Tensor | None = None) -> Diagnostic:
        undo = [SingleBuffer(tensor.id)] if tensor.circular_buffer else []
        tensors = (tensor.id, other.id) if other else (tensor.id,)
        message, offered = _cannot_buffer(tensor, reason), tuple(working(state, [*fixes, *undo]))
        return Diagnostic(Kind.ILLEGAL_CIRCULAR_BUFFER, message, tensors, fixes=offered)

    # As in TVM, a stage that compute_at attached may compute as well as copy.
    is_stage = tensor.placement and tensor.op and not (tensor.op.reducer or tensor.op.ordered)
    if not (copied(state, tensor) or is_stage):
        yield fault(
            f"it {_what_it_does(tensor)}, and only a copy can be prefetched. Make a copy with "
            "cache_after, and give that the circular buffer"
        )
        return
    if not (tensor.inline_position or tensor.placement):
        yield fault(
            "it shares no loop with its consumers, so there is no loop to prefetch along. Inline it first"
        )
    elif not shared_axes(state, tensor):
        yield fault(
            "its outermost loop is unrolled, and the circular-buffered loop must be outside every "
            "unrolled loop"
        )
    if tensor.compute_with_position > tensor.inline_position:
        yield fault("it is placed by compute_with. Use inline_at instead", SetComputeWith(tensor.id, 0))
    if tensor.stored_at:
        yield fault("store_at already keeps it across iterations. Store it where it is computed")
    memory, axes = state.memory(tensor), circular_axes(state, tensor, options)
    for producer in (state[id_] for id_ in tensor.producers):
        outside = tensor.loop.index(axes[0].id) if axes and not tensor.placement else None
        if outside is not None and producer.shared_position > outside:
            reason = (
                f"its producer {producer.name} is computed inside loop {outside}, which would be the "
                f"circular-buffered loop. Inline {producer.name} at position {outside} at most"
            )
            yield fault(reason, Uninline(producer.id, outside), other=producer)
        if (source := state.memory(producer), memory) not in _BUFFERED_PATHS:
            reason = (
                f"it copies from {source} to {memory} memory. Only a load from global to shared or local "
                "memory, or from shared to local memory, can be prefetched"
            )
            fixes = SetMemory(producer.id, Memory.SHARED), SetMemory(tensor.id, Memory.LOCAL)
            yield fault(reason, fixes[source is not Memory.LOCAL], other=producer)


def _cannot_buffer(tensor: Tensor, reason: str) -> str:
    return f"{tensor.name} cannot have this circular buffer: {reason}."


def _what_it_does(tensor: Tensor) -> str:
    return f"computes {tensor.op.name}" if tensor.op else "is an input"
