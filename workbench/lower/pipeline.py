"""From a state to a program: plan each segment, emit its loop nest, and run the passes over that.

Every target shares the passes up to `bind_launch`. Its own list follows, and then the nest is split into
kernels. The back ends go on from there, in `backends/cuda/passes.py` and `backends/cpu/pipeline.py`.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import count

from workbench.arith.expr import Symbol
from workbench.diagnostics import Diagnostic
from workbench.ir.domain import ParallelType
from workbench.ir.state import State, per_state
from workbench.ir.tensor import Memory
from workbench.lower.binding import Binding
from workbench.lower.copies.rules import copy_notes, copy_problems
from workbench.lower.emit.emitter import Emitter
from workbench.lower.emit.in_place import races
from workbench.lower.emit.values import Findings
from workbench.lower.grouping_rules import grouping_notes, grouping_problems
from workbench.lower.kernel_ir import Body, Buffer, GridSync, Launch, Program, Role
from workbench.lower.passes.alias_outputs import Aliasing
from workbench.lower.passes.asynchronous import mark_asynchronous
from workbench.lower.passes.bind_launch import bind_launch
from workbench.lower.passes.loop_versioning import unswitch, unswitch_notes
from workbench.lower.passes.simplify_control_flow import simplify_control_flow
from workbench.lower.passes.split_at_grid_sync import split_at_grid_sync
from workbench.lower.passes.vectorize import Vectorizer
from workbench.lower.plan.plan import make_plans
from workbench.lower.queries import check_shared_memory
from workbench.lower.sharding_rules import sharding_findings

Pass = Callable[[Body], Body]
GPU_PASSES: tuple[Pass, ...] = (unswitch, simplify_control_flow)
CPU_PASSES: tuple[Pass, ...] = (simplify_control_flow,)  # it versions loops later, once it has vector lanes


@dataclass(frozen=True, slots=True)
class _SegmentNest:
    """The loop nest of one segment, bound to its launch."""

    body: Body
    launch: Launch
    workspaces: tuple[Buffer, ...]
    notes: tuple[str, ...]

    def after(self, passes: Sequence[Pass]) -> _SegmentNest:
        return replace(self, body=reduce(lambda body, run: run(body), passes, self.body))


@dataclass(frozen=True, eq=False)
class Lowered:
    """The result of lowering. If it has `problems`, its program is wrong, and only the checker may run it."""

    state: State
    program: Program  # for a GPU, which is also what the checker runs
    passes: Mapping[str, Body]  # the whole nest after each pass, the first with its block and thread loops
    scalars: tuple[Symbol, ...]  # the inputs that `program.scalars` stand for
    problems: tuple[Diagnostic, ...]
    notes: tuple[str, ...]  # where the program does something other than the schedule says
    _interface: Program  # the tensors' buffers, the scalars and the failures, with no kernels
    _nests: Sequence[_SegmentNest]
    seconds: float  # that lowering took

    @property
    def cpu_program(self) -> Program:
        return self.for_cpu[0]

    @cached_property
    def for_cpu(self) -> tuple[Program, float]:
        """The program for the CPU, and the seconds that its own passes took."""
        start = time.perf_counter()
        program = _link(self._interface, [nest.after(CPU_PASSES) for nest in self._nests])[0]
        return program, time.perf_counter() - start


@per_state
def lower(state: State, binding: Binding) -> Lowered:
    """Lower a state at the sizes of a call. It raises `Error` where there is not even a wrong program.

    >>> f = wb.Fusion()
    >>> y = f.output(wb.neg(f.input("x", (100,)), name="y")).split(0, 32).parallelize(1, "TIDx")
    >>> print(f.kernel().passes["nest"])
    for i2 in range(4):
      for tx in range(32):  # TIDx
        if i2 * 32 + tx < 100:
          y[i2 * 32 + tx] = neg(x[i2 * 32 + tx])
    >>> print_nest(f.kernel().program.kernels[0].body)
    for i2 in range(4):
      if i2 * 32 + tx < 100:
        y[i2 * 32 + tx] = neg(x[i2 * 32 + tx])
    """
    start = time.perf_counter()
    plans, findings = make_plans(state, binding), Findings()
    vectorizer, storages = Vectorizer(state, plans[0].names), plans[0].storage.values()
    scheduled, vectorized, nests = [], [], []
    for plan in plans:
        emitter = Emitter(plan, findings)
        scheduled.append(simplify_control_flow(emitter.body, keep=set(ParallelType) - {ParallelType.SERIAL}))
        vectorized.append(mark_asynchronous(vectorizer.run(emitter.body), state))
        bound = simplify_control_flow(bind_launch(vectorized[-1], plan.launch), keep=[ParallelType.UNSWITCH])
        stage_notes = tuple(note for stage in plan.nest.stages for note in stage.notes)
        findings.problems[:0] = broken = list(copy_problems(plan))
        findings.problems[:0] = grouping_problems(plan)
        stage_notes += tuple(grouping_notes(plan))
        stage_notes += tuple(copy_notes(plan, is_legal=not broken))
        stage_notes += tuple(unswitch_notes(bound, lambda axis: state[state.owners[axis]].name))
        nests.append(_SegmentNest(bound, plan.launch, tuple(emitter.workspaces), stage_notes))
    buffers = _in_call_order(state, [storage.buffer for storage in storages])
    interface = Program((), buffers, tuple(findings.scalars.values()), tuple(findings.failures))
    for_gpu = [nest.after(GPU_PASSES) for nest in nests]
    program, kernel_notes = _link(interface, for_gpu)
    aliasing = Aliasing(plans[0], races(state, findings.old_reads, findings.sync_scopes))
    program = aliasing.in_program(program)
    for kernel in program.kernels:
        check_shared_memory(kernel)
    passes = {
        "nest": _joined(scheduled),
        "vectorize": _joined(vectorized),
        "bind": _joined([nest.body for nest in nests]),
        "unswitch": _joined([nest.body for nest in for_gpu]),
    }
    passes = {name: aliasing.as_shown(body) for name, body in passes.items()}
    sharding_problems, sharding_notes = sharding_findings(state, binding)
    problems = dict.fromkeys(
        (*sharding_problems, *findings.problems, *vectorizer.problems, *aliasing.problems)
    )
    storage_notes = (note for storage in storages for note in storage.notes)
    notes = dict.fromkeys(
        (
            *vectorizer.notes,
            *_moved_to_global(state),
            *storage_notes,
            *kernel_notes,
            *aliasing.notes,
            *sharding_notes,
        )
    )
    found = tuple(findings.scalars), tuple(problems), tuple(notes)
    return Lowered(state, program, passes, *found, interface, nests, time.perf_counter() - start)


def _link(program: Program, nests: Sequence[_SegmentNest]) -> tuple[Program, list[str]]:
    """The program with each nest's kernels and temporaries added, and the notes for the user."""
    notes: list[str] = []
    for nest in nests:
        part, split_notes = split_at_grid_sync(nest.body, nest.launch)
        buffers = (*program.buffers, *nest.workspaces, *part.buffers)
        program = replace(program, body=program.body + part.body, buffers=buffers)
        notes += [*nest.notes, *split_notes]
    names = (f"kernel_{number}" if number > 1 else "kernel" for number in count(1))
    return program.map_kernels(lambda kernel: replace(kernel, name=next(names))), notes


def _joined(bodies: Sequence[Body]) -> Body:
    return tuple(statement for body in bodies for statement in (GridSync(), *body))[1:]


def _in_call_order(state: State, buffers: Sequence[Buffer]) -> tuple[Buffer, ...]:
    """The global buffers: inputs, then outputs, then temporaries."""
    order = list(enumerate((*state.inputs, *state.outputs)))
    places: dict[object, int] = {item: place for place, item in reversed(order)}
    passed = (buffer for buffer in buffers if buffer.memory is Memory.GLOBAL)
    return tuple(sorted(passed, key=lambda b: (list(Role).index(b.role), places.get(b.tensor, 0))))


def _moved_to_global(state: State) -> Iterator[str]:
    for tensor in state.live:
        if tensor.ends_kernel and tensor.memory is not Memory.GLOBAL and tensor.is_memory_chosen:
            advice = "Undo the segment" if tensor.is_cut else "Place it with compute_at"
            yield (
                f"{tensor.name} is computed in full by a separate kernel, so it is kept in global memory, "
                f"not {tensor.memory}. {advice} to keep it in {tensor.memory} memory."
            )
