"""Caches, the instructions that copies use, and circular buffers."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from workbench.diagnostics import Kind, refusal
from workbench.frontend.interp.binder import Mismatch
from workbench.frontend.interp.cpp.values import Enumerator, Record
from workbench.frontend.nvfuser.context import Context
from workbench.frontend.nvfuser.cpp.library.graphs import OpRef
from workbench.frontend.nvfuser.cpp.overloads import convert, function, method
from workbench.ir.domain import ParallelType
from workbench.ir.load_store import CacheOp, LoadStoreOpType
from workbench.ir.python_syntax import TensorRef
from workbench.schedule.primitives.load_store import CircularBuffer, SetOpType
from workbench.schedule.primitives.loops import SetAllocationOrder
from workbench.schedule.rewrites.cache import CacheAfter, CacheBefore, CacheFork


@method("cacheAfter", "cache_after")
def cache_after(
    c: Context,
    tv: TensorRef,
    op_type: LoadStoreOpType = LoadStoreOpType.SET,
    cache_op: CacheOp | None = None,
    propagate_allocation_domain: bool = True,
    cached_uses: list[OpRef] | None = None,
) -> TensorRef:
    readers = tuple(use.op.outputs[0] for use in cached_uses or ()) or None
    [cache] = c.take(CacheAfter(tv.id, (), readers, op_type, _modelled(op_type, cache_op)))
    if c[cache].allocation and not propagate_allocation_domain:
        c.take(SetAllocationOrder(cache.id, tuple(range(len(c[cache].logical)))))
    return cache


def _modelled(op_type: LoadStoreOpType, cache_op: CacheOp | None) -> CacheOp | None:
    """On a plain load a cache operator is only a hint, which changes no loop and no value."""
    return None if op_type is LoadStoreOpType.SET else cache_op


@method("cacheBefore", "cache_before")
def cache_before(c: Context, tv: TensorRef, op_type: LoadStoreOpType = LoadStoreOpType.SET) -> TensorRef:
    return c.take(CacheBefore(tv.id, (), op_type))[0]


@method("cacheFork", "cache_fork")
def cache_fork(c: Context, tv: TensorRef) -> TensorRef:
    return c.take(CacheFork(tv.id))[0]


@method("setOpType")
def set_op_type(c: Context, copy: OpRef, op_type: LoadStoreOpType) -> None:
    c.take(SetOpType(copy.op.outputs[0], op_type))


@method("setCacheOp")
def set_cache_op(c: Context, copy: OpRef, cache_op: CacheOp | None) -> None:
    tensor = c.state[copy.op.outputs[0]]
    if tensor.op_type is LoadStoreOpType.CP_ASYNC:
        c.take(SetOpType(tensor.id, tensor.op_type, cache_op))
    else:
        c.note(
            "The cache operator is modelled only for cp.async. On other copies it does not affect the values."
        )


@method("opType")
def op_type_of(c: Context, copy: OpRef) -> Enumerator:
    return Enumerator("LoadStoreOpType", c.state[copy.op.outputs[0]].op_type.value)


@function("Pipelined")
def pipelined(c: Context, uses_mbarrier_for_war: bool = False) -> Record:
    return Record("Pipelined", {"uses_mbarrier_for_war": uses_mbarrier_for_war})


@function("WarpSpecialized")
def warp_specialized(
    c: Context, on: Enumerator, registers: list[int] | None = None, position: int | None = None
) -> Record:
    return Record("WarpSpecialized", {"on": on, "num_registers": registers, "stage_slice_position": position})


@function("WarpSpecialized")
def warp_specialized_in_slices(c: Context, on: Enumerator, position: int) -> Record:
    return warp_specialized(c, on, None, position)


@function("CircularBufferType")
def buffer_type(c: Context, kind: Record | None = None) -> Record:
    return kind or pipelined(c)


@method("circularBuffer")
def circular_buffer(
    c: Context, tv: TensorRef, stages: int, prefetch: int = -1, kind: Record | None = None
) -> None:
    step = CircularBuffer(tv.id, stages, prefetch)
    match kind:
        case Record("WarpSpecialized", fields):
            registers = fields["num_registers"]
            step = replace(
                step,
                warp_specialized=convert(c, fields["on"], ParallelType),
                registers=None if registers is None else tuple(convert(c, registers, list[int])),
                slice_position=convert(c, fields["stage_slice_position"], int | None),
            )
        case Record("Pipelined", {"uses_mbarrier_for_war": True}):
            c.note(
                "The workbench frees each circular buffer stage with a block-wide barrier, "
                "where nvFuser would use an mbarrier."
            )
        case Record(name) if name != "Pipelined":
            raise Mismatch
    c.take(step)


@method("doubleBuffer")
def double_buffer(c: Context, tv: TensorRef) -> None:
    circular_buffer(c, tv, 2)


@method("isCircularBuffered", "isDoubleBuffered")
def is_circular_buffered(c: Context, tv: TensorRef) -> bool:
    return c[tv].circular_buffer is not None


@method("circularBufferOptions")
def circular_buffer_options(c: Context, tv: TensorRef) -> Record:
    options = c[tv].circular_buffer
    fields: dict[str, Any] = {"type": pipelined(c), "stage": 0, "prefetch": 0}
    if options:
        fields |= {"stage": options.stages, "prefetch": options.prefetch}
    if options and options.warp_specialized:
        on, registers = Enumerator("ParallelType", options.warp_specialized.value), options.registers
        fields["type"] = warp_specialized(c, on, list(registers or ()) or None, options.slice_position)
    return Record("CircularBufferOptions", fields)


@function("std::holds_alternative")
def holds_alternative(c: Context, kind: Record, *, template: str) -> bool:
    return kind.kind == template.rpartition("::")[2]


@function("std::get")
def get_alternative(c: Context, kind: Record, *, template: str) -> Record:
    if kind.kind not in ("Pipelined", "WarpSpecialized"):
        raise Mismatch
    if not holds_alternative(c, kind, template=template):
        raise refusal(Kind.BAD_ARGUMENT, f"This circular buffer is {kind.kind}, and not {template}.")
    return kind
