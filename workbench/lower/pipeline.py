"""From a state to a program, pass by pass."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from workbench.ir.axes import ParallelType
from workbench.ir.diagnostics import Diagnostic
from workbench.ir.scalars import Symbol
from workbench.ir.state import State, per_state
from workbench.ir.tensors import Memory
from workbench.lower.binding import Binding
from workbench.lower.emit import Emitter
from workbench.lower.kernel import Body, Program, Role
from workbench.lower.passes.bind import bind_launch
from workbench.lower.passes.cut import Cutter
from workbench.lower.passes.tidy import tidy
from workbench.lower.passes.unswitch import unswitch
from workbench.lower.passes.vectorize import Vectorizer
from workbench.lower.plan import Plan
from workbench.lower.shared_memory import check_shared_memory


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
    plan = Plan(state, binding)
    emitter, vectorizer = Emitter(plan), Vectorizer(state, plan.names)
    passes = {"nest": tidy(emitter.body, keep=lambda loop: loop.parallel is not ParallelType.SERIAL)}
    passes["vectorize"] = vectorizer.run(emitter.body)
    passes["bind"] = tidy(
        bind_launch(passes["vectorize"], plan.launch), keep=lambda loop: loop.parallel == "Unswitch"
    )
    passes["unswitch"] = tidy(unswitch(passes["bind"]))
    cutter = Cutter(passes["unswitch"], plan.launch)
    named = [storage.buffer for storage in plan.storage.values() if storage.buffer.memory is Memory.GLOBAL]
    places = {id_: place for place, id_ in reversed(list(enumerate((*state.inputs, *state.outputs))))}
    named.sort(key=lambda buffer: (list(Role).index(buffer.role), places.get(buffer.tensor or 0, 0)))
    findings = emitter.findings
    buffers = (*named, *emitter.workspaces, *cutter.moved.values())
    program = Program(cutter.items, buffers, tuple(findings.scalars.values()), tuple(findings.failures))
    for kernel in program.kernels:
        check_shared_memory(kernel)
    problems = tuple(dict.fromkeys((*findings.problems, *vectorizer.problems)))
    notes = tuple(dict.fromkeys((*vectorizer.notes, *cutter.notes)))
    return Lowered(program, passes, tuple(findings.scalars), problems, notes)
