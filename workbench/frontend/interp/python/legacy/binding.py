"""Gives names their values: assignments, imports and the parameters of functions."""

from __future__ import annotations

import ast
from typing import Any

from workbench.diagnostics import plural
from workbench.frontend.interp.python import standard
from workbench.frontend.interp.python.legacy.calls import Calls, spoil
from workbench.frontend.interp.python.nesting import Statement
from workbench.frontend.interp.python.values import Class, Function, Instance
from workbench.frontend.interp.values import Unknown


class Binding(Calls):
    declared: list[Function | Class]

    def assignment(self, node: ast.Assign | ast.AnnAssign | ast.AugAssign) -> None:
        if node.value is None:
            return
        targets = node.targets if isinstance(node, ast.Assign) else [node.target]
        value = self.evaluate(node.value)
        if isinstance(node, ast.AugAssign):
            old = self.evaluate(node.target)
            if isinstance(old, list) and isinstance(node.op, ast.Add):
                self.apply(self.attribute(old, "extend"), [value], {})
                return
            value = self.operate(node.op, old, value)
        self.assigned(value)
        for target in targets:
            self.assign(target, value)

    def assigned(self, value: Any) -> None:
        """Told of the whole right side of each assignment."""

    def assign(self, target: ast.expr, value: Any) -> None:
        match target:
            case ast.Name():
                self.store(target.id, value)
            case ast.Tuple() | ast.List():
                for part, item in zip(target.elts, self._unpacked(target.elts, value), strict=True):
                    self.assign(part.value if isinstance(part, ast.Starred) else part, item)
            case ast.Attribute():
                self.set_attribute(self.evaluate(target.value), target.attr, value)
            case ast.Subscript():
                self.set_item(self.evaluate(target.value), self.evaluate(target.slice), value)

    def set_attribute(self, owner: Any, name: str, value: Any) -> None:
        if isinstance(owner, Instance):
            owner.attributes[name] = self.unknown_condition.derived() if self.unknown_condition else value

    def set_item(self, held: Any, key: Any, value: Any) -> None:
        self.looked_through(key, value if isinstance(key, slice) else None)
        doubt = self.unknown_condition or (key if isinstance(key, Unknown) else None)
        if failure := doubt or self.attempt(standard.set_item, held, key, value):
            spoil(held, failure)

    def forget(self, target: ast.expr) -> None:
        if isinstance(target, ast.Subscript):
            self.apply(self.attribute(self.evaluate(target.value), "pop"), [self.evaluate(target.slice)], {})

    def store(self, name: str, value: Any) -> None:
        scope = self.scope
        if name in scope.outer and scope.parent:
            scope = scope.parent.holder(name) or scope.parent
        if not self.unknown_condition or isinstance(value, Unknown) or name not in scope.names:
            scope.names[name] = value  # a name that may not be bound at all has this value if it is used
        elif scope.names[name] is not value:
            scope.names[name] = self.unknown_condition.derived()

    def imports(self, node: ast.Import | ast.ImportFrom) -> None:
        prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
        for alias in node.names:
            path = prefix + alias.name if alias.asname or prefix else alias.name.partition(".")[0]
            self.scope.names[alias.asname or alias.name.partition(".")[0]] = self.named(path)

    def function(self, parameters: ast.arguments, body: list[Statement]) -> Function:
        positional = [*parameters.posonlyargs, *parameters.args][::-1]
        pairs = [*zip(positional, parameters.defaults[::-1], strict=False)]
        pairs += [
            (a, value)
            for a, value in zip(parameters.kwonlyargs, parameters.kw_defaults, strict=True)
            if value
        ]
        defaults = {parameter.arg: self.evaluate(value) for parameter, value in pairs}
        scope = self.scope.parent if self.scope.is_class and self.scope.parent else self.scope
        made = Function(self.stack[-1], parameters, body, scope, defaults)
        if not self.scope.is_class:
            self.declared.append(made)
        return made

    def parameters(self, function: Function, arguments: list[Any], options: dict[str, Any]) -> dict[str, Any]:
        spec = function.parameters
        positional = [parameter.arg for parameter in (*spec.posonlyargs, *spec.args)]
        names = [*positional, *(parameter.arg for parameter in spec.kwonlyargs)]
        values = {} if "**" in options else dict(function.defaults)
        values |= dict(zip(positional, arguments, strict=False))
        values |= {key: value for key, value in options.items() if key in names}
        for name in names:
            if name not in values:
                given = self.given(name)
                values[name] = options.get("**", self.named(name)) if given is None else given
        if spec.vararg:
            values[spec.vararg.arg] = options.get("**", tuple(arguments[len(positional) :]))
        if spec.kwarg:
            values[spec.kwarg.arg] = {key: value for key, value in options.items() if key not in names}
        return values

    def _unpacked(self, targets: list[ast.expr], value: Any) -> list[Any]:
        items = self.listed(value)
        star = next((at for at, target in enumerate(targets) if isinstance(target, ast.Starred)), None)
        if isinstance(items, list) and star is not None and len(items) >= len(targets) - 1:
            end = len(items) - (len(targets) - star - 1)
            items[star:end] = [items[star:end]]
        if isinstance(items, list) and len(items) == len(targets):
            return items
        if isinstance(items, list):
            counts = f"{plural(len(items), 'value')} into {plural(len(targets), 'name')}"
            items = Unknown(f"line {self.stack[-1].line} unpacks {counts}")
        return [items] * len(targets)
