"""Types, Vars, RDoms, Params, and the functions that make expressions."""

from __future__ import annotations

from functools import cache
from inspect import signature
from typing import Any

from workbench.arith.dtypes import DType
from workbench.arith.expr import Const, Expr, conjuncts, find, substitute
from workbench.frontend.halide import arithmetic, defining, operands, randomness
from workbench.frontend.halide.intrinsics import (
    INTRINSICS,
    concatenated,
    extracted,
    reinterpreted,
    saturating_cast,
)
from workbench.frontend.halide.language import (
    OUTERMOST,
    Buffered,
    Element,
    Func,
    Param,
    RDom,
    RVar,
    Undefined,
    Var,
    invalid,
    is_static,
)
from workbench.frontend.halide.library.table import entries, function, method, skipped
from workbench.frontend.halide.model import Model
from workbench.frontend.halide.operands import expression, integer, is_symbolic, unfit
from workbench.frontend.halide.steps.intervals import FuncIntervals
from workbench.frontend.interp.binder import Mismatch
from workbench.frontend.interp.values import Unknown

_CODES = {"Int": "int", "UInt": "uint", "Float": "float", "BFloat": "bfloat"}
_BITS = "a number of bits"
_signature = cache(signature)


def operate(m: Model, symbol: str, left: Any, right: Any) -> Expr:
    a = operands.operand(m, left) if is_symbolic(left) else None
    b = operands.operand(m, right, a)
    return arithmetic.binary(symbol, operands.operand(m, left, b) if a is None else a, b)


def as_type(value: Any) -> DType:
    if not isinstance(value, DType):
        raise unfit(value, "a type")
    return value


def given_name(arguments: tuple[Any, ...]) -> str | None:
    return next((x for x in arguments if isinstance(x, str) and not isinstance(x, DType)), None)


@function(*INTRINSICS)
def intrinsic(m: Model, *arguments: Any, name: str) -> Any:
    given = list(arguments)
    if name == "mux" and len(given) == 2 and isinstance(given[1], list | tuple):
        given[1:] = given[1]
    if name in ("select", "mux") and (count := max(len(operands.values(m, x)) for x in given or [0])) > 1:
        return [intrinsic(m, *(_part(m, x, at, count) for x in given), name=name) for at in range(count)]
    if name == "unsafe_promise_clamped":  # `Expr()` promises nothing on its side
        given = [arguments[0] if value is None else value for value in arguments]
    values = [expression(m, value) for value in given]
    try:
        _signature(INTRINSICS[name]).bind(*values)
    except TypeError:
        raise Mismatch from None
    return INTRINSICS[name](*values)


def _part(m: Model, given: Any, at: int, count: int) -> Expr:
    """Tuples are chosen value by value. One condition may serve for all."""
    values = operands.values(m, given)
    if len(values) not in (1, count):
        raise invalid(f"Cannot select between a Tuple of {len(values)} values and a Tuple of {count}.")
    return values[at % len(values)]


@function("make_const", "Internal::make_const")
def typed_constant(m: Model, dtype: Any, value: Any) -> Expr:
    if isinstance(value, int | float):
        return arithmetic.constant(value, as_type(dtype))
    return arithmetic.cast(expression(m, value), as_type(dtype))


@function("min", "max")
def extreme(m: Model, first: Any, second: Any, *others: Any, name: str) -> Expr:
    return arithmetic.fold(name, [operands.operand(m, value) for value in (first, second, *others)])


@function("print", "print_when", "require")
def checked(m: Model, first: Any, *others: Any, name: str) -> Expr:
    m.skip(f"The value is used, but {name} itself has no effect in the workbench.")
    return expression(m, first if name == "print" or not others else others[0])


@function(*defining.INLINE_REDUCTIONS)
def reduction(m: Model, *arguments: Any, name: str) -> Any:
    func = next((x for x in arguments if isinstance(x, Func)), None)
    given = [x for x in arguments if not isinstance(x, Func | str)]
    if len(given) not in (1, 2) or (given[1:] and not isinstance(given[0], RDom)):
        raise invalid(f"{name} takes an expression, optionally preceded by an RDom.")
    found = defining.inline_reduction(
        m, name, expression(m, given[-1]), given[0] if given[1:] else None, func
    )
    return found if found[1:] else found[0]


@function("Var", "RVar", "VarOrRVar")
def variable(m: Model, given: Any = None, *, name: str) -> Any:
    if isinstance(given, Var | RVar | RDom):
        return given
    label = given if isinstance(given, str) and given else m.fresh("v")
    return RVar(label) if name == "RVar" else Var(label)


@function("RDom")
def domain(m: Model, *arguments: Any) -> RDom | None:
    given = [x for x in arguments if not isinstance(x, str)]
    if len(given) == 1 and isinstance(given[0], RDom):
        return given[0]
    is_over_buffer = len(given) == 1 and isinstance(given[0], Buffered)
    ends = [] if is_over_buffer else [expression(m, end) for end in operands.flat(given)]
    read = {at: arithmetic.cast(x, DType.INT32) for at, x in enumerate(ends[1::2]) if not is_static(x)}
    if any(operands.holds(extent, Var, RVar) for extent in read.values()):
        raise invalid("A size or a bound cannot depend on a Var.")
    for at, extent in read.items():  # it runs as far as the data could reach, under a condition
        ends[2 * at + 1] = FuncIntervals({}, {}).of(extent).high or extent
    ranges = operands.region_of(m, given[0]) if is_over_buffer else operands.ranges(m, ends)
    made = RDom(m.fresh("r"), ranges, extents_from_data=read)
    made.conditions = [made.vars[at] < ranges[at].min + extent for at, extent in read.items()]
    return made if ranges else None


@method(RDom, "where")
def where(m: Model, domain: RDom, condition: Any) -> None:
    m.change()
    test = defining.within_limits(expression(m, condition))
    if test.dtype is not DType.BOOL or any(var.domain is not domain for var in find(RVar, test)):
        raise invalid("The condition of where must be a bool, and may use only the RVars of its own RDom.")
    if domain.is_used:
        raise invalid(
            "An RDom cannot be given a condition after a definition has used it. "
            "Move the where call before that definition."
        )
    domain.conditions += conjuncts(test)


def part(m: Model, whole: RDom | Element, key: Any) -> RVar | Element:
    """`r[1]` is an RVar of an RDom, and `f(x)[1]` a value of a tuple."""
    if isinstance(whole, Element):
        return operands.component(m, whole, key)
    if not 0 <= (at := integer(key, "a dimension")) < len(whole.ranges):
        raise invalid(f"{m.label(whole.name)} has no dimension {at}.")
    return whole.vars[at]


@method(RVar, "min", "extent")
def end_of(m: Model, var: RVar, *, name: str) -> Expr:
    operands.operand(m, var)
    extent = var.domain and var.domain.extents_from_data.get(var.dimension)
    return var.range.min if name == "min" else extent or var.range.extent


@function("Param")
def parameter(m: Model, dtype: Any, *arguments: Any) -> Param:
    made = m.param(as_type(dtype), given_name(arguments) or "p")
    if values := [x for x in arguments if not isinstance(x, str)]:
        set_value(m, made, values[0], name="set")
    return made


@method(Param, "set", "set_estimate")
def set_value(m: Model, param: Param, value: Any, *, name: str) -> None:
    value = value.value if isinstance(value, Const) else value
    is_known = isinstance(value, int | float) and not m.reader.unknown_condition
    number = arithmetic.constant(value, param.dtype).value if is_known else None
    setattr(param, "value" if name == "set" else "estimate", number)


entries(
    None,
    {
        "cast": lambda m, dtype, value: arithmetic.cast(expression(m, value), as_type(dtype)),
        "saturating_cast": lambda m, dtype, value: saturating_cast(as_type(dtype), expression(m, value)),
        "extract_bits": lambda m, dtype, x, first: extracted(
            as_type(dtype), expression(m, x), expression(m, first)
        ),
        "concat_bits": lambda m, parts: concatenated(operands.values(m, parts)),
        "undef": lambda m, dtype: Undefined(as_type(dtype)),
        "Expr": lambda m, *values: expression(m, list(values)) if values else None,
        "Tuple": lambda m, first, *others: operands.values(m, [first, *others]),
        "tuple_select": lambda m, *arguments: intrinsic(m, *arguments, name="select"),
        "random_float random_int random_uint": randomness.draw,
        "reinterpret": lambda m, dtype, value: reinterpreted(as_type(dtype), expression(m, value)),
        " ".join(_CODES): lambda m, n, *, name: arithmetic.dtype_of(_CODES[name], integer(n, _BITS)),
        "Bool": lambda m: DType.BOOL,
        "type_of halide_type_of Type": lambda m, dtype: as_type(dtype),
        "Let::make": lambda m, name, value, body: substitute(
            expression(m, body), {Var(name): expression(m, value)}
        ),
        "Var::outermost": lambda m: OUTERMOST,
        "Var::implicit": lambda m, number: Var(f"_{integer(number, 'a number')}"),
        "Range": lambda m, *ends: list(ends) or [None, None],
    },
)
entries(
    DType,
    {
        "bits": lambda m, dtype: arithmetic.bits(dtype),
        "bytes": lambda m, dtype: dtype.itemsize,
        "lanes": lambda m, dtype: 1,
        "is_int is_uint is_bfloat": lambda m, dtype, *, name: name == f"is_{arithmetic.code_of(dtype)}",
        "is_float is_int_or_uint": lambda m, dtype, *, name: dtype.is_float == (name == "is_float"),
        "is_bool": lambda m, dtype: dtype is DType.BOOL,
        "min max": lambda m, dtype, *, name: arithmetic.constant(
            arithmetic.limits(dtype)[name == "max"], dtype
        ),
        "with_bits": lambda m, dtype, width: arithmetic.with_bits(dtype, integer(width, _BITS)),
        "widen": lambda m, dtype: arithmetic.with_bits(dtype, dtype.itemsize * 16),
        "narrow": lambda m, dtype: arithmetic.with_bits(dtype, dtype.itemsize * 4),
    },
)
method((Expr, Element, RDom), "type")(lambda m, value: expression(m, value).dtype)
method(Element, "size")(lambda m, element: len(operands.values(m, element)))
method((list, Element), "as_vector")(operands.values)
method((Expr, RDom), "defined")(lambda m, value: True)
method((Var, RVar, Param, Buffered), "name")(lambda m, value: value.name)
method(RDom, "dimensions")(lambda m, domain: len(domain.ranges))
method(Param, "get")(lambda m, x: Unknown(f"{x.name} is not set") if x.value is None else x.value)
skipped(Param, "set_range set_min_value set_max_value", "A Param's range is not checked.")
