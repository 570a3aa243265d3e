"""Processors other than this one, whose code this one can run all the same."""

import platform
from dataclasses import dataclass

from workbench.backends.cpu.jit import Target, host


@dataclass(frozen=True)
class _Pretending(Target):
    lanes: int = 0

    @property
    def register_lanes(self):
        return self.lanes


def with_lanes(lanes):
    return _Pretending(host().triple, host().cpu, host().features, lanes)


def oldest():
    """On x86-64, one without AVX, fused multiply-adds, rounding or float16 instructions."""
    return Target(host().triple, "x86-64" if platform.machine() in ("x86_64", "AMD64") else "generic")
