"""Wide loads and stores, through copies in registers."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass, field
from functools import partial, reduce

from workbench.arith.evaluate import fold
from workbench.arith.expr import ONE, Const, Expr, as_int, call
from workbench.autoschedule.accesses import Access, by_stride, in_memory
from workbench.autoschedule.alignment import multiples
from workbench.autoschedule.kernels import Kernel, common_run
from workbench.autoschedule.recipes.knobs import Knob, power_of_two
from workbench.autoschedule.recipes.loops import Loops
from workbench.autoschedule.recipes.nest import Nest
from workbench.autoschedule.segmenter.iteration_space import Dim, Dims, real
from workbench.ir.domain import ParallelType
from workbench.ir.op import Load, Mapped, OpKind, TensorId
from workbench.ir.tensor import Memory, Tensor
from workbench.ops.builder import aligned
from workbench.schedule.primitives.compute_at import ComputeAt
from workbench.schedule.primitives.loops import Parallelize
from workbench.schedule.rewrites.cache import CacheRead

_WIDEST_BYTES = 16


@dataclass(frozen=True, slots=True)
class Vectors:
    """All `accesses` are contiguous along `run`, and nothing else moves along it.

    Those that are `staged` cannot share their reader's loops, and need the width to divide all `multiples`.
    """

    run: tuple[Dim, ...] = ()
    accesses: tuple[Access, ...] = ()
    staged: tuple[Access, ...] = ()
    multiples: tuple[Expr, ...] = ()


@dataclass
class Copies:
    """The tensors to vectorize: those that take their readers' loops, and those to place in a reader."""

    in_step: list[TensorId] = field(default_factory=list)
    staged: dict[TensorId, TensorId] = field(default_factory=dict)


def find_vectors(kernel: Kernel, loop: tuple[Dim, ...]) -> Vectors:
    """Along the end of `loop`. One narrow access would spoil it: its threads would be a vector apart."""
    run = loop
    moving = [access for access in kernel.accesses if loop and loop[-1] in access.depends]
    ways = Counter((access.tensor, access.reader) for access in kernel.accesses)
    staged: dict[Access, list[Expr]] = {}
    for access in moving:
        if ways[access.tensor, access.reader] > 1:
            return Vectors()
        if shared := common_run(run, _contiguous(kernel, access)):
            run = shared
        elif access.reader is not None and (found := multiples(kernel, access, loop[-1])):
            run, staged[access] = loop[-1:], found
        else:
            return Vectors()
    needed = dict.fromkeys(size for found in staged.values() for size in found)
    return Vectors(run, tuple(moving), tuple(staged), tuple(needed)) if moving else Vectors()


def _contiguous(kernel: Kernel, access: Access) -> tuple[Dim, ...]:
    """The dimensions along which one copy can take it, in aligned vectors, if their sizes allow."""
    if access.reader is None or access.dims is not None:
        return () if access.is_repeated else access.order
    source, reader = kernel.state[access.tensor], kernel.state[access.reader]
    assert reader.op
    if not isinstance(load := reader.op.values[0], Load) or reader.op.reducer or load.tensor != source.id:
        return ()
    # The reader is a copy itself: a reshape of a dense array, or a gather of whole rows.
    places, dims = in_memory(source, kernel.layouts.get(source.id)), kernel.dims_of[reader.id]
    if reader.op.kind is OpKind.RESHAPE:
        is_dense = places == sorted(places) and not any(x.expanded for x in source.domain(source.visible))
        return real(dims) if is_dense and load == aligned(source) else ()
    last = load.indices[places[-1]] if places else None
    if not isinstance(last, Mapped) or reader.root != reader.logical:
        return ()
    picking = [x.depends for x in kernel.reads if x.reader == reader.id and x is not access]
    picking += [frozenset(real(kernel.dims_of[id_])) for id_ in reader.producers if id_ in kernel.dims_of]
    picking += [frozenset(real(dims[x.axis] for x in by_stride(load.indices[at]))) for at in places[:-1]]
    return () if any(dims[last.axis] in used for used in picking) else real([dims[last.axis]])


def width_knob(kernel: Kernel, vectors: Vectors) -> Knob:
    most = _WIDEST_BYTES // max((access.itemsize for access in vectors.accesses), default=_WIDEST_BYTES)
    return power_of_two(
        math.gcd(most, kernel.size(vectors.run), *map(kernel.value, vectors.multiples)), 1, most
    )


def vector_factor(kernel: Kernel, vectors: Vectors, width: int) -> Expr:
    """`width` in the calls whose sizes it divides, and else 1."""
    extents = [kernel.extent(dim) for dim in vectors.run]
    known = math.prod(size for size in map(as_int, extents) if size is not None)
    symbolic = [extent for extent in extents if as_int(extent) is None]
    width = math.gcd(width, 0 if symbolic else known, *(as_int(size) or 0 for size in vectors.multiples))
    sure = math.gcd(width, known)
    left_over = [call("mod", reduce(partial(fold, "mul"), symbolic), width // sure)] if sure < width else []
    open_ = [size for size in vectors.multiples if as_int(size) is None and size not in extents]
    left_over += [call("mod", size, width) for size in open_]
    if width == 1 or not left_over:
        return Const(width)
    return call("max", width - width * reduce(partial(fold, "add"), left_over), 1 if open_ else sure)


def describe_factor(factor: Expr, width: int) -> str:
    if (known := as_int(factor)) is not None:
        return f"A thread moves {known} neighbours in one access."
    return f"A thread moves {width} neighbours in one access, in the calls whose sizes allow it."


def add_copies(nest: Nest, vectors: Vectors, factor: Expr) -> Copies:
    if factor == ONE:
        return Copies()
    direct = [x for x in vectors.accesses if x.reader is not None and x not in vectors.staged]
    reads: dict[tuple[TensorId, Dims | None], list[Access]] = {}
    for access in (x for x in direct if x.dims is not None):
        reads.setdefault((access.tensor, access.dims), []).append(access)
    copies = [
        nest.cache_read(
            alike, f"Only a copy can be a wide load, so {nest.name(tensor)} goes to registers first."
        )
        for (tensor, _), alike in reads.items()
    ]
    computed_by: dict[TensorId, TensorId] = {}
    for access in (access for access in vectors.accesses if access.reader is None):
        reason = f"Only a copy can be a wide store, so {nest.name(access.tensor)} is computed in registers."
        computed_by[access.tensor], storing = nest.cache_write(access, reason)
        copies.append(storing)
    made = Copies(copies)
    for access in (x for x in vectors.accesses if x.reader is not None):
        assert access.reader is not None
        reader = computed_by.get(access.reader, access.reader)
        if access in vectors.staged:
            reason = f"Only a copy can be a wide load, so {nest.name(access.tensor)} goes to registers first."
            made.staged[nest.draft.make(CacheRead(access.tensor, Memory.LOCAL, (reader,)), reason)] = reader
        elif access.dims is None:
            made.in_step.append(reader)
    return made


def vectorize(nest: Nest, copies: list[TensorId]) -> None:
    for copy in (nest.draft.state[id_] for id_ in copies):
        _vectorize(nest, copy, _innermost(copy))


def place_staged(nest: Nest, copies: Copies) -> None:
    """Call it last, once their readers are inlined."""
    for id_, reader in copies.staged.items():
        reason = f"A thread copies just the vector that it is about to use in {nest.name(reader)}."
        nest.draft.do(ComputeAt(id_, reader, _innermost(nest.draft.state[reader])), reason)
        copy = nest.draft.state[id_]
        source = nest.draft.state[copy.producers[0]]
        last = in_memory(source, None)[-1]
        loops = Loops(nest.draft, id_, range(len(copy.loop)))
        loops.order((k for k in range(len(copy.loop)) if k != last), "Its last loop runs along memory.")
        _vectorize(nest, copy, len(copy.loop) - 1)


def _innermost(tensor: Tensor) -> int:
    return max(at for at, axis in enumerate(tensor.loop) if not tensor.axes[axis].is_broadcast)


def _vectorize(nest: Nest, copy: Tensor, axis: int) -> None:
    reason = f"{copy.name} moves each vector with one instruction."
    nest.draft.do(Parallelize(copy.id, axis, ParallelType.VECTORIZE), reason)
