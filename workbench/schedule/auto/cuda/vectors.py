"""Wide loads and stores, through copies in registers."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass
from functools import partial, reduce

from workbench.ir.axes import ParallelType
from workbench.ir.extents import fold
from workbench.ir.ops import Load, Mapped, OpKind, TensorId
from workbench.ir.scalars import ONE, Const, Expr, as_int, call
from workbench.schedule.auto.accesses import Access, by_stride, in_memory
from workbench.schedule.auto.kernels import Kernel, common_run
from workbench.schedule.auto.knobs import Knob, power_of_two
from workbench.schedule.auto.nest import Nest
from workbench.schedule.auto.spaces import Dim, Dims, real
from workbench.schedule.operators.builder import aligned
from workbench.schedule.transforms import Parallelize

_WIDEST_BYTES = 16


@dataclass(frozen=True, slots=True)
class Vectors:
    """All `accesses` are contiguous along `run`, and nothing else moves along it."""

    run: tuple[Dim, ...] = ()
    accesses: tuple[Access, ...] = ()


def find_vectors(kernel: Kernel, loop: tuple[Dim, ...]) -> Vectors:
    """Along the end of `loop`. One narrow access would spoil it: its threads would be a vector apart."""
    run = loop
    moving = [access for access in kernel.accesses if loop and loop[-1] in access.depends]
    ways = Counter((access.tensor, access.reader) for access in kernel.accesses)
    for access in moving:
        is_alone = ways[access.tensor, access.reader] == 1
        run = common_run(run, _contiguous(kernel, access)) if is_alone else ()
    return Vectors(run, tuple(moving)) if run and moving else Vectors()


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
    return power_of_two(math.gcd(most, kernel.size(vectors.run)), 1, most)


def vector_factor(kernel: Kernel, vectors: Vectors, width: int) -> Expr:
    """`width` in the calls whose sizes it divides, and else 1."""
    extents = [kernel.extent(dim) for dim in vectors.run]
    sure = math.gcd(width, math.prod(size for size in map(as_int, extents) if size is not None))
    symbolic = [extent for extent in extents if as_int(extent) is None]
    if sure == width or not symbolic:
        return Const(sure)
    left_over = call("mod", reduce(partial(fold, "mul"), symbolic), width // sure)
    return call("max", width - width * left_over, sure)


def describe_factor(factor: Expr, width: int) -> str:
    if (known := as_int(factor)) is not None:
        return f"A thread moves {known} neighbours in one access."
    return f"A thread moves {width} neighbours in one access, in the calls whose sizes allow it."


def add_copies(nest: Nest, vectors: Vectors, factor: Expr) -> list[TensorId]:
    """The tensors to vectorize."""
    if factor == ONE:
        return []
    reads: dict[tuple[TensorId, Dims | None], list[Access]] = {}
    for access in (x for x in vectors.accesses if x.reader is not None and x.dims is not None):
        reads.setdefault((access.tensor, access.dims), []).append(access)
    copies = [
        nest.cache_read(
            alike, f"Only a copy can be a wide load, so {nest.name(tensor)} goes to registers first."
        )
        for (tensor, _), alike in reads.items()
    ]
    views = [x.reader for x in vectors.accesses if x.reader is not None and x.dims is None]
    for access in (access for access in vectors.accesses if access.reader is None):
        reason = f"Only a copy can be a wide store, so {nest.name(access.tensor)} is computed in registers."
        computing, storing = nest.cache_write(access, reason)
        views = [computing if id_ == access.tensor else id_ for id_ in views]
        copies.append(storing)
    return [*copies, *views]


def vectorize(nest: Nest, copies: list[TensorId]) -> None:
    for copy in (nest.draft.state[id_] for id_ in copies):
        last = max(at for at, axis in enumerate(copy.loop) if not copy.axes[axis].is_broadcast)
        reason = f"{copy.name} moves each vector with one instruction."
        nest.draft.do(Parallelize(copy.id, last, ParallelType.VECTORIZE), reason)
