"""An update as a formula for the whole Func.

Where no step needs another, that is a masked assignment, or a reduction with an epilogue. Those can be
inlined, factored and run in parallel. Any other update, such as a scan or a histogram, is a `Store`.
"""

from __future__ import annotations

from collections.abc import Sequence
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
    is_static,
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
    own = [Access(args, x.dtype, func, component=at) for at, x in enumerate(values)]
    if values[1:]:
        values = [_masked(_is_defined(x), x, old) for x, old in zip(values, own, strict=True)]
    else:
        conditions.append(_is_defined(value))
    value, condition = together(values), all_of([*map(_is_defined, args), *conditions])
    _check_vars(m, func, args, [value, condition])
    single = {var: var.range.min for var in rvars if as_int(var.range.extent) == 1}
    parts = tuple(without_undefined(substitute(part, single)) for part in (together(own), value, condition))
    store = Store(parts, value.dtype, tuple(var for var in rvars if var not in single))
    reads = reads_of(func, store)
    masked, loops = _with_pure_rvars(earlier, store, [x for x in reads if _may_be_stored(store, x)])
    if (formula := _at_once(earlier, masked)) is None:
        formula, names = _with_pure_rvars(earlier, store, reads)
        loops = [name for name in names if name]
    order = [var.name for var in rvars] + [arg.name for arg in args if isinstance(arg, Var)]
    return Definition(func, earlier.index + 1, m.origin, formula, loops, list(dict.fromkeys(order)), written)


def without_undefined(value: Expr) -> Expr:
    return rewrite(value, lambda e: constant(0, e.dtype) if isinstance(e, Undefined) else e)


def _with_pure_rvars(
    earlier: Definition, store: Store, reads: Sequence[Access]
) -> tuple[Store, list[str | None]]:
    """The store, reading `earlier`, and the loop along each dimension.

    Where an RVar picks a dimension's coordinate, and all `reads` are there, no step along it needs another.
    It is then solved for the dimension's Var, and runs as a Var would, under a mask.
    """
    func, loops, places, guards = earlier.func, list[str | None](), dict[Expr, Expr](), list[Expr]()
    indices: dict[tuple[int, Expr], Expr] = {}
    for at, (var, arg) in enumerate(zip(func.args, store.place, strict=True)):
        free = [r for r in find(RVar, arg) if r not in places]
        is_apart = len(free) == 1 and is_static(arg) and all(read.args[at] == arg for read in reads)
        if solved := is_apart and _solve(arg, free[0], var, places):
            (place, exact), (first, extent) = solved, free[0].range
            places[free[0]], indices[at, arg] = place, var
            guards += [*exact, binary("<=", first, place), binary("<", place, binary("+", first, extent))]
        loops.append(free[0].name if solved else var.name if var == arg else None)

    def rule(part: Expr) -> Expr:
        if not isinstance(part, Access) or part.source is not func:
            return part
        return replace(part, source=earlier, args=tuple(indices.get(x, x[1]) for x in enumerate(part.args)))

    target, value, condition = (substitute(rewrite(part, rule), places) for part in store.args)
    over = tuple(var for var in store.over if var not in places)
    return Store((target, value, all_of([*guards, condition])), store.dtype, over), loops


def _may_be_stored(store: Store, read: Access) -> bool:
    pairs = zip(store.place, read.args, strict=True)
    return not any(isinstance(a, Const) and isinstance(b, Const) and a.value != b.value for a, b in pairs)


def _at_once(earlier: Definition, store: Store) -> Expr | None:
    """The formula, if each element can be worked out by itself."""
    (target, value, condition), args = store.args, tuple(earlier.func.args)
    own = components(target)
    here = [Access(args, x.dtype, earlier, component=at) for at, x in enumerate(own)]
    others = [read for read in find(Access, store) if read.source is earlier and read not in own]
    if store.over and any(_may_be_stored(store, read) for read in others):
        return None
    if any(find(RVar, arg) or not is_static(arg) for arg in store.place):
        return None
    guards = (binary("==", var, arg) for var, arg in zip(args, store.place, strict=True) if var != arg)
    value, condition = (
        substitute(x, dict(zip(own, here, strict=True))) for x in (value, all_of([*guards, condition]))
    )
    values = [_masked(condition, *pair) for pair in zip(components(value), here, strict=True)]
    if not store.over:
        return together(values)
    is_folded = not here[1:] and here[0] not in walk(condition) and here[0] in walk(value)
    if not is_folded or (found := reduction_of(values[0], here[0])) is None:
        return None
    reducer, term = found
    total = Reduction((term,), term.dtype, store.over, reducer)
    return (
        total
        if earlier.formula == _identity(reducer, term.dtype)
        else binary(SYMBOLS[reducer], here[0], total)
    )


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
                f"This update of {func.name} uses the pure Var {name}, so {name} must appear by itself on "
                "the left-hand side, in the same position as in the pure definition."
            )
    for read in reads_of(func, *args, *values):
        if any(var in pure and var != other for var, other in zip(func.args, read.args, strict=True)):
            raise invalid(
                f"When this update reads {func.name}, each pure Var must appear by itself, in the same "
                "position as in the pure definition."
            )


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
    wide = Access(here.args, DType.FLOAT32, here.source)
    inner = substitute(value.args[0], {cast(here, DType.FLOAT32): wide})
    term = _term(inner, wide, reducer)
    return None if term is None or any(part == here for part in walk(term)) else cast(term, here.dtype)
