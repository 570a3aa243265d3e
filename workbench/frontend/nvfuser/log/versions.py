"""The prints of the whole fusion that differ from the one before, each with what changed."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from workbench.arith.expr import Symbol
from workbench.frontend.nvfuser.dump import parse
from workbench.frontend.nvfuser.dump.printed import Domains, Dump, View, ids
from workbench.frontend.nvfuser.log.compilations import Compilation
from workbench.frontend.nvfuser.log.prints import Print
from workbench.frontend.nvfuser.log.sections import Part, Section

Layouts = Mapping[str, tuple[int, ...]]  # the allocation order of each tensor that has one of its own

_TITLES = {
    Part.DYNAMIC: "fd.execute",
    Part.CONCRETIZED: "concretization",
    Part.BEFORE_PASSES: "concretization",
    Part.AFTER_PASSES: "the pre-segmenter passes",
    Part.UNSEGMENTED: "the pre-segmenter passes",
    Part.REWRITTEN: "the segmenter",
}
_CHOOSE_LAYOUTS = ("MarkAliasesPreparePass", "AllocationDomainPass")
_TRANSFORMS_OF = re.compile(r"^ *(T\d+)\w*\[.*\n((?:(?! *T\d).+\n?)+)", re.MULTILINE)
_DOMAIN = re.compile(r"^ *(root|logical|rfactor|allocation) domain *:(.*)", re.MULTILINE)
_STARTS_ENTRY = re.compile(r"\s*(?:T\d+\w*\[|[a-z]\d+(?: =|,|$))")


@dataclass
class Version:
    print: Print
    layouts: Layouts
    change: str = ""

    @property
    def section(self) -> Section:
        return self.print.section

    @property
    def title(self) -> str:
        """What made it."""
        return _TITLES.get(self.section.part) or self.section.name


class Versions:
    """Most prints list no transforms, so they borrow those of the few that do."""

    def __init__(self, compilation: Compilation) -> None:
        self._compilation = compilation
        self._prints = list(_with_transforms(compilation))
        self.unchanged: list[str] = []
        self.all = list(self._distinct())

    def _distinct(self) -> Iterator[Version]:
        """A pass that only chose layouts prints the same ops as before, under other transforms."""
        last: Version | None = None
        layouts = self._first_layouts()
        for new, transforms in self._prints:
            section, layouts = new.section, _layouts(transforms) if transforms else layouts
            if last is None:
                yield (last := Version(new, layouts))
            elif change := _change(last, version := Version(new, layouts)):
                yield (last := replace(version, change=change))
            elif section.part is Part.AFTER_PASS and section.name != "PreSegmenter":
                self.unchanged.append(section.name)

    def _first_layouts(self) -> Layouts:
        """The definition's own are listed only later. They are known if no pass has chosen any by then."""
        for section in self._compilation.parts(Part.TRANSFORMS)[:1]:
            if section.name not in _CHOOSE_LAYOUTS:
                return _layouts(section)
        return {}

    def dump_of(self, version: Version) -> Dump:
        """Its dump, with the domains that other prints list for the same tensors."""
        dump, domains = self._with_lists(version.print.dump), dict(version.print.dump.domains)
        for view in dump.views():
            if view.name not in domains and (lent := self._borrowed(view, view.name in dump.makers)):
                order = version.layouts.get(view.name)
                if view.name in dump.makers:
                    is_known = order is not None and len(order) == len(lent.logical)
                    allocation = tuple(lent.logical[at] for at in order or ()) if is_known else None
                    lent = replace(lent, allocation=allocation)
                domains[view.name] = lent
        # As in a segment, the printed loops are the tensors' own axes.
        return replace(dump, domains=domains, is_segment=True)

    @cached_property
    def listing(self) -> Dump | None:
        """The first print that lists the fusion's inputs and outputs."""
        listed = (x for x, _ in self._prints if x.section.lines[0].lstrip().startswith("Inputs:"))
        return next((each.dump for each in listed), None)

    def _with_lists(self, dump: Dump) -> Dump:
        """A print that lists no inputs and outputs has those of one that does, or its global tensors."""
        if dump.inputs is not None or dump.failure:
            return dump
        views = {view.name: view for view in sorted(dump.views(), key=lambda view: view.number)}
        inputs: list[View | Symbol] = [view for name, view in views.items() if name not in dump.makers]
        outputs = [view for name, view in views.items() if name in dump.makers and view.memory == "g"]
        if self.listing:
            inputs = [views.get(x.name, x) if isinstance(x, View) else x for x in self.listing.inputs or ()]
            if all(view.name in views for view in self.listing.outputs or ()):
                outputs = [views[view.name] for view in self.listing.outputs or ()]
        return replace(dump, inputs=inputs, outputs=outputs)

    def _borrowed(self, view: View, is_computed: bool) -> Domains | None:
        """An input keeps its layout under any pass. A computed tensor must have the very same axes."""
        for lender in self._lenders:
            if (domains := lender.domains.get(view.name)) and ids(domains.logical) == ids(view.loop):
                return replace(domains, loop=view.loop) if domains.loop == domains.logical else None
        kernels = (kernel.best.dump for kernel in self._compilation.kernels)
        for lender in () if is_computed else (*self._lenders, *kernels):
            domains = lender.domains.get(view.name)
            if domains and view.name not in lender.makers and len(domains.logical) == len(view.loop):
                own = dict(zip(ids(domains.logical), view.loop, strict=True))
                if all(axis.id in own for axis in domains.allocation or ()):
                    allocation = domains.allocation and tuple(own[axis.id] for axis in domains.allocation)
                    return Domains(view.loop, view.loop, view.loop, (), allocation, domains.contiguity)
        return None

    @cached_property
    def _lenders(self) -> list[Dump]:
        """The first and the last print that have transforms."""
        found = [(each, listed) for each, listed in self._prints if listed and each.section.is_closed]
        return [_parsed(*pair) for pair in dict(found[:1] + found[-1:]).items()]


def _with_transforms(compilation: Compilation) -> Iterator[tuple[Print, Section | None]]:
    """Each print of the whole fusion, and the section that lists its transforms, if any does."""
    fusions, earlier = set(map(id, compilation.fusions)), None
    for section in compilation.sections:
        if section.part is Part.TRANSFORMS:
            earlier = section
        elif id(section) in fusions:
            yield Print(section), section if section.has_transforms else earlier
            earlier = None


def _parsed(fusion: Print, transforms: Section) -> Dump:
    if (section := fusion.section) is transforms:
        return fusion.dump
    return parse([*section.lines[:-1], "TransformPrinter :", *transforms.lines[1:], "}"], section.line)


def _layouts(listing: Section) -> Layouts:
    found = {}
    for name, text in _TRANSFORMS_OF.findall("\n".join(listing.lines)):
        if "allocation domain" in text:
            axes = {word: re.findall(r"[A-Za-z](\d+)\{", line) for word, line in _DOMAIN.findall(text)}
            logical = axes.get("logical") or axes.get("rfactor") or axes.get("root")
            layout = axes["allocation"]
            if logical and layout != logical and sorted(layout) == sorted(logical):
                found[name] = tuple(map(logical.index, layout))
    return found


def _change(old: Version, new: Version) -> str:
    """The ops that were removed and added, whatever their order. It is empty if there are none."""
    if old.layouts == new.layouts and old.print.has_same_ops(new.print):
        return ""
    before, after = _entries(old), _entries(new)
    changed = [("-", x) for x in before if x not in after] + [("+", x) for x in after if x not in before]
    return "\n".join(f"{mark} {line}" for mark, entry in changed for line in entry.split("\n"))


def _entries(version: Version) -> dict[str, None]:
    """Each input, output, op and layout, as text."""
    entries: list[str] = []
    label, place = "", 0
    for line in version.print.math:
        if line.strip() in ("Inputs:", "Outputs:"):
            label, place = line.strip()[:-2].lower(), 0
        elif "%kernel" in line:
            label = ""
        elif label:
            entries.append(f"{label} {place}: {line.strip()}")
            place += 1
        elif entries and (not _STARTS_ENTRY.match(line) or entries[-1].endswith(",")):
            entries[-1] += f"\n{line}"
        else:
            entries.append(line)
    computed = {found[0] for entry in entries if (found := re.match(r"T\d+", entry))}
    layouts = (f"{x} has the allocation order {list(o)}" for x, o in version.layouts.items() if x in computed)
    return dict.fromkeys([*entries, *layouts])
