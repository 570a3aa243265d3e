"""One running nvFuser: the card that it compiles for, what it prints, and what its errors are."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from workbench.backends.cuda.toolkit import can_use_gpu
from workbench.compilers.nvfuser import spelling
from workbench.compilers.nvfuser.install import DUMPS, cpp_compiler, no_nvfuser
from workbench.compilers.nvfuser.question import Question
from workbench.compilers.nvfuser.spelling import DIRECT, LEGACY
from workbench.compilers.process import Worker
from workbench.diagnostics import Kind, one_of, refusal

Progress = Callable[[str], object]


@dataclass(frozen=True, slots=True)
class Card:
    """What nvFuser's heuristics ask of a GPU. These are published figures, and were not read from a card."""

    name: str
    major: int
    multiprocessors: int
    shared_kb: int  # for one block
    l2_mb: int
    memory_gb: int
    bus_bits: int
    memory_khz: int
    khz: int
    oldest_cuda: tuple[int, int] = (11, 8)  # with an older one, the occupancy calculator divides by zero


CARDS = {
    "A100": Card("NVIDIA A100-SXM4-80GB", 8, 108, 163, 40, 80, 5120, 1_593_000, 1_410_000),
    "H100": Card("NVIDIA H100 80GB HBM3", 9, 132, 227, 50, 80, 5120, 2_619_000, 1_980_000),
    "B200": Card("NVIDIA B200", 10, 148, 227, 126, 180, 7680, 3_996_000, 1_965_000, (12, 8)),
}

# The older releases print a scheduled fusion only once it has passed the checks that often fail.
_DUMPS = {DIRECT: DUMPS, LEGACY: f"{DUMPS},lower_verbose(validateIr)"}
_FRAGILE_DUMPS = ("segmented_fusion", "segmenter_logging", "pre_segmenter_logging", "fusion_ir")
SECONDS_TO_COMPILE, _SECONDS_TO_START = 120, 300
_LAST_LINES = 12
_GROUP = re.compile(r"^(?=Error from segmentation group )", re.MULTILINE)
_FRAME = re.compile(r"^(?:frame #\d+:|<omitting python frames>).*\n?", re.MULTILINE)
# With a card described, a kernel that was lowered well ends here: in card.cpp, or at the missing driver.
_STOPPED = re.compile(r"stopped before compiling|dlopen: libcuda.*CompiledKernel::compile\(", re.DOTALL)
_SITE = re.compile(r"^Exception raised from \S+ at (\S+:\d+)", re.MULTILINE)
_STAGES = {
    "Fusion after pass": "Running the pre-segmenter passes",
    "***Runtime***": "Segmenting",
    "Segmented_Fusion": "Scheduling",
}


@dataclass(frozen=True, slots=True)
class Reply:
    """nvFuser's log, and its errors as Python prints them. `lacks` names a call that it does not have."""

    log: str
    errors: tuple[str, ...] = ()
    lacks: str | None = None
    notes: tuple[str, ...] = ()  # how it was asked otherwise than usual

    @property
    def signatures(self) -> list[str]:
        return list(map(signature, self.errors))


def signature(error: str) -> str:
    """What two errors share if they are the same assertion: where it stands, or else its words.

    >>> signature("RuntimeError: T3 is not inlined.\\nException raised from check at csrc/sync.cpp:407 (most")
    'csrc/sync.cpp:407'
    """
    site = _SITE.search(error)
    words = re.sub(r"Error from segmentation group \d+: ", "", error).partition("\n")[0]
    return site[1] if site else re.sub(r"\d+", "", words)


class Session(ExitStack):
    """nvFuser in the interpreter `python`. With no `card`, it uses this machine's GPU, or else an H100."""

    def __init__(self, python: Path, card: str | None, prefers_legacy: bool, progress: Progress) -> None:
        super().__init__()
        if card is None and not can_use_gpu():
            card = "H100"
        self.card = card if card is None else one_of(card, CARDS, "card", Kind.BAD_ARGUMENT)
        self._python, self._progress = python, progress
        self._modules = (LEGACY, DIRECT) if prefers_legacy else (DIRECT, LEGACY)
        self._start()

    @property
    def title(self) -> str:
        where = (
            f"a simulated {self.card} (compiled only, not launched)" if self.card else "this machine's GPU"
        )
        return f"nvFuser {self.version}, for {where}"

    def logged(self, question: Question, seconds: float) -> Reply:
        """Compile with all that nvFuser can print without failing.

        Printing has faults of its own: the release of April 2025 cannot print some segments that it compiles
        well. So an error is confirmed with nothing printed, and an option that causes one is left out.
        """
        dumps = _DUMPS[self.module].split(",")
        if self.module == DIRECT and any(call.schedules for call in question.calls):
            dumps.append("fusion_ir_math")  # or a failure would leave one print, which is read as no log
        reply = self.compile(question, seconds, dumps)
        if not reply.errors or not self._worker.is_alive:  # a hang is not waited for twice
            return reply
        self._progress("Confirming the error")
        real = self.compile(question, seconds).signatures
        for culprit in _FRAGILE_DUMPS if reply.signatures != real else ():
            other = self.compile(question, seconds, [dump for dump in dumps if dump != culprit])
            if other.signatures == real:
                note = (
                    f"nvFuser {self.version} fails while printing the dump option {culprit}, so the log was "
                    "made without that option."
                )
                return replace(other, notes=(note,))
        return reply

    def compile(self, question: Question, seconds: float, dumps: Sequence[str] = ()) -> Reply:
        if not self._worker.is_alive:  # as after a hang
            self.close()
            self._start()
        request = spelling.request(question, self.module) | {"dumps": ",".join(dumps)}
        request["options"] = {name: _still_parallel(words) for name, words in question.options.items()}
        outcome = self._worker.ask(request, seconds, self._watcher() if dumps else None)
        if outcome.fault:
            return Reply(outcome.log, (f"RuntimeError: {outcome.fault}",))
        if "error" not in outcome.answer:
            return Reply(outcome.log, lacks=outcome.answer.get("lacks"))
        # Segments are compiled in turn, whatever becomes of each, and their errors are then raised as one.
        whole, *groups = _GROUP.split(outcome.answer["message"])
        faults = [fault for fault in groups or [whole] if not (self.card and _STOPPED.search(fault))]
        return Reply(outcome.log, tuple(f"{outcome.answer['error']}: {_tidy(fault)}" for fault in faults))

    def _start(self) -> None:
        self._progress("Starting nvFuser")
        start = {
            "modules": self._modules,
            "methods": spelling.METHODS,
            "card": self.card and asdict(CARDS[self.card]),
            "compiler": self.card and cpp_compiler(),
        }
        environment = {**os.environ, "NVFUSER_NUM_THREADS": "1"}
        if disabled := ",".join(_still_parallel(environment.pop("NVFUSER_DISABLE", "").split(","))):
            environment["NVFUSER_DISABLE"] = disabled
        command = [str(self._python), "-u", str(Path(__file__).with_name("worker.py"))]
        try:
            self._worker = Worker("nvFuser", command, environment)
        except OSError as error:
            raise no_nvfuser(f"Cannot run {self._python}: {error.strerror}.") from None
        with ExitStack() as starting:
            outcome = starting.enter_context(self._worker).ask(start, _SECONDS_TO_START)
            if "module" not in outcome.answer:
                why = f"{outcome.answer['lacks']}." if "lacks" in outcome.answer else outcome.fault
                printed = "".join(f"\n    {line[:200]}" for line in outcome.log.splitlines()[-_LAST_LINES:])
                raise no_nvfuser(f"Cannot load nvFuser in {self._python}: {why}{printed}")
            cuda = outcome.answer["cuda"]
            if self.card and cuda and tuple(map(int, cuda.split("."))) < CARDS[self.card].oldest_cuda:
                message = f"This nvFuser was built for CUDA {cuda}, which does not support the {self.card}."
                raise refusal(Kind.BAD_ARGUMENT, f"{message} Choose another card, or use a newer release.")
            self.push(starting.pop_all())
        self.module: str = outcome.answer["module"]
        self.version: str = outcome.answer["version"]

    def _watcher(self) -> Callable[[str], None]:
        stage, kernels = "Defining the fusion", 0
        self._progress(stage)

        def watch(line: str) -> None:
            nonlocal stage, kernels
            now = next((name for start, name in _STAGES.items() if line.startswith(start)), stage)
            if "Codegen output for" in line:
                kernels += 1
                now = f"Generated kernel {kernels}"
            if now != stage:
                self._progress(stage := now)

        return watch


def _still_parallel(options: Sequence[str]) -> list[str]:
    """With parallel compilation off, the first kernel that is stopped would be the last one printed."""
    return [option for option in options if option != "parallel_compile"]


def _tidy(error: str) -> str:
    """Without C++ frames, and without the trace of the error that gathers those of the segments."""
    own = re.split(r"^Use NVFUSER_DISABLE=parallel_compile", error, flags=re.MULTILINE)[0]
    return _FRAME.sub("", own).rstrip()
