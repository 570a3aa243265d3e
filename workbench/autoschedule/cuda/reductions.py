"""Reductions and normalisations. `TIDx` runs along memory, whether that is reduced or not."""

from __future__ import annotations

from collections.abc import Mapping

from workbench.arith.expr import ONE
from workbench.autoschedule.cuda.vectors import (
    Vectors,
    add_copies,
    describe_factor,
    find_vectors,
    place_staged,
    vector_factor,
    vectorize,
    width_knob,
)
from workbench.autoschedule.kernels import Kernel
from workbench.autoschedule.recipes.knobs import Knob, Values, power_of_two
from workbench.autoschedule.recipes.loops import Loops
from workbench.autoschedule.recipes.nest import Nest
from workbench.autoschedule.segmenter.iteration_space import Dim
from workbench.ir.domain import ParallelType

_WARP = 32
_SECTOR_THREADS = 8  # so many cover a sector, even with no vectors
_ENOUGH_BLOCKS = 512
_FEWEST_TURNS = 8  # of a thread, for a further block to pay
_KEPT_VECTORS = 4  # that a thread of a normalisation holds in registers


def _is_along_terms(kernel: Kernel) -> bool:
    """Not over a short window that slides, where neighbouring results read neighbouring memory too."""
    both = {*kernel.kept[-1:], *kernel.reduced[-1:]}
    slides = any(
        x.dims is None
        and len(both) == 2
        and set(x.order[-2:]) == both
        and kernel.size(x.depends) > kernel.size(kernel.state[x.tensor].visible)
        for x in kernel.reads
    )
    is_short = kernel.size(kernel.reduced[-1:]) < min(kernel.size(kernel.kept), _WARP)
    return kernel.reduces_innermost and not (slides and is_short)


def _vectors(kernel: Kernel) -> Vectors:
    terms = kernel.reduced[len(_apart(kernel)) :]
    return find_vectors(kernel, terms if _is_along_terms(kernel) else kernel.kept)


def _apart(kernel: Kernel) -> tuple[Dim, ...]:
    """The terms that a thread runs through alone, so that a warp takes short runs of several results."""
    run = kernel.run(kernel.order, kernel.reduced)
    is_short = _is_along_terms(kernel) and 1 < kernel.size(run) < _WARP and not kernel.broadcast_back
    return kernel.reduced[: -len(run)] if is_short else ()


def knobs(kernel: Kernel) -> Mapping[str, Knob]:
    width = width_knob(kernel, _vectors(kernel))
    terms, results = kernel.size(kernel.reduced), kernel.size(kernel.kept)
    if apart := _apart(kernel):
        turns = float(kernel.size(apart))
        along = power_of_two(terms / turns / width.default, 1, 1024)
        threads = power_of_two(min(along.default * results, 128), 32, 1024)
        blocks = results / max(threads.default // along.default, 1)
    elif _is_along_terms(kernel):
        pieces = terms / width.default
        most = 1024 if kernel.broadcast_back else 256
        along = power_of_two(min(max(pieces / _KEPT_VECTORS, min(pieces, 32)), most), 1, 1024)
        threads = power_of_two(min(along.default * results, 128), 32, 1024)
        blocks = results / max(threads.default // along.default, 1)
        turns = pieces / along.default
    elif kernel.broadcast_back:
        rows = power_of_two(terms / _KEPT_VECTORS if terms > 2 * _KEPT_VECTORS else 1, 1, 128).default
        along = power_of_two(min(results / width.default, max(256 // rows, _SECTOR_THREADS)), 1, 1024)
        threads = power_of_two(along.default * rows, 32, 1024)
    else:
        run = kernel.size(kernel.run(kernel.order, kernel.kept) or kernel.kept) / width.default
        along = power_of_two(min(run if terms > 32 else results, 32 if terms > 32 else 256), 1, 1024)
        threads = power_of_two(min(along.default * terms, 256), 32, 1024)
        blocks = results / width.default / along.default
        turns = terms / max(threads.default // along.default, 1)
    found = {"vector": width, "threads_x": along, "threads": threads}
    if kernel.broadcast_back is None:
        wanted = min(_ENOUGH_BLOCKS / max(blocks, 1), turns // _FEWEST_TURNS)
        found["blocks_per_result"] = power_of_two(wanted if wanted >= 2 else 1, 1, 1024)
    return found


def schedule(nest: Nest, values: Values) -> None:
    kernel, vectors = nest.kernel, _vectors(nest.kernel)
    factor = vector_factor(kernel, vectors, values["vector"])
    copies = add_copies(nest, vectors, factor)
    is_along_terms, apart = _is_along_terms(kernel), _apart(kernel)
    along, across = ("terms", "results") if is_along_terms else ("results", "terms")
    dims = {"results": kernel.kept, "outer_terms": apart, "terms": kernel.reduced[len(apart) :]}
    run = vectors.run if factor != ONE else ()
    dims[along] = dims[along][: len(dims[along]) - len(run)]
    threads_x = values["threads_x"]
    threads_y = max(values["threads"] // threads_x, 1)
    if is_along_terms:
        order = ("results", "y", "bands", "terms", "x", "vector")
    else:
        order = ("results", "x", "bands", "terms", "y", "vector")

    def shape(loops: Loops) -> None:
        loops.group("The results go outside, and the terms of each inside.", **dims, neighbours=run)
        loops.split("neighbours", factor, "vector", describe_factor(factor, values["vector"]))
        loops.merge([along, "neighbours"], along, f"One loop for the {along}, however the axes divide them.")
        loops.split(along, threads_x, "x", f"{threads_x} threads take neighbouring {along}.")
        loops.split(across, threads_y, "y", f"{threads_y} rows of threads fill the block.")
        loops.merge(["outer_terms", "terms"], "terms", "One loop for all the terms of a thread.")
        bands = values.get("blocks_per_result", 1)
        reason = f"The results are too few to fill a GPU, so {bands} blocks share the terms of each."
        loops.split("terms", bands, "bands", reason, inner=False)
        loops.order(order, "A thread keeps its partial results in registers while it runs through its terms.")
        loops.bind("results", ParallelType.BIDX, "The blocks share out the results.")
        loops.bind(
            "bands", ParallelType.BIDY, "Each block leaves a partial result, and a last pass combines them."
        )
        loops.bind("x", ParallelType.TIDX, "Neighbouring threads read neighbouring memory.")
        loops.bind("y", ParallelType.TIDY, f"Each row of threads takes its own {across}.")

    nest.spread(shape)
    vectorize(nest, copies.in_step)
    if kernel.broadcast_back:
        nest.inline("What is needed again after a reduction stays in registers, so memory is read once.")
    else:
        nest.inline()
    place_staged(nest, copies)
