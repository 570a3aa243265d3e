"""What Python's names, operators and calls mean on a FusionDefinition, its values and PyTorch's tensors."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from workbench.arith.expr import Expr
from workbench.frontend.interp.python import standard
from workbench.frontend.interp.python.dialect import Dialect
from workbench.frontend.interp.python.nesting import Statement
from workbench.frontend.interp.python.statements import cut_short, record_assertion
from workbench.frontend.interp.python.values import (
    Bound,
    Class,
    Function,
    Instance,
    Member,
    contents,
    last_name,
    name_of,
)
from workbench.frontend.interp.values import Unknown, not_understood, too_large, unknown_call
from workbench.frontend.limits import LIMITS
from workbench.frontend.nvfuser.cpp.library.multidevice import (
    DEVICE_COUNT,
    ON_DEVICE_COUNT,
    USUAL_DEVICE_COUNT,
)
from workbench.frontend.nvfuser.python import arrays, library, multidevice
from workbench.frontend.nvfuser.python.building import Building
from workbench.frontend.nvfuser.python.standard import CONSTANTS, device_answer
from workbench.frontend.nvfuser.python.transcript import INDEX
from workbench.frontend.nvfuser.python.values import (
    READ_ONLY_NAMES,
    Array,
    Definition,
    IrClass,
    OfAnotherFusion,
    Site,
    ir_class,
    is_of_fusion,
    method_name,
    takes_definition,
)
from workbench.frontend.nvfuser.views import IN_PLACE
from workbench.frontend.recording import STANDS_APART
from workbench.frontend.text.sentences import excerpt
from workbench.ir.mesh import DeviceMesh
from workbench.ir.python_syntax import TensorRef

_ADDS_TENSOR = ("define_tensor", "from_pytorch")
_RUNS = re.compile(r"_?(?:manual_)?(?:execute|validate)")
_RUN_OPTIONS = ("_enable_options", "_disable_options")
_BUILDS = re.compile(r"(?:ops|sched)\.\w+|define_\w+|from_pytorch|add_output")
_INERT = re.compile(
    r"(?:__\w+__|to_string|\w*_ir(?:_for)?|\w*(?:cuda_code|repro_script|debug_output|profile)\w*"
    r"|(?:is|has|get|num)_\w+|validate_definition|_(?:setup|finalize)_\w+|vals|uses|domain|definition|extents)"
)
_CHANGES = re.compile(
    r"(?:inner_|outer_)?split|merge|reorder|parallelize|rfactor|cache_(?:after|before|fork)"
    r"|set_(?:memory_type|allocation_domain|device_mesh)|add_(?:in|out)put|define_(?:tensor|scalar)"
)
_MODULE_CALL = re.compile(r"(?:nvf\w*\.(?:\w+\.)*)?(?:(ops)|sched|schedule)\.(\w+)")
_OTHER_MODULES = ("torch.", "np.", "numpy.", "os.", "re.")


class Script(Dialect):
    """One reading of a script, which builds the fusion that starts at `site`.

    With no `building` it is a survey: it finds the text's fusions and the arguments of their runs.
    """

    def __init__(self, building: Building | None = None, site: Site = ()) -> None:
        self.building, self.site = building, site
        self.target: Definition | None = None
        self.is_over = False  # the test that builds the target has returned
        self.definitions: list[Definition] = []
        self.instances: list[Definition] = []  # of the text's own classes
        self.made_arrays: list[Array] = []
        self.input_lists: list[tuple[int, list[Any]]] = []  # each list of arrays in a variable, with its line
        self._latest: Definition | None = None  # the one last built on
        self._array_maker: Statement | None = None  # of the last of `made_arrays`
        self._calls = self._runs = 0
        self._built_by: dict[str, int] = {}  # the statements that have built the fusion, with their regions

    @property
    def is_building(self) -> bool:
        is_open = self.target is not None and self.target.arguments is None
        return is_open and not self.is_over and not self._is_apart()

    @property
    def _is_beside_target(self) -> bool:
        return self.target is not None and self.py.stack[0].region == self.target.region

    def _is_apart(self) -> bool:
        """Lines that a later part of a thread quotes or suggests are no part of a fusion that is complete.

        Until the fusion has been run, another fence may still hold the rest of it.
        """
        if self.building is None or self.target is None or self._is_beside_target:
            return False
        region = self.py.stack[0].region
        is_quoted = self._built_by.get(self.py.here.text, region) != region
        return bool(self.building.state.outputs) and (is_quoted or self.target.arguments is not None)

    def at(self, statement: Statement) -> None:
        if self.building:
            self.building.recording.line, self.building.text = statement.line, statement.text

    def note(self, reason: str) -> None:
        if self.building and self._is_beside_target and not self.is_over:
            self.building.note(reason)

    def assume(self, reason: str) -> None:
        if self.building and self.site[:1] == (self.py.stack[0].line,):
            self.building.assume(reason)

    def statement(self, statement: Statement) -> None:
        match statement.node:
            case ast.Assert(test):
                was_building, holds = self.is_building, self.py.truth(test)
                is_beside = self.target and statement.region == self.target.region and not self.is_over
                if self.building and (was_building or is_beside):
                    record_assertion(self.py, holds)
                return
            case ast.Assign([target, *_]) | ast.AnnAssign(target) | ast.AugAssign(target) if self.building:
                self.building.variable = name_of(target)
        super().statement(statement)

    def iterations(self, loop: Statement, items: Iterable[Any]) -> Iterator[Any]:
        """One that runs a fusion is the last, as the others only run it again."""
        runs = self._runs
        for item in items:
            yield item
            if self._runs > runs:
                raise cut_short(self.py, loop)

    def is_of_program(self, value: Any) -> bool:
        return isinstance(value, Definition) or is_of_fusion(value)

    def named(self, path: str) -> Any:
        key = ".".join(path.split(".")[-2:])
        if key == INDEX.path and self.building and self.building.transcript:
            return INDEX
        if (name := key.rpartition(".")[2]) in IrClass.__members__:
            return IrClass[name]
        if key.startswith("multidevice_test.") and (found := multidevice.QUESTION.fullmatch(key)):
            return self._of_communicator(found[1])
        return CONSTANTS[key] if key in CONSTANTS else super().named(path)

    def _of_communicator(self, question: str) -> int:
        given = self.py.given(DEVICE_COUNT)
        count = given if isinstance(given, int) else USUAL_DEVICE_COUNT
        if self.building:
            self.building.recording.assume(
                "the devices", ON_DEVICE_COUNT.format(count=count, name=DEVICE_COUNT)
            )
        return count if question == "size" else 0

    def assigned(self, value: Any) -> None:
        if isinstance(value, Array) and self._array_maker is self.py.here:
            self.made_arrays[-1] = value  # as in `x = torch.randn(8, 5).t()`, where the view is the input
        if isinstance(value, list | tuple) and any(isinstance(item, Array) for item in value[:100]):
            self.input_lists.append((self.py.here.line, list(value)))

    def assign(self, target: ast.expr, value: Any) -> None:
        name = None if self.py.unknown_condition else name_of(target)
        if isinstance(value, TensorRef) and self.building and name and name != "_":
            self.building.recording.name(value.id, name)
        super().assign(target, value)

    def owner(self, node: ast.Attribute) -> Any:
        """A fragment may build on a definition that it never makes."""
        if isinstance(node.value, ast.Name) and not self.py.scope.holder(name := node.value.id):
            is_known_name = name in ("fd", "self") and node.attr.startswith(("ops", "define_", "add_output"))
            if is_known_name or node.attr in _ADDS_TENSOR:
                self.py.scope.names[name] = Definition()
        return self.evaluate(node.value)

    def attribute(self, owner: Any, name: str) -> Any:
        match owner:
            case Definition() if name in owner.attributes or name in owner.members:
                return super().attribute(owner, name)
            case Member(owner=Definition(), name="ops" | "Ops" | "sched" | "fusion"):
                return Member(owner.owner, f"{owner.name.lower()}.{name}")
            case DeviceMesh():
                return multidevice.mesh_attribute(owner, name)
            case OfAnotherFusion():
                return replace(owner, name=f"….{name}")
            case TensorRef() if name == "ndim" and self.building:
                return len(self.building[owner].visible)
            case Array() if (value := arrays.attribute(owner, name)) is not None:
                return value
        if isinstance(owner, Definition | Array) or is_of_fusion(owner):
            return Member(owner, name)
        return super().attribute(owner, name)

    def item(self, owner: Any, key: Any) -> Any:
        if isinstance(owner, OfAnotherFusion):
            return replace(owner, name=None)
        if isinstance(owner, Array):
            return self.py.attempt(owner.index, key if isinstance(key, tuple) else [key])
        return super().item(owner, key)

    def operate(self, op: ast.AST, *operands: Any) -> Any:
        operation, name = standard.OPERATORS[type(op)]
        if self.target and any(isinstance(operand, TensorRef | Expr) for operand in operands):
            if name in ("in", "not in") or (name in ("eq", "ne") and not self.is_building):
                return self.py.attempt(operation, *operands)
            return self._build(self.target, f"ops.{name}", list(operands), {})
        if isinstance(op, ast.operator | ast.unaryop) and (
            result := arrays.arithmetic(name, operands, self.py.unknown_here)
        ):
            return result
        return super().operate(op, *operands)

    def is_same(self, left: Any, right: Any) -> bool:
        return left is right or (is_of_fusion(left) and left == right)

    def is_instance(self, value: Any, kinds: Any) -> bool | Unknown:
        listed = kinds if isinstance(kinds, tuple) else (kinds,)
        if not any(isinstance(kind, IrClass) for kind in listed):
            return super().is_instance(value, kinds)
        own = ir_class(value)
        if own in listed or (
            (own or isinstance(value, Expr)) and all(isinstance(x, IrClass) for x in listed)
        ):
            return own in listed
        return self.py.unknown_here()

    def new_instance(self, made: Class) -> Instance:
        if not any("FusionDefinition" in last_name(base) for base in made.bases):
            return super().new_instance(made)
        self.instances.append(Definition(members=made.members))
        return self.instances[-1]

    def call(self, node: ast.Call) -> Any:
        """A method such as `t_` changes the array that a variable holds."""
        result = super().call(node)
        match node.func:
            case ast.Attribute(ast.Name(variable), name) if name in IN_PLACE:
                if (scope := self.py.scope.holder(variable)) and isinstance(scope.names[variable], Array):
                    self.py.store(variable, result)
        return result

    def apply(self, callee: Any, arguments: list[Any], options: dict[str, Any]) -> Any:
        match callee:
            case Member(Definition() as definition, name):
                return self._on_definition(definition, name, arguments, options)
            case Member(Array() as array, name):
                return self.py.attempt(arrays.called, array, name, arguments, options)
            case Member(owner, name) if self.target and is_of_fusion(owner):
                method = method_name(owner, name)
                if type(owner) in READ_ONLY_NAMES and method not in library.LIBRARY:
                    return self.py.passed_over(method)
                return self._on_definition(self.target, method, [owner, *arguments], options)
            case OfAnotherFusion() if not any(map(is_of_fusion, contents((arguments, options)))):
                self.note("This call belongs to another fusion, so it is assumed not to change this one.")
                return replace(callee, name=None)
        return super().apply(callee, arguments, options)

    def call_named(self, path: str, arguments: list[Any], options: dict[str, Any]) -> Any:
        name = path.rpartition(".")[2]
        if name in ("FusionDefinition", "Fusion"):
            return next((x for x in arguments if isinstance(x, Definition)), None) or Definition()
        match name, *arguments:
            case "IdModel", Member(Definition() as definition, "fusion"), *others:
                return self._build(definition, name, others, options)
            case "compile", Member(Definition() as definition, "fusion"), *others:  # a KernelExecutor's
                return self._run(definition, others[0] if others else options.get("args"))
            case "type", value if found_class := ir_class(value):
                return found_class
            case "DeviceMesh", *given if len(given) + len(options) == 1:
                return multidevice.mesh_of(*given, *options.values())
            case _, whole, *_ if multidevice.SHARDS.fullmatch(name):
                return multidevice.shard_of(whole)
            case ("instance",) if "Communicator" in path:
                return Unknown("it is the communicator", name="communicator")
            case (_,) if asked := multidevice.QUESTION.fullmatch(path):
                return self._of_communicator(asked[1])
        if (found := _MODULE_CALL.fullmatch(path)) and self._latest:
            return self._build(self._latest, f"{found[1] or 'sched'}.{found[2]}", arguments, options)
        if name.startswith("torch_dtype_to_nvfuser") and len(arguments) == 1:
            return arguments[0]
        if (answer := device_answer(name)) is None:
            return super().call_named(path, arguments, options)
        if self.building:
            self.building.assume("No GPU is queried. The properties of an H100 are assumed.")
        return answer

    def foreign(self, path: str, arguments: list[Any], options: dict[str, Any]) -> Any:
        name, items = path.rpartition(".")[2], self.py.within_reach(arguments, options)
        if any(map(is_of_fusion, items)):
            if standard.builtin_name(path) == "abs" and self.target:
                return self._build(self.target, "ops.abs", arguments, options)
        elif path.startswith("torch.") or path == "make_tensor":
            made = self.py.attempt(arrays.made, name, arguments, options)
            if isinstance(made, Array):
                if not (arguments and isinstance(arguments[0], Array)):
                    self.made_arrays.append(made)
                    self._array_maker = self.py.here
                return made
        if self.py.only_looks(name, _INERT):
            return self.py.passed_over(path)
        return self._helper(path, arguments, options, items)

    def _helper(self, path: str, arguments: list[Any], options: dict[str, Any], items: list[Any]) -> Any:
        """A call that the reader cannot see into. It may define the fusion or run it, but not change it."""
        inputs = next((x for x in arguments if isinstance(x, list | tuple)), None)
        for given in arguments:
            function = given.function if isinstance(given, Bound) else given
            if isinstance(function, Function) and takes_definition(function) and not function.was_called:
                self.apply(given, [definition := Definition()], {})
                return self._run(definition, inputs)
        for fresh in (x for x in items if isinstance(x, Definition) and x.site is None):
            if "definition" in fresh.members:
                return self._run(fresh, inputs)
            self._build_on(fresh)  # the call may define its first inputs
        is_change = _CHANGES.fullmatch(path.rpartition(".")[2]) and not path.startswith(_OTHER_MODULES)
        is_on_text = any(isinstance(x, str) for x in arguments)  # as in text.split(",")
        is_reached = any(is_of_fusion(x) or x is self.target for x in items)
        self.is_over &= not is_reached
        # One that is given a complete fusion and arrays, but none of its tensors, is taken to run it.
        name, is_complete = path.removeprefix("…."), self.building and self.building.state.outputs
        is_run = is_complete and any(isinstance(x, Array) for x in items) and "sched" not in name.lower()
        is_run = is_run and not any(map(is_of_fusion, items))
        if self.is_building and ((is_change and not is_on_text) or (is_reached and not is_run)):
            owner = path.rpartition(".")[0]
            if owner.isidentifier() and not is_reached and not library.lacked(name):
                raise not_understood(
                    f"The text does not define {owner}, so the call of {name} cannot be read. Check the "
                    "spelling, or paste the line that defines it too."
                )
            raise unknown_call(name, library.lacked(name))
        if self.building and self.is_building and is_reached:
            self.building.assume(
                f"The text does not define {name}. It is assumed to run the fusion without changing it."
            )
        return super().foreign(path, arguments, options)

    def _on_definition(
        self, owner: Definition, name: str, arguments: list[Any], options: dict[str, Any]
    ) -> Any:
        if _RUNS.fullmatch(name):
            if owner.arguments is None:
                owner.options = {key: options[key] for key in _RUN_OPTIONS if _is_words(options.get(key))}
            return self._run(owner, arguments[0] if arguments else options.get("inputs"))
        if (
            name not in library.LIBRARY
            and self.py.only_looks(name.rpartition(".")[2], _INERT)
            and not name.startswith("ops.")
        ):
            return self.py.passed_over(name)
        if name.startswith("sched.") and arguments and not owner.members:
            # In the direct bindings `fd.sched` is a module, which works on the fusion of the tensor.
            if isinstance(arguments[0], OfAnotherFusion) and owner is self.target:
                return arguments[0]
            owner = self.target if self.target and isinstance(arguments[0], TensorRef) else owner
        if _BUILDS.fullmatch(name) or owner is self.target:
            return self._build(owner, name, arguments, options)
        return self.py.unknown_here()

    def define(self, definition: Definition) -> None:
        """Call the methods by which a subclass defines and schedules its fusion, as its first run does."""
        if not definition.is_defined:
            definition.is_defined = True
            for name in ("definition", "multidevice_schedule", "schedule"):
                if isinstance(method := self.attribute(definition, name), Function | Bound):
                    self.apply(method, [], {})

    def _run(self, definition: Definition, arguments: Any) -> Unknown:
        self.define(definition)
        self._runs += 1
        if definition.arguments is None:
            definition.arguments = list(arguments) if isinstance(arguments, list | tuple) else []
        return Unknown("it comes from running the fusion")

    def _build_on(self, definition: Definition) -> None:
        if definition.site is None:
            definition.site = tuple(statement.line for statement in self.py.stack)
            definition.region = self.py.stack[0].region
            self.definitions.append(definition)
            if definition.site == self.site and self.target is None:
                self.target = definition
        self._latest = definition

    def _build(self, definition: Definition, name: str, arguments: list[Any], options: dict[str, Any]) -> Any:
        """Call a method of a definition or of its tensors."""
        definition.tensor_count += name in _ADDS_TENSOR
        definition.has_output |= name == "add_output"
        self._calls += 1
        if self._calls > (most := LIMITS.fusion_calls):
            raise too_large(f"The text makes over {most:,} calls on its fusions. Paste a smaller program.")
        self._build_on(definition)
        if definition is not self.target or self.building is None:
            return OfAnotherFusion(f"`{excerpt(self.py.here.text, 60)}` belongs to another fusion")
        if self._is_apart():
            self.building.note(STANDS_APART)
            return Unknown("it comes from code that is quoted separately from the program")
        self.is_over = False
        self.building.unknown_condition = self.py.unknown_condition
        self._built_by.setdefault(self.py.here.text, self.py.stack[0].region)
        return library.call(self.building, name, arguments, options)


def _is_words(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, str) for item in value)
