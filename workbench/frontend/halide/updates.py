"""An update as a formula for the whole Func.

Where no step needs another, that is a masked assignment, or a reduction with an epilogue. Those can be
inlined, factored and run in parallel. Any other update, such as a scan or a histogram, is a `Store`.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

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
from workbench.frontend.halide.arithmetic import binary, cast, constant
from workbench.frontend.halide.language import (
    Access,
    Assignment,
    Definition,
    Func,
    RDom,
    Reduction,
    RVar,
    Store,
    Undefined,
    Var,
    components,
    invalid,
    together,
)
from workbench.frontend.halide.model import Model
from workbench.ir.op import Reducer

_REDUCERS = {
    "add": Reducer.SUM,
    "sub": Reducer.SUM,
    "mul": Reducer.PROD,
    "min": Reducer.MIN,
    "max": Reducer.MAX,
}
_ON_BOOLS = {"or": Reducer.MAX, "and": Reducer.MIN}
SYMBOLS = {Reducer.SUM: "+", Reducer.PROD: "*", Reducer.MIN: "min", Reducer.MAX: "max"}


def domain_of(*values: Expr) -> RDom | None:
    domains = list(dict.fromkeys(var.domain for var in find(RVar, *values)))
    if len(domains) > 1:
        raise invalid("A definition can use only one RDom. Make one with all the dimensions.")
    return domains[0] if domains else None


def reads_of(func: Func, *values: Expr) -> list[Access]:
    return [read for read in find(Access, *values) if read.source is func]


def update(m: Model, earlier: Definition, written: Assignment) -> Definition:
    func, (args, value, domain) = earlier.func, written
    conditions, rvars = (list(domain.conditions), domain.vars) if domain else ([], [])
    values = list(components(value))
    own = [Access(func, args, x.dtype, component=at) for at, x in enumerate(values)]
    if values[1:]:
        values = [_masked(_is_defined(x), x, old) for x, old in zip(values, own, strict=True)]
    else:
        conditions.append(_is_defined(value))
    value, condition = without_undefined(together(values)), all_of(conditions)
    _check_vars(m, func, args, [value, condition])
    single = {var: var.range.min for var in rvars if as_int(var.range.extent) == 1}
    parts = (substitute(part, single) for part in (together(own), value, condition))
    store = Store(*parts, tuple(var for var in rvars if var not in single), value.dtype)
    formula, loops = _at_once(earlier, store) or _step_by_step(earlier, store)
    order = [var.name for var in rvars] + [arg.name for arg in args if isinstance(arg, Var)]
    return Definition(func, earlier.index + 1, m.origin, formula, loops, list(dict.fromkeys(order)), written)


def without_undefined(value: Expr) -> Expr:
    return rewrite(value, lambda e: constant(0, e.dtype) if isinstance(e, Undefined) else e)


def _moved(earlier: Definition, expr: Expr, places: Mapping[Expr, Expr]) -> Expr:
    """With these values for RVars, and with reads of the Func turned into reads of the definition before."""

    def rule(part: Expr) -> Expr:
        is_own = isinstance(part, Access) and part.source is earlier.func
        return (
            replace(part, source=earlier) if is_own and isinstance(part, Access) else places.get(part, part)
        )

    return rewrite(expr, rule)


def _at_once(earlier: Definition, store: Store) -> tuple[Expr, list[str | None]] | None:
    """The formula and its loops, if each element can be worked out by itself."""
    func, own = earlier.func, components(store.target)
    others = [read for read in reads_of(func, store) if read not in own]
    if store.over and not all(any(map(_differ, store.place, read.args)) for read in others):
        return None
    if (located := _located(func, store.place)) is None:
        return None
    loops, places, guards = located
    here = [Access(earlier, tuple(func.args), x.dtype, component=at) for at, x in enumerate(own)]
    value, condition = (
        _moved(earlier, substitute(part, dict(zip(own, here, strict=True))), places)
        for part in (store.value, all_of([*guards, store.condition]))
    )
    if not (reduced := tuple(var for var in store.over if var not in places)):
        return together(
            [_masked(condition, *pair) for pair in zip(components(value), here, strict=True)]
        ), loops
    if here[1:] or here[0] in walk(condition) or here[0] not in walk(value):
        return None
    if (found := reduction_of(_masked(condition, value, here[0]), here[0])) is None:
        return None
    total = Reduction(*found, reduced, found[1].dtype)
    is_fresh = earlier.formula == _identity(total.reducer, value.dtype)
    return total if is_fresh else binary(SYMBOLS[total.reducer], here[0], total), loops


def _differ(a: Expr, b: Expr) -> bool:
    return isinstance(a, Const) and isinstance(b, Const) and a.value != b.value


def _step_by_step(earlier: Definition, store: Store) -> tuple[Expr, list[str | None]]:
    """An RVar that is the coordinate of every store and read along a dimension runs there as a Var would."""
    func, reads = earlier.func, reads_of(earlier.func, store)
    loops, places, guards = list[str | None](), dict[Expr, Expr](), list[Expr]()
    for at, (var, arg) in enumerate(zip(func.args, store.place, strict=True)):
        if isinstance(arg, RVar) and arg not in places and all(read.args[at] == arg for read in reads):
            places[arg] = var
            guards += _within(var, arg)
        if isinstance(arg, Var | RVar) and places.get(arg, arg) == var:
            loops.append(arg.name)
    over = tuple(var for var in store.over if var not in places)
    return _moved(
        earlier, replace(store, condition=all_of([*guards, store.condition]), over=over), places
    ), loops


def _within(place: Expr, var: RVar) -> list[Expr]:
    return [binary("<=", var.range.min, place), binary("<", place, binary("+", *var.range))]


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


def _check_vars(m: Model, func: Func, args: Sequence[Expr], values: Sequence[Expr]) -> None:
    pure = [var for var, arg in zip(func.args, args, strict=True) if arg == var]
    for var in find(Var, *args, *values):
        if var not in pure:
            name = m.label(var.name)
            raise invalid(
                f"This update of {func.name} uses {name}, so its left side needs {name} alone, "
                "in the place that it has in the pure definition."
            )
    for read in reads_of(func, *args, *values):
        if any(var in pure and var != other for var, other in zip(func.args, read.args, strict=True)):
            raise invalid(f"This update must read {func.name} with each pure Var alone and in its own place.")


def _located(
    func: Func, args: Sequence[Expr]
) -> tuple[list[str | None], dict[Expr, Expr], list[Expr]] | None:
    """The loop along each dimension, each RVar of the left side by a pure Var, and where the stage stores."""
    loops, places, guards = list[str | None](), dict[Expr, Expr](), list[Expr]()
    for var, arg in zip(func.args, args, strict=True):
        free = [r for r in find(RVar, arg) if r not in places]
        if find(Access, arg) or free[1:]:
            return None
        if not free:
            loops.append(var.name if var == arg else None)
            guards += [] if var == arg else [binary("==", var, arg)]
        elif solved := _solve(arg, free[0], var, places):
            places[free[0]], exact = solved
            loops.append(free[0].name)
            guards += [*exact, *_within(places[free[0]], free[0])]
        else:
            return None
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


def _masked(condition: Expr, value: Expr, otherwise: Expr) -> Expr:
    return value if condition == TRUE else call("where", condition, value, otherwise)


def reduction_of(value: Expr, here: Access) -> tuple[Reducer, Expr] | None:
    """The reducer and the term, if the value is `here` combined with a term."""
    terms = ((reducer, _term(value, here, reducer)) for reducer in SYMBOLS)
    return next(((reducer, term) for reducer, term in terms if term is not None), None)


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
