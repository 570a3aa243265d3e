"""Follows one program: its function, its generator or its bare statements."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from workbench.diagnostics import Error
from workbench.frontend.halide.cpp import generators
from workbench.frontend.halide.cpp.dialect import Halide
from workbench.frontend.halide.language import Func, Origin
from workbench.frontend.halide.model import Model
from workbench.frontend.interp.cpp import program
from workbench.frontend.interp.cpp.source.outline import Passage
from workbench.frontend.interp.cpp.values import Place
from workbench.frontend.interp.values import Unknown
from workbench.frontend.text.sentences import excerpt

_UNSAID = re.compile(
    r"\b(?:public|private|protected)\s*:(?!:)|\b(?:override|HALIDE_EXPORT_SYMBOL)\b|\[\[\w+\]\]"
    r'|\bextern\s*+"..(?!\s*\{)'
)
_EXTERN = re.compile(r"\bHalide(?:Pure)?Extern_\d\([^,]{1,40},\s*(\w+)")
_HAS_DEFAULTS = re.compile(r"\bargc\s*[<>=!]")
_NEEDS_ARGUMENTS = re.compile(r"\bargc\s*[<>=!][^;{]{0,80}\)\s*(?:\{[^}]{0,500})?\b(?:return|exit|abort)\b")


def follow(source: program.Source, m: Model) -> None:
    d, code = Halide(m), source.listing.code
    d.is_fragment, d.externs = source.entry is None, set(_EXTERN.findall(code.bare))
    m.recording.line = source.line
    m.origin = Origin(m.recording.line, "")
    try:
        program.run(
            d.cpp, replace(source, listing=source.listing._replace(code=_unsaid(code))), partial(_enter, d)
        )
    except Error:
        if m.origin.line != m.recording.line:  # as after a statement that does not parse
            m.origin = Origin(m.recording.line, "")
        raise


def _unsaid(code: Passage) -> Passage:
    """Without the words that say nothing here."""
    text, bare = list(code.text), list(code.bare)
    for found in _UNSAID.finditer(code.bare):
        text[slice(*found.span())] = bare[slice(*found.span())] = re.sub(r"\S", " ", found[0])
    return Passage(code.line, "".join(text), "".join(bare))


def _enter(d: Halide, entry: Passage, items: Sequence[Passage]) -> None:
    program.execute_globals(d.cpp, items, entry)
    d.m.origin = Origin(entry.line, excerpt(entry.bare.partition("{")[0]))
    if not entry.header:
        generators.follow(d.cpp, d.interface, entry, items)
        return
    d.is_fragment = entry.header["name"] != "main"
    has_defaults = bool(_HAS_DEFAULTS.search(entry.bare)) and not _NEEDS_ARGUMENTS.search(entry.bare)
    if has_defaults:
        d.cpp.scope["argc"] = Place([1])
        d.m.assume("The program is assumed to be run with no arguments.")
    jump = program.execute_function(d.cpp, entry, partial(_argument, d))
    if jump and isinstance(jump.value, Func) and not d.m.pipelines:
        d.m.use((jump.value,))


def _argument(d: Halide, name: str, type_: str) -> Any:
    """For a parameter of a function that nothing calls."""
    kind = d.cpp.spelled(type_)[0]
    if kind in ("Func", "ImageParam"):
        return d.m.image(name, None, None)
    if kind in ("Var", "Buffer", "Image", "Target"):
        return d.constructed(type_, [])
    is_open = name in ("argc", "argv") and name not in d.cpp.scope
    return Unknown("it comes from the command line") if is_open else None
