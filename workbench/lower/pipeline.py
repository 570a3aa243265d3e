"""From a state to a program, pass by pass."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import count

from workbench.arith.expr import Symbol
from workbench.diagnostics import Diagnostic, Kind
from workbench.ir.domain import ParallelType
from workbench.ir.op import TensorId
from workbench.ir.state import State, per_state
from workbench.ir.tensor import Memory
from workbench.lower.binding import Binding
from workbench.lower.emit.emitter import Emitter
from workbench.lower.emit.values import Findings
from workbench.lower.kernel_ir import Body, GridSync, Kernel, Launch, Program, Repeat, Role
from workbench.lower.passes.bind_launch import bind_launch
from workbench.lower.passes.loop_versioning import unswitch
from workbench.lower.passes.simplify_control_flow import tidy
from workbench.lower.passes.split_at_grid_sync import Cutter
from workbench.lower.passes.vectorize import Vectorizer
from workbench.lower.plan.plan import make_plans
from workbench.lower.shared_memory import check_shared_memory
from workbench.schedule.primitives.segment import Segment


@dataclass(frozen=True, eq=False)
class Lowered:
    """With `problems`, the program is what would go wrong, and only the checker may run it."""

    program: Program
    passes: Mapping[str, Body]  # the whole nest after each pass, the first with its block and thread loops
    scalars: tuple[Symbol, ...]  # the inputs that `program.scalars` stand for
    problems: tuple[Diagnostic, ...]
    notes: tuple[str, ...]  # where the program does something other than the schedule says


@per_state
def lower(state: State, binding: Binding) -> Lowered:
    """Raises `Error` where there is not even a wrong program."""
    plans, findings = make_plans(state, binding), Findings()
    vectorizer = Vectorizer(state, plans[0].names)
    named = [s.buffer for s in plans[0].storage.values() if s.buffer.memory is Memory.GLOBAL]
    places = {id_: place for place, id_ in reversed(list(enumerate((*state.inputs, *state.outputs))))}
    buffers = sorted(named, key=lambda b: (list(Role).index(b.role), places.get(b.tensor or TensorId(0), 0)))
    whole: dict[str, Body] = {}
    items: list[Kernel | Repeat] = []
    notes, kernel_numbers = list(_moved_to_global(state)), count(1)
    notes += [note for storage in plans[0].storage.values() for note in storage.notes]
    for plan in plans:
        emitter = Emitter(plan, findings)
        passes = _passes(emitter.body, plan.launch, vectorizer)
        whole = {k: (*whole[k], GridSync(), *body) if whole else body for k, body in passes.items()}
        cutter = Cutter(passes["unswitch"], plan.launch, kernel_numbers)
        items += cutter.items
        buffers += [*emitter.workspaces, *cutter.moved.values()]
        notes += [*(note for stage in plan.nest.stages for note in stage.notes), *cutter.notes]
    program = Program(
        tuple(items), tuple(buffers), tuple(findings.scalars.values()), tuple(findings.failures)
    )
    for kernel in program.kernels:
        check_shared_memory(kernel)
    problems = dict.fromkeys(_offering_a_cut(state, x) for x in (*findings.problems, *vectorizer.problems))
    said = dict.fromkeys((*vectorizer.notes, *notes))
    return Lowered(program, whole, tuple(findings.scalars), tuple(problems), tuple(said))


def _passes(body: Body, launch: Launch, vectorizer: Vectorizer) -> dict[str, Body]:
    passes = {"nest": tidy(body, keep=lambda loop: loop.parallel is not ParallelType.SERIAL)}
    passes["vectorize"] = vectorizer.run(body)
    bound = bind_launch(passes["vectorize"], launch)
    passes["bind"] = tidy(bound, keep=lambda loop: loop.parallel is ParallelType.UNSWITCH)
    passes["unswitch"] = tidy(unswitch(passes["bind"]))
    return passes


def _moved_to_global(state: State) -> Iterator[str]:
    for tensor in state.live:
        if tensor.ends_kernel and tensor.memory is not Memory.GLOBAL and tensor.is_memory_chosen:
            advice = "Undo the segment" if tensor.is_cut else "Place it with compute_at"
            yield (
                f"{tensor.name} is computed whole, by a kernel of its own, so it is kept in global memory, "
                f"not {tensor.memory}. {advice} to keep it there."
            )


def _offering_a_cut(state: State, problem: Diagnostic) -> Diagnostic:
    """A kernel's end is the sync that always works."""
    if problem.kind != Kind.MISSING_SYNC:
        return problem
    return replace(problem, fixes=(*problem.fixes, Segment(problem.tensors[:1])))
