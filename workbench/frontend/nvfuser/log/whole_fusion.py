"""Defines the fusion from its first print, and follows each later one by defining only what differs."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field, replace

from workbench.analysis.dataflow import reachable
from workbench.arith.expr import Expr, Symbol, find
from workbench.diagnostics import Error, Kind, refusal
from workbench.frontend.nvfuser.dump import Surroundings, read_dump
from workbench.frontend.nvfuser.dump.draft import Draft
from workbench.frontend.nvfuser.dump.printed import Domains, Dump, View
from workbench.frontend.nvfuser.dump.reader import Reading
from workbench.frontend.nvfuser.log.prints import meanings
from workbench.ids import TensorId
from workbench.ir.state import State
from workbench.schedule.rewrites.supersede import Supersede


@dataclass
class WholeFusion:
    """The latest print of the whole fusion, and what stands for each of its names in the state."""

    dump: Dump
    around: Surroundings  # what holds for the whole log: its pads' values, and its highest number
    tensors: dict[str, TensorId] = field(default_factory=dict)
    scalars: dict[str, Expr] = field(default_factory=dict)
    domains: dict[str, Domains] = field(default_factory=dict)

    def define(self, state: State) -> Draft:
        """The steps that define it, as far as it can be read."""
        reading = read_dump(self.dump, replace(self.around, state=state, is_unscheduled=True))
        draft = reading.definition
        reading.add_outputs()
        _shard(draft, reading)
        self.tensors, self.scalars = dict(reading.tensors), reading.scalars
        self.domains, draft.line = dict(reading.definer.domains), self.dump.line
        draft.set_sizes(reading.definer.sizes)
        return draft

    def rewrite(self, draft: Draft, dump: Dump, cause: str) -> None:
        """Take the steps that turn it into a later print. Tensors whose ops are printed as before stay."""
        if dump.failure:
            raise Error(dump.failure)
        renamed = self._input_names(dump)
        changed = _changed(self.dump, dump)
        kept = {view.name: self.tensors[view.name] for view in dump.views() if view.name not in changed}
        tensors, domains = dict(kept), {name: self.domains[name] for name in kept}
        self.scalars |= self._lost_sizes(dump)
        reading = None
        if changed:
            draft.free_names(changed)
            part = replace(_part(dump, changed), domains={**dump.domains, **domains})
            around = replace(self.around, state=draft.state, inputs=kept, scalars=self.scalars)
            reading = read_dump(part, replace(around, is_unscheduled=True))
            draft.absorb(reading.definition)
            tensors, domains = tensors | reading.tensors, {**domains, **reading.definer.domains}
            self.scalars |= reading.scalars
        successors = {name: name for name in changed & self.tensors.keys()} | renamed
        outputs = [view.name for view in dump.outputs or ()]
        if missing := [name for name in (*successors.values(), *outputs) if name not in tensors]:
            message = f"No op in this section of the log computes {missing[0]}. Paste the whole log."
            raise refusal(Kind.UNDEFINED_NAME, message)
        pairs = ((self.tensors[old], tensors[new]) for old, new in sorted(successors.items()))
        replaced = tuple((old, new) for old, new in pairs if old != new)
        draft.take(Supersede(replaced, tuple(tensors[name] for name in outputs), cause))
        if reading:
            _shard(draft, reading)
            tensors |= reading.tensors
        self.dump, self.tensors, self.domains = dump, tensors, domains

    def between(self, inputs: Collection[str], outputs: Collection[str]) -> list[str]:
        """The tensors that lead from some to others."""
        makers = self.dump.makers

        def needed(name: str) -> list[str]:
            views = (*makers[name].operands, *makers[name].outputs) if name in makers else ()
            return [view.name for view in views if view.name not in inputs]

        return [name for name in reachable(outputs, needed) if name in makers]

    def segment(self, members: set[str], outputs: set[str]) -> Dump:
        """The dump of some of its ops."""
        part = _part(self.dump, members)
        listed = [view for view in part.outputs or () if view.name in outputs]
        return replace(part, outputs=listed, domains=self.domains)

    def _input_names(self, dump: Dump) -> dict[str, str]:
        """The new name of each input. No pass adds one, removes one or changes their order."""
        old, new = self.dump.inputs or [], dump.inputs or []
        is_alike = [isinstance(item, View) for item in old] == [isinstance(item, View) for item in new]
        if not is_alike or len(dump.outputs or ()) != len(self.dump.outputs or ()):
            message = (
                "The fusion in this section has different inputs or outputs from the one on line "
                f"{self.dump.line}. Paste the log of one fusion at a time."
            )
            raise refusal(Kind.NOT_UNDERSTOOD, message, line=dump.line)
        return {was.name: now.name for was, now in zip(old, new, strict=True) if isinstance(was, View)}

    def _lost_sizes(self, dump: Dump) -> dict[str, Expr]:
        """A pass gives equal sizes one name, but a scalar that it does not rewrite may still use another."""
        remaining = set(find(Symbol, *(axis.size for view in dump.input_views for axis in view.loop)))
        views = zip(self.dump.input_views, dump.input_views, strict=True)
        sizes = ((a.size, b.size) for was, now in views for a, b in zip(was.loop, now.loop, strict=False))
        return {was.name: now for was, now in sizes if isinstance(was, Symbol) and was not in remaining}


def _shard(draft: Draft, reading: Reading) -> None:
    """Meshes, `DID` axes and each device's partial results are there before any scheduler runs."""
    if any(view.mesh for view in reading.definer.dump.views()) and not draft.failure:
        draft.absorb(reading.schedule(draft.state))


def _changed(old: Dump, new: Dump) -> set[str]:
    """The tensors that are new, or printed otherwise. A cat and the pads of its parts are one op here."""
    before = meanings(old)
    changed = {name for name, meaning in meanings(new).items() if before.get(name) != meaning}
    for statement in new.statements:
        names = {view.name for view in statement.outputs}
        if statement.call.name == "cat":
            names.update(view.name for view in statement.operands)
        if not names.isdisjoint(changed):
            changed |= names
    return changed


def _part(dump: Dump, names: set[str]) -> Dump:
    """The dump of these tensors alone. Its outputs are those that the rest of the fusion uses."""
    statements = [each for each in dump.statements if each.outputs[0].name in names]
    others = (each for each in dump.statements if each.outputs[0].name not in names)
    used = [*(dump.outputs or ()), *(view for each in others for view in each.operands)]
    inputs = [view for view in dump.input_views if view.name in names]
    outputs = {view.name: view for view in (*inputs, *used) if view.name in names}
    return replace(dump, inputs=[*inputs], outputs=list(outputs.values()), statements=statements)
