"""Steps that are tried before they are recorded, so that one reading of a dump can give way to another."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

from workbench.arith.dtypes import DType
from workbench.arith.expr import Expr, Number
from workbench.diagnostics import Diagnostic, Error, Kind, refusal
from workbench.frontend.nvfuser.dump.printed import Domains, Dump
from workbench.frontend.recording import Recording
from workbench.ids import TensorId
from workbench.ir.state import State
from workbench.ir.step import Step, take_step
from workbench.ir_text.spellings import DTYPES
from workbench.schedule.builder import ScheduleBuilder
from workbench.schedule.primitives.define import Rename, SetSizes


@dataclass(frozen=True)
class Surroundings:
    """What a dump is read into. By default that is an empty fusion, and the dump's sources are its inputs."""

    state: State = field(default_factory=State)
    inputs: Mapping[str, TensorId] = field(default_factory=dict)  # what stands for its source tensors
    scalars: Mapping[str, Expr] = field(default_factory=dict)  # those that it reads, but does not define
    launch: Mapping[str, int] = field(default_factory=dict)  # such as {"blockDim.x": 128}
    rename: Callable[[str], str] = str  # from a tensor's printed name to the one that it gets
    is_unscheduled: bool = False  # as what a pass prints is known to be, so that no loop needs explaining
    earlier: Mapping[str, Domains] = field(default_factory=dict)  # its tensors before they were scheduled
    fills: Mapping[str, Expr] = field(
        default_factory=dict
    )  # a pad's value or a random op's offset, by result
    highest: int = -1  # the largest number of an axis in the whole log


@dataclass(kw_only=True)
class Draft(ScheduleBuilder):
    """One reading of a dump: its steps, what it assumed, and where it failed."""

    line: int
    assumptions: list[tuple[int, str, str]] = field(default_factory=list)  # line, subject, reason
    failure: Diagnostic | None = None

    def take(self, step: Step) -> tuple[TensorId, ...]:
        self.append(take_step(step, self.state, line=self.line))
        return self.results

    def assume(self, subject: str, reason: str) -> None:
        self.assumptions.append((self.line, subject, reason))

    def fail(self, why: Diagnostic) -> None:
        self.failure = replace(why, line=why.line or self.line)

    def set_sizes(self, sizes: Mapping[str, Number]) -> None:
        if sizes:
            self.take(SetSizes(tuple(sizes.items())))

    def free_names(self, names: Iterable[str]) -> None:
        """Rename the tensors that have these names, or those of their uncast forms, for new ones to take."""
        taken = set(self.state.names)
        for name in (each for stem in names for each in (stem, *(f"{stem}_{dtype}" for dtype in DType))):
            if name in taken and (holder := self.state.named(name)):
                aside = self.state.free_name(f"{name}_old", 2) if f"{name}_old" in taken else f"{name}_old"
                self.do(Rename(holder.id, aside))
                taken ^= {name, aside}

    def absorb(self, later: Draft) -> None:
        """Add the steps of a draft that went on from this one, and raise its failure, if it has one."""
        self.append(*later.transitions)
        self.assumptions += later.assumptions
        if later.failure:
            raise Error(later.failure)

    def record(self, recording: Recording, **notes: Any) -> None:
        """Keep its steps and its assumptions. `notes` are fields to set in each transition."""
        recording.extend(replace(taken, **notes) for taken in self.transitions)
        for line, subject, reason in self.assumptions:
            recording.assume(subject, reason, line)

    def fork(self) -> Self:
        return replace(super().fork(), assumptions=list(self.assumptions))


def note_passed_over(dump: Dump, recording: Recording) -> None:
    for line, text in dump.passed_over.items():
        recording.skip(text, "This line is not part of the IR dump.", line)


def dtype_of(spelling: str) -> DType:
    if "complex" in spelling:
        raise unmodelled("complex types")
    if spelling not in DTYPES:
        raise unmodelled(f"the type {spelling}")
    return DTYPES[spelling]


class NeedsTransforms(Error):
    """A refusal that the dump's transforms would cure. Its message ends by asking for them."""

    def __init__(self, kind: Kind, problem: str) -> None:
        advice = "Paste the whole dump, with its transforms (NVFUSER_DUMP=fusion_ir)."
        super().__init__(Diagnostic(kind, f"{problem} {advice}"))


def unmodelled(what: str, line: int | None = None) -> Error:
    message = f"The workbench does not model {what}. Remove or replace that part, and paste again."
    return refusal(Kind.NOT_MODELLED, message, line=line)


def not_computed(name: str) -> Error:
    message = f"{name} is used here, but no earlier op computes it. Paste the whole dump."
    return refusal(Kind.UNDEFINED_NAME, message)
