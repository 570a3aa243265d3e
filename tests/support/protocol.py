"""Holds both sides of the widget to `workbench_widgets.protocol`.

Run as a module, it prints the protocol as TypeScript. `mismatches` checks what Python sends.
"""

import inspect
import json
from contextlib import contextmanager
from functools import cache
from types import NoneType, UnionType
from typing import Any, Literal, NotRequired, Union, get_args, get_origin, get_type_hints, is_typeddict
from unittest import mock

from workbench_widgets import protocol
from workbench_widgets.protocol import View

SHAPES = {name: trait.metadata["shape"] for name, trait in View.class_traits(shape=bool).items()}
_SCALARS = {Any: "any", NoneType: "null", bool: "boolean", int: "number", float: "number", str: "string"}
_SCALARS[bytes] = "DataView<ArrayBuffer>"


@cache
def _keys(shape):
    """Each key of a TypedDict, with its type and whether it is required."""
    marked = get_type_hints(shape, include_extras=True)
    return {
        key: (hint, key in shape.__required_keys__ and get_origin(marked[key]) is not NotRequired)
        for key, hint in get_type_hints(shape).items()
    }


@cache
def messages(kind):
    """For each method of `Actions`, `StageActions` or `Questions`: its details as `_keys`, and its answer."""
    found = {}
    for name, method in vars(kind).items():
        if not name.startswith("_"):
            hints, (_, *parameters) = get_type_hints(method), inspect.signature(method).parameters.values()
            found[name] = {p.name: (hints[p.name], p.default is p.empty) for p in parameters}, hints["return"]
    return found


def mismatches(value, shape, path):
    """How a value, once it has been through JSON, differs from its type."""
    origin, parts = get_origin(shape), get_args(shape)
    if shape is Any:
        return
    if origin in (Union, UnionType):
        ways = [list(mismatches(value, part, path)) for part in parts]
        yield from ways[0] if all(ways) else ()
    elif is_typeddict(shape) and isinstance(value, dict):
        yield from key_mismatches(value, _keys(shape), path)
    elif origin is dict and isinstance(value, dict):
        for key, item in value.items():
            yield from mismatches(item, parts[1], f"{path}.{key}")
    elif origin is list and isinstance(value, list | tuple):
        for item in value:
            yield from mismatches(item, parts[0], f"{path}[]")
    elif origin is tuple and isinstance(value, list | tuple) and len(value) == len(parts):
        for place, (item, part) in enumerate(zip(value, parts, strict=True)):
            yield from mismatches(item, part, f"{path}[{place}]")
    elif not (value in parts if origin is Literal else _is_scalar(value, shape)):
        yield f"{path} is {value!r:.80}, where protocol.py has {typescript(shape)}"


def _is_scalar(value, shape):
    return shape in _SCALARS and isinstance(value, int | float if shape is float else shape)


def key_mismatches(value, keys, path):
    yield from (f"{path}.{key} is not in protocol.py" for key in value if key not in keys)
    for key, (shape, is_required) in keys.items():
        if key in value:
            yield from mismatches(value[key], shape, f"{path}.{key}")
        elif is_required:
            yield f"{path}.{key} is missing"


@contextmanager
def recording_mismatches():
    """Collects the mismatches in all traits, answers and messages, since the widget would catch an error."""
    found, asked = set(), {}
    notify, receive, send = View.notify_change, View._handle_custom_msg, View.send

    def checked_notify(view, change):
        if (name := change["name"]) in SHAPES and change["new"] != view.trait_defaults(name):
            found.update(mismatches(change["new"], SHAPES[name], name))
        notify(view, change)

    def checked_receive(view, message, buffers):
        details = {key: x for key, x in message.items() if key != "seen"}
        kind, name = protocol.Actions, details.pop("action")
        if name == "stage":
            kind, name = protocol.StageActions, details.pop("do")
        elif name == "ask":
            kind, name = protocol.Questions, details.pop("question")
            asked[details.pop("ticket")], _ = name, details.pop("at", None)
        keys = {key: x for key, x in messages(kind).get(name, [{}])[0].items() if x[0] is not bytes}
        found.update(key_mismatches(details, keys, name))
        receive(view, message, buffers)

    def checked_send(view, message, buffers=None):
        if message.get("answer") is not None:
            name = asked[message["ticket"]]
            found.update(mismatches(message["answer"], messages(protocol.Questions)[name][1], f"{name}()"))
        send(view, message, buffers)

    checked = {"notify_change": checked_notify, "_handle_custom_msg": checked_receive, "send": checked_send}
    with mock.patch.multiple(View, **checked):
        yield found


def typescript(shape):
    origin, parts = get_origin(shape), get_args(shape)
    if is_typeddict(shape):
        return shape.__name__
    if origin is Literal:
        return " | ".join(map(json.dumps, parts))
    written = list(map(typescript, parts))
    if origin in (Union, UnionType):
        return " | ".join(written)
    if origin:
        return {list: "Array<{}>", tuple: "[{}]", dict: "Record<{}>"}[origin].format(", ".join(written))
    return _SCALARS[shape]


def _object(keys):
    fields = (f"{key}{'' if is_required else '?'}: {typescript(x)}" for key, (x, is_required) in keys.items())
    return f"{{ {'; '.join(fields)} }}" if keys else "{ _?: never }"  # TypeScript's {} admits any key


def declarations():
    """The namespace `Py`, which the JavaScript's comments name."""
    types = {name: _object(_keys(shape)) for name, shape in vars(protocol).items() if is_typeddict(shape)}
    types["Line"] = typescript(protocol.Line)
    types["View"] = _object({name: (shape, True) for name, shape in SHAPES.items()})
    for kind in (protocol.Actions, protocol.StageActions, protocol.Questions):
        # A file goes beside the details, as a buffer.
        details = {
            name: _object({key: x for key, x in keys.items() if x[0] is not bytes})
            for name, (keys, _) in messages(kind).items()
        }
        types[kind.__name__] = "{ " + "; ".join(f"{name}: {keys}" for name, keys in details.items()) + " }"
    types["Answers"] = _object({name: (x, True) for name, (_, x) in messages(protocol.Questions).items()})
    lines = (f"  type {name} = {written};" for name, written in types.items())
    return "\n".join(["declare namespace Py {", *lines, "}"])


if __name__ == "__main__":
    print(declarations())
