"""The steps that schedule a dump's tensors, in the order that nvFuser's schedulers take them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence

from workbench.diagnostics import Error
from workbench.frontend.nvfuser.dump.allocation import set_allocation
from workbench.frontend.nvfuser.dump.definition.calls import reducer_of
from workbench.frontend.nvfuser.dump.definition.definer import Definer, lay_out
from workbench.frontend.nvfuser.dump.draft import Draft, unmodelled
from workbench.frontend.nvfuser.dump.extensions import attach
from workbench.frontend.nvfuser.dump.loops import (
    Target,
    set_loops,
    transform,
    unreachable,
    without_reductions,
)
from workbench.frontend.nvfuser.dump.printed import Statement, View, ids
from workbench.frontend.nvfuser.dump.sizes import Aliases, bind_launch, distinct_sizes
from workbench.ids import TensorId
from workbench.ir.domain import ParallelType
from workbench.ir.load_store import CacheOp, LoadStoreOpType
from workbench.ir.tensor import Memory
from workbench.schedule.primitives.group_reductions import GroupReductions
from workbench.schedule.primitives.inline_position import SetComputeWith, SetInlinePositions
from workbench.schedule.primitives.load_store import CircularBuffer, SetOpType
from workbench.schedule.primitives.loops import Parallelize, ParallelizeEach, SetMemory
from workbench.schedule.primitives.mesh import SetDeviceMesh
from workbench.schedule.rewrites.cache import CacheAfter
from workbench.schedule.rewrites.rfactor import RFactor

_MEMORIES = {"s": Memory.SHARED, "g": Memory.GLOBAL, "t": Memory.TENSOR}


class Scheduler:
    """`tensors` has the id of each printed tensor, with those that the schedule makes."""

    def __init__(self, defined: Definer, draft: Draft) -> None:
        self.defined, self.draft = defined, draft
        self.tensors, self.aliases = dict(defined.tensors), Aliases(defined.aliases.known)

    def schedule(self, hiding: Collection[str] = ()) -> None:
        """The tensors in `hiding` have broadcasts that their loops do not show, so none is a reference."""
        dump, draft = self.defined.dump, self.draft
        views = [*dump.sources(), *(view for statement in dump.statements for view in statement.outputs)]
        for view in (view for view in views if view.unmodelled):
            raise unmodelled(str(view.unmodelled), view.line)
        draft.set_sizes({name: n for name, n in self.defined.sizes.items() if name not in draft.state.sizes})
        bind_launch(draft, (x for view in views for x in view.loop), self.defined.around.launch, self.aliases)
        for stages in self.defined.factored:
            self._factor(stages)
        targets, is_listed = [], all(view.name in dump.domains for view in views)
        probes = {} if is_listed else distinct_sizes(draft.state)
        for view in views:
            tensor, domains = draft.state[self.tensors[view.name]], self.defined.domains[view.name]
            if view.name not in dump.makers:
                if not tensor.is_input or tensor.loop != tensor.logical:
                    continue  # its loops are another kernel's
                domains = without_reductions(domains)
            is_transformed = ids(domains.logical) != ids(domains.loop) or tensor.loop != tensor.logical
            if view.is_scheduled or is_transformed:
                own = None if view.name in dump.domains else probes
                targets.append(Target(tensor.id, view, domains, self.aliases, own, view.name in hiding))
            if not (view.is_at_root or view.placed_at):
                self._store(view.line, tensor.id, view.memory)
        self._choose_instructions()
        set_loops(draft, targets)
        for view in (view for view in views if view.name in dump.domains):
            tensor = draft.state[self.tensors[view.name]]
            if view.name in dump.makers or (tensor.is_input and not tensor.domains.is_allocation_transformed):
                set_allocation(draft, Target(tensor.id, view, self.defined.domains[view.name], self.aliases))
        self._distribute(views)
        self._parallelize(targets, are_placed=False)
        self._group()
        self._inline(targets)
        attach(draft, views, self.tensors)
        self._parallelize(targets, are_placed=True)
        self._buffer(views)

    def _factor(self, stages: Sequence[Statement]) -> None:
        draft, domains, rename = self.draft, self.defined.domains, self.defined.around.rename
        whole = self.tensors[stages[-1].outputs[0].name]
        for stage in stages[:-1]:
            draft.line, printed = stage.line, domains[stage.outputs[0].name]
            names = tuple(rename(view.name) for view in stage.outputs)
            if reducer_of(stage):
                transform(draft, whole, printed, printed.root, printed.logical, self.aliases)
                factored = tuple(place for place, axis in enumerate(printed.logical) if axis.is_reduction)
                made = draft.take(RFactor(whole, factored, names))
            else:
                made = draft.take(CacheAfter(self.tensors[stage.operands[0].name], names))
            self.tensors.update(zip((view.name for view in stage.outputs), made, strict=False))
        for view in (view for stage in stages for view in stage.outputs):
            if view.name not in self.tensors:
                raise unreachable(view.name)
            lay_out(draft, view, self.tensors[view.name], domains[view.name])

    def _store(self, line: int, id_: TensorId, printed: str | None) -> None:
        memory, state = _MEMORIES.get(printed or ""), self.draft.state
        if memory and not self.defined.dump.is_segment and state.memory(state[id_]) is Memory.LOCAL:
            self.draft.line = line
            self.draft.take(SetMemory(id_, memory))

    def _choose_instructions(self) -> None:
        for statement in self.defined.dump.statements:
            name, cache = statement.call.name.removesuffix(".Permute"), statement.call.options.get("cache_op")
            if name in list(LoadStoreOpType) and name != LoadStoreOpType.SET:
                self.draft.line, copy = statement.line, self.tensors[statement.outputs[0].name]
                cache_op = CacheOp.GLOBAL if cache == CacheOp.GLOBAL else None
                self.draft.take(SetOpType(copy, LoadStoreOpType(name), cache_op))

    def _distribute(self, views: Sequence[View]) -> None:
        for view in views:
            if view.mesh and view.mesh != self.draft.state[id_ := self.tensors[view.name]].mesh:
                self.draft.line = view.line
                self.draft.take(SetDeviceMesh.of(id_, view.mesh))

    def _group(self) -> None:
        groups: dict[int, list[TensorId]] = defaultdict(list)
        for statement in self.defined.dump.statements:
            if statement.group is not None:
                groups[statement.group].append(self.tensors[statement.outputs[0].name])
        for line, members in groups.items():
            self.draft.line = line
            self.draft.take(GroupReductions(tuple(members)))

    def _buffer(self, views: Sequence[View]) -> None:
        for view in views:
            if view.circular_buffer and view.name in self.defined.dump.makers:
                self.draft.line = view.line
                self.draft.take(CircularBuffer.of(self.tensors[view.name], view.circular_buffer))

    def _parallelize(self, targets: Sequence[Target], are_placed: bool) -> None:
        """The vectors of a stage wait until it is placed, as only then may they have a constant extent."""
        alike: dict[tuple[int, ParallelType], list[Target]] = defaultdict(list)
        for target in targets:
            for place, axis in enumerate(target.domains.loop):
                waits = bool(target.view.placed_at) and axis.parallel is ParallelType.VECTORIZE
                if axis.parallel is not ParallelType.SERIAL and waits == are_placed:
                    alike[place, axis.parallel].append(target)
        for (place, parallel), group in sorted(alike.items()):
            self.draft.line, tensors = group[0].view.line, tuple(target.id for target in group)
            each = ParallelizeEach(tensors, place, parallel)
            self.draft.take(each if tensors[1:] else Parallelize(tensors[0], place, parallel))

    def _inline(self, targets: Sequence[Target]) -> None:
        """nvFuser inlines a kernel's outputs too. One that a later kernel reads has no position here."""
        draft = self.draft
        movable = [x for x in targets if not (draft.state[x.id].is_input or draft.state[x.id].is_cut)]
        if inlined := [target for target in movable if target.view.inline_position]:
            draft.line = inlined[0].view.line
            try:
                draft.take(SetInlinePositions(tuple((x.id, x.view.inline_position) for x in inlined)))
            except Error as error:
                at_fault = (x.view.line for x in inlined if x.id in error.diagnostic.tensors)
                draft.line = next(at_fault, draft.line)
                raise
        for target in (target for target in movable if target.view.compute_with):
            draft.line = target.view.line
            draft.take(SetComputeWith(target.id, target.view.compute_with))
