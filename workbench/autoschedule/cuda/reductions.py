"""Reductions and normalisations. `TIDx` runs along memory, whether that is reduced or not."""

from dataclasses import dataclass, replace

from workbench.arith.expr import ONE, Expr
from workbench.autoschedule.cuda import epilogues, vectors
from workbench.autoschedule.epilogues import shared_row_bytes
from workbench.autoschedule.kernel import EpilogueKind, inner_run
from workbench.autoschedule.nest import Nest
from workbench.autoschedule.patterns import Run, is_along_terms, too_many_terms
from workbench.autoschedule.report import power_of_two
from workbench.ir.domain import ParallelType
from workbench.ir.tensor import Memory
from workbench.lower.device import H100
from workbench.schedule.primitives.loops import SetMemory

_SECTOR_THREADS = H100.sector_bytes // 4  # so many cover a sector of floats, even with no vectors
_ENOUGH_BLOCKS = H100.resident_threads // 512
_FEWEST_TURNS = 8  # of a thread, for a further block to pay
_KEPT_VECTORS = 4  # that a thread of a normalisation holds in registers
_MOST_ROWS = 128  # of threads, in a block that has `_SECTOR_THREADS` in each
_MOST_PARTIAL_RESULTS = 256  # of a column, each from one block
_AXIS_TYPES = {"results": "iteration", "terms": "reduction"}


@dataclass(frozen=True, slots=True)
class _Launch:
    """The threads along memory, the rows of threads, and the blocks that share the terms of each result.

    With `blocks`, that many take turns at the results. Otherwise there are as many as the results need.
    """

    is_along_terms: bool
    threads_x: int
    threads_y: int
    bands: int = 1
    blocks: int = 1


def reduction(nest: Nest) -> None:
    """Give the results to the blocks. Neighbouring threads take the terms or the results, as memory has them.

    In a sum of rows, 64 threads share each row, and a block takes two:

    >>> f = wb.Fusion()
    >>> x = f.input("x", (1024, 1024))
    >>> y = f.output(wb.sum(x, [1], name="y"))
    >>> _ = f.auto_schedule("cuda")
    >>> y
    y[iblockIdx.x10{512}, ithreadIdx.y11{2}, rS8{4}, rthreadIdx.x9{64}, rS7{4}]
    """
    kernel, along_terms = nest.kernel, is_along_terms(nest.kernel)
    # Where runs of terms are short, a thread runs through the others alone, and a warp takes several results.
    inner = inner_run(kernel.order, kernel.reduced)
    is_short = along_terms and 1 < kernel.size(inner) < H100.warp
    has_whole_rows = kernel.broadcast_back or kernel.epilogues_of(EpilogueKind.COLUMNS)
    serial = kernel.reduced[: -len(inner)] if is_short and not has_whole_rows else ()
    dims = {"results": kernel.kept, "outer_terms": serial, "terms": kernel.reduced[len(serial) :]}
    found = vectors.find_vectors(kernel, dims["terms" if along_terms else "results"])
    if (wide := epilogues.wide_after_reshapes(kernel, found.run)) is None:
        found, wide = vectors.Vectors(), []
    width = vectors.tune_width(nest, replace(found, accesses=(*found.accesses, *wide)))
    launch = _tune_launch(nest, serial)
    factor = vectors.vector_factor(kernel, found, width)
    copies, staged = vectors.add_copies(nest, found, factor)
    _fork_results(nest)
    _shape(nest, launch, dims, found.run, factor, width)
    copies += epilogues.follow_reshapes(nest, wide, factor)
    epilogues.add_partial_results(nest, nest.shaped[0].depth("blocks", "results", "y"))
    reason = (
        "After inlining, the persistent buffers (values needed again after a reduction) stay in registers, "
        "so the inputs are read only once."
    )
    is_kept = kernel.broadcast_back and not kernel.space.passes
    vectors.vectorize_and_inline(nest, copies, staged, reason if is_kept else None)
    _finish_rows(nest, launch, width)
    epilogues.finish_columns(nest, launch.threads_x, launch.threads_y)


def _fork_results(nest: Nest) -> None:
    """An output that all the threads of a result need, such as a mean, stays in their registers too."""
    for access in (access for access in nest.kernel.writes if not nest.kernel.has_terms(access.tensor)):
        tensor = nest.builder.state[access.tensor]
        if tensor.id in nest.builder.state.output_ids and nest.kernel.is_read_inside(tensor):
            reason = (
                f"One thread stores {tensor.name}, while its consumers use the value in "
                "registers and need not wait for that store."
            )
            nest.cache_write(access, reason)


def _shape(nest: Nest, launch: _Launch, dims: dict[str, Run], run: Run, factor: Expr, width: int) -> None:
    """Make the loops. The group of `dims` that lies along memory ends in `run`, which has the vectors."""
    along, across = ("terms", "results") if launch.is_along_terms else ("results", "terms")
    of_results, of_terms = ("y", "x") if launch.is_along_terms else ("x", "y")
    threads_x, threads_y, bands, blocks = launch.threads_x, launch.threads_y, launch.bands, launch.blocks
    run = run if factor != ONE else ()
    dims = dims | {along: dims[along][: len(dims[along]) - len(run)]}
    for loops in nest.references():
        loops.group("The iteration axes go outside the reduction axes.", **dims, neighbours=run)
        loops.split("neighbours", factor, "vector", vectors.describe_factor(factor, width))
        loops.merge([along, "neighbours"], along, f"The {_AXIS_TYPES[along]} axes are merged into one loop.")
        reason = f"{threads_x} threads handle adjacent elements of the {_AXIS_TYPES[along]} axis."
        loops.split(along, threads_x, "x", reason)
        reason = f"The block also has {threads_y} threads along the {_AXIS_TYPES[across]} axis."
        loops.split(across, threads_y, "y", reason)
        reason = "The serial reduction loops of a thread are merged into one."
        loops.merge(["outer_terms", "terms"], "terms", reason)
        reason = (
            f"There are too few outputs to fill a GPU, so each reduction is divided among {bands} blocks."
        )
        loops.split("terms", bands, "bands", reason, inner=False)
        reason = (
            f"The grid is limited to {blocks} blocks, "
            "because each block stores a partial result for every column."
        )
        loops.split("results", blocks, "blocks", reason, inner=False)
        order = ["blocks", "results", of_results, "bands", "terms", of_terms, "vector"]
        reason = "This loop order keeps a thread's accumulators in registers throughout its reduction loop."
        loops.order(order, reason)
        reason = "The outputs are distributed over the blocks."
        loops.bind("blocks" if blocks > 1 else "results", ParallelType.BIDX, reason)
        reason = "Each block computes a partial result, and these are combined after a grid sync."
        loops.bind("bands", ParallelType.BIDY, reason)
        reason = "Adjacent threads read adjacent addresses, so the loads are coalesced."
        loops.bind("x", ParallelType.TIDX, reason)
        loops.bind("y", ParallelType.TIDY, f"The {_AXIS_TYPES[across]} axis is distributed over TIDy.")


def _finish_rows(host: Nest, launch: _Launch, most: int) -> None:
    """The threads that normalised a row go on to the epilogues that read it. `most` limits their vectors."""
    for epilogue in host.kernel.epilogues_of(EpilogueKind.ROWS):
        kernel, nest = epilogue.kernel, Nest(host.builder, epilogue.kernel, {})
        for id_ in (id_ for id_ in epilogue.sources if host.builder.state[id_].memory is not Memory.SHARED):
            reason = (
                "The row goes in shared memory, because threads read elements of it "
                "that other threads computed."
            )
            nest.builder.do(SetMemory(id_, Memory.SHARED), reason)
        within = tuple(dim for dim in kernel.order if dim not in epilogue.rows)
        found = vectors.find_vectors(kernel, within)
        width = min(vectors.tune_width(nest, found), most)
        factor = vectors.vector_factor(kernel, found, width)
        copies, staged = vectors.add_copies(nest, found, factor)
        _shape(nest, launch, {"results": epilogue.rows, "terms": within}, found.run, factor, width)
        vectors.vectorize_and_inline(nest, copies, staged)


def _tune_launch(nest: Nest, serial: Run) -> _Launch:
    kernel, width, warp, most = nest.kernel, nest.knobs["vector"].default, H100.warp, H100.max_threads
    terms, results = kernel.size(kernel.reduced), kernel.size(kernel.kept)
    has_columns = bool(kernel.epilogues_of(EpilogueKind.COLUMNS))
    keeps_terms = has_columns or (kernel.broadcast_back and not too_many_terms(kernel))
    if along_terms := is_along_terms(kernel):
        pieces = terms / kernel.size(serial) / width
        wanted = pieces / (_KEPT_VECTORS // 2 if has_columns else _KEPT_VECTORS)
        wanted = min(max(wanted, min(pieces, warp)), most if keeps_terms else 256)
        along = power_of_two(pieces if serial else wanted, 1, most)
        block = power_of_two(min(along.default * results, 512 if has_columns else 128), warp, most)
        blocks = results / max(block.default // along.default, 1)
        turns = kernel.size(serial) if serial else pieces / along.default
    elif keeps_terms:
        # A long column leaves room for only as many threads across as fill a sector with their vectors.
        narrowest = (
            max(_SECTOR_THREADS // width, 2) if terms > _KEPT_VECTORS * _MOST_ROWS else _SECTOR_THREADS
        )
        wanted = terms / _KEPT_VECTORS if terms > 2 * _KEPT_VECTORS else 1
        rows = power_of_two(wanted, 1, most // narrowest).default
        along = power_of_two(min(results / width, max(256 // rows, narrowest)), 1, most)
        block = power_of_two(along.default * rows, warp, most)
    else:
        run = kernel.size(inner_run(kernel.order, kernel.kept) or kernel.kept) / width
        along = power_of_two(min(run, warp) if terms > warp else min(results, 256), 1, most)
        block = power_of_two(min(along.default * terms, 256), warp, most)
        blocks, turns = results / width / along.default, terms / max(block.default // along.default, 1)
    threads_x, threads = nest.tune(threads_x=along, threads=block)
    threads_y = max(threads // threads_x, 1)
    while threads_y > 1 and threads_y * shared_row_bytes(kernel, kernel.epilogues) > H100.shared_bytes // 2:
        threads_y //= 2
    launch = _Launch(along_terms, threads_x, threads_y)
    if has_columns:
        knob = power_of_two(min(blocks / _KEPT_VECTORS, _MOST_PARTIAL_RESULTS), 2, 1024)
        return replace(launch, blocks=nest.tune(blocks=knob)[0])
    if keeps_terms:
        return launch
    wanted = min(_ENOUGH_BLOCKS / max(blocks, 1), turns // _FEWEST_TURNS)
    [bands] = nest.tune(blocks_per_result=power_of_two(wanted if wanted >= 2 else 1, 1, 1024))
    return replace(launch, bands=bands)
