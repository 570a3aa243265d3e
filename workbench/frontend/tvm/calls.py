"""What attributes, operators and calls mean on TVM's values."""

from __future__ import annotations

import ast
import re
from functools import partial
from typing import Any

from workbench.arith.dtypes import DType
from workbench.diagnostics import Error
from workbench.frontend.interp.python import standard
from workbench.frontend.interp.python.values import Member, contents, last_name, name_of
from workbench.frontend.interp.values import Unknown, not_understood, out_of_scope
from workbench.frontend.tvm import building, knobs, settings, te, topi
from workbench.frontend.tvm.intrinsics import ELEMENTWISE, INTRINSICS
from workbench.frontend.tvm.modules import Module
from workbench.frontend.tvm.schedules import Operation, Schedule, Scheduling
from workbench.frontend.tvm.session import Session
from workbench.frontend.tvm.tensors import Loop, Slice, Tensor, sinks
from workbench.frontend.tvm.tir import TirSchedule
from workbench.frontend.tvm.values import Modelled, Nameless, Native, Value, dtype_of, plain

_ROOTS = ("tvm", "te", "tir", "tirx", "s_tir", "T", "Tx", "I", "autotvm", "auto_scheduler", "IRModule", "ir")
_FOREIGN_MODULES = {
    "topi",
    "relay",
    "relax",
    "nd",
    "ndarray",
    "contrib",
    "testing",
    "transform",
    "ir_pass",
    "rpc",
}
_OPERATORS = {"//": "floordiv", "mod": "floormod", "+": None}
_IS_THERE = re.compile(r"(?:device_)?enabled|exist|have_\w+")
_INERT = re.compile(
    r"print\w*|pprint|str|repr|type|show|script|assert\w*|verify\w*|check\w*|viz_\w+|InferBound|ScheduleOps"
    r"|save_json|dumps|structural_\w+|append|debug|info|trace|as_\w+|get_sref|state|fork_seed"
)
_NOT_MODELLED = {
    **dict.fromkeys(("scan", "cumsum"), "scans"),
    **dict.fromkeys(("extern", "extern_primfunc", "call_packed"), "external functions"),
    **dict.fromkeys(("tensorize", "decl_tensor_intrin", "blockize"), "tensor intrinsics"),
    **dict.fromkeys(
        ("transform_layout", "transform_block_layout", "reindex", "pad_einsum"), "changes of layout"
    ),
    **dict.fromkeys(("Ramp", "Broadcast", "Shuffle"), "vector values"),
    "create_group": "groups of stages",
}
_KINDS = {
    **dict.fromkeys(("Tensor", "Operation"), Tensor),
    **dict.fromkeys(("PrimExpr", "Expr", "ExprOp"), Value),
    "IterVar": Loop,
}


class Calls(Session):
    def named(self, path: str) -> Any:
        owner, _, name = path.rpartition(".")
        if owner.endswith("tag") and name in ("ELEMWISE", "BROADCAST", "INJECTIVE", "COMM_REDUCE"):
            return name.lower()
        return True if path.endswith(".exist") else super().named(path)

    def attribute(self, owner: Any, name: str) -> Any:
        if isinstance(owner, Scheduling) and name in ("mod", "op", "outputs", "stages", "leaf_iter_vars"):
            return self.tried(getattr, owner, name)
        if isinstance(owner, Scheduling):
            return Member(owner, name)
        if isinstance(owner, Modelled) and name in owner.OFFERS:
            found = getattr(owner, name)
            found = found.value if isinstance(found, DType) else found
            return Native(found, name) if callable(found) else found
        if isinstance(owner, settings.Data) and (known := owner.attribute(name)) is not None:
            return known
        if isinstance(owner, Tensor) and name in ("astype", "equal"):
            return Native(partial(topi.FUNCTIONS[name], self, owner), name)
        if isinstance(owner, Slice) and name in Value.OFFERS:
            return self.attribute(self.tried(owner.scalar), name)
        if isinstance(owner, int | float) and name in Value.OFFERS:
            return self.attribute(self.tried(INTRINSICS["const"], owner), name)
        return True if name == "exist" else super().attribute(owner, name)

    def item(self, owner: Any, key: Any) -> Any:
        if isinstance(key, Tensor) and isinstance(owner, Unknown) and (owner.name or "").isidentifier():
            self.assume("The text does not make this schedule, so it is taken to be of all its tensors.")
            self.store(str(owner.name), owner := building.create_schedule(self, sinks(self.tensors)))
        if isinstance(owner, Scheduling):
            return self._scheduling(owner, "item", [key], {})
        if isinstance(owner, Modelled):
            return self.tried(owner.item, key)
        return super().item(owner, plain(key))

    def set_item(self, held: Any, key: Any, value: Any) -> None:
        if isinstance(held, knobs.Config):
            self.tried(held.choose, key, value)
        else:
            super().set_item(held, plain(key), value)

    def assign(self, target: ast.expr, value: Any) -> None:
        is_declared = isinstance(self.stack[-1].node, ast.Assign | ast.AnnAssign)  # unlike a loop's variable
        if isinstance(value, Tensor | Loop) and is_declared and not value.variable and name_of(target) != "_":
            value.variable = name_of(target)
        super().assign(target, value)

    def assigned(self, value: Any) -> None:
        if isinstance(value, Module):
            self.modules.append(value)

    def truth_of(self, value: Any) -> bool | Unknown:
        if isinstance(plain(value), Value | Slice):
            return Unknown(
                f"line {self.line} gives Python's `if`, `and`, `or` or `not` an expression, which has no "
                "value yet. Use te.if_then_else, te.all and te.any"
            )
        return isinstance(plain(value), Modelled) or super().truth_of(plain(value))

    def is_instance(self, value: Any, kinds: Any) -> bool | Unknown:
        for kind in kinds if isinstance(kinds, tuple) else [kinds]:
            name = last_name(kind)
            if name in ("ComputeOp", "PlaceholderOp"):
                holds: bool | Unknown = isinstance(value, Tensor) and (value.formula is None) == (
                    name[0] == "P"
                )
            elif name in ("IntImm", "Integral"):
                holds = isinstance(plain(value), int)
            else:
                holds = (
                    isinstance(value, _KINDS[name]) if name in _KINDS else super().is_instance(value, kind)
                )
            if holds is not False or isinstance(value, Unknown):
                return self.unknown_here() if isinstance(value, Unknown) else holds
        return False

    def operate(self, op: ast.AST, *operands: Any) -> Any:
        name = standard.OPERATORS[type(op)][1]
        if (
            name in ("in", "not in")
            and isinstance(operands[0], Modelled)
            and isinstance(operands[1], list | tuple | dict)
        ):
            return any(operands[0] is x for x in operands[1]) == (name == "in")
        if name in ("eq", "ne") and all(isinstance(x, Tensor | Operation) for x in operands):
            a, b = (getattr(x, "tensor", x) for x in operands)
            return (a is b) == (name == "eq")
        if isinstance(op, ast.operator | ast.unaryop) and all(
            isinstance(x, int | Value | Unknown) for x in operands
        ):
            operands = tuple(map(self.size, operands))
        if not any(isinstance(x, Value | Slice | Tensor) for x in operands):
            return super().operate(op, *operands)
        if (function := _OPERATORS.get(name, name)) is None:
            return operands[0]
        if function not in ELEMENTWISE or any(x is None or isinstance(x, str) for x in operands):
            return self.unknown_here()
        if any(isinstance(x, Tensor) and x.ndim for x in operands):
            return self.tried(topi.FUNCTIONS[function], self, *operands)
        return self.tried(ELEMENTWISE[function], *operands)

    def apply(self, callee: Any, arguments: list[Any], options: dict[str, Any]) -> Any:
        match callee:
            case Native():
                return self.tried(callee.function, *arguments, **options)
            case Tensor():
                return self.tried(callee.at, *arguments)
            case Member(owner=Scheduling()):
                return self._scheduling(callee.owner, callee.name, arguments, options)
            case Unknown() if callee.why in self.failures:
                return callee.derived()
        return super().apply(callee, arguments, options)

    def _scheduling(self, owner: Scheduling, name: str, arguments: list[Any], options: dict[str, Any]) -> Any:
        if name not in owner.OFFERS and _INERT.fullmatch(name):
            return self.passed_over(name)
        if isinstance(owner, TirSchedule) and name in ("work_on", "get_block", "get_sblock"):
            given = [*arguments[name != "work_on" :], options.get("func_name")]
            if given[0] is not None:
                self.tried(owner.turn_to, given[0])
        if name == "work_on":
            return None
        plan = owner.plan
        if plan.stopped:
            return self.failed(Error(plan.stopped))
        if name in owner.HINTS:
            return self.note("It is a hint to TVM's code generator, and changes no value.")
        try:
            if name not in (*owner.OFFERS, "item", "auto_inline"):
                raise _refusal(name)
            result = self.guarded(getattr(owner, name), *arguments, **options)
            plan.review()
        except Error as error:
            plan.stop(Error(self.cause(error)))
            return self.failed(error)
        return result

    def call_named(self, path: str, arguments: list[Any], options: dict[str, Any]) -> Any:
        *modules, name = path.split(".")
        if _IS_THERE.fullmatch(name):
            return True
        if path.endswith("testing.parameter"):
            self.assume("The test is read for the first case of this parameter.")
            return self.attempt(
                lambda by_dict=None: [*arguments, *(by_dict or {}).values()][0], options.get("by_dict")
            )
        if name == "enabled_targets":
            self.assume("The only enabled target is taken to be CUDA.")
            return [("cuda", self.unknown_here())]
        if name == "ArgumentParser":
            return settings.Parser(self)
        if name == "TypeVar" and arguments:
            return self.symbol(te.label(arguments[0], "size"), DType.INT64)
        if name == "from_min_extent" and len(arguments) == 2:
            return arguments[0], self.operate(ast.Add(), *arguments)
        modules = ["topi"] if path in ("traverse_inline", "tag.is_broadcast", "tag.is_injective") else modules
        if "topi" in modules and (function := topi.function_named(modules, name)):
            return self.tried(function, self, *arguments, **options)
        if name in ("get_const_tuple", "get_const_int") and arguments:
            return (
                tuple(map(plain, arguments[0]))
                if isinstance(arguments[0], list | tuple)
                else plain(arguments[0])
            )
        if self._is_tvm(modules, name) and (
            own := self._tvm_function(name, "".join(modules[-1:]), arguments)
        ):
            if name in _TYPED_IN_OLD_SCRIPTS:
                options.pop("dtype", None)
            return self.tried(own, *arguments, **options)
        if standard.builtin_name(path) in standard.ON_NUMBERS:
            arguments = [[*map(plain, x)] if isinstance(x, list | tuple) else plain(x) for x in arguments]
        if (
            name in ("AutoInlineInjective", "AutoInlineElemWise")
            and arguments
            and isinstance(arguments[0], Schedule)
        ):
            return self._scheduling(arguments[0], "auto_inline", [name.endswith("Injective")], {})
        if path == "abs" and arguments and isinstance(arguments[0], Value):
            return self.tried(ELEMENTWISE["abs"], *arguments)
        return super().call_named(path, arguments, options)

    def _is_tvm(self, modules: list[str], name: str) -> bool:
        if modules:
            return modules[0] in _ROOTS and _FOREIGN_MODULES.isdisjoint(modules)
        return name in ("Schedule", "IRModule") or (self.body is not None and name in ("range", "min", "max"))

    def _tvm_function(self, name: str, module: str, arguments: list[Any]) -> Any:
        if self.body and (own := self.body.offered(name, module)):
            return own
        if name in list(DType) and not arguments:
            return lambda **options: Nameless(DType(name))
        if name == "var" and module in ("T", "tir", "tirx") and arguments[:1] and arguments[0] in list(DType):
            return lambda dtype, name="": Nameless(dtype_of(dtype))
        if self.body and name in ("max", "min"):
            return ELEMENTWISE[f"{name}imum"]
        if name in ("meta_var", "convert", "evaluate") and len(arguments) == 1:
            return None if name == "evaluate" and plain(arguments[0]) != 0 else lambda value: value
        if (module, name) == ("te", "const"):  # unlike the others, it does not look at the value's type
            return partial(INTRINSICS["const"], dtype="int32") if len(arguments) < 2 else INTRINSICS["const"]
        if (module, name) == ("target", "cuda"):
            return lambda *arguments, **options: building.target(self, "cuda")
        if (module, name) == ("target", "create"):
            name = "Target"
        if function := INTRINSICS.get(name) or te.REDUCTIONS.get(name):
            return function
        function = te.FUNCTIONS.get(name) or building.FUNCTIONS.get(name) or knobs.FUNCTIONS.get(name)
        return function and partial(function, self)

    def foreign(self, path: str, arguments: list[Any], options: dict[str, Any]) -> Any:
        name, items = path.rpartition(".")[2], list(contents((arguments, options)))
        error = _refusal(path.removeprefix("…."))
        if self.body:
            raise error
        if not _INERT.fullmatch(name):
            for plan in (x.plan for x in items if isinstance(x, Scheduling) and not x.plan.built):
                plan.stop(error)
            if any(isinstance(x, Modelled) for x in items):
                self.note("The reader does not know this call, and the program does not need it.")
                return self.failed(error)
        result = super().foreign(path, arguments, options)
        failed = next((x for x in items if isinstance(x, Unknown) and x.why in self.failures), None)
        return failed.derived() if failed else settings.array(path, arguments, options, result)


_TYPED_IN_OLD_SCRIPTS = {*ELEMENTWISE, "if_then_else", "likely"}


def _refusal(path: str) -> Error:
    if feature := _NOT_MODELLED.get(path.rpartition(".")[2]):
        return out_of_scope(f"{feature} ({path})")
    return not_understood(f"The reader does not know {path}. Write out what it does, or remove it.")
