"""The compiled CPU back end. Blocks go across cores, and threads become vector lanes.

`pipeline` runs the `passes` that turn a thread's code into a block's, `codegen` writes that as LLVM IR, `jit`
compiles it, and `launch` runs it. `compiled` ties those together for a whole program.
"""

import platform

from workbench.backends.cpu.compiled import Compiled, compile_program
from workbench.backends.cpu.jit import host
from workbench.backends.cpu.launch import thread_count

__all__ = ["Compiled", "compile_program", "device_name", "thread_count"]


def device_name() -> str:
    """The architecture and LLVM's name for the processor, as in "x86_64 znver3"."""
    return f"{platform.machine()} {host().cpu}"
