"""A question in the words of one generation of nvFuser's bindings: as data for the worker, or as a script.

`nvfuser`, which is called legacy here, schedules through `fd.sched`, and wants each scalar defined.
`nvfuser_direct` schedules through a tensor's own methods.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from workbench.arith.dtypes import DType
from workbench.compilers.nvfuser.question import Argument, ExampleArray, Question
from workbench.export.nvfuser import allocation_and_view, format_float
from workbench.frontend.nvfuser.python.library import LIBRARY
from workbench.frontend.nvfuser.python.transcript import (
    INDEX,
    SCHEDULING,
    TENSOR_METHODS,
    BareScalar,
    Enumerator,
    FusionCall,
    Value,
)

LEGACY, DIRECT = "nvfuser", "nvfuser_direct"

_NEED_DEFINED_SCALARS = [  # in both generations
    f"ops.{name}" for name in ("select", "embedding_fwd", "scatter", "topk", "uniform", "normal", "sdpfa_fwd")
]
_KEYWORD_ONLY = ("rng_seed", "rng_offset", "dtype")  # of the ops that make random numbers
_NULL = Enumerator("DataType.Null")


# All that the worker may be asked to call. Those in `own` are called on their first argument.
METHODS = (
    *("define_tensor", "define_scalar", "add_output"),
    *(name for name in LIBRARY.overloads if name.startswith("ops.")),
    *(f"{owner}.{name}" for name in sorted(SCHEDULING) for owner in ("sched", "own")),
    *(f"own.get_{name}_domain" for name in ("root", "logical", "loop")),
    *(f"own.{name}" for name in ("axis", "definition", "input", "__getitem__")),
)


def request(question: Question, module: str) -> dict[str, Any]:
    """What the worker is sent. It is plain JSON."""
    definition, schedule = _spelt(question, module)
    inputs = list(map(_input_data, question.arguments, _on_cpu(question)))
    calls = {"definition": _data(definition), "schedule": _data(schedule)}
    return {**calls, "inputs": inputs, "options": question.options}


def script(question: Question, module: str) -> str:
    """A script that makes the same calls on a GPU.

    >>> from workbench.compilers.nvfuser.question import from_script
    >>> question = from_script("x = fd.define_tensor([8], True); fd.add_output(x * 2.0)")
    >>> [script(question, module).splitlines()[5].strip() for module in (LEGACY, DIRECT)]
    ['T1 = fd.ops.mul(T0, fd.define_scalar(2.0))', 'T1 = fd.ops.mul(T0, 2.0)']
    """
    definition, schedule = _spelt(question, module)
    options = "".join(f", {name}={words!r}" for name, words in question.options.items() if words)
    run = [f"fd.execute(inputs{options})"]
    if schedule and module == LEGACY:
        run[:0] = ["fd._setup_schedule(inputs)", *map(_statement, schedule), "fd._finalize_schedule(inputs)"]
    elif schedule:
        definition, run = definition + schedule, ["fd.manual_execute(inputs)"]
    code = " ".join(map(_statement, definition + schedule))
    enums = re.findall(r"\b[A-Z][A-Za-z]+(?:Type|Op)\b", code)
    lines = [
        f"from {module} import {', '.join(sorted({'FusionDefinition', *enums}))}",
        "",
        "with FusionDefinition() as fd:",
        *(f"    {_statement(call)}" for call in definition),
        "",
        "inputs = [",
        *(f"    {code}," for code in map(_input_code, question.arguments, _on_cpu(question))),
        "]",
        *run,
    ]
    text = "\n".join(lines) + "\n"
    return f"import torch\n{text}" if "torch." in text else text


def _on_cpu(question: Question) -> list[bool]:
    return [call.arguments.get("is_cpu", False) for call in question.calls if call.is_input]


def _spelt(question: Question, module: str) -> tuple[list[FusionCall], list[FusionCall]]:
    """The calls that define, and those that schedule. The direct bindings may mix the two."""
    first = next((at for at, call in enumerate(question.calls) if call.schedules), len(question.calls))
    definition, schedule = list[FusionCall](), list[FusionCall]()
    for at, call in enumerate(_with_stride_orders(question) if module == LEGACY else question.calls):
        if call is None:
            continue
        is_later = at >= first and (module == DIRECT or call.method.startswith("sched."))
        spelt = _legacy(call) if module == LEGACY else _direct(call, question)
        (schedule if is_later else definition).extend(spelt)
    return definition, schedule


def _own(name: str, *arguments: Any, results: tuple[Value, ...] = ()) -> FusionCall:
    """A method of the first argument."""
    return FusionCall(f"own.{name}", {f"_{at}": value for at, value in enumerate(arguments)}, results)


def _defining_scalars(call: FusionCall) -> FusionCall:
    def defined(number: bool | int | float) -> FusionCall:
        """The bindings take a bare bool for an integer."""
        dtype = {"dtype": Enumerator("DataType.Bool")} if isinstance(number, bool) else {}
        return FusionCall("define_scalar", {"value": number, **dtype})

    bare = {name: defined(x.number) for name, x in call.arguments.items() if isinstance(x, BareScalar)}
    return replace(call, arguments={**call.arguments, **bare})


def _with_stride_orders(question: Question) -> Iterator[FusionCall | None]:
    """The legacy bindings lay out only an output, as it is added. None stands for a call that goes."""
    outputs = {call.arguments["output"] for call in question.calls if call.method == "add_output"}
    layouts = {
        call.arguments["arg"]: call
        for call in question.calls
        if call.method == "sched.set_allocation_domain"
        and call.arguments["arg"] in outputs
        and call.arguments["new_contiguity"] is True
        and all(isinstance(place, int) for place in call.arguments["order"])
    }
    for call in question.calls:
        if call.method == "add_output" and (output := call.arguments["output"]) in layouts:
            tensor, order = question.state[output.tensor], layouts[output].arguments["order"]
            inward = [tensor.logical[at] for at in reversed(order) if tensor.logical[at] in tensor.visible]
            ranks = [inward.index(axis) for axis in tensor.visible]
            yield replace(call, arguments={"output": output, "stride_order": ranks})
        else:
            yield None if call in layouts.values() else call


def _legacy(call: FusionCall) -> Iterator[FusionCall]:
    given = {name: Enumerator("DataType.Int") if x == INDEX else x for name, x in call.arguments.items()}
    if call.method == "sched.merge":
        tensor, outer, inner = call.arguments.values()
        place = min(outer, inner)
        if inner != outer + 1:  # it merges only neighbours, so the two are brought together first
            yield FusionCall("sched.reorder", {"_0": tensor, "_1": {outer: place, inner: place + 1}})
        given = {"_0": tensor, "_1": place}
    yield _defining_scalars(replace(call, arguments=given))


def _direct(call: FusionCall, question: Question) -> Iterator[FusionCall]:
    name, given = call.method.removeprefix("sched."), list(call.arguments.values())
    if call.method in _NEED_DEFINED_SCALARS:
        yield _defining_scalars(call)
    elif call.method == "operand":
        yield _own("input", _own("definition", given[0]), given[1], results=call.results)
    elif call.method == "sched.parallelize":
        yield _own("parallelize", _own("axis", given[0], given[1]), given[2])
    elif call.method == "sched.set_allocation_as_loop":
        yield _own("set_allocation_domain", given[0], _own("get_loop_domain", given[0]), True)
    elif call.method == "sched.set_allocation_domain":
        yield _allocation(*given)
    elif call.method == "add_output" and "stride_order" in call.arguments:
        if ranks := given[1]:
            tensor = question.state[given[0].tensor]
            visible = [at for at, axis in enumerate(tensor.logical) if axis in tensor.visible]
            outward = iter(sorted(range(len(ranks)), key=lambda axis: -(ranks[axis] % len(ranks))))
            order = [visible[next(outward)] if at in visible else at for at in range(len(tensor.logical))]
            yield _allocation(given[0], order, True)
        yield replace(call, arguments={"output": given[0]})
    elif name in TENSOR_METHODS:
        yield _own(name, *given, results=call.results)
    else:
        yield call


def _allocation(tensor: Value, order: list[Any], contiguity: Any) -> FusionCall:
    places = (("logical", place) if isinstance(place, int) else place for place in order)
    axes = [_own("__getitem__", _own(f"get_{name}_domain", tensor), place) for name, place in places]
    return _own("set_allocation_domain", tensor, axes, contiguity)


def _arguments(call: FusionCall) -> dict[str, Any]:
    """An absent dtype of a reduction is `DataType.Null`. Other absent arguments at the end are left out."""
    given = dict(call.arguments)
    if "keepdim" in given and given.get("dtype", _NULL) is None:
        del given["dtype"]
    while given and list(given.values())[-1] is None and not call.method.endswith(("clamp", "iota")):
        given.popitem()
    if "selected_parallel_types" in given:
        given["selected_parallel_types"] = frozenset(given["selected_parallel_types"])
    return given


def _data(value: Any) -> Any:
    match value:
        case FusionCall():
            given, results = _arguments(value), [x.number for x in value.results]
            named = {name: _data(given.pop(name)) for name in _KEYWORD_ONLY * ("rng_seed" in given)}
            call = {"method": value.method, "arguments": _data(list(given.values())), "results": results}
            return call | ({"keywords": named} if named else {})
        case Value():
            return {"value": value.number}
        case Enumerator():
            return {"enum": value.path}
        case BareScalar():
            return value.number
        case frozenset():
            return {"set": _data(sorted(value, key=repr))}
        case dict():
            return {"pairs": list(value.items())}
        case list():
            return [_data(item) for item in value]
    return value


def _input_data(argument: Argument, is_cpu: bool) -> Any:
    if not isinstance(argument, ExampleArray):
        return argument
    layout = argument.layout
    view = {"shape": layout.shape, "strides": layout.strides, "offset": layout.offset}
    return {"dtype": argument.dtype.value, "is_cpu": is_cpu, "storage": layout.storage_size, **view}


def _statement(call: FusionCall) -> str:
    return f"{', '.join(map(_code, call.results))} = {_code(call)}" if call.results else _code(call)


def _code(value: Any) -> str:
    match value:
        case FusionCall():
            return _call_code(value)
        case Value():
            return f"{'S' if value.tensor is None else 'T'}{value.number}"
        case Enumerator():
            kind, _, name = value.path.partition(".")
            return f"getattr({kind}, 'global')" if name == "global" else value.path
        case BareScalar():
            return _code(value.number)
        case frozenset():
            return f"{{{', '.join(sorted(map(_code, value)))}}}" if value else "set()"
        case list():
            return f"[{', '.join(map(_code, value))}]"
        case float():
            return format_float(value, "float('inf')", "float('nan')")
    return repr(value)


def _call_code(call: FusionCall) -> str:
    """Operands are written by position, and what follows them by name, as nvFuser's own reproducers do."""
    given = list(_arguments(call).items())
    group, _, name = call.method.rpartition(".")
    owner = _code(given.pop(0)[1]) if group == "own" else f"fd.{group}".rstrip(".")
    if name == "__getitem__":
        return f"{owner}[{given[0][1]}]"
    words, is_named = [], False
    for key, value in given:
        is_operand = isinstance(value, Value | BareScalar | FusionCall) or key in ("value", "tensors")
        is_named |= not (is_operand or key.startswith("_") or group == "sched")
        words.append(f"{key}={_code(value)}" if is_named else _code(value))
    return f"{owner}.{name}({', '.join(words)})"


def _input_code(argument: Argument, is_cpu: bool) -> str:
    if not isinstance(argument, ExampleArray):
        return _code(argument)
    (shape, view), dtype = allocation_and_view(argument.layout, str), argument.dtype
    maker = "randn" if dtype.is_float else "ones" if dtype is DType.BOOL else "zeros"  # 0 is a valid index
    return f"torch.{maker}({shape}, dtype=torch.{dtype}, device={'cpu' if is_cpu else 'cuda'!r}){view}"
