"""Where scripts get their settings from: targets, AutoTVM's knobs, the command line, and NumPy's arrays."""

from __future__ import annotations

import ast
import math
from dataclasses import dataclass, field, replace
from typing import Any

from workbench.arith.dtypes import DType
from workbench.frontend.interp.python.numpy_arrays import shape_and_type
from workbench.frontend.interp.python.values import Function, Instance, last_name
from workbench.frontend.interp.values import Unknown, not_understood
from workbench.frontend.tvm.context import Context
from workbench.frontend.tvm.intrinsics import typed
from workbench.frontend.tvm.library import FUNCTIONS, HELPERS
from workbench.frontend.tvm.survey import Survey
from workbench.frontend.tvm.te.schedule import arguments_of
from workbench.frontend.tvm.tensors import label, listed
from workbench.frontend.tvm.values import Modelled, Native, Value, number_of, plain

_MOST_PIECES = 16
_DEFINITIONS = ("define_knob", "define_split", "define_reorder", "define_annotate")
_TARGETS: dict[str, dict[str, Any]] = {
    "cuda": {"max_num_threads": 1024, "thread_warp_size": 32, "keys": ("cuda", "gpu")},
    "llvm": {"keys": ("cpu",)},
}


@FUNCTIONS.entry("Target", "target.create")
def target(context: Context, target: Any = None, host: Any = None, **options: Any) -> Any:
    if not isinstance(target, str):
        return target if isinstance(target, Instance) else context.py.unknown_here()
    kind = "cuda" if target.startswith("nvidia/") else target.partition(" ")[0]
    return Instance({"kind": Instance({"name": kind}), "target_name": kind, **_TARGETS.get(kind, {})})


@FUNCTIONS.entry("target.cuda", "current", "current_target")
def cuda(context: Context, *others: Any, name: str, **options: Any) -> Any:
    if name != "cuda":
        context.assume("The current target is assumed to be CUDA.")
    return target(context, "cuda")


@HELPERS.entry()
def enabled_targets(context: Context) -> Any:
    context.assume("The only enabled target is assumed to be CUDA.")
    return [("cuda", context.py.unknown_here())]


@HELPERS.entry("testing.parameter")
def parameter(context: Context, *values: Any, by_dict: Any = None, ids: Any = None) -> Any:
    context.assume("The test is parametrized, and only the first value of this parameter is used.")
    return [*values, *(by_dict or {}).values()][0]


@HELPERS.entry("TypeVar")
def type_var(context: Context, name: Any, *others: Any, **options: Any) -> Value:
    return context.symbol(label(name, "size"), DType.INT64)


@HELPERS.entry()
def from_min_extent(context: Context, min_value: Any, extent: Any) -> Any:
    return min_value, context.py.dialect.operate(ast.Add(), min_value, extent)


@HELPERS.entry("get_const_tuple", "get_const_int")
def constants(context: Context, given: Any) -> Any:
    return tuple(map(plain, given)) if isinstance(given, list | tuple) else plain(given)


@FUNCTIONS.entry("te.const")
def const(context: Context, value: Any, dtype: Any = "int32") -> Value:
    """Unlike the others of its name, it does not look at the value's type."""
    return typed(value, dtype)


@FUNCTIONS.entry("create", "SearchTask", "create_task")
def task(context: Survey, func: Any = None, args: Any = (), *others: Any, **options: Any) -> Any:
    """A tuning task calls its function, whose knobs take their first values."""
    function = options.get("task_name", func)
    function = context.templates.get(function) if isinstance(function, str) else function
    if isinstance(function, Function) and isinstance(args, list | tuple):
        context.argument_lists += filter(None, [arguments_of(context.apply(function, *args))])
    return context.py.passed_over("a tuning task")


@FUNCTIONS.entry("OtherOptionEntity")
def option(context: Context, val: Any) -> Instance:
    return Instance({"val": val})


@FUNCTIONS.entry("SplitEntity")
def entity(context: Context, size: list[Any]) -> Instance:
    """A split into pieces of these sizes, or with none an order or marks that leave the loops as they are."""

    def apply(sch: Any, op: Any, axis: Any, *others: Any, **options: Any) -> Any:
        made = [axis]
        for at in range(1, len(size)):
            factor = math.prod(number_of(each, "the size of a tile") for each in size[at:])
            if not isinstance(halves := context.call_on_stage(sch, op, "split", made[-1], factor), tuple):
                return halves
            made[-1:] = halves
        return made if size else axis

    return Instance({"size": size, "apply": Native(apply, "apply")})


@dataclass(eq=False)
class Config(Modelled):
    """AutoTVM's. Nothing is tuned: each knob has its first value, as in TVM's fallback."""

    OFFERS = (*_DEFINITIONS, "axis", "reduce_axis", "add_flop", "is_fallback")
    context: Context
    chosen: dict[str, Any] = field(default_factory=dict)
    is_fallback: bool = True

    def item(self, key: Any) -> Any:
        if key not in self.chosen:
            raise not_understood("This configuration has no such knob.")
        return self.chosen[key]

    def define_knob(self, name: str, candidate: Any) -> None:
        if (given := self.context.py.given(name)) is None:
            self.context.assume(
                f"The knob {name} takes its first candidate value. To change it, "
                f"use wb.paste(text, {name}=…)."
            )
        self.chosen[name] = option(self.context, candidate[0] if given is None else given)

    def define_split(
        self, name: str, axis: Any, policy: Any = None, num_outputs: Any = 2, **options: Any
    ) -> None:
        given, count = self.context.py.given(name), min(number_of(num_outputs, "num_outputs"), _MOST_PIECES)
        size = list(options["candidate"][0]) if "candidate" in options else [-1, *[1] * (count - 1)]
        if given is None:
            self.context.assume(
                f"The split knob {name} takes its first candidate, {size}. To change the innermost factor, "
                f"use wb.paste(text, {name}=…)."
            )
        self.chosen[name] = entity(self.context, size if given is None else [*size[:-1], given])

    def define_reorder(self, name: str, *axes: Any, **options: Any) -> None:
        self.context.assume(f"The reorder knob {name} is assumed to keep the current loop order.")
        self.chosen[name] = entity(self.context, [])

    def axis(self, loop: Any) -> Any:
        return loop

    define_annotate, reduce_axis, add_flop = define_reorder, axis, axis


FUNCTIONS.entry("get_config")(lambda context: Config(context))


@HELPERS.entry("ArgumentParser")
def parser(context: Context, *others: Any, **options: Any) -> Instance:
    """Each option has its default, unless `paste` is given one of its name."""
    defaults = {}

    def add_argument(*flags: str, **options: Any) -> None:
        longest = next((flag for flag in flags if flag.startswith("--")), flags[0])
        name = options.get("dest", longest.lstrip("-").replace("-", "_"))
        default = options.get(
            "default", {"store_true": False, "store_false": True}.get(options.get("action", ""))
        )
        if default is None and (options.get("required") or not longest.startswith("-")):
            default = context.py.dialect.named(name)
        defaults[name] = default if (given := context.py.given(name)) is None else given

    def parse_args() -> Instance:
        context.assume(
            "Each command-line option has its default value. To change one, pass it to wb.paste by name."
        )
        return Instance(dict(defaults))

    return Instance(
        {method.__name__: Native(method, method.__name__) for method in (add_argument, parse_args)}
    )


@dataclass(frozen=True, slots=True)
class Data(Unknown):
    """A NumPy array, of which only the shape and the type are known."""

    shape: tuple[int, ...] = ()
    dtype: Any = None

    def attribute(self, name: str) -> Any:
        """None for one that is not known."""
        if name == "astype":
            return Native(lambda dtype, **options: replace(self, dtype=_type_name(dtype)), name)
        return {"shape": self.shape, "ndim": len(self.shape), "dtype": self.dtype}.get(name)


def _type_name(dtype: Any) -> Any:
    return last_name(dtype) if "." in (getattr(dtype, "name", None) or "") else dtype


def array(path: str, arguments: list[Any], options: dict[str, Any], why: Unknown) -> Unknown:
    """What a call of NumPy's gives: an array of a known shape, or else `why`."""
    shape, dtype = shape_and_type(path.rpartition(".")[2], arguments, options) or ((), None)
    sizes = tuple(map(plain, listed(shape)))
    if (
        not path.startswith(("np.", "numpy."))
        or not sizes
        or not all(isinstance(size, int) for size in sizes)
    ):
        return why
    return Data(why.why, wanted=why.wanted, shape=sizes, dtype=_type_name(dtype))
