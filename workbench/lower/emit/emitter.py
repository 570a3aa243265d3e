"""Write a plan as a loop nest: each stage's statements, with their allocations and syncs."""

from collections import defaultdict
from collections.abc import Sequence

from workbench.arith.expr import all_of, call
from workbench.arith.simplify import simplify
from workbench.ir.tensor import Memory
from workbench.lower import kernel_ir as kir
from workbench.lower.emit import copies
from workbench.lower.emit.dependence import SyncScope
from workbench.lower.emit.ordered import lower_ordered
from workbench.lower.emit.reductions import Reduction, in_loops
from workbench.lower.emit.values import BodyLowering, Findings
from workbench.lower.plan.circular_buffer import Pipeline
from workbench.lower.plan.loop_nest import LoopNode
from workbench.lower.plan.plan import Plan
from workbench.lower.plan.stage import Stage

Child = LoopNode | Stage
_DRAIN = kir.AsyncCommit(), kir.AsyncWait(0)


class Emitter:
    """Writes the `body` of one segment. `workspaces` are the global buffers of its grid reductions."""

    def __init__(self, plan: Plan, findings: Findings) -> None:
        self._plan, self._findings = plan, findings
        self.workspaces: list[kir.Buffer] = []
        self._before: dict[Child, list[kir.Statement]] = defaultdict(list)
        self._after: dict[Child, list[kir.Statement]] = defaultdict(list)
        self._combining: dict[Child, list[kir.Statement]] = defaultdict(list)  # what waits for all blocks
        self._waits: dict[Child, list[tuple[Child, SyncScope]]] = defaultdict(list)
        self._overwritten: set[Child] = set()  # readers of shared memory that the next iteration writes
        self._prefetches: dict[Child, list[kir.Statement]] = defaultdict(list)  # at the start of a main loop
        self._exchanged: set[Pipeline] = set()  # those in which one thread reads what another loads
        stages, paths = plan.nest.stages, plan.nest.paths
        self._bulk = {loop for stage in stages for loop in copies.bulk_loops(plan.state, stage)}
        self._work = {stage: self._stage(stage) for stage in stages}
        self._place_syncs()
        ahead = self._place_pipelines()
        # The children that hold a stage which no circular buffer moved ahead. Those among them that hold more
        # than asynchronous loads are `_synchronous`: pending copies are waited for before each of them.
        self._not_ahead = {
            child for stage in stages if stage not in ahead for child in (stage, *paths[stage])
        }
        waited = (
            x for x in stages if x not in ahead and not copies.is_asynchronous_load(plan.state, x.tensor)
        )
        self._synchronous = {child for stage in waited for child in (stage, *paths[stage])}
        self.body = self._body(plan.nest.children)

    def _stage(self, stage: Stage) -> kir.Body:
        plan, nest = self._plan, self._plan.nest
        storages = [plan.storage[tensor.id] for tensor in stage.tensors]
        for storage in storages:
            if storage.buffer.memory is not Memory.GLOBAL:
                self._before[nest.anchor(stage, storage.depth)].append(kir.Allocate(storage.buffer))
        if stage.op.ordered:
            parts = lower_ordered(plan, stage, self._findings)
            self._before[nest.anchor(stage, parts.depth)] += parts.before
            self._after[nest.anchor(stage, parts.depth)] += parts.after
            return parts.inside
        body = BodyLowering(plan, stage, self._findings, stage.op.values, stage.compute_predicate)
        if stage.op.reducer:
            reduction = Reduction(plan, stage, stage.op.reducer, self._findings)
            self.workspaces += reduction.workspaces
            anchor = nest.anchor(stage, reduction.depth)
            self._before[anchor] += reduction.start()
            self._after[nest.anchor(stage, reduction.batch_depth)] += reduction.end_batch()
            self._after[anchor] += reduction.finish()
            self._combining[nest.anchor(stage, reduction.shared_depth)] += reduction.finish_across_blocks()
            work = reduction.add(body.values)
        else:
            cells = tuple(storage.cell(stage.element) for storage in storages)
            work = (kir.Store(cells, body.values, stage.tensor.id),)
        last = [simplify(call("eq", x.var, x.var.extent - 1)) for x in nest.last_iteration_only[stage]]
        if not self._bulk.isdisjoint(stage.loops):
            return copies.cooperative_copy(plan, stage, (*body.statements, *work), all_of(last))
        threads = plan.thread_predicates[stage].compute.condition()
        return kir.guarded(all_of([threads, *last, stage.compute_predicate]), (*body.statements, *work))

    def _place_syncs(self) -> None:
        nest = self._plan.nest
        for (tensor, reader), scope in self._findings.sync_scopes.items():
            if reader not in nest.paths:
                continue
            writer = nest.stage_of[tensor]
            if self._plan.launch.threads > 1 and not self._bulk.isdisjoint((*writer.loops, *reader.loops)):
                scope = max(scope, SyncScope.BLOCK)  # any thread may copy any element
            if scope is SyncScope.THREAD:
                continue
            if pipeline := self._plan.storage[tensor].pipeline:
                self._exchanged.add(pipeline)
                if any(loop.is_serial for loop in nest.loops_around(writer)[: pipeline.depth]):
                    self._overwritten.add(pipeline.nodes[0])
                continue
            depth = nest.shared_depth(writer, reader)
            self._waits[nest.anchor(reader, depth)].append((nest.anchor(writer, depth), scope))
            # A global cell only ever holds one element, but a shared one is used again in the next iteration.
            is_reused = any(loop.is_serial for loop in nest.loops_around(writer)[:depth])
            if is_reused and self._plan.storage[tensor].buffer.memory is Memory.SHARED:
                self._overwritten.add(nest.anchor(reader, depth))

    def _place_pipelines(self) -> set[Stage]:
        """Move the loads of circular buffers ahead of their consumers, and return those stages."""
        plan, members = self._plan, defaultdict[Pipeline, list[Stage]](list)
        for stage in plan.nest.stages:
            if pipeline := plan.storage[stage.tensor.id].pipeline:
                members[pipeline].append(stage)
        for pipeline, stages in members.items():
            loads: kir.Body = ()
            for stage in stages:
                inner = plan.nest.loops_around(stage)[pipeline.depth + len(pipeline.nodes) :]
                loads += in_loops([loop for loop in inner if loop not in self._bulk], self._work[stage])
            is_asynchronous = any(copies.is_asynchronous_load(plan.state, stage.tensor) for stage in stages)
            commit = (kir.AsyncCommit(),) if is_asynchronous else ()
            barrier = (kir.Barrier(),) if pipeline in self._exchanged else ()
            self._before[pipeline.nodes[0]] += copies.prologue(pipeline, loads, commit)
            self._prefetches[pipeline.nodes[-1]] += copies.prefetch(pipeline, loads, commit, barrier)
        return {stage for stages in members.values() for stage in stages}

    def _child(self, child: Child) -> kir.Body:
        if isinstance(child, Stage):
            return self._work[child]
        loop, first = child.loop, self._prefetches[child]
        body = (*first, *self._body(child.children, drains=child in self._synchronous))
        role = "main loop" if first else ""
        return body if loop in self._bulk else (kir.For(loop.var, body, loop.parallel, loop.axes, role),)

    def _body(self, children: Sequence[Child], drains: bool = True) -> kir.Body:
        """A run of asynchronous loads shares one wait. Unless the body `drains`, its caller has the last."""
        body: list[kir.Statement] = []
        seen_from: dict[Child, SyncScope] = {}  # how far the writes of each child so far can be seen
        is_still_read = is_in_flight = False
        for child in filter(self._not_ahead.__contains__, children):
            needed = [scope for writer, scope in self._waits[child] if seen_from[writer] < scope]
            body += _DRAIN if is_in_flight and (needed or child in self._synchronous) else ()
            is_in_flight = child not in self._synchronous
            if needed:
                body.append(kir.GridSync() if max(needed) is SyncScope.GRID else kir.Barrier())
                seen_from = {earlier: max(seen, *needed) for earlier, seen in seen_from.items()}
                is_still_read = False
            body += [*self._before[child], *self._child(child), *self._after[child]]
            body += [kir.GridSync(), *self._combining[child]] if self._combining[child] else []
            seen_from[child] = SyncScope.THREAD
            is_still_read |= child in self._overwritten
        body += _DRAIN if is_in_flight and drains else ()
        return (*body, kir.Barrier()) if is_still_read else tuple(body)
