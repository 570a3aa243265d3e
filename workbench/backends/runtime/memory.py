"""Allocating a run's arrays, and refusing a run that would exhaust the machine and take the notebook down."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workbench.diagnostics import Kind, refusal

_ALWAYS_FITS = 1 << 28
_CACHE_LINE, _HUGE_PAGE = 1 << 6, 1 << 21


def aligned_block(nbytes: int) -> tuple[NDArray[np.uint8], int, int]:
    """New memory, with the offset and the address of so many bytes in it.

    No vector of them straddles two cache lines, and a large stretch is made of whole huge pages.
    """
    unit = _HUGE_PAGE if nbytes >= 16 * _HUGE_PAGE else _CACHE_LINE
    block = np.empty(nbytes + 2 * unit, np.uint8)
    start = block.ctypes.data
    return block, -start % unit, start + -start % unit


def aligned_empty(size: int, dtype: np.dtype[Any]) -> NDArray[Any]:
    block, offset, _ = aligned_block(size * dtype.itemsize)
    return np.ndarray(size, dtype, block, offset)


def available_bytes() -> int:
    import psutil

    available: int = psutil.virtual_memory().available
    with suppress(OSError, ValueError):  # a container's share, as on Binder, which psutil does not see
        group = Path("/sys/fs/cgroup")
        used = re.findall(r"^anon (\d+)", (group / "memory.stat").read_text(), re.MULTILINE)
        available = min(available, int((group / "memory.max").read_text()) - sum(map(int, used)))
    return available


def require_memory(needed: int, purpose: str, available: int | None = None) -> None:
    """Allocation alone would not fail, since a page is found only when it is touched."""
    if needed > _ALWAYS_FITS and needed > 0.9 * (free := available or available_bytes()):
        message = (
            f"{purpose} needs {needed / 2**30:,.1f} GiB, and {free / 2**30:,.1f} GiB are free. "
            "Use smaller sizes, as f.shrink() or --shrink gives, or inline the intermediates."
        )
        raise refusal(Kind.OUT_OF_MEMORY, message)
