"""Write a plan as a loop nest: each stage's statements, with their allocations and syncs."""

from collections import defaultdict
from collections.abc import Sequence

from workbench.arith.expr import all_of, call
from workbench.arith.simplify import simplify
from workbench.ir.tensor import Memory
from workbench.lower import kernel_ir as kir
from workbench.lower.emit.dependence import SyncScope
from workbench.lower.emit.ordered import lower_ordered
from workbench.lower.emit.reductions import Reduction
from workbench.lower.emit.values import BodyLowering, Findings
from workbench.lower.plan.loop_nest import LoopNode
from workbench.lower.plan.plan import Plan
from workbench.lower.plan.stage import Stage

Child = LoopNode | Stage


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
        self._work = {stage: self._stage(stage) for stage in plan.nest.stages}
        self._place_syncs()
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
        threads = plan.thread_predicates[stage].compute.condition()
        return kir.guarded(all_of([threads, *last, stage.compute_predicate]), (*body.statements, *work))

    def _place_syncs(self) -> None:
        nest = self._plan.nest
        for (tensor, reader), scope in self._findings.sync_scopes.items():
            if scope is SyncScope.THREAD or reader not in nest.paths:
                continue
            writer = nest.stage_of[tensor]
            depth = nest.shared_depth(writer, reader)
            self._waits[nest.anchor(reader, depth)].append((nest.anchor(writer, depth), scope))
            # A global cell only ever holds one element, but a shared one is used again in the next iteration.
            is_reused = any(loop.is_serial for loop in nest.loops_around(writer)[:depth])
            if is_reused and self._plan.storage[tensor].buffer.memory is Memory.SHARED:
                self._overwritten.add(nest.anchor(reader, depth))

    def _body(self, children: Sequence[Child]) -> kir.Body:
        body: list[kir.Statement] = []
        seen_from: dict[Child, SyncScope] = {}  # how far the writes of each child so far can be seen
        is_still_read = False
        for child in children:
            needed = [scope for writer, scope in self._waits[child] if seen_from[writer] < scope]
            if needed:
                body.append(kir.GridSync() if max(needed) is SyncScope.GRID else kir.Barrier())
                seen_from = {earlier: max(seen, *needed) for earlier, seen in seen_from.items()}
                is_still_read = False
            body += self._before[child]
            if isinstance(child, Stage):
                body += self._work[child]
            else:
                loop = child.loop
                body.append(kir.For(loop.var, self._body(child.children), loop.parallel, loop.axes))
            body += self._after[child]
            body += [kir.GridSync(), *self._combining[child]] if self._combining[child] else []
            seen_from[child] = SyncScope.THREAD
            is_still_read |= child in self._overwritten
        return (*body, kir.Barrier()) if is_still_read else tuple(body)
