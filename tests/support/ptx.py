"""Runs the linked PTX of small kernels, an instruction at a time, as the PTX manual defines each.

numba's simulator runs the Python source, so it never sees the prelude's intrinsics or its inline PTX.
This knows only the instructions that the tests' kernels need, and refuses any other. Every access is checked
for its bounds and its alignment, and an asynchronous copy lands as late as it may.
"""

import itertools
import math
import operator
import re

import ml_dtypes
import numpy as np

from workbench.backends.cuda.compiled import CudaModule, cuda_module
from workbench.backends.cuda.naming import labels_of
from workbench.backends.cuda.source import kernel_parameters
from workbench.backends.runtime.call import lower_call

FLOATS = {"f16": np.float16, "bf16": ml_dtypes.bfloat16, "f32": np.float32, "f64": np.float64}
ARITHMETIC = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "abs", "xor")},
    **{"and": operator.and_, "or": operator.or_, "not": operator.invert, "min": min, "max": max},
    **{"shl": lambda a, b: a << min(b, 64), "shr": operator.rshift},
    **dict.fromkeys(("mad", "fma"), lambda a, b, c: a * b + c),
}
SHARED = 1 << 20  # where shared memory starts, as a shared and as a generic address


def instructions(ptx):
    """The text of each instruction, without directives, labels or comments."""
    return [text for text in _statements(ptx) if not text.endswith(":")]


def _statements(ptx):
    code = re.sub(r"//.*", "", ptx)
    bodies = "".join(entry.partition("\n{")[2] for entry in code.split(".entry")[1:])
    texts = (text.strip().lstrip("{} \t\n") for text in re.split(r";|(?<=:)\n", bodies))
    return [text for text in texts if text and not text.startswith(".")]


def run_ptx(f, inputs, target=(9, 0)):
    """The outputs of a fusion with no scalars, and the PTX for `target` that gave them."""
    call, lowered = lower_call(f._call(inputs))
    module = cuda_module(lowered)
    if module.target != target:
        module = CudaModule(lowered.program, labels_of(lowered.state), target)
    program = module.program
    arrays = [array.copy() for array in call.host_buffers(program)]
    memory = {(place + 1) << 32: array.view(np.uint8) for place, array in enumerate(arrays)}
    addresses = dict(zip(program.buffers, memory, strict=True))
    for kernel, ptx in zip(program.kernels, module.ptx, strict=True):
        # numba passes an array as two unused pointers, then its size, itemsize, data, shape and stride.
        fields = (
            (0, 0, b.size, b.dtype.itemsize, addresses[b], b.size, b.dtype.itemsize)
            for b in kernel_parameters(program, kernel)
        )
        parameters = dict(zip(re.findall(r"\.param \.\w+ (\w+)", ptx), itertools.chain(*fields), strict=True))
        for block in np.ndindex(kernel.launch.grid):
            _run_block(ptx, kernel.launch.block, parameters | _indices("ctaid", block), memory)
    return call.outputs(program, arrays), "\n".join(module.ptx)


def _indices(name, values):
    return {f"%{name}.{axis}": value for axis, value in zip("xyz", values, strict=True)}


def _run_block(ptx, shape, known, memory):
    """Each thread runs to its next barrier or shuffle, and then gets what all the threads offered there."""
    shared = dict(enumerate(re.findall(r"\.shared \.align \d+ \.b8 (\w+)\[(\d+)\]", ptx), 1))
    known = known | {name: place * SHARED for place, (name, _) in shared.items()}
    memory = memory | {
        place * SHARED: np.full(int(size), 0xFF, np.uint8) for place, (_, size) in shared.items()
    }
    code = _statements(ptx)
    places = [place[::-1] for place in np.ndindex(shape[::-1])]
    threads = [_Thread(known | _indices("tid", at), memory, lane).run(code) for lane, at in enumerate(places)]
    offered = None
    with np.errstate(all="ignore"):
        while offered is None or any(value is not None for value in offered):
            offered = [_resumed(thread, offered) for thread in threads]


def _resumed(thread, offered):
    try:
        return thread.send(offered)
    except StopIteration:
        return None


def _width(kind):
    return 1 if kind == "pred" else int(re.search(r"\d+", kind)[0]) * (2 if kind.endswith("x2") else 1)


def _number(bits, kind):
    width = _width(kind)
    bits &= (1 << width) - 1
    if kind in FLOATS:
        return float(np.array(bits, f"u{width // 8}").view(FLOATS[kind]))
    return bits - (bits >> width - 1 << width) if kind[0] == "s" else bits


def _bits(number, kind):
    """A float is rounded once, to the nearest and ties to even."""
    if kind not in FLOATS:
        return int(number) & (1 << _width(kind)) - 1
    if math.isfinite(number):
        limits = ml_dtypes.finfo(FLOATS[kind])
        step = 2.0 ** (max(math.frexp(number)[1] - 1, limits.minexp) - limits.nmant)
        number = np.rint(number / step) * step
    return int(np.array(number).astype(FLOATS[kind]).view(f"u{_width(kind) // 8}"))


class _Thread:
    def __init__(self, registers, memory, lane):
        self.registers, self.memory, self.lane = registers, memory, lane
        self.groups = [[]]  # of asynchronous copies; the last is not committed yet

    def run(self, code):
        at = 0
        while True:
            text, at = code[at], at + 1
            if text.endswith(":"):
                continue
            negated, guard, name, rest = re.fullmatch(
                r"(?:@(!?)(\S+)\s+)?(\S+)\s*(.*)", text, re.DOTALL
            ).groups()
            if guard and self.registers[guard] == bool(negated):
                continue
            words, operands = name.split("."), re.findall(r"\{[^}]*\}|[^,\s]+", rest)
            if name == "ret":
                return
            if words[0] == "bra":
                at = code.index(f"{operands[0]}:")
            elif words[0] in ("bar", "barrier"):
                yield 0
            elif words[:3] == ["shfl", "sync", "bfly"]:
                offered = yield self.value(operands[1])
                self.registers[operands[0].split("|")[0]] = offered[self.lane ^ self.value(operands[2])]
            else:
                self.execute(words, operands)

    def value(self, operand):
        if operand[:2] in ("0f", "0d"):
            return int(operand[2:], 16)
        return int(operand, 0) if operand[0] in "-0123456789" else self.registers[operand]

    def cells(self, operand, size):
        address = sum(map(self.value, operand.strip("[]").split("+"))) % 2**64
        start = max(start for start in self.memory if start <= address)
        assert address % size == 0, f"a misaligned access of {size} bytes"
        assert address + size <= start + self.memory[start].size, "an access out of bounds"
        return self.memory[start][address - start : address - start + size]

    def execute(self, words, operands):
        kind, count = words[-1], int(next((word[1] for word in words if re.fullmatch(r"v\d", word)), 1))
        match words:
            case ["ld", "param", _]:
                self.registers[operands[0]] = self.registers[operands[1].strip("[]")]
            case ["ld", "global" | "shared", *_]:
                items = self.cells(operands[1], count * _width(kind) // 8).view(f"u{_width(kind) // 8}")
                self.registers.update(zip(_items(operands[0]), items.tolist(), strict=True))
            case ["st", "global" | "shared", *_]:
                items = self.cells(operands[0], count * _width(kind) // 8).view(f"u{_width(kind) // 8}")
                items[:] = [self.value(item) % 2 ** _width(kind) for item in _items(operands[1])]
            case ["cp", "async", "ca" | "cg", "shared", "global"]:
                self.groups[-1].append([self.cells(side, int(operands[2])) for side in operands[:2]])
            case ["cp", "async", "commit_group"]:
                self.groups.append([])
            case ["cp", "async", "wait_group"]:
                while len(self.groups) > int(operands[0]) + 1:
                    for target, source in self.groups.pop(0):
                        target[:] = source
            case ["mov", _]:
                self.move(*map(_items, operands), _width(kind))
            case _:
                self.registers[operands[0]] = _computed(words, list(map(self.value, operands[1:])))

    def move(self, targets, sources, width):
        """The first item of a vector is the lowest part of the whole."""
        step = width // len(sources)
        whole = sum(self.value(source) % 2**step << step * place for place, source in enumerate(sources))
        step = width // len(targets)
        self.registers.update(
            {target: (whole >> step * place) % 2**step for place, target in enumerate(targets)}
        )


def _items(operand):
    return re.findall(r"[^{},\s]+", operand)


def _computed(words, values):
    kind = words[-1]
    match words:
        case ["cvta", *_]:
            return values[0]
        case ["selp", _]:
            return values[0] if values[2] else values[1]
        case ["prmt", "b32"]:
            source = (values[0] % 2**32 | values[1] << 32).to_bytes(8, "little")
            assert not values[2] & 0x8888, "a selector that repeats a sign"
            return int.from_bytes(bytes(source[values[2] >> 4 * place & 7] for place in range(4)), "little")
        case ["cvt", "rn", "f16x2" | "bf16x2" as pair, "f32"]:
            high, low = (_bits(_number(value, kind), pair[:-2]) for value in values)
            return high << 16 | low
        case ["cvt", "rn", target, _] | ["cvt", target, _]:
            return _bits(_number(values[0], kind), target)
        case ["setp", test, _]:
            a, b = (_number(value, kind) for value in values)
            is_unordered = a != a or b != b
            if test in ("nan", "num"):
                return is_unordered == (test == "nan")
            return test.endswith("u") if is_unordered else getattr(operator, test[:2])(a, b)
        case ["bfe", "u32" | "u64"]:
            return (values[0] >> values[1]) % 2 ** values[2]
        case ["bfi", _]:
            field = (2 ** values[3] - 1 << values[2]) % 2 ** _width(kind)
            return values[0] << values[2] & field | values[1] & ~field
        case ["mul", "wide" | "hi" as part, _]:
            product = _number(values[0], kind) * _number(values[1], kind)
            return product % 4 ** _width(kind) if part == "wide" else _bits(product >> _width(kind), kind)
        case [name, "rn", "f16x2" | "bf16x2"]:
            low, high = (
                _computed([name, kind[:-2]], [value >> shift for value in values]) for shift in (0, 16)
            )
            return high << 16 | low
        case [name, _] | [name, "rn" | "lo", _] if name in ARITHMETIC:
            return _bits(ARITHMETIC[name](*(_number(value, kind) for value in values)), kind)
    raise NotImplementedError(".".join(words))
