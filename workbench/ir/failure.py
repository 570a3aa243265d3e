"""A failure that a pasted text reports: an error of nvFuser's, or someone's word that the program fails."""

from __future__ import annotations

import re
import textwrap
from dataclasses import dataclass, replace
from enum import StrEnum

from workbench.diagnostics import Kind
from workbench.ids import AxisId, TensorId

# Some messages go on to print everything, which singles out nothing.
WHOLE_FUSION = re.compile(r"Compute at map \{|IdGraphs? ?\{|%kernel|^Inputs:", re.MULTILINE)
# After lowering has replaced the symbolic sizes, this is how nvFuser prints T0.logical_size[1].
_LOWERED_SIZE = re.compile(r"\( \(\( \(\( getMetaData\((\w+)\) \)\)\.(\w+) \)\)\[(\d+)\] \)")
_LONGEST_QUOTE = 500


class Phase(StrEnum):
    """What nvFuser was doing when it failed, in the order in which it does these."""

    DEFINITION = "definition"
    PASS = "pass"
    SEGMENTER = "segmenter"
    SCHEDULER = "scheduler"
    LOWERING = "lowering"
    CUDA = "cuda"  # writing the kernel, or compiling it with NVRTC
    LAUNCH = "launch"
    VALIDATION = "validation"  # a test's comparison of the outputs with ATen's

    __repr__ = str.__repr__

    @property
    def precedes_lowering(self) -> bool:
        return self in (Phase.DEFINITION, Phase.PASS, Phase.SEGMENTER, Phase.SCHEDULER)


@dataclass(frozen=True, slots=True)
class Failure:
    """An error or another sign of failure in a pasted text. `Fusion.failures` lists them.

    Attributes:
        line: Its line in the text.
        message: The error message, without boilerplate or stack trace.
        is_nvfusers: Whether it is an error that nvFuser reported.
        raised_at: The source location that raised it, such as "sync_information.cpp:407".
        phase: The phase of compilation in which it happened, if that is known.
    """

    line: int
    message: str
    is_nvfusers: bool = (
        False  # otherwise it is a sentence such as "the results are wrong", or another's error
    )
    raised_at: str = ""  # such as "sync_information.cpp:407"
    phase: Phase | None = None
    topic: Kind | None = None  # what the workbench calls the fault that the message speaks of
    group: int | None = None  # as in "Error from segmentation group 1"
    is_logged: bool = False  # it belongs to the log that was read, and is not just quoted beside a program
    pick: int | None = None  # otherwise the `pick` of the log that it belongs to, if the text has that too
    stage: int | None = None  # the place in `Log.stages` of the one that failed
    last_pass: str = ""  # if a pass failed, the last one that the log shows to have ended
    after: int | None = None  # how many of the paste's steps lead to the state that failed, if any do
    tensors: tuple[TensorId, ...] = ()  # of that state, which the message names
    axes: tuple[AxisId, ...] = ()
    has_schedule: bool = False  # that state has the very schedule that nvFuser failed on

    @property
    def quote(self) -> str:
        """The message on one line, shortened, and without any dump of the whole fusion that follows it."""
        said, *dump = WHOLE_FUSION.split(self.message, maxsplit=1)
        text = f"{said} …" if dump and said.strip() else self.message
        return textwrap.shorten(_LOWERED_SIZE.sub(r"\1.\2[\3]", text), _LONGEST_QUOTE, placeholder=" …")

    def detached(self) -> Failure:
        """For a history that was made from the pasted one, and so has other steps and other ids."""
        return replace(self, after=None, stage=None, tensors=(), axes=(), has_schedule=False)
