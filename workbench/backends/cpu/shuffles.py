"""Loads and stores of lanes that lie at known offsets from one address."""

from __future__ import annotations

from collections.abc import Sequence

from llvmlite import ir

from workbench.arith.dtypes import DType
from workbench.backends.cpu.builder import I32, MEMORY_TYPES, REGISTER_TYPES, Builder, Value, lane_count

_SPARSEST = 8  # up to this stride, loading the gaps as well is cheaper than loading each cell
_EXCHANGES = ((0, 8, 1, 9, 4, 12, 5, 13), (0, 1, 8, 9, 4, 5, 12, 13), (0, 1, 2, 3, 8, 9, 10, 11))


def load_lanes(b: Builder, address: Value, dtype: DType, offsets: Sequence[int]) -> Value:
    """The lowest offset is 0."""
    distinct, span = sorted(set(offsets)), max(offsets) + 1
    if span == 1:
        return b.splat(b.read(address, dtype), len(offsets))
    length = _run_length(distinct)
    if length < 8 and span <= _SPARSEST * len(distinct):
        return b.pick(b.read(address, dtype, span), offsets)
    starts = [b.at(address, MEMORY_TYPES[dtype], offset) for offset in distinct[::length]]
    if length == 1:
        packed = ir.Constant(ir.VectorType(REGISTER_TYPES[dtype], len(distinct)), None)
        for lane, start in enumerate(starts):
            packed = b.insert_element(packed, b.read(start, dtype), I32(lane))
    else:
        rows = [b.read(start, dtype, length) for start in starts]
        by_columns = [offset for column in range(length) for offset in distinct[column::length]]
        if length == len(rows) == 8 and list(offsets) == by_columns:
            return _concatenate(b, _transposed(b, rows))
        packed = _concatenate(b, rows)
    return b.pick(packed, [distinct.index(offset) for offset in offsets])


def _transposed(b: Builder, rows: list[Value]) -> list[Value]:
    """Eight rows of eight, in 24 shuffles of which each is one instruction. LLVM alone takes over 60."""
    for distance, lanes in zip((1, 2, 4), _EXCHANGES, strict=True):
        shift = 4 if distance == 4 else 2
        for first in (row for row in range(8) if not row & distance):
            low, high = rows[first], rows[first + distance]
            rows[first] = b.pick(low, lanes, high)
            rows[first + distance] = b.pick(low, [lane + shift for lane in lanes], high)
    return [rows[row] for row in (0, 2, 1, 3, 4, 6, 5, 7)]


def is_in_rows(offsets: Sequence[int]) -> bool:
    """Whether the lanes are distinct cells, in runs that are worth a masked store each."""
    return len(set(offsets)) == len(offsets) and _run_length(sorted(offsets)) >= min(4, len(offsets)) > 1


def store_lanes(
    b: Builder, address: Value, dtype: DType, offsets: Sequence[int], vector: Value, mask: Value = None
) -> None:
    """The gaps are left alone, since another block may be writing them. A mask needs `is_in_rows`."""
    lanes = {offset: lane for lane, offset in enumerate(offsets)}
    distinct = sorted(lanes)
    length = _run_length(distinct)
    for first in range(0, len(distinct), length):
        run = [lanes[offset] for offset in distinct[first : first + length]]
        start = b.at(address, MEMORY_TYPES[dtype], distinct[first])
        piece = b.extract_element(vector, I32(run[0])) if length == 1 else b.pick(vector, run)
        if mask is None:
            b.write(start, dtype, piece)
        else:
            b.write_masked(start, dtype, piece, b.pick(mask, run))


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
