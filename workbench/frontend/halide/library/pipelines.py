"""What makes Funcs the outputs of a pipeline: realizing, compiling or printing them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from workbench.diagnostics import plural
from workbench.frontend.halide import operands
from workbench.frontend.halide.language import Func, Image, Param, Pipeline, invalid
from workbench.frontend.halide.library import buffers
from workbench.frontend.halide.library.funcs import as_func, lambda_
from workbench.frontend.halide.library.table import function, method
from workbench.frontend.halide.library.targets import Target
from workbench.frontend.halide.model import Model
from workbench.frontend.interp.cpp.values import Enumerator, OfFusion
from workbench.frontend.interp.values import Unknown

_FORMS = "assembly bitcode c file header llvm_assembly lowered_stmt conceptual_stmt module object"
_COMPILES = [
    f"compile_to_{form}"
    for form in (*_FORMS.split(), "static_library", "multitarget_static_library", "multitarget_object_files")
]


@dataclass(frozen=True, slots=True)
class Outputs(OfFusion):
    """Halide's `Pipeline`. With `inputs`, it is a `Callable`."""

    funcs: tuple[Func, ...]
    inputs: tuple[Image | Param, ...] | None = None


_OWNERS = (Func, Outputs)


def _funcs(owner: Func | Outputs) -> tuple[Func, ...]:
    return (owner,) if isinstance(owner, Func) else owner.funcs


@function("Pipeline")
def pipeline(m: Model, *outputs: Any) -> Outputs | None:
    if len(outputs) == 1 and isinstance(outputs[0], Outputs):
        return outputs[0]
    return Outputs(tuple(as_func(m, func) for func in operands.flat(outputs))) if outputs else None


@method(_OWNERS, "realize", "infer_input_bounds")
def realize(m: Model, owner: Func | Outputs, *arguments: Any) -> Any:
    used = m.use(_funcs(owner))
    m.runs += 1
    given = [x for x in operands.flat(arguments) if not isinstance(x, Target | Enumerator | str | None)]
    targets = [x for x in given if isinstance(x, Image)]
    is_open = any(buffers.known_size(m, x) is None for x in given if not isinstance(x, Image))
    held = [(func, dtype) for func in used.outputs for dtype in operands.types_of(m, func)]
    if not targets:
        is_open |= len(given) == 1 and isinstance(given[0], Unknown) and used.outputs[0].rank != 1
        is_open |= not given and bool(used.outputs[0].rank)
        sizes = {x: None if is_open else given[: x.rank if used.outputs[1:] else None] for x in used.outputs}
        targets = [buffers.new_buffer(m, dtype, sizes[func]) for func, dtype in held]
    if not is_open:
        _take_sizes(m, used, [func for func, _ in held], targets)
    return targets[0] if len(targets) == 1 else targets


@function("evaluate", "evaluate_may_gpu")
def evaluate(m: Model, first: Any, second: Any = None) -> Unknown:
    realize(m, lambda_(m, first if second is None else second))
    return Unknown("it comes from running the pipeline")


def _take_sizes(m: Model, used: Pipeline, funcs: list[Func], targets: list[Image]) -> None:
    """`funcs` has each output once for each of its values."""
    if len(targets) != len(funcs):
        raise invalid(f"This pipeline has {plural(len(funcs), 'output')}. Give a Buffer for each.")
    for func, target in zip(funcs, targets, strict=True):
        if target.rank not in (None, func.rank):
            raise operands.wrong_rank(func, target.rank or 0)
        target.rank = func.rank
    used.regions = [operands.region_of(m, targets[funcs.index(func)]) for func in used.outputs]
    used.origin = m.origin
    used.values = {given: given.value for given in m.inputs if isinstance(given, Param)}
    used.buffers = {given: given.bound_to for given in m.inputs if isinstance(given, Image)}


@method(_OWNERS, *_COMPILES, "compile_to", "compile_jit", "compile_to_callable", "print_loop_nest")
@method(_OWNERS, "infer_arguments")
def compile_(m: Model, owner: Func | Outputs, *arguments: Any, name: str) -> Any:
    used = m.use(_funcs(owner))
    listed = [x for x in operands.flat(arguments) if isinstance(x, Image | Param)]
    used.inputs = listed or used.inputs
    is_callable = name == "compile_to_callable"
    return (
        Outputs(used.outputs, tuple(listed))
        if is_callable
        else Unknown("it is the result of compiling the pipeline")
    )


def run(m: Model, compiled: Outputs, arguments: list[Any]) -> Unknown:
    """A call of a `Callable`: the inputs, then a Buffer for each output."""
    inputs = compiled.inputs or ()
    for parameter, value in zip(inputs, arguments, strict=False):
        if isinstance(parameter, Image):
            buffers.bind(m, parameter, value)
        elif isinstance(value, int | float):
            parameter.value = value
    if targets := arguments[len(inputs) :]:
        realize(m, compiled, *targets)
    return Unknown("it comes from running the pipeline")


@method(_OWNERS, "auto_schedule", "apply_autoscheduler")
def autoschedule(m: Model, owner: Func | Outputs, *arguments: Any) -> Unknown:
    m.use(_funcs(owner))
    m.skip("A paste does not run Halide's autoschedulers. Call f.auto_schedule() to use the workbench's own.")
    return Unknown("it comes from an autoscheduler")


@method(_OWNERS, "jit_handlers", "add_custom_lowering_pass", "add_requirement", "trace_pipeline")
@method(_OWNERS, "set_custom_trace", "set_custom_print", "set_error_handler", "set_custom_allocator")
@method(_OWNERS, "function", "invalidate_cache", "set_custom_do_par_for", "set_custom_do_task")
def hook(m: Model, owner: Func | Outputs, *arguments: Any) -> Unknown:
    m.skip("It does not change the pipeline.")
    return Unknown("it is internal to Halide's compiler")


method(Outputs, "outputs")(lambda m, owner: list(owner.funcs))
method(Outputs, "make_std_function")(lambda m, owner, *types: owner)
function("serialize_pipeline")(
    lambda m, owner, *others: compile_(m, pipeline(m, owner) or owner, name="serialize")
)
function("Realization")(lambda m, *given: list(operands.flat(given)))
function("Argument")(lambda m, given: given)
