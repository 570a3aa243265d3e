"""What a name in a kernel can stand for, and C's rules for types."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace

from workbench.arith.dtypes import DType
from workbench.arith.expr import ZERO, Expr, cast
from workbench.diagnostics import Error, Kind, refusal
from workbench.frontend.interp.cpp.source.syntax import Syntax
from workbench.ir_text.spellings import INDEX_TYPE, TYPE_NAMES
from workbench.lower.kernel_ir import Buffer, Cell

INDEX = DType.INT64
_RANKS = (DType.FLOAT64, DType.FLOAT32, DType.UINT64, DType.INT64, DType.UINT32)
_TYPES: Mapping[str, DType] = {name: dtype for dtype, name in TYPE_NAMES.items()} | {
    **{"char": DType.INT8, "int32_t": DType.INT32, "long long": DType.INT64, INDEX_TYPE: INDEX},
    **{"unsigned": DType.UINT32, "unsigned int": DType.UINT32, "size_t": DType.UINT64},
}


@dataclass(frozen=True, slots=True)
class TensorArgument:
    """A tensor as a kernel gets it. `strides` are in the order of its allocation domain."""

    buffer: Buffer
    sizes: tuple[int, ...] | None = None
    strides: tuple[int, ...] | None = None


@dataclass(frozen=True, slots=True)
class Pointer:
    """`toSmem` gives an address, whose offset is `in_bytes`."""

    buffer: Buffer
    offset: Expr = ZERO
    in_bytes: bool = False

    def moved(self, by: Expr) -> Pointer:
        by = cast(by, INDEX)
        return replace(self, offset=by if self.offset == ZERO else self.offset + by)

    @property
    def cell(self) -> Cell:
        return Cell(self.buffer, self.offset // self.buffer.dtype.itemsize if self.in_bytes else self.offset)


@dataclass(frozen=True, slots=True)
class Arena:
    """A place in the block's shared memory that has no type yet, in bytes from its start."""

    offset: Expr = ZERO


@dataclass(frozen=True, slots=True)
class Unknown:
    """Something that a kernel may name but not use. `why` says what the user can do."""

    why: str
    kind: Kind = Kind.NOT_MODELLED


# A dict is a struct, such as a tensor's sizes and data, and a tuple an array that is known when translating.
# An object of one of the runtime's class templates has no state, so the syntax of its type stands for it.
Value = Expr | Pointer | Arena | Unknown | Syntax | tuple[Expr, ...] | dict[str, "Value"]
Argument = TensorArgument | Expr | Unknown


def element_type(spelling: str) -> DType | None:
    return _TYPES.get(" ".join(re.sub(r"\b(?:const|volatile)\b", "", spelling).split()))


def promoted(*values: Expr) -> list[Expr]:
    """C's usual arithmetic conversions, in which an `int` beside an `unsigned` becomes one."""
    types = {value.dtype.arithmetic for value in values}
    dtype = next((x for x in _RANKS if x in types), DType.INT32)
    return [cast(value, dtype) for value in values]


def declared_name(declarator: Syntax) -> str:
    while declarator.kind != "identifier":
        if not declarator.children:
            raise not_modelled(declarator)
        declarator = declarator.fields.get("declarator") or declarator.children[-1]
    return declarator.text


def not_modelled(node: Syntax, what: str = "") -> Error:
    message = f"{what or f'`{node.excerpt}`'} is not modelled, so the workbench cannot run this kernel."
    return refusal(Kind.NOT_MODELLED, message, line=node.line)


@contextmanager
def at_line(line: int) -> Iterator[None]:
    """Give this line to an error that has none."""
    try:
        yield
    except Error as error:
        if error.diagnostic.line is not None:
            raise
        raise Error(replace(error.diagnostic, line=line)) from None
