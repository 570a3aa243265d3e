"""The machine code that a launch would load, as nvdisasm prints it."""

import re
import subprocess
import tempfile
from collections import Counter
from pathlib import Path

from workbench.backends.cuda import toolkit


def find_nvdisasm():
    """Its path, or None. The `dev` extra installs it."""
    from cuda.pathfinder import find_nvidia_binary_utility

    return find_nvidia_binary_utility("nvdisasm")


def opcodes(module):
    """How often each SASS instruction, such as `LDG.E.128.CONSTANT`, stands in a `CudaModule`'s kernels."""
    found = Counter()
    with tempfile.TemporaryDirectory() as folder:
        for code in module.linker_inputs:
            (cubin := Path(folder, "kernel.cubin")).write_bytes(toolkit.machine_code(code, module.target))
            listing = subprocess.run(
                [find_nvdisasm(), "-c", cubin], capture_output=True, text=True, check=True
            )
            found.update(re.findall(r"/\*[0-9a-f]{4,}\*/\s+(?:@\S+\s+)?([A-Z][\w.]*)", listing.stdout))
    del found["NOP"]
    return found


def family(found, *stems):
    """The counts of the instructions with these stems, such as "LDG"."""
    return {name: count for name, count in found.items() if name.split(".")[0] in stems}
