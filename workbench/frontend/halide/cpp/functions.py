"""The definitions of a text's own functions, and the statements between them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress

from workbench.diagnostics import Error
from workbench.frontend.cpp.outline import Passage
from workbench.frontend.cpp.running import closure_of, is_test, parsed_statements
from workbench.frontend.cpp.syntax import Syntax
from workbench.frontend.cpp.values import Closure, Place
from workbench.frontend.halide.cpp.calls import Overloads
from workbench.frontend.halide.cpp.statements import Reader
from workbench.frontend.halide.language import Origin

_TEMPLATE = re.compile(r"template\s*<([^;{}]*?)>\s*")
_NOT_STATEMENT = re.compile(
    r"(?:class|struct)\s+[\w:]+\s*(?:[:{;<]|final)|template\s*<|extern\b|HALIDE_\w+|Halide(?:Pure)?Extern_|\}"
    r"|(?:\w+ )?[\w:<>]+ \w+\((?:const )?[\w:<>]+ [&*]?\w+[,)]|void \w+\("  # a function's prototype
)


def is_statement(item: Passage) -> bool:
    return not item.header and not _NOT_STATEMENT.match(item.bare)


def parsed(reader: Reader, passages: Iterable[Passage]) -> Iterator[Syntax]:
    try:
        yield from parsed_statements(reader.recording, passages)
    except Error:
        reader.m.origin = Origin(reader.recording.line, "")
        raise


def define_functions(reader: Reader, items: Iterable[Passage]) -> None:
    """One that does not parse stops the paste only if it is called."""
    for item in items:
        if (header := item.header) and not is_test(name := header["name"]) and name not in ("main", "this"):
            known = reader.scope.maps[0].setdefault(name.rpartition("::")[2], Place([Overloads()])).value
            with suppress(Error):
                known.choices.append(templated_closure(reader, item))


def template_names(definition: Passage) -> list[str]:
    parts = template[1].split(",") if (template := _TEMPLATE.match(definition.bare)) else []
    return [words[-1] for part in parts if (words := re.findall(r"\w+", part.partition("=")[0]))]


def templated_closure(reader: Reader, definition: Passage, ending: str = "") -> tuple[Closure, list[str]]:
    start = template.end() if (template := _TEMPLATE.match(definition.bare)) else 0
    return closure_of(reader, definition.cut(start), ending), template_names(definition)
