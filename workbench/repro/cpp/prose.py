"""Tells the C++ in a text from the sentences and the program output round it."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from itertools import groupby

from workbench.repro.cpp.outline import Passage, passage
from workbench.repro.markup import Region

STARTS_FUSION = re.compile(
    r"\bmake(?:Symbolic|Contig|Concrete|ContigConcrete|Dummy)Tensor\s*\(|\bTensorViewBuilder\s*\("
    r"|\bFusion\s++\w++\s*;|\bFusionGuard\s+\w+\(|make_unique<Fusion>"
)
SCHEDULES = re.compile(
    r"->(?:split|merge|reorder|parallelize|computeAt|inlineAt|rFactor|cache\w+|setMemoryType)\("
    r"|\binline(?:Most|AllAt)\(|\bTransformPropagator\w* \w+\("
)
_ENDS_AS_CODE = re.compile(r"[;{}]\s*$|^\s*#\s*(?:if|el|endif|define|undef|include|pragma)|^\s*TEST\w*\(")
_ENDS_OPEN = re.compile(r"[(,=+*/&|?<-]$|^\s*(?:if|for|while|else)\b")
_DECLARES = re.compile(
    r"\s*(?:const|constexpr|static|auto|unsigned|return|else|using|inline|template|void)\b"
)
_CODE_PUNCTUATION = re.compile(r"\s*[\w:<>*&.]+(?:[\s*&]+\w+)?\s*(?:=|->|<<|[({\[])|\s*\.\.\.|\s*…|\s*[)}]")
_THREE_WORDS = re.compile(r"[A-Za-z][,.:]? [A-Za-z'`]+[,.:]? [A-Za-z`]")
_OUTPUT = re.compile(
    r"\s*(?:Inputs:|%kernel|T\d+(?:_[gls]\w*)?\[ ?[ibr]\w*\d+\{|\[ *(?:RUN|FAILED|=+|-+) *\]"
    r"|terminate called|C\+\+ exception|(?:frame )?#\d+)"
)


def stretches(region: Region) -> Iterator[Passage]:
    """Each run of lines between sentences that has a statement in it."""
    lines = region.lines
    bare = passage(region.text, region.line).bare.split("\n")
    start = 0
    for is_prose, flags in groupby(_prose(bare)):
        end = start + len(list(flags))
        if not is_prose and any(_is_code(line) for line in bare[start:end]):
            yield Passage(region.line + start, "\n".join(lines[start:end]), "\n".join(bare[start:end]))
        start = end


def _is_code(line: str) -> bool:
    return bool(_ENDS_AS_CODE.search(line[-200:]) or STARTS_FUSION.search(line) or SCHEDULES.search(line))


def _prose(bare: Sequence[str]) -> Iterator[bool]:
    """A flag for each line. In doubt a line is code, where a mistake stops the paste rather than hiding."""
    is_prose, is_open, is_output = True, False, False
    for line in (line.rstrip()[:2000] for line in bare):
        if line:
            starts_code = STARTS_FUSION.search(line) or SCHEDULES.search(line) or "TEST" in line[:20]
            is_output = not is_open and bool(_OUTPUT.match(line) or (is_output and not starts_code))
            is_prose = is_output or (not is_open and _is_sentence(line))
            is_open = not is_prose and bool(_ENDS_OPEN.search(line))
        yield is_prose and bool(line)


def _is_sentence(line: str) -> bool:
    if _DECLARES.match(line) or line.strip() in ("public:", "protected:", "private:", "default:"):
        return False
    if _ENDS_AS_CODE.search(line):
        return (
            line.endswith(";") and not re.search(r"[=({]|->|<<", line) and len(_THREE_WORDS.findall(line)) > 1
        )
    if _CODE_PUNCTUATION.match(line):
        return len(_THREE_WORDS.findall(line)) > 1
    return not re.match(r"\s*(?:case\b|\.\w|->|<<|&&|\|\||[?:] |[\w:]+(?:<.*>)?\*)", line)
