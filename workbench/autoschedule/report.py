"""What `auto_schedule` did and why, and the knobs by which a user or a search can change it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real

from workbench.diagnostics import Kind, listed, plural, refusal

Knobs = Mapping[str, int] | Sequence[Mapping[str, int]]  # values for all kernels at once, or for each


@dataclass(frozen=True, slots=True)
class Knob:
    """A parameter of a recipe. Each of `choices`, which ascend, is legal whatever the other knobs are."""

    default: int
    choices: tuple[int, ...]

    def allows(self, value: object) -> bool:
        return isinstance(value, Real) and value in self.choices

    def beside(self, value: int) -> list[int]:
        at = self.choices.index(value)
        return [*self.choices[max(at - 1, 0) : at], *self.choices[at + 1 : at + 2]]


def among(wanted: float, choices: Iterable[int]) -> Knob:
    """A knob whose default is the least choice that reaches `wanted`, or the greatest."""
    values = tuple(sorted(set(choices)))
    return Knob(next((value for value in values if value >= wanted), values[-1]), values)


def power_of_two(wanted: float, least: int, most: int) -> Knob:
    return among(wanted, (least << k for k in range(max(most // least, 1).bit_length())))


@dataclass(frozen=True, slots=True)
class KernelReport:
    """`declined` has each other scheduler's reason, and `steps` the numbers of this one's in the history.

    `cuts` names each tensor that is stored for a later kernel, with the reason why it was not fused.
    """

    scheduler: str
    tensors: tuple[str, ...]
    knobs: Mapping[str, int]
    declined: Mapping[str, str]
    steps: range
    choices: Mapping[str, Knob] = field(repr=False)
    cuts: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, slots=True, repr=False)
class AutoSchedule:
    """The result of `Fusion.auto_schedule`. Print it to see what was chosen and why.

    Attributes:
        target: "cuda" or "cpu".
        kernels: A report on each kernel.
        steps: The numbers of the new steps in the history.
        before: The number of the step whose schedule was replaced.
        notes: Sentences about the schedule as a whole.
    """

    target: str
    kernels: tuple[KernelReport, ...]
    steps: range
    before: int
    notes: tuple[str, ...] = ()

    @property
    def knobs(self) -> tuple[dict[str, int], ...]:
        """A copy of each kernel's parameters, which you can change and pass to `auto_schedule`."""
        return tuple(dict(kernel.knobs) for kernel in self.kernels)

    def neighbours(self) -> list[tuple[dict[str, int], ...]]:
        """Return the values of `knobs` in which one parameter is changed to an adjacent value."""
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
            lines += [f"  ends here: {name} {reason}" for name, reason in kernel.cuts.items()]
            by_reason: dict[str, list[str]] = {}
            for name, reason in kernel.declined.items():
                by_reason.setdefault(reason, []).append(name)
            lines += [f"  {', '.join(names)} declined: {reason}" for reason, names in by_reason.items()]
        advice = "f.history() shows the reason for each step, and f.undo() restores the previous schedule."
        return "\n".join([*lines, *self.notes, advice])


def knobs_of(knobs: Knobs, kernel: int) -> Mapping[str, int]:
    """The values that were given for the kernel with this number."""
    return knobs if isinstance(knobs, Mapping) else knobs[kernel] if kernel < len(knobs) else {}


def check_knobs(knobs: Knobs, reports: Sequence[KernelReport]) -> None:
    """Refuse values that a knob cannot take, and knobs that no kernel has."""
    for number, report in enumerate(reports):
        for name, value in knobs_of(knobs, number).items():
            if name in report.choices and not report.choices[name].allows(value):
                message = f"The knob {name} of kernel {number + 1} cannot be {value!r:.60}."
                raise refusal(Kind.BAD_KNOB, f"{message} Use one of {list(report.choices[name].choices)}.")
    if isinstance(knobs, Mapping):
        pairs = [(knobs, {name for report in reports for name in report.knobs})]
    elif len(knobs) == len(reports):
        pairs = [(given, set(report.knobs)) for given, report in zip(knobs, reports, strict=True)]
    else:
        counts = f"{plural(len(reports), 'kernel')}, but knobs were given for {len(knobs)}"
        message = (
            f"This schedule has {counts}. Start from f.auto_schedule().knobs, "
            "which has one dict for each kernel."
        )
        raise refusal(Kind.BAD_KNOB, message)
    for given, known in pairs:
        for name in given.keys() - known:
            raise refusal(Kind.BAD_KNOB, f"This schedule has no knob {name!r}. Use one of {sorted(known)}.")
