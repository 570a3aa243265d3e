"""Reductions and normalisations. The vector lanes run along memory: over the terms, or over the results."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial

from workbench.autoschedule.cpu.pointwise import contiguous_run
from workbench.autoschedule.kernels import Kernel
from workbench.autoschedule.recipes.knobs import Knob, Values, among, power_of_two
from workbench.autoschedule.recipes.loops import Label, Loops
from workbench.autoschedule.recipes.nest import Nest
from workbench.autoschedule.segmenter.iteration_space import Dim, real
from workbench.autoschedule.segmenter.recompute_cost import must_be_stored, own_cost
from workbench.ir.domain import ParallelType
from workbench.ir.op import TensorId
from workbench.schedule.primitives.loops import MergeAxes
from workbench.schedule.rewrites.compute_inline import ComputeInline
from workbench.schedule.rewrites.rfactor import RFactor

_ENOUGH_TASKS = 16
_SMALLEST_TASK = 1 << 16  # elements, for a further task to pay
_VECTOR = 8
_IN_REGISTERS = 64  # so many partial results
_WIDEST_WINDOW = 64
_LONGEST_STRETCH = 4096
_PAGE = 1024  # elements; shorter rows are best read one after another


def _runs(kernel: Kernel) -> tuple[tuple[Dim, ...], tuple[Dim, ...]]:
    """The results that are neighbours in memory, and the terms that are."""
    return contiguous_run(kernel, kernel.kept), contiguous_run(kernel, kernel.reduced)


def _terms_round_results(kernel: Kernel) -> tuple[Dim, ...]:
    """Those that come next in memory after neighbouring results, if every read is plain."""
    is_plain = all(access.dims is not None for access in kernel.reads)
    return kernel.run(kernel.order[: -len(_runs(kernel)[0])], kernel.reduced) if is_plain else ()


def _lanes_are_terms(kernel: Kernel) -> bool:
    if not kernel.reduces_innermost:
        return False
    results, terms = map(kernel.size, _runs(kernel))
    both = {*kernel.kept[-1:], *kernel.reduced[-1:]}
    is_window = any(x.dims is None and set(x.order[-2:]) == both for x in kernel.reads)
    return terms >= min(results, _WIDEST_WINDOW if is_window else 2 * _VECTOR)


def knobs(kernel: Kernel) -> Mapping[str, Knob]:
    found, tasks = _knobs_along_terms(kernel) if _lanes_are_terms(kernel) else _knobs_along_results(kernel)
    if kernel.broadcast_back:
        return found
    terms = kernel.size(kernel.reduced)
    bands = min(_ENOUGH_TASKS // tasks, kernel.size(kernel.order) // tasks // _SMALLEST_TASK, terms // 64)
    return found | {"tasks_per_result": power_of_two(bands, 1, 256)}


def _knobs_along_terms(kernel: Kernel) -> tuple[dict[str, Knob], int]:
    """With the number of tasks that the results make."""
    results, run = kernel.size(kernel.kept), kernel.size(_runs(kernel)[1])
    has_siblings = any(total.siblings for total in kernel.reductions)
    is_plain_sum = (
        not (kernel.broadcast_back or has_siblings) and results >= 4 * _ENOUGH_TASKS and run > 4 * _VECTOR
    )
    rows = power_of_two(4 if is_plain_sum else 1, 1, 8)
    widest = 2 * _VECTOR if is_plain_sum or has_siblings else 4 * _VECTOR
    lanes = power_of_two(min(run, widest), 1, _IN_REGISTERS)
    return {"lanes": lanes, "rows": rows}, -(-results // rows.default)


def _knobs_along_results(kernel: Kernel) -> tuple[dict[str, Knob], int]:
    """Where it can, a task keeps partial results for a long stretch of a row, so as to read it in order."""
    run, terms = map(kernel.size, _runs(kernel))
    is_wide = not (kernel.broadcast_back or kernel.reduces_innermost)
    if is_wide and run < _VECTOR and kernel.size(_terms_round_results(kernel)) >= _PAGE:
        return {"terms_side_by_side": power_of_two(_VECTOR, 2, 32)}, kernel.size(kernel.kept) // run
    wanted = min(run, _LONGEST_STRETCH if is_wide else 4 * _VECTOR)
    choices = power_of_two(1, 1, _LONGEST_STRETCH if is_wide else _IN_REGISTERS).choices
    found = {"lanes": among(wanted, (*choices, wanted))}
    if is_wide:
        found["terms_at_once"] = power_of_two(min(terms, 8 if wanted >= _PAGE else 4), 1, 16)
    return found, kernel.size(kernel.kept) // run * -(-run // wanted)


def schedule(nest: Nest, values: Values) -> None:
    kernel = nest.kernel
    if kernel.broadcast_back:
        _recompute_from_memory(nest)
    if "terms_side_by_side" in values:
        _fill_lanes(nest, nest.spread(partial(_along_both, kernel, values)))
    else:
        nest.spread(partial(_along_terms if _lanes_are_terms(kernel) else _along_results, kernel, values))
    if kernel.broadcast_back:
        nest.inline("What is needed again after a reduction is kept for one row, which stays in the cache.")
    else:
        nest.inline()


def _recompute_from_memory(nest: Nest) -> None:
    """Keep no row that is a step or two from an operand's row, since that is in the cache too."""
    kernel = nest.kernel
    stored = {access.tensor for access in kernel.writes}

    def is_whole_row(id_: TensorId) -> bool:
        return id_ in nest.dims_of and not set(kernel.reduced).isdisjoint(nest.dims_of[id_])

    for id_ in [id_ for id_ in nest.dims_of if is_whole_row(id_) and id_ not in stored]:
        tensor = nest.draft.state[id_]
        is_kept = len(tensor.consumers) > 1 and not must_be_stored(nest.draft.state, tensor)
        is_plain = all(access.dims is not None for access in kernel.reads if access.reader == id_)
        if is_kept and is_plain and own_cost(tensor) <= 2 and not any(map(is_whole_row, tensor.producers)):
            reason = f"Computing {tensor.name} again costs less than keeping a row of it."
            nest.draft.do(ComputeInline(id_), reason)
            del nest.dims_of[id_]


def _along_terms(kernel: Kernel, values: Values, loops: Loops) -> None:
    lanes, rows = values["lanes"], values.get("rows", 1)
    outer_terms = _grouped(kernel, loops, (), _runs(kernel)[1])
    loops.split("terms", lanes, "lanes", f"{lanes} neighbouring terms are added side by side.")
    loops.split("results", rows, "rows", f"{rows} rows are read at once, which keeps the memory busier.")
    _share_terms(kernel, values, loops, outer_terms)
    order: list[Label] = ["results", "bands", *outer_terms, "terms", "rows", "lanes"]
    loops.order(order, "Each lane keeps its partial result while it runs through its terms.")
    loops.bind("lanes", ParallelType.TIDX, "On a CPU, threads become vector lanes.")


def _along_results(kernel: Kernel, values: Values, loops: Loops) -> None:
    lanes, batch = values["lanes"], values.get("terms_at_once", 1)
    outer_terms = _grouped(kernel, loops, *_runs(kernel))
    loops.split("neighbours", lanes, "lanes", f"{lanes} neighbouring results are worked on side by side.")
    loops.merge(["results", "neighbours"], "results", "One loop over all the tasks.")
    loops.split("terms", batch, "batch", f"A partial result takes {batch} terms each time that it is loaded.")
    _share_terms(kernel, values, loops, outer_terms)
    order: list[Label] = ["results", "bands", *outer_terms, "terms", "lanes", "batch"]
    loops.order(order, "The results go inside the terms, and become vector lanes.")


def _along_both(kernel: Kernel, values: Values, loops: Loops) -> None:
    count = values["terms_side_by_side"]
    outer_terms = _grouped(kernel, loops, _runs(kernel)[0], _terms_round_results(kernel))
    loops.split(
        "terms", count, "side", f"The results alone would not fill a vector, so it spans {count} terms."
    )
    _share_terms(kernel, values, loops, outer_terms)
    order: list[Label] = ["results", "bands", *outer_terms, "terms", "side", "neighbours"]
    loops.order(order, "The innermost loops follow memory.")


def _fill_lanes(nest: Nest, loops: Loops) -> None:
    """One loop runs over both terms and results, which takes partial results for each of those terms."""
    kernel, side = nest.kernel, loops.labels.index("side")
    whole = [id_ for id_, dims in nest.dims_of.items() if set(real(dims)) == set(kernel.order)]
    for total in kernel.reductions:
        assert total.op
        factored = tuple(range(loops.depth("results", "bands"), side))
        nest.draft.do(RFactor(total.id, factored), "Each lane keeps a partial result of its own.")
        partials = nest.draft.state.results
        nest.dims_of.update(dict.fromkeys(partials, nest.dims_of[total.id]))
        whole = [*(id_ for id_ in whole if id_ not in total.op.outputs), *partials]
    for id_ in whole:
        nest.draft.do(MergeAxes(id_, side), "These two loops are one run in memory, and become vector lanes.")


def _grouped(kernel: Kernel, loops: Loops, neighbours: tuple[Dim, ...], terms: tuple[Dim, ...]) -> list[Dim]:
    """Leaves the loops "results", "neighbours" and "terms". Gives the terms that are not merged in."""
    others = [dim for dim in kernel.kept if dim not in neighbours]
    why = "The results go outside, and the terms of each inside."
    loops.group(why, results=others, neighbours=neighbours, terms=terms)
    loops.bind("results", ParallelType.BIDX, "The cores share out the results.")
    return [dim for dim in kernel.reduced if dim not in terms]


def _share_terms(kernel: Kernel, values: Values, loops: Loops, outer_terms: list[Dim]) -> None:
    bands = values.get("tasks_per_result", 1)
    shared = next((dim for dim in outer_terms if kernel.size([dim]) >= bands), "terms")
    reason = f"The results are too few for the cores, so {bands} tasks share the terms of each."
    loops.split(shared, bands, "bands", reason, inner=False)
    loops.bind(
        "bands", ParallelType.BIDY, "Each task leaves a partial result, and a last pass combines them."
    )
