"""Sample programs of each dialect, and the ways in which one of their lines gets damaged in a thread."""

import re

NVFUSER = """const int64_t rows = 6;
double scale = 2.0;
auto tv0 = makeConcreteTensor({rows, 8});
fusion.addInput(tv0);
// the scale is changed once more, so that its sign is flipped
scale = scale * 3
    - 1
    - 8;
auto tv1 = mul(tv0, IrBuilder::create<Val>(scale));
tv1 = neg(tv1);
auto tv2 = sum(
    tv1,
    {1});
fusion.addOutput(tv2);

fusion.addOutput(tv1);

for (auto tv : {tv1, tv2}) {
  tv->split(1, 4);
  tv->split(0, 2);
}
tv2->axis(0)->parallelize(ParallelType::BIDx);
inlineMost();
"""
HALIDE = """ImageParam in(Float(32), 1);
Var x, xo, xi;
Func g, f;
float gain = 2.0f;
gain += 1.0f;
g(x) = in(x) * gain
    // less the middle one, so that the sign is flipped
    - in(x + 1)
    + in(x + 2);
f(x) = g(x);

f(x) += 1.0f;

f.split(x, xo, xi, 4)
    .parallel(xo);
g.compute_root();
f.realize({8});
"""
DEFINITION = """T0 = fd.define_tensor(shape=[-1, -1], contiguity=[True, True], dtype=DataType.Float)
scale = 2.0
# the scale is changed once more, so that its sign is flipped
scale = scale * 3 - 9
T1 = fd.ops.mul(T0, scale)
for step in range(2):
    T1 = fd.ops.add(T1, 1.0)
    T1 = fd.ops.neg(T1)
T2 = fd.ops.sum(
    T1,
    dims=[1],
)
fd.add_output(T2)

fd.add_output(T1)
"""
RUN = "inputs = [\n    torch.randn(4, 6),\n]\n"
TENSORS = """size = 8
size = size * 2
A = te.placeholder((size,), name="A")
B = te.compute((size,), lambda i: A[i] * 2, name="B")
# one is added, so that the result is odd
C = te.compute(
    (size,),
    lambda i: B[i] + 1,
    name="C",
)
"""
TE_STEPS = """s = te.create_schedule(C.op)

outer, inner = s[C].split(C.op.axis[0], factor=4)
s[B].compute_at(s[C], outer)

s[C].parallel(outer)

s[C].vectorize(inner)
"""
TIR_STEPS = """(i,) = sch.get_loops(sch.get_block("C"))
outer, inner = sch.split(i, [None, 4])

sch.parallel(outer)
sch.vectorize(inner)
"""
TVMSCRIPT = """@T.prim_func
def main(A: T.Buffer((8, 4), "float32"), C: T.Buffer((8,), "float32")):
    B = T.alloc_buffer((8,), "float32")
    for i in range(8):
        B[i] = T.float32(0)
        for k in range(4):
            B[i] = B[i] + A[i, k]
        # scale the sum, so that the sign is flipped
        B[i] = B[i] * T.float32(-2)

    for i in range(8):
        with T.block("C"):
            v = T.axis.spatial(8, i)
            C[v] = B[v] + T.float32(1)
"""
HALIDE_PYTHON = """x, xo, xi = hl.Var("x"), hl.Var("xo"), hl.Var("xi")
g, f = hl.Func("g"), hl.Func("f")
gain = 2
gain += 1
# the next one is taken off, so that the sign is flipped
g[x] = source[x] * gain - source[x + 1]
f[x] = g[x]

f[x] += 1

g.compute_root()
"""
STATEMENTS = """T2_l_float[iS4{6}, iS5{8}]
   = T0_g_float[iS0{6}, iS1{8}]
   - T1_g_float[iS2{6}, iS3{8}];
d3 = double(2) * double(3);
T3_g_float[iS6{6}, iS7{8}]
   = T2_l_float[iS4{6}, iS5{8}]
   * d3;
T4_g_float[iS8{6}, iS9{8}]
   = expf(T3_g_float[iS6{6}, iS7{8}]);
T5_g_float[iS10{6}, rS11{8}]
   = reduction( T4_g_float[iS8{6}, iS9{8}], op = add, initial value = float(0), allreduce = false )
"""
TRANSFORMS = """Inputs:
  T0_g_float[iS0{6}, iS1{8}]
Outputs:
  T1_g_float[iS5{16}, iS6{3}]
  T2_g_float[iS7{6}, iS8{8}]

%kernel {
T1_g_float[iS5{16}, iS6{3}]
   = expf(T0_g_float[iS0{6}, iS1{8}]);
T2_g_float[iS7{6}, iS8{8}]
   = -T0_g_float[iS0{6}, iS1{8}];

TransformPrinter :
T0_g_float[iS0{6}, iS1{8}]
 logical domain : (iS0{6}, iS1{8})
 contiguity: t t
 loop domain : (iS0{6}, iS1{8})
T1_g_float[iS5{16}, iS6{3}]
 logical domain : (iS2{6}, iS3{8})
 contiguity: t t
  Merge: iS3{8} and iS2{6} -> iS4{48}
  Split: iS4{48} by factor 3 -> iS5{16}, iS6{3}
 loop domain : (iS5{16}, iS6{3})
T2_g_float[iS7{6}, iS8{8}]
 logical domain : (iS7{6}, iS8{8})
 allocation domain : (iS8{8}, iS7{6})
 contiguity: t t
 loop domain : (iS7{6}, iS8{8})
} // %kernel
"""


def indented(code, width=4):
    return re.sub(r"(?m)^(?=.)", " " * width, code)


SAMPLES = {
    "nvFuser statements": NVFUSER,
    "nvFuser test": "constexpr int64_t columns = 8;\n\nTEST_F(NVFuserTest, Sums) {\n  Fusion fusion;\n"
    + indented(NVFUSER.replace("rows, 8", "rows, columns"), 2)
    + "}\n",
    "Halide statements": HALIDE,
    "Halide main": f'#include "Halide.h"\n\nint main() {{\n{indented(HALIDE)}    return 0;\n}}\n',
    "Halide generator": """class Edge : public Halide::Generator<Edge> {
public:
    Input<Buffer<float, 1>> in{"in"};
    Output<Buffer<float, 1>> out{"out"};
    Var x;

    void generate() {
        out(x) = in(x)
            - in(x + 1);
        out(x) += 1.0f;
    }

    void schedule() {
        out.set_estimates({{0, 8}});
        out.vectorize(x, 4);
    }
};
HALIDE_REGISTER_GENERATOR(Edge, edge)
""",
    "definition statements": DEFINITION,
    "definition function": f"def build(fd: FusionDefinition) -> None:\n{indented(DEFINITION)}\n"
    f"with FusionDefinition() as fd:\n    build(fd)\n\n{RUN}fd.execute(inputs)\n",
    "definition never called": f"def build(fd, unused=0):\n{indented(DEFINITION)}",
    "definition with": f"{RUN}with FusionDefinition() as fd:\n{indented(DEFINITION)}fd.execute(inputs)\n",
    "definition class": f"{RUN}\nclass Sums(FusionDefinition):\n    def definition(self):\n"
    + indented(DEFINITION.replace("fd.", "self.").replace("T2", "self.sums"), 8)
    + "\n    def schedule(self):\n        self.sched.split(self.sums, dim=0, factor=2)\n"
    "        self.sched.inline_most()\n\nSums().execute(inputs)\n",
    "te": TENSORS + TE_STEPS,
    "te function": f"def schedule():\n{indented(TENSORS + TE_STEPS)}    return s, [A, C]\n\n"
    "s, tensors = schedule()\ntvm.build(s, tensors)\n",
    "TensorIR": f"{TENSORS}sch = tir.Schedule(te.create_prim_func([A, C]))\n{TIR_STEPS}",
    "TVMScript": TVMSCRIPT,
    "TVMScript module": f"@I.ir_module\nclass Sums:\n{indented(TVMSCRIPT)}\n"
    f"sch = tir.Schedule(Sums)\n{TIR_STEPS}",
    "Halide script": 'import halide as hl\n\nsource = hl.ImageParam(hl.Float(32), 1, "source")\n'
    f"{HALIDE_PYTHON}f.split(x, xo, xi, 4).parallel(xo)\nf.realize([8])\n",
    "Halide class": """@hl.generator(name="edge")
class Edge:
    source = hl.InputBuffer(hl.Float(32), 1)
    out = hl.OutputBuffer(hl.Float(32), 1)

    def generate(self):
        source = self.source
"""
    + indented(HALIDE_PYTHON, 8)
    + "        self.out[x] = f[x]\n        self.out.set_estimates([hl.Range(0, 8)])\n"
    "        self.out.vectorize(x, 4)\n",
    "dump": "Inputs:\n  T0_g_float[iS0{6}, iS1{8}]\n  T1_g_float[iS2{6}, iS3{8}]\nOutputs:\n"
    f"  T3_g_float[iS6{{6}}, iS7{{8}}]\n  T5_g_float[iS10{{6}}, rS11{{8}}]\n\n"
    f"%kernel_math {{\n{STATEMENTS}}}\n",
    "dump statements": STATEMENTS,
    "dump with transforms": TRANSFORMS,
}
SURROUNDINGS = {
    "alone": "{}",
    "fenced": "The sums are wrong.\n\n```\n{}```\n\nDoes anybody know why?\n",
    "among prose": "The sums are wrong when I run this:\n\n{}\nDoes anybody know why?\n",
}


def _marked(before, after=""):
    return lambda line, rng: re.sub(r"^(\s*)(.*)", lambda at: f"{at[1]}{before}{at[2]}{after}", line)


def _inserted(text):
    return lambda line, rng: f"{text}\n{line}"


def _wrapped(line, rng):
    """At a space, as mail does. The second part is not indented."""
    spaces = [found.start() for found in re.finditer(r"(?<=\S) (?=\S)", line)]
    at = rng.choice(spaces) if spaces else len(line)
    return f"{line[:at]}\n{line[at + 1 :]}"


def _without_last(characters):
    return lambda line, rng: line[:-1] if line[-1] in characters else line


# Each takes a line and a random generator.
DAMAGES = {
    "bold": _marked("**", "**"),
    "italic": _marked("_", "_"),
    "struck out": _marked("~~", "~~"),
    "backticks": _marked("`", "`"),
    "HTML": _marked("<b>", "</b>"),
    "arrow before": _marked("--> "),
    "Unicode arrow": _marked("\u2192 "),
    "arrow after": _marked("", "  <-- here"),
    "note after": _marked("", "   this is the line that fails"),
    "label": _marked("Note: "),
    "words before": _marked("the problem is here => "),
    "bullet": _marked("\u2022 "),
    "star": _marked("* "),
    "dash": _marked("- "),
    "item number": _marked("3. "),
    "added": lambda line, rng: "+" + line,
    "changed": lambda line, rng: "! " + line,
    "quoted": lambda line, rng: "> " + line,
    "line number": lambda line, rng: f"{rng.randint(1, 99)}  {line}",
    "wrapped": _wrapped,
    "lost bracket": _without_last(")]{};:"),
    "elided": lambda line, rng: re.sub(r"\S.*", rng.choice(["...", "\u2026", "[...]", "<snip>"]), line),
    "word before": _inserted("flipped"),
    "words before it": _inserted("is flipped at the end"),
    "sentence": _inserted("This is where it goes wrong."),
    "paragraph": _inserted("\nand then\n"),
    "sentence apart": _inserted("\nThen I do the rest of it:\n"),
    "error": _inserted("RuntimeError: it fails here"),
    "fence": _inserted("```"),
    "two fences": _inserted("```\n\nThen I do the rest of it:\n\n```"),
    "blank line": _inserted(""),
    "lost indent": lambda line, rng: line.lstrip(),
    "shorter indent": lambda line, rng: line.removeprefix(" "),
    "longer indent": lambda line, rng: " " + line,
}


def damaged(code, rng, kind=None, row=None):
    """The code with one of its lines damaged."""
    lines = code.split("\n")
    row = rng.choice([at for at, line in enumerate(lines) if line.strip()]) if row is None else row
    kind = kind or rng.choice(list(DAMAGES))
    if not _gives_another_program(lines[row], kind):
        lines[row] = DAMAGES[kind](lines[row], rng)
    return "\n".join(lines)


def _gives_another_program(line, kind):
    """A sign inside a statement is an operator, and the last line of a loop is as valid after it."""
    if kind == "italic":  # an underscore may be part of a name
        return line.strip() == "source = self.source"
    if kind == "elided":  # a size that is left undefined becomes symbolic
        return line.startswith("constexpr")
    if kind == "lost indent":
        return line == "    T1 = fd.ops.neg(T1)"
    return kind in ("star", "dash", "added") and line.strip().startswith(("- ", "+ ", "// less", "T1,"))
