"""What went wrong, as data that a picture can highlight and a UI can offer fixes for."""

from __future__ import annotations

import reprlib
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from workbench.ir.step import Step


@dataclass(frozen=True, slots=True)
class Diagnostic:
    """A problem: its kind, a sentence for people, the ids at fault, and steps that would help."""

    kind: str
    message: str
    tensors: tuple[int, ...] = ()
    axes: tuple[int, ...] = ()
    line: int | None = None
    fixes: tuple[Step, ...] = ()

    def __str__(self) -> str:
        return self.message if self.line is None else f"Line {self.line}: {self.message}"


class Error(Exception):
    """The base of all that the workbench raises on purpose."""

    def __init__(self, diagnostic: Diagnostic) -> None:
        super().__init__(diagnostic)
        self.diagnostic = diagnostic


def refusal(
    kind: str,
    message: str,
    *,
    tensors: Iterable[int] = (),
    axes: Iterable[int] = (),
    line: int | None = None,
    fixes: Iterable[Step] = (),
) -> Error:
    """An error to raise. The message says what is wrong, where, and what to try."""
    return Error(Diagnostic(kind, message, tuple(tensors), tuple(axes), line, tuple(fixes)))


class _Brief(reprlib.Repr):
    """`reprlib` calls the method that is named after a value's class."""

    def __init__(self) -> None:
        super().__init__()
        self.maxlevel, self.maxstring, self.maxother = 2, 60, 60

    def repr_int(self, x: int, level: int) -> str:
        return repr(x) if x.bit_length() <= 128 else f"a number of {x.bit_length()} bits"

    def repr_tuple(self, x: tuple[Any, ...], level: int) -> str:
        """A step holds the user's lists as tuples."""
        return self.repr_list(list(x[: self.maxlist + 1]), level)

    def repr_ndarray(self, x: Any, level: int) -> str:
        return f"an array of shape {list(x.shape)}"

    def repr_Tensor(self, x: Any, level: int) -> str:
        return f"the tensor {x.name}" if getattr(x, "name", None) else "another library's tensor"

    def repr_TensorRef(self, x: Any, level: int) -> str:
        return "a tensor"

    def repr_Const(self, x: Any, level: int) -> str:
        return self.repr1(x.value, level)

    def repr_Symbol(self, x: Any, level: int) -> str:
        return f"the scalar {x.name}"

    def repr_Call(self, x: Any, level: int) -> str:
        return f"a formula of type {x.dtype}"

    repr_Load = repr_Position = repr_Reduce = repr_ReduceIndex = repr_Call


def shown(value: object) -> str:
    """An argument as a message quotes it: short, and with none of the IR's internals."""
    return _Brief().repr(value)


def as_text(value: object) -> str:
    """An argument that should be a word. `str` of anything else could be vast, or could fail."""
    return str(value) if isinstance(value, str) else shown(value)


def one_of(value: object, choices: Collection[str], noun: str, kind: str) -> str:
    """The value, if it is among the choices. `noun` completes "There is no …"."""
    if not isinstance(value, str) or value not in choices:
        raise refusal(kind, f"There is no {noun} {shown(value)}. Use one of {', '.join(choices)}.")
    return value


def plural(count: int, singular: str, several: str | None = None) -> str:
    return f"{count} {singular if count == 1 else several or singular + 's'}"
