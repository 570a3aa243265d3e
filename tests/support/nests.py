"""A parser of the printed loop nest, so that a pass can be tested from text to text.

It reads what `workbench.lower.printer` writes. Two kinds of declaration make no statement:

    tx in range(32)           a block or thread index, or any other free variable
    ids = global int64[100]   a global buffer

A buffer that is not declared is a global one of 4096 float32s.
"""

import ast
import re
import textwrap
from dataclasses import replace

from workbench.arith.dtypes import DType
from workbench.arith.expr import Const, Expr, Var, call, cast, const
from workbench.ir.domain import ParallelType
from workbench.ir.load_store import CacheOp
from workbench.ir.op import Reducer
from workbench.ir.tensor import Memory
from workbench.lower import kernel_ir as k
from workbench.lower.printer import format_body

_FUNCTIONS = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "div",
    ast.FloorDiv: "floordiv",
    ast.Mod: "mod",
    ast.Lt: "lt",
    ast.LtE: "le",
    ast.Eq: "eq",
    ast.NotEq: "ne",
    ast.And: "and",
    ast.Or: "or",
}


def parse_kernel(text):
    """The launch has the extents that the text gives to bx, by, bz, tx, ty and tz."""
    parser = _Parser(text)
    body = parser.body(0)
    sizes = [parser.extents.get(name, 1) for name in k.LAUNCH_NAMES.values()]
    return k.Kernel("kernel", k.Launch(tuple(sizes[:3]), tuple(sizes[3:])), body)


def parse_nest(text):
    return parse_kernel(text).body


def print_nest(body):
    print(format_body(body))


def assert_rewrites(rewrite, before, after):
    """`rewrite` takes the body that `before` spells, and must give the one that prints as `after`."""
    assert format_body(rewrite(parse_nest(before))) == textwrap.dedent(after).strip()


class _Parser:
    def __init__(self, text):
        self.lines = [line for line in textwrap.dedent(text).splitlines() if line.strip()]
        self.extents, self.buffers = {}, {}

    def body(self, depth):
        statements = []
        while self.lines and self.lines[0].startswith("  " * depth):
            line = self.lines.pop(0)[2 * depth :]
            if line == "else:":
                statements[-1] = replace(statements[-1], otherwise=self.body(depth + 1))
            elif statement := self.statement(line, depth):
                statements.append(statement)
        return tuple(statements)

    def statement(self, line, depth):
        if found := re.fullmatch(r"(for )?([\w.]+) in range\((\d+)\):?(?:  # (\w+))?", line):
            is_loop, name, extent, parallel = found.groups()
            self.extents[name] = int(extent)
            if not is_loop:
                return None
            kind = ParallelType(parallel) if parallel else ParallelType.SERIAL
            return k.For(Var(name, int(extent)), self.body(depth + 1), kind)
        if found := re.fullmatch(r"(\w+) = (local|shared|global) (\w+)\[(\d+)\]", line):
            name, memory, dtype, size = found.groups()
            self.buffers[name] = k.Buffer(name, DType(dtype), int(size), Memory(memory), label=name)
            return None if memory == "global" else k.Allocate(self.buffers[name])
        if found := re.fullmatch(r"if (.*):", line):
            return k.If(*self.expressions(found[1]), self.body(depth + 1))
        if found := re.fullmatch(r"sync (block|grid)", line):
            return k.Barrier() if found[1] == "block" else k.GridSync()
        if found := re.fullmatch(r"commit|wait until (\d+) .*", line):
            return k.AsyncWait(int(found[1])) if found[1] else k.AsyncCommit()
        if found := re.fullmatch(r"(require|promise) (.*)", line):
            return k.Require(*self.expressions(found[2]), 0, 0, is_promise=found[1] == "promise")
        targets, _, values = line.partition(" = ")
        cells = self.expressions(targets)
        if found := re.fullmatch(r"(\w+) over (.*)", values):
            return k.AllReduce(cells, Reducer(found[1]), tuple(map(ParallelType, found[2].split(", "))), 0)
        if found := re.fullmatch(r"(.*)  # (\d+) at once(, asynchronously)?", values):
            lane, cache_op = Var("lane", int(found[2])), found[3] and CacheOp.ALL_LEVELS
            return k.VectorCopy(*cells, *self.expressions(found[1]), lane, 0, cache_op)
        pairs = zip(cells, self.expressions(values), strict=True)
        return k.Store(
            cells, tuple(const(x.value, c.dtype) if isinstance(x, Const) else x for c, x in pairs), 0
        )

    def expressions(self, text):
        # Python would read not(a) == b as not (a == b).
        return tuple(
            map(self.expression, ast.parse(text.replace("not(", "not_(") + ",", mode="eval").body.elts)
        )

    def expression(self, node):
        value = self.operand(node)
        return value if isinstance(value, Expr) else const(value)

    def operand(self, node):
        """An expression, or a plain number, which takes the type of the operand beside it."""
        match node:
            case ast.Constant() | ast.UnaryOp(ast.USub(), ast.Constant()):
                return ast.literal_eval(node)
            case ast.Name() | ast.Attribute():
                return Var(ast.unparse(node), self.extents[ast.unparse(node)])
            case ast.Subscript(ast.Name(name), index):
                undeclared = k.Buffer(name, DType.FLOAT32, 4096, Memory.GLOBAL, label=name)
                return k.Cell(self.buffers.get(name, undeclared), self.expression(index))
            case ast.BinOp(left, operator, right) | ast.Compare(left, [operator], [right]):
                return call(_FUNCTIONS[type(operator)], self.operand(left), self.operand(right))
            case ast.BoolOp(operator, [*others, last]):
                first = ast.BoolOp(operator, others) if others[1:] else others[0]
                return call(_FUNCTIONS[type(operator)], self.operand(first), self.operand(last))
            case ast.Call(ast.Name(name), [argument]) if name in list(DType):
                return cast(self.expression(argument), DType(name))
            case ast.Call(ast.Name(name), arguments):
                return call(name.removesuffix("_"), *map(self.operand, arguments))
        raise ValueError(f"no loop nest holds {ast.unparse(node)}")
