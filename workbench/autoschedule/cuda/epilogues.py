"""How each kind of epilogue runs on the blocks and threads of its reduction's kernel."""

import math
from collections.abc import Iterable, Sequence

from workbench.arith.expr import Expr, as_int
from workbench.autoschedule.cuda import vectors
from workbench.autoschedule.iteration_space import real
from workbench.autoschedule.kernel import Access, EpilogueKind, Kernel
from workbench.autoschedule.nest import Nest
from workbench.autoschedule.patterns import Run
from workbench.ids import TensorId
from workbench.ir.domain import ParallelType
from workbench.ir.tensor import Memory
from workbench.lower.device import H100
from workbench.schedule.builder import ScheduleBuilder
from workbench.schedule.policies.loop_domains import Direction, ScheduleLoopDomainsBy
from workbench.schedule.policies.propagate import ParallelizeLike, Propagate, ScheduleLoopDomainsLike
from workbench.schedule.primitives.loops import Parallelize, SetMemory
from workbench.schedule.rewrites.rfactor import RFactor


def wide_after_reshapes(host: Kernel, run: Run) -> list[Access] | None:
    """The accesses behind reshapes that can be vectors along `run`. None if a full-sized one cannot."""
    found: list[Access] = []
    for epilogue in host.epilogues_of(EpilogueKind.RESHAPED):
        kernel, before = epilogue.kernel, real(host.dims_of[epilogue.sources[0]])
        if not run or run[-1] not in before:
            continue
        after = next(real(kernel.dims_of[x.reader]) for x in kernel.reads if x.tensor in epilogue.sources)
        for access in (x for x in kernel.accesses if x.tensor not in epilogue.sources):
            if before[-len(run) :] == run and _is_dense_along(kernel, access, after):
                found.append(access)
            elif kernel.spans(access):
                return None
    return found


def _is_dense_along(kernel: Kernel, access: Access, dims: Run) -> bool:
    """Whether it runs through all of `dims` in order, or through the last few in whole vectors."""
    is_plain = access.dims is not None and access.is_sole and not access.is_repeated
    if not is_plain or not access.order or vectors.gaps(kernel.state[access.tensor]):
        return False
    length = math.prod(as_int(kernel.extent(dim)) or 1 for dim in access.order)
    is_whole = len(access.order) == len(dims) or length % H100.vector_bytes == 0
    return is_whole and dims[-len(access.order) :] == access.order


def follow_reshapes(nest: Nest, wide: Sequence[Access], factor: Expr) -> list[TensorId]:
    """Undo each reshape in the loops of all that follows it. Returns the copies to vectorize."""
    builder, copies = nest.builder, []
    for epilogue in nest.kernel.epilogues_of(EpilogueKind.RESHAPED):
        part, source = Nest(builder, epilogue.kernel, {}), epilogue.sources[0]
        own = tuple(x for x in epilogue.kernel.accesses if any(x is access for access in wide))
        copies += vectors.add_copies(part, vectors.Vectors(accesses=own), factor)[0]
        tensors = tuple(sorted(part.dims_of))
        whole = tuple(id_ for id_ in tensors if len(real(part.dims_of[id_])) == len(part.kernel.order))
        reason = f"A reshape moves no data, so the tensors after it keep the loops of {nest.name(source)}."
        for view in [builder.state[id_] for id_ in tensors if source in builder.state[id_].producers]:
            for transform in reversed(view.history(view.logical)):
                builder.do(ScheduleLoopDomainsBy(whole, transform.outputs[:1], Direction.BACKWARD), reason)
        builder.do(ScheduleLoopDomainsLike(whole, source, update_only=True), reason)
        builder.do(ScheduleLoopDomainsLike(tensors, source), reason)
        _bind_alike(builder, source, tensors, whole)
        nest.followers += tensors
    return copies


def _bind_alike(
    builder: ScheduleBuilder, source: TensorId, tensors: tuple[TensorId, ...], whole: Iterable[TensorId]
) -> None:
    """`ParallelizeLike` misses a loop that a split has cut back into an axis that the reshape merged."""
    reason, model = (
        "The same parallel types keep each element in the thread that computed it.",
        builder.state[source],
    )
    builder.do(ParallelizeLike(source, selected=tensors), reason)
    for tensor in (builder.state[id_] for id_ in whole):
        pairs = zip(model.domain(model.loop), tensor.domain(tensor.loop), strict=False)
        for place, (ours, theirs) in enumerate(pairs if len(tensor.loop) == len(model.loop) else ()):
            if ours.parallel is not theirs.parallel:
                builder.do(Parallelize(tensor.id, place, ours.parallel), reason)


def add_partial_results(nest: Nest, row_loops: int) -> None:
    """Let each block reduce its own rows. The first `row_loops` loops run over rows, starting with BIDx."""
    builder = nest.builder
    for epilogue in nest.kernel.epilogues_of(EpilogueKind.COLUMNS):
        for total in epilogue.kernel.reductions:
            [source] = total.producers
            reason = (
                f"{total.name} distributes the rows over the blocks in the same way as {nest.name(source)}."
            )
            builder.do(Propagate(source, row_loops, (total.id,)), reason)
            reason = f"Each block reduces its own rows for {total.name} while they are still in registers."
            partial = builder.make(RFactor(total.id, tuple(range(1, row_loops))), reason)
            reason = "Each thread keeps a partial result for each of its columns."
            builder.do(Propagate(source, selected=(partial,)), reason)
            builder.do(ParallelizeLike(source, selected=(partial,)), reason)
            builder.do(
                SetMemory(partial, Memory.GLOBAL),
                "The partial results go in global memory, because other blocks read them after a grid sync.",
            )
            nest.followers.append(partial)


def finish_columns(host: Nest, threads_x: int, threads_y: int) -> None:
    """Combine the blocks' partial results. The columns are now distributed over the blocks."""
    for epilogue in host.kernel.epilogues_of(EpilogueKind.COLUMNS):
        kernel, nest = epilogue.kernel, Nest(host.builder, epilogue.kernel, {})
        blocks = kernel.reduced[0]
        for total in kernel.reductions:  # the rfactor has left it one reduction axis
            nest.dims_of[total.id] = (blocks, *nest.dims_of[total.id][len(kernel.reduced) :])
        for loops in nest.references():
            reason = "The column axes go outside the reduction over the blocks' partial results."
            loops.group(reason, columns=kernel.kept)
            loops.split("columns", threads_x, "x", f"{threads_x} threads handle adjacent columns.")
            reason = f"The partial results of each column are divided among {threads_y} threads."
            loops.split(blocks, threads_y, "y", reason)
            loops.bind("columns", ParallelType.BIDX, "The columns are distributed over the blocks.")
            reason = "Adjacent threads read adjacent addresses, so the loads are coalesced."
            loops.bind("x", ParallelType.TIDX, reason)
            reason = "The threads along TIDy each reduce a share of the partial results."
            loops.bind("y", ParallelType.TIDY, reason)
        nest.inline()
