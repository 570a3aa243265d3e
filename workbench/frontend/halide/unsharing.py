"""A Func that is placed in a consumer with updates is computed anew in each stage that uses it.

A tensor has one place, so each later stage gets copies of its own.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from workbench.arith.expr import Expr, rewrite
from workbench.frontend.halide.directives import Factor
from workbench.frontend.halide.language import Access, Definition, Func, Level, Origin
from workbench.frontend.halide.model import Model
from workbench.frontend.halide.stages import producers

_MOST_STAGES = 300  # beyond that, what is shared stays at root

Stages = dict[Definition, Expr]


def unshared(m: Model, stages: Stages) -> Stages:
    """Consumers go first, since their copies may be hosts too."""
    seen: set[Func] = set()
    while host := next((s.func for s in reversed(stages) if s.index and s.func not in seen), None):
        seen.add(host)
        inside, taken = _inside(host, stages), set[Func]()
        for stage in (each for each in host.definitions if each in stages):
            used = _used(stage, inside, stages)
            is_factored = any(isinstance(d, Factor) and d.stage.func in used for d in m.directives)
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
    pending = [stage]
    for reader in pending:
        pending += {
            read: None for read in producers(stages[reader]) if read.func in inside and read not in pending
        }
    return list(dict.fromkeys(each.func for each in pending[1:]))


def _with_copies(m: Model, user: Definition, funcs: list[Func], stages: Stages) -> Stages:
    suffix = f"_at_{user.func.name}_s{user.index}"
    copies = {func: replace(func, name=func.name + suffix, number=next(m.numbers)) for func in funcs}
    twins = {stage: replace(stage, func=copy) for func, copy in copies.items() for stage in func.definitions}
    for func, copy in copies.items():
        copy.definitions = [twins[stage] for stage in func.definitions]
        copy.computed, copy.stored = _moved(func.computed, copies), _moved(func.stored, copies)
    m.directives += [replace(each, stage=twins[each.stage]) for each in m.directives if each.stage in twins]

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


def _moved(place: tuple[Level, Origin] | None, copies: Mapping[Func, Func]) -> tuple[Level, Origin] | None:
    if place and (host := place[0].func) and host in copies:
        return replace(place[0], func=copies[host]), place[1]
    return place
