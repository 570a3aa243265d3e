"""What assignments and assertions mean for a fusion."""

from __future__ import annotations

import ast
from typing import Any

from workbench.frontend.cpp.syntax import excerpt
from workbench.frontend.interp.python.binding import name_of
from workbench.frontend.interp.python.nesting import Statement
from workbench.frontend.nvfuser.python.calls import Calls
from workbench.frontend.nvfuser.python.values import Array
from workbench.ir.python_syntax import TensorRef


class Statements(Calls):
    def assignment(self, node: ast.Assign | ast.AnnAssign | ast.AugAssign) -> None:
        if self.building and node.value:
            self.building.variable = name_of(node.targets[0] if isinstance(node, ast.Assign) else node.target)
        super().assignment(node)

    def assigned(self, value: Any) -> None:
        if isinstance(value, Array) and self.array_maker is self.stack[-1]:
            self.made_arrays[-1] = value  # as in `x = torch.randn(8, 5).t()`, where the view is the input
        if isinstance(value, list | tuple) and any(isinstance(item, Array) for item in value[:100]):
            self.input_lists.append((self.stack[-1].line, list(value)))

    def assign(self, target: ast.expr, value: Any) -> None:
        name = name_of(target)
        if (
            isinstance(value, TensorRef)
            and self.building
            and name
            and name != "_"
            and not self.unknown_condition
        ):
            self.building.recording.name(value.id, name)
        super().assign(target, value)

    def asserted(self, statement: Statement, node: ast.Assert) -> None:
        was_building = self.is_building
        holds = self.truth(node.test)
        if self.building and self.target and (was_building or statement.region == self.target.region):
            is_known = isinstance(holds, bool) and not self.unknown_condition
            self.building.recording.assertion(excerpt(statement.text), bool(holds) if is_known else None)
