"""Translates a kernel's statements."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace

from workbench.arith.expr import ONE, Call, Const, Expr, Var, cast, find
from workbench.diagnostics import Kind, refusal
from workbench.frontend.interp.cpp.source.syntax import Syntax, syntax_error
from workbench.frontend.nvfuser.cuda.collectives import COLLECTIVES
from workbench.frontend.nvfuser.cuda.expressions import Invocation, Scope, binary
from workbench.frontend.nvfuser.cuda.kernels import QuotedKernel
from workbench.frontend.nvfuser.cuda.transfers import TRANSFERS, assembly
from workbench.frontend.nvfuser.cuda.values import (
    INDEX,
    Arena,
    Argument,
    Pointer,
    TensorArgument,
    Unknown,
    Value,
    at_line,
    declared_name,
    element_type,
    not_modelled,
)
from workbench.ir.tensor import Memory
from workbench.lower import thread_ir as tir
from workbench.lower.kernel_ir import Cell, Launch

_HELPERS: Mapping[str, Callable[[Scope, Invocation], None]] = {**TRANSFERS, **COLLECTIVES}
_MOST_REGISTERS = 1 << 16  # in one array


def translate(kernel: QuotedKernel, arguments: Mapping[str, Argument], launch: Launch) -> tir.ThreadKernel:
    """The kernel at these sizes. What is not modelled raises an error with its line."""
    scope = Scope(launch)
    scope.names.update({name: _passed(name, argument) for name, argument in arguments.items()})
    with at_line(kernel.line):
        if kernel.syntax.is_broken:
            raise syntax_error(kernel.text)
        body = _block(scope, kernel.syntax["body"])
    buffers = tuple(x.buffer for x in arguments.values() if isinstance(x, TensorArgument))
    return tir.ThreadKernel(kernel.name, kernel.line, launch, buffers, body)


def _passed(name: str, argument: Argument) -> Value:
    if not isinstance(argument, TensorArgument):
        return argument
    why = f"The kernel needs the sizes of {name}, which the text does not give."
    lacking, known = Unknown(why, Kind.UNKNOWN_SIZE), (argument.sizes, argument.strides)
    sizes, strides = (lacking if numbers is None else tuple(map(Const, numbers)) for numbers in known)
    older = {"size": sizes, "stride": strides}
    return {"data": Pointer(argument.buffer), "logical_size": sizes, "alloc_stride": strides, **older}


def _block(scope: Scope, node: Syntax) -> tir.Body:
    with scope.block() as body:
        for statement in node.children if node.kind == "compound_statement" else [node]:
            with at_line(statement.line):
                _statement(scope, statement)
    return tuple(body)


def _statement(scope: Scope, node: Syntax) -> None:
    has_parts = node.kind in ("compound_statement", "if_statement") or "body" in node.fields
    if node.is_broken and not has_parts:
        raise syntax_error(node.text)
    match node.kind:
        case "compound_statement":
            scope.body.extend(_block(scope, node))
        case "declaration":
            for declarator in node.all("declarator"):
                _declare(scope, node, declarator)
        case "expression_statement":
            for expression in node.children:
                _effect(scope, expression)
        case "if_statement":
            condition, other = scope.condition(node["condition"]), node.fields.get("alternative")
            sides = _block(scope, node["consequence"]), _block(scope, other.children[0]) if other else ()
            scope.body.append(tir.Branch(node.line, condition, *sides))
        case "for_statement":
            _loop(scope, node)
        case _:
            raise not_modelled(node)
    if node.is_broken:
        raise syntax_error(node.text)


def _loop(scope: Scope, node: Syntax) -> None:
    counter, update = node["initializer"]["declarator"], node["update"]
    name, start = declared_name(counter), cast(scope.number(counter["value"]), INDEX)
    var = Var(scope.unique(name), 0)
    with scope.block():
        scope.names[name] = var
        if (text := "".join(update.text.split())) in (f"++{name}", f"{name}++"):
            step: Expr = ONE
        elif update.kind == "assignment_expression" and text.startswith(f"{name}+="):
            step = cast(scope.number(update["right"]), INDEX)
        else:
            raise not_modelled(update)
        test, body = scope.condition(node["condition"]), _block(scope, node["body"])
    if not (isinstance(test, Call) and test.function in ("lt", "le") and test.args[0] == var):
        raise not_modelled(node, f"A loop whose test is not `{name} < stop`")
    stop = test.args[1] + 1 if test.function == "le" else test.args[1]
    read = {cell.buffer.name for cell in find(Cell, stop, step)}
    is_changed = read and any(x.buffer.name in read for y in tir.statements(body) for x in tir.written(y))
    if is_changed or var in find(Var, stop, step):
        raise not_modelled(node, "A loop that changes its own bound or step")
    scope.body.append(tir.Loop(node.line, var, start, stop, step, body))


def _declare(scope: Scope, node: Syntax, declarator: Syntax) -> None:
    name, written = declared_name(declarator), node["type"]
    initial = declarator["value"] if declarator.kind == "init_declarator" else None
    shape, dtype = declarator["declarator"] if initial else declarator, element_type(written.text)
    while written.kind == "qualified_identifier":
        written = written["name"]
    template = written["arguments"].children if written.kind == "template_type" else []
    if storage := {x.text for x in node.children if x.kind == "storage_class_specifier"}:
        if "extern" not in storage or shape.kind != "array_declarator" or not dtype or dtype.itemsize != 1:
            what = f"The storage of {name}, which is not in `extern __shared__ char array[]`,"
            raise not_modelled(node, what)
        scope.names[name] = Arena()
    elif shape.kind == "reference_declarator" and initial:
        _alias(scope, name, initial)
    elif shape.kind == "pointer_declarator":
        scope.names[name] = Unknown(f"The pointer {name} is used before it is set.")
        if initial:
            place = scope.value(initial)
            # What the helpers use as their workspace is passed on, and never read.
            if dtype and isinstance(place, Pointer | Arena) and not name.startswith("shared_mem"):
                place = scope.retyped(node, place, dtype, name)
            _set(scope, node, name, place)
    elif template and written["name"].text == "Tensor":
        scope.names[name] = {}
    elif template and written["name"].text == "ParallelReduce":
        scope.names[name] = written
    elif shape.kind == "array_declarator" or (template and written["name"].text == "Array"):
        dtype = element_type(template[0].text) if template else dtype
        size = scope.constant(template[1] if template else shape["size"])
        if dtype is None or initial or not 0 <= size <= _MOST_REGISTERS:
            raise not_modelled(node)
        scope.names[name] = Pointer(scope.local(node.line, name, dtype, size).buffer)
    elif dtype:
        scope.names[name] = scope.local(node.line, name, dtype)
        if initial:
            _set(scope, node, name, scope.value(initial))
    else:
        raise not_modelled(node, f"The type `{written.excerpt}`")


def _alias(scope: Scope, name: str, initial: Syntax) -> None:
    """Registers that are reused for another type share nothing that the kernel may rely on."""
    cast_to = initial.children[-1] if initial.kind == "pointer_expression" else initial
    if cast_to.kind == "call_expression" and (called := Invocation.of(cast_to)).template:
        old, array = scope.pointer(called.arguments[0]).buffer, called.template[0]["type"]
        if array.kind == "template_type" and old.memory is Memory.LOCAL:
            element, size, *_ = array["arguments"].children
            if (dtype := element_type(element.text)) and dtype != old.dtype:
                cell = scope.local(initial.line, name, dtype, scope.constant(size))
                scope.names[name] = Pointer(cell.buffer)
                return
    place = scope.pointer(initial)
    scope.names[name] = replace(place, buffer=replace(place.buffer, label=name))


def _set(scope: Scope, node: Syntax, name: str, value: Value) -> None:
    """A pointer keeps its offset in a register. Sizes and strides are known, and need none."""
    if isinstance(value, Expr):
        if not isinstance(cell := scope.names[name], Cell):
            raise not_modelled(node)
        return scope.assign(node.line, [cell], [value])
    if name not in scope.names.maps[0]:
        raise not_modelled(node, f"Setting {name} outside the block that declares it")
    if isinstance(value, Pointer) and not isinstance(value.offset, Const):
        offset = scope.local(node.line, name, INDEX)
        scope.assign(node.line, [offset], [value.offset])
        value = replace(value, offset=offset)
    scope.names[name] = value
    return None


def _effect(scope: Scope, node: Syntax) -> None:
    match node.kind:
        case "assignment_expression":
            _assignment(scope, node)
        case "conditional_expression":
            sides = []
            for side in ("consequence", "alternative"):
                with scope.block() as body:
                    _effect(scope, node[side])
                sides.append(tuple(body))
            scope.body.append(tir.Branch(node.line, scope.condition(node["condition"]), *sides))
        case "gnu_asm_expression":
            assembly(scope, node)
        case "call_expression":
            if (called := Invocation.of(node)).name not in _HELPERS:
                raise called.unknown
            try:
                _HELPERS[called.name](scope, called)
            except (ValueError, IndexError):  # from unpacking its arguments
                message = (
                    f"`{called.name}` is not modelled with these arguments, "
                    "so the workbench cannot run this kernel."
                )
                raise refusal(Kind.NOT_MODELLED, message) from None
        case _:
            raise not_modelled(node)


def _assignment(scope: Scope, node: Syntax) -> None:
    left, sign, value = node["left"], node["operator"].text, scope.value(node["right"])
    if left.kind == "field_expression" and isinstance(struct := scope.value(left["argument"]), dict):
        if not struct.keys() <= {"data", "logical_size", "alloc_stride"}:
            raise not_modelled(node)
        struct[left["field"].text] = value
    elif left.kind == "identifier" and left.text in scope.names and sign == "=":
        _set(scope, node, left.text, value)
    elif isinstance(value, Expr):
        cell = scope.cell(left)
        scope.assign(node.line, [cell], [value if sign == "=" else binary(node, sign[:-1], cell, value)])
    else:
        raise not_modelled(node)
