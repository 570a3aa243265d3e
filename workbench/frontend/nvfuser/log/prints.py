"""A fusion or a segment as the log prints it, and what its names alone say about it."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from workbench.frontend.nvfuser.dump import parse
from workbench.frontend.nvfuser.dump.printed import Apply, Dump, Statement, View, ids
from workbench.frontend.nvfuser.log.sections import Part, Section

_MEMORY = re.compile(r"(?<=\d)_[gl](?=[_\[])")


@dataclass(eq=False)
class Print:
    """It is parsed when it is first needed, since most passes print what the one before them did."""

    section: Section

    @cached_property
    def dump(self) -> Dump:
        section = self.section
        skipped = int(section.part is Part.LOWERING)
        return parse(section.lines[skipped:], section.line + skipped)

    @cached_property
    def math(self) -> list[str]:
        """The lines of its inputs, outputs and ops. The segmenter's tries leave marks of global memory."""
        text = "\n".join(self.section.lines).replace("%kernel_math", "%kernel")
        text = text.partition("TransformPrinter")[0]
        lines = (line.rstrip() for line in _MEMORY.sub("", text).split("\n"))
        return [line for line in lines if line and not line.lstrip().startswith("}")]

    @property
    def statements(self) -> dict[str, Statement]:
        """The statement that computes each tensor."""
        return self.dump.makers

    def has_same_ops(self, other: Print) -> bool:
        """Whether the two differ at most in what is no IR, such as a warning that another thread printed."""
        if self.math == other.math:
            return True
        if self.dump.failure or other.dump.failure:
            return False
        ours, theirs = (replace(each.dump, domains={}) for each in (self, other))
        if ours.outputs is None or theirs.outputs is None:
            ours, theirs = (replace(dump, inputs=None, outputs=None) for dump in (ours, theirs))
        is_listed_alike = _plain(tuple(ours.outputs or ())) == _plain(tuple(theirs.outputs or ()))
        return is_listed_alike and meanings(ours) == meanings(theirs)

    @cached_property
    def sources(self) -> dict[str, View]:
        return {view.name: view for view in self.dump.sources()}

    @cached_property
    def outputs(self) -> list[View]:
        """Those that it computes. Where none are listed, they are the unread ones in global memory."""
        listed = self.dump.outputs
        views = [view for view in self.dump.sinks() if view.memory == "g"] if listed is None else listed
        return list({view.name: view for view in views if view.name in self.statements}.values())

    @cached_property
    def is_scheduled(self) -> bool:
        return any(view.is_scheduled for view in self.dump.views())

    @cached_property
    def origins(self) -> set[str]:
        """The likeliest name of each output before it was scheduled, where nothing else in the log tells."""
        readers = Counter(view.name for statement in self.dump.statements for view in statement.operands)
        chains = (self.copied_from(view.name) for view in self.outputs)
        return {next((name for name in chain[2:3] if readers[name] > 1), chain[0]) for chain in chains}

    def copied_from(self, name: str) -> list[str]:
        """The tensor, then each of this print's own that it is a plain copy of."""
        chain: list[str] = []
        while name in self.statements and name not in chain:
            chain.append(name)
            statement = self.statements[name]
            if statement.is_set and statement.operands:
                name = statement.operands[0].name
        return chain

    def stand_ins(self, wanted: Collection[str]) -> dict[str, str]:
        """For each of the `wanted` tensors that this kernel stores, the output that it is stored as.

        A scheduler forks an output that the kernel also reads, so `T4` may leave it as a copy named `T15`.
        """
        found = {view.name: view.name for view in self.outputs if view.name in wanted}
        for view in (view for view in self.outputs if view.name not in wanted):
            if name := next((x for x in self.copied_from(view.name) if x in wanted and x not in found), None):
                found[name] = view.name
        return found

    def is_earlier_form_of(self, later: Print) -> bool:
        """Whether both print one kernel, as `fusion_ir_presched`, `fusion_ir` and `lower_verbose` all do."""
        is_same_form = self.form == later.form and self.math != later.math
        return (
            not is_same_form
            and (later.dump.inputs is None or self.sources.keys() <= later.sources.keys())
            and len(self.outputs) == len(later.outputs)
            and self.origins <= later.statements.keys()
            and self.calls <= later.calls
        )

    @property
    def form(self) -> tuple[bool, bool, bool]:
        """How much of a schedule it shows."""
        return self.is_scheduled, bool(self.dump.domains), self.dump.inputs is not None

    @property
    def ops(self) -> set[tuple[str, ...]]:
        """Each computed tensor, with the names of its op and of that one's operands."""
        return {(name, s.call.name, *(x.name for x in s.operands)) for name, s in self.statements.items()}

    @property
    def calls(self) -> set[str]:
        """The names of its ops, other than the copies that a scheduler may add."""
        return {statement.call.name for statement in self.dump.statements} - {"Set", "SegmenterSet"}


def meanings(dump: Dump) -> dict[str, Hashable]:
    """For each tensor, a value that is equal wherever it is printed with the same op, axes and layout."""
    found: dict[str, Hashable] = {view.name: _plain(view) for view in dump.sources()}
    for statement in dump.statements:
        for view in statement.outputs:
            domains = dump.domains.get(view.name)
            layout = ids(domains.allocation or domains.logical) if domains else ids(view.loop)
            found[view.name] = _plain(statement.outputs), _plain(statement.call), tuple(layout)
    return found


def _plain(value: Any) -> Any:
    """A printed value without its place in the log."""
    if isinstance(value, View):
        return value.name, value.dtype, value.loop
    if isinstance(value, Apply):
        return value.name, _plain(value.arguments), _plain(tuple(value.options.items()))
    return tuple(map(_plain, value)) if isinstance(value, tuple) else value
