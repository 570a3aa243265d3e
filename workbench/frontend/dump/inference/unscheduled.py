"""The domains of a fusion that no scheduler has touched, as nvFuser's passes and its segmenter print it.

Each tensor's loops are then its logical domain, and only the order of a permutation is left to work out.
"""

from __future__ import annotations

from collections.abc import Collection

from workbench.arith.evaluate import evaluate
from workbench.frontend.dump.draft import Draft
from workbench.frontend.dump.printed import Axes, Domains, Dump
from workbench.ir.domain import IterDomain
from workbench.ir_text import spellings


def plain_domains(dump: Dump, draft: Draft) -> dict[str, Domains]:
    domains = {view.name: Domains(view.loop, view.loop, view.loop) for view in dump.views()} | dump.domains
    numbers = {axis.id for view in dump.views() for axis in view.loop}
    for statement in dump.statements:
        view = statement.outputs[0]
        if view.name in dump.domains or not spellings.is_permutation(statement.call.name):
            continue
        source = domains[statement.operands[0].name].visible if statement.operands else ()
        if len(source) == len(view.loop) > 0:
            root, *others = _likeliest_roots(source, view.loop, numbers)
            domains[view.name] = Domains(root, view.loop, view.loop)
            if others:
                draft.line, order = statement.line, [root.index(axis) for axis in view.loop]
                draft.assume(view.name, f"The dump lists no transforms, so it permutes by {order}.")
    return domains


def _likeliest_roots(source: Axes, logical: Axes, taken: Collection[int]) -> list[Axes]:
    """The orders in which the logical axes may face those of the source.

    The root's axes were numbered in a run. A pass that replaces an extent gives that axis a later number,
    and leaves a gap in the run that no other tensor fills.
    """
    axes = sorted(logical, key=lambda axis: axis.id)
    ranked: dict[Axes, tuple[int, ...]] = {}
    for first in range(axes[0].id - len(axes) + 1, axes[0].id + 1):
        places = {axis.id - first: axis for axis in axes if axis.id - first < len(axes)}
        kept = {at: axis for at, axis in places.items() if _misfit(axis, source[at]) < 2}
        gaps = sum(first + at in taken for at in range(len(axes)) if at not in kept)
        root = dict(kept)
        rest = [axis for axis in axes if axis not in kept.values()]
        for most in range(3):  # equal extents first, then those that may be equal
            for axis in list(rest):
                free = (at for at in range(len(axes)) if at not in root and _misfit(axis, source[at]) <= most)
                if (at := next(free, None)) is not None:
                    root[at] = axis
                    rest.remove(axis)
        order = tuple(root[at] for at in range(len(axes)))
        misfits = list(map(_misfit, order, source))
        cost = misfits.count(2), gaps, misfits.count(1), order == logical, -len(kept)
        ranked[order] = min(cost, ranked.get(order, cost))
    return [order for order, cost in ranked.items() if cost == min(ranked.values())]


def _misfit(a: IterDomain, b: IterDomain) -> int:
    """0 for axes that look the same, 1 if they may be equal, and 2 if they cannot."""
    x, y = evaluate(a.size, {}), evaluate(b.size, {})
    if a.is_broadcast != b.is_broadcast or (x != y and None not in (x, y)):
        return 2
    return int(a.size != b.size and (x is None or y is None))
