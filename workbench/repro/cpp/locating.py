"""Finds the C++ programs in a text: tests, functions that build a fusion, and bare statements."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from functools import partial

from workbench.repro.cpp.outline import Passage, passage
from workbench.repro.cpp.running import Listing, is_test, run, top_level
from workbench.repro.markup import Region
from workbench.repro.program import Program

_STARTS_FUSION = re.compile(
    r"\bmake(?:Symbolic|Contig|Concrete|ContigConcrete|Dummy)Tensor\s*\(|\bTensorViewBuilder\b"
    r"|\bFusion\s+\w+\s*;|\bFusionGuard\s+\w|make_unique<Fusion>"
)
_USES_FUSION = re.compile(
    r"(?:->|\.)(?:add(?:In|Out)put|computeAt|inlineAt|rFactor|cacheAfter|cacheBefore|setMemoryType)\("
    r"|->(?:split|merge|reorder|parallelize)\(|\binline(?:Most|AllAt)\(|\bTransformPropagator"
)
_LOOKS_LIKE_CODE = re.compile(r"[;{}]\s*$|^\s*#\s*(?:if|el|endif|define|include)|^\s*TEST\w*\(")
_SENTENCE = re.compile(
    r"\s*(?:#+ |[-*] |\d+\. )?[^\s;(){}=]*[A-Za-z][,.:]?(?: [A-Za-z'`][^\s(=]*){2}|\s*#+ \w|[\w ']+[.:!?]\s*$"
)
_DECLARES = re.compile(
    r"\s*(?:const|constexpr|static|auto|unsigned|long|return|else|using|inline|default|case|public|private|protected)\b"
)
_OUTPUT = re.compile(
    r"\s*(?:Inputs:|%kernel|T\d+_[gls]\w*\[|\[ *(?:RUN|FAILED|=+|-+) *\]|terminate called|C\+\+ exception)"
)


def programs(regions: Sequence[Region]) -> Iterator[Program]:
    listings = [listing for region in regions if (listing := _listing(region))]
    found = [entry for listing in listings for entry in _entries(listing, _STARTS_FUSION)]
    found = found or [entry for listing in listings for entry in _entries(listing, _USES_FUSION)]
    taken = {id(listing) for listing, _ in found}
    loose = [listing for listing in listings if id(listing) not in taken]
    strays = [listing.code for listing in loose if _USES_FUSION.search(listing.code.bare)]
    for listing, entry in found:
        title = "nvFuser C++" if entry is None else " ".join(entry.bare.partition("{")[0].split())
        line = (entry or listing.code).line
        yield Program("cpp", title, line, partial(run, listing, entry and entry.line, loose, strays))


def _entries(listing: Listing, sign: re.Pattern[str]) -> Iterator[tuple[Listing, Passage | None]]:
    """Each function that builds a fusion and is not a helper of another; None for the bare statements."""
    items = [(item, item.header) for item in top_level(listing.code)]
    builders = {h["name"] for item, h in items if h and not is_test(h["name"]) and sign.search(item.bare)}
    calls = {
        id(item): set(re.findall(r"\b(\w++)\s*[(<]", item.body.bare if h else item.bare)) for item, h in items
    }
    called = set().union(*calls.values())
    is_fragment = False
    for item, header in items:
        builds = sign.search(item.bare) or calls[id(item)] & builders
        if builds and header and (is_test(header["name"]) or header["name"] not in called):
            yield listing, item
        is_fragment |= bool(builds and not header and not re.match(r"class|struct", item.bare))
    if is_fragment:
        yield listing, None


def _listing(region: Region) -> Listing | None:
    """The code of a region: from its first line of C++ to its last, with any prose between blanked."""
    if not _LOOKS_LIKE_CODE.search(region.text) and ";" not in region.text and "(" not in region.text:
        return None
    lines = region.text.split("\n")
    bare = passage(region.text, region.line).bare.split("\n")
    is_code = [
        bool(_LOOKS_LIKE_CODE.search(line) or _USES_FUSION.search(line) or _STARTS_FUSION.search(line))
        for line in bare
    ]
    prose = _prose(bare)
    code = [at for at, flag in enumerate(is_code) if flag and at not in prose]
    if not code:
        return None
    first, last = code[0], code[-1]
    while first > 0 and lines[first - 1].strip() and first - 1 not in prose:
        first -= 1
    while (
        last + 1 < len(lines)
        and last + 1 not in prose
        and (bare[last + 1].strip() or not lines[last + 1].strip() == "")
    ):
        last += 1
    kept = ["" if at in prose else lines[at] if first <= at <= last else "" for at in range(len(lines))]
    # Comments may open before the first line of code, so the text is cut only after they are found.
    whole = Passage(region.line, "\n".join(lines), "\n".join(bare))
    text = "\n".join(line if kept[at] else " " * len(line) for at, line in enumerate(whole.text.split("\n")))
    masked = "\n".join(line if kept[at] else " " * len(line) for at, line in enumerate(bare))
    within = [(region.line + at, lines[at]) for at in sorted(prose) if first < at < last and bare[at].strip()]
    offset = sum(len(line) + 1 for line in lines[:first])
    return Listing(Passage(region.line, text, masked).cut(offset), tuple(within))


def _prose(bare: Sequence[str]) -> set[int]:
    """The lines that are sentences or a program's output. Only a line between statements can start them."""
    found: set[int] = set()
    is_between, is_output = True, False
    for at, line in enumerate(bare):
        if not line.strip():
            continue
        starts_code = (
            _STARTS_FUSION.search(line) or _USES_FUSION.search(line) or re.match(r"\s*TEST\w*\(", line)
        )
        is_output = bool(is_between and _OUTPUT.match(line)) or (is_output and not starts_code)
        is_sentence = (
            _SENTENCE.match(line) and not _DECLARES.match(line) and not _LOOKS_LIKE_CODE.search(line)
        )
        if is_output or (is_between and is_sentence):
            found.add(at)
        else:
            is_between = bool(_LOOKS_LIKE_CODE.search(line))
    return found
