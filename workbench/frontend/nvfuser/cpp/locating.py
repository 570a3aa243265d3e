"""Finds the C++ programs in a text: tests, functions that build a fusion, and bare statements."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from functools import partial

from workbench.frontend.interp.cpp.program import sources
from workbench.frontend.interp.cpp.source.damage import damage
from workbench.frontend.interp.cpp.source.outline import Passage, is_test, top_level
from workbench.frontend.interp.cpp.source.prose import (
    RUNS,
    Piece,
    is_adjacent,
    is_quotation,
    pieces,
)
from workbench.frontend.nvfuser.cpp import dialect
from workbench.frontend.text.markup import Region
from workbench.frontend.text.program import Program
from workbench.frontend.text.sentences import excerpt
from workbench.frontend.text.signs import CHANGES_CPP_FUSION, STARTS_CPP_FUSION

_FINISHES = re.compile(r"\baddOutput\(")
_DECLARED = re.compile(r"\w[ *&>]++(\w++) ?[={]")
_TENSOR = re.compile(r"\badd(?:In|Out)put\((\w++)\)")
_RECEIVER = re.compile(r"\b(\w++)->(?:split|merge|reorder)\(")
_MOST_REMEMBERED = 20_000  # characters of a program, with which a later stretch is compared


def programs(regions: Sequence[Region]) -> Iterator[Program]:
    groups, is_part = list(_grouped(regions)), CHANGES_CPP_FUSION.search
    # A schedule alone stops at its first tensor, which says what is missing.
    found = (
        sources(groups, _entries, is_part)
        or sources(groups, lambda code: [None] * bool(is_part(code.bare)), is_part)[:1]
    )
    for source in found:
        title = excerpt(source.entry.bare.partition("{")[0]) if source.entry else "nvFuser C++"
        fault = damage(source.listing.code, source.entry)
        yield Program("cpp", title, source.line, partial(dialect.read, source), damage=fault)


def _grouped(regions: Sequence[Region]) -> Iterator[list[Piece]]:
    """Stretches of code that read as one, though sentences or fences come between."""
    group: list[Piece] = []
    so_far, is_finished, has_function = "", False, False
    for piece, is_inside in pieces(regions):
        region, code = piece
        is_another = is_finished and STARTS_CPP_FUSION.search(code.bare) and not _builds_on(so_far, code)
        if not group or is_inside:
            continues = True
        elif group[-1][0] is region or (is_adjacent(group[-1], piece) and not has_function):
            continues = not is_another
        else:
            continues = not is_another and not has_function and _continues(so_far, code)
        if not continues:
            yield group
            group, so_far, is_finished, has_function = [], "", False, False
        group.append(piece)
        so_far = (so_far + "\n" + code.bare)[-_MOST_REMEMBERED:]
        is_finished |= bool(_FINISHES.search(code.bare))
        has_function |= any(item.header for item in top_level(code))
    if group:
        yield group


def _builds_on(earlier: str, code: Passage) -> bool:
    """Whether bare statements that declare inputs also read an earlier tensor, and declare no name again."""
    declared = set(_DECLARED.findall(earlier))
    if RUNS.search(earlier) or declared & set(_DECLARED.findall(code.bare)) or "Fusion" in code.bare:
        return False
    tensors = set(_TENSOR.findall(earlier)) - set(re.findall(r"\b(\w++) ?= ?make", code.bare))
    return not tensors.isdisjoint(re.findall(r"\w+", code.bare)) and not any(
        x.header for x in top_level(code)
    )


def _continues(earlier: str, code: Passage) -> bool:
    """Whether bare statements in another fence are the rest of these, and not another version of them."""
    declared = set(_DECLARED.findall(earlier))
    if RUNS.search(earlier) or is_quotation(code, earlier) or declared & set(_DECLARED.findall(code.bare)):
        return False
    is_started = STARTS_CPP_FUSION.search(earlier) or CHANGES_CPP_FUSION.search(earlier)
    if is_started and any(item.header for item in top_level(code)):
        return False
    # Two schedules of one tensor are alternatives, unless only the second is followed by a run.
    if set(_RECEIVER.findall(earlier)) & set(_RECEIVER.findall(code.bare)) and not RUNS.search(code.bare):
        return False
    has_sign = STARTS_CPP_FUSION.search(earlier) and (
        CHANGES_CPP_FUSION.search(code.bare) or RUNS.search(code.bare)
    )
    return bool(has_sign) or not declared.isdisjoint(re.findall(r"\w+", code.bare))


def _entries(code: Passage) -> Iterator[Passage | None]:
    """Each function that builds a fusion and is not a helper of another; None for the bare statements."""
    items, sign = [(item, item.header) for item in top_level(code)], STARTS_CPP_FUSION
    builders = {h["name"] for item, h in items if h and not is_test(h["name"]) and sign.search(item.bare)}
    calls = [set(re.findall(r"\b(\w++)\s*+[(<]", item.body.bare if h else item.bare)) for item, h in items]
    called = set[str]().union(*calls)
    is_fragment = False
    for (item, header), callees in zip(items, calls, strict=True):
        if not sign.search(item.bare) and not callees & builders:
            continue
        if header and (is_test(header["name"]) or header["name"] not in called):
            yield item
        is_fragment |= not header and not re.match(r"(?:class|struct)\b", item.bare)
    if is_fragment:
        yield None
