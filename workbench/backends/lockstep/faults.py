"""What a run finds: the first witness of each kind of fault in each buffer."""

from __future__ import annotations

from dataclasses import dataclass

from workbench.backends.checker.checked_run import point
from workbench.diagnostics import Kind
from workbench.lower.kernel_ir import Buffer, Launch

# Causes come before their likely effects.
_ORDER = (
    Kind.DIVERGENT_BARRIER,
    Kind.OUT_OF_BOUNDS,
    Kind.MISALIGNED,
    Kind.RACE,
    Kind.WRONG_ELEMENT,
    Kind.UNINITIALISED_READ,
)


@dataclass(slots=True)
class Fault:
    """`thread` is the witness's number in the grid, and `index` its offset into `buffer`."""

    kind: Kind
    line: int
    sentence: str
    buffer: Buffer | None = None
    thread: int | None = None
    index: int = 0
    writes: bool = False
    times: int = 1


def thread_name(launch: Launch, thread: int) -> str:
    """
    >>> thread_name(Launch((4, 1, 1), (8, 2, 1)), 41)
    'thread (1, 1) of block 2'
    """
    block, within = divmod(thread, launch.threads)
    return f"thread {point(within, launch.block)} of block {point(block, launch.grid)}"


class Faults:
    def __init__(self, launch: Launch) -> None:
        self._launch = launch
        self._found: dict[tuple[Kind, str], Fault] = {}

    def who(self, thread: int) -> str:
        return thread_name(self._launch, int(thread))

    def add(self, fault: Fault) -> None:
        first = self._found.setdefault((fault.kind, fault.buffer.name if fault.buffer else ""), fault)
        if first is not fault:
            first.times += fault.times

    def access(
        self,
        kind: Kind,
        line: int,
        buffer: Buffer,
        thread: int,
        index: int,
        writes: bool,
        why: str,
        times: int,
    ) -> None:
        did = f"{self.who(thread).capitalize()} {'wrote' if writes else 'read'} {buffer.label}[{index}]"
        self.add(Fault(kind, line, f"{did}{why}.", buffer, int(thread), int(index), writes, times))

    def listed(self) -> list[Fault]:
        """What a racing thread sees depends on the order of the threads, so that is left out."""
        effects = (Kind.WRONG_ELEMENT, Kind.UNINITIALISED_READ)
        kept = [
            fault
            for (kind, name), fault in self._found.items()
            if kind not in effects or (Kind.RACE, name) not in self._found
        ]
        return sorted(kept, key=lambda fault: _ORDER.index(fault.kind))
