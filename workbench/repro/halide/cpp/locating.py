"""Finds the Halide programs in a text's C++: generators, functions that build pipelines, and fragments."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from functools import partial

from workbench.repro.cpp.locating import listing_of
from workbench.repro.cpp.outline import Passage, top_level
from workbench.repro.cpp.prose import stretches
from workbench.repro.halide.cpp.running import GENERATOR, follow
from workbench.repro.halide.offering import offers, settings_of
from workbench.repro.markup import Region
from workbench.repro.program import Program

_MOST_ENTRIES = 20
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
    """An algorithm, and after it the rest of it, its schedule or its run; but not another version of those."""
    if re.search(r"\bmain\s*\(|\bGenerator\s*<", earlier) or _PYTHON.search(earlier + code.bare):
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


def _entries(code: Passage) -> Iterator[Passage | None]:
    """Each generator, and each function that builds a pipeline and that nothing calls. None is bare statements."""
    items = [(item, item.header) for item in top_level(code)]
    calls = [set(re.findall(r"\b(\w++)\s*+[(<]", item.body.bare if h else item.bare)) for item, h in items]
    called = set[str]().union(*calls)
    builders = {
        h["name"]
        for item, h in items
        if h and _DEFINES.search(item.bare) and re.search(r"\b(?:Func|Var)\b", item.bare)
    }
    for _ in range(4):
        builders |= {
            h["name"] for (_, h), callees in zip(items, calls, strict=True) if h and callees & builders
        }
    entries = [
        item
        for item, h in items
        if (h["name"] in builders and h["name"] not in called if h else GENERATOR.match(item.bare))
    ]
    whole = [item for item in entries if not item.header or item.header["name"] == "main"]
    bare = [item for item, h in items if not h and not re.match(r"class|struct|template", item.bare)]
    is_fragment = any(_DEFINES.search(item.bare) for item in bare)
    yield from whole or ([] if is_fragment else entries)
    if (
        not whole
        and (is_fragment or not entries)
        and any(_DEFINES.search(i.bare) or set(re.findall(r"\w+", i.bare)) & builders for i in bare)
    ):
        yield None
    elif not whole and not entries:
        yield from (
            item
            for item, h in items
            if h and h["name"] in ("generate", "main") and _DEFINES.search(item.bare)
        )
