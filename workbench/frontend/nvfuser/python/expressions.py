"""What attributes and operators mean on a fusion's values and on PyTorch's tensors."""

from __future__ import annotations

import ast
from dataclasses import replace
from typing import Any

from workbench.arith.expr import Expr
from workbench.frontend.interp.python import standard
from workbench.frontend.interp.python.values import Member
from workbench.frontend.nvfuser.python import arrays
from workbench.frontend.nvfuser.python.session import Session
from workbench.frontend.nvfuser.python.standard import CONSTANTS
from workbench.frontend.nvfuser.python.transcript import INDEX
from workbench.frontend.nvfuser.python.values import Array, Definition, is_of_fusion
from workbench.ir.python_syntax import TensorRef

_STARTS_FUSION = ("define_tensor", "from_pytorch")


class Expressions(Session):
    def named(self, path: str) -> Any:
        key = ".".join(path.split(".")[-2:])
        if key == INDEX.path and self.building and self.building.transcript:
            return INDEX
        return CONSTANTS[key] if key in CONSTANTS else super().named(path)

    def operate(self, op: ast.AST, *operands: Any) -> Any:
        operation, name = standard.OPERATORS[type(op)]
        if self.target and any(isinstance(operand, TensorRef | Expr) for operand in operands):
            if name in ("eq", "ne", "in", "not in") and (name.endswith("in") or not self.is_building):
                return self.attempt(operation, *operands)
            return self.build(self.target, f"ops.{name}", list(operands), {})
        is_arithmetic = isinstance(op, ast.operator | ast.unaryop)
        shaped = [operand for operand in operands if isinstance(operand, Array)]
        if shaped and is_arithmetic and all(isinstance(x, int | float) or x == shaped[0] for x in operands):
            stays = shaped[0].dtype in arrays.FLOATS or not any(isinstance(x, float) for x in operands)
            result = shaped[0].copied()
            return (
                result if stays and name not in ("div", "@") else replace(result, dtype=self.unknown_here())
            )
        return super().operate(op, *operands)

    def is_same(self, left: Any, right: Any) -> bool:
        return left is right or (is_of_fusion(left) and left == right)

    def owner(self, node: ast.Attribute) -> Any:
        """A fragment may build on a definition that it never makes."""
        if isinstance(node.value, ast.Name) and not self.scope.holder(name := node.value.id):
            is_known_name = name in ("fd", "self") and node.attr.startswith(("ops", "define_", "add_output"))
            if is_known_name or node.attr in _STARTS_FUSION:
                self.scope.names[name] = Definition()
        return self.evaluate(node.value)

    def attribute(self, owner: Any, name: str) -> Any:
        match owner:
            case Definition() if name in owner.attributes or name in owner.members:
                return super().attribute(owner, name)
            case Member(owner=Definition(), name="ops" | "Ops" | "sched" | "fusion"):
                return Member(owner.owner, f"{owner.name.lower()}.{name}")
            case TensorRef() if name == "ndim" and self.building:
                return len(self.building[owner].visible)
            case Array() if (value := arrays.attribute(owner, name)) is not None:
                return value
        if isinstance(owner, Definition | Array) or is_of_fusion(owner):
            return Member(owner, name)
        return super().attribute(owner, name)

    def item(self, owner: Any, key: Any) -> Any:
        if isinstance(owner, Array):
            return self.attempt(arrays.indexed, owner, key)
        return super().item(owner, key)
