"""Wide loads and stores. Only a copy can be vectorized, so each goes through a copy in registers."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial, reduce

from workbench.arith.evaluate import fold
from workbench.arith.expr import ONE, Const, Expr, as_int, call
from workbench.autoschedule.iteration_space import Dims, real
from workbench.autoschedule.kernel import Access, Kernel, Read, by_stride, common_run
from workbench.autoschedule.nest import Loops, Nest
from workbench.autoschedule.patterns import Run
from workbench.autoschedule.report import power_of_two
from workbench.ids import TensorId
from workbench.ir.domain import ParallelType
from workbench.ir.op import Mapped, OpKind
from workbench.ir.tensor import Memory, Tensor
from workbench.lower.device import H100
from workbench.ops.builder import aligned
from workbench.schedule.primitives.compute_at import ComputeAt
from workbench.schedule.primitives.loops import Parallelize
from workbench.schedule.rewrites.cache import CacheRead

Staged = dict[TensorId, tuple[TensorId, int]]  # for each copy, its reader and its innermost axis in memory

_WIDE_LOAD = "Only a plain copy can be vectorized, so {} is first loaded into registers."
_WIDE_STORE = "Only a plain copy can be vectorized, so {} is computed in registers and then stored."


@dataclass(frozen=True, slots=True)
class Vectors:
    """All `accesses` are contiguous along `run`, and nothing else moves along it.

    Those that are `staged` cannot share their reader's loops. They, and inputs with gaps, need the width to
    divide all `multiples`.
    """

    run: Run = ()
    accesses: tuple[Access, ...] = ()
    staged: tuple[Read, ...] = ()
    multiples: tuple[Expr, ...] = ()


def find_vectors(kernel: Kernel, loop: Run) -> Vectors:
    """The vectors along the end of `loop`. All accesses must be wide, or threads would be a vector apart."""
    run, staged = loop, dict[Read, list[Expr]]()
    moving = [access for access in kernel.accesses if loop and loop[-1] in access.depends]
    if not moving or not all(access.is_sole for access in moving):
        return Vectors()
    for access in moving:
        if shared := common_run(run, _contiguous(kernel, access)):
            run = shared
        elif isinstance(access, Read) and (found := kernel.alignment(access, loop[-1])):
            run, staged[access] = loop[-1:], found
        else:
            return Vectors()
    needed = dict.fromkeys(size for found in staged.values() for size in found)
    needed |= dict.fromkeys(Const(n) for access in moving for n in gaps(kernel.state[access.tensor]))
    return Vectors(run, tuple(moving), tuple(staged), tuple(needed))


def gaps(tensor: Tensor) -> list[int]:
    """The offset of an input's example array, and each of its strides that is not a dense array's."""
    if (layout := tensor.given_layout) is None:
        return []
    dense = layout.contiguous_strides(tensor.memory_order, tensor.expanded)
    return [layout.offset, *(layout.strides[axis] for axis in dense if layout.strides[axis] != dense[axis])]


def _contiguous(kernel: Kernel, access: Access) -> Run:
    """The dimensions along which one copy can take it, in aligned vectors, if their sizes allow."""
    if not isinstance(access, Read) or access.dims is not None:
        return () if access.is_repeated else access.order
    source, reader = kernel.state[access.tensor], kernel.state[access.reader]
    assert reader.op
    if reader.op.values[0] != access.load or reader.op.reducer:
        return ()
    # The reader is a copy itself: a reshape of a dense array, or a gather of whole rows.
    load, places, dims = access.load, list(access.places), kernel.dims_of[reader.id]
    if reader.op.kind is OpKind.RESHAPE:
        is_dense = places == sorted(places) and not source.expanded
        return real(dims) if is_dense and load == aligned(source) else ()
    last = load.indices[places[-1]] if places else None
    if not isinstance(last, Mapped) or reader.root != reader.logical:
        return ()
    picking = [x.depends for x in kernel.reads if x.reader == reader.id and x is not access]
    picking += [frozenset(real(kernel.dims_of[id_])) for id_ in reader.producers if id_ in kernel.dims_of]
    picking += [frozenset(real(dims[x.axis] for x in by_stride(load.indices[at]))) for at in places[:-1]]
    return () if any(dims[last.axis] in used for used in picking) else real([dims[last.axis]])


def tune_width(nest: Nest, vectors: Vectors) -> int:
    """Declare the knob "vector". Its default is the widest that the hinted sizes allow."""
    most = H100.vector_bytes // max((x.itemsize for x in vectors.accesses), default=H100.vector_bytes)
    sizes = nest.kernel.size(vectors.run), *map(nest.kernel.hints.value, vectors.multiples)
    return nest.tune(vector=power_of_two(math.gcd(most, *sizes), 1, most))[0]


def vector_factor(kernel: Kernel, vectors: Vectors, width: int) -> Expr:
    """The factor to split by: `width` in the calls whose sizes it divides, and else 1."""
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
        return f"Each thread accesses a vector of {known} adjacent elements."
    return (
        f"Each thread accesses a vector of {width} adjacent elements, or fewer if the run-time sizes are "
        f"not divisible by {width}."
    )


def add_copies(nest: Nest, vectors: Vectors, factor: Expr) -> tuple[list[TensorId], Staged]:
    """Returns the copies to vectorize: those that take their readers' loops, and the staged ones."""
    if factor == ONE:
        return [], {}
    reads = [access for access in vectors.accesses if isinstance(access, Read)]
    plain: dict[tuple[TensorId, Dims, Dims, int], list[Read]] = {}
    for read in reads:
        if read.dims is not None and read not in vectors.staged:
            plain.setdefault((read.tensor, read.dims, read.stretched, read.pass_number), []).append(read)
    copies = [nest.cache_read(alike, _WIDE_LOAD.format(nest.name(id_))) for (id_, *_), alike in plain.items()]
    computed_by, staged = dict[TensorId, TensorId](), Staged()
    for write in (access for access in vectors.accesses if access not in reads):
        computed_by[write.tensor], copy = nest.cache_write(write, _WIDE_STORE.format(nest.name(write.tensor)))
        copies.append(copy)
    for read in reads:
        reader = computed_by.get(read.reader, read.reader)
        if read in vectors.staged and not _is_resize(nest.kernel.state[read.reader]):
            step = CacheRead(read.tensor, Memory.LOCAL, (reader,))
            copy = nest.builder.make(step, _WIDE_LOAD.format(nest.name(read.tensor)))
            staged[copy] = reader, read.places[-1]
        elif read.dims is None:
            copies.append(reader)
    return copies, staged


def _is_resize(tensor: Tensor) -> bool:
    """A slice or a pad can be the wide load itself."""
    return tensor.op is not None and tensor.op.kind in (OpKind.SLICE, OpKind.PAD)


def vectorize_and_inline(
    nest: Nest, copies: Iterable[TensorId], staged: Staged, reason: str | None = None
) -> None:
    """The last steps of a recipe. A staged copy can be placed only once its reader is inlined."""
    builder = nest.builder
    for id_ in copies:
        _vectorize(nest, id_, _innermost(builder.state[id_]))
    nest.inline(reason)
    for id_, (reader, last) in staged.items():
        reason = f"Each thread loads only the vector that it is about to use in {nest.name(reader)}."
        builder.do(ComputeAt(id_, reader, _innermost(builder.state[reader])), reason)
        places = range(len(builder.state[id_].loop))
        outer = [place for place in places if place != last]
        Loops(builder, id_, places).order(
            outer, "The contiguous axis goes innermost, so that it can be vectorized."
        )
        _vectorize(nest, id_, places[-1])


def _innermost(tensor: Tensor) -> int:
    return max(at for at, axis in enumerate(tensor.loop) if not tensor.axes[axis].is_broadcast)


def _vectorize(nest: Nest, copy: TensorId, axis: int) -> None:
    reason = f"{nest.name(copy)} copies each vector with one instruction."
    nest.builder.do(Parallelize(copy, axis, ParallelType.VECTORIZE), reason)
