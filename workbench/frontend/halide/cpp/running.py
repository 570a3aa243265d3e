"""Follows one program: the definitions round it, then its function, its class or its bare statements."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from workbench.diagnostics import Error, Kind, refusal
from workbench.frontend.cpp.outline import Passage, statements, top_level
from workbench.frontend.cpp.preprocessing import Preprocessor
from workbench.frontend.cpp.running import Listing, condition_holds, is_test
from workbench.frontend.cpp.syntax import Syntax, parse
from workbench.frontend.cpp.values import Place
from workbench.frontend.halide.cpp.functions import (
    define_functions,
    is_statement,
    parsed,
    template_names,
    templated_closure,
)
from workbench.frontend.halide.cpp.generators import GeneratorReader
from workbench.frontend.halide.cpp.types import template_parts
from workbench.frontend.halide.language import Func, Origin
from workbench.frontend.halide.model import Model
from workbench.frontend.interp.values import Unknown
from workbench.frontend.text.sentences import excerpt

GENERATOR = re.compile(r"(?:template\s*<[^;{}]*>\s*)?(?:class|struct)\s+(\w+)[^;{]{0,300}\bGenerator\s*<")
_UNSAID = re.compile(
    r"\b(?:public|private|protected)\s*:(?!:)|\boverride\b|\[\[\w+\]\]"
    r"|\bthis\s*->\s*(?:template\b|(?=\w+\s*[(<]))"
)
_EXTERN = re.compile(r"\bHalide(?:Pure)?Extern_\d\([^,]{1,40},\s*(\w+)")
_HAS_DEFAULTS = re.compile(r"\bargc\s*[<>=!]")
_NEEDS_ARGUMENTS = re.compile(r"\bargc\s*[<>=!][^;{]{0,80}\)\s*(?:\{[^}]{0,500})?\b(?:return|exit|abort)\b")
_METHODS = ("configure", "generate", "build", "schedule")


def follow(
    listing: Listing, entry: int | None, others: Sequence[Passage], strays: Sequence[Passage], m: Model
) -> None:
    """`entry` is the line of the function or the class to read, if any. `others` may hold helpers."""
    reader = GeneratorReader(m)
    m.origin = Origin(entry or listing.code.line, "")
    for line, text in listing.prose:
        m.skip("It is not code.", Origin(line, excerpt(text)))
    for stray in strays:
        reason = "This code stands apart from the program. Move it there if it belongs."
        m.skip(reason, Origin(stray.line, excerpt(stray.text)))
    preprocessor = Preprocessor(m.recording, partial(condition_holds, reader))
    items = list(top_level(_unsaid(preprocessor(listing.code))))
    known = [*(item for other in others for item in top_level(other)), *items]
    define_functions(reader, known)
    reader.define_classes(known)
    reader.externs = set(_EXTERN.findall(listing.code.bare))
    if entry is None:
        reader.is_fragment = True
        reader.in_turn(parsed(reader, filter(is_statement, items)))
    elif not preprocessor.failure or entry < (preprocessor.failure.line or 0):
        _follow_entry(reader, items, entry)
    if preprocessor.failure:
        raise Error(preprocessor.failure)


def _unsaid(code: Passage) -> Passage:
    """Without the words that say nothing here."""
    text, bare = list(code.text), list(code.bare)
    for found in _UNSAID.finditer(code.bare):
        text[slice(*found.span())] = bare[slice(*found.span())] = re.sub(r"\S", " ", found[0])
    return Passage(code.line, "".join(text), "".join(bare))


def _follow_entry(reader: GeneratorReader, items: Sequence[Passage], entry: int) -> None:
    own = next((item for item in items if item.line == entry), None)
    if own is None:
        raise refusal(Kind.NO_PROGRAM, "The preprocessor leaves this program out. Pick another.", line=entry)
    for item in items:
        if item.line < entry and is_statement(item):
            with suppress(Error):  # what it declares stays undefined, which stops whatever needs it
                reader.in_turn(parse(item.text, item.line))
    reader.m.origin = Origin(entry, excerpt(own.bare.partition("{")[0]))
    reader.scope = reader.scope.new_child()
    if header := own.header:
        _follow_function(reader, own, header)
    else:
        outside = [
            item for item in items if item.header and item.header["name"].startswith(f"{_class_name(own)}::")
        ]
        reader.aliases |= _instantiation(own, items)
        _follow_class(reader, [*statements(own.body), *outside])


def _class_name(generator: Passage) -> str:
    return found[1] if (found := GENERATOR.match(generator.bare)) else ""


def _instantiation(generator: Passage, items: Sequence[Passage]) -> dict[str, str]:
    """The parameters of a template, as it is first registered."""
    registration = re.compile(
        rf"HALIDE_REGISTER_GENERATOR\w*\(\s*{_class_name(generator)}\s*<(.{{1,80}}?)>\s*,"
    )
    given = next(filter(None, (registration.search(item.bare) for item in items)), None)
    return dict(zip(template_names(generator), template_parts(given[1]) if given else (), strict=False))


def _follow_function(reader: GeneratorReader, function: Passage, header: re.Match[str]) -> None:
    reader.is_fragment = header["name"] != "main"
    if not is_test(header["name"]):
        for parameter in templated_closure(reader, function.cut(0, header.end()), "}")[0].parameters:
            _bind_unknown(reader, parameter)
    if _HAS_DEFAULTS.search(function.bare) and not _NEEDS_ARGUMENTS.search(function.bare):
        reader.scope["argc"] = Place([1])
        reader.m.assume("The program is taken to be run with no arguments.")
    jump = reader.in_turn(parsed(reader, statements(function.body)))
    if jump and isinstance(jump.value, Func) and not reader.m.pipelines:
        reader.m.use((jump.value,))


def _bind_unknown(reader: GeneratorReader, parameter: Syntax) -> None:
    """A parameter of a function that nothing calls."""
    if not (
        found := re.search(r"\w+", parameter["declarator"].text if "declarator" in parameter.fields else "")
    ):
        return
    name, type_ = found[0], parameter["type"].text
    kind = reader.spelled(type_)[0]
    if kind in ("Func", "ImageParam"):
        reader.scope[name] = Place([reader.m.image(name, None, None)])
    elif kind in ("Var", "Buffer", "Image", "Target"):
        reader.scope[name] = Place([reader.constructed(type_, [])])
    elif name in ("argc", "argv"):
        reader.scope[name] = Place([Unknown("it comes from the command line")])
    else:
        reader.bind_parameters([parameter], None)
    reader.christen(reader.scope[name].value, name)


def _follow_class(reader: GeneratorReader, members: Sequence[Passage]) -> None:
    reader.declare_members(members)
    for name in _METHODS:
        for method in members:
            if method.header and method.header["name"].rpartition("::")[2] == name:
                with reader.scoped(reader.scope):
                    jump = reader.in_turn(parsed(reader, statements(method.body)))
                if jump and isinstance(jump.value, Func):
                    reader.interface.outputs.append(jump.value)
    reader.interface.finish()
