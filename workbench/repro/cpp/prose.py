"""Tells the C++ in a text from the sentences and the program output round it."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise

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
_ENDS_OPEN = re.compile(r"[(,=+*/&|?<-]$|^(?:if|for|while) ?\(.*\)$|^else$")
_DECLARES = re.compile(
    r"\s*(?:const|constexpr|static|auto|unsigned|return|else|using|inline|template|void)\b"
)
_CODE_PUNCTUATION = re.compile(
    r"[\w:<>*&.]++(?:[\s*&]*+\w++)?(?:\s*(?:=|->|<<|\{)|[(\[])|\s*\.\.\.|\s*…|\s*[)}]"
)
_CONTINUES = re.compile(r"\.\w+\(|->\w|<< |&& |\|\| |[?:=] \w|\{$")
_CONTROL = re.compile(
    r"(?:if|for|while|switch)(?: constexpr)? ?\(|(?:else|do|try|namespace(?: \w+)?)$|else if\b"
    r"|(?:class|struct) \w+ ?(?::[^{;]*)?\{"
)
_DECLARES_HALIDE = re.compile(
    r"(?:Halide::)?(?:Func|R?Var|RDom|Expr|ImageParam|(?:Buffer|Param)<\w*>) \w.*;$"
)
_RESUMES = re.compile(
    r"TEST|auto |TensorView ?\*|at::Tensor \w|fusion\w*(?:\.|->)|#include|using namespace|int main\("
    rf"|class \w+ ?:.*Generator|{_DECLARES_HALIDE.pattern}"
)
_END = 200
_THREE_WORDS = re.compile(r"[A-Za-z][,.:]? [A-Za-z'`]+[,.:]? [A-Za-z`]")
_OUTPUT = re.compile(
    r"\s*(?:Inputs:|%kernel|T\d+(?:_[gls]\w*)?\[ ?[ibr]\w*\d+\{|\[ *(?:RUN|FAILED|=+|-+) *\]"
    r"|terminate called|what\(\):|Traceback|\w+Error:|C\+\+ exception|(?:frame )?#\d+"
    r"|Func .{1,200} at the following invalid location|Legal locations for)"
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
    return bool(
        _ENDS_AS_CODE.search(_shortened(line)) or STARTS_FUSION.search(line) or SCHEDULES.search(line)
    )


def _prose(bare: Sequence[str]) -> Iterator[bool]:
    """A flag for each line. In doubt a line is code, where a mistake stops the paste rather than hiding."""
    depth, is_open, is_output, follows_code = 0, False, False, False
    lines = [*map(_shortened, bare), ""]
    for line, following in pairwise(lines):
        is_prose = False
        if line and depth == 0 and not is_open:
            starts_code = STARTS_FUSION.search(line) or SCHEDULES.search(line) or _RESUMES.match(line)
            is_output = bool(_OUTPUT.match(line) or (is_output and not starts_code))
            is_prose = is_output or (_is_sentence(line, follows_code) and not _CONTINUES.match(following))
        if line and not is_prose:
            depth = max(depth + line.count("{") - line.count("}"), 0)
            is_open = bool(_ENDS_OPEN.search(line))
        follows_code = bool(line) and not is_prose
        yield is_prose


def _shortened(line: str) -> str:
    """Its two ends, which tell what it is, and the braces between."""
    line = line.strip()
    middle = line[_END:-_END]
    return line[:_END] + "{" * middle.count("{") + "}" * middle.count("}") + line[-_END:] if middle else line


def _is_sentence(line: str, follows_code: bool) -> bool:
    if _CONTROL.match(line) or _DECLARES_HALIDE.match(line):
        return False
    phrases = len(_THREE_WORDS.findall(line))
    if _ENDS_AS_CODE.search(line):
        return not follows_code and phrases > 1 and not re.search(r"[=({}]|->|<<|^#", line)
    if _DECLARES.match(line) or _CODE_PUNCTUATION.match(line):
        return phrases > 1 and "=" not in line
    return phrases > 0 or (not _CONTINUES.match(line) and (not follows_code or line[-1] in ":.!?"))
