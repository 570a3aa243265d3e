"""The invariants of kernel IR, which the tests hold every lowering to."""

from __future__ import annotations

from workbench.arith.dtypes import DType
from workbench.arith.expr import COMPARISONS, Call, Symbol, Var, walk
from workbench.ir.op import Load, Mapped, Position
from workbench.lower.kernel_ir import (
    LAUNCH_NAMES,
    Allocate,
    AllReduce,
    Barrier,
    Body,
    Buffer,
    Cell,
    For,
    GridSync,
    If,
    Kernel,
    Program,
    Store,
    expressions,
)


def verify(program: Program) -> None:
    """Raise `AssertionError` at the first statement that breaks one."""
    for kernel in program.kernels:
        variables = {*map(kernel.launch.var, LAUNCH_NAMES), *kernel.counters}
        _verify(program, kernel, kernel.body, variables, set(program.buffers), is_uniform=True)


def _verify(
    program: Program, kernel: Kernel, body: Body, variables: set[Var], buffers: set[Buffer], is_uniform: bool
) -> None:
    buffers = set(buffers)
    for statement in body:
        parts = list(walk(*expressions(statement)))
        for part in parts:
            assert not isinstance(part, Load | Mapped | Position), f"{part} was not lowered"
            assert (
                not isinstance(part, Var) or part in variables or part == getattr(statement, "lane", None)
            ), part
            assert not isinstance(part, Symbol) or part in program.scalars, part
            assert not isinstance(part, Cell) or (
                part.buffer in buffers and part.index.dtype is DType.INT64
            ), part
            if isinstance(part, Call) and part.function != "cast":
                types = {arg.dtype for arg in part.args[part.function == "where" :]}
                assert len(types) == 1, part
                assert part.function in COMPARISONS or types == {part.dtype}, part
        match statement:
            case Allocate(buffer):
                buffers.add(buffer)
            case Store(cells, values):
                assert [cell.dtype for cell in cells] == [value.dtype for value in values], statement
            case For(var, inner, parallel):
                assert var not in variables, f"{var} is bound twice"
                assert not parallel.is_launch, f"{var} was not bound to the launch"
                _verify(program, kernel, inner, variables | {var}, buffers, is_uniform)
            case If(_, inner, otherwise):
                is_same = is_uniform and set(kernel.launch.thread_vars).isdisjoint(parts)
                for side in (inner, otherwise):
                    _verify(program, kernel, side, variables, buffers, is_same)
            case Barrier() | AllReduce():
                assert is_uniform, "only some threads would reach a barrier"
            case GridSync():
                raise AssertionError("a grid sync was left in a kernel")
