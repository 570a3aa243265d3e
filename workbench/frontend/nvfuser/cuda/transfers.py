"""The helpers that move data: vector loads and stores, fills, and `cp.async` with its waits."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from typing import Any

from workbench.arith.expr import ONE, TRUE, ZERO, Const, Expr, Var, call
from workbench.frontend.interp.cpp.source.syntax import Syntax
from workbench.frontend.nvfuser.cuda.expressions import Invocation, Scope
from workbench.frontend.nvfuser.cuda.values import Pointer, element_type, not_modelled
from workbench.lower import thread_ir as tir
from workbench.lower.kernel_ir import Cell

_WIDEST = 64  # elements
_VECTOR_BYTES = (1, 2, 4, 8, 16, 32)
_ASYNC_COPY = re.compile(
    r"(?:\.reg \.pred \w+; setp\.(?P<test>ne|eq)\.b32 \w+, %3, 0; )?(?P<guard>@\w+ )?"
    r"cp\.async\.c[ag]\.shared\.global(?:\.L2::\w+)? \[%0\], \[%1\], %2(?P<ignores>, \w+)?;"
)
_OF_NO_EFFECT = re.compile(r"griddepcontrol\.\w+;")  # they order kernels, which run one by one here


def _width(scope: Scope, called: Invocation) -> int:
    if not 0 < (width := scope.constant(called.template[1])) <= _WIDEST:
        raise called.unknown
    return width


def _copy(node: Syntax, target: Pointer, source: Pointer, width: int, **how: Any) -> tir.Copy:
    if target.buffer.dtype != source.buffer.dtype:
        raise not_modelled(node, "A copy between two different types")
    return tir.Copy(node.line, target.cell, source.cell, width, **how)


def _vector(scope: Scope, called: Invocation) -> None:
    target, source = map(scope.pointer, called.arguments)
    width, dtype = _width(scope, called), source.buffer.dtype
    if element_type(called.template[0].text) != dtype:
        raise not_modelled(called.node, f"A copy of {dtype} elements as `{called.template[0].excerpt}`")
    if "Global" in called.name and width * dtype.itemsize not in _VECTOR_BYTES:
        raise not_modelled(called.node, f"A vector of {width * dtype.itemsize} bytes")
    scope.body.append(_copy(called.node, target, source, width))


def _fill(scope: Scope, line: int, start: Pointer, size: int, value: Expr) -> None:
    if size <= _WIDEST:
        cells = [Cell(start.buffer, start.offset + lane) for lane in range(size)]
        return scope.assign(line, cells, [value] * size)
    lane = Var(scope.unique("lane"), size)
    with scope.block() as body:
        scope.assign(line, [start.moved(lane).cell], [value])
    return scope.body.append(tir.Loop(line, lane, ZERO, Const(size), ONE, tuple(body)))


def _set(scope: Scope, called: Invocation) -> None:
    [value] = called.arguments
    if not called.receiver or (array := scope.pointer(called.receiver)).buffer.size < 0:
        raise called.unknown
    _fill(scope, called.node.line, array, array.buffer.size, scope.number(value))


def _array_set(scope: Scope, called: Invocation) -> None:
    start, value = called.arguments
    _fill(scope, called.node.line, scope.pointer(start), _width(scope, called), scope.number(value))


def _async_copy(scope: Scope, called: Invocation) -> None:
    (target, source), guard = map(scope.pointer, called.arguments[:2]), called.arguments[2:]
    copy = _copy(called.node, target, source, _width(scope, called), is_async=True)
    scope.body.append(tir.Branch(called.node.line, scope.condition(guard[0]) if guard else TRUE, (copy,)))


def assembly(scope: Scope, node: Syntax) -> None:
    """Inline PTX. Only barriers and `cp.async` are modelled."""
    pieces = re.findall(r'"((?:[^"\\]|\\.)*)"', node["assembly_code"].text)
    code = " ".join(re.sub(r"\\[nt]|[{}]", " ", "".join(pieces)).split())
    inputs = node.fields.get("input_operands")
    operands = [operand["value"] for operand in inputs.children] if inputs else []
    if (found := _ASYNC_COPY.fullmatch(code)) and len(operands) == (4 if found["test"] else 3):
        target, source = map(scope.pointer, operands[:2])
        width, rest = divmod(scope.constant(operands[2]), source.buffer.dtype.itemsize)
        if rest or not 0 < width <= _WIDEST or (found["ignores"] and not found["test"]):
            raise not_modelled(node)
        holds = scope.condition(operands[3]) if found["test"] else TRUE
        holds = call("not", holds) if found["test"] == "eq" else holds
        reads = call("not", holds) if found["ignores"] else TRUE
        copy = _copy(node, target, source, width, is_async=True, reads=reads)
        scope.body.append(tir.Branch(node.line, holds if found["guard"] else TRUE, (copy,)))
    elif code == "cp.async.wait_all;":
        scope.body.append(tir.Wait(node.line))
    elif code == "cp.async.commit_group;":
        scope.body.append(tir.Commit(node.line))
    elif (found := re.fullmatch(r"cp\.async\.wait_group (?:(\d{1,4})|%0);", code)) and (found[1] or operands):
        scope.body.append(tir.Wait(node.line, int(found[1]) if found[1] else scope.constant(operands[0])))
    elif code in ("bar.sync 0;", "barrier.sync 0;"):
        scope.body.append(tir.Sync(node.line, code[:-3], is_aligned=code.startswith("bar.")))
    elif not _OF_NO_EFFECT.fullmatch(code):
        raise not_modelled(node, f"The instruction `{code[:80]}`")


TRANSFERS: Mapping[str, Callable[[Scope, Invocation], None]] = {
    **dict.fromkeys(("loadGeneric", "loadGenericVolatile", "loadGlobalToGlobal"), _vector),
    **dict.fromkeys(("loadGlobalToLocal", "loadLocalToGlobal"), _vector),
    **dict.fromkeys(("cpAsync", "cpAsyncCa", "cpAsyncCg"), _async_copy),
    **dict.fromkeys(("waitForPriorGrid", "launchDependentGrid", "__threadfence"), lambda scope, called: None),
    "set": _set,
    "arraySet": _array_set,
    "cpAsyncCommit": lambda scope, called: scope.body.append(tir.Commit(called.node.line)),
    "cpAsyncBarrier": lambda scope, called: scope.body.append(tir.Wait(called.node.line)),
    "cpAsyncPartialBarrier": lambda scope, called: scope.body.append(
        tir.Wait(called.node.line, scope.constant(called.template[0]))
    ),
}
