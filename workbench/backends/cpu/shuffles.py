"""Loads and stores of lanes that lie at known offsets from one address."""

from __future__ import annotations

from collections.abc import Sequence

from llvmlite import ir

from workbench.backends.cpu.builder import I32, MEMORY_TYPES, REGISTER_TYPES, Builder, Value, lane_count
from workbench.ir.dtypes import DType

_SPARSEST = 8  # up to this stride, loading the gaps as well is cheaper than loading each cell


def load_lanes(b: Builder, address: Value, dtype: DType, offsets: Sequence[int]) -> Value:
    """The lowest offset is 0."""
    distinct, span = sorted(set(offsets)), max(offsets) + 1
    if span == 1:
        return b.splat(b.read(address, dtype), len(offsets))
    if span <= _SPARSEST * len(distinct):
        return b.pick(b.read(address, dtype, span), offsets)
    length = _run_length(distinct)
    starts = [b.at(address, MEMORY_TYPES[dtype], offset) for offset in distinct[::length]]
    if length == 1:
        packed = ir.Constant(ir.VectorType(REGISTER_TYPES[dtype], len(distinct)), None)
        for lane, start in enumerate(starts):
            packed = b.insert_element(packed, b.read(start, dtype), I32(lane))
    else:
        packed = _concatenate(b, [b.read(start, dtype, length) for start in starts])
    return b.pick(packed, [distinct.index(offset) for offset in offsets])


def store_lanes(b: Builder, address: Value, dtype: DType, offsets: Sequence[int], vector: Value) -> None:
    """The gaps are left alone, since another block may be writing them."""
    lanes = {offset: lane for lane, offset in enumerate(offsets)}
    distinct = sorted(lanes)
    length = _run_length(distinct)
    for first in range(0, len(distinct), length):
        run = [lanes[offset] for offset in distinct[first : first + length]]
        piece = b.extract_element(vector, I32(run[0])) if length == 1 else b.pick(vector, run)
        b.write(b.at(address, MEMORY_TYPES[dtype], distinct[first]), dtype, piece)


def _run_length(offsets: Sequence[int]) -> int:
    """The length of the equal runs of adjacent cells that sorted offsets fall into."""
    length = next((n for n, offset in enumerate(offsets) if offset != n), len(offsets))
    even = all(offset == offsets[n - n % length] + n % length for n, offset in enumerate(offsets))
    return length if even and len(offsets) % length == 0 else 1


def _concatenate(b: Builder, pieces: list[Value]) -> Value:
    """Perhaps with spare lanes at the end."""
    while len(pieces) > 1:
        pieces += pieces[-1:] * (len(pieces) % 2)
        both = range(2 * lane_count(pieces[0]))
        pieces = [b.pick(low, both, high) for low, high in zip(pieces[::2], pieces[1::2], strict=True)]
    return pieces[0]
