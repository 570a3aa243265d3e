"""Calls: of the fusion's methods, of PyTorch, and of all that could reach the fusion unseen."""

from __future__ import annotations

import ast
import re
from typing import Any

from workbench.frontend.cpp.values import AxisRef
from workbench.frontend.interp.python import standard
from workbench.frontend.interp.python.values import Bound, Class, Function, Instance, Member, contents
from workbench.frontend.interp.values import Unknown
from workbench.frontend.nvfuser.python import arrays
from workbench.frontend.nvfuser.python.expressions import Expressions
from workbench.frontend.nvfuser.python.library import LIBRARY
from workbench.frontend.nvfuser.python.standard import device_answer
from workbench.frontend.nvfuser.python.values import (
    Array,
    Definition,
    Operands,
    is_definition,
    is_of_fusion,
    takes_definition,
)
from workbench.frontend.nvfuser.views import IN_PLACE
from workbench.ir.python_syntax import TensorRef

_RUNS = re.compile(r"_?(?:manual_)?(?:execute|validate)")
_RUN_OPTIONS = ("_enable_options", "_disable_options")
_BUILDS = re.compile(r"(?:ops|sched)\.\w+|define_\w+|from_pytorch|add_output")
_INERT = re.compile(
    r"(?:\w+\.)?(?:print\w*|pprint|str|repr|type|id|hash|len|format|isinstance|hasattr|debug|info|warn\w*"
    r"|assert\w*|__\w+__|to_string|\w*_ir(?:_for)?|\w*(?:cuda_code|repro_script|debug_output|profile)\w*"
    r"|(?:is|has|get|num)_\w+|validate_definition|_(?:setup|finalize)_\w+|vals|uses|domain|definition|extents)"
)
_CHANGES = re.compile(
    r"(?:inner_|outer_)?split|merge|reorder|parallelize|rfactor|cache_(?:after|before|fork)"
    r"|set_(?:memory_type|allocation_domain)|add_(?:in|out)put|define_(?:tensor|scalar)"
)
_MODULE_CALL = re.compile(r"(?:nvf\w*\.(?:\w+\.)*)?(?:(ops)|sched|schedule)\.(\w+)")
_KINDS = {TensorRef: "Tensor", AxisRef: "IterDomain", Operands: "Expr"}
_OTHER_MODULES = ("torch.", "np.", "numpy.", "os.", "re.")


class Calls(Expressions):
    def called(self, node: ast.Call, callee: Any, arguments: list[Any], options: dict[str, Any]) -> Any:
        result = self.apply(callee, arguments, options)
        match callee, node.func:
            case Member(owner=Array()), ast.Attribute(value=ast.Name(id=variable), attr=name):
                if name in IN_PLACE:
                    self.store(variable, result)
        return result

    def apply(self, callee: Any, arguments: list[Any], options: dict[str, Any]) -> Any:
        match callee:
            case Member(owner=Definition()):
                return self._on_definition(callee.owner, callee.name, arguments, options)
            case Member(owner=Array()):
                return self.attempt(arrays.called, callee.owner, callee.name, arguments, options)
            case Member() if self.target and is_of_fusion(callee.owner):
                name = f"{_KINDS.get(type(callee.owner), 'Scalar')}.{callee.name}"
                return self._on_definition(self.target, name, [callee.owner, *arguments], options)
        return super().apply(callee, arguments, options)

    def new_instance(self, made: Class) -> Instance:
        if not is_definition(made):
            return super().new_instance(made)
        self.instances.append(Definition(members=made.members))
        return self.instances[-1]

    def define(self, definition: Definition) -> None:
        """Call the methods by which a subclass defines and schedules its fusion, as its first run does."""
        if not definition.is_defined:
            definition.is_defined = True
            for name in ("definition", "multidevice_schedule", "schedule"):
                if isinstance(method := self.attribute(definition, name), Function | Bound):
                    self.apply(method, [], {})

    def _run(self, definition: Definition, arguments: Any) -> Unknown:
        self.define(definition)
        self.runs += 1
        if definition.arguments is None:
            definition.arguments = list(arguments) if isinstance(arguments, list | tuple) else []
        return Unknown("it comes from running the fusion")

    def _on_definition(
        self, owner: Definition, name: str, arguments: list[Any], options: dict[str, Any]
    ) -> Any:
        if _RUNS.fullmatch(name):
            if owner.arguments is None:
                owner.options = {key: options[key] for key in _RUN_OPTIONS if _is_words(options.get(key))}
            return self._run(owner, arguments[0] if arguments else options.get("inputs"))
        if name not in LIBRARY and _INERT.fullmatch(name) and not name.startswith("ops."):
            return self.passed_over(name)
        if _BUILDS.fullmatch(name) or owner is self.target:
            return self.build(owner, name, arguments, options)
        return self.unknown_here()

    def call_named(self, path: str, arguments: list[Any], options: dict[str, Any]) -> Any:
        name = path.rpartition(".")[2]
        if name in ("FusionDefinition", "Fusion"):
            return next((x for x in arguments if isinstance(x, Definition)), None) or Definition()
        if (found := _MODULE_CALL.fullmatch(path)) and self.latest:
            return self.build(self.latest, f"{found[1] or 'sched'}.{found[2]}", arguments, options)
        if name.startswith("torch_dtype_to_nvfuser") and len(arguments) == 1:
            return arguments[0]
        if (answer := device_answer(name)) is not None:
            if self.building:
                self.building.assume("No GPU is asked: the answer is an H100's.")
            return answer
        return super().call_named(path, arguments, options)

    def foreign(self, path: str, arguments: list[Any], options: dict[str, Any]) -> Any:
        items = list(contents((arguments, options)))
        if standard.builtin_name(path) == "abs" and self.target and any(map(is_of_fusion, items)):
            return self.build(self.target, "ops.abs", arguments, options)
        if not any(map(is_of_fusion, items)) and isinstance(
            made := self._array(path, arguments, options), Array
        ):
            return made
        return self._unseen(path, arguments, items)

    def _array(self, path: str, arguments: list[Any], options: dict[str, Any]) -> Any:
        if not path.startswith("torch.") and path != "make_tensor":
            return None
        made = self.attempt(arrays.made, path.rpartition(".")[2], arguments, options)
        if isinstance(made, Array) and not (arguments and isinstance(arguments[0], Array)):
            self.made_arrays.append(made)
            self.array_maker = self.stack[-1]
        return made

    def _unseen(self, path: str, arguments: list[Any], items: list[Any]) -> Any:
        """A call that the reader cannot see into."""
        name = path.rpartition(".")[2]
        if _INERT.fullmatch(name):
            return self.passed_over(path)
        lists = [x for x in arguments if isinstance(x, list | tuple)]
        for given in arguments:
            function = given.function if isinstance(given, Bound) else given
            # As a test hands its fusion and its inputs to a helper.
            if isinstance(function, Function) and takes_definition(function) and not function.was_called:
                self.apply(given, [definition := Definition()], {})
                return self._run(definition, lists[0] if lists else None)
        definitions = [x.owner if isinstance(x, Member) else x for x in items]
        for fresh in (x for x in definitions if isinstance(x, Definition) and x.site is None):
            if "definition" in fresh.members:
                return self._run(fresh, lists[0] if lists else None)
            self.is_target(fresh)  # the call may define its first inputs
        is_change = bool(_CHANGES.fullmatch(name)) and not path.startswith(_OTHER_MODULES)
        is_change &= not any(isinstance(x, str) for x in arguments)  # as in text.split(",")
        is_reached = any(is_of_fusion(x) or x is self.target for x in definitions if x is not None)
        if self.is_building and (is_change or (is_reached and not self._is_run_by(items))):
            raise self.refuse(path.removeprefix("…."))
        return super().foreign(path, arguments, {})

    def _is_run_by(self, items: list[Any]) -> bool:
        """A helper that is given a complete fusion and arrays, but none of its tensors, can only run it."""
        is_complete = self.building is not None and bool(self.building.state.outputs)
        return is_complete and any(isinstance(x, Array) for x in items) and not any(map(is_of_fusion, items))


def _is_words(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, str) for item in value)
