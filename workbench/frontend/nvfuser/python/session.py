"""One reading of a script: which fusion it builds.

A survey builds none. It finds the text's fusions and the arguments of their runs, which come after them.
"""

from __future__ import annotations

from typing import Any

from workbench.diagnostics import Error
from workbench.frontend.cpp.syntax import excerpt
from workbench.frontend.interp.python import Interpreter
from workbench.frontend.interp.python.nesting import Statement
from workbench.frontend.interp.python.session import too_large
from workbench.frontend.interp.values import Unknown, not_understood
from workbench.frontend.nvfuser.python import library
from workbench.frontend.nvfuser.python.building import Building
from workbench.frontend.nvfuser.python.values import Array, Definition, Site
from workbench.frontend.recording import Recording

MOST_CALLS = 4_000  # that build one text's fusions


class Session(Interpreter):
    def __init__(
        self, recording: Recording | None, building: Building | None = None, site: Site = ()
    ) -> None:
        super().__init__(recording)
        self.building = building
        self.site = site  # of the fusion to build
        self.target: Definition | None = None
        self.definitions: list[Definition] = []
        self.latest: Definition | None = None  # the one last built on
        self.instances: list[Definition] = []  # of the text's own classes
        self.made_arrays: list[Array] = []
        self.array_maker: Statement | None = None  # of the last of those
        self.input_lists: list[tuple[int, list[Any]]] = []  # each list of arrays in a variable, with its line
        self._calls = 0
        self._built_by: dict[str, int] = {}  # the statements that have built the fusion, with their regions

    @property
    def is_building(self) -> bool:
        return self.target is not None and self.target.arguments is None and not self._is_apart()

    def at(self, statement: Statement) -> None:
        self.stack[-1] = statement
        if self.building:
            self.building.recording.line, self.building.text = statement.line, statement.text

    def note(self, reason: str) -> None:
        """List the present statement as skipped, if it is beside the fusion."""
        if self.building and self.target and self.stack[0].region == self.target.region:
            self.building.note(reason)

    def is_target(self, definition: Definition) -> bool:
        """Note that the present statement builds on this definition."""
        if definition.site is None:
            definition.site = tuple(statement.line for statement in self.stack)
            definition.region = self.stack[0].region
            self.definitions.append(definition)
            if definition.site == self.site and self.target is None:
                self.target = definition
        self.latest = definition
        return definition is self.target

    def build(self, definition: Definition, name: str, arguments: list[Any], options: dict[str, Any]) -> Any:
        """Call a method of a definition or of its tensors."""
        definition.tensor_count += name in ("define_tensor", "from_pytorch")
        definition.has_output |= name == "add_output"
        self._calls += 1
        if self._calls > MOST_CALLS:
            raise too_large(f"The text makes over {MOST_CALLS:,} calls on its fusions. Paste a smaller one.")
        if not self.is_target(definition) or self.building is None:
            return Unknown(f"`{excerpt(self.stack[-1].text, 60)}` belongs to another fusion")
        if self._is_apart():
            self.building.note("This code stands apart from the program. Move it there if it belongs.")
            return Unknown("it stands apart from the program")
        self.building.unknown_condition = self.unknown_condition
        self._built_by.setdefault(self.stack[-1].text, self.stack[0].region)
        return library.call(self.building, name, arguments, options)

    def refuse(self, construct: str) -> Error:
        return library.not_modelled(construct) or not_understood(
            f"The reader does not know {construct}, which could change the fusion. Write out what it does."
        )

    def _is_apart(self) -> bool:
        """Lines that a later part of a thread quotes or suggests are no part of a fusion that is complete.

        Until the fusion has been run, another fence may still hold the rest of it.
        """
        if self.building is None or self.target is None or self.stack[0].region == self.target.region:
            return False
        is_quoted = self._built_by.get(self.stack[-1].text, self.stack[0].region) != self.stack[0].region
        return bool(self.building.state.outputs) and (is_quoted or self.target.arguments is not None)
