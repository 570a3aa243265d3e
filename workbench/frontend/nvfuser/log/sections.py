"""Cuts a log at the headings that nvFuser's dump options print. No IR is parsed here."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import IntEnum

from workbench.frontend.nvfuser.dump.find import unprefixed
from workbench.frontend.text.markup import Region
from workbench.frontend.text.signs import may_hold_log


class Part(IntEnum):
    """What a section holds. Those up to `GROUPS` come in this order, before any kernel."""

    ORIGINAL = 0  # only its place tells it from a `PRINT`
    DYNAMIC = 1
    CONCRETIZED = 2
    BEFORE_PASSES = 3
    AFTER_PASS = 4
    AFTER_PASSES = 5
    UNSEGMENTED = 6
    REWRITTEN = 7
    GROUPS = 8
    TRANSFORMS = 9  # of the fusion that the next `AFTER_PASS` prints
    ATTEMPT = 10
    PARAMETERS = 11
    PRINT = 12  # a fusion with no heading: a segment, before or after its scheduler
    LOWERING = 13  # the ops after a pass of lowering
    CUDA = 14
    LAUNCH = 15
    ARGUMENTS = 16
    OTHER = 17  # what bears on no step, such as kernel IR


_HEADINGS = {
    Part.DYNAMIC: r"Fusion before concretization:",
    Part.CONCRETIZED: r"Concretized Fusion:",
    Part.BEFORE_PASSES: r"Fusion before \w+:",
    Part.AFTER_PASS: r"Fusion after pass: *\w+",
    Part.AFTER_PASSES: r"Fusion IR after pre-segmenter",
    Part.UNSEGMENTED: r"Segment the fusion \(Original",
    Part.REWRITTEN: r"Segmented_Fusion Dump: -- Re-written",
    Part.GROUPS: r"Segmented_Fusion Dump: -- fusion segments|Segmented_Fusion ?\{",
    Part.TRANSFORMS: r"Fusion Transforms after \w+:",
    Part.ATTEMPT: r"\*\*\*Runtime\*\*\*:|\*\*Segmenter\*\* Considering",
    Part.PARAMETERS: r"={5} [\w -]{1,60} (?:Stats|Properties|Parameters) ={5}",
    Part.PRINT: r"Inputs:\s*$|%kernel(?:_math)? ?\{\s*$",  # until 2025, `fusion_ir` listed no inputs
    Part.LOWERING: r"After [\w :]{1,60}:\s*$",
    Part.CUDA: r"={4,7} [Cc]odegen output for kernel: *\w+",
    Part.LAUNCH: r"Launch Parameters:",
    Part.ARGUMENTS: r"Arguments for (?:fusion|kernel)",
    Part.OTHER: (
        r"KERNEL \(|\[mark_aliases\]|Compute at map \{|TransformPropagator::|%HostIrContainer|Run kernel:"
        r"|DynamicTransformInitialInfo|Alias analysis result:|DisjointSets before|Propagating shardings"
    ),
}
_HEADING = re.compile(r"\s*+(?:" + "|".join(f"(?P<{p.name}>{text})" for p, text in _HEADINGS.items()) + ")")
_PREFIXED = re.compile(
    r"^(.{1,120}?[\s:\]|])(?:Fusion (?:before \w+:|after pass|IR after)|Segmented_Fusion Dump|\*\*\*Runtime"
    r"|={5} \w[\w ]{1,60} (?:Stats|Parameters) =|={7} Codegen output)",
    re.MULTILINE,
)
_CLOSINGS = {
    Part.GROUPS: re.compile(r"\s*\} *// *Segmented_Fusion\s*"),
    Part.PARAMETERS: re.compile(r"\s*={30,}\s*"),
    Part.CUDA: re.compile(r"\s*={30,}\s*"),
}
_CLOSES_PRINT = re.compile(r"\s*\}\s*(?://.*)?")
_STARTS_CODE = re.compile(
    r"(?:def|class|import|from|with) \w|TEST(?:_[FP])?\(|#include <[\w/]*(?:fusion|gtest)"
)
_ONLY_IR = re.compile(r"\s*(?:T\d+\w*\[|[bdfi]\d+\b|Outputs:)")


@dataclass
class Section:
    """A heading and the lines under it. A print's own lines start after its heading, on `line`."""

    part: Part
    heading: str
    heading_line: int
    region: int
    line: int
    end: int  # the line after it, and after any chatter that follows it
    lines: list[str] = field(default_factory=list)
    is_closed: bool = False

    @property
    def is_whole_fusion(self) -> bool:
        return self.part <= Part.REWRITTEN

    @property
    def is_print(self) -> bool:
        return self.is_whole_fusion or self.part is Part.PRINT

    @property
    def name(self) -> str:
        """The last word of its heading, which names a pass or a kernel."""
        return str(re.findall(r"\w+", self.heading)[-1])

    @property
    def has_transforms(self) -> bool:
        return any(line.lstrip().startswith("TransformPrinter") for line in self.lines)


def sections(region: Region) -> Iterator[Section]:
    """The sections of a text between two fences.

    >>> text = "Fusion after pass: RemoveEmptyPass\\nInputs:\\n  T0_g_float[iS0{4}]\\n}\\n====="
    >>> [(each.part.name, each.name, each.line, len(each.lines)) for each in sections(Region(1, text))]
    [('AFTER_PASS', 'RemoveEmptyPass', 2, 3)]
    """
    if not may_hold_log(region.text):
        return
    lines, present = _plain_lines(region), None
    for row, text in enumerate(lines):
        line, found = region.line + row, _HEADING.match(text)
        part = Part[found.lastgroup] if found and found.lastgroup else None
        if found and part is not None and _starts_section(part, present, lines[row : row + 3]):
            if present:
                yield present
            present = Section(part, found[0].strip(), line, region.line, line, line)
        elif present and _STARTS_CODE.match(text) and (present.is_closed or present.part is not Part.CUDA):
            yield present
            present = None
        if present:
            _add(present, part, text, line)
    if present:
        present.end = present.line + len(present.lines) if present.is_closed else present.end
        yield present


def _plain_lines(region: Region) -> list[str]:
    """Without the prefix that a logger put before the first heading."""
    lines = region.lines
    first = next((text for text in lines if _HEADING.match(text) or _PREFIXED.match(text, 0, 240)), "")
    prefixed = None if _HEADING.match(first) else _PREFIXED.match(first)
    if prefixed is None:
        return lines
    gap = prefixed[1][len(prefixed[1].rstrip()) :]
    pairs = zip(lines, unprefixed(lines, prefixed[1]), strict=True)
    return [plain.removeprefix(gap) if plain != text else text for text, plain in pairs]


def _starts_section(part: Part, present: Section | None, lines: list[str]) -> bool:
    """Some headings also occur inside other sections, or in prose. `lines` start with the heading."""
    following = lines[1:]
    if part in (Part.PRINT, Part.LOWERING) and not any(map(_ONLY_IR.match, following)):
        return part is Part.LOWERING and present is not None
    if present is None or present.is_closed:
        return True
    if part is Part.PRINT:
        takes_print = present.is_print or present.heading == "[mark_aliases]"
        seen = ("%kernel",) if "%kernel" in lines[0] else ("%kernel", "Inputs:")
        return not takes_print or any(text.lstrip().startswith(seen) for text in present.lines)
    if part is Part.LAUNCH:
        return present.part not in (Part.PARAMETERS, Part.ARGUMENTS) and present.heading != "Run kernel:"
    return not (part is present.part is Part.GROUPS and len(present.lines) < 3)


def _add(section: Section, heading: Part | None, text: str, line: int) -> None:
    section.end = line + 1
    if section.is_closed:
        return
    if heading is Part.PRINT and section.is_whole_fusion and section.line == section.heading_line:
        section.line, section.lines = line, []
    section.lines.append(text)
    if section.is_print:
        section.is_closed = bool(_CLOSES_PRINT.fullmatch(text))
    elif closing := _CLOSINGS.get(section.part):
        section.is_closed = bool(closing.fullmatch(text))
    else:
        section.is_closed = section.part is Part.LAUNCH
