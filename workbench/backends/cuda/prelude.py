"""The helpers that kernels call, as source text. A generated module gets only those that it uses.

`_INTRINSICS` need the compiler, so the simulator has Python functions of the same names. `PORTABLE` is plain
Python, which the simulator runs as it is and numba compiles.
"""

import re

from workbench.arith.dtypes import DType

_IMPORTS = {
    "math": "import math",
    "CUfunction_attribute": "from cuda.bindings.driver import CUfunction_attribute",
    "ir": "from llvmlite import ir",
    "cuda": "from numba import cuda",
    "driver": "from numba.cuda.cudadrv.driver import driver",
    **dict.fromkeys(("jit", "types"), "from numba.cuda import {}"),
    **dict.fromkeys(("intrinsic", "register_jitable"), "from numba.cuda.extending import {}"),
    **dict.fromkeys(
        ("boolean", "float32", "float64", *(dtype.value for dtype in DType if dtype.is_integer)),
        "from numba.cuda.types import {}",
    ),
}

_INTRINSICS = '''
@intrinsic
def index(typing_context, value):
    """The same integer, known to fit 32 bits, so that arithmetic on it stays narrow."""
    def generate(context, builder, signature, args):
        return builder.zext(context.cast(builder, args[0], value, types.uint32), ir.IntType(64))
    return int64(value), generate

@intrinsic
def below(typing_context, value, limit):
    """A block or thread index, with its range made known to the optimiser."""
    def generate(context, builder, signature, args):
        builder.assume(builder.icmp_unsigned("<", *args))
        return builder.zext(args[0], ir.IntType(64))
    return int64(types.uint32, types.uint32), generate

def _invariant(builder, load):
    load.set_metadata("invariant.load", builder.module.add_metadata([]))
    return load

@intrinsic
def ldg(typing_context, array, at):
    """array[at] through the read-only cache, for an array that this kernel does not write."""
    def generate(context, builder, signature, args):
        data = context.make_array(array)(context, builder, args[0]).data
        value = _invariant(builder, builder.load(builder.gep(data, [args[1]], inbounds=True)))
        return context.data_model_manager[array.dtype].from_data(builder, value)
    return array.dtype(array, int64), generate

def _address(context, builder, signature, args, place, kind):
    """A pointer to `kind` at array[index], where those two are the arguments from `place` on."""
    data = context.make_array(signature.args[place])(context, builder, args[place]).data
    at = context.cast(builder, args[place + 1], signature.args[place + 1], int64)
    return builder.bitcast(builder.gep(data, [at], inbounds=True), kind.as_pointer())

def _wide_access(loads_whole, stores_whole, read_only=False):
    """Move adjacent elements in one access. Registers go one by one, which keeps them off the stack."""
    def typed(typing_context, target, target_at, source, source_at, count):
        if not isinstance(count, types.IntegerLiteral):
            return None
        def generate(context, builder, signature, args):
            itemsize = context.get_abi_sizeof(context.get_data_type(source.dtype))
            size = itemsize * count.literal_value
            register = ir.IntType(8 * min(max(itemsize, 4), size))  # narrow elements share one
            vector = ir.VectorType(register, 8 * size // register.width)
            to, start = (_address(context, builder, signature, args, place, register) for place in (0, 2))
            places = [ir.IntType(32)(k) for k in range(vector.count)]
            if loads_whole:
                value = builder.load(builder.bitcast(start, vector.as_pointer()), align=size)
                value = _invariant(builder, value) if read_only else value
            else:
                value = vector(ir.Undefined)
                for k in places:
                    part = builder.load(builder.gep(start, [k]), align=itemsize)
                    value = builder.insert_element(value, part, k)
            if stores_whole:
                builder.store(value, builder.bitcast(to, vector.as_pointer()), align=size)
            else:
                for k in places:
                    builder.store(builder.extract_element(value, k), builder.gep(to, [k]), align=itemsize)
            return context.get_dummy_value()
        return types.void(target, target_at, source, source_at, count), generate
    return intrinsic(typed)

load_vector = _wide_access(loads_whole=True, stores_whole=False)
ldg_load_vector = _wide_access(loads_whole=True, stores_whole=False, read_only=True)
ldg_copy_vector = _wide_access(loads_whole=True, stores_whole=True, read_only=True)
store_vector = _wide_access(loads_whole=False, stores_whole=True)
copy_vector = _wide_access(loads_whole=True, stores_whole=True)

def _cp_async(cache):
    """Start to copy adjacent elements from global to shared memory, without a stop in registers."""
    def typed(typing_context, target, target_at, source, source_at, count):
        if not isinstance(count, types.IntegerLiteral):
            return None
        def generate(context, builder, signature, args):
            pointers = (_address(context, builder, signature, args, place, ir.IntType(8)) for place in (0, 2))
            addresses = [builder.ptrtoint(pointer, ir.IntType(64)) for pointer in pointers]
            size = count.literal_value * context.get_abi_sizeof(context.get_data_type(source.dtype))
            text = "{ .reg .u64 s, g; cvta.to.shared.u64 s, $0; cvta.to.global.u64 g, $1; "
            text += f"cp.async.{cache}.shared.global [s], [g], {size}; }}"
            function = ir.FunctionType(ir.VoidType(), [ir.IntType(64)] * 2)
            builder.asm(function, text, "l,l,~{memory}", addresses, True)
            return context.get_dummy_value()
        return types.void(target, target_at, source, source_at, count), generate
    return intrinsic(typed)

cp_async_ca = _cp_async("ca")
cp_async_cg = _cp_async("cg")

def _statement(text):
    def generate(context, builder, signature, args):
        builder.asm(ir.FunctionType(ir.VoidType(), []), text, "~{memory}", [], True)
        return context.get_dummy_value()
    return generate

@intrinsic
def cp_async_commit(typing_context):
    """Make a group of the copies that this thread has started since its last one."""
    return types.void(), _statement("cp.async.commit_group;")

@intrinsic
def cp_async_wait(typing_context, pending):
    """Wait for all of this thread's groups but the newest few."""
    if isinstance(pending, types.IntegerLiteral):
        return types.void(pending), _statement(f"cp.async.wait_group {pending.literal_value};")

def _wrapping(operation):
    """numba's own operators let the optimiser assume that an int64 never overflows."""
    def typed(typing_context, a, b):
        def generate(context, builder, signature, args):
            return getattr(builder, operation)(*args)
        return int64(int64, int64), generate
    return intrinsic(typed)

wrapping_add = _wrapping("add")
wrapping_sub = _wrapping("sub")
wrapping_mul = _wrapping("mul")

def _rounded_alone(operation):
    """With an explicit rounding mode, an instruction is never fused with a product."""
    def typed(typing_context, a, b):
        def generate(context, builder, signature, args):
            text = f"{operation}.rn.f{a.bitwidth} $0, $1, $2;"
            function = ir.FunctionType(args[0].type, [arg.type for arg in args])
            return builder.asm(function, text, "=f,f,f" if a == float32 else "=d,d,d", args, False)
        return a(a, a), generate
    return intrinsic(typed)

add_rn = _rounded_alone("add")
sub_rn = _rounded_alone("sub")

def compute_capability():
    return cuda.get_current_device().compute_capability

def _instruction(text, signature, since=(0, 0), otherwise=None):
    """A PTX instruction as a function. A GPU that is older than `since` calls `otherwise` instead."""
    registers = {uint16: "h", uint32: "r", float32: "f", float64: "d"}
    constraints = "=" + ",".join(registers[kind] for kind in (signature.return_type, *signature.args))
    def generate(context, builder, signature, args):
        if otherwise and compute_capability() < since:
            compiled = context.compile_subroutine(builder, otherwise, signature, caching=False)
            return context.call_internal(builder, compiled.fndesc, signature, args)
        function = ir.FunctionType(context.get_value_type(signature.return_type), [arg.type for arg in args])
        return builder.asm(function, text, constraints, args, side_effect=False)
    def unary(typing_context, a):
        return signature, generate
    def binary(typing_context, a, b):
        return signature, generate
    def ternary(typing_context, a, b, c):
        return signature, generate
    return intrinsic((unary, binary, ternary)[len(signature.args) - 1])

@intrinsic
def to_bits(typing_context, value):
    def generate(context, builder, signature, args):
        return builder.bitcast(args[0], ir.IntType(32))
    return uint32(float32), generate

@intrinsic
def from_bits(typing_context, bits):
    def generate(context, builder, signature, args):
        return builder.bitcast(args[0], ir.FloatType())
    return float32(uint32), generate

@intrinsic
def select(typing_context, test, a, b):
    """a if test else b, with both computed. The optimiser would branch around inline PTX."""
    def generate(context, builder, signature, args):
        return builder.select(*args)
    return a(boolean, a, a), generate

def _round_to_bfloat16(x):
    """To the nearest, ties to even."""
    bits = int64(to_bits(x))
    return uint16(0x7FFF if x != x else (bits + 0x7FFF + (bits >> 16 & 1)) >> 16)

from_bfloat16 = _instruction("mov.b32 $0, {0, $1};", float32(uint16))
from_float16 = _instruction("cvt.f32.f16 $0, $1;", float32(uint16))
to_float16 = _instruction("cvt.rn.f16.f32 $0, $1;", uint16(float32))
to_bfloat16 = _instruction("cvt.rn.bf16.f32 $0, $1;", uint16(float32), (8, 0), _round_to_bfloat16)
rint_float32 = _instruction("cvt.rni.f32.f32 $0, $1;", float32(float32))
rint_float64 = _instruction("cvt.rni.f64.f64 $0, $1;", float64(float64))

@intrinsic
def load_pair(typing_context, array, at):
    """array[at] and array[at + 1] in one register, the first in its low half."""
    def generate(context, builder, signature, args):
        return builder.load(_address(context, builder, signature, args, 0, ir.IntType(32)), align=2)
    return uint32(array, int64), generate

@intrinsic
def store_pair(typing_context, array, at, value):
    def generate(context, builder, signature, args):
        builder.store(args[2], _address(context, builder, signature, args, 0, ir.IntType(32)), align=2)
        return context.get_dummy_value()
    return types.void(array, int64, uint32), generate

pair = _instruction("mov.b32 $0, {$1, $2};", uint32(uint16, uint16))

_permute_bytes = _instruction("prmt.b32 $0, $1, 0, $2;", float32(uint32, uint32))

@register_jitable
def from_bfloat16x2(value, half):
    """The low half or the high half of a pair: its two bytes, above two bytes of zero."""
    return _permute_bytes(value, uint32(0x3244 if half else 0x1044))

def _sign_bits(operation, mask):
    """Change the signs of both halves of a pair."""
    def typed(typing_context, value):
        def generate(context, builder, signature, args):
            return getattr(builder, operation)(args[0], ir.IntType(32)(mask))
        return uint32(uint32), generate
    return intrinsic(typed)

neg_pair = _sign_bits("xor", 0x80008000)
abs_pair = _sign_bits("and_", 0x7FFF7FFF)

to_float16x2 = _instruction(
    "cvt.rn.f16x2.f32 $0, $2, $1;",  # its first operand goes to the high half
    uint32(float32, float32), (8, 0), lambda low, high: pair(to_float16(low), to_float16(high)))

to_bfloat16x2 = _instruction(
    "cvt.rn.bf16x2.f32 $0, $2, $1;",  # its first operand goes to the high half
    uint32(float32, float32), (8, 0), lambda low, high: pair(to_bfloat16(low), to_bfloat16(high)))

add_float16x2 = _instruction("add.rn.f16x2 $0, $1, $2;", uint32(uint32, uint32))
sub_float16x2 = _instruction("sub.rn.f16x2 $0, $1, $2;", uint32(uint32, uint32))
mul_float16x2 = _instruction("mul.rn.f16x2 $0, $1, $2;", uint32(uint32, uint32))

def _fma_in_float32(a, b, c):
    """It is only right where b is 1 or -1, or c is -0, so that there is just one operation to round."""
    low = from_bfloat16(uint16(a)) * from_bfloat16(uint16(b)) + from_bfloat16(uint16(c))
    high = from_bfloat16(uint16(a >> 16)) * from_bfloat16(uint16(b >> 16)) + from_bfloat16(uint16(c >> 16))
    return to_bfloat16x2(low, high)

_fma_bfloat16x2 = _instruction(
    "fma.rn.bf16x2 $0, $1, $2, $3;", uint32(uint32, uint32, uint32), (8, 0), _fma_in_float32)

add_bfloat16x2 = _instruction(
    "add.rn.bf16x2 $0, $1, $2;", uint32(uint32, uint32), (9, 0),
    lambda a, b: _fma_bfloat16x2(a, uint32(0x3F803F80), b))  # a * 1 + b

sub_bfloat16x2 = _instruction(
    "sub.rn.bf16x2 $0, $1, $2;", uint32(uint32, uint32), (9, 0),
    lambda a, b: _fma_bfloat16x2(b, uint32(0xBF80BF80), a))  # b * -1 + a

mul_bfloat16x2 = _instruction(
    "mul.rn.bf16x2 $0, $1, $2;", uint32(uint32, uint32), (9, 0),
    lambda a, b: _fma_bfloat16x2(a, b, uint32(0x80008000)))  # a * b + -0, which keeps the sign of a zero

def allow_shared_memory(kernel, size, *arguments):
    """A GPU gives a block more than 48 KiB only on request, for which numba has no call of its own."""
    compiled = kernel.compile(tuple(map(kernel.typeof_pyval, arguments)))
    attribute = CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
    handle = compiled.library.get_cufunc().handle
    driver.cuKernelSetAttribute(attribute, size, handle, cuda.get_current_device().id)

@register_jitable
def shuffle_xor(value, mask):
    return cuda.shfl_xor_sync(0xFFFFFFFF, value, mask)
'''

PORTABLE = '''
def maximum(a, b):
    """Unlike max, it keeps a NaN."""
    return a if a > b or a != a else b

def minimum(a, b):
    """Unlike min, it keeps a NaN."""
    return a if a < b or a != a else b

def divide_down(a, b):
    return 0 if b == 0 else -a if b == -1 else a // b

def remainder_down(a, b):
    return 0 if b == 0 or b == -1 else a % b

def divide_up(a, b):
    return divide_down(a, b) + (1 if remainder_down(a, b) != 0 else 0)

def divide_toward_zero(a, b):
    return divide_down(a, b) if (a < 0) == (b < 0) else divide_up(a, b)

def remainder_toward_zero(a, b):
    return 0 if b == 0 or b == -1 else a - divide_toward_zero(a, b) * b

def divide_unsigned(a, b):
    return uint64(a // b if b != 0 else b)

def remainder_unsigned(a, b):
    return uint64(a % b if b != 0 else b)

def divide_unsigned_up(a, b):
    return divide_unsigned(a, b) + uint64(remainder_unsigned(a, b) != 0)

def gcd(a, b):
    while b != 0:
        a, b = b, remainder_down(a, b)
    return abs(a)

def gcd_unsigned(a, b):
    while b != 0:
        a, b = b, remainder_unsigned(a, b)
    return a

def halves(number):
    return uint64(uint32(number)), uint64(number) >> uint64(32)

def philox(seed, subsequence, offset, word):
    """One word of Philox4x32-10, with the counter laid out as in nvFuser and cuRAND."""
    key0, key1 = halves(seed)
    a, b = halves(offset)
    c, d = halves(subsequence)
    for _ in range(10):
        low0, high0 = halves(a * uint64(0xD2511F53))
        low1, high1 = halves(c * uint64(0xCD9E8D57))
        a, b, c, d = high1 ^ b ^ key0, low1, high0 ^ d ^ key1, low0
        key0, key1 = halves(key0 + uint64(0x9E3779B9))[0], halves(key1 + uint64(0xBB67AE85))[0]
    return int64(a if word == 0 else b if word == 1 else c if word == 2 else d)

def shl(a, count):
    return a << count if 0 <= count < 64 else 0

def shr(a, count):
    return a >> (count if 0 <= count < 64 else 63)

def divide_by_power_of_two(a, count):
    return uint64(a) >> uint64(count) if 0 <= count < 64 else uint64(0)

def to_int32(x):
    """It saturates, and NaN gives 0. The optimiser takes a bare int32(x) that does not fit as undefined."""
    if abs(x) < 2147483648.0:
        return int32(x)
    return int32(2147483647 if x > 0 else -2147483648 if x < 0 else 0)

def to_int64(x):
    """It saturates, and NaN gives 0."""
    if abs(x) < 9223372036854775808.0:
        return int64(x)
    return int64(9223372036854775807 if x > 0 else -9223372036854775807 - 1 if x < 0 else 0)

def to_uint64(x):
    """It saturates, but a negative number wraps, as it does into the other unsigned types."""
    if x >= 18446744073709551616.0:
        return uint64(18446744073709551615)
    return uint64(x) if x >= 0 else uint64(to_int64(x))

def to_53_bits(n):
    """A float64 has no room for the lowest 11 bits of a large integer, so one bit stands for them all."""
    if abs(float64(n)) < 9007199254740992.0 or n & uint16(2047) == 0:
        return float64(n)
    return float64(n >> uint8(11) | uint8(1)) * 2048.0

def to_odd_float32(x):
    """Toward zero, with the last bit set if it is inexact, so that rounding to 16 bits next does no harm."""
    nearest = float32(x)
    if nearest == x:
        return nearest
    return from_bits(uint32(int64(to_bits(nearest)) - (1 if abs(nearest) > abs(x) else 0) | 1))

def to_float8(x, mantissa_bits, bias, largest):
    """To the nearest, ties to even, saturating at the largest finite value. Few GPUs have an instruction."""
    if x != x:
        return uint8(0x7F)
    size, dropped = min(abs(x), float32(largest)), 23 - mantissa_bits
    if size < 2.0 ** (1 - bias):
        code = int64(rint_float32(size * float32(2.0 ** (bias + mantissa_bits - 1))))
    else:
        bits = int64(to_bits(size)) - ((127 - bias) << 23)
        code = (bits + (1 << dropped - 1) - 1 + (bits >> dropped & 1)) >> dropped
    return uint8(code | int64(to_bits(x)) >> 24 & 0x80)

def to_float8_e4m3fn(x):
    return to_float8(x, 3, 7, 448.0)

def to_float8_e5m2(x):
    return to_float8(x, 2, 15, 57344.0)

def from_float8_e4m3fn(code):
    """Its bits are those of a float16 that is 256 times smaller."""
    bits = (int64(code) & 0x80) << 8 | (int64(code) & 0x7F) << 7
    return float32(math.nan) if int64(code) & 0x7F == 0x7F else from_float16(uint16(bits)) * float32(256.0)

def from_float8_e5m2(code):
    """It is the upper half of a float16."""
    return from_float16(uint16(int64(code) << 8))

def remainder_floats(a, b):
    rest = math.fmod(a, b)
    return rest + b if rest != 0 and (rest < 0) != (b < 0) else rest

def divide_floats_down(a, b):
    if b == 0:
        return a / b
    rest = math.fmod(a, b)
    return math.floor((a - rest) / b + (-0.5 if rest != 0 and (rest < 0) != (b < 0) else 0.5))
'''


def _definitions(text: str, decorator: str = "") -> dict[str, str]:
    """Each top-level function or assignment in the text, by the name that it defines."""
    found = re.finditer(r"^(?:@\w+\n)?(?:def )?(\w+).*(?:\n .*)*", text, re.MULTILINE)
    return {match[1]: decorator + match[0] for match in found}


_HELPERS = _definitions(_INTRINSICS) | _definitions(PORTABLE, "@register_jitable\n")
MODULE_NAMES = frozenset([*_IMPORTS, *_HELPERS])  # a kernel must not hide these
HELPERS_HEADING = "# Helpers. numba compiles a kernel at its first launch, so they may come after it."


def _words(text: str) -> set[str]:
    code = re.sub(r'""".*?"""|#[^\n]*', "", text, flags=re.DOTALL)
    return set(re.findall(r"(?<![\w.])\w+", code))


def imports_and_helpers(kernels: str) -> tuple[str, str]:
    """What must stand before the kernels and after them, so that the module runs on its own."""
    needed, helpers = _words(kernels), list[str]()
    for name, block in reversed(_HELPERS.items()):
        if name in needed:
            helpers.insert(0, block)
            needed |= _words(block)
    lines: dict[str, list[str]] = {}
    for name in (name for name in _IMPORTS if name in needed):
        lines.setdefault(_IMPORTS[name], []).append(name)
    imports = "\n".join(line.format(", ".join(names)) for line, names in lines.items())
    return imports, "\n\n\n".join([HELPERS_HEADING, *helpers]) if helpers else ""
