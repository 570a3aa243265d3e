"""The entries that the C++ and the script reader's libraries get from the rows of the op table."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from inspect import Parameter, Signature
from typing import Any

from workbench.arith.expr import Const, Expr, const
from workbench.frontend.interp.values import Unknown
from workbench.frontend.nvfuser.context import Context
from workbench.ir.python_syntax import TensorRef
from workbench.ir.step import STEP_TYPES
from workbench.ir_text import rows
from workbench.ir_text.op_table import plain_calls

_IN_CPP: dict[Any, Any] = {rows.Size: Expr, list[rows.Size]: list[Expr]}  # where a size is any scalar


def table_entries(language: rows.Language) -> Iterator[tuple[str, bool, Callable[..., Any]]]:
    """Each name, whether it is that of a method, and a function with the parameters of its template.

    >>> [gather] = [entry for name, _, entry in table_entries("python") if name == "fd.ops.gather"]
    >>> list(gather.__signature__.parameters)
    ['c', 'arg', 'index', 'dim']
    """
    for row, signature in plain_calls(language):
        entry = _entry(row, signature, language)
        yield from ((name, signature.is_method, entry) for name in signature.names)


def _entry(row: rows.Row, signature: rows.Signature, language: rows.Language) -> Callable[..., Any]:
    def follow(c: Context, *values: Any) -> Any:
        given = plain(list(values)) if language == "python" and row.name not in STEP_TYPES else values
        made = c.take(
            row.step({x.name: value for x, value in zip(signature.parameters, given, strict=False)})
        )
        made = made or list(values[: signature.is_method and language == "cpp"])  # so that calls chain
        return made if made[1:] else next(iter(made), None)

    listed = [Parameter("c", Parameter.POSITIONAL_OR_KEYWORD)]
    for name, keyword, type_, default in signature.parameters:
        key = keyword or ("arg" if name == ("tensor" if row.name in STEP_TYPES else "x") else name)
        follow.__annotations__[key] = _IN_CPP.get(type_, type_) if language == "cpp" else type_
        listed.append(Parameter(key, Parameter.POSITIONAL_OR_KEYWORD, default=default))
    # As in C++, a parameter is optional only if all that follow it are.
    last = max(place for place, x in enumerate(listed) if x.default is x.empty)
    listed[:last] = [x.replace(default=x.empty) for x in listed[:last]]
    vars(follow)["__signature__"] = Signature(listed)
    return follow


def plain(value: Any) -> Any:
    """A constant as the number that a person would write, where that has the same type."""
    if isinstance(value, list):
        return [plain(item) for item in value]
    return value.value if isinstance(value, Const) and const(value.value) == value else value


def as_argument(unknown: Unknown, accepted: set[Any]) -> Unknown:
    """An undefined name is a tensor if nothing else is `accepted`, or if it is spelled like `tv3` or `T3`."""
    is_numbered = re.fullmatch(r"(?:tv|TV|[tT])\d+", unknown.name or "")
    is_tensor = accepted == {TensorRef} or (is_numbered and not accepted.isdisjoint({TensorRef, Any}))
    return unknown.as_object() if is_tensor else unknown
