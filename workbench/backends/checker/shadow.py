"""The memory of a checked run: the buffers that are not passed in, and what is known about each cell."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from workbench.backends.checker.checked_code import Site
from workbench.backends.checker.runtime import SITE_WORDS, Clock, Word
from workbench.backends.cpu.calling import Array
from workbench.backends.runtime.memory import address, require_memory
from workbench.ir.tensor import Memory
from workbench.lower.kernel_ir import Buffer, Role

_SHADOWS = {
    Memory.LOCAL: (Word.ELEMENTS, Word.LIVES),
    Memory.SHARED: (Word.ELEMENTS, Word.LIVES, Word.WRITERS, Word.READERS, Word.RIVALS),
    Memory.GLOBAL: (Word.ELEMENTS, Word.WRITERS, Word.READERS, Word.RIVALS),
}


class Shadow:
    """`records` has a row of words for each site, which point into `arrays`."""

    def __init__(self, sites: list[Site], passed: Mapping[Buffer, Array], threads: int) -> None:
        buffers = dict.fromkeys([*passed, *(site.buffer for site in sites if site.buffer)])
        require_memory(sum(_bytes_needed(buffer, threads) for buffer in buffers), "Checking this")
        self.clock = np.zeros(len(Clock), np.int64)
        self.arrays = {buffer: _arrays(buffer, passed.get(buffer), threads) for buffer in buffers}
        self.records = np.zeros((len(sites), SITE_WORDS), np.int64)
        rows = {buffer: _row(buffer, arrays) for buffer, arrays in self.arrays.items()}
        for record, site in zip(self.records, sites, strict=True):
            if site.buffer and not (site.writes and site.buffer.role is Role.INPUT):  # no room in an input
                record[: len(Word)] = rows[site.buffer]
        self.records[:, Word.CLOCK] = address(self.clock)


def _cells(buffer: Buffer, threads: int) -> int:
    return max(buffer.size, 0) * (threads if buffer.memory is Memory.LOCAL else 1)


def _shadows(buffer: Buffer) -> tuple[Word, ...]:
    return () if buffer.role is Role.INPUT else _SHADOWS[buffer.memory]


def _bytes_needed(buffer: Buffer, threads: int) -> int:
    data = 0 if buffer.role is Role.INPUT else buffer.dtype.itemsize
    return _cells(buffer, threads) * (data + 8 * len(_shadows(buffer)))


def _arrays(buffer: Buffer, data: Array | None, threads: int) -> dict[Word, Array]:
    cells = _cells(buffer, threads)
    arrays = {word: np.zeros(cells, np.int64) for word in _shadows(buffer)}
    arrays[Word.DATA] = np.zeros(cells, buffer.dtype.numpy) if data is None else data
    arrays[Word.THREAD_LIVES] = np.zeros(threads, np.int64)
    return arrays


def _row(buffer: Buffer, arrays: Mapping[Word, Array]) -> list[int]:
    words = {word: address(array) for word, array in arrays.items()}
    words[Word.SIZE], words[Word.ITEMSIZE] = max(buffer.size, 0), buffer.dtype.itemsize
    words[Word.THREAD_STRIDE] = words[Word.SIZE] if buffer.memory is Memory.LOCAL else 0
    return [words.get(word, 0) for word in Word]
