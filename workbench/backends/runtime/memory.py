"""Allocating a run's arrays, and refusing a run that would exhaust the machine and take the notebook down."""

import math
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workbench.diagnostics import Kind, refusal
from workbench.ir.tensor import Memory
from workbench.lower.kernel_ir import Buffer, Role

_ALWAYS_FITS = 1 << 28
_SHRINK = "Use smaller sizes: f.shrink(), or --shrink on the command line, chooses some."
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
    if shortage := _shortage(needed, purpose, available):
        raise refusal(Kind.OUT_OF_MEMORY, f"{shortage} {_SHRINK}")


def require_buffers(needs: Mapping[Buffer, int], purpose: str, available: int | None = None) -> None:
    """As `require_memory`, given the bytes for each buffer of a kernel. The refusal names the largest."""
    if not (shortage := _shortage(sum(needs.values()), purpose, available)):
        return
    largest = max(needs, key=needs.__getitem__)
    name, elements = largest.label or largest.name, math.prod(largest.shape)
    share = f"The largest buffer is that of {name}, which takes {needs[largest] / 2**30:,.1f} GiB"
    if largest.role is not Role.TEMPORARY:
        advice = f". {_SHRINK}"
    elif largest.memory is not Memory.GLOBAL or (largest.shape and largest.size >= 2 * elements):
        advice = (
            f", because each thread or block has its own copy of every axis of {name} that is neither "
            f"inlined nor parallelized. The usual cause is a schedule that did not reach {name}: call "
            "propagate() on the reference tensor, then f.parallelize_like and f.inline_most()."
        )
    else:
        advice = f". Inline {name} if its consumer does not need all of it at once. {_SHRINK}"
    tensors = [] if largest.tensor is None else [largest.tensor]
    raise refusal(Kind.OUT_OF_MEMORY, f"{shortage} {share}{advice}", tensors=tensors)


def _shortage(needed: int, purpose: str, available: int | None) -> str | None:
    if needed > _ALWAYS_FITS and needed > 0.9 * (free := available or available_bytes()):
        return f"{purpose} needs {needed / 2**30:,.1f} GiB of memory, and {free / 2**30:,.1f} GiB are free."
    return None
