"""What attributes, operators and calls mean on TVM's values, in TVMScript and outside it."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable
from functools import partial
from typing import Any

from workbench.arith.dtypes import DType
from workbench.diagnostics import Error
from workbench.frontend.interp.binder import Library
from workbench.frontend.interp.python import standard
from workbench.frontend.interp.python.dialect import Dialect
from workbench.frontend.interp.python.nesting import Statement
from workbench.frontend.interp.python.statements import PROSE
from workbench.frontend.interp.python.values import Member, last_name, name_of
from workbench.frontend.interp.values import Unknown, unknown_call
from workbench.frontend.tvm import settings
from workbench.frontend.tvm.context import undefined_name
from workbench.frontend.tvm.intrinsics import ELEMENTWISE, INTRINSICS, typed
from workbench.frontend.tvm.library import FUNCTIONS, HELPERS, TOPI
from workbench.frontend.tvm.schedule import Scheduling
from workbench.frontend.tvm.survey import Survey
from workbench.frontend.tvm.te.schedule import Schedule, StageView, create_schedule
from workbench.frontend.tvm.tensors import Loop, Operation, Slice, Tensor, sinks, tensor_of
from workbench.frontend.tvm.tir.modules import TirSchedule
from workbench.frontend.tvm.values import Modelled, Nameless, Native, Value, dtype_of, plain

_ROOTS = ("tvm", "te", "tir", "tirx", "s_tir", "T", "Tx", "I", "autotvm", "auto_scheduler", "IRModule", "ir")
_FOREIGN = {"topi", "relay", "relax", "nd", "ndarray", "contrib", "testing", "transform", "ir_pass", "rpc"}
_TOPI_MODULES = ("topi", "nn", "transform", "math", "broadcast", "reduction")
_OPERATORS = {"//": "floordiv", "mod": "floormod", "+": None}
_IS_THERE = re.compile(r"(?:device_)?enabled|exist|have_\w+")
_INERT = re.compile(
    r"show|script|verify\w*|check\w*|viz_\w+|InferBound|ScheduleOps"
    r"|save_json|dumps|structural_\w+|append|trace|as_\w+|get_sref|state|fork_seed|remove_rv"
)
_NOT_MODELLED = {
    "scans": ("scan", "cumsum"),
    "external functions": ("extern", "extern_primfunc", "call_packed"),
    "tensor intrinsics": ("tensorize", "decl_tensor_intrin", "tile_with_tensor_intrin", "tvm_fill_fragment"),
    "padded blocks": ("pad_einsum", "decompose_padding"),
    "pointers": ("access_ptr", "tvm_access_ptr", "type_annotation"),
    "vector values": ("Ramp", "Broadcast", "Shuffle"),
    "groups of stages": ("create_group",),
}
_KINDS: dict[str, Callable[[Any], bool]] = {
    **dict.fromkeys(("Tensor", "Operation"), lambda x: isinstance(x, Tensor)),
    **dict.fromkeys(("PrimExpr", "Expr", "ExprOp"), lambda x: isinstance(x, Value)),
    **dict.fromkeys(("IntImm", "Integral"), lambda x: isinstance(plain(x), int)),
    "IterVar": lambda x: isinstance(x, Loop),
    "ComputeOp": lambda x: isinstance(x, Tensor) and x.formula is not None,
    "PlaceholderOp": lambda x: isinstance(x, Tensor) and x.formula is None,
}


class TvmDialect(Dialect):
    is_building = False  # a text may hold many programs, and each stops by itself

    def __init__(self, context: Survey) -> None:
        self.context = context

    def at(self, statement: Statement) -> None:
        self.context.statements[statement.line] = statement

    def note(self, reason: str) -> None:
        if reason == PROSE:
            self.context.passage += len(self.py.stack) == 1 and not self.py.here.indent
        else:
            self.context.skip(reason)

    def assume(self, reason: str) -> None:
        self.context.assume(reason)

    def size(self, given: Any) -> Any:
        return self.context.size(given)

    def named(self, path: str) -> Any:
        owner, _, name = path.rpartition(".")
        if owner.endswith("tag") and name in ("ELEMWISE", "BROADCAST", "INJECTIVE", "COMM_REDUCE"):
            return name.lower()
        return path.endswith(".exist") or super().named(path)

    def attribute(self, owner: Any, name: str) -> Any:
        if isinstance(owner, Modelled) and name in owner.OFFERS:
            found = self.context.tried(getattr, owner, name)
            return (
                Native(found, name) if callable(found) else found.value if isinstance(found, DType) else found
            )
        if isinstance(owner, Scheduling):
            return Member(owner, name)
        if isinstance(owner, settings.Data) and (known := owner.attribute(name)) is not None:
            return known
        if isinstance(owner, Tensor) and name in ("astype", "equal"):
            return Native(partial(self.context.bound(TOPI, name), owner), name)
        if isinstance(owner, Slice | int | float) and name in Value.OFFERS:
            return self.attribute(self.context.tried(typed, owner), name)
        return name == "exist" or super().attribute(owner, name)

    def item(self, owner: Any, key: Any) -> Any:
        if isinstance(key, Tensor) and (name := undefined_name(owner)):
            self.assume(
                "The text does not create this schedule, so it is assumed to be a schedule "
                "of all the tensors in the text."
            )
            self.py.store(name, owner := create_schedule(self.context, sinks(self.context.tensors)))
        if isinstance(owner, Scheduling):
            return self.apply(Member(owner, "__getitem__"), [key], {})
        if isinstance(owner, Modelled):
            return self.context.tried(owner.item, key)
        return super().item(owner, plain(key))

    def set_item(self, held: Any, key: Any, value: Any) -> None:
        if isinstance(held, settings.Config):
            self.context.tried(held.chosen.__setitem__, key, value)
        else:
            super().set_item(held, plain(key), value)

    def assign(self, target: ast.expr, value: Any) -> None:
        is_declared = isinstance(self.py.here.node, ast.Assign | ast.AnnAssign)  # unlike a loop's variable
        if isinstance(value, Tensor | Loop) and is_declared and not value.variable and name_of(target) != "_":
            value.variable = name_of(target)
        if isinstance(value, Nameless) and isinstance(target, ast.Name):
            value = self.context.symbol(target.id, value.dtype)
        super().assign(target, value)

    def truth_of(self, value: Any) -> bool | Unknown:
        if isinstance(plain(value), Value | Slice):
            return Unknown(
                f"line {self.context.line} uses a symbolic expression in Python's `if`, `and`, `or` or "
                "`not`. Use te.if_then_else, te.all or te.any instead"
            )
        return isinstance(plain(value), Modelled) or super().truth_of(plain(value))

    def is_instance(self, value: Any, kinds: Any) -> bool | Unknown:
        for kind in kinds if isinstance(kinds, tuple) else [kinds]:
            test = None if isinstance(value, Unknown) else _KINDS.get(last_name(kind))
            if holds := test(value) if test else super().is_instance(value, kind):
                return holds
        return False

    def operate(self, op: ast.AST, *operands: Any) -> Any:
        name, first, last = standard.OPERATORS[type(op)][1], operands[0], operands[-1]
        if name in ("in", "not in") and isinstance(first, Modelled) and isinstance(last, list | tuple | dict):
            return any(first is x for x in last) == (name == "in")
        if name in ("eq", "ne") and all(isinstance(x, Tensor | Operation) for x in operands):
            return (tensor_of(first) is tensor_of(last)) == (name == "eq")
        is_arithmetic = isinstance(op, ast.operator | ast.unaryop)
        if is_arithmetic and all(isinstance(x, int | Value | Unknown) for x in operands):
            operands = tuple(map(self.size, operands))
        if not any(isinstance(x, Value | Slice | Tensor) for x in operands):
            return super().operate(op, *operands)
        if (function := _OPERATORS.get(name, name)) is None:
            return operands[0]
        if function not in ELEMENTWISE or any(x is None or isinstance(x, str) for x in operands):
            return self.py.unknown_here()
        is_whole = any(isinstance(x, Tensor) and x.ndim for x in operands)
        return self.context.tried(
            self.context.bound(TOPI, function) if is_whole else ELEMENTWISE[function], *operands
        )

    def apply(self, callee: Any, arguments: list[Any], options: dict[str, Any]) -> Any:
        match callee:
            case Native():
                return self.context.tried(callee.function, *arguments, **options)
            case Tensor():
                return self.context.tried(callee.at, *arguments)
            case Member(owner=Scheduling()):
                return self._on_schedule(callee.owner, callee.name, arguments, options)
            case Unknown() if callee.why in self.context.failures:
                return callee.derived()
        return super().apply(callee, arguments, options)

    def _on_schedule(
        self, owner: Scheduling, name: str, arguments: list[Any], options: dict[str, Any]
    ) -> Any:
        context = self.context
        if name not in owner.METHODS and self.py.only_looks(name, _INERT):
            return self.py.passed_over(name)
        if isinstance(owner, TirSchedule) and name in ("get_block", "get_sblock"):
            for function in filter(None, [*arguments[1:2], options.get("func_name")]):
                context.tried(owner.work_on, function)
        if (sch := owner.sch).stopped:
            return context.failed(Error(sch.stopped))
        sch.begin_call()
        try:
            if sch.unread and not sch.unquoted:
                raise Error(sch.unread)
            if name not in owner.METHODS:
                raise _refusal(name)
            stage = [owner] if isinstance(owner, StageView) else []
            return context.guarded(context.bound(owner.METHODS, name, sch), *stage, *arguments, **options)
        except Error as error:
            sch.stop(context.cause(error))
            return context.failed(error)

    def call_named(self, path: str, arguments: list[Any], options: dict[str, Any]) -> Any:
        *modules, name = path.split(".")
        if _IS_THERE.fullmatch(name):
            return True
        if name in Schedule.METHODS and name.startswith("AutoInline") and arguments:
            return self.apply(self.attribute(arguments[0], name), arguments[1:], options)
        if function := self.function(modules, name, arguments):
            if name in _TYPED_IN_OLD_SCRIPTS:
                options.pop("dtype", None)
            return self.context.tried(function, *arguments, **options)
        if standard.builtin_name(path) in standard.ON_NUMBERS:
            arguments = [[*map(plain, x)] if isinstance(x, list | tuple) else plain(x) for x in arguments]
        if path == "abs" and arguments and isinstance(arguments[0], Value):
            return self.context.tried(ELEMENTWISE["abs"], *arguments)
        return super().call_named(path, arguments, options)

    def function(self, modules: list[str], name: str, arguments: list[Any]) -> Callable[..., Any] | None:
        """The reader's own for a dotted name. One listed under its module goes before one that is not."""

        def entry(library: Library, *others: str) -> Callable[..., Any] | None:
            keys = (".".join([*modules[-1:], name]), name, *others)
            return next((self.context.bound(library, key) for key in keys if key in library), None)

        if helper := entry(HELPERS):
            return helper
        if "topi" in modules and name.startswith("schedule_") and "existing" not in name:
            return self.context.bound(TOPI, "schedule_*")
        if "topi" in modules:
            return entry(TOPI, name.removeprefix("broadcast_")) if modules[-1] in _TOPI_MODULES else None
        if not is_of_tvm(modules) and (modules or name not in ("Schedule", "IRModule")):
            return None
        if name in list(DType) and not arguments:
            return lambda **options: Nameless(DType(name))
        if (
            name == "var"
            and modules[-1] in ("T", "tir", "tirx")
            and any(x in list(DType) for x in arguments[:1])
        ):
            return lambda dtype, name="": Nameless(dtype_of(dtype))
        if name in ("meta_var", "convert", "evaluate") and len(arguments) == 1:
            return None if name == "evaluate" and plain(arguments[0]) != 0 else lambda value: value
        return entry(FUNCTIONS) or INTRINSICS.get(name)

    def is_of_program(self, value: Any) -> bool:
        return isinstance(value, Scheduling)

    def foreign(self, path: str, arguments: list[Any], options: dict[str, Any]) -> Any:
        name, items, error = path.rpartition(".")[2], self.py.within_reach(arguments, options), _refusal(path)
        if self.context.is_in_script:
            raise error
        if not self.py.only_looks(name, _INERT):
            for sch in (x.sch for x in items if isinstance(x, Scheduling)):
                sch.pass_to_unknown(self.context.cause(error))
            if any(isinstance(x, Modelled) for x in items):
                self.note(
                    "The workbench does not recognize this call, "
                    "but the program does not depend on its result."
                )
                return self.context.failed(error)
        result = super().foreign(path, arguments, options)
        failed = next((x for x in items if isinstance(x, Unknown) and x.why in self.context.failures), None)
        return failed.derived() if failed else settings.array(path, arguments, options, result)


_TYPED_IN_OLD_SCRIPTS = {*ELEMENTWISE, "if_then_else", "likely"}


def is_of_tvm(modules: list[str]) -> bool:
    return bool(modules) and modules[0] in _ROOTS and _FOREIGN.isdisjoint(modules)


def _refusal(path: str) -> Error:
    path = path.removeprefix("….")
    features = (feature for feature, names in _NOT_MODELLED.items() if path.rpartition(".")[2] in names)
    return unknown_call(path, next(features, None))
