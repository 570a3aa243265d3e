"""Follows one program: the definitions round it, then its function, its class or its bare statements."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial

from workbench.ir.diagnostics import Error, refusal
from workbench.repro.cpp.outline import Passage, statements, top_level
from workbench.repro.cpp.preprocessing import Preprocessor
from workbench.repro.cpp.running import Listing, closure_of, condition_holds, is_test, parsed_statements
from workbench.repro.cpp.syntax import Syntax, excerpt, parse
from workbench.repro.cpp.values import Closure, Place, Unknown
from workbench.repro.halide.cpp.calls import Overloads
from workbench.repro.halide.cpp.generators import GeneratorReader
from workbench.repro.halide.language import Func, Origin
from workbench.repro.halide.model import Model

GENERATOR = re.compile(r"(?:template\s*<[^;{}]*>\s*)?(?:class|struct)\s+(\w+)[^;{]{0,300}\bGenerator\s*<")
_TEMPLATE = re.compile(r"template\s*<([^;{}]*?)>\s*")
_UNSAID = re.compile(r"\b(?:public|private|protected)\s*:(?!:)|\bthis\s*->\s*(?:template\b)?|\boverride\b")
_NOT_DECLARATION = re.compile(
    r"class|struct|template|extern|HALIDE_\w+|\}"
    r"|(?:\w+ )?[\w:<>]+ \w+\((?:const )?[\w:<>]+ [&*]?\w+[,)]|void \w+\("  # a function's prototype
)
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
    _define_functions(reader, [*(item for other in others for item in top_level(other)), *items])
    if entry is None:
        reader.is_fragment = True
        reader.in_turn(
            _parsed(reader, (i for i in items if not i.header and not _NOT_DECLARATION.match(i.bare)))
        )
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


def _parsed(reader: GeneratorReader, passages: Iterable[Passage]) -> Iterator[Syntax]:
    try:
        yield from parsed_statements(reader.recording, passages)
    except Error:
        reader.m.origin = Origin(reader.recording.line, "")
        raise


def _follow_entry(reader: GeneratorReader, items: Sequence[Passage], entry: int) -> None:
    own = next((item for item in items if item.line == entry), None)
    if own is None:
        raise refusal("no-program", "The preprocessor leaves this program out. Pick another.", line=entry)
    for item in items:
        if item.line < entry and not item.header and not _NOT_DECLARATION.match(item.bare):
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
        _follow_class(reader, [*statements(own.body), *outside])


def _class_name(generator: Passage) -> str:
    return found[1] if (found := GENERATOR.match(generator.bare)) else ""


def _follow_function(reader: GeneratorReader, function: Passage, header: re.Match[str]) -> None:
    reader.is_fragment = header["name"] != "main"
    if not is_test(header["name"]):
        for parameter in _closure(reader, function.cut(0, header.end()), "}")[0].parameters:
            _bind_unknown(reader, parameter)
    jump = reader.in_turn(_parsed(reader, statements(function.body)))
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
    _define_functions(reader, members)
    fields = (each for each in members if not each.header and not _NOT_DECLARATION.match(each.bare))
    reader.in_turn(_parsed(reader, fields))
    for name in _METHODS:
        for method in members:
            if method.header and method.header["name"].rpartition("::")[2] == name:
                with reader.scoped(reader.scope):
                    jump = reader.in_turn(_parsed(reader, statements(method.body)))
                if jump and isinstance(jump.value, Func):
                    reader.interface.outputs.append(jump.value)
    reader.interface.finish()


def _define_functions(reader: GeneratorReader, items: Iterable[Passage]) -> None:
    """One that does not parse stops the paste only if it is called."""
    for item in items:
        if (header := item.header) and not is_test(name := header["name"]) and name != "main":
            known = reader.scope.maps[0].setdefault(name.rpartition("::")[2], Place([Overloads()])).value
            with suppress(Error):
                known.choices.append(_closure(reader, item))


def _closure(reader: GeneratorReader, definition: Passage, ending: str = "") -> tuple[Closure, list[str]]:
    if template := _TEMPLATE.match(definition.bare):
        names = [
            words[-1]
            for part in template[1].split(",")
            if (words := re.findall(r"\w+", part.partition("=")[0]))
        ]
        return closure_of(reader, definition.cut(template.end()), ending), names
    return closure_of(reader, definition, ending), []
