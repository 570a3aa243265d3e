"""A program as the text of a numba.cuda module, written for people to read."""

from __future__ import annotations

import itertools
from collections import ChainMap, Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

from workbench.arith.dtypes import DType
from workbench.arith.expr import Call, Expr, Symbol, Var, find
from workbench.arith.prover import is_static
from workbench.backends.cuda.passes import Shuffle, fusable_sums, split_addresses
from workbench.backends.cuda.printer import Printer, is_variable, type_name
from workbench.diagnostics import Error, Kind, refusal
from workbench.ir.domain import ParallelType
from workbench.ir.tensor import Memory
from workbench.lower.kernel_ir import (
    LAUNCH_NAMES,
    RECORD_WORDS,
    WIDEST_ACCESS,
    Barrier,
    Body,
    Buffer,
    Cell,
    For,
    If,
    Kernel,
    Program,
    Repeat,
    Require,
    Statement,
    Store,
    VectorCopy,
    expressions,
    find_statements,
    statements,
    written,
)
from workbench.lower.printer import Line, joined, line_for, loop_header
from workbench.lower.queries import (
    allocated_in,
    buffers_in,
    buffers_written,
    cells_in,
    executions,
    padded,
    variables,
)

FAILURE = Buffer("failure", DType.INT64, RECORD_WORDS, Memory.GLOBAL)
_ABOUT_FAILURE = "int64[4], zeroed. After a read out of bounds: 1, which test failed, the index, the element"
_DEEPEST_LINE = 24  # operations inside one another, each of which may take several brackets
Parameter = Buffer | Symbol | Var


def launch_parameters(program: Program) -> tuple[Buffer | Symbol, ...]:
    return *program.buffers, *([FAILURE] if program.can_fail else []), *program.scalars


def kernel_parameters(program: Program, kernel: Kernel) -> tuple[Parameter, ...]:
    """Only what the kernel uses."""
    used: set[object] = {part.buffer if isinstance(part, Cell) else part for part in _uses_in(kernel.body)}
    used |= {FAILURE for _ in find_statements(Require, kernel.body)}
    return tuple(item for item in (*launch_parameters(program), *kernel.counters) if item in used)


def kernels_text(program: Program, is_simulated: bool = False) -> str:
    """The kernels and `launch`, without the helpers that they call. The program is from `cuda_program`."""
    lines = list(kernels_lines(program, is_simulated))
    try:
        compile(joined(lines), "<kernels>", "exec")
    except SyntaxError as error:
        raise _too_deep(lines[(error.lineno or 1) - 1], error.msg) from None
    return joined(lines)


def _too_deep(line: Line, reason: str) -> Error:
    inside = statements([line.statement] if line.statement else [])
    labels = [cell.buffer.label for statement in inside for cell in written(statement)]
    source = f"The CUDA source that computes {labels[-1]}" if labels else "The CUDA source"
    message = (
        f"{source} nests too deeply for Python: {reason}. It allows 20 loops, or 200 brackets, inside one "
        'another. Merge some loop axes, give part of a long formula a stage of its own, or use backend="cpu".'
    )
    return refusal(Kind.TOO_DEEP, message, tensors=sorted(line.tensors))


def kernels_lines(program: Program, is_simulated: bool = False) -> Iterator[Line]:
    for kernel in program.kernels:
        yield from (*_KernelWriter(program, kernel, is_simulated).lines(), Line(""), Line(""))
    yield from map(Line, _launcher_heading(program))
    yield from (*_indented(_launches(program, program.body, is_simulated)), Line(""))


def _launcher_heading(program: Program) -> Iterator[str]:
    parameters = launch_parameters(program)
    yield f"def launch({', '.join([*(item.name for item in parameters), 'stream=0'])}):"
    yield '    """Each array is flat and on the device; 16-bit floats are passed as uint16.'
    yield ""
    for item in parameters:
        about = f"{item.dtype}[{item.size}], {item.role}" if isinstance(item, Buffer) else item.dtype
        yield f"    {item.name}: {_ABOUT_FAILURE if item == FAILURE else about}"
    yield '    """'


def _launches(program: Program, items: Sequence[Kernel | Repeat], is_simulated: bool) -> Iterator[Line]:
    for item in items:
        if isinstance(item, Repeat):
            yield Line(f"for {item.var.name} in range({item.var.extent}):", None, (item.var,))
            yield from _indented(_launches(program, item.body, is_simulated))
        else:
            arguments = ", ".join(parameter.name for parameter in kernel_parameters(program, item))
            configuration = f"{item.launch.grid}, {item.launch.block}, stream"
            if not is_simulated and (size := dynamic_bytes(item)):
                yield Line(f"allow_shared_memory({item.name}, {size}, {arguments})")
                configuration += f", {size}"
            yield Line(f"{item.name}[{configuration}]({arguments})")


def _indented(lines: Iterator[Line]) -> Iterator[Line]:
    return (line.indented("    ") for line in list(lines) or [Line("pass")])


def _evaluated(expr: Expr) -> tuple[Expr, ...]:
    """The children that a kernel computes: a cell's `element` is only for the checker."""
    return (expr.index,) if isinstance(expr, Cell) else expr.children


def _unconditional(expr: Expr) -> tuple[Expr, ...]:
    return expr.args[:1] if isinstance(expr, Call) and expr.function == "where" else _evaluated(expr)


def _uses(roots: Sequence[Expr], parts: Callable[[Expr], tuple[Expr, ...]] = _evaluated) -> Counter[Expr]:
    """How often each subexpression is needed, if all that repeat are computed once."""
    counts, pending = Counter[Expr](), list(roots)
    while pending:
        expr = pending.pop()
        counts[expr] += 1
        if counts[expr] == 1 or (isinstance(expr, Cell) and is_static(expr.index)):
            pending += parts(expr)
    return counts


def _uses_in(body: Body) -> Counter[Expr]:
    return _uses([expr for statement in statements(body) for expr in expressions(statement)])


class _KernelWriter:
    def __init__(self, program: Program, kernel: Kernel, is_simulated: bool) -> None:
        self._parameters = kernel_parameters(program, kernel)
        self._kernel = kernel
        self._body, bases = split_addresses(kernel.body)
        self._read_only = set(program.buffers) - buffers_written(self._body)
        self._unfused = fusable_sums(self._body)
        self._is_simulated = is_simulated
        self._uses = _uses_in(self._body)
        self._narrow = bases | {
            e.args[0] for e in self._uses if isinstance(e, Call) and e.function in ("floordiv", "mod")
        }
        self._numbers = itertools.count()

    def _printer(self, named: Mapping[Expr, str]) -> Printer:
        return Printer(named, self._read_only, self._unfused)

    def lines(self) -> Iterator[Line]:
        yield Line(f"@jit(launch_bounds={launch_bounds(self._kernel)})")
        yield Line(f"def {self._kernel.name}({', '.join(item.name for item in self._parameters)}):")
        yield from _indented(itertools.chain(self._declarations(), self._block(self._body, ChainMap())))

    def _declarations(self) -> Iterator[Line]:
        for parallel, name in LAUNCH_NAMES.items():
            if (var := self._kernel.launch.var(parallel)) in self._uses:
                index = "blockIdx" if parallel.is_block else "threadIdx"
                yield Line(f"{name} = below(cuda.{index}.{name[1]}, {var.extent})", None, (var,))
        yield from map(Line, declare_arrays(self._kernel, self._is_simulated))

    def _block(self, body: Body, outer: ChainMap[Expr, str]) -> Iterator[Line]:
        named, uses = outer.new_child(), _uses_in(body)
        for statement in body:
            for text, expr in self._name_indices(expressions(statement), uses, named):
                yield Line(text, statement, (expr,))
            if isinstance(statement, Require):  # the load that it guards needs the same index
                for text in self._name_values([statement.condition], uses, named, self._is_read_only):
                    yield line_for(statement, text)
            yield from self._statement(statement, named)

    def _is_read_only(self, expr: Expr) -> bool:
        return all(cell.buffer in self._read_only for cell in cells_in(expr))

    def _name_indices(
        self, exprs: Sequence[Expr], uses: Counter[Expr], named: ChainMap[Expr, str]
    ) -> Iterator[tuple[str, Expr]]:
        """Give a variable to each index that is used again, divided, or the base of a subscript."""
        for expr in exprs:
            if expr in named:
                continue
            yield from self._name_indices(_evaluated(expr), uses, named)
            if isinstance(expr, Call) and expr.dtype is DType.INT64 and is_static(expr):
                is_slight = expr.function == "mul" and not any(arg.children for arg in expr.args)
                if expr in self._narrow or (uses[expr] > 1 and not is_slight):
                    printer, name = self._printer(named), f"k{next(self._numbers) + 1}"
                    value = printer.narrowed(expr) if expr in self._narrow else printer.text(expr)
                    yield f"{name} = {value}", expr
                    named[expr] = name

    def _statement(self, statement: Statement, named: ChainMap[Expr, str]) -> Iterator[Line]:
        printer, line = self._printer(named), partial(line_for, statement)
        match statement:
            case Store(cells, values):
                local, uses = named.new_child(), _uses(values)
                # A whole warp takes part in a shuffle, so none may stand in a branch.
                for shuffle in find(Shuffle, *values):
                    yield line(self._name(shuffle, local))
                yield from map(line, self._name_values(values, uses, local))
                targets = ", ".join(map(printer.text, cells))
                yield line(f"{targets} = {', '.join(map(self._printer(local).text, values))}")
            case VectorCopy(target, source):
                sides = ", ".join(f"{x.buffer.name}, {printer.text(x.index)}" for x in (target, source))
                yield line(f"{self._copy_function(statement)}({sides}, {statement.width})")
            case For(var, body) if is_written_out(statement):
                for iteration in range(var.extent):
                    yield line(f"{var.name} = {iteration}  # {statement.parallel}")
                    yield from self._block(body, named)
            case For(var, body) if needs_while(statement):
                yield from map(line, (f"{var.name} = 0", f"while {var.name} < {var.extent}:"))
                yield from _indented(itertools.chain(self._block(body, named), [line(f"{var.name} += 1")]))
            case For(_, body):
                yield line(loop_header(statement))
                yield from _indented(self._block(body, named))
            case If(condition, body, otherwise):
                yield line(f"if {printer.text(condition)}:")
                yield from _indented(self._block(body, named))
                yield from (Line("else:"), *_indented(self._block(otherwise, named))) if otherwise else ()
            case Require(condition, failure, _, index, element):
                name, witness = FAILURE.name, f"{failure}, {printer.text(index)}, {printer.text(element)}"
                yield line(f"if not ({printer.text(condition)}) and cuda.atomic.exch({name}, 0, 1) == 0:")
                yield Line(f"    {name}[1], {name}[2], {name}[3] = {witness}", statement)
            case Barrier():
                yield line("cuda.syncthreads()")

    def _copy_function(self, copy: VectorCopy) -> str:
        cache = "ldg_" if copy.source.buffer in self._read_only else ""
        if copy.target.buffer.memory is Memory.LOCAL:
            return f"{cache}load_vector"
        return "store_vector" if copy.source.buffer.memory is Memory.LOCAL else f"{cache}copy_vector"

    def _name_values(
        self,
        exprs: Sequence[Expr],
        uses: Counter[Expr],
        named: ChainMap[Expr, str],
        may_name: Callable[[Expr], bool] = lambda expr: True,
    ) -> Iterator[str]:
        """Name what a statement needs twice or nests deeply, unless only the sides of a `where` need it."""
        certain, depths = _uses(exprs, _unconditional), dict[Expr, int]()

        def visit(expr: Expr) -> Iterator[str]:
            if expr in depths or expr in named or is_static(expr):
                return
            for child in _evaluated(expr):
                yield from visit(child)
            depths[expr] = 1 + max((depths.get(child, 0) for child in _evaluated(expr)), default=0)
            is_at_hand = isinstance(expr, Cell) and expr.buffer.memory is Memory.LOCAL
            is_worth_it = (uses[expr] > 1 and not is_at_hand) or depths[expr] >= _DEEPEST_LINE
            if expr.children and expr in certain and is_worth_it and may_name(expr):
                yield self._name(expr, named)
                depths[expr] = 0

        for expr in exprs:
            yield from visit(expr)

    def _name(self, expr: Expr, named: ChainMap[Expr, str]) -> str:
        text, named[expr] = self._printer(named).text(expr), f"v{next(self._numbers) + 1}"
        return f"{named[expr]} = {text}"


_SHORT, _LONG = 8, 32  # iterations
_UNROLLED_UNASKED = 128  # statements, beyond which NVVM keeps a loop
_MOST_WRITTEN_OUT, _MOST_UNROLLED = 32, 2048  # copies, and the statements that they come to
_FEW_REGISTERS = 16
_RESIDENT_THREADS, _RESIDENT_BLOCKS = 1024, 16  # any multiprocessor holds these, with 64 registers a thread


def needs_while(loop: For) -> bool:
    """numba's `range` costs 64-bit selects in each iteration of a loop that is not unrolled."""
    return loop.parallel is ParallelType.SERIAL and loop.var.extent > _SHORT


def is_written_out(loop: For) -> bool:
    """numba has no `#pragma unroll`, so a loop that the compiler would keep is written out.

    That is an Unroll loop, or a short one around a barrier, which would put its accumulators in local memory.
    """
    size = executions((loop,), Store, VectorCopy)
    if loop.var.extent <= _SHORT and _waits_on_registers(loop):
        return size <= _MOST_UNROLLED
    is_asked = loop.parallel is ParallelType.UNROLL and loop.var.extent <= _MOST_WRITTEN_OUT
    return is_asked and _UNROLLED_UNASKED < size <= _MOST_UNROLLED


def _waits_on_registers(loop: For) -> bool:
    """Whether it has a barrier of its own, and writes another register in each iteration."""
    cells = (cell for s in statements(loop.body) for cell in written(s) if cell.buffer.memory is Memory.LOCAL)
    return Barrier() in loop.body and any(loop.var in variables(cell.index) for cell in cells)


def launch_bounds(kernel: Kernel) -> int | tuple[int, int]:
    """The threads of a block, and perhaps how many blocks must fit a multiprocessor.

    Left alone, the assembler spends all the registers that a block may have on unrolling a long, light loop.
    """
    threads = kernel.launch.threads
    held = sum(buffer.size * max(buffer.dtype.itemsize // 4, 1) for buffer in allocated_in(kernel.body))
    is_long = any(loop.var.extent > _LONG for loop in find_statements(For, kernel.body))
    blocks = min(_RESIDENT_THREADS // max(threads, 1), _RESIDENT_BLOCKS)
    return (threads, blocks) if blocks > 1 and is_long and held <= _FEW_REGISTERS else threads


MOST_STATIC_BYTES = 48 * 1024  # beyond this, shared memory has to be asked for at the launch


def _arrays(kernel: Kernel) -> list[Buffer]:
    arrays = (b for b in buffers_in(kernel.body) if b.memory is not Memory.GLOBAL and not is_variable(b))
    return sorted(arrays, key=lambda buffer: buffer.name)


def declared_shared_bytes(kernel: Kernel) -> int:
    return sum(padded(buffer.nbytes) for buffer in _arrays(kernel) if buffer.memory is Memory.SHARED)


def dynamic_bytes(kernel: Kernel) -> int:
    """The shared memory to ask for at the launch: all of it, or none."""
    return total if (total := declared_shared_bytes(kernel)) > MOST_STATIC_BYTES else 0


def declare_arrays(kernel: Kernel, is_simulated: bool) -> Iterator[str]:
    """The simulator cannot align an array, and has no limit on their size."""
    is_dynamic, used = dynamic_bytes(kernel) > 0, 0
    for buffer in _arrays(kernel):
        size, option, part = buffer.size, "", ""
        if buffer.memory is Memory.SHARED and not is_simulated:
            # The alignment also lets the compiler merge neighbouring accesses.
            option = f", alignment={WIDEST_ACCESS}"
            if is_dynamic:  # every array of size 0 is the whole of it
                first, used = used // buffer.dtype.itemsize, used + padded(buffer.nbytes)
                size, part = 0, f"[{first}:{first + buffer.size}]"
        yield f"{buffer.name} = cuda.{buffer.memory}.array({size}, {type_name(buffer.dtype)}{option}){part}"
