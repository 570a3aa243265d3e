"""Reductions and normalisations. `TIDx` runs along memory, whether that is reduced or not."""

from workbench.arith.expr import ONE
from workbench.autoschedule.cuda import vectors
from workbench.autoschedule.kernel import Kernel, inner_run
from workbench.autoschedule.nest import Nest
from workbench.autoschedule.patterns import Run
from workbench.autoschedule.report import power_of_two
from workbench.ir.domain import ParallelType
from workbench.lower.device import H100

_SECTOR_THREADS = H100.sector_bytes // 4  # so many cover a sector of floats, even with no vectors
_ENOUGH_BLOCKS = H100.resident_threads // 512
_FEWEST_TURNS = 8  # of a thread, for a further block to pay
_KEPT_VECTORS = 4  # that a thread of a normalisation holds in registers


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
    kernel, is_along_terms = nest.kernel, _is_along_terms(nest.kernel)
    # Where runs of terms are short, a thread runs through the others alone, and a warp takes several results.
    inner = inner_run(kernel.order, kernel.reduced)
    is_short = is_along_terms and 1 < kernel.size(inner) < H100.warp and not kernel.broadcast_back
    serial = kernel.reduced[: -len(inner)] if is_short else ()
    along, across = ("terms", "results") if is_along_terms else ("results", "terms")
    dims = {"results": kernel.kept, "outer_terms": serial, "terms": kernel.reduced[len(serial) :]}
    found = vectors.find_vectors(kernel, dims[along])
    width = vectors.tune_width(nest, found)
    threads_x, threads_y, bands = _tune_launch(nest, serial)
    factor = vectors.vector_factor(kernel, found, width)
    copies, staged = vectors.add_copies(nest, found, factor)
    run = found.run if factor != ONE else ()
    dims[along] = dims[along][: len(dims[along]) - len(run)]
    of_results, of_terms = ("y", "x") if is_along_terms else ("x", "y")
    for loops in nest.references():
        loops.group("The results go outside, and the terms of each inside.", **dims, neighbours=run)
        loops.split("neighbours", factor, "vector", vectors.describe_factor(factor, width))
        loops.merge([along, "neighbours"], along, f"One loop for the {along}, however the axes divide them.")
        loops.split(along, threads_x, "x", f"{threads_x} threads take neighbouring {along}.")
        loops.split(across, threads_y, "y", f"{threads_y} rows of threads fill the block.")
        loops.merge(["outer_terms", "terms"], "terms", "One loop for all the terms of a thread.")
        reason = f"The results are too few to fill a GPU, so {bands} blocks share the terms of each."
        loops.split("terms", bands, "bands", reason, inner=False)
        order = ["results", of_results, "bands", "terms", of_terms, "vector"]
        loops.order(order, "A thread keeps its partial results in registers while it runs through its terms.")
        loops.bind("results", ParallelType.BIDX, "The blocks share out the results.")
        reason = "Each block leaves a partial result, and a last pass combines them."
        loops.bind("bands", ParallelType.BIDY, reason)
        loops.bind("x", ParallelType.TIDX, "Neighbouring threads read neighbouring memory.")
        loops.bind("y", ParallelType.TIDY, f"Each row of threads takes its own {across}.")
    reason = "What is needed again after a reduction stays in registers, so memory is read once."
    vectors.vectorize_and_inline(nest, copies, staged, reason if kernel.broadcast_back else None)


def _is_along_terms(kernel: Kernel) -> bool:
    """Whether neighbouring threads take neighbouring terms. In a short sliding window they take results."""
    slides = bool(kernel.kept) and any(kernel.is_window(x) and kernel.rereads(x) for x in kernel.reads)
    is_short = kernel.size(kernel.reduced[-1:]) < min(kernel.size(kernel.kept), H100.warp)
    return kernel.reduces_innermost and not (slides and is_short)


def _tune_launch(nest: Nest, serial: Run) -> tuple[int, int, int]:
    """The threads along memory, the rows of threads, and the blocks that share the terms of each result."""
    kernel, width, warp, most = nest.kernel, nest.knobs["vector"].default, H100.warp, H100.max_threads
    terms, results = kernel.size(kernel.reduced), kernel.size(kernel.kept)
    if _is_along_terms(kernel):
        pieces = terms / kernel.size(serial) / width
        wanted = min(max(pieces / _KEPT_VECTORS, min(pieces, warp)), most if kernel.broadcast_back else 256)
        along = power_of_two(pieces if serial else wanted, 1, most)
        block = power_of_two(min(along.default * results, 128), warp, most)
        blocks = results / max(block.default // along.default, 1)
        turns = kernel.size(serial) if serial else pieces / along.default
    elif kernel.broadcast_back:
        rows = power_of_two(terms / _KEPT_VECTORS if terms > 2 * _KEPT_VECTORS else 1, 1, 128).default
        along = power_of_two(min(results / width, max(256 // rows, _SECTOR_THREADS)), 1, most)
        block = power_of_two(along.default * rows, warp, most)
    else:
        run = kernel.size(inner_run(kernel.order, kernel.kept) or kernel.kept) / width
        along = power_of_two(min(run, warp) if terms > warp else min(results, 256), 1, most)
        block = power_of_two(min(along.default * terms, 256), warp, most)
        blocks, turns = results / width / along.default, terms / max(block.default // along.default, 1)
    (threads_x, threads), bands = nest.tune(threads_x=along, threads=block), 1
    if not kernel.broadcast_back:
        wanted = min(_ENOUGH_BLOCKS / max(blocks, 1), turns // _FEWEST_TURNS)
        [bands] = nest.tune(blocks_per_result=power_of_two(wanted if wanted >= 2 else 1, 1, 1024))
    return threads_x, max(threads // threads_x, 1), bands
