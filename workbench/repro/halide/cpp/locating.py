"""Finds the Halide programs in a text's C++: generators, functions that build pipelines, and fragments."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from functools import partial

from workbench.repro.cpp.locating import listing_of
from workbench.repro.cpp.outline import Passage, top_level
from workbench.repro.cpp.prose import stretches
from workbench.repro.halide.cpp.classes import CLASS
from workbench.repro.halide.cpp.running import GENERATOR, follow
from workbench.repro.halide.offering import offers, settings_of
from workbench.repro.markup import Region
from workbench.repro.program import Program

_MOST_ENTRIES, _DEEPEST_HELPER = 20, 4
_DECLARES = re.compile(r"\b(?:Func|RDom|ImageParam)\b[ &>]++\w++\s*+[;,({=\[)]|\bGenerator\s*<")
_SCHEDULES = re.compile(
    r"\.\s*(?:compute_(?:at|root)|store_(?:at|root)|vectorize|parallel|unroll|split|tile|reorder|gpu_\w+)\("
)
_RUNS = re.compile(r"\.(?:realize|compile_\w+|print_loop_nest)\(|\bBoundaryConditions::")
_DEFINES = re.compile(
    r"\b(\w++)(?:\[[^\]\n]{0,40}\])?\s*+\([^;=]{0,200}\)\s*+[-+*]?=(?!=)[^;]{0,5000};|\blambda\("
)
_DEFINES_PURELY = re.compile(r"^[ \t]*\w++\([xyzc](?:, ?[xyzc])*\) ?=(?!=)", re.MULTILINE)
_FUNC = re.compile(r"\bFunc\s++(\w++)\s*+[;,({=]")
_PYTHON = re.compile(r"\bhl\.\w")

Group = list[tuple[Region, Passage]]


def programs(regions: Sequence[Region]) -> Iterator[Program]:
    is_named = any("halide" in region.text.lower() for region in regions)
    if not is_named and not any(
        sign.search(r.text) for r in regions for sign in (_DECLARES, _SCHEDULES, _RUNS)
    ):
        return
    listings = [listing_of(group) for group in _grouped(regions)]
    found = [
        (each, entry) for each in listings if _is_halide(each.code, is_named) for entry in _entries(each.code)
    ]
    taken = {id(listing) for listing, _ in found}
    loose = [listing.code for listing in listings if id(listing) not in taken]
    strays = [code for code in loose if _SCHEDULES.search(code.bare) and not _PYTHON.search(code.bare)]
    settings = settings_of(regions)
    for listing, entry in found[:_MOST_ENTRIES]:
        generator = GENERATOR.match(entry.bare) if entry else None
        title = f"the Halide generator {generator[1]}" if generator else None
        interpret = partial(follow, listing, entry.line if entry else None, loose, strays)
        yield from offers(
            "halide",
            title,
            (entry or listing.code).line,
            interpret,
            settings,
            not _DECLARES.search(listing.code.bare),
        )


def _is_halide(code: Passage, is_named: bool) -> bool:
    if _PYTHON.search(code.bare):
        return False
    if _DECLARES.search(code.bare):
        return bool(_DEFINES.search(code.bare) or "Generator" in code.bare)
    is_used = is_named or _SCHEDULES.search(code.bare) or _RUNS.search(code.bare)
    return bool(is_used and _DEFINES_PURELY.search(code.bare))


def _grouped(regions: Sequence[Region]) -> Iterator[Group]:
    """Stretches of code that read as one, though sentences or fences come between."""
    group: Group = []
    depth, so_far = 0, ""
    for region in regions:
        for code in stretches(region):
            is_open = depth > 0 and bool(group) and group[-1][0] is region
            if group and not is_open and not _continues(so_far, code):
                yield group
                group, depth, so_far = [], 0, ""
            group.append((region, code))
            depth += code.bare.count("{") - code.bare.count("}")
            so_far = (so_far + "\n" + code.bare)[-20_000:]
    if group:
        yield group


def _continues(earlier: str, code: Passage) -> bool:
    """After an algorithm may come the rest of it, its schedule or its run, but no other version."""
    if re.search(r"\bmain\s*\(|\bGenerator\s*<", earlier) or _PYTHON.search(earlier + code.bare):
        return False
    if re.search(r"\.get_(?:func|schedule)\(", code.bare):  # as an autoscheduler prints its result
        return False
    if not (_DECLARES.search(earlier) or _DEFINES_PURELY.search(earlier) or re.search(r"\bVar \w", earlier)):
        return False
    for naming in (_FUNC, _DEFINES):
        if set(naming.findall(earlier)) & set(naming.findall(code.bare)):
            return False
    if re.search(r"\bmain\s*\(|\bGenerator\s*<", code.bare):
        return not _DEFINES.search(earlier)
    if _DEFINES.search(code.bare):
        return not (_SCHEDULES.search(earlier) or ".realize(" in earlier)
    return not _SCHEDULES.search(earlier) if _SCHEDULES.search(code.bare) else bool(_RUNS.search(code.bare))


def _entries(code: Passage) -> Sequence[Passage | None]:
    """The generators and `main`; or else the bare statements, as None; or else the uncalled functions."""
    items = list(top_level(code))
    functions = [(item.header["name"], item) for item in items if item.header]
    bare = [item for item in items if not item.header and not re.match(r"class|struct|template", item.bare)]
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
    if whole:
        return whole
    if any(_DEFINES.search(item.bare) or _callees(item) & builders for item in bare):
        return [None]
    called = {callee for _, item in functions for callee in _callees(item.body)}
    return [item for name, item in functions if name in builders - called]


def _callees(code: Passage) -> set[str]:
    """With the types of its variables, whose constructors it calls."""
    return set(re.findall(r"\b(\w++)(?=\s*+[(<]|\s++\w++\s*+[;({])", code.bare))
