"""Finds the C++ programs in a text: tests, functions that build a fusion, and bare statements."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from functools import partial

from workbench.repro.cpp.outline import Passage, top_level
from workbench.repro.cpp.prose import SCHEDULES, STARTS_FUSION, stretches
from workbench.repro.cpp.running import Listing, is_test, run
from workbench.repro.cpp.syntax import excerpt
from workbench.repro.markup import Region
from workbench.repro.program import Program

_TOUCHES_FUSION = re.compile(SCHEDULES.pattern + r"|\badd(?:In|Out)put\(")
_FINISHES = re.compile(r"\baddOutput\(")
_RUNS = re.compile(r"\b(?:Kernel|Fusion)Executor")


def programs(regions: Sequence[Region]) -> Iterator[Program]:
    listings = [listing_of(group) for group in _grouped(regions)]
    found = [(listing, entry) for listing in listings for entry in _entries(listing.code, STARTS_FUSION)]
    if not found:  # a schedule alone stops at its first tensor, which says what is missing
        found += [(listing, None) for listing in listings if _TOUCHES_FUSION.search(listing.code.bare)][:1]
    taken = {id(listing) for listing, _ in found}
    loose = [listing.code for listing in listings if id(listing) not in taken]
    strays = [code for code in loose if _TOUCHES_FUSION.search(code.bare)]
    for listing, entry in found:
        title = "nvFuser C++" if entry is None else excerpt(entry.bare.partition("{")[0])
        line = (entry or listing.code).line
        yield Program("cpp", title, line, partial(run, listing, entry.line if entry else None, loose, strays))


def _grouped(regions: Sequence[Region]) -> Iterator[list[tuple[Region, Passage]]]:
    """Stretches of code that read as one, though sentences or fences come between."""
    group: list[tuple[Region, Passage]] = []
    depth, seen = 0, set[re.Pattern[str]]()
    for region in regions:
        for code in stretches(region):
            signs = {sign for sign in (STARTS_FUSION, SCHEDULES, _FINISHES, _RUNS) if sign.search(code.bare)}
            if group and group[-1][0] is region:
                continues = depth > 0 or not (_FINISHES in seen and STARTS_FUSION in signs)
            else:  # a definition in one fence, and its schedule in the next
                continues = seen == {STARTS_FUSION, _FINISHES} and STARTS_FUSION not in signs and bool(signs)
                continues = continues and not any(item.header for item in top_level(group[0][1]))
            if group and not continues:
                yield group
                group, depth, seen = [], 0, set()
            group.append((region, code))
            depth += code.bare.count("{") - code.bare.count("}")
            seen |= signs
    if group:
        yield group


def listing_of(group: Sequence[tuple[Region, Passage]]) -> Listing:
    first = line = group[0][1].line
    texts, bares, prose = [], [], []
    for region, code in group:
        gap = "\n" * (code.line - line)
        texts.append(gap + code.text)
        bares.append(gap + code.bare)
        between = range(max(line + 1, region.line), code.line)
        prose += [(at, region.lines[at - region.line]) for at in between]
        line = code.line + code.text.count("\n")
    return Listing(Passage(first, "".join(texts), "".join(bares)), tuple(p for p in prose if p[1].strip()))


def _entries(code: Passage, sign: re.Pattern[str]) -> Iterator[Passage | None]:
    """Each function that builds a fusion and is not a helper of another; None for the bare statements."""
    items = [(item, item.header) for item in top_level(code)]
    builders = {h["name"] for item, h in items if h and not is_test(h["name"]) and sign.search(item.bare)}
    calls = [set(re.findall(r"\b(\w++)\s*+[(<]", item.body.bare if h else item.bare)) for item, h in items]
    called = set[str]().union(*calls)
    is_fragment = False
    for (item, header), callees in zip(items, calls, strict=True):
        if not sign.search(item.bare) and not callees & builders:
            continue
        if header and (is_test(header["name"]) or header["name"] not in called):
            yield item
        is_fragment |= not header and not re.match(r"class|struct", item.bare)
    if is_fragment:
        yield None
