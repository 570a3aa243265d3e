"""The domains of a fusion that no scheduler has touched, as nvFuser's passes and its segmenter print it.

Each tensor's loops are then its logical domain, and only the order of a permutation is left to work out.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice

from workbench.arith.evaluate import evaluate
from workbench.arith.expr import ZERO, as_int
from workbench.frontend.nvfuser.dump.draft import Draft
from workbench.frontend.nvfuser.dump.printed import Axes, Domains, Dump, ids
from workbench.ids import AxisId
from workbench.ir.domain import IterDomain
from workbench.ir_text import spellings

_MOST_ORDERS = 6  # a few are enough to show that there is a choice


def plain_domains(dump: Dump, draft: Draft) -> dict[str, Domains]:
    domains = {view.name: Domains.plain(view.loop) for view in dump.views()} | dump.domains
    numbers = {axis.id for view in dump.views() for axis in view.loop}
    for statement in dump.statements:
        view = statement.outputs[0]
        source = domains[statement.operands[0].name].visible if statement.operands else ()
        if view.name in dump.domains or not len(source) == len(view.loop) > 0:
            continue
        if statement.call.name == "scatter":
            axis = (as_int(statement.call.options.get("dim", ZERO)) or 0) % len(source)
            unprinted = replace(source[axis], id=AxisId(-(10**9) - view.number))
            domains[view.name] = Domains.of_scatter(view.loop, axis, unprinted)
        elif spellings.is_permutation(statement.call.name):
            root, *others = _likeliest_roots(source, view.loop, numbers)
            domains[view.name] = Domains(root, view.loop, view.loop)
            if others:
                draft.line, order = statement.line, [root.index(axis) for axis in view.loop]
                draft.assume(
                    view.name,
                    f"The dump lists no transforms, so it is assumed to be a permute with the order {order}.",
                )
    return domains


def _likeliest_roots(source: Axes, logical: Axes, taken: Collection[int]) -> list[Axes]:
    """The orders in which the logical axes may face those of the source.

    The root's axes were numbered in a run. A pass that replaces an extent gives that axis a later number,
    and leaves a gap in the run that no other tensor fills.
    """
    numbers = sorted(ids(logical))
    # A permutation is never in the order of its root, so such a run is of axes that were all replaced.
    is_renumbered = ids(logical) == list(range(numbers[0], numbers[0] + len(logical)))
    ranked: dict[Axes, tuple[int, ...]] = {}
    for first in range(numbers[0] - len(logical) + 1, numbers[0] + 1):
        places = {x.id - first: x for x in logical if x.id - first < len(logical) and not is_renumbered}
        kept = {at: axis for at, axis in places.items() if _misfit(axis, source[at]) < 2}
        gaps = sum(first + at in taken for at in range(len(logical)) if at not in kept)
        rest = sorted((axis for axis in logical if axis not in kept.values()), key=lambda axis: axis.id)
        for order in islice(_completed(kept, rest, source), _MOST_ORDERS):
            misfits = list(map(_misfit, order, source))
            cost = misfits.count(2), order == logical, misfits.count(1), gaps, -len(kept)
            ranked[order] = min(cost, ranked.get(order, cost))
    return [order for order, cost in ranked.items() if cost == min(ranked.values())]


def _completed(root: Mapping[int, IterDomain], rest: Sequence[IterDomain], source: Axes) -> Iterator[Axes]:
    """Each way to put the `rest` in the free places of `root`, starting with those that fit best."""
    free = [at for at in range(len(source)) if at not in root]
    if not free:
        yield tuple(root[at] for at in range(len(source)))
        return
    least, axis = min(((_misfit(x, source[at]), x) for x in rest for at in free), key=lambda pair: pair[0])
    for at in (at for at in free if _misfit(axis, source[at]) == least):
        yield from _completed({**root, at: axis}, [x for x in rest if x is not axis], source)


def _misfit(a: IterDomain, b: IterDomain) -> int:
    """0 for axes that look the same, 1 if they may be equal, and 2 if they cannot."""
    x, y = evaluate(a.size, {}), evaluate(b.size, {})
    if a.is_broadcast != b.is_broadcast or (x != y and None not in (x, y)):
        return 2
    return int(a.size != b.size and (x is None or y is None))
