"""Kernel IR to scalar LLVM IR: what the CPU back end and the checker have in common."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial

from llvmlite import ir

from workbench.arith.dtypes import DType
from workbench.arith.expr import Call, Const, Expr, Var, as_int
from workbench.arith.simplify import bounds
from workbench.backends.cpu.codegen.builder import I64, POINTER, REGISTER_TYPES, Builder, Value
from workbench.backends.cpu.codegen.primitives import (
    DIVISIONS,
    add_term,
    convert,
    divide,
    primitive,
    whole_power,
)
from workbench.backends.cpu.jit import Target
from workbench.backends.cpu.launch import BRIEF, Control, encode
from workbench.backends.cpu.queries import is_index
from workbench.lower.kernel_ir import (
    Allocate,
    Body,
    Buffer,
    Cell,
    For,
    If,
    Kernel,
    Program,
    Require,
    Statement,
    Store,
)
from workbench.lower.queries import cells_in, work

# The powers that products in float64 give with one rounding.
_WHOLE_EXPONENTS: dict[Expr, int] = {
    Const(float(n), dtype): n
    for dtype, highest in ((DType.FLOAT32, 8), (DType.FLOAT64, 2))
    for n in range(1, highest + 1)
}


class ScalarCode(ABC):
    """Writes one kernel as a function of a table of pointers. Subclasses say what memory is."""

    def __init__(self, module: Value, name: str, program: Program, kernel: Kernel, target: Target) -> None:
        self.kernel, self.target = kernel, target
        self._module, self.name, self._program = module, name, program
        self._function = ir.Function(module, ir.FunctionType(ir.VoidType(), [I64]), f"{name}.body")
        [self._until] = self._function.args
        self.b = Builder(self._function)
        self._control = self.parameter()
        self.known: dict[Expr, Value] = {}  # what is in registers here, and reads no memory
        self.loaded: dict[Expr, Value] = {}  # the rest, which lasts for one statement
        self.thread_work = 1  # how many threads each statement stands for
        self._running_sums: list[Expr] = []  # of the store that is being written

    @abstractmethod
    def allocate(self, buffer: Buffer) -> None: ...

    @abstractmethod
    def load(self, cell: Cell) -> Value: ...

    @abstractmethod
    def store(self, statement: Store) -> None: ...

    def parameter(self) -> Value:
        """The table's next pointer. What is written through one is not reached through another."""
        argument = ir.Argument(self._function, POINTER)
        argument.add_attribute("noalias")
        self._function.args += (argument,)
        return argument

    def write_kernel(self, block: Callable[[Value], None]) -> None:
        """Claim runs of blocks, as far as the call says, and run `block` on the number of each.

        The runs shrink towards the end. So workers are far apart in memory, and yet finish together.
        """
        b, launch = self.b, self.kernel.launch
        self._control.attributes.discard("noalias")  # other threads write there
        for word, leaf in enumerate((*self._program.scalars, *self.kernel.counters), Control.SCALARS):
            self.known[leaf] = b.read(self._word(word), leaf.dtype)
        longest, shares = (b.read(self._word(word), DType.INT64) for word in (Control.CLAIM, Control.SHARES))
        again = b.append_basic_block()
        b.branch(again)
        b.position_at_end(again)
        self.poll()
        taken = b.load_atomic(self._word(Control.NEXT_BLOCK), "monotonic", 8, typ=I64)
        b.when(b.compare(">=", taken, self._until), b.ret_void)
        share = b.sdiv(b.sub(I64(launch.blocks), taken), shares)
        claim = b.intrinsic("smax", b.intrinsic("smin", share, longest), I64(1))
        first = b.atomic_rmw("add", self._word(Control.NEXT_BLOCK), claim, "monotonic")
        b.when(b.compare(">=", first, launch.blocks), b.ret_void)
        with b.loop(b.intrinsic("smin", b.add(first, claim), I64(launch.blocks)), first) as number:
            self.known.update(self.unravel(number, launch.block_vars))
            block(number)
        b.branch(again)
        self._write_entry()

    def _write_entry(self) -> None:
        function = self._function
        function.ftype = ir.FunctionType(ir.VoidType(), [arg.type for arg in function.args])
        function.type, function.value_type = function.ftype.as_pointer(), function.ftype
        function.linkage = "internal"
        function.attributes.add("noinline")
        entry = ir.Function(self._module, ir.FunctionType(ir.VoidType(), [POINTER, I64]), self.name)
        b = Builder(entry)
        slots = [b.at(entry.args[0], I64, n) for n in range(len(function.args) - 1)]
        b.call(function, [entry.args[1], *(b.load(slot, typ=POINTER) for slot in slots)])
        b.ret_void()

    def _word(self, number: int) -> Value:
        return self.b.at(self._control, I64, int(number))

    def poll(self) -> None:
        stop = self.b.load_atomic(self._word(Control.STOP), "monotonic", 8, typ=I64)
        self.b.when(self.b.compare("!=", stop, 0), self.b.ret_void)

    def unravel(self, number: Value, axes: list[Var]) -> dict[Expr, Value]:
        """The indices that a linear number stands for. The first axis moves fastest."""
        values: dict[Expr, Value] = {}
        axes = [axis for axis in axes if axis.extent > 1]
        for axis in axes[:-1]:
            values[axis] = self.b.urem(number, I64(axis.extent))
            number = self.b.udiv(number, I64(axis.extent))
        return values | dict.fromkeys(axes[-1:], number)

    @contextmanager
    def scope(self, bound: Mapping[Expr, Value] | None = None) -> Iterator[None]:
        """What is computed inside is forgotten after it, since it may not have run."""
        outside = self.known, self.loaded
        self.known, self.loaded = {**self.known, **(bound or {})}, dict(self.loaded)
        yield
        self.known, self.loaded = outside

    def choose(self, condition: Value, then: Callable[[], Value], otherwise: Callable[[], Value]) -> Value:
        return self.b.choose(condition, self.scope()(then), self.scope()(otherwise))

    def body(self, body: Body) -> None:
        for statement in body:
            self.loaded = {}
            self.statement(statement)

    def statement(self, statement: Statement) -> None:
        match statement:
            case Allocate(buffer):
                self.allocate(buffer)
            case Store():
                self._running_sums = statement.running_sums
                self.store(statement)
            case For():
                self.loop(statement)
            case If(condition, body, otherwise):
                self.choose(self.value(condition), partial(self.body, body), partial(self.body, otherwise))
            case Require(condition):
                self.b.when(self.b.invert(self.value(condition)), partial(self._fail, statement))
            case _:
                raise AssertionError(f"{type(statement).__name__} should be gone by now")

    def _fail(self, failed: Require) -> None:
        def record() -> None:
            for word, part in enumerate((Const(failed.failure), failed.index, failed.element), 1):
                self.b.write(self._word(Control.FAILURE + word), DType.INT64, self.value(part))

        was_taken = self.b.atomic_rmw("xchg", self._word(Control.FAILURE), I64(1), "monotonic")
        self.b.when(self.b.compare("==", was_taken, 0), self.scope()(record))

    def loop(self, loop: For) -> None:
        self.repeat(loop, partial(self.body, loop.body))

    def repeat(self, loop: For, turn: Callable[[], None]) -> None:
        if loop.var.extent < 1:
            return
        with self.b.loop(loop.var.extent) as index, self.scope({loop.var: index}):
            if work((loop,)) * self.thread_work > BRIEF:
                self.poll()
            turn()

    def value(self, expr: Expr) -> Value:
        found = self.known.get(expr) or self.loaded.get(expr)
        if found is None:
            found = self.compute(expr)
            (self.loaded if cells_in(expr) else self.known)[expr] = found
        return found

    def compute(self, expr: Expr) -> Value:
        match expr:
            case Const():
                return _literal(expr)
            case Var(extent=1):
                return I64(0)
            case Cell():
                return self.load(expr)
            case Call("where", (condition, then, otherwise)):
                return self.where(condition, then, otherwise)
            case Call("cast", (arg,)):
                return convert(self.b, self.value(arg), arg.dtype, expr.dtype, self.target.converts_float16)
            case Call():
                return self._call(expr)
        raise AssertionError(f"{expr} has no value here")

    def where(self, condition: Expr, then: Expr, otherwise: Expr) -> Value:
        if self.is_harmless(then) and self.is_harmless(otherwise):
            return self.b.select(*self.b.alike([self.value(part) for part in (condition, then, otherwise)]))
        return self.choose(self.value(condition), partial(self.value, then), partial(self.value, otherwise))

    def is_harmless(self, expr: Expr) -> bool:
        """Whether it may be computed even where its value is not wanted."""
        return all(cell in self.loaded for cell in cells_in(expr))

    def _call(self, expr: Call) -> Value:
        b, function = self.b, expr.function
        args = b.alike([self.value(arg) for arg in expr.args])
        if expr.dtype.is_float and expr in self._running_sums:
            return add_term(b, *args)
        if function == "pow" and expr.args[1] in _WHOLE_EXPONENTS:
            return whole_power(b, args[0], _WHOLE_EXPONENTS[expr.args[1]])
        if function not in DIVISIONS or (as_int(expr.args[1]) or 0) < 1:
            return primitive(b, function, expr.args[0].dtype, *args)
        if function != "ceildiv" and is_index(expr.args[0]) and bounds(expr.args[0])[0] >= 0:
            return (b.urem if function in ("mod", "fmod") else b.udiv)(*args)
        return divide(b, function, expr.dtype, *args)


def _literal(expr: Const) -> Value:
    if expr.dtype is DType.INT64:
        return I64(int(expr.value))
    number = encode(expr.value, expr.dtype)
    return REGISTER_TYPES[expr.dtype]((number.view("int16") if expr.dtype.is_half else number).item())
