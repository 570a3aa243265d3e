"""How a GPU serves the accesses that the threads of a warp make together."""

import numpy as np
from numpy.typing import NDArray

from workbench.lower.device import H100

Integers = NDArray[np.int64]


def by_request(starts: Integers, lanes: int) -> Integers:
    """Regroup rows of a block's threads, with -1 where one is idle, as rows of `lanes` with one at work."""
    rows = np.pad(starts, [(0, 0), (0, -starts.shape[1] % lanes)], constant_values=-1).reshape(-1, lanes)
    busy: Integers = rows[(rows >= 0).any(axis=1)]
    return busy


def units_touched(requests: Integers, itemsize: int, width: int, unit: int) -> Integers:
    """The distinct pieces of `unit` bytes that each request of vectors of `width` touches, and -1s."""
    steps = [*range(0, itemsize * width, unit), itemsize * width - 1]
    units = np.hstack([np.where(requests < 0, -1, (requests * itemsize + step) // unit) for step in steps])
    units.sort(axis=1)
    units[:, 1:][units[:, 1:] == units[:, :-1]] = -1
    return units


def bank_ways(starts: Integers, itemsize: int, width: int) -> tuple[Integers, Integers]:
    """The requests to shared memory, and the most words that each wants of one bank: 1 is no conflict.

    A wide access is served a half or a quarter warp at a time. Here a warp reads a row, and then a column:

    >>> bank_ways(np.array([range(32), range(0, 1024, 32)]), itemsize=4, width=1)[1].tolist()
    [1, 32]
    """
    words = max(itemsize * width // H100.bank_bytes, 1)
    requests = by_request(starts, max(H100.warp // words, 1))
    units, banks = units_touched(requests, itemsize, width, H100.bank_bytes), H100.banks
    rows, columns = np.nonzero(units >= 0)
    load = np.bincount(rows * banks + units[rows, columns] % banks, minlength=len(units) * banks)
    return requests, load.reshape(-1, banks).max(axis=1)
