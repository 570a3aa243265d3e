"""The compiled CPU back end. Blocks go across cores, and threads become vector lanes."""

from __future__ import annotations

import platform
from contextlib import suppress
from functools import cache
from pathlib import Path

from workbench.backends.cpu.compiled import Compiled, compile_program
from workbench.backends.cpu.jit import host
from workbench.backends.cpu.workers import thread_count

__all__ = ["Compiled", "compile_program", "device_name", "thread_count"]


@cache
def device_name() -> str:
    """The processor's own name where the system tells it, and otherwise LLVM's."""
    with suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return f"{platform.machine()} {host().cpu}"
