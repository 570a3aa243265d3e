"""Epilogues: iteration spaces that run in the kernel of a reduction, though their loops are not its own.

The segmenter makes a copy of what such a space reads from the reduction's space, and notes it as a handover.
This module finds the candidates beforehand, and decides afterwards whether each handover can stay in the
kernel. Here the slices read other elements of a row than the normalisation's thread holds:

>>> f = wb.Fusion()
>>> weights = wb.softmax(f.input("x", (64, 256)))
>>> y = f.output(wb.slice(weights, [0, 0], [64, 128]) * wb.slice(weights, [0, 128], [64, 256]))
>>> [kernel.scheduler for kernel in f.auto_schedule("cuda").kernels]
['normalisation']
"""

import graphlib
from collections.abc import Collection, Mapping, Sequence

from workbench.analysis.allocation_order import is_product
from workbench.analysis.dataflow import upstream
from workbench.autoschedule.cost import SizeHints
from workbench.autoschedule.iteration_space import Dim, is_reduction, only_load, real
from workbench.autoschedule.kernel import Epilogue, EpilogueKind, Kernel, Read
from workbench.autoschedule.patterns import Run, choose, crossing, is_along_terms, too_many_terms
from workbench.ids import TensorId
from workbench.ir.op import Mapped, OpKind, Position
from workbench.ir.state import State
from workbench.ir.tensor import Tensor
from workbench.lower.device import H100
from workbench.ops.builder import aligned

_MOST_COLUMNS = 1 << 14  # whose partial sums a block keeps in registers, beside its row
_HOSTS = ("normalisation", "inner reduction", "outer reduction")


def after_reductions(state: State) -> set[TensorId]:
    """The tensors that could share a reduction's loops, since no view lies between it and them."""
    found: set[TensorId] = set()
    for tensor in state.live:
        earlier = (state[id_] for id_ in tensor.producers if id_ in found)
        if not is_product(tensor) if is_reduction(tensor) else any(only_load(x, tensor) for x in earlier):
            found.add(tensor.id)
    return found


def column_reductions(state: State, hints: SizeHints) -> set[TensorId]:
    """The reductions over leading axes whose data another reduction reduces over all the other axes.

    In the backward pass of a layer norm, these are the gradients of the weight and the bias.
    """

    def sizes(tensor: Tensor, is_reduced: bool) -> list[int]:
        axes = (axis for axis in tensor.domain(tensor.logical) if not axis.is_broadcast)
        return [hints.size(axis.extent) for axis in axes if axis.is_reduction == is_reduced]

    def data(tensor: Tensor) -> set[TensorId]:
        return {x for x in upstream(state, tensor.id) if hints.elements(state[x]) == hints.points(tensor)}

    reductions = [t for t in state.live if is_reduction(t) and t.visible and not is_product(t)]
    return {
        outer.id
        for outer in reductions
        if outer.logical[-len(outer.visible) :] == outer.visible and _is_simple(state, outer)
        for inner in reductions
        if (sizes(inner, True), sizes(inner, False)) == (sizes(outer, False), sizes(outer, True))
        and inner.logical[-1] not in inner.visible
        and not data(inner).isdisjoint(data(outer))
    }


def _is_simple(state: State, total: Tensor) -> bool:
    """Whether it only reduces one tensor, so that an rfactor can split it in two."""
    assert total.op
    return len(total.producers) == 1 and total.op.expressions == (aligned(state[total.producers[0]]),)


def with_epilogues(
    kernels: Sequence[Kernel], handovers: Collection[TensorId]
) -> tuple[list[Kernel], set[TensorId]]:
    """The kernels that are no epilogues, in running order, and the handovers that cannot stay in a kernel."""
    kernel_of = {id_: kernel for kernel in kernels for id_ in kernel.dims_of}
    needs = {k: {kernel_of[x.tensor] for x in k.reads if x.tensor in kernel_of} for k in kernels}
    refused: set[TensorId] = set()
    for kernel in kernels:
        if not (sources := {read.tensor for read in kernel.reads if read.tensor in handovers}):
            continue
        host = kernel_of[min(sources)]
        is_fed = sources == {read.tensor for read in kernel.reads if read.tensor in host.dims_of}
        epilogue = _epilogue(host, kernel, tuple(sorted(sources))) if is_fed and host in needs else None
        if epilogue and (merged := _merged(needs, host, kernel)):
            needs = merged
            host.epilogues.append(epilogue)
        else:
            refused |= sources
    for host in needs:
        host.keep_handovers()
    is_changed = len(needs) < len(kernels)
    return list(graphlib.TopologicalSorter(needs).static_order() if is_changed else kernels), refused


def with_scalars(kernels: Sequence[Kernel]) -> list[Kernel]:
    """Arithmetic on scalar inputs, such as a batch norm's count of batches, runs in the last other kernel."""

    def is_scalar(kernel: Kernel) -> bool:
        inputs = (kernel.state[read.tensor] for read in kernel.reads)
        is_alone = not kernel.space.later_readers and all(t.is_input and not t.logical for t in inputs)
        return is_alone and not any(tensor.logical or tensor.is_cut for tensor in kernel.tensors)

    if not (others := [kernel for kernel in kernels if not is_scalar(kernel)]):
        return list(kernels)
    others[-1].epilogues += [Epilogue(EpilogueKind.SCALARS, x, ()) for x in kernels if x not in others]
    return others


def _merged(
    needs: Mapping[Kernel, set[Kernel]], host: Kernel, epilogue: Kernel
) -> dict[Kernel, set[Kernel]] | None:
    """What each kernel waits for once these two are one. None if a third must run between them."""
    merged = {k: {host if x is epilogue else x for x in earlier} for k, earlier in needs.items()}
    merged[host] |= merged.pop(epilogue) - {host}
    try:
        graphlib.TopologicalSorter(merged).prepare()
    except graphlib.CycleError:
        return None
    return merged


def _epilogue(host: Kernel, kernel: Kernel, sources: tuple[TensorId, ...]) -> Epilogue | None:
    if choose(host)[0] not in _HOSTS or choose(kernel)[0] == "ordered" or kernel.attached:
        return None
    reads = [read for read in kernel.reads if read.tensor in sources]
    has_whole_rows = is_along_terms(host) and not too_many_terms(host)
    is_on_gpu = host.target == "cuda"  # a CPU has a recipe only for rows
    if kernel.reductions:
        fits = is_on_gpu and has_whole_rows and _reduces_columns(host, kernel, reads)
        return Epilogue(EpilogueKind.COLUMNS, kernel, sources) if fits else None
    if is_on_gpu and all(_is_only_reshaped(host, kernel, read) for read in reads):
        return Epilogue(EpilogueKind.RESHAPED, kernel, sources)
    rows = _rows(host, kernel, reads) if has_whole_rows and host.broadcast_back else None
    if rows is None or crossing(kernel) or kernel.innermost(kernel.order) in (*rows, None):
        return None
    epilogue = Epilogue(EpilogueKind.ROWS, kernel, sources, rows)
    return epilogue if shared_row_bytes(host, [*host.epilogues, epilogue]) <= H100.shared_bytes // 2 else None


def shared_row_bytes(host: Kernel, epilogues: Sequence[Epilogue]) -> int:
    """The shared memory that one row takes on its way to these epilogues."""
    shared = {id_ for each in epilogues if each.kind is EpilogueKind.ROWS for id_ in each.sources}
    lengths = {id_: host.size(set(host.reduced).intersection(host.dims_of[id_])) for id_ in shared}
    return sum(length * host.state[id_].dtype.itemsize for id_, length in lengths.items())


def _reduces_columns(host: Kernel, kernel: Kernel, reads: Sequence[Read]) -> bool:
    """Whether it reduces just the host's rows, and does nothing else for each of them."""
    totals = {total.id for total in kernel.reductions}
    if set(filter(kernel.has_terms, kernel.dims_of)) != totals or {x.reader for x in reads} != totals:
        return False
    for read in reads:
        ours, theirs = read.dims or (None,), host.dims_of[read.tensor]
        if None in ours or len(ours) != len(host.order):
            return False
        if any((a in kernel.reduced) != (b in host.kept) for a, b in zip(ours, theirs, strict=True)):
            return False
    return host.size(host.reduced) <= _MOST_COLUMNS


def _is_only_reshaped(host: Kernel, kernel: Kernel, read: Read) -> bool:
    """Whether the kernel has one point for each element of a reshape, and runs along memory as the host."""
    reader, source = kernel.state[read.reader], kernel.state[read.tensor]
    if not (reader.op and reader.op.kind is OpKind.RESHAPE and read.load == aligned(source)):
        return False
    before, after = real(host.dims_of[source.id]), real(kernel.dims_of[reader.id])
    if set(after) != set(kernel.order) or set(before) not in (set(host.order), set(host.kept)):
        return False
    order = [dim for dim in host.order if dim in before]
    is_last = host.innermost(order) == host.innermost(before)
    stays_last = kernel.innermost(kernel.order) == kernel.innermost(after)
    return not source.expanded and (is_last == stays_last or not host.has_terms(source.id))


def _rows(host: Kernel, kernel: Kernel, reads: Sequence[Read]) -> Run | None:
    """The kernel's dimension for each of the host's `kept` ones, if every read stays within its own row."""
    found = {tuple(_facing(host, kernel, read, dim) for dim in host.kept) for read in reads}
    rows = real(found.pop())
    return rows if not found and len(set(rows)) == len(host.kept) else None


def _facing(host: Kernel, kernel: Kernel, read: Read, dim: Dim) -> Dim | None:
    """The kernel's dimension that runs in step with one of the host's in this read, if any does."""
    reader, dims = kernel.state[read.reader], host.dims_of[read.tensor]
    index = read.load.indices[dims.index(dim)] if dim in dims else None
    if not isinstance(index, Mapped | Position) or reader.root[index.axis] not in reader.logical:
        return None
    own = kernel.dims_of[reader.id][reader.logical.index(reader.root[index.axis])]
    return own if own is not None and host.hints.are_equal(host.extent(dim), kernel.extent(own)) else None
