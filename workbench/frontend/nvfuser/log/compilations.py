"""Finds the compilations in a text: the sections that tell of one fusion, from its definition to its CUDA."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from workbench.frontend.nvfuser.log.prints import Print
from workbench.frontend.nvfuser.log.sections import Part, Section, sections
from workbench.frontend.text.markup import Region

_KERNEL_NAME = re.compile(r"nvfuser_(?P<scheduler>\w+?)_(?P<runtime>f\d+_c\d+_r\d+)_g(?P<group>\d{1,9})")
_KERNEL_IR = re.compile(r"^\s*(?:FOR|IF) |ALLOCATE\(", re.MULTILINE)
_AXIS_NUMBER = re.compile(r"(\d{1,9})\{")
_ENDS = re.compile(r"\s*// The fusion takes \(([\w, ]*)\) and gives \(([\w, ]*)\)\.\s*")
_OF_KERNELS = (Part.PRINT, Part.LOWERING, Part.CUDA)


@dataclass
class Kernel:
    """The prints of one segment, and the CUDA that follows them."""

    prints: list[Print]
    cuda: Section | None = None

    @property
    def best(self) -> Print:
        """The print that shows the most of its schedule."""
        return max(self.prints, key=lambda each: (each.section.is_closed or not each.dump.failure, each.form))


@dataclass
class Compilation:
    sections: list[Section] = field(default_factory=list)
    kernels: list[Kernel] = field(default_factory=list)

    def parts(self, *wanted: Part) -> list[Section]:
        return [section for section in self.sections if section.part in wanted]

    @property
    def fusions(self) -> list[Section]:
        """The prints of the whole fusion. A heading with no print under it is where the log was cut off."""
        return [x for x in self.sections if x.is_whole_fusion and x.line > x.heading_line - (not x.part)]

    @property
    def highest_axis(self) -> int:
        """The largest number of an IterDomain, which the last fusion or a kernel has."""
        prints = (*self.fusions[-1:], *(kernel.best.section for kernel in self.kernels))
        numbers = (set(_AXIS_NUMBER.findall("\n".join(section.lines))) for section in prints)
        return max(map(int, set().union(*numbers)), default=-1)

    @property
    def ends(self) -> tuple[list[str], list[str]] | None:
        """The fusion's inputs and outputs, which only `Fusion.ir` lists with the segments.

        Its segments have no ops. Each is followed by one print, with the same inputs and outputs in order.
        """
        lines = (line for section in self.parts(Part.GROUPS) for line in section.lines[:3])
        found = next(filter(None, map(_ENDS.fullmatch, lines)), None)
        return (re.findall(r"\w+", found[1]), re.findall(r"\w+", found[2])) if found else None

    @property
    def is_log(self) -> bool:
        """A single print is a dump, as is a lone `Launch Parameters:` or `After …:` beside one."""
        signs = (x.part not in (Part.PRINT, Part.LOWERING, Part.LAUNCH, Part.OTHER) for x in self.sections)
        groups = (line for section in self.parts(Part.GROUPS) for line in section.lines)
        has_ir = bool(self.fusions or self.kernels) or any(line.strip() == "inputs:" for line in groups)
        prints = sum(len(kernel.prints) for kernel in self.kernels)
        return has_ir and (any(signs) or prints > 1 or len(self.parts(Part.LOWERING)) > 1)

    @property
    def signature(self) -> tuple[tuple[str, ...], ...]:
        """The same for a fusion that is compiled twice in the same way."""
        return tuple(tuple(x.lines) for x in self.sections if x.part <= Part.GROUPS or x.part is Part.PRINT)


def kernel_name(cuda: Section | None) -> re.Match[str] | None:
    """Since 2024 a kernel's name has its `scheduler`, its `runtime` and its `group`."""
    return _KERNEL_NAME.fullmatch(cuda.name) if cuda else None


def compilations(regions: Sequence[Region]) -> list[Compilation]:
    found: list[Compilation] = []
    for run in _runs(section for region in regions for section in sections(region)):
        for new in _by_fusion(run):
            if found and _is_original(found[-1], new):
                original = found.pop().sections
                original[0].part = Part.ORIGINAL
                new.sections[:0] = original
            found.append(new)
    return found


def _runs(found: Iterable[Section]) -> Iterator[list[Section]]:
    """A section that belongs to an earlier stage than the one before it starts another compilation."""
    run: list[Section] = []
    reached, passes_done = -1.0, False
    for section in found:
        stage = _stage(section, reached)
        is_repeated = stage == reached and section.part <= Part.GROUPS and section.part != Part.AFTER_PASS
        if stage < reached or is_repeated or (passes_done and section.part is Part.AFTER_PASS):
            yield run
            run = []
        run.append(section)
        reached = stage
        if section.is_whole_fusion:
            passes_done = section.part is Part.AFTER_PASS and section.name == "PreSegmenter"
    yield run


def _stage(section: Section, reached: float) -> float:
    if section.part <= Part.GROUPS:
        return section.part
    if section.part in _OF_KERNELS:
        return Part.PRINT
    if section.part is Part.ATTEMPT and re.search(r"un-segmented", section.lines[0]):
        return Part.AFTER_PASSES + 0.5
    return min(reached, Part.GROUPS) if section.part is Part.PARAMETERS else reached


def _by_fusion(run: list[Section]) -> Iterator[Compilation]:
    """Kernels have no headings, so only their tensors tell whether they belong to one fusion."""
    present, lowering = Compilation(), list[str]()
    for section in run:
        if section.part is Part.LOWERING:
            lowering = [section.name] if section.name in lowering[:1] else [*lowering, section.name]
        last = present.kernels[-1] if present.kernels else None
        if section.part is Part.PRINT or (section.part is Part.LOWERING and _lists_ops(section, lowering)):
            new = Print(section)
            is_open = last and not last.cuda and not present.ends and _is_near(last, new)
            if last and is_open and last.best.is_earlier_form_of(new):
                last.prints.append(new)
            elif _continues(present, new):
                present.kernels.append(Kernel([new]))
            else:
                yield present
                present = Compilation([], [Kernel([new])])
        elif section.part is Part.CUDA and last and not last.cuda:
            last.cuda = section
            names = [kernel_name(kernel.cuda) for kernel in present.kernels[-2:]]
            if len({name["runtime"] for name in names if name}) > 1:
                start = present.sections.index(last.prints[0].section)
                yield Compilation(present.sections[:start], present.kernels[:-1])
                present = Compilation(present.sections[start:], [last])
        present.sections.append(section)
        if section.part is Part.PRINT:
            _recognize_original(present)
    if present.sections:
        yield present


def _lists_ops(section: Section, lowering: Sequence[str]) -> bool:
    """The first of a kernel's lists has its scheduled ops, unless it is of a pass that has made loops."""
    return len(lowering) == 1 and not _KERNEL_IR.search("\n".join(section.lines))


def _is_near(kernel: Kernel, new: Print) -> bool:
    return kernel.prints[-1].section.region == new.section.region


def _continues(present: Compilation, new: Print) -> bool:
    """Tensors are numbered without gaps, so the kernels of two fusions give one name to different tensors."""
    if present.parts(Part.GROUPS) or not present.kernels:
        return True
    if not present.fusions and not _is_near(present.kernels[-1], new):
        return False
    return (
        _is_part_of(new, present.kernels[0].best, present)
        or not any(_clash(kernel.best, new) for kernel in present.kernels)
        or _is_awaited(new, present)
    )


def _is_awaited(new: Print, present: Compilation) -> bool:
    """Whether a kernel has an op of the whole fusion that no earlier kernel has, whatever its caches are."""
    if not present.fusions or not new.is_scheduled or not _is_near(present.kernels[-1], new):
        return False
    awaited = Print(present.fusions[-1]).ops.difference(*(kernel.best.ops for kernel in present.kernels))
    return not awaited.isdisjoint(new.ops)


def _clash(old: Print, new: Print) -> bool:
    if not (old.origins.isdisjoint(new.statements) and new.origins.isdisjoint(old.statements)):
        return True
    stored = old.stand_ins(new.sources.keys())
    if any(name in old.statements and name not in stored for name in new.sources):
        return True
    inputs = old.sources | {name: old.statements[own].outputs[0] for name, own in stored.items()}
    is_retyped = any(x.dtype != inputs[name].dtype for name, x in new.sources.items() if name in old.sources)
    return is_retyped or not old.outputs or not new.outputs


def _is_part_of(new: Print, first: Print, present: Compilation) -> bool:
    """Whether `first` is the whole fusion, as `fusion_ir_original` prints it, and `new` a kernel of it."""
    if present.fusions or len(present.kernels) > 1 or first.is_scheduled or not new.is_scheduled:
        return False
    if len(present.kernels[0].prints) > 1 or not _is_near(present.kernels[0], new):
        return False
    shared = first.statements.keys() & new.statements.keys()
    inputs = first.sources.keys() | first.statements.keys()
    is_inside = not inputs.isdisjoint(new.sources) or not new.sources
    # A cache takes an op's name, and concretization gives a reshape a new one, so any one sign may be absent.
    signs = (
        any(first.statements[name].call.name == new.statements[name].call.name for name in shared),
        not new.origins.isdisjoint(first.statements),
        new.calls <= first.calls,
    )
    return is_inside and sum(signs) > 1


def _recognize_original(present: Compilation) -> None:
    if len(present.kernels) != 2 or present.ends:
        return
    first, second = present.kernels
    if _is_part_of(second.best, first.best, Compilation(present.sections, [first])):
        first.best.section.part = Part.ORIGINAL
        del present.kernels[0]


def _is_original(earlier: Compilation, later: Compilation) -> bool:
    """Whether a lone print is the fusion that the next headings tell of: it has the same inputs."""
    if len(earlier.sections) != 1 or len(earlier.kernels) != 1 or not later.fusions:
        return False
    lone, headed = earlier.kernels[0].best, Print(later.fusions[0])
    is_next = 0 <= later.sections[0].heading_line - earlier.sections[0].end < 3
    return is_next and not lone.is_scheduled and list(lone.sources) == list(headed.sources)
