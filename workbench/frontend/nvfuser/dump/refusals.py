"""What the reader makes of a spelling that the workbench does not model. The tables are in `ir_text`."""

from __future__ import annotations

from workbench.arith.dtypes import DType
from workbench.diagnostics import Diagnostic, Error, Kind, refusal
from workbench.ir_text.spellings import DTYPES


def dtype_of(spelling: str) -> DType:
    if "complex" in spelling:
        raise unmodelled("complex types")
    if spelling not in DTYPES:
        raise unmodelled(f"the type {spelling}")
    return DTYPES[spelling]


class NeedsTransforms(Error):
    """A refusal that the dump's transforms would cure, and whose message asks for them."""

    @classmethod
    def of(cls, kind: Kind, message: str) -> NeedsTransforms:
        return cls(Diagnostic(kind, message))


def unmodelled(what: str, line: int | None = None) -> Error:
    return refusal(
        Kind.NOT_MODELLED, f"The workbench does not model {what}. Remove it to read on.", line=line
    )
