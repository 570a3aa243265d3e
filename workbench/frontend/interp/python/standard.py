"""Python's own operators, built-ins and constants, on plain values of bounded size."""

from __future__ import annotations

import ast
import copy
import math
import operator
import re
from collections.abc import Callable, Iterable
from functools import partial
from itertools import combinations, islice, permutations, product
from typing import Any

from workbench.arith.dtypes import DType
from workbench.frontend.interp.python.values import Distinct, spoiled
from workbench.frontend.interp.values import undefined
from workbench.frontend.limits import LIMITS

# What an operation on the wrong values raises. The script might too, but only a step that needs it stops.
MISTAKES = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)
_MOST_COMBINED = 32
_WIDE_FIELD = re.compile(r"[%:][^%{}a-z]{0,9}(?:\d{3}|\*)|\{[^{}]{0,80}[.\[{]|\d{4}|.{300}", re.DOTALL)
_WIDEST = 128  # bits of an integer


def _multiply(a: Any, b: Any) -> Any:
    for items, count in ((a, b), (b, a)):
        if isinstance(items, list | tuple | str) and len(items) * count > LIMITS.container_items:
            raise OverflowError
    return a * b


def _power(a: Any, b: Any) -> Any:
    if isinstance(a, int) and isinstance(b, int) and b > _WIDEST:
        raise OverflowError
    return a**b


def _remainder(a: Any, b: Any) -> Any:
    if isinstance(a, str):
        _require_short(a, b if isinstance(b, tuple) else [b])
    return a % b


def _require_short(template: str, values: Iterable[Any]) -> None:
    """Formatting is for names: no wide fields, and nothing that reaches into a value."""
    if _WIDE_FIELD.search(template) or not all(isinstance(x, int | float | str) for x in values):
        raise TypeError


def formatted(template: str, *values: Any, **named: Any) -> str:
    _require_short(template, [*values, *named.values()])
    return template.format(*values, **named)


def bounded(value: Any) -> Any:
    is_long = isinstance(value, list | tuple | str | dict) and len(value) > LIMITS.container_items
    if is_long or isinstance(value, complex) or (isinstance(value, int) and value.bit_length() > _WIDEST):
        raise OverflowError
    return value


# Each operator: what it does to plain values, and its name, which is that of nvFuser's op.
OPERATORS: dict[type[ast.AST], tuple[Callable[..., Any], str]] = {
    ast.Add: (operator.add, "add"),
    ast.Sub: (operator.sub, "sub"),
    ast.Mult: (_multiply, "mul"),
    ast.Div: (operator.truediv, "div"),
    ast.FloorDiv: (operator.floordiv, "//"),
    ast.Mod: (_remainder, "mod"),
    ast.Pow: (_power, "pow"),
    ast.MatMult: (operator.matmul, "@"),
    ast.LShift: (lambda a, b: operator.index(a) * _power(2, b), "bitwise_left_shift"),
    ast.RShift: (operator.rshift, "bitwise_right_shift"),
    ast.BitAnd: (operator.and_, "bitwise_and"),
    ast.BitOr: (operator.or_, "bitwise_or"),
    ast.BitXor: (operator.xor, "bitwise_xor"),
    ast.USub: (operator.neg, "neg"),
    ast.UAdd: (operator.pos, "+"),
    ast.Invert: (operator.invert, "bitwise_not"),
    ast.Lt: (operator.lt, "lt"),
    ast.LtE: (operator.le, "le"),
    ast.Gt: (operator.gt, "gt"),
    ast.GtE: (operator.ge, "ge"),
    ast.Eq: (operator.eq, "eq"),
    ast.NotEq: (operator.ne, "ne"),
    ast.In: (lambda a, b: a in _searched(b), "in"),
    ast.NotIn: (lambda a, b: a not in _searched(b), "not in"),
}


def operate(op: ast.AST, *operands: Any) -> Any:
    result = OPERATORS[type(op)][0](*(set(x) if isinstance(x, Distinct) else x for x in operands))
    return distinct(list(result)) if isinstance(result, set) else result


def items_of(value: Any = ()) -> list[Any]:
    if not isinstance(value, list | tuple | dict | range):
        raise TypeError
    if len(value) > LIMITS.container_items:
        raise OverflowError
    return list(value)


def _searched(value: Any) -> Any:
    return value if isinstance(value, str | set) else items_of(value)


def lacks(held: Any, key: Any) -> bool:
    """Whether `held[key]` is sure to raise an `IndexError` or a `KeyError`."""
    if isinstance(held, dict):
        return is_plain(key) and all(map(is_plain, held)) and key not in held
    is_list = isinstance(held, list | tuple) and not spoiled(held)
    return is_list and isinstance(key, int) and not -len(held) <= key < len(held)


def set_item(held: Any, key: Any, value: Any) -> None:
    held[key] = items_of(value) if isinstance(key, slice) else value


def _extreme(pick: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *values: pick(items_of(values[0]) if len(values) == 1 else values)


def _product(values: Any) -> Any:
    total = 1
    for value in items_of(values):
        total = bounded(_multiply(total, value))
    return total


def _keeping_type(function: Callable[[Any], int], value: Any) -> Any:
    return type(value)(function(value))


def _tuple(values: Any = ()) -> tuple[Any, ...]:
    return tuple(items_of(values))


def _dict(pairs: Any = (), **more: Any) -> dict[Any, Any]:
    return dict(pairs if isinstance(pairs, dict) else items_of(pairs), **more)


def _listed(iterate: Callable[..., Iterable[Any]], lists: int | None) -> Callable[..., Any]:
    """One of itertools' functions, whose first arguments are lists."""

    def listed(*arguments: Any, **options: Any) -> list[Any]:
        pools, counts = list(map(items_of, arguments[:lists])), arguments[len(arguments[:lists]) :]
        if max([len(pools), *counts, *options.values(), *map(len, pools)]) > _MOST_COMBINED:
            raise OverflowError
        return list(islice(iterate(*pools, *counts, **options), LIMITS.container_items + 1))

    return listed


# These look only at a container, so its items may be anything.


def distinct(values: Any = ()) -> Distinct:
    """Integers come in the order that Python gives them, which is not that of insertion."""
    items = items_of(values)
    return Distinct(set(items) if all(isinstance(item, int) for item in items) else dict.fromkeys(items))


ON_CONTAINERS: dict[str, Callable[..., Any]] = {
    "len": len,
    "list": items_of,
    "tuple": _tuple,
    "Size": _tuple,
    "dict": _dict,
    "product": _listed(product, None),
    "permutations": _listed(permutations, 1),
    "combinations": _listed(combinations, 1),
    "reversed": lambda values: items_of(values)[::-1],
    "enumerate": lambda values, *start, **named: list(enumerate(items_of(values), *start, **named)),
    "zip": lambda *lists, **named: list(zip(*map(items_of, lists), strict=named.get("strict", False))),
}
ON_NUMBERS: dict[str, Callable[..., Any]] = {
    **{kind.__name__: kind for kind in (int, float, bool, abs, range, divmod)},
    **{name: getattr(math, name) for name in ("sqrt", "log", "log2", "exp", "ceil", "floor", "gcd")},
    "pow": _power,
    "round": lambda value: round(value),
    # These give a float, and that decides the type of a scalar that is made of it.
    "math.pow": math.pow,
    **{f"numpy.{f.__name__}": partial(_keeping_type, f) for f in (math.ceil, math.floor, round)},
    "min": _extreme(min),
    "max": _extreme(max),
    "sum": lambda values: sum(items_of(values)),
    "prod": _product,
    "all": lambda values: all(items_of(values)),
    "any": lambda values: any(items_of(values)),
    "sorted": lambda values, reverse=False: sorted(items_of(values), reverse=reverse),
    "set": distinct,
    "str": lambda value: formatted("{}", value),
}
READERS: dict[str, Callable[..., Any]] = {
    "copy": copy.copy,
    "items": lambda held: list(held.items()),
    "keys": lambda held: list(held.keys()),
    "values": lambda held: list(held.values()),
    "get": lambda held, *arguments: held.get(*arguments),
    "index": lambda held, item: held.index(item),
    "count": lambda held, item: held.count(item),
    "format": formatted,
    "startswith": str.startswith,
    "endswith": str.endswith,
    "lower": str.lower,
    "upper": str.upper,
}
WRITERS: dict[str, Callable[..., Any]] = {
    "append": list.append,
    "insert": list.insert,
    "extend": lambda held, more: held.extend(bounded([*held, *items_of(more)])[len(held) :]),
    "reverse": list.reverse,
    "sort": lambda held, reverse=False: held.sort(reverse=reverse),
    "remove": list.remove,
    "add": lambda held, item: set_item(held, slice(None), distinct([*held, item])),
    "clear": lambda held: held.clear(),
    "setdefault": dict.setdefault,
    "pop": lambda held, *key: held.pop(*key),
    "update": lambda held, other=(), **more: held.update(_dict(other, **more)),
}

_CONSTANTS: dict[str, Any] = {"__name__": "__main__", "inf": math.inf, "nan": math.nan} | {
    f"{module}.{name}": getattr(math, name)
    for module in ("math", "torch", "np", "numpy")
    for name in ("inf", "nan", "pi", "e")
}
_MODULE = re.compile(r"(?:builtins|itertools|math|np|numpy|torch)\.(\w+)|(\w+)")


def named(path: str) -> Any:
    """The value of a dotted name that the text does not define."""
    return _CONSTANTS.get(".".join(path.split(".")[-2:])) or undefined(path)


def builtin_name(path: str) -> str:
    found = _MODULE.fullmatch(path)
    return found[1] or found[2] if found else ""


def is_plain(item: Any) -> bool:
    return item is None or isinstance(item, int | float | str | range | DType)
