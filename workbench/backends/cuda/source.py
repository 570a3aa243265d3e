"""A program as the text of a numba.cuda module, written for people to read.

Each kernel becomes a function, and `launch` calls them in order. numba has no pragmas, so the text also
decides which loops are unrolled, and it names the indices and values that are used more than once.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from workbench.arith.dtypes import DType
from workbench.arith.expr import Call, Const, Expr, Symbol, Var, find, walk
from workbench.arith.prover import is_static, variables_of
from workbench.backends.cuda.naming import Identifiers, Labels
from workbench.backends.cuda.passes import Shuffle, fusable_sums, split_addresses
from workbench.backends.cuda.printer import Printer, is_variable, type_name
from workbench.diagnostics import Kind, refusal
from workbench.ids import TensorId
from workbench.ir.domain import ParallelType
from workbench.ir.load_store import CacheOp
from workbench.ir.tensor import Memory
from workbench.lower import kernel_ir as kir
from workbench.lower import queries
from workbench.lower.device import H100
from workbench.lower.printer import Line, joined, line_for

FAILURE = kir.Buffer("failure", DType.INT64, kir.RECORD_WORDS, Memory.GLOBAL)
_ABOUT_FAILURE = "int64[4], zeroed. After a read out of bounds: 1, which test failed, the index, the element"
_DEEPEST_LINE = 24  # operations inside one another, each of which may take several brackets
_SHORT, _LONG = 8, 32  # iterations
_UNROLLED_UNASKED = 128  # statements, beyond which NVVM keeps a loop
_MOST_WRITTEN_OUT, _MOST_UNROLLED = 32, 2048  # copies, and the statements that they come to
_FEW_REGISTERS = 16
_RESIDENT_THREADS, _RESIDENT_BLOCKS = 1024, 16  # any multiprocessor holds these, with 64 registers a thread
Parameter = kir.Buffer | Symbol | Var


def launch_parameters(program: kir.Program) -> tuple[kir.Buffer | Symbol, ...]:
    return *program.buffers, *([FAILURE] if program.can_fail else []), *program.scalars


def kernel_parameters(program: kir.Program, kernel: kir.Kernel) -> tuple[Parameter, ...]:
    """Those of the launch's parameters and of the host's loop counters that the kernel uses."""
    used: set[object] = {
        part.buffer if isinstance(part, kir.Cell) else part for part in _uses_in(kernel.body)
    }
    used |= {FAILURE for _ in kir.find_statements(kir.Require, kernel.body)}
    return tuple(item for item in (*launch_parameters(program), *kernel.counters) if item in used)


@dataclass(frozen=True, slots=True)
class Kernels:
    """The kernels and `launch`, without the helpers that they call."""

    lines: tuple[Line, ...]  # each with the statement that it comes from
    tensors: dict[str, TensorId]  # that each buffer's name stands for

    @property
    def text(self) -> str:
        return joined(self.lines)


def write_kernels(program: kir.Program, labels: Labels, is_simulated: bool = False) -> Kernels:
    """The program is from `cuda_program`."""
    identifiers = Identifiers(labels, _buffers(program))
    lines: list[Line] = []
    for kernel in program.kernels:
        lines += (*_KernelWriter(program, kernel, identifiers, is_simulated).lines(), Line(""), Line(""))
    lines += _launch_function(program, is_simulated)
    _require_compilable(lines)
    return Kernels(tuple(lines), identifiers.tensors)


def _buffers(program: kir.Program) -> list[kir.Buffer]:
    return [
        *program.buffers,
        *(buffer for kernel in program.kernels for buffer in queries.buffers_in(kernel.body)),
    ]


def _require_compilable(lines: Sequence[Line]) -> None:
    try:
        compile(joined(lines), "<kernels>", "exec")
    except SyntaxError as error:
        line = lines[(error.lineno or 1) - 1]
        inside = kir.statements([line.statement] if line.statement else [])
        labels = [cell.buffer.label for statement in inside for cell in kir.written(statement)]
        source = f"The CUDA source that computes {labels[-1]}" if labels else "The CUDA source"
        message = (
            f"{source} nests too deeply for Python: {error.msg}. Python allows about 20 nested loops, or "
            "200 nested brackets. Merge some loop axes, move part of a long formula into a separate stage, "
            'or use backend="cpu".'
        )
        raise refusal(Kind.TOO_DEEP, message, tensors=sorted(line.tensors)) from None


def _launch_function(program: kir.Program, is_simulated: bool) -> Iterator[Line]:
    """Its parameters have the names that they have in the loop nest."""
    parameters = launch_parameters(program)
    yield Line(f"def launch({', '.join([*(item.name for item in parameters), 'stream=0'])}):")
    yield Line('    """Each array is flat and on the device; 16-bit floats are passed as uint16.')
    yield Line("")
    for item in parameters:
        about = f"{item.dtype}[{item.size}], {item.role}" if isinstance(item, kir.Buffer) else item.dtype
        yield Line(f"    {item.name}: {_ABOUT_FAILURE if item == FAILURE else about}")
    yield from (Line('    """'), *_indented(_launches(program, program.body, is_simulated)), Line(""))


def _launches(
    program: kir.Program, items: Sequence[kir.Kernel | kir.Repeat], is_simulated: bool
) -> Iterator[Line]:
    for item in items:
        if isinstance(item, kir.Repeat):
            yield Line(f"for {item.var.name} in range({item.var.extent}):", None, (item.var,))
            yield from _indented(_launches(program, item.body, is_simulated))
        else:
            arguments = ", ".join(parameter.name for parameter in kernel_parameters(program, item))
            configuration = f"{item.launch.grid}, {item.launch.block}, stream"
            if not is_simulated and (size := _dynamic_bytes(item)):
                yield Line(f"allow_shared_memory({item.name}, {size}, {arguments})")
                configuration += f", {size}"
            yield Line(f"{item.name}[{configuration}]({arguments})")


def _commented(line: Line, comment: str) -> Line:
    return replace(line, text=f"{line.text}  # {comment}") if comment else line


def _indented(lines: Iterable[Line]) -> Iterator[Line]:
    return (line.indented("    ") for line in list(lines) or [Line("pass")])


def _evaluated(expr: Expr) -> tuple[Expr, ...]:
    """The children that a kernel computes: a cell's `element` is only for the checker."""
    return (expr.index,) if isinstance(expr, kir.Cell) else expr.children


def _unconditional(expr: Expr) -> tuple[Expr, ...]:
    return expr.args[:1] if isinstance(expr, Call) and expr.function == "where" else _evaluated(expr)


def _uses(roots: Sequence[Expr], parts: Callable[[Expr], tuple[Expr, ...]] = _evaluated) -> Counter[Expr]:
    """How often each subexpression is needed, if all that repeat are computed once."""
    counts, pending = Counter[Expr](), list(roots)
    while pending:
        expr = pending.pop()
        counts[expr] += 1
        if counts[expr] == 1 or (isinstance(expr, kir.Cell) and is_static(expr.index)):
            pending += parts(expr)
    return counts


def _uses_in(body: kir.Body) -> Counter[Expr]:
    return _uses([expr for statement in kir.statements(body) for expr in kir.expressions(statement)])


class _KernelWriter:
    def __init__(
        self, program: kir.Program, kernel: kir.Kernel, names: Identifiers, is_simulated: bool
    ) -> None:
        self._kernel, self._names, self._is_simulated = kernel, names, is_simulated
        self._parameters = kernel_parameters(program, kernel)
        self._body, bases = split_addresses(kernel.body)
        self._read_only = set(program.buffers) - queries.buffers_written(self._body)
        self._uses = _uses_in(self._body)
        divisions = (x for x in self._uses if isinstance(x, Call) and x.function in ("floordiv", "mod"))
        self._narrow = bases | {division.args[0] for division in divisions}
        # An index is called after an array in whose subscript it stands, if possible one in memory.
        cells = [cell for cell in self._uses if isinstance(cell, kir.Cell)]
        cells.sort(key=lambda cell: cell.buffer.memory is not Memory.LOCAL)
        self._indexed = {part: cell.buffer for cell in cells for part in walk(cell.index)}

    def lines(self) -> Iterator[Line]:
        kernel, printer = self._kernel, Printer(self._names, self._read_only, fusable_sums(self._body))
        printer.named.update({counter: self._names.of(counter) for counter in kernel.counters})
        yield Line(f"@jit(launch_bounds={launch_bounds(kernel)})")
        yield Line(f"def {kernel.name}({', '.join(map(self._names.of, self._parameters))}):")
        yield from _indented([*self._declarations(), *self._block(self._body, printer)])

    def _declarations(self) -> Iterator[Line]:
        """The launch indices and the arrays. The simulator cannot align an array, and has no size limit."""
        for parallel, name in kir.LAUNCH_NAMES.items():
            if (var := self._kernel.launch.var(parallel)) in self._uses:
                index = "blockIdx" if parallel.is_block else "threadIdx"
                yield Line(f"{name} = below(cuda.{index}.{name[1]}, {var.extent})", None, (var,))
        is_dynamic, used = _dynamic_bytes(self._kernel) > 0, 0
        for buffer in _arrays(self._kernel):
            size, kind, part = buffer.size, type_name(buffer.dtype), ""
            if buffer.memory is Memory.SHARED and not self._is_simulated:
                kind += f", alignment={kir.WIDEST_ACCESS}"  # which also lets the compiler merge accesses
                if is_dynamic:  # every array of size 0 is the whole of it
                    first, used = used // buffer.dtype.itemsize, used + queries.padded(buffer.nbytes)
                    size, part = 0, f"[{first}:{first + buffer.size}]"
            yield Line(f"{self._names.of(buffer)} = cuda.{buffer.memory}.array({size}, {kind}){part}")

    def _block(self, body: kir.Body, outer: Printer) -> Iterator[Line]:
        printer, uses, stage = outer.nested(), _uses_in(body), None
        for statement in body:
            for text, expr in self._name_indices(kir.expressions(statement), uses, printer):
                yield Line(text, statement, (expr,))
            if isinstance(statement, kir.Require):  # the load that it guards needs the same index
                for text in self._name_values([statement.condition], uses, printer, outlive=True):
                    yield line_for(statement, text)
            lines = list(self._statement(statement, printer))
            if isinstance(statement, kir.Store | kir.VectorCopy) and statement.tensor != stage:
                stage = statement.tensor
                lines[-1] = _commented(lines[-1], self._names.comment(stage))
            yield from lines

    def _statement(self, statement: kir.Statement, printer: Printer) -> Iterator[Line]:
        line = partial(line_for, statement)
        match statement:
            case kir.Store(cells, values):
                local = printer.nested()
                # A whole warp takes part in a shuffle, so none may stand in a branch.
                yield from (line(local.assign(self._value_name(x), x)) for x in find(Shuffle, *values))
                yield from map(line, self._name_values(values, _uses(values), local))
                yield line(printer.store(cells, local.joined(values)))
            case kir.VectorCopy(target, source):
                sides = f"{printer.place(target)}, {printer.place(source)}"
                yield line(f"{self._copy_function(statement)}({sides}, {statement.width})")
            case kir.For():
                yield from self._loop(statement, printer.nested())
            case kir.If(condition, body, otherwise):
                yield from (line(f"if {printer.whole(condition)}:"), *_indented(self._block(body, printer)))
                yield from (Line("else:"), *_indented(self._block(otherwise, printer))) if otherwise else ()
            case kir.Require(condition, failure, _, index, element):
                name, witness = self._names.of(FAILURE), f"{failure}, {printer.joined([index, element])}"
                yield line(f"if not ({printer.whole(condition)}) and cuda.atomic.exch({name}, 0, 1) == 0:")
                yield Line(f"    {name}[1], {name}[2], {name}[3] = {witness}", statement)
            case kir.AsyncCommit():
                yield line("cp_async_commit()")
            case kir.AsyncWait(pending):
                yield line(f"cp_async_wait({pending})")
            case kir.Barrier():
                yield line("cuda.syncthreads()")

    def _loop(self, loop: kir.For, printer: Printer) -> Iterator[Line]:
        line, extent = partial(line_for, loop), loop.var.extent
        name = printer.named[loop.var] = self._names.loop(loop, printer.named.values())
        kind = ", ".join(word for word in (loop.parallel, loop.role) if word not in ("", ParallelType.SERIAL))
        if _should_unroll(loop):
            for iteration in range(extent):
                yield _commented(line(f"{name} = {iteration}"), kind)
                yield from self._block(loop.body, printer)
        elif loop.parallel is ParallelType.SERIAL and extent > _SHORT:
            # numba's `range` costs 64-bit selects in each iteration of a loop that is not unrolled.
            yield from (line(f"{name} = 0"), _commented(line(f"while {name} < {extent}:"), kind))
            yield from _indented([*self._block(loop.body, printer), line(f"{name} += 1")])
        else:
            yield _commented(line(f"for {name} in range({extent}):"), kind)
            yield from _indented(self._block(loop.body, printer))

    def _index_name(self, index: Call, printer: Printer) -> str:
        """A name such as `x_index`, or `tx_mod_16` for one operation on a variable."""
        match index:
            case Call("floordiv" | "mod" | "mul" | "add" as function, (Var() as var, Const(number))):
                hint = f"{printer.text(var)}_{function.removeprefix('floor')}_{number}"
            case _ if buffer := self._indexed.get(index):
                hint = "element" if buffer.memory is Memory.LOCAL else f"{self._names.of(buffer)}_index"
            case _:
                hint = "position"
        return self._names.name(index, hint)

    def _value_name(self, value: Expr) -> str:
        """A name such as `x_value` for a load, `total_other` for a shuffle, or `x_sub` for a formula."""
        word = (
            value.function if isinstance(value, Call) else "other" if isinstance(value, Shuffle) else "value"
        )
        hint = "_".join([*(self._names.of(cell.buffer) for cell in queries.cells_in(value)[:1]), word])
        return self._names.name((Shuffle, value.value) if isinstance(value, Shuffle) else value, hint)

    def _copy_function(self, copy: kir.VectorCopy) -> str:
        if is_cp_async(copy):
            return "cp_async_cg" if copy.cache_op is CacheOp.GLOBAL else "cp_async_ca"
        cache = "ldg_" if copy.source.buffer in self._read_only else ""
        if copy.target.buffer.memory is Memory.LOCAL:
            return f"{cache}load_vector"
        return "store_vector" if copy.source.buffer.memory is Memory.LOCAL else f"{cache}copy_vector"

    def _name_indices(
        self, exprs: Sequence[Expr], uses: Counter[Expr], printer: Printer
    ) -> Iterator[tuple[str, Expr]]:
        """Give a variable to each index that is used again, divided, or the base of a subscript."""
        for expr in (expr for expr in exprs if expr not in printer.named):
            yield from self._name_indices(_evaluated(expr), uses, printer)
            if isinstance(expr, Call) and expr.dtype is DType.INT64 and is_static(expr):
                is_cheap = expr.function == "mul" and not any(arg.children for arg in expr.args)
                if expr in self._narrow or (uses[expr] > 1 and not is_cheap):
                    yield printer.assign(self._index_name(expr, printer), expr, expr in self._narrow), expr

    def _name_values(
        self, exprs: Sequence[Expr], uses: Counter[Expr], printer: Printer, outlive: bool = False
    ) -> Iterator[str]:
        """Name what a statement needs twice or nests deeply, unless only the sides of a `where` need it.

        If the names `outlive` the statement, none may hold a value that a later store could change.
        """
        certain, depths = _uses(exprs, _unconditional), dict[Expr, int]()

        def visit(expr: Expr) -> Iterator[str]:
            if expr in depths or expr in printer.named or is_static(expr):
                return
            for child in _evaluated(expr):
                yield from visit(child)
            depths[expr] = 1 + max((depths.get(child, 0) for child in _evaluated(expr)), default=0)
            is_at_hand = isinstance(expr, kir.Cell) and expr.buffer.memory is Memory.LOCAL
            is_worth_it = (uses[expr] > 1 and not is_at_hand) or depths[expr] >= _DEEPEST_LINE
            may_change = outlive and any(
                cell.buffer not in self._read_only for cell in queries.cells_in(expr)
            )
            if expr.children and expr in certain and is_worth_it and not may_change:
                yield printer.assign(self._value_name(expr), expr)
                depths[expr] = 0

        for expr in exprs:
            yield from visit(expr)


def is_cp_async(copy: kir.VectorCopy) -> bool:
    """The instruction has only some sizes. A copy of any other lands at once, which its wait allows."""
    sizes = copy.cache_op.sizes if copy.cache_op and copy.is_asynchronous else ()
    return copy.width * copy.target.dtype.itemsize in sizes


def _should_unroll(loop: kir.For) -> bool:
    """Whether to write out each iteration of a loop that the compiler would keep, for lack of a pragma.

    That is an Unroll loop, or a short one around a barrier, which would put its accumulators in local memory.
    """
    size = queries.executions((loop,), kir.Store, kir.VectorCopy)
    if loop.var.extent <= _SHORT and kir.Barrier() in loop.body:
        cells = (cell for statement in kir.statements(loop.body) for cell in kir.written(statement))
        if any(cell.buffer.memory is Memory.LOCAL and loop.var in variables_of(cell.index) for cell in cells):
            return size <= _MOST_UNROLLED
    is_asked = loop.parallel is ParallelType.UNROLL and loop.var.extent <= _MOST_WRITTEN_OUT
    return is_asked and _UNROLLED_UNASKED < size <= _MOST_UNROLLED


def launch_bounds(kernel: kir.Kernel) -> int | tuple[int, int]:
    """The threads of a block, and perhaps how many blocks must fit a multiprocessor.

    Left alone, the assembler spends all the registers that a block may have on unrolling a long, light loop.
    """
    threads = kernel.launch.threads
    held = sum(
        buffer.size * max(buffer.dtype.itemsize // 4, 1) for buffer in queries.allocated_in(kernel.body)
    )
    is_long = any(loop.var.extent > _LONG for loop in kir.find_statements(kir.For, kernel.body))
    blocks = min(_RESIDENT_THREADS // max(threads, 1), _RESIDENT_BLOCKS)
    return (threads, blocks) if blocks > 1 and is_long and held <= _FEW_REGISTERS else threads


def _arrays(kernel: kir.Kernel) -> list[kir.Buffer]:
    arrays = (
        b for b in queries.buffers_in(kernel.body) if b.memory is not Memory.GLOBAL and not is_variable(b)
    )
    return sorted(arrays, key=lambda buffer: buffer.name)


def declared_shared_bytes(kernel: kir.Kernel) -> int:
    return sum(queries.padded(buffer.nbytes) for buffer in _arrays(kernel) if buffer.memory is Memory.SHARED)


def _dynamic_bytes(kernel: kir.Kernel) -> int:
    """The shared memory to ask for at the launch: all of it, or none."""
    return total if (total := declared_shared_bytes(kernel)) > H100.shared_bytes else 0
