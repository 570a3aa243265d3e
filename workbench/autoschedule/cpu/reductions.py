"""Reductions and normalisations. The vector lanes run along memory: over the terms, or over the results."""

from workbench.autoschedule.cost import cost, must_be_stored
from workbench.autoschedule.cpu.pointwise import ENOUGH_TASKS, contiguous_run
from workbench.autoschedule.cpu.processor import processor
from workbench.autoschedule.iteration_space import real
from workbench.autoschedule.kernel import inner_run
from workbench.autoschedule.nest import Label, Loops, Nest
from workbench.autoschedule.patterns import Run
from workbench.autoschedule.report import among, power_of_two
from workbench.ids import TensorId
from workbench.ir.domain import ParallelType
from workbench.schedule.primitives.loops import MergeAxes
from workbench.schedule.rewrites.compute_inline import ComputeInline
from workbench.schedule.rewrites.rfactor import RFactor

_SMALLEST_TASK = 1 << 16  # elements, for a further task to pay
_VECTOR = 8  # fewer elements are not worth a vector, however wide the registers are
_IN_REGISTERS = 64  # so many partial results
_WIDEST_WINDOW = 64
_LONGEST_STRETCH = 4096
_PAGE = 1024  # elements; shorter rows are best read one after another


def reduction(nest: Nest) -> None:
    """Give the results to the cores, and the loop that runs along memory to the vector lanes.

    In a sum of rows the lanes hold 16 neighbouring terms, of 4 rows at once:

    >>> f = wb.Fusion()
    >>> x = f.input("x", (1024, 1024))
    >>> y = f.output(wb.sum(x, [1], name="y"))
    >>> _ = f.auto_schedule("cpu", knobs={"lanes": 16})
    >>> y
    y[iblockIdx.x6{256}, rS4{64}, iS7{4}, rthreadIdx.x5{16}]
    """
    kernel = nest.kernel
    results, terms = contiguous_run(kernel, kernel.kept), contiguous_run(kernel, kernel.reduced)
    around = inner_run(kernel.order[: -len(results)], kernel.reduced)  # the terms just outside the results
    is_plain = all(read.dims is not None for read in kernel.reads)
    is_wide = not (kernel.broadcast_back or kernel.reduces_innermost)
    enough_terms = _WIDEST_WINDOW if any(map(kernel.is_window, kernel.reads)) else 2 * _VECTOR
    fewest_around = _PAGE if is_wide else 4 * _VECTOR
    is_along_terms = kernel.reduces_innermost and kernel.size(terms) >= min(
        kernel.size(results), enough_terms
    )
    if kernel.broadcast_back and kernel.reduces_innermost and not is_along_terms:
        _deinterleave(nest)
    elif kernel.broadcast_back:
        _recompute_from_memory(nest)
    if is_along_terms:
        _along_terms(nest, terms)
    elif is_plain and kernel.size(results) < _VECTOR and kernel.size(around) >= fewest_around:
        _along_both(nest, results, around)
    else:
        _along_results(nest, results, terms, is_wide)
    reason = (
        "After inlining, a persistent buffer (values needed again after a reduction) holds one row, "
        "which stays in the cache."
    )
    nest.inline(reason if kernel.broadcast_back else None)


def _lanes(vectors: int) -> int:
    """The lanes of so many vector registers. Narrow ones go in pairs, to span a cache line."""
    return vectors * max(processor().register_lanes, _VECTOR)


def _recompute_from_memory(nest: Nest) -> None:
    """Keep no row that is a step or two from an operand's row, since that is in the cache too."""
    kernel = nest.kernel
    stored = {access.tensor for access in kernel.writes}

    def is_whole_row(id_: TensorId) -> bool:
        return id_ in nest.dims_of and kernel.has_terms(id_)

    for id_ in [id_ for id_ in nest.dims_of if is_whole_row(id_) and id_ not in stored]:
        tensor = nest.builder.state[id_]
        is_kept = len(tensor.consumers) > 1 and not must_be_stored(nest.builder.state, tensor)
        is_plain = all(access.dims is not None for access in kernel.reads if access.reader == id_)
        if is_kept and is_plain and cost(tensor) <= 2 and not any(map(is_whole_row, tensor.producers)):
            reason = f"Recomputing {tensor.name} is cheaper than keeping a row of it in a persistent buffer."
            nest.builder.do(ComputeInline(id_), reason)
            del nest.dims_of[id_]


def _along_terms(nest: Nest, terms: Run) -> None:
    kernel = nest.kernel
    results, run = kernel.size(kernel.kept), kernel.size(terms)
    has_siblings = any(total.siblings for total in kernel.reductions)
    is_large = results >= 4 * ENOUGH_TASKS and run > 4 * _VECTOR
    is_plain_sum = is_large and not (kernel.broadcast_back or has_siblings)
    widest = _lanes(2 if is_plain_sum or has_siblings else 4)
    [lanes] = nest.tune(lanes=power_of_two(min(run, widest), 1, _IN_REGISTERS))
    [rows] = nest.tune(rows=power_of_two(4 if is_plain_sum else 1, 1, 8))
    bands = _bands(nest, -(-results // nest.knobs["rows"].default))
    for loops in nest.references():
        _group(nest, loops, (), terms)
        loops.split("terms", lanes, "lanes", f"{lanes} adjacent elements are reduced at once, in SIMD lanes.")
        reason = f"{rows} rows are read at once, which uses more of the memory bandwidth."
        loops.split("results", rows, "rows", reason)
        order = [*_share_terms(nest, loops, terms, bands), "rows", "lanes"]
        loops.order(
            order,
            "The lanes go inside the reduction loop, so that each lane accumulates its own partial result.",
        )
        loops.bind("lanes", ParallelType.TIDX, "On a CPU, the TIDx loop runs in SIMD lanes.")


def _along_results(nest: Nest, results: Run, terms: Run, is_wide: bool) -> None:
    """Where it can, a task keeps partial results for a long stretch of a row, so as to read it in order."""
    run = nest.kernel.size(results)
    wanted = min(run, _LONGEST_STRETCH if is_wide else _lanes(4))
    choices = power_of_two(1, 1, _LONGEST_STRETCH if is_wide else _IN_REGISTERS).choices
    [lanes] = nest.tune(lanes=among(wanted, (*choices, wanted)))
    at_once = power_of_two(min(nest.kernel.size(terms), 4), 1, 16)
    [batch] = nest.tune(terms_at_once=at_once) if is_wide else [1]
    bands = _bands(nest, nest.kernel.size(nest.kernel.kept) // run * -(-run // wanted))
    for loops in nest.references():
        _group(nest, loops, results, terms)
        reason = f"{lanes} adjacent outputs are accumulated together, in SIMD lanes."
        loops.split("neighbours", lanes, "lanes", reason)
        reason = "The outer loops are merged into one loop over parallel tasks."
        loops.merge(["results", "neighbours"], "results", reason)
        reason = (
            f"Each accumulator takes {batch} elements at a time, "
            f"from {batch} sequential streams through memory."
        )
        loops.split("terms", batch, "batch", reason, inner=False)
        order = [*_share_terms(nest, loops, terms, bands), "lanes", "batch"]
        reason = "The loop over adjacent outputs goes inside the reduction loop, and runs in SIMD lanes."
        loops.order(order, reason)


def _deinterleave(nest: Nest) -> None:
    """Read short rows once, into a copy in which the lanes are neighbours. That takes shuffles."""
    reads = [x for x in nest.kernel.reads if x.dims is not None and x.is_sole and nest.kernel.spans(x)]
    for first in {(x.tensor, x.dims): x for x in reads}.values():
        alike = [x for x in reads if (x.tensor, x.dims) == (first.tensor, first.dims)]
        if len(alike) > 1:
            reason = (
                f"The rows of {nest.name(first.tensor)} are cached, "
                "so that they are shuffled into SIMD lanes only once."
            )
            nest.cache_read(alike, reason)


def _along_both(nest: Nest, results: Run, terms: Run) -> None:
    """One loop runs over both terms and results, which takes partial results for each of those terms."""
    kernel = nest.kernel
    [count] = nest.tune(terms_side_by_side=power_of_two(_VECTOR, 2, 32))
    bands = _bands(nest, kernel.size(kernel.kept) // kernel.size(results))
    for loops in nest.references():
        _group(nest, loops, results, terms)
        reason = (
            f"There are too few adjacent outputs to fill a SIMD vector, so a vector also spans {count} "
            "elements of the reduction axis."
        )
        loops.split("terms", count, "side", reason)
        order = [*_share_terms(nest, loops, terms, bands), "side", "neighbours"]
        loops.order(order, "The innermost loops follow the memory order.")
    first, side = nest.shaped[0].depth("results", "bands"), nest.shaped[0].depth("side") - 1
    whole = [id_ for id_, dims in nest.dims_of.items() if set(real(dims)) == set(kernel.order)]
    for total in kernel.reductions:
        reason = "The rfactor gives each SIMD lane its own partial result."
        nest.builder.do(RFactor(total.id, tuple(range(first, side))), reason)
        partials = nest.builder.results
        nest.dims_of.update(dict.fromkeys(partials, nest.dims_of[total.id]))
        whole = [*(id_ for id_ in whole if id_ not in (total.id, *total.siblings)), *partials]
    reason = "These two loops are contiguous in memory, so they are merged into one that runs in SIMD lanes."
    for id_ in whole:
        nest.builder.do(MergeAxes(id_, side), reason)


def _bands(nest: Nest, tasks: int) -> int:
    """How many tasks share the terms of each result, given how many the results alone would make."""
    kernel = nest.kernel
    worthwhile = min(kernel.size(kernel.order) // tasks // _SMALLEST_TASK, kernel.size(kernel.reduced) // 64)
    knob = power_of_two(min(ENOUGH_TASKS // tasks, worthwhile), 1, 256)
    return 1 if kernel.broadcast_back else nest.tune(tasks_per_result=knob)[0]


def _group(nest: Nest, loops: Loops, neighbours: Run, terms: Run) -> None:
    """Make the loops "results", "neighbours" and "terms". Any other terms keep loops of their own."""
    others = [dim for dim in nest.kernel.kept if dim not in neighbours]
    reason = "The iteration axes go outside the reduction axes."
    loops.group(reason, results=others, neighbours=neighbours, terms=terms)
    loops.bind("results", ParallelType.BIDX, "The outputs are distributed over the CPU cores.")


def _share_terms(nest: Nest, loops: Loops, terms: Run, bands: int) -> list[Label]:
    """Split the terms among so many tasks. Returns the loops that go outside the vector lanes, in order."""
    outer = [dim for dim in nest.kernel.reduced if dim not in terms]
    shared = next((dim for dim in outer if nest.kernel.size([dim]) >= bands), "terms")
    reason = (
        f"There are too few outputs to occupy the cores, so each reduction is divided among {bands} tasks."
    )
    loops.split(shared, bands, "bands", reason, inner=False)
    reason = "Each task computes a partial result, and a final pass combines them."
    loops.bind("bands", ParallelType.BIDY, reason)
    return ["results", "bands", *outer, "terms"]
