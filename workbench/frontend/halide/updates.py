"""An update as a formula for the whole Func: a masked assignment, or a reduction with an epilogue.

So no store has a computed place, and no stage reads what it has itself written.
"""

from __future__ import annotations

from collections.abc import Sequence

from workbench.arith.dtypes import DType
from workbench.arith.expr import (
    FALSE,
    TRUE,
    Call,
    Const,
    Expr,
    all_of,
    as_int,
    call,
    find,
    rewrite,
    substitute,
    walk,
)
from workbench.diagnostics import Error
from workbench.frontend.halide.arithmetic import binary, cast, constant
from workbench.frontend.halide.language import (
    Access,
    Definition,
    Func,
    RDom,
    Reduction,
    RVar,
    Undefined,
    Var,
    invalid,
)
from workbench.frontend.halide.model import Model
from workbench.frontend.interp.values import out_of_scope
from workbench.ir.op import Reducer

_REDUCERS = {
    "add": Reducer.SUM,
    "sub": Reducer.SUM,
    "mul": Reducer.PROD,
    "min": Reducer.MIN,
    "max": Reducer.MAX,
}
_ON_BOOLS = {"or": Reducer.MAX, "and": Reducer.MIN}
_SYMBOLS = {Reducer.SUM: "+", Reducer.PROD: "*", Reducer.MIN: "min", Reducer.MAX: "max"}


def domain_of(*values: Expr) -> RDom | None:
    domains = list(dict.fromkeys(var.domain for var in find(RVar, *values)))
    if len(domains) > 1:
        raise invalid("A definition can use only one RDom. Make one with all the dimensions.")
    return domains[0] if domains else None


def update(m: Model, func: Func, args: Sequence[Expr], value: Expr, domain: RDom | None) -> Definition:
    conditions = [*(domain.conditions if domain else []), _is_defined(value)]
    value = rewrite(value, lambda e: constant(0, e.dtype) if isinstance(e, Undefined) else e)
    rvars = domain.vars if domain else []
    pure = _pure_vars(m, func, args, [value, *conditions])
    loops, places, guards = _located(func, args, pure)
    reduced = [var for var in rvars if var not in places and as_int(var.range.extent) != 1]
    _check_reads(func, args, [value, *conditions], rvars, pure)

    earlier = func.definitions[-1]
    here = Access(earlier, tuple(func.args), value.dtype)
    places |= {var: var.range.min for var in rvars if var not in places and var not in reduced}
    own = Access(func, tuple(args), value.dtype)

    def moved(expr: Expr) -> Expr:
        def rule(part: Expr) -> Expr:
            if isinstance(part, Access) and part.source is func:
                return Access(earlier, part.args, part.dtype)
            return places.get(part, part)

        mark = Undefined(own.dtype)
        return substitute(rewrite(substitute(expr, {own: mark}), rule), {mark: here})

    value, condition = moved(value), all_of(map(moved, conditions))
    guards = [substitute(guard, places) for guard in guards]
    if reduced:
        formula = _reduction(func, here, value, condition, all_of(guards), reduced)
    else:
        formula = _masked(all_of([*guards, condition]), value, here)
    order = [var.name for var in rvars] + [arg.name for arg in args if isinstance(arg, Var)]
    return Definition(func, len(func.definitions), m.origin, formula, loops, list(dict.fromkeys(order)))


def _is_defined(value: Expr) -> Expr:
    """A store of `undef` does not happen."""
    if not find(Undefined, value):
        return TRUE
    if isinstance(value, Undefined):
        return FALSE
    if isinstance(value, Call) and value.function == "where":
        test, chosen, other = value.args
        return all_of([_is_defined(test), call("where", test, _is_defined(chosen), _is_defined(other))])
    return all_of(map(_is_defined, value.children))


def _pure_vars(m: Model, func: Func, args: Sequence[Expr], values: Sequence[Expr]) -> list[Var]:
    pure = [var for var, arg in zip(func.args, args, strict=True) if arg == var]
    for var in find(Var, *args, *values):
        if var not in pure:
            name = m.label(var.name)
            raise invalid(
                f"This update of {func.name} uses {name}, so its left side needs {name} alone, "
                "in the place that it has in the pure definition."
            )
    return pure


def _located(
    func: Func, args: Sequence[Expr], pure: Sequence[Var]
) -> tuple[list[str | None], dict[Expr, Expr], list[Expr]]:
    """The loop along each dimension, each RVar of the left side by a pure Var, and where the stage stores."""
    loops: list[str | None] = []
    places: dict[Expr, Expr] = {}
    guards: list[Expr] = []
    for var, arg in zip(func.args, args, strict=True):
        free = [r for r in find(RVar, arg) if r not in places and as_int(r.range.extent) != 1]
        if find(Access, arg):
            raise _computed_store(func)
        if var in pure or not free:
            loops.append(var.name if var in pure else None)
            guards += [] if var in pure else [binary("==", var, arg)]
            continue
        if len(free) > 1 or (solved := _solve(arg, free[0], var, places)) is None:
            raise _computed_store(func)
        place, exact = solved
        first, extent = free[0].range
        places[free[0]] = place
        loops.append(free[0].name)
        guards += [*exact, binary("<=", first, place), binary("<", place, binary("+", first, extent))]
    return loops, places, guards


def _solve(arg: Expr, rvar: RVar, value: Expr, places: dict[Expr, Expr]) -> tuple[Expr, list[Expr]] | None:
    """The value of `rvar` at which `arg` is `value`, and the conditions for there to be one."""
    exact = []
    while arg != rvar:
        if not isinstance(arg, Call) or arg.function not in ("add", "sub", "mul"):
            return None
        a, b = arg.args
        is_left = rvar in find(RVar, a)
        inner, other = (a, b) if is_left else (b, a)
        if any(var not in places for var in find(RVar, other)):
            return None
        other = substitute(other, places)
        if arg.function == "mul":
            if (as_int(other) or 0) < 1:
                return None
            exact.append(binary("==", binary("%", value, other), 0))
            value = binary("/", value, other)
        elif arg.function == "add":
            value = binary("-", value, other)
        else:
            value = binary("+", value, other) if is_left else binary("-", other, value)
        arg = inner
    return cast(value, DType.INT32), exact


def _computed_store(func: Func) -> Error:
    return out_of_scope(f"computed stores (a scatter or a histogram), such as this update of {func.name}")


def _scan(func: Func) -> Error:
    return out_of_scope(f"scans, such as this update of {func.name}, where each step needs the one before")


def _check_reads(
    func: Func, args: Sequence[Expr], values: Sequence[Expr], rvars: Sequence[RVar], pure: Sequence[Var]
) -> None:
    """An update that loops may read its Func only where it stores, or where it never does."""
    loops = any(as_int(var.range.extent) != 1 for var in rvars)
    for read in find(Access, *values):
        if read.source is not func or read.args == tuple(args):
            continue
        pairs = list(zip(args, read.args, strict=True))
        if any(var in pure and var != other for var, other in zip(func.args, read.args, strict=True)):
            raise invalid(f"This update must read {func.name} with each pure Var alone and in its own place.")
        is_apart = any(isinstance(a, Const) and isinstance(b, Const) and a.value != b.value for a, b in pairs)
        if loops and not is_apart:
            raise _scan(func)


def _masked(condition: Expr, value: Expr, otherwise: Expr) -> Expr:
    return value if condition == TRUE else call("where", condition, value, otherwise)


def _reduction(
    func: Func, here: Access, value: Expr, condition: Expr, guard: Expr, over: Sequence[RVar]
) -> Expr:
    def reads_itself(expr: Expr) -> bool:
        return any(part == here for part in walk(expr))

    if reads_itself(condition):
        raise _scan(func)
    if not reads_itself(value):
        return _last_store(func, here, value, all_of([guard, condition]), over)
    for reducer in _SYMBOLS:
        if (term := _term(_masked(all_of([guard, condition]), value, here), here, reducer)) is not None:
            total = Reduction(reducer, term, tuple(over), term.dtype)
            first = here.source.formula if isinstance(here.source, Definition) else here
            return (
                total if first == _identity(reducer, here.dtype) else binary(_SYMBOLS[reducer], here, total)
            )
    raise _scan(func)


def _last_store(func: Func, here: Access, value: Expr, condition: Expr, over: Sequence[RVar]) -> Expr:
    if any(var in over for var in find(RVar, condition)):
        raise out_of_scope(f"stores that overwrite one another under a condition, as in {func.name}")
    last = {var: binary("-", binary("+", *var.range), 1) for var in over}
    runs = [binary("<", 0, var.range.extent) for var in over if (as_int(var.range.extent) or 0) < 1]
    return _masked(all_of([*runs, condition]), substitute(value, last), here)


def _identity(reducer: Reducer, dtype: DType) -> Expr:
    return reducer.identity([dtype])[0]


def _term(value: Expr, here: Access, reducer: Reducer) -> Expr | None:
    """`term` such that the value is `here` combined with it, if there is one."""
    identity = _identity(reducer, here.dtype)
    if value == here:
        return identity
    if not isinstance(value, Call):
        return None
    if here.dtype.is_half and value.function == "cast":  # the sum is taken in float32, and rounded once
        return _half_term(value, here, reducer)
    holders = [any(part == here for part in walk(arg)) for arg in value.args]
    if value.function == "where" and holders[0]:
        return _extreme_term(value, here, reducer)
    if value.function == "where":
        sides = [_term(side, here, reducer) for side in value.args[1:]]
        return (
            None if sides[0] is None or sides[1] is None else call("where", value.args[0], sides[0], sides[1])
        )
    known = _ON_BOOLS if here.dtype is DType.BOOL else _REDUCERS
    if known.get(value.function) is not reducer or holders.count(True) != 1:
        return None
    own, other = value.args if holders[0] else value.args[::-1]
    if (value.function == "sub" and not holders[0]) or (rest := _term(own, here, reducer)) is None:
        return None
    return other if rest == identity and value.function != "sub" else call(value.function, rest, other)


def _extreme_term(choice: Call, here: Access, reducer: Reducer) -> Expr | None:
    """`select(v > f, v, f)` is a maximum that passes over a NaN."""
    test, chosen, other = choice.args
    term = chosen if other == here else other if chosen == here and not here.dtype.is_float else here
    if not isinstance(test, Call) or test.function not in ("lt", "le") or here in walk(term):
        return None
    rising = {(other, chosen): Reducer.MAX, (chosen, other): Reducer.MIN}
    if rising.get((test.args[0], test.args[1])) is not reducer:
        return None
    return (
        _masked(binary("==", term, term), term, _identity(reducer, here.dtype))
        if here.dtype.is_float
        else term
    )


def _half_term(value: Call, here: Access, reducer: Reducer) -> Expr | None:
    wide = Access(here.source, here.args, DType.FLOAT32)
    inner = substitute(value.args[0], {cast(here, DType.FLOAT32): wide})
    term = _term(inner, wide, reducer)
    return None if term is None or any(part == here for part in walk(term)) else cast(term, here.dtype)
