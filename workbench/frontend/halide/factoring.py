"""`rfactor`, which does an update in two stages so that the first can run in parallel.

Of a plain reduction it is a step of the schedule. Any other update, such as a histogram or one of a tuple,
is rewritten here as Halide rewrites it. With `u` in place of `r.y`, `f(g(r.x, r.y)) += 1` becomes:

    f_intm(x, u) = 0;  f_intm(g(r.x, u), u) += 1;  f(x) += f_intm(x, r.y)
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from workbench.arith.expr import Call, Expr, as_int, find, substitute
from workbench.diagnostics import Error
from workbench.frontend.halide.arithmetic import binary, constant, literal
from workbench.frontend.halide.defining import define
from workbench.frontend.halide.language import (
    Access,
    Assignment,
    Definition,
    Directive,
    Func,
    Range,
    RDom,
    Reduction,
    RVar,
    Var,
    components,
    invalid,
    together,
)
from workbench.frontend.halide.model import Model
from workbench.frontend.halide.operands import accesses
from workbench.frontend.halide.updates import SYMBOLS, reads_of, reduction_of, update
from workbench.frontend.interp.values import out_of_scope
from workbench.ir.op import Reducer

_RESHAPING = ("split", "fuse", "rename")


class _Loops:
    """An update's loops after its directives so far, innermost first, and its RVars in terms of them."""

    def __init__(self, m: Model, stage: Definition, domain: RDom) -> None:
        self.order = list(stage.order)
        self.ranges = {var.name: var.range for var in domain.vars}
        self.values: dict[Expr, Expr] = {var: RVar(var.name) for var in domain.vars}
        self.guards: list[Expr] = []
        self.others: list[Directive] = []  # those that change pure loops, or say how a loop runs
        for directive in (x for x in m.directives if x.stage is stage and x.loops and not x.branch):
            named = directive.loops[: {"split": 1, "rename": 1, "fuse": 2}.get(directive.kind)]
            if missing := [name for name in named if name not in self.order]:
                raise invalid(f"There is no loop {m.label(missing[0])} in this update of {stage.func.name}.")
            if directive.kind == "reorder":
                moved = iter(named)
                self.order = [next(moved) if name in named else name for name in self.order]
            elif directive.kind in _RESHAPING:
                self._reshape(directive, named)
            else:
                self.others.append(directive)

    def _reshape(self, directive: Directive, old: Sequence[str]) -> None:
        new, ranges = directive.loops[len(old) :], [self.ranges.pop(x) for x in old if x in self.ranges]
        self.order = [x for name in self.order for x in (new[::-1] if name == old[0] else {name} - {*old})]
        if not ranges:
            self.others.append(directive)
            return
        if len(ranges) < len(old):
            raise out_of_scope("an rfactor after an RVar is fused with a Var")
        (first, extent), made, zero = ranges[0], RVar(new[0]), literal(0)
        if directive.kind == "split":
            factor = directive.factor
            offset, tiles = made * factor + RVar(new[1]), binary("/", binary("+", extent, factor) - 1, factor)
            values, ranges = [offset + first], [Range(zero, tiles), Range(zero, factor)]
            guards = [] if as_int(binary("%", extent, factor)) == 0 else [offset < extent]
        elif directive.kind == "fuse":
            values = [binary("%", made, extent) + first, binary("/", made, extent) + ranges[1].min]
            ranges, guards = [Range(zero, binary("*", extent, ranges[1].extent))], []
        else:
            values, guards = [made], []
        moves = dict(zip(map(RVar, old), values, strict=True))
        self.values = {var: substitute(value, moves) for var, value in self.values.items()}
        self.guards = [*(substitute(guard, moves) for guard in self.guards), *guards]
        self.ranges.update(zip(new, ranges, strict=True))

    def domain(self, m: Model, names: Sequence[str]) -> RDom:
        """With no RVars it has one point, and so can still hold conditions."""
        ranges = [self.ranges[name] for name in names] or [Range(literal(0), literal(1))]
        return RDom(m.fresh("r"), ranges, names=tuple(names))

    def give_to(self, m: Model, stage: Definition, names: Mapping[str, str]) -> None:
        """Schedule a stage likewise. `names` has the loops that it has, each with its name there."""
        reorder = Directive(stage, m.origin, "reorder", tuple(names[x] for x in self.order if x in names))
        m.directives += [replace(each, stage=stage) for each in self.others if each.kind in _RESHAPING]
        m.directives.append(reorder)
        m.directives += [
            replace(each, stage=stage, loops=(names[each.loops[0]],))
            for each in self.others
            if each.kind not in _RESHAPING and each.loops[0] in names
        ]


def rfactor(m: Model, stage: Definition, kept: Mapping[str, Var]) -> Func:
    """`kept` has the Var of the new Func that stands for each of these RVars."""
    func, written = stage.func, stage.written
    made = m.func(f"{func.name}_intm", is_helper=True, factored_from=func)
    if written and written.domain and not any(each.made and each.stage is stage for each in m.directives):
        loops = _Loops(m, stage, written.domain)
        if missing := [name for name in kept if name not in loops.ranges]:
            raise invalid(f"{m.label(missing[0])} is not an RVar of this update of {func.name}.")
        reduced = [var for each in find(Reduction, stage.formula) for var in each.over]
        touched = [var for var, x in loops.values.items() if any(r.name in kept for r in find(RVar, x))]
        if not touched or not set(touched) <= set(reduced):
            _rewrite(m, stage, written, made, kept, loops)
            return made
    made.args, made.is_factored = [*func.args, *kept.values()], True
    made.dtype, made.rank = stage.formula.dtype, len(made.args)
    made.definitions = [Definition(made, at, m.origin, constant(0, made.dtype), [], []) for at in range(2)]
    pairs = tuple(name for old, new in kept.items() for name in (old, new.name))
    m.directives.append(Directive(stage, m.origin, "rfactor", pairs, made=made))
    return made


def _rewrite(
    m: Model, stage: Definition, written: Assignment, made: Func, kept: Mapping[str, Var], loops: _Loops
) -> None:
    func, added, conditions = stage.func, list(kept.values()), written.domain and written.domain.conditions
    own, values = accesses(m, func, written.args), components(written.value)
    if not set(reads_of(func, *values)) <= set(own) or reads_of(func, *written.args, *conditions or ()):
        raise _not_associative(func)
    identities = [_identity(value, read) for value, read in zip(values, own, strict=True)]
    rest = loops.domain(m, [name for name in loops.order if name in loops.ranges and name not in kept])
    names = {RVar(var.name): var for var in rest.vars} | {RVar(name): var for name, var in kept.items()}
    places = {var: substitute(value, names) for var, value in loops.values.items()}
    rest.conditions = [substitute(test, places | names) for test in (*(conditions or ()), *loops.guards)]
    define(m, made, [*func.args, *added], together(identities))
    partial = dict(zip(own, accesses(m, made, [*written.args, *added]), strict=True))
    value, *args = (substitute(substitute(x, partial), places) for x in (written.value, *written.args))
    first = define(m, made, [*args, *added], value, rest)

    over = loops.domain(m, [name for name in loops.order if name in kept])
    parts = accesses(m, made, [*func.args, *(var for name in kept for var in over.vars if var.name == name)])
    totals = accesses(m, func, func.args)
    value = together([_merged(func, values, own, totals, parts, at) for at in range(len(own))])
    merge = update(m, func.definitions[stage.index - 1], Assignment(tuple(func.args), value, over))
    vars(stage).update(vars(merge), origin=stage.origin)  # in place, since the text may hold the stage
    m.directives = [each for each in m.directives if each.stage is not stage or each.partner]
    loops.give_to(m, first, {name: kept[name].name if name in kept else name for name in loops.order})
    loops.give_to(m, stage, {name: name for name in loops.order if name in kept or name not in loops.ranges})


def _identity(value: Expr, own: Access) -> Expr:
    """A value that only follows another, as the index of an argmin does, starts at 0."""
    found = reduction_of(value, own)
    return found[0].identity([own.dtype])[0] if found else constant(0, own.dtype)


def _merged(
    func: Func,
    values: Sequence[Expr],
    own: Sequence[Access],
    totals: Sequence[Access],
    parts: Sequence[Access],
    at: int,
) -> Expr:
    """How value number `at` of the Func, `totals[at]`, takes in the partial results `parts`."""
    if (found := reduction_of(values[at], own[at])) and not reads_of(func, found[1]):
        return binary(SYMBOLS[found[0]], totals[at], parts[at])
    match values[at]:
        case Call("where", (Call("lt" | "le", compared) as test, *sides)) if sides.count(own[at]) == 1:
            keys = [key for key, read in enumerate(own) if key != at and read in compared]
            if len(keys) == 1 and len(reads_of(func, *compared)) == len(reads_of(func, *sides)) == 1:
                [key] = keys
                merged = test.with_children(
                    tuple(totals[key] if x == own[key] else parts[key] for x in compared)
                )
                chosen = (totals[at] if side == own[at] else parts[at] for side in sides)
                if _is_extreme(values[key], own[key], compared):
                    return values[at].with_children((merged, *chosen))
    raise _not_associative(func)


def _is_extreme(value: Expr, own: Access, compared: Sequence[Expr]) -> bool:
    """Whether the value is the least or the greatest of the two that are compared."""
    found = reduction_of(value, own)
    is_of_both = isinstance(value, Call) and set(value.args[-2:]) == set(compared)
    return is_of_both and found is not None and found[0] in (Reducer.MIN, Reducer.MAX)


def _not_associative(func: Func) -> Error:
    return out_of_scope(
        f"an rfactor of the update of {func.name}, which is not a sum, product, min, max or argmax"
    )
