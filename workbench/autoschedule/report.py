"""What `auto_schedule` did, and why."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from workbench.autoschedule.recipes.knobs import Knob
from workbench.diagnostics import listed, plural


@dataclass(frozen=True, slots=True)
class KernelReport:
    """`declined` has each other scheduler's reason, and `steps` the numbers of this one's in the history."""

    scheduler: str
    tensors: tuple[str, ...]
    knobs: Mapping[str, int]
    declined: Mapping[str, str]
    steps: range
    choices: Mapping[str, Knob] = field(repr=False)


@dataclass(frozen=True, slots=True, repr=False)
class AutoSchedule:
    """`steps` numbers all its steps in the history, and `before` the one that it replaced."""

    target: str
    kernels: tuple[KernelReport, ...]
    steps: range
    before: int
    notes: tuple[str, ...] = ()

    @property
    def knobs(self) -> tuple[dict[str, int], ...]:
        """A copy of each kernel's, to change and pass to `auto_schedule`."""
        return tuple(dict(kernel.knobs) for kernel in self.kernels)

    def neighbours(self) -> list[tuple[dict[str, int], ...]]:
        """The values of `knobs` that differ from these by one notch of one knob."""
        return [
            (*self.knobs[:number], {**kernel.knobs, name: value}, *self.knobs[number + 1 :])
            for number, kernel in enumerate(self.kernels)
            for name, knob in kernel.choices.items()
            for value in knob.beside(kernel.knobs[name])
        ]

    def __repr__(self) -> str:
        count = plural(len(self.kernels), "kernel")
        lines = [f"Scheduled for {self.target}: {count}, in {plural(len(self.steps), 'step')}."]
        for number, kernel in enumerate(self.kernels, 1):
            knobs = ", ".join(f"{name}={value}" for name, value in kernel.knobs.items())
            lines.append(f"Kernel {number}, {kernel.scheduler} ({knobs}): {listed(kernel.tensors)}")
            by_reason: dict[str, list[str]] = {}
            for name, reason in kernel.declined.items():
                by_reason.setdefault(reason, []).append(name)
            lines += [f"  not {', '.join(names)}: {reason}" for reason, names in by_reason.items()]
        return "\n".join(
            [*lines, *self.notes, "f.history() has the reason for each step; f.undo() goes back."]
        )
