"""Funcs and their stages: what they are asked, and how they are scheduled."""

from __future__ import annotations

from typing import Any

from workbench.arith.dtypes import DType
from workbench.frontend.halide import defining, operands
from workbench.frontend.halide.language import (
    Definition,
    Dimension,
    Func,
    Image,
    Level,
    RVar,
    Specialization,
    invalid,
    together,
)
from workbench.frontend.halide.library import buffers, directives
from workbench.frontend.halide.library.expressions import given_name
from workbench.frontend.halide.library.table import entries, function, method, skipped
from workbench.frontend.halide.model import Model
from workbench.frontend.halide.operands import integer, unfit, variable
from workbench.frontend.interp.cpp.values import Enumerator

_STAGES = (Func, Definition, Specialization)


@function("Func")
def func(m: Model, *arguments: Any) -> Func:
    first = arguments[0] if arguments else None
    if isinstance(first, Func | Image):
        return defining.as_func(m, first)
    if operands.is_symbolic(first):
        return lambda_(m, first)
    types = [x for x in operands.flat(arguments) if isinstance(x, DType)]
    rank = next((x for x in arguments if isinstance(x, int) and x >= 0), None)
    return m.func(given_name(arguments) or "f", dtype=types[0] if types else None, rank=rank)


@function("lambda", "lambda_func")
def lambda_(m: Model, first: Any, *others: Any) -> Func:
    *names, given = first, *others
    args = [variable(m, name) for name in names]
    value = together(operands.values(m, given))
    made = m.func("lambda_")
    listed = args if operands.PLACEHOLDER in args else [*args, operands.PLACEHOLDER]
    defining.define(m, made, operands.expanded(listed, operands.implicit_count(value)), value)
    return made


def as_func(m: Model, value: Any) -> Func:
    if not isinstance(value, Func | Image):
        raise unfit(value, "a Func", is_object=True)
    return defining.as_func(m, value)


@method(_STAGES, *directives.ON_LOOPS)
def on_loops(m: Model, owner: Func | Definition | Specialization, *arguments: Any, name: str) -> Any:
    if isinstance(owner, Func) and not owner.definitions:
        raise invalid(f"{owner.name} has no definition yet. Define it before scheduling its loops.")
    stage = owner.definitions[0] if isinstance(owner, Func) else owner
    return directives.ON_LOOPS[name](directives.Call(m, stage, name, arguments)) or owner


@method(Func, "update")
def update(m: Model, owner: Func, index: Any = 0) -> Definition:
    if not 0 <= (at := integer(index, "the number of an update")) < len(owner.definitions) - 1:
        raise invalid(
            f"{owner.name} has no update {at}. Updates are numbered from 0, "
            "starting after the pure definition."
        )
    return owner.definitions[at + 1]


@function("LoopLevel")
def level(m: Model, *arguments: Any) -> Level:
    host, loop, stage = [*operands.flat(arguments), None, None, None][:3]
    if host is None:
        return Level(is_inline=True)
    if isinstance(host, Level):
        return host
    return Level(as_func(m, host), variable(m, loop).name, stage=stage if isinstance(stage, int) else -1)


@method(Level, "set")
def set_level(m: Model, owner: Level, *arguments: Any) -> None:
    m.change()
    vars(owner).update(vars(level(m, *arguments)))


@method(Func, "compute_at", "store_at")
def place(m: Model, owner: Func, host: Any, loop: Any = None, *, name: str) -> Func:
    m.change()
    setattr(owner, "computed" if name == "compute_at" else "stored", (level(m, host, loop), m.origin))
    return owner


@method((Func, Image), "in", "in_", "clone_in")
def wrapper(m: Model, owner: Func | Image, *readers: Any, name: str) -> Func:
    return defining.wrapped(m, owner, [as_func(m, x) for x in operands.flat(readers)], name == "clone_in")


@method(Func, "store_in")
def store_in(m: Model, owner: Func, memory: Any) -> Func:
    if not isinstance(memory, Enumerator):
        raise unfit(memory, "a MemoryType", is_object=True)
    m.change()
    owner.memory = memory.name, m.origin
    return owner


@method(Func, "reorder_storage")
def reorder_storage(m: Model, owner: Func, *given: Any) -> Func:
    m.change()
    order = owner.layout[0] if owner.layout else [var.name for var in owner.args]
    names = [owner.args[_dimension(m, owner, var).index].name for var in operands.flat(given)]
    if len(set(names)) < len(names):
        raise invalid("reorder_storage names a Var twice.")
    moved = iter(names)
    owner.layout = [next(moved) if name in names else name for name in order], m.origin
    return owner


def _dimension(m: Model, owner: Func, given: Any) -> Dimension:
    if (var := variable(m, given)) not in owner.args:
        raise invalid(f"{m.label(var.name)} is not one of the pure Vars of {owner.name}.")
    return Dimension(owner, [arg.name for arg in owner.args].index(var.name))


@method(Func, "bound", "set_estimate", "estimate")
def bound(m: Model, owner: Func, var: Any, first: Any, extent: Any, *, name: str) -> Func:
    (buffers.set_bounds if name == "bound" else buffers.set_estimate)(
        m, _dimension(m, owner, var), first, extent
    )
    return owner


@method(Func, "bound_extent")
def bound_extent(m: Model, owner: Func, var: Any, extent: Any) -> Func:
    """It sizes an output. For another Func it is the size of a tile, which is inferred anyway."""
    if (dimension := _dimension(m, owner, var)).index not in owner.estimates:
        buffers.set_estimate(m, dimension, 0, extent)
    return owner


@method(Image, "set_estimate")
def input_estimate(m: Model, owner: Image, var: Any, first: Any, extent: Any) -> Image:
    index = operands.implicit_count(variable(m, var)) - 1
    buffers.set_estimate(m, buffers.dimension(m, owner, index), first, extent)
    return owner


@method(Func, "rvars")
def rvars(m: Model, owner: Func, index: Any = 0) -> list[RVar]:
    pure = {var.name for var in owner.args}
    return [RVar(name) for name in update(m, owner, index).order if name not in pure]


_TRACES = "trace_stores trace_loads trace_realizations add_trace_tag debug_to_file no_profiling"
_SIZES = "fold_storage align_storage bound_storage align_bounds align_extent ring_buffer"
_OTHERS = (
    "async async_ memoize prefetch hexagon atomic allow_race_conditions partition host "
    "never_partition never_partition_all always_partition always_partition_all gpu_single_thread "
    "eager_inline copy_to_device copy_to_host specialize_fail unscheduled stream_loads stream_stores"
)

skipped(_STAGES, _TRACES, "It only prints.")
skipped(
    _STAGES,
    f"{_SIZES} hoist_storage hoist_storage_root",
    "The workbench infers the size of each buffer itself, so this directive is ignored.",
)
skipped(
    _STAGES, _OTHERS, "The workbench does not model this directive. It does not affect the computed values."
)
entries(
    Func,
    {
        "compute_root": lambda m, owner: place(m, owner, Level(), name="compute_at"),
        "compute_inline": lambda m, owner: place(m, owner, Level(is_inline=True), name="compute_at"),
        "store_root": lambda m, owner: place(m, owner, Level(), name="store_at"),
        "args": lambda m, owner: list(owner.args),
        "defined": lambda m, owner: bool(owner.definitions),
        "has_update_definition": lambda m, owner: len(owner.definitions) > 1,
        "num_update_definitions": lambda m, owner: len(owner.definitions[1:]),
        "outputs": lambda m, owner: len(operands.types_of(m, owner)),
        "is_extern": lambda m, owner: False,
        "output_buffer": lambda m, owner: owner,
        "output_buffers": lambda m, owner: [owner] * len(operands.types_of(m, owner)),
    },
)
method(Image, "args")(lambda m, owner: operands.implicit_vars(operands.rank_of(m, owner)))
function("LoopLevel::root", "LoopLevel::inlined")(lambda m, *, name: Level(is_inline="inlined" in name))
