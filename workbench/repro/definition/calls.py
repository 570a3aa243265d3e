"""Calls: of the fusion's methods, of the text's own functions, and of all that the reader does not know."""

from __future__ import annotations

import ast
import re
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

from workbench.repro.cpp.values import LONGEST, AxisRef, Unknown
from workbench.repro.definition import arrays, standard
from workbench.repro.definition.expressions import Expressions
from workbench.repro.definition.library import LIBRARY
from workbench.repro.definition.values import (
    Array,
    Bound,
    Class,
    Definition,
    Function,
    Instance,
    Member,
    Operands,
    Overlong,
    is_of_fusion,
)
from workbench.schedule.arguments import TensorRef

_RUNS = re.compile(r"_?(?:manual_)?(?:execute|validate)")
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
    made_arrays: list[Array]
    instances: list[Definition]  # of the text's own classes

    @abstractmethod
    def invoke(self, function: Function, arguments: list[Any], options: dict[str, Any]) -> Any: ...

    @abstractmethod
    def store(self, name: str, value: Any) -> None: ...

    def call(self, node: ast.Call) -> Any:
        callee, arguments = self.evaluate(node.func), self.spread(node.args)
        options: dict[str, Any] = {}
        for keyword in node.keywords:
            value = self.evaluate(keyword.value)
            if keyword.arg or (isinstance(value, dict) and all(isinstance(key, str) for key in value)):
                options |= {keyword.arg: value} if keyword.arg else value
            else:
                options["**"] = value if isinstance(value, Unknown) else self.unknown_here()
        if isinstance(arguments, Unknown):
            return self.apply(callee, [], options | {"**": Unknown(arguments.why)})
        result = self.apply(callee, arguments, options)
        match callee, node.func:
            case Member(owner=Array()), ast.Attribute(value=ast.Name(id=variable), attr=name):
                if name in arrays.RESHAPE_IN_PLACE:
                    self.store(variable, result)
        return result

    def apply(self, callee: Any, arguments: list[Any], options: dict[str, Any]) -> Any:
        match callee:
            case Function() if callee.is_wrapped:
                wrapper = Unknown(f"the function on line {callee.source.line} has a decorator from the text")
                return self.apply(wrapper, arguments, options)
            case Function():
                return self.invoke(callee, arguments, options)
            case Bound():
                return self.invoke(callee.function, [*callee.arguments, *arguments], callee.options | options)
            case Class():
                return self.instantiate(callee, arguments, options)
            case Member(owner=Definition()):
                return self._on_definition(callee.owner, callee.name, arguments, options)
            case Member(owner=Array()):
                return self.attempt(arrays.called, callee.owner, callee.name, arguments, options)
            case Member(owner=list() | tuple() | dict() | str()):
                return self._on_container(callee.owner, callee.name, arguments, options)
            case Member() if self.target:
                name = f"{_KINDS.get(type(callee.owner), 'Scalar')}.{callee.name}"
                return self._on_definition(self.target, name, [callee.owner, *arguments], options)
        return self._by_name(getattr(callee, "name", None) or "….a call", arguments, options)

    def instantiate(self, made: Class, arguments: list[Any], options: dict[str, Any]) -> Instance:
        made.was_called = True
        instance = (Definition if made.is_definition else Instance)(members=made.members)
        if isinstance(instance, Definition):
            self.instances.append(instance)
        if isinstance(start := made.members.get("__init__"), Function):
            self.invoke(start, [instance, *arguments], options)
        return instance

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
            return self._run(owner, arguments[0] if arguments else options.get("inputs"))
        if name not in LIBRARY and _INERT.fullmatch(name) and not name.startswith("ops."):
            return self._passed_over(name)
        if _BUILDS.fullmatch(name) or owner is self.target:
            return self.build(owner, name, arguments, options)
        return self.unknown_here()

    def _on_container(self, held: Any, name: str, arguments: list[Any], options: dict[str, Any]) -> Any:
        if name != "append":
            self.looked_through(held, arguments)
        if name in standard.READERS:
            return self.attempt(standard.READERS[name], held, *arguments, **options)
        result = self.doubt or self.unknown_here()
        if name in standard.WRITERS and not self.doubt:
            result = self.attempt(standard.WRITERS[name], held, *arguments, **options)
        if isinstance(result, Unknown) and (name != "pop" or self.doubt):
            spoil(held, result)
        return result

    def _by_name(self, path: str, arguments: list[Any], options: dict[str, Any]) -> Any:
        name, builtin = path.rpartition(".")[2], standard.builtin_name(path)
        if name in ("FusionDefinition", "Fusion"):
            return next((x for x in arguments if isinstance(x, Definition)), None) or Definition()
        if (found := _MODULE_CALL.fullmatch(path)) and self.latest:
            return self.build(self.latest, f"{found[1] or 'sched'}.{found[2]}", arguments, options)
        if builtin in standard.ON_CONTAINERS:
            if builtin != "len":
                self.looked_through(arguments)
            return self.attempt(standard.ON_CONTAINERS[builtin], *arguments, **options)
        items = self.looked_through(arguments, options)
        if builtin in standard.ON_NUMBERS and all(map(standard.is_plain, items)):
            return self.attempt(standard.ON_NUMBERS[builtin], *arguments, **options)
        if name.startswith("torch_dtype_to_nvfuser") and len(arguments) == 1:
            return arguments[0]
        if (answer := standard.device_answer(name)) is not None:
            if self.building:
                self.building.assume("No GPU is asked: the answer is an H100's.")
            return answer
        if builtin == "complex":
            return 1j
        if name == "partial" and arguments and isinstance(arguments[0], Function):
            return Bound(arguments[0], tuple(arguments[1:]), options)
        if builtin == "abs" and self.target and any(map(is_of_fusion, items)):
            return self.build(self.target, "ops.abs", arguments, options)
        if builtin == "getattr" and len(arguments) == 2 and isinstance(arguments[1], str):
            return self.attribute(*arguments)
        if (
            builtin in ("map", "filter")
            and len(arguments) == 2
            and isinstance(arguments[1], list | tuple | range)
        ):
            return self._mapped(builtin, arguments[0], arguments[1][: LONGEST + 1])
        if not any(map(is_of_fusion, items)) and isinstance(
            made := self._array(path, arguments, options), Array
        ):
            return made
        return self._foreign(path, arguments, items)

    def _mapped(self, how: str, callee: Any, items: Sequence[Any]) -> Any:
        if len(items) > LONGEST:
            raise Overlong
        self.spend(len(items))
        results = [self.apply(callee, [item], {}) for item in items]
        if how == "map":
            return results
        is_known = all(isinstance(result, bool) for result in results)
        return (
            [x for x, kept in zip(items, results, strict=False) if kept] if is_known else self.unknown_here()
        )

    def _array(self, path: str, arguments: list[Any], options: dict[str, Any]) -> Any:
        if not path.startswith("torch.") and path != "make_tensor":
            return None
        made = self.attempt(arrays.made, path.rpartition(".")[2], arguments, options)
        if isinstance(made, Array) and not (arguments and isinstance(arguments[0], Array)):
            self.made_arrays.append(made)
        return made

    def _foreign(self, path: str, arguments: list[Any], items: list[Any]) -> Unknown:
        """A call that the reader cannot see into."""
        name = path.rpartition(".")[2]
        if _INERT.fullmatch(name):
            return self._passed_over(path)
        lists = [x for x in arguments if isinstance(x, list | tuple)]
        for given in arguments:
            function = given.function if isinstance(given, Bound) else given
            # As a test hands its fusion and its inputs to a helper.
            if isinstance(function, Function) and function.takes_definition and not function.was_called:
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
        if name == "shuffle":
            for held in lists:
                spoil(held, self.unknown_here())
        return self._passed_over(path)

    def _is_run_by(self, items: list[Any]) -> bool:
        """A helper that is given a complete fusion and arrays, but none of its tensors, can only run it."""
        is_complete = self.building is not None and bool(self.building.state.outputs)
        return is_complete and any(isinstance(x, Array) for x in items) and not any(map(is_of_fusion, items))

    def _passed_over(self, path: str) -> Unknown:
        self.note("It does not bear on the fusion.")
        return Unknown(f"the reader does not know {path.removeprefix('….')}")


def spoil(held: Any, why: Unknown) -> None:
    """Mark a container that was changed in a way that the reader cannot follow."""
    if isinstance(held, list):
        held[:] = [Unknown(why.why)] * (len(held) + 1)
    elif isinstance(held, dict):
        held.update(dict.fromkeys([*held, why], Unknown(why.why)))
