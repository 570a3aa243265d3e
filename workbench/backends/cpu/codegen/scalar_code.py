"""Kernel IR to scalar LLVM IR: what the CPU back end and the checker have in common.

That is the function around a kernel, which claims blocks from a shared counter, and its control flow and
arithmetic. Each expression is emitted once in a scope. A subclass says how buffers are read and written.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial

from llvmlite import ir

from workbench.arith.dtypes import DType
from workbench.arith.expr import Call, Const, Expr, Var
from workbench.backends.cpu.codegen.builder import I64, POINTER, REGISTER_TYPES, Builder, Value
from workbench.backends.cpu.codegen.primitives import convert, primitive
from workbench.backends.cpu.jit import Target
from workbench.backends.cpu.launch import BRIEF, Control, encode
from workbench.lower import kernel_ir as kir
from workbench.lower.queries import cells_in, work


class ScalarCode(ABC):
    """Writes one kernel as a function of a table of pointers. Subclasses say what memory is."""

    def __init__(
        self, module: Value, name: str, program: kir.Program, kernel: kir.Kernel, target: Target
    ) -> None:
        self.kernel, self.target = kernel, target
        self.name, self._program = name, program
        self._function = ir.Function(module, ir.FunctionType(ir.VoidType(), [I64]), f"{name}.body")
        self.b = Builder(self._function)
        self._control = self.parameter()
        self.known: dict[Expr, Value] = {}  # what is in registers here, and reads no memory
        self.loaded: dict[Expr, Value] = {}  # the rest, which lasts for one statement
        self.thread_work = 1  # how many threads each statement stands for
        self._running_sums: list[Expr] = []  # of the store that is being written

    @abstractmethod
    def allocate(self, buffer: kir.Buffer) -> None: ...

    @abstractmethod
    def load(self, cell: kir.Cell) -> Value: ...

    @abstractmethod
    def store(self, statement: kir.Store) -> None: ...

    def parameter(self) -> Value:
        """Take the table's next pointer as a `noalias` parameter."""
        argument = ir.Argument(self._function, POINTER)
        argument.add_attribute("noalias")
        self._function.args += (argument,)
        return argument

    def write_kernel(self, block: Callable[[Value], None]) -> None:
        """Write the loop that claims runs of blocks, and calls `block` with the number of each.

        It returns once as many blocks are taken as the function's first argument says. The runs shrink
        towards the end, as in guided scheduling, so workers are far apart in memory and yet finish together.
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
        b.when(b.compare(">=", taken, self._function.args[0]), b.ret_void)
        share = b.sdiv(b.sub(launch.blocks, taken), shares)
        claim = b.intrinsic("smax", b.intrinsic("smin", share, longest), 1)
        first = b.atomic_rmw("add", self._word(Control.NEXT_BLOCK), claim, "monotonic")
        b.when(b.compare(">=", first, launch.blocks), b.ret_void)
        with b.loop(b.intrinsic("smin", b.add(first, claim), launch.blocks), first) as number:
            self.known.update(self.unravel(number, launch.block_vars))
            block(number)
        b.branch(again)
        self._write_entry()

    def _write_entry(self) -> None:
        """Write the function that Python calls. It unpacks the table, since only a parameter is `noalias`."""
        function = self._function
        function.ftype = ir.FunctionType(ir.VoidType(), [arg.type for arg in function.args])
        function.type, function.value_type = function.ftype.as_pointer(), function.ftype
        function.linkage = "internal"
        function.attributes.add("noinline")
        entry = ir.Function(function.module, ir.FunctionType(ir.VoidType(), [POINTER, I64]), self.name)
        b = Builder(entry)
        slots = [b.at(entry.args[0], I64, n) for n in range(len(function.args) - 1)]
        b.call(function, [entry.args[1], *(b.load(slot, typ=POINTER) for slot in slots)])
        b.ret_void()

    def _word(self, number: int) -> Value:
        return self.b.at(self._control, I64, number)

    def poll(self) -> None:
        """Return from the kernel if the caller has asked it to stop."""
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
    def setting(self, **state: object) -> Iterator[None]:
        """Give attributes other values for a while, as LLVM's `SaveAndRestore` does. It can also decorate."""
        outside = {name: getattr(self, name) for name in state}
        vars(self).update(state)
        yield
        vars(self).update(outside)

    @contextmanager
    def scope(self, bound: Mapping[Expr, Value] | None = None) -> Iterator[None]:
        """Bind some variables. What is computed inside is forgotten after it, since it may not have run."""
        with self.setting(known={**self.known, **(bound or {})}, loaded=dict(self.loaded)):
            yield

    def choose(self, condition: Value, then: Callable[[], Value], otherwise: Callable[[], Value]) -> Value:
        return self.b.choose(condition, self.scope()(then), self.scope()(otherwise))

    def body(self, body: kir.Body) -> None:
        for statement in body:
            self.loaded = {}
            self.statement(statement)

    def statement(self, statement: kir.Statement) -> None:
        match statement:
            case kir.Allocate(buffer):
                self.allocate(buffer)
            case kir.Store():
                self._running_sums = statement.running_sums
                self.store(statement)
            case kir.For():
                self.loop(statement)
            case kir.If(condition, body, otherwise):
                self.choose(self.value(condition), partial(self.body, body), partial(self.body, otherwise))
            case kir.Require(condition):
                self.b.when(self.b.invert(self.value(condition)), partial(self._fail, statement))
            case _:
                raise AssertionError(f"{type(statement).__name__} should be gone by now")

    def _fail(self, failed: kir.Require) -> None:
        """Record the failure for the caller, unless another was recorded first."""

        def record() -> None:
            for word, part in enumerate((Const(failed.failure), failed.index, failed.element), 1):
                self.b.write(self._word(Control.FAILURE + word), DType.INT64, self.value(part))

        was_taken = self.b.atomic_rmw("xchg", self._word(Control.FAILURE), I64(1), "monotonic")
        self.b.when(self.b.compare("==", was_taken, 0), self.scope()(record))

    def loop(self, loop: kir.For) -> None:
        self.repeat(loop, partial(self.body, loop.body))

    def repeat(self, loop: kir.For, turn: Callable[[], None]) -> None:
        """Write the loop with `turn` as its body. A long one polls for an interrupt in each iteration."""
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
            case kir.Cell():
                return self.load(expr)
            case Call("where", (condition, then, otherwise)):
                return self.where(condition, then, otherwise)
            case Call("cast", (arg,)):
                return convert(self.b, self.value(arg), arg.dtype, expr.dtype, self.target.converts_float16)
            case Call(_, args):
                return primitive(self.b, expr, self.b.alike(list(map(self.value, args))), self._running_sums)
        raise AssertionError(f"{expr} has no value here")

    def where(self, condition: Expr, then: Expr, otherwise: Expr) -> Value:
        if self.can_speculate(then) and self.can_speculate(otherwise):
            return self.b.select(*self.b.alike([self.value(part) for part in (condition, then, otherwise)]))
        return self.choose(self.value(condition), partial(self.value, then), partial(self.value, otherwise))

    def can_speculate(self, expr: Expr) -> bool:
        """Whether it is safe to speculate: to compute it even where its value is not wanted."""
        return all(cell in self.loaded for cell in cells_in(expr))


def _literal(expr: Const) -> Value:
    if expr.dtype is DType.INT64:
        return I64(int(expr.value))
    number = encode(expr.value, expr.dtype)
    return REGISTER_TYPES[expr.dtype](
        (number.view(f"i{number.itemsize}") if expr.dtype.is_narrow_float else number).item()
    )
