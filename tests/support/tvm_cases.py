"""Small TVM programs, one for each operation and choice of types.

The real TVM's answers are in `data/tvm_answers.jsonl`, which `record_tvm.py` writes.
"""

from typing import NamedTuple

from support.edge_values import FLOATS, LENGTH, TYPES, each, indexed, inputs_of
from support.paths import DATA

ANSWERS = DATA / "tvm_answers.jsonl"


class Case(NamedTuple):
    """`form` is "te" or "script" for a formula of elements, and "tensor" for a formula of whole tensors."""

    form: str
    formula: str
    types: tuple[str, ...]

    def inputs(self):
        return inputs_of(self.formula, self.types)

    def text(self):
        """It defines `func`. TVMScript stores float64, in which a formula of the wrong type still shows."""
        inputs = {name: f"{x.shape}, '{x.dtype}'" for name, x in self.inputs().items()}
        element = indexed(self.formula, "[i]")
        if self.form == "script":
            buffers = "".join(f"{name}: T.Buffer({kind}), " for name, kind in inputs.items())
            return (
                f"@T.prim_func(s_tir=True)\ndef func({buffers}out: T.Buffer(({LENGTH},), 'float64')):\n"
                f"    for i in range({LENGTH}):\n        out[i] = T.Cast('float64', {element})\n"
            )
        made = f"te.compute(({LENGTH},), lambda i: {element})" if self.form == "te" else self.formula
        lines = [f"{name} = te.placeholder({kind}, name='{name}')" for name, kind in inputs.items()]
        lines += ["k = te.reduce_axis((0, 4), name='k')", f"out = {made}"]
        return "\n".join([*lines, f"func = te.create_prim_func([{', '.join([*inputs, 'out'])}])\n"])


OPERATORS = "+ - * / // % < <= > >= == != & | ^"
MATHS = (
    "exp log log2 log10 sqrt rsqrt erf sigmoid sin cos tan asin acos atan sinh cosh tanh "
    "asinh acosh floor ceil trunc round abs isnan isinf isfinite bitwise_not"
)
DIVISIONS = "truncdiv truncmod floordiv floormod ceildiv"
NODES = "Add Sub Mul Div Mod FloorDiv FloorMod Min Max LT LE GT GE EQ NE And Or"
BROADCASTING = (
    "add subtract multiply divide floor_divide mod floor_mod maximum minimum power less less_equal greater "
    "greater_equal equal not_equal logical_and logical_or logical_xor bitwise_and bitwise_or bitwise_xor"
)
_OF_ELEMENTS = [
    *each("a {} b", OPERATORS),
    *each("a {} {}", OPERATORS, "3 -3 300 0.3"),
    *each("{} {} b", "100 0.1", "- / // % < & |"),
    *each("a {} {}", "<< >>", "c 3"),
    *each("{} {} c", "1 100", "<< >>"),
    *each("a {} {}", "+ & <", "True 2147483648 4294967295"),
    *each("{}a", "- ~"),
    *each("(a {} 100) // 3", "+ - *"),
    "(a << 4) >> 4",
    "(a + i) * 3",
    "a & i",
    "a * 1e39",
    "a * 1e-50",
]
_FUNCTIONS = [
    *each("T.{}(a)", f"{MATHS} exp2 exp10 log1p nearbyint"),
    *each("T.{}(a, {})", f"{DIVISIONS} min max pow bitwise_and bitwise_xor", "b 3"),
    *each("T.{}(a, {})", "shift_left shift_right", "c 3"),
    *each("T.{}(a, 0.1)", "min max pow"),
    "T.pow(2, a)",
    "T.atanh(a * 0.5)",
    *each("T.{}(a, s)", "atan2 hypot"),
    "T.hypot(a * T.const(1e30, 'float32'), a * T.const(1e30, 'float32'))",
    *each("T.{}(a, b)", NODES),
    "T.Not(a)",
    *each("T.{}(i < 6, a, {})", "if_then_else Select", "b 0 0.1"),
    "T.if_then_else(a, 1, 2)",
    *each("T.Cast('{}', s)", " ".join(TYPES)),
    *each("T.Cast('{}', a)", " ".join(["bool", *FLOATS])),
]
_POOLS = "'max' 'avg'"
FORMULAS = {
    "te": [
        *_OF_ELEMENTS,
        *(formula.replace("T.", "tirx.") for formula in _FUNCTIONS),
        *each("te.{}(a, b)", "div indexdiv indexmod all any"),
        *each("te.if_then_else(i < 6, s, te.{}(s.dtype))", "min_value max_value"),
        *each("te.max(a, te.const({}, a.dtype))", "3 -3 300 2.7"),
        *each("(s.astype('int32') - 3).astype('{}')", "bool int8 uint8 uint64"),
        "te.min(a, tirx.infinity(a.dtype))",
        "a + tirx.IntImm('int8', 300)",
        "a + te.const(16777217, 'float32').astype('float64')",
        "a * te.const(0.1, 'float16')",
        *each("a * {}.const(2.5)", "te tirx"),
        "a + (te.const(1, 'int8') << 7)",
        "a + (te.const(200, 'uint8') + te.const(100, 'uint8'))",
    ],
    "script": [
        *_OF_ELEMENTS,
        *each("T.{}(a, {})", "min max floordiv bitwise_and pow", "b 3 0.1"),
        *each("T.if_then_else(i < 6, a, {})", "b 0 0.1"),
        *each("a {} b", "and or"),
        *each("a + T.{}({})", "int8 uint8 int64 float16 float32 bool", "1 300"),
        "not a",
        "a if i < 6 else b",
        "a if i < 6 else 0.1",
    ],
    "tensor": [
        *each("topi.{}(a)", f"{MATHS} negative identity logical_not nn.relu"),
        *each("topi.{}(a, {})", BROADCASTING, "b 3 0.75"),
        *each("topi.{}(100, b)", "subtract divide bitwise_and"),
        *each("topi.{}(a, {})", "left_shift right_shift", "c 3"),
        *each("a {} {}", "+ - * /", "b 3 0.1"),
        *each("{}(m, v)", "topi.add topi.nn.add topi.multiply"),
        "-a",
        "s.astype('int8')",
        "topi.cast(s, 'uint16')",
        "topi.where(a, a, b)",
        "topi.elemwise_sum([m, n, m])",
        *each("topi.clip(a, {})", "1,7 -3,300 0.5,2.5"),
        *each("topi.nn.leaky_relu(a, {})", "0.1 2"),
        *each("topi.full_like(a, {})", "3 -3 300 2.7"),
        *each("topi.add(a, topi.full((12,), a.dtype, {}))", "3 0.1"),
        *each("topi.{}(m, {})", "sum prod max min argmax argmin", "None 1 (0,),True"),
        "topi.sum(m, [])",
        *each("topi.{}(topi.cast(topi.greater(m, 3), 'int8'), 1, False, {})", "argmax argmin", "True False"),
        *each("te.compute((3,), lambda i: te.{}(m[i, k], k))", "sum max min"),
        "te.compute((3,), lambda i: te.sum(m[i, k] * n[i, k], k))",
        *each("topi.matmul(m, n, {})", "True,False False,True"),
        *each("topi.nn.dense(m, n{})", ", ,u ,u,'int32' ,None,'float32' ,v"),
        *each("topi.nn.matmul(m, n, {})", "transpose_a=True transpose_b=True None"),
        *each("topi.nn.batch_matmul(p, q{})", ", ,out_dtype='int32' ,transpose_a=True,transpose_b=False"),
        *each(
            "topi.nn.{}(x, w, {}, 1)", "conv2d conv2d_nchw conv2d_nhwc", "1,0 2,1 1,'SAME' (1,2),(0,1,1,0)"
        ),
        *each("topi.nn.conv2d(x, w, 2, 1, 1, {})", "'NHWC' 'NHWC','OHWI' out_dtype='int32'"),
        "topi.nn.conv2d_nhwc(x, w, 1, 0, 1, None)",
        "topi.nn.conv2d_hwcn(topi.transpose(x, (1, 2, 3, 0)), w, 1, 0, 1)",
        "topi.nn.conv2d_nchw(x, w, 2, 1, 2)",
        *each("topi.nn.depthwise_conv2d_{}(x, {}, 1, 0, 1)", "nchw nhwc", "w d"),
        *each("topi.nn.depthwise_conv2d_nhwc(x, w, 1, 0, 1, {})", "'HWIO' 'HWOI','int32'"),
        *each("topi.nn.pool2d(x, (2, 2), (1, 2), (1, 1), {}, {})", "(0,0,0,0) (1,0,0,1)", _POOLS),
        *each("topi.nn.global_pool(x, {}, {})", _POOLS, "'NCHW' 'NHWC'"),
        *each("topi.nn.adaptive_pool(x, (1, 2), {})", _POOLS),
        *each("topi.nn.{}(m, {})", "softmax log_softmax", "0 -1"),
        *each("topi.nn.layer_norm(m, v, {}, [1])", "v None"),
        "topi.nn.layer_norm(m, n, n, [1, 0], 0.1)",
        *each("topi.nn.rms_norm(m, {})", "v,[1] v,[-1],0.1"),
        *each("topi.nn.pad(m, (0, 1), {})", "None (1,0),-3 (1,0),2.7 (0,-1) (1,0),tirx.const(0.5)"),
        *each("topi.nn.dilate(m, (2, 1), {})", "0 2.7"),
        *each("topi.concatenate([m, n], {})", "0 -1"),
        *each("topi.take(m, topi.cast(v, 'int32'), {}, mode={})", "None 0 -1", "'clip' 'wrap'"),
        *each("topi.take(a, c{})", ", ,0,0,'clip' ,mode='wrap'"),
        *each(
            "topi.strided_slice(m, {})", "[1],[9] [0,-1],[2,0],[1,-2] [1],[3],[1],[1] [2,3],[-9,-9],[-1,-1]"
        ),
        *each("topi.split(m, {}, 1)[1]", "2 [1,3] 3 [3,1]"),
        *each("topi.reshape(m, {})", "(2,6) (12,) (2,5)"),
        *each("topi.transpose(p, {})", "None (1,-1,0) (0,0,1)"),
        *each("topi.squeeze(x, {})", "None 0 1 []"),
        *each("topi.expand_dims(m, {})", "0 -1,2"),
        *each("topi.broadcast_to(m, {})", "(2,3,4) (1,4) (4,)"),
        "topi.nn.flatten(p)",
    ],
}
