"""nvFuser's C++ as a dialect of the interpreter."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

from workbench.arith.dtypes import DType
from workbench.diagnostics import Error, Kind
from workbench.frontend.interp.binder import Library
from workbench.frontend.interp.cpp import functions, program, standard
from workbench.frontend.interp.cpp.algorithms import Adaptor
from workbench.frontend.interp.cpp.dialect import Dialect
from workbench.frontend.interp.cpp.source.outline import Passage
from workbench.frontend.interp.cpp.source.syntax import Syntax
from workbench.frontend.interp.cpp.values import (
    Cursor,
    Enumerator,
    Jump,
    OfFusion,
    Parameter,
    Place,
    of_fusion,
    weight,
)
from workbench.frontend.interp.values import (
    Unknown,
    blocked,
    first_unknown,
    located,
    not_understood,
    unknown_call,
)
from workbench.frontend.nvfuser.context import Context
from workbench.frontend.nvfuser.cpp import fusions
from workbench.frontend.nvfuser.cpp.library import FUNCTIONS, METHODS
from workbench.frontend.nvfuser.cpp.library.id_model import ValGraph
from workbench.frontend.nvfuser.cpp.library.multidevice import Communicator
from workbench.frontend.nvfuser.cpp.names import canonical, only_looks
from workbench.frontend.nvfuser.cpp.values import Array, FreeScalar, ScalarType, TheFusion, data_type
from workbench.frontend.nvfuser.table_entries import as_argument
from workbench.frontend.nvfuser.views import IN_PLACE, View
from workbench.frontend.recording import Recording
from workbench.frontend.text.sentences import excerpt
from workbench.ir.python_syntax import TensorRef
from workbench.ir_text.op_table import unsupported

_ENUMERATOR = re.compile(
    r"(?:\w+::)*(\w+(?:Type|Mode|Op|Option)|Mma[A-Z]\w+|MemoryFormat|Direction|indexing)::(\w+)"
)
_CONSTANT = re.compile(
    r"(?:static |inline )*(?:const|constexpr|int\w*|auto|size_t|bool|std::vector|using|typedef|enum)\b"
)
_CUT_IN_STRING = re.compile(r'[^;]*R"(\w{0,16})\((?!.*\)\1")', re.DOTALL)  # as an expected kernel may be
_SCALAR_TYPE = re.compile(r"at::(?:k|ScalarType::)(\w+)")
_OTHER_TYPE_NAMES = {"Float16": "Half", "Float32": "Float", "Float64": "Double"}
_OTHER_TYPE_NAMES |= {"Int32": "Int", "Int64": "Long"}
_FILTERS = {"TensorDomain::kNoReductions": "isReduction", "TensorDomain::kNoBroadcasts": "isBroadcast"}


def read(source: program.Source, recording: Recording) -> None:
    dialect, stop = NvFuser(recording), None
    try:
        program.run(dialect.cpp, source, dialect.enter)
    except (Error, RecursionError) as error:
        stop = located(error)
    if stop and stop.kind is Kind.SYNTAX_ERROR and dialect.is_compiled:
        code = source.listing.code
        rest = "\n".join(code.text.split("\n")[(stop.line or recording.line) - code.line :])
        if _CUT_IN_STRING.match(rest):
            recording.skip(excerpt(rest), "The text is cut off in this string, after the fusion is compiled.")
            stop = None
    dialect.fusions.finish(stop)


class NvFuser(Dialect):
    def __init__(self, recording: Recording) -> None:
        super().__init__(recording)
        self.c = Context(recording, self.cpp.budget)
        self.fusions = fusions.Fusions(self.c)

    def enter(self, function: Passage, items: Sequence[Passage]) -> None:
        with self.cpp.maybe_run(Unknown("it is outside the function")):  # so that none takes a step
            program.execute_globals(self.cpp, (x for x in items if _CONSTANT.match(x.bare)), function)
        program.execute_function(
            self.cpp, function, lambda _, type_: TheFusion() if canonical(type_)[0] == "Fusion" else None
        )

    @property
    def is_compiled(self) -> bool:
        return self.c.is_compiled

    @property
    def unread(self) -> Error | None:
        return self.c.unread

    def execute(self, node: Syntax) -> Jump | None:
        """Once the fusion is compiled, what is not understood is skipped, as long as no step follows."""
        try:
            with self.fusions.block() if node.kind == "compound_statement" else nullcontext():
                return super().execute(node)
        except Error as error:
            if self.cpp.unknown_condition and error.diagnostic.kind in (Kind.NO_SUCH_ITEM, Kind.NO_SUCH_AXIS):
                self.cpp.note(
                    "This statement would throw, so the unknown condition that guards it is "
                    "assumed to be false."
                )
                return None
            if not self.is_compiled or error.diagnostic.kind != Kind.NOT_UNDERSTOOD or error is self.unread:
                raise
            self.c.unread = self.unread or Error(replace(error.diagnostic, line=self.cpp.recording.line))
            self.cpp.note(
                "The workbench cannot read this statement, but it comes after the fusion is compiled."
            )
            return None

    def canonical(self, spelling: str) -> tuple[str, str]:
        return canonical(spelling)

    def predefined(self, name: str) -> Any:
        if name in ("fusion", "fusion_", "fusion_ptr"):
            return TheFusion()
        if name == "communicator_":
            return Communicator()
        if name == "at::indexing::None":
            return None
        if name in _FILTERS:
            return Adaptor(lambda _, axes: [x for x in axes if self._is_kept(x.value, _FILTERS[name])])
        if found := _SCALAR_TYPE.fullmatch(name):
            return ScalarType(name=_OTHER_TYPE_NAMES.get(found[1], found[1]))
        if (found := _ENUMERATOR.fullmatch(name)) and found[1] != "ScalarType":
            return Enumerator(found[1].removeprefix("Prim"), found[2])
        return Array() if name.startswith("at::") else super().predefined(name)

    def _is_kept(self, axis: Any, question: str) -> bool:
        if isinstance(answer := self.truth(self.call_method(question, [axis], "")), Unknown):
            raise blocked("Cannot tell which axes this filter keeps", answer)
        return not answer

    def type_value(self, dtype: DType) -> Any:
        return data_type(dtype)

    def is_type(self, name: str) -> bool:
        return name in FUNCTIONS or name in ("Fusion", "FusionGuard") or super().is_type(name)

    def converted(self, value: Any, type_: str) -> Any:
        name = self.cpp.spelled(type_)[0]
        if name == "Fusion" and isinstance(value, TheFusion):
            return self.fusions.handle(self.fusions.owner(self.constructed(name, [value])))
        if isinstance(value, ValGraph) and name in ("ValGraph", "auto"):
            return self.constructed("ValGraph", [value])
        is_array = isinstance(value, Unknown) and name.startswith("at::Tensor")
        return Array() if is_array else super().converted(value, type_)

    def unset(self, declarator: Syntax, type_: str) -> Any:
        name = self.cpp.spelled(type_)[0]
        is_apart = name.startswith(("std::", "at::")) or name.endswith(("Params", "Options", "OptionsGuard"))
        return super().unset(declarator, type_).derived(not is_apart and not self.cpp.dtype(name))

    def christen(self, value: Any, variable: str) -> None:
        """A tensor or a scalar input is named after the first variable that holds it."""
        if isinstance(value, TensorRef):
            self.fusions.activate(self.fusions.owner(value))
            self.c.recording.name(value.id, variable)
        elif isinstance(value, FreeScalar):
            value.name = value.name or variable

    def unary(self, symbol: str, value: Any) -> Any:
        is_array = isinstance(value, Array) and symbol != "!"
        return value.viewed(View.copied) if is_array else super().unary(symbol, value)

    def operate(self, symbol: str, left: Any, right: Any) -> Any:
        if symbol in ("==", "!=") and self.fusions.are_apart(left, right):
            return symbol == "!="
        if symbol in ("==", "!=") and all(isinstance(x, ScalarType) and x.name for x in (left, right)):
            return (left == right) == (symbol == "==")
        if not (arrays := [x for x in (left, right) if isinstance(x, Array)]):
            return super().operate(symbol, left, right)
        is_known = len({x.shape for x in arrays}) == 1 and not first_unknown([left, right])
        return arrays[0].viewed(View.copied) if is_known else Array()

    def item(self, owner: Any, key: Any) -> Place:
        if isinstance(owner, Array):
            return Place([owner.viewed(lambda view: view.select(0, key))])
        if isinstance(owner, OfFusion):
            return Place([self.call_method("at", [owner, key], "")])
        return super().item(owner, key)

    def pointed(self, symbol: str, place: Place) -> Place:
        if isinstance(place.value, TheFusion):
            return Place(
                [self.fusions.handle(self.fusions.owner(place.value))], 0, "Fusion" * (symbol == "*")
            )
        return place

    def deduced(self, place: Place) -> str:
        is_fusion = isinstance(place.value, TheFusion) and self.cpp.spelled(place.type)[0] == "Fusion"
        return "Fusion" if is_fusion else "auto"

    def new(self, type_: str, arguments: Sequence[Any]) -> Any:
        return self.call_function("IrBuilder::create", arguments, type_)

    def call_function(self, name: str, arguments: Sequence[Any], template: str) -> Any:
        if name == "GetParam":
            given, why = (
                self.cpp.given(name),
                "it is the test's parameter (pass it as wb.paste(text, GetParam=…))",
            )
            return Parameter(why, wanted=name) if given is None else given
        result = self._call(fusions.FUNCTIONS, FUNCTIONS, name, arguments, template)
        return super().call_function(name, arguments, template) if result is NotImplemented else result

    def call_method(self, name: str, arguments: Sequence[Any], template: str) -> Any:
        if isinstance(arguments[0], Array) and name in IN_PLACE:
            view = self.call_method(name.removesuffix("_"), arguments, template)
            self.c.inputs.change_in_place(arguments[0], view)
            return view
        result = self._call(fusions.METHODS, METHODS, name, arguments, template)
        return super().call_method(name, arguments, template) if result is NotImplemented else result

    def _call(
        self, on_fusions: Library, table: Library, name: str, arguments: Sequence[Any], template: str
    ) -> Any:
        if name not in table and name not in on_fusions:
            return NotImplemented
        cpp, c = self.cpp, self.c
        c.unknown_condition, c.passed_over = cpp.unknown_condition, cpp.passed_over
        c.text = cpp.statement.text if cpp.statement else ""
        result = standard.call(on_fusions, self.fusions, name, arguments, template)
        if result is NotImplemented and name in table:
            result = self.fusions.call(table, name, arguments, template)
        cpp.passed_over = c.passed_over
        return result

    def call_unknown(self, name: str, arguments: Sequence[Any], *, is_method: bool) -> Any:
        """Only what cannot touch the fusion is skipped."""
        self.cpp.spend(weight(list(arguments)))
        if is_method:
            is_on_data = isinstance(arguments[0], Array)
            is_apart = isinstance(arguments[0], Unknown) and not of_fusion(arguments)
        else:
            has_arrays = any(isinstance(x, Array) for x in arguments) and not of_fusion(arguments)
            is_on_data = name.startswith("at::") or has_arrays
            is_apart = name.startswith("std::") and not any(map(_is_mutable, arguments))
        if is_on_data:
            self.cpp.passed_over = "It only handles data and does not change the fusion."
            return Array()
        unknown = first_unknown(arguments)
        statement = self.cpp.statement.text if self.cpp.statement else ""
        is_used = canonical(statement.partition("(")[0])[0] != name
        if is_apart or only_looks(name, arguments, is_method=is_method, is_result_used=is_used):
            functions.hand_over(arguments, Unknown(f"{name} may call a lambda that changes it"))
            self.cpp.passed_over = "Judging by its name, this call does not change the fusion."
            return (unknown or Unknown(f"the workbench does not evaluate {name}")).derived(
                of_fusion(arguments)
            )
        tables = (
            (METHODS, standard.METHODS) if is_method else (FUNCTIONS, standard.FUNCTIONS, fusions.FUNCTIONS)
        )
        if (lacked := unsupported(name, "cpp")) or not any(name in table for table in tables):
            raise unknown_call(name, lacked)
        if unknown:
            accepted = set[Any]().union(*(table.accepted(name, arguments, {}, unknown) for table in tables))
            is_object = is_method and unknown is arguments[0]
            raise blocked(
                f"Cannot call {name}", unknown.as_object() if is_object else as_argument(unknown, accepted)
            )
        raise not_understood(
            f"The workbench does not recognize {name} with these arguments. Check their number and types."
        )


def _is_mutable(value: Any) -> bool:
    return isinstance(value, list | dict | Cursor) or (of_fusion(value) and not isinstance(value, Unknown))
