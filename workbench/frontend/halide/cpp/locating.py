"""Finds the Halide programs in a text's C++: generators, functions that build pipelines, and fragments."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from workbench.diagnostics import Diagnostic, Kind
from workbench.frontend.halide.cpp.generators import GENERATOR
from workbench.frontend.halide.cpp.running import follow
from workbench.frontend.halide.offering import offers, settings_of
from workbench.frontend.interp.cpp.program import CLASS, sources
from workbench.frontend.interp.cpp.source.damage import damage
from workbench.frontend.interp.cpp.source.outline import Passage, is_test, top_level
from workbench.frontend.interp.cpp.source.prose import (
    RUNS,
    Piece,
    is_adjacent,
    is_quotation,
    pieces,
)
from workbench.frontend.text.markup import Region
from workbench.frontend.text.program import Program
from workbench.frontend.text.sentences import excerpt
from workbench.frontend.text.signs import DECLARES_HALIDE, DEFINES_FUNC

_MOST_ENTRIES, _DEEPEST_HELPER = 20, 4
_SCHEDULES = re.compile(
    r"\.\s*(?:compute_(?:at|root)|store_(?:at|root)|vectorize|parallel|unroll|split|tile|reorder|gpu_\w+)\("
)
_RUNS = re.compile(r"\.(?:realize|compile_\w+|print_loop_nest)\(|\bBoundaryConditions::")
_DEFINES = re.compile(
    r"\b(\w++)(?:\[[^\]\n]{0,40}\])?\s*+\([^;=]{0,200}\)\s*+[-+*]?=(?!=)[^;]{0,5000};|\blambda\("
)
_FUNC = re.compile(r"\bFunc\s++(\w++)\s*+[;,({=]")
_RECEIVER = re.compile(r"^[ \t]*(\w++)\s*+\.", re.MULTILINE)
_UPDATES = re.compile(
    r"\b(\w++)\([^;=]{0,200}\)\s*+(?:[-+*/]=|=[^;]{0,2000}\b\1\()|\b(\w++)\([^;=]{0,200}(?:\br\b|\.|\b\d)[^;=]{0,200}\)\s*+="
)
_OTHER_STATEMENT = re.compile(
    r"\A\W*(?:(?:const )?(?:Expr|R?Var|Param|Buffer|int|float)\b|\w++(?:\.\w++\(| [-+*/]?= ))"
)
_TABLED = re.compile(r"[{,]\s*+&?(\w++)(?:<[\w:, ]++>)?\s*+\}")
_PYTHON = re.compile(r"\bhl\.\w")


def programs(regions: Sequence[Region]) -> Iterator[Program]:
    is_named = any("halide" in region.text.lower() for region in regions)
    found = sources(
        _grouped(regions),
        lambda code: _entries(code) if _is_halide(code, is_named) else (),
        lambda bare: _SCHEDULES.search(bare) and not _PYTHON.search(bare),
    )
    settings = settings_of(regions)
    for source in found[:_MOST_ENTRIES]:
        entry, code = source.entry, source.listing.code
        generator = GENERATOR.match(entry.bare) if entry else None
        title = f"the Halide generator {generator['name']}" if generator else None
        interpret, is_excerpt = partial(follow, source), not DECLARES_HALIDE.search(code.bare)
        for program in offers("halide", title, source.line, interpret, settings, is_excerpt):
            if entry and (header := entry.header) and header["name"] != "main":
                name = excerpt(header[0][:-1]) if is_test(header["name"]) else header["name"]
                program = replace(program, title=f"{name}, {program.title}")
            yield replace(program, damage=damage(code, entry) or _lost_class(code, entry))


def _lost_class(code: Passage, entry: Passage | None) -> Diagnostic | None:
    """Outside its class, a generator's `generate` would be read as a function, without its `schedule`."""
    if entry is None or not entry.header or entry.header["name"] != "generate":
        return None
    schedule = next((x for x in top_level(code) if x.header and x.header["name"] == "schedule"), None)
    message = "This generator method appears outside its class. Paste the whole class."
    return Diagnostic(Kind.SYNTAX_ERROR, message, line=schedule.line) if schedule else None


def _is_halide(code: Passage, is_named: bool) -> bool:
    if _PYTHON.search(code.bare):
        return False
    if DECLARES_HALIDE.search(code.bare):
        return bool(_DEFINES.search(code.bare) or "Generator" in code.bare)
    is_used = is_named or _SCHEDULES.search(code.bare) or _RUNS.search(code.bare)
    return bool(is_used and DEFINES_FUNC.search(code.bare))


def _grouped(regions: Sequence[Region]) -> Iterator[list[Piece]]:
    """Stretches of code that read as one, though sentences or fences come between."""
    group: list[Piece] = []
    so_far = ""
    for piece, is_inside in pieces(regions):
        if group and not is_inside and not _continues(so_far, piece[1], is_adjacent(group[-1], piece)):
            yield group
            group, so_far = [], ""
        group.append(piece)
        so_far = (so_far + "\n" + piece[1].bare)[-20_000:]
    if group:
        yield group


def _continues(earlier: str, code: Passage, is_adjacent: bool) -> bool:
    """After an algorithm may come the rest of it, its schedule or its run, but no other version."""
    if re.search(r"\bmain\s*\(|\bGenerator\s*<", earlier) or _PYTHON.search(earlier + code.bare):
        return False
    if re.search(r"\.get_(?:func|schedule)\(", code.bare):  # as an autoscheduler prints its result
        return False
    if not (
        DECLARES_HALIDE.search(earlier) or DEFINES_FUNC.search(earlier) or re.search(r"\bVar \w", earlier)
    ):
        constants = re.findall(r"\b(?:int|float|double|auto) (\w+) ?=", earlier)
        return "{" not in earlier + code.bare[:200] and any(name in code.bare for name in constants)
    if _defined(earlier) & _defined(code.bare) or set(_FUNC.findall(earlier)) & set(_FUNC.findall(code.bare)):
        return False
    if re.search(r"\bmain\s*\(|\bGenerator\s*<", code.bare):
        return not _DEFINES.search(earlier)
    if is_adjacent:
        return True
    if ".realize(" in earlier and not _SCHEDULES.search(code.bare):
        return bool(_RUNS.search(code.bare) and not _DEFINES.search(code.bare))
    if is_quotation(code, earlier):
        return False
    if _SCHEDULES.search(earlier) and _SCHEDULES.search(code.bare):
        # Two schedules of one Func are alternatives, unless only the second is followed by a run.
        again = set(_RECEIVER.findall(earlier)) & set(_RECEIVER.findall(code.bare))
        return not RUNS.search(earlier) and (not again or bool(RUNS.search(code.bare)))
    if _DEFINES.search(code.bare):
        return ".realize(" not in earlier
    return any(sign.search(code.bare) for sign in (_SCHEDULES, _RUNS, DECLARES_HALIDE, _OTHER_STATEMENT))


def _defined(bare: str) -> set[str]:
    """The Funcs that get their first definition here, as opposed to an update."""
    return {found[1] for found in _DEFINES.finditer(bare) if found[1] and not _UPDATES.match(found[0])}


def _entries(code: Passage) -> Sequence[Passage | None]:
    """The generators and `main`; or else the bare statements, as None; or else the uncalled functions."""
    items = list(top_level(code))
    functions = [(item.header["name"], item) for item in items if item.header]
    bare = [
        item for item in items if not item.header and not re.match(r"(?:class|struct|template)\b", item.bare)
    ]
    builders = {name for name, item in functions if _DEFINES.search(item.bare)}
    builders |= {
        found[1] for item in items if (found := CLASS.match(item.bare)) and _DEFINES.search(item.bare)
    }
    for _ in range(_DEEPEST_HELPER):
        builders |= {name for name, item in functions if _callees(item.body) & builders}
    whole = [
        item
        for item in items
        if (item.header["name"] in builders & {"main"} if item.header else GENERATOR.match(item.bare))
    ]
    main = next((item for name, item in functions if name == "main"), None)
    if main and (listed := _listed_tests(main, functions, builders)):
        return listed
    if whole:
        return whole
    if any(_DEFINES.search(item.bare) or _callees(item) & builders for item in bare):
        return [None]
    called = {callee for _, item in functions for callee in _callees(item.body)}
    return [item for name, item in functions if name in builders - called]


def _listed_tests(
    main: Passage, functions: Sequence[tuple[str, Passage]], builders: set[str]
) -> list[Passage]:
    """The functions in a table of tests, if `main` builds its pipelines only by going through that."""
    rest = _TABLED.sub("", main.body.bare)
    if _DEFINES.search(rest) or builders.intersection(re.findall(r"\w+", rest)):
        return []
    listed = builders.intersection(_TABLED.findall(main.body.bare))
    return [item for name, item in functions if name in listed and not item.bare.startswith("template")]


def _callees(code: Passage) -> set[str]:
    """With the types of its variables, whose constructors it calls."""
    return set(re.findall(r"\b(\w++)(?=\s*+[(<]|\s++\w++\s*+[;({])", code.bare))
