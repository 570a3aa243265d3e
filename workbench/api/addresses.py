"""What `Fusion.addresses` and `Fusion.bank_conflicts` give."""

from __future__ import annotations

import math
from collections.abc import Iterable
from functools import cached_property

import numpy as np
import pandas as pd

from workbench.backends.runtime.memory import require_memory
from workbench.diagnostics import Kind, plural, refusal
from workbench.draw.address_map import conflicts_of, tile_of, without_swizzles
from workbench.draw.svg.addresses import addresses_svg
from workbench.ir.state import State
from workbench.ir.tensor import Memory, Tensor
from workbench.lower.binding import Binding
from workbench.lower.requests import Integers


class Addresses:
    """The address of each element of a tensor, in elements from the start of its buffer.

    A shared or local buffer holds one tile at a time, so this shows the first tile of the first block. In a
    notebook it is displayed as a picture.

    >>> f = wb.Fusion()
    >>> x = f.output(wb.neg(f.input("in", (2, 4)), name="x"))
    >>> pair, lane = x.split_id(1, 2)
    >>> f.addresses(x.set_allocation_domain([pair, 0, lane]))
    x has 8 elements in global memory:
    [[0 1 4 5]
     [2 3 6 7]]
    """

    def __init__(self, state: State, binding: Binding, tensor: Tensor) -> None:
        self._state, self._binding, self._tile = state, binding, tile_of(state, binding, tensor)

    @property
    def size(self) -> int:
        """The number of elements in the buffer, including padding."""
        return self._tile.size

    @property
    def indices(self) -> list[Integers]:
        """For each axis of `array`, the tensor's index at each position along that axis."""
        return [np.asarray(indices) for indices in self._tile.indices]

    @cached_property
    def array(self) -> Integers:
        """An array of the addresses, with -1 for an element that is not in the tile."""
        shape = self._tile.shape
        require_memory(math.prod(shape) * 32, f"The addresses of {self._tile.tensor.name}")
        return np.array(np.broadcast_to(self._tile.lookup(np.ix_(*map(np.arange, shape))), shape))

    @property
    def banks(self) -> Integers:
        """The shared memory bank in which each element starts, in an array of the same shape as `array`."""
        if (tile := self._tile).memory is not Memory.SHARED:
            message = f"{tile.tensor.name} is in {tile.memory} memory, and only shared memory has banks."
            raise refusal(
                Kind.BAD_ARGUMENT, f"{message} Use .array for the addresses.", tensors=[tile.tensor.id]
            )
        return tile.banks(self.array)

    @property
    def conflicts(self) -> pd.DataFrame:
        """The tensor's rows of `Fusion.bank_conflicts`."""
        return bank_conflicts(self._state, self._binding, [self._tile.tensor])

    @cached_property
    def before(self) -> Addresses | None:
        """The addresses that the tensor would have without its swizzles, or None if it has no swizzle."""
        plain = without_swizzles(self._state, self._tile.tensor)
        return None if plain is None else Addresses(plain, self._binding, plain[self._tile.tensor.id])

    def svg(self) -> str:
        """Return the picture as SVG text. For a swizzled tensor it also shows `before`."""
        return addresses_svg(self._state, self._tile, self.before._tile if self.before else None)

    def _repr_svg_(self) -> str:
        return self.svg()

    def __repr__(self) -> str:
        tile = self._tile
        heading = f"{tile.tensor.name} has {plural(tile.size, 'element')} in {tile.memory} memory"
        return f"{heading}:\n{self.array}" if math.prod(tile.shape) <= 1 << 20 else f"{heading}."


def bank_conflicts(state: State, binding: Binding, tensors: Iterable[Tensor]) -> pd.DataFrame:
    rows = [
        (tensor.name, "write" if each.writes else "read", state[each.computing].name, each.width, each.ways)
        for tensor in tensors
        if state.memory(tensor) is Memory.SHARED
        for each in conflicts_of(state, binding, tensor.id)
    ]
    return pd.DataFrame(rows, columns=["tensor", "access", "by", "vector", "ways"]).astype({"ways": "Int64"})
