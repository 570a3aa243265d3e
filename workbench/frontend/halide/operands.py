"""From the values of a C++ or Python text to what Halide takes, and what is assumed for undefined names."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from workbench.arith.dtypes import DType
from workbench.arith.expr import Expr, as_int, find, walk
from workbench.diagnostics import Error, Kind, plural, refusal
from workbench.frontend.halide.arithmetic import Operand, cast, literal
from workbench.frontend.halide.language import (
    Access,
    Buffered,
    Datum,
    Element,
    Func,
    Image,
    Measure,
    Param,
    Range,
    RDom,
    RVar,
    Var,
    checked_rank,
    components,
    invalid,
)
from workbench.frontend.halide.model import Model
from workbench.frontend.interp.cpp.values import Function, OfFusion, Record
from workbench.frontend.interp.values import Unknown, not_understood, out_of_scope

PLACEHOLDER = Var("_")
_IMPLICIT = re.compile(r"_(\d)")
_USUAL_VAR = re.compile(r"[xyzc]")


def is_symbolic(value: Any) -> bool:
    """Whether an operator on it makes an expression."""
    return isinstance(value, Expr | Element | RDom)


def is_mutable(value: Any) -> bool:
    """Whether a call that is given it could change a pipeline."""
    if isinstance(value, list | tuple | Record):
        return any(map(is_mutable, value.fields.values() if isinstance(value, Record) else value))
    is_data = isinstance(value, Function | Element) or getattr(value, "is_buffer", False)
    return isinstance(value, OfFusion) and not is_data


def holds(expr: Expr, *kinds: type[Expr]) -> bool:
    return any(isinstance(part, kinds) for part in walk(expr))


def is_undeclared(value: Any) -> bool:
    return isinstance(value, Unknown) and value.name is not None and value.name.isidentifier()


def unfit(value: Any, wanted: str, *, is_object: bool = False) -> Error:
    """`is_object` says that neither a number nor a type would do."""
    if isinstance(value, Unknown):
        value = value.as_object() if is_object else value
        return not_understood(f"Cannot use this as {wanted}: {value.why}.", value.wanted)
    return not_understood(f"Cannot use this value as {wanted}. Check the arguments.")


def wrong_rank(owner: Buffered, given: int) -> Error:
    """Of this kind, so that a rank which was only assumed is tried again."""
    count = plural(owner.rank or 0, "dimension")
    message = f"{owner.name} has {count}, but is given {given}. Pass one argument for each dimension."
    return refusal(Kind.SHAPE_MISMATCH, message)


def operand(m: Model, value: Any, beside: Any = None) -> Operand:
    """Numbers stay numbers, since their type depends on what they are beside."""
    if isinstance(value, RVar) and value.domain is None:
        raise invalid(
            f"{m.label(value.name)} does not belong to an RDom, so it can name a loop but cannot "
            "be used in an expression."
        )
    if isinstance(value, int | float | Expr):
        return value
    if isinstance(value, Datum) and value.element:
        read = access(m, value.element.source, value.element.args)
        is_adopted = isinstance(beside, Expr) and read.dtype.is_integer
        return cast(
            read, beside.dtype if is_adopted else DType.FLOAT32 if read.dtype.is_float else DType.INT32
        )
    if isinstance(value, RDom):
        return only_var(m, value)
    if isinstance(value, list | tuple) and len(value) == 1:
        return operand(m, value[0])
    if _may_be_tuple(value):
        first, *others = values(m, value)
        if others:
            raise invalid(
                f"This is a Tuple of {len(others) + 1} values, but a single value is needed. Select one, "
                "as in [0]."
            )
        return first
    if is_undeclared(value):
        return _assumed(m, value.name, isinstance(beside, Expr) and beside.dtype.is_float)
    raise unfit(value, "an expression")


def expression(m: Model, value: Any) -> Expr:
    return literal(operand(m, value))


def _may_be_tuple(value: Any) -> bool:
    is_listed = isinstance(value, list | tuple) and len(value) > 0
    return is_listed or isinstance(value, Element) or (isinstance(value, Func) and bool(value.definitions))


def values(m: Model, given: Any) -> list[Expr]:
    """Those of a tuple, or of an element of a Func that holds tuples, or else the one expression."""
    if not _may_be_tuple(given):
        return [expression(m, given)]
    if isinstance(given, list | tuple):
        return [expression(m, item) for item in given] if given[1:] else values(m, given[0])
    element = given if isinstance(given, Element) else Element(given, (PLACEHOLDER,))
    found: list[Expr] = [*accesses(m, element.source, element.args)]
    return found if element.component is None else [found[element.component]]


def component(m: Model, element: Element, key: Any) -> Element:
    at, count = integer(key, "the index into a Tuple"), len(values(m, element))
    if not 0 <= at < count:
        raise invalid(f"{element.source.name} holds {plural(count, 'value')}, so it has no [{at}].")
    return replace(element, component=at) if count > 1 else element


def _assumed(m: Model, name: str, is_float: bool) -> Expr:
    if name not in m.undeclared:
        if _USUAL_VAR.fullmatch(name):
            m.undeclared[name] = Var(name)
        else:
            m.undeclared[name] = param = m.param(DType.FLOAT32 if is_float else DType.INT32, name)
            param.is_named, param.is_size = True, not is_float
    if not isinstance(known := m.undeclared[name], Expr):
        raise unfit(known, "an expression")
    return known


def only_var(m: Model, domain: RDom) -> RVar:
    if len(domain.ranges) != 1:
        count = plural(len(domain.ranges), "dimension")
        message = f"{m.label(domain.name)} has {count}. Specify one of them, as in {m.label(domain.name)}.x."
        raise refusal(Kind.SHAPE_MISMATCH, message)  # as in `wrong_rank`
    return domain.vars[0]


def variable(m: Model, value: Any) -> Var | RVar:
    if is_undeclared(value):
        value = m.undeclared.setdefault(value.name, Var(value.name))
    if isinstance(value, RDom):
        return only_var(m, value)
    if not isinstance(value, Var | RVar):
        raise unfit(value, "a Var", is_object=True)
    return value


def coordinate(m: Model, value: Any) -> Expr:
    found = expression(m, value)
    if found.dtype.is_float:
        raise invalid(f"A coordinate must be an integer, not {found.dtype}. Cast it.")
    return found if found.dtype is DType.INT64 else cast(found, DType.INT32)


def size(m: Model, value: Any) -> Expr:
    """A number that is the same throughout a run."""
    found = cast(expression(m, value), DType.INT32)
    if holds(found, Var, RVar):
        raise invalid("A size or a bound cannot depend on a Var.")
    if find(Access, found):
        raise out_of_scope("sizes that are loaded from a buffer, except for the clamped extent of an RDom")
    return found


def integer(value: Any, what: str) -> int:
    known = as_int(value) if isinstance(value, Expr) else value
    if not isinstance(known, int):
        raise unfit(value, what)
    return known


def flat(values: Iterable[Any]) -> Iterator[Any]:
    for value in values:
        if isinstance(value, list | tuple):
            yield from flat(value)
        else:
            yield value


def ranges(m: Model, values: Sequence[Any]) -> list[Range]:
    """Pairs of a min and an extent, however they are bracketed."""
    sizes = [size(m, value) for value in flat(values)]
    if len(sizes) % 2:
        raise invalid("A range needs both a min and an extent.")
    checked_rank(len(sizes) // 2)
    return [Range(*pair) for pair in zip(sizes[::2], sizes[1::2], strict=True)]


def rank_of(m: Model, owner: Buffered) -> int:
    if owner.rank is None and isinstance(owner, Image):
        owner.rank = m.recording.assumed_rank(owner.name)
        m.assume(f"{owner.name} is assumed to have {plural(owner.rank, 'dimension')}.")
    if owner.rank is None:
        raise invalid(f"{owner.name} has no definition yet. Define it first.")
    return owner.rank


def type_of(m: Model, owner: Buffered) -> DType:
    if owner.dtype is None and (isinstance(owner, Image) or getattr(owner, "is_declared", False)):
        given = m.recording.given(f"{owner.name}_bits")
        owner.dtype = {8: DType.UINT8, 16: DType.UINT16}.get(int(given or 0), DType.FLOAT32)
        choice = (
            ""
            if given
            else f" For uint8 or uint16, use wb.paste(text, {owner.name}_bits=8) or {owner.name}_bits=16."
        )
        m.assume(f"{owner.name} is assumed to have the type {owner.dtype}.{choice}")
    if owner.dtype is None:
        raise invalid(f"{owner.name} has no definition yet. Define it first.")
    return owner.dtype


def types_of(m: Model, owner: Buffered) -> list[DType]:
    if isinstance(owner, Func) and owner.definitions:
        return [value.dtype for value in components(owner.definitions[0].formula)]
    return [type_of(m, owner)]


def measure(owner: Buffered, dimension: int, is_extent: bool) -> Expr:
    if dimension < 0 or (owner.rank is not None and dimension >= owner.rank):
        raise invalid(f"{owner.name} has no dimension {dimension}.")
    if isinstance(owner, Image) and owner.is_buffer:
        known = owner.extents.get(dimension) if is_extent else owner.mins.get(dimension, literal(0))
        if known is not None:
            return known
    return Measure(owner, dimension, is_extent)


def region_of(m: Model, owner: Buffered) -> list[Range]:
    return [Range(measure(owner, d, False), measure(owner, d, True)) for d in range(rank_of(m, owner))]


def implicit_vars(count: int) -> list[Var]:
    return [Var(f"_{at}") for at in range(count)]


def implicit_count(*values: Expr) -> int:
    found = (_IMPLICIT.fullmatch(var.name) for var in find(Var, *values))
    return max((int(name[1]) + 1 for name in found if name), default=0)


def expanded(args: Sequence[Expr], count: int) -> list[Expr]:
    """With `_` standing for `count` implicit Vars."""
    return [part for arg in args for part in (implicit_vars(count) if arg == PLACEHOLDER else [arg])]


def access(m: Model, source: Func | Image, given: Sequence[Any]) -> Access:
    if isinstance(source, Func) and source.is_factored:
        raise out_of_scope("an expression that reads the intermediate Func of an rfactor")
    if isinstance(source, Func) and not source.definitions:
        raise invalid(f"{source.name} is used before it is defined. Define it first.")
    args = [coordinate(m, arg) for arg in flat(given)]
    if source.rank is None and PLACEHOLDER not in args:
        source.rank = checked_rank(len(args))
    rank = rank_of(m, source)
    if len(args := expanded(args, rank - len(args) + 1)) != rank:
        raise wrong_rank(source, len(args))
    return Access(tuple(args), type_of(m, source), source)


def accesses(m: Model, source: Func | Image, given: Sequence[Any]) -> list[Access]:
    """One for each value that the source holds."""
    first = access(m, source, given)
    return [replace(first, dtype=dtype, component=at) for at, dtype in enumerate(types_of(m, source))]


def plain(value: Expr) -> Any:
    """A constant as the number that the text would get."""
    return value if (known := as_int(value)) is None else known


def is_host_number(value: Any) -> bool:
    """A number of the C++ or Python program itself, though the reader has only a symbol for it."""
    if not isinstance(value, Expr) or holds(value, Var, RVar, Access):
        return False
    return all(param.is_size for param in find(Param, value))
