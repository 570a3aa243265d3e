"""What a checked run found, as sentences in the user's names."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from workbench.backends.checker.checked_code import Site
from workbench.backends.checker.checked_run import CheckedRun
from workbench.backends.checker.runtime import ECHO, NO_ELEMENT, WITNESS_WORDS, Fault, Word
from workbench.diagnostics import Diagnostic, Kind, plural
from workbench.ir.tensor import Memory
from workbench.lower.kernel_ir import Buffer, Role

# Causes come before their likely effects.
_KINDS = {
    Fault.DIVERGENT: Kind.DIVERGENT_BARRIER,
    Fault.OUT_OF_BOUNDS: Kind.OUT_OF_BOUNDS,
    Fault.MISALIGNED: Kind.MISALIGNED,
    Fault.AFTER_WRITE: Kind.RACE,
    Fault.AFTER_READ: Kind.RACE,
    Fault.WRONG_ELEMENT: Kind.WRONG_ELEMENT,
    Fault.UNINITIALISED: Kind.UNINITIALISED_READ,
}
_PLACES = {Memory.LOCAL: "register", Memory.SHARED: "cell of shared memory", Memory.GLOBAL: "cell"}
_MEMORIES = {
    Memory.LOCAL: "in registers",
    Memory.SHARED: "in shared memory",
    Memory.GLOBAL: "in global memory",
}


@dataclass(frozen=True, slots=True)
class _Witness:
    site: Site
    fault: Fault
    times: int
    stamp: int
    index: int
    element: int
    other: int


def problems(run: CheckedRun) -> tuple[Diagnostic, ...]:
    """One of each kind for each buffer, with the earliest witness."""
    groups: dict[tuple[Kind, Buffer | None], list[_Witness]] = {}
    for witness in _witnesses(run):
        groups.setdefault((_KINDS[witness.fault], witness.site.buffer), []).append(witness)
    found = []
    for (kind, buffer), witnesses in groups.items():
        # What a racing thread sees depends on the order that the threads happen to run in here.
        if kind in (Kind.WRONG_ELEMENT, Kind.UNINITIALISED_READ) and (Kind.RACE, buffer) in groups:
            continue
        times = sum(witness.times for witness in witnesses)
        sentence = _sentence(run, min(witnesses, key=lambda witness: witness.stamp))
        found.append(_diagnostic(kind, sentence + f" This happened {times:,} times." * (times > 1), buffer))
    return (*found, *_never_written(run))


def _witnesses(run: CheckedRun) -> Iterator[_Witness]:
    records = run.shadow.records
    for fault in _KINDS:
        for number in np.flatnonzero(records[:, fault]):
            yield _Witness(run.sites[number], fault, *records[number, fault : fault + WITNESS_WORDS].tolist())


def _diagnostic(kind: Kind, message: str, buffer: Buffer | None) -> Diagnostic:
    return Diagnostic(kind, message, () if buffer is None or buffer.tensor is None else (buffer.tensor,))


def _never_written(run: CheckedRun) -> Iterator[Diagnostic]:
    for buffer in run.program.buffers:
        if buffer.role is not Role.OUTPUT:
            continue
        arrays = run.shadow.arrays[buffer]
        is_written = arrays[Word.WRITERS] != 0
        # An output with gaps in its layout has more cells than elements.
        wanted = min(buffer.size, math.prod(buffer.shape)) if buffer.shape else buffer.size
        if (missing := wanted - int(np.count_nonzero(is_written))) > 0:
            is_made = np.zeros(max(buffer.size, math.prod(buffer.shape)), bool)
            made = arrays[Word.ELEMENTS][is_written]
            is_made[made[(made >= 0) & (made < is_made.size)]] = True
            is_named = bool(buffer.shape) and NO_ELEMENT not in made
            first = _name(buffer, int(is_written.argmin()), int(is_made.argmin()) if is_named else NO_ELEMENT)
            rest = f", nor {plural(missing - 1, 'other element')} of that output" * (missing > 1)
            yield _diagnostic(Kind.UNINITIALISED_READ, f"No thread wrote {first}{rest}.", buffer)


def _name(buffer: Buffer, index: int, element: int) -> str:
    label = buffer.label or buffer.name
    if element == NO_ELEMENT and buffer.role is Role.INPUT:
        return f"{label} at offset {index}"
    if element == NO_ELEMENT:
        return f"cell {index} of {label}"
    coordinates = []
    for extent in reversed(buffer.shape[1:]):
        element, coordinate = divmod(element, max(extent, 1))
        coordinates.append(coordinate)
    return f"{label}{[element, *reversed(coordinates)]}" if buffer.shape else label


def _point(number: int, extents: Sequence[int]) -> str:
    """As (x, y, z), without the axes that are not used."""
    x, y, z = number % extents[0], number // extents[0] % extents[1], number // (extents[0] * extents[1])
    return str((x, y, z) if extents[2] > 1 else (x, y) if extents[1] > 1 else x)


def _who(run: CheckedRun, site: Site, stamp: int) -> str:
    block, thread = run.whose(stamp)
    launch = site.kernel.launch
    return f"thread {_point(thread, launch.block)} of block {_point(block, launch.grid)}"


def _sentence(run: CheckedRun, witness: _Witness) -> str:
    site, buffer = witness.site, witness.site.buffer
    if buffer is None:
        waiting, absent = _who(run, site, witness.index), _who(run, site, witness.other)
        return f"{waiting.capitalize()} waits for the rest of its block, but {absent} takes another branch."
    did = f"{_who(run, site, witness.stamp).capitalize()} {'wrote' if site.writes else 'read'}"
    what, place = _name(buffer, witness.index, witness.element), _PLACES[buffer.memory]
    match witness.fault:
        case Fault.OUT_OF_BOUNDS if site.writes and buffer.role is Role.INPUT:
            return f"{did} {what}, which is an input."
        case Fault.OUT_OF_BOUNDS:
            where = f" at offset {witness.index}" * (witness.element != NO_ELEMENT)
            return (
                f"{did} {what}{where}, but it has {plural(buffer.size, 'cell')} {_MEMORIES[buffer.memory]}."
            )
        case Fault.MISALIGNED:
            start = f"offset {witness.index} is not a multiple of {site.width}"
            return f"{did} a vector of {site.width} from {what} on, but {start}."
        case Fault.UNINITIALISED:
            return f"{did} {what}, but nothing has been stored in that {place}."
        case Fault.WRONG_ELEMENT:
            return f"{did} {what}, but that {place} holds {_name(buffer, witness.index, witness.other)}."
    other_did = "wrote" if witness.fault is Fault.AFTER_WRITE or witness.other & ECHO else "read"
    same_block = run.whose(witness.stamp)[0] == run.whose(witness.other)[0]
    why = "with no barrier between them" if same_block else "and blocks do not wait for each other"
    return f"{did} {what}, and {_who(run, site, witness.other)} {other_did} the same {place}, {why}."
