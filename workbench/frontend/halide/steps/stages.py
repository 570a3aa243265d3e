"""The stages that a pipeline's outputs need, each with a formula that reads only images and other stages.

Halide computes a Func again in each stage of the consumer that it is placed in. A tensor has one place, so
each later stage gets copies of its own.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence, Set
from dataclasses import replace
from functools import cache, partial
from typing import Any

from workbench.analysis.dataflow import reachable
from workbench.arith.expr import Const, Expr, find, rewrite
from workbench.frontend.halide.language import (
    Access,
    Definition,
    Func,
    Image,
    Store,
    Undefined,
    Values,
    components,
    together,
)
from workbench.frontend.halide.model import Model

_MOST_STAGES = 300  # beyond that, what is shared stays at root

Stages = dict[Definition, Expr]


def needed(m: Model, outputs: Sequence[Func]) -> Stages:
    """Each stage comes after those that it reads, and those that its partners in `compute_with` read."""
    pairs = [(x.stage, x.partner.definition) for x in m.directives if x.partner and x.partner.definition]
    fused = {stage for pair in pairs for stage in pair}
    linked, ordered = cache(partial(_linked, fused)), Stages()

    def reads(stage: Definition, at: int) -> Iterator[tuple[Definition, int]]:
        formula = linked(stage)
        for read in find(Access, formula if isinstance(formula, Store) else components(formula)[at]):
            if isinstance(read.source, Definition):
                yield read.source, read.component

    @cache
    def pruned(stage: Definition) -> Expr:
        """A value of a tuple that nothing reads is left undefined."""
        if not isinstance(formula := linked(stage), Values):
            return formula
        return together(
            [x if (stage, at) in used else Undefined(x.dtype) for at, x in enumerate(formula.args)]
        )

    def partners(stage: Definition) -> list[Definition]:
        return [other for pair in pairs if stage in pair for other in pair if other in found]

    last = [func.definitions[-1] for func in outputs]
    results = [(stage, at) for stage in last for at in range(len(components(stage.formula)))]
    used = reachable(results, lambda value: reads(*value))
    found = {stage for stage, _ in used}
    pending, untried = [stage for stage in reversed(m.definitions) if stage in found], set(fused)
    while pending:
        group = reachable(pending[-1:], partners if pending[-1] in untried else lambda _: ())
        untried.discard(pending[-1])  # only once, since a text may fuse a stage with its own reader
        sources = [each for stage in group for each in producers(pruned(stage))]
        if waiting := [stage for stage in sources if stage not in ordered]:
            pending += waiting
        else:
            stage = pending.pop()
            ordered[stage] = pruned(stage)
    return _unshared(m, ordered)


def producers(formula: Expr) -> list[Definition]:
    return [read.source for read in find(Access, formula) if isinstance(read.source, Definition)]


def _linked(fused: Set[Definition], stage: Definition) -> Expr:
    def rule(part: Expr) -> Expr:
        if not isinstance(part, Access):
            return part
        if isinstance(
            part.source, Definition
        ):  # a constant start is no stage of its own, unless it is stored into or fused
            start = components(part.source.formula)[part.component]
            is_stored = any(isinstance(each.formula, Store) for each in (stage, part.source))
            return start if isinstance(start, Const) and not (is_stored or part.source in fused) else part
        source = _stand_in(part.source, stage.func)
        return replace(part, source=source.definitions[-1] if isinstance(source, Func) else source)

    load = stage.func.as_load
    is_direct = load and isinstance(load.source, Image) and _stand_in(load.source, stage.func) is load.source
    return load if load and is_direct and not stage.index else rewrite(stage.formula, rule)


def _stand_in(source: Func | Image, reader: Func) -> Func | Image:
    while reader not in source.wrappers.values():
        if (wrapper := source.wrappers.get(reader) or source.wrappers.get(None)) is None:
            break
        source = wrapper
    return source


def _unshared(m: Model, stages: Stages) -> Stages:
    """Consumers go first, since their copies may be hosts too."""
    seen: set[Func] = set()
    while host := next((s.func for s in reversed(stages) if s.index and s.func not in seen), None):
        seen.add(host)
        inside, taken = _inside(host, stages), set[Func]()
        for stage in (each for each in host.definitions if each in stages):
            used = _used(stage, inside, stages)
            is_factored = any(d.made and d.stage.func in used for d in m.directives)
            if not taken.intersection(used):
                taken.update(used)
            elif not is_factored and len(stages) < _MOST_STAGES:
                stages = _with_copies(m, stage, used, stages)
    return stages


def _inside(host: Func, stages: Stages) -> set[Func]:
    """The Funcs that are computed in the host's loops, and the inlined ones through which it reads them."""
    found = set[Func]()
    for stage, formula in stages.items():
        func: Func | None = stage.func
        if stage.func.is_inline and any(read.func in found for read in producers(formula)):
            found.add(stage.func)
        for _ in stages:  # a text may place two Funcs in each other
            if (func := func.computed[0].func if func and func.computed else None) in (host, None):
                break
        if func is host:
            found.add(stage.func)
    return found - {host}


def _used(stage: Definition, inside: set[Func], stages: Stages) -> list[Func]:
    read = reachable([stage], lambda reader: (x for x in producers(stages[reader]) if x.func in inside))
    return list(dict.fromkeys(each.func for each in read))[1:]


def _with_copies(m: Model, user: Definition, funcs: list[Func], stages: Stages) -> Stages:
    suffix = f"_at_{user.func.name}_s{user.index}"
    copies: dict[Any, Func] = {x: replace(x, name=x.name + suffix, number=next(m.numbers)) for x in funcs}
    twins = {stage: replace(stage, func=copy) for func, copy in copies.items() for stage in func.definitions}
    for func, copy in copies.items():
        copy.definitions = [twins[stage] for stage in func.definitions]
        copy.computed, copy.stored = (
            (replace(place[0], func=copies[place[0].func]), place[1])
            if place and place[0].func in copies
            else place
            for place in (func.computed, func.stored)
        )
    for each in [each for each in m.directives if each.stage in twins]:
        partner = each.partner and replace(
            each.partner, func=copies.get(each.partner.func, each.partner.func)
        )
        m.directives.append(replace(each, stage=twins[each.stage], partner=partner))

    def relinked(part: Expr) -> Expr:
        if isinstance(part, Access) and isinstance(part.source, Definition):
            return replace(part, source=twins.get(part.source, part.source))
        return part

    result: Stages = {}
    for stage, formula in stages.items():
        if stage is user:
            result |= {twins[s]: rewrite(f, relinked) for s, f in stages.items() if s in twins}
        result[stage] = rewrite(formula, relinked) if stage is user else formula
    return result
