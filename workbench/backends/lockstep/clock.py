"""Which accesses a barrier or a grid sync has put in order."""

from __future__ import annotations

from array import array

import numpy as np

from workbench.backends.runtime.arrays import Array
from workbench.lower.kernel_ir import Launch
from workbench.lower.thread_ir import NO_AXES, Axes

THREAD_BITS = 32
THREAD_MASK = (1 << THREAD_BITS) - 1
SEVERAL = THREAD_MASK  # in place of a thread: several wrote the same value, so any of them may read it


class Clock:
    """A stamp is the number of an access, and then that of the thread in the grid. 0 is no stamp."""

    def __init__(self, launch: Launch) -> None:
        self._launch, self._lines = launch, array("q", [0])
        # For each block, when it last waited for the blocks along these axes. With none, that is a barrier.
        self._waited: dict[Axes, Array] = {NO_AXES: np.zeros(launch.blocks, np.int64)}

    def stamps(self, line: int, threads: Array) -> Array:
        self._lines.append(line)
        return threads + ((len(self._lines) - 1) << THREAD_BITS)

    def line(self, stamp: int) -> int:
        return self._lines[stamp >> THREAD_BITS]

    def share_block(self, a: int, b: int) -> bool:
        return a // self._launch.threads == b // self._launch.threads

    def wait(self, blocks: Array, axes: Axes = NO_AXES) -> None:
        """These blocks now see what the others along `axes` did, and all that those had waited for."""
        for (x, y, z), times in list(self._waited.items()) if any(axes) else ():
            both = (x or axes[0], y or axes[1], z or axes[2])
            wider = self._waited.setdefault(both, np.zeros_like(times))
            wider[blocks] = np.maximum(wider[blocks], times[blocks])
        self._waited[axes][blocks] = len(self._lines)

    def unordered(self, earlier: Array, threads: Array) -> Array:
        """The places at which another thread made the earlier access, and this one has not waited since."""
        others = earlier & THREAD_MASK
        places = np.flatnonzero((earlier != 0) & (others != threads) & (others != SEVERAL))
        for axes, times in self._waited.items():
            if not places.size:
                break
            own, other = threads[places] // self._launch.threads, others[places] // self._launch.threads
            is_ordered = self._apart(own, axes) == self._apart(other, axes)
            places = places[~(is_ordered & (earlier[places] >> THREAD_BITS < times[own]))]
        return places

    def _apart(self, blocks: Array, axes: Axes) -> Array:
        """A number that is the same for blocks that differ only along `axes`."""
        step = 1
        for extent, is_along in zip(self._launch.grid, axes, strict=True):
            if is_along:
                blocks = blocks - blocks // step % extent * step
            step *= extent
        return blocks
