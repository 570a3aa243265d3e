"""From an LLVM module to machine code in this process."""

import ctypes
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

from llvmlite import binding

Entry = Callable[[int, int], None]
_ENTRY = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)
_lock = threading.Lock()
binding.initialize_native_target()
binding.initialize_native_asmprinter()


@dataclass(frozen=True, slots=True)
class Target:
    """A processor, in LLVM's words."""

    triple: str
    cpu: str
    features: str = ""

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")

    @property
    def register_lanes(self) -> int:
        """How many float32s a vector register holds."""
        return 16 if self.has("avx512f") else 8 if self.has("avx") else 4

    @property
    def registers(self) -> int:
        """How many vector registers it has."""
        return 32 if self.has("avx512f") or self._is_arm else 16

    @property
    def converts_float16(self) -> bool:
        return self.has("f16c") or self._is_arm

    @property
    def _is_arm(self) -> bool:
        return self.triple.startswith(("aarch64", "arm64"))

    def masks_accesses(self, itemsize: int) -> bool:
        """Whether one instruction can load or store some lanes of a vector."""
        return self.has("avx512bw") or (self.has("avx") and itemsize >= 4)

    def machine(self, optimise: bool) -> Any:
        return binding.Target.from_triple(self.triple).create_target_machine(
            cpu=self.cpu, features=self.features, opt=2 if optimise else 0, jit=True
        )


@cache
def host() -> Target:
    try:
        features = binding.get_host_cpu_features().flatten()
    except RuntimeError:  # some systems do not tell
        features = ""
    return Target(binding.get_process_triple(), binding.get_host_cpu_name(), features)


class MachineCode:
    """A compiled module. Its functions can be called for as long as this lives."""

    def __init__(self, source: str, target: Target, *, optimise: bool) -> None:
        with _lock:
            machine = target.machine(optimise)
            module = prepared(source, machine, optimise=optimise)
            self._engine = binding.create_mcjit_compiler(module, machine)
            self._engine.finalize_object()

    def address(self, name: str) -> int:
        return int(self._engine.get_function_address(name))

    def entry(self, name: str) -> Entry:
        """A function of a pointer and an integer, which runs without the interpreter's lock."""
        return _ENTRY(self.address(name))


def prepared(source: str, machine: Any, *, optimise: bool) -> Any:
    """Parse and verify a module, and run LLVM's optimiser on it if asked to."""
    module = binding.parse_assembly(source, binding.create_context())  # so that its constants die with it
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    if not optimise:
        return module
    options = binding.create_pipeline_tuning_options(speed_level=2)
    # The code comes vectorised and unrolled, and these passes are the slow ones.
    options.loop_vectorization = options.slp_vectorization = False
    options.loop_unrolling = options.loop_interleaving = False
    passes = binding.create_pass_builder(machine, options)
    manager = passes.getModulePassManager()
    manager.run(module, passes)
    # llvmlite never frees a pass manager, which would leak 80 kB a kernel.
    binding.newpassmanagers.NewPassManager._dispose(manager)
    manager.detach()
    return module
