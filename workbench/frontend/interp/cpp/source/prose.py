"""Tells the C++ in a text from the sentences and the program output around it."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from workbench.frontend.interp.cpp.source.outline import Passage, passage
from workbench.frontend.text import sentences
from workbench.frontend.text.markup import Region
from workbench.frontend.text.signs import SCHEDULES_CPP_FUSION, STARTS_CPP_FUSION

RUNS = re.compile(r"\b(?:Kernel|Fusion)Executor|\.(?:realize|compile_\w+|print_loop_nest)\(")
_ENDS_AS_CODE = re.compile(r"[;{}]\s*$|^\s*#\s*(?:if|el|endif|define|undef|include|pragma)|^\s*TEST\w*\(")
_ENDS_OPEN = re.compile(r"[(,=+*/&|?<-]$|^(?:if|for|while) ?\(.*\)$|^else$")
_DECLARES = re.compile(
    r"\s*(?:const|constexpr|static|auto|unsigned|return|else|using|inline|template|void)\b"
    r"|(?:int|int64_t|long|float|double|bool|Func|Expr|R?Var|RDom|TensorView ?\*|Val ?\*)(?: \w+)?$"
)
_CODE_PUNCTUATION = re.compile(
    r"[\w:<>*&.]++(?:[\s*&]*+\w++)?(?:\s*(?:=|->|<<|\{)|[(\[])|\s*\.\.\.|\s*…|\s*[)}]"
)
_CONTINUES = re.compile(r"\.\w+\(|->\w|<< |&& |\|\| |[?:] \w|[-+*/]?= \S|\{$")
_OPERATOR = re.compile(r"[-+*/%&|^<>?:,.=)\]]")
_MARKED = re.compile(r"\W+(?:.*[;{}]\W*$|#(?:if|el|endif|define))|[^\w\s]*(?:\S+ ){1,4}[-+*/]?= .*;")
_STARTS_PROGRAM = re.compile(r"TEST\w*\(|#\s*include|using namespace|int main\(|class \w+ ?:.*Generator")
_CONTROL = re.compile(
    r"(?:if|for|while|switch)(?: constexpr)? ?\(|(?:else|do|try|namespace(?: \w+)?)$|else if\b"
    r'|(?:class|struct) \w+ ?(?::[^{;]*)?\{|template ?<|extern "|HALIDE_\w+\('
)
_DECLARES_HALIDE = re.compile(
    r"(?:Halide::)?(?:Func|R?Var|RDom|Expr|ImageParam|(?:Buffer|Param)<\w*>) \w.*;$"
)
_ASSIGNS_OR_LISTS = re.compile(r"(?:[^\s=]+ ){1,4}[-+*/&|^]?=(?: .*[(,])?$|[\w:]+ \w+(?:, \w+)+;$")
_RESUMES = re.compile(
    r"auto |TensorView ?\*|at::Tensor \w|fusion\w*(?:\.|->)|\w+(?:\.\w+\(.*\)|\([\w, .]*\) ?[-+*/]?= .*);$"
    rf"|{_STARTS_PROGRAM.pattern}|{_DECLARES_HALIDE.pattern}"
)
_HEADING = re.compile(r"#+ [A-Z]")  # of Markdown
_GENERATED = re.compile(r"\bT\d+[\[_.]|\bk?i\d+\b|^=")  # the names in nvFuser's dumps and kernels
_LONGEST_INTERRUPTION = 20  # lines
_THREE_WORDS = re.compile(r"[A-Za-z][,.:]? [A-Za-z'`]+[,.:]? [A-Za-z`]")

Piece = tuple[Region, Passage]


class Listing(NamedTuple):
    """A stretch of C++, and the numbered lines of prose that were taken out of it."""

    code: Passage
    prose: tuple[tuple[int, str], ...]


def listing_of(group: Sequence[Piece]) -> Listing:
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


def pieces(regions: Sequence[Region]) -> Iterator[tuple[Piece, bool]]:
    """Each stretch of code, and whether it is inside a brace that an earlier stretch opened."""
    found: list[Piece] = []
    for region in regions:
        last = found[-1][1].bare.rstrip() if found else ""
        found += [(region, code) for code in _stretches(region, ";" in last and last[-1] not in ";{}")]
    balances = [code.bare.count("{") - code.bare.count("}") for _, code in found]
    closed = [0] * (len(found) + 1)  # how many braces are closed from each stretch on, before a new program
    for at in reversed(range(len(found))):
        is_new = _STARTS_PROGRAM.match(found[at][1].bare.lstrip())
        closed[at] = 0 if is_new else max(closed[at + 1] - balances[at], 0)
    depth = 0
    for at, piece in enumerate(found):
        is_inside = 0 < depth <= closed[at]
        yield piece, is_inside
        depth = depth * is_inside + balances[at]


def is_adjacent(earlier: Piece, later: Piece) -> bool:
    """Whether nothing but fences and blank lines stand between two stretches."""
    end = earlier[0].line + len(earlier[0].lines)
    fills = earlier[0].text.rstrip().endswith(earlier[1].text.rstrip()) and later[1].line == later[0].line
    return earlier[0] is not later[0] and fills and later[0].line - end <= 1


def is_quotation(code: Passage, earlier: str) -> bool:
    """Whether each of its lines has stood in the earlier code."""
    return all(line.strip() in earlier for line in code.bare.split("\n", 200)[:200])


def _stretches(region: Region, is_unfinished: bool) -> Iterator[Passage]:
    """Each run of lines between sentences that has a statement in it.

    With `is_unfinished`, the region comes after a fence that has cut a statement in two.
    """
    lines = region.lines
    bare = passage(region.text, region.line).bare.split("\n")
    start = 0
    for is_prose, flags in groupby(_Sorter(lines, bare, is_unfinished).flags()):
        end = start + len(list(flags))
        if not is_prose and any(_is_code(line) for line in bare[start:end]):
            yield Passage(region.line + start, "\n".join(lines[start:end]), "\n".join(bare[start:end]))
        start = end


def _is_code(line: str) -> bool:
    line = sentences.shortened(line)
    is_statement = _ENDS_AS_CODE.search(line) or _MARKED.match(line) or sentences.is_marked_code(line)
    return bool(is_statement or STARTS_CPP_FUSION.search(line) or SCHEDULES_CPP_FUSION.search(line))


class _Sorter:
    """Prose can start only where a statement has ended, outside all braces.

    In doubt a line is code, where a mistake stops the paste rather than hiding.
    """

    def __init__(self, lines: Sequence[str], bare: Sequence[str], is_unfinished: bool) -> None:
        self._rows = [at for at, line in enumerate(bare) if line.strip()]
        self._lines = [sentences.shortened(bare[row]) for row in self._rows]
        # A comment keeps two lines in one paragraph, but a blank line does not.
        self._starts_paragraph = [
            at == 0 or any(not line.strip() for line in lines[self._rows[at - 1] : row])
            for at, row in enumerate(self._rows)
        ]
        self._count = len(bare)
        self._is_prose: list[bool] = []
        self._depth = 0
        self._unfinished: list[int] = []  # the lines of a statement that has not ended yet
        self._was_unfinished = is_unfinished
        self._is_output = False

    def flags(self) -> list[bool]:
        """For each line of the region, whether it is prose."""
        for at, line in enumerate(self._lines):
            if _STARTS_PROGRAM.match(line) and self._depth == 0:
                self._drop_title()
            self._is_prose.append(self._depth == 0 and self._judge(at))
            if not self._is_prose[-1]:
                self._depth = max(self._depth + line.count("{") - line.count("}"), 0)
                if _ENDS_AS_CODE.search(line):
                    self._unfinished, self._was_unfinished = [], False
                else:
                    self._unfinished.append(at)
        flags = [False] * self._count
        for row, is_prose in zip(self._rows, self._is_prose, strict=True):
            flags[row] = is_prose
        return flags

    def _drop_title(self) -> None:
        """What looked like the start of a statement before a new program, as `tv->merge(0) fails` does."""
        if not any(re.search("[=;{]|^template", self._lines[at]) for at in self._unfinished):
            for at in self._unfinished:
                self._is_prose[at] = True
        self._unfinished.clear()

    def _judge(self, at: int) -> bool:
        line = self._lines[at]
        after_code = at > 0 and not self._is_prose[at - 1]
        if after_code and _ENDS_OPEN.search(self._lines[at - 1]) and not _MARKED.match(self._lines[at - 1]):
            return False
        touches_code = after_code and not self._starts_paragraph[at]
        if not (touches_code and self._unfinished and self._is_enclosed(at)) and self._is_printed(at):
            return True
        if _MARKED.match(line) or sentences.is_marked_code(line) or self._is_continued(at):
            return False
        is_between = not (
            self._unfinished or self._was_unfinished or (touches_code and self._is_enclosed(at))
        )
        if is_between and (sentences.is_result(line) or _HEADING.match(line)):
            return True
        if sentences.is_elision(line) and (after_code or not all(self._starts_paragraph[at + 1 : at + 2])):
            return False
        if (self._unfinished or self._was_unfinished) and _OPERATOR.match(line):
            return False
        if touches_code and (self._unfinished or self._is_enclosed(at)):
            return sentences.is_full_sentence(line)
        return _is_sentence(line, touches_code) and not (touches_code and sentences.ends_in_code(line))

    def _is_printed(self, at: int) -> bool:
        """A program's output goes on until code does. That takes back the statements just before it."""
        line = self._lines[at]
        if sentences.OUTPUT.match(line):
            self._is_output = True
        elif self._is_output and (
            STARTS_CPP_FUSION.search(line) or SCHEDULES_CPP_FUSION.search(line) or _RESUMES.match(line)
        ):
            self._is_output = False
            for row in reversed(range(at)):
                earlier = self._lines[row]
                if not self._is_prose[row] or not _ENDS_AS_CODE.search(earlier) or _GENERATED.search(earlier):
                    break
                if earlier == "}" or sentences.OUTPUT.match(earlier):
                    break
                self._is_prose[row] = False
                self._depth += earlier.endswith("{")
        return self._is_output

    def _is_continued(self, at: int) -> bool:
        """Whether the next line can only be the rest of this one, as `.split(x, xo, xi, 4)` is."""
        if at + 1 == len(self._lines) or not _CONTINUES.match(self._lines[at + 1]):
            return False
        return not self._starts_paragraph[at + 1] or not sentences.is_full_sentence(self._lines[at])

    def _is_enclosed(self, at: int) -> bool:
        """Whether more statements of the same program follow in this paragraph."""
        for later in range(at + 1, min(at + _LONGEST_INTERRUPTION, len(self._lines))):
            line = self._lines[later]
            if self._starts_paragraph[later] or _STARTS_PROGRAM.match(line) or sentences.OUTPUT.match(line):
                return False
            if _ENDS_AS_CODE.search(line):
                return self._lines[at - 1] != "}" or not line.endswith("{")
        return False


def _is_sentence(line: str, follows_code: bool) -> bool:
    if _CONTROL.match(line) or _DECLARES_HALIDE.match(line) or _ASSIGNS_OR_LISTS.match(line):
        return False
    phrases = len(_THREE_WORDS.findall(line))
    if _ENDS_AS_CODE.search(line):
        is_plain = not _DECLARES.match(line) and not re.search(r"[=({}]|->|<<|^#", line)
        return not follows_code and phrases > 1 and is_plain
    if _DECLARES.match(line) or _CODE_PUNCTUATION.match(line):
        return phrases > 1 and "=" not in line
    return phrases > 0 or (not _CONTINUES.match(line) and (not follows_code or line[-1] in ":.!?"))
