"""The values and the errors that the readers of every language share."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

from workbench.arith.expr import Expr
from workbench.diagnostics import Diagnostic, Error, Kind, refusal
from workbench.frontend.limits import LIMITS


@dataclass(frozen=True, slots=True)
class Unknown:
    """A value that the reader cannot work out. It is harmless until a step depends on it."""

    why: str
    of_fusion: bool = False
    name: str | None = None  # if it is a name that the text does not define
    _: KW_ONLY
    wanted: str | None = None  # the name that `why` advises giving to paste
    origin: str | None = None  # the undefined name or function that it comes from

    def derived(self, of_fusion: bool = False, name: str | None = None) -> Unknown:
        """A value that depends on this one, and so is unknown for the same reason."""
        return Unknown(self.why, of_fusion, name, wanted=self.wanted, origin=self.origin)

    def as_object(self) -> Unknown:
        """The same value where a tensor, a loop or the like is needed, which `wb.paste` cannot be given."""
        if self.name is None or self.why != undefined(self.name).why:
            return self
        return replace(self, why=f"the text does not define {self.name}", wanted=None)


def undefined(name: str, of_fusion: bool = False) -> Unknown:
    """The value of a name that the text does not define."""
    wanted = name if name.isidentifier() else None
    advice = f" (if it is a number or a type, pass it as wb.paste(text, {name}=…))" if wanted else ""
    return Unknown(f"the text does not define {name}{advice}", of_fusion, name, wanted=wanted, origin=name)


class Reachability:
    """A reader of any language, which knows whether the present statement is sure to run."""

    unknown_condition: Unknown | None = None  # why it may not

    @contextmanager
    def maybe_run(self, why: Unknown) -> Iterator[None]:
        """Read code that may not run: it can take no step, and what it assigns becomes unknown."""
        before, self.unknown_condition = self.unknown_condition, self.unknown_condition or why
        try:
            yield
        finally:
            self.unknown_condition = before

    def require_certain(self) -> None:
        if self.unknown_condition:
            raise blocked("Cannot tell whether this statement runs", self.unknown_condition)


def does_more_than_look(name: str, *, is_result_used: bool = True) -> bool:
    """For a call whose name starts as if it only looked, as `check…` and `get…` do.

    >>> does_more_than_look("check_and_tile"), does_more_than_look("getTiled", is_result_used=False)
    (True, True)
    """
    is_getter = re.search(r"(?:^|[:.])(?:get|find)[A-Z_]\w*$", name)
    return bool(re.search(r"_(?:and|or)_|[a-z](?:And|Or)[A-Z]", name) or (is_getter and not is_result_used))


def first_unknown(value: Any) -> Unknown | None:
    if isinstance(value, list | tuple):
        return next(filter(None, map(first_unknown, value)), None)
    return value if isinstance(value, Unknown) else None


def check_length(length: int) -> int:
    if not 0 <= length <= LIMITS.container_items:
        raise too_large(f"A container must have 0 to {LIMITS.container_items:,} items, not {length:,}.")
    return length


def check_size(*scalars: Expr) -> None:
    """Shared parts count each time, so that what doubles at each line is caught before it is walked."""
    pending = list(scalars)
    for _ in range(LIMITS.scalar_terms):
        if not pending:
            return
        pending.extend(pending.pop().children)
    raise too_large(f"A scalar or a shape here has over {LIMITS.scalar_terms} terms. Use constant sizes.")


def not_understood(message: str, wanted: str | None = None) -> Error:
    """The reader's own limit, as opposed to a step that the fusion refuses."""
    return Error(Diagnostic(Kind.NOT_UNDERSTOOD, message, wanted=wanted))


class Blocked(Error):
    """A statement cannot be read because it needs the value `unknown`."""

    unknown: Unknown


def blocked(problem: str, unknown: Unknown) -> Blocked:
    """The error to raise, whose message goes on to say why the value is not known."""
    error = Blocked(not_understood(f"{problem}: {unknown.why}.", unknown.wanted).diagnostic)
    error.unknown = unknown
    return error


def too_large(message: str) -> Error:
    return refusal(Kind.TOO_LARGE, message)


def located(error: Error | RecursionError, line: int | None = None) -> Diagnostic:
    """What went wrong, at this line unless it has one."""
    if isinstance(error, RecursionError):
        error = too_large("This statement nests too deeply. Split it into several.")
    return replace(error.diagnostic, line=error.diagnostic.line or line)


def unknown_call(name: str, lacked: str | None) -> Error:
    """For a call that cannot be skipped. `lacked` is the feature that it belongs to, if that is known."""
    message = (
        f"The workbench does not recognize {name}, and cannot skip it because it may change the program. "
        "Replace the call with the code that it runs."
    )
    return out_of_scope(f"{lacked} ({name})") if lacked else not_understood(message)


def out_of_scope(feature: str) -> Error:
    message = f"The workbench does not model {feature}. Remove or replace that part, and paste again."
    return refusal(Kind.OUT_OF_SCOPE, message)
