"""Definitions, and the Funcs that Halide's library defines: inline reductions, boundaries and wrappers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from workbench.analysis.dataflow import reachable
from workbench.arith.expr import Const, Expr, all_of, call, find, rewrite, substitute
from workbench.diagnostics import plural
from workbench.frontend.halide import operands, randomness
from workbench.frontend.halide.arithmetic import binary, cast, clamp, constant, limits, literal, select
from workbench.frontend.halide.intrinsics import INTRINSICS
from workbench.frontend.halide.language import (
    Access,
    Assignment,
    Definition,
    Element,
    Func,
    Image,
    Range,
    RDom,
    RVar,
    Undefined,
    Var,
    checked_rank,
    components,
    invalid,
    is_small,
    together,
)
from workbench.frontend.halide.model import Model
from workbench.frontend.halide.operands import access, accesses, implicit_vars
from workbench.frontend.halide.updates import domain_of, update, without_undefined
from workbench.frontend.interp.values import too_large
from workbench.frontend.limits import LIMITS
from workbench.ir.op import OutOfBoundsMode
from workbench.ops.compute import shallow

_REDUCERS = {"sum": "+", "product": "*", "maximum": "max", "minimum": "min"}
INLINE_REDUCTIONS = (*_REDUCERS, "argmax", "argmin", "saturating_sum")


def left_side(m: Model, element: Element) -> tuple[Func, list[Expr]]:
    """In a fragment, this is what declares the Vars."""
    if not isinstance(func := element.source, Func) or func.of_image or func.is_factored:
        raise invalid(f"{func.name} cannot be given a definition. Define a Func that reads it.")
    given = list(operands.flat(element.args))
    if not func.definitions:
        given = [operands.variable(m, arg) if operands.is_undeclared(arg) else arg for arg in given]
    return func, [operands.coordinate(m, arg) for arg in given]


def assign(m: Model, element: Element, given: Any, symbol: str = "") -> Definition:
    """`f(x) = value`, or with a symbol `f(x) += value`, which starts an undefined Func at 0 or 1."""
    func, args = left_side(m, element)
    values = [within_limits(value) for value in operands.values(m, given)]
    args = operands.expanded(args, operands.implicit_count(*values, *args))
    if symbol and not func.definitions:
        pure = [arg if isinstance(arg, Var) else Var(m.fresh("v")) for arg in args]
        types = [func.dtype or values[0].dtype, *(value.dtype for value in values[1:])]
        define(m, func, pure, together([constant(int(symbol in "*/"), dtype) for dtype in types]))
    if symbol:
        old = operands.values(m, Element(func, tuple(args), element.component))
        _require_count(func, old, values)
        values = [binary(symbol, a, b) for a, b in zip(old, values, strict=True)]
    if (at := element.component) is not None:
        kept = [Undefined(dtype) for dtype in operands.types_of(m, func)]
        values = [*kept[:at], *values, *kept[at + 1 :]]
    return define(m, func, args, together(values))


def _require_count(func: Func | Image, held: Sequence[object], values: Sequence[Expr]) -> None:
    if len(held) != len(values):
        raise invalid(
            f"{func.name} has {plural(len(held), 'value')} per element, "
            f"but this definition gives {len(values)}."
        )


def define(m: Model, func: Func, args: Sequence[Expr], value: Expr, domain: RDom | None = None) -> Definition:
    m.change()
    if len(m.definitions) >= (most := LIMITS.halide_definitions):
        raise too_large(f"The text has over {most:,} definitions. Paste a smaller program.")
    if func.rank not in (None, checked_rank(len(args))):
        raise operands.wrong_rank(func, len(args))
    value, types = within_limits(value), [func.dtype] if func.dtype else []
    if func.definitions:
        _require_count(func, types := operands.types_of(m, func), components(value))
        domain = domain or domain_of(value, *args)
    for held, given in zip(types, components(value), strict=False):
        if held is not given.dtype:
            raise invalid(f"{func.name} has the type {held}, but this value is {given.dtype}. Cast it.")
    value, *args = randomness.drawn(m, args, value, domain)
    if not func.definitions:
        definition = _pure(m, func, args, value)
    elif func.is_used:
        raise invalid(
            f"{func.name} cannot be updated after another Func has used it. Move the update before that use."
        )
    else:
        definition = update(m, func.definitions[-1], Assignment(tuple(args), value, domain))
        if domain:
            domain.is_used = True
    func.definitions.append(definition)
    m.definitions.append(definition)
    for read in find(Access, definition.formula):
        if isinstance(read.source, Func):
            read.source.is_used = True
            if read.source.is_helper and read.source.name in INLINE_REDUCTIONS and not read.source.is_named:
                read.source.name = f"{func.name}_{read.source.name}"
    return definition


def within_limits(value: Expr) -> Expr:
    """Shared parts count each time, since what doubles at each line can be neither compared nor printed."""
    if not is_small(value, most := LIMITS.formula_terms):
        raise too_large(
            f"This expression has over {most:,} terms. Compute parts of it in Funcs of their own."
        )
    return shallow(value)


def _pure(m: Model, func: Func, args: Sequence[Expr], value: Expr) -> Definition:
    pure = [arg for arg in args if isinstance(arg, Var)]
    if len(set(pure)) < len(args) or find(RVar, value):
        message = (
            f"The first (pure) definition of {func.name} must use distinct Vars and no RDom. Add a pure "
            "definition before this one."
        )
        raise invalid(message)
    if free := [var for var in find(Var, value) if var not in pure]:
        name = m.label(free[0].name)
        raise invalid(
            f"The definition of {func.name} uses {name}, which does not appear on its left-hand side."
        )
    if find(Undefined, value):
        m.assume(f"{func.name} is assumed to start at 0 where it is undef.")
        value = without_undefined(value)
    func.args, func.rank, func.dtype = pure, len(pure), value.dtype
    names = [var.name for var in pure]
    return Definition(func, 0, m.origin, value, list(names), names)


def helper(m: Model, name: str, args: Sequence[Var], value: Expr) -> Func:
    define(m, func := m.func(name, is_helper=True), args, value)
    return func


def inline_reduction(m: Model, name: str, term: Expr, domain: RDom | None, func: Func | None) -> list[Expr]:
    """A Func of the term's free variables, among which may be those of an outer RDom.

    An argmax has a value for each RVar, and then the greatest term.
    """
    term = within_limits(term)
    if (domain := domain or domain_of(term)) is None:
        raise invalid(f"{name} needs an expression that uses an RDom.")
    used = [term, *domain.conditions]
    free = [*find(Var, *used), *(var for var in find(RVar, *used) if var.domain is not domain)]
    args = [var if isinstance(var, Var) else Var(m.fresh("v")) for var in free]
    func = func or m.func(name, is_helper=True)
    lowest, highest = limits(term.dtype)
    first = {"product": 1, "maximum": lowest, "argmax": lowest, "minimum": highest, "argmin": highest}.get(
        name, 0
    )
    places = domain.vars if name.startswith("arg") else []
    define(m, func, args, together([*(literal(0) for _ in places), constant(first, term.dtype)]))
    term, old = substitute(term, dict(zip(free, args, strict=True))), accesses(m, func, args)
    if places:
        is_better = binary(">" if name == "argmax" else "<", term, old[-1])
        value = together([call("where", is_better, *pair) for pair in zip([*places, term], old, strict=True)])
    else:
        value = (
            binary(_REDUCERS[name], old[0], term)
            if name in _REDUCERS
            else INTRINSICS["saturating_add"](old[0], term)
        )
    define(m, func, args, value, domain)
    return [*accesses(m, func, free)]


def _args_of(m: Model, source: Func | Image) -> list[Var]:
    rank = operands.rank_of(m, source)
    return source.args if isinstance(source, Func) else implicit_vars(rank)


def _mirrored(at: Expr, period: Expr, gap: int) -> Expr:
    turn = call("mod", at, period)
    return binary("min", turn, (period - gap if gap else period) - turn)


_FOLDS: dict[str, Callable[[Expr, Expr], Expr]] = {
    "repeat_image": lambda at, extent: call("mod", at, extent),
    "mirror_image": lambda at, extent: _mirrored(at, binary("*", extent, 2), 1),
    "mirror_interior": lambda at, extent: _mirrored(at, binary("*", binary("-", extent, 1), 2), 0),
}
BOUNDARIES = (*_FOLDS, "repeat_edge", "constant_exterior")


def boundary(
    m: Model, name: str, source: Func | Image, region: Sequence[Range | None], outside: Sequence[Expr]
) -> Func:
    """A dimension with no range has no boundary."""
    args = _args_of(m, source)
    if len(region) > len(args):
        raise operands.wrong_rank(source, len(region))
    places: list[Expr] = list(args)
    inside = []
    for at, (var, edges) in enumerate(zip(args, region, strict=False)):
        if edges is not None:
            first, end = edges.min, binary("+", *edges)
            inside += [binary("<=", first, var), binary("<", var, end)]
            fold = _FOLDS.get(name)
            place = binary("+", fold(binary("-", var, first), edges.extent), first) if fold else var
            places[at] = clamp(place, first, binary("-", end, 1))
    values: list[Expr] = [*accesses(m, source, places)]
    if outside:
        _require_count(source, values, outside)
        outside = [cast(fill, value.dtype) for fill, value in zip(outside, values, strict=True)]
        values = [select(all_of(inside), *pair) for pair in zip(values, outside, strict=True)]
    func = helper(m, name, args, value := together(values))
    if isinstance(source, Image) and list(region) == operands.region_of(m, source):
        if name == "repeat_edge":
            func.as_load = Access(tuple(args), value.dtype, source, OutOfBoundsMode.CLAMP)
        elif outside and isinstance(fill := outside[0], Const):
            func.as_load = Access(tuple(args), value.dtype, source, OutOfBoundsMode.FILL, fill)
    return func


def as_func(m: Model, source: Func | Image) -> Func:
    if isinstance(source, Func):
        return source
    args = _args_of(m, source)
    func = helper(m, f"{source.name}_im", args, access(m, source, args))
    func.of_image = source
    return func


def wrapped(m: Model, source: Func | Image, readers: Sequence[Func], is_clone: bool) -> Func:
    """The Func that `readers`, or with none all others, read in place of `source`."""
    if isinstance(source, Func) and source.of_image:
        source = source.of_image
    keys: list[Func | None] = [*(_callers(source, readers) or readers)] or [None]
    if keys[0] not in source.wrappers:
        name = "_".join([source.name, "clone" if is_clone else "in", *(r.name for r in readers[:1])])
        args = _args_of(m, source)
        is_copied = is_clone and isinstance(source, Func)
        made = (
            _clone(m, source, name)
            if is_copied
            else helper(m, name, args, together(accesses(m, source, args)))
        )
        source.wrappers.update(dict.fromkeys(keys, made))
    return source.wrappers[keys[0]]


def _callers(source: Func | Image, readers: Sequence[Func]) -> list[Func]:
    """The Funcs that read `source` themselves: the readers, or those through which they do."""

    def sources(func: Func) -> list[Func | Image | Definition]:
        return [read.source for stage in func.definitions for read in find(Access, stage.formula)]

    through = reachable(
        readers, lambda f: () if source in sources(f) else (x for x in sources(f) if isinstance(x, Func))
    )
    return [func for func in through if source in sources(func)]


def _clone(m: Model, source: Any, name: str) -> Func:
    m.change()
    clone = m.func(name, is_helper=True, args=source.args, dtype=source.dtype, rank=source.rank)
    for definition in source.definitions:

        def own(part: Expr) -> Expr:
            if not isinstance(part, Access) or not isinstance(part.source, Definition):
                return part
            return replace(part, source=clone.definitions[-1])

        formula = rewrite(definition.formula, own)
        copy = Definition(clone, definition.index, m.origin, formula, definition.loops, definition.order)
        clone.definitions.append(copy)
        m.definitions.append(copy)
    return clone
