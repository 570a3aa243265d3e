"""The part of `Fusion` that cuts it into kernels."""

from __future__ import annotations

from typing import TYPE_CHECKING

from workbench.analysis.segments import segments, traffic
from workbench.analysis.sizes import example_sizes
from workbench.api.building import Building
from workbench.api.handle import ids_of
from workbench.api.tensor import Tensor
from workbench.ops.arguments import flag
from workbench.schedule.primitives.segment import Cut, Segment

if TYPE_CHECKING:
    import pandas as pd


class Segmenting(Building):
    def segment(self, *tensors: Tensor | str, alone: bool = False) -> None:
        """End a kernel at each tensor. What later kernels read of it goes through global memory.

        With `alone` only these tensors are stored, so whatever reads the kernel's others stays in it.
        """
        ids = ids_of(self, tensors)
        self.apply(Cut(ids) if flag(alone, "alone") and ids else Segment(ids))

    def segments(self) -> pd.DataFrame:
        """A row for each kernel, numbered from 1: its tensors, and its traffic at the example sizes.

        `added_bytes` is what a single kernel would not move.
        """
        import pandas as pd

        state = self._state
        rows = [
            (
                *(tuple(state[id_].name for id_ in ids) for ids in (segment, moved.reads, moved.writes)),
                moved.bytes_read,
                moved.bytes_written,
                moved.added,
            )
            for segment, moved in zip(segments(state), traffic(state, example_sizes(state)), strict=True)
        ]
        columns = ["tensors", "reads", "writes", "bytes_read", "bytes_written", "added_bytes"]
        return pd.DataFrame(rows, pd.RangeIndex(1, len(rows) + 1, name="kernel"), columns)
