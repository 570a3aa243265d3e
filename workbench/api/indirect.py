"""The part of `Fusion` that tells of its indirect loads."""

from __future__ import annotations

from typing import Any

from workbench.analysis.sizes import example_sizes
from workbench.api.running import Running
from workbench.schedule.indirect_loads import IndirectLoad, indirect_loads


class IndirectLoads(Running):
    def indirect_loads(self, *inputs: Any) -> list[IndirectLoad]:
        """Each index that comes from data: whether it is bounded, why, and the steps that change its policy.

        The answer holds at the sizes of `inputs`, or of `example_inputs()`, whatever their values.
        """
        sizes = self._call(inputs).binding.sizes if inputs else example_sizes(self._state)
        integers = tuple((name, size) for name, size in sizes.items() if isinstance(size, int))
        return list(indirect_loads(self._state, integers))
