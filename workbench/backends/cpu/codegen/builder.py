"""llvmlite's instruction builder, with loops, choices, and loads and stores of scalars and vectors alike."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

from llvmlite import ir

from workbench.arith.dtypes import DType

Value = Any  # llvmlite has no type hints
Type = Any

I1, I8, I16, I32, I64 = (ir.IntType(bits) for bits in (1, 8, 16, 32, 64))
F16, F32, F64 = ir.HalfType(), ir.FloatType(), ir.DoubleType()
POINTER = ir.PointerType()
CACHE_LINE = 64

# A 16-bit float is carried as its bits, since many processors cannot do anything else with one.
REGISTER_TYPES = {dtype: ir.IntType(8 * dtype.itemsize) for dtype in DType}
REGISTER_TYPES |= {DType.BOOL: I1, DType.FLOAT32: F32, DType.FLOAT64: F64}
MEMORY_TYPES = {**REGISTER_TYPES, DType.BOOL: I8}


def lane_count(value: Value) -> int:
    """0 for a scalar."""
    return int(value.type.count) if isinstance(value.type, ir.VectorType) else 0


def element_type(value: Value) -> Type:
    return value.type.element if lane_count(value) else value.type


def shaped(element: Type, like: Value) -> Type:
    """The type with the lanes of `like`."""
    return ir.VectorType(element, lane_count(like)) if lane_count(like) else element


class _Splat(ir.Constant):  # type: ignore[misc]
    """A constant in every lane, printed once. llvmlite prints each lane, which is slow."""

    def __init__(self, scalar: Value, lanes: int) -> None:
        self.type, self.constant = ir.VectorType(scalar.type, lanes), scalar

    def get_reference(self) -> str:
        return f"splat ({self.constant})"


def constant(type_: Type, number: float) -> Value:
    if isinstance(type_, ir.VectorType):
        return _Splat(ir.Constant(type_.element, number), type_.count)
    return ir.Constant(type_, number)


@lru_cache(1 << 10)
def integers(element: Type, numbers: tuple[int, ...]) -> Value:
    """A constant vector. Shared, since llvmlite is slow to make and to print each of its lanes."""
    return ir.Constant(ir.VectorType(element, len(numbers)), [_integer(element, n) for n in numbers])


@lru_cache(1 << 12)
def _integer(element: Type, number: int) -> Value:
    return ir.Constant(element, number)


class Builder(ir.IRBuilder):  # type: ignore[misc]
    """Writes one function. Its first block is kept for stack slots."""

    def __init__(self, function: Value) -> None:
        self.prologue = ir.IRBuilder(function.append_basic_block())
        super().__init__(function.append_basic_block())
        self.prologue.position_before(self.prologue.branch(self.block))

    def stack(self, element: Type, count: int) -> Value:
        """Zeroed, since LLVM may take a use of an undefined value as proof that the code never runs."""
        array = ir.ArrayType(element, count)
        slot = self.prologue.alloca(array)
        slot.align, slot.type = CACHE_LINE, POINTER
        memset = self.declared("llvm.memset.p0.i64", ir.VoidType(), [POINTER, I8, I64, I1])
        bits = {F32: 32, F64: 64}.get(element) or element.width
        self.prologue.call(memset, [slot, I8(0), I64(count * bits // 8), I1(0)])
        return slot

    def at(self, pointer: Value, element: Type, index: Value | int) -> Value:
        return self.gep(pointer, [I64(index) if isinstance(index, int) else index], source_etype=element)

    def declared(self, name: str, result: Type, arguments: Sequence[Type]) -> Value:
        return self.module.globals.get(name) or ir.Function(
            self.module, ir.FunctionType(result, arguments), name
        )

    def intrinsic(self, name: str, *args: Value) -> Value:
        """One of LLVM's that takes and gives a single type."""
        lanes = lane_count(args[0])
        suffix = (f"v{lanes}" if lanes else "") + element_type(args[0]).intrinsic_name
        return self.call(self.declared(f"llvm.{name}.{suffix}", args[0].type, [a.type for a in args]), args)

    def splat(self, value: Value, lanes: int) -> Value:
        if lane_count(value) or not lanes:
            return value
        if isinstance(value, ir.Constant):
            return _Splat(value, lanes)
        single = self.insert_element(ir.Constant(ir.VectorType(value.type, 1), None), value, I32(0))
        return self.pick(single, [0] * lanes)

    def alike(self, values: Sequence[Value]) -> list[Value]:
        """All as vectors, if any is one."""
        lanes = max(map(lane_count, values))
        return [self.splat(value, lanes) for value in values]

    def pick(self, vector: Value, lanes: Sequence[int], second: Value = None) -> Value:
        """The vector of these lanes. Those of `second` are numbered after those of `vector`."""
        if list(lanes) == list(range(lane_count(vector))):
            return vector
        mask = integers(I32, tuple(lanes))
        return self.shuffle_vector(vector, second or ir.Constant(vector.type, None), mask)

    def compare(self, operator: str, a: Value, b: Value | float) -> Value:
        """Signed, and as Python compares NaN."""
        b = constant(a.type, b) if isinstance(b, int | float) else b
        if isinstance(element_type(a), ir.IntType):
            return self.icmp_signed(operator, a, b)
        return (self.fcmp_unordered if operator == "!=" else self.fcmp_ordered)(operator, a, b)

    def invert(self, value: Value) -> Value:
        return self.xor(value, constant(value.type, -1))

    @contextmanager
    def loop(self, stop: Value | int, start: Value | int = 0) -> Iterator[Value]:
        """Runs at least once."""
        start, stop = (I64(end) if isinstance(end, int) else end for end in (start, stop))
        before, body, after = self.block, self.append_basic_block(), self.append_basic_block()
        self.branch(body)
        self.position_at_end(body)
        index = self.phi(I64)
        index.add_incoming(start, before)
        yield index
        following = self.add(index, I64(1), flags=("nuw", "nsw"))
        index.add_incoming(following, self.block)
        self.cbranch(self.compare("<", following, stop), body, after)
        self.position_at_end(after)

    def choose(self, condition: Value, then: Callable[[], Value], otherwise: Callable[[], Value]) -> Value:
        """Run one side or the other, and give its value, if the sides have values."""
        starts, after = [self.append_basic_block(), self.append_basic_block()], self.append_basic_block()
        self.cbranch(condition, *starts)
        arrivals = []
        for start, side in zip(starts, (then, otherwise), strict=True):
            self.position_at_end(start)
            arrivals.append((side(), self.block))
            self.branch(after)
        self.position_at_end(after)
        if arrivals[0][0] is None:
            return None
        result = self.phi(arrivals[0][0].type)
        for value, block in arrivals:
            result.add_incoming(value, block)
        return result

    def when(self, condition: Value, then: Callable[[], object]) -> None:
        start, after = self.append_basic_block(), self.append_basic_block()
        self.cbranch(condition, start, after)
        self.position_at_end(start)
        then()
        if not self.block.is_terminated:
            self.branch(after)
        self.position_at_end(after)

    def read(self, address: Value, dtype: DType, lanes: int = 0) -> Value:
        element = MEMORY_TYPES[dtype]
        value = self.load(
            address, typ=ir.VectorType(element, lanes) if lanes else element, align=dtype.itemsize
        )
        return self.compare("!=", value, 0) if dtype is DType.BOOL else value

    def write(self, address: Value, dtype: DType, value: Value) -> None:
        stored = self.zext(value, shaped(I8, value)) if dtype is DType.BOOL else value
        self.store(stored, address, align=dtype.itemsize)

    def read_masked(self, address: Value, dtype: DType, mask: Value) -> Value:
        """Not for bools. The other lanes are 0."""
        zeros = constant(shaped(MEMORY_TYPES[dtype], mask), 0)
        name = f"llvm.masked.load.v{lane_count(mask)}{element_type(zeros).intrinsic_name}.p0"
        function = self.declared(name, zeros.type, [POINTER, I32, mask.type, zeros.type])
        return self.call(function, [address, I32(dtype.itemsize), mask, zeros])

    def write_masked(self, address: Value, dtype: DType, vector: Value, mask: Value) -> None:
        stored = self.zext(vector, shaped(I8, vector)) if dtype is DType.BOOL else vector
        name = f"llvm.masked.store.v{lane_count(stored)}{element_type(stored).intrinsic_name}.p0"
        function = self.declared(name, ir.VoidType(), [stored.type, POINTER, I32, mask.type])
        self.call(function, [stored, address, I32(dtype.itemsize), mask])

    def gather(self, pointer: Value, dtype: DType, indices: Value, size: int) -> Value:
        """The cells at a vector of indices, which are all below `size`."""
        element, lanes = MEMORY_TYPES[dtype], lane_count(indices)
        indices = self.trunc(indices, shaped(I32, indices)) if size < 1 << 31 else indices
        addresses = self.at(pointer, element, indices)
        addresses.type = ir.VectorType(POINTER, lanes)
        every, unused = constant(shaped(I1, indices), 1), constant(shaped(element, indices), 0)
        args = [addresses, I32(dtype.itemsize), every, unused]
        name = f"llvm.masked.gather.v{lanes}{element.intrinsic_name}.v{lanes}p0"
        return self.call(self.declared(name, unused.type, [arg.type for arg in args]), args)

    def spilled(self, vector: Value, dtype: DType) -> Callable[[Value], Value]:
        """Put a vector in memory. The result reads a lane whose number is not a constant."""
        element = MEMORY_TYPES[dtype]
        slot = self.stack(element, lane_count(vector))
        self.write(slot, dtype, vector)
        return lambda lane: self.read(self.at(slot, element, lane), dtype)

    def any(self, mask: Value) -> Value:
        return self.compare("!=", self.bitcast(mask, ir.IntType(lane_count(mask) or 1)), 0)

    def prefetch(self, address: Value, offset: int, size: int) -> None:
        """Ask for `size` bytes to be read into the second cache. No address can fault."""
        function = self.declared("llvm.prefetch.p0", ir.VoidType(), [POINTER, I32, I32, I32])
        for start in range(offset, offset + size, CACHE_LINE):
            self.call(function, [self.at(address, I8, start), I32(0), I32(2), I32(1)])

    def lane_by_lane(self, function: Callable[..., Value], dtype: DType, *args: Value) -> Value:
        """Apply a function of scalars, in a loop: that compiles far sooner than a copy for each lane."""
        lanes = lane_count(args[0])
        if not lanes:
            return function(*args)
        element = MEMORY_TYPES[dtype]
        slots = [self.stack(element, lanes) for _ in args]
        for slot, arg in zip(slots, args, strict=True):
            self.write(slot, dtype, arg)
        with self.loop(lanes) as lane:
            cells = [self.at(slot, element, lane) for slot in slots]
            self.write(cells[0], dtype, function(*(self.read(cell, dtype) for cell in cells)))
        return self.read(slots[0], dtype, lanes)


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
