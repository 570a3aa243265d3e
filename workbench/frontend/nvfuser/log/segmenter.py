"""What a log says of the segmenter: its attempts, the segments that it chose, and their parameters."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain

from workbench.analysis.dataflow import reachable
from workbench.frontend.nvfuser.dump.printed import View
from workbench.frontend.nvfuser.log.compilations import Compilation, Kernel, kernel_name
from workbench.frontend.nvfuser.log.prints import Print
from workbench.frontend.nvfuser.log.sections import Part, Section
from workbench.ir.log import Attempt, Excerpt, Verdict

_VERDICT = re.compile(r"\s*(?:Scheduler _(\w+)_ \*+rejected\*+ because *:|\*+Accepted\*+ as: *(\w+))(.*)")
_COMPUTED = re.compile(r"\s*(T\d+)\w*\[")
_GROUP = re.compile(r"\s*g\{(?:\((\w+)\))?\s*")
_GROUP_ID = re.compile(r"group id: *(\d{1,9})")
_LONGEST_REASON = 1000  # characters
# The word in the heading of a scheduler's parameters.
_HEURISTICS = {"pointwise": "Pointwise", "transpose": "Transpose", "resize": "Resize", "matmul": "Matmul"}
WITHOUT_KERNEL = ("expr_eval", "communication")


@dataclass(eq=False)
class Segment:
    """The names are as the whole fusion prints them. `listing` is its part of the `segmented_fusion` dump."""

    line: int
    scheduler: str | None = None
    group: int | None = None
    inputs: list[str] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)
    members: list[str] = field(default_factory=list)
    scalars: list[str] = field(default_factory=list)  # those among its inputs
    printed_as: dict[str, str] = field(default_factory=dict)  # its ends in the kernel, if their places tell
    listing: Print | None = None
    kernel: Print | None = None
    unscheduled: Print | None = None  # an earlier print of the kernel, where the log has no whole fusion
    parameters: Excerpt | None = None
    launch: str = ""  # the line that `launch_param` prints
    cuda: Section | None = None

    @property
    def stored(self) -> list[str]:
        """The outputs that it computes, and does not just hand on."""
        return [name for name in self.outputs if name not in self.inputs]


def attempts(compilation: Compilation) -> Iterator[Attempt]:
    for section in compilation.parts(Part.ATTEMPT):
        verdicts: list[Verdict] = []
        start = next((at for at, text in enumerate(section.lines) if _VERDICT.match(text)), 0)
        for line, text in enumerate(section.lines[start:], section.line + start):
            if found := _VERDICT.match(text):
                verdicts.append(Verdict(found[1] or found[2], None if found[2] else found[3].strip(), line))
            elif verdicts and (reason := verdicts[-1].reason) is not None and len(reason) < _LONGEST_REASON:
                verdicts[-1] = replace(verdicts[-1], reason=f"{reason} {text.strip()}".strip())
        if verdicts:
            yield Attempt(section.line, tuple(_computed(section.lines[:start])), tuple(verdicts))


def _computed(lines: Sequence[str]) -> list[str]:
    """A statement's results start their lines. An operand does so only after a line that ends in a comma."""
    names, is_operand = [], False
    for text in lines:
        if not is_operand and (found := _COMPUTED.match(text)):
            names.append(found[1])
        is_operand = text.rstrip().endswith((",", "(")) and (is_operand or "=" in text)
    return names


def segments(compilation: Compilation) -> tuple[list[Segment], list[Kernel]]:
    """The segments in running order, each with all that is printed of it; and the kernels that fit none."""
    found = [segment for section in compilation.parts(Part.GROUPS) for segment in _listed(section)]
    if compilation.ends:
        for listed, kernel in zip(found, compilation.kernels, strict=False):
            _pair_by_place(listed, kernel.best)
        return found, compilation.kernels[len(found) :]
    strays = [kernel for kernel in compilation.kernels if not _assign(kernel, found)] if found else []
    is_recent = any(section.has_transforms for section in compilation.parts(Part.REWRITTEN))
    found = _in_running_order(found or _of_kernels(compilation.kernels), is_recent)
    by_group = {segment.group: segment for segment in found if segment.group is not None}
    for cuda in compilation.parts(Part.CUDA):
        if (name := kernel_name(cuda)) and (segment := by_group.get(int(name["group"]))):
            segment.cuda = segment.cuda or cuda
    _assign_parameters(compilation, found)
    return sorted(found, key=lambda segment: not segment.stored), strays


def _listed(section: Section) -> Iterator[Segment]:
    starts = [(row, found[1]) for row, text in enumerate(section.lines) if (found := _GROUP.fullmatch(text))]
    for (start, scheduler), (end, _) in zip(starts, [*starts[1:], (len(section.lines), None)], strict=False):
        listing = Print(replace(section, line=section.line + start, lines=section.lines[start:end]))
        dump, group = listing.dump, _GROUP_ID.search(" ".join(section.lines[start:end][:3]))
        segment = Segment(listing.section.line, scheduler, int(group[1]) if group else None, listing=listing)
        segment.inputs = [view.name for view in dump.input_views or dump.sources()]
        segment.outputs, segment.members = [view.name for view in dump.outputs or ()], list(dump.makers)
        segment.scalars = [item.name for item in dump.inputs or () if not isinstance(item, View)]
        yield segment


def _pair_by_place(segment: Segment, kernel: Print) -> None:
    inputs = [view.name for view in kernel.dump.input_views]
    outputs = [view.name for view in kernel.dump.outputs or ()]
    segment.kernel, segment.members = kernel, segment.outputs
    pairs = zip(segment.inputs, inputs, strict=False), zip(segment.outputs, outputs, strict=False)
    segment.printed_as = dict(chain(*pairs))


def _assign(kernel: Kernel, listed: Sequence[Segment]) -> bool:
    """A kernel goes with the segment whose tensors it computes. Forwarded ops are in several segments."""
    best, name = kernel.best, kernel_name(kernel.cuda)

    def likeness(segment: Segment) -> tuple[int, ...]:
        is_named = bool(name and int(name["group"]) == segment.group)
        shared = best.statements.keys() & set(segment.members)
        return is_named, len(best.statements.keys() & set(segment.stored)), len(shared), len(listed) == 1

    free = [segment for segment in listed if segment.kernel is None]
    if (segment := max(free, key=likeness, default=None)) is None or not any(likeness(segment)):
        return not best.statements and not best.dump.failure  # a kernel with nothing to compute
    segment.kernel, segment.cuda = best, kernel.cuda
    return True


def _of_kernels(kernels: Sequence[Kernel]) -> list[Segment]:
    """With no `segmented_fusion` dump, a kernel's outputs go by the names under which others read them."""
    read = {name for kernel in kernels for name in kernel.best.sources}
    found = []
    for kernel in kernels:
        best, name = kernel.best, kernel_name(kernel.cuda)
        segment = Segment(best.section.line, inputs=list(best.sources), members=list(best.statements))
        segment.outputs = list(best.stand_ins(read | best.origins))
        segment.kernel, segment.cuda = best, kernel.cuda
        segment.unscheduled = next((x for x in kernel.prints if x is not best and not x.is_scheduled), None)
        if name and name["scheduler"] != "none":
            segment.scheduler, segment.group = name["scheduler"], int(name["group"])
        found.append(segment)
    return found


def _in_running_order(found: list[Segment], is_breadth_first: bool) -> list[Segment]:
    """That of the printed kernels. Threads may print them out of turn, and then it is worked out."""
    makers = {name: segment for segment in found for name in segment.stored}
    needs = {x: [makers[name] for name in x.inputs if name in makers] for x in found}
    ordered = _runtime_order(sorted(found, key=lambda x: x.group or 0), needs, is_breadth_first)
    printed = sorted((x for x in found if x.kernel), key=lambda x: x.kernel.section.line if x.kernel else 0)
    done: dict[Segment, None] = {}
    for segment in printed:
        earlier = reachable([segment], needs.__getitem__)
        done |= dict.fromkeys(x for x in ordered if x in earlier)
    is_in_turn = [segment for segment in done if segment.kernel] == printed
    return list(done | dict.fromkeys(ordered)) if is_in_turn else ordered


def _runtime_order(
    found: list[Segment], needs: Mapping[Segment, Sequence[Segment]], is_breadth_first: bool
) -> list[Segment]:
    """nvFuser runs the groups breadth first. Until 2025 it went through them again and again instead."""
    done: dict[Segment, int] = {}
    while waiting := [segment for segment in found if segment not in done]:
        count = len(done)
        if is_breadth_first:
            ready = (segment for segment in waiting if all(x in done for x in needs[segment]))
            waiting = sorted(ready, key=lambda segment: max((done[x] for x in needs[segment]), default=0))
        for segment in waiting:
            if all(x in done for x in needs[segment]):
                done[segment] = len(done)
        if len(done) == count:  # they wait for each other, which reading their ops will report
            break
    return list(done | dict.fromkeys(found, 0))


def _assign_parameters(compilation: Compilation, found: Sequence[Segment]) -> None:
    """Heuristics run in the segments' order. Any that the segmenter's own attempts print come earlier."""
    in_order, statistics = list[tuple[str, Excerpt]](), None
    for section in compilation.sections:
        if section.part is not Part.PARAMETERS:
            statistics = None
        elif section.name != "Parameters":
            statistics = section
        else:
            lines = [*(statistics.lines if statistics else ()), *section.lines]
            excerpt = Excerpt("\n".join(lines).rstrip(), (statistics or section).line)
            in_order.append((section.heading.split()[-3], excerpt))
            statistics = None
    kernels = [x for x in found if x.scheduler not in WITHOUT_KERNEL and x.scheduler != "no_op"]
    for heuristic in dict(in_order):
        excerpts = [excerpt for word, excerpt in in_order if word == heuristic]
        own = [segment for segment in kernels if _heuristic(segment.scheduler) == heuristic]
        for segment, excerpt in zip(own, excerpts[-len(own) :], strict=False):
            segment.parameters = excerpt
    if not any(segment.scheduler for segment in kernels):
        # The resize scheduler prints none, so the kernels that it may have taken are skipped.
        unknown = kernels if len(kernels) == len(in_order) else [x for x in kernels if not _resizes(x)]
        pairs = zip(unknown, in_order, strict=True) if len(unknown) == len(in_order) else ()
        for segment, (heuristic, excerpt) in pairs:
            segment.parameters = excerpt
            segment.scheduler = heuristic.lower() if heuristic in _HEURISTICS.values() else None
    launched = [segment for segment in found if segment.scheduler not in WITHOUT_KERNEL]
    launches = compilation.parts(Part.LAUNCH)
    if launched and len(launches) % len(launched) == 0:  # each call launches them all
        for segment, launch in zip(launched, launches, strict=False):
            segment.launch = launch.lines[0].strip()


def _heuristic(scheduler: str | None) -> str | None:
    if scheduler and re.search("reduction|persistent", scheduler):
        return "Reduction"
    return _HEURISTICS.get(scheduler or "")


def _resizes(segment: Segment) -> bool:
    return bool(segment.kernel and segment.kernel.calls & {"pad", "slice"})
