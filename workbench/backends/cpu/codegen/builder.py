"""An IR builder that treats scalars and vectors alike, on top of llvmlite's.

It adds structured control flow, LLVM's masked and gathering memory intrinsics, and loads and stores of lanes
that lie at any constant offsets. It knows nothing of kernel IR.
"""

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
POINTER, _VOID = ir.PointerType(), ir.VoidType()
CACHE_LINE = 64
_SPARSEST = 8  # up to this stride, loading the gaps as well is cheaper than loading each cell
_TRANSPOSE_MASKS = ((0, 8, 1, 9, 4, 12, 5, 13), (0, 1, 8, 9, 4, 5, 12, 13), (0, 1, 2, 3, 8, 9, 10, 11))

# A 16-bit float is carried as its bits, since many processors cannot do anything else with one.
REGISTER_TYPES = {dtype: ir.IntType(8 * dtype.itemsize) for dtype in DType}
REGISTER_TYPES |= {DType.BOOL: I1, DType.FLOAT32: F32, DType.FLOAT64: F64}
MEMORY_TYPES = {**REGISTER_TYPES, DType.BOOL: I8}


def lane_count(value: Value) -> int:
    """The number of lanes of a vector, or 0 for a scalar."""
    return int(value.type.count) if isinstance(value.type, ir.VectorType) else 0


def element_type(value: Value) -> Type:
    return value.type.element if lane_count(value) else value.type


def shaped(element: Type, like: Value) -> Type:
    """The type that has this element in each lane of `like`, which may be a scalar."""
    return ir.VectorType(element, lane_count(like)) if lane_count(like) else element


def _bit_width(element: Type) -> int:
    return int({F32: 32, F64: 64}.get(element) or element.width)


def _mangled(value: Value) -> str:
    """The value's type as the names of intrinsics spell it, such as `f32` or `v8i16`."""
    lanes, name = lane_count(value), str(element_type(value).intrinsic_name)
    return f"v{lanes}{name}" if lanes else name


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


_lane_constant = lru_cache(1 << 12)(ir.Constant)


@lru_cache(1 << 10)
def integers(element: Type, numbers: tuple[int, ...]) -> Value:
    """A constant vector. It is cached, since llvmlite is slow to make and to print each of its lanes."""
    return ir.Constant(ir.VectorType(element, len(numbers)), [_lane_constant(element, n) for n in numbers])


def _typed(*operands: Value | float) -> list[Value]:
    """Turn each Python number into a constant of the other operands' type."""
    like = next(x for x in operands if isinstance(x, ir.Value))
    return [x if isinstance(x, ir.Value) else constant(like.type, x) for x in operands]


def _taking_numbers(instruction: str) -> Callable[..., Value]:
    return lambda b, x, y, **options: getattr(ir.IRBuilder, instruction)(b, *_typed(x, y), **options)


class Builder(ir.IRBuilder):  # type: ignore[misc]
    """Writes one function, whose first block is kept for stack slots.

    An operand of arithmetic, of `compare`, of `select` or of `intrinsic` may be a Python number, as in
    `b.shl(x, 16)`. It takes the type of the operand beside it.
    """

    add, sub, and_, or_, xor = map(_taking_numbers, ("add", "sub", "and_", "or_", "xor"))
    shl, lshr, ashr = map(_taking_numbers, ("shl", "lshr", "ashr"))
    fadd, fsub, fmul, fdiv = map(_taking_numbers, ("fadd", "fsub", "fmul", "fdiv"))

    def __init__(self, function: Value) -> None:
        self.prologue = ir.IRBuilder(function.append_basic_block())
        super().__init__(function.append_basic_block())
        self.prologue.position_before(self.prologue.branch(self.block))

    def stack(self, element: Type, count: int) -> Value:
        """A stack slot. It is zeroed, since LLVM may take a use of an undefined value as unreachable code."""
        slot = self.prologue.alloca(ir.ArrayType(element, count))
        slot.align, slot.type = CACHE_LINE, POINTER
        memset = self.declared("llvm.memset.p0.i64", _VOID, [POINTER, I8, I64, I1])
        self.prologue.call(memset, [slot, I8(0), I64(count * _bit_width(element) // 8), I1(0)])
        return slot

    def at(self, pointer: Value, element: Type, index: Value | int) -> Value:
        """The address of `pointer[index]`."""
        return self.gep(pointer, [I64(index) if isinstance(index, int) else index], source_etype=element)

    def declared(self, name: str, result: Type, arguments: Sequence[Type]) -> Value:
        """An external function, which is declared on its first use."""
        known = self.module.globals.get(name)
        return known or ir.Function(self.module, ir.FunctionType(result, arguments), name)

    def call_named(self, name: str, result: Type, *args: Value) -> Value:
        return self.call(self.declared(name, result, [arg.type for arg in args]), args)

    def intrinsic(self, name: str, *operands: Value | float) -> Value:
        """Call an LLVM intrinsic whose operands and result have one type, such as `fabs` or `smax`."""
        args = _typed(*operands)
        return self.call_named(f"llvm.{name}.{_mangled(args[0])}", args[0].type, *args)

    def fmuladd(self, x: Value | float, y: Value | float, z: Value | float) -> Value:
        return self.intrinsic("fmuladd", x, y, z)

    def select(self, condition: Value, then: Value | float, otherwise: Value | float) -> Value:
        return super().select(condition, *_typed(then, otherwise))

    def bits(self, value: Value) -> Value:
        """The bits of a float, as an integer of the same width."""
        return self.bitcast(value, shaped(ir.IntType(_bit_width(element_type(value))), value))

    def splat(self, value: Value, lanes: int) -> Value:
        if lane_count(value) or not lanes:
            return value
        if isinstance(value, ir.Constant):
            return _Splat(value, lanes)
        single = self.insert_element(ir.Constant(ir.VectorType(value.type, 1), None), value, I32(0))
        return self.pick(single, [0] * lanes)

    def alike(self, values: Sequence[Value]) -> list[Value]:
        """Splat the scalars among the values, if any of the others is a vector."""
        lanes = max(map(lane_count, values))
        return [self.splat(value, lanes) for value in values]

    def pick(self, vector: Value, lanes: Sequence[int], second: Value = None) -> Value:
        """Shuffle these lanes into a new vector. Those of `second` are numbered after those of `vector`."""
        if list(lanes) == list(range(lane_count(vector))):
            return vector
        mask = integers(I32, tuple(lanes))
        return self.shuffle_vector(vector, second or ir.Constant(vector.type, None), mask)

    def compare(self, operator: str, a: Value, b: Value | float) -> Value:
        """Compare integers as signed, and floats as Python does: with a NaN, only `!=` holds."""
        if isinstance(element_type(a), ir.IntType):
            return self.icmp_signed(operator, *_typed(a, b))
        return (self.fcmp_unordered if operator == "!=" else self.fcmp_ordered)(operator, *_typed(a, b))

    def invert(self, value: Value) -> Value:
        return self.xor(value, -1)

    def any(self, mask: Value) -> Value:
        return self.compare("!=", self.bitcast(mask, ir.IntType(lane_count(mask) or 1)), 0)

    @contextmanager
    def loop(self, stop: Value | int, start: Value | int = 0) -> Iterator[Value]:
        """A counted loop, which gives its induction variable. Its body runs at least once."""
        start, stop = (I64(end) if isinstance(end, int) else end for end in (start, stop))
        before, body, after = self.block, self.append_basic_block(), self.append_basic_block()
        self.branch(body)
        self.position_at_end(body)
        index = self.phi(I64)
        index.add_incoming(start, before)
        yield index
        following = self.add(index, 1, flags=("nuw", "nsw"))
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
        with self.if_then(condition):
            then()

    def read(self, address: Value, dtype: DType, lanes: int = 0) -> Value:
        """Load a scalar, or so many adjacent cells as a vector."""
        type_ = ir.VectorType(MEMORY_TYPES[dtype], lanes) if lanes else MEMORY_TYPES[dtype]
        value = self.load(address, typ=type_, align=dtype.itemsize)
        return self.compare("!=", value, 0) if dtype is DType.BOOL else value

    def write(self, address: Value, dtype: DType, value: Value, mask: Value = None) -> None:
        """Store a scalar or a vector. With a mask, only its lanes are stored."""
        stored = self.zext(value, shaped(I8, value)) if dtype is DType.BOOL else value
        if mask is None:
            self.store(stored, address, align=dtype.itemsize)
        else:
            name = f"llvm.masked.store.{_mangled(stored)}.p0"
            self.call_named(name, _VOID, stored, address, I32(dtype.itemsize), mask)

    def read_masked(self, address: Value, dtype: DType, mask: Value) -> Value:
        """Load the lanes of the mask, and give 0 in the others. It is not for bools."""
        zeros = constant(shaped(MEMORY_TYPES[dtype], mask), 0)
        name = f"llvm.masked.load.{_mangled(zeros)}.p0"
        return self.call_named(name, zeros.type, address, I32(dtype.itemsize), mask, zeros)

    def gather(self, pointer: Value, dtype: DType, indices: Value, size: int) -> Value:
        """Load the cells at a vector of indices, which are all below `size`."""
        indices = self.trunc(indices, shaped(I32, indices)) if size < 1 << 31 else indices
        addresses = self.at(pointer, MEMORY_TYPES[dtype], indices)
        addresses.type = shaped(POINTER, indices)
        every, unused = constant(shaped(I1, indices), 1), constant(shaped(MEMORY_TYPES[dtype], indices), 0)
        name = f"llvm.masked.gather.{_mangled(unused)}.v{lane_count(indices)}p0"
        return self.call_named(name, unused.type, addresses, I32(dtype.itemsize), every, unused)

    def prefetch(self, address: Value, size: int) -> None:
        """Ask for `size` bytes to be read into the L2 cache. No address can fault."""
        for start in range(0, size, CACHE_LINE):
            self.call_named("llvm.prefetch.p0", _VOID, self.at(address, I8, start), I32(0), I32(2), I32(1))

    def spill(self, vector: Value, dtype: DType) -> Value:
        """Store a vector in a new stack slot, where a lane can be reached by a number that is no constant."""
        slot = self.stack(MEMORY_TYPES[dtype], lane_count(vector))
        self.write(slot, dtype, vector)
        return slot

    def read_at(self, pointer: Value, dtype: DType, index: Value) -> Value:
        return self.read(self.at(pointer, MEMORY_TYPES[dtype], index), dtype)

    def scalarize(self, function: Callable[..., Value], dtype: DType, *args: Value) -> Value:
        """Apply a function of scalars to each lane, in a loop: that compiles far sooner than a copy each."""
        if not (lanes := lane_count(args[0])):
            return function(*args)
        slots = [self.spill(arg, dtype) for arg in args]
        with self.loop(lanes) as lane:
            cells = [self.at(slot, MEMORY_TYPES[dtype], lane) for slot in slots]
            self.write(cells[0], dtype, function(*(self.read(cell, dtype) for cell in cells)))
        return self.read(slots[0], dtype, lanes)

    def read_lanes(self, address: Value, dtype: DType, offsets: Sequence[int]) -> Value:
        """Load the vector whose lanes lie at these offsets from the address. The lowest offset is 0."""
        distinct, span = sorted(set(offsets)), max(offsets) + 1
        if span == 1:
            return self.splat(self.read(address, dtype), len(offsets))
        if channels := _channels(offsets, dtype):
            return self._read_channels(address, dtype, channels, len(offsets) // channels)
        length = _run_length(distinct)
        if length < 8 and span <= _SPARSEST * len(distinct):
            return self.pick(self.read(address, dtype, span), offsets)
        starts = [self.at(address, MEMORY_TYPES[dtype], offset) for offset in distinct[::length]]
        if length == 1:
            packed = ir.Constant(ir.VectorType(REGISTER_TYPES[dtype], len(distinct)), None)
            for lane, start in enumerate(starts):
                packed = self.insert_element(packed, self.read(start, dtype), I32(lane))
        else:
            rows = [self.read(start, dtype, length) for start in starts]
            by_columns = [offset for column in range(length) for offset in distinct[column::length]]
            if length == len(rows) == 8 and list(offsets) == by_columns:
                return self._concatenate(self._transpose(rows))
            packed = self._concatenate(rows)
        return self.pick(packed, [distinct.index(offset) for offset in offsets])

    def write_lanes(
        self, address: Value, dtype: DType, offsets: Sequence[int], vector: Value, mask: Value = None
    ) -> None:
        """Store each lane at its offset from the address. With a mask, the offsets must pass `is_in_rows`.

        The gaps are left alone, since another block may be writing them.
        """
        if mask is None and (channels := _channels(offsets, dtype)):
            self._write_channels(address, dtype, channels, vector)
            return
        lanes = {offset: lane for lane, offset in enumerate(offsets)}
        distinct = sorted(lanes)
        length = _run_length(distinct)
        for first in range(0, len(distinct), length):
            run = [lanes[offset] for offset in distinct[first : first + length]]
            start = self.at(address, MEMORY_TYPES[dtype], distinct[first])
            piece = self.extract_element(vector, I32(run[0])) if length == 1 else self.pick(vector, run)
            self.write(start, dtype, piece, None if mask is None else self.pick(mask, run))

    def _read_channels(self, address: Value, dtype: DType, channels: int, pixels: int) -> Value:
        """Load interleaved pixels as one channel after another.

        Each half of a register takes whole pixels. With an odd number of channels, the cells of one channel
        then lie at different places in their halves. Blends gather them, and one cheap shuffle sorts them.
        LLVM alone takes half as many instructions again.
        """
        planes: list[list[Value]] = [[] for _ in range(channels)]
        for first in range(0, pixels, 8):
            halves = self._halves(address, dtype, channels, first)
            loaded = [self._concatenate([self.read(at, dtype, 4) for at in pair]) for pair in halves]
            for channel, plane in enumerate(planes):
                cells = range(channel, 4 * channels, channels)
                blended = self._blend({cell % 4: loaded[cell // 4] for cell in cells})
                plane.append(self.pick(blended, [half + cell % 4 for half in (0, 4) for cell in cells]))
        return self.pick(self._concatenate([x for plane in planes for x in plane]), range(channels * pixels))

    def _write_channels(self, address: Value, dtype: DType, channels: int, vector: Value) -> None:
        """The reverse of `_read_channels`."""
        pixels = lane_count(vector) // channels
        for first in range(0, pixels, 8):
            placed = []
            for channel in range(channels):
                order = sorted(range(8), key=lambda pixel: (pixel // 4, (pixel * channels + channel) % 4))
                placed.append(self.pick(vector, [channel * pixels + first + pixel for pixel in order]))
            for n, pair in enumerate(self._halves(address, dtype, channels, first)):
                blended = self._blend({place: placed[(4 * n + place) % channels] for place in range(4)})
                for half, at in zip((0, 4), pair, strict=True):
                    self.write(at, dtype, self.pick(blended, range(half, half + 4)))

    def _halves(self, address: Value, dtype: DType, channels: int, first: int) -> list[list[Value]]:
        """For the registers that hold 8 pixels from the `first` on, the addresses of their two halves."""
        starts = [[(first + half) * channels + 4 * n for half in (0, 4)] for n in range(channels)]
        return [[self.at(address, MEMORY_TYPES[dtype], start) for start in pair] for pair in starts]

    def _blend(self, sources: dict[int, Value]) -> Value:
        """A vector of 8 lanes. Each of the 4 places in its halves comes from the source for that place."""
        blended = sources[0]
        for source in dict.fromkeys(x for x in sources.values() if x is not blended):
            blended = self.pick(blended, [n + 8 * (sources[n % 4] is source) for n in range(8)], source)
        return blended

    def _transpose(self, rows: list[Value]) -> list[Value]:
        """Transpose 8 rows of 8 in 24 shuffles of one instruction each. LLVM alone takes over 60."""
        for distance, lanes in zip((1, 2, 4), _TRANSPOSE_MASKS, strict=True):
            shift = 4 if distance == 4 else 2
            for first in (row for row in range(8) if not row & distance):
                low, high = rows[first], rows[first + distance]
                rows[first] = self.pick(low, lanes, high)
                rows[first + distance] = self.pick(low, [lane + shift for lane in lanes], high)
        return [rows[row] for row in (0, 2, 1, 3, 4, 6, 5, 7)]

    def _concatenate(self, pieces: list[Value]) -> Value:
        """Join vectors of one length. The result may have spare lanes at its end."""
        while len(pieces) > 1:
            pieces += pieces[-1:] * (len(pieces) % 2)
            both = range(2 * lane_count(pieces[0]))
            pieces = [self.pick(low, both, high) for low, high in zip(pieces[::2], pieces[1::2], strict=True)]
        return pieces[0]


def is_in_rows(offsets: Sequence[int]) -> bool:
    """Whether the lanes are distinct cells, in runs that are worth a masked store each."""
    return len(set(offsets)) == len(offsets) and _run_length(sorted(offsets)) >= min(4, len(offsets)) > 1


def _channels(offsets: Sequence[int], dtype: DType) -> int:
    """The number of interleaved channels that the lanes take one after another, if it is small and odd."""
    channels = offsets[1] if len(offsets) > 1 and dtype.itemsize == 4 else 0
    if channels not in (3, 5, 7) or len(offsets) % (8 * channels):
        return 0
    planes = [cell for channel in range(channels) for cell in range(channel, len(offsets), channels)]
    return channels if list(offsets) == planes else 0


def _run_length(offsets: Sequence[int]) -> int:
    """The length of the equal runs of adjacent cells that sorted offsets fall into."""
    length = next((n for n, offset in enumerate(offsets) if offset != n), len(offsets))
    even = all(offset == offsets[n - n % length] + n % length for n, offset in enumerate(offsets))
    return length if even and len(offsets) % length == 0 else 1
