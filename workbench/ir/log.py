"""What nvFuser's log says beside the steps: its stages, its segmenter's attempts and its segments."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum

from workbench.arith.expr import Expr


class StageKind(StrEnum):
    DEFINITION = "definition"
    PASS = "pass"  # concretization, or a pre-segmenter pass
    SEGMENTER = "segmenter"
    SEGMENT = "segment"


@dataclass(frozen=True, slots=True)
class LogStage:
    """One part of a log's timeline. Each step of the paste names its stage, and each stage has a step."""

    kind: StageKind
    title: str  # "RemoveBcastSqueeze", "kernel 2 (pointwise)"
    line: int
    change: str = ""  # the printed lines that it removed and added, each after a `-` or a `+`
    segment: int | None = None  # its place in `Log.segments`


@dataclass(frozen=True, slots=True)
class Verdict:
    """A scheduler's answer to an attempt. `reason` is its own, and is None if it accepted."""

    scheduler: str
    reason: str | None
    line: int


@dataclass(frozen=True, slots=True)
class Attempt:
    """The segmenter asks each scheduler in turn to take these tensors as one kernel, until one accepts."""

    line: int
    tensors: tuple[str, ...]  # as printed; empty for the whole fusion
    verdicts: tuple[Verdict, ...]

    @property
    def accepted(self) -> str | None:
        return next((verdict.scheduler for verdict in self.verdicts if verdict.reason is None), None)


@dataclass(frozen=True, slots=True)
class Excerpt:
    """Some lines of the log, without their prefixes. `line` is the number of the first."""

    text: str
    line: int


@dataclass(frozen=True, slots=True)
class LoggedSegment:
    """All that the log says about one segment. A part that it does not print is None."""

    group: int | None  # nvFuser's id for it, as in "Error from segmentation group 1"
    scheduler: str | None
    parameters: Excerpt | None = None  # the heuristic's statistics and parameters, and the launch
    cuda: Excerpt | None = None
    renamed: tuple[tuple[str, str], ...] = ()  # the printed name and ours, for each tensor where they differ
    scalars: tuple[Expr | None, ...] = ()  # the scalars among its inputs; None for one that is not defined
    launch: str = ""  # the line that `launch_param` prints


@dataclass(frozen=True, slots=True)
class Log:
    """`segments` are in running order, as `State.groups` are."""

    stages: tuple[LogStage, ...]
    attempts: tuple[Attempt, ...] = ()
    segments: tuple[LoggedSegment, ...] = ()
    unchanged: tuple[str, ...] = ()  # the passes that ran and changed nothing

    def stage_of_group(self, group: int) -> int | None:
        """The place in `stages` of the segment that has this id in nvFuser's messages."""
        places = {at for at, segment in enumerate(self.segments) if segment.group == group}
        return next((at for at, stage in enumerate(self.stages) if stage.segment in places), None)
